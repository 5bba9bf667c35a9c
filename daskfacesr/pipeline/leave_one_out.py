"""Restoring each person with a model that has never seen them.

A fold's rows can lie in any chunk. So each fold is fitted once, in a task of its own, and the
chunks are then put together from what the folds left in the store.
"""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from daskfacesr.cluster import Crashed, Stopwatch, explain_crash
from daskfacesr.console import show_progress
from daskfacesr.errors import RunFailed
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.io.source import Source
from daskfacesr.methods.method import Pairs, Restored
from daskfacesr.models.model import Model
from daskfacesr.pipeline.fitting import Bank
from daskfacesr.pipeline.mirror import Mirror
from daskfacesr.pipeline.restore import Restore, make_pair
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.store import Store


class HeldOutFolds:
    def __init__(self, store: Store) -> None:
        self.store, self.folder = store, store.book.folder / f"folds-{store.book.store_id}"

    def put(self, fold: int, **arrays: Array) -> None:
        self.store.require_visible()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        (self.folder / f"{fold}.npz").write(content.getvalue())

    def get(self, fold: int) -> dict[str, Array] | None:
        """Return a fold's arrays, or None if its file is missing or fails its checksums."""
        try:
            with np.load(io.BytesIO((self.folder / f"{fold}.npz").read())) as archive:
                return dict(archive)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
            return None


def leave_each_out(
    mirror: Mirror, bank: Bank, folds: Array, before_fitting: Callable[[], None]
) -> Summary:
    """Fit the folds that the result needs, and fill it with their restored faces.

    The bank is the result's input, and `folds` has the fold of each of its faces.
    """
    kept, step = HeldOutFolds(mirror.table), mirror.step
    # Any pixels will do for finding out which chunks would change.
    stale = mirror.stale_chunks(replace(step, stand_in=enlarge_plainly))
    is_needed = np.isin(bank.rows // mirror.table.chunk_size, stale)
    if needed := np.unique(folds[is_needed]).tolist():
        before_fitting()
        pairs = Pairs(bank[np.arange(len(bank))], step.model.recipe.degradation)
        job = FitFolds(step, bank.source, pairs, bank.rows, folds, kept)
        with show_progress("fit-folds", len(needed), "folds") as show:
            results = mirror.cluster.map("fit-folds", job.hold_out, dict.fromkeys(needed))
            for done, (fold, result) in enumerate(results, 1):
                if isinstance(result, Crashed):
                    raise explain_crash(f"Fold {fold} kills every worker that fits it")
                show(done)
    # A whole chunk at a time, so that it reads each fold's file once.
    stand_in = partial(_look_up, bank.rows, folds, kept)
    summary = mirror.fill(replace(step, stand_in=stand_in, batch_bytes=1 << 62))
    kept.folder.remove()
    return summary


def enlarge_plainly(model: Model, small: Faces, rows: Array, watch: Stopwatch) -> Restored:
    """Stand in for a model that is not fitted yet."""
    return Restored(model.plain(small), {})


@dataclass(frozen=True)
class FitFolds:
    """Fits a model without one fold, and stores that fold's restored faces."""

    step: Restore
    """Its model is unfitted, and gives the method, the strength and the device."""
    source: Source
    bank: Pairs
    bank_rows: Array
    folds: Array
    kept: HeldOutFolds

    def hold_out(self, fold: int, item: None) -> None:
        self.kept.store.require_visible()
        if self.kept.get(fold) is not None:
            return
        watch, person, unfitted = Stopwatch(), self.folds == fold, self.step.model
        with watch("read"):
            faces = np.asarray((self.step.small or self.source).take(self.bank_rows[person]).images)
            small, _ = make_pair(faces, None if self.step.small else self.bank.degradation)
        with watch("fit"):
            model = Model.fit(unfitted.recipe.method, self.bank.without(person))
        with watch("restore"):
            images, columns = model.with_options(unfitted.strength, unfitted.device).restore(small)
        with watch("write"):
            seconds = np.full(len(small), watch.seconds["restore"] / len(small))
            self.kept.put(fold, images=images, seconds=seconds, **columns)


def _look_up(
    banked: Array,
    folds: Array,
    kept: HeldOutFolds,
    _: Model,
    __: Faces,
    rows: Array,
    watch: Stopwatch,
) -> Restored:
    """Stand in for the model, with what the folds have stored for these rows."""
    faces, found = pd.Index(banked).get_indexer(rows), dict[str, Array]()
    for fold in np.unique(folds[faces]):
        with watch("read"):
            arrays = kept.get(fold)
        if arrays is None:
            raise RunFailed(f"Fold {fold} was lost from {kept.store}. Run the same command again.")
        here = folds[faces] == fold
        there = np.searchsorted(np.flatnonzero(folds == fold), faces[here])
        for name, values in arrays.items():
            if name not in found:
                found[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
            found[name][here] = values[there]
    watch.seconds["restore"] = watch.seconds.get("restore", 0) + float(found.pop("seconds").sum())
    return Restored(found.pop("images"), found)
