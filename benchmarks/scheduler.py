"""What a chunk costs the scheduler and the driver, and a file the driver's memory."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import zarr
from distributed import Client
from PIL import Image

import daskfacesr
from benchmarks.timing import against, describe_machine
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
from tests.processes import ROOT, Processes

CHUNKS, FILES = (1_000, 10_000), (1_000, 3_000)
FACE = np.arange(1, 17, dtype=np.uint8).reshape(4, 4)
IDLE_SECONDS = 10
# The chunks do next to no work, so one process can hold more workers than the machine has cores.
WORKERS = """
import asyncio, sys
from distributed import Worker
async def main(address, count):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    await asyncio.gather(*(Worker(address, nthreads=1, **loopback) for _ in range(int(count))))
    await asyncio.Event().wait()
asyncio.run(main(*sys.argv[1:]))
"""


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def costs(scheduler: psutil.Process, chunks: int, job: Callable[[], object]) -> list[float]:
    """The scheduler's and the driver's CPU milliseconds for each chunk."""
    before, drivers = cpu_seconds(scheduler), time.process_time()
    job()
    spent = cpu_seconds(scheduler) - before, time.process_time() - drivers
    return [1e3 * seconds / chunks for seconds in spent]


def hand_out(chunks: int, client: Client) -> None:
    """Orders and receipts of the usual size, with no work between them."""
    with Cluster(RunOptions(client=client)) as cluster:
        items = dict.fromkeys(range(chunks), bytes(1000))
        cluster.map_all("nothing", lambda index, item: bytes(600), items)


def drivers_peak(folder: Path, files: int, **job: Any) -> int:
    """Bytes, for a job from files to files."""
    (source := folder / f"{files}-files").mkdir()
    Image.fromarray(FACE).save(first := source / "first.png")
    for number in range(1, files):
        (source / f"person-{number:012}.png").hardlink_to(first)
    tracemalloc.start()
    daskfacesr.hallucinate(source, f"{source}.zarr", export=f"{source}-restored", **job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@click.command()
@click.option("--workers", default=10, show_default=True)
def main(workers: int) -> None:
    describe_machine()
    bank = np.random.default_rng(0).integers(256, size=(4, 16, 16), dtype=np.uint8)
    model = daskfacesr.fit(bank, method="bicubic")
    with tempfile.TemporaryDirectory() as scratch, Processes(folder := Path(scratch)) as processes:
        processes.environment["DASK_CONFIG"] = str(ROOT / "deploy/dask.yaml")
        scheduler = psutil.Process(processes.scheduler().pid)
        processes.python("-c", WORKERS, processes.address, workers)
        with Client(processes.address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=300)
            before = cpu_seconds(scheduler)
            time.sleep(IDLE_SECONDS)
            idle = 1e3 * (cpu_seconds(scheduler) - before) / IDLE_SECONDS
            print(f"With {workers} idle workers, the scheduler works {idle:.0f} ms a second.")

            def report(what: str, chunks: int, job: Callable[[], object]) -> float:
                began = time.monotonic()
                own, driver = costs(scheduler, chunks, job)
                own -= idle * (time.monotonic() - began) / chunks
                print(
                    f"{chunks:,} chunks, {what}: scheduler {own:.2f} ms a chunk and "
                    f"{scheduler.memory_info().rss / 1e6:.0f} MB; driver {driver:.2f} ms a chunk",
                    flush=True,
                )
                return own

            hand_out(workers, client)  # for the imports
            few, many = (report("empty", n, partial(hand_out, n, client)) for n in CHUNKS)
            against("the scheduler's cost of a chunk, 10,000 / 1,000", many / few, most=1.5)

            job: dict[str, Any] = {"model": model, "client": client}
            drivers_peak(folder, 2, **job)  # for the imports
            small, large = (drivers_peak(folder, files, **job) for files in FILES)
            print(f"A file costs the driver {(large - small) / (FILES[1] - FILES[0]):,.0f} bytes.")
            faces, source = FACE[None].repeat(CHUNKS[0], axis=0), folder / "in.zarr"
            zarr.create_array(source, data=faces, chunks=(1, *FACE.shape))
            whole = partial(daskfacesr.hallucinate, source, folder / "out", chunk_size=1, **job)
            report("a whole job", CHUNKS[0], whole)


if __name__ == "__main__":
    main()
