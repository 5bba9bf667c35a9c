"""What lies among photos without being one: system files, bins, snapshots, our own output."""

import re
from collections.abc import Collection

from daskfacesr.io.entries import Entry
from daskfacesr.io.image_files import has_image_suffix
from daskfacesr.io.location import EXPORT_MARK, UNFINISHED, UNFINISHED_MARK, ZARR_MARKERS

# Hidden folders, and where Windows, macOS, Synology, QNAP, NetApp and fsck keep their own things.
_FOLDER = re.compile(
    r"\.(?!\.\Z).+|__macosx|\$recycle\.bin|recycler|system volume information|lost\+found"
    r"|network trash folder|[#@]recycle|[#~]snapshot|@recently-snapshot|@sharesnap|@eadir|@__thumb",
    re.IGNORECASE,
)
_FILE = re.compile(
    rf"\.(_.*|(trashed|pending)-.*|ds_store)|(eh)?thumbs\.db|desktop\.ini|{re.escape(EXPORT_MARK)}",
    re.IGNORECASE,
)
_SIDE_SUFFIXES = (".json", ".txt", ".parquet", ".cls", ".idx", ".xmp", ".aae")
_MARKS = (*ZARR_MARKERS, EXPORT_MARK, f"{UNFINISHED}/{UNFINISHED_MARK}")


def is_litter_folder(name: str) -> bool:
    return bool(_FOLDER.fullmatch(name))


def is_litter_file(name: str) -> bool:
    return bool(_FILE.fullmatch(name))


def is_our_output(folder: str, children: Collection[str]) -> bool:
    """A store or an export. It may lie inside its own source, and must not be read back in."""
    # A store has its bookkeeping before it has a zarr.json.
    return any(mark in children for mark in _MARKS) or (
        folder.endswith(".zarr") and "receipts" in children
    )


def without_litter(entries: list[Entry]) -> tuple[list[Entry], int]:
    """For a listing that came whole, as an archive's or a bucket's does. A folder counts once."""
    ours = {
        entry.name.removesuffix(f"/{mark}")
        for entry in entries
        if entry.name.endswith(_MARKS)
        for mark in _MARKS
        if entry.name.endswith(f"/{mark}")
    }
    kept, litter = [], set()
    outermost: dict[str, str] = {"": ""}
    for entry in entries:
        folder, _, file = entry.name.rpartition("/")
        if folder not in outermost:
            outermost[folder] = _outermost_litter(folder, ours)
        if outermost[folder] or is_litter_file(file):
            litter.add(outermost[folder] or entry.name)
        else:
            kept.append(entry)
    return kept, len(litter)


def side_files(names: Collection[str], shards: Collection[str] = ()) -> set[str]:
    """Captions and metadata are named after their image or shard, and need not be opened."""
    if not (candidates := [name for name in names if name.endswith(_SIDE_SUFFIXES)]):
        return set()
    owners = {*map(_stem, filter(has_image_suffix, names)), *map(_stem, shards)}
    return {name for name in candidates if _stem(name) in owners}


def _outermost_litter(folder: str, ours: set[str]) -> str:
    parts = folder.split("/")
    for depth, part in enumerate(parts, 1):
        path = "/".join(parts[:depth])
        if is_litter_folder(part) or path in ours or is_our_output(path, parts[depth : depth + 1]):
            return path
    return ""


def _stem(name: str) -> tuple[str, str]:
    folder, _, file = name.rpartition("/")
    return folder, file.partition(".")[0].removesuffix("_stats")
