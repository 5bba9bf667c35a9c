"""Open a job's input or bank: an array or a store as it is, or files by way of a side store.

A side store is a face store that a job keeps beside its output, such as `out.input.zarr`.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from daskfacesr.caching import cached_property
from daskfacesr.cluster import Cluster, compute_array
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import relabel, require_match
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.files import FileReader
from daskfacesr.io.listing import Listing, Paths, find_root
from daskfacesr.io.location import Location
from daskfacesr.io.source import ArraySource, Shape, Source
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.bank import Bank
from daskfacesr.pipeline.detect import Finder, count_photos, plan_crops, plan_photos
from daskfacesr.pipeline.diff import diff
from daskfacesr.pipeline.ingest import FilePlan, Layout, list_input, plan_one_size, read_index
from daskfacesr.pipeline.output import Output, Overwrite, claim
from daskfacesr.pipeline.spec import IngestSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store import groups
from daskfacesr.store.store import Store, find_store, open_faces

InputData = Paths | ArraySource


def parse_input(given: Any) -> InputData:
    """Check a path, a URL, a pattern, a list of paths or an array that a caller gave as faces."""
    if str(getattr(given, "store_path", "")).startswith("file://"):
        given = str(given.store_path)  # an open zarr array, which workers can read themselves
    if isinstance(given, str | os.PathLike):
        find_root(location := Location.parse(given))
        return location
    if hasattr(given, "shape") or hasattr(given, "data_vars"):
        return ArraySource(given, compute_array)
    items = list(given) if hasattr(given, "__iter__") else [given]
    if all(isinstance(item, str | os.PathLike) for item in items):
        find_root(locations := [Location.parse(item) for item in items])
        return locations
    if len({getattr(item, "shape", None) for item in items}) == 1 and hasattr(items[0], "shape"):
        return ArraySource(np.stack(items), compute_array)
    raise Refused(
        f"Cannot take faces from this {type(given).__name__}. Give a path, a list of paths, or a "
        "uint8 array (N, H, W) or (N, H, W, 3)."
    )


def input_root(given: InputData | None) -> Location | None:
    return None if given is None or isinstance(given, ArraySource) else find_root(given)


def require_apart(output: Location, *inputs: InputData | None) -> None:
    for location in filter(None, map(input_root, inputs)):
        if output.contains(location) or (location.contains(output) and find_store(location)):
            raise Refused(
                f"The output {output} overlaps {location}, which this run reads. Choose another."
            )


def is_files(given: InputData | None) -> TypeGuard[Paths]:
    return isinstance(given, list) or (isinstance(given, Location) and not find_store(given))


def find_unread(listing: Listing, side_store: Location) -> pd.DataFrame:
    """Return the files that a run would have to read, without writing or locking anything."""
    attributes = groups.read_attributes(side_store) or {}
    store = Store(side_store, attributes) if attributes.get("created") else None
    changes = diff(listing.files, read_index(store))
    # With a table of boxes, a row's version covers its boxes too, so is never its file's.
    has_boxes = store and attributes["settings"].get("finder") == "boxes"
    return changes.new if has_boxes else pd.concat([changes.new, changes.changed])


@dataclass
class Input:
    """Faces whose number and shape are known at once. Files are ingested when `faces` is used."""

    name: str
    count: int
    shape: Shape | None
    load: Callable[[], tuple[Source, Summary | None]]
    surveyed: Counter[Size] | None = None
    photos: tuple[int, int] = (0, 0)
    """How many photos were searched for faces, and how many had none."""
    summary: Summary | None = None
    """How the ingest went, once it is done."""

    def __str__(self) -> str:
        return self.name

    @property
    def sizes(self) -> Counter[Size]:
        """Return how many faces have each size, or nothing if that is not known yet."""
        return Counter({Size(*self.shape[:2]): self.count} if self.shape else self.surveyed)

    @cached_property
    def faces(self) -> Source:
        source, self.summary = self.load()
        return source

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
    """Opens the inputs of one run. Their side stores are named after `output`."""

    output: Location
    cluster: Cluster
    overwrite: Overwrite
    subjects: str | None = None
    before_reading: Callable[[FileReader, pd.DataFrame], None] | None = None
    """Gets the input's new and changed files before any is ingested, and may refuse the job."""

    @contextmanager
    def __call__(
        self,
        given: InputData,
        role: str,
        plan_layout: Callable[[FilePlan], Layout] = plan_one_size,
        *,
        prune: bool = False,
        finder: Finder | None = None,
        learning_scale: int | None = None,
    ) -> Iterator[Input]:
        """Open `given`. With a `learning_scale`, `finder` takes only faces large enough for it."""
        store = find_store(given) if isinstance(given, Location) else None
        if isinstance(given, ArraySource) or store:
            if finder:
                raise Refused("--detect looks at image files. Give a folder or archive of photos.")
            source: Source = open_faces(store) if store else given  # type: ignore[assignment]
            yield Input(str(source), source.count, source.shape, lambda: (source, None))
            return
        # Deleted files are kept only for the sake of a result. A bank must not learn from them,
        # and they must not come back once their result has been deleted too.
        is_copy = role != "input" or not (groups.read_attributes(self.output) or {}).get("created")
        spec, counts = IngestSpec(subjects=self.subjects), (0, 0)
        with ExitStack() as exits:
            faces = exits.enter_context(self._side_store(role, "faces"))
            listing = exits.enter_context(list_input(given, faces, self.cluster))
            if finder:
                spec = replace(spec, finder=finder.identity, learning_scale=learning_scale)
                faces.require(spec)
                output = exits.enter_context(self._side_store("photos", "photos"))
                plan, layout = plan_photos(
                    given, listing, output, finder, self.cluster, prune, is_copy, learning_scale
                )
            else:
                plan = FilePlan(listing, faces, spec, self.cluster, prune, is_copy)
                layout = plan_layout(plan)
            if self.before_reading and role == "input":
                self.before_reading(listing.reader, plan.unread)
            if finder:
                photos = plan.run(layout)[0]
                counts = count_photos(photos)
                plan, layout = plan_crops(plan, photos, faces, spec, is_bank=role == "bank")
            name, count = str(listing.root), len(plan.rows)
            yield Input(name, count, layout.shape, lambda: plan.run(layout), layout.sizes, counts)

    @contextmanager
    def _side_store(self, role: str, kind: str) -> Iterator[Output]:
        """Claim a side store, and remove it again if it is new and the job is refused."""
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
