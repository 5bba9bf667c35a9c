"""Ways to make small images with Pillow alone, and an upscaler's gain on them."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import crop_to_scale, to_uint8

Upscaler = Callable[[Faces], Faces]
Reduction = Callable[[Image.Image, int], Image.Image]


def bicubic(large: Image.Image, scale: int) -> Image.Image:
    return large.resize((large.width // scale, large.height // scale), Image.Resampling.BICUBIC)


def jpeg(large: Image.Image, scale: int) -> Image.Image:
    file = io.BytesIO()
    bicubic(large, scale).save(file, "JPEG", quality=75)
    return Image.open(file)


def noise(large: Image.Image, scale: int) -> Image.Image:
    """The same in every channel, so that luminance gets all of it."""
    small = np.asarray(bicubic(large, scale).convert("RGB"))
    random = np.random.default_rng(int(small.sum()))
    return Image.fromarray(to_uint8(small + random.normal(0, 5, (*small.shape[:2], 1))))


def defocus(large: Image.Image, scale: int) -> Image.Image:
    return bicubic(large.filter(ImageFilter.GaussianBlur(scale / 2)), scale)


def sharpened(large: Image.Image, scale: int) -> Image.Image:
    return bicubic(large, scale).filter(ImageFilter.SHARPEN)


REDUCTIONS: dict[str, Reduction] = {
    "bicubic": bicubic,
    "box": lambda large, scale: large.reduce(scale),
    "JPEG 75": jpeg,
    "noise 5": noise,
    "defocus": defocus,
}


def large_images(folder: Path) -> list[Image.Image]:
    known = Image.registered_extensions()
    paths = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in known]
    return [Image.open(path).convert("RGB") for path in paths]


def pillow_bicubic(small: Faces, scale: int = 4) -> Faces:
    size = (scale * small.shape[2], scale * small.shape[1])
    large = [Image.fromarray(each).resize(size, Image.Resampling.BICUBIC) for each in small]
    return np.stack([np.asarray(each) for each in large])


def gains(
    upscale: Upscaler, truths: Sequence[Image.Image], reduce: Reduction, scale: int = 4
) -> Array:
    """Each image's luminance PSNR, less that of Pillow's bicubic."""

    def gain(image: Image.Image) -> float:
        large = crop_to_scale(np.asarray(image)[None], scale)
        small = np.asarray(reduce(Image.fromarray(large[0]), scale).convert("RGB"))[None]
        ours, plain = luminance(upscale(small)), luminance(pillow_bicubic(small, scale))
        return (psnr(ours, luminance(large)) - psnr(plain, luminance(large))).item()

    return np.array([gain(image) for image in truths])
