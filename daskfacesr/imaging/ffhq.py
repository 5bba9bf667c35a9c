"""Running a face restorer on the square that it was trained on, and putting its result back.

That square is the one of the FFHQ data set. Points are complex numbers, x + iy from the top left
corner of an image, so that a similarity transform is `zoom * point + shift`.
"""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np
from PIL import Image

from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Array, Faces, Size

_POINTS = (193 + 239.9j, 318.9 + 240.2j, 256.6 + 314j, 201.3 + 371.4j, 313.1 + 371.2j)
TEMPLATE = (np.array(_POINTS) + 0.5 + 0.5j) / 512
"""The eyes, the nose and the corners of the mouth in a square of side 1. These are the points of
facexlib and FaceFusion, which count from the centre of the first pixel of 512."""
_FEATHER = 0.1
"""The result fades out over this share of the square's side."""


def restore_on_template(
    restore: Callable[[Faces], Faces], side: int, face: Faces, landmarks: Array, scale: int
) -> Faces:
    """Enlarge one RGB image by `scale`, with its face replaced by what `restore` makes of it.

    `restore` takes and returns one square of `side` pixels. `landmarks` is (5, 2). If it is NaN,
    the image is taken to be that square already, at some size.
    """
    size, square = Size(*face.shape[:2]), Size(side, side)
    large = size.enlarged(scale)
    result = np.array(Image.fromarray(face).resize(large[::-1], Image.Resampling.BICUBIC))
    if np.isnan(landmarks).any():
        is_reduced, mask = max(size) > side, np.ones((1, 1), np.float32)
        cut_out, put_back = partial(_resize, size=square), partial(_resize, size=large)
    else:
        zoom, shift = np.polyfit(side * TEMPLATE, landmarks @ [1, 1j], 1)
        is_reduced = abs(zoom) > 1
        source = 1 if is_reduced else scale
        cut_out = partial(_warp, zoom=zoom * source, shift=shift * source, size=square)
        put_back = partial(_warp, zoom=1 / (zoom * scale), shift=-shift / zoom, size=large)
        fade = (np.minimum(np.arange(side), np.arange(side)[::-1]) / (_FEATHER * side)).clip(0, 1)
        mask = put_back(np.outer(*[fade * fade * (3 - 2 * fade)] * 2))

    planes = (face if is_reduced else result).transpose(2, 0, 1)
    given = to_uint8(np.dstack([cut_out(plane) for plane in planes]))
    restored = restore(given).astype(np.float32)
    for channel, plane in enumerate(result.transpose(2, 0, 1)):
        if is_reduced:  # the face keeps the detail that is too fine for the square
            change = put_back(restored[..., channel] - given[..., channel])
        else:
            change = put_back(restored[..., channel]) - plane
        plane[:] = to_uint8(plane + change * mask)
    return result


def _resize(plane: Array, size: Size) -> Array:
    image = Image.fromarray(plane.astype(np.float32, copy=False))
    return np.asarray(image.resize(size[::-1], Image.Resampling.LANCZOS))


def _warp(plane: Array, zoom: complex, shift: complex, size: Size) -> Array:
    """Return the plane of `size` whose point p shows `zoom * p + shift`. Edges are repeated."""
    corners = zoom * np.array([0, size.width, 1j * size.height, complex(*size[::-1])]) + shift
    columns, rows = (
        np.arange(int(axis.min()) - 4, int(axis.max()) + 5) for axis in (corners.real, corners.imag)
    )
    plane = plane.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    # Pillow's rotation neither smooths nor enlarges well, so both are left to `_resize`.
    finer, denser = max(1, int(1 / abs(zoom))), ceil(abs(zoom))
    image = Image.fromarray(_resize(plane, Size(*plane.shape).enlarged(finer)))
    zoom, shift = zoom * finer / denser, (shift - complex(columns[0], rows[0])) * finer
    matrix = zoom.real, -zoom.imag, shift.real, zoom.imag, zoom.real, shift.imag
    dense = size.enlarged(denser)[::-1]
    turned = image.transform(dense, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return _resize(np.asarray(turned), size)
