"""Jobs from arrays and stores to stores."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import harmonic_mean, median

import dask.array
import zarr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from zarr.codecs import Crc32cCodec

import daskfacesr
from benchmarks.material import probes, write_files, write_probes
from benchmarks.speed.bench import Bench, Row, seconds
from benchmarks.timing import rates
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.types import Faces
from daskfacesr.io.location import Location
from daskfacesr.store.arrays import PixelWriter
from daskfacesr.store.schema import Schema


def zarr_to_zarr(bench: Bench) -> Iterator[Row]:
    jobs = [
        ("residue", "grey", 400_000, 0.75),
        ("residue", "colour", 150_000, 0.75),
        ("ready", "colour", 30_000, 0.9),
    ]
    for method, kind, usual, least in jobs:
        count, model = bench.count(usual), "ready" if method == "ready" else bench.fitted()
        source = write_probes(bench.folder / "in.zarr", count, colour=kind == "colour")
        limit = _two_bare_cores(bench, model, kind)
        bench.job(
            "hallucinate",
            source,
            "out.zarr",
            "--workers",
            2,
            *["--model", model] * (model != "ready"),
        )
        limit = (limit + _two_bare_cores(bench, model, kind)) / 2
        ours = 1e6 * _working_seconds(bench.folder / "out.zarr") / count
        yield Row(
            f"{method}, {count:,} {kind} faces, start-up aside",
            ours,
            "two bare cores",
            limit,
            "us",
            least,
        )
        bench.clear("*t.zarr", "in.zarr")
        writing = _two_bare_cores(bench, model, kind, "pixels")
        yield Row("  the same", ours, "two that also write to a file", writing, "us")


def arrays(bench: Bench) -> Iterator[Row]:
    model, faces = daskfacesr.load_model(bench.fitted()), probes(bench.count(100_000))
    lazy, out = dask.array.from_array(faces, chunks=(8192, -1, -1)), bench.folder / "out.zarr"
    plain = seconds(lambda: model(lazy).to_zarr(bench.folder / "out-plain.zarr"))
    for kind, given in ("NumPy", faces), ("Dask", lazy):
        ours = seconds(lambda given=given: daskfacesr.hallucinate(given, out, model=model))  # type: ignore[misc]
        yield Row(
            f"hallucinate({kind} array), {len(faces):,} faces", ours, "model(array).to_zarr", plain
        )
        bench.clear("out.zarr")
    yield _chunk_writer(bench, model(faces[:8192]))
    scored = probes(bench.count(2_000))
    truth = model(scored)
    ours = seconds(lambda: daskfacesr.hallucinate(truth, out, model=model, simulate=True))
    plain = seconds(lambda: _scored_by_scikit_image(model, truth))
    yield Row(f"simulate=True, {len(truth):,} faces", ours, "scikit-image's scores", plain)


def small_job(bench: Bench) -> Iterator[Row]:
    write_files(bench.folder / "in", probes(10, colour=True))
    write_probes(bench.folder / "in.zarr", 10)

    def run(source: str, *options: object, old: bool = False) -> float:
        bench.clear()
        return bench.job("hallucinate", source, "out.zarr", *options, old=old).seconds

    for source in "in", "in.zarr":
        sides = (False, True) if bench.before else (False,)
        rounds = [
            [run(source, "--model", bench.fitted(old=old), old=old) for old in sides]
            for _ in range(5)
        ]
        ours, *theirs = map(median, zip(*rounds, strict=True))
        if theirs:
            yield Row(f"ten faces from {source}, residue", ours, "--before", theirs[0], least=2)
    imports = median(
        bench.python("-c", "import PIL.Image, daskfacesr.methods.network.engine").seconds
        for _ in range(3)
    )
    ours = median(run("in", "--export", "out") for _ in range(3))
    yield Row(
        "ten files to files, ready model", ours, "importing NumPy, Pillow and the engine", imports
    )


def verify(bench: Bench) -> Iterator[Row]:
    count = bench.count(300_000)
    bench.job(
        "hallucinate",
        write_probes(bench.folder / "in.zarr", count),
        "out.zarr",
        "--model",
        bench.fitted(),
    )
    reading = "from pathlib import Path\nfor f in Path('out.zarr').rglob('*'):\n"
    reading += "    f.is_file() and f.read_bytes()"
    bench.python("-c", reading)  # so that both find the files cached
    plain, ours = bench.python("-c", reading), bench.job("status", "out.zarr", "--verify")
    yield Row(
        f"status --verify, {count:,} faces",
        ours.seconds,
        "reading its files",
        plain.seconds,
        least=0.5,
    )


def million(bench: Bench) -> Iterator[Row]:
    def run(count: int, old: bool = False) -> tuple[float, float]:
        bench.clear()
        options = "--model", bench.fitted(old=old), "--workers", 2
        spent = bench.job("hallucinate", f"{count}.zarr", "out.zarr", *options, old=old, watch=True)
        return spent.seconds, spent.megabytes

    few, many = bench.count(100_000), bench.count(1_000_000)
    for count in few, many:
        write_probes(bench.folder / f"{count}.zarr", count)
    (_, small_peak), (ours, peak) = run(few), run(many)
    yield Row(f"largest process, {many:,} faces", peak, f"{few:,} faces", small_peak, "MB", 0.8)
    if bench.before:
        yield Row(f"{many:,} faces", ours, "--before", run(many, old=True)[0], least=1)


def _chunk_writer(bench: Bench, images: Faces) -> Row:
    schema, path = Schema(images.shape[1:]), bench.folder / "out-chunk.zarr"
    array = zarr.create_array(
        path, shape=images.shape, chunks=images.shape, dtype="uint8", compressors=Crc32cCodec()
    )

    def write() -> None:
        with PixelWriter(Location.parse(path / "own"), schema, len(images)) as writer:
            for rows in spans(len(images), 512):
                writer.append(images[rows])
            writer.finish()

    rate = rates({"ours": (write, 1), "zarr": (lambda: array.set_basic_selection(..., images), 1)})
    return Row(
        f"writing a chunk of {len(images):,} faces", 1 / rate["ours"], "zarr", 1 / rate["zarr"]
    )


def _two_bare_cores(bench: Bench, model: Path | str, kind: str, *file: str) -> float:
    """Microseconds a face, with two processes that only call the model."""

    def alone(name: str) -> float:
        (bench.folder / name).mkdir(exist_ok=True)
        own = Bench(bench.folder / name, None, None, 1)
        return float(own.python("-m", "benchmarks.speed.bare", model, kind, 2, *file).output)

    with ThreadPoolExecutor(2) as pool:
        return harmonic_mean(list(pool.map(alone, "ab"))) / 2


def _working_seconds(store: Path) -> float:
    files = store.glob("receipts/[0-9]*.json")
    receipts = [json.loads(file.read_bytes())["receipt"] for file in files]
    return max(r["finished"] for r in receipts) - min(r["started"] for r in receipts)


def _scored_by_scikit_image(model: daskfacesr.Model, truth: Faces) -> None:
    small = model.recipe.degradation(truth)
    for images in model(small), model.plain(small):
        for image, real in zip(images, truth, strict=True):
            peak_signal_noise_ratio(real, image)
            structural_similarity(real, image, gaussian_weights=True, use_sample_covariance=False)
