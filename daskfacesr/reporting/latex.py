"""Write the table of scores for pdfLaTeX's `article`, so that it fits the page unscaled.

Every text is set in a box of known width. Widths are counted in digits, about half an em each.
"""

import re
from collections.abc import Iterator, Sequence
from math import ceil
from string import ascii_uppercase, digits
from unicodedata import normalize

import numpy as np
import pandas as pd

from daskfacesr.reporting.results import ResultGroup
from daskfacesr.reporting.tables import INTERVAL, SIGNATURE, tabulate, to_line, write_notes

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
