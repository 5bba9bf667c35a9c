"""Pictures in, better pictures out; and the dry run that says what that will take."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from daskfacesr.imaging import boxes
from jobs._main import main
from tests.samples import modified, write_array, write_folder
from tests.scenes import files_in, scene


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    """Two faces in a JPEG, one in a PNG, a bare face in a BMP, and a wall with none."""
    monkeypatch.chdir(tmp_path)
    photos = {
        "2019/pair.JPG": scene((64, 128), (16, 16, 24), (80, 16, 24))[0],
        "one.png": scene((64, 64), (20, 16, 24))[0],
        "bare.bmp": scene((36, 30), (3, 3, 24))[0],
        "wall.png": np.full((24, 32), 90, np.uint8),
    }
    return write_folder(Path("pictures"), photos.values(), list(photos))


def describe(folder):
    """The format and size of each picture."""
    names = [name for name in files_in(Path(folder)) if not re.search(r"^\.|\.(csv|html)$", name)]
    images = {name: Image.open(f"{folder}/{name}") for name in names}
    return {name: (image.format, image.size) for name, image in images.items()}


def written_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def test_the_command_writes_each_picture_under_its_own_name_and_says_what_it_did(pictures):
    (pictures / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    ran = CliRunner().invoke(main, ["restore", "pictures", "out"], catch_exceptions=False)
    assert (ran.exit_code, ran.output.count("broken.jpg")) == (3, 1), ran.output
    assert describe("out") == {
        "2019/pair.JPG": ("JPEG", (512, 256)),
        "one.png": ("PNG", (256, 256)),
        "bare.png": ("PNG", (120, 144)),
        "wall.png": ("PNG", (128, 96)),
    }
    with open("out/metrics.csv", newline="", encoding="utf-8") as file:
        files = [line["file"] for line in csv.DictReader(file)]
    assert files == ["2019/pair.JPG", "2019/pair.JPG", "bare.png", "", "one.png"]
    assert "wall.png" in Path("out/index.html").read_text(encoding="utf-8")
    assert "5 pictures had 4 faces: 4 restored. 1 failed" in ran.output
    assert re.search(r"\.daskfacesr take [\d.]+ [kM]B\..*can be deleted", ran.output)


def test_each_picture_gets_the_largest_scale_that_fits(pictures, monkeypatch):
    monkeypatch.setattr(boxes, "_MOST_AUTO_PIXELS", 20_000)
    daskfacesr.restore(pictures, "out")
    widths = {name: size[0] for name, (_, size) in describe("out").items()}
    assert widths == {"2019/pair.JPG": 128, "one.png": 128, "bare.png": 120, "wall.png": 128}
    with pytest.raises(Refused, match="made at scale auto, and this job is at scale 4"):
        daskfacesr.restore(pictures, "out", scale=4)


def test_a_rerun_does_only_what_is_new_even_inside_the_input_or_without_its_stores(pictures):
    out = pictures / "restored"
    daskfacesr.restore(pictures, out, scale=2)
    before = modified(out)
    assert daskfacesr.restore(pictures, out, scale=2).faces_computed == 0
    assert all(name.startswith(".daskfacesr") for name, _ in modified(out).items() - before.items())

    (pictures / "one.png").rename(pictures / "other.png")
    summary = daskfacesr.restore(pictures, out, scale=2, prune=True)
    assert (summary.photos, summary.faces_computed) == (4, 1)
    assert {*describe(out)} == {"2019/pair.JPG", "other.png", "bare.png", "wall.png"}

    written = describe(out)
    shutil.rmtree(out / ".daskfacesr")
    assert daskfacesr.restore(pictures, out, scale=2).exit_code == 0
    assert describe(out) == written


def test_a_function_restores_the_whole_picture_at_the_chosen_strength(pictures):
    def darken(batch):
        return (batch.repeat(2, axis=1).repeat(2, axis=2) * 0.9).astype(np.uint8)

    daskfacesr.restore(pictures / "wall.png", "out", model=darken, scale=2, strength=0.5)
    assert np.abs(np.asarray(Image.open("out/wall.png"), float) - 85.5).max() <= 1


def test_what_cannot_be_done_is_refused_before_any_work(pictures, small, model, monkeypatch):
    monkeypatch.setattr("daskfacesr.models.detector.Detector.find", None)
    Path("taken").mkdir()
    Path("taken/one.png").write_text("mine")
    Image.new("L", (9000, 8)).save("strip.jpg")
    refusals = [
        ((pictures, "out.png"), {}, "the output is a folder"),
        ((pictures, pictures), {}, "originals"),
        ((pictures / "one.png", pictures), {}, "originals"),
        ((pictures, "taken"), {}, "one.png"),
        ((small, "out"), {}, "not picture files"),
        ((pictures, "out"), {"scale": "big"}, "Choose auto"),
        ((pictures, "out"), {"model": model}, "only aligned faces"),
        (("strip.jpg", "out"), {"scale": 8}, "strip.jpg is 9000x8, which is too large"),
    ]
    before = sorted(Path().rglob("*"))
    for arguments, options, message in refusals:
        with pytest.raises(Refused, match=message):
            daskfacesr.restore(*arguments, **options)
        assert sorted(Path().rglob("*")) == before, message


def test_a_job_that_does_not_fit_on_its_disk_is_refused(pictures, small, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=100_000))
    before = sorted(Path().rglob("*"))
    with pytest.raises(Refused, match=r"needs about .* where 100\.0 kB are free"):
        daskfacesr.restore(pictures, "out")
    with pytest.raises(Refused, match=r"needs about 123\.1 kB"):
        daskfacesr.hallucinate(small, "out.zarr")
    assert sorted(Path().rglob("*")) == before
    assert daskfacesr.hallucinate(small[:8], "out.zarr").exit_code == 0


def test_a_dry_run_writes_nothing_and_counts_only_what_is_left_to_do(pictures, caplog):
    caplog.set_level("INFO", "daskfacesr")
    before = sorted(Path().rglob("*"))
    estimate = daskfacesr.restore(pictures, "out", dry_run=True)
    assert sorted(Path().rglob("*")) == before
    assert re.search(r"has 4 files .* 4 are still to do", caplog.text)
    assert (estimate.faces, estimate.seconds > 0) == (4, True)

    daskfacesr.restore(pictures, "out")
    (pictures / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    before = modified(Path())
    assert daskfacesr.restore(pictures, "out", dry_run=True).faces == 0
    assert re.search(r"(?s)1 are still to do.*broken\.jpg", caplog.text)
    with pytest.raises(Refused, match="scale auto"):
        daskfacesr.restore(pictures, "out", scale=2, dry_run=True)
    assert modified(Path()) == before


@pytest.mark.parametrize("kind", ["files", "array"])
def test_a_dry_run_knows_the_disk_within_a_half(kind, bank, tmp_path):
    if kind == "files":  # most of the files are small, and most of the bytes are in a few
        given = write_folder(tmp_path / "in", [*bank[:20, ::4, ::4], *bank[:4].repeat(2, axis=1)])
    else:
        given = write_array(tmp_path / "in", bank[:8])
    options = {"export": tmp_path / "out/files", "scale": 4}
    estimate = daskfacesr.hallucinate(given, tmp_path / "out/out.zarr", dry_run=True, **options)
    assert not (tmp_path / "out").exists()
    summary = daskfacesr.hallucinate(given, tmp_path / "out/out.zarr", **options)
    assert estimate.faces == pytest.approx(summary.faces, rel=0.2)
    assert 1 / 1.5 < estimate.disk_bytes / written_bytes(tmp_path / "out") < 1.5
