"""The pictures of chosen faces, for the page and the figure: input, each result, and truth."""

from typing import NamedTuple

import numpy as np

from daskfacesr.evaluate.scores import SCORES, ScoreInfo
from daskfacesr.imaging.resample import cover
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.reporting.ranking import BICUBIC, ResultGroup


class Thumbnail(NamedTuple):
    label: str
    pixels: Faces
    scores: list[str]
    is_input: bool = False


def order_faces(group: ResultGroup) -> tuple[str, Array]:
    """Return what the group's faces are judged by, and their rows from its least to its most.

    With a truth, that is the mean gain in PSNR over bicubic: PSNR itself favours smooth faces.
    """
    if group.compared:
        scores = [group.scores[row.label]["psnr"] for row in group.rows if row.faces]
        name, values = "gain", np.mean(scores, axis=0) - group.scores[BICUBIC]["psnr"]
    else:
        name = "change" if "change" in group.lead.scores else "consistency"
        values = group.lead.scores[name]
    rows = np.flatnonzero(group.counted & np.isfinite(values))
    return name, rows[np.argsort(values[rows], kind="stable")]


def read_thumbnails(group: ResultGroup, rows: Array) -> dict[int, list[Thumbnail]]:
    """Return the pictures of each row. They lack the input and truth if those have moved."""
    rows = np.unique(rows)
    results = {label: result for label, result in group.results.items() if result.ok.any()}
    restored = {label: result.images(rows) for label, result in results.items()}
    given = next(filter(None, (result.given(rows) for result in results.values())), None)
    found = {}
    for position, row in enumerate(rows.tolist()):
        images = {label: each[position] for label, each in restored.items()}
        first, last = [], []
        if given:
            small, truth = given[position]
            first = [Thumbnail("input", small, [], is_input=True)]
            last = [] if truth is None else [Thumbnail("truth", truth, [])]
            if group.spec.scale > 1 and BICUBIC not in images:
                size = max(Size(*image.shape[:2]) for image in images.values())
                images[BICUBIC] = cover(small[None], size)[0]
        own = [
            Thumbnail(label, at, _format_scores(group, label, row)) for label, at in images.items()
        ]
        found[row] = [each for each in (*first, *own, *last) if each.pixels.size]
    return found


def _format_scores(group: ResultGroup, label: str, row: int) -> list[str]:
    scores, said = group.scores.get(label, {}), []
    for name in group.compared or ("change", "consistency"):
        if name in scores and np.isfinite(value := scores[name][row]):
            info = SCORES.get(name, ScoreInfo(name, ".3g"))
            said.append(
                f"{value:.2f} dB" if name == "psnr" else f"{info.heading} {value:{info.format}}"
            )
    return said
