"""Arrays in, whoever wrote them, and damage to them."""

import shutil
import zipfile
from dataclasses import replace

import dask.array
import numcodecs
import numpy as np
import pytest
import xarray
import zarr

import daskfacesr
from daskfacesr import Refused
from daskfacesr.io.location import Location
from daskfacesr.io.zarr_arrays import ZarrFaces
from daskfacesr.store.models import write_model
from tests.samples import farthest, read, tinted, write_array, write_folder

NAMES = [f"person{9 - row}.png" for row in range(10)]


@pytest.fixture
def run(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    return lambda given, **options: daskfacesr.hallucinate(
        given, "out.zarr", model=model, **options
    )


def labelled(faces):
    return xarray.DataArray(faces, dims=("face", "y", "x"), coords={"name": ("face", NAMES)})


def on_disk(faces, **options):
    labelled(faces).to_dataset(name="crops").to_zarr("x.zarr", consolidated=False, **options)
    return "x.zarr"


def zipped(faces, top):
    write_array("folder/in.zarr", faces)
    return shutil.make_archive("in", "zip", "folder" if top else "folder/in.zarr")


def failed(store="out.zarr"):
    return (read(store, "status") != "ok").nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("make", "keeps_names"),
    [
        (lambda faces: faces, False),
        (lambda faces: list(faces), False),
        (lambda faces: faces[..., None], False),
        (lambda faces: write_array("in.zarr", faces[..., None]), False),
        (lambda faces: zarr.open_array(write_array("in.zarr", faces)), False),
        (lambda faces: dask.array.from_array(faces, chunks=(3, 7, 11)), False),
        (lambda faces: zipped(faces, top=False), False),
        (lambda faces: zipped(faces, top=True), False),
        (labelled, True),
        (lambda faces: labelled(faces).chunk(face=4).to_dataset(name="images"), True),
        (lambda faces: on_disk(faces, zarr_format=2), True),
    ],
)
def test_any_kind_of_array_goes_in(run, small, model, make, keeps_names):
    assert run(make(small[:10])).exit_code == 0
    assert farthest(read("out.zarr"), model(small[:10])) <= 1
    assert (read("out.zarr", "name").tolist() == NAMES) == keeps_names


def test_arrays_reach_workers_and_serve_as_a_bank(run, bank, small, client):
    lazy = dask.array.from_array(bank[:12], chunks=(5, -1, -1))
    daskfacesr.hallucinate(small, "out.zarr", bank=lazy, method="eigen", client=client)
    assert farthest(read("out.zarr"), daskfacesr.fit(bank[:12], method="eigen")(small)) <= 1
    summary = daskfacesr.hallucinate(
        lazy, "left.zarr", leave_one_out=True, folds=2, method="eigen", client=client
    )
    assert (summary.faces, summary.failed) == (12, 0)


def test_a_list_of_paths_goes_in(run, small, bank, tmp_path):
    files = sorted(write_folder(tmp_path / "in", small[:5]).iterdir())
    assert run(files[1:4]).faces == 3
    large = sorted(write_folder(tmp_path / "bank", bank[:5]).iterdir())
    fitted = daskfacesr.fit(list(map(str, large)), method="eigen")
    assert fitted.digest == daskfacesr.fit(bank[:5], method="eigen").digest


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_subset_saved_from_our_store_is_an_input(run, small, model, tmp_path):
    (write_folder(tmp_path / "in", small[:8]) / "003b.png").touch()
    daskfacesr.ingest("in", "faces.zarr")
    xarray.open_zarr("faces.zarr").isel(face=[1, 4, 6]).load().drop_encoding().to_zarr("some.zarr")
    assert run("some.zarr").failed == 1
    assert read("out.zarr", "name").tolist() == ["001.png", "003b.png", "005.png"]
    assert farthest(read("out.zarr")[[0, 2]], model(small[[1, 5]])) <= 1


@pytest.mark.parametrize("given", [3, {"a": 1}, [np.zeros((2, 2)), "a.png"]])
def test_what_holds_no_faces_is_refused(run, given):
    with pytest.raises(Refused):
        run(given)


def test_a_tall_chunk_is_decoded_once_for_each_worker_at_most(run, small, monkeypatch):
    reads, plain_read = [], ZarrFaces.read
    monkeypatch.setattr(ZarrFaces, "read", lambda *given: reads.append(1) or plain_read(*given))
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    assert run(write_array("in.zarr", small, small.shape), chunk_size=2).chunks_computed == 24
    assert len(reads) == 2


