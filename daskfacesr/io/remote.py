"""What a Location does with an fsspec URL. It fails as a disk does: with OSError."""

import glob
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal, cast

from daskfacesr.io.remote_files import RemoteFile, RequestFailed, Upload, requests_to

REQUESTS_AT_ONCE = 16
# A cached listing would hide the receipts that workers have written since.
_OPTIONS = {"use_listings_cache": False}


class Remote:
    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        self._files, path = fsspec.url_to_fs(url, **_OPTIONS)
        self.path = str(path)

    def info(self) -> dict[str, Any]:
        """Empty if nothing is there. fsspec's own `isfile` would hide a failed request."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return dict(self._ask("info"))
        return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        return self.info().get("type") == "file"

    def size(self) -> int:
        return int(self._ask("size"))

    def children(self) -> list[str]:
        # An object store's console makes a folder by writing an empty object, "folder/".
        paths = set(self._ask("ls", detail=False)) - {f"{self.path}/"}
        return list({path.rstrip("/").rpartition("/")[2] for path in paths})

    def files(self) -> dict[str, dict[str, Any]]:
        """What the store says of every file below here. A file's own name is empty."""
        found = self._ask("find", detail=True)
        return {self._relative(path): info for path, info in found.items() if path[-1] != "/"}

    def sizes(self) -> dict[str, int]:
        return {name: info["size"] for name, info in self.files().items()}

    def glob(self, pattern: str) -> list[str]:
        with requests_to(self._url):
            return [*map(self._relative, self._files.glob(f"{glob.escape(self.path)}/{pattern}"))]

    @contextmanager
    def open(self, mode: Literal["rb", "wb"]) -> Iterator[IO[bytes]]:
        if mode == "wb":
            upload = self._ask("open", "wb")
            yield cast(IO[bytes], Upload(upload, self._url))
            with requests_to(self._url):
                upload.close()
            return
        try:
            yield cast(IO[bytes], RemoteFile(self.read, self.size()))
        except RequestFailed as failure:
            raise failure.args[0] from None

    def read(self, start: int | None, end: int | None) -> bytes:
        return b"" if end == (start or 0) else bytes(self._ask("cat_file", start=start, end=end))

    def write(self, content: bytes) -> None:
        self._ask("pipe_file", content)

    def create(self, content: bytes) -> bool:
        if self.exists():  # some servers ignore the condition below
            return False
        try:
            self._ask("pipe_file", content, mode="create")
        except OSError:
            # Servers word a failed condition in many ways, so see whether that was the cause.
            if self.exists():
                return False
            raise
        return True

    @contextmanager
    def replacing(self, temporary: str) -> Iterator[IO[bytes]]:
        """An upload appears whole or not at all by itself."""
        yield (upload := io.BytesIO())
        self.write(upload.getvalue())

    def move_to(self, other: str) -> None:
        self._ask("cp_file", other)
        self._ask("rm_file")

    def remove(self) -> None:
        # `rm` would take [ ] * ? in the path for a pattern.
        with requests_to(self._url), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(self._files.rm_file, self._files.find(self.path)))

    def zarr_store(self, read_only: bool) -> Any:
        from daskfacesr.io.remote_store import RemoteStore

        return RemoteStore.from_url(self._url, _OPTIONS, read_only=read_only)

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        with requests_to(self._url):
            return getattr(self._files, method)(self.path, *arguments, **options)

    def _relative(self, path: str) -> str:
        return path[len(self.path) :].lstrip("/")
