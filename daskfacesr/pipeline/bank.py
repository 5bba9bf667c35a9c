"""The faces that a method learns from, and the check that no test face is among them."""

import hashlib
from functools import partial

import numpy as np

from daskfacesr.console import log, pluralize
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import copied, signatures
from daskfacesr.evaluate.subjects import relabel, require_match
from daskfacesr.imaging.arrays import Array, Faces, Size, group_by_shape, split_rows
from daskfacesr.imaging.color import drop_alpha, luminance, split_alpha, with_channels
from daskfacesr.imaging.fingerprint import fingerprints, person_prints
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.io.source import OK, Part, Source, require_readable
from daskfacesr.methods.method import Arrays
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.fill import is_settled
from daskfacesr.pipeline.inputs import Opener
from daskfacesr.store.store import Store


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
