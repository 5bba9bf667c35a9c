"""Turn photos into crops: a store has each photo's boxes, and a face store a row for each box."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskfacesr.console import log, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.arrays import Faces
from daskfacesr.imaging.boxes import is_large
from daskfacesr.imaging.color import over_white
from daskfacesr.io.listing import Paths
from daskfacesr.io.location import Location, PathLike, read_file
from daskfacesr.io.source import OK
from daskfacesr.io.tables import FaceTable, read_boxes
from daskfacesr.limits import MOST_FACES_PER_PHOTO, WIDTH_OF_LARGE_FACE
from daskfacesr.models.detector import Detector
from daskfacesr.models.ready import FEWEST_PEOPLE, is_sharp
from daskfacesr.pipeline.diff import diff
from daskfacesr.pipeline.fill import report_problems
from daskfacesr.pipeline.ingest import FilePlan, read_index
from daskfacesr.pipeline.output import IngestSpec, Output
from daskfacesr.pipeline.readers import Crops, Layout, Values
from daskfacesr.store.arrays import TEXT
from daskfacesr.store.store import NO_IMAGE, Store

_PHOTO_COLUMNS = dict.fromkeys(("boxes", "blurred", "encoding"), TEXT)
_PHOTO_COLUMNS |= dict.fromkeys(("faces", "width", "height", "file_crc"), "uint32")
_TRUTHS = Crops(widest_face=2 * WIDTH_OF_LARGE_FACE)
"""It cuts out the faces that are learned from or scored."""


@dataclass(frozen=True)
class Finder:
    """It says where the faces are, and holds either a detector or the path of a table of boxes."""

    detector: Detector | None = None
    boxes: Location | None = None

    @classmethod
    def of(
        cls, detect: bool, detector: PathLike | None, boxes: PathLike | None, least: float | None
    ) -> "Finder | None":
        """Return the finder that these options ask for, or None if the input is face crops."""
        if detector is not None and boxes is not None:
            raise Refused("--detector and --boxes each say where the faces are. Give one of them.")
        if boxes is not None or not (detect or detector is not None):
            if least is not None:
                raise Refused("--min-confidence is for the detector. Use --detect, not --boxes.")
            return None if boxes is None else cls(boxes=Location.parse(boxes))
        return cls(Detector.load(read_file(detector, "detector"), least))

    @property
    def identity(self) -> str:
        return self.detector.identity if self.detector else "boxes"


@dataclass(frozen=True, kw_only=True)
class FindFaces(Layout):
    """It makes a row that has a photo's boxes and no image."""

    label = "detect"
    columns = _PHOTO_COLUMNS

    largest_chunk: int = 64
    keeps_alpha: bool = True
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


def plan_photos(plan: FilePlan, given: Paths, finder: Finder, learning_scale: int | None) -> Layout:
    """Plan the store that has a row for each photo."""
    if finder.boxes:
        _want_boxes(plan, read_boxes(finder.boxes))
    plan.inspect()
    # An export lists them again, and their folder may hold far more than a pattern names.
    is_as_given = isinstance(given, Location) and plan.listing.root == plan.listing.reader.location
    listed = {"listed": str(given if is_as_given else plan.listing.root)}
    return FindFaces(detector=finder.detector, learning_scale=learning_scale, attributes=listed)


def count_photos(photos: Store) -> dict[str, int]:
    """Log and return how many photos there are, and how many of them have no face."""
    columns = photos.columns("status", "faces")
    empty = int(((columns["status"] == OK) & (columns["faces"] == 0)).sum())
    found = pluralize(int(columns["faces"].sum()), "face"), pluralize(photos.count, "photo")
    log.info("%s in %s, of which %s none.", *found, pluralize(empty, "has", "have"))
    return {"photos": photos.count, "photos_without_faces": empty}


def plan_crops(
    searched: FilePlan, photos: Store, output: Output, spec: IngestSpec, is_bank: bool
) -> tuple[FilePlan, Layout]:
    """Plan the crops of every face, or only of the large ones, to learn from or to score."""
    listing = searched.listing._replace(skipped=0, notes=[])  # these have been reported
    plan = replace(searched, listing=listing, output=output, spec=spec)
    _want_crops(plan, photos)
    if searched.stored.empty:  # otherwise the store of photos has checked this
        plan.require_same_archive()
    if not spec.learning_scale:
        return plan, Crops(keeps_alpha=True)
    fewest, purpose = (FEWEST_PEOPLE, "learn from") if is_bank else (1, "score")
    useful = plan.rows["photo"][plan.rows["fault"] == ""].nunique()
    if plan.stored.empty and useful < fewest:
        raise Refused(
            f"{listing.root} has too few large faces to {purpose}: it takes "
            f"{pluralize(fewest, 'photo')} with a sharp face {WIDTH_OF_LARGE_FACE} pixels wide or "
            f"more, and it has {useful}. Add such photos, or just restore with the ready model, "
            "which needs none."
        )
    return plan, _TRUTHS


def _want_boxes(plan: FilePlan, table: FaceTable) -> None:
    """Give each photo its boxes. One that the table no longer names keeps its own until `prune`."""
    before = {}
    if plan.output.table and not plan.prune:
        good = plan.stored[plan.stored["is_ok"]]
        before = dict(zip(good["name"], plan.output.table.column("boxes")[good.index], strict=True))
    faces = []
    for (at, name), boxes in zip(plan.files["name"].items(), plan.match(table), strict=True):
        faces.append((at, "", boxes or json.loads(before.get(name, "[]")), ""))
    plan.want_faces(faces)


def _want_crops(plan: FilePlan, photos: Store) -> None:
    """Give each face in `photos` a row, and each photo that failed one."""
    columns = photos.columns("status", "boxes", "blurred")
    scale, left_out = plan.spec.learning_scale, 0
    row_of = diff(plan.files, read_index(photos)).stored_row
    # A photo can have faces here and yet have failed there, if that store was deleted.
    lost = plan.set_aside(row_of.isin(np.flatnonzero(columns["status"] != OK)))
    reasons = columns["status"][row_of[lost.index]]
    report_problems(dict(zip(lost, reasons, strict=True)), plan.problems)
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
    plan.want_faces(faces)
