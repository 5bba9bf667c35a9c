"""A store's names and scores as CSV that a spreadsheet can open safely."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from daskfacesr.storage.chunked import DAMAGE, ChunkedStore

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def metrics_csv(store: ChunkedStore, files: list[str]) -> Iterator[bytes]:
    """The file, a chunk at a time. `files` names each row's exported image."""
    labels, scores = ("name", "subject", "status"), store.attributes["scores"]
    yield _csv([[*labels, *scores, "file"]])
    for rows in map(store.rows, store.chunks):
        try:
            columns = [list(map(_as_text, store.read(name, rows).tolist())) for name in labels]
            for name in scores:
                values = store.read(name, rows).tolist()
                columns.append(["" if np.isnan(value) else f"{value:.6f}" for value in values])
        except DAMAGE:
            raise store.damaged() from None
        yield _csv(list(zip(*columns, map(_as_text, files[rows]), strict=True)))


def _csv(rows: list[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
