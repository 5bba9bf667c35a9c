"""INPUT and BANK: an array or a store as it is, or files that are ingested beside the output."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.cluster.arrays import computed
from daskfacesr.cluster.connection import Cluster
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import relabel, require_match
from daskfacesr.imaging.types import Size
from daskfacesr.io.listing import root_of
from daskfacesr.io.location import Location
from daskfacesr.io.source import ArraySource, Shape, Source
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.detect import Finder, count_photos, cut_out, find_faces
from daskfacesr.pipeline.files import FilePlan, Given, listed
from daskfacesr.pipeline.ingest import Intake, plan_one_size
from daskfacesr.pipeline.output import Output, Overwrite, claim
from daskfacesr.pipeline.spec import IngestSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.bank import Bank
from daskfacesr.store.opening import find_store, open_faces

InputData = Given | ArraySource
"""What a caller gave as faces, once it is known to be there."""


def parse_input(given: Any) -> InputData:
    """From a path, a URL, a pattern, a list of paths, or an array."""
    if str(getattr(given, "store_path", "")).startswith("file://"):
        given = str(given.store_path)  # an open zarr array, which workers can read themselves
    if isinstance(given, str | os.PathLike):
        root_of(location := Location.parse(given))
        return location
    if hasattr(given, "shape") or hasattr(given, "data_vars"):
        return ArraySource(given, computed)
    items = list(given) if hasattr(given, "__iter__") else [given]
    if all(isinstance(item, str | os.PathLike) for item in items):
        root_of(locations := [Location.parse(item) for item in items])
        return locations
    if len({getattr(item, "shape", None) for item in items}) == 1 and hasattr(items[0], "shape"):
        return ArraySource(np.stack(items), computed)
    raise Refused(
        f"Cannot take faces from this {type(given).__name__}. Give a path, a list of paths, or a "
        "uint8 array (N, H, W) or (N, H, W, 3)."
    )


def input_root(given: InputData | None) -> Location | None:
    return None if given is None or isinstance(given, ArraySource) else root_of(given)


def require_apart(output: Location, *inputs: InputData | None) -> None:
    for location in filter(None, map(input_root, inputs)):
        if output.contains(location) or (location.contains(output) and find_store(location)):
            raise Refused(
                f"The output {output} overlaps {location}, which this run reads. Choose another."
            )


def is_files(given: InputData | None) -> TypeGuard[Given]:
    return isinstance(given, list) or (isinstance(given, Location) and not find_store(given))


@dataclass
class Input:
    """What a survey shows is known at once. Ingesting waits until `faces` is needed."""

    origin: Source | Intake
    prune: bool = False
    summary: Summary | None = None
    """Of ingesting, once that is done."""
    photos: tuple[int, int] = (0, 0)
    """How many were searched for faces, and how many had none."""

    def __str__(self) -> str:
        origin = self.origin
        return str(origin.plan.listing.source.location if isinstance(origin, Intake) else origin)

    @property
    def count(self) -> int:
        return len(self.origin.plan.rows) if isinstance(self.origin, Intake) else self.origin.count

    @property
    def shape(self) -> Shape | None:
        return self.origin.schema.shape if isinstance(self.origin, Intake) else self.origin.shape

    @property
    def sizes(self) -> Counter[Size]:
        """Empty if they are not known yet."""
        if self.shape:
            return Counter({Size(*self.shape[:2]): self.count})
        return self.origin.sizes if isinstance(self.origin, Intake) else Counter()

    @cached_property
    def faces(self) -> Source:
        if isinstance(self.origin, Source):
            return self.origin
        table, self.summary = self.origin.carry_out(self.prune)
        return table

    @property
    def failed_files(self) -> int:
        return self.summary.failed + self.summary.unreadable if self.summary else 0

    def as_bank(self, recipe: Recipe, pattern: str | None) -> Bank:
        bank = Bank(self.faces, recipe.scale, color=recipe.method.color)
        if self.summary:
            self.summary.log_failures("bank face")
        require_match(bank.names.tolist(), pattern)
        bank.subjects = relabel(bank.names, bank.subjects, pattern)
        return bank


@dataclass(frozen=True)
class Opener:
    """Opens the inputs of one run. Side stores are named after `output`."""

    output: Location
    cluster: Cluster
    overwrite: Overwrite
    subjects: str | None = None

    @contextmanager
    def __call__(
        self,
        given: InputData,
        role: str,
        intake: Callable[[FilePlan], Intake] = plan_one_size,
        *,
        prune: bool = False,
        finder: Finder | None = None,
        learning_scale: int | None = None,
    ) -> Iterator[Input]:
        # A bank is what its files are now: a row that is gone must not go on teaching.
        prune = prune or role == "bank"
        store = find_store(given) if isinstance(given, Location) else None
        if isinstance(given, ArraySource) or store:
            if finder:
                raise Refused("--detect looks at image files. Give a folder or archive of photos.")
            yield Input(open_faces(store) if store else given)  # type: ignore[arg-type]
            return
        spec = IngestSpec(subjects=self.subjects)
        with ExitStack() as exits:
            faces = exits.enter_context(self._side_store(role, "faces"))
            listing = exits.enter_context(listed(given, faces, self.cluster))
            if not finder:
                yield Input(intake(FilePlan(listing, faces, spec, self.cluster)), prune)
                return
            spec = replace(spec, finder=finder.identity, learning_scale=learning_scale)
            faces.require(spec)
            output = exits.enter_context(self._side_store("photos", "photos"))
            photos = find_faces(given, listing, output, finder, self.cluster, prune)
            counts = count_photos(photos)
            crops = cut_out(listing, photos, faces, spec, self.cluster, is_bank=role == "bank")
            yield Input(crops, prune, photos=counts)

    @contextmanager
    def _side_store(self, role: str, kind: str) -> Iterator[Output]:
        """A refusal removes what it newly put there."""
        location = self.output.beside(role)
        is_new, is_ours = not location.exists(), False
        try:
            with claim(location, kind, self.overwrite) as output:
                is_ours = True
                yield output
        except Refused:
            if is_new and is_ours:
                location.remove()
            raise
