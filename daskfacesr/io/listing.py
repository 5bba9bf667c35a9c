"""List the files that a user has named: a folder, an image, archives, a pattern or some paths."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import filterfalse
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from daskfacesr.console import pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.io import skipping
from daskfacesr.io.archives import (
    BadArchive,
    Spool,
    has_archive_suffix,
    list_members,
    looks_like_archive,
)
from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.files import (
    BROKEN_LINK,
    File,
    FileReader,
    faulty_file,
    index_files,
    printable,
    version_of,
)
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import MANIFEST, UNFINISHED, UNFINISHED_MARK

Paths = Location | list[Location]
Members = tuple[list[File], int]
"""The files in an archive, and how many others were skipped."""
MapTars = Callable[[Callable[..., Members | None], list[File]], Iterable[tuple[int, Any]]]
"""Calls a function on workers, with each tar and a heartbeat. Yields positions and results."""

_WILDCARD = re.compile(r"[*?\[]")
# What the object stores and other fsspec systems call a file's date and version, the surest first.
_DATE_FIELDS = ("mtime", "LastModified", "last_modified", "created")
_VERSION_FIELDS = ("ETag", "etag", "CRC", *_DATE_FIELDS, "Last-Modified", "modify")


class Listing(NamedTuple):
    root: Location
    """The folder or archive that the names are relative to."""
    reader: FileReader
    files: pd.DataFrame
    """The index, sorted by name. A file without an image's suffix may turn out to be no image."""
    skipped: int
    """How many system files and captions there were. A folder that is skipped counts once."""
    unreadable: list[tuple[str, str]]
    """The name of each sub-folder or shard that could not be listed, and why."""
    notes: list[str]
    """Sentences for the user about the videos, masks and exported files that were left out."""


def list_files(
    given: Paths,
    spool: Location,
    cache: Location | None = None,
    check_count: Callable[[int], object] = bool,
    map_tars: MapTars | None = None,
) -> Listing:
    """List the input. `check_count` is told how many files there are so far, and may refuse them.

    Compressed tars are unpacked to the file `spool`, which the caller removes after use. A plain
    tar has no directory, so the folder `cache` keeps its listing for the next call.
    """
    root, names = _parse_paths(given)
    lister, archives = _Lister(root, spool, cache, check_count), []
    try:
        root.map(lister.add, names)
        if [file.name for file in lister.files] == [""]:
            if _is_archive(root, lister.files[0]):
                archives = lister.files
            else:
                lister, names = _Lister(root.parent, spool), [root.name]
                lister.add(root.name)
        if not archives:
            lister.add_companions(names)
            lister.drop_exported()
            archives = [file for file in lister.files if has_archive_suffix(file.name)]
        lister.add_archives(archives, map_tars)
    except (PermissionError, BadImage) as error:
        raise Refused(f"Cannot read {root}: {error}. Ask for access, or use a copy.") from None
    return lister.finish(archives)


def is_pattern(location: Location) -> bool:
    """Say whether a path has wildcards. One that exists has none, even with [ ] in its name."""
    return bool(_WILDCARD.search(location.url)) and not location.exists()


def find_root(given: Paths) -> Location:
    """Return the file or folder that holds all of `given`. Refuse what is not there."""
    return _parse_paths(given)[0]


def _parse_paths(given: Paths) -> tuple[Location, list[str]]:
    """Return a place, and the names in it to list. The empty name is the place itself."""
    if isinstance(given, list):
        return _find_shared_folder(given)
    if is_pattern(given):
        root = given.parent
        while is_pattern(root) and root != root.parent:
            root = root.parent
        matches = [File(name, 0, name, 0) for name in root.glob(given.relative_to(root))]
        if not (matches := skipping.drop_system_files(matches)[0]):
            raise Refused(f"Nothing matches {given}. Check the pattern.")
        return root, [file.name for file in matches]
    _require_exists(given)
    if (given / UNFINISHED / UNFINISHED_MARK).exists():
        raise Refused(f"{given} is an unfinished export. Run the command that began it again.")
    return given, [""]


def _find_shared_folder(paths: Sequence[Location]) -> tuple[Location, list[str]]:
    if not paths:
        raise Refused("The list of files is empty. Give at least one.")
    root = paths[0].parent
    root.map(_require_exists, paths)
    for path in paths:
        while not path.url.startswith(root.url) or (root / path.relative_to(root)) != path:
            if root == root.parent:
                raise Refused(f"{paths[0]} and {path} share no folder. Give them to separate runs.")
            root = root.parent
    return root, [path.relative_to(root) for path in paths]


def _require_exists(location: Location) -> None:
    if not location.exists():
        raise Refused(f"{location} does not exist. Check the path.")


def _is_archive(location: Location, file: File) -> bool:
    if file.fault:
        raise Refused(f"Cannot read {location}: {file.fault}. Give an image, folder or archive.")
    start = location.read(0, min(512, file.size))
    return has_archive_suffix(location.name) or looks_like_archive(start)


