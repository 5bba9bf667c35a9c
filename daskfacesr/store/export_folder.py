"""Writing a tree of files that stays inside its folder and never has half a file in it."""

import os
import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, islice

from daskfacesr.errors import Refused
from daskfacesr.io.image_files import has_image_suffix
from daskfacesr.io.location import (
    EXPORT_MARK,
    UNFINISHED,
    UNFINISHED_MARK,
    ZARR_MARKERS,
    Location,
)
from daskfacesr.store import migrations
from daskfacesr.store.groups import SPOOL
from daskfacesr.store.lease import lease

METRICS = "metrics.csv"
_RESERVED = (UNFINISHED, METRICS, EXPORT_MARK)
_TRACE = re.compile(rf"(lease|{SPOOL}|[0-9a-f]{{32}})\Z")
"""What may be in the work folder without its mark: a task can outlive the export."""
_PLAIN = re.compile(r"(?!.*\.\.)(\w[\w .-]{0,230}/)*\w[\w .-]{0,230}\Z", re.ASCII)


def file_names(names: Sequence[str], suffix: str) -> list[str]:
    """A relative path for each name. No two are the same, even to a disk that ignores case."""
    paths = [_safe(name) for name in names]
    taken = {METRICS}
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder:
            taken.add(_folded(folder))
            folder = folder.rpartition("/")[0]
    chosen = [""] * len(paths)
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    # Names that need no change go first, so that a.png stays a.png beside a.jpg.
    for row in sorted(range(len(paths)), key=lambda row: not names[row].endswith(suffix)):
        path = paths[row]
        stem = path.rpartition(".")[0] if has_image_suffix(path) else path
        if _folded(name := stem + suffix) in taken:
            whole = [] if path.lower().endswith(suffix) else [path + suffix]
            numbered = (f"{stem}~{number}{suffix}" for number in numbers[_folded(stem)])
            name = next(name for name in chain(whole, numbered) if _folded(name) not in taken)
        chosen[row] = name
        taken.add(_folded(name))
    return chosen


def _safe(name: str) -> str:
    if _PLAIN.match(name) and not name.lower().startswith(_RESERVED):
        return name
    forbidden = r'[\x00-\x1f\\:*?"<>|]' if os.name == "nt" else r"[\x00-\x1f\\]"
    parts = [part for part in re.sub(forbidden, "_", name).split("/") if part not in ("", ".")]
    # 255 bytes is the usual limit on a name; the rest is room for a number and a suffix.
    parts = [part.encode()[:240].decode(errors="ignore") for part in parts]
    if len(parts) > 1 and parts[0].casefold() in _RESERVED:
        parts[0] += "_"
    return "/".join("_" if part == ".." else part for part in parts) or "_"


def _folded(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


@dataclass(frozen=True)
class ExportFolder:
    location: Location

    @property
    def work(self) -> Location:
        return self.location / UNFINISHED

    @property
    def is_ours(self) -> bool:
        """Whether an export has written to it."""
        return (self.location / EXPORT_MARK).exists() or self.is_unfinished

    @property
    def is_unfinished(self) -> bool:
        return (self.work / UNFINISHED_MARK).exists() or migrations.is_export_in_progress(self.work)

    def require_apart(self, inputs: Iterable[Location]) -> None:
        """A folder inside an input is fine, if it holds nothing that could be an original."""
        to = self.location
        if to.is_file():
            raise Refused(f"{to} is a file. Choose another folder.")
        for place in filter(lambda place: place.contains(to), inputs):
            is_store = any((place / marker).is_file() for marker in ZARR_MARKERS)
            if is_store or to.contains(place) or (to.children() and not self.is_ours):
                raise Refused(
                    f"{to} is, or is inside, {place}, where the faces come from. Exporting there "
                    "could replace the originals. Choose another folder."
                )
        is_anothers = not self.is_unfinished and not all(map(_TRACE.match, self.work.children()))
        if is_anothers or self.work.is_file():
            raise Refused(
                f"{self.work} is not an export's, and an export needs that name. Rename it, or "
                "choose another folder."
            )

    def require_inside(self, names: Sequence[str], inputs: Sequence[Location]) -> None:
        """Links or files that are already in the folder must not redirect or block a write."""
        below = [place for place in inputs if self.location.contains(place)]
        for parent in {name.rpartition("/")[0] for name in names} | {UNFINISHED}:
            place = self.location / parent
            if any(given.contains(place) for given in below):
                raise Refused(
                    f"This export would write to {place}, where the faces come from, and could "
                    "replace the originals. Choose another folder."
                )
            if not self.location.is_local:
                continue
            if not self.location.contains(place):
                raise Refused(
                    f"{place} is a link that leaves {self.location}. Choose a new folder."
                )
            if place.is_file():
                raise Refused(f"{place} is a file, where a folder is needed. Choose a new folder.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only driver writing here. The work folder goes when the block ends well."""
        was_there = self.location.exists()
        try:
            with lease(self.work / "lease", self.location):
                yield
                for name in set(self.work.children()) - {"lease", UNFINISHED_MARK}:
                    (self.work / name).remove()
                (self.work / UNFINISHED_MARK).remove()
        finally:
            self.work.remove_if_empty()
            if not was_there:
                self.location.remove_if_empty()

    def mark_unfinished(self) -> None:
        (self.work / UNFINISHED_MARK).write(b"Run the same command again to finish this export.\n")

    def taken(self, names: Iterable[str], ours: Container[str]) -> set[str]:
        """Those of the names that exist. A local folder may hold far more than our files."""
        if not self.location.is_local:
            return set(self.location.sizes())

        @cache
        def files_in(folder: str) -> set[str]:
            with suppress(OSError), os.scandir(f"{self.location.url}/{folder}") as scan:
                return {child.name for child in scan if not child.is_dir(follow_symlinks=False)}
            return set()

        with os.scandir(self.location.url) as scan:
            if [child.name for child in islice(scan, 2)] == [UNFINISHED]:
                return set()
        found = set()
        for name in names:
            folder, _, file = name.rpartition("/")
            # A listing is far quicker, but does not show what a disk that ignores case would find.
            if name not in ours or file not in files_in(folder):
                if not os.path.lexists(path := f"{self.location.url}/{name}"):
                    continue
                if os.path.isdir(path) and not os.path.islink(path):
                    raise Refused(
                        f"{path} is a folder, where a file is needed. Choose a new folder."
                    )
            found.add(name)
        return found

    def temporary(self) -> Location:
        """For one writer's files in turn. Writers that share a folder wait for each other."""
        return self.work / f"{uuid.uuid4().hex}/partial"

    def write(self, name: str, content: bytes, temporary: Location | None = None) -> None:
        (self.location / name).replace(content, temporary or self.temporary())

    def remove(self, name: str) -> None:
        """With the folders that it leaves empty."""
        (self.location / name).remove()
        while name := name.rpartition("/")[0]:
            (self.location / name).remove_if_empty()
