"""Write the table of scores as CSV, Markdown and terminal text. Labels stay text in each."""

import re
from collections.abc import Sequence

import pandas as pd

from daskfacesr.console import escape_controls, pluralize
from daskfacesr.evaluate.scores import CONVENTIONS, SCORES, ScoreInfo
from daskfacesr.reporting.results import ResultGroup
from daskfacesr.store.metrics_table import as_text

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
