"""The files that exports write to a folder: their names, which any disk can hold, and their record.

The hidden file `.daskfacesr-export` lists them. While an export runs, its workers add notes in the
folder `unfinished-export`: a `.pending` note before they write some files, and a `.json` note once
a whole task is written. So a file is on record before it exists, wherever an export is killed.
"""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from daskfacesr.io.decode import drop_image_suffix
from daskfacesr.io.source import OK, Columns

MANIFEST = ".daskfacesr-export"
UNFINISHED = "unfinished-export"
UNFINISHED_MARK = "daskfacesr-is-writing-this-export"
"""A file in that folder, which tells it from a user's own folder of the same name."""
COLUMNS = {"name": object, "version": "int64", "size": "int64", "crc": "int64"}
_RECORD = re.compile(
    rf"(.*/)?({re.escape(MANIFEST)}|{UNFINISHED}/\d{{20}}-[\w-]+\.(json|pending))", re.DOTALL
)
METRICS, DATASET, PAGE = "metrics.csv", "metadata.jsonl", "index.html"
_RESERVED = (UNFINISHED, MANIFEST, METRICS, DATASET, PAGE)
_PLAIN = re.compile(r"(?!.*\.\.)(\w[\w .-]{0,230}/)*\w[\w .-]{0,230}\Z", re.ASCII)
_FACE_OF_PHOTO = re.compile(r"(.*?)(\.\w+)?#(\d+)", re.DOTALL)


class Manifest(NamedTuple):
    """Some files that an export wrote, each with its version, its size and its CRC-32."""

    files: pd.DataFrame
    export_id: str = ""
    """Which store was exported, and as what. It is empty in a note."""
    format: int = 3

    @classmethod
    def of(cls, files: Any = (), export_id: str = "", format: int = 3) -> "Manifest":
        """Make one from rows, or from a mapping of columns."""
        table = pd.DataFrame(files, columns=list(COLUMNS), dtype=object)
        return cls(table.astype(COLUMNS), export_id, format)

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        """Parse a record or a note. A damaged one lists no file, and names no export."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError):
            record = json.loads(content)
            if isinstance(record, list):
                identity, _, *columns = record
                files = dict(zip(COLUMNS, columns, strict=True))
                record = {"format": 2, "export_id": identity.rpartition("-")[0], "files": files}
            # These names decide what may be removed, so none may lead out of the folder.
            if "/../" not in "/".join(["", *record["files"]["name"], ""]).replace("\\", "/"):
                return cls.of(**record)
        return cls.of()

    def update(self, *newer: pd.DataFrame) -> "Manifest":
        """Return it with these files added or replaced, in order of name."""
        files = pd.concat([self.files, *newer]).drop_duplicates("name", keep="last")
        return self._replace(files=files.sort_values("name", ignore_index=True))

    def encode(self) -> bytes:
        # pandas writes a column without making a Python object of each number.
        columns = (f'"{name}":{self.files[name].to_json(orient="values")}' for name in COLUMNS)
        head = json.dumps({"format": self.format, "export_id": self.export_id})[:-1]
        return b'%s,"files":{%s}}' % (head.encode(), b",".join(map(str.encode, columns)))


def find_recorded(path: str, read: Callable[[], bytes]) -> list[str]:
    """If this path is a record or a note, return it and the paths of the files that it lists."""
    if not (match := _RECORD.fullmatch(path)):
        return []
    return [path, *((match[1] or "") + name for name in Manifest.decode(read()).files["name"])]


def measure(content: bytes) -> tuple[int, int]:
    """Return the size and the CRC-32 by which a file is recognised."""
    return len(content), crc32(content)


def measure_files(index: pd.DataFrame, contents: Iterable[bytes]) -> pd.DataFrame:
    """Return the rows that a record would have for these files, given the content of each."""
    measures = pd.DataFrame(map(measure, contents), index.index, ["size", "crc"])
    return index[["name", "version"]].join(measures).astype(COLUMNS)


def face_files(columns: Columns, suffixes: str | Sequence[str]) -> list[str]:
    """Return each row's file, or "" if the row failed. The order of the rows does not matter."""
    order = np.argsort(columns["name"], kind="stable")
    names = columns["name"][order].tolist()
    if "photo" in columns:
        photos = columns["photo"][order].tolist()
        names = [n if n == photo else _number(n) for n, photo in zip(names, photos, strict=True)]
    ends = suffixes if isinstance(suffixes, str) else [suffixes[row] for row in order]
    files = np.array(file_names(names, ends), object)[order.argsort()]
    return np.where(columns["status"] == OK, files, "").tolist()


def _number(name: str) -> str:
    """Turn photo.jpg#2 into photo_2.jpg."""
    match = _FACE_OF_PHOTO.fullmatch(name)
    return f"{match[1]}_{match[3]}{match[2] or ''}" if match else name


def file_names(names: Sequence[str], suffixes: str | Sequence[str]) -> list[str]:
    """Return a relative path for each name, ending in the one suffix, or in its own of several.

    No two paths are the same, even to a disk that ignores case.
    """
    suffixes = [suffixes] * len(names) if isinstance(suffixes, str) else suffixes
    paths = [_make_safe(name) for name in names]
    taken = set()
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder:
            taken.add(_fold_case(folder))
            folder = folder.rpartition("/")[0]
    chosen = [""] * len(paths)
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    # Names that need no change go first, so that a.png stays a.png beside a.jpg.
    for row in sorted(range(len(paths)), key=lambda row: not names[row].endswith(suffixes[row])):
        path, suffix = paths[row], suffixes[row]
        if _fold_case(name := (stem := drop_image_suffix(path)) + suffix) in taken:
            whole = [] if path.lower().endswith(suffix.lower()) else [path + suffix]
            numbered = (f"{stem}~{number}{suffix}" for number in numbers[_fold_case(stem)])
            name = next(name for name in chain(whole, numbered) if _fold_case(name) not in taken)
        chosen[row] = name
        taken.add(_fold_case(name))
    return chosen


def _make_safe(name: str) -> str:
    if _PLAIN.match(name) and not name.lower().startswith(_RESERVED):
        return name
    forbidden = r'[\x00-\x1f\\:*?"<>|]' if os.name == "nt" else r"[\x00-\x1f\\]"
    parts = [part for part in re.sub(forbidden, "_", name).split("/") if part not in ("", ".")]
    # 255 bytes is the usual limit on a name; the rest is room for a number and a suffix.
    parts = [part.encode()[:240].decode(errors="ignore") for part in parts]
    if len(parts) > 1 and parts[0].casefold() in _RESERVED:
        parts[0] += "_"
    return "/".join("_" if part == ".." else part for part in parts) or "_"


def _fold_case(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
