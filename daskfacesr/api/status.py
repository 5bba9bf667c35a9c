"""A store's progress and health, from the store alone."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from daskfacesr.console import format_rate, pluralize, show_progress
from daskfacesr.errors import SOME_FACES_FAILED, RunFailed, reword_errors
from daskfacesr.io.location import Location, PathLike
from daskfacesr.pipeline.leave_one_out import HeldOutFolds
from daskfacesr.pipeline.summary import describe_failures, describe_scores
from daskfacesr.store import groups
from daskfacesr.store.arrays import DamagedChunk
from daskfacesr.store.groups import RESTORED_FACES
from daskfacesr.store.models import read_model
from daskfacesr.store.receipts import Receipt, Tally
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import Store


@dataclass(frozen=True)
class Status:
    """How far a store is, and whether it is sound. `status` returns one."""

    store: str
    kind: str
    finished: bool
    settings: dict[str, Any]
    faces: int = 0
    faces_done: int = 0
    """The rows in finished chunks, including those that failed."""
    faces_failed: int = 0
    chunks: int = 0
    chunks_done: int = 0
    folds_done: int = 0
    damaged_chunks: tuple[int, ...] = ()
    faces_per_second: float | None = None
    """The rate of the latest run that wrote a chunk."""
    last_written: float | None = None
    means: dict[str, float] | None = None
    failures: list[list[str]] | None = None
    stage: "Status | None" = None
    """The unfinished side store of an earlier stage of the job, such as detecting faces."""

    @property
    def exit_code(self) -> int:
        if not self.finished:
            return RunFailed.exit_code
        return SOME_FACES_FAILED if self.faces_failed else 0

    def lines(self) -> list[str]:
        """Return the text that the command prints."""
        lines = self._describe_store()
        if self.stage:
            doing = "finding faces" if self.stage.kind == "photos" else "reading files"
            lines += [f"Its job has got as far as {doing}:", *self.stage._describe_store()]
        if not self.finished:
            lines.append("Unless it is still running, the command that wrote it will finish it.")
        return lines

    def _describe_store(self) -> list[str]:
        if not self.settings and not self.chunks:
            return [f"{self.store}: unfinished, with nothing in it yet."]
        lines = [f"{self.store}: {self.kind} store, {'' if self.finished else 'un'}finished."]
        if self.kind == "model":
            return [*lines, *(f"  {key}: {value}" for key, value in self.settings.items())]
        unit = "photo" if self.kind == "photos" else "face"
        faces, chunks = pluralize(self.faces, unit), pluralize(self.chunks, "chunk")
        lines.append(f"  {self.faces_done:,} of {faces}, {self.chunks_done:,} of {chunks}.")
        if self.folds_done:
            lines.append(f"  {pluralize(self.folds_done, 'fold')} fitted.")
        if self.faces_per_second and self.last_written:
            when = datetime.fromtimestamp(self.last_written).astimezone()
            left = timedelta(seconds=round((self.faces - self.faces_done) / self.faces_per_second))
            line = f"  {format_rate(self.faces_per_second)} {unit}s a second"
            line += f"; last chunk at {when:%Y-%m-%d %H:%M:%S %Z}"
            lines.append(line + ("." if self.finished else f"; {left} left at that rate."))
        lines += describe_scores(self.means or {}, self.settings.get("method", ""))
        lines += describe_failures(self.faces_failed, self.failures or [])
        if damaged := self.damaged_chunks:
            listed = ", ".join(map(str, damaged[:20])) + (", ..." if len(damaged) > 20 else "")
            lines.append(f"{pluralize(len(damaged), 'damaged chunk')}: {listed}.")
        return lines


@reword_errors()
def status(store: PathLike, *, verify: bool = False) -> Status:
    """Say how far a store is, from the store alone.

    Parameters
    ----------
    store
        A face store, a result or a model: finished, unfinished, or not begun by its job yet.
        The folder that `restore` writes will do too.
    verify
        Check every byte, and mark the damaged chunks for the next run to redo.

    Examples
    --------
    >>> _ = daskfacesr.hallucinate(small, "out.zarr")
    >>> found = daskfacesr.status("out.zarr", verify=True)
    >>> found.finished, found.faces_done
    (True, 8)
    """
    location = Location.parse(store)
    if (inner := location / RESTORED_FACES).exists() or inner.beside("photos").exists():
        location = inner  # a folder that `restore` writes
    attributes = groups.read_attributes(location)
    beside = [location.beside(role) for role in ("photos", "input", "bank")]
    sides = {side: root for side in beside if (root := groups.read_attributes(side))}
    unfinished = (side for side, root in sides.items() if root["created"] and not root["summary"])
    stage = next((_read_status(side, verify=False) for side in unfinished), None)
    # A job claims its output first, and creates it only when the earlier stages are done.
    if attributes:
        is_awaited = not attributes["created"]
    else:
        inside = set(location.children())
        is_awaited = bool(sides or inside) and inside <= {groups.BOOKKEEPING}
    if is_awaited:
        return Status(location.url, (attributes or {}).get("kind", "new"), False, {}, stage=stage)
    found = _read_status(location, verify)
    return replace(found, finished=found.finished and not stage, stage=stage)


def _read_status(location: Location, verify: bool) -> Status:
    attributes = groups.require_store(location, "faces", "result", "photos", "model")
    if attributes["kind"] == "model":
        return Status(location.url, "model", True, read_model(location).settings())
    table = Store(location, attributes)
    signed = {index: r for index, r in table.book.all().items() if index in table.chunks}
    receipts = _verify(table) if verify else table.receipts
    damaged = sorted(signed.keys() - receipts.keys())
    if verify and damaged:
        with groups.claim(location, attributes["kind"]):
            Staging(location).finish()
            now = Store.open(location, attributes["kind"])
            # A run may have rewritten some of them meanwhile.
            if still := [index for index in damaged if now.book.get(index) == signed[index]]:
                now.reopen().book.discard(still)
    receipts = {index: r for index, r in receipts.items() if table.is_done(index)}
    tally = Tally.of(receipts)
    latest = max(receipts.values(), key=lambda receipt: receipt.finished, default=None)
    run = [receipt for receipt in receipts.values() if latest and receipt.run_id == latest.run_id]
    seconds = latest.finished - min(receipt.started for receipt in run) if latest else 0
    return Status(
        store=location.url,
        kind=attributes["kind"],
        finished=table.is_finished and not damaged,
        settings=attributes["settings"],
        faces=table.count,
        faces_done=tally.faces,
        faces_failed=tally.failed,
        chunks=len(table.chunks),
        chunks_done=len(receipts),
        folds_done=len(HeldOutFolds(table).folder.children()),
        damaged_chunks=tuple(damaged),
        faces_per_second=sum(r.computed or r.faces for r in run) / seconds if seconds > 0 else None,
        last_written=latest.finished if latest else None,
        means=tally.means,
        failures=tally.failures,
    )


def _verify(table: Store) -> dict[int, Receipt]:
    """Decode every chunk, and return the receipts of those that are intact."""
    intact, receipts = {}, table.receipts

    def decode(index: int) -> None:
        with suppress(DamagedChunk):
            table.chunk(receipts[index])
            intact[index] = receipts[index]

    progress = show_progress("verify", len(receipts), "chunks")
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress as show:
        for done, _ in enumerate(pool.map(decode, receipts), 1):
            show(done)
    return intact
