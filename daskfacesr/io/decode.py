"""Read image files as upright 8-bit sRGB pixels. `FORMATS`, at the end, lists the formats."""

import io
import logging
import re
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pkgutil import resolve_name
from typing import IO, Any, NamedTuple

import imagecodecs
import imageio.v3 as iio
import numpy as np
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.color import is_grey, over_white
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.io import damage, jpeg_xl, profiles
from daskfacesr.io.profiles import cmyk_to_srgb, to_eight_bits
from daskfacesr.limits import LARGEST_PHOTO_PIXELS

_XMP_ORIENTATION = re.compile(rb"tiff:Orientation\s*(?:=\s*[\"']|>)\s*([1-8])")
_PNG_METADATA = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_HEIF_CODES = ("color_primaries", "transfer_characteristics", "matrix_coefficients")
_TIFF_CHANNELS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "SEPARATED": 4}
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""Pillow's turn for each of EXIF's orientations."""
_MOST_TIFF_PAGES = 10_000  # a damaged chain of pages may never end
_OVERSIZED = f"oversized: more than {LARGEST_PHOTO_PIXELS // 10**6} megapixels"
_PILLOW_LIMIT_LOCK = threading.Lock()
# These remark on harmless oddities, and Python would print each remark.
for _library in "imagecodecs", "tifffile":
    logging.getLogger(_library).addHandler(logging.NullHandler())


class TooManyPixels(BadImage):
    """The file is an image, whatever its name says, but a larger one than we read."""


class ImageFile(NamedTuple):
    """An image file whose header has been read, and whose pixels have not."""

    read: Callable[[], Array]
    """Returns the samples of the first frame: grey, grey and alpha, RGB or RGBA."""
    stored_size: Size
    """The size of what `read` returns."""
    may_have_color: bool
    may_have_alpha: bool
    frames: int = 1
    bits: int | None = None
    profile: bytes | None = None
    orientation: int = 1
    """The turn that makes the file's pixels upright, in EXIF's numbering."""
    turn_made: int = 1
    """The turn that `read` makes by itself."""
    dpi: tuple[float, float] | None = None
    is_lossless: bool = False

    @property
    def size(self) -> Size:
        """Return the size of the upright picture."""
        is_transposed = (self.orientation > 4) != (self.turn_made > 4)
        return Size(*self.stored_size[::-1]) if is_transposed else self.stored_size

    def decode(self, keep_alpha: bool = False) -> Faces:
        """Return (H, W) pixels if the picture has no colour, and otherwise (H, W, 3).

        Transparency goes over white. With `keep_alpha`, a picture that has any is (H, W, 4).
        """
        with _reporting_damage():
            values, alpha = _allow_large_photo(self.read), None
            if values.shape[:2] != self.stored_size:
                raise ValueError(f"its header says {self.stored_size}, its pixels do not")
            if values.shape[2:] in ((2,), (4,)):
                alpha = to_eight_bits(values[..., -1], self.bits)
                values = values[..., 0] if values.shape[2] == 2 else values[..., :3]
            pixels = profiles.to_srgb(values, self.bits, self.profile)
        if alpha is not None and alpha.min() < 255:
            pixels = np.dstack([*[pixels] * (3 if pixels.ndim == 2 else 1), alpha])
            pixels = pixels if keep_alpha else over_white(pixels)
        if pixels.shape[2:] == (3,) and is_grey(pixels):
            pixels = pixels[..., 0]
        if self.orientation != self.turn_made:
            undo = {6: 8, 8: 6}.get(self.turn_made, self.turn_made)
            pixels = _turn(_turn(pixels, undo), self.orientation)
        return np.ascontiguousarray(pixels)


def open_image(content: bytes, sidecar: bytes = b"") -> ImageFile:
    """Read a file's header, or raise `BadImage`. The turn in an XMP `sidecar` replaces its own."""
    format = next((each for each in FORMATS if re.match(each.signature, content, re.DOTALL)), None)
    if format is None:
        names = ", ".join(format.name for format in FORMATS)
        raise BadImage(f"not a {names} image; save it as one of those" if content else "empty file")
    with _reporting_damage():
        image = _allow_large_photo(format.open, content)
    if image.size.pixels > LARGEST_PHOTO_PIXELS:
        raise TooManyPixels(_OVERSIZED)
    if min(image.size) < 1:
        raise BadImage("truncated or damaged: it has no pixels")
    return image._replace(orientation=_find_turn(None, sidecar) or image.orientation)


