"""Carry what describes a photo over to its restored copy, from EXIF, XMP and IPTC.

Only the fields that are listed here are copied, so a field that we have never heard of cannot leak.
Exiv2 reads and writes them, and leaves their text as it is.
"""

import re
import struct
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from daskfacesr.imaging.arrays import Size
from daskfacesr.io.decode import ImageFile, open_image

METADATA_LEVELS = ("safe", "all", "none")

# Each field has Exiv2's name. A field inside an XMP structure must be listed, like the structure.
_DESCRIPTION = re.compile(
    r"""
    (Image|Photo):(DateTime.*|SubSecTime.*|OffsetTime.*|ImageDescription|DocumentName|UserComment
        |ImageTitle|XP(Title|Comment|Author|Keywords|Subject)|Rating.*|Artist|Photographer|Copyright
        |(Lens)?(Make|Model)|ExposureTime|ExposureProgram|ExposureBiasValue|FNumber|ISOSpeedRatings
        |Flash|FocalLength.*|MeteringMode|WhiteBalance|[XY]Resolution|ResolutionUnit|ColorSpace
        |Pixel[XY]Dimension|ExifVersion|FlashpixVersion|ComponentsConfiguration|YCbCrPositioning)
    |Envelope:CharacterSet
    |Application2:(RecordVersion|(Date|Time)Created|Digitization(Date|Time)|ObjectName|Headline
        |Caption|Writer|Keywords|(Supp)?Category|Byline.*|Credit|Source|Copyright|SpecialInstructions)
    |dc:(date|title|description|subject|creator|contributor|publisher|rights)
    |xmp:((Create|Modify|Metadata)Date|Rating|Label) |exif:(DateTime.*|UserComment)
    |tiff:(DateTime|ImageDescription|Artist|Copyright|Make|Model)
    |photoshop:(DateCreated|Headline|CaptionWriter|Category|SupplementalCategories|AuthorsPosition
        |Credit|Source|Instructions)
    |lr:hierarchicalSubject |digiKam:TagsList |MicrosoftPhoto:(LastKeywordXMP|Rating)
    |xmpRights:.* |cc:(license|attribution.*) |xml:lang
    |plus:((CopyrightOwner|ImageCreator|Licensor)(Name|URL)?|CopyrightStatus|DataMining)
    |iptc:(AltText|ExtDescr)Accessibility
    |iptcExt:(PersonInImage|Event|ImageRegion) |Iptc4xmpExt:(Name|RegionBoundary|rb[A-Z].*|rId)
    |mwg-rs:(Regions|AppliedToDimensions|RegionList|Area|Name|Type|Description) |st(Area|Dim):.*
    |MP:RegionInfo |MPRI:Regions |MPReg:(Rectangle|PersonDisplayName)
    """,
    re.VERBOSE,
)
_LOCATION = re.compile(
    r"""
    GPSInfo:.* |exif(EX)?:GPS.* |dc:coverage |photoshop:(City|State|Country)
    |iptc:(Location|CountryCode) |iptcExt:Location(Shown|Created)
    |Application2:(SubLocation|City|ProvinceState|Country(Code|Name)|Location(Code|Name))
    """,
    re.VERBOSE,
)
# A region's box, radius and unit, as the Metadata Working Group and IPTC name them.
_REGION_FIELDS = {"x": ("x", "y", "w", "h", "d", "unit"), "X": ("X", "Y", "W", "H", "Rx", "Unit")}
_LOCK = threading.Lock()  # the XMP toolkit in Exiv2 is not safe in threads


@dataclass
class Metadata:
    """The fields for one copy, by Exiv2's keys. A key can have several values, as keywords do."""

    fields: dict[str, list[Any]] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None
    location_left_out: bool = False

    def write_into(self, content: bytes) -> bytes:
        """Return a JPEG, PNG or WebP file that we have encoded, with these fields added."""
        fields = dict(self.fields)
        if self.dpi and content.startswith(b"RIFF"):  # WebP has no place of its own for it
            across, down = map(_to_fraction, self.dpi)
            tags = {"XResolution": across, "YResolution": down, "ResolutionUnit": "2"}
            fields = {f"Exif.Image.{tag}": [text] for tag, text in tags.items()} | fields
        elif self.dpi:
            content = _set_dpi(content, self.dpi)
        while fields:
            with _trying_exiv2() as exiv2:
                return _write_fields(exiv2, content, fields)
            fields = _drop_largest(fields)  # JPEG has room for 64 KiB of each kind
        return content


