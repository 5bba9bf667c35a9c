"""The arrays that a face store or result holds, with their types and fill values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.types import Array
from daskfacesr.io.source import Columns, Shape

PENDING = "pending"
TEXT, SCORE = "string", "float32"
SHAPE_COLUMNS = ("image_height", "image_width", "image_channels")
"""In a store of many sizes, these give each image's shape, or zero where a row has none."""
MIXED_CHUNK_BYTES = 128 << 20
_EVERY_ROW = {"name": TEXT, "subject": TEXT, "status": TEXT, "source_crc": "uint32"}


@dataclass(frozen=True)
class Schema:
    shape: Shape | None
    """The shape of every image, or None if each has its own."""
    extra: Mapping[str, str] = field(default_factory=dict)
    """Each further column's type, as zarr names it."""
    scores: tuple[str, ...] = ()
    """The columns whose mean over the rows that are ok is worth knowing."""
    is_stored: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        # Each column is a folder, and some disks ignore case. An earlier store must still open.
        own = [self.pixels, *_EVERY_ROW, *([] if self.shape else SHAPE_COLUMNS)]
        counts = Counter(name.casefold() for name in (*own, *self.extra, *self.scores))
        name, count = counts.most_common(1)[0]
        if count > 1 and not self.is_stored:
            raise Refused(f"Two columns are named '{name}'. Give the score another name.")

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "Schema":
        shape = tuple(attributes["shape"][1:]) or None
        return cls(shape, attributes["columns"], tuple(attributes["scores"]), is_stored=True)

    def attributes(self, count: int) -> dict[str, Any]:
        return {
            "shape": [count, *(self.shape or ())],
            "columns": dict(self.extra),
            "scores": list(self.scores),
            "members": [self.pixels, *self.columns],
        }

    @property
    def pixels(self) -> str:
        """The name of the array that holds the images."""
        return "images" if self.shape else "pixels"

    @property
    def columns(self) -> dict[str, str]:
        shapes = {} if self.shape else dict.fromkeys(SHAPE_COLUMNS, "uint32")
        return _EVERY_ROW | dict(self.extra) | shapes | dict.fromkeys(self.scores, SCORE)

    def fill_value(self, name: str) -> Any:
        if (kind := self.columns[name]) == TEXT:
            return PENDING if name == "status" else ""
        return np.nan if kind.startswith("float") else 0

    def blank(self, count: int) -> Columns:
        return {
            name: np.full(
                count, self.fill_value(name), np.dtypes.StringDType() if kind == TEXT else kind
            )
            for name, kind in self.columns.items()
        }


def cap_chunk_size(chunk_size: int, row_bytes: Array) -> int:
    """Halve `chunk_size` until no chunk of these rows is too large to hold in memory.

    A chunk's largest image does not count, or a single one would shorten every chunk.
    """
    while chunk_size > 1 and len(row_bytes):
        starts = np.arange(0, len(row_bytes), chunk_size)
        rest = np.add.reduceat(row_bytes, starts) - np.maximum.reduceat(row_bytes, starts)
        if rest.max() <= MIXED_CHUNK_BYTES:
            break
        chunk_size //= 2
    return chunk_size
