"""What fsspec leaves to its caller: one type of error, host keys, and servers without ranges."""

import errno
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

from fsspec.spec import AbstractBufferedFile

_BLOCK_BYTES = 1 << 20  # s3fs would fetch 50 MiB at every seek
_DOWNLOADS = threading.Lock()


@contextmanager
def raise_as_oserror(url: str) -> Iterator[None]:
    """Raise OSError, as a disk would, whatever the file system's client library raises."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise OSError(errno.EIO, f"Cannot use {url}: {error}") from error


@cache
def require_known_hosts() -> Any:
    """Return the SFTP policy that trusts what ssh does. fsspec's own would trust any server."""
    import paramiko

    class KnownHosts(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            file = Path.home() / ".ssh" / "known_hosts"
            if not (file.exists() and paramiko.HostKeys(str(file)).check(hostname, key)):
                raise paramiko.SSHException(
                    f"the key of {hostname} is not in {file}. Log in once with ssh, and check it"
                )

    return KnownHosts


class _RequestFailed(BaseException):
    """Carries a failed request through zipfile and tarfile, which would take it for bad data."""


@contextmanager
def open_ranges(read: Callable[[int, int], bytes], size: int) -> Iterator[IO[bytes]]:
    """Open a buffered, seekable file that calls `read(start, end)` for its content."""

    class File(AbstractBufferedFile):  # type: ignore[misc]
        def _fetch_range(self, start: int, end: int) -> bytes:
            try:
                return read(start, end)
            except OSError as error:
                raise _RequestFailed(error) from None

    try:
        yield File(None, "", block_size=_BLOCK_BYTES, size=size)
    except _RequestFailed as failure:
        raise failure.args[0] from None


@lru_cache(maxsize=4096)
def ignores_ranges(http: Any, url: str) -> bool:
    """Tell whether an HTTP server would answer a request for part of a file with all of it."""
    try:
        with http.open(url, cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError:
        return True
    return False


def read_download(http: Any, url: str, start: int, end: int | None) -> bytes:
    """Read part of a file from such a server. Each process downloads the file only once."""
    with _DOWNLOADS:
        file = _download(http, url, version=repr(http.info(url)))
        file.seek(start)
        return file.read(-1 if end is None else end - start)


@lru_cache(maxsize=32)
def _download(http: Any, url: str, version: str) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    http.get_file(url, file)
    return file
