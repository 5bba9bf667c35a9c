"""Bringing a folder of exported files up to date, without touching anybody else's."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from daskfacesr.cluster.connection import Cluster
from daskfacesr.cluster.outcomes import Fatal, killed_workers
from daskfacesr.cluster.stopwatch import Stopwatch
from daskfacesr.console import counted, log
from daskfacesr.errors import BadImage, Refused
from daskfacesr.io.location import Location
from daskfacesr.io.source import Columns
from daskfacesr.pipeline.fill import followed, unit_of
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.export_folder import METRICS, ExportFolder
from daskfacesr.store.manifest import Manifest, Written
from daskfacesr.store.receipts import Receipt
from daskfacesr.store.store import Store


class Picture(NamedTuple):
    checksum: int
    """Changes whenever the file's content would."""
    render: Callable[[], bytes]
    """The file's content. Raises BadImage."""
    is_original: Callable[[bytes], bool]
    """Whether a file with this content is the one that the picture was made from."""


class Pictures(Protocol):
    """What is exported: a picture for each row of a table. It is sent to each worker once."""

    @property
    def table(self) -> Store: ...

    def of_chunk(self, index: int, item: Any) -> tuple[Columns, Sequence[Picture | None]]:
        """The chunk's names and statuses, and a picture for each row that is ok."""


class _Order(NamedTuple):
    item: Any
    input_version: str
    files: list[str]
    there: dict[str, Written | None]
    """The files that exist, each with what we wrote under its name, if anything."""


@dataclass(frozen=True)
class FileWriter:
    """The workers' side."""

    pictures: Pictures
    folder: ExportFolder
    identity: str
    overwrite: bool
    run: int

    def inspect(self, index: int, order: _Order) -> dict[str, Written]:
        """Refuses a file in the way. Returns those that are already what would be written."""
        same, watch = {}, Stopwatch()
        for name, picture in zip(order.files, self._read(index, order)[1], strict=True):
            if not picture or name not in order.there or self._keeps(order, name, picture):
                continue
            with watch("read"):
                file, written = self.folder.location / name, order.there[name]
                content = file.read() if file.is_file() else b""
                if written and written.matches(content):
                    continue
                if _renders_as(picture, content):
                    same[name] = Written.of(picture.checksum, content)
                elif picture.is_original(content):
                    raise Refused(
                        f"{file} is the original of a face in this export, so it is left alone, "
                        "even with --overwrite. Choose another folder."
                    )
                elif not self.overwrite:
                    raise in_the_way(file)
        return same

    def write(self, index: int, order: _Order) -> tuple[Receipt, Manifest]:
        watch, noted, count = Stopwatch(), Manifest(self.identity, bases={order.input_version}), 0
        with watch("read"):
            columns, pictures = self._read(index, order)
            earlier = Manifest.of_task(self.folder, self.identity, self.run, index)
        # Dask runs a finished task again when the worker that held its result dies.
        if earlier.bases:
            receipt = Receipt.of(index, "", "", columns, watch.started)
            return replace(receipt, computed=len(earlier.files)), earlier
        temporary = self.folder.temporary()
        for row, (name, picture) in enumerate(zip(order.files, pictures, strict=True)):
            if picture and not self._keeps(order, name, picture):
                try:
                    with watch("write"):
                        self.folder.write(name, content := picture.render(), temporary)
                    noted.files[name], count = Written.of(picture.checksum, content), count + 1
                except BadImage as problem:
                    columns["status"][row], noted.bases = str(problem), set()
        with watch("write"):
            noted.note(self.folder, self.run, index)
        return replace(Receipt.of(index, "", "", columns, watch.started), computed=count), noted

    def _keeps(self, order: _Order, name: str, picture: Picture) -> bool:
        written = order.there.get(name)
        return bool(written and written.picture == picture.checksum and not self.overwrite)

    def _read(self, index: int, order: _Order) -> tuple[Columns, Sequence[Picture | None]]:
        if not self.folder.work.exists():
            raise FileNotFoundError(f"cannot see {self.folder.location}")
        return self.pictures.of_chunk(index, order.item)


