"""Photos to crops: a table with each photo's boxes, then a face store with a row for each box."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.cluster.connection import Cluster
from daskfacesr.console import counted, log
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.boxes import HEAD, is_large
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.listing import Entries, Listing
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import OK
from daskfacesr.io.tables import read_boxes
from daskfacesr.limits import MOST_FACES_PER_PHOTO, WIDTH_OF_LARGE_FACE
from daskfacesr.models.detector import Detector
from daskfacesr.pipeline.file_rows import FileRow, FileRows, face_rows
from daskfacesr.pipeline.files import FilePlan, Given
from daskfacesr.pipeline.ingest import Intake, matched
from daskfacesr.pipeline.output import Output
from daskfacesr.pipeline.readers import CROP_COLUMNS, FILE_COLUMNS, Crops, Made, OwnSize
from daskfacesr.pipeline.spec import IngestSpec
from daskfacesr.store.schema import TEXT, Schema
from daskfacesr.store.store import NO_IMAGE, Store

_PHOTO_COLUMNS = {"boxes": TEXT} | dict.fromkeys(("faces", "width", "height", "file_crc"), "uint32")
_PHOTOS_A_CHUNK, _CROPS_A_CHUNK = 64, 1024
_WIDEST_FACE_TO_LEARN_FROM = 2 * WIDTH_OF_LARGE_FACE


@dataclass(frozen=True)
class Finder:
    """What gives the boxes: a detector, or another tool's table."""

    detector: Detector | None = None
    boxes: Location | None = None

    @classmethod
    def of(cls, detect: bool, detector: PathLike | None, boxes: PathLike | None) -> "Finder | None":
        if detector is not None and boxes is not None:
            raise Refused("--detector and --boxes each say where the faces are. Give one of them.")
        if boxes is not None:
            return cls(boxes=Location.parse(boxes))
        if not detect and detector is None:
            return None
        file = None if detector is None else Location.parse(detector)
        if file and not file.is_file():
            raise Refused(f"The detector {file} is not a file. Check the path.")
        found = Detector(file.read() if file else None)
        found.require()
        return cls(found)

    @property
    def identity(self) -> str:
        return self.detector.identity if self.detector else "boxes"


@dataclass(frozen=True, kw_only=True)
class FindFaces(OwnSize):
    label: ClassVar[str] = "detect"
    slowness: ClassVar[float] = 10

    detector: Detector | None

    def decode(self, content: bytes) -> Made:
        pixels, values = super().decode(content)
        return pixels, values | {"file_crc": crc32(content)}

    def make(self, photo: Faces, cut: Any) -> Made:
        boxes = self.detector(photo).tolist() if self.detector else cut
        if len(boxes) > MOST_FACES_PER_PHOTO:
            raise BadImage(
                f"too many faces: {len(boxes):,}, and the limit is {MOST_FACES_PER_PHOTO:,} a "
                "photo; cut it into several"
            )
        height, width = photo.shape[:2]
        values = {"boxes": json.dumps(boxes), "faces": len(boxes), "width": width, "height": height}
        return NO_IMAGE, values


def find_faces(
    given: Given, listing: Listing, output: Output, finder: Finder, cluster: Cluster, prune: bool
) -> Store:
    """The table of photos, brought up to date."""
    rows_of: Callable[[Entries], FileRows] = FileRows
    if finder.boxes:
        rows_of = partial(_with_boxes, read_boxes(finder.boxes), finder.boxes)
    plan = FilePlan(listing, output, IngestSpec(finder=finder.identity), cluster, rows_of)
    plan.look()
    reader = FindFaces(detector=finder.detector, keeps_alpha=True)
    schema = Schema(None, FILE_COLUMNS | _PHOTO_COLUMNS)
    # For an export, which lists them again: their folder may hold far more than a pattern names.
    attributes = {"listed": (listing.source.location if isinstance(given, list) else given).url}
    intake = Intake(plan, reader, schema, largest_chunk=_PHOTOS_A_CHUNK, attributes=attributes)
    return intake.carry_out(prune)[0]


def count_photos(photos: Store) -> tuple[int, int]:
    """How many photos there are, and how many of them have no face."""
    columns = photos.columns("status", "faces")
    empty = int(((columns["status"] == OK) & (columns["faces"] == 0)).sum())
    log.info(
        "%s in %s, of which %s none.",
        counted(int(columns["faces"].sum()), "face"),
        counted(photos.count, "photo"),
        counted(empty, "has", "have"),
    )
    return photos.count, empty


def cut_out(
    listing: Listing,
    photos: Store,
    output: Output,
    spec: IngestSpec,
    cluster: Cluster,
    is_bank: bool,
) -> Intake:
    """The crops to come: of every face, or only of the large ones, to learn from or to score."""
    plan = FilePlan(
        listing, output, spec, cluster, partial(_crop_rows, photos, spec.learning_scale)
    )
    reader = Crops(keeps_alpha=True)
    if spec.learning_scale:
        from daskfacesr.models.adapt import FEWEST_PEOPLE

        reader = Crops(widest_face=_WIDEST_FACE_TO_LEARN_FROM)
        useful = len({row.entry.name for row in plan.rows if not row.fault})
        if not plan.held and useful < (fewest := FEWEST_PEOPLE if is_bank else 1):
            raise Refused(
                f"{listing.source.location} has too few large faces to "
                f"{'learn from' if is_bank else 'score'}: it takes {counted(fewest, 'photo')} with "
                f"a face {WIDTH_OF_LARGE_FACE} pixels wide or more, and it has {useful}. Add such "
                "photos, or just restore with the ready model, which needs none."
            )
    schema = Schema(None, FILE_COLUMNS | CROP_COLUMNS)
    sides = [max(row.cut[2:4]) for row in plan.rows if not row.fault]
    row_bytes = int(3 * np.mean(np.square(np.clip(sides or [0], 0, 1e4) * HEAD)))
    return Intake(plan, reader, schema, largest_chunk=_CROPS_A_CHUNK, row_bytes=row_bytes)


def _with_boxes(table: dict[str, list[Array]], at: Location, entries: Entries) -> FileRows:
    pairs = zip(entries, matched(table, at, entries), strict=True)
    return FileRows.of([face_rows(entry, [boxes], numbered=False)[0] for entry, boxes in pairs])


def _crop_rows(photos: Store, learning_scale: int | None, entries: Entries) -> FileRows:
    columns = photos.columns("name", "status", "boxes")
    found = zip(columns["status"].tolist(), columns["boxes"].tolist(), strict=True)
    by_name = dict(zip(columns["name"].tolist(), found, strict=True))
    rows = []
    for entry in (entry for entry in entries if entry.name in by_name):
        status, boxes = by_name[entry.name]
        if status != OK:
            rows.append(FileRow(entry.name, entry, entry.stamp, fault=status))
            continue
        for row in face_rows(entry, json.loads(boxes), numbered=True):
            if np.isnan(row.cut[:4]).any():
                rows.append(row._replace(fault="its box has an empty cell"))
            elif not learning_scale or is_large(row.cut, learning_scale):
                rows.append(row)
    return FileRows.of(rows)
