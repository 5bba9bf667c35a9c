"""Write the report as one HTML page that needs no other file.

Its charts are SVG, the same size for forty faces or a million. Users' labels never reach
matplotlib: the page sets them beside the chart, as text.
"""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from daskfacesr.console import pluralize
from daskfacesr.imaging.arrays import Array, Faces, pick_evenly
from daskfacesr.io.encode import encode
from daskfacesr.reporting.figure import order_faces, read_thumbnails
from daskfacesr.reporting.results import BICUBIC, Result, ResultGroup
from daskfacesr.reporting.tables import tabulate, write_notes
from daskfacesr.version import __version__

_OF_EACH_KIND, _DOUBTFUL, _ACROSS_SIZES, _LISTED_FAILURES, _LISTED_REASONS = 3, 8, 6, 50, 10
_LONGEST_SIDE = 256
_MOST_POINTS = 240
_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_STYLES = ["solid", "dashed", "dotted"]
_MOST_BARS = 40


def format_html(groups: Sequence[ResultGroup]) -> str:
    loader = PackageLoader("daskfacesr.reporting", ".")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"url": _to_url, "failures": _list_failures, "pluralize": pluralize}
    table = tabulate(groups)
    shown = table if len(groups) > 1 else table.droplevel(0, axis=1)
    return environment.get_template("page.html.jinja").render(
        version=__version__,
        table=shown.to_html(border=0),
        notes=write_notes(groups, table),
        sections=[{"group": group, **_describe_photos(group), **_show(group)} for group in groups],
    )


def _describe_photos(group: ResultGroup) -> dict[str, Any]:
    """Return the counts and the charts of a job that found its faces in photos."""
    if not (result := group.lead).has("confidence"):
        return {}
    faces, widths = result.count_faces_per_photo(), result.column("width")[result.ok]
    axes = (faces, "faces in a photo", "photos"), (widths.round(), "face width, pixels", "faces")
    histograms = [draw_histogram(*each) for each in axes if len(widths)]
    kept = result.column("kept").sum() if result.has("kept") else 0
    return {"faces_per_photo": faces, "kept": kept, "histograms": histograms}


def _show(group: ResultGroup) -> dict[str, Any]:
    """Return the curves of a scored group, and the chosen faces with their pictures and facts."""
    if not group.faces:
        return {}
    lead, curves = group.lead, None
    if group.compared and len(rising := order_faces(group)[1]):
        labels = [row.label for row in group.rows if row.faces]
        curves = draw_curves({label: group.scores[label]["psnr"][rising] for label in labels})
    facts = {name: lead.column(name) for name in ("width", "confidence", "kept") if lead.has(name)}
    # Of the results that know how like the bank each face is, prefer one that has trust too.
    banked = [r.scores for r in group.results.values() if r.bank and "unlikeness" in r.scores]
    likeness = max(banked, key=lambda scores: "trust" in scores, default={})
    facts |= {name: likeness[name] for name in ("unlikeness", "trust") if name in likeness}
    chosen = _select(group, facts)
    pictures = read_thumbnails(group, np.concatenate(list(chosen.values())))
    shown: dict[str, Any] = {"curves": curves, "chosen": chosen, "pictures": pictures}
    shown["facts"] = {row: _state_facts(facts, row) for row in pictures}
    return shown | {"lacks_input": not all(strip[0].is_input for strip in pictures.values())}


def _select(group: ResultGroup, facts: dict[str, Array]) -> dict[str, Array]:
    """Return the rows of each selection of faces. The template has its title, by the same key."""

    def sort_rows(values: Array) -> Array:
        rows = np.flatnonzero(group.counted)
        return rows[np.argsort(values[rows], kind="stable")]

    measure, rising = order_faces(group)
    chosen = {f"most {measure}": rising[::-1][:_OF_EACH_KIND]}
    if "confidence" in facts and not group.compared:
        chosen["sizes"] = sort_rows(facts["width"])[pick_evenly(group.faces, _ACROSS_SIZES)]
    else:
        middle = max(0, len(rising) - _OF_EACH_KIND) // 2
        chosen["typical"] = rising[middle : middle + _OF_EACH_KIND]
        chosen[f"least {measure}"] = rising[:_OF_EACH_KIND]
    if "confidence" in facts:
        chosen["confidence"] = sort_rows(facts["confidence"])[:_DOUBTFUL]
    if "unlikeness" in facts:
        chosen["unlikeness"] = sort_rows(-facts["unlikeness"])[:_DOUBTFUL]
    return chosen


