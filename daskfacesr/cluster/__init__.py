"""Where a job's chunks run, with retries and stall detection. Only this package uses Dask."""

from daskfacesr.cluster.arrays import compute_array
from daskfacesr.cluster.run import Cluster, Crashed, driver_memory, explain_crash
from daskfacesr.cluster.watchdog import Stopwatch, show_life

__all__ = [
    "Cluster",
    "Crashed",
    "Stopwatch",
    "compute_array",
    "driver_memory",
    "explain_crash",
    "show_life",
]
