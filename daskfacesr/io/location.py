"""A `Location` is a local path or an fsspec URL. It holds no credentials, so tasks can carry it.

Every method reports a failure as an OSError with an errno, whatever the file system.
"""

import errno
import glob
import os
import posixpath
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

import fsspec
from fsspec.spec import AbstractBufferedFile

from daskfacesr.errors import Refused

PathLike = str | os.PathLike[str]
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
SIDE_STORES = ("input", "bank", "photos", "model")

# In zip://a/b.png::s3://c/d.zip, these are "zip://a", "/b.png" and "::s3://c/d.zip".
_URL = re.compile(r"(.*?://[^/]*?)(/.*?|)(::.*|)", re.DOTALL)
# A password, which may contain a slash; a query; or over HTTP any login or "?". The colon in
# github://owner:name@commit is no password, and a "?" elsewhere is a wildcard.
_SECRET = re.compile(
    r"(?<!git)(?<!github)://[^/:]*:(?![:\d]+(/|$)|:)[^@]*@|\?[\w-]+=|https?://([^/]*@|.*\?)"
)
_DISK = fsspec.filesystem("file")
_MISSING = (FileNotFoundError, NotADirectoryError)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_BLOCK_BYTES = 1 << 20  # s3fs would fetch 50 MiB at every seek
_REQUESTS_AT_ONCE = 16
_DOWNLOADS = threading.Lock()


