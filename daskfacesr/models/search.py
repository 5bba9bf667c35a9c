"""Searching a whole photo for faces, with a network that sees one upright tile at a time."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import ceil, floor, log
from typing import Any

import numpy as np
from PIL import Image

from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.boxes import Window, distinct, overlap, turn_boxes, turn_points
from daskfacesr.imaging.color import over_white
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.models.yunet import STRIDES, YuNet

_TILE = Size(512, 512)  # larger tiles fall out of the processor's cache
_NARROWEST = 8
_REDUCTION, _SHARED = 3, 32
"""Each level is a third of the one before. Neighbouring tiles have _SHARED pixels in common."""
_SMALLEST_LEVEL = 64
_FAINT, _SURE = 0.3, 0.8
"""A detection between these gets a second look, and then has the mean of its two confidences."""
_CELL, _FACE_IN_CELL = 96, 32
_TRACE, _SURELY_UPRIGHT = 0.12, 0.91
"""A face on its side or upside down leaves a detection between these."""
_TURN_CELL, _PIXELS_FOR_A_TRACE = 64, 400_000
"""Trying one trace in four turns for each so many pixels costs a small part of the search."""


def search(network: YuNet, photo: Faces, min_confidence: float) -> Array:
    """Return one detection of each face, whichever way up it lies, in no order."""
    photo = over_white(photo)
    faces, turns = _search_upright(network, photo, min_confidence, try_turns=True)
    for turn in turns:
        turned = np.rot90(photo, turn)
        more, _ = _search_upright(network, turned, min_confidence, try_turns=False)
        size = Size(*turned.shape[:2])
        more[:, :4] = turn_boxes(more[:, :4], size, -turn)
        more[:, 5:] = turn_points(more[:, 5:].reshape(-1, 5, 2), size, -turn).reshape(-1, 10)
        faces = np.concatenate([faces, more])
    return distinct(faces)


def _search_upright(
    network: YuNet, photo: Faces, min_confidence: float, try_turns: bool
) -> tuple[Array, set[int]]:
    """Return the upright faces, and the turns of `np.rot90` that would show more."""
    levels = [Image.fromarray(photo)]
    while max(levels[-1].size) >= _REDUCTION * _SMALLEST_LEVEL:
        levels.append(levels[-1].reduce(_REDUCTION))
    found = [
        _move(_first_look(network, np.asarray(level) if depth else photo), _REDUCTION**depth)
        for depth, level in enumerate(levels)
    ]
    traces = distinct(np.concatenate(found))
    faces = traces[traces[:, 4] >= min(_FAINT, min_confidence)]
    (doubtful,) = np.nonzero(faces[:, 4] < _SURE)
    for some in spans(len(doubtful), _TILE.reduced(_CELL).pixels):
        first = faces[doubtful[some]]
        second = _look_closely(network, levels, first, _CELL)
        second[:, 4] = (first[:, 4] + second[:, 4]) / 2
        faces[doubtful[some]] = second
    centres = faces[:, :2] + faces[:, 2:4] / 2
    reaches_in = (abs(centres * 2 - levels[0].size) < levels[0].size + faces[:, 2:4] / 2).all(1)
    faces = faces[reaches_in & (faces[:, 4] >= min_confidence) & (faces[:, 2] >= _NARROWEST)]
    return faces, _find_turns(network, levels, traces) if try_turns else set()


def _find_turns(network: YuNet, levels: Sequence[Image.Image], traces: Array) -> set[int]:
    """Return each turn in which one of the strongest traces is clearly a face."""
    count = min(2 + levels[0].width * levels[0].height // _PIXELS_FOR_A_TRACE, 16)
    upright = traces[:, 4] >= _SURELY_UPRIGHT
    # Beside an upright face, a faint trace is nearly always nothing.
    traces = traces[~upright & (traces[:, 4] >= _FAINT * upright.any())][:count]
    if not len(traces):
        return set()
    confidence = _look_closely(network, levels, traces, _TURN_CELL, turns=4)[:, 4].reshape(-1, 4)
    clear = confidence.max(axis=1) >= np.maximum(_SURE, confidence[:, 0] + 0.05)
    return set(confidence[clear].argmax(axis=1).tolist())


def _first_look(network: YuNet, level: Faces) -> Array:
    found, size = [], Size(*level.shape[:2])
    for tile in _split_into_tiles(size):
        start, sides = np.array([tile.left, tile.top]), np.array([tile.width, tile.height])
        boxes = network(level[tile.slices], _TRACE)
        boxes = boxes[boxes[:, 2] >= _NARROWEST - 1]
        # What a seam cuts yields to a whole view from another tile or level, or is looked at again.
        margin = boxes[:, 2:4] / 8
        cut = (boxes[:, :2] < margin) & (start > 0)
        cut |= (boxes[:, :2] + boxes[:, 2:4] > sides - margin) & (start + sides < size[::-1])
        boxes[cut.any(axis=1), 4] *= _SURE
        found.append(distinct(_move(boxes, 1, start)))
    return np.concatenate(found)


def _split_into_tiles(size: Size) -> Iterator[Window]:
    """Yield as few tiles as will cover `size`, about equal, and on the network's coarsest grid."""

    def cut(length: int, most: int) -> list[tuple[int, int]]:
        own = max(1, length - _SHARED)
        count = ceil(own / (most - _SHARED))
        step = STRIDES[-1] * ceil(own / count / STRIDES[-1])
        return [(start, min(step + _SHARED, length - start)) for start in range(0, own, step)]

    for (top, height), (left, width) in product(*map(cut, size, _TILE)):
        yield Window(top, left, height, width)


