"""The zarr store for a location."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from fsspec.archive import AbstractArchiveFileSystem
from zarr.abc.store import Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskfacesr.io.location import Location


def open_store(location: Location, *, read_only: bool = False) -> Store:
    """Return a zarr store. It may hold credentials, so it must not travel in a task."""
    if location.is_local:
        return LocalStore(location.url, read_only=read_only)
    files, path = location.resolve()
    store = FsspecStore.from_mapper(files.get_mapper(path), read_only=read_only)
    # An archive must stay open, or its directory would be read again for each chunk.
    return store if isinstance(files, AbstractArchiveFileSystem) else _RemoteStore(store, location)


class _RemoteStore(WrapperStore[FsspecStore]):
    """Goes through `Location`, which makes folders, checks byte ranges and raises OSError."""

    def __init__(self, store: FsspecStore, location: Location) -> None:
        super().__init__(store)
        self._location = location

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        file = self._location / key
        try:
            start = getattr(byte_range, "start", getattr(byte_range, "offset", None))
            if isinstance(byte_range, SuffixByteRequest):
                start = max(0, await self._run(file.size) - byte_range.suffix)
            content = await self._run(file.read, start, getattr(byte_range, "end", None))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return prototype.buffer.from_bytes(content)

    async def set(self, key: str, value: Any) -> None:
        await self._run((self._location / key).write, value.to_bytes())

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._run((self._location / prefix).children):
            yield name

    async def _run(self, request: Callable[..., Any], *arguments: Any) -> Any:
        if self._location.is_object_store:
            return await asyncio.to_thread(request, *arguments)
        return request(*arguments)  # zarr's one thread then needs only one connection
