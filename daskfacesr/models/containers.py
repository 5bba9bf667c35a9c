"""Applying a function of NumPy batches to Dask arrays, xarray arrays and lists."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskfacesr.imaging.types import Faces


def apply_to_array(
    function: Callable[[Faces], Faces], shape_of: Callable[[Any], tuple[int, ...]], faces: Any
) -> Any:
    """Apply `function` to a NumPy, Dask or xarray batch, and return the same kind of array."""
    # They are recognised by their attributes, so that neither package has to be imported.
    if hasattr(faces, "dims"):
        kept = {name: at for name, at in faces.coords.items() if at.dims in ((), faces.dims[:1])}
        data = apply_to_array(function, shape_of, faces.data)
        return type(faces)(data, dims=faces.dims, coords=kept, name=faces.name)
    if not hasattr(faces, "map_blocks"):
        return function(np.asarray(faces))
    shape = shape_of(faces)
    whole = faces.rechunk(dict.fromkeys(range(1, faces.ndim), -1))
    return whole.map_blocks(
        function, chunks=(whole.chunks[0], *shape[1:]), meta=np.empty((0,) * faces.ndim, np.uint8)
    )


def apply_to_list(function: Callable[[Faces], Faces], images: Sequence[Any]) -> list[Faces]:
    """Apply `function` to images of any sizes, in one batch for each shape."""
    arrays = [np.asarray(image) for image in images]
    groups: dict[object, list[int]] = {}
    for row, image in enumerate(arrays):
        groups.setdefault((image.shape, image.dtype), []).append(row)
    done: dict[int, Faces] = {}
    for rows in groups.values():
        done.update(zip(rows, function(np.stack([arrays[row] for row in rows])), strict=True))
    return [done[row] for row in range(len(arrays))]
