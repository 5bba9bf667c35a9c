"""However a file declares its colours or its crop, the store gets the face that a viewer shows."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

import daskfacesr
from tests.image_samples import png, saved, tiff, write
from tests.samples import read, tinted

D65, ADOBE = (0.3127, 0.329), (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
ADOBE_ICC = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=ADOBE, gamma=2.2)
BEST_JPEG = {"quality": 100, "subsampling": 0}


def to_light(face):
    return np.where(face < 10.3, face / 255 / 12.92, ((face / 255 + 0.055) / 1.055) ** 2.4)


def to_adobe(face):
    matrix = np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
    return np.round(255 * (to_light(face) @ matrix.T) ** (1 / 2.2)).astype(np.uint8)


def with_chunks(content, **chunks):
    for kind, numbers in chunks.items():
        body = b"\0" if kind == "sRGB" else np.round(np.multiply(numbers, 1e5)).astype(">u4").data
        chunk = kind.encode() + bytes(body)
        framed = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        content = content[:33] + framed + content[33:]
    return content


def camera_exif(space, interop=None, **tags):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: space} | ({IFD.Interop: {1: interop}} if interop else {})
    exif.update({Base[name]: value for name, value in tags.items()})
    return exif.tobytes()


def bmp(face, colors, profile=b""):
    """A BMP with the longest header. `colors` is its colour space, end points and gammas."""
    plain = saved(face, "bmp")
    header = struct.pack("<I", 124) + plain[18:54] + bytes(16) + colors.ljust(52, b"\0")
    header += struct.pack("<4I", 4, 124 + len(plain[54:]), len(profile), 0)
    return plain[:10] + struct.pack("<I", 138) + header + plain[54:] + profile


def calibration(primaries, gamma):
    xyz = [round(2**30 * v) for x, y in np.reshape(primaries, (3, 2)) for v in (x, y, 1 - x - y)]
    return struct.pack("<13i", 0, *xyz, *[round(gamma * 65536)] * 3)


def with_jp2_boxes(content, **boxes):
    """Replace the colour box of a JPEG 2000 file."""
    new = b"".join((8 + len(body)).to_bytes(4) + k.encode() + body for k, body in boxes.items())
    header, colr = content.index(b"jp2h") - 4, content.index(b"colr") - 4
    length = int.from_bytes(content[header : header + 4]) + len(new) - 15
    head = content[:header] + length.to_bytes(4) + content[header + 4 : colr]
    return head + new + content[colr + 15 :]


def adobe_files(face):
    adobe = to_adobe(face)
    gif = saved(Image.fromarray(adobe).quantize(method=0, dither=0, kmeans=2), "gif")
    at, parts = 13 + 768, [ADOBE_ICC[i : i + 255] for i in range(0, len(ADOBE_ICC), 255)]
    blocks = b"".join(bytes([len(part)]) + part for part in parts)
    return {
        "camera.jpg": saved(adobe, "jpeg", exif=camera_exif(65535, "R03"), **BEST_JPEG),
        "space-2.jpg": saved(adobe, "jpeg", exif=camera_exif(2), **BEST_JPEG),
        "camera.webp": saved(adobe, "webp", exif=camera_exif(65535, "R03"), lossless=True),
        "camera.png": saved(adobe, "png", exif=camera_exif(65535, "R03")),
        "primaries.tif": saved(adobe, "tiff", exif=camera_exif(65535, PrimaryChromaticities=ADOBE)),
        "chrm.png": with_chunks(saved(adobe, "png"), gAMA=[1 / 2.2], cHRM=D65 + ADOBE),
        "profile.jp2": with_jp2_boxes(saved(adobe, "jpeg2000"), colr=b"\2\0\0" + ADOBE_ICC),
        "profile.bmp": bmp(adobe, b"DEBM", ADOBE_ICC),
        "calibrated.bmp": bmp(adobe, calibration(ADOBE, 2.2)),
        "profile.gif": gif[:at] + b"!\xff\x0bICCRGBG1012" + blocks + b"\0" + gif[at:],
    }


def gamma_files(face):
    """The face is dark, where 8 bits of linear light would be too few."""
    linear = np.round(65535 * to_light(face)).astype(">u2")
    old_mac = np.round(255 * to_light(face) ** (1 / 1.8)).astype(np.uint8)
    color_type = 2 if face.ndim == 3 else 0
    return {
        "linear.png": with_chunks(png(44, 56, 16, color_type, linear), gAMA=[1]),
        "old-mac.png": with_chunks(saved(old_mac, "png"), gAMA=[1 / 1.8]),
    }


def palette_files(face):
    """`face` has few colours."""
    colors, indices = np.unique(face.reshape(-1, 3), axis=0, return_inverse=True)
    indices = indices.reshape(face.shape[:2]).astype(np.uint8) + 1
    table = np.zeros((256, 3), np.uint16)
    table[0], table[1 : len(colors) + 1] = colors[0], colors  # one colour is in it twice
    return {
        "8-bit.tif": tiff(indices, photometric="palette", colormap=table.T),
        "8-bit-lzw.tif": tiff(indices, photometric="palette", colormap=table.T, compression="lzw"),
        "16-bit.tif": tiff(indices, photometric="palette", colormap=table.T * 257),
        "repeats.jp2": with_jp2_boxes(
            saved(indices, "jpeg2000"),
            colr=b"\1\0\0\0\0\0\x10",
            pclr=b"\1\0\3\7\7\7" + table.astype(np.uint8).tobytes(),
            cmap=b"\0\0\1\0\0\0\1\1\0\0\1\2",
        ),
    }


def cropped_avif(face, turned):
    stored = np.pad(np.rot90(face) if turned else face, ((2, 10), (12, 4), (0, 0)))
    exif = Image.Exif()
    exif[Base.Orientation] = 6 if turned else 1
    content = saved(
        stored, "avif", quality=100, subsampling="4:4:4", icc_profile=bytes(28), exif=exif
    )
    # The profile's box is as long as a crop's. A crop must be marked as essential.
    height, width = stored.shape[0] - 12, stored.shape[1] - 16
    crop = b"clap" + struct.pack(">8i", width, 1, height, 1, 8, 2, -8, 2)
    content = bytearray(content.replace(b"colrprof" + bytes(28), crop))
    at = content.index(b"ipma") + 15
    number = sum(
        k in content[: content.index(b"clap")] for k in (b"ispe", b"pixi", b"av1C", b"nclx")
    )
    content[content.index(number + 1, at)] |= 0x80
    return bytes(content)


def plain_files(face):
    """What these declare is sRGB, or is impossible, or gives way to something else."""
    plain, srgb = saved(face, "png"), (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
    at = int.from_bytes(ADOBE_ICC[ADOBE_ICC.index(b"gXYZ") + 4 :][:4]) + 8  # green's X, Y and Z
    nonsense = ADOBE_ICC[:at] + b"\x80" + ADOBE_ICC[at + 1 :]
    return {
        "usual-gamma.png": with_chunks(plain, gAMA=[1 / 2.2], cHRM=D65 + srgb),
        "srgb-wins.png": with_chunks(plain, gAMA=[1], sRGB=None),
        "zeros.png": with_chunks(plain, gAMA=[0], cHRM=[0] * 8),
        "uncalibrated.png": saved(face, "png", exif=camera_exif(65535, "R98")),
        "profile-wins.png": saved(
            face, "png", exif=camera_exif(65535, "R03"), icc_profile=imagecodecs.cms_profile("srgb")
        ),
        "nonsense.jp2": with_jp2_boxes(saved(face, "jpeg2000"), colr=b"\2\0\0" + nonsense),
        "zeros.bmp": bmp(face, b""),
        "inverse-gamma.bmp": bmp(face, calibration(srgb, 1 / 2.2)),
    }


@pytest.mark.parametrize("kind", ["adobe", "gamma", "grey gamma", "palette", "crop", "plain"])
def test_a_file_gives_the_face_that_it_declares(unseen, tmp_path, kind):
    color = tinted(unseen)[0]
    vivid = (color * [1.05, 0.7, 0.6]).astype(np.uint8)
    few = np.asarray(Image.fromarray(color).quantize(100).convert("RGB"))
    face, make_files, tolerance = {
        "adobe": (vivid, adobe_files, 1.5),
        "gamma": (color // 2 - 10, gamma_files, 0.6),
        "grey gamma": (unseen[0] // 2, gamma_files, 0.6),
        "palette": (few, palette_files, 0),
        "crop": (color, lambda f: {f"{t}.avif": cropped_avif(f, t) for t in (0, 1)}, 1),
        "plain": (color, plain_files, 0),
    }[kind]
    source, store = write(tmp_path / "in", make_files(face)), tmp_path / "faces.zarr"
    daskfacesr.ingest(source, store)
    assert read(store).shape[1:3] == face.shape[:2]
    assert set(read(store, "status")) == {"ok"}
    errors = np.abs(
        np.atleast_3d(face) - read(store).reshape(-1, 56, 44, face.size // (56 * 44)) * 1.0
    )
    errors = dict(zip(read(store, "name").tolist(), errors.mean(axis=(1, 2, 3)), strict=True))
    assert {name: error for name, error in errors.items() if error > tolerance} == {}
