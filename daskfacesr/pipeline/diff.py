"""Answer "what has changed since the last run?" for ingest, restore and export alike.

An index is a DataFrame with a row for each thing: a file, a face or an exported picture. Its `name`
column says which thing it is, and its `version` column changes whenever the thing does. Any other
columns are carried along.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.imaging.arrays import Array, pick_evenly


class Diff(NamedTuple):
    """It says how a stored index differs from the wanted one. Every row keeps its label."""

    new: pd.DataFrame
    """These wanted rows have a name that is not stored."""
    changed: pd.DataFrame
    """These wanted rows are stored with another version."""
    kept: pd.DataFrame
    """These wanted rows are stored with the same version."""
    vanished: pd.DataFrame
    """These stored rows have a name that is no longer wanted."""
    stored_row: pd.Series
    """For each wanted row, it has the label of the stored row of that name, or -1."""


def make_index(names: Any, versions: Any = 0, **columns: Any) -> pd.DataFrame:
    """Return an index whose rows are labelled 0, 1, 2 and so on. A scalar fills its column."""
    return pd.DataFrame({"name": pd.Series(names, dtype=object), "version": versions, **columns})


def diff(wanted: pd.DataFrame, stored: pd.DataFrame) -> Diff:
    """Match the rows of two indexes by name, and compare their versions.

    Rows that share a name are matched in order, the first with the first.

    >>> changes = diff(make_index(["a", "b"], [1, 2]), make_index(["b", "c"], [1, 1]))
    >>> [[*rows["name"]] for rows in changes[:4]]
    [['a'], ['b'], [], ['c']]
    """
    position = _match(wanted["name"], stored["name"])
    is_stored = position >= 0
    matched = position[is_stored]
    is_same = is_stored.copy()
    is_same[is_stored] = wanted["version"].values[is_stored] == stored["version"].values[matched]
    is_vanished = np.ones(len(stored), bool)
    is_vanished[matched] = False
    position[is_stored] = stored.index[matched]
    return Diff(
        wanted[~is_stored],
        wanted[is_stored & ~is_same],
        wanted[is_same],
        stored[is_vanished],
        pd.Series(position, wanted.index),
    )


def is_same_input(stored_row: pd.Series, count: int, compare: Callable[[pd.Series], Any]) -> bool:
    """Say whether an input in a new place is the old one: over half of `count` rows are the same.

    `count` is the length of the shorter side, since an input may grow or shrink as it moves.
    `compare` gets a sample of a Diff's `stored_row`, and says which rows have the stored content.
    """
    if (shared := stored_row[stored_row >= 0]).empty:
        return not count
    # Rows that lie close together are cheap to read.
    sample = shared.iloc[pick_evenly(min(len(shared), 4096), 32)]
    return bool(np.mean(compare(sample)) * len(shared) > count / 2)


def _match(wanted: pd.Series, stored: pd.Series) -> Array:
    """Return the position in `stored` of each wanted name, or -1."""
    keys = [pd.Index(names, dtype=object) for names in (wanted, stored)]
    if not (keys[0].is_unique and keys[1].is_unique):
        numbered = ([names, names.groupby(names).cumcount()] for names in (wanted, stored))
        keys = [*map(pd.MultiIndex.from_arrays, numbered)]
    return np.array(keys[1].get_indexer(keys[0]))
