"""The weights that training starts from. Their names and shapes decide the network's layers."""

from collections.abc import Sequence
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.resample import bicubic_matrix
from daskfacesr.imaging.types import Size
from daskfacesr.methods.network.layers import Weights


class _Level(NamedTuple):
    """Residual blocks: each a 3x3 layer to `inner` channels, a ReLU and a layer back."""

    blocks: int
    channels: int
    inner: int
    back_side: int = 1
    """At 1, nearly all the arithmetic is followed by a ReLU, which makes it count for more."""


_PORTRAIT_FEATURES = 8
_PORTRAIT_LEVELS = (_Level(7, 32, 48), _Level(3, 64, 64), _Level(3, 96, 112))


def new_portrait(scale: int, random: np.random.Generator) -> Weights:
    channels = _PORTRAIT_LEVELS[0].channels
    return (
        new_layer("head", (channels, _PORTRAIT_FEATURES, 3, 3), random)
        | _new_body("body", _PORTRAIT_LEVELS, random)
        # A zero tail starts training from plain interpolation.
        | new_layer("tail", (3 * scale**2, channels, 1, 1), None)
    )


def rescaled_portrait(weights: Weights, scale: int) -> Weights:
    """The same network, with the pixels that its tail adds resampled for another scale."""
    old = isqrt(len(weights["tail"]) // 3)
    taps = bicubic_matrix(old, scale)
    mix = np.kron(np.kron(taps, taps), np.eye(3)).astype(np.float32)
    return weights | {name: np.tensordot(mix, weights[name], 1) for name in ("tail", "tail.bias")}


def new_member(
    member: int, channels: int, blocks: int, small: Size, scale: int, random: np.random.Generator
) -> Weights:
    """One of the networks that `aligned_pixels` averages, without gates."""
    return (
        new_layer(f"{member}.head", (channels, 2, 5, 5), random)
        | {f"{member}.position": np.zeros((1, channels, *small), np.float32)}
        | _new_body(f"{member}.body", [_Level(blocks, channels, channels, 3)], random)
        | new_layer(f"{member}.body.mirror", (channels, channels, 1, 1), random)
        | new_layer(f"{member}.tail", (scale**2, channels, 3, 3), None)
    )


def new_layer(name: str, shape: tuple[int, ...], random: np.random.Generator | None) -> Weights:
    """A convolution of (outputs, inputs, side, side): random, or zero without a generator."""
    kernel = random.uniform(-1, 1, shape) / prod(shape[1:]) ** 0.5 if random else np.zeros(shape)
    return {name: kernel.astype(np.float32), f"{name}.bias": np.zeros(shape[0], np.float32)}


def _new_body(name: str, levels: Sequence[_Level], random: np.random.Generator) -> Weights:
    """`levels` are at full size, at half size, and so on."""
    (blocks, channels, inner, side), *coarser = levels
    weights: Weights = {}
    for index in range(blocks):
        weights |= new_layer(f"{name}.{index}.first", (inner, channels, 3, 3), random)
        weights |= new_layer(f"{name}.{index}.second", (channels, inner, side, side), random)
    if coarser:
        wider = coarser[0].channels
        weights |= new_layer(f"{name}.down", (wider, channels, 3, 3), random)
        weights |= _new_body(f"{name}.half", coarser, random)
        weights |= new_layer(f"{name}.up", (4 * channels, wider, 1, 1), random)
    return weights
