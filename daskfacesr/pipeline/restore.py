"""The step that restores faces, and scores them if their truth is known."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daskfacesr.cluster import Stopwatch
from daskfacesr.evaluate.metrics import measure_consistency
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.evaluate.subjects import relabel
from daskfacesr.imaging.arrays import Array, Faces, Size, checksums, group_by_shape
from daskfacesr.imaging.boxes import LANDMARK_COLUMNS, Window, auto_scale, count_turns, frame_head
from daskfacesr.imaging.color import as_rgb, luminance, over_white, split_alpha
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import cover, crop_to_scale
from daskfacesr.io.source import Columns, Images, Part, Rows, Shape, Source, require_readable
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.methods.method import Hints, Restored
from daskfacesr.models.model import Model
from daskfacesr.pipeline.fill import KILLED
from daskfacesr.store.arrays import PENDING, Schema
from daskfacesr.store.store import NO_IMAGE, Batch, Store

_NO_LANDMARKS = "it has no landmarks to align it by; restore into a new output with --detect"


class InputChunk(NamedTuple):
    """A chunk's rows of the input, within the part that its task reads."""

    part: Part
    rows: slice

    @property
    def within(self) -> slice:
        start = self.part.rows.start
        return slice(self.rows.start - start, self.rows.stop - start)


def truth_for(faces: Faces, scale: int) -> Faces:
    """Return the part of large faces that a result at this scale is scored against."""
    return crop_to_scale(split_alpha(faces)[0], scale)


def make_pair(faces: Faces, degradation: Degradation | None) -> tuple[Faces, Faces | None]:
    """Return what the model is given, and what its result is scored against."""
    if degradation is None:
        return faces, None
    return degradation(truth := truth_for(faces, degradation.scale)), truth


