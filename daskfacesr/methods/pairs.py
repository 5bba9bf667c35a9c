"""The training bank as a method sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskfacesr.caching import cached_property
from daskfacesr.imaging.batches import CACHED_PIXELS, pick_evenly, split_rows
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import levels
from daskfacesr.imaging.types import Array, Faces, Size

LARGEST_SHIFT = 3
_HALF_TRUSTED_MEAN = 30
"""The bank size at which half of the mean face is held still."""


class FaceRows(Protocol):
    """Large faces: an array, or anything that fetches the rows asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Array, /) -> Faces: ...


@dataclass(frozen=True)
class Pairs:
    """What `Method.fit` is given: the bank's large faces, and their small counterparts.

    `large` is uint8 (N, H, W), or (N, H, W, 3) for a `color` method, and `small` is the same
    under `degradation`. Both are read when first used. A method that `streams` indexes `faces`
    instead, by rising row numbers.

    Examples
    --------
    >>> pairs = Pairs(np.zeros((3, 48, 40), np.uint8), Degradation("box", 4))
    >>> len(pairs), pairs.scale, pairs.small.shape
    (3, 4, (3, 12, 10))
    """

    faces: FaceRows
    degradation: Degradation
    progress: Callable[[int, int], None] = lambda done, total: None
    """A long fit calls this with the steps done and the steps in all."""
    checkpoint: Path | None = None
    """A local file in which such a fit may keep its state, to go on after an interruption."""
    known_small: Faces | None = field(default=None, kw_only=True, repr=False)
    """`small`, where it has been made already. A face is degraded alike in any company."""

    def __len__(self) -> int:
        return self.faces.shape[0]

    @property
    def scale(self) -> int:
        return self.degradation.scale

    @property
    def large_size(self) -> Size:
        return Size(*self.faces.shape[1:3])

    @property
    def small_size(self) -> Size:
        return self.large_size.reduced(self.scale)

    @cached_property
    def large(self) -> Faces:
        faces = self.faces
        return faces if isinstance(faces, np.ndarray) else faces[np.arange(len(self))]

    @cached_property
    def small(self) -> Faces:
        return self.degradation(self.large) if self.known_small is None else self.known_small

    def without(self, person: Array) -> "Pairs":
        """Return the bank less the rows that the boolean mask `person` marks."""
        return self._only(np.flatnonzero(~person))

    def sample(self, count: int) -> "Pairs":
        """Return at most `count` faces, spread evenly over the bank."""
        return self._only(pick_evenly(len(self), count))

    def augmented(self, rows: int) -> "Pairs":
        """Return the bank followed by whole copies of it, mirrored and shifted, up to about `rows`.

        Shifting whole faces would blur the mean face that is learned from them, so it is held
        still. The mean of a few faces is mostly those people, and less of it is held.
        """
        reach = range(-LARGEST_SHIFT, LARGEST_SHIFT + 1)
        shifts = np.array([(0, 0), *(shift for shift in product(reach, reach) if any(shift))])
        copies = min(rows // len(self), 2 * len(shifts))
        if copies <= 1:
            return self
        order = np.tile(np.arange(1, len(shifts)), (len(self), 1))
        order = np.random.default_rng(self.degradation.seed).permuted(order, axis=1)
        corners = LARGEST_SHIFT + shifts[np.pad(order, ((0, 0), (1, 0))).T[np.arange(copies) // 2]]

        mean = self.large.sum(axis=0, dtype=np.uint32) / (len(self) + _HALF_TRUSTED_MEAN)
        still = ((mean + mean[:, ::-1]) / 2).round().astype(np.int16)
        faces = np.empty((copies, *self.large.shape), np.uint8)
        for part in split_rows(len(self), CACHED_PIXELS // still.size):
            moving = np.pad(self.large[part] - still, [(0, 0), *[(LARGEST_SHIFT,) * 2] * 2], "edge")
            sides = moving, moving[..., ::-1].copy()
            windows = [sliding_window_view(side, still.shape, (1, 2)) for side in sides]
            for copy, corner in enumerate(corners[:, part]):
                shifted = windows[copy % 2][np.arange(len(moving)), *corner.T]
                faces[copy, part] = levels(np.add(shifted, still, out=shifted))
        return replace(self, faces=faces.reshape(-1, *still.shape), known_small=None)

    def _only(self, rows: Array) -> "Pairs":
        small = None if self.known_small is None else self.known_small[rows]
        return replace(self, faces=self.faces[rows], known_small=small)
