"""Warp a face onto a template: ours for a bank, or FFHQ's for a face restorer.

Points are (x, y) from the image's top left corner, so the first pixel's centre is (0.5, 0.5).
Halving an image then halves its coordinates, and one template serves every size. On FFHQ's square
they are complex numbers, x + iy, so that a similarity transform is `zoom * point + shift`.
"""

from collections.abc import Callable
from functools import cache, partial
from math import ceil

import numpy as np
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.resample import resize, to_uint8

POINT_NAMES = ("left_eye", "right_eye", "mouth")
TILT_SIDE = 48
_TILTS, _TILT_GRID = np.arange(-48, 49, 4), 24
_POINTS = (193 + 239.9j, 318.9 + 240.2j, 256.6 + 314j, 201.3 + 371.4j, 313.1 + 371.2j)
TEMPLATE = (np.array(_POINTS) + 0.5 + 0.5j) / 512
"""The eyes, the nose and the corners of the mouth in a square of side 1. These are the points of
facexlib and FaceFusion, which count from the centre of the first pixel of 512."""
_BICUBIC, _LANCZOS = Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
_FEATHER = 0.1
"""The result fades out over this share of the square's side."""


def template(size: Size, points: int) -> Array:
    """Return where landmarks go. At 100x120 that is (30, 42), (70, 42) and (50, 84)."""
    eye_distance = min(0.4 * size.width, size.height / 3)
    shape = np.array([(-0.5, -0.45), (0.5, -0.45), (0, 0.6)])[:points]
    return shape * eye_distance + (size.width / 2, size.height / 2)


