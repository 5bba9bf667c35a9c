"""Warping a photo so that its eyes, or eyes and mouth, land on a template.

Points are (x, y) from the image's top left corner, so the first pixel's centre is (0.5, 0.5).
Halving an image then halves its coordinates, and one template serves every size.
"""

from functools import cache
from math import ceil

import numpy as np
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Array, Faces, Size

POINT_NAMES = ("left_eye", "right_eye", "mouth")
TILT_SIDE = 48
_TILTS, _TILT_GRID = np.arange(-48, 49, 4), 24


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
    found, wanted = _triangle(landmarks), _triangle(template(size, len(landmarks)))
    if np.linalg.det(found[1:] - found[0]) < 0:
        found = found[[1, 0, 2]]  # the mouth shows that "left" meant the person's left
    to_photo = np.linalg.solve(np.column_stack([wanted, np.ones(3)]), found).T
    longest, shortest = np.linalg.svd(to_photo[:, :2], compute_uv=False)
    if np.linalg.norm(found[1] - found[0]) < 1 or longest > 3 * shortest:
        raise BadImage("its landmarks do not have the shape of a face")

    image = Image.fromarray(photo)
    if (shrink := int(shortest // 4)) > 1:
        image, to_photo, longest = image.reduce(shrink), to_photo / shrink, longest / shrink
    # Sample at the photo's own density, then filter down: a direct warp would alias.
    density = ceil(longest - 1e-6)
    corners = to_photo @ np.array(
        [[0, size.width, 0, size.width], [0, 0, size.height, size.height], [1, 1, 1, 1]]
    )
    low, high = np.floor(corners.min(axis=1)) - 3, np.ceil(corners.max(axis=1)) + 3
    columns, rows = (np.arange(a, b, dtype=int) for a, b in zip(low, high, strict=True))
    # Clipped indices repeat the edge wherever the crop leaves the photo.
    region = np.asarray(image).take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    matrix = np.column_stack([to_photo[:, :2] / density, to_photo[:, 2] - low])
    dense = Image.fromarray(region).transform(
        (size.width * density, size.height * density),
        Image.Transform.AFFINE,
        matrix.ravel().tolist(),
        Image.Resampling.BICUBIC,
    )
    return np.asarray(dense.resize((size.width, size.height), Image.Resampling.BICUBIC))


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


def _triangle(points: Array) -> Array:
    """Give two eyes a third corner at a right angle, which makes the affine map a similarity."""
    if len(points) == 3:
        return points
    across = points[1] - points[0]
    return np.vstack([points, points[0] + (-across[1], across[0])])
