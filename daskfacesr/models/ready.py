"""The model that comes with the package. docs/model-card.md describes it."""

from functools import cache

from daskfacesr.imaging.arrays import Faces
from daskfacesr.imaging.color import as_rgb, split_alpha
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.method import Restorer
from daskfacesr.methods.network.running import make_runner
from daskfacesr.methods.portrait import Portrait, gather_arrays, read_ready
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe

READY = "ready"
"""What users call it, and what it has in place of a bank's digest."""
_SHARP_SOFTNESS, _SHARP_WEAR = 1.6, 0.08


@cache
def ready_model(scale: int = 4) -> Model:
    degradation = Degradation("mixed", scale)
    recipe = Recipe(Portrait(), degradation)
    return Model(recipe, None, gather_arrays(degradation), bank_digest=READY)


def is_sharp(image: Faces) -> bool:
    """Say whether one image is good enough to be the truth that a restoration is held to."""
    from daskfacesr.methods.network.blind import assess  # slow to import

    found = assess(_load_assessor(), as_rgb(split_alpha(image[None])[0]))
    return bool(found.softness[0] < _SHARP_SOFTNESS and found.wear[0] < _SHARP_WEAR)


@cache
def _load_assessor() -> Restorer:
    return make_runner(read_ready("assessor"))
