"""The rows of a comparison: how users name them, and the steps that compute them.

One step makes the small faces and scores bicubic, and the others reuse that. Beside each true
face, a step's rows carry the other images of that face, as columns of objects.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from daskfacesr.cluster import Stopwatch
from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size
from daskfacesr.imaging.color import as_rgb, luminance, split_alpha
from daskfacesr.imaging.degrade import ANY_SIZE_SCALES, Degradation
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.resample import crop_to_scale
from daskfacesr.io.file_names import face_files
from daskfacesr.io.location import Location
from daskfacesr.io.pairing import AMBIGUOUS, MISSING, pair_names
from daskfacesr.io.source import OK, Columns, Rows, Shape, Source, require_readable
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.ready import READY
from daskfacesr.pipeline.choose_model import choose_model, is_fitted
from daskfacesr.pipeline.ingest import plan_own_sizes
from daskfacesr.pipeline.inputs import InputData, input_root
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.restore import InputChunk, Restore
from daskfacesr.store.arrays import Schema

BASELINE, SMALL = "bicubic", "small"
_LONGEST_STEM = 100
_UNPAIRED = {MISSING: "no file has its name", AMBIGUOUS: "its name fits more than one file"}


def make_stem(label: str) -> str:
    """Return a name for a row's stores that is safe on any disk, whatever the label holds."""
    plain = re.sub(r"[^\w.,=+-]|^\W", "_", label, flags=re.ASCII)[:_LONGEST_STEM]
    if plain == label and not re.fullmatch(rf"(?i){SMALL}|.*\.model", plain):
        return plain
    return f"{plain}-{hashlib.sha256(os.fsencode(label)).hexdigest()[:6]}"


def parse_methods(methods: Any, has_bank: bool, leave_one_out: bool) -> list[tuple[str, Any]]:
    """Return each label with its Method, or with READY where the ready model is meant."""
    rows: list[tuple[str, Any]] = []
    for label, given in _pair_with_labels(methods):
        name, parameters = given, dict[str, str]()
        if isinstance(given, str):
            own, name, parameters = _parse_method(given)
            label = label or own
        if not parameters and (name == READY or (name == "portrait" and not has_bank)):
            rows.append((label, READY))
            continue
        method = make_method(name, parameters)
        label = label or _make_label(method)
        if method.learns and method.any_size and not has_bank:
            raise Refused(f"{label} cannot leave people out. Give --bank, or use --model {READY}.")
        if method.learns and not (has_bank or leave_one_out):
            raise Refused(f"{label} is fitted on a bank. Add --bank or --leave-one-out.")
        if not label == method.name == BASELINE:  # every comparison has that row
            rows.append((label, method))
    return rows


def parse_models(
    models: Any, scale: int | None, parameters: Mapping[str, Any] | None
) -> list[tuple[str, Model]]:
    """Load each model. Without a `scale`, the first that has its own gives it to the others."""
    named = [_parse_model(label, given) for label, given in _pair_with_labels(models)]
    if parameters and all(is_fitted(given) or given == READY for _, given, _ in named):
        raise Refused(
            "Here --set is for ONNX files. Give a method's parameters after commas: "
            "--method residue,rings=2."
        )
    names = Counter(label or _join(_name_model(given), own) for label, given, own in named)
    rows = []
    for label, given, own in sorted(
        named, key=lambda row: (not is_fitted(row[1]), row[1] == READY)
    ):
        name = _join(_name_model(given), own)
        if names[name] > 1 and isinstance(given, str | os.PathLike):
            name = _join(os.fspath(given), own)
        label = label or name
        if is_fitted(given):
            model = choose_model(given)
        else:
            own = {**(parameters or {}), **own} if given != READY else {}
            # With `detect`, a face restorer takes the usual scale rather than 1.
            model = choose_model(given, scale=scale, parameters=own, detect=True)
        if model.recipe.scale != (scale := scale or model.recipe.scale):
            raise Refused(
                f"The model {label} enlarges {model.recipe.scale} times, and this comparison "
                f"{scale} times. Compare each scale by itself; jobs.report sets the comparisons "
                "side by side."
            )
        rows.append((label, model))
    return rows


def require_distinct(labels: list[str]) -> None:
    """Refuse labels whose stores would collide, on a disk that ignores case too."""
    stems = [make_stem(label).lower() for label in labels]
    for position, label in enumerate(labels):
        if not label.strip() or stems[position] in stems[:position]:
            raise Refused(
                f"The label {label!r} is empty or taken. Give each row its own, as in "
                "--method LABEL=NAME, --model LABEL=MODEL or --outside LABEL=FOLDER."
            )


