"""Faces side by side, for looking at."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from daskfacesr.imaging.types import Faces, Size

_GAP, _MARGIN = 4, 84


def contact_sheet(rows: Mapping[str, Faces]) -> Faces:
    """One labelled row per batch. Small faces are blown up so that their pixels show."""
    height, width = max(map(Size.of, rows.values()))
    count = max(map(len, rows.values()))
    size = _MARGIN + count * (width + _GAP), len(rows) * (height + _GAP) + _GAP
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for row, (label, faces) in enumerate(rows.items()):
        top = _GAP + row * (height + _GAP)
        pen.text((2 * _GAP, top + height // 2 - 8), label, "black", font)
        for column, face in enumerate(faces):
            tile = Image.fromarray(face).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (_MARGIN + column * (width + _GAP), top))
    return np.asarray(sheet)
