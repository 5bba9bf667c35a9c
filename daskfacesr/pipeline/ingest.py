"""Image files to a face store: the shape that it needs, and the reader that fills it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from daskfacesr.console import counted, log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import announce_people, subjects_of
from daskfacesr.imaging.align import POINT_NAMES, template
from daskfacesr.imaging.types import Array, Size
from daskfacesr.io.listing import Entries
from daskfacesr.io.location import Location
from daskfacesr.io.source import Shape
from daskfacesr.io.tables import match_rows
from daskfacesr.pipeline.checks import require_face_size
from daskfacesr.pipeline.file_rows import FileRows, face_rows
from daskfacesr.pipeline.files import EVERY_FILE, FilePlan
from daskfacesr.pipeline.output import choose_chunk_size, shape_holding
from daskfacesr.pipeline.read_files import Reader
from daskfacesr.pipeline.readers import FILE_COLUMNS, PHOTO_COLUMN, OneSize, OwnSize
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.schema import Schema
from daskfacesr.store.store import Store

LARGEST_CHUNK, LARGEST_CHUNK_OF_PHOTOS = 4096, 512
_PIXEL_BYTES_A_FILE_BYTE = 8
_SURVEYED = 256


@dataclass(frozen=True)
class Intake:
    """Ingesting, planned in full and not yet begun."""

    plan: FilePlan
    reader: Reader
    schema: Schema
    sizes: Counter[Size] = field(default_factory=Counter)
    """Of the faces to come, if they were surveyed."""
    largest_chunk: int = LARGEST_CHUNK
    attributes: dict[str, Any] = field(default_factory=dict)
    row_bytes: int | None = None
    """About what a face of its own size takes, where its file's size does not tell."""
    again: "Callable[[FilePlan], Intake] | None" = None
    """For the files that failed, where the shape was only a guess that they may not fit."""

    def _filled(self, prune: bool) -> Summary:
        plan, shape = self.plan, self.schema.shape
        file_bytes = sum(plan.rows.entries.sizes) // max(1, len(plan.rows))
        guess = self.row_bytes or _PIXEL_BYTES_A_FILE_BYTE * file_bytes
        row_bytes = prod(shape) if shape else guess
        chunk_size: Callable[[int], int] = partial(
            choose_chunk_size, row_bytes=row_bytes, largest=self.largest_chunk, cluster=plan.cluster
        )
        summary = plan.carry_out(self.reader, self.schema, chunk_size, prune, **self.attributes)
        if summary.failed and self.again:
            rest = self.again(plan.renewed())._filled(prune)
            return replace(rest, faces_computed=summary.faces_computed)
        return summary

    def carry_out(self, prune: bool) -> tuple[Store, Summary]:
        plan, summary = self.plan, self._filled(prune)
        table = Store.open(plan.output.location, plan.output.kind)
        if plan.skipped:
            skipped = counted(plan.skipped, "file or folder", "files or folders")
            log.info("Skipped %s: system litter or not images.", skipped)
        if summary.faces_computed and (stacks := np.flatnonzero(table.column("frames") > 1)).size:
            log.warning(
                "Only the first frame was read of %s with several, such as %s. Save the others as "
                "files of their own.",
                counted(len(stacks), "file"),
                table.labels(slice(stacks[0], stacks[0] + 1))["name"][0],
            )
        return table, summary


def plan_one_size(plan: FilePlan, size: Size | None = None) -> Intake:
    """Resized or aligned to `size`, or else at the size that nearly all of them have."""
    found, earlier = plan.look(sizes=size is None, color=True), plan.output.table
    source = plan.listing.source
    if earlier and not earlier.shape:
        plan.output.conflict("holds faces of many sizes")
        return plan_one_size(FilePlan(plan.listing, plan.output, plan.spec, plan.cluster), size)
    before: Shape = earlier.shape or () if earlier else ()
    face = Size(*before[:2]) if before else size or found.common_size(source)
    require_face_size(face, f"The images in {source.location}")
    shape = (*face, 3) if found.has_color else before or tuple(face)
    names = plan.rows.entries.names
    announce_people(
        source.location.name, len(names), len(set(subjects_of(names, plan.spec.subjects)))
    )
    places = template(face, plan.spec.landmarks).tolist()
    return Intake(
        plan,
        OneSize(shape=shape, resizes=size is not None),
        Schema(shape, FILE_COLUMNS | (PHOTO_COLUMN if places else {})),
        Counter({face: len(names)}),
        LARGEST_CHUNK_OF_PHOTOS if size else LARGEST_CHUNK,
        {"template": dict(zip(POINT_NAMES, places, strict=False)) or None},
    )


def plan_near_sizes(plan: FilePlan, surveyed: int = _SURVEYED) -> Intake:
    """Each at its own size: one array if they are equal, as a sample of them suggests."""
    found, earlier = plan.look(sizes=True, color=True, most=surveyed), plan.output.table
    shapes: list[Shape | None] = [(*size, 3) if found.has_color else size for size in found.sizes]
    shape = shape_holding(shapes + ([earlier.shape] if earlier else []))
    reader = OneSize(shape=tuple(shape), resizes=False) if shape else OwnSize(most_pixels=1 << 20)
    sizes = Counter() if plan.held else found.sizes
    again = partial(plan_near_sizes, surveyed=EVERY_FILE) if shape and found.is_sample else None
    return Intake(plan, reader, Schema(shape and tuple(shape), FILE_COLUMNS), sizes, again=again)


def plan_own_sizes(plan: FilePlan, reader: OwnSize) -> Intake:
    """Each at its own size, whatever that is, which needs no survey."""
    plan.look()
    return Intake(plan, reader, Schema(None, FILE_COLUMNS))


def matched(table: dict[str, list[Array]], at: Location, entries: Entries) -> list[list[Any]]:
    """Each file's rows of a landmark or box table, as plain numbers."""
    found = match_rows(table, entries.names)
    if entries and not any(map(len, found)):
        raise Refused(
            f"No name in {at}, such as {next(iter(table))}, is one of the images, such as "
            f"{entries[0].name}. Use names relative to their folder."
        )
    return [[cut.tolist() for cut in cuts] for cuts in found]


def landmark_rows(table: dict[str, list[Array]], at: Location, entries: Entries) -> FileRows:
    rows = []
    for entry, cuts in zip(entries, matched(table, at, entries), strict=True):
        for row in face_rows(entry, cuts or [None], numbered=len(cuts) > 1):
            is_whole = row.cut is not None and not np.isnan(row.cut).any()
            rows.append(row if is_whole else row._replace(fault="no landmarks for this name"))
    return FileRows.of(rows)
