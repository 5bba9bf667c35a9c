"""The files below a folder, with their stamps, from its listing alone."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, filterfalse
from math import inf
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.io.entries import Entries, Entry, Place, faulty, printable, stamp_of
from daskfacesr.io.litter import (
    is_litter_file,
    is_litter_folder,
    is_our_output,
    without_litter,
)
from daskfacesr.io.location import UNFINISHED, UNFINISHED_MARK, Location
from daskfacesr.io.remote import Remote

# What the object stores and other fsspec systems call a file's version, the surest first.
_VERSION_FIELDS = ("ETag", "etag", "CRC", "mtime", "LastModified", "last_modified", "created")


@dataclass
class Room:
    """How many files a listing may have, so that too many are refused before memory runs out."""

    files: float = inf
    taken: int = 0

    def take(self, count: int) -> None:
        self.taken += count
        if self.taken > self.files:
            raise Refused(
                f"The input has more than {self.files:,} files, which is all that this machine's "
                "memory can list. Run a job for each of its parts, named by a sub-folder or a "
                "pattern such as 'shards/00*.tar', each with its own output."
            )


@dataclass
class Found:
    entries: Entries = field(default_factory=Entries)
    skipped: int = 0
    unreadable: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def at(cls, root: Location, name: str, room: Room) -> "Found":
        """The file `name`, or all below the folder `name`. The empty name is `root` itself."""
        place, prefix, found = root / name, f"{name}/" if name else "", cls()
        room.take(1 if name else 0)
        if root.is_local:
            if os.path.isdir(place.url):
                found._walk(place.url, prefix, frozenset(), room)
            else:
                found._add(os.path.join(root.url, "") if name else root.url, "", [name])
            return found
        remote = Remote(place.url)
        info = remote.info()
        # Some programs mark a folder with an empty object of the folder's own name.
        files = {} if info.get("type") == "file" and info["size"] else remote.files()
        if info.get("type") == "file" and not any(files):
            return cls(Entries.of([_remote_entry(name, info)]))
        room.take(len(files))
        kept, skipped = without_litter([_remote_entry(*item) for item in files.items() if item[0]])
        named = [
            Entry(prefix + n, key._replace(file=f"{prefix}{key.file}"), s) for n, key, s in kept
        ]
        return cls(Entries.of(named), skipped)

    def extend(self, others: Iterable["Found"]) -> None:
        for other in others:
            self.entries.extend(other.entries)
            self.skipped += other.skipped
            self.unreadable += other.unreadable

    def _walk(self, path: str, prefix: str, above: frozenset[str], room: Room) -> None:
        try:
            with os.scandir(path) as scan:
                is_folder = {child.name: _is_folder(child) for child in scan}
        except OSError as error:
            if not prefix:
                raise
            self.unreadable.append((printable(prefix.rstrip("/")), error.strerror or str(error)))
            return
        is_unfinished = UNFINISHED in is_folder and os.path.exists(
            os.path.join(path, UNFINISHED, UNFINISHED_MARK)
        )
        if prefix and (is_unfinished or is_our_output(path, is_folder)):
            self.skipped += 1
            return
        room.take(len(is_folder))
        above |= {os.path.realpath(path)}
        folder = os.path.join(path, "")
        # In order, since neighbours by name are mostly neighbours on the disk too.
        files = sorted(name for name, is_one in is_folder.items() if not is_one)
        wanted = [*filterfalse(is_litter_file, files)]
        self.skipped += len(files) - len(wanted)
        self._add(folder, prefix, wanted)
        for name in sorted(compress(is_folder, is_folder.values())):
            if is_litter_folder(name):
                self.skipped += 1
            elif not _leads_back(folder + name, above):
                self._walk(folder + name, f"{prefix}{name}/", above, room)

    def _add(self, folder: str, prefix: str, files: list[str]) -> None:
        """This runs for every file of every run, so it is one flat loop."""
        entries = self.entries
        for file in files:
            name = prefix + file
            try:
                found = os.stat(folder + file)
            except OSError as error:
                entries.append(faulty(name, _fault(error, folder + file)))
                continue
            if not stat.S_ISREG(found.st_mode):
                entries.append(faulty(name, "not a regular file"))
                continue
            # ctime also moves when a copy keeps the size and mtime, or a permission is repaired.
            # This is arithmetic because a hash would take as long as the stat.
            size, when = found.st_size, found.st_mtime_ns * 0x9E3779B97F4A7C15 + found.st_ctime_ns
            stamp = (when * 0xBF58476D1CE4E5B9 + size) & (2**63 - 1)
            shown = printable(name)
            entries.add(shown, size, stamp, None if shown == name else Place(name, size))


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # a link to itself, or into a closed folder
        return False


def _leads_back(path: str, above: frozenset[str]) -> bool:
    """Whether a link leads to a folder that the walk is already inside."""
    return os.path.islink(path) and any(
        Location(path).contains(Location(folder)) for folder in above
    )


def _fault(error: OSError, path: str) -> str:
    if isinstance(error, PermissionError):
        return "no permission to read it"
    return "a broken link" if os.path.islink(path) else str(error.strerror)


def _remote_entry(name: str, info: dict[str, Any]) -> Entry:
    version = next((str(info[key]) for key in _VERSION_FIELDS if info.get(key)), None)
    return Entry(printable(name), Place(name, info["size"] or 0), stamp_of(info["size"], version))
