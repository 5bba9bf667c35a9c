"""The plain way from files to files: two processes that open, enlarge and save as PNG."""

import runpy
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

FAST_PNG: dict[str, Any] = {"compress_level": 1, "compress_type": zlib.Z_RLE}


@cache
def _load_network(peer: Path) -> Any:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    return runpy.run_path(str(peer))["network"]


def enlarge(peer: Path | None, folder: Path, png: dict[str, Any], files: list[Path]) -> None:
    images: list[Image.Image] = [Image.open(file) for file in files]
    if peer:
        import torch

        small = torch.tensor(np.array([image.convert("RGB") for image in images])) / 255
        large = _load_network(peer)(small.permute(0, 3, 1, 2))  # channels last, which is faster
        pixels = large.mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
        images = list(map(Image.fromarray, pixels))
    else:
        images = [x.resize((4 * x.width, 4 * x.height), Image.Resampling.BICUBIC) for x in images]
    for file, image in zip(files, images, strict=True):
        image.save(folder / f"{file.stem}.png", **png)


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--peer", type=click.Path(exists=True, path_type=Path), help="Default: bicubic.")
@click.option("--tuned", is_flag=True, help="Batches of 16, and PNG settings as fast as ours.")
def main(source: Path, folder: Path, peer: Path | None, tuned: bool) -> None:
    folder.mkdir()
    files, size = sorted(source.iterdir()), 16 if tuned else 1
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    work = partial(enlarge, peer, folder, FAST_PNG if tuned else {})
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(work, batches, chunksize=64 // size))


if __name__ == "__main__":
    main()
