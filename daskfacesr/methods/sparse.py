"""Sparse coding over the bank's patches at each position."""

from dataclasses import dataclass

import numpy as np

from daskfacesr.imaging.arrays import Array
from daskfacesr.methods.method import parameter
from daskfacesr.methods.solvers.patches import PositionPatches

_STEP = 0.02  # ADMM's rho: affects how fast the codes converge, not where to
_RELAXATION = 1.7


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
