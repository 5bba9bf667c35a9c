"""Fitting a model on a bank, and saving it where a rerun finds it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from daskfacesr.console import log, pluralize, show_progress
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.source import LazyImages
from daskfacesr.methods.method import Pairs
from daskfacesr.methods.portrait import Portrait
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.bank import Bank
from daskfacesr.pipeline.checks import check_bank
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.ingest import plan_own_sizes
from daskfacesr.pipeline.inputs import Input, InputData, Opener
from daskfacesr.pipeline.output import Output
from daskfacesr.pipeline.readers import OwnSize
from daskfacesr.pipeline.spec import ModelSpec
from daskfacesr.store import groups
from daskfacesr.store.models import read_model, write_model
from daskfacesr.store.store import find_source

_STAND_INS = 4


def is_adapted(recipe: Recipe) -> bool:
    """Whether the recipe adapts the ready model, and so learns from images of any sizes."""
    return isinstance(recipe.method, Portrait)


def open_bank(
    opener: Opener, given: InputData, recipe: Recipe, finder: Finder | None = None
) -> AbstractContextManager[Input]:
    """Open the faces that a recipe is to be fitted on, without reading them yet."""
    if is_adapted(recipe):
        intake = partial(plan_own_sizes, reader=OwnSize())
        return opener(given, "bank", intake, finder=finder, learning_scale=recipe.scale)
    if finder:
        raise Refused(
            f"--detect cuts out faces as they come, and {recipe.method.name} needs them aligned. "
            "Add --method portrait, or align the photos with jobs.ingest --landmarks."
        )
    return opener(given, "bank")


def make_unfitted_model(bank: Input, recipe: Recipe, *, broadcast: bool = False) -> Model:
    """Check that the bank suits the recipe, and return a model that has only the sizes."""
    if is_adapted(recipe):
        return Model(recipe, None, {})
    if not bank.shape:
        raise Refused(
            f"{bank} holds faces of many sizes, and {recipe.method.name} needs one size. "
            "Add --method portrait, or export them and run jobs.ingest --size WxH."
        )
    large = check_bank(bank.count, Size(*bank.shape[:2]), recipe, bank, broadcast=broadcast)
    return Model(recipe, None if recipe.method.any_size else large, {})


def fit_without_bank(recipe: Recipe, size: Size, what: object) -> Model:
    """Fit a method that does not learn, and so takes nothing from a bank but its size."""
    shape = (_STAND_INS, *check_bank(_STAND_INS, size, recipe, what), *[3] * recipe.method.color)
    stand_ins = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return Model.fit(recipe.method, Pairs(stand_ins, recipe.degradation))


def require_same_recipe(saved: Output, recipe: Recipe) -> None:
    saved.require(ModelSpec.from_settings(recipe.settings()), ModelSpec.FOUND_LATER)


def adopt_checksum(bank: Bank, saved: Output) -> None:
    """Let the bank go by the checksum that an earlier version saved for the same faces."""
    bank.adopt(saved.earlier["settings"].get("bank") if saved.earlier else None)


def fit_or_reuse(bank: Bank, recipe: Recipe, saved: Output | None) -> Model:
    """Return the saved model if it is of this bank and recipe; otherwise fit one and save it."""
    if saved:
        adopt_checksum(bank, saved)
        # A saved model gives the pixels that it always gave, whichever revision fitted it.
        spec = ModelSpec.from_settings(recipe.settings() | {"bank": bank.checksum})
        saved.require(spec, set(ModelSpec.FOUND_LATER) - {"bank"})
        if saved.earlier:
            log.info("Using the model in %s.", saved.location)
            return read_model(saved.location)

    recipe.method.require_fit()
    people = pluralize(len(set(bank.subjects.tolist())), "person", "people")
    log.info("Fitting %s on %s of %s.", recipe.method.name, pluralize(len(bank), "face"), people)
    began, checkpoint = time.monotonic(), None
    if saved and saved.location.is_local:
        checkpoint = Path(saved.location.url, groups.BOOKKEEPING, groups.CHECKPOINT)
    # A fit is many small products: more BLAS threads gain little, and stall on a busy machine.
    with _show_steps() as show, threadpool_limits(1, "blas"):
        model = _fit(bank, recipe, show, checkpoint)
    model = replace(
        model,
        arrays=model.arrays | bank.fingerprints(),
        bank_digest=bank.checksum,
        bank_name=find_source(bank.source.location).name if bank.source.location else "an array",
        template=_crop_template(bank),
    )
    if saved:
        write_model(model, saved.location)
    where = f", saved as {saved.location}" if saved else ""
    log.info("Fitted in %.1f s%s.", time.monotonic() - began, where)
    return model


def _fit(
    bank: Bank, recipe: Recipe, show: Callable[[int, int], None], checkpoint: Path | None
) -> Model:
    if not is_adapted(recipe):
        return Model.fit(recipe.method, Pairs(bank, recipe.degradation, show, checkpoint))
    from daskfacesr.models.adapt import adapt

    images, people = LazyImages(bank.source, bank.rows), bank.subjects.tolist()
    model, adaptation = adapt(recipe, images, people, progress=show, checkpoint=checkpoint)
    log.info("%s", adaptation)
    return model


@contextmanager
def _show_steps() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that shows a progress bar, once a method reports a step."""
    bars: list[Callable[[int], None]] = []
    with ExitStack() as exits:

        def show(done: int, total: int) -> None:
            if not bars:
                bars.append(exits.enter_context(show_progress("fit", total, "steps", done)))
            bars[0](done)

        yield show


def _crop_template(bank: Bank) -> dict[str, list[float]] | None:
    """Return the bank's template, moved by the crop to a multiple of the scale."""
    if not (bank.source.template and bank.source.shape):
        return None
    top, left = ((side % bank.scale) // 2 for side in bank.source.shape[:2])
    return {name: [x - left, y - top] for name, (x, y) in bank.source.template.items()}