def _pair_with_labels(given: Any) -> list[tuple[str, Any]]:
    """Take one thing, several, or a dictionary of them by label. A missing label is empty."""
    if isinstance(given, Mapping):
        return [(str(label), each) for label, each in given.items()]
    if isinstance(given, str | os.PathLike) or callable(given) or not hasattr(given, "__iter__"):
        return [] if given is None else [("", given)]
    return [("", each) for each in given]


def _parse_method(text: str) -> tuple[str, str, dict[str, str]]:
    """Return the label, name and parameters in [LABEL=]NAME[,KEY=VALUE]..."""
    head, *pairs = (part.strip() for part in re.split(r",(?=\s*\w+\s*=)", text))
    label, _, name = head.rpartition("=")
    if re.search(r"[,:\s]", name) or ":" in label:
        raise Refused(
            f"--method is {text!r}. Give one method, with any parameters after commas: "
            "residue,rings=2. Repeat --method for another."
        )
    parameters = {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)}
    return label or ",".join([head, *pairs]), name, parameters


def _make_label(method: Method) -> str:
    values = ((spec, getattr(method, spec.name)) for spec in fields(method))
    changed = [f"{spec.name}={value}" for spec, value in values if value != spec.default]
    return ",".join([method.name, *changed])


def _parse_model(label: str, given: Any) -> tuple[str, Any, dict[str, str]]:
    """Return the label, model and parameters in [LABEL=]MODEL or [LABEL=]FILE.onnx,KEY=VALUE..."""
    if not isinstance(given, str) or os.path.exists(given):
        return label, READY if given is None else given, {}
    given, *pairs = re.split(r",(?=\w+=)", given) if ".onnx," in given.lower() else [given]
    if not label and (pair := re.fullmatch(r"([^/]+?)=(.+)", given)):
        label, given = pair.groups()
    return label, given, dict(pair.split("=", 1) for pair in pairs)


def _join(name: str, parameters: Mapping[str, str]) -> str:
    return ",".join([name, *map("=".join, parameters.items())])


def _name_model(given: Any) -> str:
    if isinstance(given, str | os.PathLike):
        return re.sub(r"(?i)\.(zarr|onnx)$", "", Location.parse(given).name)
    if isinstance(given, Model):
        return f"{given.recipe.method.name} model"
    return getattr(given, "__name__", type(given).__name__)


def truth_for(faces: Faces, scale: int) -> Faces:
    """Return the part of large faces that a result at this scale is scored against."""
    return crop_to_scale(split_alpha(faces)[0], scale)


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
        return cls(
            source, rows, version and version + hashlib.sha256(rows.tobytes()).hexdigest()[:16]
        )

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

    def beside(self, truth: Rows, span: slice, scale: int, *, is_small: bool) -> Rows:
        """Add the column `partner` and its checksum. A face without a usable partner fails."""
        status, images = truth.columns["status"].copy(), np.empty(len(truth), object)
        rows, crcs = self.rows[span], np.zeros(len(truth), np.uint32)
        for mark, reason in _UNPAIRED.items():
            status[truth.ok & (rows == mark)] = reason
        if len(paired := np.flatnonzero(status == OK)):
            found = self.source.take(rows[paired])
            crcs[paired] = checksums(found.images)
            facts = paired, found.images, found.columns["name"], found.columns["status"]
            for row, image, name, state in zip(*facts, strict=True):
                true, size = truth.images[row], Size(*image.shape[:2])
                small = Size(*true.shape[:2]).reduced(scale)
                wanted = small if is_small else small.enlarged(scale)
                if state != OK:
                    status[row] = f"{name}: {state}"
                elif size == wanted or (size == true.shape[:2] and not is_small):
                    faces = (
                        split_alpha(image[None])[0] if is_small else truth_for(image[None], scale)
                    )
                    images[row] = (as_rgb if true.ndim == 3 else luminance)(faces)[0]
                else:
                    status[row] = f"{name} is {size}, and should be {wanted}"
        more = {"status": status, "partner": images, "partner_crc": crcs}
        return Rows(truth.images, truth.columns | more)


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
        truth, scale = super()._read(item), self.degradation.scale
        return (
            self.partners.beside(truth, item.rows, scale, is_small=True) if self.partners else truth
        )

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
        found = Rows(truth.images, truth.columns | more)
        if not self.partners:
            return found
        return self.partners.beside(found, item.rows, self.degradation.scale, is_small=False)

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
            scores = (
                reported if self.model.recipe.method.learns or not self.model.large_size else {}
            )
        with watch("score"):
            if self.is_baseline:
                scores = {name: known[f"{name}_bicubic"] for name in self.scoring.names}
            else:
                scores = scores | self.scoring(images, truth_for(faces, self.degradation.scale))
            return images, scores | {"consistency": self._consistency(images, small)}
