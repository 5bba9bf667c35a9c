"""How far a run is, and how it ended."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

from daskfacesr.cluster import Cluster
from daskfacesr.console import log, log_lines, pluralize, show_progress
from daskfacesr.errors import SOME_FACES_FAILED
from daskfacesr.io.location import Location
from daskfacesr.store.receipts import Tally

_UNLIKE, _LITTLE_TRUST = 1.8, 0.5


@dataclass(frozen=True)
class Summary:
    """What `restore`, `hallucinate`, `ingest` and `export` return.

    After a dry run, `faces` and `seconds` are estimates of what is still to do.
    """

    output: str
    faces: int
    failed: int
    chunks_computed: int
    """The chunks that this run computed. The others were done already."""
    seconds: float
    """The time spent on those chunks, excluding start-up and fitting."""
    means: dict[str, float] = field(default_factory=dict)
    """The mean of each score, such as psnr or psnr_bicubic, over the faces that are ok."""
    faces_computed: int = 0
    """The faces that this run computed."""
    failures: list[list[str]] = field(default_factory=list)
    """Name and reason of the first few rows that failed."""
    bank_failed: int = 0
    """Files in a bank folder that could not be read."""
    vanished: int = 0
    """Rows that are kept although their source is no longer there."""
    unreadable: int = 0
    """Sub-folders and shards that could not be listed."""
    photos: int = 0
    """With `detect`: the photos searched."""
    photos_without_faces: int = 0
    export_failed: int = 0
    """With `export`: the rows, or the photos, that have no file."""
    kept: int = 0
    """Faces that needed nothing, and were left alone."""
    disk_bytes: int = 0
    """What the stores of `restore` take. After a dry run, an estimate of all that is to write."""
    stale: int = 0
    """Files that can no longer be read, whose earlier result is kept."""

    @property
    def exit_code(self) -> int:
        failures = self.failed, self.bank_failed, self.unreadable, self.stale, self.export_failed
        return SOME_FACES_FAILED if any(failures) else 0

    def log_problems(self, unit: str = "face") -> None:
        """Tell the user which rows failed, and how many have lost their source."""
        log_lines(describe_failures(self.failed, self.failures, unit))
        if self.vanished:
            rows = pluralize(self.vanished, "row")
            log.info("Kept %s whose source has vanished. --prune removes such rows.", rows)


def describe_faces(summary: Summary) -> str:
    """Say what became of all the faces, whichever run computed them."""
    faces = summary.faces - summary.failed  # a row that failed may be a file with no face at all
    text = f"{pluralize(faces, 'face')}: {faces - summary.kept:,} restored"
    if summary.kept:
        text += f", {summary.kept:,} left alone as sharp already"
    if earlier := min(faces, summary.faces - summary.faces_computed):
        text += f" ({earlier:,} done by earlier runs)"
    return text + f". {summary.failed:,} failed, as listed above" * bool(summary.failed)


def describe_scores(means: dict[str, float], method: str) -> list[str]:
    lines = []
    if "psnr" in means:
        gain = means["psnr"] - means["psnr_bicubic"]
        lines += [
            f"  {'':14} PSNR dB    SSIM",
            f"  {method:14} {means['psnr']:7.3f}  {means.get('ssim', nan):.4f}  ({gain:+.2f} dB)",
            f"  {'bicubic':14} {means['psnr_bicubic']:7.3f}  {means.get('ssim_bicubic', nan):.4f}",
        ]
    if "consistency" in means:
        levels = f"{means['consistency']:.2f} grey levels"
        lines.append(f"  Reduced again, results are {levels} from their inputs (RMS).")
    if means.get("trust", 1) < _LITTLE_TRUST:
        lines.append(
            f"These faces are unlike the bank's (mean trust {means['trust']:.2f}), so they come "
            "out close to bicubic. Align them like the bank, or use the ready model: leave out "
            "--bank and --model."
        )
    elif means.get("unlikeness", 0) > _UNLIKE:
        lines.append(
            f"Warning: these faces are unlike the bank's (mean unlikeness "
            f"{means['unlikeness']:.1f}, where the bank's own is 1)."
        )
    return lines


def describe_failures(failed: int, failures: list[list[str]], unit: str = "face") -> list[str]:
    if not failed:
        return []
    lines = [f"{pluralize(failed, unit)} failed:"]
    lines += [f"  {name}: {reason}" for name, reason in failures]
    if failed > len(failures):
        lines.append("  The others are in the status array, and in the metrics.csv of an export.")
    return lines


class Stage(NamedTuple):
    """One stage of a job, which has `total` faces or photos to write to `output`."""

    label: str
    output: Location
    total: int
    unit: str
    cluster: Cluster

    def track(self, done: Mapping[int, Tally], tallies: Iterable[tuple[int, Tally]]) -> Summary:
        """Show the progress of the chunks in `tallies`, here and on the dashboard, and sum up."""
        (label, output, total, unit, cluster), tally, new = self, Tally.of(done), {}
        cluster.scale_for(total - tally.faces)

        def read_gauges() -> dict[str, float]:
            counts = {"faces_total": total, "faces_done": tally.ok, "faces_failed": tally.failed}
            return counts | ({"mean_psnr": tally.means["psnr"]} if "psnr" in tally.means else {})

        began, gauges = time.monotonic(), cluster.publish_gauges(label, output.name, read_gauges)
        with gauges, show_progress(label, total, unit, tally.faces) as show:
            for index, each in tallies:
                new[index] = each
                tally += each
                show(tally.faces)
        seconds, tally = time.monotonic() - began, Tally.of({**done, **new})
        computed = [each.computed for each in new.values() if each.computed]
        counts = tally.faces, tally.failed, len(computed)
        return Summary(output.url, *counts, seconds, tally.means, sum(computed), tally.failures)
