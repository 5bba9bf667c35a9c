"""Sort finished results into groups of the same faces and scale, and rank them within each."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from daskfacesr.errors import Problem, Refused
from daskfacesr.evaluate.subjects import Interval, interval_by_person
from daskfacesr.imaging.arrays import Array, Faces, checksums
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.source import OK, Images
from daskfacesr.methods.catalog import METHODS
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.output import RunSpec
from daskfacesr.pipeline.restore import make_pair, truth_for
from daskfacesr.store.receipts import Tally
from daskfacesr.store.store import NO_IMAGE, Store, find_source, open_faces

BICUBIC = "bicubic"
_Thing = TypeVar("_Thing")


class Result:
    """A finished result store. Its rows are in the order of their names, however they arrived.

    Attributes
    ----------
    scores
        Each face's scores, without `trust` if the method never doubts a face.
    source
        The faces as the user gave them, rather than the store that they were ingested into.
    bank
        The bank's description, or nothing if the method learned from no faces of the user's.
    """

    def __init__(self, path: PathLike) -> None:
        place = Location.parse(path)
        self.store = Store.open_finished(place, "result")
        about = self.store.attributes
        self.spec = spec = RunSpec.from_settings(about["settings"])
        label = about.get("label") or (READY if spec.bank == READY else spec.method)
        self.possible_labels = [label, f"{label} ({place.name})", f"{label} ({place})"]
        self.source = find_source(Location(about.get("input") or "/array"))
        tally = Tally.of(self.store.receipts)
        seconds = tally.seconds.get("restore")
        self.faces_per_second = tally.ok / seconds if seconds else nan

        names = self.store.column("name")
        self._order = names.argsort(kind="stable")
        self.names = names[self._order]
        self.ok = self.column("status") == OK
        self.scores = {name: self.column(name) for name in self.store.schema.scores}
        built_in = METHODS.get(spec.method)
        if built_in and not built_in.guarded:
            self.scores.pop("trust", None)
        if spec.bank in (None, "", READY) or (built_in and not built_in.learns):
            self.bank = ""
        elif spec.mode == "leave-one-out":
            self.bank = "the same faces, less the people being restored"
        else:
            self.bank = f"{about.get('bank_name') or 'unnamed'} (digest {spec.bank!s:.6})"

    def has(self, column: str) -> bool:
        return column in self.store.schema.columns

    def column(self, name: str) -> Array:
        return self.store.column(name)[self._order]

    def read_images(self, rows: Array) -> Images:
        return self.store.take(self._order[rows]).images

    def read_given(self, rows: Array) -> list[tuple[Faces, Faces]]:
        """Return each row's input and truth, if any. The list is empty if they have changed."""
        faces = self._read_unchanged("input", "source_crc", rows)
        if self.has("small_crc"):
            truths = [truth_for(face[None], self.spec.scale)[0] for face in faces]
            return list(zip(self._read_unchanged("small", "small_crc", rows), truths, strict=False))
        pairs = (make_pair(face[None], self.spec.degrading) for face in faces)
        return [(small[0], NO_IMAGE if truth is None else truth[0]) for small, truth in pairs]

    def count_faces_per_photo(self) -> Array:
        """Count zeros too, while the store of photos is there to tell of them."""
        with suppress(Problem, OSError):
            table = Store.open_finished(Location.parse(self.store.attributes["photos"]), "photos")
            return table.column("faces")[table.column("status") == OK]
        return np.unique(self.column("photo")[self.ok], return_counts=True)[1]

    def _read_unchanged(self, attribute: str, column: str, rows: Array) -> Images:
        with suppress(Problem, OSError):
            source = open_faces(Location.parse(self.store.attributes[attribute] or ""))
            if source.count > self._order[rows].max():
                images = source.take(self._order[rows]).images
                if (checksums(images) == self.column(column)[rows]).all():
                    return images
        return []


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
    psnr: float
    ssim: float
    consistency: float
    gain: float
    gain_interval: Interval | None


