"""No command deletes or replaces what is not its own."""

import os
import shutil
from contextlib import chdir

import pytest

import daskfacesr
from daskfacesr import Refused
from daskfacesr.io.location import Location
from daskfacesr.pipeline.restore import Restore
from daskfacesr.store.groups import claim
from tests.samples import flip_a_bit, modified, write_folder
from tests.scenes import write_boxes


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory, small, bank):
    """A copy of a folder with a finished job. Stores hold absolute paths, so it is put back."""
    folder = tmp_path_factory.mktemp("job") / "here"
    write_folder(folder / "data/in", small[:4], ["0.png", "1.png", "in/0.png", "in/2.png"])
    write_folder(folder / "bank", bank[:4], ["0.png", "1.png", "2.png", "3.png"])
    with chdir(folder):
        daskfacesr.hallucinate("data/in", "out.zarr", bank="bank", method="eigen")
    return folder.rename(folder.with_name("snapshot"))


@pytest.fixture
def here(snapshot):
    with chdir(folder := shutil.copytree(snapshot, snapshot.with_name("here"))):
        yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("folder", ["data/in", "data/in/in", "data", "link", "bank", "out.zarr/x"])
def test_an_export_never_replaces_the_originals(here, folder, overwrite):
    os.symlink("data/in", "link")
    before = modified(here)
    with pytest.raises(Refused, match="Choose another folder") as refusal:
        daskfacesr.export("out.zarr", folder, overwrite=overwrite)
    assert "overwrite" not in str(refusal.value).replace(str(here), "")
    assert modified(here) == before


@pytest.mark.parametrize("store", ["out.zarr", "out.input.zarr"])
@pytest.mark.parametrize("folder", ["moved", "moved-bank", "links"])
def test_nor_any_other_file_that_it_did_not_write(here, store, folder):
    shutil.move("data/in", "moved")
    shutil.move("bank", "moved-bank")
    os.mkdir("links")
    os.symlink("../moved-bank/3.png", "links/0.png")
    before = modified(here)
    with pytest.raises(Refused, match="never replaced"):
        daskfacesr.export(store, folder, overwrite=True)
    assert modified(here) == before


def test_a_crop_never_replaces_the_photo_that_has_its_name(here, bank):
    write_folder(here / "photos", bank[:2], ["party.jpg", "party_1.jpg"])
    boxes = write_boxes(here / "boxes.csv", {"party.jpg": [[10, 10, 20, 24]]})
    daskfacesr.hallucinate("photos", "party.zarr", boxes=boxes)
    shutil.move("photos", "album")
    before = modified(here)
    with pytest.raises(Refused, match=r"party_1\.jpg exists"):
        daskfacesr.export("party.zarr", "album", format="jpeg", overwrite=True)
    assert modified(here) == before


@pytest.mark.parametrize("name", ["0.png", "metrics.csv"])
def test_a_file_is_the_users_once_they_have_changed_it(here, name):
    daskfacesr.export("out.zarr", "png")
    (here / "png" / name).write_bytes(b"retouched")
    with pytest.raises(Refused, match="move that file away"):
        daskfacesr.export("out.zarr", "png", overwrite=True)
    assert (here / "png" / name).read_bytes() == b"retouched"


def test_a_copy_that_the_user_made_may_stay_and_is_never_removed(here):
    daskfacesr.export("out.zarr", "png")
    os.mkdir("mine")
    shutil.copy("png/0.png", "mine")
    assert daskfacesr.export("out.zarr", "mine").faces_computed == 3
    daskfacesr.export("out.zarr", "mine", format="jpeg")
    assert [file.name for file in (here / "mine").rglob("*.png")] == ["0.png"]


def test_a_job_that_would_export_over_its_input_does_not_start(here, model):
    with pytest.raises(Refused, match="originals"):
        daskfacesr.hallucinate("data/in", "new.zarr", model=model, export="data/in")
    assert not (here / "new.zarr").exists()


def test_a_refused_export_keeps_what_the_job_has_made(here, model):
    Location.parse("png/0.png").write(b"mine")
    with pytest.raises(Refused, match="other content"):
        daskfacesr.hallucinate("data/in", "new.zarr", model=model, export="png")
    assert daskfacesr.status("new.zarr").finished
    assert daskfacesr.status("new.input.zarr").finished


def test_an_export_inside_the_archive_is_not_restored_again(here, model):
    for _ in range(2):
        summary = daskfacesr.hallucinate("data/in", "new.zarr", model=model, export="data/in/large")
        assert (summary.faces, summary.exit_code) == (4, 0)


@pytest.mark.parametrize("name", ["film.partial", "receipts/2026.partial", "receipts/taxi.pdf"])
def test_a_folder_with_any_file_of_the_users_is_no_output(here, name):
    Location.parse(f"mine/{name}").write(b"mine")
    with pytest.raises(Refused, match="not a daskfacesr store"):
        daskfacesr.ingest("bank", "mine", overwrite=True)
    assert list(modified(here / "mine")) == [name]


def test_a_users_file_inside_a_store_stays(here, small):
    (here / "out.zarr/notes.partial").write_text("mine")
    write_folder(here / "data/in", small[5:6], ["new.png"])
    daskfacesr.hallucinate("data/in", "out.zarr", bank="bank", method="eigen")
    assert (here / "out.zarr/notes.partial").exists()


def test_a_users_own_unfinished_export_folder_stays(here):
    Location.parse("png/unfinished-export/draft.png").write(b"mine")
    with pytest.raises(Refused, match="not an export's"):
        daskfacesr.export("out.zarr", "png", overwrite=True)
    assert list(modified(here / "png")) == ["unfinished-export/draft.png"]


def test_an_interrupted_overwrite_goes_on_with_the_same_command(here, monkeypatch):
    def rerun():
        return daskfacesr.hallucinate(
            "data/in", "out.zarr", bank="bank", method="lcr", chunk_size=1, overwrite=True
        )

    def interrupted(step, item, *rest, compute=Restore.compute):
        if item.rows.start == 3:
            raise daskfacesr.RunFailed("interrupted")
        return compute(step, item, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Restore, "compute", interrupted)
        with pytest.raises(daskfacesr.RunFailed):
            rerun()
    done, model = daskfacesr.status("out.zarr").chunks_done, modified(here / "out.model.zarr")
    assert done > 0
    assert rerun().chunks_computed == 4 - done
    assert modified(here / "out.model.zarr") == model
    assert rerun().chunks_computed == 4


def test_verify_does_not_write_to_a_store_that_a_run_holds(here):
    flip_a_bit(here / "out.zarr/images/c/0/0/0")
    with claim(Location.parse("out.zarr"), "result"), pytest.raises(Refused, match="is writing"):
        daskfacesr.status("out.zarr", verify=True)
    assert (here / "out.zarr/receipts/0.json").exists()
    assert daskfacesr.status("out.zarr", verify=True).damaged_chunks == (0,)
    assert not (here / "out.zarr/receipts/0.json").exists()
