"""Luminance is restored and scored; chroma is only enlarged."""

import numpy as np

from daskfacesr.imaging.batches import CACHED_PIXELS, in_batches
from daskfacesr.imaging.resample import bicubic, to_uint8
from daskfacesr.imaging.types import Array, Faces, Size

# Pillow's BT.601 weights. Sums stay under 2**24, so float32 reproduces its `L` exactly.
_BT601 = np.array([19595, 38470, 7471], np.float32) / 65536


def luminance(faces: Faces) -> Faces:
    if faces.ndim == 3:
        return faces
    step = CACHED_PIXELS // (3 * Size.of(faces).pixels)
    return in_batches(lambda batch: (_weigh(batch) + 0.5).astype(np.uint8), step, faces)


def with_chroma(restored: Faces, small: Faces) -> Faces:
    """Large luminance with the colours of the small faces it was restored from."""
    if small.ndim == 3:
        return restored
    enlarge = bicubic(Size.of(small), Size.of(restored))

    def colored(large: Faces, batch: Faces) -> Faces:
        # Each channel's offset from luminance is linear in Cb and Cr, and zero for grey.
        planes = enlarge(np.moveaxis(batch, -1, 0) - _weigh(batch))
        planes += large
        return np.stack(list(to_uint8(planes)), axis=-1)

    return in_batches(colored, CACHED_PIXELS // (3 * enlarge.target.pixels), restored, small)


def is_grey(image: Faces) -> bool:
    """Whether one (H, W) or (H, W, 3) image has no colour."""
    return image.ndim == 2 or bool((image[..., :2] == image[..., 1:]).all())


def _weigh(faces: Faces) -> Array:
    return (faces.reshape(-1, 3).astype(np.float32) @ _BT601).reshape(faces.shape[:-1])
