"""Bring a folder up to date with a sink's files, without touching anybody else's."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.cluster import Cluster, Crashed, Stopwatch, explain_crash
from daskfacesr.console import log, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.io.decode import decode
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import MANIFEST, UNFINISHED, Manifest, measure_files
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.diff import diff, make_index
from daskfacesr.pipeline.summary import Stage, Summary
from daskfacesr.sinks.export_folder import UNMEASURED, ExportFolder, explain_in_the_way
from daskfacesr.sinks.sink import SAME_FORMAT, Plan, Rendered, Sink
from daskfacesr.store.receipts import Tally

_REMOVALS_A_TASK = 1000
_ANOTHERS = -2
"""In place of the recorded size of a file that is on no record."""


class Export(NamedTuple):
    """Where and how a result that does not exist yet is to be written as files."""

    folder: ExportFolder
    sink: type[Sink]
    format: str
    metadata: str

    def choose_format(self, own: str) -> str:
        return own if self.format == SAME_FORMAT else self.format


def write_export(sink: Sink, folder: ExportFolder, cluster: Cluster) -> Summary:
    """Write the files that are new or changed, and remove those that the store no longer has."""
    folder.require_apart(origins := sink.list_origins())
    with folder.claim(), cluster.share(sink):
        plan = sink.plan(folder.work)
        folder.require_inside(plan.files["name"], origins)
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
        watch = Stopwatch()
        with watch("read"):
            files = files.assign(is_ours=self.folder.find_ours(files))
        doubtful = files[~(files["is_ours"] & may_go)]
        made, contents = self._render(doubtful)[0], []
        for file in doubtful.itertuples():
            with watch("read"):
                contents.append(self.folder.read(file.name))
            if not _is_same(made.get(file.name), contents[-1], by_pixels=file.size == UNMEASURED):
                place = self.folder.location / file.name
                raise _explain_other_export(place) if file.is_ours else explain_in_the_way(place)
        return measure_files(doubtful, contents)

    def write(self, task: int, files: pd.DataFrame) -> _Written:
        """Put the files on record and only then write them, so that a kill leaves none unknown."""
        note = f"{UNFINISHED}/{self.run}-{task}.json"
        # Dask runs a finished task again when the worker that held its result dies.
        if len(earlier := Manifest.decode(self.folder.read(note)).files) == len(files):
            return _Written(earlier, {}, set())
        made, failures = self._render(files)
        contents = (file.content for file in made.values())
        record = Manifest(measure_files(files[files["name"].isin(made)], contents))
        writer, watch = f"{self.run}-{task}-{uuid.uuid4().hex}", Stopwatch()
        with watch("write"):
            self.folder.require_run(self.run)
            (self.folder.work / f"{writer}.pending").write(record.encode())
        for name, file in made.items():
            with watch("write"):
                self.folder.write(name, file.content, writer, file.modified)
        with watch("write"):  # this spares a rerun reading the files to find out
            self.folder.write(note, record.encode(), writer)
        return _Written(record.files, failures, {file.remark for file in made.values()})

    def remove(self, task: int, files: pd.DataFrame) -> list[str]:
        """Remove those of these files that are as we wrote them, and return the others."""
        with Stopwatch()("write"):
            self.folder.require_run(self.run)
            is_ours = self.folder.find_ours(files)
            self.folder.location.map(self.folder.remove, files["name"][is_ours])
            return [n for n in files["name"][~is_ours] if (self.folder.location / n).is_file()]

    def _render(self, files: pd.DataFrame) -> tuple[dict[str, Rendered], dict[str, str]]:
        """Return the files that can be made, and why each of the others cannot, by name."""
        sink, watch = copy(self.sink), Stopwatch()
        made, failures = {}, {}
        for file in files.itertuples():
            try:
                with watch("read"):
                    made[file.name] = sink.render(file)
            except BadImage as problem:
                failures[file.name] = str(problem)
        return made, failures


def _update(sink: Sink, folder: ExportFolder, cluster: Cluster, plan: Plan) -> Summary:
    stored = folder.read_manifest()
    tables, writer = sink.tables(plan), FileWriter(sink, folder)
    adopted, todo, obsolete = _compare(writer, cluster, plan, stored, tables)
    is_current = stored.format == 3 and adopted.empty and todo.empty and obsolete.empty
    if is_current and not folder.is_unfinished and not folder.find_stale(tables):
        return _write_files(writer, cluster, plan, todo)[0]

    cluster.require_reachable()
    manifest = Manifest(stored.files, sink.export_id).update(adopted)
    writer = replace(writer, run=folder.begin(manifest))
    folder.location.map(folder.remove, folder.find_stale(tables))
    summary, written, failures = _write_files(writer, cluster, plan, todo)
    # After a change of format, a file stays until its successor is there.
    failed = {name.rpartition(".")[0] for name in failures}
    obsolete = obsolete[~obsolete["name"].map(lambda name: name.rpartition(".")[0]).isin(failed)]
    tasks = dict(iter(obsolete.groupby(np.arange(len(obsolete)) // _REMOVALS_A_TASK)))
    if left := [*chain(*cluster.map_all("remove-files", writer.remove, tasks).values())]:
        some = pluralize(len(left), "file"), ", ".join(left[:5])
        log.warning(
            "Left %s that the export no longer needs, since somebody changed them: %s", *some
        )

    if failures:
        items, metrics = _fail(plan.items, failures), _fail(plan.metrics, failures)
        tables = sink.tables(Plan(plan.files, items, metrics))
    folder.location.map(folder.remove, stale_tables := folder.find_stale(tables))
    manifest = manifest.update(*written, measure_files(make_index([*tables]), tables.values()))
    kept = manifest.files[~manifest.files["name"].isin(obsolete["name"])]
    folder.write(MANIFEST, Manifest(kept, sink.export_id).encode(), writer.run)
    for name in stale_tables:
        folder.write(name, tables[name], writer.run)
    return summary


def _compare(
    writer: FileWriter, cluster: Cluster, plan: Plan, manifest: Manifest, tables: dict[str, bytes]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Make every check, and return the files to put on record, to write and to remove."""
    folder, stored, overwrite = writer.folder, manifest.files, cluster.options.overwrite
    for name in compress(tables, folder.find_existing(tables)):
        is_ours = folder.find_ours(stored[stored["name"] == name]).any()
        if not is_ours and folder.find_stale({name: tables[name]}):
            raise explain_in_the_way(folder.location / name)
    changes = diff(plan.files, stored)
    obsolete = changes.vanished[~changes.vanished["name"].isin(tables)]
    may_go = overwrite or manifest.export_id in ("", writer.sink.export_id)
    if not may_go and any(ours := obsolete["name"][folder.find_ours(obsolete)].tolist()):
        raise _explain_other_export(folder.location / ours[0])

    exists = np.array(folder.find_existing(plan.files["name"]), bool)
    is_stale = ~(exists & plan.files.index.isin(changes.kept.index))
    files = plan.files[exists & (is_stale | overwrite)]
    measures = stored[["size", "crc"]].reindex(changes.stored_row[files.index])
    # Before format 3, an interrupted export could leave files that are on no record.
    unrecorded = UNMEASURED if manifest.format < 3 and folder.is_unfinished else _ANOTHERS
    files[["size", "crc"]] = measures.fillna(unrecorded).to_numpy(np.int64)
    check = partial(writer.check, may_go=may_go)
    found = cluster.map_all("check-files", check, dict(iter(files.groupby("task"))))
    right = pd.concat([stored[:0], *found.values()])
    adopted = right[files["size"][right.index] != _ANOTHERS]
    return adopted, plan.files[is_stale & ~plan.files.index.isin(right.index)], obsolete


