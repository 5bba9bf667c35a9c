"""A restored photo keeps what describes it, and leaks nothing. Pillow reads what Exiv2 wrote."""

import io
import re
import struct

import numpy as np
import pytest
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo

import daskfacesr
from daskfacesr.io.decode import decode
from daskfacesr.io.encode import ENCODINGS, encode
from daskfacesr.io.metadata import read_metadata
from tests.image_samples import heic, saved, write
from tests.scenes import write_boxes

NAME = "José Müller"
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "drone": "http://example.com/drone/",
}
STRUCTURE = 'rdf:parseType="Resource"'


def xmp(body):
    spaces = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    description = f'<rdf:Description rdf:about="">{body}</rdf:Description>'
    rdf = f"<rdf:RDF {spaces}>{description}</rdf:RDF>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'.encode()


def bag(name, *items, attributes=""):
    items = "".join(f"<rdf:li {attributes}>{item}</rdf:li>" for item in items)
    return f"<{name}><rdf:Bag>{items}</rdf:Bag></{name}>"


def regions(*extras):
    """Three ways to mark the pixels in rows 8 to 24 and columns 4 to 12 of a 40x32 picture."""
    area = '<mwg-rs:Area stArea:x="0.2" stArea:y="0.5" stArea:w="0.2" stArea:h="0.5"/>'
    faces = [f"<mwg-rs:Name>{NAME}</mwg-rs:Name>{area}{extra}" for extra in extras]
    sides = zip(("Unit", *"XYWH"), ("pixel", 4, 8, 8, 16), strict=True)
    boundary = " ".join(f'Iptc4xmpExt:rb{name}="{value}"' for name, value in sides)
    rectangle = "<MPReg:Rectangle>0.1, 0.25, 0.2, 0.5</MPReg:Rectangle>"
    return (
        f'<mwg-rs:Regions {STRUCTURE}><mwg-rs:AppliedToDimensions stDim:w="40" stDim:h="32"/>'
        + bag("mwg-rs:RegionList", *faces, attributes=STRUCTURE)
        + f"</mwg-rs:Regions><MP:RegionInfo {STRUCTURE}>"
        + bag("MPRI:Regions", rectangle, attributes=STRUCTURE)
        + "</MP:RegionInfo>"
        + bag(
            "Iptc4xmpExt:ImageRegion",
            f"<Iptc4xmpExt:RegionBoundary {boundary}/>",
            attributes=STRUCTURE,
        )
    )


def described_photo(pixels, kind):
    """Every value that says where it was taken has PLACE in it, and every other secret SECRET."""
    exif = Image.Exif()
    exif[Base.Artist], exif[Base.Orientation] = NAME.encode(), 6
    exif[Base.XResolution], exif[Base.YResolution], exif[Base.ResolutionUnit] = 300, 200, 2
    exif[IFD.GPSInfo] = {1: "N", 2: (51.0, 30.0, 0.0), 27: b"ASCII\0\0\0PLACE-gps"}
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "1987:06:05 12:00:00",
        Base.ExifImageWidth: pixels.shape[1],
        Base.BodySerialNumber: "SECRET",
        Base.LensSerialNumber: "SECRET",
        Base.MakerNote: b"SECRET",
        0xABCD: "SECRET",
    }
    packet = xmp(
        bag("dc:subject", "picnic", "Zoë")
        + regions('<mwg-rs:Extensions exif:GPSLatitude="SECRET"/>')
        + bag(
            "Iptc4xmpExt:LocationShown",
            "<Iptc4xmpExt:City>PLACE-shown</Iptc4xmpExt:City>",
            attributes=STRUCTURE,
        )
        + bag("xmp:Thumbnails", "SECRET")
        + "<photoshop:City>PLACE-city</photoshop:City>"
        + "<exif:GPSLongitude>PLACE-xmp</exif:GPSLongitude>"
        + "<aux:SerialNumber>SECRET</aux:SerialNumber><drone:Home>SECRET</drone:Home>"
    )
    if kind == "heic":
        return heic(pixels, exif=exif.tobytes(), xmp=packet)
    (text := PngInfo()).add_itxt("XML:com.adobe.xmp", packet.decode())
    if kind == "tiff":
        exif[700] = packet
        return saved(pixels, kind, exif=exif.tobytes()).replace(b"Jos?? M??ller", NAME.encode())
    return saved(pixels, kind, exif=exif.tobytes(), xmp=packet, pnginfo=text)


