"""Fitting a model on a bank, and saving it where a rerun finds it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from daskfacesr.caching import cached_property
from daskfacesr.console import log, pluralize, show_progress
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.location import Location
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
from daskfacesr.pipeline.spec import ModelSpec
from daskfacesr.store import groups
from daskfacesr.store.models import read_model, write_model
from daskfacesr.store.store import find_source

_STAND_INS = 4


class Fit:
    """A model that is to be fitted on a bank. Making one refuses a bank that will not do.

    `unfitted` has the recipe, the sizes and the options. No face is read until `bank` is used.
    """

    def __init__(
        self, model: Model, files: Input, opener: Opener, saved: Output | None, is_broadcast: bool
    ) -> None:
        self.recipe, self.files, self.opener, self.saved = model.recipe, files, opener, saved
        self.earlier = (saved.earlier if saved else None) or {}
        if not self.earlier:
            self.recipe.method.require_fit()
        self.unfitted = model
        if is_adapted(self.recipe):
            return
        if not files.shape:
            raise Refused(
                f"{files} holds faces of many sizes, and {self.recipe.method.name} needs one size. "
                "Add --method portrait, or export them and run jobs.ingest --size WxH."
            )
        large = check_bank(files.count, Size(*files.shape[:2]), self.recipe, files, is_broadcast)
        self.unfitted = replace(model, large_size=None if self.recipe.method.any_size else large)

    @cached_property
    def bank(self) -> Bank:
        def read() -> Bank:
            source = self.files.faces
            if self.files.summary:
                self.files.summary.log_failures("bank face")
            return Bank(source, self.recipe, self.opener.subjects)

        bank = self.opener.once((id(self.files), self.recipe.method.color), read)
        if self.earlier.get("settings", {}).get("bank") == bank.former_checksum:
            bank.checksum = bank.former_checksum
        return bank

    def run(self) -> Model:
        """Return the saved model if it is of this bank and recipe, or else fit one and save it."""
        bank, recipe, saved = self.bank, self.recipe, self.saved
        if saved:
            # A saved model gives the pixels that it always gave, whichever revision fitted it.
            saved.require(ModelSpec.from_settings(recipe.settings() | {"bank": bank.checksum}))
            if saved.earlier:
                log.info("Using the model in %s.", saved.location)
                return read_model(saved.location)
        recipe.method.require_fit()
        faces = pluralize(len(bank), "face")
        people = pluralize(len(set(bank.subjects.tolist())), "person", "people")
        log.info("Fitting %s on %s of %s.", recipe.method.name, faces, people)
        began, checkpoint, place = time.monotonic(), None, bank.source.location
        if saved and saved.location.is_local:
            checkpoint = Path(saved.location.url, groups.BOOKKEEPING, groups.CHECKPOINT)
        # A fit is many small products: more BLAS threads gain little, and stall on a busy machine.
        with _show_steps() as show, threadpool_limits(1, "blas"):
            model = _fit(bank, recipe, show, checkpoint)
        model = replace(
            model,
            arrays=model.arrays | bank.fingerprints(),
            bank_digest=bank.checksum,
            bank_name=find_source(place).name if place else "an array",
            template=_crop_template(bank),
        )
        if saved:
            write_model(model, saved.location)
        where = f", saved as {saved.location}" if saved else ""
        log.info("Fitted in %.1f s%s.", time.monotonic() - began, where)
        return model


def is_adapted(recipe: Recipe) -> bool:
    """Say whether the recipe adapts the ready model, and so learns from images of any sizes."""
    return isinstance(recipe.method, Portrait)


def claim_model(opener: Opener, location: Location, recipe: Recipe) -> Output:
    """Claim the place for a model, and refuse one that is there with another recipe."""
    saved = opener.claim(location, "model")
    saved.require(ModelSpec.from_settings(recipe.settings()), ["bank"])
    return saved


def open_bank(
    opener: Opener, given: InputData, recipe: Recipe, finder: Finder | None = None
) -> Input:
    """Open the faces that a recipe is to be fitted on, without reading them yet."""
    if is_adapted(recipe):
        # Another row of a comparison may need the same files at one size.
        opener = opener.branch("unaligned") if "input" in opener.shared else opener
        return opener.open(
            given, "bank", plan_own_sizes, finder=finder, learning_scale=recipe.scale
        )
    if finder:
        raise Refused(
            f"--detect cuts out faces as they come, and {recipe.method.name} needs them aligned. "
            "Add --method portrait, or align the photos with jobs.ingest --landmarks."
        )
    return opener.open(given, "bank")


def fit_without_bank(recipe: Recipe, size: Size, what: object) -> Model:
    """Fit a method that does not learn, and so takes nothing from a bank but its size."""
    shape = (_STAND_INS, *check_bank(_STAND_INS, size, recipe, what), *[3] * recipe.method.color)
    stand_ins = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return Model.fit(recipe.method, Pairs(stand_ins, recipe.degradation))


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
