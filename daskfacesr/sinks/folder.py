"""Export each face as an image file, under its original name."""

from typing import Any

import numpy as np

from daskfacesr.imaging.arrays import strings
from daskfacesr.io.encode import ENCODINGS, encode
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import DATASET, face_files
from daskfacesr.pipeline.diff import make_index
from daskfacesr.sinks.sink import Plan, Rendered, Sink, metrics_json, metrics_of


class FolderSink(Sink):
    kind = "faces"

    def plan(self, work: Location) -> Plan:
        metrics, rows = metrics_of(self.store), np.arange(self.store.count)
        names = face_files(metrics, ENCODINGS[self.format].suffix)
        task = rows // self.store.chunk_size
        files = make_index(names, self.hash_faces(), task=task, row=rows)
        metrics["file"] = strings(names)
        return Plan(files[metrics["file"] != ""], metrics, metrics)

    def render(self, file: Any) -> Rendered:
        return Rendered(encode(self.images[file.row], self.format))

    def tables(self, plan: Plan) -> dict[str, bytes]:
        """Add the table from which Hugging Face's `imagefolder` takes its columns."""
        columns = dict(plan.metrics)
        files = columns.pop("file")
        order = np.argsort(columns["name"], kind="stable")
        lines = metrics_json({"file_name": files} | columns, order[(files != "")[order]])
        return {DATASET: lines} | super().tables(plan)
