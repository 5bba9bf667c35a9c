"""`restore` beside its bare parts, and its dry run beside what it then takes.

python -m benchmarks.restore LONDON [--count 200]
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import click
import numpy as np

import daskfacesr
from benchmarks.groups import compose, london_portraits
from benchmarks.timing import against, describe_machine
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.boxes import auto_scale, window
from daskfacesr.io.decode import decode
from daskfacesr.io.encode import encode
from daskfacesr.models.detector import Detector

_KINDS, _FACES, _WORKERS = 20, 4, 2


def restore_barely(file: Path) -> float:
    """Return the seconds that one photo takes to decode, search, restore and encode."""
    detector, began = _load_detector(), time.perf_counter()
    photo = decode(file.read_bytes())
    model = daskfacesr.load_model(scale=auto_scale(size := Size(*photo.shape[:2])))
    for box in detector.find(photo):
        model(photo[window(box, size).slices][None])
    encode(model(photo[None])[0], "jpeg")
    return time.perf_counter() - began


@cache
def _load_detector() -> Detector:
    return Detector.load()


@click.command()
@click.argument("london", type=Path)
@click.option("--count", default=200, help="Photos, from 0.3 to 12 megapixels.")
def main(london: Path, count: int) -> None:
    describe_machine()
    people, random = london_portraits(london, ["001", "002", "003"]), np.random.default_rng(0)
    heights = np.sqrt(np.geomspace(0.3e6, 12e6, kinds := min(_KINDS, count)) * 3 / 4).astype(int)
    jpegs = [
        compose(people, Size(h, h * 4 // 3), _FACES, random, widths=(h / 30, h / 8)).jpeg
        for h in heights.tolist()
    ]
    with tempfile.TemporaryDirectory() as temporary:
        photos, out = Path(temporary, "photos"), Path(temporary, "out")
        photos.mkdir()
        files = [photos / f"{number:04}.jpg" for number in range(count)]
        for number, file in enumerate(files):
            file.write_bytes(jpegs[number % kinds])
        with ProcessPoolExecutor(_WORKERS) as pool:
            bare = sum(pool.map(restore_barely, files[:kinds])) * count / kinds / _WORKERS
        estimate = daskfacesr.restore(photos, out, workers=_WORKERS, dry_run=True)
        began = time.perf_counter()
        summary = daskfacesr.restore(photos, out, workers=_WORKERS)
        seconds = time.perf_counter() - began
        written = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(f"{count} photos, {summary.faces} faces: {seconds:.0f} s, {written / 1e6:.0f} MB")
    against("restore's time over its bare parts", seconds / bare, most=1.3)
    against("the dry run's time over the real", estimate.seconds / seconds, least=0.67, most=1.5)
    against("the dry run's disk over the real", estimate.disk_bytes / written, least=0.67, most=1.5)


if __name__ == "__main__":
    main()
