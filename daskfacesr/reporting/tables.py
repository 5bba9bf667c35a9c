"""Write the table of scores as CSV, Markdown, LaTeX and terminal text. Labels stay text in each.

The LaTeX is for pdfLaTeX's `article`, and fits its page unscaled: every text is set in a box of
known width. Widths are counted in digits, about half an em each.
"""

import re
from collections.abc import Iterator, Sequence
from math import ceil
from string import ascii_uppercase, digits
from unicodedata import normalize

import numpy as np
import pandas as pd

from daskfacesr.console import escape_controls, pluralize
from daskfacesr.evaluate.scores import CONVENTIONS, SCORES, ScoreInfo
from daskfacesr.reporting.results import ResultGroup
from daskfacesr.sinks.sink import as_text

SIGNATURE = "Written by daskfacesr"
INTERVAL = "95% interval"
ARROWS = {"higher": " ↑", "lower": " ↓", "": ""}
_MEANINGS = {
    "gain dB": "The gain is over bicubic on the same faces.",
    INTERVAL: "Intervals come from resampling whole people.",
    **{info.heading + ARROWS[info.better]: info.meaning for info in SCORES.values()},
    "change": "Change is the RMS difference from plain enlargement, in grey levels.",
    "trust": "Trust is the share of the bank's detail that a face was given.",
    "consistency": "Consistency is the RMS difference, in grey levels, between an input and its "
    "result reduced again.",
    "faces/s": "Speed is for restoring alone on one core, and reads low for runs of a few faces.",
}
_PAGE_WIDTH, _PAGE_LINES, _LONGEST_CAPTION = 76, 24, 700
_WIDEST_LABEL, _LONGEST_LABEL, _GAP = 20, 150, 1.4
_WIDTHS = (
    dict.fromkeys(ascii_uppercase.replace("M", "").replace("W", "") + "+-w", 1.6)
    | dict.fromkeys("abcdeghknopqsuvxyz_↑↓", 1.12)
    | dict.fromkeys(digits, 1.0)
    | dict.fromkeys(" .,()fijlrt", 0.8)
)
"""These widths are upper bounds. No other character is wider than 2.1."""
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
_KNOWN = re.compile("[ -~ßæÆøØłŁ]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
"""The characters that LaTeX's default fonts can set, decomposed."""


def tabulate(groups: Sequence[ResultGroup], brief: bool = False) -> pd.DataFrame:
    """Return rounded cells, with a row for each label and a (title, heading) for each column."""
    frames = {group.title: _format_cells(group, brief or len(groups) > 1) for group in groups}
    return pd.concat(frames, axis=1).fillna("").rename(index=to_line)


def write_notes(groups: Sequence[ResultGroup], table: pd.DataFrame) -> list[str]:
    """Return a paragraph on each group, and a last one on the headings of `table`."""
    headings = table.columns.get_level_values(1)
    meanings = [meaning for heading, meaning in _MEANINGS.items() if heading in headings]
    return [*map(describe, groups), " ".join(filter(None, meanings))]


def describe(group: ResultGroup) -> str:
    """Say which faces a group's means are of, how they were scored, and what the bank was."""
    spec, faces = group.spec, pluralize(group.faces, "face")
    if group.compared:
        origin = f"reduced by {by}" if (by := spec.applied_degradation) else "from given inputs"
        border = f", less a border of {spec.border} px" if spec.border else ""
        said = [
            f"{group.title}: {faces} of {pluralize(group.people, 'person', 'people')}, {origin}.",
            f"Scores: means over faces, on {CONVENTIONS[spec.convention]}{border}.",
        ]
        if spec.scale == 1:
            said.append("At scale 1, bicubic is the input itself.")
        for better in "higher", "lower":
            if names := _list_scores(group, better):
                said.append(f"{better.title()} is better for {', '.join(names)}.")
    else:
        said = [f"{group.title}: {faces}, with no truth to score against, so nothing is ranked."]
    if left_out := len(group.counted) - group.faces:
        said.append(f"Failed or missing, and so in no row's means: {left_out:,} more.")
    banks = dict.fromkeys(row.bank for row in group.rows if row.bank)
    for bank in banks:
        said.append(f"Bank of {', '.join(r.label for r in group.rows if r.bank == bank)}: {bank}.")
    return to_line(" ".join(said if banks else [*said, "No bank."]))


def format_csv(groups: Sequence[ResultGroup]) -> str:
    """Return a line for each method on each data set and scale, with the numbers in full."""
    scores = dict.fromkeys(name for group in groups for name in group.compared)
    lines = []
    for group, row in ((each, row) for each in groups for row in each.rows):
        line: dict[str, object] = {
            "method": as_text(row.label),
            "data": as_text(row.data),
            "scale": row.scale,
            "degradation": group.spec.applied_degradation,
            "convention": group.spec.convention if group.compared else "",
            "border": group.spec.border if group.compared else "",
            "bank": as_text(row.bank),
            "faces": row.faces,
            "people": group.people if row.faces else 0,
            "missing": row.missing,
            **{name: row.means.get(name) for name in scores},
        }
        for name in scores:
            gain = "gain" if name == "psnr" else f"{name}_gain"
            line[gain] = row.gains.get(name)
            line[f"{gain}_low"], line[f"{gain}_high"] = row.intervals.get(name, (None, None))
        line |= {name: row.means.get(name) for name in ("consistency", "trust")}
        line |= {"faces_per_second": row.faces_per_second, "change": row.means.get("change")}
        line |= {f"{way}_is_better": " ".join(_list_scores(group, way)) for way in ARROWS if way}
        lines.append(line)
    return pd.DataFrame(lines).to_csv(index=False, float_format="%.7g", lineterminator="\r\n")


def format_markdown(groups: Sequence[ResultGroup]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", to_line(text))

    table = tabulate(groups)
    headings = [" ".join(column) if len(groups) > 1 else column[1] for column in table]
    cells = [("method", *headings), *table.itertuples()]
    lines = [f"| {' | '.join(map(escape, line))} |" for line in cells]
    lines.insert(1, "|---" + "|--:" * len(headings) + "|")
    notes = map(escape, write_notes(groups, table))
    return "\n\n".join(["\n".join(lines), *notes, f"<!-- {SIGNATURE}. -->\n"])


def format_terminal(groups: Sequence[ResultGroup]) -> str:
    """Return one table under another, without arrows, which a log's encoding may lack."""
    parts = []
    for group in groups:
        table = tabulate([group])[group.title].rename(columns=lambda name: name.rstrip(" ↑↓"))
        with pd.option_context("display.max_colwidth", None):
            text = table.rename_axis(columns="method").to_string()
        parts.append(f"{text}\n{describe(group)}")
    return "\n\n".join(parts)


def to_line(text: str) -> str:
    return escape_controls(text).replace("\n", " ")


def _list_scores(group: ResultGroup, better: str) -> list[str]:
    return [name for name in group.compared if name in SCORES and SCORES[name].better == better]


def _format_cells(group: ResultGroup, brief: bool) -> pd.DataFrame:
    """Return the columns that any of the group's rows has a value in."""
    rows, columns = group.rows, []

    def add(heading: str, values: list[float | None], form: str) -> None:
        columns.append((heading, [format(at, form) if pd.notna(at) else "" for at in values]))

    def add_gain(heading: str, name: str, form: str) -> None:
        add(heading, [row.gains.get(name) for row in rows], form)
        ends = (row.intervals.get(name, ()) for row in rows)
        columns.append((INTERVAL, [" to ".join(format(at, form) for at in both) for both in ends]))

    for name in group.compared:
        info = SCORES.get(name, ScoreInfo(name))
        add(info.heading + ARROWS[info.better], [row.means.get(name) for row in rows], info.format)
        if name == "ssim":  # PSNR's gain follows, so that the field's usual pair stays together
            add_gain("gain dB", "psnr", "+.3f")
        elif name != "psnr" and not brief:
            add_gain(f"{info.heading} less bicubic's", name, f"+{info.format}")
    if not (brief and group.compared):
        for name in "change", "consistency", "trust":
            add(name, [row.means.get(name) for row in rows], ".2f")
        add("faces/s", [row.faces_per_second for row in rows], ",.0f")
    add("missing", [row.missing or None for row in rows], ",")
    filled = [(heading, cells) for heading, cells in columns if any(cells)]
    headings, cells = zip(*(filled or columns[:1]), strict=True)
    return pd.DataFrame(cells, headings, [row.label for row in rows]).T


def format_latex(groups: Sequence[ResultGroup]) -> str:
    """Return one float, or several if the rows or columns are too many for a page."""
    table = tabulate(groups, brief=True)
    if len(groups) > 1:
        table = table.drop(columns=INTERVAL, level=1, errors="ignore")
    notes = _spell(" ".join(write_notes(groups, table)))
    caption = notes if len(notes) <= _LONGEST_CAPTION else "Scores."
    table = table.rename(index=_shorten, columns=_shorten)
    label_width = min(_WIDEST_LABEL, max(map(_measure_text, ["method", *table.index])))
    parts = [rf"% {SIGNATURE}. Needs \usepackage{{booktabs}}."]
    for index, block in enumerate(_split(table, label_width)):
        parts += [
            r"\begin{table}",
            rf"\sloppy\caption{{{'Scores, continued.' if index else _escape(caption)}}}",
            rf"\smallskip\centering\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 4}em}}",
            _format_block(block, label_width, titled=len(groups) > 1) + r"\end{table}",
        ]
    if caption != notes:
        parts.append(rf"{{\raggedright {_escape(notes)}\par}}")
    return "\n".join(parts) + "\n"


def _split(table: pd.DataFrame, label_width: float) -> Iterator[pd.DataFrame]:
    """Yield blocks that fit a page. A data set's columns stay together if they can."""
    floats: list[list[tuple[str, str]]] = [[]]
    widths = _measure_columns(table) + _GAP
    for _, own in widths.groupby(level=0, sort=False):
        fits = label_width + own.sum() <= _PAGE_WIDTH
        for columns in [list(own.index)] if fits else [[column] for column in own.index]:
            if label_width + widths[floats[-1] + columns].sum() > _PAGE_WIDTH:
                floats.append([])
            floats[-1] += columns
    for columns in floats:
        block = table.loc[(table[columns] != "").any(axis=1), columns]
        lines = np.cumsum([ceil(_measure_text(label) / label_width) for label in block.index])
        yield from (rows for _, rows in block.groupby(lines // _PAGE_LINES))


def _measure_columns(table: pd.DataFrame) -> pd.Series:
    """Return each column's width. A heading wraps between its words."""
    headings = [min(12, max(map(_measure_text, heading.split()))) for _, heading in table]
    return table.map(_measure_text).max().clip(lower=headings)


def _measure_text(text: str) -> float:
    return sum(_WIDTHS.get(character, 2.1) for character in text)


def _format_block(block: pd.DataFrame, label_width: float, titled: bool) -> str:
    def box(text: str, width: float, edge: str, alignment: str) -> str:
        return rf"\parbox[{edge}]{{{width / 2:.2f}em}}{{\{alignment} {_escape(text, width)}\strut}}"

    widths = _measure_columns(block)
    spans = (widths + _GAP).groupby(level=0).sum() - _GAP
    columns = [
        (box(title, spans[title], "b", "centering"), box(heading, width, "b", "raggedleft"))
        for (title, heading), width in widths.items()
    ]
    block = block.replace(r"(?<!e)-", "$-$", regex=True)
    block.columns = pd.MultiIndex.from_tuples(columns, names=["", "method"])
    block.index = [box(label, label_width, "t", "raggedright") for label in block.index]
    block = block if titled else block.droplevel(0, axis=1)
    form = "l" + "r" * len(columns)
    return block.to_latex(column_format=form, multicolumn_format="c", escape=False)


def _shorten(text: str) -> str:
    text, half = _spell(text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}...{text[-half:]}"


def _spell(text: str) -> str:
    """Write the characters that LaTeX's default fonts lack as their code points."""
    return "".join(
        each
        if (each < "\u0180" and _KNOWN.fullmatch(normalize("NFD", each))) or each in _ESCAPES
        else f"U+{ord(each):04X}"
        for each in normalize("NFC", to_line(text))
    )


def _escape(text: str, width: float = _PAGE_WIDTH / 2) -> str:
    """Keep text as text, and let a word that is wider than `width` break anywhere."""
    words = []
    for word in text.split(" "):
        joint = r"\hspace{0pt}" if _measure_text(word) > width else ""
        words.append(joint.join(_ESCAPES.get(each, each) for each in word))
    return " ".join(words)
