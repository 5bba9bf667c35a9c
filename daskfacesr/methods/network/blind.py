"""Blind restoration: judge what each image needs, and give it to the networks that do that."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from PIL import Image

from daskfacesr.imaging import screens
from daskfacesr.imaging.arrays import Array, Faces, Size, split_rows
from daskfacesr.imaging.boxes import is_large
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import resize, to_uint8
from daskfacesr.methods.method import Arrays, Hints, Restored, Restorer
from daskfacesr.methods.network.running import make_runner, make_tiled_runner

_FINE_SOFTNESS, _FINE_WEAR = 1.35, 0.06
"""An image within both needs no repair."""
_CRISP_SOFTNESS, _ENLARGER_WEAR = 1.05, 0.12
"""An enlarger copes with this much by itself."""
_SMALL_SIDE, _ENLARGER_SOFTNESS = 64, 1.5
"""In an image so small, it copes with this much softness, and wear cannot be told from detail."""
_WORKING_SOFTNESS, _MOST_SOFTNESS = 4.2, 6.2
"""An image that is softer than the second is reduced to the first, where repair works best."""
_NOISY_SOFTNESS = 3.3
"""An enlarged image that was noisy is reduced further, to this."""
_HEADROOM = 1.4
"""A slightly soft image is enlarged this much first, to make room for the detail that it gains."""
_SMOOTH_LEVELS, _SMOOTH_SHARE = 2.0, 0.8
"""An image that loses under so many grey levels by halving gets this share of its repair."""
_TINT_SPREAD = 2.0
"""A toned print's colours lie within so many levels of one line."""
_HALVED_FROM, _LARGEST_FACE_PIXELS, _MOST_VOTERS = 224, 1 << 20, 256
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


def assess(assessor: Restorer, images: Faces) -> Assessment:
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


def _assess_once(assessor: Restorer, images: Faces) -> Assessment:
    """Run the assessor a tile at a time, and take the weighted mean of its votes."""
    rows, columns = (list(split_rows(side, _ASSESSED_TILE)) for side in Size.of(images))
    maps = np.block([[assessor(_pad(images[:, y, x])) for x in columns] for y in rows])
    votes = maps[:, :3].reshape(len(maps), 3, -1)
    # However little each place of a sky or a wall weighs, together they would outvote a figure.
    voters = np.argsort(votes[:, :1], kind="stable")[..., -_MOST_VOTERS:]
    votes = np.take_along_axis(votes, voters, axis=2)
    weights = np.exp(votes[:, :1] - votes[:, :1, -1:])
    softness, wear = np.exp((weights * votes[:, 1:]).sum(2) / weights.sum(2)).T
    return Assessment(np.maximum(softness, 1), wear, (maps[:, 3] / 2 + 0.5).clip(0, 1))


class _Route(NamedTuple):
    """How an image is repaired before it is enlarged."""

    zoom: float = 1
    """What the image is resized by first."""
    network: Restorer | None = None
    share: float = 1
    """How much of the network's change is kept."""


