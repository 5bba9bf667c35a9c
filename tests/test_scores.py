"""Scores: each convention against scikit-image, and the user's own."""

import csv
import pickle
import sys
import tracemalloc
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import zarr
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cosine
from skimage.color import gray2rgb, rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import daskfacesr
from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import CONVENTIONS, Scoring
from tests.samples import write_folder

REFERENCE_PLANES = {
    "luminance": lambda rgb: np.asarray(Image.fromarray(rgb).convert("L")),
    "matlab-y": lambda rgb: rgb2ycbcr(rgb)[..., :1],
    "rgb": lambda rgb: rgb,
}


def pair(*shape, seed=0):
    """Smooth pictures, and the same with noise."""
    random = np.random.default_rng(seed)
    smooth = gaussian_filter(random.normal(128, 300, shape), 2, axes=(1, 2))
    noisy = smooth + random.normal(0, 9, shape)
    return noisy.clip(0, 255).astype(np.uint8), smooth.clip(0, 255).astype(np.uint8)


def reference(convention, border, face, truth):
    x, y = (
        np.atleast_3d(REFERENCE_PLANES[convention](gray2rgb(z) if z.ndim == 2 else z[..., :3]))[
            border : len(z) - border, border : z.shape[1] - border
        ]
        for z in (face, truth)
    )
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    return (
        peak_signal_noise_ratio(y, x, data_range=255),
        structural_similarity(y, x, data_range=255, **options),
    )


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize(
    ("shape", "border"),
    [
        ((3, 40, 37), 0),
        ((3, 40, 37, 3), 0),
        ((3, 40, 37, 3), 4),
        ((2, 11, 90, 4), 0),
        ((1, 470, 455, 3), 2),
    ],
)
def test_every_convention_gives_the_values_of_scikit_image(convention, shape, border):
    faces, truth = pair(*shape)
    scores = Scoring(convention, border)(faces, truth)
    expected = [reference(convention, border, *both) for both in zip(faces, truth, strict=True)]
    assert np.c_[scores["psnr"], scores["ssim"]] == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_grey_scores_the_same_stored_as_grey_or_as_colour(convention):
    faces, truth = pair(2, 24, 20)
    scoring = Scoring(convention)
    for name, values in scoring(gray2rgb(faces), truth).items():
        assert values == pytest.approx(scoring(faces, truth)[name], abs=1e-4)


def test_faces_too_small_for_a_score_get_nan():
    faces, truth = pair(2, 10, 30, 3)
    scores = Scoring()(faces, truth)
    assert np.isfinite(scores["psnr"]).all()
    assert np.isnan(scores["ssim"]).all()
    assert np.isnan(list(Scoring(border=5)(faces, truth).values())).all()


