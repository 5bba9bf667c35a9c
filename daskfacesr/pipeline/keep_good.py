"""Never let a failure replace a good row: its original may have been destroyed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskfacesr.cluster import Stopwatch
from daskfacesr.console import log, pluralize
from daskfacesr.imaging.types import strings
from daskfacesr.io.source import OK, Columns, Rows
from daskfacesr.pipeline.fill import Step
from daskfacesr.store.chunk_writer import Batch

PROBLEM = "problem"
"""The column that says why a good row could not be made again from its file as it is now."""
_MOST_NAMED = 10


@dataclass(frozen=True)
class KeepGoodRows:
    """Wraps a step. Where that would fail a good row, the row stays and gets a `problem`."""

    step: Step[Any]

    @property
    def label(self) -> str:
        return self.step.label

    def labels(self, item: Any) -> Columns:
        return self.step.labels(item)

    def compute(self, item: Any, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        problems = strings([""] * len(old[PROBLEM]))
        for batch in self.step.compute(item, old, watch):
            rows, new = batch.rows, batch.columns
            if batch.images is not None and (is_bad := new["status"] != OK).any():
                is_bad &= (old["status"][rows] == OK) & (old["name"][rows] == new["name"])
                problems[rows[is_bad]] = new["status"][is_bad]
                rest = Rows(batch.images, new)[np.flatnonzero(~is_bad)]
                batch = Batch(rows[~is_bad], rest.columns, rest.images)
            yield batch
        rows = np.flatnonzero(problems != old[PROBLEM])
        yield Batch(rows, {PROBLEM: problems[rows]})


def report_problems(problems: Mapping[str, str]) -> None:
    """Tell the user which files have kept their earlier result, given the reason for each."""
    if problems:
        log.warning(
            "%s can no longer be used, so the earlier result is kept:\n%s\nPut each back, or "
            "delete it and add --prune.",
            pluralize(len(problems), "file"),
            "\n".join(f"  {name}: {problems[name]}" for name in sorted(problems)[:_MOST_NAMED]),
        )
