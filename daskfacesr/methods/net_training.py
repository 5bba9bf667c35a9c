"""Fitting `net`. The only module that imports PyTorch."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from daskfacesr.errors import RunFailed
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import bicubic_matrix, to_uint8
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.net import INPUT_CENTRE, INPUT_SPREAD, LEARNED, OUTPUT_SPREAD, Net
from daskfacesr.methods.pairs import Pairs

Weights = dict[str, Tensor]

WINDOW_BYTES = 128 << 20
"""How much of the bank is in memory at a time."""
_SHARD = 8
_GAIN, _GAMMA, _SHADING = 0.25, 0.15, 0.15
_MOMENTUM = 0.9


def forward(
    weights: Weights, small: Tensor, *, half: bool = False, kept: Tensor | None = None
) -> Tensor:
    """(N, h, w) grey levels to (N, H, W). `Net.apply` computes the same without PyTorch."""
    inputs = (torch.stack([small, small.flip(-1)], 1) - INPUT_CENTRE) / INPUT_SPREAD
    kernels, biases = weights["body"].unbind(), weights["body_bias"].unbind()
    blocks = len(kernels) // 2
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        maps = functional.conv2d(inputs, weights["head"], padding=2)
        maps = maps + weights["position"].to(maps.dtype)
        for block in range(blocks):
            if block == blocks // 2:
                # Lets each side of the face draw on the other.
                maps = maps + functional.conv2d(maps.flip(-1), weights["mirror"])
            first, second = 2 * block, 2 * block + 1
            branch = functional.conv2d(maps, kernels[first], biases[first], padding=1).relu_()
            if "gate" in weights:
                # Tells each place how noisy or soft the whole face is.
                gains = functional.linear(branch.mean((2, 3)), weights["gate"][block])
                branch = branch * (1 + gains.tanh())[:, :, None, None]
            if kept is not None:
                branch = branch * kept[block].to(branch.dtype)
            maps = maps + functional.conv2d(branch, kernels[second], biases[second], padding=1)
        maps = functional.conv2d(maps, weights["tail"], weights["tail_bias"], padding=1)
    scale = round(maps.shape[1] ** 0.5)
    detail = functional.pixel_shuffle(maps.float(), scale)[:, 0] * OUTPUT_SPREAD
    if "reduce_rows" in weights:
        small = small - weights["reduce_rows"] @ detail @ weights["reduce_columns"].T
    return detail + weights["enlarge_rows"] @ small @ weights["enlarge_columns"].T


def train(net: Net, pairs: Pairs) -> Arrays:
    def trained(index: int) -> Arrays:
        def progress(done: int, total: int) -> None:
            pairs.progress(index * total + done, net.members * total)

        reseeded = replace(pairs.degradation, seed=(pairs.degradation.seed + index) % 2**32)
        return _train_member(net, replace(pairs, degradation=reseeded, progress=progress))

    members = [trained(index) for index in range(net.members)]
    return {
        name: np.stack([each[name] for each in members]) if name in LEARNED else values
        for name, values in members[0].items()
    }


def _train_member(net: Net, pairs: Pairs) -> Arrays:
    seed = pairs.degradation.seed
    learned = _initial_weights(net, pairs, np.random.default_rng(seed))
    weights = learned | _fixed_weights(pairs)
    body, momentum = learned["body"], torch.zeros_like(learned["body"])
    others = [tensor for tensor in learned.values() if tensor is not body]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    half = bool(torch.cpu._is_avx512_bf16_supported())  # twice as fast there, slower elsewhere

    def gradients(bank: Faces, step: int, shard: slice) -> tuple[Tensor, ...]:
        random = np.random.default_rng([seed, step, shard.start])
        truth = _varied(
            bank[random.integers(len(bank), size=shard.stop - shard.start)], net, random
        )
        noise = Degradation(pairs.degradation.name, pairs.scale, int(random.integers(2**32)))
        small = torch.from_numpy(noise(to_uint8(truth.numpy()))).float()
        kept = None
        if net.dropout:
            draws = random.random((net.blocks, len(small), net.channels, 1, 1))
            kept = _tensor((draws > net.dropout) / (1 - net.dropout))
        # Charbonnier: squared for errors under 5 grey levels, absolute beyond.
        losses = ((forward(weights, small, half=half, kept=kept) - truth).square() + 25).sqrt()
        return torch.autograd.grad(losses.mean((1, 2)).sum() / net.batch, list(learned.values()))

    shards = list(spans(net.batch, _SHARD))
    with _one_core_each(len(shards)) as pool:
        for step, bank in enumerate(_windows(pairs, net)):
            parts = pool.map(partial(gradients, bank, step), shards)
            for tensor, pieces in zip(learned.values(), zip(*parts, strict=True), strict=True):
                tensor.grad = sum(pieces[1:], torch.empty_like(tensor).copy_(pieces[0]))
            # A short warm-up, a plateau, then a straight line to zero.
            rate = net.rate * min((step + 1) / (0.03 * net.steps), 1, (1 - step / net.steps) / 0.8)
            adam.param_groups[0]["lr"] = rate / 5
            adam.step()
            _muon_step(body, momentum, rate, net.decay)
            pairs.progress(step + 1, net.steps)
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in weights.items()}
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise RunFailed(f"Training diverged at rate {net.rate:g}. Lower it with --set rate=.")
    return arrays


@contextmanager
def _one_core_each(shards: int) -> Iterator[ThreadPoolExecutor]:
    """Whole shards side by side scale better than split convolutions, and make the model
    the same for any number of cores."""
    # Not PyTorch's own count: starting a local Dask cluster sets OMP_NUM_THREADS=1 in its driver.
    cores, threads = os.cpu_count() or 1, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(
            min(shards, cores), initializer=torch.set_num_threads, initargs=(1,)
        ) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _windows(pairs: Pairs, net: Net) -> Iterator[Faces]:
    """The part of the bank to draw from at each step: all of it, unless it is large."""
    count = -(-len(pairs) * pairs.large_size.pixels // WINDOW_BYTES)
    windows = np.array_split(np.arange(len(pairs)), min(count, len(pairs)))
    # A visit lasts until as many faces were drawn as an eighth of the window holds.
    stay = net.steps if len(windows) == 1 else max(1, len(windows[0]) // (8 * net.batch))
    order = np.random.default_rng(pairs.degradation.seed).permutation(len(windows))
    for visit, steps in enumerate(spans(net.steps, stay)):
        faces = pairs.faces[windows[order[visit % len(order)]]]
        yield from [faces] * (steps.stop - steps.start)


def _varied(faces: Faces, net: Net, random: np.random.Generator) -> Tensor:
    """Randomly mirrored, warped and relit, both as a whole and locally."""
    count = len(faces)

    def smooth(spread: float, *shape: int) -> Tensor:
        coarse = _tensor(random.normal(0, spread, (count, *shape)))
        return functional.interpolate(coarse, faces.shape[1:], mode="bicubic")

    warps = np.eye(2, 3) + random.normal(0, net.jitter, (count, 2, 3))
    warps[:, 0] *= random.choice([-1, 1], (count, 1))
    images = torch.from_numpy(faces).float()[:, None]
    grid = functional.affine_grid(_tensor(warps), list(images.shape), align_corners=False)
    grid += smooth(net.jitter, 2, 7, 6).permute(0, 2, 3, 1)
    images = functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)
    gamma = _tensor(np.exp(random.normal(0, _GAMMA, (count, 1, 1))))
    gain = _tensor(random.normal(1, _GAIN, (count, 1, 1)))
    gain = gain * smooth(_SHADING, 1, 4, 3)[:, 0].exp()
    return (128 * gain * (images[:, 0].clamp(min=0) / 128) ** gamma).clamp(0, 255)


@torch.no_grad()
def _muon_step(kernels: Tensor, momentum: Tensor, rate: float, decay: float) -> None:
    """Jordan et al.'s Muon: momentum, orthogonalised per layer by Newton-Schulz iteration."""
    assert kernels.grad is not None
    momentum.lerp_(kernels.grad, 1 - _MOMENTUM)
    direction = kernels.grad.lerp(momentum, _MOMENTUM).flatten(2)
    direction /= direction.norm(dim=(1, 2), keepdim=True) + 1e-12
    for _ in range(5):
        gram = direction @ direction.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        direction = torch.baddbmm(direction, polynomial, direction, beta=3.4445)
    kernels.mul_(1 - rate * decay).sub_(direction.view_as(kernels), alpha=rate)


