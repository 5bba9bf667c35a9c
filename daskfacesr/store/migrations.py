"""Stores of format 1, read as today's. Nothing on disk changes until a run writes to them.

Their chunks and receipts are valid as they are. They lack only what was added since.
"""

from typing import Any

from daskfacesr.io.location import Location
from daskfacesr.methods.method import Arrays


def upgraded_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes["kind"] == "model":
        return attributes | {"from_format_1": True}
    return attributes | {"columns": {}}


def upgraded_arrays(attributes: dict[str, Any], arrays: Arrays) -> Arrays:
    settings = attributes["settings"]
    if not attributes.get("from_format_1") or settings["method"] != "net":
        return arrays
    from daskfacesr.store.migrate_net import upgraded_net

    return upgraded_net(arrays)


def is_export_in_progress(work: Location) -> bool:
    note = work / "README.txt"
    return note.is_file() and note.read() == b"Run the same jobs.export command again to finish.\n"
