"""Finished results, sorted into groups of the same faces and scale, and ranked within each."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.errors import Problem, Refused
from daskfacesr.evaluate.intervals import Interval, interval_by_person
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import OK, Images
from daskfacesr.methods.catalog import METHODS
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.compare import truth_for
from daskfacesr.pipeline.restore import make_pair
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.store.receipts import Tally
from daskfacesr.store.store import Store, find_source, open_faces

LEFT_OUT = "the same faces, less the people being restored"
BICUBIC = "bicubic"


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
        return Tally.of(self.store.receipts)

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


@dataclass(frozen=True)
class Row:
    """One method's means, over the faces that every method on the same data restored.

    `means` has every score by name. `gains` has each score's mean less bicubic's, and `intervals`
    a 95% interval for that over people. The named scores are NaN where they were not measured.
    """

    label: str
    data: str
    scale: int
    faces: int
    missing: int
    """Faces that this method lacks and another one has."""
    bank: str
    faces_per_second: float
    """On one core, restoring only."""
    means: Mapping[str, float]
    gains: Mapping[str, float]
    intervals: Mapping[str, Interval]

    @property
    def psnr(self) -> float:
        return self.means.get("psnr", nan)

    @property
    def ssim(self) -> float:
        return self.means.get("ssim", nan)

    @property
    def consistency(self) -> float:
        return self.means.get("consistency", nan)

    @property
    def gain(self) -> float:
        return self.gains.get("psnr", nan)

    @property
    def gain_interval(self) -> Interval | None:
        return self.intervals.get("psnr")


class ResultGroup:
    """Results of the same faces at the same scale, with their rows in the same order.

    Attributes
    ----------
    rows, results
        The table's rows, and the results by label, best first. `lead` is the first result.
    scores
        Each label's scores of every face. Bicubic has them even without a result of its own.
    compared
        The names of the scores that compare with the truth. It is empty if there is no truth.
    counted
        The mask of the faces that every method restored, so that all means are of the same faces.
    """

    def __init__(self, data: str, members: list[Result]) -> None:
        self.data, self.spec = data, members[0].spec
        self.title = f"{data} x{self.spec.scale}"
        labels = _name_apart(
            members,
            lambda result: result.label,
            lambda result: f"{result.label} ({result.store.location.name})",
            lambda result: f"{result.label} ({result.store.location})",
        )
        self.results = dict(zip(labels, members, strict=True))
        self.scores: dict[str, dict[str, Array]] = {label: {} for label in labels}
        plain: dict[str, Array] = {}
        for label, result in self.results.items():
            for column, values in result.scores.items():
                if (name := column.removesuffix(f"_{BICUBIC}")) == column:
                    self.scores[label][name] = values
                else:
                    plain[name] = np.where(result.ok, values, plain.get(name, np.nan))
        self.compared = tuple(plain)
        if plain:
            self.scores[BICUBIC] = plain | self.scores.get(BICUBIC, {})

        restored = np.array([result.ok for result in members])
        self._anywhere = restored.any(axis=0)
        # A method with no face at all gets an empty row, and does not empty the others.
        self.counted = np.asarray(restored[restored.any(axis=1)].all(axis=0) & self._anywhere)
        # Whichever result finds the fewest people knows best who is who.
        people = min((_number_people(result.column("subject")) for result in members), key=np.max)
        self._people = people[self.counted]
        self.faces, self.people = len(self._people), len(np.unique(self._people))
        rows = map(self._summarise, self.scores)
        self.rows = sorted(rows, key=lambda row: (not row.faces, -row.means.get("psnr", 0)))
        self.results = {r.label: self.results[r.label] for r in self.rows if r.label in labels}
        self.lead = next(iter(self.results.values()))

    def _summarise(self, label: str) -> Row:
        result = self.results.get(label)
        ok = result.ok if result else self._anywhere
        means, gains, intervals = {}, {}, {}
        for name, column in self.scores[label].items():
            if (known := np.isfinite(values := column[self.counted].astype(float))).any():
                means[name] = float(values[known].mean())
            if name in self.compared:
                gain = values - self.scores[BICUBIC][name][self.counted]
                if (known := np.isfinite(gain)).any():
                    gains[name] = float(gain[known].mean())
                    interval = interval_by_person(gain[known], self._people[known])
                    if interval and label != BICUBIC:
                        intervals[name] = interval
        counts = self.faces if ok.any() else 0, int((self._anywhere & ~ok).sum())
        about = (result.bank, result.faces_per_second) if result else ("", nan)
        return Row(label, self.data, self.spec.scale, *counts, *about, means, gains, intervals)


def group_results(results: Sequence[Result]) -> list[ResultGroup]:
    """Return a group for each data set, in the order given, and within that for each scale."""
    found: list[list[Result]] = []
    for result in results:
        for members in found:
            if aligned := _align(result, members[0]):
                for rival in members:
                    _require_same_rules(rival, aligned)
                members.append(aligned)
                break
        else:
            found.append([result])
    data = _name_data([members[0] for members in found])
    groups = map(ResultGroup, data, found)
    return sorted(groups, key=lambda group: (data.index(group.data), group.spec.scale))


def _align(result: Result, first: Result) -> Result | None:
    """Put the rows of `result` in the order of `first`, if both have the same faces and scale."""
    if len({(r.spec.scale, r.spec.is_scored, r.store.count) for r in (result, first)}) > 1:
        return None
    if (result.names != first.names).any():
        result = Result(result.store, result.names.argsort()[first.names.argsort().argsort()])
    is_same = (result.names == first.names).all() and _agree(result, first, "source_crc")
    return result if is_same else None


def _agree(one: Result, other: Result, column: str) -> bool:
    return bool((one.column(column) == other.column(column))[one.ok & other.ok].all())


def _require_same_rules(one: Result, other: Result) -> None:
    mine, theirs = _list_rules(one), _list_rules(other)
    differences = [
        f"{key} {mine[key]} against {theirs[key]}"
        for key in mine
        if key in theirs and mine[key] != theirs[key]
    ]
    if not differences and one.has("small_crc") and other.has("small_crc"):
        differences = [] if _agree(one, other, "small_crc") else ["their small faces differ"]
    if differences:
        raise Refused(
            f"{one.store.location} and {other.store.location} cannot be ranked together: "
            f"{'; '.join(differences)}. Report on each one separately."
        )


def _list_rules(result: Result) -> dict[str, Any]:
    spec = result.spec
    rules = {
        "degradation": spec.applied_degradation or "none",
        "convention": spec.convention,
        "border": spec.border,
        **{f"weights of {name.partition('=')[0]}": name.partition("=")[2] for name in spec.extra},
    }
    if spec.applied_degradation == "mixed":
        rules |= {"noise seed": spec.seed, "revision of mixed": spec.applied_revision}
    return rules | ({"identity embedding": spec.identity} if spec.identity else {})


def _number_people(subjects: Array) -> Array:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in subjects.tolist()], int)


def _name_data(firsts: list[Result]) -> list[str]:
    """Name each group by its faces' folder or store, with as much more as tells them apart."""

    def name_briefly(result: Result) -> str:
        return os.path.splitext(result.source.name)[0] or result.source.name

    sources = {result.source: result for result in firsts}
    distinct = _name_apart(
        list(sources.values()),
        name_briefly,
        lambda result: f"{result.source.parent.name}/{name_briefly(result)}".lstrip("/"),
        lambda result: str(result.source),
    )
    names = dict(zip(sources, distinct, strict=True))
    # Arrays have no name, and a folder's faces can change between two runs.
    repeats = Counter((result.source, result.spec.scale) for result in firsts)
    return [
        names[result.source] + f" ({number})" * (repeats[result.source, result.spec.scale] > 1)
        for number, result in enumerate(firsts, 1)
    ]


def _name_apart(results: list[Result], *ways: Callable[[Result], str]) -> list[str]:
    """Name each result by the first way that gives it a name of its own."""
    names = list(map(ways[0], results))
    for longer in ways[1:]:
        repeats = Counter(names)
        pairs = zip(names, results, strict=True)
        names = [longer(result) if repeats[name] > 1 else name for name, result in pairs]
    return names
