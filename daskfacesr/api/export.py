"""A store to image files and metrics.csv."""

from contextlib import ExitStack
from typing import Any

from daskfacesr.cluster.connection import Cluster
from daskfacesr.console import counted, log
from daskfacesr.errors import Refused, names_keywords
from daskfacesr.imaging.types import strings
from daskfacesr.io.encoders import ENCODINGS
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location, PathLike
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.face_pictures import FacePictures, exported_names
from daskfacesr.pipeline.paste import PhotoPlan, photos_of
from daskfacesr.pipeline.summary import Summary
from daskfacesr.pipeline.write_files import write_files
from daskfacesr.store.export_folder import METRICS, ExportFolder
from daskfacesr.store.groups import SPOOL
from daskfacesr.store.metrics_table import metrics_csv, metrics_of
from daskfacesr.store.opening import list_origins
from daskfacesr.store.store import Store


@names_keywords
def export(
    store: PathLike, folder: PathLike, *, format: str = "png", photos: bool = False, **run: Any
) -> Summary:
    """Write each face under its original name, with metrics.csv, or bring that up to date.

    Parameters
    ----------
    store
        A finished result or face store.
    folder
        Where the files go. Only files that an export wrote are ever replaced unasked.
    format
        "png", "jpeg" or "webp".
    photos
        Write the whole photos of a result made with `detect`, enlarged, with their restored faces.
    **run
        Where and how it runs, as for `hallucinate`.

    Examples
    --------
    >>> _ = daskfacesr.hallucinate(small, "out.zarr")
    >>> daskfacesr.export("out.zarr", "restored", format="jpeg").faces
    8
    """
    encoding = encoding_of(format)
    table = Store.open_finished(Location.parse(store), "faces", "result")
    with Cluster(RunOptions(**run)) as cluster:
        write = export_photos if photos else export_table
        summary = write(table, ExportFolder(Location.parse(folder)), encoding, cluster)
    summary.log_failures("photo" if photos else "face")
    return summary


def encoding_of(format: str) -> str:
    encoding = format.lower().replace("jpg", "jpeg")
    if encoding not in ENCODINGS:
        raise Refused(f"Unknown format {format!r}. Choose {', '.join(ENCODINGS)}.")
    return encoding


def export_table(table: Store, folder: ExportFolder, encoding: str, cluster: Cluster) -> Summary:
    origins = list_origins(table)
    folder.require_apart(origins)
    columns, pictures = metrics_of(table), FacePictures(table, encoding)
    files = exported_names(columns, encoding)
    folder.require_inside(files, origins)
    metrics = metrics_csv(columns | {"file": strings(files)})
    identity = f"{table.book.store_id}-faces-{encoding}"
    with folder.claimed():
        summary = write_files(
            pictures,
            pictures.item,
            files,
            metrics,
            folder,
            identity,
            cluster,
            pictures.seconds_a_file,
        )
    images = counted(summary.faces - summary.failed, "image")
    log.info("%s has %s and %s.", folder.location, images, METRICS)
    return summary


def export_photos(table: Store, folder: ExportFolder, encoding: str, cluster: Cluster) -> Summary:
    """metrics.csv still has a row for each face, whose `file` is the photo that shows it."""
    photos, place = photos_of(table)
    origins = [*list_origins(table), *list_origins(photos)]
    folder.require_apart(origins)
    identity = f"{table.book.store_id}-photos-{encoding}"
    with folder.claimed(), ExitStack() as exits:
        exits.callback((spool := folder.work / SPOOL).remove)
        plan = PhotoPlan(photos, table, list_files(place, spool), encoding)
        files = exported_names(labels := plan.labels, encoding)
        folder.require_inside(files, origins)
        columns, file_of = metrics_of(table), dict(zip(labels["name"].tolist(), files, strict=True))
        shown_in = [file_of.get(photo, "") for photo in columns["photo"].tolist()]
        metrics = metrics_csv(columns | {"file": strings(shown_in)})
        summary = write_files(
            plan.pictures, plan.item, files, metrics, folder, identity, cluster, plan.seconds_a_file
        )
    written = counted(summary.faces - summary.failed, "photo")
    log.info("%s has %s and %s.", folder.location, written, METRICS)
    return summary