def _write_files(
    writer: FileWriter, cluster: Cluster, plan: Plan, todo: pd.DataFrame
) -> tuple[Summary, list[pd.DataFrame], dict[str, str]]:
    """Return the run's summary, the files that were written, and why each of the others was not."""
    position = pd.Index(todo["name"]).get_indexer(plan.items["file"].tolist())
    task_of_item = pd.Series(np.append(todo["task"], -1)[position])  # -1 if it needs no work
    items_of_task = task_of_item.groupby(task_of_item).indices
    written: list[pd.DataFrame] = []
    failures: dict[str, str] = {}
    remarks: set[str] = set()

    def count(task: int) -> Tally:
        rows = items_of_task.get(task, [])
        items = {name: plan.items[name][rows] for name in ("name", "status", "file")}
        return Tally.count(_fail(items, failures))

    def write() -> Iterator[tuple[int, Tally]]:
        for task, result in cluster.map("export", writer.write, dict(iter(todo.groupby("task")))):
            if isinstance(result, Crashed):
                raise explain_crash(f"Chunk {task} of the export kills every worker that runs it")
            written.append(result.files)
            failures.update(result.failures)
            remarks.update(result.remarks)
            tally = count(task)
            yield task, replace(tally, computed=tally.ok)

    if 0 < len(todo) < (total := len(plan.files)):
        log.info("%s of %s already done.", f"{total - len(todo):,}", pluralize(total, "file"))
    stage = Stage("export", writer.folder.location, len(position), f"{writer.sink.unit}s", cluster)
    summary = stage.track({-1: count(-1)}, write())
    for remark in sorted(remarks - {""}):
        log.info("%s", remark)
    return summary, written, failures


def _fail(columns: Columns, failures: Mapping[str, str]) -> Columns:
    """Give the rows whose file could not be written the reason as their status, and no file."""
    if not failures:
        return columns
    status, files = columns["status"].copy(), columns["file"].copy()
    for row, file in enumerate(files.tolist()):
        if file in failures:
            status[row] = failures[file] if status[row] == OK else status[row]
            files[row] = ""
    return columns | {"status": status, "file": files}


def _is_same(rendered: Rendered | None, content: bytes, by_pixels: bool) -> bool:
    with suppress(BadImage):
        if rendered and by_pixels:  # an earlier version had other encoders
            new, old = (decode(each, keep_alpha=True) for each in (rendered.content, content))
            return np.array_equal(new, old)
    return bool(rendered and rendered.content == content)


def _explain_other_export(file: Location) -> Refused:
    return Refused(
        f"{file} was exported from another store, or as another kind of export. Choose another "
        "folder, or add --overwrite to replace that export."
    )
