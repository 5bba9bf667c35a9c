"""Which daskfacesr this is."""

import zlib
from functools import cache
from pathlib import Path

__version__ = "0.3.0"

_WEIGHTS = ".npy", ".npz", ".onnx"


@cache
def build() -> str:
    """The version and a checksum of the code and weights: two checkouts can share a number."""
    checksum = 0
    for file in sorted(Path(__file__).parent.rglob("*"), key=Path.as_posix):
        if file.suffix == ".py":
            checksum = zlib.crc32(file.read_bytes().replace(b"\r\n", b"\n"), checksum)
        elif file.suffix in _WEIGHTS:
            checksum = zlib.crc32(file.read_bytes(), checksum)
    return f"{__version__}+{checksum:08x}"
