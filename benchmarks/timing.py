"""Measuring things side by side, and setting a figure against its target."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import pandas
from threadpoolctl import threadpool_info, threadpool_limits


def rates(
    work: Mapping[str, tuple[Callable[[], object], int]], rounds: int = 5
) -> dict[str, float]:
    """Items a second on one core: each one's median round, with the rounds interleaved."""
    found: dict[str, list[float]] = {name: [] for name in work}
    with threadpool_limits(1):
        for _ in range(rounds):
            for name, (function, items) in work.items():
                began = time.perf_counter()
                function()
                found[name].append(items / (time.perf_counter() - began))
    return {name: median(values) for name, values in found.items()}


def describe_machine() -> None:
    kernels = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, BLAS kernels {kernels}")


def show(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = pandas.DataFrame(map(list, rows), columns=list(headings))
    print(table.to_string(index=False), end="\n\n", flush=True)


def against(
    what: str, value: float, *, least: float | None = None, most: float | None = None
) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = " and ".join(
        f"{word} {bound:,g}"
        for word, bound in (("at least", least), ("at most", most))
        if bound is not None
    )
    print(f"{what}: {value:,.2f} (target {target}: {'met' if met else 'MISSED'})", flush=True)
