"""What may have happened to a picture in an archive, drawn at random for training."""

from math import hypot, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from daskfacesr.imaging.arrays import Array
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.network.enlarger_training import add_noise, compress, sharpen

_FILTER = Image.Resampling
_REDUCERS = [_FILTER.BICUBIC] * 4 + [_FILTER.BOX, _FILTER.BILINEAR, _FILTER.LANCZOS] * 2
_ENLARGERS = [_FILTER.BILINEAR, _FILTER.BICUBIC] * 3 + [_FILTER.NEAREST] * 2 + [_FILTER.LANCZOS]


class Worn(NamedTuple):
    """A damaged image, and how many of its pixels a side hold one pixel of real detail."""

    image: Image.Image
    softness: float


def wear(sharp: Image.Image, random: Generator, most_reduction: float = 5.2) -> Worn:
    """Blur, reduce, add noise, compress, enlarge and save again: at least one of these."""
    blurs, reduces, is_noisy, compresses = random.random(4) < (0.45, 0.5, 0.4, 0.45)
    if not (blurs or reduces or is_noisy or compresses):
        is_noisy, compresses = random.permutation([True, False])
    reduces &= not blurs or random.random() < 0.55
    image, blur = _blur(sharp, random) if blurs else (sharp, 0.0)
    factor = random.uniform(1.25, most_reduction) if reduces else 1.0
    if reduces:
        size = round(sharp.width / factor), round(sharp.height / factor)
        aliases = factor < 2.5 and random.random() < 0.1
        image = image.resize(size, _FILTER.NEAREST if aliases else _pick(_REDUCERS, random))
    if random.random() < 0.05:
        image = sharpen(image, random)
    if is_noisy:
        image = add_noise(image, random.uniform(1, 16 / factor**0.6), random)
    if compresses:
        best = 92 if blurs or reduces or is_noisy else 55
        worst = 25 if factor > 2.5 else 7
        image = compress(image, round(np.exp(random.uniform(log(worst), log(best)))), random)
    if reduces:
        image = image.resize(sharp.size, _pick(_ENLARGERS, random))
    if random.random() < (0.22 if reduces else 0.04):
        image = add_noise(image, random.uniform(1, 9), random)
    if random.random() < (0.5 if reduces or not compresses else 0.15):
        image = compress(image, int(random.triangular(40, 90, 98)), random)
    return Worn(image, hypot(factor, blur))


def enlarge_thumbnail(sharp: Image.Image, factor: int, random: Generator) -> Image.Image:
    """Reduce by `factor` and enlarge again, and perhaps save the result as a JPEG."""
    small = sharp.resize((sharp.width // factor, sharp.height // factor), _pick(_REDUCERS, random))
    image = small.resize(sharp.size, _pick(_ENLARGERS, random))
    return compress(image, int(random.integers(70, 98)), random) if random.random() < 0.5 else image


def _blur(image: Image.Image, random: Generator) -> tuple[Image.Image, float]:
    """Return the image defocused or shaken, and the reduction that would lose about as much."""
    kind = random.random()
    if kind < 0.5:
        deviation = random.uniform(0.5, 2.7)
        return image.filter(ImageFilter.GaussianBlur(deviation)), 2 * deviation
    canvas = Image.new("L", (15 * 8, 15 * 8))
    if kind < 0.6:
        reach = random.uniform(1, 4)
        ImageDraw.Draw(canvas).circle((59.5, 59.5), 8 * reach, 255)
    else:
        length = random.uniform(3, 11)
        angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)], p=[0.35, 0.1, 0.55])
        step, reach = 4 * length * np.array([np.cos(angle), np.sin(angle)]), length / 3.5
        ImageDraw.Draw(canvas).line([*(59.5 - step), *(59.5 + step)], 255, 7)
    kernel: Array = np.asarray(canvas.reduce(8), np.float32)
    kernel = (kernel + kernel[::-1, ::-1]) / (2 * kernel.sum())
    pixels = np.asarray(image, np.float32)
    return Image.fromarray(to_uint8(ndimage.correlate(pixels, kernel, axes=(0, 1)))), reach


def _pick(filters: list[Image.Resampling], random: Generator) -> Image.Resampling:
    return filters[int(random.integers(len(filters)))]
