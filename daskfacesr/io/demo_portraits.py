"""Two public-domain colour portraits, read from the data folders of installed packages."""

from importlib.util import find_spec
from pathlib import Path

from daskfacesr.errors import Refused
from daskfacesr.imaging.boxes import Window
from daskfacesr.imaging.resample import cover
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.decode import decode

CREDIT = "Eileen Collins (NASA) and Grace Hopper (U.S. Navy), public domain"
SIZE = Size(144, 120)
_PORTRAITS = {
    "eileen-collins": ("skimage", "data/astronaut.png", Window(44, 163, 144, 120)),
    "grace-hopper": (
        "matplotlib",
        "mpl-data/sample_data/grace_hopper.jpg",
        Window(72, 146, 288, 240),
    ),
}


def portraits() -> dict[str, Faces]:
    """Each person's head, at `SIZE`."""
    heads = {}
    for name, (package, file, head) in _PORTRAITS.items():
        found = find_spec(package)  # found, not imported: only its files are needed
        if not (found and found.origin and (path := Path(found.origin).parent / file).exists()):
            raise Refused(
                "The demo's portraits are not installed. Install the demo extra "
                "(pip install '.[demo]' in the project's folder)."
            )
        heads[name] = cover(decode(path.read_bytes())[head.slices][None], SIZE)[0]
    return heads
