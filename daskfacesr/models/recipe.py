"""The settings that a model is fitted with."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method

DEFAULTS: dict[str, Any] = {"method": "residue", "scale": 4, "degradation": "mixed", "seed": 0}


@dataclass(frozen=True)
class Recipe:
    """A method, and the degradation that makes the small faces which it learns from."""

    method: Method
    degradation: Degradation
    earlier_revision: int | None = None
    """The revision of the method that fitted a stored model, if it is not the installed one."""

    @classmethod
    def of(
        cls,
        method: str | Method | None = None,
        parameters: Mapping[str, object] | None = None,
        scale: int | None = None,
        degradation: str | None = None,
        seed: int | None = None,
    ) -> "Recipe":
        """Make a recipe from a user's options, where None takes the default."""
        asked = {"method": method, "scale": scale, "degradation": degradation, "seed": seed}
        given: dict[str, Any] = DEFAULTS | {
            key: value for key, value in asked.items() if value is not None
        }
        chosen = make_method(given["method"], parameters or {})
        if given["scale"] == 1 and chosen.learns and not chosen.any_size:
            raise Refused(
                f"The scale is 1, and {chosen.name} can only enlarge. Choose 2, 3, 4 or 8, or use "
                "the ready model, which restores an image at its own size too."
            )
        return cls(chosen, Degradation(given["degradation"], given["scale"], given["seed"]))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Recipe":
        """Read stored settings. A parameter that they lack takes its default."""
        name, revision = settings["method"], settings.get("revision", 1)
        if revision > (installed := make_method(name, {}).revision):
            raise Refused(
                f"This was made by revision {revision} of {name}, and revision {installed} is "
                "installed. Upgrade the package that provides it."
            )
        kind = settings["degradation"]
        narrow = kind == "mixed" and settings.get("degradation_revision", 1) < 2
        degradation = Degradation(kind, settings["scale"], settings["seed"], narrow=narrow)
        method = make_method(name, settings.get("parameters", {}))
        return cls(method, degradation, revision if revision < installed else None)

    @property
    def scale(self) -> int:
        return self.degradation.scale

    @property
    def revision(self) -> int:
        return self.earlier_revision or self.method.revision

    def settings(self) -> dict[str, Any]:
        """Return plain values to store. The method is a name to look up, never code to import."""
        return {
            "method": self.method.name,
            "revision": self.revision,
            "parameters": asdict(self.method),
            "scale": self.scale,
            "degradation": self.degradation.name,
            "degradation_revision": self.degradation.revision,
            "seed": self.degradation.seed,
        }
