"""Symbolic links inside a tar, followed as a file system would follow them."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator

from daskfacesr.io.entries import Entry, faulty

_MOST_HOPS = 40  # as on Linux


def follow_links(files: dict[str, Entry], links: dict[str, str]) -> list[Entry]:
    """The files, and what each link leads to under the link's name. Targets are from the root."""
    if not links:
        return list(files.values())
    names = sorted([*files, *links])

    def reach(name: str, path: str, above: tuple[str, ...]) -> Iterator[Entry]:
        target = _resolve(path, links)
        if target in files:
            yield files[target]._replace(name=name)
            return
        prefix = f"{target}/" if target else ""
        above = (*above, path)
        if target is not None and any(place.startswith(prefix) for place in above):
            return  # it leads back to a folder that we are inside
        # "0" follows "/", so these are the names that start with the prefix.
        inside = names[bisect_left(names, prefix) : bisect_left(names, f"{target}0")]
        if target is None or not inside:
            yield faulty(name, "a broken link, or one that leaves the archive")
            return
        for inner in inside:
            yield from reach(f"{name}/{inner.removeprefix(prefix)}", inner, above)

    return [*files.values(), *(entry for name in links for entry in reach(name, name, ()))]


def _resolve(path: str, links: dict[str, str]) -> str | None:
    """The path with no link left in it, or None if it loops or leaves the archive."""
    done: list[str] = []
    pending, hops = path.split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            if not done:
                return None
            done.pop()
        elif part not in ("", "."):
            done.append(part)
            if (target := links.get("/".join(done))) is not None:
                if (hops := hops + 1) > _MOST_HOPS or posixpath.isabs(target):
                    return None
                done, pending = [], pending + target.split("/")[::-1]
    return "/".join(done)
