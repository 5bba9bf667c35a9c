"""The methods that blend the bank's patches at each position in the face, each in its own way."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import squared_distances
from daskfacesr.methods.solvers.patches import BATCH, by_position, solve_affine, solve_embedding

_STEP = 0.02  # ADMM's rho: affects how fast the codes converge, not where to
_RELAXATION = 1.7


@dataclass(frozen=True)
class PositionPatches(Method):
    keeps_bank = True
    largest_chunk = 1024

    @abstractmethod
    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        """Return large patches (N, Q) for small ones (N, P), from the bank's (M, P) and (M, Q)."""

    def fit(self, pairs: Pairs) -> Arrays:
        return {"small": pairs.small, "large": pairs.large}

    def bind(self, arrays: Arrays) -> Restorer:
        def restore(batch: Faces) -> Faces:
            return to_uint8(by_position(self.blend, batch, arrays["small"], arrays["large"]))

        return partial(map_batches, restore, BATCH)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return 4 * count * large.pixels


@dataclass(frozen=True)
class Lcr(PositionPatches):
    """Jiang et al.: all bank patches at a position, distant ones penalised."""

    name = "lcr"

    tau: float = parameter(0.04, "weight of the locality penalty", 0, 1e6)

    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        distances = squared_distances(patches, small)
        # The constant only matters where the whole bank equals the patch.
        penalty = self.tau * distances + (1e-6 * distances.sum(axis=1, keepdims=True) + 1e-6)
        return solve_affine(patches, small, 1 / penalty) @ large


@dataclass(frozen=True)
class Neighbor(PositionPatches):
    """Chang et al.: embedding weights on the nearest bank patches at a position."""

    name = "neighbor"

    neighbors: int = parameter(75, "nearest patches used", 1, 1e6)
    ridge: float = parameter(3e-4, "regulariser, as a share of the Gram trace", 1e-9, 1e3)

    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        return solve_embedding(patches, small, self.neighbors, self.ridge) @ large


@dataclass(frozen=True)
class Sparse(PositionPatches):
    """L1 coding over the bank's patches at a position."""

    name = "sparse"
    largest_chunk = 256

    l1: float = parameter(0.001, "L1 penalty, in units of the bank's spread", 1e-9, 1)
    l2: float = parameter(0.01, "L2 penalty, which steadies the choice of atoms", 0, 1e3)
    iterations: int = parameter(40, "ADMM iterations", 1, 1e5)

    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        # What is coded is a patch's departure from the bank's mean patch at this position.
        mean, large_mean = small.mean(axis=0), large.mean(axis=0)
        typical = np.sqrt(np.square(small - mean).sum(axis=1).mean() + 1)
        codes = self.codes((patches - mean) / typical, (small - mean) / typical)
        return codes @ (large - large_mean) + large_mean

    def codes(self, patterns: Array, atoms: Array) -> Array:
        """Minimise |pattern - w @ atoms|^2 / 2 + l1 |w|_1 + l2 |w|^2 / 2 by ADMM."""
        rho = _STEP + self.l2
        inverse = np.linalg.solve(atoms.T @ atoms + rho * np.eye(atoms.shape[1]), atoms.T)
        patterns, atoms, inverse = (m.astype(np.float32) for m in (patterns, atoms, inverse))
        inverse *= _RELAXATION
        threshold, shrink = self.l1 / rho, rho / (rho + self.l2)
        state = np.zeros((len(patterns), len(atoms)), np.float32)
        code = state.copy()
        for _ in range(self.iterations):
            reflected = 2 * code - state
            state += _RELAXATION * (reflected - code) + (patterns - reflected @ atoms) @ inverse
            code = state - state.clip(-threshold, threshold)
            code *= shrink
        return code
