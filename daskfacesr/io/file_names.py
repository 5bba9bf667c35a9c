"""Turn the names of rows into the names of files that any disk can hold side by side."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.manifest import MANIFEST, UNFINISHED
from daskfacesr.io.source import OK, Columns

METRICS, DATASET, PAGE = "metrics.csv", "metadata.jsonl", "index.html"
_RESERVED = (UNFINISHED, MANIFEST, METRICS, DATASET, PAGE)
_PLAIN = re.compile(r"(?!.*\.\.)(\w[\w .-]{0,230}/)*\w[\w .-]{0,230}\Z", re.ASCII)
_FACE_OF_PHOTO = re.compile(r"(.*?)(\.\w+)?#(\d+)", re.DOTALL)


def face_files(columns: Columns, suffixes: str | Sequence[str]) -> list[str]:
    """Return each row's file, or "" if the row failed. The order of the rows does not matter."""
    order = np.argsort(columns["name"], kind="stable")
    names = columns["name"][order].tolist()
    if "photo" in columns:
        photos = columns["photo"][order].tolist()
        names = [n if n == photo else _number(n) for n, photo in zip(names, photos, strict=True)]
    files = np.empty(len(order), object)
    files[order] = file_names(
        names, suffixes if isinstance(suffixes, str) else [suffixes[row] for row in order]
    )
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
        stem = path.rpartition(".")[0] if has_image_suffix(path) else path
        if _fold_case(name := stem + suffix) in taken:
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
