"""Blind restoration: judge what each image needs, and give it to the networks that do that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from daskfacesr.imaging import screens
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.boxes import is_large
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.methods.method import Hints, Restored, Restorer

# The thresholds were chosen on people who were held out of training.
_FINE_SOFTNESS, _FINE_WEAR = 1.35, 0.06
"""An image within both needs no repair."""
_SHARP_SOFTNESS, _SHARP_WEAR = 1.6, 0.08
"""An image within both can serve as a truth."""
_ENLARGER_SOFTNESS, _ENLARGER_WEAR, _SMALL_SIDE = 1.6, 0.12, 64
"""An enlarger copes with this much by itself. In a small image, wear cannot be told from detail."""
_WORKING_SOFTNESS, _MOST_SOFTNESS = 4.2, 5.4
"""An image that is softer than the second is reduced to the first, where repair works best."""
_HEADROOM = 1.4
"""A slightly soft image is enlarged this much first, to make room for the detail that it gains."""
_HALVED_FROM, _MOST_VOTERS = 224, 256
CELL = 4
"""The assessor and the repairer work on cells of this many pixels a side."""
_PLACE, _ASSESSED_TILE = 16, 512


class Assessment(NamedTuple):
    """What the assessor network makes of a batch of images."""

    softness: Array
    """How many pixels a side hold one pixel of real detail: 1 if sharp, 4 if enlarged 4 times."""
    wear: Array
    """The RMS difference from the undamaged image, as a share of that image's contrast."""
    sharp_places: Array
    """For each square of 16 pixels, from 0 to 1: whether its finest detail is real."""

    @property
    def is_fine(self) -> Array:
        return (self.softness < _FINE_SOFTNESS) & (self.wear < _FINE_WEAR)

    @property
    def is_sharp(self) -> Array:
        return (self.softness < _SHARP_SOFTNESS) & (self.wear < _SHARP_WEAR)


def assess(assessor: Callable[[Faces], Array], images: Faces) -> Assessment:
    """Judge a batch of RGB images.

    A large and very soft one is judged at half its size too, since the assessor knows softness
    only up to about 10.
    """
    found = _assess_once(assessor, images)
    rows = np.flatnonzero(found.softness > _MOST_SOFTNESS)
    if len(rows) and min(Size.of(images)) >= _HALVED_FROM:
        coarser = assess(assessor, np.array([Image.fromarray(x).reduce(2) for x in images[rows]]))
        is_softer = 1.8 * coarser.softness > found.softness[rows]
        found.softness[rows[is_softer]] = 2 * coarser.softness[is_softer]
    return found


def _assess_once(assessor: Callable[[Faces], Array], images: Faces) -> Assessment:
    """Run the assessor a tile at a time, and take the weighted mean of its votes."""
    rows, columns = (list(spans(side, _ASSESSED_TILE)) for side in Size.of(images))
    maps = np.block([[assessor(_pad(images[:, y, x])) for x in columns] for y in rows])
    votes = maps[:, :3].reshape(len(maps), 3, -1)
    # However little each place of a sky or a wall weighs, together they would outvote a figure.
    voters = np.argsort(votes[:, :1], kind="stable")[..., -_MOST_VOTERS:]
    votes = np.take_along_axis(votes, voters, axis=2)
    weights = np.exp(votes[:, :1] - votes[:, :1, -1:])
    softness, wear = np.exp((weights * votes[:, 1:]).sum(2) / weights.sum(2)).T
    return Assessment(np.maximum(softness, 1), wear, (maps[:, 3] / 2 + 0.5).clip(0, 1))


