"""Reading what a job wrote."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from daskfacesr.caching import cached_property
from daskfacesr.errors import reword_errors
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import LazyImages
from daskfacesr.models.model import Model
from daskfacesr.pipeline.choose_model import choose_model
from daskfacesr.sinks.sink import metrics_of
from daskfacesr.store.store import Store, find_store


class FinishedStore:
    """A finished result or face store."""

    def __init__(self, table: Store) -> None:
        self.table, self.images = table, LazyImages(table)
        self.settings: dict[str, Any] = dict(table.attributes["settings"])

    def __len__(self) -> int:
        return self.table.count

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A table of the columns of metrics.csv, with a row for each image, in the same order."""
        columns = metrics_of(self.table).items()
        return pd.DataFrame({n: v.tolist() if v.dtype.kind == "T" else v for n, v in columns})


@reword_errors()
def open(store: PathLike) -> FinishedStore:
    """Open a finished result or face store. An unfinished one is refused.

    Parameters
    ----------
    store
        Its path or URL.

    Returns
    -------
    FinishedStore
        `images[i]` is uint8 (H, W), (H, W, 3) or (H, W, 4), read when asked for. `metrics` is a
        pandas table with `name`, `subject`, `status` and the scores.

    Examples
    --------
    >>> _ = daskfacesr.hallucinate(small, "out.zarr")
    >>> result = daskfacesr.open("out.zarr")
    >>> result.images[0].shape, result.metrics["status"][0]
    ((56, 44), 'ok')
    """
    location = Location.parse(store)
    return FinishedStore(Store.open_finished(find_store(location) or location, "result", "faces"))


@reword_errors()
def load_model(
    path: Any = None,
    *,
    scale: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    strength: float | None = None,
    device: str | None = None,
) -> Model:
    """Return a model to call on arrays of faces: the ready model, a saved one, or your own.

    Parameters
    ----------
    path
        Whatever `hallucinate` takes as `model`, such as a store that `fit` saved, whose arrays
        are checked against its checksum. None or "ready" gives the ready model.
    scale
        How many times to enlarge, for the ready model or a function. The default is 4.
    parameters
        The model's settings, as `--set` gives them.
    strength
        From 0, which is plain enlargement, to 1, which is the model's whole result.
    device
        Where a network runs. The default is the processor.

    Examples
    --------
    >>> small.shape
    (8, 14, 11)
    >>> daskfacesr.load_model(scale=2)(small).shape
    (8, 28, 22)
    """
    return choose_model(path, scale, parameters, strength, device)
