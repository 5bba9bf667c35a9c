"""What we write, as another program reads it."""

import io

import numpy as np
import pytest
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.io.decode import decode, open_image
from daskfacesr.io.encode import encode, matching_encoding
from tests.image_samples import heic, jxl, saved
from tests.samples import farthest, tinted


def opened(content):
    return Image.open(io.BytesIO(content))


@pytest.mark.parametrize("encoding", ["png", "webp"])
def test_lossless_files_hold_exactly_the_pixels(unseen, encoding):
    face = tinted(unseen)[0]
    rgba = np.dstack([face, 255 * (unseen[1] > 99)]).astype(np.uint8)
    noise = np.random.default_rng(0).integers(0, 256, (300, 200, 3), np.uint8)
    for pixels in (
        noise,
        np.tile(noise, (2, 3, 1)),
        unseen[0],
        face,
        rgba,
        rgba[..., [0, 0, 0, 3]],
        face[:1, :1],
        face[::2, ::-1],
    ):
        mode = Image.fromarray(pixels).mode
        assert np.array_equal(opened(encode(pixels, encoding)).convert(mode), pixels)
    opened(encode(face, encoding)).verify()


def test_grey_stays_grey_and_jpeg_puts_transparency_over_white(unseen):
    grey = np.dstack([unseen[0]] * 3)
    assert {opened(encode(grey, encoding)).mode for encoding in ("png", "jpeg")} == {"L"}
    clear = np.dstack([grey, 0 * unseen[0]])
    assert opened(encode(clear, "png")).mode == "LA"
    assert (np.asarray(opened(encode(clear, "jpeg"))) == 255).all()
    assert farthest(decode(encode(tinted(unseen)[0], "jpeg")), tinted(unseen)[0]) < 12


def test_pngs_are_at_most_15_percent_larger_than_pillows(unseen):
    for faces in unseen[:8], tinted(unseen[:8]):
        large = [np.asarray(Image.fromarray(face).resize((100, 120))) for face in faces]
        ours, pillows = (
            sum(len(write(face, "png")) for face in large) for write in (encode, saved)
        )
        assert ours < 1.15 * pillows


def test_a_picture_too_wide_for_its_format_names_one_that_works():
    with pytest.raises(BadImage, match="export it as png"):
        encode(np.zeros((1, 20_000), np.uint8), "webp")


def test_a_copy_is_a_png_only_if_its_original_was_lossless_or_transparent(unseen):
    face = tinted(unseen)[0]
    files = {
        "png": [
            *(saved(face, kind) for kind in ("png", "tiff", "bmp", "ppm", "gif", "jpeg2000")),
            saved(face, "webp", lossless=True),
            saved(np.dstack([face, unseen[1]]), "webp"),
            heic(face, chroma=444, matrix_coefficients=0),
            jxl(face),
        ],
        "jpeg": [
            *(saved(face, kind) for kind in ("jpeg", "webp", "avif")),
            saved(face, "tiff", compression="jpeg"),
            saved(face, "jpeg2000", irreversible=True),
            heic(face),
            jxl(face, lossless=False, distance=1),
        ],
    }
    for encoding, contents in files.items():
        for content in contents:
            assert matching_encoding(open_image(content)) == encoding, content[:16]
