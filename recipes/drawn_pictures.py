"""Add pictures of the kinds that studio portraits lack to a folder from `ready_pictures`.

    python -m recipes.drawn_pictures FOLDER

Without soft pictures the network takes all softness for defocus, and sharpens large faces and
blurred backgrounds. Without drawn ones it sees few straight, hard edges.
"""

import argparse
from pathlib import Path
from string import ascii_letters, digits

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

_SIDE = 288
_SIZE = (_SIDE, _SIDE)


def enlarged(picture: Image.Image, random: Generator) -> Image.Image:
    side = _SIDE / random.uniform(2.9, 7)
    left, top = random.beta(2, 2, 2) * (np.array(picture.size) - side)
    return picture.resize(_SIZE, Image.Resampling.LANCZOS, (left, top, left + side, top + side))


def shallow_focus(behind: Image.Image, front: Image.Image, random: Generator) -> Image.Image:
    blurred = behind.resize(_SIZE).filter(ImageFilter.GaussianBlur(random.uniform(1.5, 7)))
    mask = Image.new("L", _SIZE)
    centre = random.uniform(0, _SIDE, 2).tolist()
    ImageDraw.Draw(mask).circle(centre, random.uniform(30, 110), 255)
    mask = mask.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 3)))
    return Image.composite(front.resize(_SIZE), blurred, mask)


def drawn(palette: Image.Image, texture: Image.Image, random: Generator) -> Image.Image:
    """Overlapping discs, polygons, stripes and letters, in the colours of a photo."""
    colours = np.asarray(palette).reshape(-1, 3)
    canvas = palette.resize((3 * _SIDE, 3 * _SIDE))
    draw = ImageDraw.Draw(canvas)
    for reach in sorted(np.exp(random.uniform(2.5, 5.7, random.integers(25, 110))), reverse=True):
        colour = random.choice(colours) if random.random() < 0.7 else random.uniform(0, 255, 1)
        fill = tuple(np.broadcast_to(colour, 3).astype(int).tolist())
        centre, step = random.uniform(0, 3 * _SIDE, 2), random.normal(0, reach, 2)
        match random.choice(["disc", "polygon", "stripes", "letters"], p=[0.25, 0.3, 0.3, 0.15]):
            case "disc":
                draw.circle(centre.tolist(), reach / 2, fill)
            case "polygon":
                draw.polygon((centre + random.normal(0, reach, (4, 2))).ravel().tolist(), fill)
            case "stripes":
                width = int(random.integers(3, 24))
                gap = step[::-1] * [1, -1] / np.hypot(*step) * (width + random.uniform(12, 50))
                for start in centre + gap * np.arange(random.integers(1, 6))[:, None]:
                    draw.line([*(start - step), *(start + step)], fill, width)
            case _:
                text = "".join(random.choice(list(ascii_letters + digits), 6))
                draw.text(centre.tolist(), text, fill, ImageFont.load_default(40 + reach / 2), "mm")
    picture = canvas.resize(_SIZE, Image.Resampling.LANCZOS)
    picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.9)))
    return Image.blend(picture, texture.resize(_SIZE), random.uniform(0.03, 0.3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, random = parser.parse_args().folder, np.random.default_rng(0)
    paths = [path for path in sorted(folder.glob("*.png")) if not path.name.startswith("made")]
    # The people's names are numbers, or a capital and a number.
    people = [path for path in paths if path.name[1].isdigit()]
    scenes = [path for path in paths if not path.name[1].isdigit()]

    def one(among: list[Path]) -> Image.Image:
        return Image.open(among[int(random.integers(len(among)))])

    kinds = {
        "soft": [enlarged(one(people), random) for _ in range(170)],
        "focus": [shallow_focus(one(scenes), one(paths), random) for _ in range(100)],
        "drawn": [drawn(one(paths), one(scenes), random) for _ in range(200)],
    }
    for kind, pictures in kinds.items():
        for index, picture in enumerate(pictures):
            picture.save(folder / f"made_{kind}_{index:03}.png", compress_level=1)


if __name__ == "__main__":
    main()
