"""The one training loop, with Muon for the body's kernels and Adam for the rest. It can resume."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from daskfacesr.errors import RunFailed
from daskfacesr.imaging.arrays import Array, hash_bytes, split_rows
from daskfacesr.methods.method import Progress
from daskfacesr.methods.network.modules import FAST_TYPE

SAVE_SECONDS = 20.0
_MOMENTUM, _SQUARES = 0.9, 0.99
_MUON_LAYERS = ("first.weight", "second.weight", "down.weight", "up.weight")

Loss = Callable[[np.random.Generator, int], Tensor]
"""A function that draws so many new examples with the generator, and returns their mean loss."""


class Checkpoint:
    """A file with the state of a fit. That of a fit with other settings or data is not resumed."""

    def __init__(self, path: Path, settings: object, data: Iterable[object] = ()) -> None:
        digests = (hash_bytes(repr(a.shape).encode(), a.tobytes()) for a in map(np.asarray, data))
        self.path, self.fit = path, hash_bytes(repr((settings, *digests)).encode())

    def load(self) -> dict[str, Array]:
        """Return the saved arrays, or none if the file is missing, damaged or another fit's."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                state = dict(saved)
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return {}
        return state if str(state.pop("fit", "")) == self.fit else {}

    def save(self, state: dict[str, Array]) -> None:
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, fit=self.fit, **state)
        partial.replace(self.path)


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a network is trained."""

    steps: int
    batch: int
    shard: int
    """How many of a batch's examples one core takes."""
    rate: float
    decay: float
    seed: int


def train(
    network: nn.Module,
    make_loss: Callable[[int], Loss],
    schedule: Schedule,
    progress: Progress,
    checkpoint: Checkpoint | None,
) -> None:
    """Train in place, to the same weights whatever the cores, however often it is interrupted."""
    weights = dict(network.train().to(memory_format=torch.channels_last).named_parameters())  # type: ignore[call-overload]
    tensors = {f"weight/{name}": weight.detach() for name, weight in weights.items()}
    for name, weight in weights.items():
        tensors[f"momentum/{name}"] = torch.zeros_like(weight)
        if not name.endswith(_MUON_LAYERS):
            tensors[f"squares/{name}"] = torch.zeros_like(weight)
    saved = checkpoint.load() if checkpoint else {}
    done = int(saved.pop("done", 0))
    for name, values in saved.items():
        tensors[name].copy_(torch.from_numpy(values))

    def differentiate(loss: Loss, step: int, shard: slice) -> tuple[Tensor, ...]:
        count = shard.stop - shard.start
        value = loss(np.random.default_rng([schedule.seed, step, shard.start]), count)
        if not value.isfinite():
            raise RunFailed(f"Training diverged at rate {schedule.rate:g}. Lower its --set rate=.")
        share = value * count / schedule.batch
        return torch.autograd.grad(share, list(weights.values()), materialize_grads=True)

    def update(step: int, name: str, pieces: tuple[Tensor, ...]) -> None:
        weight, gradient = weights[name].detach(), sum(pieces[1:], pieces[0])
        momentum = tensors[f"momentum/{name}"].lerp_(gradient, 1 - _MOMENTUM)
        # The rate has a short warm-up and a plateau, and then falls straight to zero.
        rising, falling = (step + 1) / (0.03 * schedule.steps), (1 - step / schedule.steps) / 0.8
        rate = schedule.rate * min(rising, 1, falling)
        if name.endswith(_MUON_LAYERS):
            direction = _orthogonalise(gradient.lerp_(momentum, _MOMENTUM))
            weight.mul_(1 - rate * schedule.decay).sub_(direction, alpha=rate)
        else:  # Adam
            squares = tensors[f"squares/{name}"].lerp_(gradient.square(), 1 - _SQUARES)
            unbiased = (1 - _SQUARES ** (step + 1)) ** 0.5 / (1 - _MOMENTUM ** (step + 1))
            weight.addcdiv_(momentum, squares.sqrt().add_(1e-9), value=-unbiased * rate / 5)

    shards = list(split_rows(schedule.batch, schedule.shard))
    saved_at = time.monotonic()
    with _start_threads(len(shards)) as pool:
        for step in range(done, schedule.steps):
            parts = pool.map(partial(differentiate, make_loss(step), step), shards)
            list(pool.map(partial(update, step), weights, zip(*parts, strict=True)))
            last = step + 1 == schedule.steps
            if checkpoint and (last or time.monotonic() - saved_at >= SAVE_SECONDS):
                arrays = {name: values.contiguous().numpy() for name, values in tensors.items()}
                checkpoint.save(arrays | {"done": np.array(step + 1)})
                saved_at = time.monotonic()
            progress(step + 1, schedule.steps)
    network.eval()


def _orthogonalise(kernel: Tensor) -> Tensor:
    """Bring the singular values near 1 by Newton-Schulz iteration, as Jordan et al.'s Muon does."""
    channels_last = kernel.permute(0, 2, 3, 1)
    matrix = (channels_last.flatten(1) / (kernel.norm() + 1e-12)).to(FAST_TYPE)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.float().view(channels_last.shape).permute(0, 3, 1, 2)


@contextmanager
def _start_threads(shards: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread for each shard: that scales better than splitting each convolution, and
    makes the model the same for any number of cores."""
    # Not PyTorch's own count: starting a local Dask cluster sets OMP_NUM_THREADS=1 in its driver.
    cores, threads = os.cpu_count() or 1, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(shards, cores), "train", torch.set_num_threads, (1,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)
