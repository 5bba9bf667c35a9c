"""Pictures in, better pictures out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from daskfacesr.api.hallucinate import run_job
from daskfacesr.console import format_bytes, log, pluralize
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.manifest import PAGE
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.choose_model import choose_auto_models, choose_model, is_fitted
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.inputs import (
    input_root,
    is_files,
    is_named_like_a_file,
    parse_input,
    require_apart,
)
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.summary import Summary, describe_faces
from daskfacesr.reporting.gallery import GallerySink
from daskfacesr.sinks import Export, ExportFolder, check_options
from daskfacesr.sinks.sink import SAME_FORMAT
from daskfacesr.store.groups import RESTORED_FACES


@reword_errors()
def restore(
    pictures: Any,
    output: PathLike,
    *,
    scale: int | str = "auto",
    strength: float | None = None,
    model: Any = None,
    parameters: Mapping[str, Any] | None = None,
    device: str | None = None,
    detector: PathLike | None = None,
    min_confidence: float | None = None,
    metadata: str = "safe",
    prune: bool = False,
    dry_run: bool = False,
    **run: Any,
) -> Summary:
    """Write each picture restored, under its own name, or bring those files up to date.

    Parameters
    ----------
    pictures
        Whole photos or bare faces: a file, a folder, an archive, a pattern or a list of paths.
    output
        A folder. Besides the pictures it gets metrics.csv, index.html, and in .daskfacesr/ the
        stores that let a rerun skip what is done.
    scale
        1, 2, 3, 4 or 8. With "auto", each picture gets the largest of 4, 2 and 1 that keeps it
        within 16 megapixels, unless `model` was fitted at one scale.
    metadata
        What a picture keeps: "safe" is its dates, caption, keywords, rights and face regions,
        "all" is its location too, and "none" is nothing.
    strength, model, parameters, device, detector, min_confidence, prune, dry_run, **run
        As for `hallucinate`.

    Examples
    --------
    >>> summary = daskfacesr.restore("photos/000.png", "restored", scale=2)
    >>> summary.photos, summary.exit_code
    (1, 0)
    """
    options, given, out = RunOptions(**run), parse_input(pictures), Location.parse(output)
    check_options(SAME_FORMAT, metadata, photos=True)
    if not is_files(given):
        raise Refused(f"{given} is an array or a store, not picture files. Use jobs.hallucinate.")
    if is_named_like_a_file(out):
        raise Refused(
            f"{out} is named like a file, but the output is a folder, in which each picture keeps "
            f"its own name. Choose a name such as {out.name.partition('.')[0] or 'restored'}/."
        )
    folder, result = ExportFolder(out), out / RESTORED_FACES
    folder.require_apart([input_root(given)])
    require_apart(stores := result.parent, given)

    if scale != "auto" and not isinstance(scale, int):
        raise Refused(f"--scale is {scale!r}. Choose auto, 1, 2, 3, 4 or 8.")
    asked: dict[str, Any] = {"parameters": parameters, "strength": strength, "device": device}
    is_auto = scale == "auto" and not is_fitted(model)
    by_scale = choose_auto_models(model, **asked) if is_auto else {}
    fixed = scale if isinstance(scale, int) else None
    chosen = by_scale[max(by_scale)] if by_scale else choose_model(model, scale=fixed, **asked)
    if chosen.large_size:
        raise Refused(
            f"This model takes only aligned faces of {chosen.small_size}. Give it to "
            "jobs.hallucinate, or leave out --model."
        )
    finder = Finder.of(True, detector, None, min_confidence)
    step = Restore(model=chosen, by_scale=by_scale)
    job = partial(Job, input=given, step=step, finder=finder, prune=prune)
    export, is_new = Export(folder, GallerySink, SAME_FORMAT, metadata), not out.exists()
    try:
        summary = run_job(job, result, export, None, options, dry_run)
    finally:  # a refusal leaves nothing behind
        for empty in [stores, out] if is_new else [stores]:
            empty.remove_if_empty()
    if dry_run:
        return summary

    summary = replace(summary, disk_bytes=sum(stores.sizes().values()))
    log.info("%s had %s.", pluralize(summary.photos, "picture"), describe_faces(summary))
    log.info("See them before and after in %s.", out / PAGE)
    taken = f"The stores in {stores} take {format_bytes(summary.disk_bytes)}"
    log.info("%s. They let a rerun skip what is done, and can be deleted.", taken)
    return summary
