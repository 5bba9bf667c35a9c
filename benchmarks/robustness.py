"""Gain over bicubic, in dB, of default models on input that is not what they were fitted on.

BANK and TEST are folders of aligned faces of one size, of different people.
"""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageFilter

import daskfacesr
from benchmarks.material import grey_faces, orl
from benchmarks.timing import against, show
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.imaging.resample import cover, to_uint8

Case = tuple[Faces, Faces]
"""The input and the truth."""
BICUBIC = Image.Resampling.BICUBIC
LEAST = {"as they are": 1.3, "dark": 1.0, "sharpened": -0.1, "unsharp mask": -0.1}


def each(faces: Faces, change: Callable[[Image.Image], Image.Image]) -> Faces:
    return np.array([change(Image.fromarray(face)) for face in faces])


def reduced(faces: Faces, by: float = 4, kernel: Image.Resampling = BICUBIC) -> Faces:
    size = round(faces.shape[2] / by), round(faces.shape[1] / by)
    return each(faces, lambda image: image.resize(size, kernel))


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def other_faces(truth: Faces) -> dict[str, Faces]:
    height, width = size = Size.of(truth)
    padded = np.pad(truth, ((0, 0), (height // 4,) * 2, (width // 4,) * 2), "edge")

    def window(faces: Faces, shift: int = 0) -> Faces:
        return faces[:, height // 4 :, width // 4 - shift :][:, :height, :width]

    def turned(degrees: int) -> Faces:
        return window(each(padded, lambda image: image.rotate(degrees, BICUBIC)))

    def blurred(sigma: int) -> Faces:
        return each(truth, lambda image: image.filter(ImageFilter.GaussianBlur(sigma)))

    return {
        "as they are": truth,
        "dark": to_uint8(truth / 4),
        "washed out": to_uint8(0.3 * truth + 160),
        **{f"blurred by {sigma} px": blurred(sigma) for sigma in (1, 2, 3, 5)},
        **{f"shifted {shift} px": window(padded, shift) for shift in (4, 8)},
        **{f"turned {degrees} degrees": turned(degrees) for degrees in (8, 20)},
        "loosely cropped": cover(padded, size),
        "upside down": truth[:, ::-1, ::-1],
    }


def other_inputs(truth: Faces) -> dict[str, Faces]:
    clean = reduced(truth)
    kernels = "box", "bilinear", "Lanczos", "nearest"
    return {
        **{name: reduced(truth, 4, Image.Resampling[name.upper()]) for name in kernels},
        "JPEG 75": each(clean, lambda image: jpeg(image, 75)),
        "JPEG 40": each(clean, lambda image: jpeg(image, 40)),
        "noise of sd 5": to_uint8(clean + np.random.default_rng(0).normal(0, 5, clean.shape)),
        "defocused": reduced(each(truth, lambda image: image.filter(ImageFilter.GaussianBlur(2)))),
        "sharpened": each(clean, lambda image: image.filter(ImageFilter.SHARPEN)),
        "unsharp mask": each(clean, lambda image: image.filter(ImageFilter.UnsharpMask())),
        **{f"{ratio} times the size": reduced(truth, 4 / ratio) for ratio in (0.8, 1.2, 2, 3)},
    }


def gain_and_trust(model: daskfacesr.Model, case: Case) -> tuple[float, float]:
    small, truth = case
    images, columns = model.restore(small)
    gains = psnr(images, truth) - psnr(model.plain(small), truth)
    return float(gains.mean()), float(columns["trust"].mean())


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("bank", type=FOLDER)
@click.argument("test", type=FOLDER)
@click.option("--other", "others", type=FOLDER, multiple=True, help="Another collection's faces.")
@click.option("--method", "methods", multiple=True, default=("residue", "net"), show_default=True)
def main(bank: Path, test: Path, others: Sequence[Path], methods: Sequence[str]) -> None:
    faces, truth = grey_faces(bank), grey_faces(test)
    collections = {"ORL": orl("test", 48)} | {path.name: grey_faces(path) for path in others}
    truths = other_faces(truth) | {
        name: cover(large, Size.of(truth)) for name, large in collections.items()
    }
    cases = {name: (reduced(large), large) for name, large in truths.items()}
    cases |= {name: (small, truth) for name, small in other_inputs(truth).items()}

    found: dict[str, dict[str, tuple[float, float]]] = {}
    for method in methods:
        model = daskfacesr.fit(faces, method=method)
        found[method] = {name: gain_and_trust(model, case) for name, case in cases.items()}
        for count in 2, 8:
            few = daskfacesr.fit(faces[:: len(faces) // count][:count], method=method)
            found[method][f"a bank of {count}"] = gain_and_trust(few, cases["as they are"])
    show(
        ["", *(heading for method in methods for heading in (method, "trust"))],
        [
            [name, *(f"{value:.2f}" for method in methods for value in found[method][name])]
            for name in found[methods[0]]
        ],
    )
    for method, results in found.items():
        for name, least in LEAST.items():
            against(f"{method}, {name}", results[name][0], least=least)
        worst, name = min((gain, name) for name, (gain, _) in results.items() if name not in LEAST)
        against(f"{method}, the worst of the rest ({name})", worst, least=-0.05)


if __name__ == "__main__":
    main()
