"""From what a user names to the files in it: a folder, an image, archives, a pattern, a list."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count
from math import inf
from typing import NamedTuple

from daskfacesr.errors import Refused
from daskfacesr.io.archives import BadArchive, Spool, has_archive_suffix, looks_like_archive
from daskfacesr.io.entries import Entries, Entry, Place
from daskfacesr.io.files import FileSource
from daskfacesr.io.folders import Found, Room
from daskfacesr.io.litter import side_files, without_litter
from daskfacesr.io.location import UNFINISHED, UNFINISHED_MARK, Location
from daskfacesr.io.shards import Shards, Spread

__all__ = ["Entries", "Entry", "FileSource", "Listing", "is_pattern", "list_files", "root_of"]

_WILDCARD = re.compile(r"[*?\[]")


class Listing(NamedTuple):
    source: FileSource
    entries: Entries
    """Sorted by name. Those without an image suffix may turn out to be no images."""
    skipped: int
    """Litter and side files. A folder that is left out whole counts once."""
    unreadable: list[tuple[str, str]]
    """The sub-folders and shards that could not be listed: each one's name, and why."""


def list_files(
    given: Location | Sequence[Location],
    spool: Location,
    indexes: Location | None = None,
    most: float = inf,
    spread: Spread | None = None,
) -> Listing:
    """Compressed tars are unpacked to the file `spool`, which the caller removes after use.

    The folder `indexes` is this function's own. It spares the next call reading unchanged tars.
    """
    root, names = _named(given)
    found, room = Found(), Room(most)
    with Spool(spool) as unpacked:
        shards = Shards(root, unpacked, indexes, room)
        try:
            found.extend(root.map(partial(Found.at, root, room=room), names))
            if found.entries.names == [""]:
                archives = [*found.entries]
                root, found = _one_file(root, archives[0], shards)
            else:
                numbered = enumerate(found.entries.names)
                archives = [found.entries[at] for at, name in numbered if has_archive_suffix(name)]
                found.extend(shards.contents_of_all(archives, spread))
        except PermissionError as error:
            raise Refused(f"Cannot read {root}: {error}. Ask for access, or use a copy.") from None
    shards.forget_all_but(archives)
    position = dict(zip(found.entries.names, count()))  # a name may have been given twice
    for archive in archives:
        position.pop(archive.name, None)
    aside = side_files(position, [archive.name for archive in archives])
    kept = found.entries.take([position[name] for name in sorted(position) if name not in aside])
    skipped = found.skipped + len(aside)
    return Listing(FileSource(root, spool), kept, skipped, sorted(found.unreadable))


def is_pattern(location: Location) -> bool:
    """A path that exists is taken as it is, even with [ ] in its name."""
    return bool(_WILDCARD.search(location.url)) and not location.exists()


def root_of(given: Location | Sequence[Location]) -> Location:
    """The file or folder that holds all of `given`. Refuses what is not there."""
    return _named(given)[0]


def _named(given: Location | Sequence[Location]) -> tuple[Location, list[str]]:
    """A place, and the names in it to list. The empty name is the place itself."""
    if not isinstance(given, Location):
        return _shared_folder(given)
    if is_pattern(given):
        root = given.parent
        while is_pattern(root) and root != root.parent:
            root = root.parent
        names = root.glob(given.relative_to(root))
        matches, _ = without_litter([Entry(name, Place(name, 0), 0) for name in names])
        if not matches:
            raise Refused(f"Nothing matches {given}. Check the pattern.")
        return root, [entry.name for entry in matches]
    _require_exists(given)
    if (given / UNFINISHED / UNFINISHED_MARK).exists():
        raise Refused(f"{given} is an unfinished export. Run the command that began it again.")
    return given, [""]


def _shared_folder(paths: Sequence[Location]) -> tuple[Location, list[str]]:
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


def _one_file(file: Location, entry: Entry, shards: Shards) -> tuple[Location, Found]:
    if entry.key.fault:
        raise Refused(f"Cannot read {file}: {entry.key.fault}. Give an image, folder or archive.")
    start = file.read(0, min(512, entry.key.size))
    if not (has_archive_suffix(file.name) or looks_like_archive(start)):
        return file.parent, Found.at(file.parent, file.name, shards.room)
    try:
        return file, shards.contents(entry)
    except BadArchive as error:
        raise Refused(
            f"{file} is not a whole zip or tar archive ({error}). "
            "Give a folder of images or an archive of one."
        ) from None
