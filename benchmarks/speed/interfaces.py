"""Each feature as a command and as a Python call, beside what one would write with libraries.

The baselines run in this process on two threads, with settings as fast as ours. They keep no
record, check nothing and cannot resume. The ratio is of the Python call, which like them has no
start-up.
"""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
import webdataset
import zarr
from matplotlib.figure import Figure
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from zarr.codecs import Crc32cCodec

import daskfacesr
from benchmarks.loops import FAST_PNG
from benchmarks.material import orl, probes, write_files
from benchmarks.speed.bench import Bench, Row, Sections, seconds
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.models.detector import Detector


class Feature(NamedTuple):
    call: str
    """A command, its paths and its KEY=VALUE options. A path that starts with `out` is new."""
    faces: int
    baseline: str
    run_baseline: Callable[[], object]


def interfaces(bench: Bench, count: int) -> Iterator[Row]:
    with chdir(bench.folder):
        for feature in _prepare(bench, count):
            name, *words = feature.call.split()
            paths = [word for word in words if "=" not in word]
            options = dict(word.split("=") for word in words if "=" in word)
            flags = [f"--{key}={value}".removesuffix("=") for key, value in options.items()]
            places = [paths[0], "-o", paths[1]] if name == "report" else paths
            command = bench.job(name, *places, *flags).seconds
            keywords = {key: value or True for key, value in options.items()}
            call = partial(getattr(daskfacesr, name), *paths, **keywords)
            ours, theirs = (_time_warm(bench, work) for work in (call, feature.run_baseline))
            what = f"{feature.call}: {feature.faces:,} faces, {command:.1f} s as a command"
            yield Row(what, ours, feature.baseline, theirs)
            bench.clear()


def _time_warm(bench: Bench, work: Callable[[], object]) -> float:
    """Time quick work a second time, when it has imported what it needs."""
    for _ in range(2):
        bench.clear()
        if (spent := seconds(work)) > 5:
            break
    return spent


def _prepare(bench: Bench, count: int) -> list[Feature]:
    """Write the inputs. The networks get fewer faces, since each costs them far more."""
    few, fewest = max(10, count // 10), max(10, count // 200)
    model = str(bench.fit())
    files = sorted(write_files(Path("in"), probes(count, colour=True)).iterdir())
    write_files(Path("few"), probes(few, colour=True))
    zarr.create_array("truth.zarr", data=orl("test", few))
    zarr.create_array("truths.zarr", data=orl("test", fewest))
    daskfacesr.ingest("in", "faces.zarr")
    daskfacesr.hallucinate("faces.zarr", "result.zarr", model=model, export="exported")
    daskfacesr.hallucinate("truth.zarr", "scored.zarr", model=model, simulate=True)
    residue, ready = daskfacesr.load_model(model), daskfacesr.load_model()
    detector = Detector.load()
    lpips = Scoring.of(named="lpips-vgg").extra["lpips_vgg"]

    def ingest() -> None:
        _store(np.array(_in_threads(lambda file: np.asarray(Image.open(file)), files)))

    def enlarge() -> None:
        _store(np.array(_in_threads(_enlarge, _read("faces.zarr/images"))))

    def enlarge_files(find: Callable[[Any], object]) -> None:
        def write(file: Path) -> None:
            find(pixels := np.asarray(Image.open(file)))
            Image.fromarray(ready(pixels[None])[0]).save(f"out/{file.name}", quality=95)

        Path("out").mkdir()
        _in_threads(write, files[:few])

    def export() -> None:
        Path("out").mkdir()
        faces = list(enumerate(_read("result.zarr/images")))
        _in_threads(lambda row: Path(f"out/{row[0]}.png").write_bytes(_png(row[1])), faces)

    def export_shard() -> None:
        with webdataset.TarWriter("out.tar") as shard:
            for row, png in enumerate(_in_threads(_png, _read("result.zarr/images"))):
                shard.write({"__key__": str(row), "png": png, "json": {"name": row}})

    def score(truth: np.ndarray) -> None:
        small = daskfacesr.Degradation("mixed", 4)(truth)
        for images in residue(small), map(_enlarge, small):
            for image, real in zip(images, truth, strict=True):
                peak_signal_noise_ratio(real, image)
                structural_similarity(real, image, gaussian_weights=True)

    def look() -> None:
        _in_threads(lambda truth: lpips(truth, truth), [_read("truths.zarr")] * 2)

    def plot() -> None:
        axes = (figure := Figure((5, 7), dpi=300)).subplots(5, 4)
        for each, face in zip(
            axes.flat, np.resize(_read("truths.zarr"), (20, 120, 100)), strict=True
        ):
            each.imshow(face, cmap="gray")
        figure.savefig("out.png")

    def stat() -> None:
        [file.stat() for file in Path("exported").iterdir()]

    def simulate() -> None:
        _in_threads(score, np.array_split(_read("truth.zarr"), 2))

    def tabulate() -> None:
        scores = {name: _read(f"scored.zarr/{name}") for name in ("psnr", "ssim")}
        pandas.DataFrame(scores).describe().to_latex("out.tex")

    cropped, photos = partial(enlarge_files, len), partial(enlarge_files, detector.find)
    verify = partial(_read, "result.zarr/images")
    return [
        Feature("ingest in out.zarr", count, "Pillow to zarr", ingest),
        Feature("hallucinate faces.zarr out.zarr model=model.zarr", count, "bicubic", enlarge),
        Feature("hallucinate few out.zarr export=out format=jpeg", few, "the bare model", cropped),
        Feature("restore few out", few, "the bare detector and model", photos),
        Feature("hallucinate truth.zarr out model=model.zarr simulate=", few, "skimage", simulate),
        Feature("compare truths.zarr out model=model.zarr score=lpips-vgg", fewest, "LPIPS", look),
        Feature("export result.zarr out", count, "Pillow", export),
        Feature("export result.zarr out shards=", count, "webdataset", export_shard),
        Feature("export result.zarr exported", count, "a stat of each file", stat),
        Feature("status result.zarr verify=", count, "reading with zarr", verify),
        Feature("report scored.zarr out.tex", few, "pandas", tabulate),
        Feature("report scored.zarr out.png", few, "matplotlib's grid", plot),
        Feature("report scored.zarr out.html", few, "matplotlib's grid", plot),
    ]


def _in_threads(function: Callable[[Any], Any], items: Any) -> list[Any]:
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda half: list(map(function, half)), halves)
    return first + second


def _read(path: str) -> Any:
    return zarr.open_array(path, mode="r")[:]


def _store(faces: np.ndarray) -> None:
    settings: Any = {"compressors": Crc32cCodec(), "config": {"write_empty_chunks": True}}
    zarr.create_array("out.zarr", data=faces, chunks=(512, *faces.shape[1:]), **settings)


def _enlarge(face: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(face).resize((100, 120)))


def _png(face: np.ndarray) -> bytes:
    Image.fromarray(face).save(file := io.BytesIO(), "PNG", **FAST_PNG)
    return file.getvalue()


SECTIONS: Sections = {"interfaces": (interfaces, 20_000)}
