"""A fitted method and its recipe, with everything needed to use it on grey or colour faces."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, group_by_shape, reuse_freed_memory
from daskfacesr.imaging.boxes import count_turns, turn_boxes, turn_points
from daskfacesr.imaging.color import (
    as_rgb,
    is_grey,
    luminance,
    split_alpha,
    with_alpha,
    with_chroma,
)
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import (
    NEAR,
    add_own_detail,
    blend_with_plain,
    cover,
    is_between,
    is_near,
)
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Arrays, Hints, Method, Pairs, Reporter, Restored
from daskfacesr.models.trust import fit_likeness, fit_trust, look, restore_guarded, trust_of

DEFAULTS: dict[str, Any] = {"method": "residue", "scale": 4, "degradation": "mixed", "seed": 0}
_CHANNELS = ((), (1,), (2,), (3,), (4,))
_LIKENESS_SAMPLE = 256


@dataclass(frozen=True)
class Recipe:
    """A method, and the degradation that makes the small faces which it learns from."""

    method: Method
    degradation: Degradation
    earlier_revision: int | None = None
    """The revision of the method that fitted a stored model, if it is not the installed one."""

    @classmethod
    def of(
        cls,
        method: str | Method | None = None,
        parameters: Mapping[str, object] | None = None,
        scale: int | None = None,
        degradation: str | None = None,
        seed: int | None = None,
    ) -> "Recipe":
        """Make a recipe from a user's options, where None takes the default."""
        asked: Any = {"method": method, "scale": scale, "degradation": degradation, "seed": seed}
        given = {key: DEFAULTS[key] if value is None else value for key, value in asked.items()}
        chosen = make_method(given["method"], parameters or {})
        if given["scale"] == 1 and chosen.learns and not chosen.any_size:
            raise Refused(
                f"The scale is 1, and {chosen.name} can only enlarge. Choose 2, 3, 4 or 8, or use "
                "the ready model, which restores an image at its own size too."
            )
        return cls(chosen, Degradation(given["degradation"], given["scale"], given["seed"]))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Recipe":
        """Read stored settings. A parameter that they lack takes its default."""
        name, revision = settings["method"], settings.get("revision", 1)
        if revision > (installed := make_method(name, {}).revision):
            raise Refused(
                f"This was made by revision {revision} of {name}, and revision {installed} is "
                "installed. Upgrade the package that provides it."
            )
        kind = settings["degradation"]
        narrow = kind == "mixed" and settings.get("degradation_revision", 1) < 2
        degradation = Degradation(kind, settings["scale"], settings["seed"], narrow=narrow)
        method = make_method(name, settings.get("parameters", {}))
        return cls(method, degradation, revision if revision < installed else None)

    @property
    def scale(self) -> int:
        return self.degradation.scale

    def settings(self) -> dict[str, Any]:
        """Return plain values to store. The method is a name to look up, never code to import."""
        return {
            "method": self.method.name,
            "revision": self.earlier_revision or self.method.revision,
            "parameters": asdict(self.method),
            "scale": self.scale,
            "degradation": self.degradation.name,
            "degradation_revision": self.degradation.revision,
            "seed": self.degradation.seed,
        }


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted method, from `fit` or `load_model`. Call it on small faces to get large ones.

    It takes a uint8 batch, (N, h, w) or (N, h, w, C) with C from 1 to 4: grey, grey and alpha,
    RGB, RGBA. It returns (N, H, W) with the same channels. A Dask array stays lazy, an xarray
    array keeps its labels along N, and a list of images of several sizes gives a list.

    Attributes
    ----------
    small_size, large_size : (height, width), or None
        What it was fitted to take and to make. None if it takes any size.
    strength : float
        From 0, the plain enlargement, to 1, the method's own result. See `with_options`.
    device : str
        Where a network runs: "cpu", "cuda", "coreml" and so on.

    Examples
    --------
    >>> import daskfacesr
    >>> bank = np.random.default_rng(0).integers(0, 256, (20, 48, 40), np.uint8)
    >>> model = daskfacesr.fit(bank, scale=4)
    >>> model(np.zeros((5, 12, 10, 3), np.uint8)).shape
    (5, 48, 40, 3)
    >>> model.restore(np.zeros((2, 12, 10), np.uint8)).columns["trust"].tolist()
    [0.0, 0.0]
    """

    recipe: Recipe
    large_size: Size | None
    arrays: Arrays = field(repr=False)
    bank_digest: str = ""
    template: dict[str, list[float]] | None = None
    bank_name: str = ""
    """What tables call the bank, or the file of an outside model."""
    strength: float = 1.0
    device: str = "cpu"
    bank_failed: int = 0
    """How many of the bank's files could not be read, if it comes from `fit`."""
    stored_digest: str = ""
    """The digest of a migrated model's stored arrays, by which unfinished runs know it."""

    @classmethod
    def fit(cls, method: Method, pairs: Pairs) -> "Model":
        method.require_fit()
        recipe, arrays = Recipe(method, pairs.degradation), method.fit(pairs)
        if not isinstance(arrays, dict) or not all(map(_is_storable, arrays.values())):
            raise Refused(
                f"The fit of the method {method.name} returned something that cannot be stored. "
                "Make it return a dict of numeric NumPy arrays, each with at least one axis."
            )
        if method.any_size:
            return cls(recipe, None, arrays)
        likeness, own = fit_likeness(luminance(pairs.sample(_LIKENESS_SAMPLE).small))
        if method.guarded and not method.color:
            likeness |= fit_trust(own, len(pairs), named=not pairs.degradation.is_noisy)
        return cls(recipe, pairs.large_size, arrays | likeness)

    def with_options(self, strength: float | None = None, device: str | None = None) -> "Model":
        """Return the same model at another strength or on another device. None changes nothing."""
        strength = self.strength if strength is None else strength
        if not isinstance(strength, Real) or not 0 <= strength <= 1:
            raise Refused(f"--strength is {strength!r}. Give a number from 0 to 1.")
        device = str(device or self.device).lower()
        if (strength, device) == (self.strength, self.device):
            return self
        if device != "cpu":
            self.recipe.method.require_device(device)
        return replace(self, strength=float(strength), device=device)

    def settings(self) -> dict[str, Any]:
        """Return the plain values that a store records, and that a rerun must match."""
        size = str(self.large_size) if self.large_size else None
        strength = {} if self.strength == 1 else {"strength": self.strength}
        return self.recipe.settings() | {"size": size, "bank": self.bank_digest} | strength

    @property
    def small_size(self) -> Size | None:
        return self.large_size.reduced(self.recipe.scale) if self.large_size else None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that `restore` fills."""
        if self.large_size:
            return "unlikeness", "trust"
        return *self.recipe.method.reported_columns, "change"

    @cached_property
    def digest(self) -> str:
        """The checksum of the model's arrays."""
        digest = hashlib.sha256()
        for name, values in sorted(self.arrays.items()):
            digest.update(f"{name}{values.shape}{values.dtype}".encode())
            digest.update(np.ascontiguousarray(values).data)
        return self.stored_digest or digest.hexdigest()[:16]

    def output_size(self, size: Size) -> Size | None:
        """Return the size of what it makes from faces of `size`, or None if it cannot take them."""
        if self.small_size and self.large_size:
            return self.large_size if is_between(size, self.small_size, self.large_size) else None
        return size.enlarged(self.recipe.scale) if size.pixels else None

    @property
    def takes(self) -> str:
        """The sizes that it accepts, to follow "this model takes" in a message."""
        if not self.large_size:
            return "any size from 1x1"
        sizes = f"from {NEAR:.0%} smaller to just under {self.large_size}"
        return f"{self.small_size}, or roughly that shape {sizes}"

    def __call__(self, faces: Any) -> Any:
        if isinstance(faces, list | tuple):
            done: dict[int, Faces] = {}
            for rows, batch in group_by_shape([np.asarray(image) for image in faces]):
                done.update(zip(rows.tolist(), self(batch), strict=True))
            images = [done[row] for row in range(len(faces))]
            is_batch = self.large_size and len({image.shape for image in images}) == 1
            return np.stack(images) if is_batch else images
        # xarray and Dask are recognised by their attributes, so that neither has to be imported.
        if hasattr(faces, "dims"):
            kept = {key: at for key, at in faces.coords.items() if at.dims in ((), faces.dims[:1])}
            return type(faces)(self(faces.data), dims=faces.dims, coords=kept, name=faces.name)
        if hasattr(faces, "map_blocks"):
            shape, meta = self._output_shape(faces), np.empty((0,) * faces.ndim, np.uint8)
            whole = faces.rechunk(dict.fromkeys(range(1, faces.ndim), -1))
            return whole.map_blocks(self.__call__, chunks=(whole.chunks[0], *shape[1:]), meta=meta)
        return self.restore(np.asarray(faces), measure=False).images

    def restore(
        self,
        small: Faces,
        hints: Hints | None = None,
        *,
        enlarge_kept: bool = True,
        measure: bool = True,
    ) -> Restored:
        """Restore one batch, (N, h, w) or (N, h, w, 1 to 4), and report on each image.

        `hints` says where the faces are. Without `enlarge_kept`, a batch in which no image needs
        anything may come back at its own size. Without `measure`, `change` is left out.
        """
        shape = self._output_shape(small)
        if not len(small):
            columns = {name: np.empty(0, np.float32) for name in self.columns}
            return Restored(np.empty(shape, np.uint8), columns)
        hints = hints or Hints.unknown(len(small))
        colors, alpha = split_alpha(small)
        images, columns = self._restore_opaque(colors, hints)
        weights = self.strength * (1 - columns.get("kept", np.zeros(len(small))))
        if Size.of(images) != shape[1:3]:  # every image was kept
            if not enlarge_kept:
                return Restored(small, columns | {"change": np.zeros(len(small), np.float32)})
            images = np.zeros((*shape[:3], *colors.shape[3:]), np.uint8)
        measure = measure and "change" in self.columns
        if measure or (weights != 1).any():
            change = blend_with_plain(images, colors, weights)
            columns = columns | {"change": change} if measure else columns
        if alpha is not None:
            images = with_alpha(images, self._restore_alpha(alpha, hints, weights, Size.of(images)))
        return Restored(images.reshape(shape), columns)

    def plain(self, small: Faces) -> Faces:
        """Return the bicubic baseline, at the size and framing of what `restore` makes."""
        shape = self._output_shape(small)
        if not len(small):
            return np.empty(shape, np.uint8)
        colors, alpha = split_alpha(small)
        images = cover(colors, large := Size(*shape[1:3]))
        return (images if alpha is None else with_alpha(images, cover(alpha, large))).reshape(shape)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the bound restorer, whose ONNX Runtime session cannot be pickled."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    @cached_property
    def _restorer(self) -> Reporter:
        reuse_freed_memory()
        return self.recipe.method.bind_on(self.arrays, self.device)

    def _restore_opaque(self, faces: Faces, hints: Hints) -> Restored:
        """Restore grey or RGB faces, whether the method works on luminance or on colour."""
        in_color, size = self.recipe.method.color, self.small_size
        # Models from before this array cut near sizes to their own, and their runs must match.
        if size and "likeness_detail" not in self.arrays and is_near(Size.of(faces), size):
            faces = cover(faces, size)
        given = as_rgb(faces) if in_color else luminance(faces)
        if size:
            images, columns = self._run_aligned(given, size)
        else:
            images, columns = self._run_upright(given, hints)
        if not in_color:
            return Restored(with_chroma(images, faces), columns)
        if faces.ndim == 3:
            return Restored(luminance(images), columns)
        for row in np.flatnonzero([is_grey(face) for face in faces]):
            images[row] = luminance(images[row, None])[0, ..., None]
        return Restored(images, columns)

    def _restore_alpha(self, alpha: Faces, hints: Hints, weights: Array, large: Size) -> Faces:
        """Sharpen the edges of transparent areas as the colours were sharpened."""
        method, scale = self.recipe.method, self.recipe.scale
        if self.large_size:
            return cover(alpha, large)
        restored = np.zeros((len(alpha), *large), np.uint8)
        has_edges = alpha.min(axis=(1, 2)) < alpha.max(axis=(1, 2))
        weights = np.where(has_edges & (method.color and not method.faces_only), weights, 0)
        if len(rows := np.flatnonzero(weights)):
            own = Hints(hints.boxes[rows], hints.landmarks[rows])
            edges, columns = self._restore_opaque(alpha[rows], own)
            weights[rows] *= 1 - columns.get("kept", 0)
            if Size.of(edges) == large:
                # Staying within the neighbours' range keeps opaque and clear areas exactly so.
                least, most = (
                    extreme(alpha[rows], (1, 3, 3)).repeat(scale, axis=1).repeat(scale, axis=2)
                    for extreme in (scipy.ndimage.minimum_filter, scipy.ndimage.maximum_filter)
                )
                restored[rows] = edges.clip(least, most)
        blend_with_plain(restored, alpha, weights)
        return restored

    def _run_aligned(self, given: Faces, size: Size) -> Restored:
        """Restore faces at the bank's small size, and report how like the bank they are."""

        def run(faces: Faces) -> Faces:
            return self._run(faces, Hints.unknown(len(faces))).images

        small = cover(given, size)
        seen = look(self.arrays, luminance(small), luminance(given))
        if "trust_most" in self.arrays:
            trust = trust_of(self.arrays, seen)
            images = restore_guarded(self.arrays, run, small, given, seen, trust)
        else:
            images, trust = run(small), np.ones(len(small), np.float32)
        if given.shape[1] > size.height and given.shape[2] > size.width:
            images = add_own_detail(images, given, trust, self.recipe.scale)
        return Restored(images, {"unlikeness": seen.unlikeness, "trust": trust})

    def _run_upright(self, small: Faces, hints: Hints) -> Restored:
        """Turn each face upright for the method, and turn its result back."""
        if not (turns := count_turns(hints.landmarks)).any():
            return self._run(small, hints)
        size, results = Size.of(small), []
        for face, box, points, turn in zip(small, *hints, turns.tolist(), strict=True):
            own = Hints(turn_boxes(box[None], size, turn), turn_points(points[None], size, turn))
            images, columns = self._run(np.rot90(face, turn).copy()[None], own)
            results.append(Restored(np.rot90(images, -turn, axes=(1, 2)), columns))
        large = max(Size.of(images) for images, _ in results)
        return Restored(
            np.ascontiguousarray(np.concatenate([cover(images, large) for images, _ in results])),
            {name: np.concatenate([each[name] for _, each in results]) for name in columns},
        )

    def _run(self, small: Faces, hints: Hints) -> Restored:
        """Call the method's restorer, and check that it kept its contract."""
        method = self.recipe.method
        images, columns = self._restorer(small, hints)
        columns = {name: np.asarray(columns[name], np.float32) for name in method.reported_columns}
        shape = (len(small), *Size.of(small).enlarged(self.recipe.scale), *small.shape[3:])
        if images is small and np.all(columns.get("kept", 0)):
            return Restored(small.copy(), columns)
        images = np.asarray(images)
        if images.dtype != np.uint8 or images.shape != shape:
            raise Refused(
                f"The method {method.name} returned {images.dtype} with shape "
                f"{images.shape}. Make its restorer return uint8 with shape {shape}."
            )
        # The result is changed in place later, so it must not be the caller's own array.
        is_ours = images.flags.writeable and not np.may_share_memory(images, small)
        return Restored(images if is_ours else images.copy(), columns)

    def _output_shape(self, faces: Any) -> tuple[int, ...]:
        channels = faces.shape[3:]
        if faces.dtype != np.uint8 or faces.ndim < 3 or channels not in _CHANNELS:
            raise Refused(
                f"The faces are {faces.dtype} with shape {faces.shape}. Give a uint8 batch, "
                "(N, H, W) or (N, H, W, 3). For a single face, pass face[None]."
            )
        if not (size := self.output_size(Size.of(faces))):
            raise Refused(
                f"The faces are {Size.of(faces)}, but this model takes {self.takes}. "
                "For a single face, pass face[None]."
            )
        return (faces.shape[0], *size, *channels)


def _is_storable(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.ndim > 0 and values.dtype.kind in "biuf"
