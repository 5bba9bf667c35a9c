"""Results side by side: as a page with pictures, or as a table for a spreadsheet or a paper."""

import os
from collections.abc import Iterator, Sequence

from daskfacesr.console import log
from daskfacesr.errors import Refused, names_keywords
from daskfacesr.io.listing import is_pattern, root_of
from daskfacesr.io.location import Location, PathLike
from daskfacesr.reporting.contests import Contest, contests_of
from daskfacesr.reporting.destination import is_report, require_writable, suffix_of
from daskfacesr.reporting.formats import as_csv, as_latex, as_markdown, as_terminal
from daskfacesr.reporting.page import as_html
from daskfacesr.reporting.ranking import Row
from daskfacesr.reporting.results import Result
from daskfacesr.store import groups

_TABLES = {".csv": as_csv, ".tex": as_latex, ".md": as_markdown}


@names_keywords
def report(
    results: PathLike | Sequence[PathLike], output: PathLike, *, overwrite: bool = False
) -> list[Row]:
    """Set finished results side by side, with a group of columns for each data set and scale.

    Parameters
    ----------
    results
        Result stores, patterns that match them, or folders that `compare` wrote.
    output
        The file. Its suffix chooses a page (.html) or a table (.csv, .tex, .md).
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
    to = Location.parse(output)
    require_writable(to, overwrite)
    stores = _result_stores([Location.parse(path) for path in paths])
    contests = contests_of([Result.open(store.url) for store in stores])
    return write_reports(contests, to)


def write_reports(contests: list[Contest], *files: Location) -> list[Row]:
    """Each in the format of its suffix. Shows the table, and returns its rows."""
    rankings = [contest.ranking for contest in contests]
    for file in files:
        table = _TABLES.get(suffix_of(file))
        text = table(rankings) if table else as_html(contests)
        file.write(text.encode(errors="backslashreplace"))
    log.info("\n%s\nWrote %s.", as_terminal(rankings), " and ".join(map(str, files)))
    return [row for ranking in rankings for row in ranking.rows]


def _result_stores(given: list[Location]) -> list[Location]:
    """A pattern also matches what our jobs keep beside a result. That is passed over."""
    if not given:
        raise Refused("There is nothing to report on. Give at least one result.")
    places = list(dict.fromkeys(place for location in given for place in _expanded(location)))
    results = [place for place in places if not _is_by_product(place)]
    return results or places[:1]


def _expanded(location: Location) -> Iterator[Location]:
    if is_pattern(location):
        root = root_of(location)
        for name in root.glob(location.relative_to(root)):
            yield from _expanded(root / name)
        return
    inside = [] if groups.read_attributes(location) else location.children()
    stores = [location / name for name in inside if name.endswith(".zarr")]
    yield from [store for store in stores if groups.read_attributes(store)] or [location]


def _is_by_product(place: Location) -> bool:
    if attributes := groups.read_attributes(place):
        return bool(attributes["kind"] != "result")
    return place.is_file() and is_report(place)
