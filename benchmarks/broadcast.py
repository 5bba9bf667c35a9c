"""What a large model's way to the workers, a late one included, costs the scheduler."""

import os
import tempfile
import threading
import time
import zlib
from pathlib import Path

import click
import numpy as np
import psutil
from distributed import Client

from benchmarks.timing import describe_machine
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
from tests.processes import Processes


@click.command()
@click.option("--megabytes", default=350, show_default=True)
@click.option("--workers", default=2, show_default=True, help="One more joins late.")
def main(megabytes: int, workers: int) -> None:
    describe_machine()
    model, ended = np.random.default_rng(0).bytes(megabytes * 10**6), threading.Event()
    waits, sizes, expected = [], [], zlib.crc32(model[::1000])

    def check(index: int, item: None) -> tuple[int, int]:
        time.sleep(0.2)
        return os.getpid(), zlib.crc32(model[::1000])

    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch)) as processes:
        scheduler = psutil.Process(processes.cluster(workers)[0].pid)
        with Client(processes.address, set_as_default=False) as client:

            def ping() -> None:
                while not ended.wait(0.02):
                    asked = time.monotonic()
                    client.nthreads()
                    waits.append(time.monotonic() - asked)
                    sizes.append(scheduler.memory_info().rss)

            (pinging := threading.Thread(target=ping, daemon=True)).start()
            with Cluster(RunOptions(scheduler=processes.address)) as cluster:
                began, seen = time.monotonic(), set[int]()
                for _, result in cluster.map("check", check, dict.fromkeys(range(2000))):
                    assert isinstance(result, tuple)
                    pid, checksum = result
                    assert checksum == expected
                    if not seen:
                        processes.worker()
                    seen.add(pid)
                    if len(seen) > workers:
                        break
            ended.set()
            pinging.join()
    print(
        f"{megabytes} MB reached {len(seen)} workers in {time.monotonic() - began:.1f} s. The "
        f"scheduler answered within {max(waits):.2f} s, and grew by "
        f"{(max(sizes) - sizes[0]) / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    main()
