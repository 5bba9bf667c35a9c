"""The same command, run again after the archive has changed."""

import os
import shutil

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskfacesr
from daskfacesr import Refused
from daskfacesr.io.files import FileReader
from daskfacesr.limits import DRIVER_BYTES_A_FILE
from daskfacesr.pipeline import ingest
from tests.samples import farthest, modified, read, tinted, write_array, write_folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(here, model):
    def hallucinate(source="in", output="out.zarr", **options):
        return daskfacesr.hallucinate(source, output, **{"model": model, "chunk_size": 4} | options)

    return hallucinate


def by_name(store):
    opened = daskfacesr.open(store)
    return dict(zip(opened.metrics["name"], opened.images, strict=True))


def exported(folder):
    return {name: (folder / name).read_bytes() for name in modified(folder) if name[0] != "."}


def test_only_new_and_changed_files_are_read_and_computed(run, here, small, model, monkeypatch):
    write_folder(here / "in", small[:10])
    run()
    write_folder(here / "in", small[20:23], ["003.png", "0.png", "z/1.png"])
    asked, read_many = [], FileReader.read_many
    monkeypatch.setattr(
        FileReader,
        "read_many",
        lambda source, entries: read_many(source, [asked.append(e.name) or e for e in entries]),
    )
    before = modified(here / "out.zarr/images/c")
    assert run().faces_computed == 3
    assert sorted(asked) == ["0.png", "003.png", "z/1.png"]
    assert read("out.zarr", "name").tolist()[10:] == ["0.png", "z/1.png"]
    assert farthest(read("out.zarr"), model(small[[0, 1, 2, 20, *range(4, 10), 21, 22]])) <= 1
    assert modified(here / "out.zarr/images/c")["1/0/0"] == before["1/0/0"]
    assert xarray.open_zarr("out.zarr").sizes["face"] == 12


def test_a_caption_is_opened_once_and_again_only_when_it_changes(run, here, small, monkeypatch):
    (write_folder(here / "in", small[:2]) / "caption").write_text("two faces")
    run()
    with monkeypatch.context() as patch:
        for way in "open", "read", "read_many":
            patch.setattr(FileReader, way, None)
        assert run().faces == 2
    shutil.copy("in/000.png", "in/caption")
    assert run().faces == 3


def test_a_touched_or_moved_archive_is_not_restored_again(run, here, small):
    write_folder(here / "in", small[:6])
    run()
    os.utime("in/002.png", (1, 1))
    assert run().faces_computed == 0
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert run("copy").faces_computed == 0
    before = modified(here)
    run("copy")
    assert modified(here) == before


@pytest.mark.parametrize("write", [write_folder, write_array, lambda path, faces: faces])
def test_another_archive_does_not_replace_the_results_of_the_first(run, here, small, write):
    run(write(here / "in", small[:6]))
    images, other = read("out.zarr"), write(here / "other", small[6:12])
    with pytest.raises(Refused, match="made from other"):
        run(other)
    assert (read("out.zarr") == images).all()
    assert run(other, overwrite=True).faces_computed == 6


def test_vanished_rows_stay_until_pruned_and_then_leave_no_pixel(run, here, small):
    write_folder(here / "in", small[:10])
    run(export="png")
    images = by_name("out.zarr")
    for name in "001.png", "009.png":
        (here / "in" / name).unlink()
    write_folder(here / "in", small[10:11], ["new.png"])
    summary = run(export="png")
    assert (summary.faces, summary.vanished, summary.exit_code) == (11, 2, 0)
    assert (by_name("out.zarr")["009.png"] == images["009.png"]).all()
    assert (here / "png/009.png").exists()

    summary = run(export="png", prune=True)
    assert (summary.faces, summary.vanished, summary.faces_computed) == (9, 0, 0)
    assert sorted(file.name for file in here.glob("png/*.png")) == sorted(os.listdir("in"))
    stored = b"".join(file.read_bytes() for file in here.glob("*.zarr/**/*") if file.is_file())
    assert images["002.png"].tobytes() in stored
    for gone in images["001.png"], images["009.png"], small[1], small[9]:
        assert gone.tobytes() not in stored


