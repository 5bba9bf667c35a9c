"""Training `portrait`'s enlarger: what a batch is, and what counts as an error."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.network.examples import reduce_at_random, varied_crop
from daskfacesr.methods.network.export import export_network
from daskfacesr.methods.network.modules import YCC, Enlarger, tensor
from daskfacesr.methods.network.trainer import Checkpoint, Schedule, train

_CROP_PIXELS = 24 * 24
"""A batch is counted in crops of this many small pixels, whatever the shapes drawn."""
_SHAPES = np.array([[14, 19, 24, 24, 30, 30, 29, 32, 43], [12, 17, 22, 24, 25, 25, 27, 32, 42]]).T
_USUAL_SHAPE, _EXPORT_CROPS = 4, 128
_CHROMA_WEIGHT = 0.3
_NEGLIGIBLE_ERROR = 1.0


def fit_enlarger(
    network: Enlarger,
    pictures: Sequence[Image.Image],
    degradation: Degradation,
    schedule: Schedule,
    progress: Callable[[int, int], None],
    path: Path | None,
) -> bytes:
    """Train `network` further on the RGB `pictures`, and return its ONNX graph."""
    start = (weight.detach().numpy() for weight in network.parameters())
    data = chain(start, map(np.asarray, pictures))
    checkpoint = Checkpoint.of(path, (schedule, degradation), data)
    loss = partial(_loss, network, pictures, _shapes(pictures, degradation.scale), degradation)
    train(network, lambda step: loss, schedule, progress, checkpoint)
    return export_enlarger(network, pictures, degradation)


def export_enlarger(
    network: Enlarger, pictures: Sequence[Image.Image], degradation: Degradation
) -> bytes:
    size = _shapes(pictures, degradation.scale)[_USUAL_SHAPE]
    random = np.random.default_rng(degradation.seed)
    return export_network(network, *_examples(pictures, degradation, size, _EXPORT_CROPS, random))


def _shapes(pictures: Sequence[Image.Image], scale: int) -> list[Size]:
    """Return the small crops' sizes: odd and even, and none that most pictures cannot fill."""
    typical = np.median([picture.size[::-1] for picture in pictures], axis=0) // scale
    shapes = _SHAPES * 4 // max(4, scale)
    return [Size(*np.minimum(shape, typical).astype(int).tolist()) for shape in shapes]


def _loss(
    network: Enlarger,
    pictures: Sequence[Image.Image],
    shapes: Sequence[Size],
    degradation: Degradation,
    random: Generator,
    crops: int,
) -> Tensor:
    """Take the logarithm of each crop's error, so clean and dim ones count like noisy ones."""
    scale, size = degradation.scale, shapes[int(random.integers(len(shapes)))]
    count = min(max(1, round(crops * _CROP_PIXELS / size.pixels)), 4 * crops)
    small, large = _examples(pictures, degradation, size, count, random)
    restored = network(tensor(small.transpose(0, 3, 1, 2)))
    blocks = large.reshape(count, size.height, scale, size.width, -1).swapaxes(2, 3)
    truth = tensor(blocks.reshape(count, size.pixels, -1))
    errors = (restored.permute(0, 2, 3, 1).flatten(1, 2) - truth) @ tensor(_error_basis(scale))
    return (3 * errors.square().mean((1, 2)) + _NEGLIGIBLE_ERROR).log().mean()


def _examples(
    pictures: Sequence[Image.Image],
    degradation: Degradation,
    size: Size,
    count: int,
    random: Generator,
) -> tuple[Faces, Faces]:
    """Return RGB batches of small images of `size`, and of the large ones that they came from."""
    crops = [varied_crop(pictures, size.enlarged(degradation.scale), random) for _ in range(count)]
    large = _stacked(crops)
    if not degradation.is_noisy:
        return degradation(large), large
    return _stacked([reduce_at_random(crop, degradation.scale, random) for crop in crops]), large


def _stacked(images: Sequence[Image.Image]) -> Faces:
    return np.stack([np.asarray(image.convert("RGB")) for image in images])


@cache
def _error_basis(scale: int) -> Array:
    return np.kron(np.eye(scale**2), YCC.T * np.sqrt([1, _CHROMA_WEIGHT, _CHROMA_WEIGHT]))
