"""Listing archives: one that is the source, or many that lie in a folder."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from daskfacesr.io.archives import Alive, BadArchive, Spool, members
from daskfacesr.io.entries import Entries, Entry, Place, stamp_of
from daskfacesr.io.folders import Found, Room
from daskfacesr.io.litter import side_files, without_litter
from daskfacesr.io.location import Location

Spread = Callable[[Callable[[Entry, Alive], Found | None], list[Entry]], Iterable[tuple[int, Any]]]
"""Calls a function on each archive elsewhere. Yields positions, and what came of each."""


@dataclass(frozen=True)
class Shards:
    root: Location
    spool: Spool
    indexes: Location | None
    """A tar has no directory, so listing it means reading it. This folder saves doing so twice."""
    room: Room

    def contents(self, archive: Entry) -> Found:
        """Raises BadArchive."""
        return self._recall(archive) or self._noted(archive, _read(self.root, archive, self.spool))

    def contents_of_all(self, archives: list[Entry], spread: Spread | None) -> list[Found]:
        """An archive that cannot be listed gives its reason."""
        found = dict(zip(archives, self.root.map(self._recall, archives), strict=True))
        tars = [one for one in archives if not found[one] and one.name.lower().endswith(".tar")]
        if spread and len(tars) > 1:
            for at, listed in spread(partial(_read_elsewhere, self.root), tars):
                if isinstance(listed, Found):
                    found[tars[at]] = self._noted(tars[at], listed)
        return self.root.map(lambda one: found[one] or self._contents_or_reason(one), archives)

    def _contents_or_reason(self, archive: Entry) -> Found:
        try:
            return self._noted(archive, _read(self.root, archive, self.spool))
        except BadArchive as error:
            reason = f"not a whole archive: {error}"
        except (PermissionError, FileNotFoundError) as error:
            reason = error.strerror or type(error).__name__
        return Found(unreadable=[(archive.name, reason)])

    def _noted(self, archive: Entry, found: Found) -> Found:
        self.room.take(len(found.entries))
        # A zip has its own directory, and places in the spool last for only one run.
        lasting = all(e.key.file is not None and not e.key.zipped for e in found.entries)
        if self.indexes and lasting and not found.unreadable:
            saved = [found.skipped, [*found.entries]]
            (self.indexes / _index_name(archive)).write(json.dumps(saved).encode())
        return found

    def forget_all_but(self, archives: Collection[Entry]) -> None:
        if self.indexes:
            for name in {*self.indexes.children()} - {*map(_index_name, archives)}:
                (self.indexes / name).remove()

    def _recall(self, archive: Entry) -> Found | None:
        found = None
        # An index that a kill cut short is no JSON, and is made again.
        with suppress(FileNotFoundError, ValueError, TypeError):
            if self.indexes:
                skipped, rows = json.loads((self.indexes / _index_name(archive)).read())
                entries = (Entry(name, Place(*key), stamp) for name, key, stamp in rows)
                found = Found(Entries.of(entries), skipped)
        self.room.take(len(found.entries) if found else 0)
        return found


def _read(
    root: Location, archive: Entry, spool: Spool | None, alive: Alive = lambda: None
) -> Found:
    """Raises BadArchive. Members are named as if the archive were a folder."""
    if archive.key.fault:
        return Found(unreadable=[(archive.name, archive.key.fault)])
    with (root / (archive.key.file or "")).open("rb") as file:
        entries, skipped = without_litter(members(file, archive, spool, alive))
    aside = side_files([entry.name for entry in entries])
    prefix = f"{archive.name}/" if archive.name else ""
    kept = [Entry(prefix + name, key, stamp) for name, key, stamp in entries if name not in aside]
    return Found(Entries.of(kept), skipped + len(entries) - len(kept))


def _read_elsewhere(root: Location, archive: Entry, alive: Alive) -> Found | None:
    """None leaves it to the driver, which has the spool and can tell whose fault it is."""
    with suppress(BadArchive, OSError):
        return _read(root, archive, None, alive)
    return None


def _index_name(archive: Entry) -> str:
    return f"{stamp_of(archive.name, archive.stamp):016x}.json"
