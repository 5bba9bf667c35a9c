"""Stores, models and exports that commit f364695 wrote. format_2/make.py made them."""

import shutil
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image

import daskfacesr
from tests.format_1.make import faces
from tests.format_2.make import EXPORTS, RUNS
from tests.samples import farthest, modified, read, write_folder
from tests.scenes import files_in, scene

ARCHIVE = Path(__file__).parent / "format_2/stores.tar.xz"


@pytest.fixture
def here(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def rerun(name, **more):
    source, options = RUNS[name]
    return daskfacesr.hallucinate(source, f"{name}.zarr", **options, **more)


def pictures_in(folder):
    return {name: content for name, content in files_in(folder).items() if name[:3] != "met"}


def images_of(name):
    store = daskfacesr.open(f"{name}.zarr")
    return dict(zip(store.metrics["name"], store.images, strict=True))


def test_models_give_the_pixels_that_they_gave(here):
    expected = np.load("expected.npz")
    for method, given in ("residue", "small"), ("net", "small"), ("portrait", "colour"):
        model = daskfacesr.load_model(f"{method}.zarr")
        assert farthest(model(expected[given]), expected[method]) <= 1, method


def test_every_store_opens_whole_exports_and_stays_as_it_is(here):
    expected, before = np.load("expected.npz"), modified(here)
    for name in "faces", *RUNS:
        store = daskfacesr.open(f"{name}.zarr")
        sums = [[image.size, image.sum()] for image in store.images]
        assert np.array_equal(sums, expected[f"{name}.sums"]), name
        for column in store.metrics:
            np.testing.assert_array_equal(
                store.metrics[column].tolist(), read(f"{name}.zarr", column).tolist()
            )
        assert daskfacesr.status(f"{name}.zarr", verify=True).finished
        daskfacesr.export(f"{name}.zarr", f"new/{name}")
        assert len(pictures_in(here / "new" / name)) == sum(store.metrics["status"] == "ok")
    daskfacesr.report("scored.zarr", "new/report.html")
    assert {name: time for name, time in modified(here).items() if name[:4] != "new/"} == before


@pytest.mark.parametrize("name", [name for name in RUNS if not name.startswith("ready")])
def test_a_finished_run_is_not_repeated(here, name):
    assert rerun(name).faces_computed == 0


def test_an_unfinished_run_ends_as_it_would_have(here):
    summary = daskfacesr.hallucinate("small", "unfinished.zarr", model="residue.zarr")
    assert summary.chunks_computed == 2
    assert farthest(read("unfinished.zarr"), read("bulk.zarr")) <= 1
    assert xarray.open_zarr("unfinished.zarr").load().sizes["face"] == 10


def test_a_face_store_grows(here):
    write_folder(here / "large", faces(1, 2), ["new.png"])
    assert daskfacesr.ingest("large", "faces.zarr").faces_computed == 1
    assert (read("faces.zarr") == [*faces(9, 1), *faces(1, 2)]).all()


@pytest.mark.parametrize("folder", EXPORTS)
def test_a_result_and_its_export_grow_and_shrink(here, folder):
    name, options = EXPORTS[folder]
    source, before, files = here / RUNS[name][0], images_of(name), pictures_in(here / folder)
    new = scene((48, 40), (10, 12, 18))[0] if name == "found" else faces(1, 2)[0, ::4, ::4]
    write_folder(source, [new], ["new.png"])
    gone = {"bulk": "000.png", "adapted": "grey.png", "found": "two.jpg"}[name]
    (source / gone).unlink()

    assert rerun(name, prune=True, export=folder, **options).faces_computed == 1
    after = images_of(name)
    (added,) = after.keys() - before.keys()
    assert added.startswith("new.png")
    assert after[added].any()
    assert before.keys() - after.keys() == {face for face in before if face.startswith(gone)}
    assert all(np.array_equal(after[face], before[face]) for face in after.keys() - {added})
    now = pictures_in(here / folder)
    assert [file[:3] for file in now.keys() - files.keys()] == ["new"]
    assert files.keys() - now.keys() == {file for file in files if file.startswith(gone[:-4])}
    if "photos" not in options:  # their backgrounds now go through a model
        for file in now.keys() & files.keys():  # written again, by today's encoders
            new, old = (np.array(Image.open(BytesIO(each[file])), int) for each in (now, files))
            assert np.abs(new - old).mean() <= 2 * file.endswith(".jpg")


def test_an_unfinished_export_ends(here):
    shutil.copy("bulk-png/004.png", "bulk-unfinished")  # a kill within a chunk left no record
    daskfacesr.export("bulk.zarr", "bulk-unfinished")
    assert pictures_in(here / "bulk-unfinished").keys() == pictures_in(here / "bulk-png").keys()
    for file in (here / "bulk-png").glob("*.png"):
        assert np.array_equal(Image.open(f"bulk-unfinished/{file.name}"), Image.open(file))
    daskfacesr.export("bulk.zarr", "bulk-unfinished", format="jpeg")
    assert not list(here.glob("bulk-unfinished/*.png"))
