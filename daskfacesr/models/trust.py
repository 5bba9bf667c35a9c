"""Using the bank only as far as a face is like it, and in the bank's own light.

A method that has learned where eyes are paints them there, on any picture. So its result is
blended with bicubic, and `trust` is its share.
"""

import numpy as np

from daskfacesr.imaging.batches import CACHED_PIXELS, split_rows
from daskfacesr.imaging.resample import covering, levels, to_uint8
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.methods.method import Arrays, Restorer
from daskfacesr.models.likeness import Look

_LIGHT_MARGIN = 0.15
"""How far outside the bank's range of light a face is left alone, as a share of that range."""
# The share of the bank's own faces that would not be trusted fully. Under a degradation that the
# user has named a method gains far more, and doubt costs more.
_DOUBTED, _DOUBTED_IF_NAMED = 0.12, 0.005
_LEAST_AGREEMENT_RAMP = 0.15
_UNLIKENESS_RAMP = (1.8, 2.4)
_CONTRAST_RAMP = (1.0, 3.0)
_ENOUGH_FACES = 34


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
    factor = np.minimum(
        contrast / np.maximum(own[1, unusual], 1), 255 / np.maximum(brightest - darkest, 1)
    )
    shift = brightness - factor * own[0, unusual]
    gain[unusual], offset[unusual] = factor, shift.clip(-factor * darkest, 255 - factor * brightest)
    return gain, offset
