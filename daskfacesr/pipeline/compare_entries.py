"""What a comparison compares, from the way that users name it."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.io.location import Location
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY
from daskfacesr.models.recipe import DEFAULTS
from daskfacesr.pipeline.inputs import Named, named
from daskfacesr.pipeline.request import saved_or_ready

BASELINE, SMALL = "bicubic", "small"
_LONGEST_STEM = 100


@dataclass(frozen=True)
class Entry:
    """One row of the table. It has a method to fit, a model, or another tool's results."""

    label: str
    method: Method | None = None
    model: Model | None = None
    outside: Named | None = None

    @property
    def stem(self) -> str:
        """Names its stores, whatever its label holds."""
        plain = re.sub(r"[^\w.,=+-]|^\W", "_", self.label, flags=re.ASCII)[:_LONGEST_STEM]
        if plain == self.label and not re.fullmatch(rf"(?i){SMALL}|.*\.model", plain):
            return plain
        return f"{plain}-{hashlib.sha256(os.fsencode(self.label)).hexdigest()[:6]}"


def saved_entries(models: Any) -> list[Entry]:
    """The ready model's entry lacks its model, until the scale is known."""
    entries, paths = [], []
    for label, given in _labelled(models):
        if (
            label is None
            and isinstance(given, str)
            and (pair := re.fullmatch(r"([^/]+?)=(.+)", given))
        ):
            label, given = (None, given) if os.path.exists(given) else pair.groups()
        if given is None or given == READY:
            entry = Entry(label or READY)
        elif isinstance(given, Model):
            entry = Entry(label or f"{given.recipe.method.name} model", model=given)
        else:
            name = Location.parse(given).name.removesuffix(".zarr")
            entry = Entry(label or name, model=saved_or_ready(given, None))
        entries.append(entry)
        paths.append(os.fspath(given) if entry.model and entry.model is not given else None)
    repeats = Counter(entry.label for entry in entries)
    return [
        replace(entry, label=path) if path and repeats[entry.label] > 1 else entry
        for entry, path in zip(entries, paths, strict=True)
    ]


def scale_of(saved: list[Entry], asked: int | None) -> int:
    scales = {entry.label: entry.model.recipe.scale for entry in saved if entry.model}
    scale = next(iter(scales.values()), DEFAULTS["scale"]) if asked is None else asked
    for label, own in scales.items():
        if own != scale:
            raise Refused(
                f"The model {label} enlarges {own} times, and this comparison {scale} times. "
                "Compare each scale by itself; jobs.report sets the comparisons side by side."
            )
    return scale


def entries_of(
    methods: Any,
    saved: list[Entry],
    outside: Mapping[str, Any] | None,
    degradation: Degradation,
    *,
    has_bank: bool,
    leaves_out: bool,
) -> list[Entry]:
    """All but bicubic, which every comparison has."""
    if not isinstance(outside := outside or {}, Mapping):
        raise Refused("Give --outside as a dictionary, such as {'theirs': 'folder/'}.")
    asked = _labelled(methods) or ([(None, DEFAULTS["method"])] if has_bank or leaves_out else [])
    fitted = (_fitted(label, given, has_bank, leaves_out) for label, given in asked)
    entries = [
        *(entry for entry in fitted if entry),
        *saved,
        *(Entry(str(label), outside=named(given)) for label, given in outside.items()),
    ]
    entries = entries if entries or asked else [Entry(READY)]
    _require_own_labels(entries)
    return [
        replace(entry, model=saved_or_ready(None, degradation.scale))
        if all(part is None for part in (entry.method, entry.model, entry.outside))
        else entry
        for entry in entries
    ]


def _labelled(given: Any) -> list[tuple[str | None, Any]]:
    """From one thing, several, or a dictionary of them by label."""
    if isinstance(given, Mapping):
        return [(str(label), each) for label, each in given.items()]
    if isinstance(given, str | os.PathLike) or not hasattr(given, "__iter__"):
        return [] if given is None else [(None, given)]
    return [(None, each) for each in given]


def _fitted(label: str | None, given: Any, has_bank: bool, leaves_out: bool) -> Entry | None:
    if isinstance(given, str):
        own, name, parameters = _parsed(given)
        label = label or own
        if name == READY and not parameters:
            return Entry(label)
        method = make_method(name, parameters)
    else:
        method, parameters = make_method(given, {}), {}
        label = label or _label_of(method)
    if label == method.name == BASELINE:
        return None
    if method.name == "portrait" and not (has_bank or parameters):
        return Entry(label)
    if method.learns and method.any_size and not has_bank:
        raise Refused(f"{label} cannot leave people out. Give --bank, or use --model {READY}.")
    if method.learns and not (has_bank or leaves_out):
        raise Refused(f"{label} is fitted on a bank. Add --bank or --leave-one-out.")
    return Entry(label, method=method)


def _parsed(text: str) -> tuple[str, str, dict[str, str]]:
    """The label, name and parameters in [LABEL=]NAME[,KEY=VALUE]..."""
    head, *pairs = (part.strip() for part in re.split(r",(?=\s*\w+\s*=)", text))
    label, _, name = head.rpartition("=")
    if re.search(r"[,:\s]", name) or ":" in label:
        raise Refused(
            f"--method is {text!r}. Give one method, with any parameters after commas: "
            "residue,rings=2. Repeat --method for another."
        )
    parameters = {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)}
    return label or ",".join([head, *pairs]), name, parameters


def _label_of(method: Method) -> str:
    values = ((spec, getattr(method, spec.name)) for spec in fields(method))
    changed = [f"{spec.name}={value}" for spec, value in values if value != spec.default]
    return ",".join([method.name, *changed])


def _require_own_labels(entries: list[Entry]) -> None:
    # Some disks ignore case.
    taken = {BASELINE}
    for entry in entries:
        if not entry.label.strip() or entry.stem.lower() in taken:
            raise Refused(
                f"The label {entry.label!r} is empty or taken. Give each row its own, as in "
                "--method LABEL=NAME, --model LABEL=MODEL or --outside LABEL=FOLDER."
            )
        taken.add(entry.stem.lower())
