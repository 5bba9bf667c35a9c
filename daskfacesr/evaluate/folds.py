"""Which faces are left out together."""

import numpy as np

from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import photos
from daskfacesr.evaluate.subjects import announce_people, join_duplicates
from daskfacesr.imaging.types import Array


def assign_folds(subjects: Array, signatures: Array, folds: int | None) -> Array:
    """Return the fold of each face. People are dealt to folds in turn, as they first appear."""
    person = join_duplicates(np.asarray(subjects).tolist(), photos(signatures))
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
