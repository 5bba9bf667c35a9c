"""Recognise a face that was saved again, with loss, mirrored or not.

Lossy coding moves every part of a picture a little. Another photo from the same sitting moves
some part, such as the mouth, a lot. So thumbnails are compared by their largest difference.

Models carry their bank's signatures, and should not carry its pictures. So a thumbnail is
scrambled, and only the remainder of each number is kept. That still gives the difference between
two thumbnails where it is small, and noise where it is not.
"""

import hashlib
from functools import cache

import numpy as np
import scipy

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.resample import bicubic, to_uint8

_SIDE, _WAVES = 16, 4
_HALF = _SIDE**2 // 2
# A signature's bytes: the outline, the thumbnail's spread, the face's grain, and the remainders.
_SPREAD, _GRAIN, _REMAINDERS = _WAVES**2, _WAVES**2 + 1, _WAVES**2 + 2
SIGNATURE_BYTES = _REMAINDERS + 2 * _HALF
_STEPS_A_LEVEL = 8
"""So that a byte wraps round every 32 grey levels."""
_WRAPPED = 7.0
"""An RMS difference above this has wrapped round. Unrelated remainders give 9.2."""

# In standard deviations of the thumbnail. The closest two photos of the London, FEI and ORL
# collections are 0.42 apart; a 100x120 face moves by 0.15 at JPEG quality 20, and by 0.5 at 5.
_CLOSE = 0.31
# Only very coarse coding moves a face so far, and it also wipes out the grain. So a face with
# less than this share of the other's grain may be further from it.
_RUINED, _ALLOWED_PER_RUIN = 0.7, 0.5

_SEARCH_RADIUS, _CANDIDATES = 4.2, 8


def signatures(grey: Faces) -> Array:
    """Return a row of SIGNATURE_BYTES bytes for each of (N, H, W) faces."""
    size = Size.of(grey)

    def sign(batch: Faces) -> Array:
        thumbnails = bicubic(size, Size(_SIDE, _SIDE))(batch).astype(np.float64)
        twists = np.diff(np.diff(batch.astype(np.int16), axis=1), axis=2)
        grain = np.count_nonzero(np.abs(twists) > 1, axis=(1, 2)) * 255 // size.pixels
        outline, spread = _measure_outline(thumbnails), thumbnails.std(axis=(1, 2))
        scrambled = thumbnails.reshape(len(batch), -1) @ _make_scrambler() * _STEPS_A_LEVEL
        remainders = np.rint(scrambled).astype(int).astype(np.uint8)
        return np.column_stack([to_uint8(np.column_stack([outline, spread, grain])), remainders])

    if not len(grey):
        return np.empty((0, SIGNATURE_BYTES), np.uint8)
    return map_batches(sign, CACHED_PIXELS // size.pixels, grey)


def copied(signatures: Array, bank_signatures: Array) -> Array:
    """Return a mask of the faces that are in the bank, as they are or saved again."""
    mask = np.zeros(len(signatures), bool)
    mask[_find_matches(signatures, bank_signatures)[0]] = True
    return mask


def number_photos(signatures: Array) -> Array:
    """Return a number for each face, which it shares with its copies and no others."""
    photo = np.arange(len(signatures))
    # A face is set beside its nearest few only, which can leave a much-copied photo in several
    # groups. So one face of each group goes round again.
    while True:
        group = join_linked(len(signatures), _find_matches(signatures, signatures))
        firsts = np.unique(group, return_index=True)[1]
        if len(firsts) == len(signatures):
            return photo
        photo, signatures = group[photo], signatures[firsts]


def join_linked(count: int, links: tuple[Array, Array]) -> Array:
    """Number `count` things by their first appearance, where linked ones share a number."""
    graph = scipy.sparse.coo_array((np.ones(len(links[0])), links), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _find_matches(signatures: Array, bank: Array) -> tuple[Array, Array]:
    """Return the rows of each pair that is one photo, found without setting all against all."""
    if not len(signatures) or not len(bank):
        return np.empty(0, int), np.empty(0, int)
    tree = scipy.spatial.KDTree(bank[:, :_SPREAD], leafsize=32)
    found = []
    for block in split_rows(len(signatures), 1024):
        batch = signatures[block]
        _, near = tree.query(batch[:, :_SPREAD], _CANDIDATES, distance_upper_bound=_SEARCH_RADIUS)
        rows, rank = np.nonzero(near < len(bank))
        same = _is_same(batch[rows], bank[near[rows, rank]])
        found.append(np.stack([block.start + rows, near[rows, rank]])[:, same])
    rows, bank_rows = np.concatenate(found, axis=1)
    return rows, bank_rows


def _measure_outline(thumbnails: Array) -> Array:
    """Return the lowest cosine coefficients, in grey levels, less the signs that mirrors turn."""
    waves = np.cos(np.pi * np.arange(_WAVES)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True) * np.sqrt(_SIDE)
    coefficients = waves @ thumbnails @ waves.T
    coefficients[..., 1::2] = np.abs(coefficients[..., 1::2])
    outline = coefficients.reshape(len(thumbnails), -1)
    outline[:, 1:] += 128
    return outline


@cache
def _make_scrambler() -> Array:
    """Return a fixed rotation of thumbnails. Mirroring one negates the second half."""
    hadamard = (-1.0) ** np.bitwise_count(np.arange(_HALF)[:, None] & np.arange(_HALF))
    signs = (-1.0) ** np.unpackbits(np.frombuffer(hashlib.sha256().digest(), np.uint8), count=_HALF)
    left = (signs[:, None] * hadamard).reshape(_SIDE, _SIDE // 2, _HALF) / _SIDE
    right = left[:, ::-1]
    return np.block([[left, left], [right, -right]]).reshape(2 * _HALF, -1)


def _is_same(first: Array, second: Array) -> Array:
    one, other = first[:, _REMAINDERS:], second[:, _REMAINDERS:]
    mirrored = np.column_stack([other[:, :_HALF], -other[:, _HALF:]])
    gaps = np.stack([one - other, one - mirrored]).view(np.int8) / np.float32(_STEPS_A_LEVEL)
    largest = np.abs(gaps @ _make_scrambler().T.astype(np.float32)).max(axis=2)
    largest[np.vecdot(gaps, gaps) > 2 * _HALF * _WRAPPED**2] = np.inf
    smoother, grainier = np.sort([first[:, _GRAIN], second[:, _GRAIN]], axis=0)
    ruin = np.maximum(0, _RUINED - (smoother + 1.0) / (grainier + 1.0))
    spread = np.maximum(first[:, _SPREAD], second[:, _SPREAD])
    return largest.min(axis=0) <= (_CLOSE + _ALLOWED_PER_RUIN * ruin) * spread
