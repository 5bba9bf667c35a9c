"""Turning whatever a user gave as the model into a `Model`."""

from collections.abc import Mapping
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.io.location import Location
from daskfacesr.methods.catalog import make_method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY, ready_model
from daskfacesr.models.recipe import DEFAULTS
from daskfacesr.store.models import read_model
from daskfacesr.store.opening import find_store


def choose_model(
    given: Any,
    *,
    scale: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    strength: float | None = None,
    device: str | None = None,
) -> Model:
    """Return the ready model for None or "ready", or else the model that `given` is or names."""
    if isinstance(given, Model):
        model = given
    elif given is None or given == READY:
        model = ready_model(DEFAULTS["scale"] if scale is None else scale)
    else:
        location = Location.parse(given)
        model = read_model(find_store(location) or location)
    _require_own_settings(model, scale, parameters or {})
    return model.with_options(strength, device)


def _require_own_settings(model: Model, scale: int | None, parameters: Mapping[str, Any]) -> None:
    """Refuse a scale or a parameter that contradicts how the model was fitted."""
    method = model.recipe.method
    asked = make_method(method, parameters) if parameters else method
    changes = [("scale", model.recipe.scale, scale, "--scale")]
    changes += [(key, getattr(method, key), getattr(asked, key), "--set") for key in parameters]
    for name, own, value, option in changes:
        if value not in (None, own):
            raise Refused(
                f"The model was fitted with {name} {own}, not {value}. "
                f"Leave out {option}, or fit another model."
            )