@dataclass(frozen=True)
class Location:
    url: str

    @classmethod
    def parse(cls, given: PathLike) -> "Location":
        """Check what a user gave. Refuse a URL that holds a secret or cannot be opened."""
        text = os.fspath(given).removeprefix("file://")
        if not text:
            raise Refused("A path is empty. Check that the variable it came from is set.")
        if "://" not in text:
            # Absolute, because workers have their own working directory.
            return cls(os.path.abspath(os.path.expanduser(text)))
        if _SECRET.search(text):
            raise Refused(
                f"The {text.partition('://')[0]}:// address has a login or a query in it, which "
                "would end up in stores and logs. Put credentials in the environment instead."
            )
        location = cls(text.rstrip("/"))
        try:
            location.resolve()
        except Exception as error:  # a missing package, or any client library's failure to log in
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
            return Location(os.path.join(self.url, "") + relative.replace("/", os.path.sep))
        top, path, container = self._split()
        separator = "" if (top + path).endswith("://") else "/"
        return Location(f"{top}{path}{separator}{relative}{container}")

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/") or "://" not in self.url

    @property
    def path(self) -> str:
        return self.resolve()[1]

    @property
    def name(self) -> str:
        return os.path.basename(self.url if self.is_local else "".join(self._split()[:2]))

    @property
    def parent(self) -> "Location":
        """Return the folder that holds this. The top of a disk or a bucket is its own parent."""
        if self.is_local:
            return Location(os.path.dirname(self.url))
        top, path, container = self._split()
        if container and not path:  # an archive has no host or bucket, so this is a member
            top = top.partition("//")[0] + "//"
        return Location(top + path.rpartition("/")[0] + container)

    @property
    def is_object_store(self) -> bool:
        """Say whether files appear whole, need no folders, and are slow one by one."""
        return not self.is_local and bool(self.resolve()[0].async_impl)

    def resolve(self) -> tuple[Any, str]:
        """Return the fsspec file system, and this place's path in it."""
        if self.is_local:
            return _DISK, self.url
        # fsspec sees only the top, since it would take a "?" or "#" in a name for more than that.
        top, path, container = self._split()
        # A cached listing would hide the receipts that workers have written since. Some clients
        # pass an option that they do not know on to their connection, so not all get this one.
        is_async = fsspec.get_filesystem_class(protocol := top.partition(":")[0]).async_impl
        options: dict[str, Any] = {"use_listings_cache": False} if is_async else {}
        if over_ssh := re.search(r"(?:^|::)(sftp|ssh)://", top + container):
            policy = {"host_key_policy": _require_known_hosts()}
            options |= policy if over_ssh[1] == protocol else {over_ssh[1]: policy}
        with _raise_as_oserror(self.url):
            files, root = fsspec.url_to_fs(top + container, **options)
        if not is_async:
            files.invalidate_cache()
        return files, root.rstrip("/") + path if path else root

    def relative_to(self, folder: "Location") -> str:
        return self.path[len(folder.path) :].replace(os.path.sep, "/").lstrip("/")

    def beside(self, role: str) -> "Location":
        """Return a side store: out.model.zarr for out.zarr and the role `model`, or out.model."""
        usual = Location(f"{self.url.removesuffix('.zarr')}.{role}.zarr")
        if self.url.endswith(".zarr"):
            return usual
        # Earlier versions gave `out` the side stores that are now those of out.zarr alone.
        own = Location(f"{self.url}.{role}")
        is_older = usual.exists() and not (own.exists() or Location(f"{self.url}.zarr").exists())
        return usual if is_older else own

    def contains(self, other: "Location") -> bool:
        """Tell whether `other` is this place or below it, even through symbolic links."""
        outer, inner = (
            os.path.join(os.path.normcase(os.path.realpath(x.url)), "") if x.is_local else f"{x}/"
            for x in (self, other)
        )
        return inner.startswith(outer)

    def info(self) -> dict[str, Any]:
        """Return fsspec's details of what is here, which are empty if nothing is."""
        # fsspec's own `exists` would take a failed request for a missing file.
        with suppress(*([OSError] if self.is_local else _MISSING)):
            return dict(self._call("info"))
        return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        return self.info().get("type") == "file"

    def size(self) -> int:
        size = self._call("size")  # an HTTP server need not say
        return len(self.read()) if size is None else int(size)

    def children(self) -> list[str]:
        """Return the sorted names in this folder, or none if it is not there."""
        with suppress(*_MISSING):
            if self.is_local:
                return sorted(os.listdir(self.url))
            return sorted({*self._relative(self._call("ls", detail=False))} - {""})
        return []

    def files(self) -> dict[str, dict[str, Any]]:
        """Return the details of every file below here, by relative name. Its own name is empty."""
        # fsspec's walk of a server's folders would take one that it cannot list for empty.
        options = {} if self.is_local or self.is_object_store else {"on_error": _raise}
        found = self._call("find", detail=True, **options)
        # An object store's console makes a folder by writing an empty object, "folder/".
        paths = [path for path in found if not path.endswith("/")]
        details = (found[path] or self.info() for path in paths)
        return dict(zip(self._relative(paths), details, strict=True))

    def sizes(self) -> dict[str, int]:
        return {name: info["size"] for name, info in self.files().items()}

    def glob(self, pattern: str) -> list[str]:
        """Return the sorted relative names below here that match a shell's `pattern`."""
        if self.is_local:  # fsspec's would enter hidden folders, and not follow links
            found = glob.glob(pattern, root_dir=self.url, recursive=True)
            return sorted(name.replace(os.sep, "/").rstrip("/") for name in found)
        files, path = self.resolve()
        with _raise_as_oserror(self.url):
            return sorted(self._relative(files.glob(posixpath.join(glob.escape(path), pattern))))

    @contextmanager
    def open(self, mode: Literal["rb", "wb"]) -> Iterator[IO[bytes]]:
        if mode == "wb":
            self._make_parent()
        if self.is_local:
            with open(self.url, mode) as file:
                yield file
        elif mode == "rb":
            try:
                yield _RemoteFile(self, "", block_size=_BLOCK_BYTES, size=self.size())
            except _RequestFailed as failure:
                raise failure.args[0] from None
        else:
            upload = self._call("open", "wb")
            upload.write = _raise_as_oserror(self.url)(upload.write)
            yield upload
            with _raise_as_oserror(self.url):
                upload.close()

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        if end == (start or 0):
            return b""
        if self.is_local and start is end is None:  # fsspec would seek, which a pipe cannot
            with open(self.url, "rb") as file:
                return file.read()
        if (start or end) and self.url.startswith(("http://", "https://")):
            with _raise_as_oserror(self.url):
                if _ignores_ranges(*self.resolve()):
                    with _DOWNLOADS:
                        copy = _download(*self.resolve(), version=repr(self.info()))
                        copy.seek(start or 0)
                        return copy.read(-1 if end is None else end - copy.tell())
        return bytes(self._call("cat_file", start=start, end=end))

    def write(self, content: bytes) -> None:
        if self.is_object_store:
            self._call("pipe_file", content)
        else:
            with self.open("wb") as file:
                file.write(content)

    def create(self, content: bytes) -> bool:
        """Write a file unless there is one, in one step if the file system can. Say if it did."""
        self._make_parent()
        if self.exists():  # some servers ignore the condition below
            return False
        try:
            if self.is_local:
                with open(self.url, "xb") as file:
                    file.write(content)
            else:
                self._call("pipe_file", content, mode="create")
        except OSError as error:
            # Servers word a failed condition in many ways, so see whether that was the cause.
            if isinstance(error, FileExistsError) or (not self.is_local and self.exists()):
                return False
            raise
        return True

    def replace(self, content: bytes, temporary: "Location", date: float | None = None) -> None:
        """Write a file so that it appears whole or not at all. A local one gets the `date`."""
        if self.is_object_store:
            return self.write(content)
        try:
            temporary.write(content)
            if date is not None and self.is_local:
                os.utime(temporary.url, (date, date))
            temporary.move_to(self)
        except BaseException:
            with suppress(OSError):
                temporary.remove()
            raise

    def move_to(self, other: "Location") -> None:
        """Move one file within a file system. `other` is replaced whole or not at all."""
        other._make_parent()
        if self.is_local:
            os.replace(self.url, other.url)  # fsspec's would copy on Windows
        elif self.is_object_store:  # their `mv` and `rm` take [ ] * ? in a name for a pattern
            self._call("cp_file", other.path)
            self._call("rm_file")
        else:
            self._call("mv", other.path)

    def remove(self) -> None:
        """Delete this file, or this folder and all in it, if it is there."""
        with suppress(FileNotFoundError), _raise_as_oserror(self.url):
            if self.is_local:
                self._call("rm", recursive=True)
                return
            self.map(self.resolve()[0].rm_file, self._call("find"))
            if not self.is_object_store:
                for name in self.children():
                    (self / name).remove()
                self.remove_if_empty()

    def remove_if_empty(self) -> None:
        if not self.is_object_store:
            with suppress(OSError):
                self._call("rmdir")

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Make many small requests to this place, overlapped where that helps."""
        if not self.is_object_store:  # over SFTP or FTP, each thread would have to log in
            return list(map(function, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    def _split(self) -> tuple[str, ...]:
        parts = _URL.fullmatch(self.url)
        assert parts, self.url
        return parts.groups()

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        files, path = self.resolve()
        with _raise_as_oserror(self.url):
            return getattr(files, method)(path, *arguments, **options)

    def _relative(self, paths: Iterable[str]) -> list[str]:
        start = len(self.path)
        return [path[start:].strip("/") for path in paths]

    def _make_parent(self) -> None:
        if self.is_local:
            if not os.path.isdir(folder := os.path.dirname(self.url)):
                os.makedirs(folder, exist_ok=True)
        elif not (self.is_object_store or (parent := self.parent) == self or parent.exists()):
            parent._make_parent()
            with suppress(OSError):  # another worker may be making it, which fails `makedirs`
                parent._call("mkdir")


def _raise(error: OSError) -> None:
    if not isinstance(error, _MISSING):
        raise error


@contextmanager
def _raise_as_oserror(url: str) -> Iterator[None]:
    """Raise OSError, as a disk would, whatever the file system's client library raises."""
    try:
        yield
    except OSError as error:
        error.errno = error.errno or errno.EIO  # this tells it from gzip's and bz2's bad data
        raise
    except MemoryError:
        raise
    except Exception as error:
        raise OSError(errno.EIO, f"Cannot use {url}: {error}") from error


@cache
def _require_known_hosts() -> Any:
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
    """This carries a failed request through zipfile, which would take it for bad data."""


class _RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    """This is a buffered, seekable file for reading, whose `fs` is its Location."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        try:
            return self.fs.read(start, end)
        except OSError as error:
            raise _RequestFailed(error) from None


@lru_cache(maxsize=4096)
def _ignores_ranges(http: Any, url: str) -> bool:
    """Tell whether an HTTP server would answer a request for part of a file with all of it."""
    try:
        with http.open(url, cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError:
        return True
    return False


@lru_cache(maxsize=32)
def _download(http: Any, url: str, version: str) -> IO[bytes]:
    """Return a copy of a file on such a server. Each process downloads each version only once."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    http.get_file(url, file)
    return file


def read_file(path: PathLike | None, what: str) -> bytes | None:
    """Return the content of the file that an option names, if it names one."""
    if path is not None and not (file := Location.parse(path)).is_file():
        raise Refused(f"The {what} {file} is not a file. Check the path.")
    return None if path is None else file.read()
