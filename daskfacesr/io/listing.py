"""List the files that a user has named: a folder, an image, archives, a pattern or some paths.

System files, side files, videos and our own output are not input, and are left out.
"""

import json
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import filterfalse
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from daskfacesr.console import pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.files import (
    BROKEN_LINK,
    BadArchive,
    Beat,
    File,
    FileReader,
    faulty_file,
    has_archive_suffix,
    list_members,
    looks_like_archive,
    printable,
    version_of,
)
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.io.manifest import (
    MANIFEST,
    UNFINISHED,
    UNFINISHED_MARK,
    find_recorded,
)

Paths = Location | list[Location]
Members = tuple[list[File], int]
"""These are the files in an archive, and how many others were skipped."""
MapTars = Callable[[Location, dict[int, File]], Iterable[tuple[int, Any]]]
"""It lists some tars below a root on workers, and yields each key with its Members if it can."""

_WILDCARD = re.compile(r"[*?\[]")
# What the object stores and other fsspec systems call a file's date and version, the surest first.
_DATE_FIELDS = ("mtime", "LastModified", "last_modified", "created")
_VERSION_FIELDS = ("ETag", "etag", "CRC", *_DATE_FIELDS, "Last-Modified", "modify")
# Hidden folders, and where Windows, macOS, Synology, QNAP, NetApp and fsck keep their own things.
_SYSTEM_FOLDER = re.compile(
    r"\.(?!\.\Z).+|__macosx|\$recycle\.bin|recycler|system volume information|lost\+found"
    r"|network trash folder|[#@]recycle|[#~]snapshot|@recently-snapshot|@sharesnap|@eadir|@__thumb",
    re.IGNORECASE,
)
_SYSTEM_FILE = re.compile(
    r"\.(_.*|(trashed|pending)-.*|ds_store)|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE
)
_CAPTIONS = (".json", ".txt", ".parquet", ".cls", ".idx", ".aae")
_ANNOTATION = re.compile(
    r"[^.]*\..*\b(mask|seg|segmentation|parsing|label|depth|normal|alpha|matte)s?\.", re.IGNORECASE
)
_VIDEOS = "mp4 m4v mov avi mkv webm wmv flv mpg mpeg mts m2ts vob 3gp ogv mxf dv"
_VIDEO_SUFFIXES = tuple(f".{suffix}" for suffix in _VIDEOS.split())


class Listing(NamedTuple):
    root: Location
    """The names are relative to this folder or archive."""
    reader: FileReader
    files: pd.DataFrame
    """This index is sorted by name. A file without an image's suffix may prove to be no image."""
    skipped: int
    """This counts the system files and captions. A folder that is skipped counts once."""
    unreadable: list[tuple[str, str]]
    """These are the sub-folders and shards that could not be listed, each with the reason."""
    notes: list[str]
    """These tell the user about the videos, masks and exported files that were left out."""


def list_files(
    given: Paths,
    spool: Location,
    cache: Location | None = None,
    check_count: Callable[[int], object] = bool,
    map_tars: MapTars | None = None,
) -> Listing:
    """List the input. `check_count` is told how many files there are so far, and may refuse them.

    Compressed tars are unpacked into the folder `spool`, which the caller removes after use. A
    plain tar has no directory, so the folder `cache` keeps its listing for the next call.
    """
    root, names = _parse_paths(given)
    lister = _Lister(FileReader(root, spool), cache, check_count)
    try:
        root.map(lister.add, names)
        if [file.name for file in lister.files] == [""] and not _is_archive(root, lister.files[0]):
            lister, names = _Lister(FileReader(root.parent, spool), None, check_count), [root.name]
            lister.add(root.name)
        lister.add_companions(names)
        lister.drop_exported()
        archives = [file for file in lister.files if not file.name or has_archive_suffix(file.name)]
        lister.open_archives(archives, map_tars)
    except (PermissionError, BadImage) as error:
        raise Refused(f"Cannot read {root}: {error}. Ask for access, or use a copy.") from None
    if reason := dict(lister.unreadable).get(""):
        raise Refused(f"Cannot read {root}: {reason}. Give an image, a folder or a whole archive.")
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
        if not (matches := _drop_system_files(matches)[0]):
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
        while root / path.relative_to(root) != path:
            if root == root.parent:
                raise Refused(f"{paths[0]} and {path} share no folder. Give them to separate runs.")
            root = root.parent
    return root, [path.relative_to(root) for path in paths]


def _require_exists(location: Location) -> None:
    if not location.exists():
        raise Refused(f"{location} does not exist. Check the path.")


def _is_archive(location: Location, file: File) -> bool:
    if file.fault or has_archive_suffix(location.name):  # opening it will report the fault
        return True
    return looks_like_archive(location.read(0, min(512, file.size)))


