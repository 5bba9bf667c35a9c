"""What a store holds, as zarr and xarray read it."""

from dataclasses import replace

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

import daskfacesr
from daskfacesr import Refused
from daskfacesr.io.location import Location
from daskfacesr.store import models
from daskfacesr.store.arrays import MIXED_CHUNK_BYTES, Schema, cap_chunk_size
from daskfacesr.store.store import Store
from tests.samples import flip_a_bit, read, write_folder


def test_a_chunk_of_black_faces_is_stored_like_any_other(tmp_path):
    black = np.zeros((4, 20, 20), np.uint8)
    daskfacesr.ingest(write_folder(tmp_path / "in", black), tmp_path / "faces.zarr", chunk_size=2)
    assert (tmp_path / "faces.zarr/images/c/1/0/0").is_file()
    assert daskfacesr.status(tmp_path / "faces.zarr", verify=True).exit_code == 0


@pytest.mark.filterwarnings("error::zarr.errors.UnstableSpecificationWarning")
def test_images_of_many_sizes_keep_their_last_black_pixels(unseen, tmp_path):
    faces = [np.pad(unseen[row, : 20 + row], (0, 4)) for row in range(3)]
    daskfacesr.hallucinate(write_folder(tmp_path / "in", faces), tmp_path / "out.zarr")
    stored = daskfacesr.open(tmp_path / "out.input.zarr").images
    assert all(np.array_equal(one, face) for one, face in zip(stored, faces, strict=True))
    assert zarr.open_array(tmp_path / "out.input.zarr/pixels")[:1][0] == faces[0].tobytes()


def test_a_result_grows_with_a_score_that_it_did_not_have(small, model, tmp_path):
    source, out = write_folder(tmp_path / "in", small[:6]), tmp_path / "out.zarr"
    daskfacesr.hallucinate(source, out, model=model, chunk_size=4)
    store = Store.open(Location.parse(out), "result")
    scores = tuple(name for name in store.schema.scores if name != "trust")
    for receipt in store.receipts.values():  # as a version without that score left it
        sizes = {key: size for key, size in receipt.sizes.items() if "trust" not in key}
        sums = {name: receipt.sums[name] for name in scores}
        store.book.put(replace(receipt, sizes=sizes, sums=sums))
    store.update(**replace(store.schema, scores=scores).attributes(6))
    (store.location / "trust").remove()
    assert "trust" not in daskfacesr.open(out).metrics

    write_folder(source, small[6:7], ["006.png"])
    summary = daskfacesr.hallucinate(source, out, model=model, chunk_size=4)
    trust = daskfacesr.open(out).metrics["trust"]
    assert summary.faces_computed == 1
    assert trust.isna().tolist() == [True] * 6 + [False]
    assert summary.means["trust"] == pytest.approx(trust[6])
    np.testing.assert_array_equal(xarray.open_zarr(out)["trust"], trust)
    assert (read(out) == model(small[:7])).all()


@pytest.mark.parametrize("harm", [flip_a_bit, lambda file: file.unlink()])
def test_a_model_in_many_chunks_comes_back_whole_or_not_at_all(model, harm, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "_CHUNK_BYTES", 1 << 20)
    more = {
        "long": np.random.default_rng(0).integers(256, size=(3 << 20) + 5, dtype=np.uint8),
        "number": np.array(0.5),
        "nothing": np.zeros((0, 3), np.float32),
    }
    path = tmp_path / "model.zarr"
    models.write_model(replace(model, arrays=model.arrays | more), Location.parse(path))
    arrays = daskfacesr.load_model(path).arrays
    for name, values in more.items():
        np.testing.assert_array_equal(arrays[name], values, strict=True)
    harm(path / "long/c/2")
    with pytest.raises(Refused, match="is damaged"):
        daskfacesr.load_model(path)


@given(st.integers(1, 64), st.lists(st.sampled_from([0, 1, 40, 100, 600]), max_size=200))
def test_no_chunk_holds_more_than_the_cap_and_one_image(size, megabytes):
    row_bytes = np.array(megabytes, np.int64) << 20
    capped = cap_chunk_size(size, row_bytes)
    assert 1 <= capped <= size
    for start in range(0, len(row_bytes), capped):
        assert np.sort(row_bytes[start : start + capped])[:-1].sum() <= MIXED_CHUNK_BYTES


def test_one_large_image_does_not_shorten_every_chunk():
    assert cap_chunk_size(1024, np.array([10_000] * 5000 + [600 << 20])) == 1024


@pytest.mark.parametrize("name", ["status", "Name", "pixels", "image_width", "photo"])
def test_a_score_cannot_take_the_name_of_another_array(name):
    with pytest.raises(Refused, match="Two columns are named"):
        Schema(None, {"photo": "string"}, ("psnr", name))


def test_large_images_that_arrive_together_shorten_a_stores_chunks(small, tmp_path, monkeypatch):
    monkeypatch.setattr("daskfacesr.store.arrays.MIXED_CHUNK_BYTES", 100_000)
    random, out = np.random.default_rng(0), tmp_path / "out.zarr"
    faces = [*small[:8], *random.integers(256, size=(4, 64, 64), dtype=np.uint8)]
    for count in 8, 12:
        write_folder(tmp_path / "in", faces[:count])
        summary = daskfacesr.hallucinate(tmp_path / "in", out, chunk_size=8)
    assert summary.faces_computed == 4
    assert max(file.stat().st_size for file in out.glob("pixels/c/*")) < 100_000 + 256 * 256
    assert [len(image) for image in daskfacesr.open(out).images] == [56] * 8 + [256] * 4
