"""Which daskfacesr this is."""

import zlib
from functools import cache
from pathlib import Path

__version__ = "0.3.0"


@cache
def build() -> str:
    """The version and a checksum of the code and weights: two checkouts can share a number."""
    checksum = 0
    for file in sorted(Path(__file__).parent.rglob("*"), key=Path.as_posix):
        if file.suffix in (".py", ".onnx"):
            checksum = zlib.crc32(file.read_bytes().replace(b"\r\n", b"\n"), checksum)
    return f"{__version__}+{checksum:08x}"