class BlindRestorer:
    """A `portrait` model's networks, each a function on RGB batches, and the choice among them."""

    def __init__(self, arrays: Arrays, device: str) -> None:
        self.scale, self.is_blind = int(arrays["scale"][0]), "assessor" in arrays
        self.enlarger: Restorer = np.asarray
        if self.scale > 1:
            self.enlarger = make_tiled_runner(arrays["onnx"], device, self.scale)
        if self.is_blind:
            self.assessor = make_runner(arrays["assessor"], device, CELL)
            self.repairer = make_tiled_runner(arrays["repairer"], device, 1, CELL)
            self.doubler = make_tiled_runner(arrays["x2"], device, 2)

    def __call__(self, given: Faces, hints: Hints) -> Restored:
        if self.is_blind:
            images, had_screen = _remove_screens(given)
            found = assess(self.assessor, images)
            # Half of the lines, or all between the dots, were filled in.
            found.softness[had_screen] = np.maximum(found.softness[had_screen], 2)
        else:  # every pixel is taken for real detail
            images, found = given, Assessment(np.ones(len(given)), *np.zeros((2, len(given))))
        kept = (found.softness < _FINE_SOFTNESS) & (found.wear < _FINE_WEAR)
        if self.scale > 1:  # a small face needs enlarging, however sharp it is
            kept &= [is_large(box, self.scale) for box in hints.boxes]
        widths = np.nan_to_num(hints.boxes[:, 2], nan=images.shape[2])
        columns = {"detail": widths / found.softness, "kept": kept}
        if kept.all():
            return Restored(given, columns)
        routes = defaultdict(list)
        for row in np.flatnonzero(~kept):
            routes[self._choose(images[row], found.softness[row], found.wear[row])].append(row)
        if len(routes.get(_Route(), ())) == len(images):
            return Restored(self.enlarger(images), columns)
        restored = np.zeros((len(images), *Size.of(images).enlarged(self.scale), 3), np.uint8)
        for route, rows in routes.items():
            restored[rows] = _resize(self.enlarger(_repair(images[rows], route)), Size.of(restored))
            for row in rows if route.zoom < 1 else ():
                restored[row] = _put_back(restored[row], images[row], found.sharp_places[row])
        return Restored(restored, columns)

    def _choose(self, image: Faces, softness: float, wear: float) -> _Route:
        size = Size(*image.shape[:2])
        is_small, is_face = max(size) <= _SMALL_SIDE, size.pixels <= _LARGEST_FACE_PIXELS
        if self.scale > 1 and softness <= _ENLARGER_SOFTNESS:
            is_crisp = softness <= _CRISP_SOFTNESS
            if is_small or wear < (_ENLARGER_WEAR if is_crisp else _FINE_WEAR):
                return _Route()
            return _Route(_HEADROOM if is_face and not is_crisp else 1, self.repairer)
        is_large_face = is_face and min(size) >= _HALVED_FROM
        # A large face is smoother than a small one, and easily sharpened too much.
        is_smooth = is_large_face and softness > _ENLARGER_SOFTNESS and _survives_halving(image)
        share = _SMOOTH_SHARE if is_smooth else 1
        if softness * _HEADROOM < _WORKING_SOFTNESS:
            if is_smooth:  # at half its size it is a crisp image, with nothing else wrong
                return _Route(0.5, self.doubler, share)
            return _Route(_HEADROOM if is_face and self.scale > 1 else 1, self.repairer)
        if is_large_face and softness > _NOISY_SOFTNESS and wear > 0.02 + softness / 20:
            # Softness does not explain so much wear. Enlarged noise would be sharpened into cracks.
            return _Route(_NOISY_SOFTNESS / softness, self.repairer)
        is_too_soft = softness > _MOST_SOFTNESS and not is_small
        return _Route(_WORKING_SOFTNESS / softness if is_too_soft else 1, self.repairer, share)


def _repair(images: Faces, route: _Route) -> Faces:
    if not route.network:
        return images
    size = Size(*(max(1, round(side * route.zoom)) for side in Size.of(images)))
    padded = _pad(_resize(images, size))
    repaired = route.network(padded)
    height, width = size.enlarged(repaired.shape[1] // padded.shape[1])
    repaired = repaired[:, :height, :width]
    for image, result in zip(images, repaired, strict=True):
        if (tint := _find_tint(image)) is not None or route.share < 1:
            plain = _resize(image[None], Size.of(repaired))[0].astype(np.float32)
            change = route.share * (result - plain)
            if tint is not None:  # the network would give a toned print red lips
                change = (change @ tint)[..., None] * tint
            result[:] = to_uint8(plain + change)
    return repaired


def _find_tint(image: Faces) -> Array | None:
    """Return the unit vector along which the colours of a grey or toned face lie, if they do."""
    if not 16 <= (count := image.size // 3) <= _LARGEST_FACE_PIXELS:
        return None
    colours = image.reshape(-1, 3)[:: count // 500 | 1]
    variances, axes = np.linalg.eigh(np.cov(colours.T))
    return axes[:, 2].astype(np.float32) if variances[1] < _TINT_SPREAD**2 else None


def _survives_halving(image: Faces) -> bool:
    size = Size(*image.shape[:2])
    light = luminance(image[None])
    lost = _resize(_resize(light, size.reduced(2)), size) - light.astype(np.float32)
    return bool(lost.std() < _SMOOTH_LEVELS)


def _remove_screens(images: Faces) -> tuple[Faces, Array]:
    """Return the images without combs or halftone dots, and which of them had any."""
    light = luminance(images)
    combed, spacings = screens.find_combs(light), [screens.find_dot_spacing(x) for x in light]
    if (found := combed | np.array(spacings, bool)).any():
        images = images.copy()
    for row in np.flatnonzero(found):
        image, dots = images[row], spacings[row]
        images[row] = screens.remove_dots(image, dots) if dots else screens.remove_combs(image)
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
    return images if Size.of(images) == size else np.array([resize(each, size) for each in images])
