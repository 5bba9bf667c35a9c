"""What a kind of export must provide. `write_export` does everything else."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array
from daskfacesr.io.encode import ENCODINGS
from daskfacesr.io.file_names import METRICS
from daskfacesr.io.files import version_of
from daskfacesr.io.location import Location
from daskfacesr.io.metadata import METADATA_LEVELS
from daskfacesr.io.source import Columns, LazyImages
from daskfacesr.store.metrics_table import metrics_csv
from daskfacesr.store.store import Store, list_origins

SAME_FORMAT = "same"
"""For whole photos: JPEG stays JPEG, and what is lossless or transparent becomes PNG."""


class Plan(NamedTuple):
    """All that the folder should hold."""

    files: pd.DataFrame
    """The index of the files. Besides `name` and `version` it has `task`, a number that the files
    which a worker should write together share, and any columns that `Sink.render` needs."""
    items: Columns
    """The `name`, `status` and `file` of each face or photo that the run counts."""
    metrics: Columns
    """The columns of metrics.csv, which include `status` and `file`."""


class Rendered(NamedTuple):
    """A file that is ready to be written."""

    content: bytes
    modified: float | None = None
    """Its date in seconds since 1970, if that is not to be now."""
    remark: str = ""
    """Something to tell the user. It is said once, however many files have it."""


@dataclass
class Sink(ABC):
    """A way to turn a store into files. It plans on the driver, and is then sent to the workers."""

    kind: ClassVar[str]
    """One kind of export replaces another only with `overwrite`."""
    unit: ClassVar[str] = "face"
    """What the run counts: each `face` or `photo`."""

    store: Store
    format: str = "png"
    metadata: str = "safe"

    @abstractmethod
    def plan(self, work: Location) -> Plan:
        """List the files without reading a pixel. `work` is a folder for temporary files."""

    @abstractmethod
    def render(self, file: Any) -> Rendered:
        """Make the file in this row of the plan, or raise BadImage with the reason.

        A task renders its files in order, on a copy of the sink that is its own.
        """

    @property
    def export_id(self) -> str:
        return f"{self.store.book.store_id}-{self.kind}"

    @cached_property
    def images(self) -> LazyImages:
        """The store's faces by row, for `render`."""
        return LazyImages(self.store)

    def tables(self, plan: Plan) -> dict[str, bytes]:
        """Return the files that describe the others. The driver writes them last."""
        return {METRICS: metrics_csv(plan.metrics)}

    def list_origins(self) -> list[Location]:
        """Return the stores and the originals that the export comes from."""
        return list_origins(self.store)

    def hash_faces(self) -> Array:
        """Return a number for each row of the store that changes whenever its pixels do."""
        # Within one store, a face follows from its input and its box.
        facts = pd.DataFrame(self.store.columns("x", "y", "width", "height", "source_crc"))
        hashes = pd.util.hash_pandas_object(facts, index=False).to_numpy()
        return hashes.view(np.int64) ^ version_of(self.store.book.store_id)


def check_options(format: str, metadata: str = "safe", photos: bool = False) -> str:
    """Refuse an unknown format or level of metadata. Return the format's usual name."""
    known = [*ENCODINGS, SAME_FORMAT] if photos else [*ENCODINGS]
    if (name := format.lower().replace("jpg", "jpeg")) not in known:
        raise Refused(f"Unknown format {format!r}. Choose {', '.join(known)}.")
    if metadata not in METADATA_LEVELS:
        raise Refused(f"Unknown --metadata {metadata!r}. Choose {', '.join(METADATA_LEVELS)}.")
    return name
