"""The ready x4 model beside other upscalers: dB over Pillow's bicubic, and images a second.

Each --truth is a folder of large images. Each --peer is an x4 upscaler's ONNX file, from RGB in
0..1. It runs in a bare ONNX Runtime session, at the batch size that suits it best.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.reductions import REDUCTIONS, Upscaler, gains, large_images, pillow_bicubic
from benchmarks.timing import describe_machine, rates, show
from daskfacesr.imaging.arrays import Faces, Size, map_batches
from daskfacesr.imaging.resample import cover, to_uint8
from daskfacesr.methods.network.engine import session
from daskfacesr.models.ready import ready_model

_TIMED = {Size(30, 25): 64, Size(96, 80): 4}
_PEER_BATCHES = (1, 4, 16)


def load_peer(file: Path) -> Upscaler:
    network = session(file.read_bytes())
    name = network.get_inputs()[0].name

    def enlarge(small: Faces) -> Faces:
        inputs = small.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
        return to_uint8(255 * network.run(None, {name: inputs})[0]).transpose(0, 2, 3, 1)

    return enlarge


def at_best_batch(peer: Upscaler, small: Faces) -> Upscaler:
    """Return a peer with the batch size at which it is fastest on these images."""
    ways = {str(n): partial(map_batches, peer, n) for n in _PEER_BATCHES if n <= len(small)}
    rate = rates({name: (partial(way, small), 1) for name, way in ways.items()}, rounds=2)
    return ways[max(rate, key=rate.__getitem__)]


@click.command(help=__doc__)
@click.option(
    "--truth", "folders", multiple=True, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--peer", "files", multiple=True, type=click.Path(exists=True, path_type=Path))
def main(folders: Sequence[Path], files: Sequence[Path]) -> None:
    ready = ready_model(4)
    peers = {file.stem: load_peer(file) for file in files}
    upscalers: dict[str, Upscaler] = {"ready": ready} | peers
    describe_machine()
    for folder in folders:
        truths, rows = large_images(folder), []
        for name, upscale in upscalers.items():
            means = [gains(upscale, truths, reduce).mean() for reduce in REDUCTIONS.values()]
            rows.append([name, *(f"{value:.2f}" for value in (*means, np.mean(means)))])
        show([f"{folder.name}, {len(truths)} images", *REDUCTIONS, "mean"], rows)

    for size, count in _TIMED.items():
        small = cover(np.array([truths[row % len(truths)] for row in range(count)]), size)
        timed: dict[str, Upscaler] = {"ready": ready, "Pillow's bicubic": pillow_bicubic}
        timed |= {name: at_best_batch(peer, small) for name, peer in peers.items()}
        rate = rates({name: (partial(each, small), count) for name, each in timed.items()}, 9)
        rows = [
            [name, f"{each:,.1f}", f"{rate['ready'] / each:.2f}"] for name, each in rate.items()
        ]
        show([f"{size}, uint8 to uint8", "images/s", "ready is this many times as fast"], rows)


if __name__ == "__main__":
    main()
