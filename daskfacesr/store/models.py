"""A model on disk: named arrays and plain attributes, never a pickle."""

from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, parse_size
from daskfacesr.io.location import Location
from daskfacesr.io.zarr_arrays import open_store
from daskfacesr.models.model import Model, Recipe
from daskfacesr.store import groups, migrations
from daskfacesr.store.arrays import COMPRESSED, CONFIG, metadata_of

_CHUNK_BYTES = 32 << 20


def write_model(model: Model, location: Location) -> None:
    """Save a model at a location that the caller has claimed."""
    identity = groups.clear(location, "model", list(model.arrays))
    members = {name: _write(location / name, values) for name, values in model.arrays.items()}
    attributes: groups.Attributes = {"settings": model.settings(), "digest": model.digest}
    attributes |= {"template": model.template, "bank_name": model.bank_name, "created": True}
    groups.write_metadata(location, identity | attributes, members)
    for name in (location / groups.BOOKKEEPING).children():
        if name.startswith(groups.CHECKPOINT):
            (location / groups.BOOKKEEPING / name).remove()


def read_model(location: Location) -> Model:
    """Load a model, and refuse it unless every array is as it was saved."""
    attributes = groups.require_store(location, "model")
    recipe = Recipe.from_settings(settings := attributes["settings"])
    damaged = Refused(f"The model {location} is damaged. Restore it, or delete it and fit again.")
    try:
        # zarr reads a missing chunk as zeros, which the checksum then tells.
        store = open_store(location, read_only=True)
        arrays = {
            name: np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...])
            for name in attributes["members"]
        }
    except (FileNotFoundError, ValueError, KeyError, TypeError, RuntimeError):
        raise damaged from None
    about = settings["bank"], attributes["template"], attributes.get("bank_name", "")
    model = Model(recipe, parse_size(settings["size"]), arrays, *about)
    if model.digest != attributes["digest"]:
        raise damaged
    if attributes.get("from_format_1") and settings["method"] == "net":
        return replace(model, arrays=migrations.upgrade_net(arrays), stored_digest=model.digest)
    return model


def _write(folder: Location, values: Array) -> dict[str, Any]:
    """Write an array, and return its metadata."""
    rows = np.atleast_1d(values)
    length = min(len(rows), _CHUNK_BYTES // max(1, rows[:1].nbytes))
    array = zarr.create_array(
        open_store(folder),
        data=values,
        chunks=tuple(max(1, side) for side in (length, *rows.shape[1:]))[: values.ndim],
        compressors=COMPRESSED,
        dimension_names=[f"{folder.name}_{axis}" for axis in range(values.ndim)],
        config=CONFIG,
        zarr_format=3,
    )
    return metadata_of(array)
