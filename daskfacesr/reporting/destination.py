"""Where a report may be written."""

import os

from daskfacesr.errors import Refused
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.reporting.formats import CSV_START, SIGNATURE

SUFFIXES = ".html", ".csv", ".tex", ".md"

_OWN_STARTS = ",".join(CSV_START).encode(), f"% {SIGNATURE}".encode()
_OWN_PAGE = b'<meta name="generator" content="daskfacesr'
_LOOK = 1024


def suffix_of(file: Location) -> str:
    return os.path.splitext(file.name)[1].lower()


def require_writable(file: Location, overwrite: bool) -> None:
    """Even with `overwrite`, only an earlier report is replaced."""
    if suffix_of(file) not in SUFFIXES:
        raise Refused(
            f"{file} is not the name of a report. End it in {', '.join(SUFFIXES[:-1])} or "
            f"{SUFFIXES[-1]}, which chooses the format."
        )
    require_outside_stores(file)
    if not file.exists():
        return
    if not is_report(file):
        raise Refused(
            f"{file} exists and is not a daskfacesr report, so it is left alone, even with "
            "--overwrite. Choose another name."
        )
    if not overwrite:
        raise Refused(f"{file} exists. Choose another name, or add --overwrite to replace it.")


def require_outside_stores(place: Location) -> None:
    folder = Location(os.path.realpath(place.url)) if place.is_local else place
    while folder != (folder := folder.parent):
        if any((folder / marker).is_file() for marker in ZARR_MARKERS):
            raise Refused(f"{place} is inside the zarr store {folder}. Choose a place outside it.")


def is_report(file: Location) -> bool:
    if not file.is_file():
        return False
    # An empty file is what mktemp leaves, or a kill.
    if not (size := file.size()):
        return True
    start, end = file.read(0, min(size, _LOOK)), file.read(max(0, size - _LOOK), size)
    is_markdown = start.startswith(b"| method |") and end.endswith(f"{SIGNATURE}. -->\n".encode())
    return is_markdown or start.startswith(_OWN_STARTS) or _OWN_PAGE in start
