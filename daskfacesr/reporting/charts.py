"""The page's charts as SVG, the same size for forty faces or a million.

Users' labels never reach matplotlib: the page sets them beside the chart, as text.
"""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskfacesr.imaging.types import Array
from daskfacesr.reporting.ranking import BICUBIC

_MOST_POINTS = 240
_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_STYLES = ["solid", "dashed", "dotted"]
_MOST_BARS = 40


class Curves(NamedTuple):
    svg: bytes
    legend: list[tuple[str, str, str]]
    """Each label with its colour and line style, as both matplotlib and CSS name them."""


def draw_curves(series: Mapping[str, Array]) -> Curves:
    """Plot each method's PSNR, from the worst face to the best. Many are averaged in groups."""
    order = np.mean(list(series.values()), axis=0).argsort(kind="stable")
    groups = np.array_split(order, min(_MOST_POINTS, len(order)))
    across = np.cumsum([len(group) for group in groups])
    binned = ", averaged in equal groups" if len(groups) < len(order) else ""
    figure, axes = _make_figure(9.6, f"faces, from worst to best{binned}", "dB")
    legend = []
    for index, (label, values) in enumerate(series.items()):
        turn, shade = divmod(index, len(_COLORS))
        color, style = "#888888" if label == BICUBIC else _COLORS[shade], _STYLES[turn % 3]
        means = [values[group].mean(dtype=float) for group in groups]
        marker = "o" if len(groups) == 1 else None
        axes.plot(across, means, color=color, linestyle=style, linewidth=1.3, marker=marker)
        legend.append((label, color, style))
    return Curves(to_svg(figure), legend)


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