@dataclass
class _Lister:
    """Gathers the files below `root`. For a remote root, several threads add to it at once."""

    root: Location
    spool: Location
    cache: Location | None = None
    check_count: Callable[[int], object] = bool
    files: list[File] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    unreadable: list[tuple[str, str]] = field(default_factory=list)
    exported: set[str] = field(default_factory=set)

    def add(self, name: str) -> None:
        """Add the file `name`, or all that is below the folder `name`."""
        place, prefix = self.root / name, f"{name}/" if name else ""
        if place.is_local:
            if os.path.isdir(place.url):
                return self._walk(place.url, prefix, frozenset())
            return self._extend([_describe_local(place.url, name)])
        info = place.info()
        # Some programs mark a folder with an empty object of the folder's own name.
        below = {} if info.get("type") == "file" and info["size"] else place.files()
        if info.get("type") == "file" and not any(below):
            return self._extend([_describe_remote(name, info)])
        found = [_describe_remote(inner, info) for inner, info in below.items() if inner]
        kept, skipped = skipping.drop_system_files(found)
        self._extend(
            [f._replace(name=prefix + f.name, path=f"{prefix}{f.path}") for f in kept], skipped
        )

    def add_companions(self, names: list[str]) -> None:
        """Add the sidecars and the exports' records that a pattern or a list does not name."""
        parents = {PurePosixPath(name.rpartition("/")[0]) for name in {*names} - {""}}
        for folder in {folder for parent in parents for folder in (parent, *parent.parents)}:
            with suppress(OSError):  # a web server need not list its folders
                for child in (self.root / "/".join(folder.parts)).children():
                    name = str(folder / child)
                    is_work = child == UNFINISHED and (self.root / name / UNFINISHED_MARK).exists()
                    if is_work or child == MANIFEST or child.lower().endswith(".xmp"):
                        self.add(name)

    def drop_exported(self) -> None:
        """Leave out what exports have recorded, unless the user has named the export itself."""
        inside = [f for f in self.files if f.name.partition("/")[0] not in (MANIFEST, UNFINISHED)]
        self._drop(skipping.find_exported(inside, self._reader))
        ours, folder = skipping.find_exported(self.files, self._reader), self.root
        while folder.is_local and folder != (folder := folder.parent):
            if (folder / MANIFEST).is_file():
                record, prefix = File(MANIFEST, 0, MANIFEST, 0), self.root.relative_to(folder) + "/"
                with suppress(BadImage):
                    names = skipping.find_exported([record], FileReader(folder, self.spool))
                    ours |= {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        self._drop(ours, unless_all=True)

    def add_archives(self, archives: list[File], map_tars: MapTars | None) -> None:
        """Put the members of each archive in its place, as if it were a folder."""
        names = {archive.name for archive in archives}
        self.files = [file for file in self.files if file.name not in names]
        is_cached = zip(archives, self.root.map(self._add_cached, archives), strict=True)
        todo = {archive.name: archive for archive, is_done in is_cached if not is_done}
        tars = [todo[name] for name in todo if name.lower().endswith(".tar")]
        if map_tars and len(tars) > 1:
            for at, found in map_tars(partial(_list_on_worker, self.root), tars):
                if isinstance(found, tuple):
                    self._add_members(todo.pop(tars[at].name), found)
        with Spool(self.spool) as spool:
            self.root.map(partial(self._add_archive, spool), todo.values())
        if self.cache:
            for name in {*self.cache.children()} - {*map(_cache_name, archives)}:
                (self.cache / name).remove()
        members = [file for file in self.files if file.start is not None] if archives else []
        self._drop(skipping.find_exported(members, self._reader), unless_all=True)

    def finish(self, archives: list[File]) -> Listing:
        by_name = {file.name: file for file in self.files}  # a name may have been given twice
        files = skipping.attach_sidecars([by_name[name] for name in sorted(by_name)])
        captions, masks = skipping.find_captions(files, archives), skipping.find_annotations(files)
        videos = {f.name for f in files if f.name.lower().endswith(skipping.VIDEO_SUFFIXES)}
        alone = "To read them, give them as a source of their own."
        notes = [
            f"Skipped {pluralize(len(names), noun)}{kind}, such as {min(names)}. {advice}"
            for names, noun, kind, advice in (
                (videos, "video", "", "To get frames, run: ffmpeg -i VIDEO frame%06d.png"),
                (masks, "mask", " or other part of a sample", alone),
                (self.exported, "file", " that an export wrote", alone),
            )
            if names
        ]
        left_out = captions | masks | videos
        index = index_files([file for file in files if file.name not in left_out])
        skipped = sum(self.skipped) + len(captions)
        return Listing(self.root, self._reader, index, skipped, sorted(self.unreadable), notes)

    @property
    def _reader(self) -> FileReader:
        return FileReader(self.root, self.spool)

    def _extend(self, files: list[File], skipped: int = 0) -> None:
        self.files.extend(files)
        self.skipped.append(skipped)
        self.check_count(len(self.files))

    def _drop(self, names: set[str], unless_all: bool = False) -> None:
        def is_input(name: str) -> bool:
            return has_image_suffix(name) or has_archive_suffix(name)

        if not names:
            return
        others = [file for file in self.files if file.name not in names]
        if not unless_all or any(is_input(file.name) for file in others):
            self.exported |= {f.name for f in self.files if f.name in names and is_input(f.name)}
            self.files = others

    def _walk(self, path: str, prefix: str, above: frozenset[str]) -> None:
        try:
            with os.scandir(path) as scan:
                is_folder = {child.name: _is_folder(child) for child in scan}
        except OSError as error:
            if not prefix:
                raise
            if skipping.is_skipped_folder(os.path.basename(path), ()):
                return self._extend([], 1)
            return self.unreadable.append((printable(prefix[:-1]), error.strerror or str(error)))
        if prefix and skipping.is_skipped_folder(os.path.basename(path), is_folder):
            return self._extend([], 1)
        above, folder = above | {os.path.realpath(path)}, os.path.join(path, "")
        # In order, since neighbours by name are mostly neighbours on the disk too.
        names = sorted(filterfalse(is_folder.get, is_folder))
        wanted = [*filterfalse(skipping.SYSTEM_FILE.fullmatch, names)]
        files = [_describe_local(folder + name, prefix + name) for name in wanted]
        self._extend(files, len(names) - len(wanted))
        for name in sorted(filter(is_folder.get, is_folder)):
            inner = Location(folder + name)
            if not (os.path.islink(inner.url) and any(map(inner.contains, map(Location, above)))):
                self._walk(inner.url, f"{prefix}{name}/", above)

    def _add_cached(self, archive: File) -> bool:
        # A listing that a kill cut short is not JSON, and is made again.
        with suppress(FileNotFoundError, ValueError, TypeError):
            if self.cache:
                skipped, rows = json.loads((self.cache / _cache_name(archive)).read())
                self._extend([File(name, version, *rest) for name, rest, version in rows], skipped)
                return True
        return False

    def _add_archive(self, spool: Spool, archive: File) -> None:
        try:
            return self._add_members(archive, _list_archive(self.root, archive, spool))
        except BadArchive as error:
            if not archive.name:
                raise Refused(
                    f"{self.root} is not a whole zip or tar archive ({error}). "
                    "Give a folder of images or an archive of one."
                ) from None
            reason = archive.fault or f"not a whole archive: {error}"
        except (PermissionError, FileNotFoundError) as error:
            if not archive.name:
                raise
            reason = error.strerror or type(error).__name__
        self.unreadable.append((archive.name, reason))

    def _add_members(self, archive: File, members: Members) -> None:
        self._extend(*members)
        # A zip has its own directory, and the spool lasts for only one run.
        if self.cache and all(file.path is not None and not file.zipped for file in members[0]):
            rows = [(file.name, file[2:], file.version) for file in members[0]]
            (self.cache / _cache_name(archive)).write(json.dumps([members[1], rows]).encode())


def _list_archive(
    root: Location, archive: File, spool: Spool | None, heartbeat: Callable[[], None] = lambda: None
) -> Members:
    if archive.fault:
        raise BadArchive(archive.fault)
    with (root / (archive.path or "")).open("rb") as stream:
        files, skipped = skipping.drop_system_files(list_members(stream, archive, spool, heartbeat))
    captions, prefix = skipping.find_captions(files), f"{archive.name}/" if archive.name else ""
    kept = [file._replace(name=prefix + file.name) for file in files if file.name not in captions]
    return kept, skipped + len(captions)


def _list_on_worker(root: Location, archive: File, heartbeat: Callable[[], None]) -> Members | None:
    """None leaves the archive to the driver, which has the spool and can tell whose fault it is."""
    with suppress(BadArchive, OSError):
        return _list_archive(root, archive, None, heartbeat)
    return None


def _cache_name(archive: File) -> str:
    return f"{version_of(archive.name, archive.version):016x}.json"


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # a link to itself, or into a closed folder
        return False


def _describe_local(path: str, name: str) -> File:
    try:
        found = os.stat(path)
    except PermissionError:
        return faulty_file(name, "no permission to read it")
    except OSError as error:
        return faulty_file(name, BROKEN_LINK if os.path.islink(path) else str(error.strerror))
    if not stat.S_ISREG(found.st_mode):
        return faulty_file(name, "not a regular file")
    # ctime also moves when a copy keeps the size and mtime, or a permission is repaired.
    # This is arithmetic because a hash would take as long as the stat.
    size, when = found.st_size, found.st_mtime_ns * 0x9E3779B97F4A7C15 + found.st_ctime_ns
    version = (when * 0xBF58476D1CE4E5B9 + size) & (2**63 - 1)
    shown = name if name.isascii() else printable(name)
    return File(shown, version, name, size, None, None, None, "", found.st_mtime)


def _describe_remote(name: str, info: dict[str, Any]) -> File:
    tag = next((str(info[key]) for key in _VERSION_FIELDS if info.get(key)), None)
    dates = (d.timestamp() if isinstance(d, datetime) else d for d in map(info.get, _DATE_FIELDS))
    date = next((date for date in dates if isinstance(date, int | float)), None)
    version = version_of(info["size"], tag)
    return File(printable(name), version, name, info["size"] or 0, modified=date)
