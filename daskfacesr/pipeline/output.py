"""A store that a job is about to write: whether its rows can stay, and moving them if need be.

A spec is all that a rerun must match. It is saved as its store's `settings`.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from enum import Enum, auto
from functools import partial
from itertools import takewhile
from typing import Any, ClassVar, Self

import numpy as np

from daskfacesr.cluster import Cluster, Stopwatch
from daskfacesr.console import format_gib
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import find_subjects
from daskfacesr.imaging.arrays import Array, split_rows, strings
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.io.location import Location
from daskfacesr.io.source import Columns, Shape
from daskfacesr.limits import LARGEST_CHUNK_BYTES
from daskfacesr.methods.catalog import make_method
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.fill import Chunk, Filler
from daskfacesr.store import groups
from daskfacesr.store.arrays import Schema, cap_chunk_size
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import NO_IMAGE, Batch, Store

# Below 32 MiB, malloc reuses a chunk's buffers; fresh pages would add a third to `residue`'s time.
_CHUNK_BYTES = 30 << 20
_OUTGROWN = 2
"""A growing table gets longer chunks once a new one's would be this many times as long."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A field that a store lacks takes its default, so that adding one strands nothing."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    def settings(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        """Say why a store made with `earlier` cannot go on with this spec. Empty if it can."""
        was = earlier.settings()
        changes = [
            f"{name} was {was[name]} and is now {value}"
            for name, value in self.settings().items()
            if was[name] != value and name not in ignoring
        ]
        return f"comes from a different job: {'; '.join(changes)}" if changes else ""


