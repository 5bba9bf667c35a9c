"""Where a job's chunks run, with retries and stall detection. Only this package uses Dask."""

from daskfacesr.cluster.arrays import computed as compute_array
from daskfacesr.cluster.connection import Cluster
from daskfacesr.cluster.machine import driver_memory
from daskfacesr.cluster.outcomes import Fatal as Crashed
from daskfacesr.cluster.outcomes import killed_workers as explain_crash
from daskfacesr.cluster.stopwatch import Stopwatch

__all__ = ["Cluster", "Crashed", "Stopwatch", "compute_array", "driver_memory", "explain_crash"]
