"""A damaged image file is never a face, and a sound one is never called damaged."""

import io
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.io.decode import decode, read_header
from daskfacesr.io.encode import encode
from tests.image_samples import heic, jxl, saved
from tests.samples import tinted

JPEGS = {
    "jpeg": partial(saved, format="jpeg", quality=95),
    "optimised jpeg": partial(saved, format="jpeg", quality=95, optimize=True),
    "progressive jpeg": partial(saved, format="jpeg", quality=95, progressive=True),
}
COMPRESSED = JPEGS | {
    "png": partial(saved, format="png"),
    "gif": partial(saved, format="gif"),
    "webp": partial(saved, format="webp", quality=95),
    "lossless webp": partial(encode, format="webp"),
    "avif": partial(saved, format="avif", quality=95, speed=10),
    "jpeg 2000": partial(saved, format="jpeg2000"),
    "tiff": partial(saved, format="tiff", compression="tiff_lzw"),
    "heic": heic,
    "jpeg xl": partial(jxl, effort=1),
}
BARE = {kind: partial(saved, format=kind) for kind in ("bmp", "ppm")}


@pytest.fixture(scope="module")
def files(unseen):
    return {kind: write(tinted(unseen)[0]) for kind, write in (COMPRESSED | BARE).items()}


@pytest.mark.parametrize("kind", COMPRESSED | BARE)
def test_a_file_cut_short_fails_even_when_filled_up_with_zeros(files, kind):
    content = files[kind]
    for kept in np.linspace(0, 0.9 * len(content), 10, dtype=int):
        for length in (kept, len(content)) if kind in COMPRESSED else (kept,):
            with pytest.raises(BadImage):
                decode(content[:kept].ljust(length, b"\0"))


@pytest.mark.parametrize("kind", ["jpeg", "optimised jpeg", "png"])
def test_a_hole_fails_although_the_file_ends_as_it_should(files, kind):
    content = files[kind]
    at, end = len(content) // 2, content[-12 if kind == "png" else -2 :]
    for damaged in (
        content[:at] + bytes(128) + content[at + 128 :],
        content[:at].ljust(len(content), b"\0") + end,
        content[:at] + end,
    ):
        with pytest.raises(BadImage, match="truncated or damaged"):
            decode(damaged)


@pytest.mark.parametrize("kind", COMPRESSED)
def test_flat_areas_and_padding_are_no_damage(unseen, kind):
    for level in 0, 128:
        picture = np.full((240, 256), level, np.uint8)
        picture[:56, :44] = unseen[0]
        content = COMPRESSED[kind](picture)
        assert decode(content + bytes(500)).mean() == pytest.approx(picture.mean(), abs=1)


@pytest.mark.parametrize("kind", JPEGS)
def test_what_cameras_add_to_a_jpeg_is_no_damage(files, kind):
    content = files[kind]
    for extended in (
        content + b"\0\0\0\x18ftypmp42" + bytes(100),
        content[:-2] + bytes(100) + content[-2:],
        content[:20] + b"junk" + content[20:],
    ):
        assert np.array_equal(decode(extended), decode(content))


def test_a_thumbnails_end_does_not_pass_for_the_photos(unseen):
    content = saved(unseen[0], "jpeg", comment=saved(unseen[1, :8, :8], "jpeg"))
    with pytest.raises(BadImage, match="stops before its end"):
        decode(content[:-200].ljust(len(content), b"\0"))


def test_a_bad_comment_does_not_cost_a_png_its_pixels(unseen):
    exif = Image.Exif()
    exif[0x010E] = "a caption"
    assert np.array_equal(
        decode(saved(unseen[0], "png", exif=exif).replace(b"caption", b"cAption")), unseen[0]
    )


@given(at=st.integers(-200, 200), value=st.integers(0, 255))
def test_a_changed_byte_gives_pixels_or_a_reason_and_nothing_else(files, at, value):
    for content in files.values():
        changed = bytearray(content)
        changed[at] = value
        with suppress(BadImage):
            size = read_header(io.BytesIO(changed)).size
            if size.pixels < 10**6:
                assert decode(bytes(changed)).shape[:2] == size
