"""Recognising the same pixels again."""

import hashlib
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from daskfacesr.imaging.arrays import Array, Faces


def checksums(faces: Faces | list[Faces]) -> Array:
    """A CRC-32 per face: tells whether a given row has changed."""
    rows: Any = map(np.ascontiguousarray, faces)
    return np.fromiter(map(crc32, rows), np.uint32, len(faces))


def fingerprints(grey: Faces) -> Array:
    """64 bits per face, shared with its mirror image: finds duplicates among millions."""
    prints = np.empty(len(grey), np.uint64)
    for row, face in enumerate(grey):
        first = min(face.tobytes(), face[:, ::-1].tobytes())
        prints[row] = _hash64(first)
    return prints


def person_prints(names: Array, subjects: Array) -> Array:
    """64 bits for each person who was named as one, so that a model need not hold names."""
    named = set(subjects[subjects != names].tolist())
    return np.array(sorted(_hash64(subject.encode()) for subject in named), np.uint64)


def _hash64(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
