"""What every section shares: a scratch folder, timed commands, and a row of the table."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
import zarr

from benchmarks.material import orl

ROOT = Path(__file__).parents[2]


class Row(NamedTuple):
    what: str
    ours: float
    baseline: str
    theirs: float
    unit: str = "s"
    least: float | None = None
    """The target, for the baseline over ours: 2 is twice as fast."""

    def cells(self) -> list[str]:
        ratio, verdict = self.theirs / self.ours, ""
        if self.least:
            verdict = f"{self.least:.2f} {'met' if ratio >= self.least else 'MISSED'}"
        ours, theirs = (f"{value:,.2f} {self.unit}" for value in (self.ours, self.theirs))
        return [self.what, ours, self.baseline, theirs, f"{ratio:.2f}", verdict]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak memory of the largest process, if that was watched."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    before: Path | None
    peer: Path | None
    tuned: bool

    def python(self, *arguments: object, old: bool = False, watch: bool = False) -> Cost:
        """Run Python in the scratch folder. With `old`, it imports the other checkout."""
        environment = os.environ | {"PYTHONPATH": str(self._copy_before() if old else ROOT)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # neither side may compile at each start
        log, peak = self.folder / "log", 0
        os.sync()  # so that it does not pay for earlier writes
        with log.open("w") as output:
            began = time.perf_counter()
            process = psutil.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self.folder,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            while watch and process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, *(member.memory_info().rss for member in family))
                time.sleep(0.25)
            if process.wait():
                raise SystemExit(log.read_text())
        return Cost(time.perf_counter() - began, peak / 1e6)

    def job(self, name: str, *arguments: object, old: bool = False, watch: bool = False) -> Cost:
        return self.python("-m", f"jobs.{name}", *arguments, old=old, watch=watch)

    def fit(self, *, old: bool = False) -> Path:
        """Return a `residue` model for 25x30 faces, fitted by the code that will use it."""
        if not (path := self.folder / f"{'old-' * old}model.zarr").exists():
            zarr.create_array(self.folder / "bank.zarr", data=orl("bank", 360), overwrite=True)
            self.job("fit", "bank.zarr", path, "--method", "residue", old=old)
        return path

    def clear(self) -> None:
        """Delete every output."""
        for path in self.folder.glob("out*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _copy_before(self) -> Path:
        """Copy the other checkout's packages, since Python may be unable to cache them there."""
        assert self.before
        if not (copy := self.folder / "before").exists():
            for package in "daskfacesr", "jobs":
                shutil.copytree(self.before / package, copy / package)
        return copy


Sections = dict[str, tuple[Callable[[Bench, int], Iterator[Row]], int]]
"""Each section's function, and the number of faces that it is usually given."""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
