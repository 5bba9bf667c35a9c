"""The ready model on worn faces at --scale 1, beside other upscalers: quality, identity and speed.

LONDON is as docs/model-card.md describes. PORTRAITS is the folder `test` that
recipes/ready_pictures.py makes. Each --peer is an x4 upscaler's ONNX file, from RGB in 0..1; its
result is reduced again. The identity table needs dlib, and --dlib the folder of its models.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from skimage.color import rgb2lab

from benchmarks.peers import at_best_batch, load_peer
from benchmarks.reductions import Upscaler, large_images
from benchmarks.timing import describe_machine, rates, show
from benchmarks.wear import WEAR, Wear, enlarged, interlaced, printed
from daskfacesr.evaluate.lpips import LPIPS
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import cover
from daskfacesr.models.detector import Detector
from daskfacesr.models.ready import ready_model

_SIDE, _HEAD = 160, (75, 65, 375, 365)
_TONES = {"over 41": 41, "10 to 41": 10, "-30 to 10": -30, "under -30": -90}
_FOLDER = click.Path(exists=True, path_type=Path)


def damage(truths: Faces, wear: Wear) -> Faces:
    return np.stack([np.asarray(wear(Image.fromarray(truth))) for truth in truths])


def measure_gains(restored: Faces, worn: Faces, truths: Faces) -> Array:
    return psnr(luminance(restored), luminance(truths)) - psnr(luminance(worn), luminance(truths))


def at_side(images: Sequence[Image.Image], side: int) -> Faces:
    return np.array([image.resize((side, side), Image.Resampling.LANCZOS) for image in images])


def show_quality(truths: Faces, peers: dict[str, Upscaler]) -> None:
    restorers: dict[str, Upscaler] = {"the input": np.asarray, "ready": ready_model(1)}
    for name, peer in peers.items():
        restorers[name] = partial(
            lambda run, worn: cover(map_batches(run, 1, worn), Size.of(worn)), peer
        )
    worn, lpips, rows = [damage(truths, wear) for wear in WEAR.values()], LPIPS(), []
    for name, restore in restorers.items():
        results = [restore(each) for each in worn]
        gains = [measure_gains(*pair, truths).mean() for pair in zip(results, worn, strict=True)]
        with torch.inference_mode():
            halves = [torch.tensor(x[::2]).permute(0, 3, 1, 2) / 255 for x in (truths, *results)]
            distance = np.mean([lpips(each, halves[0]).mean() for each in halves[1:]])
        rows.append([name, *(f"{x:.2f}" for x in (*gains, np.mean(gains))), f"{distance:.3f}"])
    show(["dB over the input", *WEAR, "mean", "LPIPS"], rows)
    sharp = ready_model(1).restore(truths)
    worst = psnr(luminance(sharp.images), luminance(truths)).min()
    print(f"Sharp input: {sharp.columns['kept'].mean():.0%} left alone, the worst {worst:.1f} dB\n")


def show_gains(title: str, groups: dict[str, Faces], ways: dict[str, Wear]) -> None:
    rows = []
    for name, truths in groups.items():
        worn = [damage(truths, wear) for wear in ways.values()]
        gains = [measure_gains(ready_model(1)(each), each, truths).mean() for each in worn]
        rows.append([name, str(len(truths)), *(f"{x:.2f}" for x in (*gains, np.mean(gains)))])
    show([title, "images", *ways, "mean"], rows)


def group_by_tone(portraits: Sequence[Image.Image]) -> dict[str, Faces]:
    """Group the portraits by the individual typology angle of the skin between eyes and mouth."""
    groups: dict[str, list[Image.Image]] = {name: [] for name in _TONES}
    detect = Detector.load().find
    for portrait in portraits:
        if len(faces := detect(np.asarray(portrait))):
            x, y, width, height = max(faces, key=lambda face: face[2])[:4]
            box = x + width / 4, y + height / 2, x + 3 * width / 4, y + 0.65 * height
            light, _, yellow = np.median(rgb2lab(np.asarray(portrait.crop(box))), axis=(0, 1))
            angle = np.degrees(np.arctan2(light - 50, abs(yellow)))
            groups[next(name for name, least in _TONES.items() if angle >= least)].append(portrait)
    return {name: at_side(group, _SIDE) for name, group in groups.items() if group}


def show_identity(truths: Faces, models: Path) -> None:
    import dlib

    align = dlib.shape_predictor(str(models / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(
        str(models / "dlib_face_recognition_resnet_model_v1.dat")
    )
    # Each face is aligned by its truth's landmarks, so that only its looks are compared.
    shapes = [align(truth, dlib.get_frontal_face_detector()(truth, 1)[0]) for truth in truths]

    def embed(faces: Faces) -> Array:
        pairs = zip(faces, shapes, strict=True)
        return np.array([network.compute_face_descriptor(face, shape) for face, shape in pairs])

    owners, worn = embed(truths), [damage(truths, wear) for wear in WEAR.values()]
    rows = []
    for name, images in {"the input": worn, "ready": list(map(ready_model(1), worn))}.items():
        distances = [np.linalg.norm(embed(each) - owners, axis=1).mean() for each in images]
        rows.append([name, *(f"{x:.3f}" for x in (*distances, np.mean(distances)))])
    show(["distance from the owner", *WEAR, "mean"], rows)


def show_speed(truths: Faces, peers: dict[str, Upscaler]) -> None:
    describe_machine()
    worn = np.concatenate([damage(truths[:2], wear) for wear in WEAR.values()])
    work: dict[str, Callable[[], object]] = {"ready": partial(ready_model(1), worn)}
    small = cover(worn, Size.of(worn).reduced(4))
    work |= {name: partial(at_best_batch(peer, small), small) for name, peer in peers.items()}
    rate = rates({name: (run, len(worn)) for name, run in work.items()}, rounds=7)
    rows = [[name, f"{each:.1f}", f"{rate['ready'] / each:.2f}"] for name, each in rate.items()]
    show([f"making {_SIDE}x{_SIDE}", "images/s", "ready is this many times as fast"], rows)


@click.command(help=__doc__)
@click.argument("london", type=_FOLDER)
@click.argument("portraits", type=_FOLDER)
@click.option("--peer", "files", multiple=True, type=_FOLDER)
@click.option("--dlib", "models", type=_FOLDER)
def main(london: Path, portraits: Path, files: Sequence[Path], models: Path | None) -> None:
    people = sorted({path.stem[:3] for path in (london / "aligned" / "test").glob("*.png")})
    heads = [Image.open(london / "photos" / f"{person}_03.jpg").crop(_HEAD) for person in people]
    truths, peers = at_side(heads, _SIDE), {file.stem: load_peer(file) for file in files}
    synthetic = large_images(portraits)
    show_speed(truths, peers)
    show_quality(truths, peers)
    grey = np.stack([luminance(truths)] * 3, axis=-1)
    show_gains("screens", {"London, grey": grey}, {"dots": printed, "combs": interlaced})
    details = {f"1/{factor}": partial(enlarged, factor=factor) for factor in (8, 4, 2)}
    show_gains("real detail", {"512x512": at_side(synthetic[::4], 512)}, dict(details))
    show_gains("skin tone, ITA", group_by_tone(synthetic), WEAR)
    if models:
        show_identity(truths, models)


if __name__ == "__main__":
    main()
