"""Tables of numbers by photo, as spreadsheets and other programs save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.types import Array
from daskfacesr.io.location import Location

_Row = TypeVar("_Row")
_Columns = Callable[[list[str]], list[str]]
"""From a row of headings to those that are wanted; to none if it is not the header."""

_NAMES = ("photo", "name", "filename", "file", "path", "filepath", "imagepath", "image", "imageid")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d?([.,])\d{3}")
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")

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
_CONFIDENCES = ("confidence", "conf", "score", "detscore", "probability", "prob")


class _Table(NamedTuple):
    columns: list[str]
    rows: dict[str, list[Array]]


def read_landmarks(location: Location) -> dict[str, list[Array]]:
    """Each photo's faces: eyes as (2, 2), or eyes and mouth as (3, 2). An empty cell is NaN."""

    def columns(header: list[str]) -> list[str]:
        if not set(_EYES) <= set(header):
            return []
        mouth = next((mouth for mouth in _MOUTHS if set(mouth) <= set(header)), [])
        if not mouth and any("mouth" in column for column in header):
            raise Refused(
                f"{location} has only some mouth columns. Give mouth_x and mouth_y, or none."
            )
        return _EYES + mouth

    needs = (
        "the eye columns. It needs name, left_eye_x, left_eye_y, right_eye_x and right_eye_y, "
        "and may have mouth_x and mouth_y"
    )
    table = _read(location, "landmarks", columns, needs).rows
    values = np.array([row for rows in table.values() for row in rows])
    has_mouth = not np.isnan(values[:, 4:]).all()
    if not has_mouth and (values[:, 0] > values[:, 2]).mean() > 0.5:
        raise Refused(
            f"In {location} the left eye is mostly to the right of the right eye, which would "
            "turn the faces upside down. 'Left' is the image's left: swap the two headings."
        )
    points = values.reshape(len(values), -1, 2)
    mouths = [points[:, 2:].mean(axis=1, keepdims=True)] if has_mouth else []
    return _regrouped(table, np.concatenate([points[:, :2], *mouths], axis=1))


def read_boxes(location: Location) -> dict[str, list[Array]]:
    """Each photo's faces as (x, y, width, height, confidence). An empty coordinate is NaN.

    The confidence is 1 where the table gives none.
    """

    def columns(header: list[str]) -> list[str]:
        # Corners go first: beside them, "width" and "height" are usually the photo's.
        box = next((box for box in (*_CORNER_BOXES, *_SIZED_BOXES) if set(box) <= set(header)), [])
        return box and box + [column for column in _CONFIDENCES if column in header][:1]

    needs = (
        "the box columns. It needs name, and x, y, width and height or x1, y1, x2 and y2, "
        "and may have confidence"
    )
    found, table = _read(location, "boxes", columns, needs)
    values = np.array([[*row, 1][:5] for rows in table.values() for row in rows])
    if found[:4] in _CORNER_BOXES:
        values[:, 2:4] -= values[:, :2]
    values[np.isnan(values[:, 4]), 4] = 1
    if not (values[:, 2:4] > 1).any():
        raise Refused(
            f"No box in {location} is over one pixel wide or high. Give pixels, not shares of "
            "the photo, and check the headings."
        )
    return _regrouped(table, values)


def match_rows(table: dict[str, list[_Row]], names: Sequence[str]) -> list[list[_Row]]:
    """By relative name; else by file name or stem, where that is unique on both sides."""
    if all(name in table for name in names):
        return [table[name] for name in names]
    found: list[list[_Row]] = [[] for _ in names]
    paths, keys = [PurePosixPath(_normal(name)) for name in names], [*map(PurePosixPath, table)]
    unclaimed = dict(zip(keys, table.values(), strict=True))
    for form in (str, lambda path: path.name.casefold(), lambda path: path.stem.casefold()):
        if all(found):
            break
        photos, rows = Counter(map(form, paths)), Counter(map(form, keys))
        by_form = {form(key): key for key in unclaimed if rows[form(key)] == 1}
        for index, path in enumerate(paths):
            key = by_form.get(form(path))
            if not found[index] and key and photos[form(path)] == 1 and _agree(key, path):
                found[index] = unclaimed.pop(key)
    return found


def _agree(key: PurePosixPath, path: PurePosixPath) -> bool:
    """One side may have more leading folders, but ann/1.jpg is not bob/1.jpg."""
    return all(
        a == b for a, b in zip(key.parent.parts[::-1], path.parent.parts[::-1], strict=False)
    )


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).removeprefix("./")


def _regrouped(table: dict[str, list[Array]], values: Array) -> dict[str, list[Array]]:
    remaining = iter(values)
    return {name: [next(remaining) for _ in rows] for name, rows in table.items()}


def _read(location: Location, what: str, columns: _Columns, needs: str) -> _Table:
    if not location.is_file():
        raise Refused(f"The {what} file {location} does not exist. Check the path.")
    content = location.read()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        lines = list(
            io.StringIO(content.decode("utf-16" if is_wide else "utf-8-sig"), newline=None)
        )
    except UnicodeDecodeError:
        raise Refused(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    try:
        for number, line in enumerate(lines[:100]):
            for separator in ",;\t| ":
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                header = [re.sub(r"^b?box|[\W_]", "", cell.lower()) for cell in cells]
                if wanted := columns(header):
                    rows = _rows(location, lines, number + 1, separator, header, wanted)
                    return _Table(wanted, _by_name(location, rows))
    except csv.Error as error:
        raise Refused(f"{location} is not a readable table: {error}. Save it as CSV.") from None
    raise Refused(f"{location} has no header row with {needs}.")


def _by_name(location: Location, rows: Iterator[tuple[str, Array]]) -> dict[str, list[Array]]:
    table: dict[str, dict[bytes, Array]] = {}
    for name, values in rows:
        table.setdefault(name, {}).setdefault(values.tobytes(), values)  # a repeat counts once
    if not table:
        raise Refused(
            f"{location} has no rows with a file name and numbers. Add one for each face."
        )
    return {name: list(faces.values()) for name, faces in table.items()}


def _rows(
    location: Location,
    lines: list[str],
    start: int,
    separator: str,
    header: list[str],
    wanted: list[str],
) -> Iterator[tuple[str, Array]]:
    if header[0] in wanted and not set(_NAMES) & set(header):
        if separator not in " \t":
            raise Refused(f"{location} has no column of file names. Add one, headed name.")
        header = ["name", *header]  # CelebA's header has no heading over the names
    while not header[-1]:
        header.pop()
    if repeated := [column for column in wanted if header.count(column) > 1]:
        raise Refused(f"{location} has the column {repeated[0]} twice. Keep one.")
    name_column = next((header.index(column) for column in _NAMES if column in header), 0)
    columns = [header.index(column) for column in wanted]

    marks: dict[str, str] = {}
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        where = f"{location}, line {start + reader.line_num}"
        cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(cells[len(header) :]):
            raise Refused(
                f"{where} has more cells than the header. If its numbers have decimal commas, "
                "separate the columns with semicolons."
            )
        # Empty rows, notes and totals name no photo or give no point.
        if (name := _normal(cells[name_column])) and any(cells[i] for i in columns):
            yield name, np.array([_number(cells[index], where, marks) for index in columns])
    # "1,213" is a decimal only in a table that shows decimal commas, and "1.213" unless it does.
    if doubt := marks.get("grouped ." if "," in marks else "grouped ,"):
        raise Refused(f"{doubt} may have a thousands separator. Save the numbers without one.")


def _number(cell: str, where: str, marks: dict[str, str]) -> float:
    """`marks` gathers the first use of each kind of separator."""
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