def decode(content: bytes, *, keep_alpha: bool = False, sidecar: bytes = b"") -> Faces:
    """Return a file's pixels, as `ImageFile.decode` describes them."""
    return open_image(content, sidecar).decode(keep_alpha)


def read_header(file: IO[bytes], sidecar: bytes = b"") -> ImageFile:
    """Like `open_image`, but read no more than the header needs. The result is not for decoding."""
    content = file.read(128 << 10)
    if content.startswith(b"\xff\xd8"):  # JPEG is the one format whose header is all at the start
        with suppress(BadImage):
            return open_image(content, sidecar)
    return open_image(content + file.read(), sidecar)


def drop_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _SUFFIXES


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # decoders raise nearly anything for broken bytes
        raise BadImage(f"truncated or damaged: {' '.join(str(error).split())}") from None


def _turn(pixels: Faces, orientation: int) -> Faces:
    if orientation == 1:
        return pixels
    return np.asarray(Image.fromarray(pixels).transpose(_TRANSPOSES[orientation]))


def _find_turn(tag: Any, xmp: bytes) -> int | None:
    """Return the orientation in an EXIF tag if that is valid, or else the one in XMP."""
    if tag in range(1, 9):
        return int(tag)
    match = _XMP_ORIENTATION.search(xmp.replace(b"\0", b""))  # it may be UTF-16
    return int(match[1]) if match else None


def _open_with_pillow(opener: str, content: bytes) -> ImageFile:
    """Take the header from one of Pillow's file classes, and the pixels from imageio.

    imageio's own `metadata` takes seven times as long, and fails on a bad EXIF tag.
    """
    return _describe(resolve_name(opener)(io.BytesIO(content)), content)


def _describe(image: Any, content: bytes) -> ImageFile:
    info, grey = image.info, image.mode[0] in "1LIF" and image.mode != "LAB"
    profile = info.get("icc_profile") or profiles.find_profile(content, image.format, grey)
    orientation = None
    with suppress(Exception):  # bad EXIF does not cost the picture
        if exif := Image.Image.getexif(image):  # the PNG class's own would decode the pixels
            profile = profile or profiles.profile_from_exif(exif, grey)
            orientation = exif.get(Base.Orientation)
    read = partial(_read_with_pillow, image)
    if image.format in ("AVIF", "HEIF", "JPEG2000"):
        read = partial(damage.decode_unless_zero_filled, read)
    return ImageFile(
        partial(read, content),
        Size(image.height, image.width),
        not grey,
        image.has_transparency_data,
        getattr(image, "n_frames", 1),
        profile=profile,
        orientation=_find_turn(orientation, info.get("xmp") or b"") or 1,
        dpi=info.get("dpi"),
        is_lossless=True,
    )


def _read_with_pillow(header: Any, content: bytes) -> Array:
    mode = "RGBA" if header.has_transparency_data else "L" if header.mode in ("1", "L") else "RGB"
    is_native = header.mode in (mode, "CMYK", "LA") or header.mode[0] in "IF"
    try:
        file: Any = iio.imopen(content, "r", plugin="pillow")
    except OSError as error:  # imageio hides Pillow's own error
        raise error.__cause__ or error from None
    with file:
        with suppress(Exception):  # bad EXIF raises only once, so let that be here
            file.metadata(index=header.tell())
        wanted = None if is_native else mode
        values = file.read(index=header.tell(), mode=wanted, writeable_output=False)
    return cmyk_to_srgb(values, header.info.get("icc_profile")) if header.mode == "CMYK" else values


def _allow_large_photo(read: Callable[..., Any], *arguments: Any) -> Any:
    """Try again under our own limit if Pillow's, which is under a phone's 200 megapixels, bites."""
    with suppress(Image.DecompressionBombError):
        return read(*arguments)
    with _PILLOW_LIMIT_LOCK:  # Pillow refuses twice this many
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, LARGEST_PHOTO_PIXELS // 2
        try:
            return read(*arguments)
        except Image.DecompressionBombError:
            raise TooManyPixels(_OVERSIZED) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


