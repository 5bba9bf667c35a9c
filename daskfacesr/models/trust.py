"""Measure how like the bank's a face is, and use the bank only that far, in its own light.

A method that has learned where eyes are paints them there, on any picture. So its result is
blended with bicubic, and `trust` is its share.
"""

from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.resample import covering, levels, to_uint8
from daskfacesr.methods.method import Arrays, Restorer
from daskfacesr.methods.solvers.guards import measure_suitability, measure_texture
from daskfacesr.methods.solvers.linear import leading_components

_COMPONENTS = 16
_LIGHT_MARGIN = 0.15
"""How far outside the bank's range of light a face is left alone, as a share of that range."""
# The share of the bank's own faces that would not be trusted fully. Under a degradation that the
# user has named a method gains far more, and doubt costs more.
_DOUBTED, _DOUBTED_IF_NAMED = 0.12, 0.005
_LEAST_AGREEMENT_RAMP = 0.15
_UNLIKENESS_RAMP = (1.8, 2.4)
_CONTRAST_RAMP = (1.0, 3.0)
_ENOUGH_FACES = 34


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
    _, centred, details, _ = measure_texture(small)
    patterns, details = _normalise(centred)[0], _unit(details)
    # Far fewer components than faces, so that bank faces do not score much lower than new ones.
    parts = leading_components(patterns, min(_COMPONENTS, len(small) // 8))
    total = details.sum(axis=0)
    arrays = {
        "likeness_mean": parts.mean.astype(np.float32),
        "likeness_axes": parts.axes.astype(np.float32),
        "likeness_typical": np.ones(1, np.float32),
        "likeness_detail": _unit(total),
    }
    own = look(arrays, small, small)
    typical = np.array([max(np.median(own.unlikeness), 0.01)], np.float32)
    # Each face is set beside the mean of the others, as a new face would be.
    agreement = np.vecdot(details, _unit(total - details))
    own = own._replace(unlikeness=own.unlikeness / typical, agreement=agreement)
    return arrays | {"likeness_typical": typical}, own


def look(arrays: Arrays, faces: Faces, given: Faces) -> Look:
    """Measure grey faces of the small size. `given` are the same as they came, at any size."""
    size = Size.of(faces)
    mean_detail = arrays.get("likeness_detail", np.zeros(size.pixels, np.float32))
    # A face at a time, unlike one matrix product, is rounded alike in a batch of any size.
    axes = np.ascontiguousarray(arrays["likeness_axes"].T)

    def measure(batch: Faces, original: Faces) -> Array:
        brightness, centred, details, roughness = measure_texture(batch)
        if original.size < batch.size:  # a face that had to be enlarged is not blurred for that
            roughness = measure_texture(original)[-1]
        suitability = measure_suitability(arrays, roughness, details)
        offsets, contrast = _normalise(centred)
        agreement = np.vecdot(details, mean_detail) / np.sqrt(np.vecdot(details, details) + 1e-12)
        offsets -= arrays["likeness_mean"]
        scores = np.matvec(axes, offsets)
        left = np.sqrt(np.maximum(np.vecdot(offsets, offsets) - np.vecdot(scores, scores), 0))
        unlikeness = left / arrays["likeness_typical"]
        return np.stack([brightness, contrast, unlikeness, agreement, suitability], 1)

    return Look(*map_batches(measure, CACHED_PIXELS // (2 * size.pixels), faces, given).T.copy())


def _normalise(rows: Array) -> tuple[Array, Array]:
    """Divide centred rows by their contrast, in place. Return them and that contrast."""
    energy = np.vecdot(rows, rows)
    rows *= 1 / np.sqrt(energy + 1)[:, None]
    return rows, np.sqrt(energy / rows.shape[1])


def _unit(rows: Array) -> Array:
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-12)[..., None]


def fit_trust(own: Look, count: int, named: bool) -> Arrays:
    """Return the limits of trust, from how the bank's own faces look and how many it has."""
    full = np.quantile(own.agreement, _DOUBTED_IF_NAMED if named else _DOUBTED)
    least, typical, most = np.quantile([own.brightness, own.contrast], (0.01, 0.5, 0.99), axis=1)
    margin = _LIGHT_MARGIN * (most - least)
    arrays = {
        "trust_agreement": [full - max(0.7 * full, _LEAST_AGREEMENT_RAMP), full],
        # What a few faces teach is mostly those people, and two cannot show what is typical.
        "trust_most": [np.sqrt(np.clip((count - 2) / (_ENOUGH_FACES - 2), 0, 1))],
        "trust_light": np.transpose([least - margin, typical, most + margin]),
    }
    return {name: np.array(values, np.float32) for name, values in arrays.items()}


def trust_of(arrays: Arrays, seen: Look) -> Array:
    # Squared, because features that are half in place do more harm than good.
    placed = np.interp(seen.agreement, arrays["trust_agreement"], (0, 1)) ** 2
    alike = np.interp(seen.unlikeness, _UNLIKENESS_RAMP, (1, 0))
    visible = np.interp(seen.contrast, _CONTRAST_RAMP, (0, 1))
    return (placed * alike * visible * seen.suitability * arrays["trust_most"]).astype(np.float32)


def restore_guarded(
    arrays: Arrays, restorer: Restorer, faces: Faces, given: Faces, seen: Look, trust: Array
) -> Faces:
    """Relight the faces that need it, restore, undo the relighting and blend with bicubic.

    `faces` have the small size. `given` are the same as they came, which is what bicubic enlarges.
    """
    gain, offset = _find_relighting(arrays["trust_light"], faces, seen)
    relit, evened = (gain != 1) | (offset != 0), faces
    gain, offset, share = (values[:, None, None] for values in (gain, offset, trust))
    if relit.any():
        evened = faces.copy()
        evened[relit] = to_uint8(faces[relit] * gain[relit] + offset[relit])
    restored = restorer(evened)

    enlarge = covering(Size.of(given), Size.of(restored))
    changed = np.flatnonzero(relit | (trust < 1))
    for part in split_rows(len(changed), CACHED_PIXELS // enlarge.target.pixels):
        rows = changed[part]
        weight = share[rows] / gain[rows]
        # Enlarging keeps a constant, so the offset and the half that rounds go in while small.
        blend = enlarge(given[rows] * (1 - share[rows]) + (0.5 - weight * offset[rows]))
        blend += restored[rows] * weight
        restored[rows] = levels(blend)
    return restored


def _find_relighting(light: Array, faces: Faces, seen: Look) -> tuple[Array, Array]:
    """Return the gain and offset that give the bank's usual light to a face outside its range."""
    gain, offset = np.ones(len(faces), np.float32), np.zeros(len(faces), np.float32)
    own = np.stack([seen.brightness, seen.contrast])
    unusual = ((own < light[:, :1]) | (own > light[:, 2:])).any(axis=0)
    brightness, contrast = np.maximum(light[:, 1], 1)
    darkest, brightest = faces[unusual].min(axis=(1, 2)), faces[unusual].max(axis=(1, 2))
    # No further than keeps every pixel within 0 to 255: what is clipped cannot be given back.
    widest = 255 / np.maximum(brightest - darkest, 1)
    factor = np.minimum(contrast / np.maximum(own[1, unusual], 1), widest)
    shift = brightness - factor * own[0, unusual]
    gain[unusual], offset[unusual] = factor, shift.clip(-factor * darkest, 255 - factor * brightest)
    return gain, offset
