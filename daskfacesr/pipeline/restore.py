"""The step that restores faces, and scores them if their truth is known."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daskfacesr.cluster.stopwatch import Stopwatch
from daskfacesr.evaluate.metrics import consistency
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.evaluate.subjects import relabel
from daskfacesr.imaging.boxes import Window, framed, is_large
from daskfacesr.imaging.color import as_rgb, luminance, over_white, split_alpha
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.resample import cover, crop_to_scale
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.io.source import (
    Columns,
    Images,
    Part,
    Rows,
    Shape,
    group_by_shape,
    require_readable,
)
from daskfacesr.models.model import Model, Restored
from daskfacesr.pipeline.fill import KILLED
from daskfacesr.pipeline.readers import BOX_COLUMNS, CROP_COLUMNS
from daskfacesr.store.chunk_writer import Batch
from daskfacesr.store.schema import PENDING, Schema
from daskfacesr.store.store import NO_IMAGE

BATCH_BYTES = 6 << 20
"""Of output, taken from input to disk at a time. More would outgrow the reused page cache."""


class Share(NamedTuple):
    """A chunk's rows of the input, within the part that its task reads."""

    part: Part
    rows: slice

    @property
    def within(self) -> slice:
        start = self.part.rows.start
        return slice(self.rows.start - start, self.rows.stop - start)


def small_and_truth(faces: Faces, degradation: Degradation | None) -> tuple[Faces, Faces | None]:
    """What the model is given, and what its result is scored against."""
    if degradation is None:
        return faces, None
    truth = crop_to_scale(split_alpha(faces)[0], degradation.scale)
    return degradation(truth), truth


