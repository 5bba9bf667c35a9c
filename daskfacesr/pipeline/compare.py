"""The steps that compute the rows of a comparison.

One step makes the small faces and scores bicubic, and the others reuse that. Beside each true
face, a step's rows carry the other images of that face, as columns of objects.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from daskfacesr.cluster import Stopwatch
from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, checksums, hash_bytes
from daskfacesr.imaging.color import as_rgb, luminance
from daskfacesr.imaging.degrade import ANY_SIZE_SCALES, Degradation
from daskfacesr.io.manifest import face_files
from daskfacesr.io.pairing import AMBIGUOUS, MISSING, pair_names
from daskfacesr.io.source import OK, Columns, Rows, Shape, Source, require_readable
from daskfacesr.pipeline.ingest import plan_own_sizes
from daskfacesr.pipeline.inputs import InputData, input_root
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.restore import InputChunk, Restore, truth_for
from daskfacesr.store.arrays import Schema

_UNPAIRED = {MISSING: "no file has its name", AMBIGUOUS: "its name fits more than one file"}


@dataclass(frozen=True)
class Partners:
    """An image from elsewhere for each true face: its small face, or another tool's result."""

    source: Source
    rows: Array
    """For each true face: its row in the source, or MISSING, or AMBIGUOUS."""
    version: str
    """This changes whenever an image or a pair does. It is empty if only reading can tell."""

    @classmethod
    def open(cls, given: InputData, stem: str, job: Job) -> "Partners":
        """Read the images into a side store named after `stem`, and pair them by name."""
        # The copy only follows the folder, so that naming another folder needs no --overwrite.
        opener = job.opener.branch(stem)
        opener.overwrite = Overwrite.IF_DIFFERENT
        found = opener.open(given, "given", plan_own_sizes)
        source, faces, what = found.faces, job.faces.faces, str(input_root(given) or found)
        truth = faces.labels(slice(0, faces.count))
        everything, names = slice(0, source.count), truth["name"]
        offered = source.labels(everything)["name"].tolist()
        # The names that another tool was given, if it was given an export.
        exported = face_files(truth | {"status": np.full(len(names), OK)}, ".png")
        rows = pair_names(exported, offered)
        if not (rows >= 0).any():
            raise Refused(
                f"No image in {what}, such as {offered[0]}, pairs with one true face, such as "
                f"{names[0]}. Name them alike; a start or an end that all share does not matter. "
                "For a folder with several images of each face, give a pattern: 'FOLDER/*_x4.png'."
            )
        first, version = (rows >= 0).argmax(), source.version(everything)
        log.info("Paired by name, as %s with %s.", offered[rows[first]], names[first])
        return cls(source, rows, version and version + hash_bytes(rows.tobytes()))

    def is_of_one_size(self, truth: Source, asked: int | None, default: int) -> bool:
        """Refuse small faces that do not suit the scale, unless scale 1 may take its place."""
        offered = {Size(*shape[:2]) for shape in self.source.shapes()}
        true = [Size(*shape[:2]) for shape in truth.shapes()]
        fitting = [s for s in ANY_SIZE_SCALES if any(size.reduced(s) in offered for size in true)]
        if asked is None and 1 in fitting and default not in fitting:
            return True
        if true and default not in fitting:
            raise Refused(
                f"At scale {default}, true faces of {true[0]} need small ones of "
                f"{true[0].reduced(default)}, and --small has none. "
                + (f"Give --scale {fitting[0]}." if fitting else "Check its sizes.")
            )
        return False


