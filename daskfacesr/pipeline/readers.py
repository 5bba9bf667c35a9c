"""Do the workers' side of ingest: look at files' headers, and turn files into rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from isal.isal_zlib import crc32

from daskfacesr.cluster import Cluster, Stopwatch
from daskfacesr.errors import BadImage
from daskfacesr.evaluate.subjects import find_subjects
from daskfacesr.imaging.align import align
from daskfacesr.imaging.arrays import Array, Faces, Size, split_rows, strings
from daskfacesr.imaging.boxes import HEAD, LANDMARK_COLUMNS, window
from daskfacesr.imaging.resample import cover, resize
from daskfacesr.io.decode import TooManyPixels, decode, has_image_suffix, open_image, read_header
from daskfacesr.io.encode import matching_encoding
from daskfacesr.io.files import FileReader, iter_files
from daskfacesr.io.source import OK, Columns, Shape
from daskfacesr.store.arrays import TEXT
from daskfacesr.store.store import NO_IMAGE, Batch

BOX_COLUMNS = dict.fromkeys(("x", "y", "width", "height", "confidence"), "float64")
CROP_COLUMNS = (
    {"photo": TEXT, **BOX_COLUMNS, "crop_x": "int32", "crop_y": "int32"}
    | dict.fromkeys(("photo_height", "photo_width"), "uint32")
    | dict.fromkeys(("crop_scale", *LANDMARK_COLUMNS), "float32")
)
"""These say where in its photo a face is, and where the crop round it begins."""
_BATCH_BYTES, _TINY_FILE_BYTES = 8 << 20, 4096

Values = dict[str, Any]
"""It holds one row's value for each of some columns."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """It says how files become rows, and what store they need. This one keeps images' sizes."""

    label: ClassVar[str] = "ingest"
    columns: ClassVar[dict[str, str]] = {}

    shape: Shape | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    largest_chunk: int = 4096
    sizes: Counter[Size] = field(default_factory=Counter)
    """These are the sizes of the faces to come, if they have many and were surveyed."""
    is_guess: bool = False
    """If so, `shape` comes from a sample, and other files may not fit it."""
    keeps_alpha: bool = False
    most_pixels: int | None = None

    def estimate_bytes(self, rows: pd.DataFrame) -> Array:
        """Return about how large the images of an index's rows will be."""
        return 8 * rows["size"].to_numpy()

    def make(self, photo: Faces, cut: Any) -> tuple[Faces, Values]:
        """Return a row's image and its further columns, or raise BadImage.

        `cut` holds the landmarks or the box of the row's face, or None if the row is the file.
        """
        if self.most_pixels and (size := Size(*photo.shape[:2])).pixels > self.most_pixels:
            raise BadImage(
                f"it is {size}, over the limit of {self.most_pixels / 1e6:.3g} megapixels at this "
                "scale; for the faces in a photo, add --detect"
            )
        return photo, {}


@dataclass(frozen=True, kw_only=True)
class OneSize(Layout):
    """It aligns or resizes each image to `shape`, or else fails those that have another size."""

    shape: Shape
    resizes: bool = False

    def make(self, photo: Faces, cut: Any) -> tuple[Faces, Values]:
        size, found = Size(*self.shape[:2]), Size(*photo.shape[:2])
        if cut is not None:
            photo = align(photo, np.array(cut), size)
        elif self.resizes:
            photo = cover(photo[None], size)[0]
        elif found != size:
            raise BadImage(f"it is {found} and the others are {size}")
        if photo.ndim > len(self.shape):
            raise BadImage("it has gained colour since this run began; run the same command again")
        return photo, {}


@dataclass(frozen=True, kw_only=True)
class Crops(Layout):
    """It cuts each face out of its photo, with a margin."""

    columns = CROP_COLUMNS

    largest_chunk: int = 1024
    widest_face: int | None = None
    """Wider faces are reduced to this, so that they stand for the small ones to come."""

    def estimate_bytes(self, rows: pd.DataFrame) -> Array:
        sides = [max(box[2:4]) for box in rows["cut"][rows["fault"] == ""]]
        return 3 * np.square(np.clip(sides, 0, self.widest_face or 1e4) * HEAD)

    def make(self, photo: Faces, cut: Any) -> tuple[Faces, Values]:
        place = window(cut, size := Size(*photo.shape[:2]))
        crop, scale = photo[place.slices].copy(), min(1, (self.widest_face or cut[2]) / cut[2])
        if scale < 1:
            crop = resize(crop, Size(*(max(1, round(side * scale)) for side in crop.shape[:2])))
        # A table of boxes gives no landmarks, and nor did the detector of format 2.
        values = dict(zip([*BOX_COLUMNS, *LANDMARK_COLUMNS], cut, strict=False))
        values |= {"crop_x": place.left, "crop_y": place.top, "crop_scale": scale}
        return crop, values | {"photo_height": size.height, "photo_width": size.width}


def limit_threads(reader: FileReader, files: pd.DataFrame) -> int:
    """Return 1 for tiny local files, over which threads mostly pass the GIL about, or else 0."""
    return int(reader.location.is_local and files["size"].mean() < _TINY_FILE_BYTES)


def checksum_row(file_crc: int, sidecar: bytes, cut: Any) -> int:
    """Return the checksum of all that a row is made from."""
    return crc32(repr(cut).encode(), crc32(sidecar, file_crc))


