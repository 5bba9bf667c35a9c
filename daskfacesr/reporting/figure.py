"""Read the pictures of chosen faces, and draw a paper's grid: input, each method, and truth."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import SCORES, ScoreInfo
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.color import over_white
from daskfacesr.imaging.resample import cover
from daskfacesr.reporting.results import BICUBIC, ResultGroup
from daskfacesr.reporting.tables import SIGNATURE, describe, to_line
from daskfacesr.store.store import NO_IMAGE

_PERCENTILES = 90, 70, 50, 30, 10
_MOST_FACES = 40
_WIDTH, _STEP, _LINE, _LETTER = 1.15, 1.2, 0.125, 0.065
"""In inches: a picture's width, a column's, a line's height and a letter's width."""
_STYLE: Any = {"font.size": 7, "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


class Thumbnail(NamedTuple):
    label: str
    pixels: Faces
    scores: Sequence[str] = ()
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
    if not len(rows):
        return {}
    results = {label: result for label, result in group.results.items() if result.ok.any()}
    restored = {label: result.read_images(rows) for label, result in results.items()}
    given = next(filter(None, (result.read_given(rows) for result in results.values())), None)
    found = {}
    for position, row in enumerate(rows.tolist()):
        images = {label: each[position] for label, each in restored.items()}
        small, truth = given[position] if given else (NO_IMAGE, NO_IMAGE)
        if given and group.spec.scale > 1 and BICUBIC not in images:
            size = max(Size(*image.shape[:2]) for image in images.values())
            images[BICUBIC] = cover(small[None], size)[0]
        own = [Thumbnail(key, images[key], _format_scores(group, key, row)) for key in images]
        strip = Thumbnail("input", small, is_input=True), *own, Thumbnail("truth", truth)
        found[row] = [each for each in strip if each.pixels.size]
    return found


def _format_scores(group: ResultGroup, label: str, row: int) -> list[str]:
    scores, said = group.scores.get(label, {}), []
    for name in group.compared or ("change", "consistency"):
        if name in scores and np.isfinite(value := scores[name][row]):
            info = SCORES.get(name, ScoreInfo(name, ".3g"))
            text = f"{value:.2f} dB" if name == "psnr" else f"{info.heading} {value:{info.format}}"
            said.append(text)
    return said


def draw_figure(groups: Sequence[ResultGroup], names: Sequence[str], format: str) -> bytes:
    """Return a PNG or PDF of the named faces, or else of five from the whole range of quality."""
    if len(names) > _MOST_FACES:
        raise Refused(f"--face names {len(names)} faces. A figure takes up to {_MOST_FACES}.")
    groups = [group for group in groups if group.faces]
    if not groups:
        raise Refused("No face was restored, so there is no figure. Write a page, for the reasons.")
    known = np.concatenate([group.lead.names[group.counted] for group in groups])
    if unknown := [name for name in names if name not in known]:
        raise Refused(
            f"--face '{unknown[0]}' is not a face that every method restored. Give a name as "
            f"metrics.csv has it, such as '{known[0]}'."
        )
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font draws a box for what it lacks
        # Places on a figure of one inch are in inches. The page is then fitted to the drawing.
        figure, top = Figure((1, 1), dpi=300), 0.0
        for group in groups:
            rows, rule = _choose_rows(group, names)
            if len(rows):
                top = _draw_grid(figure, top, group, rows, rule)
        creator = {"Creator" if format == "pdf" else "Software": SIGNATURE}
        page = figure.get_tightbbox().padded(_LINE / 2)
        figure.savefig(file := io.BytesIO(), format=format, metadata=creator, bbox_inches=page)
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


def _draw_grid(figure: Figure, top: float, group: ResultGroup, rows: Array, rule: str) -> float:
    """Draw one data set at one scale downwards from `top`, and return where the next can start."""
    found = read_thumbnails(group, rows)
    for index, row in enumerate(rows.tolist()):
        pictures = found[row]
        height = _WIDTH * min(1.5, max(len(at.pixels) / at.pixels.shape[1] for at in pictures))
        for column, picture in enumerate(pictures):
            box = column * _STEP, top - height, _WIDTH, height
            axes = figure.add_axes(box, xticks=[], yticks=[], frame_on=False)
            pixels = over_white(picture.pixels)
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
            axes.set_xlabel("\n".join(picture.scores), labelpad=2)
            axes.set_ylabel("" if column else _wrap(group.lead.names[row], lines=2), labelpad=2)
            axes.set_title("" if index else _wrap(picture.label, lines=4), size=7, pad=3)
        top -= height + _LINE * (0.5 + max(len(picture.scores) for picture in pictures))
    if not pictures[0].is_input:
        rule += " The input has moved or changed, or was an array, so it is not shown."
    note = textwrap.wrap(f"{rule} {describe(group)}", int(max(4, len(pictures)) * _STEP / _LETTER))
    figure.text(0, top, "\n".join(note), va="top", color="#555555")
    return top - _LINE * (len(note) + 5)  # leave room for four lines of labels


def _wrap(text: str, lines: int) -> str:
    """Wrap to a picture's width. A text that is too long keeps its start and its end."""
    text, letters = to_line(text), int(_WIDTH / _LETTER)
    if len(text) > (half := lines * letters // 2 - 1) * 2:
        text = f"{text[:half]}…{text[-half:]}"
    return textwrap.fill(text, letters)