@dataclass(frozen=True, kw_only=True)
class IngestSpec(Spec):
    """The settings of a store of faces or photos that were read from files."""

    subjects: str | None = None
    size: str | None = None
    landmarks: int = 0
    """How many points each face is aligned by."""
    finder: str | None = None
    """The detector that finds the faces in a photo, or "boxes" for a table."""
    learning_scale: int | None = None
    """Set if only the faces that are large at this scale are cut out."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Spec):
    """The settings of a fitted model."""

    UNCOMPARED: ClassVar[tuple[str, ...]] = ("revision", "degradation_revision", "size")
    """A saved model has these as it was fitted, and is used as it is."""

    method: str
    revision: int = 1
    parameters: Mapping[str, Any]
    scale: int
    degradation: str
    degradation_revision: int = 1
    seed: int
    size: str | None = None
    bank: str | None = None

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        if earlier.scale != self.scale:  # it changes much else, which would only distract
            return f"was made at scale {earlier.scale}, and this job is at scale {self.scale}"
        if earlier.method == self.method and earlier.parameters != self.parameters:
            # A default that this run leaves alone may have been absent, or in an earlier
            # revision another. The command is the same, and the stored model goes on.
            defaults = asdict(make_method(self.method, {}))
            is_older = earlier.revision < self.revision
            was = {name: earlier.parameters.get(name, defaults[name]) for name in self.parameters}
            left_alone = {k: v for k, v in self.parameters.items() if is_older and v == defaults[k]}
            earlier = replace(earlier, parameters=was | left_alone)
        return super().describe_conflict(earlier, [*ignoring, *self.UNCOMPARED])


@dataclass(frozen=True, kw_only=True)
class RunSpec(ModelSpec):
    """The settings of a result."""

    UNCOMPARED = ()
    FOUND_LATER: ClassVar = (*ModelSpec.UNCOMPARED, "model", "people")
    """These are known only once the model is fitted, or the saved one is read."""

    mode: str = "bulk"
    """`bulk`, `simulate` or `leave-one-out`."""
    applied_degradation: str | None = None
    applied_revision: int = 1
    folds: int | None = None
    people: str | None = None
    subjects: str | None = None
    model: str | None = None
    finder: str | None = None
    frame: str | None = None
    convention: str = "luminance"
    border: int = 0
    identity: str | None = None
    extra: Collection[str] = ()
    strength: float = 1.0
    auto_scale: bool = False
    """Whether each picture has its own scale. `scale` is then the largest."""

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        was, now = ("auto" if spec.auto_scale else spec.scale for spec in (earlier, self))
        if was != now:
            return f"was made at scale {was}, and this job is at scale {now}"
        if earlier.bank == self.bank == READY and earlier.model != self.model:
            return "was made by an earlier ready model. This version's ready model is newer"
        return super().describe_conflict(earlier, ignoring)

    @property
    def is_scored(self) -> bool:
        return self.mode != "bulk"

    @property
    def degrading(self) -> Degradation | None:
        """The degradation that reduces the input of a scored run."""
        if not (name := self.applied_degradation):
            return None
        narrow = name == "mixed" and self.applied_revision < 2
        return Degradation(name, self.scale, self.seed, narrow=narrow)


class Overwrite(Enum):
    """When an earlier output is replaced."""

    NO = auto()
    IF_DIFFERENT = auto()
    """For going on with an interrupted --overwrite, which must not undo its own work."""
    YES = auto()


@dataclass
class Output:
    """A place for a store. `earlier` has the root attributes of the one there, if it is kept."""

    location: Location
    kind: str
    overwrite: Overwrite
    cluster: Cluster

    def __post_init__(self) -> None:
        self.earlier = groups.find_earlier(self.location, self.kind)
        if self.overwrite is Overwrite.YES and self.earlier:
            if self.kind == "model" or self.earlier.get("summary"):
                self.earlier = None
            else:
                self.overwrite = Overwrite.IF_DIFFERENT
        self._table: Store | None = None

    @property
    def table(self) -> Store | None:
        """The table that an earlier run left, if this run goes on with it."""
        if not self.earlier or self.kind == "model":
            return None
        if not self._table or self._table.attributes is not self.earlier:
            self._table = Store(self.location, self.earlier)
        return self._table

    def require(self, spec: Spec, ignoring: Collection[str] = ()) -> None:
        """Treat it as a conflict if the earlier output was made with other settings."""
        if self.earlier:
            earlier = spec.from_settings(self.earlier["settings"])
            if what := spec.describe_conflict(earlier, ignoring):
                self.conflict(what)

    def conflict(self, what: str) -> None:
        """Refuse, or with --overwrite start afresh."""
        if self.overwrite is Overwrite.NO:
            way_out = "Choose another output, or add --overwrite to replace it."
            raise Refused(f"{self.location} {what}.\n{way_out}")
        self.earlier = None

    def create_or_resize(
        self, schema: Schema, count: int, length: int, order: Array | None, sizes: Any, **root: Any
    ) -> Store:
        """Give the store `count` rows in chunks of about `length`, and the attributes `root`.

        `order` gives the earlier row that each row is, or -1. None leaves all where they are.
        `sizes` has about the bytes of each row's image, in a store of many sizes.
        """
        cap = partial(cap_chunk_size, row_bytes=np.zeros(0) if schema.shape else sizes)
        chunk_size = cap(length)
        if not (table := self.table):
            identity = groups.clear(self.location, self.kind, [schema.pixels, *schema.columns])
            layout = schema.attributes(count) | {"chunk_size": chunk_size, "created": True}
            asked = {"asked_chunk_size": self.cluster.options.chunk_size}
            return Store(self.location, identity | root | layout).reopen(**asked)
        if asked_before := table.attributes.get("asked_chunk_size"):
            chunk_size = cap(min(asked_before, count))
        if count <= table.count or chunk_size < _OUTGROWN * table.chunk_size:
            chunk_size = cap(table.chunk_size)
        if order is not None or (schema.shape, chunk_size) != (table.shape, table.chunk_size):
            table = self._rebuild(table, schema, chunk_size, order)
        if count != table.count:
            # Left by a run that was killed just after it had removed rows.
            table.book.discard(set(table.book.indices()) - set(table.chunks))
            return table.reopen(**root, **schema.attributes(count))
        # Where its input now is counts as a change; the settings are as good as the same.
        moved = {k: v for k, v in root.items() if k != "settings" and table.attributes.get(k) != v}
        # A column that is newer than the store is added only when rows are to be written.
        wider = Store(self.location, table.attributes | schema.attributes(count))
        return wider.update(**moved) if moved else wider

    def add_prefix(self, table: Store, folder: str, **attributes: Any) -> None:
        """Put a folder before every name, and set `attributes`, in a step that no kill can split.

        The attribute `prefix` holds all that was ever added, so that a result can follow its input.
        """
        attributes["prefix"] = folder + (table.attributes.get("prefix") or "")
        renamed = self._rebuild(table, table.schema, table.chunk_size, None, **attributes)
        self.earlier = renamed.attributes

    def _rebuild(
        self, table: Store, schema: Schema, chunk_size: int, order: Array | None, **attributes: Any
    ) -> Store:
        """Return the store with its rows in `order`. The old rows stay until the new are whole."""
        table = table.reopen()
        has_row = np.zeros(table.count + 1, bool)  # the last is for -1
        for index, receipt in table.receipts.items():
            has_row[table.rows(index).start :][: receipt.faces] = True
        order = np.arange(table.count) if order is None else order
        order = np.where(has_row[order], order, -1)

        staging = Staging(table.location, "all")
        layout = schema.attributes(len(order)) | {"chunk_size": chunk_size}
        new = Store(staging.begin(), table.attributes).update(**layout, **attributes)
        same_layout = (new.shape, new.chunk_size) == (table.shape, table.chunk_size)
        folder = find_added_prefix(table.attributes, new.attributes)

        def stays(index: int) -> bool:
            rows = table.rows(index)
            return same_layout and np.array_equal(order[rows], np.arange(rows.start, rows.stop))

        first = 0 if folder else len(list(takewhile(stays, table.chunks)))
        chunks = {index: [Chunk(index, order[new.rows(index)])] for index in new.chunks[first:]}
        self.cluster.map_all("copy", Filler(Copy(table, folder), new).write, chunks)
        staging.commit(new.location, [] if same_layout else table.attributes["members"])
        return Store(table.location, new.attributes)


def find_added_prefix(before: groups.Attributes, now: groups.Attributes) -> str:
    """Return the folders that were put before every name between two states of a store."""
    return (now.get("prefix") or "").removesuffix(before.get("prefix") or "")


def choose_chunk_size(count: int, row_bytes: int, largest: int, cluster: Cluster) -> int:
    """Aim at 30 MiB of output in a chunk, but at enough chunks to keep every worker busy."""
    # Asked in any case: no store is created unless the cluster is there to fill it.
    threads, row_bytes = cluster.threads, max(1, row_bytes)
    if (asked := cluster.options.chunk_size) is None:
        fitting = 1 << max(0, (_CHUNK_BYTES // row_bytes).bit_length() - 1)
        tasks = 4 * max(threads, min(4, count // 256))
        longest = min(cluster.stretch * fitting, max(1, cluster.stretch // 4) * largest)
        return max(1, min(longest, -(-count // tasks)))
    if (needed := min(asked, count) * row_bytes) > LARGEST_CHUNK_BYTES:
        raise Refused(
            f"--chunk-size {asked} makes chunks of {format_gib(needed)}, and a worker needs four "
            f"times that. Choose at most {LARGEST_CHUNK_BYTES // row_bytes}."
        )
    return max(1, min(asked, count))


def shape_holding(shapes: Collection[Shape | None]) -> Shape | None:
    """Return the one shape that can hold all these, or None if each image must keep its own."""
    if None in shapes or len({shape[:2] for shape in shapes if shape}) != 1:
        return None
    return max(shape for shape in shapes if shape)


@dataclass(frozen=True)
class Copy:
    """The step whose item gives, for each row of a chunk, the row of `table` to copy, or -1."""

    table: Store
    prefix: str
    label: str = "copy"

    def compute(self, item: Array, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        rows = np.flatnonzero(item >= 0)
        for part in split_rows(len(rows), self.table.block):
            with watch("read"):
                found = self.table.take(item[rows[part]])
            # A failed row's black image is not carried into a store of mixed sizes.
            images = [x if ok else NO_IMAGE for x, ok in zip(found.images, found.ok, strict=True)]
            columns = found.columns
            if self.prefix:
                columns |= {n: self.prefix + columns[n] for n in {"name", "photo"} & {*columns}}
                files = columns.get("photo", columns["name"]).tolist()
                pattern = self.table.attributes["settings"].get("subjects")
                columns["subject"] = strings(find_subjects(files, pattern))
            yield Batch(rows[part], columns, images)

    def labels(self, item: Array) -> Columns:
        return {}
