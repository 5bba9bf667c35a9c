"""Train `portrait`'s enlarger: what a batch is, and what counts as an error."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.random import Generator
from torch import Tensor

from daskfacesr.imaging.arrays import Faces, Pictures, Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.method import Progress
from daskfacesr.methods.network.examples import draw_crop, reduce_at_random
from daskfacesr.methods.network.export import export_network
from daskfacesr.methods.network.modules import YCC, Enlarger, draw_weights, tensor
from daskfacesr.methods.network.trainer import Checkpoint, Schedule, train

_CROP_PIXELS = 24 * 24
"""A batch is counted in crops of this many small pixels, whatever the shapes drawn."""
_SHAPES = np.array([[14, 19, 24, 24, 30, 30, 29, 32, 43], [12, 17, 22, 24, 25, 25, 27, 32, 42]]).T
_USUAL_SHAPE, _EXPORT_CROPS = 4, 128
_CHROMA_WEIGHT = 0.3
_NEGLIGIBLE_ERROR = 1.0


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
