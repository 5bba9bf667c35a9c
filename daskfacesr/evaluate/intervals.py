"""How sure a mean is, when one person's photos are not independent of each other."""

import numpy as np

from daskfacesr.imaging.arrays import Array

Interval = tuple[float, float]

_RESAMPLES, _MOST_GROUPS = 2000, 2000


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
