"""Baker and Kanade's "Hallucinating Faces" (2000)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import Separable, bicubic, laplacian, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import squared_distances

_LEVELS, _BATCH = 4, 64


@dataclass(frozen=True)
class Baker(Method):
    """Baker and Kanade: gradients copied from the bank faces that are most alike at each pixel."""

    name = "baker"
    keeps_bank = True
    largest_chunk = 1024

    neighbors: int = parameter(8, "best matches averaged at a pixel; the paper takes 1", 1, 1e3)
    fidelity: float = parameter(30.0, "weight of the input against the gradients", 1e-3, 1e3)

    def fit(self, pairs: Pairs) -> Arrays:
        matrices = {"reduce_rows": pairs.reduce.rows, "reduce_columns": pairs.reduce.columns}
        return {"small": pairs.small, "large": pairs.large, **matrices}

    def bind(self, arrays: Arrays) -> Restorer:
        from scipy.sparse.linalg import LinearOperator, cg

        small, large = Size.of(arrays["small"]), Size.of(arrays["large"])
        scale, bank = large.height // small.height, _describe_parents(arrays["small"])
        reduce = Separable(arrays["reduce_rows"], arrays["reduce_columns"])
        spread = Separable(self.fidelity * scale**2 * reduce.rows.T, reduce.columns.T)
        (y, x), faces = np.indices(large), arrays["large"]
        count = min(self.neighbors, len(faces))

        def apply_hessian(pixels: Array) -> Array:
            face = pixels.reshape(large)
            smoothing = _sum_gradients(np.diff(face, axis=0), np.diff(face, axis=1))
            return (spread(reduce(face)) + smoothing).ravel()

        hessian = LinearOperator((large.pixels,) * 2, apply_hessian, dtype=np.float32)

        def solve(face: Faces, matches: Array) -> Array:
            """Return the face that best fits both the input and the predicted gradients."""
            donors = matches.reshape(-1, *small)[:, y // scale, x // scale]
            own = faces[donors, y, x].astype(np.float32)
            down = (faces[donors[:, :-1], y[1:], x[1:]] - own[:, :-1]).mean(axis=0)
            across = (faces[donors[..., :-1], y[:, 1:], x[:, 1:]] - own[..., :-1]).mean(axis=0)
            wanted = spread(face) + _sum_gradients(down, across)
            start = bicubic(small, large)(face).ravel()
            return cg(hessian, wanted.ravel(), start, rtol=1e-5, maxiter=200)[0].reshape(large)

        def restore(batch: Faces) -> Faces:
            by_pixel = map(squared_distances, _describe_parents(batch), bank)
            matches = [each.argpartition(count - 1)[:, :count].copy() for each in by_pixel]
            return to_uint8(np.stack(list(map(solve, batch, np.stack(matches, axis=2)))))

        return partial(map_batches, restore, _BATCH)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return count * (4 * large.pixels + 400 * large.reduced(scale).pixels)


def _describe_parents(faces: Faces) -> Array:
    """Return (pixels, faces, features): five filters at each pixel and at its coarser parents."""
    size, level, features = Size.of(faces), faces, []
    y, x = np.indices(size).reshape(2, -1)
    for depth in range(_LEVELS):
        first = np.gradient(level.astype(float), axis=(1, 2))
        second = [np.gradient(slope, axis=axis) for axis, slope in enumerate(first, 1)]
        filters = laplacian(level).reshape(level.shape) / 4, *np.multiply([*first, *second], 0.5)
        # The paper's weights: derivatives count half, and so does each step up the pyramid.
        features += [each[:, y >> depth, x >> depth].T / 2**depth for each in filters]
        half = Size(*(max(2, -(-side // 2)) for side in Size.of(level)))
        level = bicubic(Size.of(level), half).faces(level)
    return np.stack(features, axis=2)


def _sum_gradients(down: Array, across: Array) -> Array:
    """Apply the transpose of `np.diff` along each axis, and add the two."""
    zero = np.float32(0)
    return -np.diff(down, 1, 0, zero, zero) - np.diff(across, 1, 1, zero, zero)
