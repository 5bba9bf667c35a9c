"""Several methods, models and other tools on the same faces, in one table."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from daskfacesr.api.report import require_writable, write_reports
from daskfacesr.cluster import Cluster
from daskfacesr.console import log
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.evaluate.scores import Score, Scoring
from daskfacesr.evaluate.subjects import require_match
from daskfacesr.imaging.arrays import Size, hash_bytes
from daskfacesr.io.location import Location, PathLike, read_file
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.methods.network.running import NetworkMethod
from daskfacesr.models.model import DEFAULTS, Model, Recipe
from daskfacesr.models.ready import READY, ready_model
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.choose_model import choose_model, is_fitted
from daskfacesr.pipeline.compare import Compete, Partners, Shrink
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import fit_without_bank
from daskfacesr.pipeline.inputs import Opener, input_root, parse_input, require_apart
from daskfacesr.pipeline.job import Job, check_input, check_mode
from daskfacesr.pipeline.leave_one_out import HeldOutFolds
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.summary import Summary
from daskfacesr.reporting.results import BICUBIC, Result, Row
from daskfacesr.sinks import ExportFolder, FolderSink, write_export
from daskfacesr.store import groups
from daskfacesr.store.store import Store

TABLE, PAGE, SMALL = "table.csv", "report.html", "small"
_LONGEST_STEM = 100
_SHARED = "inputs/shared.zarr"
"""The side stores of the truth and the bank are named after this."""


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. Both dictionaries go by label."""

    rows: dict[str, Row]
    """Best first."""
    summaries: dict[str, Summary]
    """The `output` of each is that row's result store."""
    exit_code: int


