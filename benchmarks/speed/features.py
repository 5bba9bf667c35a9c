"""Further figures that help to size a job."""

import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array
import numpy as np
import zarr
from PIL import Image
from skimage import data
from zarr.codecs import Crc32cCodec

import daskfacesr
from benchmarks.loops import FAST_PNG
from benchmarks.material import orl, probes, write_files
from benchmarks.speed.bench import Bench, Row, Sections, seconds
from benchmarks.timing import rates
from daskfacesr.io.encode import encode

_FAST_METHODS = "residue", "residue-paper", "svd-pooled", "eigen", "spline"


def one_core(bench: Bench, count: int) -> Iterator[Row]:
    """Pillow is given its own images, and spared the conversion from and to arrays."""
    for width, height, scale in (96, 120, 2), (96, 120, 3), (100, 120, 4), (96, 120, 8):
        model = daskfacesr.fit(_resize(orl("bank", 120), width, height), scale=scale)
        for kind in "grey", "colour":
            small = _resize(probes(count, colour=kind == "colour"), width // scale, height // scale)
            images = list(map(Image.fromarray, small))
            pillow = partial(_enlarge, images, (width, height))
            rate = rates({"ours": (partial(model, small), count), "Pillow": (pillow, count)})
            what = f"residue, {kind}, x{scale} to {width}x{height}"
            yield Row(what, 1e6 / rate["ours"], "Pillow's bicubic", 1e6 / rate["Pillow"], "us")


def arrays(bench: Bench, count: int) -> Iterator[Row]:
    model, faces = daskfacesr.load_model(bench.fit()), probes(count)
    lazy = dask.array.from_array(faces, chunks=(2048, -1, -1))
    large = model(lazy)
    # With our own settings: by default zarr would compress, and look for empty chunks.
    plain = zarr.create_array(
        bench.folder / "plain.zarr",
        shape=large.shape,
        chunks=large.chunksize,
        dtype="uint8",
        compressors=Crc32cCodec(),
        config={"write_empty_chunks": True},
    )
    theirs = seconds(lambda: large.store(plain, lock=False))
    run = partial(daskfacesr.hallucinate, output=bench.folder / "out.zarr", model=model)
    for kind, given in ("NumPy", faces), ("Dask", lazy):
        ours = seconds(partial(run, given))
        yield Row(f"residue, {count:,} faces from {kind}", ours, "model(array).store", theirs)
        bench.clear()


def formats(bench: Bench, count: int) -> Iterator[Row]:
    for kind in "colour", "grey":
        faces = probes(count, colour=kind == "colour")
        daskfacesr.hallucinate(faces, bench.folder / "out.zarr", model=bench.fit())
        png, jpeg, webp = (
            bench.job("export", "out.zarr", f"out-{name}", "--format", name).seconds
            for name in ("png", "jpeg", "webp")
        )
        yield Row(f"export {count:,} {kind} faces as JPEG", jpeg, "as PNG", png)
        yield Row(f"export {count:,} {kind} faces as WebP", webp, "as PNG", png)
        bench.clear()


def shards(bench: Bench, count: int) -> Iterator[Row]:
    files = sorted(write_files(bench.folder / "in", probes(count, colour=True)).iterdir())
    (bench.folder / "shards").mkdir()
    for start in range(0, count, 5000):
        with tarfile.open(bench.folder / f"shards/{start:06}.tar", "w") as shard:
            for file in files[start : start + 5000]:
                shard.add(file, file.name)
    ours, theirs = (
        bench.job("hallucinate", source, f"out-{source}.zarr", "--model", bench.fit()).seconds
        for source in ("shards", "in")
    )
    yield Row(f"residue, {count:,} files in tar shards", ours, "in a folder", theirs)


def mixed_sizes(bench: Bench, count: int) -> Iterator[Row]:
    faces, random = probes(count, colour=True), np.random.default_rng(1)
    sizes = random.choice(random.integers(12, 44, (512, 2)), count).tolist()
    mixed = [_resize(face[None], *size)[0] for face, size in zip(faces, sizes, strict=True)]

    def run(name: str, images: list[np.ndarray]) -> float:
        cost = bench.job("hallucinate", write_files(bench.folder / name, images), f"out-{name}")
        return 1e6 * cost.seconds / sum(image[..., 0].size for image in images)

    what = f"ready model, {count:,} files of 512 sizes, a pixel"
    yield Row(what, run("mixed", mixed), "of one size", run("equal", list(faces)), "us")


def fit_sizes(bench: Bench, count: int) -> Iterator[Row]:
    banks = {side: _resize(orl("bank", count), side, side) for side in (128, 256, 512)}
    daskfacesr.fit(banks[128])  # so that the first is not charged for the imports
    spent = {side: seconds(partial(daskfacesr.fit, bank)) for side, bank in banks.items()}
    for side, times in (256, 4), (512, 16):
        what = f"fit {count} faces of {side}x{side}"
        yield Row(what, spent[side], f"{times} times 128x128", times * spent[128])


def leave_one_out(bench: Bench, count: int) -> Iterator[Row]:
    # Each is a blend of three real faces, so that no two count as copies of one photo.
    blends = orl("bank", 400)[np.random.default_rng(0).integers(400, size=(count, 3))]
    zarr.create_array(bench.folder / "people.zarr", data=blends.mean(axis=1).astype(np.uint8))
    ours = bench.job("hallucinate", "people.zarr", "out.zarr", "--leave-one-out")
    few = bench.job("hallucinate", "people.zarr", "out-few.zarr", "--leave-one-out", "--folds", 10)
    yield Row(f"leaving out each of {count:,} people", ours.seconds, "--folds 10", few.seconds)


def comparison(bench: Bench, count: int) -> Iterator[Row]:
    for part, faces in ("bank", 360), ("test", count):
        write_files(bench.folder / part, orl(part, faces))
    alone = "--simulate", "--bank", "bank", "--method"
    apart = [bench.job("hallucinate", "test", f"out-{m}.zarr", *alone, m) for m in _FAST_METHODS]
    methods = (f"--method={method}" for method in _FAST_METHODS)
    ours = bench.job("compare", "test", "out", "--bank", "bank", *methods).seconds
    what = f"five fast methods on {count} faces, with the report"
    yield Row(what, ours, "five runs, without one", sum(cost.seconds for cost in apart))


def photo_formats(bench: Bench, megapixels: int) -> Iterator[Row]:
    """Encode an enlarged photo, as an export of whole photos does."""
    side = round(1000 * megapixels**0.5)
    tile = daskfacesr.load_model()(data.astronaut()[None])[0]
    # Each copy is shifted, or a compressor would find it again along the row.
    row = np.hstack([np.roll(tile, 300 * n, axis=0) for n in range(side // len(tile) + 1)])
    photo = np.resize(row, (side, *row.shape[1:]))[:, :side].copy()
    image, file = Image.fromarray(photo), bench.folder / "out"
    baselines: dict[str, tuple[str, dict[str, Any]]] = {
        "Pillow's default PNG": ("png", {}),
        "Pillow's fastest PNG": ("png", FAST_PNG),
        "Pillow's JPEG": ("jpeg", {"quality": 95, "subsampling": 0}),
    }
    for baseline, (format, settings) in baselines.items():
        ours = seconds(partial(encode, photo, format))
        theirs = seconds(partial(image.save, file, format, **settings))
        yield Row(f"{megapixels} megapixels as {format}", ours, baseline, theirs)
        sizes = len(encode(photo, format)) / 1e6, file.stat().st_size / 1e6
        yield Row("its size", sizes[0], baseline, sizes[1], "MB")


def _resize(faces: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.array([Image.fromarray(face).resize((width, height)) for face in faces])


def _enlarge(images: list[Image.Image], size: tuple[int, int]) -> None:
    for image in images:
        image.resize(size, Image.Resampling.BICUBIC)


SECTIONS: Sections = {
    "core": (one_core, 1024),
    "arrays": (arrays, 100_000),
    "formats": (formats, 20_000),
    "shards": (shards, 20_000),
    "mixed": (mixed_sizes, 10_000),
    "fit": (fit_sizes, 120),
    "leave-one-out": (leave_one_out, 100),
    "photo": (photo_formats, 48),
    "compare": (comparison, 40),
}
