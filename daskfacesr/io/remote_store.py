"""A remote zarr store whose failures are OSError, whatever its client library raises."""

from collections.abc import AsyncIterator
from typing import Any

from zarr.storage import FsspecStore

from daskfacesr.io.remote_files import requests_to


class RemoteStore(FsspecStore):
    async def get(self, *arguments: Any, **options: Any) -> Any:
        with requests_to(self.path):
            return await super().get(*arguments, **options)

    async def set(self, *arguments: Any, **options: Any) -> None:
        with requests_to(self.path):
            await super().set(*arguments, **options)

    async def delete(self, key: str) -> None:
        with requests_to(self.path):
            await super().delete(key)

    async def delete_dir(self, prefix: str) -> None:
        with requests_to(self.path):
            await super().delete_dir(prefix)

    async def exists(self, key: str) -> bool:
        with requests_to(self.path):
            return await super().exists(key)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        with requests_to(self.path):
            async for name in super().list_dir(prefix):
                yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        with requests_to(self.path):
            async for name in super().list_prefix(prefix):
                yield name
