"""Check a job ahead of its work, and estimate its time and disk by trying a sample in memory.

Half of a file's chance to be drawn goes by its bytes, and half is the same for all. So neither a
few large photos nor many tiny faces are missed. Each cost is then divided by that chance.
"""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskfacesr.cluster import Stopwatch
from daskfacesr.console import format_bytes, log, log_lines, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.imaging.boxes import auto_scale, is_large
from daskfacesr.io.decode import has_image_suffix, open_image
from daskfacesr.io.encode import encode, matching_encoding
from daskfacesr.io.files import File, FileReader, iter_files
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import METRICS, PAGE
from daskfacesr.io.source import OK, Rows, Source, label_rows
from daskfacesr.io.tables import read_boxes
from daskfacesr.models.ready import ready_model
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.inputs import find_unread, is_files, open_array
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.leave_one_out import enlarge_plainly
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.readers import CROP_COLUMNS, Crops, Values, survey
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.summary import Summary, describe_failures
from daskfacesr.reporting.gallery import GallerySink
from daskfacesr.sinks import Export, PhotoSink
from daskfacesr.sinks.photos import why_unwritable
from daskfacesr.sinks.sink import SAME_FORMAT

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


@dataclass
class Trial:
    """Tries the work of `job`, and of its export, on what it has yet to read."""

    job: Job
    export: Export | None
    count: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    _bytes: int = 0
    _boxes: dict[str, list[Any]] = field(default_factory=dict)
    _draw: Callable[[float], Draw] | None = None

    def __post_init__(self) -> None:
        self.has_photos = bool(self.export and issubclass(self.export.sink, PhotoSink))
        self.has_page = bool(self.export and self.export.sink is GallerySink)

    def report(self) -> Summary:
        """Say what the job has to do and what that will take, without writing anything."""
        job, export, to = self.job, self.export, self.job.output.location
        job.require_same_settings()
        if is_files(job.input):
            # Only a compressed tar needs this folder, to be unpacked into.
            spool = Location.parse(job.opener.enter_context(TemporaryDirectory())) / "spool"
            listing = list_files(job.input, spool)
            is_done = job.output.table and job.output.table.is_finished
            files, size = listing.files, format_bytes(listing.files["size"].sum())
            found = f"{listing.reader.location} has {pluralize(len(files), 'file')} ({size})"
            if is_done and (not export or (export.folder.location / METRICS).exists()):
                role = "photos" if job.finder else "bank" if job.leave_one_out else "input"
                files = find_unread(listing, to.beside(role))
            self.use_files(listing.reader, files)
        else:
            self.use_array(source := open_array(job.input))
            found = f"{source} has {pluralize(source.count, 'face')}"
        log.info("%s, of which %s are still to do.", found, f"{self.count:,}")

        cost, workers = self.estimate(12, 10), max(1, min(job.opener.cluster.threads, self.count))
        seconds, cores = sum(cost[stage] for stage in STAGES) / workers, pluralize(workers, "core")
        log.info("  faces  about %s", f"{cost['faces']:,.0f}")
        log.info("  time   about %s on %s", timedelta(seconds=ceil(seconds)), cores)
        if job.needs_fit:
            log.info("         and more to fit and run the method, which cannot be timed unfitted")
        exported = f", and {format_bytes(cost['export_bytes'])} of files" if export else ""
        log.info("  disk   about %s of stores%s", format_bytes(cost["store_bytes"]), exported)
        failures = [[*each] for each in self.failures.items() if has_image_suffix(each[0])]
        log_lines(describe_failures(len(failures), failures, "sampled file"))
        self.require_room(cost)
        log.info("Nothing was written.")
        disk = round(cost["store_bytes"] + cost["export_bytes"])
        return Summary(to.url, round(cost["faces"]), 0, 0, seconds, disk_bytes=disk)

    def check_files(self, reader: FileReader, files: pd.DataFrame) -> None:
        self.use_files(reader, files)
        self.require_room()

    def use_files(self, reader: FileReader, files: pd.DataFrame) -> None:
        """Take the sample from the files in this index, and check that they can be exported."""
        if self.export and self.has_photos:
            self._require_writable(self.export, reader, files)
        sizes = files["size"].to_numpy()
        self.count, self._bytes, self._names = len(files), int(sizes.sum()), files["name"]
        chances, by_size = sizes + self._bytes // max(1, len(files)) + 1, sizes.argsort()
        ends = chances[by_size].cumsum()

        def draw(fraction: float) -> Draw:
            row = by_size[ends.searchsorted(fraction * ends[-1])]
            (file,) = iter_files(files.iloc[[row]])
            return Draw(file.name, ends[-1] / chances[row], partial(load, file))

        def load(file: File) -> tuple[Faces, str]:
            image = open_image(reader.read(file), reader.read_sidecar(file))
            return image.decode(keep_alpha=True), matching_encoding(image)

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
        scaled, deadline = [], time.monotonic() + seconds
        for number in range(_MOST_DRAWS if self.count else 0):
            if not self._draw or (number >= fewest and time.monotonic() > deadline):
                break
            draw = self._draw((0.5 + number * _GOLDEN_RATIO) % 1)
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
        folder = self.export.folder.location if self.export else None
        places = {"store_bytes": self.job.output.location, "export_bytes": folder}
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

    def _require_writable(self, export: Export, reader: FileReader, files: pd.DataFrame) -> None:
        """Find, from their names and headers, the whole photos that the export could not write."""
        export.folder.require_apart([reader.location])
        if export.format == SAME_FORMAT:
            same = files["name"][files["name"].str.contains(r"(?i)\.(?:jpe?g|png)$")]
            export.folder.require_free([*same, METRICS, *[PAGE] * self.has_page])
        if self.job.step.by_scale:  # those scales suit every picture
            return
        scale = self.job.model.recipe.scale
        for size, name in survey(reader, files, True, self.job.opener.cluster).examples.items():
            own = "jpeg" if name.lower().endswith((".jpg", ".jpeg")) else "png"
            fault = why_unwritable(size, scale, export.choose_format(own))
            if fault and self.has_page:
                raise Refused(
                    f"{name} is {size}, which is too large to write at scale {scale}. Choose a "
                    "smaller --scale, or leave it out: then each picture gets a scale that fits."
                )
            if fault:
                log.warning("Warning: %s will not be exported: %s.", name, fault)

    def _try(self, draw: Draw, is_timed: bool) -> list[Costs]:
        """Return the costs of each part of the work on one image."""
        job, step, watch = self.job, self.job.step, Stopwatch()
        step = step if is_timed and not job.needs_fit else replace(step, stand_in=enlarge_plainly)
        try:
            with watch("ingest"):
                pixels, own_format = draw.load()
            # Small faces of one size are restored in batches, which is far faster than one by one.
            copies = 1 if job.finder else max(1, _BATCH_PIXELS // Size(*pixels.shape[:2]).pixels)
            faces, decoding = [(pixels, dict[str, Any]())] * copies, watch.seconds["ingest"]
            if job.finder:
                with watch("detect"):
                    boxes = self._find_faces(job.finder, draw.name, pixels)
                if step.degradation:
                    boxes = [box for box in boxes if is_large(box, job.model.recipe.scale)]
                faces = [Crops().make(pixels, box) for box in boxes]
                step = replace(step, carried=CROP_COLUMNS)
                # Each stage decodes the photo again, if it has anything to do with it.
                watch.seconds["detect"] += decoding
                watch.seconds["ingest"] = decoding if faces else 0
            costs = [watch.seconds, self._try_faces(step, faces, copies) if faces else {}]
            if self.export and self.has_photos:
                format = self.export.choose_format(own_format)
                costs += [{"export": decoding}, self._try_photo(step, pixels, format)]
        except (BadImage, Refused) as problem:
            self.failures[draw.name] = str(problem)
            return []
        return costs

    def _find_faces(self, finder: Finder, name: str, photo: Faces) -> list[Any]:
        if finder.boxes and not self._boxes:
            names = self._names.tolist()
            self._boxes = dict(zip(names, read_boxes(finder.boxes).match(names), strict=True))
        return finder.detector.find(photo).tolist() if finder.detector else self._boxes[name]

    def _try_faces(self, step: Restore, faces: list[tuple[Faces, Values]], copies: int) -> Costs:
        """Run the job's own step on faces, each of which is there `copies` times."""
        images, values = map(list, zip(*faces, strict=True))
        columns = {name: np.array([each[name] for each in values]) for name in values[0]}
        rows, watch = Rows(images, label_rows({}, slice(None), len(faces)) | columns), Stopwatch()
        with watch("hallucinate"):
            columns, results = step.restore_rows(rows, np.arange(len(faces)), Stopwatch())
        if (status := columns["status"][0]) != OK and not self.job.finder:
            raise BadImage(status)
        results = [each for each in results[::copies] if each.size]
        copied = images[::copies] if is_files(self.job.input) else []
        with watch("export"):
            wanted = self.export if not self.has_photos else None
            files = [encode(each, wanted.format) for each in results] if wanted else []
        stored = sum(each.size for each in (*copied, *results)) + _ROW_BYTES * len(results)
        costs = {"faces": len(results), "store_bytes": stored, "export_bytes": sum(map(len, files))}
        return watch.seconds | costs | {"hallucinate": watch.seconds["hallucinate"] / copies}

    def _try_photo(self, step: Restore, pixels: Faces, format: str) -> Costs:
        """Try only the middle of a large photo, since the cost goes by area."""
        model = step.by_scale.get(auto_scale(size := Size(*pixels.shape[:2])), step.model)
        top, left = (max(0, side - _TILE_SIDE) // 2 for side in size)
        tile, began = pixels[top : top + _TILE_SIDE, left : left + _TILE_SIDE], time.monotonic()
        enlarge = ready_model(model.recipe.scale) if model.recipe.method.faces_only else model
        file = encode((model.plain if step.stand_in else enlarge)(tile[None])[0], format)
        tiles, seconds = pixels.size / tile.size, time.monotonic() - began
        # `restore` also writes a small sheet of each picture, for its page.
        sheet = min(size.enlarged(model.recipe.scale).pixels, _SHEET_PIXELS) * self.has_page
        file_bytes = tiles * len(file) + _SHEET_BYTES_A_PIXEL * sheet
        return {"export": tiles * seconds, "export_bytes": file_bytes}
