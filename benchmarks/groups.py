"""Group photos composed from portraits, so that every face's place and truth are known."""

import csv
import io
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from daskfacesr.imaging.arrays import Array, Size
from daskfacesr.imaging.boxes import overlap, shared_area


class Portrait(NamedTuple):
    image: Image.Image
    box: Array


class Group(NamedTuple):
    jpeg: bytes
    boxes: Array
    truth: Image.Image


def london_portraits(london: Path, people: Collection[str]) -> list[Portrait]:
    """Boxes come from the set's own landmarks, so that they owe nothing to the detector."""
    portraits = []
    with (london / "landmarks.csv").open() as table:
        for name, *numbers in list(csv.reader(table))[1:]:
            if name.partition("_")[0] in people:
                left, right, mouth = np.array(numbers, float).reshape(3, 2)
                sides = np.linalg.norm(right - left) * np.array([2.25, 2.9])
                centre = 0.8 * (left + right) / 2 + 0.2 * mouth
                image = Image.open(london / "photos" / name).convert("RGB")
                portraits.append(Portrait(image, np.array([*(centre - sides / 2), *sides])))
    return portraits


def compose(
    portraits: Sequence[Portrait],
    size: Size,
    count: int,
    random: np.random.Generator,
    *,
    scale: int = 1,
    widths: tuple[float, float] = (12, 60),
) -> Group:
    """Up to `count` people on a mottled wall, drawn at `scale` times `size` and then reduced."""
    wall = random.integers(60, 200, (size.height // 24 + 2, size.width // 24 + 2, 3), np.uint8)
    truth = Image.fromarray(wall).resize(size.enlarged(scale)[::-1], Image.Resampling.BICUBIC)
    boxes = np.empty((0, 4))
    for _ in range(20 * count):
        image, box = portraits[int(random.integers(len(portraits)))]
        zoom = np.exp(random.uniform(*np.log(widths))) / box[2]
        placed = np.array([*random.uniform(0, size[::-1] - zoom * box[2:]), *zoom * box[2:]])
        corner, sides = placed[:2] - zoom * box[:2], zoom * np.array(image.size)
        if shared_area([*corner, *sides], boxes).any():
            continue  # people may stand shoulder to shoulder, but hide no face
        drawn = image.resize((sides * scale).round().astype(int).tolist(), Image.Resampling.LANCZOS)
        truth.paste(drawn, (corner * scale).round().astype(int).tolist(), _soft_edge(drawn))
        boxes = np.vstack([boxes, placed])
        if len(boxes) == count:
            break
    jpeg = io.BytesIO()
    truth.resize(size[::-1], Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=90)
    return Group(jpeg.getvalue(), boxes, truth)


def _soft_edge(image: Image.Image) -> Image.Image:
    edge = image.width // 24
    mask = Image.new("L", image.size)
    mask.paste(255, (edge, edge, image.width - edge, image.height - edge))
    return mask.filter(ImageFilter.BoxBlur(edge))


def times_found(boxes: Array, detections: Array) -> Array:
    """For each true box, how many detections overlap it by at least 0.3."""
    return np.array([(overlap(box, detections) >= 0.3).sum() for box in boxes], int)
