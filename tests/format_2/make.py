"""Writes stores.tar.xz. Run it with commit f364695 on PYTHONPATH, in the empty folder /tmp/fixture:

python -P path/to/make.py

The faces are drawn. The photos show NASA's portrait of Eileen Collins, which is public domain.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import daskfacesr
from tests.format_1.make import faces
from tests.samples import tinted, write_folder

RUNS = {
    "bulk": ("small", {"model": "residue.zarr"}),
    "networked": ("small", {"model": "net.zarr"}),
    "scored": ("faces.zarr", {"model": "residue.zarr", "simulate": True}),
    "banked": ("small", {"bank": "bank"}),
    "left": ("faces.zarr", {"leave_one_out": True, "folds": 3}),
    "adapted": ("mixed", {"model": "portrait.zarr"}),
    "found": ("photos", {"model": "portrait.zarr", "detect": True}),
    "ready": ("small", {}),
    "ready-mixed": ("mixed", {}),
    "ready-found": ("photos", {"detect": True}),
}
EXPORTS = {
    "bulk-png": ("bulk", {}),
    "adapted-jpeg": ("adapted", {"format": "jpeg"}),
    "found-faces": ("found", {"format": "jpeg"}),
    "found-photos": ("found", {"format": "jpeg", "photos": True}),
}


def write_inputs():
    from skimage import data

    from tests.scenes import scene

    truth = faces(9, 1)
    write_folder(Path("bank"), faces(12, 0))
    write_folder(Path("large"), truth)
    write_folder(Path("small"), daskfacesr.Degradation("box", 4)(truth))
    Path("small/broken.png").touch()
    colour = tinted(truth)
    clear = np.dstack([colour[2, :10, :8], truth[2, :10, :8]])
    names = ["grey.png", "a/colour.png", "a/clear.png", "b/wide.png", "b/顔.png"]
    mixed = [truth[0, :12], colour[1, :9, :7], clear, colour[3, :6], truth[4, :8, :8]]
    write_folder(Path("mixed"), mixed, names)
    photos = {
        "two.jpg": scene((48, 80), (8, 12, 16), (50, 12, 18))[0],
        "trip/large.jpg": scene((150, 128), (12, 14, 104))[0],
        "empty.png": np.full((16, 24, 3), 90, np.uint8),
    }
    write_folder(Path("photos"), photos.values(), photos)
    heads = [np.asarray(Image.fromarray(data.astronaut()).reduce(by)) for by in range(4, 12)]
    return heads, colour[:3, :12]


def interrupted(kind, name, when):
    """Make a method fail for some arguments, as if its run had been stopped there."""
    method = getattr(kind, name)

    def failing(self, *arguments):
        if when(*arguments):
            raise daskfacesr.RunFailed("interrupted")
        return method(self, *arguments)

    return mock.patch.object(kind, name, failing)


def main():
    from daskfacesr.cluster import machine
    from daskfacesr.pipeline.restore import Restore
    from daskfacesr.pipeline.write_files import FileWriter

    machine.cores = lambda: 1
    heads, colour = write_inputs()
    small, tiny = daskfacesr.Degradation("box", 4)(faces(9, 1)), {"channels": 4, "blocks": 2}
    residue = daskfacesr.fit(faces(12, 0), "residue.zarr")
    net = daskfacesr.fit(faces(12, 0), "net.zarr", method="net", parameters={"steps": 20, **tiny})
    write_folder(Path("heads"), heads)
    portrait = daskfacesr.fit(
        "heads",
        "portrait.zarr",
        method="portrait",
        parameters={"steps": 4, "batch": 8, "rate": 2e-4},
    )
    for unneeded in "heads", "portrait.bank.zarr":
        shutil.rmtree(unneeded, ignore_errors=True)
    pixels = {"residue": residue(small), "net": net(small), "portrait": portrait(colour)}

    daskfacesr.ingest("large", "faces.zarr", chunk_size=4)
    for name, (source, options) in RUNS.items():
        daskfacesr.hallucinate(source, f"{name}.zarr", chunk_size=4, **options)
    for name in "faces", *RUNS:
        images = daskfacesr.open(f"{name}.zarr").images
        pixels[f"{name}.sums"] = [[image.size, image.sum()] for image in images]
    np.savez_compressed("expected.npz", small=small, colour=colour, **pixels)
    for folder, (name, options) in EXPORTS.items():
        daskfacesr.export(f"{name}.zarr", folder, **options)

    stopped = suppress(daskfacesr.RunFailed)
    with stopped, interrupted(Restore, "compute", lambda item, *_: item.rows.start >= 4):
        daskfacesr.hallucinate("small", "unfinished.zarr", model="residue.zarr", chunk_size=4)
    with stopped, interrupted(FileWriter, "write", lambda index, _: index >= 1):
        daskfacesr.export("bulk.zarr", "bulk-unfinished")
    shutil.make_archive("../stores", "xztar")


if __name__ == "__main__":
    main()
