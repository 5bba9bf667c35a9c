"""What `hallucinate` and `restore` share: check or try a job, run it, and export its result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from daskfacesr.api.trial import Trial
from daskfacesr.cluster import Cluster
from daskfacesr.console import forecast_job
from daskfacesr.io.location import Location
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.inputs import Opener, is_files
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.output import Output, Overwrite
from daskfacesr.pipeline.summary import Summary
from daskfacesr.sinks import Export, write_export
from daskfacesr.sinks.photos import require_pasteable
from daskfacesr.store.store import Store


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
        unclaimed = partial(Output, overwrite=opener.overwrite, cluster=cluster)
        output = (unclaimed if dry_run else opener.claim)(to, "result")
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
