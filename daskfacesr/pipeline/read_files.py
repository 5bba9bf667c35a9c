"""The step that turns files into rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.cluster.stopwatch import Stopwatch
from daskfacesr.errors import BadImage, OutOfReach
from daskfacesr.evaluate.subjects import subjects_of
from daskfacesr.imaging.types import Array, Faces, strings
from daskfacesr.io.listing import FileSource
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.file_rows import FileRow, FileRows
from daskfacesr.store.chunk_writer import Batch
from daskfacesr.store.store import NO_IMAGE

_BATCH_BYTES = 8 << 20


class Reader(Protocol):
    """Both methods raise BadImage."""

    @property
    def label(self) -> str: ...

    @property
    def slowness(self) -> float:
        """Its time for a file, over that of decoding alone."""

    def decode(self, content: bytes) -> tuple[Faces, dict[str, Any]]:
        """Once for each file: its pixels, and values for all of its rows."""

    def make(self, photo: Faces, cut: Any) -> tuple[Faces, dict[str, Any]]:
        """Once for each row: its image, and values for the table's further columns."""


class Placed(NamedTuple):
    """Rows of one chunk in rising order, and their positions there."""

    positions: Array
    rows: FileRows


_Pairs = list[tuple[int, FileRow]]


@dataclass(frozen=True)
class ReadFiles:
    source: FileSource
    reader: Reader
    subjects: str | None
    label: str

    def compute(self, item: Placed, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        self.source.require_visible()
        pairs = zip(item.positions.tolist(), item.rows, strict=True)
        files = [list(rows) for _, rows in groupby(pairs, lambda pair: pair[1].entry.name)]
        contents = self.source.read_many(rows[0][1].entry for rows in files)
        made: list[tuple[int, FileRow, Faces, dict[str, Any]]] = []
        touched: _Pairs = []
        size = 0
        for rows in files:
            with watch("decode"):
                for at, row, image, values in self._rows(rows, next(contents), old):
                    if image is None:
                        touched.append((at, row))
                    else:
                        made.append((at, row, image, values))
                        size += image.size
            if size >= _BATCH_BYTES:
                yield self._batch(made, old)
                made, size = [], 0
        if made:
            yield self._batch(made, old)
        if restamped := [(at, row.stamp) for at, row in touched if row.stamp != old["stamp"][at]]:
            positions, stamps = map(np.array, zip(*restamped, strict=True))
            yield Batch(positions, {"stamp": stamps})

    def labels(self, item: Placed) -> Columns:
        names = np.full(item.positions.max(initial=-1) + 1, "", np.dtypes.StringDType())
        subjects = names.copy()
        names[item.positions], subjects[item.positions] = self._names_and_subjects([*item.rows])
        return {"name": names, "subject": subjects}

    def _rows(
        self, rows: _Pairs, content: bytes | BadImage, old: Columns
    ) -> Iterator[tuple[int, FileRow, Faces | None, dict[str, Any]]]:
        """The image is None where the row would come out as it is."""
        crc = 0 if isinstance(content, BadImage) else crc32(content)
        decoded: tuple[Faces, dict[str, Any]] | BadImage | None = None
        for at, row in rows:
            was, checksum = (
                old["status"][at] if old["name"][at] == row.name else "",
                row.checksum(crc),
            )
            if was == OK and isinstance(content, OutOfReach):
                continue
            if was == OK and old["source_crc"][at] == checksum:
                yield at, row, None, {}
                continue
            try:
                if row.fault:
                    raise BadImage(row.fault)
                decoded = decoded or self._decoded(content)
                if isinstance(decoded, BadImage):
                    raise decoded
                image, values = self.reader.make(decoded[0], row.cut)
                yield at, row, image, decoded[1] | values | {"status": OK, "source_crc": checksum}
            except BadImage as problem:
                yield at, row, None if was == str(problem) else NO_IMAGE, {"status": str(problem)}

    def _decoded(self, content: bytes | BadImage) -> tuple[Faces, dict[str, Any]] | BadImage:
        try:
            return content if isinstance(content, BadImage) else self.reader.decode(content)
        except BadImage as problem:
            return problem

    def _batch(self, made: list[tuple[int, FileRow, Faces, dict[str, Any]]], old: Columns) -> Batch:
        positions, rows, images, values = map(list, zip(*made, strict=True))
        names, subjects = self._names_and_subjects(rows)
        columns = {
            "name": names,
            "subject": subjects,
            "photo": strings([row.entry.name for row in rows]),
            "stamp": np.array([row.stamp for row in rows]),
        }
        for name in {name for found in values for name in found} & old.keys():
            kind = old[name].dtype
            missing = {"T": "", "f": np.nan}.get(kind.kind, 0)
            columns[name] = np.array([found.get(name, missing) for found in values], kind)
        return Batch(np.array(positions), columns, images)

    def _names_and_subjects(self, rows: list[FileRow]) -> tuple[Any, Any]:
        people = subjects_of([row.entry.name for row in rows], self.subjects)
        return strings([row.name for row in rows]), strings(people)
