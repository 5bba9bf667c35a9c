"""Run somebody else's model: an ONNX file, a PyTorch module or a Python function."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from daskfacesr.errors import Refused, RunFailed
from daskfacesr.imaging.align import restore_on_template
from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches, scale_region
from daskfacesr.imaging.resample import cover, to_uint8
from daskfacesr.methods.method import Arrays, Hints, Pairs, Reporter, Restored, Restorer, parameter
from daskfacesr.methods.network.running import NetworkMethod, count_batch_rows, split_overlapping

RANGES = {"0..1": (0, 1), "-1..1": (-1, 1), "0..255": (0, 255)}
_ORDERS = {"rgb": 1, "bgr": -1}
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_OVERLAP = 48
_CHUNK_SECONDS = 20


class Geometry(NamedTuple):
    """The input that a model takes, as found by trying it, and how much it enlarges that."""

    scale: int
    batch: int = 0
    """The number of images that it must be given at once, or 0 for any."""
    height: int = 0
    width: int = 0
    """The one size that it takes, or 0 for any size that suits `multiple` and `least`."""
    multiple: int = 1
    least: int = 1


@dataclass(frozen=True)
class Outside(NetworkMethod):
    """A model that the user brings. Its parameters say how to feed it."""

    name = "outside"
    color = any_size = True
    learns = False
    largest_chunk = 1 << 16

    kind: str = parameter("auto", "what the model is", choices=("auto", "upscaler", "face"))
    range: str = parameter("auto", "the numbers from black to white", choices=("auto", *RANGES))
    channels: str = parameter("rgb", "the order of the colours", choices=tuple(_ORDERS))
    output_range: str = parameter("same", "if not the input's", choices=("same", *RANGES))
    output_channels: str = parameter("same", "if not the input's", choices=("same", *_ORDERS))
    weight: float = parameter(0.5, "the second input: CodeFormer's fidelity", 0, 1)
    tile: int = parameter(384, "larger images go in tiles of this side", 64, 16384)
    tolerance: float = parameter(16.0, "grey levels by which a test picture may change", 0, 255)

    # These two are no parameters: `with_facts` sets them, and no store records them.
    function = None
    seconds_a_pixel = 0.0

    def with_facts(self, function: Any, seconds_a_pixel: float = 0.0) -> "Outside":
        """Return a copy that runs `function`, if that is not None, and knows its own speed."""
        vars(copy := replace(self)).update(function=function, seconds_a_pixel=seconds_a_pixel)
        return copy

    @property
    def faces_only(self) -> bool:  # type: ignore[override]
        return self.kind == "face"

    def limit_chunk(self, pixels: float) -> int:
        seconds = self.seconds_a_pixel * (512**2 if self.faces_only else pixels)
        return int(np.clip(_CHUNK_SECONDS / max(seconds, 1e-9), 1, self.largest_chunk))

    def require_fit(self) -> None:
        raise Refused("An outside model is not fitted. Leave out --method, and give --model.")

    def fit(self, pairs: Pairs) -> Arrays:
        self.require_fit()
        return {}

    def require_device(self, device: str) -> None:
        if self.function is not None:
            raise Refused(
                "--device is for ONNX files. Leave it out: a function chooses its own device, and "
                "a module runs where its weights are."
            )
        super().require_device(device)

    def bind_on(self, arrays: Arrays, device: str) -> Reporter:
        geometry, scale = Geometry(*arrays["geometry"].tolist()), int(arrays["scale"][0])
        run = partial(_run_padded, partial(self.run, self.load(arrays, device)), geometry)

        def restore_square(square: Faces) -> Faces:
            return cover(run(square[None]), Size.of(square[None]))[0]

        def restore_faces(faces: Faces, hints: Hints) -> Restored:
            restore = partial(restore_on_template, restore_square, geometry.height, scale=scale)
            return Restored(np.stack([*map(restore, faces, hints.landmarks)]), {})

        def upscale(faces: Faces) -> Faces:
            return cover(run(faces), Size.of(faces).enlarged(scale))

        def restore_images(faces: Faces, hints: Hints) -> Restored:
            size, tile = Size.of(faces), Size(geometry.height, geometry.width)
            if not tile.pixels:
                tile = size if size.pixels <= self.tile**2 else Size(self.tile, self.tile)
            # A processor is fastest on batches that stay in its cache, and a GPU on large ones.
            rows = count_batch_rows(size) if device == "cpu" else self.tile**2 // size.pixels or 1
            tiled = partial(_run_in_tiles, upscale, tile, scale)
            return Restored(map_batches(tiled, geometry.batch or rows, faces), {})

        return restore_faces if self.faces_only else restore_images

    def load(self, arrays: Arrays, device: str, checked: bool = False) -> "Network":
        """Return the model as a function of arrays."""
        if self.function is None:
            from daskfacesr.methods.network.engine import session  # slow to import

            loaded = session(arrays["onnx"], device=device, checked=checked)
            return Network.from_session(loaded, self.weight)
        if is_module(self.function):
            return Network(partial(_run_module, self.function))
        return Network(self.function, takes_pixels=True)

    def run(self, network: "Network", faces: Faces) -> Faces:
        """Run the model once, on a uint8 RGB batch of a shape that it takes."""
        if network.takes_pixels:
            return np.asarray(network.call(faces.copy()))
        return self.to_pixels(network.call(self.to_tensor(faces)))

    def to_tensor(self, faces: Faces) -> Array:
        black, white = RANGES[self.range]
        planes = faces.transpose(0, 3, 1, 2)[:, :: _ORDERS[self.channels]]
        return np.ascontiguousarray(planes, np.float32) / (255 / (white - black)) + black

    def to_pixels(self, tensor: Array) -> Faces:
        black, white = RANGES.get(self.output_range, RANGES[self.range])
        planes = (tensor.astype(np.float32, copy=False) - black) * (255 / (white - black))
        if not np.isfinite(planes).all():
            raise RunFailed("The model gave NaN or infinity. If it is float16, use it in float32.")
        order = _ORDERS.get(self.output_channels, _ORDERS[self.channels])
        return np.stack(list(to_uint8(planes).swapaxes(0, 1)[::order]), axis=-1)


class Network(NamedTuple):
    """A loaded model, with what it declares about itself."""

    call: Callable[[Array], Array]
    """It takes and returns floats, (N, 3, H, W), or with `takes_pixels` uint8, (N, H, W, 3)."""
    takes_pixels: bool = False
    takes_weight: bool = False
    declared: tuple[int, ...] = (0, 0, 0)
    """Its batch, height and width, with 0 for any."""

    @classmethod
    def from_session(cls, session: Any, weight: float) -> "Network":
        inputs = sorted(session.get_inputs(), key=lambda each: -len(each.shape))
        shapes = [[side if isinstance(side, int) else 0 for side in each.shape] for each in inputs]
        is_image = bool(shapes) and len(shapes[0]) == 4 and shapes[0][1] in (0, 3)
        is_number = shapes[1:] in ([], [[]], [[0]], [[1]], [[1, 1]])
        if not (is_image and is_number and all(each.type in _TYPES for each in inputs)):
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs) or "nothing"
            raise Refused(
                f"This ONNX file takes {found}. Give an upscaler or a face restorer: it takes "
                "floats, (N, 3, H, W), and perhaps one number."
            )
        image, first = inputs[0], [session.get_outputs()[0].name]
        more = {o.name: np.full([1] * len(o.shape), weight, _TYPES[o.type]) for o in inputs[1:]}

        def call(tensor: Array) -> Array:
            given = {image.name: tensor.astype(_TYPES[image.type], copy=False)}
            return session.run(first, given | more)[0]

        return cls(call, takes_weight=bool(more), declared=(shapes[0][0], *shapes[0][2:]))


def is_module(model: object) -> bool:
    """Say whether this is a PyTorch module. Whoever has one has imported PyTorch already."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _run_module(module: Any, tensor: Array) -> Array:
    torch = sys.modules["torch"]
    with torch.inference_mode():
        given = torch.from_numpy(tensor)
        result = module(given.to(next(module.parameters(), given)))
        return (result[0] if isinstance(result, tuple | list) else result).float().cpu().numpy()


