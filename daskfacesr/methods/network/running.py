"""ONNX graphs: writing one by hand, and restoring with one, in small batches and in tiles."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from math import ceil
from typing import Any

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches, split_tiles
from daskfacesr.methods.method import Arrays, Hints, Method, Restorer

INPUT = "small"
PORTRAIT_REACH = 40
"""No pixel that an enlarger makes depends on input further away than this."""
TILE = 384
"""The side of the part of a large image that one run restores. A multiple of 4."""
_CACHED_PIXELS = 6500
_POOLED_PIXELS = 40_000
"""Past this, a run needs more memory than glibc keeps for the next one."""


@dataclass(frozen=True)
class NetworkMethod(Method):
    """A method that runs a network, on any device. It writes `bind_on` in place of `bind`."""

    streams = True
    largest_chunk = 2048

    def bind(self, arrays: Arrays) -> Restorer:
        restore = self.bind_on(arrays, "cpu")
        return lambda faces: restore(faces, Hints.unknown(len(faces))).images

    def require_device(self, device: str) -> None:
        from daskfacesr.methods.network.engine import require_known_device

        require_known_device(device)

    def require_fit(self) -> None:
        if find_spec("torch") is None:
            raise Refused(
                f"Fitting {self.name} needs PyTorch, which is not installed. Install the net extra "
                "(pip install '.[net]' in the project's folder); with --leave-one-out the workers "
                "need it too. Applying a saved --model or the ready model does not."
            )


def as_arrays(graph: bytes) -> Arrays:
    return {"onnx": np.frombuffer(graph, np.uint8)}


def count_batch_rows(size: Size, cell: int = 1) -> int:
    return max(1, _CACHED_PIXELS * cell**2 // size.pixels)


def make_runner(graph: bytes | Array, device: str = "cpu", cell: int = 1) -> Restorer:
    """Return the function that runs a graph, which may work on cells of several pixels a side."""

    @cache
    def load(pooled: bool) -> Any:
        from daskfacesr.methods.network.engine import session  # slow to import

        return session(graph, pooled=pooled, device=device)

    def run(batch: Faces) -> Faces:
        return load(Size.of(batch).pixels > _POOLED_PIXELS).run(None, {INPUT: batch})[0]

    return lambda faces: map_batches(run, count_batch_rows(Size.of(faces), cell), faces)


def make_tiled_runner(graph: Array, device: str, scale: int, cell: int = 1) -> Restorer:
    """Return one that runs each tile with the surroundings that reach it, so there are no seams.

    For a network that works on cells of several pixels a side, tiles are so many times as large.
    """
    run, side, reach = make_runner(graph, device, cell), TILE * cell, PORTRAIT_REACH * cell

    def run_in_tiles(faces: Faces) -> Faces:
        size = Size.of(faces)
        if size.pixels <= (side + 2 * reach) ** 2:
            return run(faces)
        large = np.empty((len(faces), *size.enlarged(scale), 3), np.uint8)
        for read, keep, place in split_tiles(size, Size(side, side), reach, scale):
            large[:, *place] = run(faces[:, *read])[:, *keep]
        return large

    return run_in_tiles


def split_overlapping(length: int, most: int, overlap: int, multiple: int = 1) -> list[slice]:
    """Cover a length with the fewest spans of at most `most`, which start at a `multiple`."""
    own = max(1, length - overlap)
    count = ceil(own / max(1, most - overlap))
    step = multiple * ceil(own / count / multiple)
    return [slice(start, min(start + step + overlap, length)) for start in range(0, own, step)]


class GraphWriter:
    """A graph under construction, in ONNX's text format."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}

    def add(self, operator: str, *inputs: Any, output: str = "") -> str:
        """Add a node, such as "Concat<axis=1>", and return the name of its result.

        An input is such a name, or else a constant, which is stored in int64 or float32.
        """
        names = [each if isinstance(each, str) else self._hold(each) for each in inputs]
        output = output or f"value{len(self.lines)}"
        self.lines.append(f"{output} = {operator}({', '.join(names)})")
        return output

    def serialize(self, signature: str) -> bytes:
        """Return the graph's file. A signature is like "(float[N] x) => (float[N] y)"."""
        from onnx import numpy_helper, parser  # slow to import

        header = '<ir_version: 8, opset_import: ["" : 17]>'
        model = parser.parse_model(f"{header} graph {signature} {{ {' '.join(self.lines)} }}")
        for name, values in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model.SerializeToString()

    def _hold(self, constant: Any) -> str:
        name, values = f"constant{len(self.constants)}", np.asarray(constant)
        self.constants[name] = values.astype(np.int64 if values.dtype.kind == "i" else np.float32)
        return name
