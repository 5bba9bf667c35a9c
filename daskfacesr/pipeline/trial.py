"""Estimating a job's time and disk, by trying a sample of its input in memory.

Half of a file's chance to be drawn goes by its bytes, and half is the same for all. So neither a
few large photos nor many tiny faces are missed. Each cost is then divided by that chance.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.cluster import Stopwatch
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.boxes import auto_scale, is_large, window
from daskfacesr.io.decode import open_image
from daskfacesr.io.encode import encode, matching_encoding
from daskfacesr.io.files import File, FileReader, iter_files
from daskfacesr.io.location import Location
from daskfacesr.io.source import Source
from daskfacesr.io.tables import read_boxes
from daskfacesr.methods.method import Hints, Restored
from daskfacesr.models.model import Model
from daskfacesr.models.ready import ready_model
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.inputs import is_files
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.restore import make_pair
from daskfacesr.pipeline.summary import format_bytes

STAGES = "detect", "ingest", "hallucinate", "export"
"""The labels of a job's stages, in order."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples are evenly spread, wherever they stop
_FEW, _MOST_DRAWS, _SECONDS_TO_DRAW = 20, 128, 10.0
_BATCH_PIXELS, _TILE_SIDE, _ROW_BYTES = 1 << 14, 512, 100
_SHEET_PIXELS, _SHEET_BYTES_A_PIXEL = 1_200_000, 0.4
_MOST_GROWTH = 4000
"""Bytes written for each byte read, at the worst: a flat PNG that is enlarged eight times."""

Costs = dict[str, float]
_COSTS = [*STAGES, "faces", "store_bytes", "export_bytes"]


class Draw(NamedTuple):
    """One image of a sample."""

    name: str
    weight: float
    """How many times its own cost the whole input would cost, if all were like it."""
    load: Callable[[], tuple[Faces, str]]
    """It returns the image's pixels, and the format that `restore` would write it in."""


class _StandIn(Model):
    """Enlarges plainly, in place of a model that is not fitted yet or may be slow."""

    def restore(self, small: Faces, *_: Any, **__: Any) -> Restored:
        return Restored(self.plain(small), {})


