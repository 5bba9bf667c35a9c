"""Set results side by side in a page, a figure, or a table for a spreadsheet or a paper."""

import os
import re
from collections.abc import Iterator, Sequence

from daskfacesr.console import log
from daskfacesr.errors import Refused, reword_errors
from daskfacesr.io.listing import find_root, is_pattern
from daskfacesr.io.location import ZARR_MARKERS, Location, PathLike
from daskfacesr.reporting.figure import draw_figure
from daskfacesr.reporting.page import format_html
from daskfacesr.reporting.results import Result, Row, group_results
from daskfacesr.reporting.tables import (
    SIGNATURE,
    format_csv,
    format_latex,
    format_markdown,
    format_terminal,
)
from daskfacesr.store import groups

_TEXTS = {"html": format_html, "csv": format_csv, "tex": format_latex, "md": format_markdown}
_FIGURES = "png", "pdf"
_OWN_FILE = re.compile(
    rb"method,data,scale,degradation,convention,border,bank,faces|% SIGNATURE"
    rb"|\| method \|.*SIGNATURE\. -->\n$|.{,1024}<meta name=.generator. content=.daskfacesr"
    rb"|\x89PNG.{,200}Software\0SIGNATURE|%PDF-1\.4\n%\xac\xdc .*/Creator \(SIGNATURE\)".replace(
        b"SIGNATURE", SIGNATURE.encode()
    ),
    re.DOTALL,
)
_LOOK = 1 << 20
"""The bytes at each end of a file in which a report's marks lie."""


@reword_errors()
def report(
    results: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    face: str | Sequence[str] = (),
    overwrite: bool = False,
) -> list[Row]:
    """Set finished results side by side, with a group of columns for each data set and scale.

    Parameters
    ----------
    results
        Result stores, patterns that match them, or folders that `compare` wrote.
    output
        The file. Its suffix chooses a page (.html), a table (.csv, .tex, .md) or a figure (.png,
        .pdf).
    face
        The names of the faces in a figure. By default it has five, at the 90th to the 10th
        percentile of the gain over bicubic.
    overwrite
        Replace an earlier report. No other file is ever replaced.

    Returns
    -------
    list of Row
        The table's rows, best first within each data set and scale. Each has `label`, `data`,
        `scale`, `psnr`, `ssim`, `gain` and `gain_interval`, and every score in `means`.

    Examples
    --------
    >>> _ = daskfacesr.hallucinate("photos", "out.zarr", bank=large, simulate=True)
    >>> [row.label for row in daskfacesr.report("out.zarr", "table.tex")]
    ['residue', 'bicubic']
    """
    paths = [results] if isinstance(results, str | os.PathLike) else list(results)
    to, names = Location.parse(output), [face] if isinstance(face, str) else list(face)
    require_writable(to, overwrite)
    if names and _find_format(to) not in _FIGURES:
        raise Refused(f"--face is for a figure, and {to} is none. End it in .png or .pdf.")
    if not paths:
        raise Refused("There is nothing to report on. Give at least one result.")
    places = list(dict.fromkeys(place for path in paths for place in _expand(Location.parse(path))))
    stores = [place for place in places if not _is_by_product(place)] or places[:1]
    return write_reports([Result(store.url) for store in stores], to, names=names)


def write_reports(
    results: Sequence[Result], *files: Location, names: Sequence[str] = ()
) -> list[Row]:
    """Write each file in the format of its suffix, show the table, and return its rows."""
    ranked = group_results(results)
    for file in files:
        if (format := _find_format(file)) in _FIGURES:
            file.write(draw_figure(ranked, names, format))
        else:
            file.write(_TEXTS[format](ranked).encode(errors="backslashreplace"))
    log.info("\n%s\nWrote %s.", format_terminal(ranked), " and ".join(map(str, files)))
    return [row for group in ranked for row in group.rows]


def require_writable(file: Location, overwrite: bool) -> None:
    """Refuse a file that is no report's name. Even `overwrite` replaces only an earlier report."""
    if _find_format(file) not in (*_TEXTS, *_FIGURES):
        suffixes = ", ".join(f".{format}" for format in (*_TEXTS, *_FIGURES))
        raise Refused(f"{file} is not the name of a report. End it in one of {suffixes}.")
    folder = Location(os.path.realpath(file.url)) if file.is_local else file
    while folder != (folder := folder.parent):
        if any((folder / marker).is_file() for marker in ZARR_MARKERS):
            raise Refused(f"{file} is inside the zarr store {folder}. Choose a place outside it.")
    if file.exists() and not _is_report(file):
        raise Refused(
            f"{file} exists and is not a daskfacesr report, so it is left alone, even with "
            "--overwrite. Choose another name."
        )
    if file.exists() and not overwrite:
        raise Refused(f"{file} exists. Choose another name, or add --overwrite to replace it.")


def _find_format(file: Location) -> str:
    return os.path.splitext(file.name)[1][1:].lower()


def _is_report(file: Location) -> bool:
    if not file.is_file():
        return False
    if not (size := file.size()):  # as mktemp or an interruption leaves it
        return True
    ends = file.read(0, min(size, _LOOK)) + file.read(max(0, size - _LOOK), size)
    return bool(_OWN_FILE.match(ends))


def _expand(location: Location) -> Iterator[Location]:
    """Yield the stores that a pattern or a folder stands for."""
    if is_pattern(location):
        root = find_root(location)
        for name in root.glob(location.relative_to(root)):
            yield from _expand(root / name)
        return
    inside = [] if groups.read_attributes(location) else location.children()
    stores = [location / name for name in inside if name.endswith(".zarr")]
    yield from [store for store in stores if groups.read_attributes(store)] or [location]


def _is_by_product(place: Location) -> bool:
    """Say whether this is something that our jobs keep beside a result."""
    if attributes := groups.read_attributes(place):
        return bool(attributes["kind"] != "result")
    return _is_report(place)
