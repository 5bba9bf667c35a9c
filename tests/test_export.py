import csv
import io
import json
import shutil
import unicodedata
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from daskfacesr.io.manifest import file_names
from daskfacesr.sinks import shards
from tests.samples import modified, read, tinted, write_folder
from tests.test_image_files import saved

TABLES = "metrics.csv", "metadata.jsonl", ".daskfacesr-export"


@pytest.fixture
def store(unseen, tmp_path):
    names = ["=1+1.png", "a/x.bmp", "a/x.png", "顔,1.png"]
    folder = write_folder(tmp_path / "in", [*unseen[:3], tinted(unseen)[3]], names)
    (folder / "broken.png").touch()
    daskfacesr.ingest(folder, tmp_path / "faces.zarr")
    return tmp_path / "faces.zarr"


def rows_of(folder):
    return list(csv.DictReader(io.StringIO((folder / "metrics.csv").read_text(encoding="utf-8"))))


@pytest.mark.parametrize(
    ("format", "suffix", "error"), [("png", ".png", 0), ("webp", ".webp", 0), ("jpeg", ".jpg", 2)]
)
def test_faces_come_back_in_their_folder_tree(store, tmp_path, format, suffix, error):
    out = tmp_path / "out"
    assert daskfacesr.export(store, out, format=format).exit_code == 3
    rows = rows_of(out)
    assert [row["name"] for row in rows] == [
        "'=1+1.png",
        "a/x.bmp",
        "a/x.png",
        "broken.png",
        "顔,1.png",
    ]
    files = [row["file"].lstrip("'") for row in rows]
    assert set(modified(out)) == {*filter(None, files), *TABLES}
    assert (len(set(files)), files[3], files[4]) == (5, "", f"顔,1{suffix}")
    for file, face in zip(files, read(store), strict=True):
        if file:
            assert (
                np.abs(np.asarray(Image.open(out / file).convert("RGB"), int) - face).mean()
                <= error
            )


def test_grey_stays_grey_and_a_png_keeps_its_name(store, unseen, tmp_path):
    daskfacesr.export(store, tmp_path / "out")
    assert np.array_equal(Image.open(tmp_path / "out/a/x.png"), unseen[2])


def test_metrics_hold_the_stores_scores(unseen, model_path, tmp_path):
    result = tmp_path / "r.zarr"
    daskfacesr.hallucinate(
        write_folder(tmp_path / "in", unseen[:5]),
        result,
        model=model_path,
        simulate=True,
    )
    daskfacesr.export(result, tmp_path / "out")
    for name in "psnr", "ssim", "consistency":
        assert [float(row[name]) for row in rows_of(tmp_path / "out")] == pytest.approx(
            read(result, name), abs=1e-6
        )


def test_each_file_has_a_line_of_its_columns_for_hugging_face(store, tmp_path):
    daskfacesr.export(store, out := tmp_path / "out")
    lines = [json.loads(line) for line in (out / "metadata.jsonl").read_bytes().splitlines()]
    assert {line["file_name"] for line in lines} == modified(out).keys() - TABLES
    assert {"file_name": "a/x.bmp.png", "name": "a/x.bmp", "subject": "a", "status": "ok"} in lines


@pytest.mark.parametrize("name", ["a/x.png", "metrics.csv"])
def test_a_file_in_the_way_stops_the_export_before_it_writes(store, tmp_path, name):
    out = tmp_path / "out"
    (out / "a").mkdir(parents=True)
    (out / name).write_text("mine")
    with pytest.raises(Refused, match="never replaced"):
        daskfacesr.export(store, out, overwrite=True)
    assert list(modified(out)) == [name]


@pytest.mark.parametrize("change", ["format", "overwrite", "shards", "lost record"])
def test_the_record_is_the_folders_so_a_pruned_person_always_goes(store, tmp_path, change):
    daskfacesr.export(store, out := tmp_path / "out")
    options = {"format": {"format": "jpeg"}, "shards": {"shards": True}}.get(change, {})
    if change == "lost record":
        (out / ".daskfacesr-export").unlink()
        daskfacesr.export(store, out)
    (tmp_path / "in/顔,1.png").unlink()
    daskfacesr.ingest(tmp_path / "in", store, prune=True, overwrite=change == "overwrite")
    daskfacesr.export(store, out, overwrite=change in ("overwrite", "shards"), **options)
    named = {row["file"].lstrip("'") for row in rows_of(out)} - {""}
    assert modified(out).keys() - TABLES == named
    assert not any("顔" in name for name in named)


