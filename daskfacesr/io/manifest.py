"""The record of the files that exports have written to a folder.

The hidden file `.daskfacesr-export` lists them. While an export runs, its workers add notes in the
folder `unfinished-export`: a `.pending` note before they write some files, and a `.json` note once
a whole task is written. So a file is on record before it exists, wherever an export is killed.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

import pandas as pd

MANIFEST = ".daskfacesr-export"
UNFINISHED = "unfinished-export"
UNFINISHED_MARK = "daskfacesr-is-writing-this-export"
"""A file in that folder, which tells it from a user's own folder of the same name."""
COLUMNS = {"name": object, "version": "int64", "size": "int64", "crc": "int64"}
_RECORD = re.compile(
    rf"(.*/)?({re.escape(MANIFEST)}|{UNFINISHED}/\d{{20}}-[\w-]+\.(json|pending))", re.DOTALL
)


class Manifest(NamedTuple):
    """Some files that an export wrote, each with its version, its size and its CRC-32."""

    files: pd.DataFrame
    export_id: str = ""
    """Which store was exported, and as what. It is empty in a note."""
    format: int = 3

    @classmethod
    def of(cls, files: Any = (), export_id: str = "", format: int = 3) -> "Manifest":
        """Make one from rows, or from a mapping of columns."""
        table = pd.DataFrame(files, columns=list(COLUMNS), dtype=object)
        return cls(table.astype(COLUMNS), export_id, format)

    @classmethod
    def decode(cls, content: bytes) -> "Manifest":
        """Parse a record or a note. A damaged one lists no file, and names no export."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError):
            record = json.loads(content)
            if isinstance(record, list):
                identity, _, *columns = record
                files = dict(zip(COLUMNS, columns, strict=True))
                record = {"format": 2, "export_id": identity.rpartition("-")[0], "files": files}
            # These names decide what may be removed, so none may lead out of the folder.
            if "/../" not in "/".join(["", *record["files"]["name"], ""]).replace("\\", "/"):
                return cls.of(**record)
        return cls.of()

    def update(self, *newer: pd.DataFrame) -> "Manifest":
        """Return it with these files added or replaced, in order of name."""
        files = pd.concat([self.files, *newer]).drop_duplicates("name", keep="last")
        return self._replace(files=files.sort_values("name", ignore_index=True))

    def encode(self) -> bytes:
        # pandas writes a column without making a Python object of each number.
        columns = (f'"{name}":{self.files[name].to_json(orient="values")}' for name in COLUMNS)
        head = json.dumps({"format": self.format, "export_id": self.export_id})[:-1]
        return b'%s,"files":{%s}}' % (head.encode(), b",".join(map(str.encode, columns)))


def folder_of_record(path: str) -> str | None:
    """Return the folder whose files this path lists, or None if it is no record or note.

    >>> folder_of_record("a/.daskfacesr-export"), folder_of_record(".daskfacesr-export")
    ('a/', '')
    """
    return (match[1] or "") if (match := _RECORD.fullmatch(path)) else None


def recorded_names(content: bytes) -> list[str]:
    """Return the files that a record or a note lists, relative to the export's folder."""
    return Manifest.decode(content).files["name"].tolist()


def measure(content: bytes) -> tuple[int, int]:
    """Return the size and the CRC-32 by which a file is recognised."""
    return len(content), crc32(content)


def measure_files(index: pd.DataFrame, contents: Iterable[bytes]) -> pd.DataFrame:
    """Return the rows that a record would have for these files, given the content of each."""
    measures = pd.DataFrame(map(measure, contents), index.index, ["size", "crc"])
    return index[["name", "version"]].join(measures).astype(COLUMNS)