@reword_errors()
def compare(
    truth: Any,
    output: PathLike,
    *,
    small: Any = None,
    bank: Any = None,
    leave_one_out: bool = False,
    folds: int | None = None,
    method: Any = None,
    model: Any = None,
    parameters: Mapping[str, Any] | None = None,
    outside: Mapping[str, Any] | None = None,
    scale: int | None = None,
    strength: float | None = None,
    device: str | None = None,
    degradation: str | None = None,
    seed: int | None = None,
    subjects: str | None = None,
    detect: bool = False,
    detector: PathLike | None = None,
    boxes: PathLike | None = None,
    min_confidence: float | None = None,
    convention: str | None = None,
    border: int | None = None,
    identity: PathLike | None = None,
    score: str | Sequence[str] = (),
    scores: Mapping[str, Score] | None = None,
    export_small: PathLike | None = None,
    **run: Any,
) -> Comparison:
    """Score several ways of restoring on the same faces. A rerun computes only what is new.

    Parameters
    ----------
    truth
        Large faces, given like the input of `hallucinate`: files, a store, or a uint8 array
        (N, H, W) or (N, H, W, 3).
    output
        A folder, for table.csv, report.html and a result store for each row.
    small
        Small faces to restore, paired with the truth by name. Without them, the truth is reduced.
        If they are as large as the truth, the scale is 1 and they are the baseline themselves.
    bank, leave_one_out, folds
        What the methods are fitted on, as for `hallucinate`.
    method
        Names such as "lcr" or "residue,rings=2", or instances of `Method`.
    model
        "ready", or anything else that `hallucinate` takes as a model. Like `method`, it is one, a
        list, or a dictionary of them by label.
    parameters
        How to feed the ONNX files. One file may have its own: "codeformer.onnx,weight=0.7".
    outside
        By label, other tools' restored faces, paired with the truth by name.
    scale, strength, device, degradation, seed, subjects
        As for `hallucinate`. The degradation both reduces the truth and is fitted under.
    detect, detector, boxes, min_confidence
        The truth is whole photos, and the sharp faces that are found in them are scored.
    convention, border
        PSNR and SSIM are of "luminance", "matlab-y" or "rgb", less `border` pixels at each edge.
    identity
        A 112x112 face embedding in an ONNX file, for the distance from the true face.
    score
        Further built-in scores: "lpips-vgg", or "lpips-vgg=FILE" with VGG16's weights.
    scores
        By name, functions of two uint8 batches, (restored, truth), that return shape (N,).
    export_small
        A folder to write the small faces to, for another tool.
    **run
        Where and how it runs, as for `hallucinate`.

    Examples
    --------
    >>> worst = lambda restored, truth: abs(restored.astype(int) - truth).max(axis=(1, 2))
    >>> found = daskfacesr.compare(
    ...     "photos", "out", bank=large, method=["residue", "spline"], scores={"worst": worst}
    ... )
    >>> sorted(found.rows)
    ['bicubic', 'residue', 'spline']
    >>> found.rows["residue"].gain > 0, found.rows["residue"].means["worst"] < 255
    (True, True)
    """
    check_mode(bank, None, False, leave_one_out, folds)
    options = RunOptions(**run)
    if not isinstance(outside := outside or {}, Mapping):
        raise Refused("Give --outside as a dictionary, such as {'theirs': 'folder/'}.")
    if not method and (bank is not None or leave_one_out):
        method = DEFAULTS["method"]
    model = model if method or model or outside else READY
    finder = Finder.of(detect, detector, boxes, min_confidence)
    tools = {str(label): parse_input(given) for label, given in outside.items()}
    methods = _parse_methods(method, bank is not None, leave_one_out)

    def list_entries(scale: int | None) -> tuple[Model, list[tuple[str, Any]]]:
        models = _parse_models(model, scale, parameters)
        scale = models[0][1].recipe.scale if models else scale
        plain = Model(Recipe.of(BICUBIC, None, scale, degradation, seed), None, {})
        return plain, [(BICUBIC, plain), *methods, *models, *((label, plain) for label in tools)]

    plain, entries = list_entries(scale)
    _require_distinct([label for label, _ in entries])

    folder, truth = Location.parse(output), parse_input(truth)
    small, bank = (None if given is None else parse_input(given) for given in (small, bank))
    if folder.is_file():
        raise Refused(f"{folder} is a file. Name a folder for the comparison.")
    table, page = folder / TABLE, folder / PAGE
    for file in table, page:
        require_writable(file, overwrite=True)
    read = truth, small, bank, *tools.values()
    for stem in SMALL, *(_make_stem(label) for label, _ in entries):
        require_apart(folder / f"{stem}.zarr", *read)
    exported = None if export_small is None else ExportFolder(Location.parse(export_small))
    if exported:
        exported.require_apart(map(input_root, read))

    scoring = Scoring.of(convention, border, read_file(identity, "embedding"), scores, score)
    with Cluster(options) as cluster, Opener(folder / _SHARED, cluster, subjects) as opener:
        if options.overwrite and not table.exists():  # it is going on with an interrupted run
            opener.overwrite = Overwrite.IF_DIFFERENT
        if not folder.exists():  # a refusal leaves nothing behind
            opener.callback(folder.remove_if_empty)
        opener.callback(opener.output.parent.remove_if_empty)
        unreduced = {} if small is None else {"applied_degradation": None, "applied_revision": 1}
        shrink = Job(
            input=truth,
            output=opener.claim(folder / f"{SMALL}.zarr", "faces"),
            opener=opener,
            step=Restore(model=plain, degradation=plain.recipe.degradation, scoring=scoring),
            finder=finder,
            prune=True,  # a comparison is of the faces as they are now
            settings=unreduced | {"model": None},
        )
        faces = shrink.open_input(is_aligned=leave_one_out).faces
        if subjects:
            require_match(faces.labels(slice(0, faces.count))["name"].tolist(), subjects)
        given = None if small is None else Partners.open(small, SMALL, shrink)
        if given and given.is_of_one_size(faces, scale, plain.recipe.scale):
            plain, entries = list_entries(1)
        shared: dict[str, Any] = {"degradation": plain.recipe.degradation, "scoring": scoring}
        shrink.step = Shrink(model=plain, partners=given, **shared)
        shrink.plan()
        jobs = {}
        for label, entry in entries:
            stem, learns = _make_stem(label), isinstance(entry, Method) and entry.learns
            theirs = Partners.open(tools[label], stem, shrink) if label in tools else None
            chosen = plain if entry is plain else _make_model(entry, shrink, strength, device)
            step = Compete(model=chosen, partners=theirs, is_baseline=label == BICUBIC, **shared)
            job = replace(shrink, output=opener.claim(folder / f"{stem}.zarr", "result"), step=step)
            job.settings = unreduced | ({"method": "outside"} if theirs else {})
            if learns:
                job.bank, job.leave_one_out, job.folds = bank, leave_one_out, folds
            elif entry is plain or isinstance(entry, Method):
                job.settings["model"] = None  # it has no weights to tell apart
            job.plan()
            check_input(_count_sizes(job), job, label)
            jobs[label] = job
        if opener.overwrite is Overwrite.YES:
            # All at once, so that the rerun of an interrupted --overwrite need not do it again.
            for job in shrink, *jobs.values():
                for store in filter(None, [job.output, job.fit.saved if job.fit else None]):
                    if groups.read_attributes(store.location):
                        groups.clear(store.location, store.kind, [])
            table.remove()

        shrunk, summaries = shrink.run(), {}
        reduced = Store.open_finished(shrink.output.location, "faces")
        if exported:
            write_export(FolderSink(reduced), exported, cluster)
        for label, job in jobs.items():
            log.info("Row %s", label)
            if shrunk.faces_computed and job.output.table:
                HeldOutFolds(job.output.table).folder.remove()  # they restored other small faces
            job.step = replace(job.step, small=reduced)
            summaries[label] = job.run(label=label, small=reduced.location.url)
            summaries[label].log_problems()
        results = [Result(summary.output) for summary in summaries.values()]
        rows = write_reports(results, page, table)
    exit_code = max(summary.exit_code for summary in summaries.values())
    return Comparison({row.label: row for row in rows}, summaries, exit_code)


