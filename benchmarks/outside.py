"""An outside model through a job on two workers, beside two bare ONNX Runtime sessions.

python -m benchmarks.outside upscaler FILE.onnx [--count N]
python -m benchmarks.outside large [--megabytes 350]

`upscaler` takes an RGB network for 0..1. `large` builds a face restorer that changes nothing.
"""

import logging
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster
from skimage import data

import daskfacesr
from benchmarks.timing import against, describe_machine
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.methods.network.engine import session
from tests.graphs import write_graph
from tests.samples import farthest, write_array, write_folder
from tests.scenes import scene


@click.group(help=__doc__)
def main() -> None:
    describe_machine()
    logging.getLogger("daskfacesr").setLevel(logging.WARNING)


@main.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=4000, show_default=True, help="Faces of 25x30.")
def upscaler(file: Path, count: int) -> None:
    picture, corners = data.astronaut(), np.random.default_rng(0).integers(480, size=(count, 2))
    faces = np.stack([picture[y : y + 30, x : x + 25] for y, x in corners])
    run = partial(_run_bare, file)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run, np.array_split(faces[:16], 8)))
        began = time.perf_counter()
        direct = np.concatenate(list(pool.map(run, np.array_split(faces, 8))))
        bare = count / (time.perf_counter() - began)
    with tempfile.TemporaryDirectory() as scratch, _start_cluster() as client:
        folder = Path(scratch)
        source = write_array(folder / "in.zarr", faces, (256, 30, 25, 3))
        daskfacesr.hallucinate(faces[:8], folder / "warm.zarr", model=file, client=client)
        began = time.perf_counter()
        daskfacesr.hallucinate(source, folder / "out.zarr", model=file, client=client)
        job = count / (time.perf_counter() - began)
        apart = farthest(np.asarray(daskfacesr.open(folder / "out.zarr").images), direct)
    print(f"Faces a second: {bare:,.1f} in two bare sessions, and {job:,.1f} in the job")
    against("The job's share of the bare rate", job / bare, least=0.9)
    against("Grey levels between the two, at most", apart, most=1)


@main.command()
@click.option("--megabytes", default=350, show_default=True)
def large(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, _start_cluster() as client:
        folder, weights = (
            Path(scratch),
            np.random.default_rng(0).random((250 * megabytes, 1000), "f"),
        )
        file = write_graph(
            folder / "large.onnx",
            "(float[1,3,512,512] x) => (float[1,3,512,512] y)",
            # The weights meet the input, so that they cannot be optimised away.
            """mean = ReduceMean<keepdims = 0>(x)  vector = Mul(ones, mean)
            product = MatMul(weights, vector)  most = ReduceMax<keepdims = 0>(product)
            zero = Sub(most, most)  y = Add(x, zero)""",
            weights=weights,
            ones=np.ones(1000, "f"),
        )
        del weights
        photos = [scene(Size(120, 160), (20 + 5 * n, 30, 40))[0] for n in range(8)]
        source, began = write_folder(folder / "photos", photos), time.perf_counter()
        summary = daskfacesr.hallucinate(
            source, folder / "out.zarr", model=file, detect=True, client=client
        )
        seconds = time.perf_counter() - began
        held = max(client.run(lambda: psutil.Process().memory_info().rss).values())
        change = daskfacesr.open(folder / "out.zarr").metrics["change"].max()
    print(f"{summary.faces} faces in {seconds:.1f} s. A worker still holds {held / 1e6:.0f} MB.")
    against("Failed faces", summary.failed, most=0)
    against("Grey levels from plain enlargement, at most", change, most=4.5)


@contextmanager
def _start_cluster() -> Iterator[Client]:
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # A nanny's own malloc settings would slow the workers, but not the bare sessions.
    deployed = dask.config.collect_yaml([str(Path(__file__).parents[1] / "deploy" / "dask.yaml")])
    environment = next(iter(deployed))["distributed"]["nanny"]["pre-spawn-environ"]
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": environment}),
        LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@cache
def _load(file: Path) -> Any:
    return session(file.read_bytes())


def _run_bare(file: Path, faces: Faces) -> Faces:
    """Restore four faces at a time, from uint8 to uint8, and keep nothing on disk."""
    network, results = _load(file), []
    for start in range(0, len(faces), 4):
        given = faces[start : start + 4].transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
        (large,) = network.run(None, {network.get_inputs()[0].name: given})
        results.append((255 * large).clip(0, 255).round().astype(np.uint8).transpose(0, 2, 3, 1))
    return np.concatenate(results)


if __name__ == "__main__":
    main()
