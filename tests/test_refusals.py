"""Bad requests end before any work, name the value, and leave nothing behind."""

import json
import shutil

import numpy as np
import pytest
import zarr

import daskfacesr
from daskfacesr import Refused
from tests.samples import flip_a_bit, modified, write_array, write_folder


@pytest.fixture
def here(tmp_path, monkeypatch, bank, small, model_path):
    monkeypatch.chdir(tmp_path)
    write_array("small.zarr", small[:4])
    write_array("large.zarr", bank[:4])
    write_array("x.input.zarr", bank[:4])
    write_array("floats.zarr", small[:4] / 255)
    write_array("rgba.zarr", np.ones((2, 14, 11, 4), np.uint8))
    zarr.create_array("none.zarr", shape=(0, 56, 44), dtype="uint8")
    zarr.create_array("endless.zarr", shape=(10**8, 56, 44), chunks=(99, 56, 44), dtype="uint8")
    zarr.create_array("giant.zarr", shape=(9, 4000, 4000), chunks=(1, 4000, 4000), dtype="uint8")
    shutil.copytree(model_path, "model.zarr")
    write_folder(tmp_path / "photos", bank[:3])
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    return tmp_path


MODEL = {"bank": None, "model": "model.zarr"}
LEAVE = {"bank": None, "leave_one_out": True, "input": "photos"}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"input": "typo.zarr"}, "typo.zarr does not exist"),
        ({"bank": "typo"}, "typo does not exist"),
        ({"bank": "empty"}, "no readable image"),
        ({"bank": "none.zarr"}, "is empty"),
        ({"bank": "notes.txt"}, "no readable image"),
        ({"bank": "endless.zarr"}, r"100,000,000 faces.*needs about [\d,.]+ GiB"),
        ({"bank": "giant.zarr"}, "4000x4000, over the limit.*GiB"),
        ({"bank": "small.zarr"}, "11x14, and scale 4 needs"),
        ({"model": "model.zarr"}, "Give one of them"),
        ({"bank": None, "method": "lcr"}, "lcr is fitted on a bank"),
        (
            {"input": "photos", "bank": "photos"},
            "(?s)44x56 faces, but this model takes 11x14.*simulate=True",
        ),
        ({"simulate": True}, "leave out simulate=True"),
        ({"input": "floats.zarr"}, "float64"),
        ({"input": "rgba.zarr"}, r"\(2, 14, 11, 4\)"),
        ({"input": "model.zarr"}, "is a model store"),
        ({"input": "s3://key:se/cret@bucket/x"}, "^(?!.*cret).*credentials in the environment"),
        ({"method": "magic"}, "'magic'. Choose residue"),
        ({"parameters": {"alpha": 1}}, "no parameter 'alpha'. It takes a, b"),
        ({"parameters": {"rings": "1.5"}}, "whole number"),
        ({"parameters": {"a": "nan"}}, "a is 'nan'"),
        ({"scale": 5}, "scale is 5"),
        ({"degradation": "smear"}, "'smear'"),
        ({"subjects": "("}, "is malformed"),
        ({"subjects": r"\d+"}, "no group"),
        ({"chunk_size": 0}, "`chunk_size` is 0"),
        ({"folds": 3}, "Add leave_one_out=True"),
        ({"performance_report": "notes.txt"}, "exists"),
        ({"output": "photos", "overwrite": True}, "not a daskfacesr store"),
        ({"output": "notes.txt", "overwrite": True}, "not a daskfacesr store"),
        ({"output": "floats.zarr", "overwrite": True}, "not a daskfacesr store"),
        ({"output": "model.zarr", "overwrite": True}, "is a model store"),
        ({"output": "small.zarr", "overwrite": True}, "overlaps"),
        ({"output": "out.PNG"}, r"(?s)named like a file.*daskfacesr\.restore"),
        ({"output": "out.tar.gz"}, "named like a file"),
        ({"score": "lpips-vgg"}, "Scores need the true faces"),
        ({"strength": 2}, "`strength` is 2"),
        ({"device": "cuda"}, "residue runs only on the CPU"),
        ({"output": "small.zarr/inner"}, "overlaps"),
        ({"input": "photos", "bank": "x.input.zarr", "output": "x.zarr"}, "overlaps"),
        (MODEL | {"method": "lcr"}, "method residue, not lcr"),
        (MODEL | {"degradation": "fei"}, "Leave out `degradation`"),
        (MODEL | {"parameters": {"rings": 1}}, "Leave out `parameters`"),
        (MODEL | {"model": "small.zarr"}, "not a daskfacesr model"),
        (LEAVE | {"folds": 4}, "at least 4 of them"),
        (LEAVE | {"subjects": "(person)"}, "matches no name"),
    ],
)
def test_bad_requests_are_refused(here, request_, message):
    before, names = modified(here), sorted(here.iterdir())
    with pytest.raises(Refused, match=message):
        daskfacesr.hallucinate(
            **{"input": "small.zarr", "output": "out.zarr", "bank": "large.zarr"} | request_,
        )
    assert (modified(here), sorted(here.iterdir())) == (before, names)


def test_a_model_is_not_replaced_unasked(here, bank):
    before = modified(here)
    with pytest.raises(Refused, match="bank was"):
        daskfacesr.fit(bank[:5], "model.zarr", degradation="box")
    assert modified(here) == before
    (here / "model.zarr/my-notes.txt").write_text("mine")
    daskfacesr.fit(bank[:5], "model.zarr", method="eigen", overwrite=True)
    assert daskfacesr.load_model("model.zarr").recipe.method.name == "eigen"
    assert not (here / "model.zarr/tile_weights").exists()
    assert (here / "model.zarr/my-notes.txt").exists()


@pytest.mark.parametrize("harm", [flip_a_bit, lambda file: file.unlink()])
def test_a_damaged_model_is_refused(here, harm):
    harm(here / "model.zarr/tile_weights/c/0/0/0/0")
    with pytest.raises(Refused, match="damaged"):
        daskfacesr.load_model("model.zarr")


def test_a_later_format_is_refused(here):
    root = here / "model.zarr/zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["format_version"] = 99
    root.write_text(json.dumps(metadata))
    with pytest.raises(Refused, match="format version 99"):
        daskfacesr.load_model("model.zarr")


def test_a_model_names_what_is_wrong_with_a_batch(model, small, unseen):
    for faces, message in (small / 1, "float64"), (small[0], r"\(14, 11\)"), (unseen, "44x56"):
        with pytest.raises(Refused, match=message):
            model(faces)
