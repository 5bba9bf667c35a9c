"""The contract that every method keeps, and the training bank as a method sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from itertools import product
from math import inf, isfinite
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, pick_evenly, split_rows
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import Separable, levels

LARGEST_SHIFT = 3
_HALF_TRUSTED_MEAN = 30
"""The bank size at which half of the mean face is held still."""
Arrays = dict[str, Array]
Restorer = Callable[[Faces], Faces]
Progress = Callable[[int, int], None]
Plain = bool | int | float | str

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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

    faces: Any
    """The large faces: an array, or anything with a `shape` that fetches the rows asked for."""
    degradation: Degradation
    progress: Progress = lambda done, total: None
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

    @property
    def reduce(self) -> Separable:
        """The linear part of the degradation."""
        return self.degradation.operator(self.large_size)

    @cached_property
    def large(self) -> Faces:
        faces = self.faces
        return faces if isinstance(faces, np.ndarray) else faces[np.arange(len(self))]

    @cached_property
    def small(self) -> Faces:
        return self.degradation(self.large) if self.known_small is None else self.known_small

    def without(self, person: Array) -> "Pairs":
        """Return the bank less the rows in the boolean mask `person`. Folds share `small`."""
        rows = np.flatnonzero(~person)
        return replace(self, faces=self.faces[rows], known_small=self.small[rows])

    def sample(self, count: int) -> "Pairs":
        """Return at most `count` faces, spread evenly over the bank."""
        rows = pick_evenly(len(self), count)
        small = None if self.known_small is None else self.known_small[rows]
        return replace(self, faces=self.faces[rows], known_small=small)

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


class Hints(NamedTuple):
    """Where the face is in each image of a batch, in that image's pixels. NaN means unknown."""

    boxes: Array
    """(N, 4): x, y, width and height."""
    landmarks: Array
    """(N, 5, 2): the x and y of the eyes, the nose and the corners of the mouth, left first."""

    @classmethod
    def unknown(cls, count: int) -> "Hints":
        return cls(np.full((count, 4), np.nan), np.full((count, 5, 2), np.nan))


class Restored(NamedTuple):
    """A batch of restored images, with what the model reports about each."""

    images: Faces
    columns: dict[str, Array]
    """Under each name, a float32 value for each image."""


Reporter = Callable[[Faces, Hints], Restored]
"""A restorer that takes hints, and reports on each image."""


