"""What a listing knows about a file, without having read it."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskfacesr.limits import LARGEST_FILE_BYTES

TOO_LARGE = f"oversized: the file is over {LARGEST_FILE_BYTES >> 20} MiB"


class Place(NamedTuple):
    """Where a file's bytes are."""

    file: str | None
    """Relative to the source. Empty for the source itself, and None for its spool."""
    size: int
    start: int | None = None
    """The offset in `file` of an archive's member."""
    crc: int | None = None
    zipped: tuple[int, int, int] | None = None
    """A zip member's method, packed size and unpacked size."""
    fault: str = ""
    """Why there are no bytes to be had."""


class Entry(NamedTuple):
    name: str
    """Relative, with forward slashes, and always valid Unicode."""
    key: Place
    stamp: int
    """Changes when the file does. It has 63 bits, and is the same in every process."""


@dataclass
class Entries:
    """Many of them, as columns: objects for each file would cost more than listing it does."""

    names: list[str] = field(default_factory=list)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    places: list[Place | None] = field(default_factory=list)
    """None for a sound file that lies loose under its name."""

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Entries":
        columns = cls()
        for entry in entries:
            columns.append(entry)
        return columns

    def append(self, entry: Entry) -> None:
        name, key, stamp = entry
        self.add(name, key.size, stamp, None if key == Place(name, key.size) else key)

    def add(self, name: str, size: int, stamp: int, place: Place | None) -> None:
        self.names.append(name)
        self.sizes.append(size)
        self.stamps.append(stamp)
        self.places.append(place)

    def extend(self, other: "Entries") -> None:
        self.names += other.names
        self.sizes += other.sizes
        self.stamps += other.stamps
        self.places += other.places

    def take(self, positions: Sequence[int]) -> "Entries":
        return Entries(
            [*map(self.names.__getitem__, positions)],
            array("q", np.take(self.sizes, at := np.array(positions, int)).tobytes()),
            array("q", np.take(self.stamps, at).tobytes()),
            [*map(self.places.__getitem__, positions)],
        )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: int) -> Entry:
        name = self.names[at]
        return Entry(name, self.places[at] or Place(name, self.sizes[at]), self.stamps[at])

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))


def stamp_of(*facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest()) >> 1


def faulty(name: str, fault: str) -> Entry:
    return Entry(printable(name), Place(name, 0, fault=fault), stamp_of(fault))


def printable(name: str) -> str:
    """Bytes that are not UTF-8 are spelled out as \\xNN."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
