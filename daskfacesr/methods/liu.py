"""Liu, Shum and Zhang's two steps: a global PCA face, then a local Markov network (2001)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import Separable, bicubic_matrix, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import find_components, fit_ridge, flat, squared_distances
from daskfacesr.methods.solvers.patches import BATCH, list_patches


@dataclass(frozen=True)
class Liu(Method):
    """Liu et al.: the likeliest PCA face, then residue patches from a Markov network."""

    name = "liu"
    keeps_bank = True
    largest_chunk = 1024

    ridge: float = parameter(3e4, "weight of the PCA prior against the input (lambda)", 1e-3, 1e12)
    temperature: float = parameter(0.5, "lower lets fewer bank patches count", 1e-3, 1e3)
    overlap: float = parameter(1.0, "weight of a patch's agreement with its neighbours", 0, 1e3)
    sweeps: int = parameter(3, "updates of the Markov network; 0 gives the global face", 0, 100)

    def fit(self, pairs: Pairs) -> Arrays:
        parts = find_components(flat(pairs.small))
        # The most probable face under the bank's Gaussian is a ridge regression on these scores.
        design, basis, inflation = fit_ridge(parts, pairs.large, self.ridge * len(pairs))
        # A bank face's residue is that of the model fitted without it, as a new face's would be.
        residues = (pairs.large - np.tensordot(design, basis, 1)) * inflation[:, None, None]
        low = pairs.small - (reduce := pairs.reduce)(pairs.large - residues)
        return {
            "mean": parts.mean,
            "axes": parts.axes,
            "basis": flat(basis, np.float32),
            "reduce_rows": reduce.rows,
            "reduce_columns": reduce.columns,
            "low_residues": low,
            "high_residues": (residues - _enlarge_exactly(low, reduce)).astype(np.float32),
        }

    def bind(self, arrays: Arrays) -> Restorer:
        low, high, basis = arrays["low_residues"], arrays["high_residues"], arrays["basis"]
        scale = high.shape[1] // low.shape[1]
        reduce = Separable(arrays["reduce_rows"], arrays["reduce_columns"])
        grid = list_patches(Size.of(low), scale)

        def sweep(missed: Array, local: Array | None) -> Array:
            """Replace each patch by its mean given the input and the last sweep's neighbours."""
            found = np.zeros((len(missed), *high.shape[1:]))
            for patch, window, share in grid:
                candidates = flat(high[:, *window])
                energy = squared_distances(flat(missed[:, *patch]), flat(low[:, *patch]))
                if local is not None:
                    shared = share.ravel() < 1
                    seams = squared_distances(flat(local[:, *window]) * shared, candidates * shared)
                    energy += self.overlap / scale**2 * seams
                least = energy.min(axis=1, keepdims=True)
                odds = np.exp((least - energy) / (self.temperature * (least + 1)))
                mean = odds @ candidates / odds.sum(axis=1, keepdims=True)
                found[:, *window] += mean.reshape(-1, *share.shape) * share
            return found

        def restore(batch: Faces) -> Faces:
            scores = (flat(batch) - arrays["mean"]) @ arrays["axes"]
            first = (scores @ basis[:-1] + basis[-1]).reshape(-1, *high.shape[1:])
            missed, local = batch - reduce.rows @ first @ reduce.columns.T, None
            # The paper takes the global face to explain the input, which a small bank's cannot.
            first += _enlarge_exactly(missed, reduce)
            for _ in range(self.sweeps):
                local = sweep(missed, local)
            return to_uint8(first if local is None else first + local)

        return partial(map_batches, restore, BATCH)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return 40 * count * large.pixels + 32 * count**2


def _enlarge_exactly(images: Array, reduce: Separable) -> Array:
    """Return the bicubic enlargements that `reduce` turns back into `images`."""
    rows, columns = (
        (cubic := bicubic_matrix(*axis.shape)) @ np.linalg.inv(axis @ cubic)
        for axis in (reduce.rows, reduce.columns)
    )
    return rows @ images @ columns.T
