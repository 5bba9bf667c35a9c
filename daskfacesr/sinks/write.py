"""Bring a folder up to date with a sink's files, without touching anybody else's."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.cluster import Cluster, Crashed, Stopwatch, explain_crash
from daskfacesr.console import log, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.io.decode import decode
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import MANIFEST, UNFINISHED, Manifest, measure
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.diff import diff
from daskfacesr.pipeline.fill import track_progress
from daskfacesr.pipeline.summary import Summary
from daskfacesr.sinks.export_folder import UNMEASURED, ExportFolder, in_the_way
from daskfacesr.sinks.sink import Plan, Rendered, Sink
from daskfacesr.store.receipts import Tally

_BATCH_BYTES = 8 << 20
_REMOVALS_A_TASK = 1000
_ANOTHERS = -2
"""In place of the recorded size of a file that is on no record."""


def write_export(sink: Sink, folder: ExportFolder, cluster: Cluster) -> Summary:
    """Write the files that are new or changed, and remove those that the store no longer has."""
    folder.require_apart(origins := sink.origins())
    with folder.claim():
        plan = sink.plan(folder.work)
        folder.require_inside(plan.files["name"], origins)
        with cluster.share(sink):
            summary = _update(sink, folder, cluster, plan)
    written = pluralize(summary.faces - summary.failed, sink.unit)
    log.info("%s has %s and metrics.csv.", folder.location, written)
    return summary


class _Written(NamedTuple):
    """What became of one task's files."""

    files: pd.DataFrame
    failures: dict[str, str]
    remarks: set[str]


@dataclass(frozen=True)
class FileWriter:
    """The workers' side of an export."""

    sink: Sink
    folder: ExportFolder
    run: str = ""

    def check(self, task: int, files: pd.DataFrame, may_go: bool) -> pd.DataFrame:
        """Refuse any of these existing files that we may not replace, unless it is right already.

        Our own files may be replaced if `may_go`. Return the others, measured as they are now.
        """
        self.folder.require_visible()
        with Stopwatch()("read"):
            files = files.assign(is_ours=self.folder.find_ours(files))
        doubtful, right = files[~(files["is_ours"] & may_go)], []
        for file, rendered in self._render(doubtful):
            content = self.folder.read(file.name)
            if not _is_same(rendered, content, by_pixels=file.size == UNMEASURED):
                place = self.folder.location / file.name
                raise _of_another_export(place) if file.is_ours else in_the_way(place)
            right.append((file.name, file.version, *measure(content)))
        return Manifest.of("", right).files.set_index(doubtful.index)

    def write(self, task: int, files: pd.DataFrame) -> _Written:
        # Dask runs a finished task again when the worker that held its result dies.
        if len(earlier := self.folder.read_note(self._note(task)).files) == len(files):
            return _Written(earlier, {}, set())
        rows, failures, remarks = [], {}, set()
        batch, held = [], 0
        for file, rendered in self._render(files):
            if isinstance(rendered, BadImage):
                failures[file.name] = str(rendered)
                continue
            remarks.add(rendered.remark)
            batch.append((file, rendered))
            if (held := held + len(rendered.content)) > _BATCH_BYTES:
                rows += self.write_batch(task, batch)
                batch, held = [], 0
        written = Manifest.of("", rows + self.write_batch(task, batch))
        self.sign(task, written)
        return _Written(written.files, failures, remarks)

    def write_batch(self, task: int, batch: list[tuple[Any, Rendered]]) -> list[tuple[Any, ...]]:
        """Put the files on record and only then write them, so that a kill leaves none unknown."""
        rows = [(file.name, file.version, *measure(made.content)) for file, made in batch]
        writer, watch = f"{self.run}-{task}-{uuid.uuid4().hex}", Stopwatch()
        with watch("write"):
            self.folder.require_run(self.run)
            (self.folder.work / f"{writer}.pending").write(Manifest.of("", rows).encode())
        for file, made in batch:
            with watch("write"):
                self.folder.write(file.name, made.content, writer, made.modified)
        return rows

    def sign(self, task: int, written: Manifest) -> None:
        """Note that a task is done, which spares a rerun reading its files to find out."""
        with Stopwatch()("write"):
            self.folder.write(self._note(task), written.encode(), f"{self.run}-{uuid.uuid4().hex}")

    def remove(self, task: int, files: pd.DataFrame) -> list[str]:
        """Remove those of these files that are as we wrote them, and return the others."""
        with Stopwatch()("write"):
            self.folder.require_run(self.run)
            is_ours = self.folder.find_ours(files)
            self.folder.location.map(self.folder.remove, files["name"][is_ours])
            return [n for n in files["name"][~is_ours] if (self.folder.location / n).is_file()]

    def _note(self, task: int) -> str:
        return f"{UNFINISHED}/{self.run}-{task}.json"

    def _render(self, files: pd.DataFrame) -> Iterator[tuple[Any, Rendered | BadImage]]:
        rendered, watch = self.sink.render(files), Stopwatch()
        for file in files.itertuples():
            with watch("read"):
                made = next(rendered)
            yield file, made


