"""The ways in which a file becomes a face: at one size, at its own, or cut out of a photo."""

import io
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.imaging.align import align
from daskfacesr.imaging.boxes import window
from daskfacesr.imaging.resample import cover
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.image_files import decode, read_header
from daskfacesr.store.schema import TEXT

FILE_COLUMNS = {"stamp": "int64", "frames": "uint32"}
PHOTO_COLUMN = {"photo": TEXT}
BOX_COLUMNS = dict.fromkeys(("x", "y", "width", "height", "confidence"), "float64")
CROP_COLUMNS = PHOTO_COLUMN | BOX_COLUMNS | {"crop_x": "int32", "crop_y": "int32"}
"""Where in its photo a face is: the box, and the corner of the crop round it."""

Made = tuple[Faces, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class OwnSize:
    label: ClassVar[str] = "ingest"
    slowness: ClassVar[float] = 1

    keeps_alpha: bool = False
    most_pixels: int | None = None

    def decode(self, content: bytes) -> Made:
        pixels = decode(content, keep_alpha=self.keeps_alpha)
        is_jpeg = content.startswith(b"\xff\xd8")
        return pixels, {"frames": 1 if is_jpeg else read_header(io.BytesIO(content)).frames}

    def make(self, photo: Faces, cut: Any) -> Made:
        if self.most_pixels and (size := Size(*photo.shape[:2])).pixels > self.most_pixels:
            raise BadImage(
                f"it is {size}, over the limit of {self.most_pixels / 1e6:.3g} megapixels at this "
                "scale; for the faces in a photo, add --detect"
            )
        return photo, {}


@dataclass(frozen=True, kw_only=True)
class OneSize(OwnSize):
    shape: tuple[int, ...]
    resizes: bool

    def make(self, photo: Faces, cut: Any) -> Made:
        size, found = Size(*self.shape[:2]), Size(*photo.shape[:2])
        if cut is not None:
            photo = align(photo, np.array(cut), size)
        elif self.resizes:
            photo = cover(photo[None], size)[0]
        elif found != size:
            raise BadImage(f"it is {found} and the others are {size}")
        if photo.ndim > len(self.shape):
            raise BadImage("it has gained colour since this run began; run the same command again")
        return photo, {}


@dataclass(frozen=True, kw_only=True)
class Crops(OwnSize):
    widest_face: int | None = None
    """Wider faces are reduced to this, so that they stand for the small ones to come."""

    def make(self, photo: Faces, cut: Any) -> Made:
        place = window(cut, Size(*photo.shape[:2]))
        crop = photo[place.slices].copy()
        if self.widest_face and cut[2] > self.widest_face:
            size = [max(1, round(side * self.widest_face / cut[2])) for side in crop.shape[1::-1]]
            crop = np.asarray(Image.fromarray(crop).resize(size, Image.Resampling.LANCZOS))
        box = dict(zip(BOX_COLUMNS, cut, strict=True))
        return crop, box | {"crop_x": place.left, "crop_y": place.top}