def test_a_half_written_shard_fails_the_faces_that_it_lacks(run, small):
    array = zarr.create_array(
        "in.zarr", shape=(12, 14, 11), chunks=(2, 14, 11), shards=(12, 14, 11), dtype="uint8"
    )
    array[:6] = small[:6]
    assert (run("in.zarr").exit_code, failed()) == (3, list(range(6, 12)))
    array[6:] = small[6:12]
    assert run("in.zarr").exit_code == 0


@pytest.mark.parametrize("layout", [{}, {"shards": (8, 16, 12, 3)}])
def test_black_corners_are_no_damage_but_a_hole_is(run, small, model, layout):
    faces = tinted(small[:8])
    faces[:, :4, :4] = faces[:, 12:, 8:] = 0
    faces[4:, 4:8, 4:8] = 0
    run(write_array("in.zarr", faces, (4, 4, 4, 3), **layout))
    assert failed() == [4, 5, 6, 7]
    assert farthest(read("out.zarr")[:4], model(faces[:4])) <= 1


def test_a_black_face_among_others_is_no_damage(run, small):
    faces = small[:7].copy()
    faces[3] = 0
    assert run(write_array("in.zarr", faces)).exit_code == 0


@pytest.mark.parametrize("codec", [numcodecs.GZip, numcodecs.Zlib, numcodecs.BZ2, numcodecs.LZMA])
@pytest.mark.parametrize("harm", [lambda content: content[:-30], lambda content: b"x" * 40])
def test_a_chunk_that_does_not_unpack_fails_its_own_faces(run, small, tmp_path, codec, harm):
    write_array("in.zarr", small[:21], zarr_format=2, compressors=codec())
    chunk = tmp_path / "in.zarr/1.0.0"
    chunk.write_bytes(harm(chunk.read_bytes()))
    run("in.zarr", chunk_size=21)
    assert failed() == list(range(7, 14))
    assert read("out.zarr", "status")[7] == "input chunk 1 is damaged"


def test_a_chunk_that_cannot_be_fetched_is_not_taken_for_a_damaged_one(small, tmp_path):
    faces = ZarrFaces(Location.parse(write_array(tmp_path / "in.zarr", small[:7])))
    (chunk := tmp_path / "in.zarr/c/0/0/0").unlink()
    chunk.symlink_to(chunk)
    with pytest.raises(OSError, match="symbolic links"):
        faces.read(slice(0, 7))


def test_a_damaged_member_of_a_zipped_store_fails_its_own_faces(run, small, tmp_path):
    archive = tmp_path / zipped(small[:21], top=False)
    with zipfile.ZipFile(archive) as listing:
        at = listing.getinfo("c/1/0/0").header_offset + 100
    content = bytearray(archive.read_bytes())
    content[at] ^= 1
    archive.write_bytes(content)
    run(archive)
    assert failed() == list(range(7, 14))


def test_zarr_reads_a_model_as_we_do(model, tmp_path):
    odd = {"one": np.array(2.5), "none": np.empty((0, 3)), "flags": np.eye(3, dtype=bool)[:, :2]}
    saved = replace(model, arrays=model.arrays | odd)
    write_model(saved, Location.parse(tmp_path / "m.zarr"))
    loaded, group = daskfacesr.load_model(tmp_path / "m.zarr"), zarr.open_group(tmp_path / "m.zarr")
    for name, values in saved.arrays.items():
        np.testing.assert_array_equal(group[name][...], values, strict=True)
        np.testing.assert_array_equal(loaded.arrays[name], values, strict=True)


def test_open_gives_images_and_metrics_and_refuses_an_unfinished_store(run, small, tmp_path):
    run(small[:9], chunk_size=4)
    result, images = daskfacesr.open("out.zarr"), read("out.zarr")
    assert (np.asarray(result.images) == images).all()
    assert (result.images[[8, 0]] == images[[8, 0]]).all()
    assert (result.images[-1] == images[-1]).all()
    assert result.metrics["trust"].tolist() == read("out.zarr", "trust").tolist()
    (tmp_path / "out.zarr/receipts/1.json").unlink()
    with pytest.raises(Refused, match="unfinished"):
        daskfacesr.open("out.zarr")
