"""Export whole photos: each goes through a model, and its restored faces are blended in."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.arrays import Faces, Size, checksums, strings
from daskfacesr.imaging.boxes import Window, auto_scale, paste_face
from daskfacesr.io.decode import decode
from daskfacesr.io.encode import ENCODINGS, encode, require_encodable
from daskfacesr.io.files import iter_files, version_of
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import face_files
from daskfacesr.io.metadata import Metadata, read_metadata
from daskfacesr.io.source import OK
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.models.model import Model
from daskfacesr.models.ready import ready_model
from daskfacesr.pipeline.diff import make_index
from daskfacesr.pipeline.output import RunSpec
from daskfacesr.sinks.sink import SAME_FORMAT, Plan, Rendered, Sink, metrics_of
from daskfacesr.store.groups import SPOOL
from daskfacesr.store.store import Store, list_origins

_PHOTO_COLUMNS = ("source_crc", "file_crc", "faces", "height", "width")
_PIXELS_A_TASK, _LEAST_PIXELS = 500_000, 5000
"""However small a photo is, it costs about as much as one of `_LEAST_PIXELS`."""
_AGAIN = "run jobs.hallucinate again first"
_NO_LOCATION = "Where the photos were taken was left out of them. To keep it, add --metadata all."


class _Face(NamedTuple):
    row: int
    source_crc: int
    kept: int
    crop_y: int
    crop_x: int
    x: float
    y: float
    width: float
    height: float


class RestoredPhoto(NamedTuple):
    before: Faces
    after: Faces
    metadata: Metadata


@dataclass
class PhotoSink(Sink):
    """Its store is a result that was made with `detect`. The original photos are read again."""

    kind, unit = "photos", "photo"

    models: Mapping[int, Model] = field(default_factory=dict)
    """For each scale, the model that restored the faces. A result does not hold its model, so
    without this, or if that model takes only faces, the ready model restores the backgrounds."""

    def __post_init__(self) -> None:
        result = self.store.location
        if self.store.attributes["kind"] != "result":
            raise Refused(f"{result} holds no restored faces. Give --photos the result.")
        self.spec = RunSpec.from_settings(self.store.attributes["settings"])
        require_pasteable(self.spec)
        if not (beside := result.beside("photos")).exists():
            raise Refused(f"{beside} is missing. Keep it beside its result, or {_AGAIN}.")
        self.photos = Store.open_finished(beside, "photos")
        self._last: dict[Any, RestoredPhoto] = {}

    def list_origins(self) -> list[Location]:
        return [*list_origins(self.store), *list_origins(self.photos)]

    def plan(self, work: Location) -> Plan:
        if not (source := Location.parse(self.photos.attributes["source"])).exists():
            raise Refused(f"The photos were in {source}, which is gone. If they moved, {_AGAIN}.")
        listing = list_files(Location.parse(self.photos.attributes["listed"]), work / SPOOL)
        self.reader = listing.reader
        originals = {file.name: file for file in iter_files(listing.files)}

        known = self.photos.columns("name", "status", "encoding", *_PHOTO_COLUMNS)
        names = known["name"].tolist()
        formats = [own or "png" for own in known.pop("encoding", [""] * len(names))]
        formats = formats if self.format == SAME_FORMAT else [self.format] * len(names)
        files = face_files(known, list(map(self._choose_suffix, names, formats)))
        sizes = list(map(Size, known["height"].tolist(), known["width"].tolist()))
        scales = [auto_scale(size) if self.spec.auto_scale else self.spec.scale for size in sizes]
        metrics, faces = metrics_of(self.store), self._find_faces()
        counts = Counter(metrics["photo"].tolist())
        behind = f"not all of its faces are in {self.store.location.name} yet; {_AGAIN}"
        versions = [
            version_of(self.store.book.store_id, self.metadata, crc, [f[1:] for f in faces[name]])
            for name, crc in zip(names, known["source_crc"].tolist(), strict=True)
        ]
        costs = (max(size.pixels, _LEAST_PIXELS) for size in sizes)
        index = make_index(
            files,
            np.array(versions, np.int64),
            task=np.cumsum([0, *costs])[:-1] // _PIXELS_A_TASK,
            original=pd.Series(map(originals.get, names), dtype=object),
            file_crc=known["file_crc"],
            faces=pd.Series([faces[name] for name in names], dtype=object),
            scale=scales,
            format=formats,
            fault=list(map(why_unwritable, sizes, scales, formats)),
        )
        index.loc[known["faces"] != [counts[name] for name in names], "fault"] = behind
        file_of = dict(zip(names, files, strict=True))
        metrics["file"] = strings([file_of.get(photo, "") for photo in metrics["photo"].tolist()])
        return Plan(index[known["status"] == OK], known | {"file": strings(files)}, metrics)

    def render(self, file: Any) -> Rendered:
        if file.original not in self._last:  # the next file may show the same photo
            self._last = {}  # free the last photo first
            self._last = {file.original: self.restore(file)}
        return self.encode(file, self._last[file.original])

    def restore(self, photo: Any) -> RestoredPhoto:
        """Read and restore the photo in this row of the plan. Raises BadImage."""
        if photo.fault or photo.original is None:
            gone = f"it is no longer in {self.reader.location}; put it back, or --prune"
            raise BadImage(photo.fault or gone)
        if crc32(content := self.reader.read(photo.original)) != photo.file_crc:
            raise BadImage(f"it has changed since its faces were found; {_AGAIN}")
        sidecar, scale = self.reader.read_sidecar(photo.original), photo.scale
        before = decode(content, keep_alpha=True, sidecar=sidecar)
        # A face that needed nothing is stored unenlarged. Enlarging it is left to the model.
        faces = [face for face in photo.faces if scale == 1 or not face.kept]
        pixels = {face.row: self.images[face.row] for face in sorted(faces)}
        windows = [_find_window(face, pixels[face.row], scale, before) for face in faces]

        model = self.models.get(scale)
        if not model or model.large_size or model.recipe.method.faces_only:
            model = ready_model(scale).with_options(self.spec.strength)
        # An opaque picture that is all face would be covered by it, so needs no model.
        is_covered = (0, 0, *before.shape[:2]) in windows and before.shape[2:] != (4,)
        after = (model.plain if is_covered else model)(before[None])[0]
        after = after.copy() if np.may_share_memory(after, before) else after
        for face, window in zip(faces, windows, strict=True):
            paste_face(after, pixels[face.row], window, face[-4:], scale)
        return RestoredPhoto(before, after, read_metadata(content, self.metadata, scale, sidecar))

    def encode(self, photo: Any, restored: RestoredPhoto) -> Rendered:
        date = None if self.metadata == "none" else photo.original.modified
        remark = _NO_LOCATION if restored.metadata.location_left_out else ""
        return Rendered(encode(restored.after, photo.format, restored.metadata), date, remark)

    def _choose_suffix(self, name: str, format: str) -> str:
        """With `same`, a photo that keeps its format keeps its spelling too, as in .JPEG."""
        own = "." + name.rpartition(".")[2]
        is_kept = self.format == SAME_FORMAT and own[1:].lower().replace("jpg", "jpeg") == format
        return own if is_kept else ENCODINGS[format].suffix

    def _find_faces(self) -> Mapping[str, list[_Face]]:
        """Return each photo's restored faces, in the order of their names."""
        columns = self.store.columns("name", "photo", "status", *_Face._fields[1:])
        rows = np.argsort(columns["name"], kind="stable")
        rows = rows[columns["status"][rows] == OK]
        facts = (columns[name][rows].tolist() for name in ("photo", *_Face._fields[1:]))
        faces = defaultdict(list)
        for row, photo, *rest in zip(rows.tolist(), *facts, strict=True):
            faces[photo].append(_Face(row, *rest))
        return faces


