"""Reading the bytes of listed files: loose or inside an archive, local or remote."""

import io
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from daskfacesr.errors import BadImage, OutOfReach
from daskfacesr.io.archives import unpack
from daskfacesr.io.entries import TOO_LARGE, Entry, Place
from daskfacesr.io.location import Location
from daskfacesr.io.remote import REQUESTS_AT_ONCE
from daskfacesr.limits import LARGEST_FILE_BYTES

# Members this close together come in one request: a tar has headers and side files between them.
_WIDEST_GAP = 16 << 10
_LARGEST_REQUEST = 2 << 20
_LARGEST_READ_AHEAD = 32 << 20
# Without O_NONBLOCK, opening a pipe waits for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_GONE = "the file has gone, or is a broken link"


@dataclass(frozen=True)
class FileSource:
    """Raises BadImage for a fault of one file, and OSError for the machine's or the network's."""

    location: Location
    """The folder or archive that the entries' names are relative to."""
    spool: Location
    """The file that holds what was unpacked from compressed tars."""

    def require_visible(self) -> None:
        if not self.location.exists():
            raise FileNotFoundError(f"cannot see {self.location}")

    def open(self, entry: Entry) -> IO[bytes]:
        """For a look at the header, which needs only the start of a large file."""
        if entry.key.start is None and self.location.is_local:
            return open(self._open_local(entry.key), "rb")
        return io.BytesIO(self.read(entry))

    def read(self, entry: Entry) -> bytes:
        (content,) = self._fetch([entry.key])
        if isinstance(content, BadImage):
            raise content
        return content

    def read_many(self, entries: Iterable[Entry]) -> Iterator[bytes | BadImage]:
        """Each file's bytes or its fault, in order. Remote requests overlap."""
        runs = _neighbours(entry.key for entry in entries)
        if self.location.is_local:
            for run in runs:
                yield from self._fetch(run)
            return
        ahead: deque[tuple[int, Future[list[bytes | BadImage]]]] = deque()
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            for run in runs:
                ahead.append((sum(place.size for place in run), pool.submit(self._fetch, run)))
                while len(ahead) > 2 * REQUESTS_AT_ONCE or (
                    sum(size for size, _ in ahead) > _LARGEST_READ_AHEAD
                ):
                    yield from ahead.popleft()[1].result()
            for _, request in ahead:
                yield from request.result()

    def _fetch(self, run: list[Place]) -> list[bytes | BadImage]:
        first, last = run[0], run[-1]
        try:
            if first.fault:
                raise BadImage(first.fault)
            _require_small(first.size)
            if first.start is None:
                return [self._whole(first)]
            base, end = first.start, (last.start or 0) + last.size
            content = self._part(first.file, base, end)
        except BadImage as problem:
            return [problem] * len(run)
        return [
            unpack(place, content[(at := (place.start or 0) - base) : at + place.size])
            for place in run
        ]

    def _whole(self, place: Place) -> bytes:
        if not self.location.is_local:
            return self._part(place.file, None, None)
        with open(self._open_local(place), "rb", buffering=0) as file:
            return file.readall()

    def _part(self, file: str | None, start: int | None, end: int | None) -> bytes:
        if file is None:
            return self.spool.read(start, end)
        try:
            return (self.location / file).read(start, end)
        except (FileNotFoundError, PermissionError) as error:
            raise self._fault(error) from None

    def _open_local(self, place: Place) -> int:
        if place.fault:
            raise BadImage(place.fault)
        try:
            descriptor = os.open(f"{self.location.url}/{place.file}", _OPEN_FLAGS)
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise self._fault(error) from None
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode):
                raise BadImage("not a regular file")
            _require_small(found.st_size)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _fault(self, error: OSError) -> BadImage:
        self.require_visible()  # a lost mount or an expired key is not this file's fault
        is_closed = isinstance(error, PermissionError)
        return OutOfReach("no permission to read it" if is_closed else _GONE)


def _neighbours(places: Iterable[Place]) -> Iterator[list[Place]]:
    run: list[Place] = []
    for place in places:
        if run and not _continues(run, place):
            yield run
            run = []
        run.append(place)
    if run:
        yield run


def _continues(run: list[Place], place: Place) -> bool:
    first, last = run[0], run[-1]
    if place.start is None or first.start is None or last.start is None:
        return False
    return (
        place.file == last.file
        and 0 <= place.start - last.start - last.size <= _WIDEST_GAP
        and place.start + place.size - first.start <= _LARGEST_REQUEST
    )


def _require_small(size: int) -> None:
    if size > LARGEST_FILE_BYTES:
        raise BadImage(TOO_LARGE)
