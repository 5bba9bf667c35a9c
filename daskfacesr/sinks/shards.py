"""Export the faces as WebDataset tars, each with a JSON file of its columns."""

import io
import tarfile
from collections.abc import Iterator

import numpy as np
import pandas as pd

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array, strings
from daskfacesr.io.encode import ENCODINGS, encode
from daskfacesr.io.files import version_of
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Columns, LazyImages
from daskfacesr.sinks.sink import Plan, Rendered, Sink
from daskfacesr.store.arrays import SHAPE_COLUMNS
from daskfacesr.store.metrics_table import metrics_json, metrics_of

SHARD_BYTES = 128 << 20
"""A shard ends when its faces would take this much unencoded. It is built in memory."""
_BYTES_OF_HEADERS = 4096


class ShardSink(Sink):
    """Shards follow the order of the store, so new faces change only the last one."""

    kind = "shards"

    def plan(self, work: Location) -> Plan:
        store, metrics = self.store, metrics_of(self.store)
        rows, versions = np.flatnonzero(metrics["status"] == OK), self.face_versions(metrics)
        shapes = store.shape or list(store.columns(*SHAPE_COLUMNS).values())
        sizes = np.broadcast_to(np.prod(shapes, axis=0, dtype=int), store.count) + _BYTES_OF_HEADERS
        shards = pd.Series(rows).groupby((sizes.cumsum() - sizes)[rows] // SHARD_BYTES)
        file_of_row, files = np.full(store.count, "", object), []
        for task, (_, members) in enumerate(shards):
            own = members.to_numpy()
            columns = {name: values[own] for name, values in metrics.items()}
            labels = [values.tolist() for values in columns.values() if values.dtype.kind == "T"]
            version = version_of(self.format, own.tolist(), versions[own].tolist(), labels)
            file_of_row[own] = name = f"faces-{task:06}.tar"
            files.append((name, version, task, own, columns))
        metrics["file"] = strings(file_of_row.tolist())
        index = pd.DataFrame(files, columns=["name", "version", "task", "rows", "columns"])
        return Plan(index, metrics, metrics)

    def render(self, files: pd.DataFrame) -> Iterator[Rendered | BadImage]:
        for rows, columns in zip(files["rows"], files["columns"], strict=True):
            try:
                yield Rendered(self._pack(rows, columns))
            except BadImage as problem:
                yield problem

    def _pack(self, rows: Array, columns: Columns) -> bytes:
        lines = metrics_json(columns, np.arange(len(rows))).splitlines()
        with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as tar:
            for row, image, line in zip(rows, LazyImages(self.store, rows), lines, strict=True):
                # Names cannot be keys, since WebDataset ends a key at its first dot.
                _add(tar, f"{row:09}{ENCODINGS[self.format].suffix}", encode(image, self.format))
                _add(tar, f"{row:09}.json", line)
        return shard.getvalue()


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