def test_an_empty_mount_point_erases_nothing(run, here, small):
    write_folder(here / "in", small[:3])
    run()
    shutil.rmtree("in")
    os.mkdir("in")
    assert run().vanished == 3
    with pytest.raises(Refused, match="would remove every row"):
        run(prune=True)
    assert len(daskfacesr.open("out.zarr")) == 3


def test_links_into_a_missing_mount_erase_nothing(run, here, small):
    (here / "in").mkdir()
    for file in write_folder(here / "mount", small[:3]).iterdir():
        (here / "in" / file.name).symlink_to(file)
    run()
    os.rename("mount", "away")
    summary = run()
    assert (summary.vanished, summary.faces, summary.exit_code) == (3, 3, 0)
    os.rename("away", "mount")
    summary = run()
    assert (summary.vanished, summary.faces_computed) == (0, 0)


def test_results_outlive_a_deleted_side_store(run, here, small):
    write_folder(here / "in", small[:6])
    run()
    images = by_name("out.zarr")
    shutil.rmtree("out.input.zarr")
    os.remove("in/000.png")
    for _ in range(2):
        summary = run()
        assert (summary.vanished, summary.faces_computed) == (1, 0)
    assert all((by_name("out.zarr")[name] == image).all() for name, image in images.items())


def test_deleting_a_broken_file_clears_its_failure(run, here, small):
    (write_folder(here / "in", small[:6]) / "002b.png").touch()
    assert run().exit_code == 3
    os.remove("in/002b.png")
    summary = run()
    assert (summary.exit_code, summary.faces, summary.faces_computed) == (0, 6, 0)


def test_a_plain_array_may_grow_change_and_shrink(run, small, model):
    array = zarr.open_array(write_array("in", small[:6]))
    run()
    array.append(small[6:13])
    array[1] = small[20]
    assert run().faces_computed == 8
    assert farthest(read("out.zarr"), model(array[:])) <= 1
    array.resize((5, *small.shape[1:]))
    assert (run().vanished, len(read("out.zarr"))) == (8, 13)
    assert (run(prune=True).vanished, len(read("out.zarr"))) == (0, 5)


def test_a_store_that_began_small_does_not_keep_tiny_chunks(here, small):
    write_folder(here / "in", small[:2])
    daskfacesr.ingest("in", "faces.zarr")
    write_folder(here / "in", small[2:], [f"1{row:02}.png" for row in range(46)])
    assert daskfacesr.ingest("in", "faces.zarr").faces_computed == 46
    daskfacesr.ingest("in", "fresh.zarr")
    assert daskfacesr.status("faces.zarr").chunks == daskfacesr.status("fresh.zarr").chunks
    assert (read("faces.zarr") == small).all()


def test_colour_and_other_sizes_can_join_a_grey_archive(here, small):
    write_folder(here / "in", small[:3])
    for name, image in ("colour.png", tinted(small)[3]), ("wide.png", np.hstack(small[4:6])):
        daskfacesr.hallucinate("in", "out.zarr", export="grown")
        write_folder(here / "in", [image], [name])
        assert daskfacesr.hallucinate("in", "out.zarr", export="grown").faces_computed == 1
    daskfacesr.hallucinate("in", "fresh.zarr", export="fresh")
    assert exported(here / "grown") == exported(here / "fresh")
    assert daskfacesr.status("out.zarr", verify=True).exit_code == 0


