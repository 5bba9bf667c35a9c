"""What may have happened to a small image found in the wild, drawn at random for training."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter
from scipy import ndimage

from daskfacesr.imaging.resample import to_uint8

_FILTERS = {
    Image.Resampling.BICUBIC: 0.52,
    Image.Resampling.BOX: 0.2,
    Image.Resampling.BILINEAR: 0.09,
    Image.Resampling.LANCZOS: 0.11,
    Image.Resampling.HAMMING: 0.03,
    Image.Resampling.NEAREST: 0.05,
}
_THRESHOLDS = np.cumsum(list(_FILTERS.values()))[:-1]


def reduce_at_random(large: Image.Image, scale: int, random: Generator) -> Image.Image:
    """Reduce by any filter. About two in five have no defocus, sharpening, noise or JPEG."""
    if random.random() < 0.2:
        large = large.filter(ImageFilter.GaussianBlur(random.uniform(0.15, 0.7) * scale))
    kind = list(_FILTERS)[np.searchsorted(_THRESHOLDS, random.random())]
    small = large.resize((large.width // scale, large.height // scale), kind)
    if random.random() < 0.06:
        small = sharpen(small, random)
    if random.random() < 0.23:
        small = add_noise(small, random.uniform(1, 9), random, grain_share=0.15)
    if random.random() < 0.33:
        small = compress(small, int(random.triangular(20, 78, 98)), random)
    return small


def add_noise(
    image: Image.Image, deviation: float, random: Generator, grain_share: float = 0.55
) -> Image.Image:
    """Add a sensor's noise, or a film's grain, which is coarser and mostly grey."""
    pixels = np.asarray(image)
    is_grey = pixels.ndim == 2 or random.random() < 0.6
    noise = random.standard_normal((*pixels.shape[:2], 1 if is_grey else 3), np.float32)
    if random.random() < grain_share:
        noise = ndimage.gaussian_filter(noise, random.uniform(0.4, 1.1), truncate=2.5, axes=(0, 1))
        noise /= noise.std() + 1e-6
    noise = deviation * (noise[..., 0] if pixels.ndim == 2 else noise)
    if random.random() < 0.2:
        noise = noise * np.sqrt(pixels / np.float32(128))
    return Image.fromarray(to_uint8(pixels + noise))


def compress(image: Image.Image, quality: int, random: Generator) -> Image.Image:
    """Save as a JPEG, or now and then a WebP, whose blocks lie anywhere, as in a crop."""
    top, left = random.integers(16, size=2).tolist() if random.random() < 0.7 else (0, 0)
    pixels, file = np.asarray(image), io.BytesIO()
    padding = [(top, 0), (left, 0), (0, 0)][: pixels.ndim]
    padded = Image.fromarray(np.pad(pixels, padding, "symmetric"))
    if random.random() < 0.07:
        padded.save(file, "WEBP", quality=quality, method=0)
    else:
        subsampling = "4:2:0" if random.random() < 0.85 else "4:4:4"
        padded.save(file, "JPEG", quality=quality, subsampling=subsampling)
    return Image.open(file).convert(image.mode).crop((left, top, *padded.size))


def sharpen(image: Image.Image, random: Generator) -> Image.Image:
    """Sharpen as a camera or an editor does, with halos."""
    if random.random() < 0.5:
        return Image.blend(image, image.filter(ImageFilter.SHARPEN), random.uniform(0.4, 1.3))
    radius, percent = random.uniform(0.5, 2), int(random.integers(30, 160))
    return image.filter(ImageFilter.UnsharpMask(radius, percent, int(random.integers(4))))
