"""Wang and Tang's eigentransformation."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Faces, map_batches
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import find_components, fit_ridge, flat


@dataclass(frozen=True)
class Eigen(Method):
    """Wang and Tang: the input's PCA weights applied to the large bank faces."""

    name = "eigen"

    variance: float = parameter(0.99, "share of the small faces' variance kept", 0.01, 1)

    def fit(self, pairs: Pairs) -> Arrays:
        parts = find_components(flat(pairs.small))
        energy = np.cumsum(parts.energy)
        parts = parts.first(int((energy < self.variance * parts.energy.sum()).sum()) + 1)
        return {
            "mean": parts.mean.astype(np.float32),
            "axes": parts.axes.astype(np.float32),
            "basis": fit_ridge(parts, pairs.large, 0).basis,
        }

    def bind(self, arrays: Arrays) -> Restorer:
        basis, size = flat(arrays["basis"], np.float32), arrays["basis"].shape[1:]

        def restore(batch: Faces) -> Faces:
            scores = (flat(batch, np.float32) - arrays["mean"]) @ arrays["axes"]
            return to_uint8(scores @ basis[:-1] + basis[-1]).reshape(-1, *size)

        return partial(map_batches, restore, 128)
