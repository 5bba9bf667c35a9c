"""Keeping a table in step with a source's files, which come, change and go between runs."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.cluster.connection import Cluster
from daskfacesr.cluster.machine import driver_memory
from daskfacesr.cluster.stopwatch import enter_phase
from daskfacesr.collector import uncollected
from daskfacesr.console import log
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.batches import evenly
from daskfacesr.imaging.types import Array
from daskfacesr.io.image_files import has_image_suffix
from daskfacesr.io.listing import Entries, Entry, Listing, list_files
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK
from daskfacesr.limits import DRIVER_BYTES_A_FILE
from daskfacesr.pipeline.file_rows import FileRows
from daskfacesr.pipeline.fill import Chunk, fill
from daskfacesr.pipeline.output import Output, Overwrite
from daskfacesr.pipeline.read_files import Placed, Reader, ReadFiles
from daskfacesr.pipeline.spec import IngestSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.pipeline.survey import Findings, survey
from daskfacesr.store import groups
from daskfacesr.store.schema import PENDING, Schema

Given = Location | list[Location]
EVERY_FILE = 1 << 62
_SAMPLE = 16
_NOT_IMAGES = "not-images"
_SECONDS_A_FILE, _SECONDS_A_BYTE = 2.5e-4, 4e-8
"""With what follows the reading, so that a job that will need a cluster has it for this too."""
_SECONDS_A_BYTE_OF_TAR = 1e-7


@contextmanager
def listed(given: Given, output: Output, cluster: Cluster) -> Iterator[Listing]:
    def spread(read: Callable[..., Any], tars: list[Entry]) -> Iterator[tuple[int, Any]]:
        cluster.expect(sum(tar.key.size for tar in tars) * _SECONDS_A_BYTE_OF_TAR)
        return cluster.map("list-shards", partial(_watched, read), dict(enumerate(tars)))

    bookkeeping = output.location / groups.BOOKKEEPING
    spool, indexes = bookkeeping / groups.SPOOL, bookkeeping / groups.SHARDS
    most = driver_memory() // DRIVER_BYTES_A_FILE
    try:
        with uncollected():
            listing = list_files(given, spool, indexes, most, spread)
        for name, reason in listing.unreadable:
            log.warning("Cannot read %s: %s.", name, reason)
        yield listing
    finally:
        spool.remove()
        if not (output.location / "zarr.json").exists():  # a refused run leaves no trace
            indexes.remove()


def _watched(read: Callable[..., Any], position: int, tar: Entry) -> Any:
    return read(tar, partial(enter_phase, "read"))


def _mark(name: str, stamp: int) -> int:
    return stamp ^ zlib.crc32(name.encode())


class FilePlan:
    """What a run has to do about the files, all known before anything is written.

    A file keeps its row for good. New ones take the places that are free, then go at the end.
    """

    @uncollected()
    def __init__(
        self,
        listing: Listing,
        output: Output,
        spec: IngestSpec,
        cluster: Cluster,
        rows_of: Callable[[Entries], FileRows] = FileRows,
    ) -> None:
        output.require(spec)
        self.listing, self.output, self.spec, self.cluster = listing, output, spec, cluster
        self._not_images = np.empty(0, "<i8")
        self._read_held()
        self._entries = self._within_reach(listing.entries)
        self.rows, self.skipped = rows_of(self._entries), listing.skipped
        if self._is_another_archive():
            output.conflict(f"was made from other files than those in {listing.source.location}")
            self._read_held()
            del self._held_at

    def renewed(self) -> "FilePlan":
        """What is left to do once this plan has been carried out."""
        output = Output(self.output.location, self.output.kind, Overwrite.NO)
        return FilePlan(self.listing, output, self.spec, self.cluster)

    def look(self, *, sizes: bool = False, color: bool = False, most: int = EVERY_FILE) -> Findings:
        """Survey `most` of the files that are to be read, and drop those that are no images."""
        files, unsettled = self.rows.entries, self._unsettled.tolist()
        names = files.names
        one_each = [*{names[at]: at for at in unsettled}.values()]
        nameless = (at for at in one_each if not has_image_suffix(names[at]))
        marks = {names[at]: _mark(names[at], files.stamps[at]) for at in nameless}
        known = set(self._not_images_before().tolist())
        dropped = {name for name, mark in marks.items() if mark in known}
        sample = {*evenly(len(one_each), most).tolist()} if sizes or color else ()
        unknown = [
            at
            for number, at in enumerate(one_each)
            if names[at] not in dropped and (number in sample or names[at] in marks)
        ]
        found = survey(self.listing.source, files.take(unknown), sizes, self.cluster)
        found.is_sample = most < len(one_each)
        if found.is_sample and not found.sizes:
            return self.look(sizes=sizes, color=color)
        if dropped := dropped | found.not_images:
            self.rows = self.rows.take([at for at, name in enumerate(names) if name not in dropped])
            del self._held_at
            self.skipped += len(dropped)
            self._not_images = np.array(sorted(marks[name] for name in dropped), "<i8")
        if not self.held and not (found.sizes if sizes or color else self.rows):
            cause = f" ({found.first_problem})" if found.first_problem else ""
            raise Refused(
                f"{self.listing.source.location} holds no readable image{cause}. Check the path."
            )
        return found

    def carry_out(
        self,
        reader: Reader,
        schema: Schema,
        chunk_size: Callable[[int], int],
        prune: bool,
        **attributes: object,
    ) -> Summary:
        """`chunk_size` is given the number of rows."""
        prune = prune or self.output.overwrite is not Overwrite.NO
        if prune and self.held and not self._entries:
            raise Refused(
                f"{self.listing.source.location} holds no image, so --prune would remove every "
                "row. Check the path, or the mount."
            )
        places, order, count, vanished = self._placed(prune)
        unsettled, files = self._unsettled, self.rows.entries
        size = sum({files.names[at]: files.sizes[at] for at in unsettled.tolist()}.values())
        self.cluster.expect(
            reader.slowness * (len(places) * _SECONDS_A_FILE + size * _SECONDS_A_BYTE)
        )
        attributes |= {
            "source": self.listing.source.location.url,
            "settings": self.spec.settings(),
            "skipped": self.skipped,
        }
        table = self.output.shaped(
            schema, count, chunk_size(count), order, attributes, self.cluster
        )

        if not np.array_equal(self._not_images, self._not_images_before()):
            (table.book.folder / _NOT_IMAGES).write(self._not_images.tobytes())

        has_changed = self._has_changed[unsettled]
        rising = places.argsort()
        ends = places[rising].searchsorted([table.rows(index).stop for index in table.chunks])
        tasks = {}
        for index, part in zip(table.chunks, np.split(rising, ends), strict=False):
            if len(part) or not table.is_done(index):
                rows = self.rows.take(unsettled[part].tolist())
                item = Placed(places[part] % table.chunk_size, rows)
                tasks[index] = [Chunk(index, item, is_stale=bool(has_changed[part].any()))]
        step = ReadFiles(self.listing.source, reader, self.spec.subjects, reader.label)
        summary = fill(step, table, tasks, self.cluster, 0)
        return replace(summary, vanished=vanished, unreadable=len(self.listing.unreadable))

    def _read_held(self) -> None:
        columns = Schema(None).blank(0)
        if table := self.output.table:
            columns = table.columns(*{"name", "status", "stamp", "photo"} & {*table.schema.columns})
        status = columns["status"]
        rows = np.flatnonzero(status != PENDING)
        self.held: dict[str, int] = dict(
            zip(columns["name"][rows].tolist(), rows.tolist(), strict=True)
        )
        """The row of each name that the table has."""
        # One more at the end, where -1 finds it for a name that is not held.
        self._is_ok = np.append(status == OK, False)
        self._stamps = np.append(columns.get("stamp", np.zeros(len(status), int)), 0)
        self._photos = columns["photo"].tolist() if "photo" in columns else []

    def _not_images_before(self) -> Array:
        """Marks of the captions and the like that an earlier run had to open to skip them."""
        with suppress(FileNotFoundError, ValueError):
            if table := self.output.table:
                return np.frombuffer((table.book.folder / _NOT_IMAGES).read(), "<i8")
        return np.empty(0, "<i8")

    def _file_of(self, name: str) -> str:
        return (self._photos[self.held[name]] if self._photos else "") or name

    def _within_reach(self, entries: Entries) -> Entries:
        """A link into a missing mount has vanished: its fault must not replace its result."""
        if not any(place.fault for place in filter(None, entries.places)):
            return entries
        restored = {self._file_of(name) for name, at in self.held.items() if self._is_ok[at]}
        return Entries.of(one for one in entries if not (one.key.fault and one.name in restored))

    @cached_property
    def _held_at(self) -> Array:
        """Where the table has each of `rows`, or -1."""
        return np.array([self.held.get(name, -1) for name in self.rows.names], int)

    @property
    def _has_changed(self) -> Array:
        """A mask of the `rows` that are new, or have another stamp."""
        return (self._held_at < 0) | (self._stamps[self._held_at] != np.asarray(self.rows.stamps))

    @property
    def _unsettled(self) -> Array:
        """Which of `rows` are new or changed, or failed: the cause may have been put right."""
        return np.flatnonzero(self._has_changed | ~self._is_ok[self._held_at])

    def _is_another_archive(self) -> bool:
        """A source may move. Mostly other content in another place is a mistaken output."""
        table, source = self.output.table, self.listing.source
        if not table or table.attributes["source"] == source.location.url:
            return False
        if not self._is_ok.any():
            return False
        shared = np.flatnonzero(self._is_ok[self._held_at])
        sample = self.rows.take(shared[evenly(len(shared), _SAMPLE)].tolist())
        crcs, same = table.column("source_crc"), 0
        for row, content in zip(sample, source.read_many(sample.entries), strict=True):
            if not isinstance(content, BadImage):
                same += row.checksum(zlib.crc32(content)) == crcs[self.held[row.name]]
        return not same or 2 * same < len(sample)

    def _placed(self, prune: bool) -> tuple[Array, Array | None, int, int]:
        """Each unsettled row's place; the order of the old rows; all rows; the vanished."""
        before = self.output.table.count if self.output.table else 0
        free = np.ones(before, bool)
        free[np.fromiter(self.held.values(), int)] = False
        places = self._held_at[self._unsettled]
        new = np.flatnonzero(places < 0)
        all_are_there = len(self.rows) - len(new) == len(self.held)
        missing = set() if all_are_there else self.held.keys() - self.rows.names
        files = set(self._entries.names) if missing else set()
        unlisted = tuple(f"{name}/" for name, _ in self.listing.unreadable)
        vanished = 0
        for name in missing:
            at, file = self.held[name], self._file_of(name)
            # A file that is still there has lost this face. A failed row holds no result.
            if file.startswith(unlisted) or (self._is_ok[at] and not prune and file not in files):
                vanished += 1
            else:
                free[at] = True

        places[new] = np.append(np.flatnonzero(free), before + np.arange(len(new)))[: len(new)]
        count = before - int(free.sum()) + len(new)
        if count >= before:
            return places, None, count, vanished
        kept = ~free
        kept[places[new]] = True
        return (kept.cumsum() - 1)[places], np.flatnonzero(kept), count, vanished
