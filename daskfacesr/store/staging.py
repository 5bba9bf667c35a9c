"""Replacing several files of a store so that a kill leaves all the old ones or all the new.

The new files are first written below a folder of their own. An empty file there says that they
are whole, and from then on whoever next writes to the store finishes moving them.
"""

import json
import uuid
from collections.abc import Sequence

from daskfacesr.io.location import Location
from daskfacesr.store.groups import BOOKKEEPING

_WHOLE, _OBSOLETE = "whole", "obsolete"


class Staging:
    """`subject` is what is replaced: a chunk's number, or a word for more. Empty means anything."""

    def __init__(self, store: Location, subject: str = "") -> None:
        self.store, self._folder = store, store / f"{BOOKKEEPING}/staged/{subject}".rstrip("/")

    def begin(self) -> Location:
        """Return a new folder, in which to lay out files as they will be in the store."""
        return self._folder / uuid.uuid4().hex

    def commit(self, staged: Location, obsolete: Sequence[str] = ()) -> None:
        """Move staged files into the store, first deleting the arrays named in `obsolete`."""
        if obsolete:
            (staged / _OBSOLETE).write(json.dumps(list(obsolete)).encode())
        (staged / _WHOLE).write(b"")
        self._move(staged)

    def finish(self) -> None:
        """Complete what a killed writer had committed."""
        for name in self._folder.sizes():
            if name.endswith(f"/{_WHOLE}"):
                self._move((self._folder / name).parent)

    def clear(self) -> None:
        self.finish()
        self._folder.remove()

    def _move(self, staged: Location) -> None:
        names = set(staged.sizes()) - {_WHOLE}
        if _OBSOLETE in names:
            for member in json.loads((staged / _OBSOLETE).read()):
                if member.isidentifier():
                    (self.store / member).remove()
            (staged / _OBSOLETE).remove()
            names.remove(_OBSOLETE)
        # What vouches for the other files goes after them.
        last = {name for name in names if name == "zarr.json" or name.startswith(BOOKKEEPING)}
        for group in names - last, last:
            staged.map(lambda name: (staged / name).move_to(self.store / name), sorted(group))
        staged.remove()
