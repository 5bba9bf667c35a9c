"""The usable faces of a source, as a method learns from them, with what identifies them."""

import hashlib

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import signatures
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.color import luminance, with_channels
from daskfacesr.imaging.fingerprint import person_prints
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.io.source import OK, Source, group_by_shape, require_readable
from daskfacesr.methods.method import Arrays
from daskfacesr.store.store import Store


class Bank:
    """Reads its source once to identify it, and again for whichever rows a method asks for."""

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

        digest, signed = hashlib.sha256(), []
        for part in spans(len(self.rows), source.block):
            positions, parts = [], []
            for where, batch in group_by_shape(source.take(self.rows[part]).images):
                faces = self._prepared(batch)
                digest.update(np.ascontiguousarray(faces).data)
                positions.append(where)
                parts.append(signatures(luminance(faces)))
            signed.append(np.concatenate(parts)[np.argsort(np.concatenate(positions))])
        self.signatures, self.checksum = np.concatenate(signed), digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> Faces:
        """`rows` count usable faces only."""
        faces = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for part in spans(len(rows), self.source.block):
            faces[part] = self._prepared(np.asarray(self.source.take(self.rows[rows[part]]).images))
        return faces

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.source.shape
        size = Size(*self.source.shape[:2]).reduced(self.scale).enlarged(self.scale)
        return (len(self), *size, *([3] if self.color else []))

    def fingerprints(self) -> Arrays:
        """What a model keeps, so that --simulate can tell its bank's faces and people."""
        people = person_prints(self.names, self.subjects)
        return {"bank_signatures": self.signatures, "bank_people": people}

    def _prepared(self, faces: Faces) -> Faces:
        faces = faces[..., :3] if faces.ndim == 4 else faces
        faces = crop_to_scale(faces, self.scale) if min(Size.of(faces)) >= self.scale else faces
        return with_channels(faces, (3,)) if self.color else luminance(faces)
