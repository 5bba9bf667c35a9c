"""Quality against speed, as SVG."""

from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.figure import Figure

from daskfacesr.reporting.page import to_svg

_RECOMMENDED = ("residue", "net", "ready")
# Right, left, above, below: a label takes the first place that is free.
_PLACES = [
    ((6, 0), "left", "center"),
    ((-6, 0), "right", "center"),
    ((0, 5), "center", "bottom"),
    ((0, -6), "center", "top"),
]


def draw_chart(points: Mapping[str, tuple[float, float]]) -> bytes:
    """`points` gives each method's faces a second and PSNR."""
    figure = Figure((7.5, 4.2))
    axes = figure.add_axes((0.08, 0.12, 0.87, 0.85), xscale="log")
    axes.set(xlabel="faces a second on one core", ylabel="PSNR, dB")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e4e4")
    axes.margins(0.1)
    colors = {name: "#d55e00" if name in _RECOMMENDED else "#0072b2" for name in points}
    dots = [axes.plot(*point, "o", color=colors[name])[0] for name, point in points.items()]
    figure.draw_without_rendering()
    taken = [dot.get_window_extent() for dot in dots]
    for name, point in points.items():
        label = axes.annotate(
            name, point, (0, 0), textcoords="offset points", color=colors[name], parse_math=False
        )
        for offset, across, down in _PLACES:
            label.set(position=offset, horizontalalignment=across, verticalalignment=down)
            if not label.get_window_extent().count_overlaps(taken):
                break
        taken.append(label.get_window_extent())
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        return to_svg(figure)
