"""The interpolation baseline of Ma, Zhang and Qi."""

from dataclasses import dataclass

import numpy as np

from daskfacesr.imaging.types import Array
from daskfacesr.methods.bicubic import Bicubic


@dataclass(frozen=True)
class Spline(Bicubic):
    """Interpolating cubic B-spline."""

    name = "spline"

    def matrix(self, small: int, large: int) -> Array:
        from scipy.ndimage import zoom  # slow to import, and `--help` imports this module

        responses = np.stack(
            [zoom(pixel, large / small, mode="nearest", grid_mode=True) for pixel in np.eye(small)],
            axis=1,
        )
        # The tails never reach zero, and would become slow subnormal numbers in float32.
        return np.where(np.abs(responses) < 1e-9, 0, responses)
