"""Convert between grey, colour and alpha. Luminance is restored, and chroma only enlarged."""

import numpy as np
from PIL import Image

from daskfacesr.imaging.arrays import CACHED_PIXELS, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.resample import covering, levels

BT601 = np.array([19595, 38470, 7471], np.float32) / 65536
"""The weights of red, green and blue in Pillow's luminance."""
_OFFSETS = (np.eye(3, dtype=np.float32) - BT601)[::2]
"""Red and blue, less the luminance: Cr and Cb but for a factor, and zero for grey."""
_LIFT = 512
"""Keeps an offset above zero, where a cast rounds down."""
_GREEN_FOR_RED, _GREEN_FOR_BLUE = (-128 * BT601[::2] / BT601[1]).round().astype(np.int16)
"""In 128ths: the offsets of green that leave the luminance as it is."""
_UNLIFT = np.array(64 - _LIFT * int(_GREEN_FOR_RED + _GREEN_FOR_BLUE)).astype(np.int16)
"""With the half that rounds."""


def luminance(faces: Faces) -> Faces:
    if faces.ndim == 3:
        return faces

    def convert(lines: Faces) -> Faces:
        return np.array(Image.fromarray(lines).convert("L"))

    # A few lines at a time, since one image can be huge.
    lines = faces.reshape(-1, *faces.shape[2:])
    return map_batches(convert, CACHED_PIXELS // faces.shape[2], lines).reshape(faces.shape[:3])


def with_chroma(restored: Faces, small: Faces) -> Faces:
    """Give large luminance the colours of the small faces that it was restored from."""
    if small.ndim == 3:
        return restored
    enlarge = covering(Size.of(small), Size.of(restored))
    out = np.empty((*restored.shape, 3), np.uint8)
    for rows in split_rows(len(small), CACHED_PIXELS // enlarge.target.pixels):
        pixels = small[rows].astype(np.float32).reshape(-1, Size.of(small).pixels, 3)
        offsets = (_OFFSETS @ pixels.mT + (_LIFT + 0.5)).reshape(-1, 2, *Size.of(small))
        planes = np.empty((3, *restored[rows].shape), np.int16)
        red, blue, green = planes
        planes[:2] = enlarge(offsets).swapaxes(0, 1)
        # The sum wraps around in 16 bits, and adding `_UNLIFT` brings it back.
        np.multiply(red, _GREEN_FOR_RED, out=green)
        green += blue * _GREEN_FOR_BLUE
        green += _UNLIFT
        green >>= 7
        green += (light := restored[rows].astype(np.int16))
        light -= _LIFT
        planes[:2] += light
        levels(planes)
        # NumPy interleaves an item at a time, so two channels go as one.
        green *= 256
        green |= red
        out[rows, ..., :2].view("<i2")[..., 0], out[rows, ..., 2] = green, blue
    return out


def as_rgb(faces: Faces) -> Faces:
    return faces if faces.ndim == 4 else np.stack([faces] * 3, axis=-1)


def with_channels(faces: Faces, channels: tuple[int, ...]) -> Faces:
    """Return grey or RGB faces as RGB, for (3,), or as opaque RGBA, for (4,)."""
    faces = as_rgb(faces)
    if faces.shape[3:] == channels:
        return faces
    return with_alpha(faces, np.full(faces.shape[:3], 255, np.uint8))


def drop_alpha(faces: Faces) -> Faces:
    """Return a grey or RGB view of a batch that has no channel axis, or 1 to 4 channels."""
    if faces.ndim == 3:
        return faces
    return faces[..., :3] if faces.shape[3] > 2 else faces[..., 0]


def split_alpha(faces: Faces) -> tuple[Faces, Faces | None]:
    """Return grey or RGB faces that are safe to enlarge, and their alpha if they have one."""
    if faces.shape[3:] not in ((2,), (4,)):
        return drop_alpha(faces), None
    from scipy.ndimage import distance_transform_edt

    # What lies under a transparent pixel is arbitrary, and enlarging would spread it into view
    # as a fringe. So it is given the nearest colour that shows.
    colors, alpha = drop_alpha(faces).copy(), faces[..., -1]
    for image, opacity in zip(colors, alpha, strict=True):
        if (hidden := opacity < opacity.max() / 8).any():
            nearest = distance_transform_edt(hidden, return_distances=False, return_indices=True)
            image[:] = image[tuple(nearest)]
    return colors, alpha


def with_alpha(faces: Faces, alpha: Faces) -> Faces:
    return np.concatenate([faces.reshape(*alpha.shape, -1), alpha[..., None]], axis=-1)


def over_white(pixels: Faces) -> Faces:
    """Lay one image over white if it has an alpha channel, which leaves it grey or RGB."""
    if pixels.shape[2:] not in ((2,), (4,)):
        return pixels
    image = Image.fromarray(pixels)
    white = Image.new(image.mode[:-1], image.size, "white")
    white.paste(image.convert(white.mode), mask=image.getchannel("A"))
    return np.asarray(white)


def is_grey(image: Faces) -> bool:
    """Say whether one (H, W) or (H, W, 3) image has no colour."""
    if image.ndim == 2:
        return True
    # One pixel settles it for nearly every colour image, in a fraction of the time.
    red, green, blue = image[len(image) // 2, image.shape[1] // 2].tolist()
    return red == green == blue and bool((image[..., :2] == image[..., 1:]).all())
