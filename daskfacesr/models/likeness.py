"""How a small face compares with the bank's, whatever the method."""

from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.batches import CACHED_PIXELS, map_batches
from daskfacesr.imaging.resample import laplacian
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.solvers.guards import measure_roughness, measure_suitability
from daskfacesr.methods.solvers.linear import flat, leading_components, row_means

_COMPONENTS = 16


class Look(NamedTuple):
    """What `look` measures, each as a float32 for each face."""

    brightness: Array
    contrast: Array
    """The standard deviation of its pixels."""
    unlikeness: Array
    """What the bank's main components leave unexplained; a typical bank face scores 1."""
    agreement: Array
    """The correlation of its fine detail with the mean face's: high if features are in place."""
    suitability: Array
    """From 1 down to 0 for a face that is too blurred or shifted for the method."""


def fit_likeness(small: Faces) -> tuple[Arrays, Look]:
    """Return the arrays that `look` needs, and how these faces themselves look."""
    patterns = _normalise(_centre(small)[0])[0]
    # Far fewer components than faces, so that bank faces do not score much lower than new ones.
    parts = leading_components(patterns, min(_COMPONENTS, len(small) // 8))
    details = _unit(laplacian(small))
    total = details.sum(axis=0)
    arrays = {
        "likeness_mean": parts.mean.astype(np.float32),
        "likeness_axes": parts.axes.astype(np.float32),
        "likeness_typical": np.ones(1, np.float32),
        "likeness_detail": _unit(total),
    }
    own = look(arrays, small)
    typical = np.array([max(np.median(own.unlikeness), 0.01)], np.float32)
    # Each face is set beside the mean of the others, as a new face would be.
    agreement = np.vecdot(details, _unit(total - details))
    return arrays | {"likeness_typical": typical}, own._replace(
        unlikeness=own.unlikeness / typical, agreement=agreement
    )


def look(arrays: Arrays, faces: Faces, given: Faces | None = None) -> Look:
    """Measure grey faces of the small size. `given` are the same as they came, at any size."""
    size = Size.of(faces)
    # A face that had to be enlarged is not held to be blurred for that.
    sharpest = given if given is not None and given.size < faces.size else faces
    mean_detail = arrays.get("likeness_detail", np.zeros(size.pixels, np.float32))
    # A face at a time, unlike one matrix product, is rounded alike in a batch of any size.
    axes = np.ascontiguousarray(arrays["likeness_axes"].T)

    def measure(batch: Faces, sharp: Faces) -> Array:
        (centred, brightness), details = _centre(batch), laplacian(batch)
        if sharpest is faces:
            roughness = measure_roughness(centred, details)
        else:
            roughness = measure_roughness(_centre(sharp)[0], laplacian(sharp))
        suitability = measure_suitability(arrays, roughness, details)
        offsets, contrast = _normalise(centred)
        agreement = np.vecdot(details, mean_detail) / np.sqrt(np.vecdot(details, details) + 1e-12)
        offsets -= arrays["likeness_mean"]
        scores = np.matvec(axes, offsets)
        left = np.sqrt(np.maximum(np.vecdot(offsets, offsets) - np.vecdot(scores, scores), 0))
        unlikeness = left / arrays["likeness_typical"]
        return np.stack([brightness, contrast, unlikeness, agreement, suitability], 1)

    return Look(*map_batches(measure, CACHED_PIXELS // (4 * size.pixels), faces, sharpest).T.copy())


def _centre(faces: Faces) -> tuple[Array, Array]:
    """Return each face as a row less its brightness, and that brightness."""
    rows = flat(faces, np.float32)
    brightness = row_means(rows)
    rows -= brightness[:, None]
    return rows, brightness


def _normalise(rows: Array) -> tuple[Array, Array]:
    """Divide centred rows by their contrast, in place. Return them and that contrast."""
    energy = np.vecdot(rows, rows)
    rows *= 1 / np.sqrt(energy + 1)[:, None]
    return rows, np.sqrt(energy / rows.shape[1])


def _unit(rows: Array) -> Array:
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-12)[..., None]
