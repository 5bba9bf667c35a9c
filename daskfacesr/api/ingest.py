"""Read image files into a face store."""

from typing import Any

from daskfacesr.cluster import Cluster
from daskfacesr.console import log, pluralize
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.evaluate.subjects import require_match
from daskfacesr.imaging.arrays import Size, parse_size
from daskfacesr.io.location import Location, PathLike
from daskfacesr.io.tables import read_landmarks
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.ingest import FilePlan, list_input, plan_one_size, want_landmarks
from daskfacesr.pipeline.inputs import Opener, is_files, parse_input, require_apart
from daskfacesr.pipeline.output import IngestSpec
from daskfacesr.pipeline.summary import Summary

ALIGNED_SIZE = "100x120"


@reword_errors()
def ingest(
    source: PathLike | list[PathLike],
    output: PathLike,
    *,
    subjects: str | None = None,
    landmarks: PathLike | None = None,
    size: str | None = None,
    prune: bool = False,
    **run: Any,
) -> Summary:
    """Read image files into a face store of one size, or bring that store up to date.

    Parameters
    ----------
    source
        A folder, an image, a zip or tar, a folder or pattern of shards, or a list of paths.
    output
        The face store.
    landmarks
        A table of eye, or eye and mouth, positions. Each of its rows gives an aligned face.
    size
        "WxH", to resize every image. With `landmarks`, "100x120" by default.
    subjects, prune, **run
        As for `hallucinate`.

    Examples
    --------
    >>> daskfacesr.ingest("photos", "faces.zarr", size="22x28").faces
    8
    >>> daskfacesr.open("faces.zarr").images.shape
    (8, 28, 22)
    """
    given, to, options = parse_input(source), Location.parse(output), RunOptions(**run)
    if not is_files(given):
        raise Refused(f"{given} holds faces already. Give it to jobs.hallucinate or jobs.fit.")
    require_apart(to, given)
    table = None if landmarks is None else read_landmarks(Location.parse(landmarks))
    wanted = parse_size(ALIGNED_SIZE if table and size is None else size)
    points = len(table.faces[0]) if table else 0
    spec = IngestSpec(subjects=subjects, size=str(wanted) if wanted else None, landmarks=points)

    with Cluster(options) as cluster, Opener(to, cluster, subjects) as opener:
        claimed = opener.claim(to, "faces")
        listing = opener.enter_context(list_input(given, claimed))
        plan = FilePlan(listing, claimed, spec, prune)
        if table:
            want_landmarks(plan, table)
        layout = plan_one_size(plan, wanted)
        if len(plan.files):
            require_match(plan.files["name"].tolist(), subjects)
        _, summary = plan.run(layout)
    summary.log_problems()
    faces = pluralize(summary.faces - summary.failed, "face")
    log.info("Wrote %s: %s of %s.", to, faces, Size(*layout.shape[:2]))
    return summary
