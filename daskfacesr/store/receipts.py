"""The proof that a chunk is done. It is written last, and a chunk without one does not count."""

import json
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Columns

LISTED_FAILURES = 5


@dataclass(frozen=True, kw_only=True)
class Tally:
    """The totals of some rows. Tallies add up."""

    faces: int = 0
    failed: int = 0
    computed: int = 0
    """How many rows were made anew. The others were kept."""
    failures: list[list[str]] = field(default_factory=list)
    """The name and the reason of each of the first few faces that failed."""
    seconds: dict[str, float] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    """Each score, added up over the faces that are ok."""
    unscored: dict[str, int] = field(default_factory=dict)
    """How many of those faces lack a score, as one too small for SSIM does."""

    @classmethod
    def count(cls, columns: Columns, scores: Iterable[str] = (), **more: Any) -> Self:
        """Count the rows that have these columns."""
        names, status = columns["name"], columns["status"]
        failed = np.flatnonzero(status != OK)
        values = {name: np.delete(columns[name], failed) for name in scores}
        return cls(
            faces=len(status),
            failed=len(failed),
            failures=[[str(names[row]), str(status[row])] for row in failed[:LISTED_FAILURES]],
            sums={name: float(np.nansum(each, dtype=float)) for name, each in values.items()},
            unscored={name: int(np.isnan(each).sum()) for name, each in values.items()},
            **more,
        )

    @staticmethod
    def of(chunks: "Mapping[int, Tally]") -> "Tally":
        """Add the chunks' tallies up in order, so that the means do not depend on timing."""
        return sum((chunks[index] for index in sorted(chunks)), Tally())

    def __add__(self, other: "Tally") -> "Tally":
        sums = add_by_name(self.sums, other.sums)
        return Tally(
            faces=self.faces + other.faces,
            failed=self.failed + other.failed,
            computed=self.computed + other.computed,
            failures=(self.failures + other.failures)[:LISTED_FAILURES],
            seconds=add_by_name(self.seconds, other.seconds),
            sums=sums,
            unscored={name: self._lacking(name) + other._lacking(name) for name in sums},
        )

    @property
    def ok(self) -> int:
        return self.faces - self.failed

    @property
    def means(self) -> dict[str, float]:
        counts = {name: self.ok - self._lacking(name) for name in self.sums}
        return {name: self.sums[name] / count for name, count in counts.items() if count}

    def _lacking(self, score: str) -> int:
        return self.unscored.get(score, 0) if score in self.sums else self.ok


@dataclass(frozen=True, kw_only=True)
class Receipt(Tally):
    """The tally of one chunk, with what shows that it is this store's and is still whole."""

    index: int
    store_id: str
    run_id: str
    started: float
    finished: float
    sizes: dict[str, int] = field(default_factory=dict)
    """The size of each file, so that a listing shows what was lost or cut short."""
    pixels_crc: int = 0
    input_version: str = ""
    """The version of the input that the chunk was made from. The same one need not be read."""
    pending: int = 0
    """How many rows were left free for new faces."""


@dataclass(frozen=True)
class ReceiptBook:
    """A store's folder of receipts."""

    folder: Location
    store_id: str

    def put(self, receipt: Receipt) -> None:
        body = asdict(receipt)
        body["basis"] = body.pop("input_version")  # its name on disk
        content = json.dumps({"crc": _crc(body), "receipt": body}).encode()
        self._file(receipt.index).replace(content, self.folder / f"{uuid.uuid4().hex}.partial")

    def get(self, index: int) -> Receipt | None:
        """Return a chunk's receipt. One that is damaged or from an earlier store counts as none."""
        try:
            record = json.loads(self._file(index).read())
            fields = dict(record["receipt"])
            receipt = Receipt(input_version=fields.pop("basis", ""), **fields)
            intact = record["crc"] == _crc(record["receipt"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        is_ours = (receipt.store_id, receipt.index) == (self.store_id, index)
        return receipt if intact and is_ours else None

    def indices(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.folder.children())
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def all(self) -> dict[int, Receipt]:
        found = self.folder.map(self.get, self.indices())
        return {receipt.index: receipt for receipt in found if receipt}

    def discard(self, indices: Iterable[int]) -> None:
        self.folder.map(lambda index: self._file(index).remove(), indices)

    def _file(self, index: int) -> Location:
        return self.folder / f"{index}.json"


def _crc(body: object) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def add_by_name(totals: dict[str, float], parts: dict[str, float]) -> dict[str, float]:
    return totals | {key: totals.get(key, 0.0) + value for key, value in parts.items()}
