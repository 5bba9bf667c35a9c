"""Work out which person each face shows, and leave out or resample whole people."""

import re
from collections.abc import Sequence

import numpy as np

from daskfacesr.console import log, pluralize
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import join_linked, number_photos
from daskfacesr.imaging.arrays import Array, strings

TAR_SUFFIXES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
Interval = tuple[float, float]

_RESAMPLES, _MOST_GROUPS = 2000, 2000


def compile_subjects(pattern: str | None) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    example = r"For names like 001_03.png, use '(\d+)_'."
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise Refused(f"--subjects '{pattern}' is malformed: {error}. {example}") from None
    if not compiled.groups:
        raise Refused(f"--subjects '{pattern}' has no group in parentheses. {example}")
    return compiled


def find_subjects(names: Sequence[str], pattern: str | None) -> list[str]:
    """Return for each name the pattern's first group, else its folder, else the name itself."""
    compiled = compile_subjects(pattern)
    matches = (compiled.search(name) if compiled else None for name in names)
    found = [match[1] if match else None for match in matches]
    return [person or _find_folder(name) or name for person, name in zip(found, names, strict=True)]


def _find_folder(name: str) -> str:
    """Return a name's folder. A tar shard holds whoever came next, so it names no person."""
    folder = name.rpartition("/")[0]
    return "" if folder.lower().endswith(TAR_SUFFIXES) else folder


def relabel(names: Array, stored: Array, pattern: str | None) -> Array:
    """Return the subjects by a run's pattern if it has one, and otherwise the stored ones."""
    return strings(find_subjects(names.tolist(), pattern)) if pattern else stored


def require_match(names: Sequence[str], pattern: str | None) -> None:
    """Refuse a pattern that matches nothing: a typo would let people into their own fit."""
    if (compiled := compile_subjects(pattern)) and not any(map(compiled.search, names)):
        raise Refused(f"--subjects '{pattern}' matches no name, such as {names[0]}. Correct it.")


def announce_people(what: str, faces: int, people: int) -> None:
    log.info("%s: %s of %s.", what, pluralize(faces, "face"), pluralize(people, "person", "people"))


def _number_people(subjects: Array, signatures: Array) -> Array:
    """Number the people by first appearance. Two who share a photo are one person."""
    firsts = []
    for labels in np.asarray(subjects).tolist(), number_photos(signatures):
        _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    # Each face is linked to the first face of its person, and to the first copy of its photo.
    faces = np.arange(len(subjects))
    return join_linked(len(faces), (np.tile(faces, 2), np.concatenate(firsts)))


def assign_folds(subjects: Array, signatures: Array, folds: int | None) -> Array:
    """Return the fold of each face. People are dealt to folds in turn, as they first appear."""
    person = _number_people(subjects, signatures)
    people, needed = int(person.max()) + 1, max(2, folds or 0)
    announce_people("Leave-one-out", len(person), people)
    if people == len(person):
        log.warning(
            "Every face counts as its own person. If anyone has several photos, they flatter "
            "each other's scores: say who is who with --subjects."
        )
    if people < needed:
        raise Refused(
            f"Leaving people out takes at least {needed} of them, and the input has {people}. "
            f"Say who is who with --subjects{', or lower --folds' if folds else ''}."
        )
    return person % (folds or people)


def interval_by_person(values: Array, people: Array) -> Interval | None:
    """Return a 95% bootstrap interval for the mean. `people` numbers each value's person.

    One person's photos are drawn together. Fewer than two people give None.
    """
    everyone, person = np.unique(people, return_inverse=True)
    if len(everyone) < 2:
        return None
    random = np.random.default_rng(0)
    # Resampling random groups of whole people estimates the same spread, in bounded time.
    groups = random.permutation(len(everyone))[person] % _MOST_GROUPS
    sums, sizes = np.bincount(groups, values), np.bincount(groups)
    draws = random.integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.percentile(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1), [2.5, 97.5])
    return float(low), float(high)
