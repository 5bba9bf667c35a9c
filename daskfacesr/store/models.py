"""A model on disk: named arrays and plain attributes, never a pickle."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.types import Array
from daskfacesr.io.location import Location
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.store import groups, migrations
from daskfacesr.store.arrays import DamagedChunk, encode_column, packed_metadata, read_column

_CHUNK_BYTES = 32 << 20


def write_model(model: Model, location: Location) -> None:
    """To a location that the caller has claimed."""
    identity = groups.clear(location, "model", list(model.arrays))
    members = {name: _write(location / name, values) for name, values in model.arrays.items()}
    attributes: groups.Attributes = {"settings": model.settings(), "digest": model.digest}
    attributes |= {"template": model.template, "bank_name": model.bank_name, "created": True}
    groups.write_metadata(location, identity | attributes, members)
    for name in (location / groups.BOOKKEEPING).children():
        if name.startswith(groups.CHECKPOINT):
            (location / groups.BOOKKEEPING / name).remove()


def read_model(location: Location) -> Model:
    """Checks that every array is as it was saved."""
    attributes = groups.require_store(location, "model")
    settings, template = attributes["settings"], attributes["template"]
    recipe = Recipe.from_settings(settings)
    damaged = Refused(f"The model {location} is damaged. Restore it, or delete it and fit again.")
    try:
        arrays = {name: _read(location / name) for name in attributes["members"]}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise damaged from None
    model = Model.from_settings(recipe, settings, arrays, template)
    if model.digest != attributes["digest"]:
        raise damaged
    if (upgraded := migrations.upgraded_arrays(attributes, arrays)) is not arrays:
        model = Model.from_settings(recipe, settings, upgraded, template)
        vars(model)["digest"] = attributes["digest"]  # the name that unfinished runs know it by
    vars(model)["bank_name"] = attributes.get("bank_name", "")  # a copy would lose its digest
    return model


def _write(folder: Location, values: Array) -> dict[str, Any]:
    """Returns the array's metadata."""
    rows = np.atleast_1d(values)
    length = max(1, min(len(rows), _CHUNK_BYTES // max(1, rows[:1].nbytes)))
    for file, part in _chunks(folder, values, length):
        padded = np.zeros((length, *part.shape[1:]), part.dtype)
        padded[: len(part)] = part
        file.write(encode_column(padded))
    axes = [f"{folder.name}_{axis}" for axis in range(values.ndim)]
    return packed_metadata(
        values.dtype.name, values.dtype.type().item(), values.shape, length, axes
    )


def _read(folder: Location) -> Array:
    metadata = json.loads((folder / "zarr.json").read())
    values = np.zeros(metadata["shape"], metadata["data_type"])
    length = (metadata["chunk_grid"]["configuration"]["chunk_shape"] or [1])[0]
    for file, part in _chunks(folder, values, length):
        with suppress(DamagedChunk):  # a chunk of zeros need not be stored; the digest tells a loss
            part[:] = read_column(file, values.dtype.name, part.size).reshape(part.shape)
    return values


def _chunks(folder: Location, values: Array, length: int) -> Iterator[tuple[Location, Array]]:
    rows = np.atleast_1d(values)
    for index, part in enumerate(spans(len(rows) if rows.size else 0, length)):
        key = ["c", str(index), *"0" * values.ndim][: 1 + values.ndim]
        yield folder / "/".join(key), rows[part]