@dataclass(frozen=True, kw_only=True)
class PairedStep(Restore):
    """A step of a comparison, which may read a partner beside each true face."""

    degradation: Degradation
    partners: Partners | None = None

    def version(self, source: Source, rows: slice) -> str:
        parts = [super().version(source, rows), *([self.partners.version] if self.partners else [])]
        return "".join(parts) if all(parts) else ""

    @property
    def _checksums(self) -> dict[str, str]:
        return {"partner_crc": "uint32"} if self.partners else {}

    def _add_partners(self, truth: Rows, item: InputChunk, *, is_small: bool) -> Rows:
        """Add the column `partner` and its checksum. A face without a usable partner fails."""
        if not self.partners:
            return truth
        status, images = truth.columns["status"].copy(), np.empty(len(truth), object)
        rows, crcs = self.partners.rows[item.rows], np.zeros(len(truth), np.uint32)
        for mark, reason in _UNPAIRED.items():
            status[truth.ok & (rows == mark)] = reason
        scale = self.degradation.scale
        if len(paired := np.flatnonzero(status == OK)):
            found = self.partners.source.take(rows[paired])
            crcs[paired] = checksums(found.images)
            facts = paired, found.images, found.columns["name"], found.columns["status"]
            for row, image, name, state in zip(*facts, strict=True):
                true, size = truth.images[row], Size(*image.shape[:2])
                small = Size(*true.shape[:2]).reduced(scale)
                wanted = small if is_small else small.enlarged(scale)
                if state != OK:
                    status[row] = f"{name}: {state}"
                elif size == wanted or (size == true.shape[:2] and not is_small):
                    faces = truth_for(image[None], 1 if is_small else scale)
                    images[row] = (as_rgb if true.ndim == 3 else luminance)(faces)[0]
                else:
                    status[row] = f"{name} is {size}, and should be {wanted}"
        more = {"status": status, "partner": images, "partner_crc": crcs}
        return Rows(truth.images, truth.columns | more)


@dataclass(frozen=True, kw_only=True)
class Shrink(PairedStep):
    """Stores the small faces, with bicubic's scores."""

    label: ClassVar[str] = "reduce"

    def schema(self, shape: Shape | None) -> Schema:
        scores = tuple(f"{name}_bicubic" for name in self.scoring.names)
        return Schema(shape, self._checksums, scores)

    def output_size(self, size: Size) -> Size | None:
        small = size.reduced(self.degradation.scale)
        return small if small.pixels else None

    def _read(self, item: InputChunk) -> Rows:
        return self._add_partners(super()._read(item), item, is_small=True)

    def _restore_and_score(
        self, faces: Faces, known: Columns, rows: Array, watch: Stopwatch
    ) -> tuple[Faces, Columns]:
        truth = truth_for(faces, self.degradation.scale)
        with watch("degrade"):
            small = np.stack([*known["partner"]]) if self.partners else self.degradation(truth)
        with watch("score"):
            scores = self.scoring(self.model.plain(small), truth)
        return small, {f"{name}_bicubic": values for name, values in scores.items()}


@dataclass(frozen=True, kw_only=True)
class Compete(PairedStep):
    """Restores the stored small faces, or takes another tool's results, and scores them."""

    label: ClassVar[str] = "compare"

    is_baseline: bool = False

    def schema(self, shape: Shape | None) -> Schema:
        checksums = {"small_crc": "uint32"} | self._checksums
        return Schema(shape, checksums, super().schema(shape).scores)

    def _read(self, item: InputChunk) -> Rows:
        assert self.small
        truth, small = super()._read(item), self.small.read(item.rows)
        require_readable(self.small, small.columns["status"][truth.ok])
        more = {name: small.columns[name] for name in ("status", *self.small.schema.scores)}
        more["small"] = np.fromiter(small.images, object, len(small))
        more["small_crc"] = np.where(small.ok, checksums(small.images), 0)
        return self._add_partners(Rows(truth.images, truth.columns | more), item, is_small=False)

    def _restore_and_score(
        self, faces: Faces, known: Columns, rows: Array, watch: Stopwatch
    ) -> tuple[Faces, Columns]:
        small, scores = np.stack([*known["small"]]), {}
        if self.partners:
            images = np.stack([*known["partner"]])
        elif self.is_baseline:
            with watch("restore"):
                images = self.model.plain(small)
        else:
            images, reported = self._run_model(small, rows, watch, known)
            if self.model.recipe.method.learns or not self.model.large_size:
                scores = reported
        with watch("score"):
            if self.is_baseline:
                scores = {name: known[f"{name}_bicubic"] for name in self.scoring.names}
            else:
                scores = scores | self.scoring(images, truth_for(faces, self.degradation.scale))
            return images, scores | {"consistency": self._consistency(images, small)}
