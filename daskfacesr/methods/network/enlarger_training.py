"""Train `portrait`'s enlarger, on random pieces of unaligned pictures and damage done to them."""

import io
from collections.abc import Mapping
from itertools import chain
from math import ceil, cos, log, radians, sin
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageFilter
from scipy import ndimage
from torch import Tensor

from daskfacesr.imaging.arrays import Faces, Pictures, Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.method import Progress
from daskfacesr.methods.network.export import export_network
from daskfacesr.methods.network.modules import YCC, Enlarger, draw_weights, tensor
from daskfacesr.methods.network.trainer import Checkpoint, Schedule, train

_CROP_PIXELS = 24 * 24
"""A batch is counted in crops of this many small pixels, whatever the shapes drawn."""
_SHAPES = np.array([[14, 19, 24, 24, 30, 30, 29, 32, 43], [12, 17, 22, 24, 25, 25, 27, 32, 42]]).T
_USUAL_SHAPE, _EXPORT_CROPS = 4, 128
_CHROMA_WEIGHT = 0.3
_NEGLIGIBLE_ERROR = 1.0
_SMALLEST_ZOOM, _LARGEST_ZOOM = 0.35, 1.1
_LEVELS = np.arange(256) / 128
_FILTERS = {
    Image.Resampling.BICUBIC: 0.52,
    Image.Resampling.BOX: 0.2,
    Image.Resampling.BILINEAR: 0.09,
    Image.Resampling.LANCZOS: 0.11,
    Image.Resampling.HAMMING: 0.03,
    Image.Resampling.NEAREST: 0.05,
}
"""The chance that each filter reduces an example."""


def fit_enlarger(
    start: Mapping[str, Tensor] | None,
    pictures: Pictures,
    degradation: Degradation,
    schedule: Schedule,
    progress: Progress,
    path: Path | None,
) -> bytes:
    """Train from the weights `start`, or random ones, on RGB pictures. Return the ONNX graph."""
    scale, network = degradation.scale, Enlarger(degradation.scale)
    if start:
        network.start_from(start)
    else:
        draw_weights(network, schedule.seed)
    # The crops' sides are odd and even, and none is more than most pictures can fill.
    typical = np.median([picture.size[::-1] for picture in pictures], axis=0) // scale
    shapes = np.minimum(_SHAPES * 4 // max(4, scale), typical).astype(int).tolist()
    basis = np.kron(np.eye(scale**2), YCC.T * np.sqrt([1, _CHROMA_WEIGHT, _CHROMA_WEIGHT]))

    def draw_examples(size: Size, count: int, random: Generator) -> tuple[Faces, Faces]:
        """Return a batch of small images of `size`, and the large ones that they came from."""
        crops = [draw_crop(pictures, size.enlarged(scale), random) for _ in range(count)]
        large = _stack(crops)
        if not degradation.is_noisy:
            return degradation(large), large
        return _stack([reduce_at_random(crop, scale, random) for crop in crops]), large

    def measure_loss(random: Generator, crops: int) -> Tensor:
        """Take the logarithm of each crop's error, so clean and dim ones count like noisy ones."""
        size = Size(*shapes[random.integers(len(shapes))])
        count = min(max(1, round(crops * _CROP_PIXELS / size.pixels)), 4 * crops)
        small, large = draw_examples(size, count, random)
        restored = network(tensor(small.transpose(0, 3, 1, 2)))
        blocks = large.reshape(count, size.height, scale, size.width, -1).swapaxes(2, 3)
        truth = tensor(blocks.reshape(count, size.pixels, -1))
        errors = (restored.permute(0, 2, 3, 1).flatten(1, 2) - truth) @ tensor(basis)
        return (3 * errors.square().mean((1, 2)) + _NEGLIGIBLE_ERROR).log().mean()

    data = chain((weight.detach() for weight in network.parameters()), pictures)
    checkpoint = Checkpoint(path, (schedule, degradation), data) if path else None
    train(network, lambda step: measure_loss, schedule, progress, checkpoint)
    size, random = Size(*shapes[_USUAL_SHAPE]), np.random.default_rng(schedule.seed)
    return export_network(network, *draw_examples(size, _EXPORT_CROPS, random))


def _stack(images: Pictures) -> Faces:
    return np.stack([np.asarray(image.convert("RGB")) for image in images])


def draw_crop(pictures: Pictures, size: Size, random: Generator) -> Image.Image:
    """Return an RGB image of `size`, or a grey one, cut from one of the RGB `pictures`."""
    if random.random() < 0.05:
        turn = [Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270][random.integers(2)]
        crop = _cut_piece(pictures, Size(size.width, size.height), random).transpose(turn)
    elif random.random() < 0.22:
        crop = _cut_tilted(pictures, size, random)
    else:
        crop = _cut_piece(pictures, size, random)
    if random.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if random.random() < 0.06:
        crop = _cover_partly(crop, _cut_piece(pictures, size, random), random)
    for chance, change in (0.12, _mark), (0.2, _shade), (0.7, _relight), (0.06, _tone):
        if random.random() < chance:
            crop = change(crop, random)
    return crop.convert("L") if random.random() < 0.2 else crop


def _cut_piece(pictures: Pictures, size: Size, random: Generator) -> Image.Image:
    for _ in range(8):
        picture = pictures[int(random.integers(len(pictures)))]
        least = max(size.width / picture.width, size.height / picture.height)
        if least <= _LARGEST_ZOOM:
            break
    low, high = _SMALLEST_ZOOM, _LARGEST_ZOOM
    zoom = max(least, np.exp(random.uniform(log(max(low, min(least, high))), log(high))))
    if least <= 1 and random.random() < 0.25:
        zoom = 1
    width, height = min(size.width / zoom, picture.width), min(size.height / zoom, picture.height)
    # Faces are more often in the middle. Whole offsets keep a piece at zoom 1 as sharp as it was.
    left = int(random.beta(2, 2) * (picture.width - width))
    top = int(random.beta(2, 2) * (picture.height - height))
    kind = Image.Resampling.LANCZOS if random.random() < 0.6 else Image.Resampling.BICUBIC
    return picture.resize(size[::-1], kind, (left, top, left + width, top + height))


def _cut_tilted(pictures: Pictures, size: Size, random: Generator) -> Image.Image:
    angle = radians(random.normal(0, 13))
    c, s = cos(angle), sin(angle)
    height, width = size
    outer = Size(ceil(abs(c) * height + abs(s) * width), ceil(abs(c) * width + abs(s) * height))
    left = (outer.width - c * width - s * height) / 2
    top = (outer.height + s * width - c * height) / 2
    return _cut_piece(pictures, outer, random).transform(
        (width, height), Image.Transform.AFFINE, (c, s, left, -s, c, top), Image.Resampling.BICUBIC
    )


def _cover_partly(crop: Image.Image, other: Image.Image, random: Generator) -> Image.Image:
    """Put something else in front of the face or around it, as in a candid photo."""
    mask = Image.new("L", (3 * crop.width, 3 * crop.height))
    corners = random.uniform(-0.3, 1.3, (random.integers(3, 6), 2)) * mask.size
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 255)
    return Image.composite(other, crop, mask.reduce(3))


