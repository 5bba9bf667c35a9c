"""Train the ready model's repairer: on squared error, and for its last steps on looks as well."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor
from torch.nn import functional

from daskfacesr.evaluate.lpips import LPIPS
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.methods.network.blind import CELL
from daskfacesr.methods.network.enlarger_training import draw_crop
from daskfacesr.methods.network.modules import tensor
from daskfacesr.methods.network.trainer import Loss, Schedule
from recipes.modules import Repairer
from recipes.wear import enlarge_thumbnail, wear

SCHEDULE = Schedule(steps=15_500, batch=24, shard=24, rate=0.005, decay=0.05, seed=0)
CLOSE_UPS_FROM, PERCEPTUAL_FROM, FINISH_FROM = 5000, 10_000, 11_900
"""The steps at which the phases of training begin."""
_WINDOW, _WINDOWS = 56, 6
_SIDES = (96, 96, 116, 136)
_PLANE_WEIGHTS = torch.tensor([1, 0.3, 0.3]).repeat_interleave(CELL**2)


def draw_examples(
    pictures: Sequence[Image.Image], side: int, count: int, random: Generator, whole: float = 0
) -> tuple[Faces, Faces]:
    """Return RGB batches of worn crops, and of the sharp ones that they were made from.

    The share `whole` is enlarged a whole number of times from its own corner, as a thumbnail is.
    """
    pairs = []
    for _ in range(count):
        sharp = draw_crop(pictures, Size(side + 8, side + 8), random)
        worn = wear(sharp, random).image if random.random() > 0.025 else sharp
        if random.random() < 0.04:
            worn = Image.composite(sharp, worn, draw_patch(sharp.size, random))
        left, top = random.integers(9, size=2).tolist()
        if whole and random.random() < whole:
            factor, left, top = int(random.choice([2, 3, 4, 4, 4])), 0, 0
            length = (side + 8) // factor * factor
            sharp = sharp.crop((0, 0, length, length))
            worn = enlarge_thumbnail(sharp, factor, random)
        box = left, top, left + side, top + side
        pairs.append([np.asarray(each.crop(box).convert("RGB")) for each in (worn, sharp)])
    stacked = np.array(pairs)
    return stacked[:, 0], stacked[:, 1]


def draw_patch(size: tuple[int, int], random: Generator) -> Image.Image:
    """Return the mask of a part that stays sharp, as when only something else was in focus."""
    mask = Image.new("L", size)
    radius = random.uniform(0.15, 0.5) * size[0]
    ImageDraw.Draw(mask).circle((random.random(2) * size).tolist(), radius, 255)
    return mask.filter(ImageFilter.BoxBlur(2))


def make_losses(
    network: Repairer, pictures: list[Image.Image], close_ups: list[Image.Image]
) -> Callable[[int], Loss]:
    """Return a function from a step's number to its loss.

    A large face is smoother than a small one. Without close-ups, the network sharpens it too much.
    """
    lpips = LPIPS(terms=4).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def measure_loss(step: int, random: Generator, crops: int) -> Tensor:
        side = _SIDES[random.integers(len(_SIDES))]
        if step >= PERCEPTUAL_FROM:  # LPIPS takes most of a step's time
            crops = 2 * crops // 3
        among = pictures + close_ups if step >= CLOSE_UPS_FROM else pictures
        count, is_finishing = round(crops * (_SIDES[0] / side) ** 2), step >= FINISH_FROM
        batches = draw_examples(among, side, count, random, whole=0.15 * is_finishing)
        worn, sharp = (tensor(batch.transpose(0, 3, 1, 2)) for batch in batches)
        restored, truth = network(worn), network.cells(sharp)
        errors = restored - truth
        squares = errors.square().mean((2, 3)) @ _PLANE_WEIGHTS / CELL**2
        # The logarithm makes lightly and badly worn crops count alike.
        if step < PERCEPTUAL_FROM:
            return (squares + 2).log().mean()
        # LPIPS sees the network's colours only at the end, so that it cannot teach invented ones.
        colours = (restored if is_finishing else truth)[:_WINDOWS, CELL**2 :]
        shown = torch.cat([restored[:_WINDOWS, : CELL**2], colours], 1)
        top, left = ((side - _WINDOW) * random.beta(2, 2, 2)).astype(int)
        window = np.s_[:_WINDOWS, :, top : top + _WINDOW, left : left + _WINDOW]
        looks = lpips(network.as_rgb(shown).permute(0, 3, 1, 2)[window] / 255, sharp[window] / 255)
        grid = _measure_grid(errors[:, : CELL**2])
        return (squares + 4 * grid + 2).log().mean() + (12 if is_finishing else 16) * looks.mean()

    return lambda step: partial(measure_loss, step)


def _measure_grid(errors: Tensor) -> Tensor:
    """Return the power of the error that repeats from cell to cell, which LPIPS would reward."""
    repeated = functional.avg_pool2d(errors - errors.mean(1, keepdim=True), 4)
    return repeated.square().mean((1, 2, 3))
