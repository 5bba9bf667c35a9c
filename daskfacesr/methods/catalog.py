"""The methods by name, and their parameters as users type them."""

from collections.abc import Mapping
from dataclasses import fields, replace
from inspect import isabstract

from daskfacesr.errors import Refused
from daskfacesr.methods.baker import Baker
from daskfacesr.methods.eigen import Eigen
from daskfacesr.methods.interpolation import Bicubic, Nedi, Spline
from daskfacesr.methods.liu import Liu
from daskfacesr.methods.lph import Lph
from daskfacesr.methods.method import Method
from daskfacesr.methods.net import Net
from daskfacesr.methods.outside import Outside
from daskfacesr.methods.portrait import Portrait
from daskfacesr.methods.position_patches import Lcr, Neighbor, Sparse
from daskfacesr.methods.residue import Residue, ResiduePaper
from daskfacesr.methods.svd import Svd, SvdPooled
from daskfacesr.methods.tlcr import Tlcr

_OURS: list[type[Method]] = [Residue, Net, Portrait]
_BY_PATCHES: list[type[Method]] = [ResiduePaper, Tlcr, Lcr, Neighbor, Sparse]
_OTHER_LEARNED: list[type[Method]] = [SvdPooled, Svd, Liu, Baker, Lph, Eigen]
_INTERPOLATIONS: list[type[Method]] = [Nedi, Spline, Bicubic]
METHODS = {each.name: each for each in _OURS + _BY_PATCHES + _OTHER_LEARNED + _INTERPOLATIONS}
ENTRY_POINTS = "daskfacesr.methods"
_unlisted: dict[str, type[Method]] = {Outside.name: Outside}
"""Methods that stores may name but `--help` does not, with any class passed in this process."""


def find_method(name: str) -> type[Method]:
    """Return the built-in method of this name, or else the one that a package offers."""
    if known := METHODS.get(name, _unlisted.get(name)):
        return known
    from importlib.metadata import entry_points  # reads every installed package's metadata

    offered = entry_points(group=ENTRY_POINTS)
    if name not in offered.names:
        names = ", ".join([*METHODS, *sorted(offered.names - METHODS.keys())])
        raise Refused(
            f"Unknown method {name!r}. Choose {names}; or install the package that provides it, "
            "on the workers too."
        )
    entry = offered[name]
    try:
        found = entry.load()
    except Exception as error:
        raise Refused(
            f"The method {name!r} could not be loaded from {entry.value}: {error!r}. "
            "Repair or reinstall its package."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Method)) or isabstract(found):
        raise Refused(
            f"The method {name!r} points to {entry.value}, which is no subclass of "
            "daskfacesr.Method with fit and bind. Correct its package's entry point."
        )
    if (own := getattr(found, "name", None)) != name:
        raise Refused(
            f"The method {name!r} points to {entry.value}, whose name is {own!r}. "
            "Give the class and its entry point the same name."
        )
    return found


def make_method(method: str | Method, parameters: Mapping[str, object]) -> Method:
    """Return a method by name, or a copy of one, with these parameters as values or as text."""
    if not isinstance(method, str | Method):
        raise Refused(f"The method is {method!r}. Give a name, or an instance of a Method.")
    base = find_method(method)() if isinstance(method, str) else method
    if not isinstance(getattr(base, "name", None), str):
        raise Refused(f"The method {type(base).__name__} has no name. Set `name` in its class.")
    if METHODS.get(base.name, type(base)) is not type(base):
        raise Refused(
            f"The method {type(base).__name__} is named {base.name!r}, as a built-in one is. "
            "Set another `name` in its class."
        )
    if base is method:
        _unlisted[base.name] = type(base)
    names = [spec.name for spec in fields(base)]
    for key in parameters:
        if key not in names:
            takes = ", ".join(names) or "none"
            raise Refused(f"{base.name} has no parameter {key!r}. It takes {takes}.")
    return replace(base, **parameters)
