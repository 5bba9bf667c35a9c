"""Fully convolutional RGB networks that restore each image on its own pixels, unaligned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from math import isqrt
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.boxes import is_large
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.method import Arrays, Hints, Pairs, ReportingRestorer, Restored, parameter
from daskfacesr.methods.network.running import NetworkMethod, as_arrays, runner, tiled

if TYPE_CHECKING:
    from daskfacesr.methods.network.modules import Enlarger

MOST_PICTURES = 2400
"""A fit learns from a sample of this many pictures."""
_PICTURE_BYTES, _LARGEST_SIDE = 1 << 30, 640
_SHARD = 16
_BLIND_NETWORKS = ("assessor", "repairer", "x2")


@dataclass(frozen=True)
class Portrait(NetworkMethod):
    """Networks for unaligned images of any size: the ready model. Fitting adapts its enlarger."""

    name = "portrait"
    revision = 2
    color = True
    any_size = True
    reported_columns = ("detail", "kept")

    steps: int = parameter(800, "training steps: the budget", 1, 1e8)
    batch: int = parameter(32, "crops per step; each 16 can use a core", 1, 1024)
    rate: float = parameter(0.002, "peak learning rate", 1e-6, 0.2)
    decay: float = parameter(0.05, "weight decay", 0, 4)
    start: str = parameter(
        "ready",
        "first weights: the ready model's at this scale, those at x4, or random ones",
        choices=("ready", "x4", "random"),
    )

    def fit(self, pairs: Pairs) -> Arrays:
        self.require_fit()
        sample = np.linspace(0, len(pairs) - 1, min(len(pairs), MOST_PICTURES)).round().astype(int)
        pictures = [
            as_picture(face, len(sample))
            for rows in np.array_split(sample, -(-len(sample) // 64))
            for face in pairs.faces[rows]
        ]
        return self.fit_pictures(pictures, pairs.degradation, pairs.progress, pairs.checkpoint)

    def fit_pictures(
        self,
        pictures: Sequence[Image.Image],
        degradation: Degradation,
        progress: Callable[[int, int], None],
        checkpoint: Path | None,
    ) -> Arrays:
        """Do what `fit` does, on images of any sizes from `as_picture`."""
        from daskfacesr.methods.network.enlarger_training import fit_enlarger
        from daskfacesr.methods.network.trainer import Schedule

        start = self._make_enlarger(degradation)
        schedule = Schedule(self.steps, self.batch, _SHARD, self.rate, self.decay, degradation.seed)
        graph = fit_enlarger(start, pictures, degradation, schedule, progress, checkpoint)
        return gather_arrays(degradation, graph)

    def untrained(self, pictures: Sequence[Image.Image], degradation: Degradation) -> Arrays:
        """Return the model that `fit_pictures` starts from."""
        from daskfacesr.methods.network.enlarger_training import export_enlarger

        if self.start == "ready":
            return gather_arrays(degradation)
        graph = export_enlarger(self._make_enlarger(degradation), pictures, degradation)
        return gather_arrays(degradation, graph)

    def bind_on(self, arrays: Arrays, device: str) -> ReportingRestorer:
        from daskfacesr.methods.network.blind import CELL, BlindRestorer, measure_widths

        scale = int(arrays["scale"][0])
        enlarge = tiled(runner(arrays["onnx"], device), scale) if scale > 1 else np.asarray
        if "assessor" in arrays:
            assess = runner(arrays["assessor"], device, CELL)
            repair = tiled(runner(arrays["repairer"], device, CELL), 1, CELL)
            double = tiled(runner(arrays["x2"], device), 2)
            return BlindRestorer(assess, repair, double, enlarge, scale)

        def enlarge_small_faces(images: Faces, hints: Hints) -> Restored:
            kept = np.array([is_large(box, scale) for box in hints.boxes])
            # With no assessor, every pixel is taken for real detail.
            columns = {"detail": measure_widths(images, hints), "kept": kept}
            return Restored(images if kept.all() else enlarge(images), columns)

        return enlarge_small_faces

    def memory(self, count: int, large: Size, scale: int) -> int:
        pictures = min(4 * count * large.pixels, _PICTURE_BYTES)
        return (1 << 30) + pictures + self.batch * (8 << 20)

    def _make_enlarger(self, degradation: Degradation) -> "Enlarger":
        from daskfacesr.methods.network.export import read_weights
        from daskfacesr.methods.network.modules import Enlarger, draw_weights

        network = draw_weights(Enlarger(degradation.scale), degradation.seed)
        if self.start != "random":
            name = f"x{degradation.scale}" if self.start == "ready" else self.start
            network.start_from(read_weights(read_ready(name).tobytes()))
        return network


def read_ready(network: str) -> Array:
    """Return the bytes of one of the ONNX files that come with the package."""
    file = files("daskfacesr.methods.network") / f"portrait-{network}.onnx"
    return np.frombuffer(file.read_bytes(), np.uint8)


def gather_arrays(degradation: Degradation, enlarger: bytes | None = None) -> Arrays:
    """Return a model's arrays, with the ready model's enlarger unless another is given.

    A model for a named degradation knows its input, and so has no blind restoration.
    """
    arrays = {"scale": np.array([degradation.scale])}
    if degradation.scale > 1:
        arrays |= as_arrays(enlarger) if enlarger else {"onnx": read_ready(f"x{degradation.scale}")}
    if degradation.is_noisy:
        arrays |= {name: read_ready(name) for name in _BLIND_NETWORKS}
    return arrays


def as_picture(image: Faces, among: int) -> Image.Image:
    """Return one image as RGB, reduced if need be so that `among` of them fit in memory."""
    picture = Image.fromarray(image).convert("RGB")
    pixels = min(_LARGEST_SIDE**2, _PICTURE_BYTES // (4 * among))
    if picture.width * picture.height <= pixels:
        return picture
    width = max(1, isqrt(pixels * picture.width // picture.height))
    return picture.resize((width, max(1, pixels // width)), Image.Resampling.LANCZOS)
