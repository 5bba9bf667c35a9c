"""Train the ready model's assessor, on damage whose strength is known."""

from collections.abc import Sequence
from string import ascii_letters, digits

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.methods.network.enlarger_training import (
    add_noise,
    compress,
    draw_crop,
    reduce_at_random,
)
from daskfacesr.methods.network.modules import tensor
from daskfacesr.methods.network.trainer import Schedule
from recipes.modules import Assessor
from recipes.wear import Worn, wear

SCHEDULE = Schedule(steps=4500, batch=16, shard=16, rate=0.01, decay=0.05, seed=0)
_SIDES = (32, 64, 96, 128, 160)
_LEAST_WEAR = 0.01


def draw_examples(
    pictures: Sequence[Image.Image], side: int, count: int, random: Generator
) -> tuple[Faces, Array, Array]:
    """Return RGB images, the logarithms of their softness and wear, and where they are sharp."""
    images, labels, masks = [], [], []
    for _ in range(count):
        sharp, (image, softness) = _draw_pair(pictures, side, random)
        light = np.asarray(sharp.convert("L"), np.float32)
        error = np.sqrt(np.square(np.asarray(image.convert("L")) - light).mean())
        labels.append(np.log([softness, error / (light.std() + 10) + _LEAST_WEAR]))
        mask = Image.new("L", image.size, 255 * (image is sharp))
        if side > 64 and image is not sharp and random.random() < 0.25:
            marks = _draw_marks(side, random)
            ink = Image.new(
                "L", image.size, int(random.choice([0, 255, int(random.integers(256))]))
            )
            image = Image.composite(ink.convert(image.mode), image, marks)
            mask = marks.point(lambda level: 255 * (level > 0))
        images.append(np.asarray(image.convert("RGB")))
        masks.append(np.asarray(mask.reduce(16)) > 8)
    return np.stack(images), np.array(labels), np.array(masks)


def measure_loss(
    network: Assessor, pictures: Sequence[Image.Image], random: Generator, count: int
) -> Tensor:
    losses = []
    for side in random.choice(_SIDES, 2, replace=False):
        images, labels, masks = draw_examples(pictures, int(side), count // 2, random)
        maps = network(tensor(images.transpose(0, 3, 1, 2))).float()
        votes = (maps[:, :1].flatten(2).softmax(2) * maps[:, 1:3].flatten(2)).sum(2)
        errors = functional.smooth_l1_loss(votes, tensor(labels), beta=0.15, reduction="none")
        real = functional.binary_cross_entropy_with_logits(maps[:, 3], tensor(masks))
        losses.append((errors[:, 0] + errors[:, 1] / 2).mean() + real)
    return losses[0] + losses[1]


def _draw_pair(
    pictures: Sequence[Image.Image], side: int, random: Generator
) -> tuple[Image.Image, Worn]:
    kind = random.random()
    if side <= 64 and kind < 0.55:
        # A small face as the enlarger knows it. Its damage is too slight to count as softness.
        large = draw_crop(pictures, Size(3 * side, 3 * side), random)
        return large.resize((side, side)), Worn(reduce_at_random(large, 3, random), 1)
    sharp = draw_crop(pictures, Size(side, side), random)
    if kind > 0.85:
        return sharp, Worn(sharp, 1)
    if kind > 0.78:
        slight = add_noise(sharp, random.uniform(0, 2), random)
        return sharp, Worn(compress(slight, int(random.integers(75, 98)), random), 1)
    return sharp, wear(sharp, random, most_reduction=min(side / 12, random.choice([5.0, 11.0])))


def _draw_marks(side: int, random: Generator) -> Image.Image:
    """Return the mask of a caption, a border or scratches: sharp things on a soft picture."""
    mask = Image.new("L", (2 * side, 2 * side))
    draw, place = ImageDraw.Draw(mask), random.random(2) * 2 * side
    match random.integers(3):
        case 0:
            text = "".join(random.choice(list(ascii_letters + digits), random.integers(3, 14)))
            font = ImageFont.load_default(random.uniform(18, 44))
            draw.text(place.tolist(), text, 255, font, "mm")
        case 1:
            corners = random.uniform(-30, 30, 4) + np.array([0, 0, 2 * side, 2 * side])
            mask.paste(255, (0, 0, *mask.size))
            draw.rectangle(corners.tolist(), 0)
        case _:
            steps = random.normal(0, side / 3, (random.integers(2, 6), 2)).cumsum(axis=0)
            draw.line((place + steps).ravel().tolist(), 255, int(random.integers(1, 6)))
    return mask.reduce(2)