class _JpegHeader(JpegImagePlugin.JpegImageFile):
    """Pillow refuses a JPEG's header unless `bits` is 8, so the true number goes to `depth`."""

    depth = 8
    bits = property(lambda _: 8, lambda self, bits: setattr(self, "depth", bits))


def _open_jpeg(content: bytes) -> ImageFile:
    """imagecodecs decodes a small JPEG 25 times as fast as imageio, and a photo twice as fast."""
    header = _JpegHeader(io.BytesIO(content))

    def read() -> Array:
        values = imagecodecs.jpeg8_decode(content)
        damage.require_whole_jpeg(content, values)
        return _read_with_pillow(header, content) if header.mode == "CMYK" else values

    dpi = header.info["dpi"] if header.info.get("jfif_unit") in (1, 2) else None
    image = _describe(header, content)
    return image._replace(read=read, bits=header.depth, dpi=dpi, is_lossless=False)


def _open_png(content: bytes) -> ImageFile:
    """imagecodecs decodes a PNG at its full depth, and at least 1.5 times as fast as imageio."""
    chunks = damage.split_png(content)
    try:
        header = PngImageFile(io.BytesIO(damage.join_png(chunks, *_PNG_METADATA)))
    except (SyntaxError, ValueError):  # bad metadata does not cost the picture
        header = PngImageFile(io.BytesIO(damage.join_png(chunks)))
    image, info = _describe(header, content), header.info
    grey, profile = not image.may_have_color, image.profile
    if b"cICP" in chunks:
        profile = profiles.profile_from_codes(chunks[b"cICP"][0][8], chunks[b"cICP"][0][9], grey)
    elif not profile and "srgb" not in info:
        gamma = 1 / info["gamma"] if info.get("gamma") else None
        profile = profiles.build_profile(info.get("chromaticity", profiles.SRGB), gamma, grey)
    return image._replace(
        read=lambda: imagecodecs.png_decode(damage.join_png(chunks, b"IDAT")),
        frames=max([1, *(int.from_bytes(chunk[8:12]) for chunk in chunks.get(b"acTL", ()))]),
        profile=profile,
    )


def _open_tiff(content: bytes) -> ImageFile:
    """Open the first full-size page of a TIFF, or of a camera format that is built on TIFF."""
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(content))
    top: list[Any] = [page.aspage() for page in islice(file.pages, _MOST_TIFF_PAGES)]
    pages = [*top, *islice(top[0].pages or (), _MOST_TIFF_PAGES)]
    sensors = tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW
    if content[8:10] == b"CR" or any(page.photometric in sensors for page in pages):
        raise BadImage("a camera's raw file; develop it to a JPEG or a TIFF first")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages and (top[0].is_dng or "SubIFDs" in top[0].tags):
        raise BadImage("only a preview of the photo can be read; save it as a JPEG or a TIFF")
    page, exif = (pages or top)[0], Image.Exif()
    with suppress(Exception):
        exif.load(content)
    if page is not top[0]:  # make the header point to it
        at, pointer = file.tiff.offsetsize, struct.pack(file.tiff.offsetformat, page.offset)
        content = content[:at] + pointer + content[2 * at :]

    space, compression = (getattr(tag, "name", "") for tag in (page.photometric, page.compression))
    channels = 3 if (space, compression) == ("YCBCR", "JPEG") else _TIFF_CHANNELS.get(space)
    turn = _find_turn(page.tags.valueof("Orientation"), page.tags.valueof("XMP", b"")) or 1
    if channels is None or compression == "OJPEG":  # Pillow converts these, and turns them
        image = _open_with_pillow("PIL.TiffImagePlugin:TiffImageFile", content)
        image = image._replace(turn_made=turn)
    else:
        image = _describe_tiff_page(page, space, channels, content)
    return image._replace(
        frames=max(1, len(pages)) * page.imagedepth,
        profile=image.profile or profiles.profile_from_exif(exif, not image.may_have_color),
        orientation=turn,
        is_lossless=not re.search("JPEG|WEBP", compression),
    )


