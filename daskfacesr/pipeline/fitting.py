"""A bank of faces, and the model that is fitted on it and saved where a rerun finds it."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from daskfacesr.caching import cached_property
from daskfacesr.cluster import driver_memory
from daskfacesr.console import format_gib, log, pluralize, show_progress
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import copied, signatures
from daskfacesr.evaluate.subjects import relabel, require_match
from daskfacesr.imaging.arrays import (
    Array,
    Faces,
    Size,
    fingerprints,
    group_by_shape,
    person_prints,
    split_rows,
)
from daskfacesr.imaging.color import drop_alpha, luminance, split_alpha, with_channels
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, LazyImages, Part, Source, require_readable
from daskfacesr.limits import (
    LARGEST_BANK_BYTES,
    LARGEST_BROADCAST_BANK_BYTES,
    SMALLEST_LARGE_SIDE,
    SMALLEST_SMALL_SIDE,
)
from daskfacesr.methods.method import Arrays, Pairs, Progress
from daskfacesr.methods.portrait import Portrait
from daskfacesr.models.model import Model, Recipe
from daskfacesr.models.ready import adapt
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fill import is_settled
from daskfacesr.pipeline.ingest import plan_own_sizes, require_face_size
from daskfacesr.pipeline.inputs import Input, InputData, Opener
from daskfacesr.pipeline.output import ModelSpec, Output
from daskfacesr.store import groups
from daskfacesr.store.models import read_model, write_model
from daskfacesr.store.store import Store, find_source

_STAND_INS = 4


class Bank:
    """A bank is read once for its checksum, and again for whichever rows a method asks for."""

    def __init__(self, source: Source, recipe: Recipe, pattern: str | None) -> None:
        self.source, self.scale, self.color = source, recipe.scale, recipe.method.color
        labels = source.labels(slice(0, source.count))
        require_readable(source, labels["status"])
        self.rows = np.flatnonzero(labels["status"] == OK)
        if not len(self.rows):
            raise Refused(f"The bank {source} has no usable face. Check its status.")
        if isinstance(source, Store):  # the order in which its files arrived must not matter
            self.rows = self.rows[np.argsort(labels["name"][self.rows], kind="stable")]
        self.names = labels["name"][self.rows]
        require_match(self.names.tolist(), pattern)
        self.subjects = relabel(self.names, labels["subject"][self.rows], pattern)

        checksum, former, signed = hashlib.sha256(), hashlib.sha256(), []
        for part in split_rows(len(self.rows), source.block):
            found: dict[int, tuple[Faces, Array]] = {}
            for where, batch in group_by_shape(source.take(self.rows[part]).images):
                faces = np.ascontiguousarray(self._prepare(batch))
                former.update(faces.data)
                pairs = zip(faces, signatures(luminance(faces)), strict=True)
                found.update(zip(where.tolist(), pairs, strict=True))
            for position in sorted(found):
                checksum.update(found[position][0].data)
                signed.append(found[position][1])
        self.signatures, self.checksum = np.stack(signed), checksum.hexdigest()[:16]
        self.former_checksum = former.hexdigest()[:16]
        """Format 2 took a bank of many sizes size by size, so its value depended on the chunks."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Array) -> Faces:
        """Return the faces in `rows`, which count usable faces only."""
        faces = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for part in split_rows(len(rows), self.source.block):
            faces[part] = self._prepare(np.asarray(self.source.take(self.rows[rows[part]]).images))
        return faces

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.source.shape
        size = Size(*self.source.shape[:2]).reduced(self.scale).enlarged(self.scale)
        return (len(self), *size, *([3] if self.color else []))

    @property
    def template(self) -> dict[str, list[float]] | None:
        """The source's template, moved by the crop to a multiple of the scale."""
        if not (self.source.template and self.source.shape):
            return None
        top, left = ((side % self.scale) // 2 for side in self.source.shape[:2])
        return {name: [x - left, y - top] for name, (x, y) in self.source.template.items()}

    def fingerprints(self) -> Arrays:
        """Return what a model keeps so that --simulate can tell its bank's faces and people."""
        people = person_prints(self.names, self.subjects)
        return {"bank_signatures": self.signatures, "bank_people": people}

    def _prepare(self, faces: Faces) -> Faces:
        faces = drop_alpha(faces)
        faces = crop_to_scale(faces, self.scale) if min(Size.of(faces)) >= self.scale else faces
        return with_channels(faces, (3,)) if self.color else luminance(faces)


def _find_shared_people(bank: Arrays, scale: int, pattern: str | None, _: int, part: Part) -> Array:
    """Refuse a face that is also in the bank, and return the people who are."""
    found = part.content[np.flatnonzero(part.content.ok)]
    names = found.columns["name"]
    for positions, faces in group_by_shape(found.images):
        if min(faces.shape[1:3]) < scale:
            continue
        grey = luminance(crop_to_scale(split_alpha(faces)[0], scale))
        if "bank_signatures" in bank:
            shared = copied(signatures(grey), bank["bank_signatures"])
        else:
            shared = np.isin(fingerprints(grey), bank["bank_fingerprints"])
        if shared.any():
            raise Refused(
                f"The test face {names[positions[shared][0]]} is also in the bank, which would "
                "flatter the score.\nTest on other faces, or score the bank itself with "
                "--leave-one-out."
            )
    subjects = relabel(names, found.columns["subject"], pattern)
    return np.intersect1d(person_prints(names, subjects), bank["bank_people"])


def require_unseen(model: Model, source: Source, earlier: Store | None, opener: Opener) -> None:
    """Refuse test faces that are in the model's bank, but for rows that `earlier` has restored."""
    bank = {name: values for name, values in model.arrays.items() if name.startswith("bank_")}
    compare = partial(_find_shared_people, bank, model.recipe.scale, opener.subjects)
    blocks = list(split_rows(source.count, source.block))
    if earlier and isinstance(source, Store):
        chunks = enumerate(split_rows(source.count, earlier.chunk_size))
        blocks = [rows for at, rows in chunks if not is_settled(earlier, at, source.version(rows))]
    parts = {index: source.part(rows) for index, rows in enumerate(blocks)}
    shared = opener.cluster.map_all("check-overlap", compare, parts).values()
    # Not a refusal: two collections can number different people alike.
    if people := {person for found in shared for person in found.tolist()}:
        log.warning(
            "Warning: the test faces and the bank share the names of %s. If these are the same "
            "people the score is flattered: use --leave-one-out.",
            pluralize(len(people), "person", "people"),
        )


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
        large = _check_bank(files.count, Size(*files.shape[:2]), self.recipe, files, is_broadcast)
        self.unfitted = replace(model, large_size=None if self.recipe.method.any_size else large)

    @cached_property
    def bank(self) -> Bank:
        def read() -> Bank:
            source = self.files.faces
            if self.files.summary:
                self.files.summary.log_problems("bank face")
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
                return replace(read_model(saved.location), bank_failed=self.files.failed_files)
        recipe.method.require_fit()
        faces = pluralize(len(bank), "face")
        people = pluralize(len(set(bank.subjects.tolist())), "person", "people")
        log.info("Fitting %s on %s of %s.", recipe.method.name, faces, people)
        began, checkpoint, place = time.monotonic(), None, bank.source.location
        if saved and saved.location.is_local:
            checkpoint = Path(saved.location.url, groups.BOOKKEEPING, groups.CHECKPOINT)
        # A fit is many small products: more BLAS threads gain little, and stall on a busy machine.
        with _show_steps() as show, threadpool_limits(1, "blas"):
            if is_adapted(recipe):
                images = LazyImages(bank.source, bank.rows)
                model, report = adapt(recipe, images, bank.subjects.tolist(), show, checkpoint)
                log.info("%s", report)
            else:
                model = Model.fit(recipe.method, Pairs(bank, recipe.degradation, show, checkpoint))
        model = replace(
            model,
            arrays=model.arrays | bank.fingerprints(),
            bank_digest=bank.checksum,
            bank_name=find_source(place).name if place else "an array",
            bank_failed=self.files.failed_files,
            template=bank.template,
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
        own = opener.branch("unaligned") if "input" in opener.shared else opener
        return own.open(given, "bank", plan_own_sizes, finder=finder, learning_scale=recipe.scale)
    if finder:
        raise Refused(
            f"--detect cuts out faces as they come, and {recipe.method.name} needs them aligned. "
            "Add --method portrait, or align the photos with jobs.ingest --landmarks."
        )
    return opener.open(given, "bank")


def fit_without_bank(recipe: Recipe, size: Size, what: object) -> Model:
    """Fit a method that does not learn, and so takes nothing from a bank but its size."""
    shape = _STAND_INS, *_check_bank(_STAND_INS, size, recipe, what), *[3] * recipe.method.color
    stand_ins = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return Model.fit(recipe.method, Pairs(stand_ins, recipe.degradation))


@contextmanager
def _show_steps() -> Iterator[Progress]:
    """Yield a callback that shows a progress bar, once a method reports a step."""
    bars: list[Callable[[int], None]] = []
    with ExitStack() as exits:

        def show(done: int, total: int) -> None:
            if not bars:
                bars.append(exits.enter_context(show_progress("fit", total, "steps", done)))
            bars[0](done)

        yield show


def _check_bank(count: int, size: Size, recipe: Recipe, what: Any, broadcast: bool = False) -> Size:
    """Refuse a bank that cannot be fitted, or return the size of the faces that its model makes."""
    scale, method = recipe.scale, recipe.method
    require_face_size(size, f"The faces in {what}")
    large = size.reduced(scale).enlarged(scale)
    smallest = max(SMALLEST_LARGE_SIDE, SMALLEST_SMALL_SIDE * scale)
    if min(large) < smallest:
        raise Refused(
            f"The faces in {what} are {size}, and scale {scale} needs at least {smallest} pixels "
            "a side. A bank holds large faces: give larger ones, or a smaller --scale."
        )
    held = 0 if method.streams and not broadcast else count * large.pixels * (1 + 2 * method.color)
    needed = held + method.memory(count, large, scale)
    travels = broadcast or method.keeps_bank
    limit = LARGEST_BROADCAST_BANK_BYTES if travels else LARGEST_BANK_BYTES
    if held > limit or needed > driver_memory():
        reason = f"this machine has {format_gib(driver_memory())}"
        if held > limit:
            reason = f"the limit is {limit // large.pixels:,} faces of that size"
        raise Refused(
            f"Fitting {method.name} on the {count:,} faces of {size} in {what} needs about "
            f"{format_gib(needed)} of memory, and {reason}. Use fewer or smaller faces."
        )
    if large != size:
        log.info("%s is no multiple of %d, so each face's central %s is used.", size, scale, large)
    return large