def _mark(crop: Image.Image, random: Generator) -> Image.Image:
    """Draw dark spots and thin rims, so that moles and spectacles are not taken for noise."""
    mask = Image.new("L", (3 * crop.width, 3 * crop.height))
    draw = ImageDraw.Draw(mask)
    for _ in range(random.integers(1, 4)):
        centre, strength = random.random(2) * mask.size, int(random.integers(90, 256))
        if random.random() < 0.7:
            draw.circle(centre.tolist(), random.uniform(3, 10), strength)
        else:
            reach = random.uniform(25, 70) * np.array([1, random.uniform(0.5, 1)])
            box = [*(centre - reach), *(centre + reach)]
            draw.ellipse(box, outline=strength, width=int(random.integers(3, 9)))
    ink = tuple(int(level) for level in random.uniform(0, 1) * np.array([90, 60, 50]))
    return Image.composite(Image.new("RGB", crop.size, ink), crop, mask.reduce(3))


def _shade(crop: Image.Image, random: Generator) -> Image.Image:
    """Add anything from gentle side light to hard cast shadows."""
    coarse = to_uint8(random.normal(128, 40, random.integers(2, 5, 2)))
    field = Image.fromarray(coarse).resize(crop.size, Image.Resampling.BICUBIC)
    hardness, depth = np.exp(random.uniform(log(2), log(40))), random.uniform(0.3, 0.9)
    light = 1 - depth / (1 + np.exp(hardness * (_LEVELS - 0.95)))
    return ImageChops.multiply(crop, field.point(to_uint8(255 * light).tolist()).convert("RGB"))


def _relight(crop: Image.Image, random: Generator) -> Image.Image:
    gain = random.uniform(0.15, 0.6) if random.random() < 0.15 else np.exp(random.normal(-0.1, 0.2))
    tint, gamma = np.exp(random.normal(0, 0.06, (3, 1))), np.exp(random.normal(0.05, 0.22))
    return crop.point(to_uint8(128 * gain * tint * _LEVELS**gamma).ravel().tolist())


def _tone(crop: Image.Image, random: Generator) -> Image.Image:
    """Return the crop as an old print: of one tint, and faded."""
    tint = np.exp(random.uniform(0, 0.2) * np.array([1, 0, -1.3]) + random.normal(0, 0.02, 3))
    black, white = random.uniform(0, 70), random.uniform(180, 255)
    levels = tint[:, None] * (black + (white - black) * _LEVELS / 2)
    return crop.convert("L").convert("RGB").point(to_uint8(levels).ravel().tolist())


def reduce_at_random(large: Image.Image, scale: int, random: Generator) -> Image.Image:
    """Reduce by any filter. About two in five have no defocus, sharpening, noise or JPEG."""
    if random.random() < 0.2:
        large = large.filter(ImageFilter.GaussianBlur(random.uniform(0.15, 0.7) * scale))
    kind = random.choice(list(_FILTERS), p=list(_FILTERS.values()))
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
