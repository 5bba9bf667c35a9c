"""What we write, as another program reads it."""

import io
import struct

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from daskfacesr.errors import BadImage
from daskfacesr.io.encoders import ENCODINGS, encode
from daskfacesr.io.image_files import decode, upright_exif
from tests.image_samples import heic, saved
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


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_copy_keeps_date_and_place_and_loses_what_described_the_old_pixels(unseen, encoding):
    exif = Image.Exif()
    exif[Base.Orientation], exif[Base.Make], exif[Base.ImageWidth] = 6, "Acme", 44
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2001:02:03 04:05:06", Base.ExifImageWidth: 44}
    exif[IFD.GPSInfo] = {1: "N", 2: (51.0, 30.0, 0.0)}
    tags = exif.tobytes()
    photos = [saved(unseen[0], kind, exif=tags) for kind in ("jpeg", "png", "webp", "tiff")]
    for photo in *photos, heic(unseen[0], exif=tags):
        copy = opened(encode(decode(photo), encoding, exif=upright_exif(photo)))
        kept = copy.getexif()
        assert (copy.size, kept[Base.Make]) == ((56, 44), "Acme")
        assert not {Base.Orientation, Base.ImageWidth, Base.StripOffsets} & {*kept}
        assert kept.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2001:02:03 04:05:06"}
        assert kept.get_ifd(IFD.GPSInfo)[2] == (51, 30, 0)
    assert upright_exif(saved(unseen[0], "jpeg")) is None


def test_one_bad_tag_costs_only_that_tag(unseen):
    tags = [
        (Base.Make, 2, 4, b"Ace\0"),
        (Base.Orientation, 3, 1, b"\6\0\0\0"),
        (Base.XResolution, 2, 4, b"abc\0"),  # text where a fraction belongs
        (IFD.Exif, 4, 1, b"\xff\xff\xff\0"),  # a pointer to nowhere
    ]
    table = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + table + bytes(4)
    for kind in "jpeg", "png", "webp":
        photo = saved(unseen[0], kind, exif=exif, quality=100, lossless=True)
        assert farthest(decode(photo), np.rot90(unseen[0], -1)) <= 2
        copy = opened(encode(unseen[0], "jpeg", exif=upright_exif(photo)))
        assert dict(copy.getexif()) == {Base.Make: "Ace"}
        nonsense = saved(unseen[0], kind, exif=b"Exif\0\0nonsense")
        assert (decode(nonsense).shape[:2], upright_exif(nonsense)) == ((56, 44), None)
