"""A result's photos, as an export writes them: enlarged, with their restored faces blended in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.blend import RestoredFace, pasted_bands
from daskfacesr.imaging.boxes import window
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.types import Size, strings
from daskfacesr.io.encoders import encode_bands, require_encodable
from daskfacesr.io.entries import stamp_of
from daskfacesr.io.image_files import decode, upright_exif
from daskfacesr.io.listing import Entry, FileSource, Listing
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Columns
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.pipeline.readers import BOX_COLUMNS
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.pipeline.write_files import Picture
from daskfacesr.store.images import LazyImages
from daskfacesr.store.store import Store

_SECONDS_A_PIXEL = 1e-8
_AGAIN = "run jobs.hallucinate again first"


class _Face(NamedTuple):
    row: int
    box: tuple[float, ...]
    crop_crc: int


class _Photo(NamedTuple):
    name: str
    status: str
    entry: Entry | None
    crc: int
    faces: list[_Face]
    """Those that were restored."""
    fault: str
    """Why it cannot be written, if that is known without reading it."""

    @property
    def checksum(self) -> int:
        return stamp_of(self.crc, [(face.box, face.crop_crc) for face in self.faces])


def require_pasteable(spec: RunSpec) -> None:
    if not spec.finder:
        raise Refused("--photos needs faces that were found in photos. Restore with --detect.")
    if spec.is_scored or spec.frame:
        option = "--simulate" if spec.is_scored else "--size"
        raise Refused(
            f"Faces that were restored with {option} no longer fit their photos. "
            "Restore without it, or leave out --photos."
        )


def photos_of(result: Store) -> tuple[Store, Location]:
    """A result's table of photos, and where to list their files."""
    if result.attributes["kind"] != "result":
        raise Refused(f"{result.location} holds no restored faces. Give --photos the result.")
    require_pasteable(RunSpec.from_settings(result.attributes["settings"]))
    if not (beside := result.location.beside("photos")).exists():
        raise Refused(f"{beside} is missing. Keep it beside its result, or {_AGAIN}.")
    photos = Store.open_finished(beside, "photos")
    if not (source := Location.parse(photos.attributes["source"])).exists():
        raise Refused(f"The photos were in {source}, which is gone. If they have moved, {_AGAIN}.")
    return photos, Location.parse(photos.attributes["listed"])


@dataclass(frozen=True)
class PhotoPictures:
    table: Store
    """Of photos."""
    result: Store
    source: FileSource
    scale: int
    encoding: str

    def of_chunk(self, index: int, item: list[_Photo]) -> tuple[Columns, list[Picture | None]]:
        self.result.require_visible()
        restored = LazyImages(self.result)
        columns = {
            "name": strings([photo.name for photo in item]),
            "status": strings([photo.status for photo in item]),
        }
        return columns, [
            Picture(photo.checksum, partial(self._render, photo, restored), partial(_is, photo))
            if photo.status == OK
            else None
            for photo in item
        ]

    def _render(self, photo: _Photo, restored: LazyImages) -> bytes:
        if photo.fault:
            raise BadImage(photo.fault)
        if photo.entry is None:
            raise BadImage(f"it is no longer in {self.source.location}; put it back, or --prune")
        if not _is(photo, content := self.source.read(photo.entry)):
            raise BadImage(f"it has changed since its faces were found; {_AGAIN}")
        pixels = decode(content, keep_alpha=True)
        size, faces = Size(*pixels.shape[:2]), []
        crops = {face.row: restored[face.row] for face in sorted(photo.faces)}
        for row, box, crop_crc in photo.faces:
            place = window(box, size)
            if checksums([pixels[place.slices]])[0] != crop_crc:
                raise BadImage(f"it has changed since its faces were restored; {_AGAIN}")
            faces.append(RestoredFace(place, box, crops[row]))
        bands = pasted_bands(pixels, self.scale, faces)
        return encode_bands(bands, size.enlarged(self.scale), self.encoding, upright_exif(content))


class PhotoPlan:
    """The driver's side: each photo with its file and its faces."""

    def __init__(self, photos: Store, result: Store, listing: Listing, encoding: str) -> None:
        scale = RunSpec.from_settings(result.attributes["settings"]).scale
        self.pictures = PhotoPictures(photos, result, listing.source, scale, encoding)
        entries = {entry.name: entry for entry in listing.entries}
        restored, counts = _faces_by_photo(result)
        columns = photos.columns("name", "status", "file_crc", "faces", "height", "width")
        self.photos = []
        for name, status, crc, count, *size in zip(
            *(values.tolist() for values in columns.values()), strict=True
        ):
            fault = _too_large(Size(*size), scale, encoding)
            if counts[name] != count:
                fault = f"not all of its faces are in {result.location.name} yet; {_AGAIN}"
            self.photos.append(_Photo(name, status, entries.get(name), crc, restored[name], fault))
        pixels = columns["height"].astype(float) * columns["width"] * scale**2
        self.seconds_a_file = _SECONDS_A_PIXEL * float(pixels.sum()) / max(1, len(pixels))

    @property
    def labels(self) -> Columns:
        """Each photo's name, and whether it can be written."""
        return {
            "name": strings([photo.name for photo in self.photos]),
            "status": strings([photo.fault or photo.status for photo in self.photos]),
        }

    def item(self, index: int) -> tuple[list[_Photo], str]:
        photos = self.photos[self.pictures.table.rows(index)]
        return photos, str([(photo.checksum, photo.status) for photo in photos])


def _faces_by_photo(result: Store) -> tuple[Mapping[str, list[_Face]], Mapping[str, int]]:
    """Each photo's restored faces, in the order of their names, and how many rows it has."""
    columns = result.columns("name", "photo", "status", "kept", "source_crc", *BOX_COLUMNS)
    boxes = np.column_stack([columns[name] for name in BOX_COLUMNS]).tolist()
    is_restored = ((columns["status"] == OK) & (columns["kept"] == 0)).tolist()
    photos, crcs = columns["photo"].tolist(), columns["source_crc"].tolist()
    restored: dict[str, list[_Face]] = defaultdict(list)
    counts: dict[str, int] = defaultdict(int)
    for row in np.argsort(columns["name"], kind="stable").tolist():
        counts[photos[row]] += 1
        if is_restored[row]:
            restored[photos[row]].append(_Face(row, tuple(boxes[row][:4]), crcs[row]))
    return restored, counts


def _too_large(size: Size, scale: int, encoding: str) -> str:
    if (target := size.enlarged(scale)).pixels > LARGEST_ENLARGED_PIXELS:
        return (
            f"oversized: the {size} photo would become {target}, and the limit is "
            f"{LARGEST_ENLARGED_PIXELS // 10**6} megapixels; "
            "restore it at a smaller --scale, or export its faces without --photos"
        )
    try:
        require_encodable(target, encoding)
    except BadImage as problem:
        return str(problem)
    return ""


def _is(photo: _Photo, content: bytes) -> bool:
    return crc32(content) == photo.crc
