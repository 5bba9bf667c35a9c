"""Recognise the same pixels again."""

import hashlib
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.imaging.arrays import Array, Faces


def checksums(faces: Faces | list[Faces]) -> Array:
    """Return a CRC-32 for each face, which tells whether a given row has changed."""
    rows: Any = map(np.ascontiguousarray, faces)
    return np.fromiter(map(crc32, rows), np.uint32, len(faces))


def fingerprints(grey: Faces) -> Array:
    """Return 64 bits for each face, shared with its mirror image, as the first models held."""
    firsts = (min(face.tobytes(), face[:, ::-1].tobytes()) for face in grey)
    return np.array([int(hash_bytes(first), 16) for first in firsts], np.uint64)


def person_prints(names: Array, subjects: Array) -> Array:
    """Return 64 bits for each person named as one, so that a model need not hold names."""
    named = set(subjects[subjects != names].tolist())
    return np.array(sorted(int(hash_bytes(subject.encode()), 16) for subject in named), np.uint64)


def hash_bytes(*parts: Any) -> str:
    """Return the short checksum by which stores record a bank, a model or a file."""
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.hexdigest()[:16]
