"""The models that come with the package. docs/model-card.md describes them."""

from functools import cache

from daskfacesr.errors import Refused
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.portrait import Portrait, portrait_arrays, ready_graph
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe

READY = "ready"
"""What users call it, and what it has in place of a bank's digest."""
READY_METHODS = {
    4: Portrait(steps=24_000, batch=64, rate=0.01, start="random"),
    2: Portrait(steps=3000, batch=64, rate=0.004, start="x4"),
}
"""As in recipes/ready.sh."""


@cache
def ready_model(scale: int = 4) -> Model:
    degradation = Degradation("mixed", scale)
    if scale not in READY_METHODS:
        raise Refused(
            f"There is no ready model for scale {scale}. Choose 2 or 4, or make one from large "
            f"images: python -m jobs.fit LARGE model.zarr --method portrait --scale {scale}"
        )
    arrays = portrait_arrays(ready_graph(scale), scale)
    return Model(Recipe(READY_METHODS[scale], degradation), None, arrays, bank_digest=READY)
