"""Read tables of landmarks or boxes, as spreadsheets and other programs save them."""

import codecs
import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskfacesr.console import log, pluralize
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array
from daskfacesr.io.location import Location

_NAMES = ("photo", "name", "filename", "file", "path", "filepath", "imagepath", "image", "imageid")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d?([.,])\d{3}")
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")

_Choices = Sequence[list[str]]
_EYES = ["lefteyex", "lefteyey", "righteyex", "righteyey"]
_MOUTHS = (["mouthx", "mouthy"], ["leftmouthx", "leftmouthy", "rightmouthx", "rightmouthy"])
_CORNER_BOXES = (
    ["x1", "y1", "x2", "y2"],
    ["x0", "y0", "x1", "y1"],
    ["xmin", "ymin", "xmax", "ymax"],
    ["left", "top", "right", "bottom"],
)
_SIZED_BOXES = [
    [*corner, *sides]
    for corner in (("x", "y"), ("left", "top"), ("x0", "y0"), ("x1", "y1"), ("xmin", "ymin"))
    for sides in (("width", "height"), ("w", "h"))
]
_CONFIDENCES = (["confidence"], ["conf"], ["score"], ["detscore"], ["probability"], ["prob"])


class FaceTable(NamedTuple):
    """In a table, `faces[i]` holds the numbers of a face in the photo `names[i]`."""

    location: Location
    names: list[str]
    faces: Array

    def match(self, files: Sequence[str], strict: bool = False) -> list[list[Any]]:
        """Return each file's faces as plain numbers, and report the names that mean no file.

        A name is a relative path, or else a file name or a stem that only one file has. `strict`
        refuses a name that several files have.
        """
        unclaimed = defaultdict(list)
        for name, face in zip(self.names, self.faces.tolist(), strict=True):
            unclaimed[name].append(face)
        names, paths = [*unclaimed], [*map(_normalize, files)]
        found = [unclaimed.pop(path, []) for path in paths]
        ambiguous: dict[str, str] = {}
        for shorten in _file_name, lambda path: posixpath.splitext(_file_name(path))[0]:
            repeats, candidates = Counter(map(shorten, names)), defaultdict(list)
            for at, path in enumerate(paths if unclaimed else ()):
                candidates[shorten(path)].append(at)
            for name in [name for name in unclaimed if repeats[shorten(name)] == 1]:
                alike = [at for at in candidates[shorten(name)] if _folders_agree(name, paths[at])]
                if len(alike) > 1:
                    ambiguous.setdefault(name, f"{files[alike[0]]} or {files[alike[1]]}")
                elif alike and not found[alike[0]]:
                    found[alike[0]] = unclaimed.pop(name)
        advice = "Use names relative to the source's folder."
        if ambiguous:
            name, choices = next(iter(ambiguous.items()))
            doubt = f"{self.location} has {pluralize(len(ambiguous), 'ambiguous name')}"
            doubt = f"{doubt}, such as {name}, which could be {choices}. {advice}"
            if strict or not any(found):
                raise Refused(doubt)
            log.warning("%s", doubt)
        if files and not any(found):
            raise Refused(
                f"No name in {self.location}, such as {names[0]}, is one of the images, such as "
                f"{files[0]}. {advice}"
            )
        if unknown := [name for name in unclaimed if name not in ambiguous]:
            facts = pluralize(len(unknown), "name"), self.location, ", ".join(unknown[:3])
            log.warning("Ignored %s in %s that no image has, such as %s.", *facts)
        return found


def read_landmarks(location: Location) -> FaceTable:
    """Read each face's eyes as (2, 2), or its eyes and mouth as (3, 2). An empty cell is NaN."""
    needs = (
        "the eye columns. It needs name, left_eye_x, left_eye_y, right_eye_x and right_eye_y, "
        "and may have mouth_x and mouth_y"
    )
    header, names, values = _read(location, "landmarks", [_EYES], _MOUTHS, needs)
    if values.shape[1] == len(_EYES) and any("mouth" in column for column in header):
        raise Refused(f"{location} has only some mouth columns. Give mouth_x and mouth_y, or none.")
    has_mouth = not np.isnan(values[:, 4:]).all()
    if not has_mouth and (values[:, 0] > values[:, 2]).mean() > 0.5:
        raise Refused(
            f"In {location} the left eye is mostly to the right of the right eye, which would "
            "turn the faces upside down. 'Left' is the image's left: swap the two headings."
        )
    points = values.reshape(len(values), -1, 2)
    mouths = [points[:, 2:].mean(axis=1, keepdims=True)] if has_mouth else []
    return FaceTable(location, names, np.concatenate([points[:, :2], *mouths], axis=1))


