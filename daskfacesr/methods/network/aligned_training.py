"""Train `net` on its bank, a window at a time, warped and relit."""

from dataclasses import replace
from functools import lru_cache, partial
from math import ceil

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import bicubic_matrix, to_uint8
from daskfacesr.methods.method import Pairs
from daskfacesr.methods.network.export import export_network
from daskfacesr.methods.network.modules import AlignedNetwork, Level, draw_weights, tensor
from daskfacesr.methods.network.trainer import Checkpoint, Loss, Schedule, train

WINDOW_BYTES = 128 << 20
"""How much of the bank is in memory at a time."""
_GAIN, _GAMMA, _SHADING = 0.25, 0.15, 0.15
_SETTLING = 0.25
"""The last share of the steps, in which warps fade out: they blur faces, and unalign them."""
_EXPORT_FACES, _EXPORT_PIXELS = 128, 8 << 20


def make_network(members: int, blocks: int, channels: int, pairs: Pairs) -> AlignedNetwork:
    """Return an untrained network for the bank's size and degradation."""
    operator, is_noisy = pairs.reduce, pairs.degradation.is_noisy
    reduce = [operator.rows, operator.columns]
    # A gate says how noisy or soft a face is, which only matters where that varies.
    level = Level(blocks, channels, channels, back_side=3, gated=is_noisy, mirrored=True)
    if is_noisy:  # matching a noisy input exactly would put its noise back
        network = AlignedNetwork(members, level, [bicubic_matrix(*m.shape) for m in reduce], None)
    else:
        enlarge = [_invert_smoothly(matrix, pairs.scale) for matrix in reduce]
        network = AlignedNetwork(members, level, enlarge, reduce)
    draw_weights(network, pairs.degradation.seed)
    return network


def fit_aligned(
    network: AlignedNetwork, jitter: float, dropout: float, pairs: Pairs, schedule: Schedule
) -> bytes:
    """Train the members side by side, each on its own draws, and return their ONNX graph."""
    level, members = network.level, len(network.learned)
    count = ceil(len(pairs) * pairs.large_size.pixels / WINDOW_BYTES)
    windows = np.array_split(np.arange(len(pairs)), min(count, len(pairs)))
    order = np.random.default_rng(schedule.seed).permutation(len(windows))
    # A visit to a window lasts until as many faces were drawn as an eighth of it holds.
    stay = max(1, len(windows[0]) // (8 * schedule.batch))
    read_window = lru_cache(maxsize=1)(lambda visit: pairs.faces[windows[order[visit]]])

    def read_bank(step: int) -> Faces:
        return read_window(step // stay % len(windows))

    def measure_loss(bank: Faces, warp: float, random: Generator, count: int) -> Tensor:
        losses = []
        for member in range(members):
            small, truth = _draw_examples(bank, count, warp, pairs.degradation, random)
            kept = None
            if dropout:
                drawn = random.random((level.blocks, count, level.inner, 1, 1))
                kept = tensor((drawn > dropout) / (1 - dropout))
            # Charbonnier: squared for errors under 5 grey levels, absolute beyond.
            losses.append(((network(tensor(small), member, kept) - truth) ** 2 + 25).sqrt().mean())
        return torch.stack(losses).sum()

    def make_loss(step: int) -> Loss:
        left = 1 - step / schedule.steps
        return partial(measure_loss, read_bank(step), jitter * min(1, left / _SETTLING))

    settings = schedule, jitter, dropout, pairs.degradation, level, members
    data = (pairs.faces[rows] for rows in windows)
    checkpoint = Checkpoint(pairs.checkpoint, settings, data) if pairs.checkpoint else None
    train(network, make_loss, schedule, pairs.progress, checkpoint)
    count = min(_EXPORT_FACES, _EXPORT_PIXELS // pairs.large_size.pixels)
    bank, random = read_bank(schedule.steps - 1), np.random.default_rng(schedule.seed)
    small, truth = _draw_examples(bank, count, jitter, pairs.degradation, random)
    return export_network(network, small, to_uint8(truth.numpy()))


def _draw_examples(
    bank: Faces, count: int, jitter: float, degradation: Degradation, random: Generator
) -> tuple[Faces, Tensor]:
    truth = _augment(bank[random.integers(len(bank), size=count)], jitter, random)
    reseeded = replace(degradation, seed=int(random.integers(2**32)))
    return reseeded(to_uint8(truth.numpy())), truth


def _augment(faces: Faces, jitter: float, random: Generator) -> Tensor:
    """Mirror, warp and relight the faces at random, both as a whole and locally."""
    count = len(faces)

    def smooth(spread: float, *shape: int) -> Tensor:
        coarse = tensor(random.normal(0, spread, (count, *shape)))
        rows, columns = map(bicubic_matrix, shape[1:], faces.shape[1:])
        return tensor(rows) @ coarse.contiguous() @ tensor(columns.T)

    warps = np.eye(2, 3) + random.normal(0, jitter, (count, 2, 3))
    warps[:, 0] *= random.choice([-1, 1], (count, 1))
    images = torch.from_numpy(faces).float()[:, None]
    grid = functional.affine_grid(tensor(warps), list(images.shape), align_corners=False)
    grid += smooth(jitter, 2, 7, 6).permute(0, 2, 3, 1)
    images = functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    gamma = tensor(np.exp(random.normal(0, _GAMMA, (count, 1, 1))))
    gain = tensor(random.normal(1, _GAIN, (count, 1, 1)))
    gain = gain * smooth(_SHADING, 1, 4, 3)[:, 0].exp()
    return (128 * gain * (images[:, 0].clamp(min=0) / 128) ** gamma).clamp(0, 255)


def _invert_smoothly(operator: Array, scale: int) -> Array:
    """Return the smoothest enlargement that `operator` undoes exactly, centred or not."""
    pixels = np.arange(operator.shape[1])
    distance = np.abs(pixels - pixels[:, None]) / scale
    covariance = (1 + distance) * np.exp(-distance) + 100  # Matern 3/2, plus a free mean
    inverse = np.linalg.solve(operator @ covariance @ operator.T, operator @ covariance).T
    return np.where(np.abs(inverse) < 1e-9, 0, inverse)
