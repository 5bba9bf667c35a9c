"""List the members of a zip or a tar, as ranges of bytes that any worker can fetch by itself."""

import bz2
import gzip
import io
import lzma
import posixpath
import tarfile
import time
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

from isal.isal_zlib import crc32

from daskfacesr.evaluate.subjects import TAR_SUFFIXES
from daskfacesr.io.files import BROKEN_LINK, TOO_LARGE, File, faulty_file, printable, version_of
from daskfacesr.io.location import Location
from daskfacesr.limits import LARGEST_FILE_BYTES

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)
# Members this small are fetched with the headers around them, so their checksum costs nothing.
_SMALL_MEMBER = 64 << 10
_MOST_LINKS_IN_A_PATH = 40  # as on Linux


class BadArchive(Exception):
    """The bytes arrived, and they are not a whole archive."""


def has_archive_suffix(name: str) -> bool:
    return name.lower().endswith((".zip", *TAR_SUFFIXES))


def looks_like_archive(start: bytes) -> bool:
    return start.startswith((b"PK", *_DECOMPRESSORS)) or start[257:262] == b"ustar"


def list_members(
    stream: IO[bytes], archive: File, spool: Location | None, heartbeat: Callable[[], Any]
) -> list[File]:
    """Return the files in an archive, or raise BadArchive. A new kind of archive is added here.

    A compressed tar cannot be entered in the middle, so its members are written to `spool`.
    `heartbeat` is called for each member of a tar, to show that a slow listing has not stalled.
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
                    return _list_tar(decompress(stream), archive, unpacked, heartbeat)
        return _list_tar(stream, archive, None, heartbeat)
    except (*_DAMAGE, NotImplementedError, OSError) as error:
        # gzip and bz2 report bad data as an OSError with no errno.
        if getattr(error, "errno", None) is not None:
            raise
        raise BadArchive(str(error).partition("\n")[0]) from None


def _list_zip(stream: IO[bytes], archive: File) -> list[File]:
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


def _list_tar(
    stream: IO[bytes], archive: File, spool: IO[bytes] | None, heartbeat: Callable[[], Any]
) -> list[File]:
    # An archive can hold a name twice; as when unpacking, the later one counts.
    files: dict[str, File] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream, mode="r:") as opened:
        while member := opened.next():
            opened.members.clear()  # type: ignore[attr-defined]
            heartbeat()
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
    name: str, member: tarfile.TarInfo, tar: tarfile.TarFile, archive: File, spool: IO[bytes] | None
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
