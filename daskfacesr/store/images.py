"""The images of a store, read when they are asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.source import Images as Batch
from daskfacesr.io.source import Source, require_readable


class LazyImages(Sequence[Faces]):
    """`images[3]` is one image. A slice or a list of rows gives an array, or a list if the
    store's faces have many sizes. Every read is checked against the store's checksums."""

    def __init__(self, source: Source, rows: Array | None = None) -> None:
        self._source = source
        self._rows = np.arange(source.count) if rows is None else rows
        self._last: tuple[int, Batch] = (-1, [])

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, H, W[, channels]), or (N,) for faces of many sizes."""
        return (len(self), *(self._source.shape or ()))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: Any) -> Any:
        if not np.ndim(rows := self._rows[which]):
            return self._one(int(rows))
        if len(rows):
            return self._source.take(rows).images
        return np.empty((0, *self.shape[1:]), np.uint8) if self._source.shape else []

    def __iter__(self) -> Iterator[Faces]:
        return map(self._one, self._rows.tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _one(self, row: int) -> Faces:
        """Read one image, and keep its block, which usually holds the next one too."""
        source, (start, images) = self._source, self._last
        if start != row - row % source.block:
            start = row - row % source.block
            found = source.read(slice(start, min(start + source.block, source.count)))
            require_readable(source, found.columns["status"])
            self._last = start, (images := found.images)
        return images[row - start].copy()
