"""Turn photos into crops: a store has each photo's boxes, and a face store a row for each box."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from daskfacesr.cluster import Cluster
from daskfacesr.console import log, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.arrays import Faces
from daskfacesr.imaging.boxes import HEAD, is_large
from daskfacesr.imaging.color import over_white
from daskfacesr.io.listing import Listing, Paths
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import OK
from daskfacesr.io.tables import FaceTable, read_boxes
from daskfacesr.limits import MOST_FACES_PER_PHOTO, WIDTH_OF_LARGE_FACE
from daskfacesr.models.detector import Detector
from daskfacesr.models.ready import is_sharp
from daskfacesr.pipeline.diff import diff
from daskfacesr.pipeline.fill import report_problems
from daskfacesr.pipeline.ingest import FilePlan, Layout, make_face_rows, read_index
from daskfacesr.pipeline.output import Output
from daskfacesr.pipeline.readers import CROP_COLUMNS, Crops, OwnSize, Values
from daskfacesr.pipeline.spec import IngestSpec
from daskfacesr.store.arrays import TEXT
from daskfacesr.store.store import NO_IMAGE, Store

_PHOTO_COLUMNS = dict.fromkeys(("boxes", "blurred", "encoding"), TEXT)
_PHOTO_COLUMNS |= dict.fromkeys(("faces", "width", "height", "file_crc"), "uint32")
_PHOTOS_A_CHUNK, _CROPS_A_CHUNK = 64, 1024
_TRUTHS = Crops(widest_face=2 * WIDTH_OF_LARGE_FACE)
"""Cuts out the faces that are learned from or scored."""


@dataclass(frozen=True)
class Finder:
    """Says where the faces are: it holds either a detector or the path of a table of boxes."""

    detector: Detector | None = None
    boxes: Location | None = None

    @classmethod
    def of(
        cls,
        detect: bool,
        detector: PathLike | None,
        boxes: PathLike | None,
        min_confidence: float | None = None,
    ) -> "Finder | None":
        """Return the finder that these options ask for, or None if the input is face crops."""
        if detector is not None and boxes is not None:
            raise Refused("--detector and --boxes each say where the faces are. Give one of them.")
        if boxes is not None or not (detect or detector is not None):
            if min_confidence is not None:
                raise Refused(
                    "--min-confidence is for the detector. Use --detect, without --boxes."
                )
            return None if boxes is None else cls(boxes=Location.parse(boxes))
        file = None if detector is None else Location.parse(detector)
        if file and not file.is_file():
            raise Refused(f"The detector {file} is not a file. Check the path.")
        return cls(Detector.load(file.read() if file else None, min_confidence))

    @property
    def identity(self) -> str:
        return self.detector.identity if self.detector else "boxes"


@dataclass(frozen=True, kw_only=True)
class FindFaces(OwnSize):
    """Makes a row that has a photo's boxes and no image."""

    label: ClassVar[str] = "detect"

    detector: Detector | None
    learning_scale: int | None
    """If given, `blurred` lists the numbers of the large faces that are not sharp."""

    def make(self, photo: Faces, cut: Any) -> tuple[Faces, Values]:
        boxes = self.detector.find(photo).tolist() if self.detector else cut
        if len(boxes) > MOST_FACES_PER_PHOTO:
            raise BadImage(
                f"too many faces: {len(boxes):,}, and the limit is {MOST_FACES_PER_PHOTO:,} a "
                "photo; cut it into several"
            )
        height, width = photo.shape[:2]
        values = {"boxes": json.dumps(boxes), "faces": len(boxes), "width": width, "height": height}
        if self.learning_scale:
            large = [n for n, box in enumerate(boxes, 1) if is_large(box, self.learning_scale)]
            values["blurred"] = json.dumps([n for n in large if _is_blurred(photo, boxes[n - 1])])
        return NO_IMAGE, values


def _is_blurred(photo: Faces, box: list[float]) -> bool:
    with suppress(BadImage):  # a bad box fails later, in a row of its own
        return not is_sharp(_TRUTHS.make(over_white(photo), box)[0])
    return False


def plan_photos(
    given: Paths,
    listing: Listing,
    output: Output,
    finder: Finder,
    cluster: Cluster,
    prune: bool,
    is_copy: bool,
    learning_scale: int | None,
) -> tuple[FilePlan, Layout]:
    """Plan the store that has a row for each photo."""
    make_rows = partial(_make_box_rows, read_boxes(finder.boxes)) if finder.boxes else None
    spec = IngestSpec(finder=finder.identity)
    plan = FilePlan(listing, output, spec, cluster, prune, is_copy, make_rows)
    plan.inspect()
    # An export lists them again, and their folder may hold far more than a pattern names.
    is_as_given = isinstance(given, Location) and plan.listing.root == listing.root
    attributes = {"listed": str(given if is_as_given else plan.listing.root)}
    reader = FindFaces(detector=finder.detector, keeps_alpha=True, learning_scale=learning_scale)
    return plan, Layout(reader, None, _PHOTO_COLUMNS, attributes, largest_chunk=_PHOTOS_A_CHUNK)


