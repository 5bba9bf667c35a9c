"""The rows of a comparison, parsed from the ways in which users name them."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.io.location import Location
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.choose_model import choose_model
from daskfacesr.pipeline.request import is_fitted

BASELINE, SMALL = "bicubic", "small"
_LONGEST_STEM = 100


def make_stem(label: str) -> str:
    """Return a name for a row's stores that is safe on any disk, whatever the label holds."""
    plain = re.sub(r"[^\w.,=+-]|^\W", "_", label, flags=re.ASCII)[:_LONGEST_STEM]
    if plain == label and not re.fullmatch(rf"(?i){SMALL}|.*\.model", plain):
        return plain
    return f"{plain}-{hashlib.sha256(os.fsencode(label)).hexdigest()[:6]}"


def parse_methods(methods: Any, has_bank: bool, leave_one_out: bool) -> list[tuple[str, Any]]:
    """Return each label with its Method, or with READY where the ready model is meant."""
    rows: list[tuple[str, Any]] = []
    for label, given in _pair_with_labels(methods):
        name, parameters = given, dict[str, str]()
        if isinstance(given, str):
            own, name, parameters = _parse_method(given)
            label = label or own
        if not parameters and (name == READY or (name == "portrait" and not has_bank)):
            rows.append((label, READY))
            continue
        method = make_method(name, parameters)
        label = label or _make_label(method)
        if method.learns and method.any_size and not has_bank:
            raise Refused(f"{label} cannot leave people out. Give --bank, or use --model {READY}.")
        if method.learns and not (has_bank or leave_one_out):
            raise Refused(f"{label} is fitted on a bank. Add --bank or --leave-one-out.")
        if not label == method.name == BASELINE:  # every comparison has that row
            rows.append((label, method))
    return rows


def parse_models(
    models: Any, scale: int | None, parameters: Mapping[str, Any] | None
) -> list[tuple[str, Model]]:
    """Load each model. Without a `scale`, the first that has its own gives it to the others."""
    named = [_parse_model(label, given) for label, given in _pair_with_labels(models)]
    if parameters and all(is_fitted(given) or given == READY for _, given, _ in named):
        raise Refused(
            "Here --set is for ONNX files. Give a method's parameters after commas: "
            "--method residue,rings=2."
        )
    names = Counter(label or _join(_name_model(given), own) for label, given, own in named)
    rows = []
    for label, given, own in sorted(
        named, key=lambda row: (not is_fitted(row[1]), row[1] == READY)
    ):
        name = _join(_name_model(given), own)
        if names[name] > 1 and isinstance(given, str | os.PathLike):
            name = _join(os.fspath(given), own)
        label = label or name
        if is_fitted(given):
            model = choose_model(given)
        else:
            own = {**(parameters or {}), **own} if given != READY else {}
            # With `detect`, a face restorer takes the usual scale rather than 1.
            model = choose_model(given, scale=scale, parameters=own, detect=True)
        if model.recipe.scale != (scale := scale or model.recipe.scale):
            raise Refused(
                f"The model {label} enlarges {model.recipe.scale} times, and this comparison "
                f"{scale} times. Compare each scale by itself; jobs.report sets the comparisons "
                "side by side."
            )
        rows.append((label, model))
    return rows


def require_distinct(labels: list[str]) -> None:
    """Refuse labels whose stores would collide, on a disk that ignores case too."""
    stems = [make_stem(label).lower() for label in labels]
    for position, label in enumerate(labels):
        if not label.strip() or stems[position] in stems[:position]:
            raise Refused(
                f"The label {label!r} is empty or taken. Give each row its own, as in "
                "--method LABEL=NAME, --model LABEL=MODEL or --outside LABEL=FOLDER."
            )


def _pair_with_labels(given: Any) -> list[tuple[str, Any]]:
    """Take one thing, several, or a dictionary of them by label. A missing label is empty."""
    if isinstance(given, Mapping):
        return [(str(label), each) for label, each in given.items()]
    if isinstance(given, str | os.PathLike) or callable(given) or not hasattr(given, "__iter__"):
        return [] if given is None else [("", given)]
    return [("", each) for each in given]


def _parse_method(text: str) -> tuple[str, str, dict[str, str]]:
    """Return the label, name and parameters in [LABEL=]NAME[,KEY=VALUE]..."""
    head, *pairs = (part.strip() for part in re.split(r",(?=\s*\w+\s*=)", text))
    label, _, name = head.rpartition("=")
    if re.search(r"[,:\s]", name) or ":" in label:
        raise Refused(
            f"--method is {text!r}. Give one method, with any parameters after commas: "
            "residue,rings=2. Repeat --method for another."
        )
    parameters = {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)}
    return label or ",".join([head, *pairs]), name, parameters


def _make_label(method: Method) -> str:
    values = ((spec, getattr(method, spec.name)) for spec in fields(method))
    changed = [f"{spec.name}={value}" for spec, value in values if value != spec.default]
    return ",".join([method.name, *changed])


def _parse_model(label: str, given: Any) -> tuple[str, Any, dict[str, str]]:
    """Return the label, model and parameters in [LABEL=]MODEL or [LABEL=]FILE.onnx,KEY=VALUE..."""
    if not isinstance(given, str) or os.path.exists(given):
        return label, READY if given is None else given, {}
    given, *pairs = re.split(r",(?=\w+=)", given) if ".onnx," in given.lower() else [given]
    if not label and (pair := re.fullmatch(r"([^/]+?)=(.+)", given)):
        label, given = pair.groups()
    return label, given, dict(pair.split("=", 1) for pair in pairs)


def _join(name: str, parameters: Mapping[str, str]) -> str:
    return ",".join([name, *map("=".join, parameters.items())])


def _name_model(given: Any) -> str:
    if isinstance(given, str | os.PathLike):
        return re.sub(r"(?i)\.(zarr|onnx)$", "", Location.parse(given).name)
    if isinstance(given, Model):
        return f"{given.recipe.method.name} model"
    return getattr(given, "__name__", type(given).__name__)
