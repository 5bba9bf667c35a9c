"""The folder of an export: where it may be, what is in it, and which of that is ours.

A file is ours only if the record lists its name with its present size and checksum. No other file
is ever replaced or removed.
"""

import csv
import io
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

import pandas as pd

from daskfacesr.errors import Refused, RunFailed
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.io.manifest import MANIFEST, METRICS, UNFINISHED, UNFINISHED_MARK, Manifest, measure
from daskfacesr.store import migrations
from daskfacesr.store.groups import SPOOL
from daskfacesr.store.lease import lease

UNMEASURED = -1
"""The size of a file that only an earlier metrics.csv vouches for."""
_TRACE = re.compile(rf"(lease|{SPOOL}|[0-9a-f]{{32}}|\d{{20}}-.*)\Z")
"""What may be in the work folder without its mark, since a task can outlive its export."""
_OUR_HEADER = re.compile(rb"name,subject,status,(.*,)?file\r\n")


class ExportFolder:
    def __init__(self, location: Location) -> None:
        self.location, self.work = location, location / UNFINISHED
        """`work` holds the lease, notes and temporary files. A finished export has none."""

    @property
    def is_unfinished(self) -> bool:
        marked = (self.work / UNFINISHED_MARK).exists()
        return marked or self.read(f"{UNFINISHED}/README.txt") == migrations.UNFINISHED_EXPORT

    def require_apart(self, inputs: Iterable[Location | None]) -> None:
        """Refuse a folder that is one of the inputs, or lies in a store."""
        to = self.location
        if to.is_file():
            raise Refused(f"{to} is a file. Choose another folder.")
        for place in (place for place in inputs if place and place.contains(to)):
            if to.contains(place) or any((place / name).is_file() for name in ZARR_MARKERS):
                raise _explain_originals(place)
        is_anothers = not self.is_unfinished and not all(map(_TRACE.match, self.work.children()))
        if is_anothers or self.work.is_file():
            raise Refused(
                f"{self.work} is not an export's, and an export needs that name. Rename it, or "
                "choose another folder."
            )

    def require_inside(self, names: Iterable[str], inputs: Sequence[Location]) -> None:
        """Refuse names that lead into an input, or that a link redirects or a file blocks."""
        below = [place for place in inputs if self.location.contains(place)]
        parents = {name.rpartition("/")[0] for name in names}
        for place in (self.location / parent for parent in {*parents, UNFINISHED}):
            for given in filter(lambda given: given.contains(place), below):
                raise _explain_originals(given)
            if not self.location.contains(place):
                raise Refused(f"{place} is a link that leaves the export. Choose a new folder.")
            if place.is_local and place.is_file():
                raise Refused(f"{place} is a file, where a folder is needed. Choose a new folder.")

    def require_free(self, names: Sequence[str]) -> None:
        """Refuse, ahead of any work, a name that is taken by a file that is on no record."""
        taken = compress(names, self.find_existing(names))
        for name in sorted({*taken}.difference(self.read_manifest().files["name"])):
            raise explain_in_the_way(self.location / name)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only driver that writes here. The work folder goes if the block ends well."""
        was_there = self.location.exists()
        try:
            with lease(self.work / "lease", self.location):
                try:
                    yield
                finally:
                    (self.work / SPOOL).remove()
                self._clear_work()
                (self.work / UNFINISHED_MARK).remove()
        finally:
            self.work.remove_if_empty()
            if not was_there:
                self.location.remove_if_empty()

    def begin(self, manifest: Manifest) -> str:
        """Mark the export as unfinished, put `manifest` in place of all notes, and name the run."""
        run = f"{time.time_ns():020}"
        advice = f"Run the same command again to finish this export.\n{run}\n"
        (self.work / UNFINISHED_MARK).write(advice.encode())
        self.write(MANIFEST, manifest.encode(), run)
        self._clear_work(SPOOL)
        return run

    def require_visible(self) -> None:
        """Without this, a worker that lacks the mount would write to its own disk."""
        if not self.work.exists():
            raise FileNotFoundError(f"cannot see {self.location}")

    def require_run(self, run: str) -> None:
        """Stop a task that has outlived its run, since the next run knows nothing of it."""
        self.require_visible()
        if run.encode() not in self.read(f"{UNFINISHED}/{UNFINISHED_MARK}"):
            raise RunFailed(f"Another run has changed {self.location} meanwhile. Run this again.")

    def read_manifest(self) -> Manifest:
        """Return the record, with all that an interrupted export had written since."""
        notes = [f"{UNFINISHED}/{name}" for name in self.work.children()]
        done = [note for note in notes if note.endswith(".json")]
        parts = [*map(Manifest.decode, self.location.map(self.read, [MANIFEST, *done]))]
        files = pd.concat([part.files for part in parts])
        finished = {note.removesuffix(".json") for note in done}
        for note in notes:
            # The task was cut short, so only its files can say how far it came.
            if note.endswith(".pending") and note.rpartition("-")[0] not in finished:
                pending = Manifest.decode(self.read(note)).files
                files = pd.concat([files, pending[self.find_ours(pending)]])
        if not (export_ids := [part.export_id for part in parts if part.export_id]):
            return self._read_metrics().update()
        return Manifest(files, export_ids[0], min(part.format for part in parts)).update()

    def find_ours(self, files: pd.DataFrame) -> pd.Series:
        """Say of each recorded file whether it is there, just as it was written."""
        rows = files[["name", "size", "crc"]].itertuples(index=False)
        return pd.Series(self.location.map(lambda row: self.holds(*row), rows), files.index, bool)

    def find_existing(self, names: Iterable[str]) -> list[bool]:
        """Say of each name whether it is taken."""
        if self.location.is_local and self.location.children() != [UNFINISHED]:
            # A listing does not show what a disk that ignores case would find.
            return [os.path.lexists(f"{self.location.url}/{name}") for name in names]
        listed = self.location.sizes()
        return [name in listed for name in names]

    def read(self, name: str) -> bytes:
        """Return a file's content, or nothing if it is no file."""
        return file.read() if (file := self.location / name).is_file() else b""

    def holds(self, name: str, size: int, crc: int) -> bool:
        """Say whether there is a file with this name, size and CRC-32."""
        info = (file := self.location / name).info()
        is_as_long = info.get("type") == "file" and info["size"] == size
        return is_as_long and measure(file.read()) == (size, crc)

    def find_stale(self, tables: Mapping[str, bytes]) -> list[str]:
        """Return the names of the files that do not have this content."""
        return [name for name, content in tables.items() if not self.holds(name, *measure(content))]

    def write(self, name: str, content: bytes, writer: str, modified: float | None = None) -> None:
        """Write a file whole or not at all. Each `writer` has a folder of its own to do that in."""
        (self.location / name).replace(content, self.work / f"{writer}-partial/file", modified)

    def remove(self, name: str) -> None:
        """Remove a file, and the folders that it leaves empty."""
        (self.location / name).remove()
        while name := name.rpartition("/")[0]:
            (self.location / name).remove_if_empty()

    def _clear_work(self, *kept: str) -> None:
        names = set(self.work.children()) - {"lease", UNFINISHED_MARK, *kept}
        self.work.map(lambda name: (self.work / name).remove(), sorted(names))

    def _read_metrics(self) -> Manifest:
        """Stand in for the record, which format 1 lacks and a later export may have lost."""
        if not _OUR_HEADER.match(content := self.read(METRICS)):
            return Manifest.of(format=1)
        rows = csv.reader(io.StringIO(content.decode(errors="replace"), newline=""))
        files = [(row[-1].removeprefix("'"), 0, UNMEASURED, 0) for row in rows if row]
        return Manifest.of([*files[1:], (METRICS, 0, *measure(content))], format=1)


def explain_in_the_way(file: Location) -> Refused:
    return Refused(
        f"{file} exists with other content than an export has put there, so it is never replaced. "
        "Choose another folder, or move that file away."
    )


def _explain_originals(place: Location) -> Refused:
    return Refused(
        f"This export would write into {place}, where the faces come from, and could replace the "
        "originals. Choose another folder."
    )
