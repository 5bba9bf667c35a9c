"""Export each face as an image file, under its original name."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from daskfacesr.cluster import Cluster
from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import strings
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.io.encode import ENCODINGS, encode
from daskfacesr.io.file_names import DATASET, face_files
from daskfacesr.io.location import Location
from daskfacesr.io.source import LazyImages
from daskfacesr.pipeline.diff import diff, make_index
from daskfacesr.sinks.sink import Plan, Rendered, Sink
from daskfacesr.store.metrics_table import metrics_json, metrics_of


class FolderSink(Sink):
    kind = "faces"

    def plan(self, work: Location) -> Plan:
        metrics, rows = metrics_of(self.store), np.arange(self.store.count)
        names = face_files(metrics, ENCODINGS[self.format].suffix)
        task = rows // self.store.chunk_size
        files = make_index(names, self.face_versions(metrics), task=task, row=rows)
        metrics["file"] = strings(names)
        return Plan(files[metrics["file"] != ""], metrics, metrics)

    def render(self, files: pd.DataFrame) -> Iterator[Rendered | BadImage]:
        for image in LazyImages(self.store, files["row"].to_numpy()):
            try:
                yield Rendered(encode(image, self.format))
            except BadImage as problem:
                yield problem

    def tables(self, plan: Plan) -> dict[str, bytes]:
        """Add the table from which Hugging Face's `imagefolder` takes its columns."""
        columns = dict(plan.metrics)
        files = columns.pop("file")
        order = np.argsort(columns["name"], kind="stable")
        lines = metrics_json({"file_name": files} | columns, order[(files != "")[order]])
        return {DATASET: lines} | super().tables(plan)

    def upgrade_versions(self, stored: pd.DataFrame, plan: Plan, cluster: Cluster) -> pd.DataFrame:
        tasks = dict(iter(plan.files.groupby("task")))
        former = cluster.map_all("check-files", self._with_former_versions, tasks).values()
        still_right = diff(pd.concat([plan.files[:0], *former]), stored).kept.index
        upgraded = plan.files.loc[still_right].set_index("name")["version"]
        is_right = stored["name"].isin(upgraded.index)
        stored.loc[is_right, "version"] = upgraded[stored["name"][is_right]].to_numpy()
        return stored

    def _with_former_versions(self, task: int, files: pd.DataFrame) -> pd.DataFrame:
        images = LazyImages(self.store, files["row"].to_numpy())
        return files.assign(version=[int(checksums([one])[0]) + one.shape[1] for one in images])
