"""Faces in a NumPy, Dask or xarray array of the caller's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskfacesr.imaging.types import Array
from daskfacesr.io.faces import Columns, FaceSource, Part, Rows, face_shape, labelled

LABELS = ("name", "subject", "status")


class ArrayFaces(FaceSource):
    """`computed` turns a slice of the array into NumPy, on the driver or in a task."""

    def __init__(self, array: Any, computed: Callable[[Any], Array]) -> None:
        self.given: dict[str, Array] = {}
        if hasattr(array, "dims"):
            holder, array = array, array["images"] if hasattr(array, "data_vars") else array
            known = holder.variables if hasattr(holder, "data_vars") else holder.coords
            self.given = {
                name: np.asarray(known[name])
                for name in LABELS
                if name in known and known[name].dims == array.dims[:1]
            }
            array = array.data
        self.array, self.computed = array, computed
        self.shape, self.count = face_shape(array, "The array"), array.shape[0]
        self.chunk_size = getattr(array, "chunksize", (1,))[0]
        self.is_named = "name" in self.given

    def labels(self, rows: slice) -> Columns:
        return labelled(self.given, rows, self.count)

    def read(self, rows: slice) -> Rows:
        return self.part(rows).content

    def part(self, rows: slice) -> Part:
        """It carries its own slice, not the whole array."""
        return Part(_Slice(self.array[rows], self.labels(rows), self.computed), rows)


@dataclass
class _Slice(FaceSource):
    array: Any
    columns: Columns
    computed: Callable[[Any], Array]

    def labels(self, rows: slice) -> Columns:
        return self.columns

    def read(self, rows: slice) -> Rows:
        images = self.computed(self.array)
        return Rows(images[..., 0] if images.shape[3:] == (1,) else images, self.columns)