@dataclass(frozen=True)
class BlindRestorer:
    """The ready model's three networks, each a function on RGB batches, and their routing."""

    assessor: Callable[[Faces], Array]
    repairer: Restorer
    enlarger: Restorer
    scale: int

    def __call__(self, given: Faces, hints: Hints) -> Restored:
        images, had_screen = _remove_screens(given)
        found = assess(self.assessor, images)
        # Half of the lines, or all between the dots, were filled in.
        found.softness[had_screen] = np.maximum(found.softness[had_screen], 2)
        kept = found.is_fine
        if self.scale > 1:  # a small face needs enlarging, however sharp it is
            kept &= [is_large(box, self.scale) for box in hints.boxes]
        widths = np.nan_to_num(hints.boxes[:, 2], nan=images.shape[2])
        columns = {"detail": widths / found.softness, "kept": kept}
        if kept.all():
            return Restored(given, columns)
        zooms = self._choose_zooms(found, size := Size.of(images))
        if not zooms.any() and not kept.any():
            return Restored(self.enlarger(images), columns)
        restored = np.zeros((len(images), *size.enlarged(self.scale), 3), np.uint8)
        for zoom in np.unique(zooms[~kept]).tolist():
            rows = np.flatnonzero((zooms == zoom) & ~kept)
            repaired = self._repair(images[rows], zoom) if zoom else images[rows]
            restored[rows] = _resize(self.enlarger(repaired), Size.of(restored))
            for row in rows if 0 < zoom < 1 else ():
                restored[row] = _put_back(restored[row], images[row], found.sharp_places[row])
        return Restored(restored, columns)

    def _choose_zooms(self, found: Assessment, size: Size) -> Array:
        """Return how much to resize each image for its repair, or 0 if enlarging is enough."""
        softness, is_small = found.softness, max(size) <= _SMALL_SIDE
        zooms = np.where(
            (softness > _MOST_SOFTNESS) & (not is_small), _WORKING_SOFTNESS / softness, 1
        )
        if self.scale > 1:
            is_soft = softness > _ENLARGER_SOFTNESS
            zooms[is_soft & (softness * _HEADROOM < _WORKING_SOFTNESS)] = _HEADROOM
            zooms[~is_soft & (is_small | (found.wear < _ENLARGER_WEAR))] = 0
        return zooms

    def _repair(self, images: Faces, zoom: float) -> Faces:
        height, width = size = Size(*(max(1, round(side * zoom)) for side in Size.of(images)))
        return self.repairer(_pad(_resize(images, size)))[:, :height, :width]


def _remove_screens(images: Faces) -> tuple[Faces, Array]:
    """Return the images without combs or halftone dots, and which of them had any."""
    light = luminance(images)
    combed, spacings = screens.find_combs(light), [screens.find_dot_spacing(x) for x in light]
    if (found := combed | np.array(spacings, bool)).any():
        images = images.copy()
    for row in np.flatnonzero(found):
        image, spacing = images[row], spacings[row]
        images[row] = (
            screens.remove_dots(image, spacing) if spacing else screens.remove_combs(image)
        )
    return images, found


def _put_back(restored: Faces, image: Faces, places: Array) -> Faces:
    """Show `image` as it was in the places whose fine detail is real, such as a caption."""
    blended = Image.fromarray(restored)
    box = 0, 0, image.shape[1] / _PLACE, image.shape[0] / _PLACE
    mask = Image.fromarray(to_uint8(255 * places))
    mask = mask.resize(blended.size, Image.Resampling.BILINEAR, box)
    blended.paste(Image.fromarray(image).resize(mask.size, Image.Resampling.BICUBIC), mask=mask)
    return np.asarray(blended)


def _pad(images: Faces) -> Faces:
    """Repeat the last rows and columns, up to a whole number of the networks' cells."""
    rows, columns = (-side % CELL for side in Size.of(images))
    padding = (0, 0), (0, rows), (0, columns), (0, 0)
    return np.pad(images, padding, "edge") if rows or columns else images


def _resize(images: Faces, size: Size) -> Faces:
    if Size.of(images) == size:
        return images
    lanczos = Image.Resampling.LANCZOS
    return np.array([Image.fromarray(image).resize(size[::-1], lanczos) for image in images])
