import shutil

import pytest
from PIL import Image

import daskfacesr
from daskfacesr import Refused, RunFailed
from daskfacesr.cluster import Cluster
from tests.samples import flip_a_bit, modified, read, write_folder
from tests.scenes import scene

HARMS = {
    "flipped pixels": lambda store: flip_a_bit(store / "images/c/1/0/0"),
    "flipped names": lambda store: flip_a_bit(store / "name/c/1"),
    "deleted pixels": lambda store: (store / "images/c/1/0/0").unlink(),
    "deleted status": lambda store: (store / "status/c/1").unlink(),
    "emptied by a power cut": lambda store: (store / "images/c/1/0/0").write_bytes(b""),
    "swapped": lambda store: shutil.copy(store / "images/c/0/0/0", store / "images/c/1/0/0"),
    "flipped receipt": lambda store: flip_a_bit(store / "receipts/1.json"),
}


@pytest.fixture(params=["ingest", "hallucinate"])
def write(request, unseen, model_path, tmp_path):
    folder, options = (
        write_folder(tmp_path / "in", unseen[:12]),
        {"chunk_size": 4},
    )
    if request.param == "hallucinate":
        options |= {"model": model_path, "simulate": True}
    return lambda: getattr(daskfacesr, request.param)(folder, tmp_path / "store.zarr", **options)


@pytest.mark.parametrize("harm", HARMS)
def test_verify_finds_damage_and_the_next_run_repairs_only_that(write, tmp_path, harm):
    store = tmp_path / "store.zarr"
    write()
    images, before = read(store), modified(store / "images")
    HARMS[harm](store)
    with pytest.raises((Refused, RunFailed), match="damaged"):
        daskfacesr.export(store, tmp_path / "out")
    assert not (tmp_path / "out/metrics.csv").exists()

    found = daskfacesr.status(store, verify=True)
    assert (found.exit_code, found.chunks_done, found.faces_done) == (1, 2, 8)
    assert write().chunks_computed == 1
    assert daskfacesr.status(store, verify=True).exit_code == 0
    assert (read(store) == images).all()
    assert [name for name, time in modified(store / "images").items() if before[name] != time] == [
        "c/1/0/0"
    ]


def test_no_reader_takes_an_unfinished_store(small, model_path, tmp_path):
    store, other = tmp_path / "store.zarr", tmp_path / "other"
    daskfacesr.hallucinate(write_folder(tmp_path / "in", small), store, model=model_path)
    (store / "receipts/0.json").unlink()
    for reader in (
        lambda: daskfacesr.fit(store, other),
        lambda: daskfacesr.hallucinate(store, other, model=model_path, simulate=True),
        lambda: daskfacesr.export(store, other),
        lambda: daskfacesr.report(store, other.with_suffix(".html")),
    ):
        with pytest.raises(Refused, match="unfinished"):
            reader()
    assert not other.exists()


def test_a_job_is_unfinished_at_every_stage_and_says_which_it_is_at(tmp_path, monkeypatch):
    store, run, seen = tmp_path / "out.zarr", Cluster.map, {}
    (photos := tmp_path / "photos").mkdir()

    def looking(cluster, label, function, items, *more):
        if items:
            seen[label] = daskfacesr.status(store)
        return run(cluster, label, function, items, *more)

    monkeypatch.setattr(Cluster, "map", looking)
    # The second run adds a photo to a result that was finished.
    for count in 1, 2:
        Image.fromarray(scene((90, 90), (30, 30, 20 + count))[0]).save(photos / f"{count}.png")
        seen.clear()
        daskfacesr.hallucinate(photos, store, detect=True)
        assert {found.exit_code for found in seen.values()} == {1}
        assert "finding faces" in (text := "\n".join(seen["detect"].lines()))
        assert f"of {count} photo" in text
        assert daskfacesr.status(store).exit_code == 0


def test_a_place_that_no_job_has_touched_is_refused(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    for name in "absent", "empty", "file", ".":
        with pytest.raises(Refused, match="Check the path"):
            daskfacesr.status(tmp_path / name)
