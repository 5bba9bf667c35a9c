"""A finished result, as a report reads it."""

from contextlib import suppress
from dataclasses import dataclass
from math import nan
from typing import NamedTuple

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.errors import Problem
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import OK, Images
from daskfacesr.methods.catalog import METHODS
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.compare_steps import truth_for
from daskfacesr.pipeline.restore import make_pair
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.store.opening import find_source, open_faces
from daskfacesr.store.receipts import Tally
from daskfacesr.store.store import Store

LEFT_OUT = "the same faces, less the people being restored"


class Given(NamedTuple):
    small: Faces
    truth: Faces | None


@dataclass(frozen=True, eq=False)
class Result:
    store: Store
    order: Array | None = None
    """The store's row for each of the report's, where its faces arrived in another order."""

    @classmethod
    def open(cls, path: PathLike) -> "Result":
        return cls(Store.open_finished(Location.parse(path), "result"))

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.from_settings(self.store.attributes["settings"])

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.store.receipts.values())

    @cached_property
    def names(self) -> Array:
        return self.column("name")

    @cached_property
    def ok(self) -> Array:
        return np.asarray(self.column("status") == OK)

    @cached_property
    def scores(self) -> dict[str, Array]:
        """Each face's scores, without `trust` if the method never doubts a face."""
        built_in = METHODS.get(self.spec.method)
        idle = ["trust"] if built_in and not built_in.guarded else []
        return {name: self.column(name) for name in self.store.schema.scores if name not in idle}

    @property
    def label(self) -> str:
        method = READY if self.spec.bank == READY else self.spec.method
        return self.store.attributes.get("label") or method

    @property
    def faces_per_second(self) -> float:
        seconds = self.tally.seconds.get("restore")
        return self.tally.ok / seconds if seconds else nan

    @cached_property
    def source(self) -> Location:
        """The faces as the user gave them, rather than the store that they were ingested into."""
        return find_source(Location(self.store.attributes.get("input") or "/array"))

    @property
    def bank(self) -> str:
        """The bank's description, or nothing if the method learned from no faces of the user's."""
        spec, built_in = self.spec, METHODS.get(self.spec.method)
        if spec.bank in (None, "", READY) or (built_in and not built_in.learns):
            return ""
        if spec.mode == "leave-one-out":
            return LEFT_OUT
        return f"{self.store.attributes.get('bank_name') or 'unnamed'} (digest {spec.bank!s:.6})"

    def has(self, column: str) -> bool:
        return column in self.store.schema.columns

    def column(self, name: str) -> Array:
        values = self.store.column(name)
        return values if self.order is None else values[self.order]

    def images(self, rows: Array) -> Images:
        return self.store.take(self._find_stored(rows)).images

    def given(self, rows: Array) -> list[Given] | None:
        """Return what these rows were made from, or None if that has since moved or changed."""
        if (faces := self._read_unchanged("input", "source_crc", rows)) is None:
            return None
        if not self.has("small_crc"):
            pairs = (make_pair(face[None], self.spec.degrading) for face in faces)
            return [Given(small[0], None if truth is None else truth[0]) for small, truth in pairs]
        if (small := self._read_unchanged("small", "small_crc", rows)) is None:
            return None
        truths = (truth_for(face[None], self.spec.scale)[0] for face in faces)
        return list(map(Given, small, truths))

    def count_faces_per_photo(self) -> Array:
        """Count zeros too, while the store of photos is there to tell of them."""
        with suppress(Problem, OSError):
            table = Store.open_finished(Location.parse(self.store.attributes["photos"]), "photos")
            return table.column("faces")[table.column("status") == OK]
        return np.unique(self.column("photo")[self.ok], return_counts=True)[1]

    def _find_stored(self, rows: Array) -> Array:
        return rows if self.order is None else self.order[rows]

    def _read_unchanged(self, attribute: str, column: str, rows: Array) -> Images | None:
        with suppress(Problem, OSError):
            source = open_faces(Location.parse(self.store.attributes[attribute] or ""))
            if source.count > self._find_stored(rows).max():
                images = source.take(self._find_stored(rows)).images
                if (checksums(images) == self.column(column)[rows]).all():
                    return images
        return None
