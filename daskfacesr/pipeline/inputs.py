"""Open a job's input or bank: an array or a store as it is, or files by way of a side store.

A side store is a face store that a job keeps beside its output, such as `out.input.zarr`.
"""

import os
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard, TypeVar

import numpy as np
import pandas as pd

from daskfacesr.caching import cached_property
from daskfacesr.cluster import Cluster, compute_array
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import compile_subjects
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.files import FileReader, has_archive_suffix
from daskfacesr.io.listing import Listing, Paths, find_root
from daskfacesr.io.location import Location
from daskfacesr.io.source import ArraySource, Shape, Source
from daskfacesr.pipeline.detect import Finder, count_photos, plan_crops, plan_photos
from daskfacesr.pipeline.diff import diff
from daskfacesr.pipeline.ingest import FilePlan, list_input, plan_one_size, read_index
from daskfacesr.pipeline.output import IngestSpec, Output, Overwrite
from daskfacesr.pipeline.readers import Layout
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store import groups
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import Store, find_store, open_faces

InputData = Paths | ArraySource
Value = TypeVar("Value")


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
            raise Refused(f"The output {output} overlaps the input {location}. Choose another.")


def is_named_like_a_file(location: Location) -> bool:
    """Say whether a new output's name ends like a picture's or an archive's."""
    name = location.name
    return (has_image_suffix(name) or has_archive_suffix(name)) and not location.children()


def is_files(given: InputData | None) -> TypeGuard[Paths]:
    return isinstance(given, list) or (isinstance(given, Location) and not find_store(given))


def open_array(given: Any) -> Source:
    """Open an input that is not files: an array in memory, or a zarr store."""
    return open_faces(find_store(given) or given) if isinstance(given, Location) else given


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
    """The faces' number and shape are known at once. Files are ingested when `faces` is used."""

    name: str
    count: int
    shape: Shape | None
    load: Callable[[], tuple[Source, Summary | None]]
    surveyed: Counter[Size] | None = None
    counts: dict[str, Any] = field(default_factory=dict)
    """If its faces were found in photos, these are the fields of its summary that count those."""
    summary: Summary | None = None
    """It says how the ingest went, once it is done."""

    def __str__(self) -> str:
        return self.name

    @property
    def sizes(self) -> Counter[Size]:
        """Return how many faces have each size, or nothing if that is not known yet."""
        return Counter({Size(*self.shape[:2]): self.count} if self.shape else self.surveyed)

    @cached_property
    def faces(self) -> Source:
        source, summary = self.load()
        self.summary = summary and replace(summary, **self.counts)
        return source

    @property
    def failed_files(self) -> int:
        return self.summary.failed + self.summary.unreadable if self.summary else 0


class Opener(ExitStack):
    """It opens the inputs and claims the stores of one run, and holds them until it is closed.

    Its side stores are named after `output`. Jobs that share it read each input only once.
    """

    def __init__(self, output: Location, cluster: Cluster, subjects: str | None = None) -> None:
        super().__init__()
        compile_subjects(subjects)
        self.output, self.cluster, self.subjects = output, cluster, subjects
        self.overwrite = Overwrite.YES if cluster.options.overwrite else Overwrite.NO
        self.before_reading: Callable[[FileReader, pd.DataFrame], None] | None = None
        """It gets the input's new and changed files before they are read, and may refuse them."""
        self.shared: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return what `compute` returned when this key was first given."""
        if key not in self.shared:
            self.shared[key] = compute()
        return self.shared[key]

    def claim(self, location: Location, kind: str) -> Output:
        """Take the lease on a store, so that no other job writes to it until this closes."""
        if is_named_like_a_file(location):
            raise Refused(
                f"{location} is named like a file, but it would be a zarr store, which is a "
                "folder. Choose a name that ends in .zarr.\nTo get pictures, use jobs.restore "
                "PICTURES FOLDER."
            )
        self.enter_context(groups.claim(location, kind))
        Staging(location).clear()
        return Output(location, kind, self.overwrite, self.cluster)

    def open(
        self,
        given: InputData,
        role: str,
        plan_layout: Callable[[FilePlan], Layout] = plan_one_size,
        *,
        prune: bool = False,
        finder: Finder | None = None,
        learning_scale: int | None = None,
    ) -> Input:
        """Open `given`. With a `learning_scale`, `finder` takes only faces large enough for it."""
        if not is_files(given):
            if finder:
                raise Refused("--detect looks at image files. Give a folder or archive of photos.")
            source = open_array(given)
            return Input(str(source), source.count, source.shape, lambda: (source, None))
        # Deleted files are kept only for the sake of a result. A bank must not learn from them,
        # and they must not come back once their result has been deleted too.
        is_copy = role != "input" or not (groups.read_attributes(self.output) or {}).get("created")
        spec, counts = IngestSpec(subjects=self.subjects), {}
        faces = self._claim_side_store(role, "faces")
        listing = self.enter_context(list_input(given, faces))
        if finder:
            spec = replace(spec, finder=finder.identity, learning_scale=learning_scale)
            faces.require(spec)
            output = self._claim_side_store("photos", "photos")
            plan = FilePlan(listing, output, IngestSpec(finder=finder.identity), prune, is_copy)
            layout = plan_photos(plan, given, finder, learning_scale)
        else:
            plan = FilePlan(listing, faces, spec, prune, is_copy)
            layout = plan_layout(plan)
        if self.before_reading and role == "input":
            self.before_reading(listing.reader, plan.unread)
        if finder:
            photos = plan.run(layout)[0]
            counts = count_photos(photos)
            plan, layout = plan_crops(plan, photos, faces, spec, is_bank=role == "bank")
        name, count = str(listing.root), len(plan.rows)
        return Input(name, count, layout.shape, lambda: plan.run(layout), layout.sizes, counts)

    def branch(self, name: str) -> "Opener":
        """Return an opener whose side stores have another name, and that closes with this one."""
        other = Opener(self.output.parent / f"{name}.zarr", self.cluster, self.subjects)
        other.overwrite = self.overwrite
        return self.enter_context(other)

    def _claim_side_store(self, role: str, kind: str) -> Output:
        """Claim a side store, which is removed again if it is new and the job is refused."""
        is_new = not (location := self.output.beside(role)).exists()
        output = self.claim(location, kind)

        def remove_if_refused(kind: object, error: BaseException | None, trace: object) -> None:
            if is_new and isinstance(error, Refused):
                location.remove()

        self.push(remove_if_refused)
        return output