def _look_closely(
    network: YuNet, levels: Sequence[Image.Image], faces: Array, side: int, turns: int = 1
) -> Array:
    """Detect each face again, in a cell of one tile, at the size that the network sees best.

    That finds the faces that enlarging the whole photo would, for a fraction of the work. A face
    that is not seen again has a confidence of 0. With several `turns`, a face has a row for each,
    of which only the confidence holds.
    """
    judged = faces.repeat(turns, axis=0)
    columns = min(len(judged), _TILE.width // side) if turns == 1 else turns
    sheet = Image.new("RGB", (side * columns, side * ceil(len(judged) / columns)))
    steps = judged[:, 2:4].max(axis=1, keepdims=True) / _FACE_IN_CELL
    corners = judged[:, :2] + (judged[:, 2:4] - steps * side) / 2
    places = side * np.column_stack(np.divmod(np.arange(len(judged)), columns)[::-1])
    for first in range(0, len(judged), turns):
        cell = _cut_cell(levels, corners[first], steps[first, 0], side)
        for turn in range(turns):
            sheet.paste(cell.rotate(90 * turn), places[first + turn].tolist())
    seen = network(np.asarray(sheet), _FAINT)

    judged[:, 4] = 0
    in_sheet = np.hstack([(judged[:, :2] - corners) / steps + places, judged[:, 2:4] / steps])
    for face, box, corner, step, place in zip(
        judged, in_sheet, corners, steps[:, 0], places, strict=True
    ):
        if len(same := seen[overlap(box, seen) > 0.3]):
            face[:] = _move(same[same[:, 4].argmax()], step, corner - place * step)
    return judged


def _cut_cell(levels: Sequence[Image.Image], corner: Array, step: float, side: int) -> Image.Image:
    """Return the square from `corner` on, with `step` of the photo's pixels to each of its own."""
    depth = min(len(levels) - 1, max(0, floor(log(step, _REDUCTION))))
    (x, y), span = corner / _REDUCTION**depth, side * step / _REDUCTION**depth
    left, top = floor(x), floor(y)
    around = levels[depth].crop((left, top, ceil(x + span) + 1, ceil(y + span) + 1))
    square = x - left, y - top, x - left + span, y - top + span
    return around.resize((side, side), Image.Resampling.BICUBIC, square)


def _move(detections: Array, zoom: float, shift: Any = (0, 0)) -> Array:
    """Scale boxes and landmarks by `zoom`, and then add the point `shift`."""
    return detections * [*[zoom] * 4, 1, *[zoom] * 10] + [*shift, 0, 0, 0, *[*shift] * 5]
