"""A kill at any moment of bringing a result up to date loses nothing.

Set MOMENTS=1000 to try every moment, and not a sample.
"""

import os
import pickle
import random
from contextlib import suppress

import numpy as np
import pytest

import daskfacesr
from daskfacesr.io.manifest import MANIFEST
from tests.graphs import write_upscaler
from tests.moments import put_back, state_of
from tests.samples import write_folder

MOMENTS = int(os.environ.get("MOMENTS", 15))


def faces_in(store):
    opened = daskfacesr.open(store)
    return dict(
        zip(opened.metrics["name"].tolist(), np.asarray(opened.images).tolist(), strict=True)
    )


def files_in(folder):
    """The export's own record is there, but holds times."""
    return state_of(folder) | {MANIFEST: (folder / MANIFEST).exists()}


@pytest.mark.parametrize("change", ["append", "redo", "prune"])
def test_a_rerun_after_a_kill_gives_what_an_undisturbed_run_does(
    change, small, model_path, processes, tmp_path
):
    if change == "redo":  # somebody else's model is held to the same promise
        model_path = write_upscaler(tmp_path / "double.onnx")
    photos, outputs = write_folder(tmp_path / "photos", small[:8]), tmp_path / "outputs"
    store, files, prune = outputs / "out.zarr", outputs / "files", change == "prune"
    outputs.mkdir()

    def run(**options):
        return daskfacesr.hallucinate(photos, store, model=model_path, export=files, **options)

    run(chunk_size=3)
    before = faces_in(store)
    # These two now exist only in the outputs, in chunks that are about to be written again.
    vanished = {"001.png", "007.png"}
    for name in vanished:
        (photos / name).unlink()
    written = {"append": ["008.png", "009.png"], "redo": ["000.png", "006.png"], "prune": []}[
        change
    ]
    write_folder(photos, small[20:][: len(written)], written) if written else None

    command = "hallucinate", photos, store, "--model", model_path, "--export", files
    recorder = "-m", "tests.moments", outputs, tmp_path / "states", *command, *["--prune"] * prune
    processes.python(*recorder).ends_with(0)
    after, exported = faces_in(store), files_in(files)
    kept = before.keys() - written - (vanished if prune else set())
    assert after.keys() == kept | set(written)
    assert {name for name in after if after[name] == before.get(name)} == kept

    states = list(enumerate(pickle.loads((tmp_path / "states").read_bytes())))
    assert len(states) > 50
    for moment, state in random.Random(0).sample(states, min(MOMENTS, len(states))):
        put_back(outputs, state)
        with suppress(daskfacesr.Refused):
            assert faces_in(store) in (before, after), moment
        assert run(prune=prune).exit_code == 0, moment
        assert faces_in(store) == after, moment
        assert files_in(files) == exported, moment