@dataclass(frozen=True, kw_only=True)
class Restore:
    """The step that turns a chunk of input rows into restored faces and their columns."""

    label: ClassVar[str] = "hallucinate"

    model: Model
    by_scale: Mapping[int, Model] = field(default_factory=dict)
    """If given, each row goes through the model at the `auto_scale` of its picture."""
    degradation: Degradation | None = None
    """If given, the input is the truth, and is reduced by this first."""
    scoring: Scoring = field(default_factory=Scoring)
    subjects: str | None = None
    frame: Size | None = None
    """If given, every result is brought to this size."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """The input's columns that the result repeats, with their types."""
    stand_in: Callable[[Model, Faces, Array, Stopwatch], Restored] | None = None
    """If given, it restores small faces by their row numbers, and the model only gives sizes."""
    batch_bytes: int = 6 << 20
    """How much output is made and written at a time. More would outgrow the reused page cache."""
    small: Store | None = None
    """If given, it holds the input reduced already, row for row."""

    def schema(self, shape: Shape | None) -> Schema:
        names = self.scoring.names if self.degradation else ()
        scores = (*names, *(f"{name}_bicubic" for name in names), "consistency")
        reported = (name for name in self.model.columns if name != "kept")
        return Schema(shape, dict(self.carried) | self._own_columns, (*scores, *reported))

    @property
    def keeps_own_shapes(self) -> bool:
        """Whether the results of inputs of one size may differ in size."""
        return self._is_of_photos or bool(self.by_scale)

    @property
    def growth(self) -> int:
        """How many pixels a result has for each pixel of its input."""
        return 1 if self.degradation else self.model.recipe.scale**2

    def output_size(self, size: Size) -> Size | None:
        """Return the size of the result, or None if the model cannot take such an input."""
        if not self.degradation:
            large = self.model.output_size(size)
            return large if large and large.pixels <= LARGEST_ENLARGED_PIXELS else None
        small = size.reduced(self.degradation.scale)
        return self.model.output_size(small) if self.model.small_size in (None, small) else None

    def version(self, source: Source, rows: slice) -> str:
        """Return text that changes whenever these rows' results would, or none if it is unknown."""
        # Only leave-one-out has a stand-in. Its bank is the input, so it has a checksum of that.
        of_all = self.model.bank_digest if self.stand_in else ""
        return (self.small or source).version(rows) or of_all

    def limit_chunk(self, row_bytes: int) -> int:
        """Return the most rows that a chunk should hold, if each result has so many bytes."""
        return self.model.recipe.method.limit_chunk(row_bytes / 3 / self.model.recipe.scale**2)

    def compute(self, item: InputChunk, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        with watch("read"):
            found = self._read(item)
            rows = _find_changed(found, old, item.part)
        for part in self._split(found.images, rows):
            is_run = part[-1] - part[0] == len(part) - 1
            batch = found[slice(part[0], part[-1] + 1) if is_run else part]
            yield Batch(part, *self.restore_rows(batch, item.rows.start + part, watch))

    def labels(self, item: InputChunk) -> Columns:
        columns = item.part.source.labels(item.part.rows)
        return self._select_labels({name: values[item.within] for name, values in columns.items()})

    @property
    def _is_of_photos(self) -> bool:
        """Whether the results go back into photos. A face that needs nothing is not enlarged."""
        return "crop_x" in self.carried and not self.degradation

    @property
    def _own_columns(self) -> dict[str, str]:
        kept = {"kept": "uint8"} if self._is_of_photos or "kept" in self.model.columns else {}
        return kept | ({"scale": "uint8"} if self.by_scale else {})

    def _read(self, item: InputChunk) -> Rows:
        found = item.part.content[item.within]
        columns = self._select_labels(found.columns)
        columns["source_crc"] = np.where(found.ok, checksums(found.images), 0)
        return Rows(found.images, columns)

    def _select_labels(self, given: Columns) -> Columns:
        columns = {name: given[name] for name in ("name", "status", *self.carried)}
        files = given.get("photo", given["name"])
        return columns | {"subject": relabel(files, given["subject"], self.subjects)}

    def _split(self, images: Images, rows: Array) -> list[Array]:
        """Split rows into batches of about `batch_bytes` of output."""
        if isinstance(images, np.ndarray):
            sizes = np.full(len(rows), prod(images.shape[1:]))
        else:
            sizes = np.array([images[row].size for row in rows], int)
        sizes *= self.growth
        batch = (sizes.cumsum() - sizes) // self.batch_bytes
        return np.split(rows, np.flatnonzero(np.diff(batch)) + 1) if len(rows) else []

    def restore_rows(self, found: Rows, rows: Array, watch: Stopwatch) -> tuple[Columns, Images]:
        """Return the columns and the results of some input rows, whose numbers are `rows`."""
        count, columns = len(found), found.columns | {"status": found.columns["status"].copy()}
        images: Any = [NO_IMAGE] * count
        if "kept" in self._own_columns:
            columns["kept"] = np.zeros(count, np.uint8)
        if self.by_scale:
            columns["scale"] = _choose_scales(found)
        if self.model.recipe.method.faces_only and "crop_x" in columns:
            unplaced = np.isnan(_locate_faces(columns, 1).landmarks).any(axis=(1, 2))
            columns["status"][found.ok & unplaced] = _NO_LANDMARKS
        for step, positions, faces in self._group(Rows(found.images, columns)):
            if not step.output_size(size := Size.of(faces)):
                columns["status"][positions] = step._explain_refusal(size)
                continue
            known = {name: values[positions] for name, values in found.columns.items()}
            restored, scores = step._restore_and_score(faces, known, rows[positions], watch)
            for name, values in scores.items():
                columns.setdefault(name, np.full(count, np.nan, np.float32))[positions] = values
            if len(positions) == count and not self._is_of_photos:
                images = restored
            else:
                for position, image in zip(positions, restored, strict=True):
                    images[position] = image
        if self._is_of_photos:
            for position in np.flatnonzero(columns["kept"]):
                images[position] = found.images[position]
        if self.frame:
            with watch("restore"):
                images = [self._frame(found, row, image) for row, image in enumerate(images)]
        return columns, images

    def _group(self, found: Rows) -> Iterator[tuple["Restore", Array, Faces]]:
        """Yield the faces of each scale and shape, with the step for them and their positions."""
        for scale, model in (self.by_scale or {0: self.model}).items():
            mask = found.ok & (found.columns.get("scale", 0) == scale)
            if len(positions := np.flatnonzero(mask)):
                chosen = found if mask.all() else found[positions]
                step = replace(self, model=model)
                for group, faces in group_by_shape(chosen.images):
                    yield step, positions[group], faces

    def _restore_and_score(
        self, faces: Faces, known: Columns, rows: Array, watch: Stopwatch
    ) -> tuple[Faces, Columns]:
        """Restore and score faces of one size. `known` holds the columns that `_read` gave."""
        with watch("degrade" if self.degradation else "read"):
            small, truth = make_pair(faces, self.degradation)
        images, scores = self._run_model(small, rows, watch, known)
        kept = scores.get("kept", np.zeros(len(small))) * self._is_of_photos
        if kept.all():
            return images, scores
        with watch("score"):
            agreement = np.where(kept, np.nan, self._consistency(images, small))
            scores = scores | {"consistency": agreement}
            if truth is not None:
                plain = self.scoring(self.model.plain(small), truth)
                scores |= self.scoring(images, truth)
                scores |= {f"{name}_bicubic": values for name, values in plain.items()}
        return images, scores

    def _run_model(self, small: Faces, rows: Array, watch: Stopwatch, known: Columns) -> Restored:
        if self.stand_in:
            return self.stand_in(self.model, small, rows, watch)
        reduction = self.degradation.scale if self.degradation else 1
        hints = _locate_faces(known, reduction) if "crop_x" in known else None
        with watch("restore"):
            return self.model.restore(small, hints, enlarge_kept=not self._is_of_photos)

    def _consistency(self, images: Faces, small: Faces) -> Array:
        model, given = self.model, luminance(split_alpha(small)[0])
        given = cover(given, model.small_size) if model.small_size else given
        return measure_consistency(images, given, self.degradation or model.recipe.degradation)

    def _frame(self, found: Rows, row: int, image: Faces) -> Faces:
        """Bring one result to the size `frame`. A face from a photo is centred and upright."""
        assert self.frame
        if not image.size:
            return image
        if not self._is_of_photos:
            return as_rgb(cover(over_white(image)[None], self.frame))[0]
        hints = _locate_faces(found[row : row + 1].columns, 1)
        turns = int(count_turns(hints.landmarks)[0])
        size = Size(*self.frame[:: -1 if turns % 2 else 1])
        crop = Window(0, 0, *found.images[row].shape[:2])
        return np.rot90(frame_head(image, crop, hints.boxes[0], size), turns).copy()

    def _explain_refusal(self, size: Size) -> str:
        if self.degradation:
            return f"it is {size}, which cannot be reduced to a size that this model takes"
        if large := self.model.output_size(size):
            return (
                f"oversized: it is {size} and would become {large}, and the limit is "
                f"{LARGEST_ENLARGED_PIXELS // 10**6} megapixels; restore it at a smaller --scale"
            )
        return f"it is {size}, and this model takes {self.model.takes}"


def _find_changed(found: Rows, old: Columns, part: Part) -> Array:
    """Return the rows whose stored result is missing, or was made from another input."""
    was = {name: old[name][: len(found)] for name in found.columns if name in old}
    status, ok = was["status"], found.ok
    if (status == PENDING).all():
        return np.arange(len(found))
    require_readable(part.source, found.columns["status"][status == "ok"])
    same = np.where(ok, (status != PENDING) & (status != KILLED), status == found.columns["status"])
    for name, values in found.columns.items():
        if name != "status" and name in was:
            same &= (was[name] == values) | ((values != values) & (was[name] != was[name]))
    return np.flatnonzero(~same)


def _choose_scales(found: Rows) -> Array:
    """Return each row's scale by the size of its photo, or by its own if it came from none."""
    sizes = [image.shape[:2] for image in found.images]
    if "photo_height" in found.columns:
        sizes = [*zip(found.columns["photo_height"], found.columns["photo_width"], strict=True)]
    return np.array([auto_scale(Size(*map(int, size))) for size in sizes], np.uint8)


def _locate_faces(known: Columns, reduction: int) -> Hints:
    """Move boxes and landmarks from their photos' pixels to those that the model is given."""
    unknown = np.full(len(known["x"]), np.nan)
    zoom = known.get("crop_scale", unknown)
    zoom = np.where(zoom > 0, zoom, 1)[:, None] / reduction
    corner = np.column_stack([known["crop_x"], known["crop_y"]])
    boxes = np.column_stack([known[name] for name in ("x", "y", "width", "height")])
    boxes[:, :2] -= corner
    points = np.column_stack([known.get(name, unknown) for name in LANDMARK_COLUMNS])
    return Hints(boxes * zoom, (points.reshape(-1, 5, 2) - corner[:, None]) * zoom[:, None])
