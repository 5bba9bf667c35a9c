"""Write the page of `restore`: every picture before and after, with its faces beside it.

A browser may be unable to reach or to show an original, so the page has a sheet for each picture.
That is one small JPEG with no metadata, which has the original on its left half and the result on
its right. Each half is the whole picture above rows of square tiles, one for each face.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from math import ceil, isfinite, isqrt
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.imaging.color import over_white
from daskfacesr.io.encode import encode
from daskfacesr.io.files import version_of
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import PAGE
from daskfacesr.io.source import OK, Columns
from daskfacesr.sinks.photos import PhotoSink, RestoredPhoto
from daskfacesr.sinks.sink import Plan, Rendered

SHEETS = ".index"  # hidden, so that nothing takes the sheets for pictures
_LONGEST_SIDE, _LARGEST_TILE, _MOST_TILE_PIXELS = 1280, 256, 4_000_000
_TILE_MARGIN = 1.4  # a tile's side, over the longer side of its face's box
_FACE_COLUMNS = "photo", "x", "y", "width", "height", "confidence", "change", "kept", "status"


class GallerySink(PhotoSink):
    """Exports whole photos as `PhotoSink` does, with their sheets and the page."""

    def plan(self, work: Location) -> Plan:
        plan = super().plan(work)
        faces = _group_faces(plan.metrics)
        name_of = dict(zip(plan.items["file"].tolist(), plan.items["name"].tolist(), strict=True))
        names = [name_of[file] for file in plan.files["name"]]
        boxes = [[(at.x, at.y, at.width, at.height) for at in faces[name]] for name in names]
        versions = list(map(version_of, plan.files["version"].tolist(), boxes))
        sheets = plan.files.assign(
            name=[f"{SHEETS}/{_name_sheet(name)}.jpg" for name in names],
            version=np.array(versions, np.int64),
            boxes=pd.Series(boxes, plan.files.index, object),
        )
        # Each sheet follows its photo, so that the two can share one restoration.
        files = pd.concat([plan.files.assign(boxes=None), sheets])
        return plan._replace(files=files.sort_index(kind="stable", ignore_index=True))

    def encode(self, photo: Any, restored: RestoredPhoto) -> Rendered:
        if photo.boxes is None:
            return super().encode(photo, restored)
        return Rendered(encode(draw_sheet(restored.before, restored.after, photo.boxes), "jpeg"))

    def tables(self, plan: Plan) -> dict[str, bytes]:
        faces, pictures = _group_faces(plan.metrics), []
        scale_of = dict(zip(plan.files["name"].tolist(), plan.files["scale"].tolist(), strict=True))
        items = (plan.items[key].tolist() for key in ("name", "status", "file", "height", "width"))
        for name, status, file, *size in sorted(zip(*items, strict=True)):
            layout = _lay_out(Size(*size).enlarged(scale_of.get(file, 1)), len(faces[name]))
            rows = [*map(_describe_face, faces[name])]
            pictures.append([name, _state_problem(status), file, _name_sheet(name), *layout, rows])
        return super().tables(plan) | {PAGE: render_page(pictures)}


def render_page(pictures: list[list[Any]]) -> bytes:
    """Return the page. It holds these rows as data, and shows a few of them at a time."""
    from jinja2 import Environment

    environment = Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = (resources.files(__package__) / "gallery.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(pictures=pictures, folder=SHEETS).encode()


def draw_sheet(before: Faces, after: Faces, boxes: list[tuple[float, ...]]) -> Faces:
    """Return a picture's sheet. Each box is a face's x, y, width and height in `before`."""
    width, height, tile = _lay_out(Size(*after.shape[:2]), len(boxes))
    columns = width // tile
    sheet = Image.new("RGB", (2 * width, height + ceil(len(boxes) / columns) * tile))
    for left, pixels in (0, before), (width, after):
        image, scale = Image.fromarray(over_white(pixels)), len(pixels) / len(before)
        sheet.paste(image.resize((width, height), reducing_gap=1), (left, 0))
        for place, box in enumerate(boxes):
            face = image.resize((tile, tile), box=_find_square(np.multiply(box, scale), image.size))
            row, column = divmod(place, columns)
            sheet.paste(face, (left + column * tile, height + row * tile))
    return np.asarray(sheet)


def _lay_out(size: Size, faces: int) -> tuple[int, int, int]:
    """Return the width and the height of a result on its sheet, and the side of a tile."""
    factor = _LONGEST_SIDE / max(_LONGEST_SIDE, *size)
    height, width = (max(1, round(side * factor)) for side in size)
    tile = min(width, height, _LARGEST_TILE, isqrt(_MOST_TILE_PIXELS // (faces or 1)))
    return width, height, tile


def _find_square(box: Any, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """Return the corners of a square round a box, moved to lie inside a picture of this size."""
    side = min(max(1, _TILE_MARGIN * max(box[2:])), *size)
    left, top = np.clip(box[:2] + (box[2:] - side) / 2, 0, np.subtract(size, side))
    return left, top, min(left + side, size[0]), min(top + side, size[1])


def _group_faces(metrics: Columns) -> Mapping[str, list[Any]]:
    """Return each photo's faces from left to right, which is the order of their tiles."""
    table = pd.DataFrame({name: metrics[name].tolist() for name in _FACE_COLUMNS})
    faces = defaultdict(list)
    # A photo that failed has a row with no box.
    for face in table[table["width"] > 0].sort_values(["x", "y"]).itertuples():
        faces[face.photo].append(face)
    return faces


def _name_sheet(photo: str) -> str:
    return hashlib.blake2b(photo.encode(), digest_size=8).hexdigest()


def _describe_face(face: Any) -> list[Any]:
    numbers = (round(at, 2) if isfinite(at) else None for at in (face.change, face.confidence))
    return [*numbers, face.kept, _state_problem(face.status)]


def _state_problem(status: str) -> str:
    return "" if status == OK else status
