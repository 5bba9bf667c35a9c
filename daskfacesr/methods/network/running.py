"""Restore with a stored graph: a few faces at a time, and large images in tiles."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import product

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches, split_rows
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
    """A method that PyTorch fits, that is stored as ONNX, and that ONNX Runtime runs."""

    streams = True
    largest_chunk = 2048

    def bind(self, arrays: Arrays) -> Restorer:
        restore = self.bind_on(arrays, "cpu")
        return lambda faces: restore(faces, Hints.unknown(len(faces))).images

    def require_fit(self) -> None:
        if find_spec("torch") is None:
            raise Refused(
                f"Fitting {self.name} needs PyTorch, which is not installed. Install the net extra "
                "(pip install '.[net]' in the project's folder); with --leave-one-out the workers "
                "need it too. Applying a saved --model or the ready model does not."
            )


def as_arrays(graph: bytes) -> Arrays:
    return {"onnx": np.frombuffer(graph, np.uint8)}


def batch_rows(size: Size, cell: int = 1) -> int:
    return max(1, _CACHED_PIXELS * cell**2 // size.pixels)


def runner(graph: bytes | Array, device: str = "cpu", cell: int = 1) -> Restorer:
    """Return the function that runs a graph, which may work on cells of several pixels a side."""
    from daskfacesr.methods.network.engine import session  # slow to import

    for_small = session(bytes(graph), pooled=False, device=device)
    for_large = cache(lambda: session(bytes(graph), device=device))

    def run(batch: Faces) -> Faces:
        network = for_large() if Size.of(batch).pixels > _POOLED_PIXELS else for_small
        return network.run(None, {INPUT: batch})[0]

    return lambda faces: map_batches(run, batch_rows(Size.of(faces), cell), faces)


def tiled(restore: Restorer, scale: int, cell: int = 1) -> Restorer:
    """Run each tile with the surroundings that reach it, so that there are no seams.

    For a network that works on cells of several pixels a side, tiles are so many times as large.
    """
    side, reach = TILE * cell, PORTRAIT_REACH * cell

    def restore_in_tiles(faces: Faces) -> Faces:
        size = Size.of(faces)
        if size.pixels <= (side + 2 * reach) ** 2:
            return restore(faces)
        large = np.empty((len(faces), *size.enlarged(scale), 3), np.uint8)
        tiles = product(
            range(len(faces)), split_rows(size.height, side), split_rows(size.width, side)
        )
        for row, rows, columns in tiles:
            (read_y, keep_y, y), (read_x, keep_x, x) = (
                _cuts(span, scale, reach) for span in (rows, columns)
            )
            large[row, y, x] = restore(faces[row, None, read_y, read_x])[0, keep_y, keep_x]
        return large

    return restore_in_tiles


def _cuts(span: slice, scale: int, reach: int) -> tuple[slice, slice, slice]:
    """Along one axis: what to read, what to keep of the result, and where that goes."""
    first = max(0, span.start - reach)
    return (
        slice(first, span.stop + reach),
        slice(scale * (span.start - first), scale * (span.stop - first)),
        slice(scale * span.start, scale * span.stop),
    )
