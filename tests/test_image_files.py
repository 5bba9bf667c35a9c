"""Every way of saving one face gives that face."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from daskfacesr.errors import BadImage
from daskfacesr.io.decode import decode, open_image, read_header
from tests.image_samples import DNG, PREVIEW, heic, jxl, png, saved, tiff
from tests.samples import farthest, tinted

TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def lossless_variants(face):
    image, deep = Image.fromarray(face), face.astype(np.uint16)
    variants = {f"plain.{kind}": saved(image, kind) for kind in ("png", "tiff", "bmp", "ppm")}
    variants |= {
        "lossless.webp": saved(image, "webp", lossless=True),
        "lzw.tiff": saved(image, "tiff", compression="tiff_lzw"),
        "cmyk.tiff": saved(image.convert("RGB").convert("CMYK"), "tiff"),
        "opaque.png": saved(image.convert("RGBA"), "png"),
        "sixteen.png": png(*image.size, 16, 0 if face.ndim == 2 else 2, (deep * 257).astype(">u2")),
        "eight-in-sixteen.png": png(
            *image.size, 16, 0 if face.ndim == 2 else 2, deep.astype(">u2")
        ),
        "eight-in-sixteen.ppm": b"P%d %d %d 65535\n" % (face.ndim + 3, *image.size)
        + deep.astype(">u2").tobytes(),
        "eight-in-sixteen.jp2": imagecodecs.jpeg2k_encode(deep, reversible=True),
        "eight-in-sixteen.tiff": tiff(deep),
        "deep.tiff": tiff(deep * 257, compression="zlib", predictor=True, tile=(16, 16)),
        "twelve.tiff": tiff(
            np.round(deep / 255 * 4095).astype("u2"), bitspersample=12, compression="jpeg2000"
        ),
        "half-float.tiff": tiff((face / 255).astype("f2")),
        "double.tiff": tiff(face.astype("f8")),
        "signed.tiff": tiff(face.astype("i4")),
        "plain.jp2": saved(image, "jpeg2000"),
        "bare.j2k": saved(image, "jpeg2000", no_jp2=True),
        "plain.jxl": jxl(face),
        "boxed.jxl": jxl(face, usecontainer=True),
    }
    if face.ndim == 3:
        variants["planes.tiff"] = tiff(np.moveaxis(deep * 257, 2, 0), planarconfig="separate")
        variants["masked.tiff"] = tiff(np.dstack([face, 0 * face[..., 0]]), extrasamples=[0])
    if face.ndim == 2:
        palette = Image.fromarray(255 - face)
        palette.putpalette(bytes(255 - index for index in range(256) for _ in "rgb"))
        ten_bits = np.round(deep / 255 * 1023).astype(">u2")
        variants |= {
            "grey.gif": saved(image, "gif"),
            "palette.tiff": saved(palette, "tiff"),
            "white-is-zero.tiff": tiff(65535 - deep * 257, photometric="miniswhite"),
            "palette.png": saved(palette, "png"),
            "alpha.png": saved(image.convert("LA"), "png"),
            "sixteen.tiff": saved(deep * 257, "tiff"),
            "big-endian.tiff": saved((deep * 257).astype(">u2"), "tiff"),
            "shifted.png": saved(deep << 8, "png"),
            "unscaled.png": saved(deep, "png"),
            "ten-bit.pgm": b"P5 %d %d 1023\n" % image.size + ten_bits.tobytes(),
            "text.pgm": b"P2 %d %d 255\n" % image.size + " ".join(map(str, face.flat)).encode(),
            "unit-float.tiff": saved(face.astype("f4") / 255, "tiff"),
            "float.tiff": saved(face.astype("f4"), "tiff"),
            "sixteen-alpha.png": png(
                *image.size, 16, 4, np.dstack([deep * 257, 0 * deep + 65535]).astype(">u2")
            ),
        }
    for orientation, turn in TURNS.items():
        exif, turned = Image.Exif(), image.transpose(Image.Transpose[turn])
        exif[0x0112] = orientation
        for kind in "png", "tiff", "webp":
            variants[f"turned-{orientation}.{kind}"] = saved(turned, kind, exif=exif, lossless=True)
    return variants


@pytest.mark.parametrize("color", [False, True])
def test_lossless_variants_give_the_same_pixels_and_header_size(unseen, color):
    face = tinted(unseen)[0] if color else unseen[0]
    for name, content in lossless_variants(face).items():
        assert np.array_equal(decode(content), face), name
        assert read_header(io.BytesIO(content)).size == (56, 44), name


def test_lossy_variants_are_as_close_as_their_codec(unseen):
    face = tinted(unseen)[0]
    image, exif = Image.fromarray(face), Image.Exif()
    exif[0x0112] = 6
    for content in (
        saved(image, "jpeg", quality=95, progressive=True),
        saved(image.convert("CMYK"), "jpeg", quality=95),
        saved(image.transpose(Image.Transpose.ROTATE_90), "jpeg", quality=95, exif=exif),
        saved(image, "webp", quality=95),
        saved(image, "gif"),
        saved(image, "avif", quality=95, speed=10),
        saved(image.transpose(Image.Transpose.ROTATE_90), "avif", quality=95, exif=exif.tobytes()),
        saved(image, "tiff", compression="jpeg", quality=95),
        saved(image.convert("YCbCr"), "tiff", compression="jpeg", quality=95),
        saved(image.convert("LAB"), "tiff"),
        heic(face),
        heic(np.rot90(face), exif=exif.tobytes()),
        jxl(face, lossless=False, distance=0.3),
        imagecodecs.jpegxl_encode_jpeg(saved(np.rot90(face), "jpeg", quality=95, exif=exif)),
        saved(np.rot90(face), "jpeg", quality=95, xmp=b'<x tiff:Orientation="6"/>'),
    ):
        assert read_header(io.BytesIO(content)).size == (56, 44), content[:16]
        assert np.abs(decode(content).astype(int) - face).mean() < 3


def test_transparency_goes_over_white():
    pixels = np.array([[[0, 0], [0, 255], [0, 128]]], np.uint8)
    assert decode(saved(pixels, "png")).tolist() == [[255, 0, 127]]
    assert decode(saved(pixels[..., 1], "png", transparency=0)).tolist() == [[255, 255, 128]]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a PNG"),
        (png(15_000, 15_000, 8, 0, []), "oversized"),
        (png(100_000, 100_000, 8, 0, []), "oversized"),
        (saved(np.full((4, 4), 1000, np.uint16), "png"), "neither 8-bit nor 16-bit"),
        (saved(np.full((4, 4), np.nan, "f4"), "tiff"), "float values"),
        (png(4, 4, 16, 2, np.full((4, 4, 3), 1000, ">u2")), "neither 8-bit nor 16-bit"),
        (tiff(np.full((4, 4, 3), 1000, "u2")), "neither 8-bit nor 16-bit"),
        (tiff(np.zeros((4, 4), "u2"), photometric="cfa"), "raw file"),
        (
            tiff((PREVIEW, DNG | {"subifds": 1}), (np.ones((8, 8), "u2"), {"photometric": "cfa"})),
            "raw file",
        ),
        (tiff((PREVIEW, DNG)), "only a preview"),
        (
            heic(PREVIEW, save_nclx_profile=True, color_primaries=9, transfer_characteristics=16),
            "dynamic range",
        ),
    ],
    ids=range(12),
)
def test_bad_files_say_why(content, reason):
    with pytest.raises(BadImage, match=reason):
        decode(content)


def test_alpha_is_kept_only_on_request_and_only_if_something_is_transparent(unseen):
    face = tinted(unseen)[0]
    rgba = np.dstack([face, unseen[1]])
    for content in saved(rgba, "png"), saved(rgba, "webp", lossless=True), tiff(rgba), jxl(rgba):
        assert read_header(io.BytesIO(content)).may_have_alpha
        assert np.array_equal(decode(content, keep_alpha=True), rgba)
        assert decode(content).shape == face.shape
    assert np.array_equal(
        decode(saved(rgba[..., 2:], "png"), keep_alpha=True), rgba[..., [2, 2, 2, 3]]
    )
    opaque = saved(Image.fromarray(face).convert("RGBA"), "png")
    assert np.array_equal(decode(opaque, keep_alpha=True), face)
    premultiplied = tiff(np.array([[[50, 25, 0, 128]]], np.uint8), extrasamples=["assocalpha"])
    assert decode(premultiplied, keep_alpha=True).tolist() == [[[100, 50, 0, 128]]]


def test_wide_gamut_colours_come_out_as_srgb(unseen):
    face = tinted(unseen)[0]
    light = ((face / 255 + 0.055) / 1.055) ** 2.4
    to_p3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
    p3 = np.round(255 * (light @ to_p3.T) ** (1 / 2.2)).astype(np.uint8)
    corners = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
    icc = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329), primaries=corners, gamma=2.2)
    coded = np.round(255 * (1.055 * (light @ to_p3.T) ** (1 / 2.4) - 0.055)).astype(np.uint8)
    assert np.abs(coded.astype(int) - face).mean() > 1.5
    for kind in "png", "tiff", "webp", "jpeg", "avif":
        best = {"quality": 100, "subsampling": "4:4:4"} if kind in ("jpeg", "avif") else {}
        content = saved(p3, kind, icc_profile=icc, lossless=True, speed=10, **best)
        assert farthest(decode(content), face) <= (5 if best else 1), kind
    for content in (
        heic(p3, icc_profile=icc, chroma=444),
        heic(
            coded,
            chroma=444,
            save_nclx_profile=True,
            color_primaries=12,
            transfer_characteristics=13,
        ),
    ):
        assert np.abs(decode(content).astype(int) - face).mean() < 1


def test_deep_jpeg_xl_in_linear_light_comes_out_as_srgb(unseen):
    for face in unseen[0] // 2 + 100, tinted(unseen)[0] // 2 + 100:
        light = ((face / 255 + 0.055) / 1.055) ** 2.4
        for content in (  # imagecodecs marks all that it writes above 8 bits as linear
            jxl(light.astype("f4")),
            jxl(np.dstack([light * 65535, 0 * unseen[0] + 65535.0]).astype("u2")),
            jxl(np.round(light * 1023).astype("u2"), bitspersample=10),
        ):
            assert farthest(decode(content), face) <= 1


def test_a_grey_profile_is_applied_and_a_needless_or_broken_one_changes_nothing(unseen):
    linear = imagecodecs.cms_profile("gray", gamma=1.0)
    assert decode(saved(np.array([[55]], np.uint8), "png", icc_profile=linear)).tolist() == [[128]]
    face = tinted(unseen)[0]
    for profile in imagecodecs.cms_profile("srgb"), b"not a profile", linear:
        assert np.array_equal(decode(saved(face, "png", icc_profile=profile)), face)


def test_frames_are_counted_but_previews_and_gain_maps_are_not(unseen):
    first, *others = map(Image.fromarray, unseen[:3])
    for kind in "gif", "tiff", "webp", "png":
        content = saved(first, kind, save_all=True, append_images=others, lossless=True)
        assert read_header(io.BytesIO(content)).frames == 3, kind
        assert np.array_equal(decode(content), unseen[0]), kind
    assert read_header(io.BytesIO(jxl(unseen[:3], photometric="gray"))).frames > 1
    assert np.array_equal(decode(jxl(unseen[:3], photometric="gray")), unseen[0])
    face = tinted(unseen)[0]
    for content in (
        saved(face, "mpo", save_all=True, append_images=others[:1], quality=100, subsampling=0),
        tiff(face, (PREVIEW, {"subfiletype": 1})),
        tiff((PREVIEW, {"subfiletype": 1}), face),
        tiff((PREVIEW, DNG | {"subifds": 1}), face),
    ):
        assert read_header(io.BytesIO(content)).frames == 1
        assert farthest(decode(content), face) <= 4


def test_a_phones_200_megapixels_are_within_the_limit():
    assert read_header(io.BytesIO(png(16_320, 12_240, 8, 2, []))).size == (12_240, 16_320)
    jpeg = saved(PREVIEW, "jpeg").replace(b"\x08\0\x0c\0\x0a", b"\x08\x30\0\x40\0")
    assert read_header(io.BytesIO(jpeg)).size == (12_288, 16_384)
    with pytest.raises(BadImage, match="oversized"):
        decode(jpeg.replace(b"\x08\x30\0\x40\0", b"\x08\x40\0\x40\0"))


@pytest.mark.parametrize("format", ["jpeg", "webp", "gif", "bmp", "tiff", "png", "avif"])
def test_pillows_own_limit_refuses_no_format(format, monkeypatch):
    content = saved(PREVIEW, format)
    expected = decode(content)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(decode(content), expected)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_jpegs_header_is_found_behind_long_metadata():
    content = saved(PREVIEW, "jpeg", icc_profile=bytes(300_000))
    assert read_header(io.BytesIO(content)).size == decode(content).shape == (12, 10)


def test_a_200_megapixel_file_is_decoded_and_pillows_own_limit_stays():
    limit, row = Image.MAX_IMAGE_PIXELS, bytes(16_320 // 8)
    assert decode(b"P4 16320 12240\n" + row * 12_240).shape == (12_240, 16_320)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_12_bit_jpeg_is_scaled_by_its_depth(unseen):
    deep = np.round(unseen[0] / 255 * 4095).astype("u2")
    assert farthest(decode(imagecodecs.jpeg8_encode(deep, 100, bitspersample=12)), unseen[0]) <= 1


def test_bad_exif_costs_neither_the_picture_nor_its_turn(unseen):
    tags = [
        (Base.Orientation, 3, 1, b"\6\0\0\0"),
        (Base.XResolution, 2, 4, b"abc\0"),  # text where a fraction belongs
        (IFD.Exif, 4, 1, b"\xff\xff\xff\0"),  # a pointer to nowhere
    ]
    table = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + table + bytes(4)
    for kind in "jpeg", "png", "webp":
        photo = saved(unseen[0], kind, exif=exif, quality=100, lossless=True)
        assert farthest(decode(photo), np.rot90(unseen[0], -1)) <= 2
        assert decode(saved(unseen[0], kind, exif=b"Exif\0\0nonsense")).shape[:2] == (56, 44)


@pytest.mark.parametrize("kind", ["png", "tiff", "lab", "heic", "avif"])
def test_a_sidecars_turn_replaces_the_files_own(unseen, kind):
    face, exif = tinted(unseen)[0], Image.Exif()
    exif[Base.Orientation] = 6
    stored = Image.fromarray(np.rot90(face))
    if kind == "heic":
        content = heic(np.rot90(face), exif=exif.tobytes())
    elif kind == "lab":
        content = saved(stored.convert("LAB"), "tiff", exif=exif)
    else:
        content = saved(stored, kind, exif=exif, **({"quality": 95} if kind == "avif" else {}))
    for sidecar, quarters in (
        (b"<dc:title>No turn</dc:title>", 0),
        (b"<tiff:Orientation>6</tiff:Orientation>", 0),
        (b"<x tiff:Orientation='1'/>", 1),
        ('<x tiff:Orientation = "8"/>'.encode("utf-16"), 2),
    ):
        image, expected = open_image(content, sidecar), np.rot90(face, quarters)
        assert image.size == expected.shape[:2]
        assert np.abs(image.decode().astype(int) - expected).mean() < 3
