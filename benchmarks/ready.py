"""The model card's tables: a ready model's dB over Pillow's bicubic on London's test people.

LONDON holds aligned/test (100x120 faces) and photos (450x450), as docs/model-card.md describes.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image
from skimage import data

from benchmarks.reductions import REDUCTIONS, Reduction, bicubic, gains, large_images, sharpened
from benchmarks.timing import show
from benchmarks.wear import jpeg
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.models.ready import ready_model

_HEAD, _FACE_WIDTH = (135, 110, 303, 326), 128
"""In a photo, in pixels."""
_SMALL_FACE_WIDTHS = (12, 16, 24, 32, 64)


def cut_from_jpeg(photo: Image.Image, offset: int) -> Reduction:
    """Return a reduction of `photo`'s head that lies `offset` pixels from a JPEG's blocks."""

    def reduce(head: Image.Image, scale: int) -> Image.Image:
        left, top = (edge - offset * scale for edge in _HEAD[:2])
        around = photo.crop((left, top, left + 288, top + 288))
        box = offset, offset, offset + head.width // scale, offset + head.height // scale
        return jpeg(bicubic(around, scale), 40).crop(box)

    return reduce


def half_in_shadow(face: Image.Image) -> Image.Image:
    rows, columns = np.indices((face.height, face.width))
    light = 0.2 + 1.1 / (1 + np.exp((columns + rows / 3 - 0.7 * face.width) / 1.5))
    return Image.fromarray(to_uint8(np.asarray(face) * light[..., None]))


@click.command(help=__doc__)
@click.argument("london", type=click.Path(exists=True, path_type=Path))
@click.option("--scale", type=click.Choice(["2", "3", "4", "8"]), default="4", show_default=True)
def main(london: Path, scale: str) -> None:
    model = ready_model(int(scale))

    def row(name: str, truths: Sequence[Image.Image], *reductions: Reduction) -> list[str]:
        means = [gains(model, truths, each, int(scale)).mean() for each in reductions]
        return [name, str(len(truths)), *(f"{value:.2f}" for value in means)]

    def table(title: str, groups: dict[str, list[Image.Image]]) -> None:
        rows = [
            row(name, truths, *REDUCTIONS.values()) for name, truths in groups.items() if truths
        ]
        show([title, "images", *REDUCTIONS], rows)

    faces = large_images(london / "aligned" / "test")
    people = sorted({path.stem[:3] for path in (london / "aligned" / "test").glob("*.png")})
    photos = [Image.open(london / "photos" / f"{person}_03.jpg") for person in people]
    heads = [photo.crop(_HEAD) for photo in photos]

    def gain_at(offset: int) -> str:
        each = [gains(model, [x.crop(_HEAD)], cut_from_jpeg(x, offset), int(scale)) for x in photos]
        return f"{np.mean(each):.2f}"

    show(["offset from the blocks", *"0123"], [["JPEG 40", *map(gain_at, range(4))]])

    def at_width(width: int) -> list[Image.Image]:
        size = [round(side * width * int(scale) / _FACE_WIDTH) for side in heads[0].size]
        return [head.resize(size, Image.Resampling.LANCZOS) for head in heads]

    table("small face's width", {f"{width} px": at_width(width) for width in _SMALL_FACE_WIDTHS})

    scenes = (data.coffee, data.chelsea, data.rocket, data.coins, data.brick, data.text)
    conditions = {
        "as they are": faces,
        "a quarter as bright": [face.point(lambda level: level // 4) for face in faces],
        "half in hard shadow": [half_in_shadow(face) for face in faces],
        "turned 90 degrees": [face.transpose(Image.Transpose.ROTATE_90) for face in faces],
        "upside down": [face.transpose(Image.Transpose.ROTATE_180) for face in faces],
        "scenes with no face": [Image.fromarray(scene()) for scene in scenes],
    }
    table("condition", conditions)
    show(["", "images", "bicubic"], [row("sharpened after reduction", faces, sharpened)])


if __name__ == "__main__":
    main()
