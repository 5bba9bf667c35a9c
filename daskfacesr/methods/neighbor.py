"""Chang, Yeung and Xiong's neighbour embedding, by position."""

from dataclasses import dataclass

from daskfacesr.imaging.arrays import Array
from daskfacesr.methods.method import parameter
from daskfacesr.methods.solvers.patches import PositionPatches, embedding_weights


@dataclass(frozen=True)
class Neighbor(PositionPatches):
    """Chang et al.: embedding weights on the nearest bank patches at a position."""

    name = "neighbor"

    neighbors: int = parameter(75, "nearest patches used", 1, 1e6)
    ridge: float = parameter(3e-4, "regulariser, as a share of the Gram trace", 1e-9, 1e3)

    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        return embedding_weights(patches, small, self.neighbors, self.ridge) @ large
