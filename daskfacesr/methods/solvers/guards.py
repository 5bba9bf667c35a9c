"""Keep one linear map from harming faces that are sharpened, blurred or shifted.

The map cannot tell them from clean ones. So a rough face is softened before it is restored, and a
blurred or shifted one is given less of the bank's detail.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from PIL import Image, ImageFilter

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches, pick_evenly
from daskfacesr.imaging.resample import bicubic, cover, laplacian
from daskfacesr.methods.method import Arrays, Pairs, Restorer
from daskfacesr.methods.solvers.linear import flat

_MOST, _SOFTENING_EXAMPLES = 0.2, 1024
_SPARED = 0.01
"""Taken off every share: most real input is clean, and should not pay for the rest."""
_MARGIN = 0.015
"""Input is softened this much more than the bank was, as a wide unsharp mask hardly shows."""
_BLURS, _FACES_A_BLUR = (0, 0.25, 0.5, 0.75, 1), 64
"""Gaussian sigmas, in small pixels."""
_RAMP_ENDS = np.arange(0, 1, 0.05)
_SAFE_GAIN = 0.3
"""In dB. More than zero, because the map does better on the bank than on new faces."""
_DOUBT_COST = 0.5
"""In dB, for doubting sharp faces at all: blending them with bicubic takes time."""
_OFF_CENTRE, _CENTRING_RAMP = 0.04, 0.2
"""In each direction, the share of the bank's faces that are doubted, and how fast trust falls."""


def measure_texture(faces: Faces) -> tuple[Array, Array, Array, Array]:
    """Return each face's brightness, and as rows its pixels less that, its Laplacian and roughness.

    The roughness is how the energy falls with the first and the second derivative, and a one.
    """
    centred, details = flat(faces, np.float32), laplacian(faces)
    brightness = np.vecdot(centred, np.ones_like(centred[0])) / centred.shape[1]  # `mean` is slow
    centred -= brightness[:, None]
    pairs = (centred, centred), (centred, details), (details, details)
    level, slope, bend = (np.log1p(np.vecdot(*pair)) for pair in pairs)
    roughness = np.column_stack([slope - level, bend - slope, np.ones_like(level)])
    return brightness, centred, details, roughness


def fit_softening(pairs: Pairs) -> tuple[Array, Pairs]:
    """Return the softening that these pairs call for, and the softened pairs.

    It predicts, from a face's roughness, the share of its Laplacian that parts it from a clean one.
    """
    small, large = pairs.small[:_SOFTENING_EXAMPLES], pairs.large[:_SOFTENING_EXAMPLES]
    excess = flat(small, np.float32) - flat(cover(large, pairs.small_size), np.float32)
    *_, details, roughness = measure_texture(small)
    shares = np.vecdot(excess, details) / (np.vecdot(details, details) + 1)
    weights = np.linalg.lstsq(roughness.astype(np.float64), shares - _SPARED)[0].astype(np.float32)
    softened = replace(pairs, known_small=soften(weights, pairs.small))
    return weights + np.array([0, 0, _MARGIN], np.float32), softened


def soften(weights: Array, faces: Faces) -> Faces:
    """Take a share of its Laplacian off each face. One that seems too smooth is left alone."""

    def soften_batch(batch: Faces) -> Faces:
        *_, details, roughness = measure_texture(batch)
        details *= -np.vecdot(roughness, weights).clip(0, _MOST)[:, None]
        details += batch.reshape(details.shape)
        # A mean of a pixel and its neighbours needs no clipping.
        return np.rint(details, out=details).astype(np.uint8).reshape(batch.shape)

    return map_batches(soften_batch, CACHED_PIXELS // (2 * Size.of(faces).pixels), faces)


def fit_sharpness(pairs: Pairs, restore: Restorer) -> Array:
    """Predict, from a face's roughness, 1 or more if it is sharp and 0 or less if it is blurred.

    Bank faces are blurred at full size, and a regression estimates by how much. Trust falls along
    the ramp of that estimate which costs sharp faces least and lets no blur lose to bicubic.
    """
    faces = [Image.fromarray(face) for face in pairs.large[pick_evenly(len(pairs), _FACES_A_BLUR)]]
    filters = [ImageFilter.GaussianBlur(sigma * pairs.scale) for sigma in _BLURS]
    large = np.stack([np.asarray(face.filter(blur)) for blur in filters for face in faces])
    small = pairs.degradation(large)
    roughness = measure_texture(small)[-1].astype(np.float64)
    sigma = np.linalg.lstsq(roughness, np.repeat(_BLURS, len(faces)))[0]
    ramps = np.array(list(combinations(_RAMP_ENDS, 2)))
    if pairs.degradation.is_noisy:  # clean input has most to lose
        small = np.concatenate([small, cover(large, pairs.small_size)])
        large, roughness = np.concatenate([large, large]), measure_texture(small)[-1]
    else:  # the user has said how faces are reduced, so doubt only those softer than the bank's
        ramps += (measure_texture(pairs.small)[-1] @ sigma).max() + _RAMP_ENDS[1]

    plain = flat(bicubic(pairs.small_size, pairs.large_size)(small), np.float32)
    missed, added = flat(large, np.float32) - plain, flat(restore(small), np.float32) - plain
    sharp, soft = ramps.T[..., None]
    share = ((soft - roughness @ sigma) / (soft - sharp)).clip(0, 1)
    before = np.vecdot(missed, missed) + plain.shape[1] / 12  # with the error of rounding
    after = before - 2 * share * np.vecdot(missed, added) + share**2 * np.vecdot(added, added)
    gains = 10 * np.log10(before / after).reshape(len(ramps), -1, len(_BLURS), len(faces)).mean(3)
    merit = (gains[..., 0] + np.minimum(gains, _SAFE_GAIN).sum(axis=2) / 2).sum(axis=1)
    if pairs.scale < 8:  # at 8, an early start matters more than the time
        merit -= _DOUBT_COST * (share < 1).reshape(*gains.shape, -1)[:, -1, 0].mean(axis=1)
    sharp, soft = ramps[merit.argmax()]
    return (([0, 0, soft] - sigma) / (soft - sharp)).astype(np.float32)


def fit_centring(small: Faces) -> Arrays:
    """Return templates that tell a face in place from one moved up, down, left or right."""
    details = laplacian(small)
    mean = details.mean(axis=0).reshape(Size.of(small))
    padded = np.pad(mean / (np.linalg.norm(mean) + 1e-6), 1)
    moved = padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]
    templates = (padded[1:-1, 1:-1] - moved).reshape(4, -1)
    usual = np.quantile(_correlate(templates, details), _OFF_CENTRE, axis=0)
    return {"trust_templates": templates, "trust_centred": usual.astype(np.float32)}


def measure_suitability(arrays: Arrays, roughness: Array, details: Array) -> Array:
    """Return each face's share of the bank's detail, from 0 to 1, under the guards in `arrays`.

    `details` has each face's Laplacian as a row.
    """
    share = np.ones(len(details), np.float32)
    if "trust_sharpness" in arrays:
        share *= np.vecdot(roughness, arrays["trust_sharpness"]).clip(0, 1)
    if "trust_templates" in arrays:
        margins = _correlate(arrays["trust_templates"], details) - arrays["trust_centred"]
        share *= (1 + margins.min(axis=1) / _CENTRING_RAMP).clip(0, 1)
    return share


def _correlate(templates: Array, details: Array) -> Array:
    return np.matvec(templates, details) / (np.linalg.norm(details, axis=1)[:, None] + 1e-6)
