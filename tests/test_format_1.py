"""Stores that commit 3c7c404 wrote, from drawn faces. format_1/make.py made them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import daskfacesr
from daskfacesr import Refused
from daskfacesr.methods.residue import Residue
from daskfacesr.pipeline.leave_one_out import FitFolds
from tests.format_1.make import faces
from tests.samples import farthest, modified, read, write_folder

ARCHIVE = Path(__file__).parent / "format_1/stores.zip"
METHODS = (
    "residue net residue-paper lcr neighbor sparse svd-pooled svd lph eigen nedi spline bicubic"
)
RUNS = {
    "bulk": ("small", {"model": "residue.zarr"}),
    "networked": ("small", {"model": "net.zarr"}),
    "scored": ("faces.zarr", {"model": "residue.zarr", "simulate": True}),
    "banked": ("small", {"bank": "bank"}),
    "left": ("faces.zarr", {"leave_one_out": True, "folds": 3}),
}


@pytest.fixture
def here(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def rerun(name):
    source, options = RUNS[name]
    return daskfacesr.hallucinate(source, f"{name}.zarr", **options)


def interrupt(store, chunk):
    (store / f"receipts/{chunk}.json").unlink()
    (store / f"images/c/{chunk}/0/0").unlink()
    zarr.open_group(store, mode="r+").attrs["summary"] = None


def test_a_model_of_every_method_gives_the_pixels_it_gave(here):
    expected, before = np.load("expected.npz"), modified(here)
    for method in METHODS.split():
        model = daskfacesr.load_model(f"{method}.zarr")
        assert farthest(model(expected["small"]), expected[method]) <= 1, method
    assert modified(here) == before


def test_the_command_that_fitted_a_model_finds_it_done(here):
    for method in METHODS.split():
        parameters = {"steps": 20, "channels": 4, "blocks": 2} if method == "net" else {}
        model = daskfacesr.fit(faces(12, 0), f"{method}.zarr", method=method, parameters=parameters)
        assert model.settings()["revision"] == 1


def test_face_stores_and_results_open_whole_and_stay_as_they_are(here):
    before = modified(here)
    for name in "faces", *RUNS:
        store = daskfacesr.open(f"{name}.zarr")
        assert (store.images[:] == read(f"{name}.zarr")).all()
        for column in store.metrics:
            np.testing.assert_array_equal(
                store.metrics[column].tolist(), read(f"{name}.zarr", column).tolist()
            )
        assert daskfacesr.status(f"{name}.zarr", verify=True).finished
    assert daskfacesr.export("scored.zarr", "new/faces").faces == 9
    daskfacesr.report("scored.zarr", "new/report.html")
    assert {name: time for name, time in modified(here).items() if name[:4] != "new/"} == before


@pytest.mark.parametrize("name", ["bulk", "networked", "scored", "banked"])
def test_a_finished_run_is_not_repeated(here, name, monkeypatch):
    monkeypatch.setattr(Residue, "fit", None)
    monkeypatch.setattr(FitFolds, "hold_out", None)
    images = read(f"{name}.zarr")
    assert rerun(name).chunks_computed == 0
    assert (read(f"{name}.zarr") == images).all()


@pytest.mark.parametrize("name", ["bulk", "networked", "scored", "banked"])
def test_an_unfinished_run_ends_as_it_would_have(here, name):
    store = here / f"{name}.zarr"
    images = read(store)
    interrupt(store, 1)
    assert rerun(name).chunks_computed == 1
    assert farthest(read(store), images) <= 1
    assert daskfacesr.status(store, verify=True).finished
    assert xarray.open_zarr(store).load().sizes["face"] == len(images)


def test_folds_of_two_revisions_are_never_mixed(here):
    interrupt(here / "left.zarr", 1)
    with pytest.raises(Refused, match="revision was 1"):
        rerun("left")


def test_it_can_grow(here):
    images, new = read("bulk.zarr"), daskfacesr.Degradation("box", 4)(faces(3, 2))
    write_folder(here / "small", new, ["a.png", "b.png", "c.png"])
    assert rerun("bulk").faces_computed == 3
    assert (read("bulk.zarr")[:10] == images).all()
    assert farthest(read("bulk.zarr")[10:], daskfacesr.load_model("residue.zarr")(new)) <= 1