def with_iptc(jpeg, datasets):
    body = b"".join(struct.pack(">BBBH", 28, *key, len(text)) + text for key, text in datasets)
    block = b"Photoshop 3.0\08BIM\4\4\0\0" + len(body).to_bytes(4) + body + bytes(len(body) % 2)
    return jpeg[:20] + b"\xff\xed" + (len(block) + 2).to_bytes(2) + block + jpeg[20:]


def copied(photo, encoding, level="safe", sidecar=b""):
    pixels = decode(photo, sidecar=sidecar).repeat(2, 0).repeat(2, 1)
    content = encode(pixels, encoding, read_metadata(photo, level, 2, sidecar))
    return Image.open(io.BytesIO(content)), content


def all_text(image, content):
    """The file, and what a PNG keeps compressed."""
    iptc = "".join(image.info.get("Raw profile type iptc", "").split("\n")[3:])
    return content + bytes.fromhex(iptc)


def test_an_exported_photo_keeps_what_describes_it_and_leaks_nothing(unseen, tmp_path):
    photo = with_iptc(
        described_photo(unseen[0], "jpeg"), [((2, 120), b"Lunch"), ((2, 90), b"PLACE")]
    )
    source, store = write(tmp_path / "photos", {"a.jpg": photo}), tmp_path / "out.zarr"
    boxes = write_boxes(tmp_path / "boxes.csv", {"a.jpg": [(10, 10, 20, 24)]})
    daskfacesr.hallucinate(source, store, boxes=boxes, scale=2)
    daskfacesr.export(store, tmp_path / "out", photos=True, format="jpeg")
    content = (tmp_path / "out/a.jpg").read_bytes()
    kept = [NAME.encode() + b"\0", b"1987:06:05", b"picnic", b"Lunch", b'stDim:w="112"']
    assert [text for text in kept if text not in content] == []
    assert re.findall(b"PLACE|SECRET", content) == []
    assert Image.open(io.BytesIO(content)).info["dpi"] == (400, 600)


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp", "heic"])
def test_a_copy_keeps_its_description_and_only_on_request_its_location(unseen, kind):
    photo = described_photo(unseen[0], kind)
    assert read_metadata(photo, "safe", 2).location_left_out
    assert not read_metadata(photo, "all", 2).location_left_out
    for encoding in ENCODINGS:
        image, content = copied(photo, encoding)
        exif = image.getexif()
        assert (image.size, exif.get(Base.Orientation)) == ((112, 88), None)
        assert NAME.encode() + b"\0" in content
        assert (exif[Base.XResolution], exif[Base.YResolution]) == (400, 600)
        assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "1987:06:05 12:00:00"
        assert exif.get_ifd(IFD.Exif)[Base.ExifImageWidth] == 112
        assert all(word in image.info["xmp"].decode() for word in ("picnic", "Zoë", NAME))
        assert IFD.GPSInfo not in exif
        assert not re.search(b"PLACE|SECRET", content)

        image, content = copied(photo, encoding, "all")
        assert image.getexif().get_ifd(IFD.GPSInfo)[2] == (51, 30, 0)
        assert len(re.findall(b"PLACE", content)) == 4
        assert b"SECRET" not in content
        pixels = decode(photo).repeat(2, 0).repeat(2, 1)
        assert copied(photo, encoding, "none")[1] == encode(pixels, encoding)


