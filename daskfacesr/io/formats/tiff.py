"""TIFF at any depth, and the camera formats built on it, whose first image is a preview."""

import io
import logging
from itertools import islice
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from daskfacesr.errors import BadImage
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats import pillow
from daskfacesr.io.formats.picture import Picture, refusing_zero_fill
from daskfacesr.io.formats.profiles import cmyk_to_srgb
from daskfacesr.io.formats.samples import eight_bit

RAW = "a camera's raw file; develop it to a JPEG or a TIFF first"
_CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_MOST_PAGES = 10_000  # a damaged chain of pages may never end
# tifffile remarks on every odd tag, and Python would print each remark.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read(content: bytes) -> Picture:
    pages = _full_pages(content)
    page = pages[0]
    size = Size(page.imagelength, page.imagewidth)
    profile = page.iccprofile if isinstance(page.iccprofile, bytes) else None
    orientation = page.tags.valueof("Orientation")
    orientation = int(orientation) if orientation in range(1, 9) else 1
    is_jpeg = page.compression == COMPRESSION.JPEG and page.photometric == PHOTOMETRIC.YCBCR
    channels = 3 if is_jpeg else _CHANNELS.get(page.photometric)
    if channels is None or page.compression == COMPRESSION.OJPEG:
        # Palettes, Lab and bare YCbCr, which Pillow converts and turns upright.
        if page.offset != page.parent.pages.first.offset:
            raise BadImage("its main image is in a rare colour space; save it as RGB")
        return pillow.read(content, "TIFF")._replace(orientation=1, frames=len(pages), exif=content)

    def decode(data: bytes) -> Faces:
        return _pixels(page if data is content else _full_pages(data)[0], channels, profile)

    def pixels() -> Faces:
        # Uncompressed zeros are black, and may be meant.
        is_bare = page.compression == COMPRESSION.NONE
        return decode(content) if is_bare else refusing_zero_fill(content, decode)

    frames = len(pages) * page.imagedepth
    has_alpha = _has_alpha(page, channels)
    return Picture(size, channels > 1, has_alpha, pixels, orientation, frames, profile, content)


def _full_pages(content: bytes) -> list[Any]:
    file = tifffile.TiffFile(io.BytesIO(content))
    top: list[Any] = [page.aspage() for page in islice(file.pages, _MOST_PAGES)]
    pages = [*top, *islice(top[0].pages or (), _MOST_PAGES)]
    sensors = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    if content[8:10] == b"CR" or any(page.photometric in sensors for page in pages):
        raise BadImage(RAW)
    full = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not full and (top[0].is_dng or "SubIFDs" in top[0].tags):
        raise BadImage("only a preview of the photo can be read; save it as a JPEG or a TIFF")
    return full or top[:1]


def _has_alpha(page: Any, channels: int) -> bool:
    # An extra sample that is declared as "unspecified" is a mask or a spot colour.
    is_alpha = EXTRASAMPLE.UNSPECIFIED not in page.extrasamples[:1]
    return page.samplesperpixel > channels and is_alpha


def _pixels(page: Any, channels: int, profile: bytes | None) -> Faces:
    if not all(page.databytecounts) or not all(page.dataoffsets):
        raise BadImage("truncated or damaged: some of its strips or tiles were never written")
    # The axes are: separate samples, depth, height, width, interleaved samples.
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1)
    values = values.view(np.uint8) if values.dtype == bool else values
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    color = eight_bit(values[..., 0] if channels == 1 else values[..., :channels], bits)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = 255 - color
    if channels == 4:
        color = cmyk_to_srgb(Image.frombytes("CMYK", color.shape[1::-1], color.tobytes()), profile)
    if not _has_alpha(page, channels):
        return color
    color, alpha = np.atleast_3d(color), eight_bit(values[..., channels], bits)[..., None]
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples[:1]:
        color = to_uint8(color * (np.float32(255) / np.maximum(alpha, 1)))
    return np.dstack([color, alpha])
