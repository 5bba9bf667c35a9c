"""Telling a zarr store from a folder of images, and ours from anybody's."""

import zipfile
from contextlib import suppress

from daskfacesr.errors import Refused
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.io.source import Source
from daskfacesr.store import groups
from daskfacesr.store.store import Store


def find_store(location: Location) -> Location | None:
    """Return the zarr store that is here, or that a zip here holds, if there is one."""
    if any((location / marker).is_file() for marker in ZARR_MARKERS):
        return location
    if not (location.name.lower().endswith(".zip") and location.is_file()):
        return None
    try:
        with location.open("rb") as file, zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    except zipfile.BadZipFile:
        return None
    # The store is at the top, or is the one folder there.
    for top in "", names[0].partition("/")[0] + "/" if names else "":
        if all(n.startswith(top) for n in names) and {top + m for m in ZARR_MARKERS} & {*names}:
            return Location(f"zip://{top.rstrip('/')}::{location}")
    return None


def open_faces(store: Location) -> Source:
    if groups.read_attributes(store):
        return Store.open_finished(store, "faces", "result")
    from daskfacesr.io.zarr_arrays import ZarrFaces

    return ZarrFaces(store)


def find_source(location: Location) -> Location:
    """Return the files that a side store was read from, and any other location as it is."""
    if location.name.removesuffix(".zarr").endswith((".input", ".bank")):
        with suppress(Refused, OSError):
            return Location((groups.read_attributes(location) or {}).get("source") or location.url)
    return location


def list_origins(table: Store) -> list[Location]:
    """List the store itself, and every known place that its faces or its bank came from."""
    found, waiting = [], [table.location]
    while waiting:
        if (place := waiting.pop()) in found:
            continue
        found.append(place)
        with suppress(Refused, OSError):  # an input need not be within reach any more
            attributes = groups.read_attributes(place) or {}
            urls = [attributes.get(key) for key in ("input", "source", "bank_source")]
            waiting += [Location.parse(url) for url in urls if url]
            waiting += [place.beside("bank")] if attributes.get("kind") == "result" else []
    return found
