"""The proof that a chunk is done. It is written last, and a chunk without one does not count."""

import json
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import numpy as np

from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Columns

LISTED_FAILURES = 5


@dataclass(frozen=True)
class Receipt:
    index: int
    store_id: str
    run_id: str
    started: float
    finished: float
    faces: int
    failed: int
    failures: list[list[str]]
    """The name and the reason of each of the first few faces that failed."""
    seconds: dict[str, float]
    sums: dict[str, float] = field(default_factory=dict)
    """Each score, added up over the faces that are ok."""
    unscored: dict[str, int] = field(default_factory=dict)
    """How many of those faces lack a score, as one too small for SSIM does."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The size of each file, so that a listing shows what was lost or cut short."""
    pixels_crc: int = 0
    input_version: str = ""
    """The version of the input that the chunk was made from. The same one need not be read."""
    computed: int = 0
    """How many rows this run made. It kept the others."""
    pending: int = 0
    """How many rows were left free for new faces."""

    @classmethod
    def of(
        cls, index: int, store_id: str, run_id: str, columns: Columns, started: float
    ) -> "Receipt":
        names, status = columns["name"], columns["status"]
        failed = np.flatnonzero(status != OK)
        failures = [[str(names[row]), str(status[row])] for row in failed[:LISTED_FAILURES]]
        return cls(
            index, store_id, run_id, started, time.time(), len(status), len(failed), failures, {}
        )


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


@dataclass
class Tally:
    """The totals of some receipts."""

    faces: int = 0
    failed: int = 0
    failures: list[list[str]] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    scored: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, receipts: Iterable[Receipt]) -> "Tally":
        """Add receipts up in order, so that the means do not depend on timing."""
        tally = cls()
        for receipt in sorted(receipts, key=lambda receipt: receipt.index):
            tally.add(receipt)
        return tally

    def add(self, receipt: Receipt) -> None:
        self.faces += receipt.faces
        self.failed += receipt.failed
        self.failures = (self.failures + receipt.failures)[:LISTED_FAILURES]
        for name in receipt.sums:
            self.scored[name] += receipt.faces - receipt.failed - receipt.unscored.get(name, 0)
        self.sums = added(self.sums, receipt.sums)
        self.seconds = added(self.seconds, receipt.seconds)

    @property
    def ok(self) -> int:
        return self.faces - self.failed

    @property
    def means(self) -> dict[str, float]:
        return {
            name: sum / self.scored[name] for name, sum in self.sums.items() if self.scored[name]
        }


def added(totals: dict[str, float], parts: dict[str, float]) -> dict[str, float]:
    return totals | {key: totals.get(key, 0.0) + value for key, value in parts.items()}
