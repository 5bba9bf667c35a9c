"""The five jobs whose speed has a target. All of them run as commands, start-up included.

Where a job takes seconds, each side has the best of three runs, made in turn.
"""

from collections.abc import Iterator
from statistics import median

from benchmarks.material import probes, write_files, write_probes
from benchmarks.speed.bench import Bench, Row, Sections

_ROUNDS = 3


def zarr_to_zarr(bench: Bench, count: int) -> Iterator[Row]:
    write_probes(bench.folder / "in.zarr", count)
    costs = []
    for old in [False, True] * _ROUNDS:
        options = "--model", bench.fit(old=old), "--workers", 2
        costs.append(bench.job("hallucinate", "in.zarr", "out.zarr", *options, old=old, watch=True))
        bench.clear()
    ours, theirs = min(costs[::2]), min(costs[1::2])
    what = f"residue, zarr to zarr, {count:,} faces"
    yield Row(what, ours.seconds, "--before", theirs.seconds, least=0.8)
    yield Row("its largest process", ours.megabytes, "--before", theirs.megabytes, "MB")


def residue_files(bench: Bench, count: int) -> Iterator[Row]:
    yield from _beside_loop(bench, count, "residue", ["--model", bench.fit()], "Pillow", [], 2)


def ready_files(bench: Bench, count: int) -> Iterator[Row]:
    assert bench.peer
    peer = ["--peer", bench.peer]
    yield from _beside_loop(bench, count, "ready model", [], bench.peer.stem, peer, 2.5)


def small_job(bench: Bench, count: int) -> Iterator[Row]:
    write_files(bench.folder / "in", probes(count, colour=True))

    def run(old: bool) -> float:
        bench.clear()
        model = bench.fit(old=old)
        return bench.job("hallucinate", "in", "out.zarr", "--model", model, old=old).seconds

    ours, theirs = map(median, zip(*((run(False), run(True)) for _ in range(5)), strict=True))
    yield Row(f"residue, {count:,} files", ours, "--before", theirs, least=1 / 3)


def growth(bench: Bench, count: int) -> Iterator[Row]:
    faces, run = probes(count + 200), ("hallucinate", "in", "out.zarr", "--model", bench.fit())
    write_files(bench.folder / "in", faces[:count])
    first = bench.job(*run).seconds
    write_files(bench.folder / "in", faces[count:], count)
    ours = bench.job(*run).seconds
    yield Row(f"adding 200 files to {count:,}", ours, "the first run", first, least=6)


def _beside_loop(
    bench: Bench,
    count: int,
    model: str,
    options: list[object],
    loop: str,
    loop_options: list[object],
    least: float,
) -> Iterator[Row]:
    write_files(bench.folder / "in", probes(count, colour=True))
    loop_command = "-m", "benchmarks.loops", "in"
    commands = {
        "out": ["-m", "jobs.hallucinate", "in", "out.zarr", *options, "--export", "out"],
        "out-plain": [*loop_command, "out-plain", *loop_options],
    }
    if bench.tuned:
        commands["out-tuned"] = [*loop_command, "out-tuned", "--tuned", *loop_options]
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(_ROUNDS):
        bench.clear()
        best = {name: min(best[name], bench.python(*commands[name]).seconds) for name in best}

    def megabytes(folder: str) -> float:
        return sum(file.stat().st_size for file in (bench.folder / folder).glob("*.png")) / 1e6

    what, ours = f"{model}, {count:,} colour JPEGs to PNGs", best["out"]
    yield Row(what, ours, f"{loop}, two processes", best["out-plain"], least=least)
    yield Row("their size", megabytes("out"), "that loop's", megabytes("out-plain"), "MB")
    if bench.tuned:
        yield Row(what, ours, "the loop, tuned", best["out-tuned"])
        yield Row("their size", megabytes("out"), "that loop's", megabytes("out-tuned"), "MB")


SECTIONS: Sections = {
    "zarr": (zarr_to_zarr, 1_000_000),
    "files": (residue_files, 20_000),
    "ready": (ready_files, 10_000),
    "small": (small_job, 10),
    "growth": (growth, 200_000),
}
