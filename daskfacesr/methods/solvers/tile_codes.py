"""A map of tiles as two thin products: a few codes a tile, then its pixels.

A tile is smooth, so the few directions in which it varies hold nearly all. And it draws little on
the far pixels of its context, for which nearer ones can stand in.

Features and codes are whole numbers, and weights lie on a binary grid, so float32 sums them
exactly. BLAS orders a sum by the processor and by a face's place in its batch, and this way
neither changes a pixel.
"""

import numpy as np

from daskfacesr.imaging.batches import pick_evenly
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.solvers.tiles import gather_features

_EXAMPLES = 384
_PIXELS_PER_CODE = 3.65
_STEPS_A_LEVEL = 2


def factor_tiles(arrays: Arrays, examples: Faces, codes: int) -> Arrays:
    """Add `tile_codes`, from features to codes; `tile_weights` then goes from codes to pixels."""
    mean, axes, chosen = arrays["mean"], arrays["axes"], arrays["tile_features"]
    whole = {"mean": np.rint(mean), "axes": _round_to_grid(axes, 13)}
    # The constant term takes up what rounding the mean moves.
    moved = whole["mean"] - mean
    weights = arrays["tile_weights"].copy()
    weights[:, :, -1:] += np.concatenate([moved, moved @ axes, [0]])[chosen][:, :, None] @ weights

    features = gather_features(whole, examples[pick_evenly(len(examples), _EXAMPLES)])
    rows = (
        _factor_row(*row, features, codes, axes.shape[1])
        for row in zip(chosen, weights, strict=True)
    )
    names = "tile_features", "tile_codes", "tile_weights"
    return arrays | whole | dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))


def _factor_row(
    chosen: Array, weights: Array, features: Array, codes: int, scores: int
) -> tuple[Array, Array, Array]:
    """Factor one row of tiles. The last feature, and the last code, is the constant."""
    slopes, seen = weights[:, :-1], features[chosen[:, :-1]]
    # A little of every input, so that few examples leave nothing to chance.
    covariance = seen @ seen.mT / seen.shape[2] + np.eye(seen.shape[1], dtype=np.float32)
    spread = slopes.mT @ covariance @ slopes
    # Subspace iteration from the row's common directions costs far less than each tile's own.
    directions = np.linalg.eigh(spread.sum(axis=0))[1][:, : -codes - 1 : -1]
    for _ in range(2):
        directions = np.linalg.qr(spread @ directions)[0]

    pixels, tile = seen.shape[1] - scores, np.arange(len(chosen))[:, None]
    pull = np.vecdot(slopes, slopes)
    pull[:, pixels:] = np.inf
    kept = np.sort(np.argsort(-pull)[:, : scores + min(pixels, round(_PIXELS_PER_CODE * codes))])
    among = np.take_along_axis(covariance[tile, kept], kept[:, None], axis=2)
    refitted = np.linalg.solve(among, covariance[tile, kept] @ (slopes @ directions).astype(float))

    encoders = np.pad(refitted.mT.astype(np.float32), ((0, 0), (0, 1), (0, 1)))
    encoders = _round_to_grid(_STEPS_A_LEVEL * encoders, 11)
    encoders[:, -1, -1] = 1
    decoders = _round_to_grid(
        np.concatenate([directions.mT / _STEPS_A_LEVEL, weights[:, -1:]], axis=1), 13
    )
    return np.column_stack([chosen[tile, kept], chosen[:, -1]]), encoders, decoders


def _round_to_grid(values: Array, bits: int) -> Array:
    return (np.rint(values * 2**bits) / 2**bits).astype(np.float32)
