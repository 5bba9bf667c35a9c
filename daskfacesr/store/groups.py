"""The zarr group at the root of every store: recognising it, claiming it and replacing it."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from daskfacesr.errors import Refused
from daskfacesr.io.location import SIDE_STORES, Location
from daskfacesr.store import migrations
from daskfacesr.store.lease import lease
from daskfacesr.version import __version__

FORMAT_VERSION = 2
BOOKKEEPING = "receipts"
"""The sub-folder for everything in a store that is not an array."""
SPOOL, SHARDS, CHECKPOINT, _LEASE = "unpacked", "shards", "checkpoint", "lease"
RESTORED_FACES = ".daskfacesr/faces.zarr"
"""Where `restore` keeps its result, within its output folder."""
_BEFORE_THE_ROOT = (_LEASE, SPOOL, SHARDS, CHECKPOINT)
_TRACE = re.compile("|".join([*_BEFORE_THE_ROOT, r"[0-9a-f]{32}\.partial$"]))
_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}

Attributes = dict[str, Any]


def read_attributes(location: Location) -> Attributes | None:
    """Return the root attributes in today's format, or None if this is not one of our stores."""
    try:
        attributes = json.loads((location / "zarr.json").read())["attributes"]
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError):
        return None
    except ValueError:
        raise Refused(f"{location}/zarr.json is damaged. Restore it, or start anew.") from None
    if "daskfacesr_version" not in attributes:
        return None
    # xarray copies our attributes to any subset that it saves, but not the receipts.
    has_rows = attributes.get("created") and attributes.get("kind") != "model"
    if has_rows and not (location / BOOKKEEPING).exists():
        return None
    if attributes.get("format_version") == 1:
        return migrations.upgrade_attributes(attributes) | {"format_version": FORMAT_VERSION}
    if attributes.get("format_version") != FORMAT_VERSION:
        raise Refused(
            f"{location} has format version {attributes.get('format_version')}, and this "
            f"daskfacesr reads versions up to {FORMAT_VERSION}. Upgrade daskfacesr."
        )
    return dict(attributes)


def require_store(location: Location, *kinds: str) -> Attributes:
    attributes = read_attributes(location)
    wanted = f"a daskfacesr {' or '.join(kinds)} store"
    if attributes is None:
        problem = f"is not {wanted}" if location.exists() else "does not exist"
        raise Refused(f"{location} {problem}. Check the path.")
    if attributes["kind"] not in kinds:
        raise Refused(f"{location} is a {attributes['kind']} store. Give {wanted}.")
    if not attributes["created"]:
        raise Refused(f"{location} is unfinished. Run the command that writes it again.")
    return attributes


def find_earlier(location: Location, kind: str) -> Attributes | None:
    """Return the attributes of an earlier output of this kind, or None if the place is free."""
    attributes = read_attributes(location)
    if attributes is None:
        # A run that was killed before it wrote a root leaves only such traces.
        is_ours = all(map(_TRACE.match, (location / BOOKKEEPING).children()))
        if location.is_file() or not is_ours or set(location.children()) - {BOOKKEEPING}:
            raise Refused(
                f"{location} exists and is not a daskfacesr store, so it is left alone, even "
                "with --overwrite. Choose another output."
            )
        return None
    if attributes["kind"] != kind:
        raise Refused(
            f"{location} is a {attributes['kind']} store, and this would write a {kind} store. "
            "Choose another output."
        )
    return attributes if attributes["created"] else None


@contextmanager
def claim(location: Location, kind: str) -> Iterator[None]:
    """Be the only driver that writes here, and leave no trace if nothing gets written."""
    find_earlier(location, kind)
    if not (existed := location.exists()):
        _require_own_side_stores(location)
    try:
        with lease(location / BOOKKEEPING / _LEASE, location):
            yield
    finally:
        (location / BOOKKEEPING).remove_if_empty()
        if not existed:
            location.remove_if_empty()


def clear(location: Location, kind: str, members: Sequence[str]) -> Attributes:
    """Empty a claimed location, and return a new store's first attributes, not yet `created`."""
    if old := read_attributes(location):
        # The root stays, so a kill half-way leaves something still known to be ours.
        write_metadata(location, old | {"created": False}, {})
        for member in old["members"]:
            if member.isidentifier():
                (location / member).remove()
        for name in set((location / BOOKKEEPING).children()) - {*_BEFORE_THE_ROOT}:
            (location / BOOKKEEPING / name).remove()
    versions = {"format_version": FORMAT_VERSION, "daskfacesr_version": __version__}
    identity: Attributes = {"kind": kind, **versions, "store_id": uuid.uuid4().hex}
    identity |= {"members": list(members), "created": False}
    write_metadata(location, identity, {})
    return identity


def write_metadata(location: Location, attributes: Attributes, members: Mapping[str, Any]) -> None:
    """Write the zarr.json of each member that has changed, and the root's last."""

    def write(folder: Location, metadata: Mapping[str, Any]) -> None:
        temporary = location / BOOKKEEPING / f"{uuid.uuid4().hex}.partial"
        (folder / "zarr.json").replace(json.dumps(metadata, indent=2).encode(), temporary)

    # A group, because zarr warns of a plain folder among the members.
    listed = {**members, BOOKKEEPING: _GROUP} if members else {}
    saved = {}
    with suppress(FileNotFoundError, KeyError, TypeError):
        saved = json.loads((location / "zarr.json").read())["consolidated_metadata"]["metadata"]
    changed = [name for name in listed if saved.get(name) != listed[name]]
    location.map(lambda name: write(location / name, listed[name]), changed)
    consolidated = {"kind": "inline", "must_understand": False, "metadata": listed}
    write(location, _GROUP | {"attributes": attributes, "consolidated_metadata": consolidated})


def _require_own_side_stores(location: Location) -> None:
    """Refuse a new out.zarr beside an `out` that earlier versions gave the same side stores."""
    older = Location(location.url.removesuffix(".zarr"))
    shared = (older.beside(role) == location.beside(role) for role in SIDE_STORES)
    if older != location and any(shared) and read_attributes(older):
        raise Refused(f"{location} would use the side stores of {older}. Choose another output.")
