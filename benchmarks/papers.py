"""Both papers' experiments on aligned FACES, a face store. Each is a comparison under OUT."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import daskfacesr
from benchmarks.timing import show
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import crop_to_scale

# Each paper's degradation, and its methods with the paper's own first.
PROTOCOLS = {
    "ma": ("gaussian", ["residue-paper", "spline", "eigen,variance=0.9999", "lph"]),
    "jian-lam": ("subsample", ["svd", "nedi", "eigen", "sparse", "svd-pooled"]),
}
_MOST_FACES_TO_FACTOR = 1000


def run_protocol(name: str, faces: str, out: Path, **options: Any) -> None:
    degradation, methods = PROTOCOLS[name]
    found = daskfacesr.compare(
        faces, out / name, leave_one_out=True, method=methods, degradation=degradation, **options
    )
    psnr = {
        label: daskfacesr.open(summary.output).metrics["psnr"]
        for label, summary in found.summaries.items()
    }
    own = methods[0]
    print(f"{name}: leave-one-out under {degradation}")
    show(
        ["method", "PSNR", "SSIM", f"faces where {own} is better"],
        [
            [
                label,
                f"{row.psnr:.3f}",
                f"{row.ssim:.4f}",
                "" if label == own else f"{(psnr[own] > psnr[label]).sum()} of {row.faces}",
            ]
            for label, row in found.rows.items()
        ],
    )


def singular_value_claim(faces: Faces) -> None:
    """Jian and Lam's eq. 7 and figure 1: large values are `scale` times the small ones."""
    ranks, rows = np.array([1, 2, 5, 10, 15, 20]), []

    def values(images: Array) -> Array:
        return np.linalg.svd(images.astype(float), compute_uv=False)

    for degradation in "subsample", "bicubic":
        for scale in 2, 4:
            large = crop_to_scale(luminance(faces), scale)
            small = values(daskfacesr.Degradation(degradation, scale)(large))
            ratios = np.median(scale * small / values(large)[:, : small.shape[1]], axis=0)
            rows.append(
                [
                    f"{degradation} x{scale}",
                    *(f"{ratios[rank - 1]:.2f}" if rank <= len(ratios) else "" for rank in ranks),
                ]
            )
    print("Predicted over true singular value, median over faces (the claim is 1)")
    show(["rank", *map(str, ranks)], rows)


@click.command(help=__doc__)
@click.argument("faces", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--subjects", metavar="REGEX")
@click.option("--folds", type=int)
@click.option(
    "--paper", "papers", type=click.Choice(list(PROTOCOLS)), multiple=True, default=list(PROTOCOLS)
)
def main(faces: str, out: Path, papers: list[str], **options: Any) -> None:
    store = daskfacesr.open(faces)
    for paper in papers:
        run_protocol(paper, faces, out, **options)
    if "jian-lam" in papers:
        usable = np.flatnonzero(store.metrics["status"] == "ok")
        singular_value_claim(store.images[usable[:_MOST_FACES_TO_FACTOR]])


if __name__ == "__main__":
    main()
