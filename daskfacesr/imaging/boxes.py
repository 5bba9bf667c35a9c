"""Cut a face out of a photo by its box, and blend it back in.

A box starts (x, y, width, height), in pixels of the upright photo, whose top left corner is
(0, 0). A detection is a box, its confidence, and then the numbers in `LANDMARK_COLUMNS`.
"""

from collections.abc import Sequence
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array, Faces, Region, Size, split_rows
from daskfacesr.imaging.color import as_rgb, over_white
from daskfacesr.imaging.resample import Separable, Taps, keys_taps, to_uint8
from daskfacesr.limits import SMALLEST_FOUND_FACE, WIDTH_OF_LARGE_FACE

Box = Sequence[float] | Array

HEAD = 1.6
"""The side of the square that holds the whole head, over the longer side of its box."""
LANDMARK_COLUMNS = {
    f"{point}_{axis}": "float32"
    for point in ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")
    for axis in "xy"
}
"""Left and right are as seen when the face is upright."""
AUTO_SCALES, _MOST_AUTO_PIXELS = (4, 2, 1), 16_000_000
_LEAST_MARGIN = 8
_SAME_FACE_OVERLAP, _SAME_FACE_COVER = 0.35, 0.75
_BAND_PIXELS = 1 << 20


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> Region:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def enlarged(self, scale: int) -> "Window":
        return Window(*(scale * number for number in self))


def window(box: Box, photo: Size) -> Window:
    """Return the square round a face with its margin, as far as it lies inside the photo."""
    x, y, width, height = map(float, box[:4])
    if not (0 < width < np.inf and 0 < height < np.inf):
        raise BadImage(f"its box is {width:g}x{height:g}; give a width and a height above 0")
    if not (-width < x < photo.width and -height < y < photo.height):
        raise BadImage(
            f"its box at ({x:g}, {y:g}) lies outside the {photo} photo; "
            "give boxes in pixels of the upright photo"
        )
    side = max(width, height)
    reach = max(HEAD * side / 2, side / 2 + _LEAST_MARGIN)
    top, left = max(0, floor(y + height / 2 - reach)), max(0, floor(x + width / 2 - reach))
    bottom = min(photo.height, ceil(y + height / 2 + reach))
    right = min(photo.width, ceil(x + width / 2 + reach))
    return Window(top, left, bottom - top, right - left)


def is_large(box: Box, scale: int) -> bool:
    """Say whether a face is wide enough to be reduced by `scale`, to learn from or to score."""
    return bool(box[2] >= max(WIDTH_OF_LARGE_FACE, SMALLEST_FOUND_FACE * scale))


def auto_scale(size: Size) -> int:
    """Return the largest of 4, 2 and 1 that keeps a picture within 16 megapixels, or else 1."""
    return next((s for s in AUTO_SCALES if size.enlarged(s).pixels <= _MOST_AUTO_PIXELS), 1)


def turn_points(points: Array, size: Size, turns: int) -> Array:
    """Return where points, (..., 2), of an image of `size` lie in `np.rot90(image, turns)`."""
    for width in (size.width, size.height, size.width)[: turns % 4]:
        points = np.stack([points[..., 1], width - points[..., 0]], axis=-1)
    return points


def turn_boxes(boxes: Array, size: Size, turns: int) -> Array:
    """Return where boxes, (N, 4), of an image of `size` lie in `np.rot90(image, turns)`."""
    ends = turn_points(np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), size, turns)
    return np.hstack([ends.min(axis=0), np.ptp(ends, axis=0)])


def count_turns(landmarks: Array) -> Array:
    """Return the turns of `np.rot90` that bring each face upright, or 0 if that is unknown."""
    right, down = np.nan_to_num(landmarks[:, 3:].sum(axis=1) - landmarks[:, :2].sum(axis=1)).T
    return np.rint(np.arctan2(-right, down) / (np.pi / 2)).astype(int) % 4


