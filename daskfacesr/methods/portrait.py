"""Fully convolutional RGB networks that restore each image on its own pixels, unaligned."""

from dataclasses import dataclass
from importlib.resources import files
from math import isqrt
from pathlib import Path

import numpy as np
from PIL import Image

from daskfacesr.imaging.arrays import Array, Faces, Pictures, Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.method import Arrays, Pairs, Progress, Reporter, parameter
from daskfacesr.methods.network.running import NetworkMethod, as_arrays

MOST_PICTURES = 2400
"""A fit learns from a sample of this many pictures."""
_PICTURE_BYTES, _LARGEST_SIDE = 1 << 30, 640
_SHARD = 16


@dataclass(frozen=True)
class Portrait(NetworkMethod):
    """Networks for unaligned images of any size: the ready model. Fitting adapts its enlarger."""

    name = "portrait"
    revision = 2
    color = True
    any_size = True
    reported_columns = ("detail", "kept")

    steps: int = parameter(800, "training steps: the budget", 0, 1e8)
    batch: int = parameter(32, "crops per step; each 16 can use a core", 1, 1024)
    rate: float = parameter(0.002, "peak learning rate", 1e-6, 0.2)
    decay: float = parameter(0.05, "weight decay", 0, 4)
    start: str = parameter(
        "ready",
        "first weights: the ready model's at this scale, those at x4, or random ones",
        choices=("ready", "x4", "random"),
    )

    def fit(self, pairs: Pairs) -> Arrays:
        faces = pairs.sample(MOST_PICTURES).large
        pictures = [as_picture(face, len(faces)) for face in faces]
        return self.fit_pictures(pictures, pairs.degradation, pairs.progress, pairs.checkpoint)

    def fit_pictures(
        self, pictures: Pictures, degradation: Degradation, progress: Progress, path: Path | None
    ) -> Arrays:
        """Do what `fit` does, on images of any sizes from `as_picture`."""
        from daskfacesr.methods.network.enlarger_training import fit_enlarger
        from daskfacesr.methods.network.export import read_weights
        from daskfacesr.methods.network.trainer import Schedule

        if self.start == "ready" and not self.steps:
            return gather_arrays(degradation)
        name = f"x{degradation.scale}" if self.start == "ready" else self.start
        start = None if name == "random" else read_weights(read_ready(name).tobytes())
        schedule = Schedule(self.steps, self.batch, _SHARD, self.rate, self.decay, degradation.seed)
        graph = fit_enlarger(start, pictures, degradation, schedule, progress, path)
        return gather_arrays(degradation) | as_arrays(graph)

    def bind_on(self, arrays: Arrays, device: str) -> Reporter:
        from daskfacesr.methods.network.blind import BlindRestorer  # slow to import

        return BlindRestorer(arrays, device)

    def memory(self, count: int, large: Size, scale: int) -> int:
        pictures = min(4 * count * large.pixels, _PICTURE_BYTES)
        return (1 << 30) + pictures + self.batch * (8 << 20)


def read_ready(network: str) -> Array:
    """Return the bytes of one of the ONNX files that come with the package."""
    file = files("daskfacesr.methods.network") / f"portrait-{network}.onnx"
    return np.frombuffer(file.read_bytes(), np.uint8)


def gather_arrays(degradation: Degradation) -> Arrays:
    """Return the arrays of the ready model, as far as they serve for this degradation.

    A model for a named degradation knows its input, and so has no blind restoration.
    """
    arrays = {"scale": np.array([degradation.scale])}
    if degradation.scale > 1:
        arrays["onnx"] = read_ready(f"x{degradation.scale}")
    if degradation.is_noisy:
        arrays |= {name: read_ready(name) for name in ("assessor", "repairer", "x2")}
    return arrays


def as_picture(image: Faces, among: int) -> Image.Image:
    """Return one image as RGB, reduced if need be so that `among` of them fit in memory."""
    picture = Image.fromarray(image).convert("RGB")
    pixels = min(_LARGEST_SIDE**2, _PICTURE_BYTES // (4 * among))
    if picture.width * picture.height <= pixels:
        return picture
    width = max(1, isqrt(pixels * picture.width // picture.height))
    return picture.resize((width, max(1, pixels // width)), Image.Resampling.LANCZOS)
