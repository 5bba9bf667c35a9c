"""The table as CSV, LaTeX, Markdown and terminal text. Users' labels stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from math import isnan

from daskfacesr.console import printable
from daskfacesr.reporting.grid import grid_of
from daskfacesr.reporting.ranking import Ranking, Row
from daskfacesr.store.metrics_table import as_text

SIGNATURE = "Written by daskfacesr"
CSV_START = "method", "data", "scale", "degradation", "convention", "border", "bank", "faces"

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be read as its options.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_csv(rankings: Sequence[Ranking]) -> str:
    """A line for each method on each data set and scale, with the numbers in full."""
    scores = dict.fromkeys(name for ranking in rankings for name in ranking.protocol.scores)
    text = io.StringIO()
    writer = csv.writer(text)
    further = "consistency", "trust"
    gains = [
        f"{'' if name == 'psnr' else name + '_'}gain{end}"
        for name in scores
        for end in ("", "_low", "_high")
    ]
    writer.writerow(
        [*CSV_START, "people", "missing", *scores, *gains, *further, "faces_per_second"]
    )
    for ranking in rankings:
        protocol = ranking.protocol
        scoring = (protocol.convention, protocol.border) if protocol.scores else (None, None)
        for row in ranking.rows:
            about = row.label, row.data, row.scale, protocol.degradation, *scoring, row.bank
            cells = [
                *(*about, row.faces, ranking.people if row.faces else 0, row.missing),
                *map(row.means.get, scores),
                *(value for name in scores for value in _gain_and_ends(row, name)),
                *map(row.means.get, further),
                row.faces_per_second,
            ]
            writer.writerow(map(_csv_cell, cells))
    return text.getvalue()


def as_latex(rankings: Sequence[Ranking]) -> str:
    grid = grid_of(rankings)

    def escaped(text: str) -> str:
        return _one_line(text).translate(_LATEX)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans, rules, start = [""], [], 2
    for title, span in grid.groups:
        spans.append(rf"\multicolumn{{{span}}}{{c}}{{{escaped(title)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    lines = [
        rf"% {SIGNATURE}. Needs \usepackage{{booktabs}}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(' '.join(grid.notes))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(grid.headings) - 1)}}}",
        r"\toprule",
        *([line(spans), " ".join(rules)] if grid.groups else []),
        line([escaped(heading) for heading in grid.headings]),
        r"\midrule",
        *(
            line([escaped(label), *(re.sub(r"(?<!e)-", "$-$", cell) for cell in numbers)])
            for label, *numbers in grid.rows
        ),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_markdown(rankings: Sequence[Ranking]) -> str:
    grid = grid_of(rankings)

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", _one_line(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    rule = "|---" + "|--:" * (len(grid.headings) - 1) + "|"
    table = "\n".join([line(grid.full_headings), rule, *map(line, grid.rows)])
    return "\n\n".join([table, *map(escaped, grid.notes), f"<!-- {SIGNATURE}. -->\n"])


def as_terminal(rankings: Sequence[Ranking]) -> str:
    """One ranking under another, since a terminal is narrow, and without the glossary."""
    grids = (grid_of([ranking]) for ranking in rankings)
    return "\n\n".join(
        "\n".join([text_table([grid.headings, *grid.rows]), *map(_one_line, grid.notes[:2])])
        for grid in grids
    )


def text_table(cells: Sequence[Sequence[str]]) -> str:
    """The first row has the headings, and the first column the labels."""
    from rich.console import Console
    from rich.table import Column, Table

    first, *rest = cells[0]
    columns = (Column(heading, justify="right") for heading in rest)
    table = Table(first, *columns, box=None, pad_edge=False)
    for row in cells[1:]:
        table.add_row(*map(_one_line, row))
    text = io.StringIO()
    console = Console(
        file=text, width=1000, color_system=None, force_jupyter=False, markup=False, emoji=False
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _gain_and_ends(row: Row, name: str) -> list[float | None]:
    return [row.gains.get(name), *row.intervals.get(name, (None, None))]


def _csv_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.7g}"
    return as_text(value) if isinstance(value, str) else value
