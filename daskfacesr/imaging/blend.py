"""Blend a restored face into the enlarged photo that it was cut from."""

import numpy as np

from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.boxes import Box, Window
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Array, Faces

_BAND_PIXELS = 1 << 20


def paste_face(photo: Faces, face: Faces, window: Window, box: Box, scale: int) -> None:
    """Lay `face` over `photo` in place: fully inside its box, and fading out round it.

    `photo` is enlarged by `scale`, and `face` shows `window` of it. `window` and `box` are in
    pixels of the original photo. The photo keeps its own transparency. Where two windows overlap,
    both show the same scene, so the earlier one simply fades into the later.
    """
    x, y, width, height = map(float, box[:4])
    down = _fade(window.top, window.height, y, height, photo.shape[0] // scale, scale)
    across = _fade(window.left, window.width, x, width, photo.shape[1] // scale, scale)
    covered = _colours(photo[window.enlarged(scale).slices])
    for rows in split_rows(len(down), _BAND_PIXELS // len(across)):  # a face can fill the photo
        under = covered[rows]
        change = _colours(face[rows])[..., : under.shape[2]].astype(np.float32) - under
        under[...] = to_uint8(under + change * np.outer(down[rows], across)[..., None])


def _colours(image: Faces) -> Faces:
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
