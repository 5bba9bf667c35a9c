"""What a table holds for each row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskfacesr.io.source import Columns, Shape

PENDING = "pending"
TEXT, SCORE = "string", "float32"
SHAPE_COLUMNS = ("image_height", "image_width", "image_channels")
"""Of a table whose images each have their own shape. Zero where a row has no image."""
_EVERY_ROW = {"name": TEXT, "subject": TEXT, "status": TEXT, "source_crc": "uint32"}


@dataclass(frozen=True)
class Schema:
    shape: Shape | None
    """Of every image, or None if each has its own."""
    extra: Mapping[str, str] = field(default_factory=dict)
    """Each further column's type, as zarr names it."""
    scores: tuple[str, ...] = ()
    """The columns whose mean over the rows that are ok is worth knowing."""

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "Schema":
        shape = tuple(attributes["shape"][1:]) or None
        return cls(shape, attributes["columns"], tuple(attributes["scores"]))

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

    def pixels_key(self, index: int) -> str:
        return f"{self.pixels}/c/{index}" + "/0" * len(self.shape or ())

    def fill_value(self, name: str) -> Any:
        if (kind := self.columns[name]) == TEXT:
            return PENDING if name == "status" else ""
        return np.nan if kind.startswith("float") else 0

    def blank(self, count: int) -> Columns:
        return {
            name: np.full(count, self.fill_value(name), numpy_type(kind))
            for name, kind in self.columns.items()
        }


def numpy_type(kind: str) -> Any:
    return np.dtypes.StringDType() if kind == TEXT else np.dtype(kind).newbyteorder("<")
