"""A good result goes only by --prune, and a person who was deleted stays deleted."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import daskfacesr
from daskfacesr import Refused
from tests.samples import modified, read, write_folder
from tests.scenes import files_in, write_boxes

BOX = [8, 10, 16, 20]


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["crops", "photos"])
def faces(request, small, unseen):
    return small if request.param == "crops" else unseen


@pytest.fixture
def run(faces, small, model):
    """Restores crops, or photos that each have a box."""

    def hallucinate(source="src", **options):
        if faces is small:
            return daskfacesr.hallucinate(source, "out.zarr", model=model, **options)
        files = source if isinstance(source, list) else Path(source).rglob("*.png")
        names = [Path(file).name for file in files] or ["none.png"]
        boxes = write_boxes(Path("boxes.csv"), {name: [BOX] for name in names})
        return daskfacesr.hallucinate(source, "out.zarr", boxes=boxes, scale=2, **options)

    return hallucinate


def results(store="out.zarr"):
    opened = daskfacesr.open(store)
    rows = zip(opened.metrics["name"], opened.metrics["status"], opened.images, strict=True)
    return {name: image.tobytes() for name, status, image in rows if status == "ok"}


def files_of(names):
    return sorted({name.partition("#")[0] for name in names})


def test_prune_erases_nothing_at_a_mount_point_with_a_stray_file(run, faces):
    write_folder(Path("src"), faces[:3])
    run()
    before = results()
    os.rename("src", "away")
    Path("src").mkdir()
    for stray in "NOT_MOUNTED.txt", "empty.png", "logo.png":
        Path("src", stray).touch()
        if stray == "logo.png":
            write_folder(Path("src"), faces[9:10], [stray])
        with pytest.raises(Refused, match=r"would remove every row|No name"):
            run(prune=True)
    assert results() == before


def test_a_spoilt_original_keeps_its_result_and_is_reported(run, faces, caplog):
    whole = (write_folder(Path("src"), faces[:3]) / "001.png").read_bytes()
    run(export="png")
    before = results(), files_in(Path("png"))
    for length, prune in (60, False), (0, False), (0, True):
        if not prune:
            os.truncate("src/001.png", length)
        caplog.clear()
        written = modified(Path("."))
        assert run(export="png", prune=prune).exit_code == 3
        assert caplog.text.count("001.png") == 1
        assert (results(), files_in(Path("png"))) == before
    assert {name for name, _ in modified(Path(".")).items() - written.items()} <= {"boxes.csv"}
    Path("src/001.png").write_bytes(whole)
    summary = run(export="png")
    assert (summary.exit_code, summary.faces_computed) == (0, 0)


def test_a_spoilt_original_without_a_suffix_or_a_side_store_keeps_its_result(small, model):
    write_folder(Path("src"), small[:3]).joinpath("000.png").rename("src/scan")
    daskfacesr.hallucinate("src", "out.zarr", model=model)
    before = results()
    os.truncate("src/scan", 0)
    assert daskfacesr.hallucinate("src", "out.zarr", model=model, prune=True).exit_code == 3
    assert results() == before
    shutil.rmtree("out.input.zarr")
    os.truncate("src/001.png", 0)
    for _ in range(2):
        assert daskfacesr.hallucinate("src", "out.zarr", model=model).exit_code == 3
        assert results() == before


def test_a_deleted_person_does_not_come_back_from_a_side_store(run, faces):
    kept = (write_folder(Path("src"), faces[:3]) / "002.png").read_bytes()
    run(export="png")
    for folder in "src", "out.zarr", "png":
        shutil.rmtree(folder)
    write_folder(Path("src"), faces[5:6], ["new.png"])
    Path("src/000.png").touch()
    Path("src/002.png").write_bytes(kept)
    run(export="png")
    assert files_of(results()) == ["002.png", "new.png"]
    assert len(results("out.input.zarr")) == len(list(Path("png").glob("*.png"))) == 2


def test_two_archives_that_share_a_logo_are_not_merged(run, faces):
    for folder, row in ("src", 1), ("other", 10):
        write_folder(Path(folder), faces[[0, row]], ["logo.png", f"{folder}.png"])
    run()
    with pytest.raises(Refused, match="made from other"):
        run("other")


def test_a_list_may_grow_into_a_second_folder_and_shrink_again(run, faces):
    names = ["ann/1.png", "ann/2.png", "bob/3.png"]
    paths = [write_folder(Path("src"), faces[:3], names) / name for name in names]
    run(paths[:2])
    assert run(paths, export="png").faces_computed == 1
    grown = results()
    assert files_of(grown) == names
    assert read("out.zarr", "subject").tolist() == ["ann", "ann", "bob"]
    summary = run(paths[2:])
    assert (summary.faces_computed, summary.vanished, results()) == (0, 2, grown)
    assert run(paths[2:], prune=True).faces_computed == 0
    assert files_of(results()) == ["bob/3.png"]


def test_a_moved_archive_goes_on_after_most_of_it_was_deleted(run, faces):
    write_folder(Path("src"), faces[:5])
    run()
    write_folder(Path("moved"), faces[:2])
    assert (run("moved").vanished, len(results())) == (3, 5)


def with_boxes(boxes, **options):
    table = write_boxes(Path("boxes.csv"), boxes)
    return daskfacesr.hallucinate("src", "out.zarr", boxes=table, scale=2, **options)


def test_a_table_of_the_new_batch_alone_keeps_the_earlier_faces(unseen):
    write_folder(Path("src"), unseen[:1], ["a.png"])
    with_boxes({"a.png": [BOX, [20, 20, 14, 18]]})
    before = results()
    write_folder(Path("src"), unseen[1:2], ["b.png"])
    assert with_boxes({"b.png": [BOX]}).faces_computed == 1
    assert results().items() > before.items()
    with_boxes({"b.png": [BOX]}, prune=True)
    assert [*results()] == ["b.png#1"]


def test_a_name_that_has_become_ambiguous_or_is_mistyped_is_reported(unseen, caplog):
    write_folder(Path("src"), unseen[:2], ["ann/1.png", "ann/2.png"])
    boxes = {"1.png": [BOX], "2.png": [BOX]}
    with_boxes(boxes)
    before = results()
    write_folder(Path("src"), unseen[2:3], ["bob/1.png"])
    with_boxes(boxes | {"tpyo.png": [BOX]})
    assert results() == before
    assert "tpyo.png" in caplog.text
    assert "bob/1.png" in caplog.text
    with pytest.raises(Refused, match=r"1\.png.*ann/1\.png.*bob/1\.png"):
        with_boxes(boxes, prune=True)
    assert results() == before


def test_a_landmark_table_of_the_new_batch_alone_keeps_the_earlier_faces(unseen):
    def ingest(*rows, **options):
        lines = [f"{name},{x},20,{x + 17},20" for name, x in rows]
        header = "name,left_eye_x,left_eye_y,right_eye_x,right_eye_y"
        Path("marks.csv").write_text("\n".join([header, *lines]))
        return daskfacesr.ingest("src", "out.zarr", landmarks="marks.csv", **options)

    write_folder(Path("src"), unseen[:2], ["a.png", "b.png"])
    ingest(("a.png", 13), ("b.png", 12), ("b.png", 14))
    before = read("out.zarr")
    write_folder(Path("src"), unseen[2:3], ["c.png"])
    assert ingest(("c.png", 13)).exit_code == 0
    assert np.array_equal(read("out.zarr")[:3], before)
    ingest(("c.png", 13), prune=True)
    assert [*results()] == ["c.png"]
