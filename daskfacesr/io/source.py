"""A `Source` is rows of faces, wherever they are kept.

To add a kind of input, subclass it and return it from `pipeline.inputs.parse_input`. Image files
need no Source of their own: a job ingests them into a store, which is one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, strings
from daskfacesr.io.location import Location

OK = "ok"
UNREADABLE = "input chunk"
"""A row's status starts with this when its store, and not the face, is at fault."""
_BLOCK_BYTES = 32 << 20

Columns = dict[str, Array]
Images = Faces | list[Faces]
"""This is either a batch of one size, or single images of any sizes."""
Shape = tuple[int, ...]
"""This is the shape of one image: (H, W) or (H, W, channels)."""


@dataclass(frozen=True)
class Rows:
    """These are some images, with a column of values for each thing that is known about them."""

    images: Images
    columns: Columns
    """It always has `name`, `subject` and `status`."""

    def __len__(self) -> int:
        return len(self.columns["name"])

    def __getitem__(self, rows: slice | Array) -> "Rows":
        images: Images
        if isinstance(rows, slice) or isinstance(self.images, np.ndarray):
            images = self.images[rows]
        else:
            images = [self.images[row] for row in rows]
        return Rows(images, {name: values[rows] for name, values in self.columns.items()})

    @property
    def ok(self) -> Array:
        return np.asarray(self.columns["status"] == OK)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        batches = [part.images for part in parts]
        images = [*chain(*batches)] if isinstance(batches[0], list) else np.concatenate(batches)
        names = parts[0].columns
        return cls(images, {n: np.concatenate([part.columns[n] for part in parts]) for n in names})


