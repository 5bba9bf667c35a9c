"""How restored faces are scored against their truth."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.identity import load_embedding
from daskfacesr.evaluate.metrics import psnr, ssim
from daskfacesr.imaging.arrays import Array, Faces, hash_bytes
from daskfacesr.imaging.boxes import LANDMARK_COLUMNS
from daskfacesr.imaging.color import drop_alpha, luminance

Score = Callable[[Faces, Faces], Array]
"""A function that gives a number for each of a batch of restored faces and their truths."""


class ScoreInfo(NamedTuple):
    """How tables show a score, and how `--score` makes it."""

    heading: str
    format: str = ".4g"
    better: str = ""
    """`higher` or `lower`, or empty if that is not known."""
    meaning: str = ""
    load: Callable[[str | None], Score] | None = None
    """Called on the driver, with the file that the user named, if any."""


def _load_lpips(vgg: str | None) -> Score:
    try:
        from daskfacesr.evaluate.lpips import LpipsScore

        return LpipsScore(vgg)
    except ImportError as error:
        raise Refused(f"LPIPS needs {error.name}. Run pip install '.[lpips]'.") from error


SCORES = {
    "psnr": ScoreInfo("PSNR dB", ".3f", "higher"),
    "ssim": ScoreInfo("SSIM", ".4f", "higher"),
    "identity": ScoreInfo(
        "identity", ".4f", "lower", "Identity is the cosine distance under the given embedding."
    ),
    "lpips_vgg": ScoreInfo(
        "LPIPS", ".4f", "lower", "LPIPS is with VGG16, on whole faces in RGB.", _load_lpips
    ),
}
"""The built-in scores, by column."""

CONVENTIONS = {
    "luminance": "8-bit full-range luminance",
    "matlab-y": "MATLAB's studio-range Y",
    "rgb": "RGB",
}
"""Each convention's name, and how a table describes it."""

_STUDIO_WEIGHTS = np.array([65.481, 128.553, 24.966], np.float32) / 255
_COLUMNS = """
    name subject status images pixels receipts face channel image_height image_width image_channels
    photo photo_width photo_height x y width height confidence crop_x crop_y crop_scale source_crc
    small_crc kept change detail consistency unlikeness trust file file_name problem method data
    scale bank degradation convention border faces people missing faces_per_second gain gain_low
    gain_high higher_is_better lower_is_better
"""
"""The other columns of stores, exports and tables. A test fails if one is missing here."""


@dataclass(frozen=True)
class Scoring:
    """PSNR and SSIM in one convention, and any further scores. Call it on a batch."""

    convention: str = "luminance"
    border: int = 0
    """Pixels at each edge that PSNR and SSIM leave out. The other scores see whole faces."""
    identity: bytes | None = field(default=None, repr=False)
    """A face embedding, as the contents of an ONNX file."""
    extra: Mapping[str, Score] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.convention not in CONVENTIONS:
            known = ", ".join(CONVENTIONS)
            raise Refused(f"--convention '{self.convention}' is unknown. Choose {known}.")
        if not isinstance(self.border, Integral) or self.border < 0:
            raise Refused(f"--border is {self.border!r}. Give a whole number of pixels, 0 or more.")
        if self.identity is not None:
            low, high = load_embedding(self.identity).range
            log.info("The face embedding is given pixels from %d to %d.", low, high)

    @classmethod
    def of(
        cls,
        convention: str | None = None,
        border: int | None = None,
        identity: bytes | None = None,
        extra: Mapping[str, Score] | None = None,
        named: str | Sequence[str] | None = None,
    ) -> "Scoring":
        """Build from a user's options, where None takes the default.

        `extra` has the user's own functions, and `named` built-in scores as `NAME` or `NAME=FILE`.
        """
        if not isinstance(extra := extra or {}, Mapping):
            raise Refused("Give scores as a dictionary, such as {'mae': function}.")
        for name, function in extra.items():
            _require_usable(name, function, extra)
        loaded = dict(map(_load_score, [named] if isinstance(named, str) else named or ()))
        return cls(convention or cls.convention, border or 0, identity, {**loaded, **extra})

    @property
    def names(self) -> tuple[str, ...]:
        return ("psnr", "ssim", *(["identity"] if self.identity else []), *self.extra)

    def settings(self) -> dict[str, Any]:
        """Return what a rerun must match, as plain values."""
        version = getattr(self.extra.get("lpips_vgg"), "version", None)
        extra = (f"{name}={version}" if name == "lpips_vgg" else name for name in self.extra)
        rules = {"convention": self.convention, "border": int(self.border), "extra": sorted(extra)}
        return rules | {"identity": hash_bytes(self.identity) if self.identity else None}

    def __call__(self, restored: Faces, truth: Faces) -> dict[str, Array]:
        """Return every score of one batch of equal-sized faces. Transparency is not scored."""
        opaque, planes = (drop_alpha(restored), drop_alpha(truth)), _PLANES[self.convention]
        inner = slice(self.border, -self.border or None)
        first, second = (faces[:, inner, inner] for faces in opaque)
        scores = {"psnr": psnr(first, second, planes), "ssim": ssim(first, second, planes)}
        if self.identity:
            scores["identity"] = load_embedding(self.identity).distance(*opaque)
        for name, function in self.extra.items():
            scores[name] = _call_score(name, function, restored, truth)
        return scores


def _to_studio_y(faces: Faces) -> Array:
    """Return BT.601's Y from 16 to 235, unrounded. Grey counts as equal red, green and blue."""
    return 16 + (faces @ _STUDIO_WEIGHTS if faces.ndim == 4 else faces * np.float32(219 / 255))


def _to_channels(faces: Faces) -> Array:
    return np.moveaxis(faces, 3, 1).copy() if faces.ndim == 4 else faces[:, None]


_PLANES = {"luminance": luminance, "matlab-y": _to_studio_y, "rgb": _to_channels}


def _load_score(option: object) -> tuple[str, Score]:
    name, _, file = str(option).partition("=")
    offered = {column.replace("_", "-"): info.load for column, info in SCORES.items() if info.load}
    if not (load := offered.get(name.replace("_", "-"))):
        raise Refused(f"--score '{name}' is unknown. Choose {', '.join(offered)}.")
    return name.replace("-", "_"), load(os.path.expanduser(file) or None)


def _require_usable(name: object, function: object, names: Iterable[object]) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)):
        raise Refused(
            f"{name!r} cannot name a score's column. Start with a letter, and use up to 64 "
            "letters, digits and underscores."
        )
    # Columns are folders, and some file systems ignore case.
    ends = "", "_gain", "_gain_low", "_gain_high"
    taken = [f"{score}{end}".lower() for score in (*SCORES, *names) for end in ends]
    is_column = name.lower() in (*_COLUMNS.split(), *LANDMARK_COLUMNS)
    if is_column or taken.count(name.lower()) > 1 or name.lower().endswith("_bicubic"):
        raise Refused(f"A result uses the name '{name}' itself. Call the score 'my_{name}_score'.")
    if not callable(function):
        raise Refused(f"The score '{name}' is {function!r}. Give a function of (restored, truth).")


def _call_score(name: str, function: Score, restored: Faces, truth: Faces) -> Array:
    # Copies, because these pixels have yet to be stored.
    returned = function(restored.copy(), truth.copy())
    values = np.asarray(returned)
    if values.shape != (len(restored),) or values.dtype.kind not in "biuf":
        raise Refused(
            f"The score '{name}' returned {values.dtype} of shape {values.shape} for faces of "
            f"shape {restored.shape}. Return one number for each face: shape ({len(restored)},)."
        )
    return values.astype(np.float32)
