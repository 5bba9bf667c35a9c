"""Faces side by side, for looking at."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from daskfacesr.imaging.arrays import Faces, Size

_GAP, _MARGIN, _LINE = 4, 16, 24


class Panel(NamedTuple):
    title: str
    columns: Mapping[str, Faces]
    """The same faces under each label. Small ones are blown up so that their pixels show."""
    credit: str
    zoom: int = 1

    @property
    def tile(self) -> Size:
        return max(map(Size.of, self.columns.values())).enlarged(self.zoom)

    @property
    def size(self) -> Size:
        rows = max(map(len, self.columns.values()))
        height, width = self.tile
        return Size(3 * _LINE + rows * (height + _GAP), len(self.columns) * (width + _GAP) - _GAP)


def contact_sheet(panels: Sequence[Panel]) -> Faces:
    """The panels from left to right."""
    height = max(panel.size.height for panel in panels) + 2 * _MARGIN
    width = sum(panel.size.width + 2 * _MARGIN for panel in panels)
    sheet, left = Image.new("RGB", (width, height), "white"), _MARGIN
    for panel in panels:
        _draw(panel, sheet, left)
        left += panel.size.width + 2 * _MARGIN
    return np.asarray(sheet)


def _draw(panel: Panel, sheet: Image.Image, left: int) -> None:
    pen, font, (height, width) = ImageDraw.Draw(sheet), ImageFont.load_default, panel.tile
    pen.text((left, _MARGIN), panel.title, "black", font(16))
    for column, (label, faces) in enumerate(panel.columns.items()):
        x = left + column * (width + _GAP)
        pen.text((x + width // 2, _MARGIN + _LINE + 4), label, "black", font(14), anchor="ma")
        for row, face in enumerate(faces):
            tile = Image.fromarray(face).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (x, _MARGIN + 2 * _LINE + row * (height + _GAP)))
    pen.text((left, _MARGIN + panel.size.height - _LINE + 4), panel.credit, "dimgrey", font(12))
