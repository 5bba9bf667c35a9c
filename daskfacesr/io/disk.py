"""What a Location does with a local path. It spares local jobs importing fsspec."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, Literal


class Disk:
    def __init__(self, path: str) -> None:
        self.path = path

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def size(self) -> int:
        return os.path.getsize(self.path)

    def children(self) -> list[str]:
        return os.listdir(self.path)

    def sizes(self) -> dict[str, int]:
        if self.is_file():
            return {"": self.size()}
        found = {}
        for folder, _, files in os.walk(self.path):
            prefix = os.path.join(folder[len(self.path) :], "").replace(os.sep, "/").lstrip("/")
            for name in files:
                with suppress(FileNotFoundError):  # a worker's temporary file
                    found[prefix + name] = os.path.getsize(os.path.join(folder, name))
        return found

    def glob(self, pattern: str) -> list[str]:
        found = glob.glob(pattern, root_dir=self.path, recursive=True)
        return [name.replace(os.sep, "/") for name in found]

    def open(self, mode: Literal["rb", "wb", "xb"]) -> IO[bytes]:
        return open(self.path, mode) if mode == "rb" else _in_folder(open, self.path, mode)

    def read(self, start: int | None, end: int | None) -> bytes:
        with open(self.path, "rb") as file:
            at = file.seek(start) if start else 0
            return file.read(-1 if end is None else end - at)

    def write(self, content: bytes) -> None:
        with self.open("wb") as file:
            file.write(content)

    def create(self, content: bytes) -> bool:
        # Apart, because a broken link in the folder's place is a FileExistsError too.
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with suppress(FileExistsError), open(self.path, "xb") as file:
            file.write(content)
            return True
        return False

    @contextmanager
    def replacing(self, temporary: str) -> Iterator[IO[bytes]]:
        try:
            with Disk(temporary).open("xb") as file:
                yield file
            Disk(temporary).move_to(self.path)
        except BaseException:
            with suppress(OSError):
                os.remove(temporary)
            raise

    def move_to(self, other: str) -> None:
        _in_folder(partial(os.replace, self.path), other)

    def remove(self) -> None:
        if os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path)
        else:
            os.remove(self.path)

    def zarr_store(self, read_only: bool) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=read_only)


def _in_folder(make: Callable[..., Any], path: str, *arguments: Any) -> Any:
    """Makes a file, and first its folder if that turns out to be missing."""
    try:
        return make(path, *arguments)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return make(path, *arguments)