@pytest.mark.parametrize("odd", ["colour", "taller", "broken"])
def test_a_file_that_the_sample_of_a_large_folder_misses_comes_out_as_it_would_alone(
    odd, run, here, small, model
):
    write_folder(here / "in", np.resize(small, (600, *small.shape[1:])))
    face = tinted(small)[1] if odd == "colour" else np.vstack([small[1], small[1][-1:]])
    write_folder(here / "in", [face], ["001.png"])
    if odd == "broken":
        (here / "in/001.png").write_bytes(b"no image")
    summary, found = run(chunk_size=200), by_name("out.zarr")
    assert (summary.faces, summary.failed) == (600, odd == "broken")
    assert farthest(np.atleast_3d(found["002.png"])[..., 0], model(small[2:3])[0]) == 0
    assert odd == "broken" or farthest(found["001.png"], model(face[None])[0]) == 0


@pytest.mark.parametrize("packed", [False, True], ids=["folders", "shards"])
def test_more_files_than_the_driver_can_hold_are_refused_while_listing(
    packed, run, here, small, monkeypatch
):
    for part in "abc":
        write_folder(here / "in" / part, small[:8])
        if packed:
            shutil.make_archive(here / "in" / part, "tar", here / "in" / part)
            shutil.rmtree(here / "in" / part)
    monkeypatch.setattr(ingest, "_FILES_THAT_ALWAYS_FIT", 0)
    monkeypatch.setattr(ingest, "driver_memory", lambda: 20 * DRIVER_BYTES_A_FILE)
    with pytest.raises(Refused, match=r"more than 20 files.*a job for each"):
        run()
    assert not list(here.glob("out*"))
    assert run("in/[ab]*").faces == 16


def test_an_export_leaves_alone_what_somebody_has_changed(run, here, small):
    write_folder(here / "in", small[:6])
    run(export="png")
    for name in "000.png", "001.png":
        (here / "png" / name).write_bytes(b"retouched")
    os.remove("in/000.png")
    write_folder(here / "in", small[9:10], ["new.png"])
    run(export="png", prune=True)
    assert (here / "png/new.png").exists()
    write_folder(here / "in", small[10:11], ["001.png"])
    with pytest.raises(Refused, match=r"001\.png exists with other content"):
        run(export="png")
    assert {(here / "png" / name).read_bytes() for name in ("000.png", "001.png")} == {b"retouched"}


def test_a_bank_that_has_changed_is_refused_until_it_is_as_it_was(run, here, bank, small):
    write_folder(here / "in", small[:3])
    options = {"model": None, "bank": write_folder(here / "bank", bank[:8]), "method": "eigen"}
    run(**options)
    shutil.move("bank/002.png", "002.png")
    with pytest.raises(Refused, match="bank was"):
        run(**options)
    shutil.move("002.png", "bank/002.png")
    assert run(**options).faces_computed == 0


NAMES = st.sampled_from(
    ["a.png", "a.bmp", "b.png", "c/a.png", "c/b.png", "d.png", "E.png", "e.png"]
)
CHANGES = st.dictionaries(
    NAMES, st.integers(0, 9) | st.sampled_from(["gone", "broken"]), max_size=5
)


@settings(max_examples=8)
@given(st.lists(st.tuples(CHANGES, st.booleans()), min_size=1, max_size=3))
def test_after_any_changes_the_export_equals_a_fresh_runs(tmp_path_factory, small, model, rounds):
    here = tmp_path_factory.mktemp("changes")
    folder = write_folder(here / "in", small[10:13])

    def run(name, **options):
        daskfacesr.hallucinate(
            folder, here / f"{name}.zarr", model=model, export=here / name, chunk_size=2, **options
        )

    run("grown")
    for changes, prune in rounds:
        for name, change in changes.items():
            if change == "broken" and (folder / name).exists():
                continue  # which would keep its earlier result
            (folder / name).unlink(missing_ok=True)
            if change != "gone":
                write_folder(folder, small[:1] if change == "broken" else small[[change]], [name])
            if change == "broken":
                os.truncate(folder / name, 20)
        run("grown", prune=prune)
    run("grown", prune=True)
    run("fresh")
    assert exported(here / "grown") == exported(here / "fresh")