def _describe_tiff_page(page: Any, space: str, channels: int, content: bytes) -> ImageFile:
    profile = page.iccprofile if isinstance(page.iccprofile, bytes) else None
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    # An extra sample of kind 0 is a mask or a spot colour, and one of kind 1 is premultiplied.
    has_alpha = page.samplesperpixel > channels and 0 not in page.extrasamples[:1]
    is_plain = space in ("MINISBLACK", "RGB") and not has_alpha

    def read(data: bytes) -> Array:
        if not all(page.databytecounts) or not all(page.dataoffsets):
            raise ValueError("some of its strips or tiles were never written")
        file: Any
        with iio.imopen(data, "r", plugin="tifffile") as file:
            values = next(file.iter_pages(maxworkers=1))
        # The axes are: separate samples, depth, height, width, interleaved samples.
        values = np.moveaxis(values.reshape(page.shaped)[:, 0], 0, 2)
        values = values.reshape(*values.shape[:2], -1)
        values = values.view(np.uint8) if values.dtype == bool else values
        color = values[..., 0] if channels == 1 else values[..., :channels]
        if is_plain:
            return color
        if space == "PALETTE":  # its entries should have 16 bits, but some programs write 8
            color = to_eight_bits(page.colormap.T)[color]
        else:
            color = to_eight_bits(color, bits)
        color = 255 - color if space == "MINISWHITE" else color
        color = cmyk_to_srgb(color, profile) if channels == 4 else color
        if not has_alpha:
            return color
        color, alpha = np.atleast_3d(color), to_eight_bits(values[..., [channels]], bits)
        if 1 in page.extrasamples[:1]:
            color = to_uint8(color * (np.float32(255) / np.maximum(alpha, 1)))
        return np.dstack([color, alpha])

    # Uncompressed zeros are black, and may be meant.
    checked = read if page.compression == 1 else partial(damage.decode_unless_zero_filled, read)
    size, has_color = Size(page.imagelength, page.imagewidth), channels > 1 or space == "PALETTE"
    depth = bits if is_plain else 8
    return ImageFile(partial(checked, content), size, has_color, has_alpha, 1, depth, profile)


def _open_heif(opener: str, content: bytes) -> ImageFile:
    """Open a HEIC or an AVIF, which have the same container."""
    header = resolve_name(opener)(io.BytesIO(content))
    info, codes = header.info, [1, profiles.SRGB_CURVE, 1]
    if nclx := info.get("nclx_profile"):
        codes = [nclx[key] for key in _HEIF_CODES]
    elif header.format == "AVIF" and (at := content.find(b"colrnclx", 0, 1 << 16)) > 0:
        codes = [*struct.unpack_from(">3H", content, at + 8)]
    if not info.get("icc_profile"):
        info["icc_profile"] = profiles.profile_from_codes(codes[0], codes[1], header.mode[0] != "R")
    # Matrix 0 leaves red, green and blue as they are, which only a lossless file has reason to do.
    image = _describe(header, content)._replace(is_lossless=codes[2] == 0)
    if header.format == "HEIF":  # libheif crops and turns the pixels, and EXIF only repeats that
        turn = info["original_orientation"] or 1
        return image._replace(orientation=turn, turn_made=turn)
    if (at := content.find(b"\0\0\0\x28clap", 0, 1 << 16)) < 0:
        return image
    # The crop is four fractions: its width and height, and its centre's offset from the middle.
    fractions = np.frombuffer(content, ">i4", 8, at + 8).reshape(2, 2, 2)
    sides, offset = fractions[..., 0] / np.maximum(fractions[..., 1], 1)
    corners = np.floor(np.divide(header.size, 2) + offset + np.outer([-0.5, 0.5], sides) + 0.5)
    left, top, right, bottom = map(int, corners.flat)
    if not (0 <= left < right <= header.width and 0 <= top < bottom <= header.height):
        return image
    size = Size(bottom - top, right - left)
    return image._replace(read=lambda: image.read()[top:bottom, left:right], stored_size=size)


