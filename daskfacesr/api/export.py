"""Write a store's faces, or their whole photos, as files."""

from typing import Any

from daskfacesr.cluster import Cluster
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.io.location import Location, PathLike
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.summary import Summary
from daskfacesr.sinks import SINKS, ExportFolder, check_options, write_export
from daskfacesr.store.store import Store


@reword_errors()
def export(
    store: PathLike,
    folder: PathLike,
    *,
    format: str = "png",
    photos: bool = False,
    shards: bool = False,
    sink: str | None = None,
    metadata: str = "safe",
    **run: Any,
) -> Summary:
    """Write each face under its original name, with metrics.csv, or bring that up to date.

    Parameters
    ----------
    store
        A finished result or face store.
    folder
        Where the files go. Only files that an export wrote are ever replaced or removed.
    format
        "png", "jpeg" or "webp". With `photos`, "same" keeps each photo's own name and format.
    photos
        Write the whole photos of a result made with `detect`, restored and enlarged.
    shards
        Write WebDataset tars in place of a file for each face.
    sink
        The kind of export by its name: "folder", which is the default, "photos" or "shards".
    metadata
        What whole photos keep: "safe" is their dates, captions, keywords, rights and face
        regions, "all" is their location too, and "none" is nothing. Faces never have any.
    **run
        Where and how it runs, as for `hallucinate`. With `overwrite`, it may replace the export
        of another store, or one of another kind.

    Examples
    --------
    >>> _ = daskfacesr.hallucinate(small, "out.zarr")
    >>> daskfacesr.export("out.zarr", "restored", format="jpeg").faces
    8
    """
    flags = [name for name, is_set in (("photos", photos), ("shards", shards)) if is_set]
    kind = " and ".join(sorted({*flags, sink} if sink else flags)) or "folder"
    if kind not in SINKS:
        raise Refused(f"An export cannot be of {kind}. Choose one of {', '.join(SINKS)}.")
    format = check_options(format, metadata, kind == "photos")
    faces = Store.open_finished(Location.parse(store), "faces", "result")
    chosen = SINKS[kind](faces, format, metadata)
    with Cluster(RunOptions(**run)) as cluster:
        summary = write_export(chosen, ExportFolder(Location.parse(folder)), cluster)
    summary.log_problems(chosen.unit)
    return summary
