"""Describe a file, loose or inside a zip or tar, and read its bytes: local or remote.

An archive's members are listed as ranges of bytes that any worker can fetch by itself.
"""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import posixpath
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Any, NamedTuple, TypeVar

import pandas as pd
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.evaluate.subjects import TAR_SUFFIXES
from daskfacesr.io.location import Location
from daskfacesr.limits import LARGEST_FILE_BYTES

TOO_LARGE = f"oversized: the file is over {LARGEST_FILE_BYTES >> 20} MiB"
BROKEN_LINK = "a broken link"
# Members this close together come in one request: a tar has headers and side files between them.
_WIDEST_GAP, _LARGEST_REQUEST = 16 << 10, 2 << 20
_ZIP_HEADER = struct.Struct("<26xHH")
_Item = TypeVar("_Item")
Stream = IO[bytes]
Beat = Callable[[], Any]
"""This is called for each member of a tar, to show that a slow listing has not stalled."""
_DECOMPRESSORS: Any = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)
# Members this small are fetched with the headers around them, so their checksum costs nothing.
_SMALL_MEMBER = 64 << 10
_MOST_LINKS_IN_A_PATH = 40  # as on Linux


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


class BadArchive(Exception):
    """The bytes arrived, and they are not a whole archive."""


def has_archive_suffix(name: str) -> bool:
    return name.lower().endswith((".zip", *TAR_SUFFIXES))


def looks_like_archive(start: bytes) -> bool:
    return start.startswith((b"PK", *_DECOMPRESSORS)) or start[257:262] == b"ustar"


def list_members(stream: Stream, archive: File, spool: Location | None, beat: Beat) -> list[File]:
    """Return the files in an archive, or raise BadArchive. A new kind of archive is added here.

    A compressed tar cannot be entered in the middle, so its members are written to `spool`.
    """
    start = stream.read(512)
    stream.seek(0)
    if start[257:262] == b"ustar":  # a plain tar starts with a name, which may be "PK..."
        start = b""
    try:
        if start.startswith(b"PK"):
            return _list_zip(stream, archive)
        for magic, decompress in _DECOMPRESSORS.items():
            if start.startswith(magic):
                if spool is None:
                    raise BadArchive("it is compressed")
                with spool.open("wb") as unpacked:
                    return _list_tar(decompress(stream), archive, unpacked, beat)
        return _list_tar(stream, archive, None, beat)
    except (*_DAMAGE, NotImplementedError, OSError) as error:
        # gzip and bz2 report bad data as an OSError with no errno.
        if getattr(error, "errno", None) is not None:
            raise
        raise BadArchive(str(error).partition("\n")[0]) from None


def _list_zip(stream: Stream, archive: File) -> list[File]:
    with zipfile.ZipFile(stream) as opened:
        members, directory = opened.infolist(), opened.start_dir
    # The directory does not give the length of a member's own header, but the next one ends it.
    starts = sorted({member.header_offset for member in members})
    ends = dict(zip(starts, [*starts[1:], directory], strict=False))
    files = {}
    for member in members:
        if member.flag_bits & 1:
            raise BadArchive("it is encrypted; unpack it first")
        name, start, crc = member.filename, member.header_offset, member.CRC
        if not member.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so
                name = name.encode("cp437").decode()
        if name.endswith(("/", "\\")):
            continue
        if not 0 <= start < ends[start]:
            raise BadArchive("its directory points outside it")
        name, version = _make_relative(name.replace("\\", "/")), version_of(member.file_size, crc)
        packing = member.compress_type, member.compress_size, member.file_size
        fault = TOO_LARGE if member.file_size > LARGEST_FILE_BYTES else ""
        place = archive.path, ends[start] - start, start, crc, packing
        files[name] = File(name, version, *place, fault, time.mktime((*member.date_time, 0, 0, -1)))
    return list(files.values())


def _list_tar(stream: Stream, archive: File, spool: Stream | None, beat: Beat) -> list[File]:
    # An archive can hold a name twice; as when unpacking, the later one counts.
    files: dict[str, File] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream, mode="r:") as opened:
        while member := opened.next():
            opened.members.clear()  # type: ignore[attr-defined]
            beat()
            name = _make_relative(member.name)
            links.pop(name, None)
            if member.isfile():
                files[name] = _describe_tar_member(name, member, opened, archive, spool)
            elif member.islnk() and (target := files.get(_make_relative(member.linkname))):
                files[name] = target._replace(name=name)
            elif member.islnk() or member.issym():
                files.pop(name, None)
                base = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.join(base, printable(member.linkname))
        # tarfile stops in silence at a damaged header, or where the file is cut between members.
        stream.seek(opened.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise BadArchive("it ends early, or has a damaged header")
        # Reading on also reaches a compressed stream's checksum.
        while rest := stream.read(1 << 20):
            if b"ustar" in rest:
                raise BadArchive("it has members after a block of zeros")
    return [*files.values(), *_follow_links(files, links)]


def _describe_tar_member(
    name: str, member: tarfile.TarInfo, tar: tarfile.TarFile, archive: File, spool: Stream | None
) -> File:
    if member.size > LARGEST_FILE_BYTES:
        return faulty_file(name, TOO_LARGE)
    if spool is None and member.issparse():
        return faulty_file(name, "stored as a sparse file; unpack the archive first")
    path, size, start, date = archive.path, member.size, member.offset_data, member.mtime
    if spool is None and size > _SMALL_MEMBER:
        # Many tars give every member one time, so only the archive's own version shows a change.
        return File(name, version_of(size, date, archive.version), path, size, start, modified=date)
    if member.issparse():
        content = (tar.extractfile(member) or io.BytesIO()).read()
    elif len(content := tar.fileobj.read(size)) < size:  # it follows its header
        raise BadArchive("it ends early")
    if spool is not None:
        start = spool.tell()
        spool.write(content)
    crc = crc32(content)
    version = version_of(size, crc)
    return File(name, version, path, size, start, crc, modified=date, is_spooled=spool is not None)


def _follow_links(files: dict[str, File], links: dict[str, str]) -> list[File]:
    """Return what each link in a tar leads to, under the link's name, as a file system would."""
    names = sorted([*files, *links]) if links else []

    def reach(name: str, path: str, above: tuple[str, ...]) -> Iterator[File]:
        target, above = _resolve(path, links), (*above, path)
        prefix = "" if target == "." else f"{target}/"
        if target in files:
            yield files[target]._replace(name=name)
        elif not any(place.startswith(prefix) for place in above):  # or else we are inside it
            # "0" follows "/", so these are the names that start with the prefix.
            inside = names[bisect_left(names, prefix) : bisect_left(names, f"{target}0")]
            if not inside:
                yield faulty_file(name, BROKEN_LINK)
            for inner in inside:
                yield from reach(f"{name}/{inner.removeprefix(prefix)}", inner, above)

    return [file for name in links for file in reach(name, name, ())]


def _resolve(path: str, links: dict[str, str]) -> str:
    """Replace each link in a path. One that loops or leaves the archive then names no member."""
    for _ in range(_MOST_LINKS_IN_A_PATH):
        heads = accumulate(path.split("/"), "{}/{}".format)
        link = next((head for head in heads if posixpath.normpath(head) in links), None)
        if link is None:
            break
        path = links[posixpath.normpath(link)] + path.removeprefix(link)
    return posixpath.normpath(path)


def _make_relative(name: str) -> str:
    return printable(name).removeprefix("./")
