"""Pair another tool's files with the true faces, by their names."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from daskfacesr.imaging.arrays import Array
from daskfacesr.io.decode import drop_image_suffix

MISSING, AMBIGUOUS = -1, -2

# A number or a word is never cut: 12 must not pair with 2 because the others start with 1.
_CUT = r"(?!(?<=\d)\d)(?!(?<=[^\W\d_])[^\W\d_])"
_SAMPLE = 500
_NEARLY_ALL = 0.75
"""This share passes over a stray picture, but not over a second picture of each face."""


def pair_names(wanted: Sequence[str], offered: Sequence[str]) -> Array:
    """Return for each wanted name the position of its offered one, or MISSING, or AMBIGUOUS.

    Tools change the file type, and add the same start or end to every name. So `7_test.jpg`
    pairs with `7_test.png`, `7_test_x4.png` or `out_7.bmp`, by the one rule that pairs the most.
    """
    ours, theirs = ([*map(drop_image_suffix, names)] for names in (wanted, offered))
    our_starts, our_ends = _shared_affixes(_sample(ours), 1)
    keys = [_cores(ours, "", ""), _cores(ours, our_starts[-1], our_ends[-1])]
    known, sample = [set(each) - {""} for each in keys], _sample(theirs)
    starts, ends = _shared_affixes(sample, _NEARLY_ALL)
    which, start, end = max(
        ((which, start, end) for which in (0, 1) for start in starts for end in ends),
        key=lambda rule: len(known[rule[0]].intersection(_cores(sample, *rule[1:]))),
    )
    ours, theirs = keys[which], _cores(theirs, start, end)
    repeated = {key for side in (ours, theirs) for key, count in Counter(side).items() if count > 1}
    found = {key: AMBIGUOUS if key in repeated else row for row, key in enumerate(theirs) if key}
    return np.array([found.get(key, MISSING) for key in ours], np.int64)


def _sample(stems: list[str]) -> list[str]:
    return stems[:: max(1, len(stems) // _SAMPLE)]


def _cores(stems: list[str], start: str, end: str) -> list[str]:
    """Return what lies between `start` and `end` in each stem, or nothing if it lacks them."""
    pattern = re.compile(f"{re.escape(start)}{_CUT}(.*){_CUT}{re.escape(end)}", re.DOTALL)
    return [match[1] if match else "" for match in map(pattern.fullmatch, stems)]


def _shared_affixes(stems: list[str], share: float) -> tuple[list[str], list[str]]:
    """Return the starts, and the ends, that this share of the stems have, shortest first."""
    cuts = [(stem, cut.start()) for stem in stems for cut in re.finditer(_CUT, stem)]
    sides = Counter(stem[:at] for stem, at in cuts), Counter(stem[at:] for stem, at in cuts)
    starts, ends = ([key for key in side if side[key] >= share * len(stems)] for side in sides)
    return sorted(starts, key=len), sorted(ends, key=len)
