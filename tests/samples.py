"""Making inputs and reading outputs the way a user would."""

import numpy as np
import zarr
from PIL import Image


def write_array(path, faces, chunks=None, **options):
    zarr.create_array(path, data=faces, chunks=chunks or (7, *faces.shape[1:]), **options)
    return path


def write_folder(path, faces, names=None):
    for name, face in zip(
        names or (f"{row:03}.png" for row in range(len(faces))), faces, strict=True
    ):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(path / name)
    return path


def read(path, name="images"):
    return zarr.open_group(path, mode="r")[name][:]


def tinted(faces):
    """Colour whose hue changes across the face, and stays clear of black and white."""
    across = np.linspace(-1, 1, faces.shape[2])
    base = 40 + 0.7 * faces
    return np.stack([base + 25 * across, base, base - 20 - 10 * across], axis=-1).astype(np.uint8)


def farthest(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 4
    file.write_bytes(content)


def modified(folder):
    return {
        str(file.relative_to(folder)): file.stat().st_mtime_ns
        for file in folder.rglob("*")
        if file.is_file()
    }
