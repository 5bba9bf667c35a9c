"""The ready model through a job: images of any sizes in, each at its own size out."""

import numpy as np
import pytest
import xarray
import zarr
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from tests.samples import farthest, read, tinted, write_folder


@pytest.fixture
def images(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    color = tinted(small)
    see_through = np.dstack([color[3], np.full(small.shape[1:], 255, np.uint8)])
    see_through[:5, :, 3] = 0
    images = [small[0], color[1, :9], np.vstack(color[:2]), see_through, small[4, :1, :1]]
    write_folder(tmp_path / "in", images)
    return images


def test_each_image_comes_out_at_the_scale_times_its_own_size(images, tmp_path, client):
    (tmp_path / "in/broken.png").touch()
    assert (
        daskfacesr.hallucinate("in", "out.zarr", export="png", chunk_size=4, client=client).failed
        == 1
    )
    model, result = daskfacesr.load_model(), daskfacesr.open("out.zarr")
    for row, image in enumerate(images):
        assert farthest(result.images[row], model(image[None])[0]) <= 1
        assert (np.asarray(Image.open(f"png/{row:03}.png")) == result.images[row]).all()
    assert result.images[3][:12, :, 3].max() == 0
    assert result.images[5].size == 0


def test_plain_zarr_reads_faces_of_many_sizes_as_the_docs_say(images):
    daskfacesr.hallucinate("in", "out.zarr", scale=2, chunk_size=3)
    group = zarr.open_group("out.zarr", mode="r")
    for row, image in enumerate(daskfacesr.open("out.zarr").images):
        shape = [group[f"image_{side}"][row] for side in ("height", "width", "channels")]
        pixels = np.frombuffer(group["pixels"][row : row + 1][0], np.uint8).reshape(shape)
        assert (pixels == np.atleast_3d(image)).all()
        assert shape[0] == 2 * len(images[row])
    assert xarray.open_zarr("out.zarr").load().sizes["face"] == 5


def test_faces_of_one_size_stay_one_array(images, small, tmp_path):
    daskfacesr.hallucinate(write_folder(tmp_path / "equal", [small[0], tinted(small)[1]]), "a.zarr")
    assert read("a.zarr").shape == (2, 56, 44, 3)
    daskfacesr.hallucinate("in", "b.zarr", size="20x24")
    assert read("b.zarr").shape == (5, 24, 20, 3)


def test_large_images_of_any_sizes_are_scored(images, unseen, tmp_path):
    folder = write_folder(
        tmp_path / "large", [unseen[0], tinted(unseen)[1, :50, :41], unseen[2, :3]]
    )
    summary = daskfacesr.hallucinate(folder, "out.zarr", simulate=True, degradation="bicubic")
    assert summary.means["psnr"] > summary.means["psnr_bicubic"]
    assert [image.shape for image in daskfacesr.open("out.zarr").images][:2] == [
        (56, 44),
        (48, 40, 3),
    ]
    assert summary.failed == 1


def test_an_image_past_the_limit_fails_alone_and_points_to_detect(images):
    Image.new("L", (5000, 4000)).save("in/huge.png")
    assert daskfacesr.hallucinate("in", "out.zarr").failed == 1
    assert "--detect" in read("out.zarr", "status")[-1]


def test_the_ready_model_adapts_to_images_of_any_sizes(images, bank, tmp_path):
    large = [np.kron(face, np.ones((2, 2), np.uint8))[row:] for row, face in enumerate(bank[::10])]
    folder = write_folder(tmp_path / "large", large)
    daskfacesr.fit(folder, "m.zarr", method="portrait", parameters={"steps": 1, "batch": 1})
    assert daskfacesr.hallucinate("in", "out.zarr", model="m.zarr").exit_code == 0
    assert not list(tmp_path.glob("m.zarr/receipts/checkpoint*"))
    with pytest.raises(Refused, match="also in the bank"):
        daskfacesr.hallucinate(folder, "scored.zarr", model="m.zarr", simulate=True)
