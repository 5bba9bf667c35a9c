"""Which daskfacesr this is."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def build() -> str:
    """The version and a digest of the source: two checkouts can differ under one number."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_text(encoding="utf-8").encode())
    return f"{__version__}+{digest.hexdigest()[:8]}"
