"""Dask arrays as a job's input: computing a slice of one, and sending a slice to a worker."""

import io
import sys
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
from dask.core import flatten
from numpy.typing import NDArray

from daskfacesr.cluster.watchdog import pause_watchdog


def compute_array(array: Any) -> NDArray[Any]:
    """Return the values of a NumPy or Dask array, in a task or in the driver."""
    if not _is_dask_array(array):
        return np.asarray(array)
    if client := _find_holding_client(array):
        with pause_watchdog():
            return np.asarray(array.compute(scheduler=client))
    # Not on the default client: a task that waits for other tasks can starve its cluster.
    return np.asarray(array.compute(scheduler="synchronous"))


def pack(value: object, names: Mapping[int, str] | None = None) -> bytes:
    """Pickle `value`, giving each Dask array in it only the part of its graph that it needs.

    An object whose `id` is in `names` is left out. That name is its persistent ID.
    """
    pickler = _Pickler(buffer := io.BytesIO(), protocol=5)
    if names:
        pickler.persistent_id = lambda part: names.get(id(part))
    pickler.dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if not _is_dask_array(value):
            return super().reducer_override(value)
        if _find_holding_client(value):
            # Its cluster need not be the one that runs the job, so the driver fetches it.
            return np.asarray, (compute_array(value),)
        graph = value.dask.cull(set(flatten(value.__dask_keys__())))
        return type(value), (dict(graph), value.name, value.chunks, value.dtype)


def _is_dask_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array.core"), "Array", ()))


def _find_holding_client(array: Any) -> Any:
    """Return the client of the cluster in whose memory the array was persisted, or None."""
    from distributed import futures_of

    return next((future.client for future in futures_of(array)), None)