def _update(sink: Sink, folder: ExportFolder, cluster: Cluster, plan: Plan) -> Summary:
    tables = sink.tables(plan)
    manifest, todo, obsolete, has_changed = _compare(sink, folder, cluster, plan, tables)
    if not has_changed and not _find_stale(folder, tables):
        return _write_files(FileWriter(sink, folder), cluster, plan, todo)[0]

    cluster.require_reachable()
    writer = FileWriter(sink, folder, folder.begin(manifest))
    _remove_stale(folder, tables)
    # After a change of format, a file stays until its successor is there.
    has_successor = _stems(obsolete["name"]).isin(_stems(todo["name"]))
    _remove_files(writer, cluster, obsolete[~has_successor])
    summary, written, failures = _write_files(writer, cluster, plan, todo)
    obsolete = obsolete[~_stems(obsolete["name"]).isin(_stems(pd.Series(list(failures))))]
    _remove_files(writer, cluster, obsolete[has_successor[obsolete.index]])

    if failures:
        tables = sink.tables(Plan(plan.files, *(_fail(part, failures) for part in plan[1:])))
    stale_tables = _remove_stale(folder, tables)
    measured = Manifest.of("", [(name, 0, *measure(content)) for name, content in tables.items()])
    manifest = manifest._replace(files=manifest.files.drop(obsolete.index))
    folder.write(MANIFEST, manifest.update(*written, measured.files).encode(), writer.run)
    for name in stale_tables:
        folder.write(name, tables[name], writer.run)
    return summary


def _compare(
    sink: Sink, folder: ExportFolder, cluster: Cluster, plan: Plan, tables: Mapping[str, bytes]
) -> tuple[Manifest, pd.DataFrame, pd.DataFrame, bool]:
    """Make every check, and change nothing.

    Return the record as it should be before any work, the files to write, the record's files to
    remove, and whether there is anything to do.
    """
    existing = folder.find_existing(chain(plan.files["name"], tables))
    manifest, overwrite = folder.read_manifest(), cluster.options.overwrite
    stored, export_id = manifest.files, f"{sink.store.book.store_id}-{sink.kind}"
    if manifest.format == 2 and manifest.export_id == export_id:
        stored = sink.upgrade_versions(stored, plan, cluster)
    changes, is_table = diff(plan.files, stored), stored["name"].isin(tables)

    for name in tables.keys() & existing:
        is_ours = folder.find_ours(stored[stored["name"] == name]).any()
        if not (is_ours or folder.holds(name, *measure(tables[name]))):
            raise in_the_way(folder.location / name)
    obsolete = changes.vanished[~is_table[changes.vanished.index]]
    may_go = overwrite or manifest.export_id in ("", export_id)
    for name in [] if may_go else obsolete["name"][folder.find_ours(obsolete)]:
        raise _of_another_export(folder.location / name)

    exists = plan.files["name"].isin(existing)
    is_stale = ~(exists & plan.files.index.isin(changes.kept.index))
    files = plan.files[exists & (is_stale | overwrite)]
    measures = stored[["size", "crc"]].reindex(changes.stored_row[files.index])
    # Before format 3, an interrupted export could leave files that are on no record.
    unrecorded = UNMEASURED if manifest.format < 3 and folder.is_unfinished else _ANOTHERS
    files[["size", "crc"]] = measures.fillna(unrecorded).to_numpy(np.int64)
    check = partial(FileWriter(sink, folder).check, may_go=may_go)
    found = cluster.map_all("check-files", check, dict(iter(files.groupby("task"))))
    right = pd.concat([stored[:0], *found.values()])
    adopted = right[files["size"][right.index] != _ANOTHERS]

    todo = plan.files[is_stale & ~plan.files.index.isin(right.index)]
    has_changed = any(map(len, (todo, obsolete, adopted))) or manifest.format < 3
    manifest = Manifest(export_id, stored).update(adopted)
    obsolete = manifest.files[manifest.files["name"].isin(obsolete["name"])]
    return manifest, todo, obsolete, has_changed or folder.is_unfinished