class ResultGroup:
    """Results of the same faces at the same scale.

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
        labels = _name_apart({result: result.possible_labels for result in members})
        self.results = {label: result for result, label in labels.items()}
        self.scores: dict[str, dict[str, Array]] = {label: {} for label in self.results}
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
        numbered = [pd.factorize(result.column("subject").astype(object))[0] for result in members]
        self._people = min(numbered, key=np.max)[self.counted]
        self.faces, self.people = len(self._people), len(np.unique(self._people))
        rows = map(self._summarise, self.scores)
        self.rows = sorted(rows, key=lambda row: (not row.faces, -row.means.get("psnr", 0)))
        ranked = [row.label for row in self.rows if row.label in self.results]
        self.results = {label: self.results[label] for label in ranked}
        self.lead = self.results[ranked[0]]

    def _summarise(self, label: str) -> Row:
        result = self.results.get(label)
        ok = result.ok if result else self._anywhere
        means, gains, intervals = {}, {}, {}
        for name, column in self.scores[label].items():
            values = column[self.counted].astype(float)
            if (known := np.isfinite(values)).any():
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
        named: dict[str, Any] = {n: means.get(n, nan) for n in ("psnr", "ssim", "consistency")}
        named |= {"gain": gains.get("psnr", nan), "gain_interval": intervals.get("psnr")}
        scale = self.spec.scale
        return Row(label, self.data, scale, *counts, *about, means, gains, intervals, **named)


def group_results(results: Sequence[Result]) -> list[ResultGroup]:
    """Return a group for each data set, in the order given, and within that for each scale."""
    found: list[list[Result]] = []
    for result in results:
        if members := next((each for each in found if _have_same_faces(each[0], result)), None):
            for rival in members:
                _require_same_rules(rival, result)
            members.append(result)
        else:
            found.append([result])
    data = _name_data([members[0] for members in found])
    groups = map(ResultGroup, data, found)
    return sorted(groups, key=lambda group: (data.index(group.data), group.spec.scale))


def _have_same_faces(one: Result, other: Result) -> bool:
    if (one.spec.scale, one.spec.is_scored) != (other.spec.scale, other.spec.is_scored):
        return False
    return np.array_equal(one.names, other.names) and _agree(one, other, "source_crc")


def _agree(one: Result, other: Result, column: str) -> bool:
    return bool((one.column(column) == other.column(column))[one.ok & other.ok].all())


def _require_same_rules(one: Result, other: Result) -> None:
    mine, theirs = _list_rules(one), _list_rules(other)
    differing = [key for key in mine if key in theirs and mine[key] != theirs[key]]
    differences = "; ".join(f"{key} {mine[key]} against {theirs[key]}" for key in differing)
    if not differences and one.has("small_crc") and other.has("small_crc"):
        differences = "" if _agree(one, other, "small_crc") else "their small faces differ"
    if differences:
        raise Refused(
            f"{one.store.location} and {other.store.location} cannot be ranked together: "
            f"{differences}. Report on each one separately."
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


def _name_data(firsts: list[Result]) -> list[str]:
    """Name each group by its faces' folder or store, with as much more as tells them apart."""
    names = _name_apart({first.source: _list_names(first.source) for first in firsts})
    # Arrays have no name, and a folder's faces can change between two runs.
    repeats = Counter((first.source, first.spec.scale) for first in firsts)
    return [
        names[first.source] + (f" ({n})" if repeats[first.source, first.spec.scale] > 1 else "")
        for n, first in enumerate(firsts, 1)
    ]


def _list_names(source: Location) -> list[str]:
    stem = os.path.splitext(source.name)[0]
    return [stem, f"{source.parent.name}/{stem}".lstrip("/"), str(source)]


def _name_apart(choices: Mapping[_Thing, list[str]]) -> dict[_Thing, str]:
    """Give each thing the first of its possible names that is no other's, or else the last."""
    counts = Counter(name for names in choices.values() for name in set(names))
    return {
        thing: next((name for name in names if counts[name] == 1), names[-1])
        for thing, names in choices.items()
    }