def write_files(
    pictures: Pictures,
    items: Callable[[int], tuple[Any, str]],
    files: list[str],
    metrics: bytes,
    folder: ExportFolder,
    identity: str,
    cluster: Cluster,
    seconds_a_file: float,
) -> Summary:
    """`items` gives a chunk's item and input_version. `files` is empty for the rows that failed."""
    table, overwrite = pictures.table, cluster.options.overwrite
    manifest, lately = (
        Manifest.of_finished(folder, identity),
        Manifest.of_unfinished(folder, identity),
    )
    manifest.add(lately)
    wanted = dict.fromkeys([*filter(None, files), METRICS])
    taken = folder.taken(wanted | manifest.files, manifest.files)
    settled, bases, orders = lately.bases if overwrite else manifest.bases, set(), {}
    for index in table.chunks:
        names, (item, input_version) = files[table.rows(index)], items(index)
        bases.add(
            input_version := hashlib.sha256(
                "\0".join([input_version, *names]).encode()
            ).hexdigest()[:16]
        )
        if input_version not in settled or not all(name in taken for name in names if name):
            there = {name: manifest.files.get(name) for name in names if name in taken}
            orders[index] = _Order(item, input_version, names, there)
    keeps_metrics = METRICS in taken and _may_stay(folder, manifest, metrics, overwrite)

    writer = FileWriter(pictures, folder, identity, overwrite, time.time_ns())
    cluster.expect(
        sum(len(order.files) - len(order.there) for order in orders.values()) * seconds_a_file
    )
    if orders:
        cluster.require_reachable()
    doubtful = {index: order for index, order in orders.items() if order.there}
    for index, same in cluster.map_all("check-files", writer.inspect, doubtful).items():
        orders[index].there.update(same)
        manifest.files |= same
    obsolete = manifest.files.keys() - wanted
    if orders or obsolete or not keeps_metrics:
        folder.mark_unfinished()
    if not keeps_metrics:
        folder.remove(METRICS)
    for name in obsolete:
        written, file = manifest.files.pop(name), folder.location / name
        if file.is_file() and file.size() == written.size and written.matches(file.read()):
            folder.remove(name)

    def receipts() -> Iterator[Receipt]:
        for index, result in cluster.map("export", writer.write, orders):
            if isinstance(result, Fatal):
                raise killed_workers(f"Chunk {index} of {table} kills every worker that exports it")
            manifest.bases.discard(orders[index].input_version)
            manifest.add(result[1])
            yield result[0]

    done = {i: replace(r, sums={}) for i, r in table.receipts.items() if i not in orders}
    if done and orders:
        log.info("%s of %s already done.", f"{len(done):,}", counted(len(table.chunks), "chunk"))
    summary = followed(
        "export", folder.location, table.count, done, receipts(), cluster, unit_of(table)
    )
    if folder.is_unfinished:
        manifest.files[METRICS], manifest.bases = Written.of(0, metrics), manifest.bases & bases
        manifest.save(folder)
        if not keeps_metrics:
            folder.write(METRICS, metrics)
    return summary


def in_the_way(file: Location) -> Refused:
    return Refused(f"{file} exists with other content. Choose another folder, or add --overwrite.")


def _may_stay(folder: ExportFolder, manifest: Manifest, metrics: bytes, overwrite: bool) -> bool:
    """Whether the table that is there is the right one. Refuses one that is not ours."""
    content, written = (folder.location / METRICS).read(), manifest.files.get(METRICS)
    if content != metrics and not overwrite and not (written and written.matches(content)):
        raise in_the_way(folder.location / METRICS)
    return content == metrics


def _renders_as(picture: Picture, content: bytes) -> bool:
    try:
        return picture.render() == content
    except BadImage:
        return False
