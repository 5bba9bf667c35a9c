"""EXIF as cameras and editors really write it: a bad tag costs that tag, and nothing more."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from daskfacesr.imaging.types import Faces

PREFIX = b"Exif\0\0"
_LARGEST = 65_533  # what a JPEG segment holds
_XMP_ORIENTATION = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")
# What describes a photo, rather than how a TIFF lays out its pixels.
_DESCRIPTIVE = {
    *(Base.DocumentName, Base.ImageDescription, Base.Make, Base.Model, Base.Software),
    *(Base.DateTime, Base.Artist, Base.HostComputer, Base.Copyright, Base.DateTimeOriginal),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Rating, Base.RatingPercent),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
}
# Sizes and places in the old pixels, and a pointer into the old file.
_STALE = {
    *(Base.ExifImageWidth, Base.ExifImageHeight, Base.SubjectLocation, 0x9214, IFD.Interop),
}
_SRGB = 1


def orientation_of(exif: bytes | None, xmp: bytes = b"") -> int:
    if exif:
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            if (found := _parsed(exif).get(Base.Orientation, 0)) in range(1, 9):
                return int(found)
    match = _XMP_ORIENTATION.search(xmp)
    return int(match[1]) if match else 1


def upright(pixels: Faces, orientation: int) -> Faces:
    if orientation == 1:
        return np.ascontiguousarray(pixels)
    height, width = pixels.shape[:2]
    # NumPy moves a pixel much faster as one item than as three.
    cells = np.ascontiguousarray(pixels).reshape(height, width, -1)
    cells = cells.view(f"V{cells.shape[2]}")[..., 0]
    cells = cells.T if orientation > 4 else cells
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    turned = cells[::down, ::across].copy()
    return turned.view(np.uint8).reshape(*turned.shape, *pixels.shape[2:])


def for_new_pixels(exif: bytes) -> bytes | None:
    """What stays true of an upright sRGB copy at another size. The thumbnail is left behind."""
    with warnings.catch_warnings(action="ignore"):
        try:
            old = _parsed(exif)
        except Exception:
            return None
        tags = [(None, tag, old) for tag in old if tag in _DESCRIPTIVE]
        for group in IFD.Exif, IFD.GPSInfo:
            with suppress(Exception):
                values = old.get_ifd(group)
                tags += [(group, tag, values) for tag in values if tag not in _STALE]  # type: ignore[misc]
        kept = []
        for group_of_tag, tag, holder in tags:
            with suppress(Exception):
                entry = group_of_tag, tag, _SRGB if tag == Base.ColorSpace else holder[tag]
                kept.append((len(_written([entry])), entry))
        kept.sort(key=lambda sized: sized[0])
        while kept and len(written := _written([entry for _, entry in kept])) > _LARGEST:
            kept.pop()
    return written if kept else None


def _parsed(exif: bytes) -> Image.Exif:
    parsed = Image.Exif()
    parsed.load(exif)
    return parsed


def _written(tags: list[tuple[Any, int, Any]]) -> bytes:
    exif = Image.Exif()
    for group, tag, value in tags:
        (exif if group is None else exif.setdefault(group, {}))[tag] = value
    return exif.tobytes()