def align(photo: Faces, landmarks: Array, size: Size) -> Faces:
    """Warp a photo onto the template: by a similarity for two points, affinely for three."""
    height, width = photo.shape[:2]
    if not ((landmarks >= 0) & (landmarks <= (width, height))).all():
        raise BadImage(f"its landmarks lie outside the {width}x{height} photo")
    found, wanted = _make_triangle(landmarks), _make_triangle(template(size, len(landmarks)))
    if np.linalg.det(found[1:] - found[0]) < 0:
        found = found[[1, 0, 2]]  # the mouth shows that "left" meant the person's left
    to_photo = np.linalg.solve(np.column_stack([wanted, np.ones(3)]), found).T
    longest, shortest = np.linalg.svd(to_photo[:, :2], compute_uv=False)
    if np.linalg.norm(found[1] - found[0]) < 1 or longest > 3 * shortest:
        raise BadImage("its landmarks do not have the shape of a face")

    if (shrink := int(shortest // 4)) > 1:
        photo, to_photo = np.asarray(Image.fromarray(photo).reduce(shrink)), to_photo / shrink
    return _warp(photo, to_photo, size, _BICUBIC, finer=1)


def measure_tilt(face: Faces) -> float:
    """Return the anticlockwise turn, in degrees, after which a face is most like its mirror image.

    `face` is a grey square of TILT_SIDE pixels, about centred on the face and filled by it.
    """
    fine, coarse, places, weights, shifts = _prepare_tilts()
    edges = fine @ face @ fine.T - coarse @ face @ coarse.T
    turned = edges.ravel()[places] * weights
    # Entry (i, j) compares columns i and j. Those with one sum mirror each other about one axis.
    columns = (turned.mT @ turned).reshape(len(_TILTS), -1)
    energy = columns[:, :: _TILT_GRID + 1].sum(axis=1) + 1
    symmetry = (columns @ shifts).max(axis=1) / energy
    return float(_TILTS[np.argmax(symmetry - abs(_TILTS) / 500)])  # upright wins a near tie


@cache
def _prepare_tilts() -> tuple[Array, ...]:
    """Return two blurs, the pixels of a grid at each tilt, their weights, and the mirror axes."""
    distances = np.subtract.outer(*[np.arange(TILT_SIDE)] * 2)
    blurs = (np.exp(-((distances / sigma) ** 2) / 2) for sigma in (1.2, 3.5))
    fine, coarse = (blur / blur.sum(axis=1, keepdims=True) for blur in blurs)
    line = np.linspace(-1, 1, _TILT_GRID)
    grid = line + 1j * line[:, None]
    points = (grid * np.exp(1j * np.radians(_TILTS))[:, None, None] + 1 + 1j) * TILT_SIDE / 2
    rows, columns = (axis.clip(0, TILT_SIDE - 1).astype(int) for axis in (points.imag, points.real))
    sums = np.add.outer(*[np.arange(_TILT_GRID)] * 2).reshape(-1, 1)
    shifts = (sums == _TILT_GRID - 1 + np.arange(-5, 6)).astype(float)
    return fine, coarse, rows * TILT_SIDE + columns, np.sqrt((1 - abs(grid) ** 2).clip(0)), shifts


def _make_triangle(points: Array) -> Array:
    """Give two eyes a third corner at a right angle, which makes the affine map a similarity."""
    if len(points) == 3:
        return points
    across = points[1] - points[0]
    return np.vstack([points, points[0] + (-across[1], across[0])])


def restore_on_template(
    restore: Callable[[Faces], Faces], side: int, face: Faces, landmarks: Array, scale: int
) -> Faces:
    """Enlarge one RGB image by `scale`, with its face replaced by what `restore` makes of it.

    `restore` takes and returns one square of `side` pixels. `landmarks` is (5, 2). If it is NaN,
    the image is taken to be that square already, at some size.
    """
    size, square = Size(*face.shape[:2]), Size(side, side)
    large = size.enlarged(scale)
    result = resize(face, large, _BICUBIC).copy()
    if np.isnan(landmarks).any():
        is_reduced, mask = max(size) > side, np.ones((1, 1), np.float32)
        cut_out, put_back = partial(resize, size=square), partial(resize, size=large)
    else:
        zoom, shift = np.polyfit(side * TEMPLATE, landmarks @ [1, 1j], 1)
        is_reduced = abs(zoom) > 1
        source = 1 if is_reduced else scale
        cut_out = partial(_turn, zoom=zoom * source, shift=shift * source, size=square)
        put_back = partial(_turn, zoom=1 / (zoom * scale), shift=-shift / zoom, size=large)
        fade = (np.minimum(np.arange(side), np.arange(side)[::-1]) / (_FEATHER * side)).clip(0, 1)
        mask = put_back(np.outer(*[fade * fade * (3 - 2 * fade)] * 2))

    planes = (face if is_reduced else result).transpose(2, 0, 1)
    given = to_uint8(np.dstack([cut_out(plane.astype(np.float32)) for plane in planes]))
    restored = restore(given).astype(np.float32)
    for channel, plane in enumerate(result.transpose(2, 0, 1)):
        if is_reduced:  # the face keeps the detail that is too fine for the square
            change = put_back(restored[..., channel] - given[..., channel])
        else:
            change = put_back(restored[..., channel]) - plane
        plane[:] = to_uint8(plane + change * mask)
    return result


def _turn(plane: Array, zoom: complex, shift: complex, size: Size) -> Array:
    """Return the float plane of `size` whose point p shows `zoom * p + shift`."""
    matrix = np.array([[zoom.real, -zoom.imag, shift.real], [zoom.imag, zoom.real, shift.imag]])
    return _warp(plane, matrix, size, _LANCZOS, finer=max(1, int(1 / abs(zoom))))


def _warp(image: Array, matrix: Array, size: Size, kernel: Image.Resampling, finer: int) -> Array:
    """Return the image of `size` whose point (x, y) shows `matrix @ (x, y, 1)`, edges repeated.

    Pillow's own warp neither smooths nor enlarges well. So `kernel` first makes the image `finer`
    times as large, and it is warped at no less than its own density and then filtered down.
    """
    corners = matrix @ [[0, size.width] * 2, [0, 0, size.height, size.height], [1] * 4]
    columns, rows = (np.arange(int(axis.min()) - 4, int(axis.max()) + 5) for axis in corners)
    region = image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    fine = Image.fromarray(resize(region, Size(len(rows), len(columns)).enlarged(finer), kernel))
    denser = ceil(np.linalg.norm(matrix[:, :2], 2) - 1e-6)
    matrix = finer * np.column_stack([matrix[:, :2] / denser, matrix[:, 2] - (columns[0], rows[0])])
    dense = size.enlarged(denser)[::-1]
    warped = fine.transform(dense, Image.Transform.AFFINE, matrix.ravel().tolist(), _BICUBIC)
    return resize(np.asarray(warped), size, kernel)