def _initial_weights(net: Net, pairs: Pairs, random: np.random.Generator) -> Weights:
    def kernel(*shape: int) -> Array:
        return random.uniform(-1, 1, shape) / prod(shape[-3:]) ** 0.5

    channels, outputs = net.channels, pairs.scale**2
    arrays = {
        "head": kernel(channels, 2, 5, 5),
        "position": np.zeros((channels, *pairs.small_size)),
        "body": kernel(2 * net.blocks, channels, channels, 3, 3),
        "body_bias": np.zeros((2 * net.blocks, channels)),
        "mirror": kernel(channels, channels, 1, 1),
        # A zero tail starts training from plain interpolation.
        "tail": np.zeros((outputs, channels, 3, 3)),
        "tail_bias": np.zeros(outputs),
    }
    if pairs.degradation.is_noisy:
        arrays["gate"] = np.zeros((net.blocks, channels, channels))
    return {name: _tensor(values).requires_grad_() for name, values in arrays.items()}


def _fixed_weights(pairs: Pairs) -> Weights:
    reduce = pairs.degradation.operator(pairs.large_size)
    fixed = {}
    for axis, operator in ("rows", reduce.rows), ("columns", reduce.columns):
        if pairs.degradation.is_noisy:
            # Matching a noisy input exactly would put its noise back.
            fixed[f"enlarge_{axis}"] = bicubic_matrix(*operator.shape)
        else:
            fixed[f"reduce_{axis}"] = operator
            fixed[f"enlarge_{axis}"] = _smooth_inverse(operator, pairs.scale)
    return {name: _tensor(values) for name, values in fixed.items()}


def _smooth_inverse(operator: Array, scale: int) -> Array:
    """The smoothest enlargement that `operator` undoes exactly, centred or not."""
    pixels = np.arange(operator.shape[1])
    distance = np.abs(pixels - pixels[:, None]) / scale
    covariance = (1 + distance) * np.exp(-distance) + 100  # Matern 3/2, plus a free mean
    inverse = np.linalg.solve(operator @ covariance @ operator.T, operator @ covariance).T
    return np.where(np.abs(inverse) < 1e-9, 0, inverse)


def _tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
