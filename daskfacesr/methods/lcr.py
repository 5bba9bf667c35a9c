"""Jiang et al.'s locality-constrained representation."""

from dataclasses import dataclass

from daskfacesr.imaging.arrays import Array
from daskfacesr.methods.method import parameter
from daskfacesr.methods.solvers.linear import squared_distances
from daskfacesr.methods.solvers.patches import PositionPatches, affine_weights


@dataclass(frozen=True)
class Lcr(PositionPatches):
    """Jiang et al.: all bank patches at a position, distant ones penalised."""

    name = "lcr"

    tau: float = parameter(0.04, "weight of the locality penalty", 0, 1e6)

    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        distances = squared_distances(patches, small)
        # The constant only matters where the whole bank equals the patch.
        penalty = self.tau * distances + (1e-6 * distances.sum(axis=1, keepdims=True) + 1e-6)
        return affine_weights(patches, small, 1 / penalty) @ large
