"""A store's names and scores, as columns and as CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterator

import numpy as np
import pandas as pd

from daskfacesr.imaging.arrays import Array, split_rows
from daskfacesr.imaging.boxes import LANDMARK_COLUMNS
from daskfacesr.io.source import Columns
from daskfacesr.store.store import Store

_FIRST = ("name", "subject", "status", "photo", "x", "y", "width", "height", "confidence", "kept")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def metrics_of(store: Store) -> Columns:
    """Return the columns that users see. `problem` is among them only while a row has one."""
    names = (*_FIRST, *store.schema.scores, "scale", *LANDMARK_COLUMNS, "problem")
    columns = store.columns(*(name for name in names if name in store.schema.columns))
    if not np.any(columns.get("problem", "") != ""):
        columns.pop("problem", None)
    return columns


def metrics_csv(columns: Columns) -> bytes:
    """Return the rows in order of name, so that it does not show when each face arrived."""
    text = io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline="", write_through=True)
    writer = csv.writer(text)
    writer.writerow(columns)
    for block in _split_columns(columns, np.argsort(columns["name"], kind="stable")):
        writer.writerows(zip(*map(_format_cells, block.values()), strict=True))
    return content.getvalue()


def metrics_json(columns: Columns, rows: Array) -> bytes:
    """Return a line of JSON for each of these rows. A missing score is null."""
    content = io.BytesIO()
    for block in _split_columns(columns, rows):
        table = pd.DataFrame({name: values.tolist() for name, values in block.items()})
        text = table.to_json(orient="records", lines=True, double_precision=6, force_ascii=False)
        content.write(text.replace("\\/", "/").encode())  # so that a search finds a name
    return content.getvalue()


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _split_columns(columns: Columns, rows: Array) -> Iterator[Columns]:
    """Python's objects for a million rows at once would take far more memory than their text."""
    for span in split_rows(len(rows), 2000):
        yield {name: values[rows[span]] for name, values in columns.items()}


def _format_cells(values: Array) -> list[object]:
    if values.dtype.kind == "f":
        return [f"{value:.6f}" if value == value else "" for value in values.tolist()]
    cells = values.tolist()
    if values.dtype.kind == "T":
        return [cell if cell[:1].isalnum() else as_text(cell) for cell in cells]
    return cells
