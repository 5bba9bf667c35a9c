"""Input is every picture but those that we wrote, and the parts of a sample that are no faces."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from tests.image_samples import saved, tar, write
from tests.samples import read, write_folder
from tests.scenes import HEAD, write_boxes

MP4 = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(100)


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(model):
    def hallucinate(source="src", output="out.zarr", **options):
        daskfacesr.hallucinate(source, output, model=model, **options)
        return sorted(read(output, "name"))

    return hallucinate


@pytest.mark.parametrize("form", ["folder", "pattern", "list", "zip"])
def test_an_export_inside_its_source_is_never_read_back(run, small, form):
    names = ["a.png", "b/c.png"]
    write_folder(Path("src"), small[:2], names)
    for _ in range(2):
        source = {
            "pattern": "src/**/*.png",
            "list": sorted(Path("src").rglob("*.png")),
            "zip": shutil.make_archive("src", "zip", "src"),
        }.get(form, "src")
        assert run(source, export="src/restored") == names


@pytest.mark.parametrize(
    ("source", "folder"), [("src", "src/b"), ("src/**/*.png", "src"), ("src/b", "src")]
)
def test_an_exported_file_among_originals_is_skipped_and_they_are_not(run, small, folder, source):
    write_folder(Path("src"), small[:3], ["a.png", "b/c.png", "b/d.png"])
    before = run(source)
    run(write_folder(Path("other"), small[3:5], ["b/x.png", "y.png"]), "other.zarr", export=folder)
    assert run(source, prune=True) == before


def test_an_export_is_input_when_it_is_what_was_named(run, small):
    run(write_folder(Path("src"), small[:2], ["a.png", "b/c.png"]), export="all/restored")
    for number, source in enumerate(["all/restored", "all/restored/**/*.png"]):
        assert daskfacesr.ingest(source, f"{number}.zarr").faces == 2
    assert daskfacesr.ingest("all/restored/b", "part.zarr").faces == 1
    with pytest.raises(Refused, match="an export wrote"):
        daskfacesr.ingest("all", "none.zarr")


def test_an_export_stays_no_input_when_its_originals_have_gone(run, small):
    write_folder(Path("src"), small[:1])
    run(export="src/restored")
    os.remove("src/000.png")
    assert run(export="src/restored") == ["000.png"]


@pytest.mark.parametrize("place", ["0.tar", "0.tar.gz", "unpacked"])
def test_a_samples_mask_is_no_face(unseen, place):
    faces = ["1.jpg", "2.image.png", "ann.lee.png", "ann.wu.png", "mask.png", "x/1.mask.png"]
    parts = ["1.mask.png", "1.depth.PNG", "2.seg.png"]
    (faces if place == "unpacked" else parts).append("1.edited.png")
    files = dict.fromkeys(faces + parts, saved(unseen[0], "png"))
    if place == "unpacked":
        write(Path("src") / place, files)
    else:
        write(Path("src"), {place: tar(files, "w:gz" if "gz" in place else "w")})
    for _ in range(2):
        daskfacesr.ingest("src", "faces.zarr")
        assert sorted(read("faces.zarr", "name")) == sorted(f"{place}/{name}" for name in faces)


@pytest.mark.parametrize("shard", ["0.tar.xz", "0.txz", "0.tar.bz2", "0.TAR", "0.zip"])
def test_a_shard_is_not_a_person(unseen, shard):
    folder = write_folder(Path("loose"), unseen[:3], ["1.png", "2.png", "ann/1.png"])
    Path("src").mkdir()
    os.rename(
        shutil.make_archive("0", "zip" if "zip" in shard else "xztar", folder), f"src/{shard}"
    )
    daskfacesr.ingest("src", "faces.zarr")
    people = [person.removeprefix(shard) for person in read("faces.zarr", "subject")]
    assert people == (["", ""] if "zip" in shard else ["/1.png", "/2.png"]) + ["/ann"]


@pytest.mark.parametrize("source", ["src", "src/party.MP4", "src/*.MP4"])
def test_a_video_is_named_with_the_way_to_its_frames(run, small, source, caplog):
    write(Path("src"), {"party.MP4": MP4})
    with pytest.raises(Refused, match=r"(?s)party\.MP4.*ffmpeg"):
        run(source)
    write_folder(Path("src"), small[:1])
    with caplog.at_level("INFO", "daskfacesr"):
        assert run() == ["000.png"]
    assert "party.MP4" in caplog.text
    assert "ffmpeg" in caplog.text
    assert "litter" not in caplog.text


def test_only_a_sharp_face_is_a_truth_to_score(caplog):
    soft = HEAD.image.reduce(4).resize(HEAD.image.size, Image.Resampling.BICUBIC)
    write_folder(Path("src"), [np.hstack([soft, HEAD.image])], ["a.png"])
    boxes = write_boxes(Path("boxes.csv"), {"a.png": [[50, 53, 100, 113], [250, 53, 100, 113]]})
    with caplog.at_level("INFO", "daskfacesr"):
        daskfacesr.hallucinate("src", "out.zarr", boxes=boxes, simulate=True)
    assert read("out.zarr", "name").tolist() == ["a.png#2"]
    assert "Left out 1 large face" in caplog.text


@pytest.mark.parametrize(
    ("source", "sidecar"),
    [("src", "a.png.xmp"), ("src/*.png", "A.XMP"), ("src/a.png", "a.xmp"), ("src.tar", "a.xmp")],
)
def test_a_sidecar_turns_its_picture_and_an_edit_of_it_is_a_change(unseen, source, sidecar):
    write_folder(Path("src"), [face := unseen[0, :44]], ["a.png"])
    for turn, expected in (6, np.rot90(face, -1)), (3, np.rot90(face, 2)), (None, face):
        file = write(Path("src"), {sidecar: b'<x tiff:Orientation="%d"/>' % (turn or 1)}) / sidecar
        if not turn:
            file.unlink()
        shutil.make_archive("src", "tar", "src")
        assert daskfacesr.ingest(source, "faces.zarr").faces_computed == 1
        assert np.array_equal(read("faces.zarr"), [expected])


def test_a_bank_of_mixed_sizes_is_the_same_bank_at_any_chunk_size(unseen):
    write_folder(Path("src"), [face[: 48 + 4 * (n % 2)] for n, face in enumerate(unseen[::4])])
    options = {"method": "portrait", "parameters": {"steps": 1, "batch": 1}}
    first = daskfacesr.fit("src", "model.zarr", chunk_size=12, **options)
    shutil.rmtree("model.bank.zarr")
    assert daskfacesr.fit("src", "model.zarr", chunk_size=1, **options).digest == first.digest