def read_metadata(content: bytes, level: str, scale: int, sidecar: bytes = b"") -> Metadata:
    """Return the metadata for an upright sRGB copy of a photo, enlarged by `scale`.

    `level` is one of `METADATA_LEVELS`. A field of the XMP `sidecar` replaces the photo's own.
    """
    if level == "none":
        return Metadata()
    image, metadata = open_image(content, sidecar), Metadata()
    own, beside = _read_fields(content), _read_fields(sidecar)
    beside = {key: values for key, values in beside.items() if key.startswith("Xmp.")}
    replaced = set(map(_find_root, beside))
    found = {key: values for key, values in own.items() if _find_root(key) not in replaced} | beside
    for key, values in found.items():
        group, path = key.split(".", 2)[1:]
        names = re.findall(r"[\w-]+:\w+", f"{group}:{path}")
        if _LOCATION.fullmatch(names[0]):
            if level == "all":
                metadata.fields[key] = values
            elif "GPSVersionID" not in key:  # cameras write that one with no position
                metadata.location_left_out = True
        elif all(map(_DESCRIPTION.fullmatch, names)):
            metadata.fields[key] = values
    _update_sizes(metadata, image, scale)
    _move_regions(metadata.fields, image, scale)
    return metadata


@contextmanager
def _trying_exiv2() -> Iterator[Any]:
    import exiv2

    with _LOCK, suppress(exiv2.Exiv2Error):
        exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)
        yield exiv2


def _read_fields(content: bytes) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    with _trying_exiv2() as exiv2:  # it may not know the format
        file = exiv2.ImageFactory.open(content)
        with suppress(exiv2.Exiv2Error, RuntimeError):  # keep what came before a broken part
            file.readMetadata()
        for data in file.exifData(), file.iptcData(), file.xmpData():
            for datum in data:
                fields.setdefault(datum.key(), []).append(datum.getValue())
    return fields


def _write_fields(exiv2: Any, content: bytes, fields: dict[str, list[Any]]) -> bytes:
    file = exiv2.ImageFactory.open(content)
    kinds = {"Exif": file.exifData(), "Iptc": file.iptcData(), "Xmp": file.xmpData()}
    for key, values in fields.items():
        kind = key.partition(".")[0]
        for value in values if kind == "Iptc" else values[:1]:
            if isinstance(value, str) and kind == "Exif":
                kinds[kind][key] = value  # this parses it as the tag's type
            else:
                value = exiv2.XmpTextValue(value) if isinstance(value, str) else value
                kinds[kind].add(getattr(exiv2, f"{kind}Key")(key), value)
    if len(file.iptcData()) and not content.startswith(b"\xff\xd8"):
        # IPTC has a standard place only in JPEG. Writing a sidecar translates it to XMP.
        translation = exiv2.ImageFactory.create(exiv2.ImageType.xmp)
        translation.setIptcData(file.iptcData())
        translation.writeMetadata()
        for datum in translation.xmpData():
            if datum.key() not in fields:
                file.xmpData().add(datum)
        when = [fields.get(f"Iptc.Application2.{part}Created") for part in ("Date", "Time")]
        if when[0] and (key := "Xmp.photoshop.DateCreated") not in fields:  # it skips this one
            file.xmpData()[key] = "T".join(str(values[0]) for values in when if values)
    file.writeMetadata()
    return bytes(file.data())


def _find_root(key: str) -> str:
    """Return the key of the outermost field that an XMP key is part of."""
    return re.split(r"[\[/]", key)[0]


def _drop_largest(fields: dict[str, list[Any]]) -> dict[str, list[Any]]:
    sizes: Counter[str] = Counter()
    for key, values in fields.items():
        sizes[_find_root(key)] += sum(len(key) + len(str(value)) for value in values)
    largest = max(sizes, key=sizes.__getitem__)
    return {key: values for key, values in fields.items() if _find_root(key) != largest}


