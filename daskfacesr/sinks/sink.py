"""What a kind of export must provide, and its table of metrics. `write_export` does the rest."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array
from daskfacesr.imaging.boxes import LANDMARK_COLUMNS
from daskfacesr.io.encode import ENCODINGS
from daskfacesr.io.files import version_of
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import METRICS
from daskfacesr.io.metadata import METADATA_LEVELS
from daskfacesr.io.source import Columns, LazyImages
from daskfacesr.store.store import Store, list_origins

SAME_FORMAT = "same"
"""For whole photos: JPEG stays JPEG, and what is lossless or transparent becomes PNG."""
_FIRST = ("name", "subject", "status", "photo", "x", "y", "width", "height", "confidence", "kept")
_CSV: Any = {"float_format": "%.6f", "lineterminator": "\r\n"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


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


def metrics_of(store: Store) -> Columns:
    """Return the columns that users see. `problem` is among them only while a row has one."""
    names = (*_FIRST, *store.schema.scores, "scale", *LANDMARK_COLUMNS, "problem")
    columns = store.columns(*names)
    if not np.any(columns.get("problem", "") != ""):
        columns.pop("problem", None)
    return columns


def metrics_csv(columns: Columns) -> bytes:
    """Return the rows in order of name, so that it does not show when each face arrived."""
    content, rows = io.BytesIO(), np.argsort(columns["name"], kind="stable")
    for number, table in enumerate(_split_rows(columns, rows, as_text)):
        table.to_csv(content, index=False, header=not number, **_CSV)
    return content.getvalue()


def metrics_json(columns: Columns, rows: Array) -> bytes:
    """Return a line of JSON for each of these rows. A missing score is null."""
    content = io.BytesIO()
    for table in _split_rows(columns, rows, str):
        text = table.to_json(orient="records", lines=True, double_precision=6, force_ascii=False)
        content.write(text.replace("\\/", "/").encode())  # so that a search finds a name
    return content.getvalue()


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _split_rows(columns: Columns, rows: Array, spell: Callable[[str], str]) -> Iterator[Any]:
    """Python's objects for a million rows at once would take far more memory than their text."""
    for part in np.array_split(rows, len(rows) // 5000 + 1):
        block = ((name, values[part]) for name, values in columns.items())
        yield pd.DataFrame(
            {n: [*map(spell, v.tolist())] if v.dtype.kind == "T" else v for n, v in block}
        )
