"""The members of a zip or a tar, as ranges of bytes that any worker can fetch by itself."""

import bz2
import errno
import gzip
import io
import lzma
import posixpath
import struct
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.io.entries import TOO_LARGE, Entry, Place, faulty, printable, stamp_of
from daskfacesr.io.links import follow_links
from daskfacesr.io.location import Location
from daskfacesr.limits import LARGEST_FILE_BYTES

_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# Members this small are fetched with the headers around them, so their checksum costs nothing.
_SMALL_MEMBER = 64 << 10
_ZIP_HEADER = struct.Struct("<26xHH")

Alive = Callable[[], None]
"""Called for each member of a tar, to show that a slow listing has not stalled."""


class BadArchive(Exception):
    """The bytes arrived, and they are no whole archive."""


class Spool(ExitStack):
    """One file for all that is unpacked from compressed tars. It is made when first needed."""

    def __init__(self, location: Location) -> None:
        super().__init__()
        self.location = location
        self._file: IO[bytes] | None = None
        self._size = 0
        self._lock = threading.Lock()

    def append(self, content: bytes) -> Place:
        with self._lock:
            try:
                self._file = self._file or self.enter_context(self.location.open("wb"))
                self._file.write(content)
            except OSError as error:  # worded so that it cannot pass for a fault of the archive
                raise OSError(errno.EIO, f"Cannot unpack to {self.location}: {error}") from None
            self._size += len(content)
            return Place(None, len(content), self._size - len(content))


def has_archive_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def looks_like_archive(start: bytes) -> bool:
    return start.startswith((b"PK", *_DECOMPRESSORS)) or start[257:262] == b"ustar"


def members(file: IO[bytes], archive: Entry, spool: Spool | None, alive: Alive) -> list[Entry]:
    """The files in `archive`. A compressed tar's are appended to `spool`."""
    start = file.read(512)
    file.seek(0)
    is_tar = start[257:262] == b"ustar"  # a plain tar starts with a name, which may be "PK..."
    try:
        if start.startswith(b"PK") and not is_tar:
            return _zip_members(file, archive)
        for magic, decompressor in _DECOMPRESSORS.items():
            if start.startswith(magic) and not is_tar:
                if spool is None:
                    raise BadArchive("it is compressed")
                # Such a stream cannot be entered in the middle, as each worker would need to.
                return _tar_members(decompressor(file), archive, spool, alive)
        return _tar_members(file, archive, None, alive)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        NotImplementedError,
    ) as error:
        raise BadArchive(str(error).partition("\n")[0]) from None
    except OSError as error:
        if error.errno is not None:  # gzip and bz2 report bad data as an OSError with no errno
            raise
        raise BadArchive(str(error)) from None


def unpack(place: Place, stored: bytes) -> bytes | BadImage:
    """A member's content, from the bytes at its place."""
    if len(stored) < place.size:
        return BadImage("unreadable in the archive, which has changed since it was listed")
    if place.zipped is None:
        if place.crc is not None and crc32(stored) != place.crc:
            return BadImage("unreadable in the archive, which has changed since it was listed")
        return stored
    member = zipfile.ZipInfo()
    member.compress_type, member.compress_size, member.file_size = place.zipped
    member.CRC = place.crc or 0
    try:
        packed = io.BytesIO(stored)
        packed.seek(_ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(stored)))
        return zipfile.ZipExtFile(packed, "r", member).read(member.file_size + 1)
    except MemoryError:
        raise
    except Exception as error:  # the bytes are in memory, so no error here is the machine's
        return BadImage(f"unreadable in the archive: {error or type(error).__name__}")


def _zip_members(file: IO[bytes], archive: Entry) -> list[Entry]:
    with zipfile.ZipFile(file) as opened:
        listed, directory = opened.infolist(), opened.start_dir
    # The directory does not give the length of a member's own header, but the next one ends it.
    starts = sorted({member.header_offset for member in listed})
    ends = dict(zip(starts, [*starts[1:], directory], strict=False))
    entries = {}
    for member in listed:
        if member.flag_bits & 1:
            raise BadArchive("it is encrypted; unpack it first")
        name = member.filename
        if not member.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so
                name = name.encode("cp437").decode()
        if (name := name.replace("\\", "/")).endswith("/"):
            continue
        name, start = _relative(name), member.header_offset
        packing = member.compress_type, member.compress_size, member.file_size
        place = Place(archive.key.file, ends[start] - start, start, member.CRC, packing)
        if start < 0 or place.size <= 0:
            raise BadArchive("its directory points outside it")
        entries[name] = Entry(name, place, stamp_of(member.file_size, member.CRC))
        if member.file_size > LARGEST_FILE_BYTES:
            entries[name] = faulty(name, TOO_LARGE)
    return list(entries.values())


def _tar_members(
    stream: IO[bytes], archive: Entry, spool: Spool | None, alive: Alive
) -> list[Entry]:
    # An archive can hold a name twice; as when unpacking, the later one counts.
    entries: dict[str, Entry] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream, mode="r:") as opened:
        while member := opened.next():
            opened.members.clear()  # type: ignore[attr-defined]
            alive()
            name = _relative(member.name)
            links.pop(name, None)
            if member.isfile():
                entries[name] = _tar_member(name, member, opened, archive, spool)
            elif member.islnk() and (target := entries.get(_relative(member.linkname))):
                entries[name] = target._replace(name=name)
            elif member.islnk() or member.issym():
                entries.pop(name, None)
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
    return follow_links(entries, links)


def _tar_member(
    name: str,
    member: tarfile.TarInfo,
    tar: tarfile.TarFile,
    archive: Entry,
    spool: Spool | None,
) -> Entry:
    if member.size > LARGEST_FILE_BYTES:
        return faulty(name, TOO_LARGE)
    if spool is None and member.issparse():
        return faulty(name, "stored as a sparse file; unpack the archive first")
    place = Place(archive.key.file, member.size, member.offset_data)
    if spool is None and member.size > _SMALL_MEMBER:
        # Many tars give every member one time, so only the archive's own stamp shows a change.
        return Entry(name, place, stamp_of(member.size, member.mtime, archive.stamp))
    if member.issparse():
        content = (tar.extractfile(member) or io.BytesIO()).read()
    elif len(content := tar.fileobj.read(member.size)) < member.size:  # it follows its header
        raise BadArchive("it ends early")
    if spool is not None:
        place = spool.append(content)
    crc = crc32(content)
    return Entry(name, place._replace(crc=crc), stamp_of(member.size, crc))


def _relative(name: str) -> str:
    return printable(name).removeprefix("./")