def count_photos(photos: Store) -> tuple[int, int]:
    """Log and return how many photos there are, and how many of them have no face."""
    columns = photos.columns("status", "faces")
    empty = int(((columns["status"] == OK) & (columns["faces"] == 0)).sum())
    log.info(
        "%s in %s, of which %s none.",
        pluralize(int(columns["faces"].sum()), "face"),
        pluralize(photos.count, "photo"),
        pluralize(empty, "has", "have"),
    )
    return photos.count, empty


def plan_crops(
    searched: FilePlan, photos: Store, output: Output, spec: IngestSpec, is_bank: bool
) -> tuple[FilePlan, Layout]:
    """Plan the crops of every face, or only of the large ones, to learn from or to score."""
    listing = searched.listing._replace(skipped=0, notes=[])  # these have been reported
    make_rows = partial(_make_crop_rows, photos)
    changes: dict[str, Any] = {"listing": listing, "output": output, "spec": spec}
    plan = replace(searched, **changes, make_rows=make_rows, is_known=not searched.stored.empty)
    reader, usable = Crops(keeps_alpha=True), plan.rows[plan.rows["fault"] == ""]
    if spec.learning_scale:
        from daskfacesr.models.adapt import FEWEST_PEOPLE

        reader, useful = _TRUTHS, usable["photo"].nunique()
        if plan.stored.empty and useful < (fewest := FEWEST_PEOPLE if is_bank else 1):
            raise Refused(
                f"{listing.root} has too few large faces to "
                f"{'learn from' if is_bank else 'score'}: it takes {pluralize(fewest, 'photo')} "
                f"with a sharp face {WIDTH_OF_LARGE_FACE} pixels wide or more, and it has "
                f"{useful}. Add such photos, or just restore with the ready model, which needs "
                "none."
            )
    sides = [max(box[2:4]) for box in usable["cut"]]
    row_bytes = 3 * np.square(np.clip(sides, 0, reader.widest_face or 1e4) * HEAD)
    return plan, Layout(
        reader, None, CROP_COLUMNS, largest_chunk=_CROPS_A_CHUNK, row_bytes=row_bytes
    )


def _make_box_rows(table: FaceTable, plan: FilePlan) -> pd.DataFrame:
    """Give each photo its boxes. One that the table no longer names keeps its own until `prune`."""
    before = {}
    if plan.output.table and not plan.prune:
        good = plan.stored[plan.stored["is_ok"]]
        before = dict(zip(good["name"], plan.output.table.column("boxes")[good.index], strict=True))
    found = zip(plan.files["name"].items(), plan.match(table), strict=True)
    rows = [
        (at, "", boxes or json.loads(before.get(name, "[]")), "") for (at, name), boxes in found
    ]
    return make_face_rows(plan.files, rows)


def _make_crop_rows(photos: Store, plan: FilePlan) -> pd.DataFrame:
    """Give each face in `photos` a row, and each photo that failed one."""
    columns = photos.columns("status", "boxes", *{"blurred"} & {*photos.schema.columns})
    scale, left_out = plan.spec.learning_scale, 0
    row_of = diff(plan.files, read_index(photos)).stored_row
    failed = row_of[row_of.isin(np.flatnonzero(columns["status"] != OK))]
    # A photo can have faces here and yet have failed there, if that store was deleted.
    names = plan.files["name"]
    plan.set_aside(names.index.to_series().isin(failed.index))
    lost = failed.drop(plan.files.index, errors="ignore")
    report_problems(problems := dict(zip(names[lost.index], columns["status"][lost], strict=True)))
    plan.problems.update(problems)
    faces: list[tuple[int, str, Any, str]] = []
    for at, row in row_of[row_of >= 0].drop(lost.index).items():
        if (status := columns["status"][row]) != OK:
            faces.append((at, "", None, status))
            continue
        blurred = json.loads(columns["blurred"][row] or "[]") if "blurred" in columns else []
        left_out += len(blurred)
        for number, box in enumerate(json.loads(columns["boxes"][row]), 1):
            if np.isnan(box[:4]).any():
                faces.append((at, f"#{number}", box, "its box has an empty cell"))
            elif not scale or (is_large(box, scale) and number not in blurred):
                faces.append((at, f"#{number}", box, ""))
    if scale and left_out:
        log.info("Left out %s, too blurred or worn to be true.", pluralize(left_out, "large face"))
    return make_face_rows(plan.files, faces)
