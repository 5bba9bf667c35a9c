"""The rows that files give: one each, or one for each face in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from isal.isal_zlib import crc32

from daskfacesr.io.entries import Entries, Entry, stamp_of


class FileRow(NamedTuple):
    name: str
    entry: Entry
    stamp: int
    """Changes when the file or the cut does."""
    cut: Any = None
    """Plain numbers that say which face of the file this is: its landmarks, or its box."""
    fault: str = ""
    """Why there is no face, if that is known without reading the file."""

    def checksum(self, file_crc: int) -> int:
        return crc32(repr(self.cut).encode(), file_crc)


@dataclass(frozen=True)
class FileRows:
    entries: Entries
    """Each row's file."""
    faces: list[FileRow] | None = None
    """None if each row is its whole file, which needs no object until it is read."""

    @classmethod
    def of(cls, faces: list[FileRow]) -> "FileRows":
        return cls(Entries.of(face.entry for face in faces), faces)

    @property
    def names(self) -> list[str]:
        return [face.name for face in self.faces] if self.faces else self.entries.names

    @property
    def stamps(self) -> Sequence[int]:
        return [face.stamp for face in self.faces] if self.faces else self.entries.stamps

    def take(self, positions: Sequence[int]) -> "FileRows":
        faces = [self.faces[at] for at in positions] if self.faces else None
        return FileRows(self.entries.take(positions), faces)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[FileRow]:
        return iter(self.faces or (FileRow(one.name, one, one.stamp) for one in self.entries))


def face_rows(entry: Entry, cuts: list[Any], *, numbered: bool) -> list[FileRow]:
    """A row for each face of one photo, named `photo.jpg#1` and so on if `numbered`."""
    return [
        FileRow(
            f"{entry.name}#{number}" if numbered else entry.name,
            entry,
            stamp_of(entry.stamp, cut),
            cut,
        )
        for number, cut in enumerate(cuts, 1)
    ]
