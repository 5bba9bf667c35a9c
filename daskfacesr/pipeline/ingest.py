"""Keep a face store in step with a source's files, which come, change and go between runs.

A file keeps its row for good. A good row is replaced only by a good one, and is removed only by
`prune`. The exception is a store that is a mere copy of its files as they are now, as a bank's is.
"""

import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from daskfacesr.cluster import driver_memory, show_life
from daskfacesr.console import format_gib, log, log_lines, pluralize
from daskfacesr.errors import BadImage, Refused
from daskfacesr.evaluate.subjects import announce_people, find_subjects
from daskfacesr.imaging.align import POINT_NAMES, template
from daskfacesr.imaging.arrays import Array, Size, pick_evenly, strings
from daskfacesr.io.decode import has_image_suffix
from daskfacesr.io.files import BROKEN_LINK, BadArchive, File, version_of
from daskfacesr.io.listing import Listing, Members, Paths, list_archive, list_files
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Shape
from daskfacesr.io.tables import FaceTable
from daskfacesr.limits import DRIVER_BYTES_A_FILE, LARGEST_FACE_SIDE
from daskfacesr.pipeline.diff import diff, is_same_input, make_index
from daskfacesr.pipeline.fill import PROBLEM, Chunk, Filler, report_problems
from daskfacesr.pipeline.output import (
    IngestSpec,
    Output,
    Overwrite,
    choose_chunk_size,
    shape_holding,
)
from daskfacesr.pipeline.readers import (
    Layout,
    OneSize,
    ReadFiles,
    Survey,
    checksum_row,
    limit_threads,
    survey,
)
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store import groups
from daskfacesr.store.arrays import PENDING, TEXT, Schema
from daskfacesr.store.store import Store

_NOT_IMAGES = "not-images"
"""This file in the store remembers what had to be opened to learn that it is no image."""
_COLUMNS = {"stamp": "int64", "frames": "uint32", PROBLEM: TEXT}
_ALL = sys.maxsize
_STRAY_SHARE = 0.05
_FILES_THAT_ALWAYS_FIT = 100_000  # asking for the size of the memory imports Dask


