"""All that a rerun must match. A spec is saved as its store's `settings`."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.catalog import make_method
from daskfacesr.models.ready import READY


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A field that a store lacks takes its default, so that adding one strands nothing."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    def settings(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        """Say why a store made with `earlier` cannot go on with this spec. Empty if it can."""
        was = earlier.settings()
        changes = [
            f"{name} was {was[name]} and is now {value}"
            for name, value in self.settings().items()
            if was[name] != value and name not in ignoring
        ]
        return f"comes from a different job: {'; '.join(changes)}" if changes else ""


@dataclass(frozen=True, kw_only=True)
class IngestSpec(Spec):
    """The settings of a store of faces or photos that were read from files."""

    subjects: str | None = None
    size: str | None = None
    landmarks: int = 0
    """How many points each face is aligned by."""
    finder: str | None = None
    """The detector that finds the faces in a photo, or "boxes" for a table."""
    learning_scale: int | None = None
    """Set if only the faces that are large at this scale are cut out."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Spec):
    """The settings of a fitted model."""

    UNCOMPARED: ClassVar[tuple[str, ...]] = ("revision", "degradation_revision", "size")
    """A saved model has these as it was fitted, and is used as it is."""

    method: str
    revision: int = 1
    parameters: Mapping[str, Any]
    scale: int
    degradation: str
    degradation_revision: int = 1
    seed: int
    size: str | None = None
    bank: str | None = None

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        if earlier.scale != self.scale:  # it changes much else, which would only distract
            return f"was made at scale {earlier.scale}, and this job is at scale {self.scale}"
        if earlier.method == self.method and earlier.parameters != self.parameters:
            # A default that this run leaves alone may have been absent, or in an earlier
            # revision another. The command is the same, and the stored model goes on.
            defaults = asdict(make_method(self.method, {}))
            is_older = earlier.revision < self.revision
            was = {name: earlier.parameters.get(name, defaults[name]) for name in self.parameters}
            left_alone = {k: v for k, v in self.parameters.items() if is_older and v == defaults[k]}
            earlier = replace(earlier, parameters=was | left_alone)
        return super().describe_conflict(earlier, [*ignoring, *self.UNCOMPARED])


@dataclass(frozen=True, kw_only=True)
class RunSpec(ModelSpec):
    """The settings of a result."""

    UNCOMPARED = ()
    FOUND_LATER: ClassVar = (*ModelSpec.UNCOMPARED, "model", "people")
    """These are known only once the model is fitted, or the saved one is read."""

    mode: str = "bulk"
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
    strength: float = 1.0
    auto_scale: bool = False
    """Whether each picture has its own scale. `scale` is then the largest."""

    def describe_conflict(self, earlier: Self, ignoring: Collection[str] = ()) -> str:
        was, now = ("auto" if spec.auto_scale else spec.scale for spec in (earlier, self))
        if was != now:
            return f"was made at scale {was}, and this job is at scale {now}"
        if earlier.bank == self.bank == READY and earlier.model != self.model:
            return "was made by an earlier ready model. This version's ready model is newer"
        return super().describe_conflict(earlier, ignoring)

    @property
    def is_scored(self) -> bool:
        return self.mode != "bulk"

    @property
    def degrading(self) -> Degradation | None:
        """The degradation that reduces the input of a scored run."""
        if not (name := self.applied_degradation):
            return None
        narrow = name == "mixed" and self.applied_revision < 2
        return Degradation(name, self.scale, self.seed, narrow=narrow)
