"""Which faces the page shows, each as a strip of pictures: input, results and truth."""

import base64
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from daskfacesr.imaging.batches import evenly
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.encoders import encode
from daskfacesr.reporting.contests import Contest
from daskfacesr.reporting.ranking import BICUBIC
from daskfacesr.reporting.results import Given, Result

_OF_EACH_KIND, _DOUBTFUL, _ACROSS_SIZES = 3, 8, 6
_LONGEST_SIDE = 256


class Picture(NamedTuple):
    label: str
    url: str
    score: str


class Strip(NamedTuple):
    name: str
    facts: str
    pictures: list[Picture]


class Choice(NamedTuple):
    title: str
    rows: Array
    note: str = ""
    is_brief: bool = False
    """Shows the input and the best result only."""


def choices(contest: Contest, rising: Array) -> list[Choice]:
    """`rising` has the faces from worst to best."""
    lead = contest.lead
    middle = max(0, (len(rising) - _OF_EACH_KIND) // 2)
    chosen = [
        Choice("Best faces", rising[::-1][:_OF_EACH_KIND]),
        Choice("Typical faces", rising[middle : middle + _OF_EACH_KIND]),
        Choice("Worst faces", rising[:_OF_EACH_KIND]),
    ]
    if lead.has("confidence"):
        if not lead.spec.is_scored:
            by_width = rising[np.argsort(lead.column("width")[rising], kind="stable")]
            picked = by_width[evenly(len(by_width), _ACROSS_SIZES)]
            chosen = [Choice("Before and after", picked, "From the smallest face to the largest.")]
        note = "Look here for things that are not faces."
        least = _lowest(lead.column("confidence"), np.flatnonzero(lead.ok))
        chosen.append(Choice("Least confident detections", least, note, is_brief=True))
    if doubted := _doubted(contest):
        note = (
            "A typical bank face has an unlikeness of 1. Look here for images that are not faces, "
            "or are badly aligned."
        )
        least = _lowest(-doubted.scores["unlikeness"], rising)
        chosen.append(Choice("Least like the bank", least, note, is_brief=True))
    return [choice for choice in chosen if len(choice.rows)]


class Gallery:
    """The pictures of the chosen faces, read from each store in one pass."""

    def __init__(
        self, contest: Contest, chosen: list[Choice], score: Callable[[str, int], str]
    ) -> None:
        results = {label: found for label, found in contest.results.items() if found.ok.any()}
        self._lead, self._score = contest.lead, score
        rows = np.unique(np.concatenate([choice.rows for choice in chosen]))
        self._position = {row: position for position, row in enumerate(rows.tolist())}
        self._restored = {
            label: [_data_url(image) if image.size else "" for image in result.images(rows)]
            for label, result in results.items()
        }
        self._given = next(filter(None, (result.given(rows) for result in results.values())), None)
        places = filter(self._lead.has, ("width", "confidence", "kept"))
        self._facts = {name: self._lead.column(name) for name in places}
        if doubted := _doubted(contest):
            likeness = filter(doubted.scores.__contains__, ("unlikeness", "trust"))
            self._facts |= {name: doubted.scores[name] for name in likeness}

    @property
    def lacks_input(self) -> bool:
        return self._given is None

    def strip(self, row: int, is_brief: bool) -> Strip:
        position = self._position[row]
        urls = {label: found[position] for label, found in self._restored.items()}
        urls = dict(list(urls.items())[: 1 if is_brief else None])
        pictures = [Picture(label, url, self._score(label, row)) for label, url in urls.items()]
        if self._given:
            given = self._given[position]
            pictures.insert(0, Picture("input", _data_url(given.small), ""))
            if not is_brief:
                pictures += self._references(given, row)
        shown = [picture for picture in pictures if picture.url]
        return Strip(str(self._lead.names[row]), self._said_of(row), shown)

    def _references(self, given: Given, row: int) -> list[Picture]:
        pictures = []
        if BICUBIC not in self._restored:
            url = _data_url(given.small, self._lead.spec.scale)
            pictures.append(Picture(BICUBIC, url, self._score(BICUBIC, row)))
        if given.truth is not None:
            pictures.append(Picture("truth", _data_url(given.truth), ""))
        return pictures

    def _said_of(self, row: int) -> str:
        facts = {name: values[row] for name, values in self._facts.items()}
        kept = ["large already, so kept as it is"] if facts.pop("kept", 0) else []
        wide = [f"{facts.pop('width'):.0f} px wide"] if "width" in facts else []
        numbers = [f"{name} {value:.2f}" for name, value in facts.items() if not np.isnan(value)]
        return ", ".join([*wide, *numbers, *kept])


def _doubted(contest: Contest) -> Result | None:
    """A result that knows how like its bank each face is, and if possible how far it trusted it."""
    results = contest.results.values()
    banked = [result for result in results if result.bank and "unlikeness" in result.scores]
    return max(banked, key=lambda result: "trust" in result.scores, default=None)


def _lowest(values: Array, rows: Array) -> Array:
    return rows[np.argsort(values[rows], kind="stable")[:_DOUBTFUL]]


def _data_url(face: Faces, enlarged: int = 1) -> str:
    image = Image.fromarray(face)
    scale = min(enlarged, _LONGEST_SIDE / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    # JPEG would smear an input's few pixels.
    encoding = "png" if max(image.size) <= 64 or image.has_transparency_data else "jpeg"
    content = base64.b64encode(encode(np.asarray(image), encoding)).decode()
    return f"data:image/{encoding};base64,{content}"
