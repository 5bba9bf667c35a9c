"""Quality against speed, as SVG."""

from collections.abc import Mapping
from html import escape
from math import ceil, floor, log10

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 660, 20, 350
_RECOMMENDED = ("residue", "net")


def draw_chart(points: Mapping[str, tuple[float, float]]) -> str:
    """`points` gives each method's faces a second and PSNR."""
    speeds, scores = zip(*points.values(), strict=True)
    slow, fast = floor(log10(min(speeds))), ceil(log10(max(speeds)))
    low, high = floor(min(scores)), ceil(max(scores) + 0.01)

    def x(speed: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (log10(speed) - slow) / (fast - slow), 1)

    def y(score: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (score - low) / (high - low), 1)

    def text(at_x: float, at_y: float, label: object, style: str) -> str:
        return f'<text x="{at_x:g}" y="{at_y:g}" {style}>{escape(str(label))}</text>'

    middle, end = 'text-anchor="middle"', 'text-anchor="end"'
    parts = ['<rect width="720" height="400" fill="#fff"/>']
    for speed in (10**power for power in range(slow, fast + 1)):
        parts.append(f'<path d="M{x(speed)} {_TOP}V{_BOTTOM}" stroke="#e4e4e4"/>')
        parts.append(text(x(speed), _BOTTOM + 18, f"{speed:,}", middle))
    for level in range(low, high + 1):
        parts.append(f'<path d="M{_LEFT} {y(level)}H{_RIGHT}" stroke="#e4e4e4"/>')
        parts.append(text(_LEFT - 8, y(level) + 4, level, end))
    parts.append(text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "faces a second on one core", middle))
    parts.append(text(-(_TOP + _BOTTOM) / 2, 20, "PSNR, dB", f'{middle} transform="rotate(-90)"'))
    for name, (speed, score) in points.items():
        color = "#d55e00" if name in _RECOMMENDED else "#0072b2"
        near = [
            x(other) - x(speed)
            for other, level in points.values()
            if abs(x(other) - x(speed)) < 20 + 7 * len(name) and abs(y(level) - y(score)) < 13
        ]
        # A label goes on the right, else on the left, else above: wherever no neighbour is.
        across, down, anchor = (
            (8, 4, "") if max(near) <= 0 else (-8, 4, end) if min(near) >= 0 else (0, -9, middle)
        )
        parts.append(f'<circle cx="{x(speed)}" cy="{y(score)}" r="4.5" fill="{color}"/>')
        parts.append(text(x(speed) + across, y(score) + down, name, f'fill="{color}" {anchor}'))
    style = 'viewBox="0 0 720 400" width="720" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