def _open_jpeg_xl(content: bytes) -> ImageFile:
    """imageio lacks this format."""
    if b"jbrd" in content:  # the box that rebuilds a packed JPEG, unless the name came by chance
        with suppress(ValueError):
            return _open_jpeg(bytes(imagecodecs.jpegxl_decode_jpeg(content, numthreads=1)))
    facts = jpeg_xl.parse_header(content)

    def read(data: bytes) -> Array:
        values = imagecodecs.jpegxl_decode(data, 0, keeporientation=True, numthreads=1)
        return values if values.shape[:2] == facts["stored_size"] else values[0]

    return ImageFile(partial(damage.decode_unless_zero_filled, read, content), **facts)


def _open_jpeg_2000(content: bytes) -> ImageFile:
    image = _open_with_pillow("PIL.Jpeg2KImagePlugin:Jpeg2KImageFile", content)
    stream = content.find(b"\xff\x4f\xff\x51")
    # Pillow keeps only the high byte of deep colour, and misnumbers a palette that has repeats.
    if content[stream + 42] >= 15 or b"pclr" in content[:stream]:
        read = partial(damage.decode_unless_zero_filled, imagecodecs.jpeg2k_decode, content)
        image = image._replace(read=read)
    is_reversible = content[content.find(b"\xff\x52\0", stream) + 13] == 1
    return image._replace(is_lossless=is_reversible)


def _open_webp(content: bytes) -> ImageFile:
    image = _open_with_pillow("PIL.WebPImagePlugin:WebPImageFile", content)
    damage.require_whole_webp(content)
    return image._replace(is_lossless=b"VP8L" in content)


def _open_netpbm(content: bytes) -> ImageFile:
    header = PpmImageFile(io.BytesIO(content))
    image, tile = _describe(header, content), header.tile[0]
    if not (content.startswith(b"P6") and tile.args == ("RGB", 65535)):
        return image
    # Pillow would keep 8 bits of deep colour.
    return image._replace(read=lambda: np.ndarray((*image.size, 3), ">u2", content, tile.offset))


class Format(NamedTuple):
    name: str
    signature: bytes
    """A pattern for the first bytes. It keeps out decoders that run programs, as EPS's does."""
    suffixes: str
    open: Callable[[bytes], ImageFile]


_open_avif = partial(_open_heif, "PIL.AvifImagePlugin:AvifImageFile")
_open_heic = partial(_open_heif, "pillow_heif:HeifImageFile")
_open_bmp = partial(_open_with_pillow, "PIL.BmpImagePlugin:BmpImageFile")
_open_gif = partial(_open_with_pillow, "PIL.GifImagePlugin:GifImageFile")
FORMATS = [
    Format("PNG", rb"\x89PNG\r\n\x1a\n", "png apng", _open_png),
    Format("JPEG", rb"\xff\xd8\xff", "jpg jpeg jpe jfif jif mpo", _open_jpeg),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", "tif tiff", _open_tiff),
    Format("AVIF", rb"....ftyp(....){0,8}?avi[fs]", "avif avifs", _open_avif),
    Format("HEIC", rb"....ftyp(he[iv][cxms]|m[is]f1)", "heic heif hif heics", _open_heic),
    Format("JPEG XL", rb"\xff\x0a|\0\0\0\x0cJXL ", "jxl", _open_jpeg_xl),
    Format("JPEG 2000", rb"\xffO\xffQ|\0\0\0\x0cjP  ", "jp2 j2k j2c jpc jpf jpx", _open_jpeg_2000),
    Format("WebP", rb"RIFF....WEBP", "webp", _open_webp),
    Format("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", "bmp dib", _open_bmp),
    Format("GIF", rb"GIF8[79]a", "gif", _open_gif),
    Format("PGM or PPM", rb"P[1-6f]\s", "pgm ppm pnm pbm pfm", _open_netpbm),
]
# These are not decoded, but they are photos, so they get a row that says so.
_NOT_READ = (
    "dng cr2 cr3 crw nef nrw arw sr2 srf raf orf rw2 rwl pef srw 3fr iiq erf kdc dcr mrw x3f "
    "psd tga pcx exr jxr wdp qoi pam"
)
_SUFFIXES = frozenset(" ".join([_NOT_READ, *(format.suffixes for format in FORMATS)]).split())