def read_boxes(location: Location) -> FaceTable:
    """Read each face as (x, y, width, height, confidence).

    An empty coordinate is NaN, and the confidence is 1 where the table gives none.
    """
    needs = (
        "the box columns. It needs name, and x, y, width and height or x1, y1, x2 and y2, "
        "and may have confidence"
    )
    # Corners go first: beside them, "width" and "height" are usually the photo's.
    boxes = [*_CORNER_BOXES, *_SIZED_BOXES]
    header, names, values = _read(location, "boxes", boxes, _CONFIDENCES, needs)
    values = np.column_stack([values, np.ones(len(values))])[:, :5]
    if _choose_columns(header, _CORNER_BOXES):
        values[:, 2:4] -= values[:, :2]
    values[np.isnan(values[:, 4]), 4] = 1
    if not (values[:, 2:4] > 1).any():
        raise Refused(
            f"No box in {location} is over one pixel wide or high. Give pixels, not shares of "
            "the photo, and check the headings."
        )
    return FaceTable(location, names, values)


def _file_name(path: str) -> str:
    return path.rpartition("/")[2].casefold()


def _folders_agree(name: str, path: str) -> bool:
    """One side may have more leading folders, but ann/1.jpg is not bob/1.jpg."""
    ours, theirs = (side.split("/")[-2::-1] for side in (name, path))
    return all(a == b for a, b in zip(ours, theirs, strict=False))


def _normalize(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip().replace("\\", "/")))


def _read(
    location: Location, what: str, required: _Choices, optional: _Choices, needs: str
) -> tuple[list[str], list[str], Array]:
    """Return the header, and each row's name and numbers.

    The header is the first line that has one of the `required` sets of columns.
    """
    if not location.is_file():
        raise Refused(f"The {what} file {location} does not exist. Check the path.")
    content = location.read()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        lines = list(io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_wide else "utf-8-sig"))
        for (start, line), separator in product(enumerate(lines[:100], 1), ",;\t| "):
            split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
            cells = next(split([line]), [])
            header = [re.sub(r"^b?box|[\W_]", "", cell.lower()) for cell in cells]
            if wanted := _choose_columns(header, required):
                wanted = wanted + _choose_columns(header, optional)
                reader = split([""] * start + lines[start:])  # so that it counts the file's lines
                return header, *_parse_rows(location, reader, header, wanted)
    except UnicodeDecodeError:
        raise Refused(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise Refused(f"{location} is not a readable table: {error}. Save it as CSV.") from None
    raise Refused(f"{location} has no header row with {needs}.")


def _choose_columns(header: list[str], choices: _Choices) -> list[str]:
    return next((columns for columns in choices if set(columns) <= set(header)), [])


def _parse_rows(
    location: Location, reader: Any, header: list[str], wanted: list[str]
) -> tuple[list[str], Array]:
    if header[0] in wanted and not set(_NAMES) & set(header):
        if reader.dialect.delimiter not in " \t":
            raise Refused(f"{location} has no column of file names. Add one, headed name.")
        header = ["name", *header]  # CelebA's header has no heading over the names
    while not header[-1]:
        header.pop()
    if repeated := [column for column in wanted if header.count(column) > 1]:
        raise Refused(f"{location} has the column {repeated[0]} twice. Keep one.")
    name_column = next((header.index(column) for column in _NAMES if column in header), 0)
    columns = [header.index(column) for column in wanted]

    marks: dict[str, str] = {}
    rows = {}
    for cells in reader:
        where = f"{location}, line {reader.line_num}"
        cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(cells[len(header) :]):
            raise Refused(
                f"{where} has more cells than the header. If its numbers have decimal commas, "
                "separate the columns with semicolons."
            )
        # Empty rows, notes and totals name no photo or give no point.
        if (name := cells[name_column]) and any(cells[i] for i in columns):
            numbers = np.array([_parse_number(cells[i], where, marks) for i in columns])
            rows[_normalize(name), numbers.tobytes()] = numbers  # an exact repeat counts once
    # "1,213" is a decimal only in a table that shows decimal commas, and "1.213" unless it does.
    if doubt := marks.get("grouped ." if "," in marks else "grouped ,"):
        raise Refused(f"{doubt} may have a thousands separator. Save the numbers without one.")
    if not rows:
        raise Refused(f"{location} has no rows with a name and numbers. Add one for each face.")
    return [name for name, _ in rows], np.array([*rows.values()])


def _parse_number(cell: str, where: str, marks: dict[str, str]) -> float:
    """Parse one cell, and note in `marks` where each kind of separator was first seen."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if cell.lower() in _NO_VALUE:
        return np.nan
    if not _NUMBER.fullmatch(cell):
        raise Refused(f"{where}: {cell!r} is not a number. Give pixel coordinates, such as 188.5.")
    if grouped := _GROUPED.fullmatch(cell):
        marks.setdefault(f"grouped {grouped[1]}", f"{where}: {cell!r}")
    elif "," in cell:
        marks[","] = where
    return float(cell.replace(",", "."))