def test_another_stores_export_is_replaced_only_when_asked(store, unseen, tmp_path):
    daskfacesr.export(store, out := tmp_path / "out")
    shutil.rmtree(store)
    write_folder(tmp_path / "in", unseen[5:6], ["new.png"])
    daskfacesr.ingest(tmp_path / "in", store)
    assert daskfacesr.export(store, out).faces_computed == 1  # the others are as they should be

    before = modified(out)
    daskfacesr.ingest(write_folder(tmp_path / "other", unseen[:1]), tmp_path / "other.zarr")
    with pytest.raises(Refused, match=r"from another store.*overwrite=True"):
        daskfacesr.export(tmp_path / "other.zarr", out)
    assert modified(out) == before
    daskfacesr.export(tmp_path / "other.zarr", out, overwrite=True)
    assert sorted(file.name for file in out.iterdir()) == sorted(["000.png", *TABLES])


def test_webdataset_reads_the_shards_and_they_grow_and_prune(unseen, tmp_path, monkeypatch):
    import webdataset  # here, since it imports PyTorch

    monkeypatch.setattr(shards, "SHARD_BYTES", 3 * (unseen[0].size + 4096))
    source, store, out = tmp_path / "in", tmp_path / "faces.zarr", tmp_path / "out"

    def export(**options):
        daskfacesr.ingest(source, store, **options)
        summary = daskfacesr.export(store, out, shards=True)
        tars, faces = sorted(map(str, out.glob("*.tar"))), {}
        for sample in webdataset.WebDataset(tars, shardshuffle=False).decode("l8"):
            faces[sample["json"]["name"]] = sample["png"]
        assert faces.keys() == {file.name for file in source.iterdir()}
        assert all(np.array_equal(Image.open(source / name), faces[name]) for name in faces)
        assert {str(out / row["file"]) for row in rows_of(out)} == set(tars)
        return len(tars), summary.faces_computed

    write_folder(source, unseen[:7], [f"v1.{row}.png" for row in range(7)])
    assert export() == (3, 7)
    write_folder(source, unseen[7:8], ["a.png"])
    assert export() == (3, 2)
    for row in 4, 5:
        (source / f"v1.{row}.png").unlink()
    assert export(prune=True) == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"photos": True, "shards": True}, "of photos and shards"),
        ({"sink": "zip"}, "Choose one of folder"),
        ({"format": "same"}, "Unknown format"),
        ({"metadata": "gps"}, "Choose safe, all, none"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(Refused, match=message):
        daskfacesr.export("out.zarr", "out", **options)


def test_exporting_again_writes_only_what_is_missing(store, tmp_path):
    out = tmp_path / "out"
    daskfacesr.export(store, out)
    before = modified(out)
    (out / "a/x.png").unlink()
    daskfacesr.export(store, out)
    assert [
        name for name, time in modified(out).items() if before[name] != time and name[0] != "."
    ] == ["a/x.png"]


def test_names_and_links_cannot_lead_outside_the_folder(unseen, tmp_path):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        for name in "../up.png", f"{tmp_path}/absolute.png", "linked/x.png":
            archive.writestr(name, saved(unseen[0], "png"))
    daskfacesr.ingest(tmp_path / "odd.zip", tmp_path / "f.zarr")
    before = modified(tmp_path)
    daskfacesr.export(tmp_path / "f.zarr", tmp_path / "out")
    assert [name[:4] for name in modified(tmp_path).keys() - before.keys()] == ["out/"] * 6

    (tmp_path / "other").mkdir()
    (tmp_path / "other/linked").symlink_to(tmp_path)
    with pytest.raises(Refused, match="link that leaves"):
        daskfacesr.export(tmp_path / "f.zarr", tmp_path / "other")


pieces = st.sampled_from(
    ["a", "A", "é", "e\u0301", "/", "..", ".png", ".JPG", "~1", "\\", "x" * 200, "metrics.csv"]
)


@given(st.lists(st.lists(pieces, min_size=1, max_size=4).map("".join), unique=True, max_size=40))
def test_no_two_names_share_a_file_and_none_is_anothers_folder(names):
    files = [
        PurePosixPath(unicodedata.normalize("NFC", f).lower()) for f in file_names(names, ".png")
    ]
    assert len(set(files)) == len(names)
    assert not {*files, PurePosixPath("metrics.csv")} & {
        parent for file in files for parent in file.parents
    }
    assert not any(file.is_absolute() or ".." in file.parts for file in files)
    assert all(len(part.encode()) <= 255 for file in files for part in file.parts)
