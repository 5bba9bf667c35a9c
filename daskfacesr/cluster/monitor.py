"""What a job shows on Dask's own dashboard."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from distributed.metrics import context_meter
from prometheus_client import Gauge

from daskfacesr.cluster.connection import Cluster

_GAUGES = {
    "faces_total": "Faces in the job",
    "faces_done": "Faces finished without failing",
    "faces_failed": "Faces that have a reason in place of a result",
    "mean_psnr": "Mean PSNR in dB of the faces scored so far",
}


class Stopwatch:
    """Times a task's phases, for its receipt and for the fine performance metrics."""

    def __init__(self) -> None:
        self.started = time.time()
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        with context_meter.meter(phase) as timer:
            yield
        self.seconds[phase] = self.seconds.get(phase, 0.0) + timer.delta


@contextmanager
def publishing(
    cluster: Cluster, stage: str, output: str, values: Callable[[], dict[str, float]]
) -> Iterator[None]:
    """Keep the job's gauges on the scheduler's /metrics page current, to the second."""
    ended = threading.Event()

    def publish() -> None:
        cluster.tidy(lambda: cluster.client.run_on_scheduler(_set_gauges, stage, output, values()))

    def keep_publishing() -> None:
        while not ended.wait(1):
            publish()

    publish()
    threading.Thread(target=keep_publishing, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
    publish()


def _set_gauges(stage: str, output: str, values: dict[str, float]) -> None:
    for name, value in values.items():
        _gauge(name).labels(stage, output).set(value)


@cache
def _gauge(name: str) -> Gauge:
    return Gauge(f"daskfacesr_{name}", _GAUGES[name], ["stage", "output"])
