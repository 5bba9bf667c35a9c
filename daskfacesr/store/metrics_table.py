"""A store's names and scores, as columns and as CSV that a spreadsheet can open safely."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from daskfacesr.imaging.arrays import Array
from daskfacesr.imaging.boxes import LANDMARK_COLUMNS
from daskfacesr.io.source import Columns
from daskfacesr.store.store import Store

_FIRST = ("name", "subject", "status", "photo", "x", "y", "width", "height", "confidence", "kept")
_CSV: Any = {"float_format": "%.6f", "lineterminator": "\r\n"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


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
