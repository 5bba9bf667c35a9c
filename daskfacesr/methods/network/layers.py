"""The network, written once: PyTorch runs these functions, and ONNX graphs are traced from them.

Maps are (N, channels, h, w) on the small image's grid. Which layers exist is read from the names
of the weights.
"""

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, Protocol

import numpy as np

from daskfacesr.imaging.resample import bicubic_matrix
from daskfacesr.imaging.types import Array

Weights = dict[str, Array]
Maps = Any
"""A tensor, or a value in a graph. Both have +, -, *, / and @."""

YCC = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
PORTRAIT_REACH = 40
"""No output pixel depends on input further away. A multiple of the coarsest level's pixel."""
_INPUT_CENTRE, _INPUT_SPREAD, _OUTPUT_SPREAD = 100, 50, 20


class Operations(Protocol):
    """What the network is made of."""

    def has(self, name: str) -> bool: ...

    def weight(self, name: str) -> Maps: ...

    def constant(self, values: Array) -> Maps: ...

    def layer(self, name: str, maps: Maps, stride: int = 1) -> Maps:
        """The learned convolution `name`, with its bias, padded with zeros."""

    def filter(self, kernel: Array, maps: Maps) -> Maps:
        """A fixed convolution in full precision, padded with the edge pixels."""

    def relu(self, maps: Maps) -> Maps: ...

    def abs(self, maps: Maps) -> Maps: ...

    def log(self, maps: Maps) -> Maps: ...

    def tanh(self, maps: Maps) -> Maps: ...

    def mean(self, maps: Maps) -> Maps:
        """Of each channel, over the whole image."""

    def mirror(self, maps: Maps) -> Maps: ...

    def join(self, parts: Sequence[Maps]) -> Maps: ...

    def dropout(self, maps: Maps) -> Maps: ...

    def add_doubled(self, maps: Maps, coarse: Maps) -> Maps:
        """Spread `coarse`'s four groups of channels over 2x2 pixels, and add them to `maps`."""

    def enlarged(self, maps: Maps, scale: int) -> Maps:
        """(N, scale * scale, h, w) to (N, 1, scale * h, scale * w), in full precision."""


def portrait_pixels(ops: Operations, small: Maps, scale: int) -> Maps:
    """RGB grey levels to (N, scale * scale * 3, h, w) of them. Every step is local.

    The layers see edges divided by the contrast around them, and what they add is multiplied by
    it. So dim and harsh light look alike, both use all of 8 bits, and flat input stays flat.
    """
    edges = ops.filter(_edge_kernel(), small)
    contrast = ops.filter(_WINDOW.T[None, None], ops.filter(_ACROSS, ops.abs(edges)))
    divisor = contrast + 1
    colour = ops.filter(_COLOUR, small - 128)
    # The constant channel ends where the image does, which shows the layers its border.
    features = ops.join([edges / divisor, colour, ops.log(divisor) - 1.5, contrast * 0 + 1])
    detail = ops.layer("tail", _body(ops, ops.layer("head", features), "body"))
    return ops.filter(_bicubic_kernel(scale), small) + detail * contrast


def aligned_pixels(ops: Operations, small: Maps, members: Sequence[int], fixed: Weights) -> Maps:
    """(N, 1, h, w) grey levels to (N, 1, H, W), as the mean of the numbered networks.

    `fixed` has the rows and columns of a plain enlargement, and may have those of a reduction.
    """

    def filtered(name: str, maps: Maps) -> Maps:
        rows, columns = fixed[f"{name}_rows"], fixed[f"{name}_columns"]
        return ops.constant(rows) @ maps @ ops.constant(columns.T)

    large, side = fixed["enlarge_rows"].shape
    features = (ops.join([small, ops.mirror(small)]) - _INPUT_CENTRE) / _INPUT_SPREAD
    details = []
    for member in members:
        maps = ops.layer(f"{member}.head", features) + ops.weight(f"{member}.position")
        maps = ops.layer(f"{member}.tail", _body(ops, maps, f"{member}.body"))
        details.append(ops.enlarged(maps, large // side))
    detail = sum(details[1:], details[0]) * (_OUTPUT_SPREAD / len(members))
    if "reduce_rows" in fixed:
        # Enlarging what the detail leaves unexplained makes the output reduce to the input.
        small = small - filtered("reduce", detail)
    return detail + filtered("enlarge", small)


def _body(ops: Operations, maps: Maps, name: str) -> Maps:
    """Residual blocks, with a look further afield half way through."""
    blocks = next(index for index in count() if not ops.has(f"{name}.{index}.first"))
    for index in range(blocks):
        if index == blocks // 2 and ops.has(f"{name}.mirror"):
            # Lets each side of an aligned face draw on the other.
            maps = maps + ops.layer(f"{name}.mirror", ops.mirror(maps))
        if index == blocks // 2 and ops.has(f"{name}.down"):
            # At half the size, a layer has four times the weights and twice the reach for its cost.
            coarse = _body(ops, ops.layer(f"{name}.down", maps, stride=2), f"{name}.half")
            maps = ops.add_doubled(maps, ops.layer(f"{name}.up", coarse))
        branch = ops.relu(ops.layer(f"{name}.{index}.first", maps))
        if ops.has(f"{name}.{index}.gate"):
            # Tells each place how noisy or soft the whole face is.
            branch = branch * (ops.tanh(ops.layer(f"{name}.{index}.gate", ops.mean(branch))) + 1)
        maps = maps + ops.layer(f"{name}.{index}.second", ops.dropout(branch))
    return maps


_WINDOW = np.array([[1, 2, 3, 4, 3, 2, 1]]) / 16
_ACROSS = np.array([1, 0.5, 0.5])[None, :, None, None] * _WINDOW
_COLOUR = (YCC / [[64], [32], [32]])[:, :, None, None]


@cache
def _edge_kernel() -> Array:
    """Luminance and chroma, less their blurs."""
    blur = np.array([1, 4, 6, 4, 1]) / 16
    return YCC[:, :, None, None] * (np.pad([[1]], 2) - np.outer(blur, blur))


@cache
def _bicubic_kernel(scale: int) -> Array:
    taps = bicubic_matrix(5, 5 * scale)[2 * scale : 3 * scale]
    return np.einsum("ay,bx,cd->abcdyx", taps, taps, np.eye(3)).reshape(-1, 3, 5, 5)
