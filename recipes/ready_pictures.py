"""Lay out the pictures that the ready models are trained on, from their five public sources.

    python -m recipes.ready_pictures CONGRESS LONDON GB82 WALLPAPERS SFHQ OUT

docs/model-card.md says where each source is. OUT/train is for training, and OUT/close has pieces of
large faces for the repairer. OUT/held_out holds other people, for choosing settings, and OUT/test
synthetic portraits for the benchmarks. Training draws every file equally often, so a source's
weight is the number of pieces cut from it.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

Piece = tuple[str, str, Image.Image]
"""The folder, the file's name, and the picture."""

WALLPAPERS = ("*_by_Aitzol_Berasategi.jpg", "*_by_freespace.jpg", "seeding_by_*", "Wine_by_*")
"""The CC BY and CC0 ones. The package's others are CC BY-SA."""
_CONGRESS_HEAD = (20, 5, 205, 225)
_LONDON_HEADS = ((115, 70, 335, 350), (135, 130, 315, 340))
_SCENE_SIDE, _SCENE_PIECE = 576, 320
_SHEETS_KEPT_BACK = {
    "2_Ethnicity_top": "test",
    "2_Ethnicity x Age 1": "test",
    "2_Ethnicity x Age 2": "held_out",
}


def congress(folder: Path) -> Iterator[Piece]:
    for index, path in enumerate(sorted(folder.glob("*.jpg"))):
        part = "held_out" if index % 22 == 0 else "train"
        yield part, f"{path.stem}_head", Image.open(path).crop(_CONGRESS_HEAD)


def london(folder: Path) -> Iterator[Piece]:
    """Only the bank's people. The set is the most varied in skin tone, so it is cut more often."""
    faces = sorted((folder / "aligned" / "bank").glob("*.png"))
    people = sorted({path.stem[:3] for path in faces})
    for index, person in enumerate(people):
        part = "held_out" if index % 14 == 7 else "train"
        for path, copy in product(faces, "ab"):
            if path.stem.startswith(person):
                yield part, f"{path.stem}{copy}", Image.open(path)
        photo = Image.open(folder / "photos" / f"{person}_03.jpg")
        for cut, box in enumerate(_LONDON_HEADS):
            yield part, f"{person}_head{cut}", photo.crop(box)
        yield part, f"{person}_whole", photo.resize((300, 300), Image.Resampling.LANCZOS)


def scenes(paths: list[Path]) -> Iterator[Piece]:
    for path in paths:
        picture: Image.Image = Image.open(path)
        name = path.stem.replace("_", "-")
        zoom = _SCENE_SIDE / min(picture.size)
        width, height = (round(side * zoom) for side in picture.size)
        picture = picture.resize((width, height), Image.Resampling.LANCZOS)
        lefts = np.linspace(0, width - _SCENE_PIECE, round(3 * width / _SCENE_SIDE), dtype=int)
        tops = np.linspace(0, height - _SCENE_PIECE, round(3 * height / _SCENE_SIDE), dtype=int)
        for cut, (left, top) in enumerate(product(lefts, tops)):
            box = (left, top, left + _SCENE_PIECE, top + _SCENE_PIECE)
            yield "train", f"{name}_{cut}", picture.crop(box)
        yield "train", f"{name}_whole", picture.reduce(2)


def synthetic(folder: Path) -> Iterator[Piece]:
    """Yield each portrait of the contact sheets once, though several sheets may show it."""

    def part_of(path: Path) -> str:
        return next((to for name, to in _SHEETS_KEPT_BACK.items() if name in path.name), "train")

    seen = np.empty((0, 64))
    sheets = sorted(folder.glob("textual_search_*.jpg"), key=lambda path: (part_of(path), path))
    for path in sheets:
        for portrait in _cut_sheet(Image.open(path)):
            thumbnail = np.asarray(
                portrait.convert("L").resize((8, 8), Image.Resampling.BOX)
            ).ravel()
            if np.abs(seen - thumbnail).mean(axis=1).min(initial=255) < 8:
                continue
            seen = np.vstack([seen, thumbnail])
            if part_of(path) == "train" and portrait.width > 400:
                left, top = np.random.default_rng(len(seen)).integers(70, 290, 2).tolist()
                piece = portrait.resize((512, 512), Image.Resampling.LANCZOS)
                yield "close", f"S{len(seen):04}", piece.crop((left, top, left + 152, top + 152))
            if part_of(path) == "train":
                # Reducing hides the sheets' JPEG blocks. A few stay larger, to show large faces.
                side = round(portrait.width * (0.5 if len(seen) % 4 else 0.7))
                portrait = portrait.resize((side, side), Image.Resampling.LANCZOS)
            yield part_of(path), f"S{len(seen):04}_synthetic", portrait


def _cut_sheet(sheet: Image.Image) -> Iterator[Image.Image]:
    """Yield the squares of a grid on black, without the caption above each."""
    lit = np.asarray(sheet.convert("L")) > 4

    def find_runs(shares: np.ndarray) -> list[slice]:
        runs = ndimage.find_objects(ndimage.label(shares > 0.6)[0])
        return [run for (run,) in runs if run.stop - run.start > 200]

    for rows, columns in product(find_runs(lit.mean(axis=1)), find_runs(lit.mean(axis=0))):
        left, right, bottom = columns.start + 6, columns.stop - 6, rows.stop - 6
        yield sheet.crop((left, bottom - (right - left), right, bottom))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "congress", "london", "gb82", "wallpapers", "sfhq", "out":
        parser.add_argument(name, type=Path)
    folders = parser.parse_args()
    # GB82's three `mc` pictures are from a video game.
    photos = [path for path in folders.gb82.glob("*.png") if not path.name.startswith("mc")]
    photos += [path for pattern in WALLPAPERS for path in folders.wallpapers.glob(pattern)]
    for part, name, picture in (
        *congress(folders.congress),
        *london(folders.london),
        *scenes(sorted(photos)),
        *synthetic(folders.sfhq),
    ):
        (folders.out / part).mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(picture.convert("RGB"))  # without the source's colour profile
        Image.fromarray(pixels).save(folders.out / part / f"{name}.png", compress_level=1)


if __name__ == "__main__":
    main()
