"""LPIPS as a score of uint8 faces of any size."""

import hashlib
from itertools import product

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.batches import map_batches
from daskfacesr.imaging.color import as_rgb, split_alpha
from daskfacesr.imaging.types import Array, Faces, Size

_SMALLEST = 16
"""VGG16's last block sees an image this many times smaller."""
_TILE, _MARGIN = 512, 112
"""Larger images go in tiles, with all that the last block sees around them, so the sum is exact."""
_BATCH_PIXELS = 1 << 16


class LpipsScore:
    """It carries VGG16's weights, so that workers neither download nor read them."""

    def __init__(self, vgg: str | None) -> None:
        try:
            from daskfacesr.methods.network.lpips import LPIPS

            self.network = LPIPS(vgg)
        except ImportError as error:
            raise Refused(
                f"--score lpips-vgg needs {error.name}. Run pip install 'daskfacesr[lpips]'."
            ) from error
        checksum = hashlib.sha256()
        for weights in self.network.parameters():
            checksum.update(weights.numpy().tobytes())
        self.version = checksum.hexdigest()[:16]

    def __call__(self, restored: Faces, truth: Faces) -> Array:
        if min(size := Size.of(truth)) < _SMALLEST:
            return np.full(len(truth), np.nan, np.float32)
        return map_batches(self._measure, _BATCH_PIXELS // size.pixels, restored, truth)

    def _measure(self, restored: Faces, truth: Faces) -> Array:
        import torch

        pair = [as_rgb(split_alpha(faces)[0]).transpose(0, 3, 1, 2) for faces in (restored, truth)]
        (height, width), total = Size.of(truth), np.zeros(len(truth))
        for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
            y, x = min(top, _MARGIN), min(left, _MARGIN)
            seen = np.s_[..., top - y : top + _TILE + _MARGIN, left - x : left + _TILE + _MARGIN]
            terms = self.network.compare(*(torch.tensor(faces[seen]) / 255 for faces in pair))
            for depth, term in enumerate(terms):
                own = term[:, y >> depth :, x >> depth :][:, : _TILE >> depth, : _TILE >> depth]
                total += own.sum((1, 2)).numpy() / ((height >> depth) * (width >> depth))
        return total
