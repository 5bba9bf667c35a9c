"""Turning whatever a user gave as the model into a `Model`."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.imaging.boxes import AUTO_SCALES
from daskfacesr.io.location import Location
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.methods.outside import Geometry, Outside
from daskfacesr.models.model import DEFAULTS, Model
from daskfacesr.models.outside import adopt, rescale
from daskfacesr.models.ready import READY, ready_model
from daskfacesr.store.models import read_model
from daskfacesr.store.store import find_store

_LARGEST_ONNX_BYTES = 2 << 30  # the limit of its format


def choose_model(
    given: Any,
    scale: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    strength: float | None = None,
    device: str | None = None,
    detect: bool = False,
) -> Model:
    """Return the ready model for None or "ready", or else the model that `given` is or names.

    That may be a `Model`, a model store, an ONNX file, a PyTorch module or a function. With
    `detect`, a face restorer, which has no scale of its own, takes the ready model's.
    """
    model, parameters = _load(given, scale, parameters or {}), parameters or {}
    method = model.recipe.method
    if isinstance(method, Outside):
        own = Geometry(*model.arrays["geometry"].tolist()).scale
        if scale is None and detect and method.faces_only:
            scale = DEFAULTS["scale"]
        model = model if scale is None else rescale(model, scale)
        if model.recipe.scale > own and not method.faces_only:
            name = model.bank_name
            raise Refused(f"{name} enlarges {own} times, not {scale}. Leave out --scale.")
        parameters = parameters if isinstance(given, Model) else {}
    asked = make_method(method, parameters) if parameters else method
    require_own_recipe(model, scale=scale, **{key: getattr(asked, key) for key in parameters})
    return model.with_options(strength, device)


def choose_auto_models(given: Any, **options: Any) -> dict[int, Model]:
    """Return `choose_model` at each scale that `auto_scale` may pick. A file is read only once."""
    model = choose_model(given, **options)
    if isinstance(model.recipe.method, Outside):
        return {scale: rescale(model, scale) for scale in AUTO_SCALES}
    return {scale: choose_model(given, scale=scale, **options) for scale in AUTO_SCALES}


def _load(given: Any, scale: int | None, parameters: Mapping[str, Any]) -> Model:
    if isinstance(given, Model):
        return given
    if callable(given):
        return adopt(given, getattr(given, "__name__", type(given).__name__), parameters)
    if given is None or (isinstance(given, str) and given == READY):
        return ready_model(DEFAULTS["scale"] if scale is None else scale)
    if not isinstance(given, str | os.PathLike | Location):
        kinds = "a path, a Model, a PyTorch module or a function"
        raise Refused(f"The model is a {type(given).__name__}. Give {kinds}.")
    location = given if isinstance(given, Location) else Location.parse(given)
    is_onnx = location.name.lower().endswith(".onnx")
    if not location.is_file() and (location.exists() or not is_onnx):
        return read_model(find_store(location) or location)
    if not location.is_file():
        raise Refused(f"The model {location} does not exist. Check the path.")
    if not is_onnx or location.size() >= _LARGEST_ONNX_BYTES:
        raise Refused(
            f"The model {location} is no .onnx file of under 2 GB. Convert other formats to ONNX "
            "(docs/outside-models.md), or give a model store from jobs.fit."
        )
    return adopt(location.read(), location.name, parameters)


def is_fitted(model: Any) -> bool:
    """Say whether this is, or names, one of our fitted models, which work at only one scale."""
    if isinstance(model, str | os.PathLike):
        return model != READY and not os.fspath(model).lower().endswith(".onnx")
    return isinstance(model, Model)


def require_own_recipe(model: Model, **asked: Any) -> None:
    """Refuse a setting or a parameter that contradicts how the model was fitted."""
    settings = model.recipe.settings()
    if isinstance(method := asked.get("method"), Method):
        asked |= {"method": method.name, **asdict(method)}
    for name, value in asked.items():
        own = settings["parameters"].get(name, settings.get(name))
        if value not in (None, own):
            option = f"--{name}" if name in settings else "--method" if method else "--set"
            raise Refused(
                f"The model was fitted with {name} {own}, not {value}. "
                f"Leave out {option}, or fit another model."
            )
