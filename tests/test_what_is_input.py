"""Input is every picture but those that we wrote, and the parts of a sample that are no faces."""

import os
import shutil
from pathlib import Path

import pytest

import daskfacesr
from daskfacesr import Refused
from tests.image_samples import saved, tar, write
from tests.samples import read, write_folder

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


@pytest.mark.parametrize("folder", ["src/b", "src"])
@pytest.mark.parametrize("source", ["src", "src/**/*.png", "src/b"])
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
