"""What an export has written to its folder, so that a later one knows its own files."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from isal.isal_zlib import crc32

from daskfacesr.collector import uncollected
from daskfacesr.io.location import EXPORT_MARK, Location
from daskfacesr.store.export_folder import ExportFolder


class Written(NamedTuple):
    picture: int
    """A checksum of what the file shows."""
    size: int
    crc: int

    @classmethod
    def of(cls, picture: int, content: bytes) -> "Written":
        return cls(picture, len(content), crc32(content))

    def matches(self, content: bytes) -> bool:
        return (self.size, self.crc) == (len(content), crc32(content))


@dataclass
class Manifest:
    identity: str
    """The store, and how it is exported. Another export's files are not this one's to replace."""
    files: dict[str, Written] = field(default_factory=dict)
    bases: set[str] = field(default_factory=set)
    """Of the chunks whose files were all written."""

    @classmethod
    def of_finished(cls, folder: ExportFolder, identity: str) -> "Manifest":
        return cls._read(folder.location / EXPORT_MARK, identity)

    @classmethod
    def of_unfinished(cls, folder: ExportFolder, identity: str) -> "Manifest":
        """What tasks have noted since, oldest first."""
        whole = cls(identity)
        names = [name for name in folder.work.children() if name.endswith(".json")]
        for part in folder.work.map(lambda name: cls._read(folder.work / name, identity), names):
            whole.add(part)
        return whole

    @classmethod
    def of_task(cls, folder: ExportFolder, identity: str, run: int, chunk: int) -> "Manifest":
        return cls._read(_note_file(folder, run, chunk), identity)

    def add(self, other: "Manifest") -> None:
        self.files |= other.files
        self.bases |= other.bases

    def note(self, folder: ExportFolder, run: int, chunk: int) -> None:
        _note_file(folder, run, chunk).write(self._content())

    def save(self, folder: ExportFolder) -> None:
        folder.write(EXPORT_MARK, self._content())

    @uncollected()
    def _content(self) -> bytes:
        names = sorted(self.files)
        facts = ([self.files[name][at] for name in names] for at in range(len(Written._fields)))
        record = [self.identity, sorted(self.bases), names, *facts]
        return json.dumps(record, separators=(",", ":")).encode()

    @classmethod
    @uncollected()
    def _read(cls, file: Location, identity: str) -> "Manifest":
        """One that is torn, or another export's, is the same as none."""
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            whose, bases, names, *facts = json.loads(file.read())
            # Its names decide what may be removed, so none may lead out of the folder.
            if whose == identity and "/../" not in "/".join(["", *names, ""]).replace("\\", "/"):
                return cls(identity, dict(zip(names, map(Written, *facts), strict=True)), {*bases})
        return cls(identity)


def _note_file(folder: ExportFolder, run: int, chunk: int) -> Location:
    return folder.work / f"{run:020}-{chunk}.json"