@dataclass
class FilePlan:
    """This is what a run has to do about some files. Nothing is written until `run`.

    The listed `files` should give the index `rows`, one each unless `want_faces` says otherwise.
    Those that are not yet `stored` as they are now are `unread`. `photo` names each row's file.
    """

    listing: Listing
    output: Output
    spec: IngestSpec
    prune: bool = False
    is_copy: bool = False
    problems: set[str] = field(default_factory=set)
    """These files have been reported as no longer readable."""

    def __post_init__(self) -> None:
        self.output.require(self.spec)
        self.is_copy |= self.output.overwrite is not Overwrite.NO
        self.prune |= self.is_copy
        self.stored, self._prefix = read_index(self.output.table), ""
        before = self.output.table and Location(self.output.table.attributes["source"])
        self._has_moved = before and before != self.listing.root and not self._align_roots(before)
        self.files = self.listing.files.assign(photo=self.listing.files["name"], cut=None)
        # A link into a missing mount has vanished: its fault must not replace its result.
        self.set_aside(self.files["fault"] == BROKEN_LINK)
        self._want(self.files)
        self._not_images: list[int] = []

    def want_faces(self, faces: list[tuple[int, str, Any, str]]) -> None:
        """Plan a row for each face, given its file's label, its name's suffix, cut and fault."""
        table = pd.DataFrame(faces, columns=["file", "suffix", "cut", "fault"], dtype=object)
        rows = self.files.loc[table["file"]].reset_index(drop=True)
        rows["name"] += table["suffix"]
        rows["version"] = np.fromiter(map(version_of, rows["version"], table["cut"]), "int64")
        rows["fault"] = rows["fault"].where(table["fault"] == "", table["fault"])
        self._want(rows.assign(cut=table["cut"]))

    def set_aside(self, is_absent: pd.Series) -> pd.Series:
        """Treat the files in this mask as vanished if they have a good row, and name those."""
        names = self.files["name"][is_absent & (not self.is_copy)]
        if len(names):
            names = names[self._has_good_row(self.files)]
            self.files = self.files.drop(names.index)
        return names

    def match(self, table: FaceTable) -> list[list[Any]]:
        """Return each file's faces in a table. An ambiguous name must not get its faces pruned."""
        return table.match(self.files["name"].tolist(), strict=self.prune and not self.is_copy)

    def start_afresh(self, conflict: str | None = None) -> None:
        """Plan to replace the store that is there. A `conflict` with it needs --overwrite."""
        if conflict:
            self.output.conflict(conflict)
        self.output.earlier, self.stored = None, read_index(None)
        self._want(self.rows)

    def require_same_archive(self) -> None:
        """Compare some files' content with their rows. A source may move, but not be swapped."""
        if not (self._has_moved and self.output.table):
            return
        good, reader = self.stored[self.stored["is_ok"]], self.listing.reader
        crcs = self.output.table.column("source_crc")

        def is_same(file: Any, row: int) -> bool:
            with suppress(BadImage):
                crc, sidecars = zlib.crc32(reader.read(file)), (b"", reader.read_sidecar(file))
                return any(checksum_row(crc, one, file.cut) == crcs[row] for one in sidecars)
            return False

        if not is_same_input(
            diff(self.rows, good).stored_row,
            min(len(good), sum(map(has_image_suffix, self.rows["photo"])) or len(good)),
            lambda rows: [*map(is_same, self.rows.loc[rows.index].itertuples(), rows)],
        ):
            self.start_afresh(f"was made from other files than those in {self.listing.root}")

    def inspect(self, sample: int = 0, needs_sizes: bool = False) -> Survey:
        """Survey at most `sample` of the unread files, and drop all that are not images."""
        self.require_same_archive()
        root = self.listing.root
        if self.prune and self.output.table and not self._has_good_row(self.files).any():
            if self.is_copy:
                self.start_afresh()
            elif self.stored["is_ok"].any():
                raise Refused(
                    f"{root} has none of the files that {self.output.location} was made from, so "
                    "--prune would remove every row. Check the path and the mount, or add "
                    "--overwrite to start afresh."
                )
        unread = self.files[self.files["name"].isin(self.unread["photo"])]
        # A file without an image's suffix is opened once, to see whether it is one.
        doubtful = unread[~unread["name"].map(has_image_suffix).astype(bool)]
        doubtful = doubtful[self.is_copy | ~self._has_good_row(doubtful)]
        pairs = zip(doubtful["name"], doubtful["version"], strict=True)
        marks = {name: version ^ zlib.crc32(name.encode()) for name, version in pairs}
        known = {*self._read_not_images()}
        dropped = {name for name, mark in marks.items() if mark in known}
        chosen = unread.loc[doubtful.index.union(unread.index[pick_evenly(len(unread), sample)])]
        chosen = chosen[~chosen["name"].isin(dropped)]
        found = survey(self.listing.reader, chosen, needs_sizes, self.output.cluster)
        if 0 < sample < len(unread) and not found.sizes:
            return self.inspect(_ALL, needs_sizes)
        if dropped := dropped | (found.not_images & marks.keys()):
            self._want(self.rows[~self.rows["photo"].isin(dropped)])
            self._not_images = sorted(marks[name] for name in dropped)
        if not self.stored["is_ok"].any() and not len(found.sizes if sample else self.rows):
            cause = f" ({found.first_problem})" if found.first_problem else ""
            advice = self.listing.notes or ["Check the path."]
            raise Refused("\n".join([f"{root} holds no readable image{cause}.", *advice]))
        return found

    def run(self, layout: Layout) -> tuple[Store, Summary]:
        """Bring the store up to date, and tell the user what was left out."""
        skipped = self.listing.skipped + len(self._not_images)
        summary = self._fill(layout, skipped)
        store = Store.open(self.output.location, self.output.kind)
        problems = self._find_problems(store)
        if layout.is_guess and (summary.failed or problems):
            rest = replace(self, output=replace(self.output, overwrite=Overwrite.NO))
            store, more = rest.run(plan_near_sizes(rest, _ALL))
            return store, replace(more, faces_computed=summary.faces_computed)
        log_lines(self.listing.notes)
        if skipped:
            things = pluralize(skipped, "file or folder", "files or folders")
            log.info("Skipped %s: system files, captions or not images.", things)
        if summary.faces_computed and (stacks := np.flatnonzero(store.column("frames") > 1)).size:
            log.warning(
                "Only the first frame was read of %s with several, such as %s. Save the others as "
                "files of their own.",
                pluralize(len(stacks), "file"),
                store.labels(slice(stacks[0], stacks[0] + 1))["name"][0],
            )
        report_problems(problems, self.problems)
        unreadable = len(self.listing.unreadable)
        return store, replace(summary, stale=len(self.problems), unreadable=unreadable)

    def _want(self, rows: pd.DataFrame) -> None:
        """Take these as the wanted rows. A failed one is read again: its cause may have gone."""
        changes = diff(rows, self.stored)
        is_changed = ~rows.index.isin(changes.kept.index)
        is_retry = changes.stored_row.isin(self.stored.index[self.stored["needs_retry"]])
        unread = rows.assign(row=changes.stored_row, is_stale=is_changed & ~is_retry)
        self.rows, self.unread, self._gone = rows, unread[is_changed | is_retry], changes.vanished

    def _fill(self, layout: Layout, skipped: int) -> Summary:
        output, cluster, unread, gone = self.output, self.output.cluster, self.unread, self._gone
        # A failed row holds no result, and a file that is still there has lost this face.
        stays = gone["is_ok"] & (not self.prune) & ~gone["photo"].isin(self.files["photo"])
        unlisted = tuple(f"{name}/" for name, _ in self.listing.unreadable)
        stays |= np.array([photo.startswith(unlisted) for photo in gone["photo"]], bool)
        places, used = _place_rows(unread["row"], self.stored.index.drop(gone.index[~stays]))
        order = used if output.table and len(used) < output.table.count else None

        # New files lie together at the end, whatever their names.
        sizes = np.append(layout.estimate_bytes(self.rows), layout.estimate_bytes(unread))
        row_bytes = prod(layout.shape) if layout.shape else int(sizes.sum()) // max(1, len(sizes))
        chunk_size = choose_chunk_size(len(used), row_bytes, layout.largest_chunk, cluster)
        if output.table and self._prefix:
            output.add_prefix(output.table, self._prefix, source=self.listing.root.url)
        root = layout.attributes | {"source": self.listing.root.url, "skipped": skipped}
        root["settings"] = self.spec.settings()
        columns = _COLUMNS | ({"photo": TEXT} if self.spec.landmarks else layout.columns)
        schema = Schema(layout.shape, columns)
        held = sizes[:0] if output.kind == "photos" else sizes  # it holds no pixels
        store = output.create_or_resize(schema, len(used), chunk_size, order, held, **root)
        if self._not_images != self._read_not_images():
            (store.book.folder / _NOT_IMAGES).write(np.array(self._not_images, "<i8").tobytes())

        unread = unread.assign(position=places % store.chunk_size).iloc[places.argsort()]
        parts = dict(iter(unread.groupby(np.sort(places) // store.chunk_size)))
        parts |= {i: unread[:0] for i in store.chunks if i not in parts and not store.is_done(i)}
        tasks = {
            index: [Chunk(index, parts[index], is_stale=parts[index]["is_stale"].any())]
            for index in sorted(map(int, parts))
        }
        step = ReadFiles(self.listing.reader, layout, self.spec.subjects)
        threads = limit_threads(self.listing.reader, unread) if step.label == "ingest" else 0
        summary = Filler(step, store, not self.is_copy, threads).fill(tasks, cluster)
        return replace(summary, vanished=int(stays.sum()))

    def _align_roots(self, before: Location) -> bool:
        """If the source has only widened or narrowed, name all files from the wider folder."""
        listing = self.listing
        inner, outer = sorted([before, listing.root], key=lambda place: -len(place.url))
        if outer / (relative := inner.relative_to(outer)) != inner:
            return False
        # Only the names from the inner folder change.
        old, new = (f"{relative}/" if side is inner else "" for side in (before, listing.root))
        stored = self.stored.assign(**{key: old + self.stored[key] for key in ("name", "photo")})
        files = listing.files.assign(name=new + listing.files["name"])
        is_shared = (stored["is_ok"] & stored["photo"].isin(files["name"])).any()
        if is_shared and not self.is_copy:  # a copy takes the names that a new store would have
            unreadable = [(new + name, reason) for name, reason in listing.unreadable]
            self.listing = listing._replace(root=outer, files=files, unreadable=unreadable)
            self.stored, self._prefix = stored, old
        return bool(is_shared)

    def _has_good_row(self, files: pd.DataFrame) -> pd.Series:
        return files["photo"].isin(self.stored["photo"][self.stored["is_ok"]])

    def _find_problems(self, store: Store) -> dict[str, str]:
        if self.is_copy:
            return {}
        problems = store.columns(PROBLEM).get(PROBLEM, strings([]))
        if not (rows := np.flatnonzero(problems != "")).size:
            return {}
        photos = read_index(store)["photo"][rows]
        return {photos[row]: problems[row] for row in rows[photos.isin(self.files["photo"])]}

    def _read_not_images(self) -> list[int]:
        with suppress(FileNotFoundError, ValueError):
            if store := self.output.table:
                return np.frombuffer((store.book.folder / _NOT_IMAGES).read(), "<i8").tolist()
        return []


def _place_rows(unread: pd.Series, kept: pd.Index) -> tuple[Array, Array]:
    """Give each new row, which is -1 in `unread`, the first row number that is not `kept`.

    Return the unread rows' places once any gaps are closed, and every number that is in use.
    """
    places = unread.to_numpy(copy=True)
    new = np.flatnonzero(places < 0)
    free = np.setdiff1d(np.arange(len(kept) + len(new)), kept, assume_unique=True)
    places[new] = free[: len(new)]
    used = np.sort(np.append(kept, places[new]))
    return np.searchsorted(used, places), used


@contextmanager
def list_input(given: Paths, output: Output) -> Iterator[Listing]:
    """List files on the cluster. What is unpacked for them lasts until this context ends."""

    def map_tars(root: Location, tars: dict[int, File]) -> Iterator[tuple[int, Any]]:
        return output.cluster.map("list-shards", partial(_list_tar, root), tars)

    bookkeeping = output.location / groups.BOOKKEEPING
    spool, cache = bookkeeping / groups.SPOOL, bookkeeping / groups.SHARDS
    try:
        listing = list_files(given, spool, cache, _require_room, map_tars)
        for name, reason in listing.unreadable:
            log.warning("Cannot read %s: %s.", name, reason)
        yield listing
    finally:
        spool.remove()
        if not (output.location / "zarr.json").exists():  # a refused run leaves no trace
            cache.remove()


def _require_room(files: int) -> None:
    if files > _FILES_THAT_ALWAYS_FIT and files > (most := driver_memory() // DRIVER_BYTES_A_FILE):
        raise Refused(
            f"The input has more than {most:,} files, which is all that this machine's memory can "
            "list. Run a job for each of its parts, named by a sub-folder or a pattern such as "
            "'shards/00*.tar', each with its own output."
        )


def _list_tar(root: Location, _: int, tar: File) -> Members | None:
    """None leaves the tar to the driver, which has the spool and can tell whose fault it is."""
    with suppress(BadArchive, OSError):
        return list_archive(root, tar, None, show_life)
    return None


def read_index(store: Store | None) -> pd.DataFrame:
    """Return the index of a face store's finished rows, each labelled by its row number."""
    wanted = "name", "status", "stamp", "photo", PROBLEM
    columns = store.columns(*wanted) if store else Schema(None).blank(0)
    names, is_ok = columns["name"].astype(object), columns["status"] == OK
    photos = columns["photo"].astype(object) if "photo" in columns else names
    index = make_index(names, columns.get("stamp", 0), is_ok=is_ok)
    index["photo"] = pd.Series(np.where(photos == "", names, photos), dtype=object)
    index["needs_retry"] = ~is_ok | (columns.get(PROBLEM, "") != "")
    return index[columns["status"] != PENDING]


def want_landmarks(plan: FilePlan, table: FaceTable) -> None:
    """Give each file a row for each of its lines in a table of landmarks."""
    found = pd.Series(plan.match(table), plan.files.index, object)
    plan.set_aside(found.map(len) == 0)
    faces = []
    for label, cuts in found[plan.files.index].items():
        for number, cut in enumerate(cuts or [None], 1):
            fault = "no landmarks for this name" if cut is None or np.isnan(cut).any() else ""
            faces.append((label, f"#{number}" if len(cuts) > 1 else "", cut, fault))
    plan.want_faces(faces)


def plan_one_size(plan: FilePlan, size: Size | None = None) -> OneSize:
    """Resize or align the images to `size`, or else keep the size that nearly all of them have."""
    if plan.output.table and not plan.output.table.shape:
        plan.start_afresh("holds faces of many sizes")
    found, root = plan.inspect(_ALL, needs_sizes=size is None), plan.listing.root
    before: Shape = (plan.output.table and plan.output.table.shape) or ()
    face = Size(*before[:2]) if before else size or _find_common_size(found, root)
    require_face_size(face, f"The images in {root}")
    shape = (*face, 3) if found.has_color else before or tuple(face)
    people = find_subjects(plan.rows["photo"].tolist(), plan.spec.subjects)
    announce_people(root.name, len(people), len(set(people)))
    points = dict(zip(POINT_NAMES, template(face, plan.spec.landmarks).tolist(), strict=False))
    layout = OneSize(shape=shape, attributes={"template": points or None})
    return replace(layout, resizes=True, largest_chunk=512) if size else layout


def plan_near_sizes(plan: FilePlan, sample: int = 256) -> Layout:
    """Keep each image's size, in one array if a sample suggests that they are all equal."""
    found, earlier = plan.inspect(sample, needs_sizes=True), plan.output.table
    shapes: list[Shape | None] = [(*size, 3) if found.has_color else size for size in found.sizes]
    if shape := shape_holding(shapes + ([earlier.shape] if earlier else [])):
        return OneSize(shape=tuple(shape), is_guess=sample < len(plan.unread))
    return Layout(most_pixels=1 << 20, sizes=Counter() if len(plan.stored) else found.sizes)


def plan_own_sizes(plan: FilePlan, **options: Any) -> Layout:
    """Keep each image's size, whatever it is, which needs no survey. `options` are Layout's."""
    plan.inspect()
    return Layout(**options)


def _find_common_size(found: Survey, root: Location) -> Size:
    sizes = Counter({size: n for size, n in found.sizes.items() if max(size) <= LARGEST_FACE_SIDE})
    sizes = sizes if 2 * sizes.total() >= found.sizes.total() else found.sizes
    (size, count), *others = sizes.most_common(2)
    if count < (1 - _STRAY_SHARE) * sizes.total():
        other = others[0][0]
        raise Refused(
            f"{root} has images of {len(sizes)} sizes: {found.examples[size]} is {size} and "
            f"{found.examples[other]} is {other}.\n"
            "Large faces can be brought to one size with jobs.ingest --size WxH. Small ones "
            "need no ingesting: jobs.hallucinate takes them as they are."
        )
    return size


def require_face_size(size: Size, what: str) -> None:
    if max(size) > LARGEST_FACE_SIDE:
        needed = format_gib(size.pixels * 8000)
        raise Refused(
            f"{what} are {size}, over the limit of {LARGEST_FACE_SIDE} pixels a side; "
            f"fitting on them needs about {needed} of memory. Reduce them with jobs.ingest "
            "--size WxH."
        )
