"""Restoring faces in bulk, under a simulated degradation, or leaving each person out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from daskfacesr.api.trial import Trial
from daskfacesr.cluster import Cluster
from daskfacesr.console import forecast_job, log, log_lines
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.evaluate.scores import Score, Scoring
from daskfacesr.imaging.arrays import parse_size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.io.location import Location, PathLike, read_file
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Method
from daskfacesr.methods.outside import Outside
from daskfacesr.models.model import Model, Recipe
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.choose_model import choose_model, require_own_recipe
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.inputs import Opener, input_root, is_files, parse_input, require_apart
from daskfacesr.pipeline.job import Job, check_mode
from daskfacesr.pipeline.output import Output, Overwrite
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.summary import Summary, describe_faces, describe_scores
from daskfacesr.sinks import (
    Export,
    ExportFolder,
    FolderSink,
    PhotoSink,
    check_options,
    write_export,
)
from daskfacesr.sinks.photos import require_pasteable
from daskfacesr.store.store import Store


@reword_errors()
def hallucinate(
    input: Any,
    output: PathLike,
    *,
    bank: Any = None,
    model: Any = None,
    simulate: bool = False,
    leave_one_out: bool = False,
    folds: int | None = None,
    method: str | Method | None = None,
    parameters: Mapping[str, Any] | None = None,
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
    size: str | None = None,
    convention: str | None = None,
    border: int | None = None,
    identity: PathLike | None = None,
    score: str | Sequence[str] = (),
    scores: Mapping[str, Score] | None = None,
    export: PathLike | None = None,
    format: str = "png",
    photos: bool = False,
    metadata: str = "safe",
    prune: bool = False,
    dry_run: bool = False,
    **run: Any,
) -> Summary:
    """Restore every face of `input` into a result store, or bring that store up to date.

    Parameters
    ----------
    input
        A folder, an archive, a pattern, a list of paths, a zarr store, or a uint8 NumPy, Dask or
        xarray array, (N, h, w) or (N, h, w, 3).
    output
        The result store. Read it with `open`.
    bank
        Large faces to fit a method on, given like `input`.
    model
        A fitted model or its path, an ONNX file, a `torch.nn.Module`, or a function from one uint8
        (N, h, w, 3) batch to another. With no model and no bank, the ready model is used.
    simulate
        The input is large: reduce it, restore it and score it.
    leave_one_out, folds
        The input is the bank: score each person, or each of `folds` groups, without their photos.
    method, parameters, scale, degradation, seed
        As for `fit`. With an ONNX file, `parameters` says how to feed it.
    strength
        From 0, which is plain enlargement, to 1, the default.
    device
        Where a network runs: "cpu", the default, or "cuda", "coreml" and so on.
    subjects
        A regular expression whose first group, found in a file's name, is the person.
    detect, detector, boxes, min_confidence
        The input is whole photos. Their faces are found by YuNet, from its package or from the
        ONNX file `detector`, with a confidence of 0.5 or `min_confidence`. Or they are read from
        the table `boxes`.
    size
        "WxH": give the restored faces as one (N, H, W, 3) array.
    convention, border, identity, score, scores
        How results are scored, as for `compare`.
    export, format, photos, metadata
        A folder to write the faces, or the whole photos, to as well, as `export` does.
    prune
        Remove the rows whose source has vanished.
    dry_run
        Write nothing, but try a sample, and estimate the faces, the time and the disk.
    **run
        `client`, `scheduler`, `scheduler_file`, `workers`, `chunk_size`, `overwrite`,
        `patience`, `dashboard_address` and `performance_report`. None changes a result.

    Examples
    --------
    >>> daskfacesr.hallucinate("photos", "out.zarr", export="restored").faces
    8
    >>> summary = daskfacesr.hallucinate("photos", "scored.zarr", bank=large, simulate=True)
    >>> summary.means["psnr"] > summary.means["psnr_bicubic"]
    True
    """
    check_mode(bank, model, simulate, leave_one_out, folds)
    options, format = RunOptions(**run), check_options(format, metadata, photos)
    finder = Finder.of(detect, detector, boxes, min_confidence)
    is_scored = simulate or leave_one_out
    asked = convention not in (None, Scoring.convention), border, identity, score, scores
    if any(asked) and not is_scored:
        raise Refused("Scores need the true faces. Add --simulate or --leave-one-out.")

    given, to, frame = parse_input(input), Location.parse(output), parse_size(size)
    bank = None if bank is None else parse_input(bank)
    require_apart(to, given, bank)
    require_apart(to.beside("input"), bank if is_files(given) else None)
    require_apart(to.beside("bank"), given if is_files(bank) else None)
    files, sink = None, PhotoSink if photos else FolderSink
    if export is not None:
        files = Export(ExportFolder(Location.parse(export)), sink, format, metadata)
        files.folder.require_apart([input_root(given), input_root(bank), to])

    if bank is not None or leave_one_out:
        recipe = Recipe.of(method, parameters, scale, degradation, seed)
        chosen = Model(recipe, None, {}).with_options(strength, device)
    else:
        if model is None and method is not None and not (named := make_method(method, {})).any_size:
            raise Refused(f"{named.name} is fitted on a bank. Add --bank, or leave out --method.")
        chosen = choose_model(model, scale, parameters, strength, device, detect=bool(finder))
        fitted_under = None if simulate else degradation
        require_own_recipe(chosen, method=method, degradation=fitted_under, seed=seed)
    own = chosen.recipe.degradation
    applied = Degradation(degradation or own.name, own.scale, own.seed) if is_scored else None
    if photos and not files:
        raise Refused("--photos says what to export. Add --export and a folder.")

    scoring = Scoring.of(convention, border, read_file(identity, "embedding"), scores, score)
    step = Restore(model=chosen, degradation=applied, scoring=scoring, frame=frame)
    job = partial(Job, input=given, step=step, bank=bank, finder=finder, prune=prune)
    job = partial(job, leave_one_out=leave_one_out, folds=folds)
    summary = run_job(job, to, files, subjects, options, dry_run)
    if not dry_run:
        log.info("%s has %s.", to, describe_faces(summary))
        is_outside = isinstance(used := chosen.recipe.method, Outside)
        log_lines(describe_scores(summary.means, chosen.bank_name if is_outside else used.name))
    return summary


def run_job(
    make_job: Callable[..., Job],
    to: Location,
    export: Export | None,
    subjects: str | None,
    options: RunOptions,
    dry_run: bool,
) -> Summary:
    """Bring the result at `to` and its export up to date, or say what that would take.

    `make_job` is given those fields of a Job that need a cluster or a lease.
    """
    with Cluster(options) as cluster, Opener(to, cluster, subjects) as opener:
        if options.overwrite and export and export.folder.is_unfinished:
            opener.overwrite = Overwrite.IF_DIFFERENT
        if dry_run:
            output = Output(to, "result", opener.overwrite, cluster)
        else:
            output = opener.claim(to, "result")
        opener.overwrite = output.overwrite
        job = make_job(output=output, opener=opener)
        trial = Trial(job, export)
        if trial.has_photos:
            require_pasteable(job.make_spec())
        if dry_run:
            return trial.report()
        opener.before_reading = trial.check_files
        with forecast_job(trial.estimate_stages):
            job.plan()
            if not is_files(job.input):
                trial.use_array(job.faces.faces)
                trial.require_room()
            summary = job.run()
            opener.close()  # the stores stay, whatever becomes of the export
            summary.log_problems("picture" if trial.has_page else "face")
            if not export:
                return summary
            models = job.step.by_scale or {job.model.recipe.scale: job.model}
            more = {"models": models} if trial.has_photos else {}
            result = Store.open_finished(to, "result")
            sink = export.sink(result, export.format, export.metadata, **more)
            written = write_export(sink, export.folder, cluster)
    if written.failures != summary.failures or written.failed != summary.failed:
        written.log_problems("exported file")
    return replace(summary, export_failed=written.failed)
