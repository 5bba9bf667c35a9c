"""Export the faces as WebDataset tars, each with a JSON file of its columns."""

import io
import tarfile
from typing import Any

import numpy as np
import pandas as pd

from daskfacesr.imaging.arrays import strings
from daskfacesr.io.encode import ENCODINGS, encode
from daskfacesr.io.files import version_of
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK
from daskfacesr.sinks.sink import Plan, Rendered, Sink, metrics_json, metrics_of

SHARD_BYTES = 128 << 20
"""A shard ends when its faces would take this much unencoded. It is built in memory."""
_BYTES_OF_HEADERS = 4096


class ShardSink(Sink):
    """Shards follow the order of the store, so new faces change only the last one."""

    kind = "shards"

    def plan(self, work: Location) -> Plan:
        store, metrics = self.store, metrics_of(self.store)
        rows, versions = np.flatnonzero(metrics["status"] == OK), self.hash_faces()
        sizes = store.row_bytes() + _BYTES_OF_HEADERS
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

    def render(self, file: Any) -> Rendered:
        lines = metrics_json(file.columns, np.arange(len(file.rows))).splitlines()
        suffix = ENCODINGS[self.format].suffix
        with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as tar:
            for row, line in zip(file.rows, lines, strict=True):
                # Names cannot be keys, since WebDataset ends a key at its first dot.
                image = encode(self.images[row], self.format)
                for end, content in (suffix, image), (".json", line):
                    member = tarfile.TarInfo(f"{row:09}{end}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        return Rendered(shard.getvalue())