@dataclass(frozen=True, kw_only=True)
class Restore:
    label: ClassVar[str] = "hallucinate"

    model: Model
    degradation: Degradation | None = None
    """If given, the input is the truth, and is reduced by this first."""
    scoring: Scoring = field(default_factory=Scoring)
    subjects: str | None = None
    frame: Size | None = None
    carried: Mapping[str, str] | None = None
    """The input's columns that the result repeats, with their types."""
    stand_in: Callable[[Faces, Array, Stopwatch], Restored] | None = None
    """Given small faces and their rows, does the model's work. The model still gives the sizes."""
    batch_bytes: int = BATCH_BYTES

    def schema(self, shape: Shape | None) -> Schema:
        names = self.scoring.names if self.degradation else ()
        scores = (*names, *(f"{name}_bicubic" for name in names), "consistency")
        kept = {"kept": "uint8"} if self._keeps_large_faces else {}
        return Schema(shape, dict(self.carried or {}) | kept, (*scores, *self.model.columns))

    def output_size(self, size: Size) -> Size | None:
        """None if the model cannot take such an input."""
        if not self.degradation:
            return self.model.output_size(size)
        small = size.reduced(self.degradation.scale)
        return self.model.output_size(small) if self.model.small_size in (None, small) else None

    def compute(self, item: Share, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        with watch("read"):
            found = self._read(item)
            rows = _changed(found, old, item.part)
        for part in self._batches(found.images, rows):
            is_run = part[-1] - part[0] == len(part) - 1
            batch = found[slice(part[0], part[-1] + 1) if is_run else part]
            yield Batch(part, *self._made(batch, item.rows.start + part, watch))

    def labels(self, item: Share) -> Columns:
        columns = item.part.source.labels(item.part.rows)
        return self._labelled({name: values[item.within] for name, values in columns.items()})

    @property
    def _keeps_large_faces(self) -> bool:
        return "confidence" in (self.carried or ()) and not self.degradation

    def _read(self, item: Share) -> Rows:
        found = item.part.content[item.within]
        columns = self._labelled(found.columns)
        columns["source_crc"] = np.where(found.ok, checksums(found.images), 0)
        return Rows(found.images, columns)

    def _labelled(self, given: Columns) -> Columns:
        columns = {name: given[name] for name in ("name", "status", *(self.carried or ()))}
        files = given.get("photo", given["name"])
        return columns | {"subject": relabel(files, given["subject"], self.subjects)}

    def _batches(self, images: Images, rows: Array) -> list[Array]:
        if isinstance(images, np.ndarray):
            sizes = np.full(len(rows), prod(images.shape[1:]))
        else:
            sizes = np.array([images[row].size for row in rows], int)
        sizes *= 1 if self.degradation else self.model.recipe.scale**2
        batch = (sizes.cumsum() - sizes) // self.batch_bytes
        return np.split(rows, np.flatnonzero(np.diff(batch)) + 1) if len(rows) else []

    def _made(self, found: Rows, rows: Array, watch: Stopwatch) -> tuple[Columns, Images]:
        count, columns = len(found), found.columns | {"status": found.columns["status"].copy()}
        images: Any = [NO_IMAGE] * count
        wanted = found.ok
        if self._keeps_large_faces:
            large = [is_large(box, self.model.recipe.scale) for box in _boxes(columns)]
            columns["kept"] = wanted & large
            wanted &= ~columns["kept"]
            for position in np.flatnonzero(columns["kept"]):
                images[position] = found.images[position]

        usable = np.flatnonzero(wanted)
        for group, faces in group_by_shape(found.images if wanted.all() else found[usable].images):
            positions = usable[group]
            if not self.output_size(size := Size.of(faces)):
                columns["status"][positions] = self._refusal(size)
            elif len(positions):
                known = {name: values[positions] for name, values in found.columns.items()}
                restored, scores = self._restored(faces, known, rows[positions], watch)
                for name, values in scores.items():
                    columns.setdefault(name, np.full(count, np.nan, np.float32))[positions] = values
                if len(positions) == count:
                    images = restored
                else:
                    for position, image in zip(positions, restored, strict=True):
                        images[position] = image
        if self.frame:
            with watch("restore"):
                images = [self._framed(found, row, image) for row, image in enumerate(images)]
        return columns, images

    def _restored(
        self, faces: Faces, known: Columns, rows: Array, watch: Stopwatch
    ) -> tuple[Faces, Columns]:
        """The images and scores of faces of one size. `known` is what `_read` gave for them."""
        with watch("degrade" if self.degradation else "read"):
            small, truth = small_and_truth(faces, self.degradation)
        images, scores = self._enlarged(small, rows, watch)
        with watch("score"):
            scores = scores | {"consistency": self._consistency(images, small)}
            if truth is not None:
                plain = self.scoring(self.model.plain(small), truth)
                scores |= self.scoring(images, truth)
                scores |= {f"{name}_bicubic": values for name, values in plain.items()}
        return images, scores

    def _enlarged(self, small: Faces, rows: Array, watch: Stopwatch) -> Restored:
        if self.stand_in:
            return self.stand_in(small, rows, watch)
        with watch("restore"):
            return self.model.restore(small)

    def _consistency(self, images: Faces, small: Faces) -> Array:
        model, given = self.model, luminance(split_alpha(small)[0])
        given = cover(given, model.small_size) if model.small_size else given
        reduce = (self.degradation or model.recipe.degradation).operator(Size.of(images))
        return consistency(_colors(images), given, reduce)

    def _framed(self, found: Rows, row: int, image: Faces) -> Faces:
        assert self.frame
        if not image.size:
            return image
        columns = found.columns
        if not self._keeps_large_faces:
            return as_rgb(cover(over_white(image)[None], self.frame))[0]
        corner = int(columns["crop_y"][row]), int(columns["crop_x"][row])
        box = [columns[name][row] for name in BOX_COLUMNS]
        return framed(image, Window(*corner, *found.images[row].shape[:2]), box, self.frame)

    def _refusal(self, size: Size) -> str:
        if self.degradation:
            return f"it is {size}, which cannot be reduced to a size that this model takes"
        return f"it is {size}, and this model takes {self.model.takes}"


def carried_columns(available: Mapping[str, str]) -> dict[str, str]:
    """Of an input's further columns, those that say where each face came from."""
    return {name: kind for name, kind in CROP_COLUMNS.items() if name in available}


def _changed(found: Rows, old: Columns, part: Part) -> Array:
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


def _boxes(columns: Columns) -> Array:
    return np.column_stack([columns[name] for name in BOX_COLUMNS])


def _colors(faces: Faces) -> Faces:
    return faces if faces.ndim == 3 else faces[..., :3] if faces.shape[3] > 2 else faces[..., 0]