def _count_sizes(job: Job) -> Counter[Size]:
    """Count the sizes of the true faces, once they are cut to a multiple of the scale."""
    scale, sizes = job.model.recipe.scale, Counter[Size]()
    for shape, count in job.faces.faces.shapes().items():
        sizes[Size(*shape[:2]).reduced(scale).enlarged(scale)] += count
    if not any(size.pixels for size in sizes):
        raise Refused(f"{job.faces} has no face that can be reduced {scale} times.")
    return sizes


def _make_model(entry: Any, shrink: Job, strength: float | None, device: str | None) -> Model:
    """Return a row's model, which is unfitted if the row is a method that learns."""
    degradation = shrink.model.recipe.degradation
    if isinstance(entry, Method):
        recipe = Recipe.of(entry, None, degradation.scale, degradation.name, degradation.seed)
        model = Model(recipe, None, {})
        if not entry.learns:
            [(size, _)] = _count_sizes(shrink).most_common(1)
            model = fit_without_bank(recipe, size, shrink.faces)
    else:
        model = entry if isinstance(entry, Model) else ready_model(degradation.scale)
    is_network = isinstance(model.recipe.method, NetworkMethod)
    return model.with_options(strength, device if is_network else None)


def _make_stem(label: str) -> str:
    """Return a name for a row's stores that is safe on any disk, whatever the label holds."""
    plain = re.sub(r"[^\w.,=+-]|^\W", "_", label, flags=re.ASCII)[:_LONGEST_STEM]
    if plain == label and not re.fullmatch(rf"(?i){SMALL}|.*\.model", plain):
        return plain
    return f"{plain}-{hash_bytes(os.fsencode(label))[:6]}"


def _parse_methods(methods: Any, has_bank: bool, leave_one_out: bool) -> list[tuple[str, Any]]:
    """Return each label with its Method, or with READY where the ready model is meant."""
    rows: list[tuple[str, Any]] = []
    for label, given in _pair_with_labels(methods):
        own, name, parameters = _parse_method(given) if isinstance(given, str) else ("", given, {})
        label = label or own
        if not parameters and (name == READY or (name == "portrait" and not has_bank)):
            rows.append((label, READY))
            continue
        method = make_method(name, parameters)
        changed = [f.name for f in fields(method) if getattr(method, f.name) != f.default]
        label = label or ",".join([method.name, *(f"{n}={getattr(method, n)}" for n in changed)])
        if method.learns and method.any_size and not has_bank:
            raise Refused(f"{label} cannot leave people out. Give --bank, or use --model {READY}.")
        if method.learns and not (has_bank or leave_one_out):
            raise Refused(f"{label} is fitted on a bank. Add --bank or --leave-one-out.")
        if not label == method.name == BICUBIC:  # every comparison has that row
            rows.append((label, method))
    return rows


def _parse_models(
    models: Any, scale: int | None, parameters: Mapping[str, Any] | None
) -> list[tuple[str, Model]]:
    """Load each model. Without a `scale`, the first that has its own gives it to the others."""
    named = [_parse_model(label, given) for label, given in _pair_with_labels(models)]
    if parameters and all(is_fitted(given) or given == READY for _, given, _ in named):
        raise Refused(
            "Here --set is for ONNX files. Give a method's parameters after commas: "
            "--method residue,rings=2."
        )
    names = Counter(label or _label_model(given, own) for label, given, own in named)
    rows = []
    named.sort(key=lambda row: (not is_fitted(row[1]), row[1] == READY))
    for label, given, own in named:
        name = _label_model(given, own)
        label = label or _label_model(given, own, in_full=names[name] > 1)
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


def _require_distinct(labels: list[str]) -> None:
    """Refuse labels whose stores would collide, on a disk that ignores case too."""
    stems = [_make_stem(label).lower() for label in labels]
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


def _parse_model(label: str, given: Any) -> tuple[str, Any, dict[str, str]]:
    """Return the label, model and parameters in [LABEL=]MODEL or [LABEL=]FILE.onnx,KEY=VALUE..."""
    if not isinstance(given, str) or os.path.exists(given):
        return label, READY if given is None else given, {}
    given, *pairs = re.split(r",(?=\w+=)", given) if ".onnx," in given.lower() else [given]
    if not label and (pair := re.fullmatch(r"([^/]+?)=(.+)", given)):
        label, given = pair.groups()
    return label, given, dict(pair.split("=", 1) for pair in pairs)


def _label_model(given: Any, parameters: Mapping[str, str], in_full: bool = False) -> str:
    name = getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str | os.PathLike):
        stem = re.sub(r"(?i)\.(zarr|onnx)$", "", Location.parse(given).name)
        name = os.fspath(given) if in_full else stem
    elif isinstance(given, Model):
        name = f"{given.recipe.method.name} model"
    return ",".join([name, *map("=".join, parameters.items())])