def _update_sizes(metadata: Metadata, image: ImageFile, scale: int) -> None:
    """Make sizes and resolution those of the copy, which then prints as large as the original."""
    fields, (height, width) = metadata.fields, image.size.enlarged(scale)
    step = -1 if image.orientation > 4 else 1
    facts: dict[str, object] = {
        "Exif.Photo.PixelXDimension": width,
        "Exif.Photo.PixelYDimension": height,
        "Exif.Photo.ColorSpace": 1,  # sRGB
        "Xmp.mwg-rs.Regions/mwg-rs:AppliedToDimensions/stDim:w": width,
        "Xmp.mwg-rs.Regions/mwg-rs:AppliedToDimensions/stDim:h": height,
    }
    fields |= {key: [str(value)] for key, value in facts.items() if key in fields}
    keys = [f"Exif.Image.{axis}Resolution" for axis in "XY"]
    tags, dpi = [fields.pop(key, [""])[0] for key in keys], image.dpi
    unit = str(fields.get("Exif.Image.ResolutionUnit", [2])[0])
    with suppress(ValueError, ZeroDivisionError):
        across, down = (float(Fraction(str(tag))) for tag in tags)
        for key, value in zip(keys, (across, down)[::step], strict=True):
            fields[key] = [_to_fraction(value * scale)]
        if not dpi and (per_inch := {"2": 1, "3": 2.54}.get(unit)):
            dpi = across * per_inch, down * per_inch
    if dpi and all(1 <= value * scale < 65_535 for value in dpi):
        across, down = dpi[::step]
        metadata.dpi = float(across * scale), float(down * scale)


def _to_fraction(value: float) -> str:
    return "{}/{}".format(*Fraction(value).limit_denominator(100).as_integer_ratio())


def _set_dpi(content: bytes, dpi: tuple[float, float]) -> bytes:
    """Put the resolution in a JPEG's or a PNG's own header, which Exiv2 does not write."""
    if content.startswith(b"\xff\xd8"):
        return content[:13] + struct.pack(">BHH", 1, *map(round, dpi)) + content[18:]
    chunk = b"pHYs" + struct.pack(">IIB", *(round(value / 0.0254) for value in dpi), 1)
    return content[:33] + struct.pack(">I13sI", 9, chunk, zlib.crc32(chunk)) + content[33:]


def _move_regions(fields: dict[str, list[Any]], image: ImageFile, scale: int) -> None:
    """Make face regions follow the picture. They are given on its pixels as stored, unturned."""
    texts = {key: str(values[0]) for key, values in fields.items() if key.startswith("Xmp.")}
    for key, text in texts.items():
        with suppress(ValueError):  # a region that is not numbers stays as it is
            if key.endswith("MPReg:Rectangle"):
                box = _turn_box(text.split(","), image.orientation, Size(1, 1))
                fields[key] = [", ".join(f"{value:.6g}" for value in box)]
            elif key.endswith(("stArea:x", ":rbX")):
                *keys, radius, unit = (key[:-1] + name for name in _REGION_FIELDS[key[-1]])
                # The corners of a polygon have its unit.
                in_pixels = texts.get(re.sub(r"/\w+:rbVertices.*?/", "/", unit)) == "pixel"
                extent, factor = (image.size, scale) if in_pixels else (Size(1, 1), 1)
                stored = [texts.get(each, "0") for each in keys]
                box = _turn_box(stored, image.orientation, extent, is_centred=key[-1] == "x")
                moved = zip([*keys, radius], [*box, float(texts.get(radius, 0))], strict=True)
                fields |= {at: [f"{value * factor:.6g}"] for at, value in moved if at in fields}


def _turn_box(box: list[str], turn: int, extent: Size, is_centred: bool = False) -> list[float]:
    """Turn x, y, width and height. `extent` is the upright picture's size in the box's units."""
    x, y, width, height = map(float, box)
    if turn > 4:
        x, y, width, height = y, x, height, width
    if turn in (2, 3, 6, 7):
        x = extent.width - x - (0 if is_centred else width)
    if turn in (3, 4, 7, 8):
        y = extent.height - y - (0 if is_centred else height)
    return [x, y, width, height]
