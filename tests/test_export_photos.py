"""What `export --photos` writes: the whole picture, what describes it, and no more."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import daskfacesr
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.boxes import window
from tests.samples import farthest, write_folder
from tests.scenes import files_in, scene, write_boxes

PHOTO, BOXES = scene(Size(48, 80), (10, 12, 18))
DATE = 1_078_185_600


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()


def restore(**options):
    boxes = write_boxes(Path("boxes.csv"), dict.fromkeys(os.listdir("photos"), BOXES))
    return daskfacesr.hallucinate("photos", "out.zarr", boxes=boxes, **options)


def export(**options):
    return daskfacesr.export("out.zarr", "whole", photos=True, **options)


def metrics():
    with open("whole/metrics.csv") as table:
        return {row["photo"]: (row["status"], row["file"]) for row in csv.DictReader(table)}


def test_metrics_name_a_file_only_if_it_was_written():
    write_folder(Path("photos"), [PHOTO] * 3, ["a.png", "changed.png", "gone.png"])
    restore()
    write_folder(Path("photos"), [PHOTO[::-1]], ["changed.png"])
    Path("photos/gone.png").unlink()
    assert export().failed == 2
    found = metrics()
    assert found.pop("a.png") == ("ok", "a.png")
    assert [(status[:9], file) for status, file in found.values()] == [
        ("it has ch", ""),
        ("it is no ", ""),
    ]


def test_a_photo_that_cannot_be_made_again_keeps_its_earlier_file():
    write_folder(Path("photos"), [PHOTO] * 2, ["a.png", "gone.png"])
    restore(export="whole", photos=True)
    Path("photos/gone.png").unlink()
    with pytest.raises(daskfacesr.Refused, match="another kind of export"):
        daskfacesr.export("out.zarr", "whole")
    assert export(format="jpeg").failed == 1
    assert files_in(Path("whole")).keys() == {"a.jpg", "gone.png", "metrics.csv"}
    restore(export="whole", photos=True, format="jpeg", prune=True)
    assert files_in(Path("whole")).keys() == {"a.jpg", "metrics.csv"}


def test_location_is_left_out_unless_asked_for_and_the_date_is_kept(caplog):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "A. Photographer"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    for name in "photos/a.jpg", "photos/b.jpg":
        Image.fromarray(PHOTO).save(name, exif=exif)
        os.utime(name, (DATE, DATE))
    restore()

    def kept(**options):
        export(format="jpeg", **options)
        tags = Image.open("whole/a.jpg").getexif()
        has_date = Path("whole/a.jpg").stat().st_mtime == DATE
        return ExifTags.Base.Artist in tags, bool(tags.get_ifd(ExifTags.IFD.GPSInfo)), has_date

    with caplog.at_level("INFO", "daskfacesr"):
        assert kept() == (True, False, True)
        assert kept(metadata="all") == (True, True, True)
        assert kept(metadata="none") == (False, False, False)
    assert caplog.text.count("--metadata all") == 1


def test_the_same_format_keeps_each_name_or_chooses_by_what_was_lost():
    for name in "a.JPEG", "b.png", "c.bmp", "d.webp", "b.tif":
        Image.fromarray(PHOTO).save(f"photos/{name}")
    Image.fromarray(PHOTO).save("photos/e.webp", lossless=True)
    restore(scale=2)
    export(format="same")
    found = {name: Image.open(f"whole/{file}").format for name, (_, file) in metrics().items()}
    assert [name for name, format in found.items() if format == "JPEG"] == ["a.JPEG", "d.webp"]
    names = ["a.JPEG", "b.png", "b.tif.png", "c.png", "d.jpg", "e.png"]
    assert [file for _, file in metrics().values()] == names


@pytest.mark.parametrize("strength", [1, 0.5])
def test_the_background_goes_through_the_model_too(strength):
    grain = np.random.default_rng(0).normal(0, 6, PHOTO.shape)
    write_folder(Path("photos"), [photo := (PHOTO + grain).clip(0, 255).astype(np.uint8)])
    restore(strength=strength)
    export()
    model, whole = (
        daskfacesr.load_model().with_options(strength),
        np.array(Image.open("whole/000.png")),
    )
    away = np.ones(whole.shape[:2], bool)
    away[window(BOXES[0], Size(48, 80)).enlarged(4).slices] = False
    assert farthest(whole[away], model(photo[None])[0][away]) == 0
    assert farthest(whole[away], model.plain(photo[None])[0][away]) > 3
