"""The methods by name, and their parameters as users type them."""

from collections.abc import Mapping
from dataclasses import fields

from daskfacesr.errors import Refused
from daskfacesr.methods.bicubic import Bicubic
from daskfacesr.methods.eigen import Eigen
from daskfacesr.methods.lcr import Lcr
from daskfacesr.methods.lph import Lph
from daskfacesr.methods.method import Method
from daskfacesr.methods.nedi import Nedi
from daskfacesr.methods.neighbor import Neighbor
from daskfacesr.methods.net import Net
from daskfacesr.methods.residue import Residue
from daskfacesr.methods.residue_paper import ResiduePaper
from daskfacesr.methods.sparse import Sparse
from daskfacesr.methods.spline import Spline
from daskfacesr.methods.svd import Svd
from daskfacesr.methods.svd_pooled import SvdPooled

_ALL: tuple[type[Method], ...] = (
    Residue,
    Net,
    ResiduePaper,
    Lcr,
    Neighbor,
    Sparse,
    SvdPooled,
    Svd,
    Lph,
    Eigen,
    Nedi,
    Spline,
    Bicubic,
)
METHODS = {method.name: method for method in _ALL}


def make_method(name: str, parameters: Mapping[str, object]) -> Method:
    """Values may be numbers or their text."""
    if name not in METHODS:
        raise Refused(f"Unknown method {name!r}. Choose {', '.join(METHODS)}.")
    kinds = {spec.name: type(spec.default) for spec in fields(METHODS[name])}
    values: dict[str, float] = {}
    for key, given in parameters.items():
        if key not in kinds:
            takes = ", ".join(kinds) or "none; leave out --set"
            raise Refused(f"{name} has no parameter {key!r}. It takes {takes}.")
        wanted = "a whole number" if kinds[key] is int else "a number"
        problem = Refused(f"{name}'s parameter {key} is {given!r}. Give {wanted}.")
        try:
            number = float(str(given))
        except ValueError:
            raise problem from None
        if kinds[key] is int and not number.is_integer():
            raise problem
        values[key] = int(number) if kinds[key] is int else number
    return METHODS[name](**values)
