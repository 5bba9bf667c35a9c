"""The report as one HTML page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from daskfacesr.console import pluralize
from daskfacesr.imaging.batches import pick_evenly
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.encode import encode
from daskfacesr.reporting.charts import draw_curves, draw_histogram
from daskfacesr.reporting.pictures import order_faces, read_thumbnails
from daskfacesr.reporting.ranking import ResultGroup
from daskfacesr.reporting.results import Result
from daskfacesr.reporting.tables import tabulate, write_notes
from daskfacesr.version import __version__

_OF_EACH_KIND, _DOUBTFUL, _ACROSS_SIZES, _LISTED_FAILURES, _LISTED_REASONS = 3, 8, 6, 50, 10
_LONGEST_SIDE = 256
_EXTREMES = {
    "gain": ("Best faces", "Worst faces", "By the mean gain in PSNR over bicubic."),
    "change": ("Changed most", "Changed least", "By the difference from plain enlargement."),
    "consistency": (
        "Furthest from their input",
        "Nearest to their input",
        "By consistency, which does not measure quality: plain enlargement is consistent too.",
    ),
}
"""For each measure, the titles of its highest and lowest faces, and a note."""


class Selection(NamedTuple):
    title: str
    rows: Array
    note: str = ""
    is_brief: bool = False
    """Shows the input and the best result only."""


def format_html(groups: Sequence[ResultGroup]) -> str:
    loader = PackageLoader("daskfacesr.reporting", ".")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"base64": _to_base64, "url": _to_url, "failures": _list_failures}
    table = tabulate(groups)
    shown = table if len(groups) > 1 else table.droplevel(0, axis=1)
    return environment.get_template("page.html.jinja").render(
        version=__version__,
        table=shown.to_html(border=0),
        notes=write_notes(groups, table),
        sections=[{"group": group, **_describe_photos(group), **_show(group)} for group in groups],
    )


def _describe_photos(group: ResultGroup) -> dict[str, Any]:
    if not (result := group.lead).has("confidence"):
        return {}
    faces, widths = result.count_faces_per_photo(), result.column("width")[result.ok]
    said = (
        f"{pluralize(int(faces.sum()), 'face')} in {pluralize(len(faces), 'photo')}, of which "
        f"{pluralize(int((faces == 0).sum()), 'has', 'have')} none."
    )
    if result.spec.is_scored:
        said += f" Fit to be reduced and scored: {len(widths):,}."
    elif result.has("kept") and (kept := result.column("kept").sum()):
        said += f" In need of nothing, and kept as they are: {kept:,}."
    axes = (faces, "faces in a photo", "photos"), (widths.round(), "face width, pixels", "faces")
    return {"photos": said, "histograms": [draw_histogram(*each) for each in axes if len(widths)]}


def _show(group: ResultGroup) -> dict[str, Any]:
    """Return the curves of a scored group, and the chosen faces with their pictures and facts."""
    if not group.faces:
        return {}
    lead, curves = group.lead, None
    series = {row.label: group.scores[row.label].get("psnr") for row in group.rows if row.faces}
    if group.compared and len(rising := order_faces(group)[1]):
        curves = draw_curves({label: at[rising] for label, at in series.items() if at is not None})
    facts = {name: lead.column(name) for name in ("width", "confidence", "kept") if lead.has(name)}
    # Of the results that know how like the bank each face is, prefer one that has trust too.
    banked = [r.scores for r in group.results.values() if r.bank and "unlikeness" in r.scores]
    likeness = max(banked, key=lambda scores: "trust" in scores, default={})
    facts |= {name: likeness[name] for name in ("unlikeness", "trust") if name in likeness}
    selections = [each for each in _select(group, facts) if len(each.rows)]
    rows = np.concatenate([each.rows for each in selections] or [np.flatnonzero(group.counted)[:1]])
    pictures = read_thumbnails(group, rows)
    return {
        "curves": curves,
        "selections": selections,
        "pictures": pictures,
        "facts": {row: _state_facts(facts, row) for row in pictures},
        "lacks_input": not any(each.is_input for each in pictures[rows[0]]),
    }


def _select(group: ResultGroup, facts: dict[str, Array]) -> list[Selection]:
    def find_lowest(values: Array, count: int | None = _DOUBTFUL) -> Array:
        rows = np.flatnonzero(group.counted)
        return rows[np.argsort(values[rows], kind="stable")[:count]]

    measure, rising = order_faces(group)
    (highest, lowest, note), middle = _EXTREMES[measure], max(0, len(rising) - _OF_EACH_KIND) // 2
    chosen = [
        Selection(highest, rising[::-1][:_OF_EACH_KIND], note),
        Selection("Typical faces", rising[middle : middle + _OF_EACH_KIND]),
        Selection(lowest, rising[:_OF_EACH_KIND]),
    ]
    if "confidence" in facts:
        if not group.compared:
            rows = find_lowest(facts["width"], None)[pick_evenly(group.faces, _ACROSS_SIZES)]
            chosen[1:] = [Selection("Before and after", rows, "From the smallest face up.")]
        rows, note = find_lowest(facts["confidence"]), "Look here for things that are not faces."
        chosen.append(Selection("Least confident detections", rows, note, is_brief=True))
    if "unlikeness" in facts:
        note = (
            "A typical bank face has an unlikeness of 1. Look here for images that are not faces, "
            "or are badly aligned."
        )
        rows = find_lowest(-facts["unlikeness"])
        chosen.append(Selection("Least like the bank", rows, note, is_brief=True))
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


def _to_url(face: Faces) -> str:
    image = Image.fromarray(face)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # JPEG would smear an input's few pixels.
    format = "png" if max(image.size) <= 64 or image.has_transparency_data else "jpeg"
    return f"data:image/{format};base64,{_to_base64(encode(np.asarray(image), format))}"


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
