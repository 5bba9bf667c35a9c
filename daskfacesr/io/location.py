"""A local path or an fsspec URL. It holds no credentials, so it can travel in a task.

Every method reports a failure as OSError, for a remote place too.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import IO, Any, Literal, TypeVar
from urllib.parse import urlsplit

from daskfacesr.errors import Refused
from daskfacesr.io.disk import Disk
from daskfacesr.io.remote import REQUESTS_AT_ONCE, Remote

PathLike = str | os.PathLike[str]
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
UNFINISHED = "unfinished-export"
"""Holds an export's receipts and temporary files, and is removed when it is whole."""
UNFINISHED_MARK = "daskfacesr-is-writing-this-export"
"""A file in that folder, which tells it from a user's own folder of the same name."""
EXPORT_MARK = ".daskfacesr-export"
"""A file at the top of every export."""
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Location:
    url: str

    @classmethod
    def parse(cls, given: PathLike) -> "Location":
        text = os.fspath(given).removeprefix("file://")
        if not text:
            raise Refused("A path is empty. Check that the variable it came from is set.")
        if "://" not in text:
            # Absolute, because workers have their own working directory.
            return cls(os.path.abspath(os.path.expanduser(text)))
        for link in text.split("::"):
            parts = urlsplit(link)
            # A secret key can contain a slash, which ends what urlsplit takes for the host.
            if parts.query or "@" in parts.netloc or (":" in parts.netloc and "@" in link):
                raise Refused(
                    f"The {parts.scheme}:// address has a login or a query in it, which would "
                    "end up in stores and logs. Put credentials in the environment instead."
                )
        location = cls(text.rstrip("/"))
        try:
            _ = location.path
        except (ImportError, ValueError) as error:
            hint = " Install the s3 extra: pip install '.[s3]'." if "s3://" in text else ""
            raise Refused(f"Cannot open {text}: {error}.{hint}") from None
        return location

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, relative: str) -> "Location":
        """`relative` has forward slashes on every system. The empty one is this place itself."""
        if not relative:
            return self
        if self.is_local:
            return Location(self._as_folder(self.url) + relative.replace("/", os.path.sep))
        inner, *outer = self.url.split("::")
        return Location("::".join([f"{inner}/{relative}", *outer]))

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/") or os.path.isabs(self.url)  # the first is far quicker

    @property
    def path(self) -> str:
        return self._system.path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> "Location":
        """The top of a disk or a bucket is its own parent."""
        if self.is_local:
            return Location(os.path.dirname(self.url))
        inner, *outer = self.url.split("::")
        scheme, _, path = inner.partition("://")
        return Location("::".join([f"{scheme}://{path.rpartition('/')[0] or path}", *outer]))

    def relative_to(self, folder: "Location") -> str:
        return self.path[len(folder.path) :].replace(os.path.sep, "/").lstrip("/")

    def beside(self, role: str) -> "Location":
        """For out.zarr and the role `model`, out.model.zarr."""
        return Location(f"{self.url.removesuffix('.zarr')}.{role}.zarr")

    def contains(self, other: "Location") -> bool:
        """True for the same place too, and through symbolic links."""
        outer, inner = (
            x._as_folder(os.path.normcase(os.path.realpath(x.url)) if x.is_local else x.url)
            for x in (self, other)
        )
        return inner.startswith(outer)

    def exists(self) -> bool:
        return self._system.exists()

    def is_file(self) -> bool:
        return self._system.is_file()

    def size(self) -> int:
        return self._system.size()

    def children(self) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(self._system.children())
        return []

    def sizes(self) -> dict[str, int]:
        """Every file below here, by relative name."""
        return self._system.sizes()

    def glob(self, pattern: str) -> list[str]:
        return sorted(name.rstrip("/") for name in self._system.glob(pattern))

    def open(self, mode: Literal["rb", "wb"]) -> AbstractContextManager[IO[bytes]]:
        return self._system.open(mode)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return self._system.read(start, end)

    def write(self, content: bytes) -> None:
        self._system.write(content)

    def create(self, content: bytes) -> bool:
        """Write a file unless there is one, in one step. Returns whether it did."""
        return self._system.create(content)

    def replacing(self, temporary: "Location") -> AbstractContextManager[IO[bytes]]:
        """Write a file that appears whole or not at all."""
        return self._system.replacing(temporary.path)

    def replace(self, content: bytes, temporary: "Location") -> None:
        with self.replacing(temporary) as file:
            file.write(content)

    def move_to(self, other: "Location") -> None:
        """One file, within a file system. `other` is replaced whole or not at all."""
        self._system.move_to(other.path)

    def remove(self) -> None:
        """Delete this file, or this folder and all in it, if it is there."""
        with suppress(FileNotFoundError):
            self._system.remove()

    def remove_if_empty(self) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.url)

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Many small requests to this place: overlapped when each one waits on a network."""
        if self.is_local:
            return list(map(function, items))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    def zarr_store(self, *, read_only: bool) -> Any:
        return self._system.zarr_store(read_only)

    @property
    def _system(self) -> Disk | Remote:
        return Disk(self.url) if self.is_local else Remote(self.url)

    def _as_folder(self, path: str) -> str:
        separator = os.path.sep if self.is_local else "/"
        return path.removesuffix(separator) + separator