def _state_facts(columns: dict[str, Array], row: int) -> str:
    facts = {name: values[row] for name, values in columns.items()}
    kept = ["kept as it is"] if facts.pop("kept", 0) else []
    wide = [f"{facts.pop('width'):.0f} px wide"] if "width" in facts else []
    numbers = [f"{name} {value:.2f}" for name, value in facts.items() if not np.isnan(value)]
    return ", ".join([*wide, *numbers, *kept])


def _list_failures(result: Result) -> dict[str, Any]:
    names, reasons = result.names[~result.ok], result.column("status")[~result.ok].tolist()
    listed = list(zip(names[:_LISTED_FAILURES].tolist(), reasons, strict=False))
    common = Counter(reasons).most_common(_LISTED_REASONS)
    return {"faces": len(names), "listed": listed, "reasons": common}


def _to_url(picture: Faces | bytes) -> str:
    """Return a data URL of a face's pixels, or of a chart's SVG."""
    if isinstance(picture, bytes):
        return f"data:image/svg+xml;base64,{b64encode(picture).decode()}"
    image = Image.fromarray(picture)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # JPEG would smear an input's few pixels.
    format = "png" if max(image.size) <= 64 or image.has_transparency_data else "jpeg"
    return f"data:image/{format};base64,{b64encode(encode(np.asarray(image), format)).decode()}"


def draw_curves(series: Mapping[str, Array]) -> tuple[bytes, list[tuple[str, str, str]]]:
    """Plot each method's PSNR, from the worst face to the best. Many are averaged in groups.

    Return the SVG, and each label with its colour and line style, which CSS names alike.
    """
    order = np.mean(list(series.values()), axis=0).argsort(kind="stable")
    groups = np.array_split(order, min(_MOST_POINTS, len(order)))
    across = np.cumsum([len(group) for group in groups])
    binned = ", averaged in equal groups" if len(groups) < len(order) else ""
    figure, axes = _make_figure(9.6, f"faces, from worst to best{binned}", "dB")
    legend = []
    for (label, values), (style, hue) in zip(series.items(), cycle(product(_STYLES, _COLORS))):
        color = "#888888" if label == BICUBIC else hue
        means = [values[group].mean(dtype=float) for group in groups]
        marker = "o" if len(groups) == 1 else None
        axes.plot(across, means, color=color, linestyle=style, linewidth=1.3, marker=marker)
        legend.append((label, color, style))
    return to_svg(figure), legend


def draw_histogram(values: Array, across: str, counting: str) -> bytes:
    """Count whole numbers. Where they range widely, the bars widen with them."""
    figure, axes = _make_figure(4.7, across, counting)
    low, high = int(values.min()), int(values.max())
    edges: Array = np.arange(low, high + 2)
    if high - low > _MOST_BARS:
        edges = np.unique(np.geomspace(low + 1, high + 2, _MOST_BARS).round()) - 1
        axes.set_xscale("symlog", base=2, linthresh=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.hist(values, (edges - 0.5).tolist(), color=_COLORS[0], edgecolor="white", linewidth=0.5)
    axes.locator_params("y", integer=True)
    return to_svg(figure)


def to_svg(figure: Figure) -> bytes:
    # Without a date, or the addresses that matplotlib's credit and type would add.
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(file := io.BytesIO(), format="svg", metadata=metadata)
    return file.getvalue()


def _make_figure(inches: float, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure((inches, 3.2))
    # Fixed margins: a layout engine would draw everything twice.
    axes = figure.add_axes((0.75 / inches, 0.16, 1 - 0.9 / inches, 0.8), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(axis="y", color="#e4e4e4")
    axes.set_axisbelow(True)
    return figure, axes
