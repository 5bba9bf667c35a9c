"""A bank to a model, saved where a rerun finds it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from daskfacesr.console import counted, log, progress
from daskfacesr.errors import Refused
from daskfacesr.imaging.types import Size
from daskfacesr.methods.pairs import Pairs
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.checks import check_bank
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.inputs import Input, Named, Opener
from daskfacesr.pipeline.intake import at_own_sizes
from daskfacesr.pipeline.output import Output
from daskfacesr.pipeline.readers import OwnSize
from daskfacesr.pipeline.spec import ModelSpec
from daskfacesr.store import groups
from daskfacesr.store.bank import Bank
from daskfacesr.store.images import Images
from daskfacesr.store.models import read_model, write_model
from daskfacesr.store.opening import given_as


@contextmanager
def opened_bank(
    opener: Opener,
    given: Named,
    recipe: Recipe,
    finder: Finder | None = None,
    *,
    broadcast: bool = False,
) -> Iterator[tuple[Input, Model]]:
    """The bank, not yet read, and a model with no arrays that has the sizes of one fitted on it."""
    if recipe.method.any_size:
        intake = partial(at_own_sizes, reader=OwnSize())
        with opener(given, "bank", intake, finder=finder, learning_scale=recipe.scale) as bank:
            yield bank, Model(recipe, None, {})
        return
    if finder:
        raise Refused(
            f"--detect cuts out faces as they come, and {recipe.method.name} needs them aligned. "
            "Add --method portrait, or align the photos with jobs.ingest --landmarks."
        )
    with opener(given, "bank") as bank:
        if not bank.shape:
            raise Refused(
                f"{bank} holds faces of many sizes, and {recipe.method.name} needs one size. "
                "Add --method portrait, or export them and run jobs.ingest --size WxH."
            )
        large = check_bank(bank.count, Size(*bank.shape[:2]), recipe, bank, broadcast=broadcast)
        yield bank, Model(recipe, large, {})


def require_same_recipe(saved: Output, recipe: Recipe) -> None:
    saved.require(ModelSpec.from_settings(recipe.settings()), ModelSpec.FOUND_LATER)


def fit_or_reuse(bank: Bank, recipe: Recipe, saved: Output | None) -> Model:
    if saved:
        # A saved model gives the pixels that it always gave, whichever revision fitted it.
        spec = ModelSpec.from_settings(recipe.settings() | {"bank": bank.digest})
        saved.require(spec, set(ModelSpec.FOUND_LATER) - {"bank"})
        if saved.earlier:
            log.info("Using the model in %s.", saved.location)
            return read_model(saved.location)

    recipe.method.require_fit()
    people = counted(len(set(bank.subjects.tolist())), "person", "people")
    log.info("Fitting %s on %s of %s.", recipe.method.name, counted(len(bank), "face"), people)
    began, checkpoint = time.monotonic(), None
    if saved and saved.location.is_local:
        checkpoint = Path(saved.location.url, groups.BOOKKEEPING, groups.CHECKPOINT)
    # A fit is many small products: more BLAS threads gain little, and stall on a busy machine.
    with _steps_shown() as show, threadpool_limits(1, "blas"):
        model = _fitted(bank, recipe, show, checkpoint)
    model = replace(
        model,
        arrays=model.arrays | bank.identity(),
        bank_digest=bank.digest,
        bank_name=given_as(bank.source.location).name if bank.source.location else "an array",
        template=_template(bank),
    )
    if saved:
        write_model(model, saved.location)
    where = f", saved as {saved.location}" if saved else ""
    log.info("Fitted in %.1f s%s.", time.monotonic() - began, where)
    return model


def _fitted(
    bank: Bank, recipe: Recipe, show: Callable[[int, int], None], checkpoint: Path | None
) -> Model:
    if not recipe.method.any_size:
        return Model.fit(recipe.method, Pairs(bank, recipe.degradation, show, checkpoint))
    from daskfacesr.models.adapt import adapt

    images, people = Images(bank.source, bank.rows), bank.subjects.tolist()
    model, adaptation = adapt(recipe, images, people, progress=show, checkpoint=checkpoint)
    log.info("%s", adaptation)
    return model


@contextmanager
def _steps_shown() -> Iterator[Callable[[int, int], None]]:
    """A progress bar, for the methods that have steps to count."""
    bars: list[Callable[[int], None]] = []
    with ExitStack() as exits:

        def show(done: int, total: int) -> None:
            if not bars:
                bars.append(exits.enter_context(progress("fit", total, "steps", done)))
            bars[0](done)

        yield show


def _template(bank: Bank) -> dict[str, list[float]] | None:
    """The bank's template, moved by the crop to a multiple of the scale."""
    if not (bank.source.template and bank.source.shape):
        return None
    top, left = ((side % bank.scale) // 2 for side in bank.source.shape[:2])
    return {name: [x - left, y - top] for name, (x, y) in bank.source.template.items()}