def test_a_large_image_is_scored_in_less_memory_than_it_fills():
    truth = np.random.default_rng(0).integers(255, size=(1, 2000, 2000, 3), dtype=np.uint8)
    faces = truth + 1
    tracemalloc.start()
    scores = Scoring("rgb")(faces, truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["psnr"] == pytest.approx(20 * np.log10(255))
    assert peak < truth.nbytes


def worst_pixel(restored, truth):
    restored -= np.minimum(restored, truth)
    return restored.max(axis=(1, 2))


def test_any_function_can_be_a_score_and_cannot_change_the_faces():
    faces, truth = pair(3, 20, 20)
    before = faces.copy()
    scoring = pickle.loads(pickle.dumps(Scoring.of(None, None, None, {"worst": worst_pixel})))
    scores = scoring(faces, truth)
    assert tuple(scores) == scoring.names == ("psnr", "ssim", "worst")
    assert (scores["worst"] == (before.astype(int) - truth).max(axis=(1, 2))).all()
    assert (faces == before).all()


@pytest.mark.parametrize("returned", [1.5, None, ["a", "b", "c"], np.zeros((3, 2))])
def test_a_score_of_the_wrong_shape_is_named(returned):
    with pytest.raises(Refused, match=r"'mine' returned .* shape \(3,\)"):
        Scoring(extra={"mine": lambda *_: returned})(*pair(3, 20, 20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convention": "yuv"}, "'yuv' is unknown. Choose luminance"),
        ({"border": -1}, "is -1"),
        ({"border": 1.5}, "is 1.5"),
        ({"extra": [worst_pixel]}, "dictionary"),
        ({"extra": {"../up": worst_pixel}}, "cannot name"),
        ({"extra": {"PSNR": worst_pixel}}, "uses the name"),
        ({"extra": {"mine": 3}}, "Give a function"),
        ({"extra": {"mae": abs, "MAE": abs}}, "uses the name"),
        ({"extra": {"mae": abs, "mae_gain": abs}}, "uses the name"),
        ({"named": "lpips"}, "'lpips' is unknown. Choose lpips-vgg"),
    ],
)
def test_bad_scoring_is_refused(options, message):
    with pytest.raises(Refused, match=message):
        Scoring.of(**options)


def test_no_column_of_any_store_or_table_can_name_a_score(unseen, bank_path, tmp_path):
    folder, out = write_folder(tmp_path / "in", unseen[:2]), tmp_path / "out"
    (boxes := tmp_path / "boxes.csv").write_text("name,x,y,width,height\n000.png,5,5,20,24")
    daskfacesr.hallucinate(folder, out / "photos.zarr", boxes=boxes)
    daskfacesr.export(out / "photos.zarr", out / "export")
    small = write_folder(tmp_path / "small", unseen[:2, ::4, ::4])
    daskfacesr.compare(folder, out / "compared", bank=bank_path, method="eigen", small=small)
    stores = out / "photos.zarr", out / "compared/eigen.zarr"
    columns = {path.name for store in stores for path in store.iterdir() if path.is_dir()}
    columns |= set(zarr.open_array(stores[1] / "images").metadata.dimension_names)
    for table in out.rglob("*.csv"):
        columns |= set(next(csv.reader(table.read_text(encoding="utf-8-sig").splitlines())))
    assert {"file", "kept", "image_height", "ssim_gain", "small_crc"} <= columns

    def is_accepted(name):
        try:
            return Scoring.of(extra={name: worst_pixel})
        except Refused:
            return False

    # If this fails, add the new column to _COLUMNS in evaluate/scores.py.
    assert " ".join(c for c in columns if is_accepted(c) or is_accepted(c.upper())) == ""


def flattening(shape, own_scaling=False, before=(), **constants):
    """An embedding whose vector is the pixels that it was given, after the nodes `before`."""
    steps = [("Identity",), *before, ("Sub", "shift"), ("Flatten",)]
    names = ["data", *(f"step{index}" for index in range(len(steps) - 1)), "vector"]
    nodes = [
        helper.make_node(kind, [given, *others], [made])
        for (kind, *others), given, made in zip(steps, names, names[1:], strict=False)
    ]
    constants["shift"] = np.float32(127.5 * own_scaling)
    graph = helper.make_graph(
        nodes,
        "embedding",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("vector", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opset = [helper.make_opsetid("", 13)]
    return helper.make_model(graph, opset_imports=opset, ir_version=8).SerializeToString()


@pytest.mark.parametrize(
    ("shape", "own_scaling"),
    [
        (["n", 3, 112, 112], False),
        ([1, 3, 112, 112], True),
        ([4, 112, 112, 3], False),
        (["n", "h", "w", 3], True),
    ],
)
def test_identity_is_the_cosine_distance_however_the_embedding_takes_its_faces(shape, own_scaling):
    faces, truth = pair(9, 112, 112, 3)
    faces[0] = truth[0]
    scoring = pickle.loads(pickle.dumps(Scoring(identity=flattening(shape, own_scaling))))
    expected = [
        cosine(a.ravel() - 127.5, b.ravel() - 127.5) for a, b in zip(faces, truth, strict=True)
    ]
    assert scoring(faces, truth)["identity"] == pytest.approx(expected, abs=1e-5)
    assert scoring(*pair(2, 30, 20))["identity"].shape == (2,)


QUANTISE = ("QuantizeLinear", "step", "zero"), ("DequantizeLinear", "step", "zero")


@pytest.mark.parametrize(
    ("levels", "before", "constants"),
    [
        (True, QUANTISE, {"step": np.float32(1), "zero": np.uint8(0)}),
        (True, QUANTISE, {"step": np.float32(1), "zero": np.int8(-128)}),
        (False, QUANTISE, {"step": np.float32(1 / 127.5), "zero": np.uint8(128)}),
        (True, [("Conv", "kernel")], {"kernel": np.eye(3, dtype=np.float32)[..., None, None]}),
    ],
    ids=["uint8", "int8", "from -1 to 1", "scaled after a convolution"],
)
def test_an_embedding_is_given_the_range_of_pixels_that_it_takes(levels, before, constants):
    faces, truth = pair(3, 112, 112, 3)
    found, expected = (
        Scoring(identity=onnx)(faces, truth)["identity"]
        for onnx in (
            flattening([1, 3, 112, 112], levels, before, **constants),
            flattening([1, 3, 112, 112]),
        )
    )
    assert found == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"<html>Not found</html>", "cannot be loaded"),
        (b"", "cannot be loaded"),
        (flattening([1, 3, 160, 160]), r"takes tensor\(float\) \[1, 3, 160, 160\]"),
        (flattening([1, 112, 112]), "takes"),
        (flattening([1, 3, 112, 112], True, [("Min", "low")], low=np.float32(-9)), "same vector"),
    ],
    ids=["page", "empty", "larger", "grey", "blind"],
)
def test_a_file_that_is_no_face_embedding_is_refused(file, message):
    with pytest.raises(Refused, match=f"(?s){message}.*112, 112"):
        Scoring(identity=file)


