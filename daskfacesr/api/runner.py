"""What `hallucinate` and `restore` share: check or try a job, run it, and export its result."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from math import ceil

import pandas as pd

from daskfacesr.cluster import Cluster
from daskfacesr.console import forecast_job, log, pluralize
from daskfacesr.errors import Refused
from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.file_names import METRICS, PAGE
from daskfacesr.io.files import FileReader
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.inputs import Opener, find_unread, is_files, open_array
from daskfacesr.pipeline.job import Job
from daskfacesr.pipeline.output import Output, Overwrite
from daskfacesr.pipeline.readers import survey
from daskfacesr.pipeline.summary import (
    Summary,
    describe_failures,
    describe_vanished,
    format_bytes,
    log_lines,
)
from daskfacesr.pipeline.trial import STAGES, Trial
from daskfacesr.reporting.gallery import GallerySink
from daskfacesr.sinks import ExportFolder, PhotoSink, write_export
from daskfacesr.sinks.photos import require_pasteable, why_unwritable
from daskfacesr.sinks.sink import SAME_FORMAT, Sink
from daskfacesr.store.store import Store


@dataclass(frozen=True)
class Export:
    """Where and how a result is to be written as files."""

    folder: ExportFolder
    sink: type[Sink]
    format: str
    metadata: str

    @property
    def is_of_photos(self) -> bool:
        return issubclass(self.sink, PhotoSink)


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
        output = Output(to, "result", opener.overwrite) if dry_run else opener.claim(to, "result")
        opener.overwrite = output.overwrite
        job = make_job(output=output, opener=opener)
        if export and export.is_of_photos:
            require_pasteable(job.make_spec())
        trial = Trial(job)
        if export:
            trial = Trial(job, export.folder.location, export.format, export.is_of_photos)
        if dry_run:
            return _try_job(job, trial, export)

        def check_files(reader: FileReader, files: pd.DataFrame) -> None:
            _require_writable(job, export, reader, files)
            trial.use_files(reader, files)
            trial.require_room()

        opener.before_reading = check_files
        with forecast_job(trial.estimate_stages):
            job.plan()
            if not is_files(job.input):
                trial.use_array(job.faces.faces)
                trial.require_room()
            summary = job.run()
            opener.close()  # the stores stay, whatever becomes of the export
            summary.log_failures("picture" if export and export.sink is GallerySink else "face")
            log_lines(describe_vanished(summary.vanished))
            if export:
                summary = _write(job, export, summary)
    return summary


def _write(job: Job, export: Export, summary: Summary) -> Summary:
    result, more = Store.open_finished(job.output.location, "result"), {}
    if export.is_of_photos:
        more["models"] = job.step.by_scale or {job.model.recipe.scale: job.model}
    sink = export.sink(result, export.format, export.metadata, **more)
    written = write_export(sink, export.folder, job.opener.cluster)
    if written.failures != summary.failures or written.failed != summary.failed:
        written.log_failures("exported file")
    return replace(summary, export_failed=written.failed)


def _require_writable(
    job: Job, export: Export | None, reader: FileReader, files: pd.DataFrame
) -> None:
    """Find, from their names and headers, the whole photos that the export could not write."""
    if not (export and export.is_of_photos):
        return
    export.folder.require_apart([reader.location])
    if export.format == SAME_FORMAT:
        same = files["name"][files["name"].str.contains(r"(?i)\.(?:jpe?g|png)$")]
        export.folder.require_free([*same, METRICS, *[PAGE] * (export.sink is GallerySink)])
    if job.step.by_scale:  # those scales suit every picture
        return
    scale = job.model.recipe.scale
    for size, name in survey(reader, files, True, job.opener.cluster).examples.items():
        own = "jpeg" if name.lower().endswith((".jpg", ".jpeg")) else "png"
        format = own if export.format == SAME_FORMAT else export.format
        if fault := why_unwritable(size, scale, format):
            if export.sink is GallerySink:
                raise Refused(
                    f"{name} is {size}, which is too large to write at scale {scale}. Choose a "
                    "smaller --scale, or leave it out: then each picture gets a scale that fits."
                )
            log.warning("Warning: %s will not be exported: %s.", name, fault)


def _try_job(job: Job, trial: Trial, export: Export | None) -> Summary:
    """Say what the job has to do and what that will take, without writing anything."""
    job.require_same_settings()
    to = job.output.location
    if is_files(job.input):
        # Only a compressed tar needs this folder, to be unpacked into.
        spool = Location.parse(job.opener.enter_context(tempfile.TemporaryDirectory())) / "spool"
        listing = list_files(job.input, spool)
        is_done = job.output.table and job.output.table.is_finished
        files = listing.files
        if is_done and (not export or (export.folder.location / METRICS).exists()):
            role = "photos" if job.finder else "bank" if job.leave_one_out else "input"
            files = find_unread(listing, to.beside(role))
        _require_writable(job, export, listing.reader, files)
        trial.use_files(listing.reader, files)
        size = format_bytes(listing.files["size"].sum())
        found = f"{listing.reader.location} has {pluralize(len(listing.files), 'file')} ({size})"
    else:
        trial.use_array(source := open_array(job.input))
        found = f"{source} has {pluralize(source.count, 'face')}"
    log.info("%s, of which %s are still to do.", found, f"{trial.count:,}")

    cost = trial.estimate(12, 10)
    workers = max(1, min(job.opener.cluster.threads, trial.count))
    seconds = sum(cost[stage] for stage in STAGES) / workers
    log.info("  faces  about %s", f"{cost['faces']:,.0f}")
    log.info(
        "  time   about %s on %s", timedelta(seconds=ceil(seconds)), pluralize(workers, "core")
    )
    if job.needs_fit:
        log.info("         and more to fit and run the method, which cannot be timed unfitted")
    exported = f", and {format_bytes(cost['export_bytes'])} of files" if export else ""
    log.info("  disk   about %s of stores%s", format_bytes(cost["store_bytes"]), exported)
    failures = [[*each] for each in trial.failures.items() if has_image_suffix(each[0])]
    log_lines(describe_failures(len(failures), failures, "sampled file"))
    trial.require_room(cost)
    log.info("Nothing was written.")
    disk = round(cost["store_bytes"] + cost["export_bytes"])
    return Summary(to.url, round(cost["faces"]), 0, 0, seconds, disk_bytes=disk)
