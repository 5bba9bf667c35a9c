"""Time whole jobs on two cores, each beside its baseline in one run.

Without arguments it runs the five sections that have targets: zarr, files, ready, small and
growth. Give SECTION=SIZE for another number of faces, as in `zarr=200000 files`. At its usual
size, zarr needs 13 GB of scratch disk.

Further sections: interfaces, core, arrays, formats, shards, mixed, fit, leave-one-out, compare and
photo.
"""

import tempfile
from pathlib import Path

import click

from benchmarks.speed import features, interfaces, targets
from benchmarks.speed.bench import Bench
from benchmarks.timing import describe_machine, show

SECTIONS = targets.SECTIONS | features.SECTIONS | interfaces.SECTIONS
_EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, metavar="[SECTION[=SIZE]]...")
@click.option("--before", type=_EXISTING, help="A checkout of the last release: for zarr, small.")
@click.option("--peer", type=_EXISTING, help="An upscaler as benchmarks.peers takes it: for ready.")
@click.option("--tuned", is_flag=True, help="For files and ready, time a tuned loop as well.")
def main(sections: list[str], before: Path | None, peer: Path | None, tuned: bool) -> None:
    asked = [section.partition("=")[::2] for section in sections or targets.SECTIONS]
    for name, size in asked:
        if name not in SECTIONS or not (size or "1").isdecimal():
            raise click.UsageError(f"Give one of {', '.join(SECTIONS)}, with or without =NUMBER.")
        if name in ("zarr", "small") and not before:
            raise click.UsageError(f"Section {name} needs --before.")
        if name == "ready" and not peer:
            raise click.UsageError("Section ready needs --peer.")
    describe_machine()
    for name, size in asked:
        measure, usual = SECTIONS[name]
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(measure(Bench(Path(scratch), before, peer, tuned), int(size or usual)))
        show([name, "ours", "baseline", "its figure", "ratio", "target"], [r.cells() for r in rows])


if __name__ == "__main__":
    main()
