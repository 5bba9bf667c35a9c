"""Decide which listed files are not input: system files, side files, videos and our own output."""

import re
from collections.abc import Collection, Iterable

from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.files import File, FileReader, version_of
from daskfacesr.io.location import ZARR_MARKERS
from daskfacesr.io.manifest import (
    MANIFEST,
    UNFINISHED,
    UNFINISHED_MARK,
    folder_of_record,
    recorded_names,
)

# Hidden folders, and where Windows, macOS, Synology, QNAP, NetApp and fsck keep their own things.
_SYSTEM_FOLDER = re.compile(
    r"\.(?!\.\Z).+|__macosx|\$recycle\.bin|recycler|system volume information|lost\+found"
    r"|network trash folder|[#@]recycle|[#~]snapshot|@recently-snapshot|@sharesnap|@eadir|@__thumb",
    re.IGNORECASE,
)
SYSTEM_FILE = re.compile(
    r"\.(_.*|(trashed|pending)-.*|ds_store)|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE
)
_CAPTIONS = (".json", ".txt", ".parquet", ".cls", ".idx", ".aae")
_ANNOTATION = re.compile(
    r"[^.]*\..*\b(mask|seg|segmentation|parsing|label|depth|normal|alpha|matte)s?\.", re.IGNORECASE
)
_VIDEOS = "mp4 m4v mov avi mkv webm wmv flv mpg mpeg mts m2ts vob 3gp ogv mxf dv"
VIDEO_SUFFIXES = tuple(f".{suffix}" for suffix in _VIDEOS.split())


def is_skipped_folder(name: str, children: Collection[str]) -> bool:
    """Say whether a sub-folder is the system's, or is a zarr store."""
    # One of our stores has its receipts before it has a zarr.json.
    marks = (*ZARR_MARKERS, "receipts") if name.endswith(".zarr") else ZARR_MARKERS
    return bool(_SYSTEM_FOLDER.fullmatch(name)) or any(mark in children for mark in marks)


def drop_system_files(files: list[File]) -> tuple[list[File], int]:
    """Filter a listing that came whole, as a bucket's does. Count a skipped folder only once."""
    paths = [file.name.split("/") for file in files]
    skipped = {
        tuple(path[:depth])
        for path in paths
        for depth in range(1, len(path))
        if is_skipped_folder(path[depth - 1], path[depth : depth + 1])
    }
    skipped |= {tuple(path) for path in paths if SYSTEM_FILE.fullmatch(path[-1])}
    if not skipped:
        return files, 0
    outermost = [
        next((top for n in range(len(path)) if (top := tuple(path[: n + 1])) in skipped), None)
        for path in paths
    ]
    kept = [file for file, top in zip(files, outermost, strict=True) if not top]
    return kept, len({*outermost} - {None})


def find_exported(files: list[File], reader: FileReader) -> set[str]:
    """Return the names of the records of exports among `files`, and of all that they list."""
    ours: set[str] = set()
    for file in [file for file in files if MANIFEST in file.name or UNFINISHED in file.name]:
        if (folder := folder_of_record(file.name)) is not None:
            ours |= {file.name, *(folder + name for name in recorded_names(reader.read(file)))}
        elif f"/{file.name}".endswith(f"/{UNFINISHED}/{UNFINISHED_MARK}"):
            folder = file.name.removesuffix(UNFINISHED_MARK)
            ours |= {other.name for other in files if other.name.startswith(folder)}
    return ours


def find_captions(files: list[File], shards: Iterable[File] = ()) -> set[str]:
    """Return the text files that are named after an image or a shard, so need not be opened."""
    if not (candidates := [file.name for file in files if file.name.endswith(_CAPTIONS)]):
        return set()
    owners = [*shards, *(file for file in files if has_image_suffix(file.name))]
    samples = {_sample_of(file.name) for file in owners}
    return {name for name in candidates if _sample_of(name).removesuffix("_stats") in samples}


def find_annotations(files: list[File]) -> set[str]:
    """Return the images that describe another image, as `1.mask.png` describes `1.jpg`.

    In a tar, which is how WebDataset stores its samples, any `1.SOMETHING.png` beside `1.jpg` does.
    Elsewhere that may be an edited copy, so only words such as "mask" and "depth" count.
    """
    dotted = [file for file in files if file.name.rpartition("/")[2].count(".") > 1]
    if not (dotted := [file for file in dotted if has_image_suffix(file.name)]):
        return set()
    worded = {file.name for file in dotted if _ANNOTATION.match(file.name.rpartition("/")[2])}
    images = {file.name for file in files if has_image_suffix(file.name)} - worded
    samples, stems = {*map(_sample_of, images)}, {name.rpartition(".")[0] for name in images}
    in_tars = (file.name for file in dotted if file.start is not None and not file.zipped)
    return {name for name in worded if _sample_of(name) in samples} | {
        name for name in in_tars if _sample_of(name) in stems
    }


def attach_sidecars(files: list[File]) -> list[File]:
    """Give `x.jpg` its `x.jpg.xmp` or `x.xmp`, so that an edit of the sidecar is a change of it."""
    sidecars = {file.name.lower()[:-4]: file for file in files if file.name[-4:].lower() == ".xmp"}

    def attach(file: File) -> File:
        name = file.name.lower()
        if not (sidecar := sidecars.get(name) or sidecars.get(name.rpartition(".")[0])):
            return file
        return file._replace(version=version_of(file.version, sidecar.version), sidecar=sidecar)

    return [attach(f) for f in files if f.name[-4:].lower() != ".xmp"] if sidecars else files


def _sample_of(name: str) -> str:
    """Return a name up to the first dot after its folder."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]
