"""Describe a listed file, and read its bytes: loose or inside an archive, local or remote."""

import hashlib
import io
import os
import stat
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple, TypeVar

import pandas as pd
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.io.location import Location
from daskfacesr.limits import LARGEST_FILE_BYTES

TOO_LARGE = f"oversized: the file is over {LARGEST_FILE_BYTES >> 20} MiB"
BROKEN_LINK = "a broken link"
# Members this close together come in one request: a tar has headers and side files between them.
_WIDEST_GAP, _LARGEST_REQUEST = 16 << 10, 2 << 20
_ZIP_HEADER = struct.Struct("<26xHH")
_Item = TypeVar("_Item")


class File(NamedTuple):
    """This is one row of a listing's index: what is known about a file without reading it."""

    name: str
    """It is relative, has forward slashes, and is always valid Unicode."""
    version: int
    """It changes when the file or its sidecar does, and is the same in every process."""
    path: str
    """This is the file or archive that holds the bytes, below the reader's location."""
    size: int
    start: int | None = None
    """This is the offset of an archive's member."""
    crc: int | None = None
    zipped: tuple[int, int, int] | None = None
    """These are a zip member's compression method, packed size and unpacked size."""
    fault: str = ""
    """This says why the file cannot be read, if the listing showed that."""
    modified: float | None = None
    """This is its date, in seconds since 1970."""
    sidecar: "File | None" = None
    """This is the XMP file that describes it."""
    is_spooled: bool = False
    """If so, `start` is an offset in what was unpacked from its compressed tar."""


def iter_files(index: pd.DataFrame) -> Iterator[File]:
    return map(File._make, index[[*File._fields]].itertuples(index=False, name=None))


def version_of(*facts: object) -> int:
    """Return a 63-bit hash of plain Python values."""
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest()) >> 1


def faulty_file(name: str, fault: str) -> File:
    return File(printable(name), version_of(fault), name, 0, fault=fault)


def printable(name: str) -> str:
    """Spell out the bytes that are not UTF-8 as \\xNN."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@dataclass(frozen=True)
class FileReader:
    """It raises BadImage for one file's fault, and OSError for the machine's or the network's."""

    location: Location
    """This is the folder or archive that was listed."""
    spool: Location
    """This folder has a file for each compressed tar, with what was unpacked from it."""

    def find_spooled(self, path: str) -> Location:
        return self.spool / f"{version_of(path):016x}"

    def require_visible(self) -> None:
        if not self.location.exists():
            raise FileNotFoundError(f"cannot see {self.location}")

    def open(self, file: File) -> IO[bytes]:
        """Open a file, so that its header can be read without the rest where that is cheaper."""
        return self._open(file) if file.start is None else io.BytesIO(self.read(file))

    def read(self, file: File) -> bytes:
        (content,) = self._fetch([file])
        if isinstance(content, BadImage):
            raise content
        return content

    def read_sidecar(self, file: File) -> bytes:
        """Return the content of a file's XMP sidecar, which is empty if it has none."""
        return self.read(file.sidecar) if file.sidecar else b""

    def read_many(self, files: Iterable[File]) -> Iterator[bytes | BadImage]:
        """Yield each file's bytes or its fault, in order. Remote requests run side by side."""

        def fits(batch: list[list[File]], _: object) -> bool:
            size = sum(file.size for run in batch for file in run)
            return not self.location.is_local and len(batch) < 64 and size < 16 * _LARGEST_REQUEST

        for batch in _split(_split(files, _is_adjacent), fits):
            for contents in self.location.map(self._fetch, batch):
                yield from contents

    def _fetch(self, run: list[File]) -> list[bytes | BadImage]:
        """Read one loose file, or some neighbours in an archive with one request."""
        first, last = run[0], run[-1]
        end = None if last.start is None else last.start + last.size
        try:
            with self._open(first, end) as opened:
                content = opened.read()
        except BadImage as problem:
            return [problem] * len(run)
        if first.start is None:
            return [content]
        starts = [(file.start or 0) - first.start for file in run]
        return [_unpack(f, content[at : at + f.size]) for f, at in zip(run, starts, strict=True)]

    def _open(self, file: File, end: int | None = None) -> IO[bytes]:
        """Open a loose file, or an archive from this member up to the offset `end`."""
        if file.fault or file.size > LARGEST_FILE_BYTES:
            raise BadImage(file.fault or TOO_LARGE)
        if file.is_spooled:
            return io.BytesIO(self.find_spooled(file.path).read(file.start, end))
        try:
            if file.start is not None or not self.location.is_local:
                return io.BytesIO((self.location / file.path).read(file.start, end))
            # It may have been replaced since it was listed, and a pipe would wait for a writer.
            found = os.stat(path := f"{self.location.url}/{file.path}")
            if not stat.S_ISREG(found.st_mode) or found.st_size > LARGEST_FILE_BYTES:
                raise BadImage(TOO_LARGE if stat.S_ISREG(found.st_mode) else "not a regular file")
            return open(path, "rb", buffering=0)
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            self.require_visible()  # a lost mount or an expired key is not this file's fault
            if isinstance(error, PermissionError):
                raise BadImage("no permission to read it") from None
            raise BadImage("the file has gone") from None


def _split(
    items: Iterable[_Item], belongs: Callable[[list[_Item], _Item], bool]
) -> Iterator[list[_Item]]:
    """Yield runs of items, and start a new run at each item that does not belong to the last."""
    run: list[_Item] = []
    for item in items:
        if run and not belongs(run, item):
            yield run
            run = []
        run.append(item)
    if run:
        yield run


def _is_adjacent(run: list[File], file: File) -> bool:
    first, last = run[0], run[-1]
    if file.start is None or first.start is None or last.start is None or file.fault:
        return False
    return (
        file.path == last.path
        and 0 <= file.start - last.start - last.size <= _WIDEST_GAP
        and file.start + file.size - first.start <= _LARGEST_REQUEST
    )


def _unpack(file: File, stored: bytes) -> bytes | BadImage:
    """Return a member's content, given its bytes in the archive."""
    if len(stored) < file.size or (not file.zipped and file.crc not in (None, crc32(stored))):
        return BadImage("unreadable in the archive, which has changed since it was listed")
    if not file.zipped:
        return stored
    member = zipfile.ZipInfo()
    member.compress_type, member.compress_size, member.file_size = file.zipped
    member.CRC = file.crc or 0
    try:
        packed = io.BytesIO(stored)
        packed.seek(_ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(stored)))
        return zipfile.ZipExtFile(packed, "r", member).read(member.file_size + 1)
    except MemoryError:
        raise
    except Exception as error:  # the bytes are in memory, so no error here is the machine's
        return BadImage(f"unreadable in the archive: {error or type(error).__name__}")
