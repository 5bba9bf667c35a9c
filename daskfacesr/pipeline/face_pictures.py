"""A store's faces, as an export writes them."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.imaging.color import with_channels
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.types import Array
from daskfacesr.io.encoders import ENCODINGS, encode
from daskfacesr.io.image_files import decode
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.write_files import Picture
from daskfacesr.store.arrays import DamagedChunk
from daskfacesr.store.export_folder import file_names
from daskfacesr.store.store import Store

_FACE_OF_PHOTO = re.compile(r"(.*?)(\.\w+)?#(\d+)", re.DOTALL)
_SECONDS_A_FILE, _SECONDS_A_BYTE = 1e-4, 1e-8


@dataclass(frozen=True)
class FacePictures:
    table: Store
    encoding: str

    def of_chunk(self, index: int, item: None) -> tuple[Columns, list[Picture | None]]:
        self.table.require_visible()
        try:
            if not (receipt := self.table.book.get(index)):
                raise DamagedChunk
            found = self.table.chunk(receipt)
        except DamagedChunk:
            raise self.table.damage_error() from None
        render = partial(encode, encoding=self.encoding)
        facts = (
            found.images,
            checksums(found.images).tolist(),
            found.columns["source_crc"],
            found.ok,
        )
        return found.columns, [
            Picture(crc + image.shape[1], partial(render, image), partial(_is_source, source))
            if ok
            else None
            for image, crc, source, ok in zip(*facts, strict=True)
        ]

    def item(self, index: int) -> tuple[None, str]:
        return None, self.table.version(self.table.rows(index))

    @property
    def seconds_a_file(self) -> float:
        size = sum(sum(receipt.sizes.values()) for receipt in self.table.receipts.values())
        return _SECONDS_A_FILE + _SECONDS_A_BYTE * size / max(1, self.table.count)


def exported_names(columns: Columns, encoding: str) -> list[str]:
    """Each row's file, or nothing if it failed. The order of the rows does not matter."""
    order = np.argsort(columns["name"], kind="stable")
    names = columns["name"][order].tolist()
    if "photo" in columns:
        photos = columns["photo"][order].tolist()
        names = [n if n == photo else _numbered(n) for n, photo in zip(names, photos, strict=True)]
    files = np.empty(len(order), object)
    files[order] = file_names(names, ENCODINGS[encoding][0])
    return np.where(columns["status"] == OK, files, "").tolist()


def _numbered(name: str) -> str:
    """photo.jpg#2 becomes photo_2.jpg."""
    match = _FACE_OF_PHOTO.fullmatch(name)
    return f"{match[1]}_{match[3]}{match[2] or ''}" if match else name


def _is_source(crc: Array, content: bytes) -> bool:
    """A face store's row knows its file by checksum, and a result's row knows its pixels."""
    if crc32(b"None", crc32(content)) == crc:
        return True
    try:
        pixels = decode(content, keep_alpha=True)[None]
    except BadImage:
        return False
    forms = [pixels] if pixels.ndim == 4 else [pixels, with_channels(pixels, (3,))]
    return any(checksums(form)[0] == crc for form in forms)
