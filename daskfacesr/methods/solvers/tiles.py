"""An affine map from small faces to large ones, stored as one small matrix per tile.

A tile is STRIDE x STRIDE small pixels, enlarged. Its features are the small pixels around it, the
face's global scores and a constant, so restoring is one gather and one product per tile.

`factor_tiles` makes that two thin products: a few codes a tile, then its pixels. A tile is smooth,
so the few directions in which it varies hold nearly all. And it draws little on the far pixels of
its context, for which nearer ones can stand in. Features and codes are whole numbers, and weights
lie on a binary grid, so float32 sums them exactly. BLAS orders a sum by the processor and by a
face's place in its batch, and this way neither changes a pixel.
"""

from functools import partial
from itertools import product

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Region, Size, pick_evenly, split_rows
from daskfacesr.imaging.resample import levels
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.solvers.guards import soften
from daskfacesr.methods.solvers.patches import PATCH, STRIDE, list_starts

_BATCH = 360  # no power of two, whose rows would compete for the same cache lines
_EXAMPLES = 384
_PIXELS_PER_CODE = 3.65
_STEPS_A_LEVEL = 2


class TileMap:
    """The maps of overlapping patches are summed into tiles, so no overlap is computed twice."""

    def __init__(self, small: Size, scale: int, rings: int) -> None:
        self.small, self.scale, self.rings, self.side = small, scale, rings, STRIDE * scale
        (self.tops, height), (self.lefts, width) = (_place_contexts(side, rings) for side in small)
        tiles, within = (len(self.tops), len(self.lefts)), (STRIDE, scale, STRIDE, scale)
        self.local = np.zeros((*tiles, height, width, *within), np.float32)
        self.offset = np.zeros(small.enlarged(scale), np.float32)

    def add(self, patch: Region, weights: Array) -> None:
        """Add a map shaped (context rows, context columns, large rows, large columns)."""
        top, left = (max(0, side.start - self.rings) for side in patch)
        height, width = weights.shape[:2]
        by_pixel = weights.reshape(height, width, PATCH, self.scale, PATCH, self.scale)
        for down, across in product(range(PATCH), repeat=2):
            row, y = divmod(patch[0].start + down, STRIDE)
            column, x = divmod(patch[1].start + across, STRIDE)
            seen = self.local[row, column, top - self.tops[row] :, left - self.lefts[column] :]
            seen[:height, :width, y, :, x] += by_pixel[:, :, down, :, across]

    def fold(self, large: Array, reduced: Array) -> Arrays:
        """Return the arrays of `s @ large + local(x - s @ reduced)`; s is the scores and a one."""
        rows, columns, height, width = self.local.shape[:4]
        down = self.tops[:, None, None, None] + np.arange(height)[:, None]
        across = self.lefts[:, None, None] + np.arange(width)
        pixels = (down * self.small.width + across).reshape(rows, columns, -1)
        local = self.local.reshape(rows, columns, height * width, -1)

        padded = np.zeros((len(large), rows * self.side, columns * self.side), np.float32)
        padded[:, : large.shape[1], : large.shape[2]] = large
        padded[-1, : large.shape[1], : large.shape[2]] += self.offset + 0.5  # the cast then rounds
        tiled = padded.reshape(-1, rows, self.side, columns, self.side).transpose(1, 3, 0, 2, 4)
        seen = np.moveaxis(reduced.reshape(len(reduced), -1)[:, pixels], 0, 2)
        shared = tiled.reshape(rows, columns, len(large), -1) - np.ascontiguousarray(seen) @ local

        scores = np.broadcast_to(self.small.pixels + np.arange(len(large)), shared.shape[:3])
        return {
            "tile_features": np.concatenate([pixels, scores], axis=2).astype(np.int32),
            "tile_weights": np.concatenate([local, shared], axis=2, dtype=np.float32),
        }


def _place_contexts(length: int, rings: int) -> tuple[Array, int]:
    """Return where each tile's context starts along one axis, and the length they all share."""
    starts = np.array(list_starts(length))
    lows, highs = [], []
    for tile in range(0, length, STRIDE):
        touching = starts[(starts < tile + STRIDE) & (starts + PATCH > tile)]
        lows.append(max(0, touching[0] - rings))
        highs.append(min(length, touching[-1] + PATCH + rings))
    extent = int(np.subtract(highs, lows).max())
    return np.minimum(lows, length - extent), extent


def apply_tiles(arrays: Arrays, faces: Faces) -> Faces:
    """Restore by the `tile_` arrays, the global step's `mean` and `axes`, and any `softening`."""
    weights, encoders = arrays["tile_weights"], arrays.get("tile_codes")
    side = round(weights.shape[3] ** 0.5)
    if "softening" in arrays:
        faces = soften(arrays["softening"], faces)
    out = np.empty((len(faces), *Size.of(faces).enlarged(side // STRIDE)), np.uint8)
    for batch in split_rows(len(faces), _BATCH):
        features = _gather_features(arrays, faces[batch])
        for row, chosen in enumerate(arrays["tile_features"]):
            seen = features.take(chosen, axis=0)
            if encoders is not None:
                seen = encoders[row] @ seen
                np.rint(seen, out=seen)
            tiles = levels(seen.mT @ weights[row]).astype(np.uint8)
            # Moving a whole line of a tile as one item makes the transposition cheap.
            pixels = tiles.view((np.void, side)).transpose(1, 2, 0).copy().view(np.uint8)
            strip = out[batch, row * side : (row + 1) * side]
            strip[:] = pixels[:, : strip.shape[1], : strip.shape[2]]
    return out


def _gather_features(arrays: Arrays, faces: Faces) -> Array:
    """Return a column for each face: its pixels less the mean, its global scores, and a one."""
    axes = arrays["axes"]
    features = np.empty((sum(axes.shape) + 1, len(faces)), np.float32)
    pixels, scores = features[: len(axes)], features[len(axes) : -1]
    pixels[:] = faces.reshape(len(faces), -1).T
    pixels -= arrays["mean"][:, None]
    np.matmul(axes.T, pixels, out=scores)
    features[-1] = 1
    if "tile_codes" in arrays:
        np.rint(scores, out=scores)
    return features


def factor_tiles(arrays: Arrays, examples: Faces, codes: int) -> Arrays:
    """Add `tile_codes`, from features to codes; `tile_weights` then goes from codes to pixels."""
    mean, axes, chosen = arrays["mean"], arrays["axes"], arrays["tile_features"]
    whole = {"mean": np.rint(mean), "axes": _round_to_grid(axes, 13)}
    # The constant term takes up what rounding the mean moves.
    moved = whole["mean"] - mean
    weights = arrays["tile_weights"].copy()
    weights[:, :, -1:] += np.concatenate([moved, moved @ axes, [0]])[chosen][:, :, None] @ weights

    features = _gather_features(whole, examples[pick_evenly(len(examples), _EXAMPLES)])
    factor = partial(_factor_row, features=features, codes=codes, scores=axes.shape[1])
    rows = map(factor, chosen, weights)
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
    decoders = np.concatenate([directions.mT / _STEPS_A_LEVEL, weights[:, -1:]], axis=1)
    used = np.column_stack([chosen[tile, kept], chosen[:, -1]])
    return used, encoders, _round_to_grid(decoders, 13)


def _round_to_grid(values: Array, bits: int) -> Array:
    return (np.rint(values * 2**bits) / 2**bits).astype(np.float32)
