"""Which options go together, and the model that they name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import Score, Scoring
from daskfacesr.io.location import Location, PathLike
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY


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


def is_fitted(model: Any) -> bool:
    """Whether this is, or names, one of our fitted models, which work at only one scale."""
    if isinstance(model, str | os.PathLike):
        return model != READY and not os.fspath(model).lower().endswith(".onnx")
    return isinstance(model, Model)


def require_own_recipe(model: Model, method: str | Method | None, **asked: Any) -> None:
    """Refuse an option that contradicts how the model was fitted."""
    own = model.recipe.settings()
    if isinstance(method, Method):
        asked["parameters"], method = asdict(method), method.name
    for key, value in {"method": method, **asked}.items():
        if value is not None and value != own[key]:
            option = "--method" if key == "parameters" else f"--{key}"
            raise Refused(
                f"The model was fitted with {key} {own[key]}, not {value}. "
                f"Leave out {option}, or fit another model."
            )


def make_scoring(
    convention: str | None,
    border: int | None,
    identity: PathLike | None,
    scores: Mapping[str, Score] | None,
    score: str | Sequence[str],
) -> Scoring:
    """Load what the scores need. That can mean a download, so the cheap refusals come first."""
    file = None if identity is None else Location.parse(identity)
    if file and not file.is_file():
        raise Refused(f"The embedding {file} is not a file. Check the path.")
    return Scoring.of(convention, border, file.read() if file else None, scores, score)
