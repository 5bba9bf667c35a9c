"""A Dask worker preload that records work and causes the faults that files in a folder ask for."""

import os
import resource
import signal
import threading
import time
from functools import partialmethod
from pathlib import Path

from daskfacesr.cluster import Stopwatch
from daskfacesr.cluster.workers import BroadcastPlugin
from daskfacesr.pipeline.fill import Filler
from daskfacesr.pipeline.leave_one_out import HeldOutFolds
from daskfacesr.sinks import ExportFolder
from daskfacesr.sinks.write import FileWriter
from daskfacesr.store.store import ChunkWriter

HELD_FROM = 3
current = threading.local()


def dask_setup(worker):
    control = Path(os.environ["SABOTEUR"])
    unpack, put = BroadcastPlugin.unpack, HeldOutFolds.put
    sign, write = ChunkWriter.sign, ExportFolder.write

    def hold(index):
        while index >= HELD_FROM and (control / "hold").exists():
            with Stopwatch()("read"):  # slow, not stalled
                time.sleep(0.05)

    def sabotaged_run(job, run, index, item):
        current.index = index
        hold(index)
        if (control / f"poison-{index}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if index < HELD_FROM or not (control / "full").exists():
            return run(job, index, item)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            return run(job, index, item)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    def count_signature():
        (control / f"signed-{current.index}-{os.getpid()}-{time.time_ns()}").touch()

    def counted_sign(writer, *arguments):
        signed = sign(writer, *arguments)
        count_signature()
        return signed

    def counted_write(folder, name, *rest):
        write(folder, name, *rest)
        if name.endswith(".json"):  # the note that ends a task
            count_signature()

    def counted_put(folds, fold, **arrays):
        hold(fold)
        put(folds, fold, **arrays)
        (control / f"fitted-{fold}-{time.time_ns()}").touch()

    def recorded_unpack(plugin, content):
        with open(control / "parcels", "ab") as file:
            file.write(content)
        return unpack(plugin, content)

    for writer in Filler, FileWriter:
        writer.write = partialmethod(sabotaged_run, writer.write)
    ChunkWriter.sign, ExportFolder.write = counted_sign, counted_write
    BroadcastPlugin.unpack = recorded_unpack
    HeldOutFolds.put = counted_put