def _run_padded(run: Restorer, geometry: Geometry, faces: Faces) -> Faces:
    """Mirror a batch out to the nearest shape that the model takes, and cut its result back."""
    size, step = Size.of(faces), geometry.multiple
    free = (max(geometry.least, step * ceil(side / step)) for side in size)
    padded = Size(*(fixed or side for fixed, side in zip(geometry[2:4], free, strict=True)))
    shape = geometry.batch or len(faces), *padded, 3
    given = faces
    if shape != faces.shape:
        given = np.pad(faces, [(0, more) for more in np.subtract(shape, faces.shape)], "symmetric")
    result, expected = run(given), (len(given), *padded.enlarged(geometry.scale), 3)
    if result.dtype != np.uint8 or result.shape != expected:
        raise RunFailed(
            f"Given {given.shape}, the model returned {result.dtype} with shape {result.shape}. "
            f"Use one that returns uint8 with shape {expected}, as it did for other sizes."
        )
    return result[: len(faces), : size.height * geometry.scale, : size.width * geometry.scale]


def _run_in_tiles(upscale: Restorer, tile: Size, scale: int, faces: Faces) -> Faces:
    """Upscale in overlapping tiles, each of which fades in over those above and to its left."""
    size = Size.of(faces)
    if size.height <= tile.height and size.width <= tile.width:
        return np.ascontiguousarray(upscale(faces))
    large = np.zeros((len(faces), *size.enlarged(scale), 3), np.uint8)
    for (rows, down), (columns, across) in product(*map(partial(_cut, scale), size, tile)):
        under = large[:, *scale_region((rows, columns), scale)]
        change = np.subtract(upscale(faces[:, rows, columns]), under, dtype=np.float32)
        under[:] = to_uint8(under + change * np.outer(down, across)[..., None])
    return large


def _cut(scale: int, length: int, most: int) -> list[tuple[slice, Array]]:
    """Return the tiles along one axis, each with its share of every output pixel."""
    overlap = max(1, min(_OVERLAP, most // 3))
    cuts = []
    for span in split_overlapping(length, most, overlap):
        places = np.arange(scale * (span.stop - span.start), dtype=np.float32)
        # Only the middle third of an overlap is mixed, since a tile's own edges are its worst.
        cuts.append((span, (3 * places / (scale * overlap) - 1).clip(0 if span.start else 1, 1)))
    return cuts
