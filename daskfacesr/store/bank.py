"""The usable faces of a source, as a method learns from them, with what identifies them."""

import hashlib

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import signatures
from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.color import luminance, with_channels
from daskfacesr.imaging.fingerprint import person_prints
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.io.source import OK, Source, group_by_shape, require_readable
from daskfacesr.methods.method import Arrays
from daskfacesr.store.store import Store


class Bank:
    """A bank is read once for its checksum, and again for whichever rows a method asks for."""

    def __init__(self, source: Source, scale: int, *, color: bool = False) -> None:
        self.source, self.scale, self.color = source, scale, color
        labels = source.labels(slice(0, source.count))
        require_readable(source, labels["status"])
        self.rows = np.flatnonzero(labels["status"] == OK)
        if not len(self.rows):
            raise Refused(f"The bank {source} has no usable face. Check its status.")
        if isinstance(source, Store):  # the order in which its files arrived must not matter
            self.rows = self.rows[np.argsort(labels["name"][self.rows], kind="stable")]
        self.names, self.subjects = labels["name"][self.rows], labels["subject"][self.rows]

        checksum, former, signed = hashlib.sha256(), hashlib.sha256(), []
        for part in split_rows(len(self.rows), source.block):
            found: dict[int, tuple[Faces, Array]] = {}
            for where, batch in group_by_shape(source.take(self.rows[part]).images):
                faces = np.ascontiguousarray(self._prepare(batch))
                former.update(faces.data)
                pairs = zip(faces, signatures(luminance(faces)), strict=True)
                found.update(zip(where.tolist(), pairs, strict=True))
            for position in sorted(found):
                checksum.update(found[position][0].data)
                signed.append(found[position][1])
        self.signatures, self.checksum = np.stack(signed), checksum.hexdigest()[:16]
        self._former_checksum = former.hexdigest()[:16]

    def adopt(self, stored: str | None) -> None:
        """Keep a saved model's checksum of this bank, if an earlier version worked it out.

        Those took a bank of many sizes size by size, so the value depended on the chunks.
        """
        if stored == self._former_checksum:
            self.checksum = self._former_checksum

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> Faces:
        """Return the faces in `rows`, which count usable faces only."""
        faces = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for part in split_rows(len(rows), self.source.block):
            faces[part] = self._prepare(np.asarray(self.source.take(self.rows[rows[part]]).images))
        return faces

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.source.shape
        size = Size(*self.source.shape[:2]).reduced(self.scale).enlarged(self.scale)
        return (len(self), *size, *([3] if self.color else []))

    def fingerprints(self) -> Arrays:
        """Return what a model keeps so that --simulate can tell its bank's faces and people."""
        people = person_prints(self.names, self.subjects)
        return {"bank_signatures": self.signatures, "bank_people": people}

    def _prepare(self, faces: Faces) -> Faces:
        faces = faces[..., :3] if faces.ndim == 4 else faces
        faces = crop_to_scale(faces, self.scale) if min(Size.of(faces)) >= self.scale else faces
        return with_channels(faces, (3,)) if self.color else luminance(faces)