@dataclass(frozen=True)
class ReadFiles:
    """This step fills a face store. Its item is some rows of an index, in the chunk's order.

    Beside a file's columns, each has its `position` in the chunk, its `photo` and its `cut`.
    """

    files: FileReader
    layout: Layout
    subjects: str | None

    @property
    def label(self) -> str:
        return self.layout.label

    def compute(self, item: pd.DataFrame, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        self.files.require_visible()
        by_file = groupby(item.itertuples(), lambda row: (row.photo, row.fault))
        groups = [list(rows) for _, rows in by_file]
        contents = self.files.read_many(rows[0] for rows in groups)
        made, touched, size = [], {}, 0
        for rows in groups:
            with watch("decode"):
                for row, image, values in self._read_file(rows, next(contents), old):
                    if image is not None:
                        values |= {"name": row.name, "photo": row.photo, "stamp": row.version}
                        made.append((row.position, image, values))
                        size += image.size
                    elif row.version != old["stamp"][row.position]:
                        touched[row.position] = row.version
            if made and (size >= _BATCH_BYTES or rows is groups[-1]):
                yield self._make_batch(made, old)
                made, size = [], 0
        yield Batch(np.array([*touched], int), {"stamp": np.array([*touched.values()])})

    def labels(self, item: pd.DataFrame) -> Columns:
        positions = item["position"].to_numpy()
        names, subjects = (strings([""] * (positions.max(initial=-1) + 1)) for _ in range(2))
        names[positions] = item["name"].tolist()
        subjects[positions] = find_subjects(item["photo"].tolist(), self.subjects)
        return {"name": names, "subject": subjects}

    def _read_file(
        self, rows: list[Any], content: bytes | BadImage, old: Columns
    ) -> Iterator[tuple[Any, Faces | None, Values]]:
        """Yield each row of one file with its image, which is None if the stored row is right."""
        photo, problem, crc, sidecar = None, "", 0, b""
        try:
            if isinstance(content, BadImage):
                raise content
            crc, sidecar = crc32(content), self.files.read_sidecar(rows[0])
        except BadImage as error:
            content, problem = b"", str(error)
        for row in rows:
            checksum, at = checksum_row(crc, sidecar, row.cut), row.position
            status = old["status"][at] if old["name"][at] == row.name else ""
            try:
                if problem:
                    raise BadImage(problem)
                if status == OK and old["source_crc"][at] == checksum:
                    yield row, None, {}
                    continue
                if photo is None:
                    image_file = open_image(content, sidecar)
                    photo = image_file.decode(self.layout.keeps_alpha)
                    facts = {"status": OK, "frames": image_file.frames, "file_crc": crc}
                    facts["encoding"] = matching_encoding(image_file)
                image, values = self.layout.make(photo, row.cut)
                yield row, image, facts | values | {"source_crc": checksum}
            except BadImage as error:
                problem = str(error) if photo is None else ""  # decode it only once
                yield row, None if status == str(error) else NO_IMAGE, {"status": str(error)}

    def _make_batch(self, made: list[tuple[int, Faces, Values]], old: Columns) -> Batch:
        positions, images, values = map(list, zip(*made, strict=True))
        columns = {"subject": strings(find_subjects([v["photo"] for v in values], self.subjects))}
        for name in {name for found in values for name in found} & old.keys():
            kind = old[name].dtype
            missing = {"T": "", "f": np.nan}.get(kind.kind, 0)
            columns[name] = np.array([found.get(name, missing) for found in values], kind)
        return Batch(np.array(positions), columns, images)


@dataclass
class Survey:
    """This is what the headers of some files show."""

    sizes: Counter[Size] = field(default_factory=Counter)
    examples: dict[Size, str] = field(default_factory=dict)
    """It names the first file of each size."""
    not_images: set[str] = field(default_factory=set)
    has_color: bool = False
    first_problem: str = ""

    def add(self, other: "Survey") -> None:
        self.sizes += other.sizes
        self.examples = other.examples | self.examples
        self.not_images |= other.not_images
        self.has_color |= other.has_color
        self.first_problem = self.first_problem or other.first_problem


def survey(reader: FileReader, files: pd.DataFrame, needs_sizes: bool, cluster: Cluster) -> Survey:
    """Read the headers of an index's files. Without `needs_sizes`, stop once colour is found."""
    found, step = Survey(), min(4096, len(files) // (2 * max(1, cluster.threads)) + 1)
    parts = dict(enumerate(files.iloc[span] for span in split_rows(len(files), step)))
    look = partial(_survey_part, reader, needs_sizes)
    results = dict(cluster.map("survey", look, parts, limit_threads(reader, files)))
    for index in parts:
        # A part that kills its workers is left for the ingest to give up on.
        if isinstance(part := results[index], Survey):
            found.add(part)
    return found


def _survey_part(reader: FileReader, needs_sizes: bool, _: int, files: pd.DataFrame) -> Survey:
    reader.require_visible()
    found, watch = Survey(), Stopwatch()
    for file in iter_files(files):
        # Either its name or its header must say that a file was meant to be an image.
        is_image = has_image_suffix(file.name)
        if is_image and found.has_color and not needs_sizes:
            continue
        try:
            with watch("read"), reader.open(file) as opened:
                header = read_header(opened, reader.read_sidecar(file))
                is_image = True
                # Only pixels show that an RGB file is grey, or that a new size is no damage.
                is_new_size = header.size not in found.sizes and (needs_sizes or not found.sizes)
                if is_new_size or (header.may_have_color and not found.has_color):
                    found.has_color |= decode(reader.read(file)).ndim == 3
            found.sizes[header.size] += 1
            found.examples.setdefault(header.size, file.name)
        except BadImage as problem:
            if is_image or isinstance(problem, TooManyPixels):
                found.first_problem = found.first_problem or f"{file.name}: {problem}"
            else:
                found.not_images.add(file.name)
    return found