def frame_head(image: Faces, window: Window, box: Box, size: Size) -> Faces:
    """Return an (H, W, 3) frame of the head, centred on its box.

    `image` shows `window` at any scale. Beyond the photo, its edge pixels are repeated.
    """
    x, y, width, height = map(float, box[:4])
    # The head spans the frame's longer side, unless the shorter would then cut into the box.
    step = max(HEAD * max(width, height) / max(size), height / size.height, width / size.width)
    zoom = image.shape[1] / window.width

    def sample(centre: float, count: int, length: int) -> Taps:
        positions = centre + (np.arange(count) + 0.5 - count / 2) * step
        return keys_taps(positions * zoom - 0.5, length, max(1.0, step * zoom))

    centre = y + height / 2 - window.top, x + width / 2 - window.left
    resample = Separable(*map(sample, centre, size, image.shape))
    return as_rgb(resample.faces(over_white(image)[None]))[0]


def shared_area(box: Box, others: Array) -> Array:
    corner, sides = np.asarray(box[:2]), np.asarray(box[2:4])
    ends = np.minimum(corner + sides, others[:, :2] + others[:, 2:4])
    return (ends - np.maximum(corner, others[:, :2])).clip(0).prod(axis=1)


def overlap(box: Box, others: Array) -> Array:
    """Return the intersection over union of a box with each of the others."""
    shared = shared_area(box, others)
    return shared / (box[2] * box[3] + others[:, 2] * others[:, 3] - shared)


def drop_duplicates(detections: Array) -> Array:
    """Keep the most confident detection of each face. A box within another is no new face."""
    rest = detections[np.argsort(-detections[:, 4], kind="stable")]
    kept = []
    while len(rest):
        best, rest = rest[0], rest[1:]
        kept.append(best)
        area, areas = best[2] * best[3], rest[:, 2] * rest[:, 3]
        # A speck that is taken for a face must not hide the whole face round it.
        inner = np.where(areas < 4 * area, np.minimum(area, areas), areas)
        is_apart = shared_area(best, rest) <= _SAME_FACE_COVER * inner
        rest = rest[is_apart & (overlap(best, rest) <= _SAME_FACE_OVERLAP)]
    return np.array(kept).reshape(-1, detections.shape[1])


def sort_in_reading_order(boxes: Array) -> Array:
    """Sort line by line, left to right. A line is the faces that start beside its highest one."""
    rest = boxes[np.lexsort((boxes[:, 0], boxes[:, 1]))]
    lines = [rest[:0]]
    while len(rest):
        count = max(1, int(np.searchsorted(rest[:, 1], rest[0, 1] + rest[0, 3])))
        line, rest = rest[:count], rest[count:]
        lines.append(line[np.argsort(line[:, 0], kind="stable")])
    return np.concatenate(lines)


def paste_face(photo: Faces, face: Faces, window: Window, box: Box, scale: int) -> None:
    """Lay `face` over `photo` in place: fully inside its box, and fading out round it.

    `photo` is enlarged by `scale`, and `face` shows `window` of it. `window` and `box` are in
    pixels of the original photo. The photo keeps its own transparency. Where two windows overlap,
    both show the same scene, so the earlier one simply fades into the later.
    """
    x, y, width, height = map(float, box[:4])
    down = _fade(window.top, window.height, y, height, photo.shape[0] // scale, scale)
    across = _fade(window.left, window.width, x, width, photo.shape[1] // scale, scale)
    covered = _view_colours(photo[window.enlarged(scale).slices])
    for rows in split_rows(len(down), _BAND_PIXELS // len(across)):  # a face can fill the photo
        under = covered[rows]
        change = _view_colours(face[rows])[..., : under.shape[2]].astype(np.float32) - under
        under[...] = to_uint8(under + change * np.outer(down[rows], across)[..., None])


def _view_colours(image: Faces) -> Faces:
    """Return a view of the one or three channels that are not alpha."""
    return np.atleast_3d(image)[..., :3]


def _fade(start: int, length: int, box: float, side: float, photo: int, scale: int) -> Array:
    """Return the face's share along one axis: 1 in the box, 0 where the window cuts the photo.

    It falls over the outer half of the margin, and not at all towards the photo's own edge.
    """
    end = start + length
    places = start + (np.arange(length * scale, dtype=np.float32) + 0.5) / scale
    share = np.ones_like(places)
    if start > 0:
        share *= ((places - start) / max(1.0, (box - start) / 2)).clip(0, 1)
    if end < photo:
        share *= ((end - places) / max(1.0, (end - box - side) / 2)).clip(0, 1)
    return share * share * (3 - 2 * share)
