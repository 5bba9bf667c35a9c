"""Several methods, models and other tools on the same faces, in one table."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from daskfacesr.api.export import export_table
from daskfacesr.api.report import write_reports
from daskfacesr.cluster.connection import Cluster
from daskfacesr.errors import Refused, names_keywords
from daskfacesr.evaluate.scores import Score
from daskfacesr.evaluate.subjects import compile_subjects
from daskfacesr.io.location import Location, PathLike
from daskfacesr.models.recipe import Recipe
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.compare_entries import (
    BASELINE,
    SMALL,
    Entry,
    entries_of,
    saved_entries,
    scale_of,
)
from daskfacesr.pipeline.compare_inputs import SharedInputs
from daskfacesr.pipeline.compare_run import Comparing
from daskfacesr.pipeline.inputs import Opener, named, place_of, require_apart
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.request import choose_mode, scoring_of
from daskfacesr.pipeline.summary import SOME_FACES_FAILED, Summary
from daskfacesr.reporting.contests import contests_of
from daskfacesr.reporting.destination import require_writable
from daskfacesr.reporting.ranking import Row
from daskfacesr.reporting.results import Result
from daskfacesr.store.export_folder import ExportFolder

TABLE, PAGE, COPIES = "table.csv", "report.html", "inputs"


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. Both dictionaries go by label."""

    rows: dict[str, Row]
    """Best first."""
    summaries: dict[str, Summary]
    """The `output` of each is that row's result store."""
    exit_code: int


@names_keywords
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
    outside: Mapping[str, Any] | None = None,
    scale: int | None = None,
    degradation: str | None = None,
    seed: int | None = None,
    subjects: str | None = None,
    convention: str | None = None,
    border: int | None = None,
    identity: PathLike | None = None,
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
    bank, leave_one_out, folds
        What the methods are fitted on, as for `hallucinate`.
    method
        Names such as "lcr" or "residue,rings=2", or instances of `Method`.
    model
        Saved models, their paths, or "ready". Like `method`, it is one, a list, or a dictionary
        of them by label.
    outside
        By label, other tools' restored faces, paired with the truth by name.
    scale, degradation, seed, subjects
        As for `hallucinate`. The degradation both reduces the truth and is fitted under.
    convention, border
        PSNR and SSIM are of "luminance", "matlab-y" or "rgb", less `border` pixels at each edge.
    identity
        A 112x112 face embedding in an ONNX file, for the distance from the true face.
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
    choose_mode(bank, None, False, leave_one_out, folds)
    options, scoring = RunOptions(**run), scoring_of(convention, border, identity, scores)
    compile_subjects(subjects)
    saved = saved_entries(model)
    reduction = Recipe.of(BASELINE, None, scale_of(saved, scale), degradation, seed).degradation
    entries = [
        Entry(BASELINE),
        *entries_of(
            method, saved, outside, reduction, has_bank=bank is not None, leaves_out=leave_one_out
        ),
    ]

    folder, truth = Location.parse(output), named(truth)
    small, bank = (None if given is None else named(given) for given in (small, bank))
    if folder.is_file():
        raise Refused(f"{folder} is a file. Name a folder for the comparison.")
    table, page = folder / TABLE, folder / PAGE
    for file in table, page:
        require_writable(file, overwrite=True)
    read = truth, small, bank, *(entry.outside for entry in entries)
    for stem in SMALL, *(entry.stem for entry in entries):
        require_apart(folder / f"{stem}.zarr", *read)
    exported = None if export_small is None else ExportFolder(Location.parse(export_small))
    if exported:
        exported.require_apart(filter(None, map(place_of, read)))

    overwrite = Overwrite.NO
    if options.overwrite:  # without a table, it is going on with an interrupted run
        overwrite = Overwrite.YES if table.exists() else Overwrite.IF_DIFFERENT
    with ExitStack() as exits:
        if not folder.exists():  # a refusal leaves nothing behind
            exits.callback(folder.remove_if_empty)
        exits.callback((folder / COPIES).remove_if_empty)
        cluster = exits.enter_context(Cluster(options))
        inputs = SharedInputs(
            true_faces=truth,
            bank_faces=bank,
            leaves_out=leave_one_out,
            folds=folds,
            scale=reduction.scale,
            opener=Opener(folder / COPIES / "shared.zarr", cluster, overwrite, subjects),
            exits=exits,
        )
        job = Comparing(
            folder=folder, inputs=inputs, degradation=reduction, scoring=scoring, small_faces=small
        )
        shrinking, plans = job.plan_small(), list(map(job.plan, entries))
        if overwrite is Overwrite.YES:
            job.discard_earlier()
            table.remove()
        reduced = job.shrink(shrinking)
        if exported:
            export_table(reduced, exported, "png", cluster)
        summaries = {}
        for plan in plans:
            summaries[plan.label] = job.carry_out(plan, reduced)
            summaries[plan.label].log_failures()
        results = [Result.open(summary.output) for summary in summaries.values()]
        rows = write_reports(contests_of(results), page, table)
    has_failures = inputs.failed_files or any(summary.failed for summary in summaries.values())
    return Comparison(
        {row.label: row for row in rows}, summaries, SOME_FACES_FAILED if has_failures else 0
    )