@dataclass
class Trial:
    """Tries the work of `job`, and of its export in `format`, on what it has yet to read."""

    job: Job
    folder: Location | None = None
    format: str = "png"
    photos: bool = False
    count: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    _bytes: int = 0
    _boxes: dict[str, list[Any]] = field(default_factory=dict)
    _draw: Callable[[float], Draw] | None = None

    def use_files(self, reader: FileReader, files: pd.DataFrame) -> None:
        """Take the sample from the files in this index."""
        sizes = files["size"].to_numpy()
        self.count, self._bytes, self._names = len(files), int(sizes.sum()), files["name"]
        chances, by_size = sizes + self._bytes // max(1, len(files)) + 1, sizes.argsort()
        ends = chances[by_size].cumsum()

        def draw(fraction: float) -> Draw:
            row = by_size[ends.searchsorted(fraction * ends[-1])]
            (file,) = iter_files(files.iloc[[row]])
            return Draw(file.name, ends[-1] / chances[row], partial(_load_file, reader, file))

        self._draw = draw

    def use_array(self, source: Source) -> None:
        """Take the sample from the rows of an array or a store, less those that are done."""
        receipts = self.job.output.table.receipts.values() if self.job.output.table else ()
        self.count = max(0, source.count - sum(each.faces - each.pending for each in receipts))
        self._bytes = self.count * int(np.prod(source.shape or (_TILE_SIDE, _TILE_SIDE)))

        def draw(fraction: float) -> Draw:
            row = np.array([int(fraction * source.count)])
            return Draw(f"row {row[0]}", self.count, lambda: (source.take(row).images[0], "png"))

        self._draw = draw

    def estimate(self, fewest: int, seconds: float = 0, *, is_timed: bool = True) -> Costs:
        """Return the one-core seconds of each stage, "faces", "store_bytes" and "export_bytes".

        It tries `fewest` images, and more until `seconds` have passed. Without `is_timed`, plain
        enlargement stands in for the model.
        """
        costs: dict[str, pd.Series] = {}
        scaled = []
        for draw in self._draw_some(fewest, seconds):
            if is_timed and not costs and draw.weight > _FEW:
                self._try(draw, is_timed)  # a slow first use must not be multiplied
            if draw.name not in costs:
                costs[draw.name] = pd.DataFrame(self._try(draw, is_timed), columns=_COSTS).sum()
            scaled.append(costs[draw.name] * draw.weight)
        return dict(pd.DataFrame(scaled, columns=_COSTS, dtype=float).mean().fillna(0))

    def estimate_stages(self) -> Costs:
        """Estimate quickly the seconds of each stage, for the time left that a run shows."""
        found = self.estimate(1, 1)
        return {stage: found[stage] for stage in STAGES if found[stage]}

    def require_room(self, found: Costs | None = None) -> None:
        """Refuse a job that does not fit on its disk. Nothing is tried unless it may not fit."""
        places = {"store_bytes": self.job.output.location, "export_bytes": self.folder}
        disks: dict[int, tuple[Path, list[str], int]] = {}
        for key, place in places.items():
            if place and place.is_local:
                path = next(p for p in (Path(place.url), *Path(place.url).parents) if p.exists())
                _, keys, free = disks.get(device := os.stat(path).st_dev, (path, [], 0))
                free = free or shutil.disk_usage(path).free
                if self.job.opener.overwrite is not Overwrite.NO:
                    free += sum(place.sizes().values())
                disks[device] = path, [*keys, key], free
        is_on_cpu = self.job.model.device == "cpu"  # the driver may have no other
        for path, keys, free in disks.values():
            if not found and _MOST_GROWTH * self._bytes > free:
                rough = self.estimate(2, is_timed=False)
                if 4 * sum(rough[key] for key in keys) > free:
                    found = self.estimate(8, _SECONDS_TO_DRAW, is_timed=is_on_cpu)
            if found and (needed := sum(found[key] for key in keys)) > free:
                raise Refused(
                    f"This job needs about {format_bytes(needed)} in {path}, where "
                    f"{format_bytes(free)} are free. Make room, write to another disk, or choose "
                    "a smaller --scale."
                )

    def _draw_some(self, fewest: int, seconds: float) -> Iterator[Draw]:
        deadline = time.monotonic() + seconds
        for number in range(_MOST_DRAWS if self.count else 0):
            if not self._draw or (number >= fewest and time.monotonic() > deadline):
                return
            yield self._draw((0.5 + number * _GOLDEN_RATIO) % 1)

    def _try(self, draw: Draw, is_timed: bool) -> list[Costs]:
        """Return the costs of each part of the work on one image."""
        job, watch = self.job, Stopwatch()
        try:
            with watch("ingest"):
                pixels, own_format = draw.load()
            model = job.step.by_scale.get(auto_scale(Size(*pixels.shape[:2])), job.model)
            if job.needs_fit or not is_timed:
                model = _StandIn(model.recipe, None, {})
            faces, decoding = [(pixels, Hints.unknown(1))], watch.seconds["ingest"]
            if job.finder:
                with watch("detect"):
                    found = self._find_faces(job.finder, draw.name, pixels)
                faces = [
                    _cut_out(pixels, box)
                    for box in found
                    if not job.step.degradation or is_large(box, job.model.recipe.scale)
                ]
                # Each stage decodes the photo again, if it has anything to do with it.
                watch.seconds["detect"] += decoding
                watch.seconds["ingest"] = decoding if faces else 0
            costs = [watch.seconds, *(self._try_face(model, *face) for face in faces)]
            if self.photos:
                costs += [{"export": decoding}, self._try_photo(model, pixels, own_format)]
        except (BadImage, Refused) as problem:
            self.failures[draw.name] = str(problem)
            return []
        return costs

    def _find_faces(self, finder: Finder, name: str, photo: Faces) -> Array:
        if finder.detector:
            return finder.detector.find(photo)
        if finder.boxes and not self._boxes:
            names = self._names.tolist()
            self._boxes = dict(zip(names, read_boxes(finder.boxes).match(names), strict=True))
        return np.array(self._boxes[name])

    def _try_face(self, model: Model, face: Faces, hints: Hints) -> Costs:
        # Small faces of one size are restored in batches, which is far faster than one by one.
        count = 1 if self.job.finder else max(1, _BATCH_PIXELS // Size(*face.shape[:2]).pixels)
        hints, watch = Hints(*(each.repeat(count, axis=0) for each in hints)), Stopwatch()
        with watch("hallucinate"):
            small, truth = make_pair(face[None].repeat(count, axis=0), self.job.step.degradation)
            images, _ = model.restore(small, hints, enlarge_kept=not self.job.finder)
            if truth is not None:
                (
                    self.job.step.scoring(images, truth),
                    self.job.step.scoring(model.plain(small), truth),
                )
        result = images[0]
        result_bytes = 3 * self.job.step.frame.pixels if self.job.step.frame else result.nbytes
        copied_bytes = face.nbytes if is_files(self.job.input) else 0
        with watch("export"):
            file = encode(result, self.format) if self.folder and not self.photos else b""
        return watch.seconds | {
            "hallucinate": watch.seconds["hallucinate"] / count,
            "faces": 1,
            "store_bytes": copied_bytes + result_bytes + _ROW_BYTES,
            "export_bytes": len(file),
        }

    def _try_photo(self, model: Model, pixels: Faces, own_format: str) -> Costs:
        """Try only the middle of a large photo, since the cost goes by area."""
        top, left = (max(0, side - _TILE_SIDE) // 2 for side in pixels.shape[:2])
        tile, began = pixels[top : top + _TILE_SIDE, left : left + _TILE_SIDE], time.monotonic()
        enlarge = ready_model(model.recipe.scale) if model.recipe.method.faces_only else model
        enlarged = (model.plain if isinstance(model, _StandIn) else enlarge)(tile[None])[0]
        file = encode(enlarged, own_format if self.format == "same" else self.format)
        tiles, size = pixels.size / tile.size, Size(*pixels.shape[:2]).enlarged(model.recipe.scale)
        # `restore` also writes a small sheet of each picture, for its page.
        sheet_pixels = min(size.pixels, _SHEET_PIXELS) if self.format == "same" else 0
        sheet_bytes = _SHEET_BYTES_A_PIXEL * sheet_pixels
        seconds = time.monotonic() - began
        return {"export": tiles * seconds, "export_bytes": tiles * len(file) + sheet_bytes}


def _load_file(reader: FileReader, file: File) -> tuple[Faces, str]:
    image = open_image(reader.read(file), reader.read_sidecar(file))
    return image.decode(keep_alpha=True), matching_encoding(image)


def _cut_out(photo: Faces, found: Array) -> tuple[Faces, Hints]:
    """Return the crop round a detection, with its box and landmarks in the crop's pixels."""
    place, hints = window(found, Size(*photo.shape[:2])), Hints.unknown(1)
    hints.boxes[0] = found[:4] - (place.left, place.top, 0, 0)
    if len(found) > 5:
        hints.landmarks[0] = found[5:15].reshape(5, 2) - (place.left, place.top)
    return photo[place.slices], hints
