"""Each fold's restored faces, kept inside a result until its chunks have been written."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np

from daskfacesr.imaging.types import Array
from daskfacesr.io.location import Location
from daskfacesr.store.store import Store


@dataclass(frozen=True)
class HeldOutFolds:
    store: Store

    def put(self, fold: int, **arrays: Array) -> None:
        self.store.require_visible()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        self._file(fold).write(content.getvalue())

    def get(self, fold: int) -> dict[str, Array] | None:
        """Return a fold's arrays, or None if its file is missing or fails its checksums."""
        try:
            with np.load(io.BytesIO(self._file(fold).read())) as archive:
                return dict(archive)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
            return None

    def count(self) -> int:
        return len(self._folder.children())

    def remove(self) -> None:
        self._folder.remove()

    @property
    def _folder(self) -> Location:
        return self.store.book.folder / f"folds-{self.store.book.store_id}"

    def _file(self, fold: int) -> Location:
        return self._folder / f"{fold}.npz"
