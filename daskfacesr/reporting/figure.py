"""The pictures of chosen faces, and a paper's grid of them: input, each method, and truth."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure

from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import SCORES, ScoreInfo
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.color import over_white
from daskfacesr.imaging.resample import cover
from daskfacesr.reporting.results import BICUBIC, ResultGroup
from daskfacesr.reporting.tables import SIGNATURE, describe, to_line

_PERCENTILES = 90, 70, 50, 30, 10
_MOST_FACES = 40
_CELL, _LINE, _LETTER = 1.2, 0.125, 0.065
"""In inches: a picture's width, a line's height and a letter's width."""
_STYLE: Any = {"font.size": 7, "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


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


def draw_figure(groups: Sequence[ResultGroup], names: Sequence[str], format: str) -> bytes:
    """Return a PNG or PDF of the named faces, or else of five from the whole range of quality."""
    if len(names) > _MOST_FACES:
        raise Refused(f"--face names {len(names)} faces. A figure takes up to {_MOST_FACES}.")
    known = np.concatenate([group.lead.names[group.counted] for group in groups])
    if not len(known):
        raise Refused("No face was restored, so there is no figure. Write a page, for the reasons.")
    if unknown := [name for name in names if name not in known]:
        raise Refused(
            f"--face '{unknown[0]}' is not a face that every method restored. Give a name as "
            f"metrics.csv has it, such as '{known[0]}'."
        )
    panels = [_Panel(group, *_choose_rows(group, names)) for group in groups if group.faces]
    panels = [panel for panel in panels if panel.rows]
    heights = [panel.height for panel in panels]
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font draws a box for what it lacks
        figure = Figure((max(panel.width for panel in panels), sum(heights)), dpi=300)
        parts = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)
        for panel, part in zip(panels, parts.flat, strict=True):
            panel.draw(part, figure.get_figwidth())
        creator = {"Creator" if format == "pdf" else "Software": SIGNATURE}
        figure.savefig(file := io.BytesIO(), format=format, metadata=creator)
    return file.getvalue()


def _choose_rows(group: ResultGroup, names: Sequence[str]) -> tuple[Array, str]:
    """Return the rows to show, and the rule that chose them."""
    if names:
        rows = [np.flatnonzero((group.lead.names == name) & group.counted) for name in names]
        return np.concatenate(rows), "The faces were chosen by name."
    measure, rising = order_faces(group)
    rising = rising if len(rising) else np.flatnonzero(group.counted)
    places = dict.fromkeys(len(rising) * percentile // 100 for percentile in _PERCENTILES)
    measure = "the methods' mean gain in PSNR over bicubic" if measure == "gain" else measure
    rule = f"The faces are at the 90th, 70th, 50th, 30th and 10th percentile of {measure}."
    return rising[list(places)], rule


class _Panel:
    """The grid of one data set at one scale, with its sizes in inches."""

    def __init__(self, group: ResultGroup, rows: Array, rule: str) -> None:
        found = read_thumbnails(group, rows) if len(rows) else {}
        self.rows = [(str(group.lead.names[row]), found[row]) for row in rows.tolist()]
        pictures = [each for row in found.values() for each in row]
        if pictures and not any(each.is_input for each in pictures):
            rule += " The input has moved or changed, or was an array, so it is not shown."
        self.width = _CELL * max([4, *map(len, found.values())]) + 2.5 * _LINE
        self.note = textwrap.fill(f"{rule} {describe(group)}", int(self.width / _LETTER))
        self.above = _LINE * (
            0.5 + max((_wrap(p.label).count("\n") + 1 for p in pictures), default=0)
        )
        self.below = _LINE * (0.5 + max((len(each.scores) for each in pictures), default=0))
        shapes = [each.pixels.shape[0] / each.pixels.shape[1] for each in pictures]
        self.tall = 0.96 * _CELL * min(1.5, max(shapes, default=1))
        self.height = self.above + len(rows) * (self.tall + self.below)
        self.height += _LINE * (self.note.count("\n") + 2)

    def draw(self, figure: SubFigure, width: float) -> None:
        top, inches = self.height - self.above, np.array([width, self.height] * 2)
        for index, (name, pictures) in enumerate(self.rows):
            for column, picture in enumerate(pictures):
                box = 2.5 * _LINE + column * _CELL, top - self.tall, 0.96 * _CELL, self.tall
                axes = figure.add_axes(tuple(box / inches), xticks=[], yticks=[], frame_on=False)
                pixels = over_white(picture.pixels)
                axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
                axes.set_xlabel("\n".join(picture.scores), labelpad=2)
                axes.set_ylabel("" if column else _wrap(name, lines=2), labelpad=2)
                axes.set_title("" if index else _wrap(picture.label), size=7, pad=3)
            top -= self.tall + self.below
        figure.text(2.5 * _LINE / width, top / self.height, self.note, va="top", color="#555555")


def _wrap(text: str, lines: int = 4) -> str:
    """Wrap to a picture's width. A text that is too long keeps its start and its end."""
    text, letters = to_line(text), int(0.96 * _CELL / _LETTER)
    if len(text) > (half := lines * letters // 2 - 1) * 2:
        text = f"{text[:half]}…{text[-half:]}"
    return textwrap.fill(text, letters)