def require_pasteable(spec: RunSpec) -> None:
    """Refuse a run whose faces cannot go back into their photos."""
    if not spec.finder:
        raise Refused("--photos needs faces that were found in photos. Restore with --detect.")
    if spec.is_scored or spec.frame:
        option = "--simulate" if spec.is_scored else "--size"
        raise Refused(
            f"Faces that were restored with {option} no longer fit their photos. "
            "Restore without it, or leave out --photos."
        )


def why_unwritable(size: Size, scale: int, format: str) -> str:
    """Return why a photo of this size cannot be written at this scale, or "" if it can."""
    if (target := size.enlarged(scale)).pixels > LARGEST_ENLARGED_PIXELS:
        return (
            f"oversized: the {size} photo would become {target}, and the limit is "
            f"{LARGEST_ENLARGED_PIXELS // 10**6} megapixels; "
            "restore it at a smaller --scale, or export its faces without --photos"
        )
    try:
        require_encodable(target, format)
    except BadImage as problem:
        return str(problem)
    return ""


def _find_window(face: _Face, restored: Faces, scale: int, photo: Faces) -> Window:
    """Return where a face was cut from, having made sure that it was cut from this photo."""
    window = Window(face.crop_y, face.crop_x, *Size(*restored.shape[:2]).reduced(scale))
    if checksums([photo[window.slices]])[0] != face.source_crc:
        raise BadImage(
            f"it looks different from when its faces were restored; {_AGAIN}, and add "
            "--overwrite if that is not enough"
        )
    return window
