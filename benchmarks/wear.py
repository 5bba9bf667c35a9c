"""Ways to damage an image without changing its size, with Pillow and SciPy alone."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from daskfacesr.imaging.resample import to_uint8

Wear = Callable[[Image.Image], Image.Image]
_FILTER = Image.Resampling


def jpeg(image: Image.Image, quality: int = 15) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def enlarged(image: Image.Image, factor: int = 4) -> Image.Image:
    small = image.resize((image.width // factor, image.height // factor), _FILTER.BICUBIC)
    return jpeg(small.resize(image.size, _FILTER.BILINEAR), 90)


def pixelated(image: Image.Image) -> Image.Image:
    small = image.resize((image.width // 3, image.height // 3), _FILTER.BOX)
    return small.resize(image.size, _FILTER.NEAREST)


def soft(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(2)))
    noise = np.random.default_rng(int(pixels.sum())).normal(0, 5, pixels.shape)
    return jpeg(Image.fromarray(to_uint8(pixels + noise)), 80)


def shaken(image: Image.Image) -> Image.Image:
    pixels = ndimage.uniform_filter1d(np.asarray(image, float), 7, axis=1)
    return jpeg(Image.fromarray(to_uint8(pixels)), 85)


def grainy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noise = np.random.default_rng(int(pixels.sum())).normal(size=(*pixels.shape[:2], 1))
    noise = ndimage.gaussian_filter(noise, (0.7, 0.7, 0))
    return Image.fromarray(to_uint8(pixels + 10 * noise / noise.std()))


def printed(image: Image.Image, spacing: float = 4, degrees: float = 45) -> Image.Image:
    """Return the image in grey, as a halftone of black dots that was then scanned."""
    light = np.asarray(image.convert("L").resize((4 * image.width, 4 * image.height)))
    turned = (np.indices(light.shape).T @ [1, 1j]).T * np.exp(1j * np.radians(degrees))
    waves = sum(np.cos(np.pi * part / (2 * spacing)) for part in (turned.real, turned.imag))
    ranks = np.ravel(waves).argsort().argsort().reshape(light.shape)
    return Image.fromarray(light > 255 * ranks / ranks.size).convert("RGB").reduce(4)


def interlaced(image: Image.Image, motion: int = 3) -> Image.Image:
    pixels = np.array(image)
    pixels[1::2] = ndimage.shift(pixels[1::2], (0, motion, 0), order=0, mode="nearest")
    return Image.fromarray(pixels)


WEAR: dict[str, Wear] = {
    "enlarged": enlarged,
    "pixelated": pixelated,
    "soft": soft,
    "shaken": shaken,
    "grain": grainy,
    "JPEG": jpeg,
}
