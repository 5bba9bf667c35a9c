"""A Dask worker preload that records work and causes the faults that files in a folder ask for."""

import os
import resource
import signal
import time
from pathlib import Path

from daskfacesr.cluster.broadcast import Parcel
from daskfacesr.stages.chunks import ChunkJob
from daskfacesr.storage.held_out import HeldOutFolds

HELD_FROM = 3


def dask_setup(worker):
    control = Path(os.environ["SABOTEUR"])
    run, sign, setup = ChunkJob.run, ChunkJob.sign, Parcel.setup
    put = HeldOutFolds.put

    def hold(index):
        while index >= HELD_FROM and (control / "hold").exists():
            time.sleep(0.02)

    def sabotaged_run(job, index, item):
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

    def counted_sign(job, index, *arguments, **details):
        receipt = sign(job, index, *arguments, **details)
        (control / f"signed-{index}-{os.getpid()}-{time.time_ns()}").touch()
        return receipt

    def counted_put(folds, fold, **arrays):
        hold(fold)
        put(folds, fold, **arrays)
        (control / f"fitted-{fold}-{time.time_ns()}").touch()

    def recorded_setup(parcel, worker):
        with open(control / "parcels", "ab") as file:
            file.write(parcel.content)
        setup(parcel, worker)

    ChunkJob.run, ChunkJob.sign, Parcel.setup = sabotaged_run, counted_sign, recorded_setup
    HeldOutFolds.put = counted_put
