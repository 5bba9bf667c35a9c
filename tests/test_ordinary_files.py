"""What an ordinary archive holds, from the command line to the exported files."""

import gzip
import tarfile
import time

import numpy as np
import pytest
from PIL import Image

import daskfacesr
from tests.image_samples import DNG, PREVIEW, heic, jxl, saved, tar, tiff, write
from tests.samples import read, tinted


@pytest.fixture
def face(unseen):
    return tinted(unseen)[0]


def test_ingest_gives_each_photo_its_face_or_a_reason(face, processes, tmp_path):
    whole, jpeg, deep = saved(face, "png"), saved(face, "jpeg"), face.astype(np.uint16)
    others = [Image.fromarray(face[::-1])]
    good = {
        "a.avif": saved(face, "avif", quality=95, speed=10),
        "b.hif": heic(face),
        "c.jxl": jxl(face),
        "d.jp2": saved(face, "jpeg2000"),
        "float.tif": tiff(face.astype("f4") / 255),
        "narrow.tif": tiff(deep),
        "shot.dng": tiff((PREVIEW, DNG | {"subifds": 1}), face),
        "stack.tif": saved(face, "tiff", save_all=True, append_images=others),
        "unfinished-export/x.png.partial": whole,
    }
    bad = {
        "half.jpg": jpeg[:900].ljust(len(jpeg), b"\0"),
        "sensor.dng": tiff(deep[..., 0], photometric="cfa"),
        "twelve.tif": tiff(deep * 16),
    }
    shards = {"0.tar": tar({"0.png": whole, "0.json": b"{}"}), "1.tar": tar({"0.png": whole})[:700]}
    write(tmp_path / "in", good | bad | shards | {"#recycle/old.png": whole})

    said = processes.job("ingest", "in", "out.zarr").ends_with(3, "Cannot read 1.tar")
    assert "Only the first frame was read of 1 file with several, such as stack.tif" in said
    names, ok = read(tmp_path / "out.zarr", "name"), read(tmp_path / "out.zarr", "status") == "ok"
    assert ({*names[ok]}, {*names[~ok]}) == ({*good, "0.tar/0.png"}, {*bad})
    assert np.abs(read(tmp_path / "out.zarr")[ok].astype(int) - face).mean(axis=(1, 2, 3)).max() < 2


def test_a_shard_that_cannot_be_read_is_named_and_keeps_its_rows(face, tmp_path):
    shard = tar({"0.png": saved(face, "png"), "1.png": saved(face, "png")})
    folder, out = write(tmp_path / "in", {"0.tar": shard, "1.tar": shard}), tmp_path / "out.zarr"
    assert daskfacesr.ingest(folder / "*.tar", out).exit_code == 0
    assert len(set(read(out, "subject"))) == 4
    write(folder, {"1.tar": shard[:700]})
    assert daskfacesr.ingest(folder / "*.tar", out, prune=True).exit_code == 3
    assert read(out, "status").tolist() == ["ok"] * 4


def test_workers_list_the_shards_and_the_driver_takes_those_they_cannot(
    face, tmp_path, client, monkeypatch
):
    shard = tar({"0.png": saved(face, "png")})
    shards = {"0.tar": shard, "1.tar": shard, "2.tar": gzip.compress(shard), "3.tar": shard[:700]}
    opened, open_tar = [], tarfile.open
    monkeypatch.setattr(tarfile, "open", lambda **given: opened.append(1) or open_tar(**given))
    folder, out = write(tmp_path / "in", shards), tmp_path / "out.zarr"
    summary = daskfacesr.ingest(folder, out, client=client)
    assert (summary.faces, summary.failed, summary.unreadable, len(opened)) == (3, 0, 1, 2)


def test_shards_that_are_only_slow_to_list_are_waited_for(face, tmp_path, monkeypatch, caplog):
    shard = tar({f"{number}.png": saved(face, "png") for number in range(30)})
    folder, step = write(tmp_path / "in", {"0.tar": shard, "1.tar": shard}), tarfile.TarFile.next
    monkeypatch.setattr(tarfile.TarFile, "next", lambda tar: time.sleep(0.08) or step(tar))
    assert daskfacesr.ingest(folder, tmp_path / "out.zarr", patience=1).faces == 60
    assert "Trying it again" not in caplog.text


def test_a_rerun_reads_only_the_shard_that_is_new(face, tmp_path, monkeypatch):
    shard = tar({"0.png": saved(face, "png")})
    folder, out = write(tmp_path / "in", {"0.tar": shard}), tmp_path / "out.zarr"
    daskfacesr.ingest(folder, out)
    write(folder, {"1.tar": shard})
    opened, real = [], open

    def watched(path, mode):
        opened.append(path)
        return real(path, mode)

    monkeypatch.setattr("daskfacesr.io.location.open", watched, raising=False)
    daskfacesr.ingest(folder, out)
    assert {path for path in opened if path.endswith(".tar")} == {str(folder / "1.tar")}
    assert (read(out) == [face, face]).all()


def test_two_landmark_rows_for_one_photo_give_two_faces(unseen, tmp_path):
    write(tmp_path / "in", {"pair.png": saved(np.hstack(unseen[:2]), "png")})
    header = "name,left_eye_x,left_eye_y,right_eye_x,right_eye_y"
    (tmp_path / "marks.csv").write_text(
        f"{header}\npair.png,13.2,20.08,30.8,20.08\npair.png,57.2,20.08,74.8,20.08"
    )
    out = tmp_path / "out.zarr"
    daskfacesr.ingest(tmp_path / "in", out, landmarks=tmp_path / "marks.csv", size="44x56")
    assert np.abs(read(out).astype(int) - unseen[:2]).max() <= 1


def test_one_image_is_a_valid_input(small, model, model_path, tmp_path):
    write(tmp_path, {"one.png": saved(small[0], "png"), "other.png": saved(small[1], "png")})
    daskfacesr.hallucinate(tmp_path / "one.png", tmp_path / "out.zarr", model=model_path)
    assert read(tmp_path / "out.zarr", "name").tolist() == ["one.png"]
    assert np.abs(read(tmp_path / "out.zarr").astype(int) - model(small[:1])).max() <= 1


def test_the_ready_model_keeps_sizes_transparency_and_flatness(face, tmp_path):
    alpha = np.zeros(face.shape[:2], np.uint8)
    alpha[:, 22:] = 255
    pictures = {
        "flat.png": np.full((30, 25), 128, np.uint8),
        "la.png": np.dstack([face[..., 0], alpha]),
        "narrow.png": face[:14, :12],
        "rgba.png": np.dstack([face, alpha]),
    }
    folder = write(tmp_path / "in", {name: saved(p, "png") for name, p in pictures.items()})
    for _ in range(2):  # the export lies inside its source, and must not be read back in
        summary = daskfacesr.hallucinate(folder, tmp_path / "out.zarr", export=folder / "large")
        assert (summary.faces, summary.exit_code) == (4, 0)
    large = {name: np.asarray(Image.open(folder / "large" / name)) for name in pictures}
    for name, picture in pictures.items():
        assert large[name].shape == (4 * len(picture), 4 * picture.shape[1], *picture.shape[2:])
    assert np.abs(large["flat.png"].astype(int) - 128).max() <= 1
    for name in "la.png", "rgba.png":
        assert (large[name][:, :80, -1] == 0).all()
        assert (large[name][:, 96:, -1] == 255).all()