class Source(ABC):
    """It holds faces that workers can read a slice at a time, and is pickled into their tasks."""

    location: Location | None = None
    """This is None for an array in memory."""
    count: int
    shape: Shape | None
    """This is None if each face has its own shape."""
    chunk_size: int
    is_named: bool = False
    """If so, a row is known by its name, and otherwise by its position."""
    template: dict[str, list[float]] | None = None

    def __str__(self) -> str:
        return str(self.location or "the array")

    @abstractmethod
    def labels(self, rows: slice) -> Columns:
        """Return the columns of some rows, without reading their images."""

    @abstractmethod
    def read(self, rows: slice) -> Rows:
        """Read some rows. Those in a damaged chunk are black, with the reason in their status."""

    def part(self, rows: slice) -> "Part":
        return Part(self, rows)

    def version(self, rows: slice) -> str:
        """Return text that changes whenever these rows do, or none if only reading can tell."""
        return ""

    def shapes(self) -> Mapping[Shape, int]:
        """Return how many usable faces have each shape."""
        assert self.shape
        return {self.shape: self.count}

    @property
    def block(self) -> int:
        """Return how many rows are cheapest to read at once: about 32 MiB of whole chunks."""
        assert self.shape
        return self.chunk_size * max(1, _BLOCK_BYTES // (self.chunk_size * prod(self.shape)))

    def take(self, rows: Array) -> Rows:
        """Read some rows, in any order, holding one block in memory at a time."""
        order = np.argsort(rows, kind="stable")
        rising = rows[order]
        parts = []
        for wanted in np.split(rising, np.flatnonzero(np.diff(rising // self.block)) + 1):
            found = self.read(slice(int(wanted[0]), int(wanted[-1]) + 1))[wanted - wanted[0]]
            require_readable(self, found.columns["status"])
            if isinstance(found.images, list):  # views would keep every block alive
                found = Rows([image.copy() for image in found.images], found.columns)
            parts.append(found)
        return Rows.joined(parts)[np.argsort(order)]


@dataclass(frozen=True)
class Part:
    """A task carries these rows of a source. They are read once, when first needed."""

    source: Source = field(repr=False)
    rows: slice

    @cached_property
    def content(self) -> Rows:
        return self.source.read(self.rows)


def require_readable(source: Source, status: Array) -> None:
    if (lost := np.strings.startswith(status, UNREADABLE)).any():
        raise Refused(
            f"{source}: {status[lost][0]}.\nRestore it from a copy; for a daskfacesr "
            "store, run jobs.status --verify and then the command that wrote it."
        )


def face_shape(array: Any, what: object) -> Shape:
    """Return the shape of one face of an array, or refuse an array that does not hold faces."""
    if array.dtype != np.uint8:
        raise Refused(f"{what} holds {array.dtype} values. Convert them to uint8, 0 to 255.")
    if array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,)):
        raise Refused(f"{what} has shape {array.shape}. Give (N, H, W) or (N, H, W, 3).")
    if np.isnan(array.shape).any():
        raise Refused(f"{what} is of unknown length. Call its compute_chunk_sizes() first.")
    if 0 in array.shape:
        raise Refused(f"{what} is empty: its shape is {array.shape}. Give at least one face.")
    return tuple(array.shape[1 : 4 if array.shape[3:] == (3,) else 3])


def label_rows(given: Mapping[str, Any], rows: slice, count: int) -> Columns:
    """Fill in missing labels: a row is named by its number, is its own person, and is ok."""
    columns = {name: strings(values[rows]) for name, values in given.items()}
    if "name" not in columns:
        numbers = np.arange(*rows.indices(count)).astype(np.dtypes.StringDType())
        columns["name"] = np.strings.zfill(numbers, max(6, len(str(count - 1))))
    names = columns["name"]
    return {"subject": names, "status": np.full(len(names), OK, names.dtype)} | columns


LABELS = ("name", "subject", "status")


class ArraySource(Source):
    """It holds a caller's NumPy, Dask or xarray array. `compute` turns a slice into NumPy."""

    def __init__(self, array: Any, compute: Callable[[Any], Array]) -> None:
        self.given: dict[str, Array] = {}
        if hasattr(array, "dims"):
            is_dataset = hasattr(array, "data_vars")
            known = array.variables if is_dataset else array.coords
            array = array["images"] if is_dataset else array
            labels = [name for name in LABELS if name in known]
            self.given = {n: known[n].values for n in labels if known[n].dims == array.dims[:1]}
            array = array.data
        self.array, self.compute = array, compute
        self.shape, self.count = face_shape(array, "The array"), array.shape[0]
        self.chunk_size = getattr(array, "chunksize", (1,))[0]
        self.is_named = "name" in self.given

    def labels(self, rows: slice) -> Columns:
        return label_rows(self.given, rows, self.count)

    def read(self, rows: slice) -> Rows:
        return self.part(rows).content

    def part(self, rows: slice) -> Part:
        """Return a part that carries only its own slice of the array to its worker."""
        return Part(_Slice(self.array[rows], self.labels(rows), self.compute), rows)


@dataclass
class _Slice(Source):
    array: Any
    columns: Columns
    compute: Callable[[Any], Array]

    def labels(self, rows: slice) -> Columns:
        return self.columns

    def read(self, rows: slice) -> Rows:
        images = self.compute(self.array)
        return Rows(images[..., 0] if images.shape[3:] == (1,) else images, self.columns)


class LazyImages(Sequence[Faces]):
    """`images[3]` is one image. A slice or a list of rows gives an array, or a list if the
    store's faces have many sizes. Every read is checked against the store's checksums."""

    def __init__(self, source: Source, rows: Array | None = None) -> None:
        self._source = source
        self._rows = np.arange(source.count) if rows is None else rows
        self._last: tuple[int, Images] = (-1, [])

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, H, W[, channels]), or (N,) for faces of many sizes."""
        return (len(self), *(self._source.shape or ()))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: Any) -> Any:
        source, rows = self._source, self._rows[which]
        if not np.ndim(rows):
            number, row = divmod(int(rows), source.block)
            return self._read_block(number)[row].copy()
        if len(rows):
            return source.take(rows).images
        return np.empty((0, *source.shape), np.uint8) if source.shape else []

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _read_block(self, number: int) -> Images:
        """Read a block of images, and keep it, since it usually holds the next one too."""
        source, (kept, images) = self._source, self._last
        if kept != number:
            start = number * source.block
            found = source.read(slice(start, min(start + source.block, source.count)))
            require_readable(source, found.columns["status"])
            self._last = number, (images := found.images)
        return images