def parameter(
    default: Plain,
    meaning: str,
    low: float = -inf,
    high: float = inf,
    *,
    choices: Sequence[str] = (),
) -> Any:
    """Declare a field of a `Method` that `--set NAME=VALUE` and `parameters=` can change.

    Parameters
    ----------
    default : bool, int, float or str
        Also gives the parameter its type. Values given as text are converted to it.
    meaning : str
        One line for `--help`.
    low, high : float
        The range of a number, both ends included.
    choices : sequence of str
        The values that a text may take. Any, if there are none.

    Examples
    --------
    >>> parameter(3, "radius in pixels", 1, 9).default
    3
    """
    metadata = {"meaning": meaning, "range": (low, high), "choices": tuple(choices)}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Method(ABC):
    """A way to restore faces: a frozen dataclass that holds its parameters and nothing else.

    A subclass sets `name`, declares its fields with `parameter`, and writes `fit` and `bind`.
    The first line of its docstring is its entry in `--help`.

    Examples
    --------
    >>> import numpy as np
    >>> import daskfacesr
    >>> @dataclass(frozen=True)
    ... class Blocks(Method):
    ...     name = "blocks"
    ...     def fit(self, pairs):
    ...         return {"scale": np.array([pairs.scale])}
    ...     def bind(self, arrays):
    ...         scale = int(arrays["scale"][0])
    ...         return lambda faces: faces.repeat(scale, axis=1).repeat(scale, axis=2)
    >>> model = daskfacesr.fit(np.zeros((2, 48, 40), np.uint8), method=Blocks())
    >>> model(np.zeros((5, 12, 10), np.uint8)).shape
    (5, 48, 40)
    """

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Increase this whenever the same parameters would give other pixels."""
    color: ClassVar[bool] = False
    """Whether it is fitted on RGB and restores RGB. Otherwise it is given luminance."""
    any_size: ClassVar[bool] = False
    """Whether it takes images of any size, unaligned, so that its model has no size."""
    faces_only: ClassVar[bool] = False
    """Whether it draws a face on whatever it is given, and so must never see a background."""
    reported_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that the restorer from `bind_on` fills, if the method takes any size."""
    guarded: ClassVar[bool] = False
    """Whether its model evens out brightness and contrast, and weighs the result by `trust`.

    For methods that restore luminance at one size.
    """
    learns: ClassVar[bool] = True
    """Whether the output depends on the faces in the bank."""
    streams: ClassVar[bool] = False
    """Whether `fit` reads the bank in pieces, so that it need not fit in memory."""
    keeps_bank: ClassVar[bool] = False
    """Whether the model holds the bank's faces, and so grows with the bank."""
    largest_chunk: ClassVar[int] = 1 << 16
    """The most faces in a chunk. Slow methods lower it, so that a lost chunk costs seconds."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, self._parse(spec, getattr(self, spec.name)))

    @abstractmethod
    def fit(self, pairs: Pairs) -> Arrays:
        """Return everything that `bind` needs, as named numeric arrays of at least one axis."""

    @abstractmethod
    def bind(self, arrays: Arrays) -> Restorer:
        """Return the function that restores. It is called once in a process, so it may be slow.

        The function takes uint8 (N, h, w), or (N, h, w, 3) for a `color` method, with N >= 1,
        and returns a new uint8 array, `scale` times as high and wide. A face's result ignores
        the rest of the batch. Several threads may call it at once.
        """

    def bind_on(self, arrays: Arrays, device: str) -> Reporter:
        """Override this in place of `bind` to use a device or hints, or to report columns.

        The column `kept` is 1 for an image that needs nothing, whose result is then the plain
        enlargement. A restorer that keeps its whole batch may return the input as its images.
        """
        restore = self.bind(arrays)
        return lambda faces, hints: Restored(restore(faces), {})

    def limit_chunk(self, pixels: float) -> int:
        """Return the most faces that a chunk should hold, if each has so many input pixels."""
        return self.largest_chunk

    def require_device(self, device: str) -> None:
        """Refuse a device other than the CPU, unless `bind_on` can use it."""
        raise Refused(f"{self.name} runs only on the CPU, not on {device}. Leave out --device.")

    def memory(self, count: int, large: Size, scale: int) -> int:
        """Estimate generously the bytes needed to fit on `count` faces."""
        return 16 * count * large.pixels if self.learns else 0

    def require_fit(self) -> None:
        """Refuse, before any work, if this machine lacks something that `fit` needs."""
        return

    def _parse(self, spec: Field[Any], given: object) -> Plain:
        """Convert a value, or its text, to the type of the parameter's default."""

        def refused(way_out: str) -> Refused:
            return Refused(f"{self.name}'s parameter {spec.name} is {given!r}. {way_out}.")

        if not isinstance(spec.default, Plain):
            raise refused("Declare it with a bool, int, float or str as its default")
        if isinstance(spec.default, bool):
            if str(given).lower() not in _TRUTHS:
                raise refused("Give true or false")
            return _TRUTHS[str(given).lower()]
        if isinstance(spec.default, str):
            choices = spec.metadata.get("choices")
            if not isinstance(given, str) or (choices and given not in choices):
                raise refused(f"Choose {', '.join(choices)}" if choices else "Give a text")
            return given
        whole = isinstance(spec.default, int)
        try:
            number = float(str(given))
        except ValueError:
            number = inf
        if not isfinite(number) or (whole and not number.is_integer()):
            raise refused("Give a whole number" if whole else "Give a number")
        given = int(number) if whole else number
        low, high = spec.metadata.get("range", (-inf, inf))
        if not low <= number <= high:
            raise refused(f"Choose a value from {low:g} to {high:g}")
        return given
