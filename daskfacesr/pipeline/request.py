"""Which options go together, and the model that they name."""

from collections.abc import Mapping
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import Score, Scoring
from daskfacesr.io.location import Location, PathLike
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY, ready_model
from daskfacesr.models.recipe import DEFAULTS, Recipe
from daskfacesr.store.models import read_model
from daskfacesr.store.opening import find_store


def check_mode(
    bank: object, model: object, simulate: bool, leave_one_out: bool, folds: int | None
) -> None:
    """Refuse a combination of options that names no one way to get a model."""
    given = [name for name, value in (("--bank", bank), ("--model", model)) if value is not None]
    if folds is not None and not leave_one_out:
        raise Refused("--folds groups the people who are left out. Add --leave-one-out.")
    if folds is not None and folds < 2:
        raise Refused(f"--folds is {folds}. Give 2 or more.")
    if leave_one_out and (extra := given + ["--simulate"] * simulate):
        raise Refused(
            f"--leave-one-out uses the input as the bank and scores it. Leave out {extra[0]}."
        )
    if len(given) > 1:
        raise Refused("--bank and --model each choose the model. Give one of them.")


def resolve_model(model: PathLike | Model | None, scale: int | None) -> Model:
    """Return the model that a user named. `scale` is for a model that has none of its own."""
    if model is None or model == READY:
        return ready_model(scale or DEFAULTS["scale"])
    if isinstance(model, Model):
        return model
    location = Location.parse(model)
    return read_model(find_store(location) or location)


def saved_or_ready(model: PathLike | Model | None, scale: int | None) -> Model:
    require_own_recipe(found := resolve_model(model, scale), scale=scale)
    return found


def require_own_recipe(
    model: Model,
    method: str | Method | None = None,
    parameters: Mapping[str, Any] | None = None,
    **asked: Any,
) -> None:
    """Refuse an option that contradicts how the model was fitted."""
    own = model.recipe.settings()
    if isinstance(method, Method):
        method, parameters = method.name, Recipe.of(method, parameters).settings()["parameters"]
    if parameters and method in (None, own["method"]):
        parameters = Recipe.of(model.recipe.method, parameters).settings()["parameters"]
    for key, value in {"method": method, "parameters": parameters or None, **asked}.items():
        if value is not None and value != own[key]:
            option = "--set" if key == "parameters" else f"--{key}"
            raise Refused(
                f"The model was fitted with {key} {own[key]}, not {value}. "
                f"Leave out {option}, or fit another model."
            )


def make_scoring(
    convention: str | None,
    border: int | None,
    identity: PathLike | None,
    scores: Mapping[str, Score] | None,
) -> Scoring:
    file = None if identity is None else Location.parse(identity)
    if file and not file.is_file():
        raise Refused(f"The embedding {file} is not a file. Check the path.")
    return Scoring.of(convention, border, file.read() if file else None, scores)