def test_iptc_is_kept_without_its_places_and_becomes_xmp_outside_jpeg(unseen):
    kept = {(1, 90): b"\x1b%G", (2, 55): b"19870605", (2, 80): NAME.encode(), (2, 120): b"Lunch"}
    places = dict.fromkeys([(2, 27), (2, 90), (2, 92), (2, 95), (2, 101)], b"PLACE")
    datasets = [*kept.items(), ((2, 25), b"a"), ((2, 25), b"b"), *places.items()]
    photo = with_iptc(saved(unseen[0], "jpeg"), [*datasets, ((2, 202), b"SECRET")])
    assert read_metadata(photo, "safe", 2).location_left_out
    assert IptcImagePlugin.getiptcinfo(copied(photo, "jpeg")[0]) == kept | {(2, 25): [b"a", b"b"]}
    for encoding in ENCODINGS:
        image, content = copied(photo, encoding)
        assert not re.search(b"PLACE|SECRET", all_text(image, content))
        assert b"PLACE" in all_text(*copied(photo, encoding, "all"))
        if encoding != "jpeg":
            text = image.info["xmp"].decode()
            assert all(word in text for word in (NAME, "Lunch", "1987-06-05", ">b<"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_face_regions_cover_the_same_pixels_in_the_copy(orientation):
    pixels = np.zeros((32, 40), np.uint8)
    pixels[8:24, 4:12] = 255
    turn = f"<tiff:Orientation>{orientation}</tiff:Orientation>"
    image, _ = copied(saved(pixels, "png"), "png", sidecar=xmp(regions("") + turn))
    left, top, right, bottom = image.getbbox()
    box, text = np.array([left, top, right - left, bottom - top]), image.info["xmp"].decode()

    def numbers(*names):
        return [float(re.search(f'{name}="(.*?)"', text)[1]) for name in names]

    assert numbers("stDim:w", "stDim:h") == list(image.size)
    assert numbers("rbX", "rbY", "rbW", "rbH") == box.tolist()
    shares = box / np.tile(image.size, 2)
    assert np.allclose(np.fromstring(re.search('Rectangle="(.*?)"', text)[1], sep=","), shares)
    shares[:2] += shares[2:] / 2
    assert np.allclose(numbers(*(f"stArea:{name}" for name in "xywh")), shares)
    assert "Orientation" not in text


def test_a_sidecars_field_replaces_the_photos(unseen):
    photo = saved(unseen[0], "jpeg", xmp=xmp(bag("dc:subject", "old") + bag("dc:creator", "Ann")))
    sidecar = xmp(bag("dc:subject", "new") + "<exif:GPSLatitude>51,30.0N</exif:GPSLatitude>")
    image, _ = copied(photo, "jpeg", sidecar=sidecar)
    assert re.findall(rb"<rdf:li>(\w+)|GPS", image.info["xmp"]) == [b"Ann", b"new"]
    assert IFD.GPSInfo not in image.getexif()


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "bmp"])
def test_a_copy_prints_as_large_as_its_original(unseen, kind):
    photo = saved(unseen[0], kind, dpi=(300, 150))
    for encoding in "jpeg", "png":
        assert copied(photo, encoding)[0].info["dpi"] == pytest.approx((600, 300), abs=0.1)
    assert copied(photo, "webp")[0].getexif()[Base.XResolution] == pytest.approx(600, abs=0.1)


def test_metadata_that_is_broken_or_too_long_costs_only_itself(unseen):
    keywords = xmp(bag("dc:subject", "picnic"))
    for options in {"exif": b"Exif\0\0nonsense"}, {"xmp": keywords[:-30]}, {}:
        photo = saved(unseen[0], "jpeg", **options)
        assert not read_metadata(photo, "safe", 2).location_left_out
        assert copied(photo, "jpeg", sidecar=b"not XMP")[0].size == (88, 112)
    crowded = xmp(bag("dc:subject", "picnic") + regions(*[""] * 500))
    assert b"picnic" in copied(saved(unseen[0], "png"), "jpeg", sidecar=crowded)[1]


@pytest.mark.parametrize("encoding", ["png", "webp"])
def test_metadata_leaves_pixels_and_transparency_as_they_are(unseen, encoding):
    rgba = np.stack(unseen[:4], axis=-1)
    metadata = read_metadata(described_photo(unseen[0], "jpeg"), "safe", 1)
    assert np.array_equal(Image.open(io.BytesIO(encode(rgba, encoding, metadata))), rgba)