class _Lister:
    """This gathers the files below a root. If that is remote, several threads add at once."""

    def __init__(self, reader: FileReader, cache: Location | None, check_count: Callable[..., Any]):
        self.root, self._reader = reader.location, reader
        self.cache, self.check_count = cache, check_count
        self.files: list[File] = []
        self.skipped: list[int] = []
        self.unreadable: list[tuple[str, str]] = []
        self.exported: set[str] = set()

    def add(self, name: str) -> None:
        """Add the file `name`, or all that is below the folder `name`."""
        place, prefix = self.root / name, f"{name}/" if name else ""
        if place.is_local:
            if os.path.isdir(place.url):
                return self._walk(place, prefix, [])
            return self._extend([_describe_local(place.url, name)])
        info = place.info()
        # Some programs mark a folder with an empty object of the folder's own name.
        below = {} if info.get("type") == "file" and info["size"] else place.files()
        if info.get("type") == "file" and not any(below):
            return self._extend([_describe_remote(name, info)])
        found = [_describe_remote(inner, info) for inner, info in below.items() if inner]
        kept, skipped = _drop_system_files(found)
        kept = [file._replace(name=prefix + file.name, path=prefix + file.path) for file in kept]
        self._extend(kept, skipped)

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
        self._drop(_find_exported(inside, self._reader))
        ours, folder = _find_exported(self.files, self._reader), self.root
        while folder.is_local and folder != folder.parent:
            folder = folder.parent
            prefix = f"{self.root.relative_to(folder)}/"
            with suppress(OSError):
                names = find_recorded(MANIFEST, (folder / MANIFEST).read)
                ours |= {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        self._drop(ours, unless_all=True)

    def open_archives(self, archives: list[File], map_tars: MapTars | None) -> None:
        """Put the members of each archive in its place, as if it were a folder."""
        todo = {archive.name: archive for archive in archives}
        self.files = [file for file in self.files if file.name not in todo]
        cached = {*self.cache.children()} if self.cache else set()
        tars = [f for f in todo.values() if f.name.lower().endswith(".tar")]
        tars = [tar for tar in tars if _name_cached(tar) not in cached]
        if map_tars and len(tars) > 1:
            for at, found in map_tars(self.root, dict(enumerate(tars))):
                if isinstance(found, tuple):
                    self._add_members(todo.pop(tars[at].name), found)
        self.root.map(self._add_archive, todo.values())
        if self.cache:
            for name in cached - {*map(_name_cached, archives)}:
                (self.cache / name).remove()
        members = [file for file in self.files if file.start is not None] if archives else []
        self._drop(_find_exported(members, self._reader), unless_all=True)

    def finish(self, archives: list[File]) -> Listing:
        by_name = {file.name: file for file in self.files}  # a name may have been given twice
        files = _attach_sidecars([by_name[name] for name in sorted(by_name)])
        captions, masks = _find_captions(files, archives), _find_annotations(files)
        videos = {f.name for f in files if f.name.lower().endswith(_VIDEO_SUFFIXES)}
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
        files = [file for file in files if file.name not in left_out]
        index = pd.DataFrame(files, columns=File._fields, dtype=object)
        index = index.astype({"version": "int64", "size": "int64"})
        skipped = sum(self.skipped) + len(captions)
        return Listing(self.root, self._reader, index, skipped, sorted(self.unreadable), notes)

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

    def _walk(self, folder: Location, prefix: str, above: list[Location]) -> None:
        errors: list[OSError] = []
        _, folders, names = next(os.walk(folder.url, onerror=errors.append), ("", [], []))
        if prefix and _is_skipped_folder(folder.name, {*folders, *names}):
            return self._extend([], 1)
        for error in errors:
            if not prefix:
                raise error
            self.unreadable.append((printable(prefix[:-1]), error.strerror or str(error)))
        # In order, since neighbours by name are mostly neighbours on the disk too.
        wanted = sorted(filterfalse(_SYSTEM_FILE.fullmatch, names))
        path, above = os.path.join(folder.url, ""), [*above, folder]
        files = [_describe_local(path + name, prefix + name) for name in wanted]
        self._extend(files, len(names) - len(wanted))
        for name in sorted(folders):
            if not (os.path.islink(path + name) and any(map((folder / name).contains, above))):
                self._walk(folder / name, f"{prefix}{name}/", above)

    def _add_archive(self, archive: File) -> None:
        # A listing that a kill cut short is not JSON, and is made again.
        with suppress(FileNotFoundError, ValueError, TypeError):
            if self.cache:
                skipped, rows = json.loads((self.cache / _name_cached(archive)).read())
                return self._extend([File(name, tag, *rest) for name, rest, tag in rows], skipped)
        try:
            spool = self._reader.find_spooled(archive.path)
            return self._add_members(archive, list_archive(self.root, archive, spool, lambda: None))
        except BadArchive as error:
            reason = archive.fault or f"not a whole zip or tar archive ({error})"
        except (PermissionError, FileNotFoundError) as error:
            reason = error.strerror or type(error).__name__
        self.unreadable.append((archive.name, reason))

    def _add_members(self, archive: File, members: Members) -> None:
        self._extend(*members)
        # A zip has its own directory, and the spool lasts for only one run.
        if self.cache and not any(file.zipped or file.is_spooled for file in members[0]):
            rows = [(file.name, file[2:], file.version) for file in members[0]]
            (self.cache / _name_cached(archive)).write(json.dumps([members[1], rows]).encode())


def list_archive(root: Location, archive: File, spool: Location | None, beat: Beat) -> Members:
    """List one archive below `root`. Without a `spool`, a compressed tar is a BadArchive."""
    if archive.fault:
        raise BadArchive(archive.fault)
    with (root / archive.path).open("rb") as stream:
        files, skipped = _drop_system_files(list_members(stream, archive, spool, beat))
    captions, prefix = _find_captions(files), f"{archive.name}/" if archive.name else ""
    kept = [file._replace(name=prefix + file.name) for file in files if file.name not in captions]
    return kept, skipped + len(captions)


def _name_cached(archive: File) -> str:
    return f"{version_of(archive.name, archive.version):016x}.json"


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


def _is_skipped_folder(name: str, children: Collection[str]) -> bool:
    """Say whether a sub-folder is the system's, or is a zarr store."""
    # One of our stores has its receipts before it has a zarr.json.
    marks = (*ZARR_MARKERS, "receipts") if name.endswith(".zarr") else ZARR_MARKERS
    return bool(_SYSTEM_FOLDER.fullmatch(name)) or any(mark in children for mark in marks)


def _drop_system_files(files: list[File]) -> tuple[list[File], int]:
    """Filter a listing that came whole, as a bucket's does. Count a skipped folder only once."""
    paths = [file.name.split("/") for file in files]
    skipped = {
        tuple(path[:depth])
        for path in paths
        for depth in range(1, len(path))
        if _is_skipped_folder(path[depth - 1], path[depth : depth + 1])
    }
    skipped |= {tuple(path) for path in paths if _SYSTEM_FILE.fullmatch(path[-1])}
    if not skipped:
        return files, 0
    heads = ((tuple(path[: n + 1]) for n in range(len(path))) for path in paths)
    outermost = [next(filter(skipped.__contains__, each), None) for each in heads]
    kept = [file for file, top in zip(files, outermost, strict=True) if not top]
    return kept, len({*outermost} - {None})


def _find_exported(files: list[File], reader: FileReader) -> set[str]:
    """Return the names of the records of exports among `files`, and of all that they list."""
    ours: set[str] = set()
    for file in [file for file in files if MANIFEST in file.name or UNFINISHED in file.name]:
        ours.update(find_recorded(file.name, partial(reader.read, file)))
        if f"/{file.name}".endswith(f"/{UNFINISHED}/{UNFINISHED_MARK}"):
            folder = file.name.removesuffix(UNFINISHED_MARK)
            ours |= {other.name for other in files if other.name.startswith(folder)}
    return ours


def _find_captions(files: list[File], shards: Iterable[File] = ()) -> set[str]:
    """Return the text files that are named after an image or a shard, so need not be opened."""
    if not (candidates := [file.name for file in files if file.name.endswith(_CAPTIONS)]):
        return set()
    owners = [*shards, *(file for file in files if has_image_suffix(file.name))]
    samples = {_sample_of(file.name) for file in owners}
    return {name for name in candidates if _sample_of(name).removesuffix("_stats") in samples}


def _find_annotations(files: list[File]) -> set[str]:
    """Return the images that describe another image, as `1.mask.png` describes `1.jpg`.

    In a tar, which is how WebDataset stores its samples, any `1.SOMETHING.png` beside `1.jpg` does.
    Elsewhere that may be an edited copy, so only words such as "mask" and "depth" count.
    """
    dotted = [file for file in files if file.name.rpartition("/")[2].count(".") > 1]
    if not (dotted := [file for file in dotted if has_image_suffix(file.name)]):
        return set()
    worded = {file.name for file in dotted if _ANNOTATION.match(file.name.rpartition("/")[2])}
    images = {file.name for file in files if has_image_suffix(file.name)} - worded
    samples, stems = {*map(_sample_of, images)}, {name.rpartition(".")[0] for name in images}
    in_tars = (file.name for file in dotted if file.start is not None and not file.zipped)
    described = {name for name in worded if _sample_of(name) in samples}
    return described | {name for name in in_tars if _sample_of(name) in stems}


def _attach_sidecars(files: list[File]) -> list[File]:
    """Give `x.jpg` its `x.jpg.xmp` or `x.xmp`, so that an edit of the sidecar is a change of it."""
    sidecars = {file.name.lower()[:-4]: file for file in files if file.name[-4:].lower() == ".xmp"}

    def attach(file: File) -> File:
        name = file.name.lower()
        if not (sidecar := sidecars.get(name) or sidecars.get(name.rpartition(".")[0])):
            return file
        return file._replace(version=version_of(file.version, sidecar.version), sidecar=sidecar)

    return [attach(f) for f in files if f.name[-4:].lower() != ".xmp"] if sidecars else files


def _sample_of(name: str) -> str:
    """Return a name up to the first dot after its folder."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