def _write_files(
    writer: FileWriter, cluster: Cluster, plan: Plan, todo: pd.DataFrame
) -> tuple[Summary, list[pd.DataFrame], dict[str, str]]:
    """Return the run's summary, the files that were written, and why each of the others was not."""
    position = pd.Index(todo["name"]).get_indexer(plan.items["file"].tolist())
    tasks = pd.Series(np.append(todo["task"], -1)[position])
    items_of_task = tasks.groupby(tasks).indices
    written: list[pd.DataFrame] = []
    failures: dict[str, str] = {}
    remarks: set[str] = set()

    def make_receipt(task: int, failures: Mapping[str, str]) -> Tally:
        rows = items_of_task.get(task, [])
        items = {name: plan.items[name][rows] for name in ("name", "status", "file")}
        return Tally.count(_fail(items, failures))

    def receipts() -> Iterator[tuple[int, Tally]]:
        for task, result in cluster.map("export", writer.write, dict(iter(todo.groupby("task")))):
            if isinstance(result, Crashed):
                raise explain_crash(f"Chunk {task} of {store} kills every worker that exports it")
            written.append(result.files)
            failures.update(result.failures)
            remarks.update(result.remarks)
            receipt = make_receipt(task, result.failures)
            yield task, replace(receipt, computed=receipt.ok)

    store, total, unit = writer.sink.store, len(plan.files), f"{writer.sink.unit}s"
    if 0 < len(todo) < total:
        log.info("%s of %s already done.", f"{total - len(todo):,}", pluralize(total, "file"))
    done, to = {-1: make_receipt(-1, {})}, writer.folder.location
    summary = track_progress("export", to, len(tasks), done, receipts(), cluster, unit)
    for remark in sorted(remarks - {""}):
        log.info("%s", remark)
    return summary, written, failures


def _remove_files(writer: FileWriter, cluster: Cluster, files: pd.DataFrame) -> None:
    tasks = dict(iter(files.groupby(np.arange(len(files)) // _REMOVALS_A_TASK)))
    if left := [*chain(*cluster.map_all("remove-files", writer.remove, tasks).values())]:
        log.warning(
            "Left %s that the export no longer needs, but that somebody has changed: %s",
            pluralize(len(left), "file"),
            ", ".join(left[:5]),
        )


def _find_stale(folder: ExportFolder, tables: Mapping[str, bytes]) -> list[str]:
    return [name for name, content in tables.items() if not folder.holds(name, *measure(content))]


def _remove_stale(folder: ExportFolder, tables: Mapping[str, bytes]) -> list[str]:
    for name in (stale := _find_stale(folder, tables)):
        folder.remove(name)
    return stale


def _fail(columns: Columns, failures: Mapping[str, str]) -> Columns:
    """Give the rows whose file could not be written the reason as their status, and no file."""
    status, files = columns["status"].copy(), columns["file"].copy()
    for row, file in enumerate(files.tolist() if failures else ()):
        if file in failures:
            status[row], files[row] = failures[file] if status[row] == OK else status[row], ""
    return columns | {"status": status, "file": files}


def _stems(names: pd.Series) -> pd.Series:
    return names.map(lambda name: name.rpartition(".")[0])


def _is_same(rendered: Rendered | BadImage, content: bytes, by_pixels: bool) -> bool:
    if isinstance(rendered, BadImage):
        return False
    with suppress(BadImage):
        if by_pixels:  # an earlier version had other encoders
            new, old = (decode(each, keep_alpha=True) for each in (rendered.content, content))
            return np.array_equal(new, old)
    return rendered.content == content


def _of_another_export(file: Location) -> Refused:
    return Refused(
        f"{file} was exported from another store, or as another kind of export. Choose another "
        "folder, or add --overwrite to replace that export."
    )
