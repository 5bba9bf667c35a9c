"""All that a rerun must match. A spec is saved as its store's `settings`."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.catalog import make_method
from daskfacesr.store.format_1 import FORMER_DEFAULTS


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A field that a store lacks takes its default, so that adding one strands nothing."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    def settings(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def differences(self, earlier: Self, ignoring: Collection[str] = ()) -> list[str]:
        was = earlier.settings()
        return [
            f"{name} was {was[name]} and is now {value}"
            for name, value in self.settings().items()
            if was[name] != value and name not in ignoring
        ]


@dataclass(frozen=True, kw_only=True)
class IngestSpec(Spec):
    subjects: str | None = None
    size: str | None = None
    landmarks: int = 0
    """Points for each face."""
    finder: str | None = None
    """What gives the boxes of the faces in a photo."""
    learning_scale: int | None = None
    """Set if only the faces that are large at this scale are cut out."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Spec):
    FOUND_LATER: ClassVar = ("revision", "degradation_revision", "size", "bank", "model", "people")
    """Known only once the bank is read, or the saved model is."""

    method: str
    revision: int = 1
    parameters: Mapping[str, Any]
    scale: int
    degradation: str
    degradation_revision: int = 1
    seed: int
    size: str | None = None
    bank: str | None = None

    def differences(self, earlier: Self, ignoring: Collection[str] = ()) -> list[str]:
        if earlier.method == self.method and earlier.parameters != self.parameters:
            defaults = asdict(make_method(self.method, {}))
            former = FORMER_DEFAULTS.get(self.method, {}) if earlier.revision == 1 else {}
            # Neither run chose these, so the two commands are the same.
            unchosen = {
                name: value
                for name, value in defaults.items()
                if name not in earlier.parameters
                or (earlier.parameters[name] == former.get(name) and self.parameters[name] == value)
            }
            earlier = replace(earlier, parameters={**earlier.parameters, **unchosen})
        return super().differences(earlier, ignoring)


@dataclass(frozen=True, kw_only=True)
class RunSpec(ModelSpec):
    mode: str
    """`bulk`, `simulate` or `leave-one-out`."""
    applied_degradation: str | None = None
    applied_revision: int = 1
    folds: int | None = None
    people: str | None = None
    subjects: str | None = None
    model: str | None = None
    finder: str | None = None
    frame: str | None = None
    convention: str = "luminance"
    border: int = 0
    identity: str | None = None
    extra: Collection[str] = ()

    @property
    def is_scored(self) -> bool:
        return self.mode != "bulk"

    @property
    def degrading(self) -> Degradation | None:
        """What reduces the input of a scored run."""
        if not (name := self.applied_degradation):
            return None
        narrow = name == "mixed" and self.applied_revision < 2
        return Degradation(name, self.scale, self.seed, narrow=narrow)
