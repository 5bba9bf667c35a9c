"""Keeping a simulated score honest: the test faces must not be in the bank."""

from dataclasses import dataclass

import numpy as np

from daskfacesr.cluster import Cluster
from daskfacesr.console import log, pluralize
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import copied, signatures
from daskfacesr.evaluate.subjects import relabel
from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.color import luminance, split_alpha
from daskfacesr.imaging.fingerprint import fingerprints, person_prints
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.imaging.types import Array
from daskfacesr.io.source import Part, Source, group_by_shape
from daskfacesr.methods.method import Arrays
from daskfacesr.pipeline.fill import is_settled
from daskfacesr.store.store import Store


@dataclass(frozen=True)
class Overlap:
    """Compares test faces with a bank, on a worker."""

    bank: Arrays
    """The fingerprints of the bank's faces and people, as a model keeps them."""
    scale: int
    pattern: str | None

    def compare(self, index: int, part: Part) -> Array:
        """Refuse a face that is also in the bank, and return the people who are."""
        found = part.content[np.flatnonzero(part.content.ok)]
        for positions, faces in group_by_shape(found.images):
            if min(faces.shape[1:3]) < self.scale:
                continue
            grey = luminance(crop_to_scale(split_alpha(faces)[0], self.scale))
            if "bank_signatures" in self.bank:
                shared = copied(signatures(grey), self.bank["bank_signatures"])
            else:
                shared = np.isin(fingerprints(grey), self.bank["bank_fingerprints"])
            if shared.any():
                raise Refused(
                    f"The test face {found.columns['name'][positions[shared][0]]} is also in the "
                    "bank, which would flatter the score.\nTest on other faces, or score the bank "
                    "itself with --leave-one-out."
                )
        names = found.columns["name"]
        subjects = relabel(names, found.columns["subject"], self.pattern)
        return np.intersect1d(person_prints(names, subjects), self.bank["bank_people"])


def require_unseen(
    overlap: Overlap, source: Source, earlier: Store | None, cluster: Cluster
) -> None:
    """Refuse test faces that are in the bank. Rows that `earlier` has restored are skipped."""
    blocks = list(split_rows(source.count, source.block))
    if earlier and isinstance(source, Store):
        chunks = enumerate(split_rows(source.count, earlier.chunk_size))
        blocks = [rows for at, rows in chunks if not is_settled(earlier, at, source.version(rows))]
    parts = {index: source.part(rows) for index, rows in enumerate(blocks)}
    shared = cluster.map_all("check-overlap", overlap.compare, parts).values()
    # Not a refusal: two collections can number different people alike.
    if people := {person for found in shared for person in found.tolist()}:
        log.warning(
            "Warning: the test faces and the bank share the names of %s. If these are the same "
            "people the score is flattered: use --leave-one-out.",
            pluralize(len(people), "person", "people"),
        )
