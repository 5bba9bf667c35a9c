"""The usable faces of a source, as luminance, with what identifies them."""

import hashlib

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.fingerprint import fingerprints
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.storage.faces import FaceSource


class Bank:
    """Reads its source once to identify it, and again for whichever rows a method asks for."""

    def __init__(self, source: FaceSource, scale: int) -> None:
        self.source, self.scale = source, scale
        digest = hashlib.sha256()
        parts = []
        for block in spans(source.count, source.block):
            found = source.read(block)
            source.require_readable(found.status)
            ok = found.ok
            grey = self._grey(found.images[ok])
            digest.update(np.ascontiguousarray(grey).data)
            rows = np.arange(block.start, block.stop)[ok]
            parts.append((rows, found.name[ok], found.subject[ok], fingerprints(grey)))
        self.rows, self.names, self.subjects, self.fingerprints = map(
            np.concatenate, zip(*parts, strict=True)
        )
        if not len(self.rows):
            raise Refused(f"The bank {source.location} has no usable face. Check its status.")
        self.digest = digest.hexdigest()[:16]
        self.shape = (len(self.rows), *source.size.reduced(scale).enlarged(scale))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> Faces:
        """`rows` count usable faces only, in rising order."""
        faces = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for part in spans(len(rows), self.source.block):
            faces[part] = self._grey(self.source.take(self.rows[rows[part]]))
        return faces

    def _grey(self, faces: Faces) -> Faces:
        return luminance(crop_to_scale(faces, self.scale))