@pytest.fixture(scope="module")
def vgg():
    """VGG16 from the model hub."""
    from daskfacesr.evaluate.lpips import _download_vgg

    return _download_vgg()


def test_lpips_is_what_its_authors_code_gives(vgg, monkeypatch):
    """Their package needs torchvision only for VGG16's layers, which are written out here."""
    layers, inputs = [], 3
    for width, count in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(count):
            layers += [torch.nn.Conv2d(inputs, inputs := width, 3, padding=1), torch.nn.ReLU()]
        layers.append(torch.nn.MaxPool2d(2))
    trunk = torch.nn.ModuleDict({"features": torch.nn.Sequential(*layers)})
    assert not trunk.load_state_dict(load_file(vgg), strict=False).missing_keys
    monkeypatch.setitem(sys.modules, "torchvision", torchvision := MagicMock())
    torchvision.models.vgg16.return_value = trunk
    import lpips

    scoring, theirs = Scoring.of(named="lpips-vgg"), lpips.LPIPS(net="vgg", verbose=False)
    # The last is scored in two tiles.
    for shape in (2, 40, 37, 3), (1, 16, 21), (1, 18, 700, 3):
        faces, truth = pair(*shape)
        rgb = (gray2rgb(each) if each.ndim == 3 else each for each in (faces, truth))
        expected = theirs(*(torch.tensor(each).permute(0, 3, 1, 2) / 127.5 - 1 for each in rgb))
        found = scoring(faces, truth)["lpips_vgg"]
        assert found == pytest.approx(expected.detach().ravel().numpy(), rel=1e-4)
    assert np.isnan(scoring(*pair(1, 15, 40))["lpips_vgg"]).all()


def test_lpips_travels_to_workers_with_the_weights_of_a_named_file(vgg, tmp_path):
    weights = {name: at * 1.1 for name, at in load_file(vgg).items() if "features" in name}
    torch.save(weights, file := tmp_path / "vgg16.pth")
    own, usual = Scoring.of(named=[f"lpips-vgg={file}"]), Scoring.of(named="lpips-vgg")
    assert own.settings() != usual.settings()
    sent, faces = pickle.dumps(own), pair(1, 20, 20)
    file.write_text("<html>Not found</html>")
    assert pickle.loads(sent)(*faces)["lpips_vgg"] == own(*faces)["lpips_vgg"]
    with pytest.raises(Refused, match="cannot be read as VGG16"):
        Scoring.of(named=f"lpips-vgg={file}")
