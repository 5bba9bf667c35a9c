"""A store's names and scores, as columns and as CSV that a spreadsheet can open safely."""

import csv
import io

import numpy as np

from daskfacesr.imaging.types import Array
from daskfacesr.io.source import Columns
from daskfacesr.store.store import Store

_PLACES = ("photo", "x", "y", "width", "height", "confidence", "kept")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def metrics_of(table: Store) -> Columns:
    places = [name for name in _PLACES if name in table.schema.columns]
    return table.columns("name", "subject", "status", *places, *table.schema.scores)


def metrics_csv(columns: Columns) -> bytes:
    """In order of name, so that it does not show in which order the faces arrived."""
    order = np.argsort(columns["name"], kind="stable")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*(_cells(values[order]) for values in columns.values()), strict=True))
    return text.getvalue().encode()


def as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _cells(values: Array) -> list[object]:
    if values.dtype.kind == "f":
        return [f"{value:.6f}" if value == value else "" for value in values.tolist()]
    cells = values.tolist()
    if values.dtype.kind == "T":
        return [cell if cell[:1].isalnum() else as_text(cell) for cell in cells]
    return cells
