"""Remote files whose failures are OSError, whatever their client library raises."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_FIRST_BLOCK, _LARGEST_BLOCK = 16 << 10, 8 << 20
# Fetching this much takes about as long as asking again.
_SHORT_JUMP = 256 << 10


@contextmanager
def requests_to(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise OSError(errno.EIO, f"Cannot use {url}: {error}") from error


class RequestFailed(BaseException):
    """Carries a failed request through parsers that would take any Exception for bad data."""


class RemoteFile(io.RawIOBase):
    """Reads further ahead the longer it is read in order. s3fs would fetch 50 MiB at every seek."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._at, self._start, self._block = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        content = self.read(len(target))
        target[: len(content)] = content
        return len(content)

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._at + size, self._size)
        if end <= self._at:
            return b""
        held = self._start + len(self._block)
        if self._at < self._start or end > held:
            in_order = self._start <= self._at <= held + _SHORT_JUMP
            ahead = min(2 * len(self._block), _LARGEST_BLOCK) if in_order else 0
            kept = self._block[self._at - self._start :] if in_order else b""
            stop = min(max(end, self._at + max(ahead, _FIRST_BLOCK)), self._size)
            try:
                self._block = kept + self._fetch(self._at + len(kept), stop)
            except OSError as error:
                raise RequestFailed(error) from None
            self._start = self._at
        content = self._block[self._at - self._start : end - self._start]
        self._at += len(content)
        return content


class Upload(io.RawIOBase):
    def __init__(self, file: Any, url: str) -> None:
        self._file, self._url = file, url

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        with requests_to(self._url):
            return int(self._file.write(content))
