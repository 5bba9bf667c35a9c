"""The model that comes with the package, and adapting it to an archive. See docs/model-card.md."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.color import as_rgb, split_alpha
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.methods.method import Progress, Restorer
from daskfacesr.methods.network.running import make_runner
from daskfacesr.methods.portrait import (
    MOST_PICTURES,
    Portrait,
    as_picture,
    gather_arrays,
    read_ready,
)
from daskfacesr.models.model import Model, Recipe

READY = "ready"
"""What users call it, and what it has in place of a bank's digest."""
_SHARP_SOFTNESS, _SHARP_WEAR = 1.6, 0.08
FEWEST_PEOPLE = 4
_SMALLEST_USABLE_SIDE = 8
"""An image is used if it is this many pixels high and wide once it is reduced by the scale."""
_HELD_OUT_SHARE, _MOST_HELD_OUT_PEOPLE = 0.1, 48
_TRIALS = 96


@cache
def ready_model(scale: int = 4) -> Model:
    degradation = Degradation("mixed", scale)
    recipe = Recipe(Portrait(), degradation)
    return Model(recipe, None, gather_arrays(degradation), bank_digest=READY)


def is_sharp(image: Faces) -> bool:
    """Say whether one image is good enough to be the truth that a restoration is held to."""
    from daskfacesr.methods.network.blind import assess  # slow to import

    found = assess(_load_assessor(), as_rgb(split_alpha(image[None])[0]))
    return bool(found.softness[0] < _SHARP_SOFTNESS and found.wear[0] < _SHARP_WEAR)


@cache
def _load_assessor() -> Restorer:
    return make_runner(read_ready("assessor"))


def adapt(
    recipe: Recipe,
    images: Sequence[Faces],
    subjects: Sequence[str],
    progress: Progress = lambda done, total: None,
    checkpoint: Path | None = None,
) -> tuple[Model, str]:
    """Fit `recipe` on (H, W) or (H, W, 3) images of any sizes, of which a sample is read once.

    Return the model, and a sentence on how it does on the held-out people. It is never worse on
    them than the one that the fit started from.
    """
    method, degradation = recipe.method, recipe.degradation
    assert isinstance(method, Portrait)
    method.require_fit()
    if recipe.scale == 1:
        raise Refused(
            "Fitting adapts how images are enlarged, and the scale is 1. Choose 2, 3, 4 or 8, or "
            "use the ready model, which needs no fit."
        )
    random = np.random.default_rng(degradation.seed)
    sample = np.sort(random.permutation(len(images))[:MOST_PICTURES]).tolist()
    pictures = {row: as_picture(images[row], len(sample)) for row in sample}
    side = _SMALLEST_USABLE_SIDE * recipe.scale
    rows = np.array([row for row in sample if min(pictures[row].size) >= side], int)
    people = np.array([subjects[row] for row in rows.tolist()], str)
    if (count := len(set(people))) < FEWEST_PEOPLE:
        raise Refused(
            f"Fitting portrait at scale {recipe.scale} needs images of at least {side}x{side} "
            f"pixels, of {FEWEST_PEOPLE} people or more, so that some can be held out. "
            f"{len(rows)} of the {len(sample)} images read are that large, and they show {count}. "
            "Add more or larger images, or use the ready model, which needs no fit."
        )
    held = _hold_out(people, random)
    judged = random.permutation(np.flatnonzero(held))[:_TRIALS]
    fitted, judges = ([pictures[row] for row in part] for part in (rows[~held], rows[judged]))
    trials = _draw_pairs(judges, degradation)

    trained = Model(recipe, None, method.fit_pictures(fitted, degradation, progress, checkpoint))
    untrained = replace(method, steps=0).fit_pictures(fitted, degradation, progress, None)
    start = Model(recipe, None, untrained)
    before, after, ready = (
        _measure_gain(model, trials) for model in (start, trained, ready_model(recipe.scale))
    )
    best = max(before, after)
    report = (
        f"On {len(judges)} images of {len(set(people[judged]))} held-out people: "
        f"{best:+.2f} dB over bicubic, {best - ready:+.2f} dB over the ready model."
    )
    if after <= before:
        report += " Training did not help them, so the starting weights were kept."
    if len(rows) < len(sample):
        report += f" Left out as too small: {len(sample) - len(rows)}."
    return trained if after > before else start, report


def _hold_out(people: Array, random: np.random.Generator) -> Array:
    """Return a mask of the rows of a tenth of the people. The most pictured one always trains."""
    names, counts = np.unique(people, return_counts=True)
    count = int(np.clip(round(_HELD_OUT_SHARE * len(names)), 2, _MOST_HELD_OUT_PEOPLE))
    return np.isin(people, random.choice(np.delete(names, counts.argmax()), count, replace=False))


def _draw_pairs(pictures: list[Image.Image], degradation: Degradation) -> list[tuple[Faces, Faces]]:
    """Return small and large batches of one. Few pictures are each degraded in several ways."""
    count = _TRIALS if degradation.is_noisy else len(pictures)
    trials = []
    for trial in range(count):
        picture = pictures[trial * len(pictures) // count]
        large = crop_to_scale(np.asarray(picture)[None], degradation.scale)
        reseeded = replace(degradation, seed=(degradation.seed + trial) % 2**32)
        trials.append((reseeded(large), large))
    return trials


def _measure_gain(model: Model, trials: list[tuple[Faces, Faces]]) -> float:
    """Return the model's mean gain over bicubic, in dB of luminance PSNR."""
    from daskfacesr.methods.network.export import measure_gain  # imports PyTorch

    return fmean(measure_gain(model(small), model.plain(small), large) for small, large in trials)
