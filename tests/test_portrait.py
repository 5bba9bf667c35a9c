import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from benchmarks.reductions import REDUCTIONS, bicubic, gains, pillow_bicubic, sharpened
from daskfacesr.api.demo import orl_files
from daskfacesr.errors import Refused
from daskfacesr.methods.network import running, trainer
from daskfacesr.methods.network.export import read_weights, to_onnx
from daskfacesr.methods.network.modules import Enlarger, tensor
from daskfacesr.methods.network.running import PORTRAIT_REACH
from daskfacesr.methods.portrait import as_picture, read_ready
from daskfacesr.models.model import Recipe
from daskfacesr.models.ready import adapt, ready_model
from recipes.modules import Repairer
from tests.samples import farthest

each_scale = pytest.mark.parametrize("scale", [2, 3, 4, 8])


@pytest.fixture(scope="module")
def faces():
    """Faces that the ready models were not trained on: eight grey ones, and one in colour."""
    head = Image.fromarray(data.astronaut()[40:200, 160:288])
    return [*(Image.open(file) for file in orl_files()["test"][::6]), head]


def gain(truths, reduce, scale):
    return gains(ready_model(scale), truths, reduce, scale).mean()


def test_the_ready_weights_take_under_6_mb_together():
    sizes = [file.stat().st_size for file in Path(running.__file__).parent.glob("*.onnx")]
    assert 0 < sum(sizes) < 6_000_000


@each_scale
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_ready_model_beats_bicubic_under_each_reduction(faces, reduction, scale):
    assert gain(faces, REDUCTIONS[reduction], scale) > 0.4


@each_scale
def test_dark_sharpened_turned_and_faceless_images_gain_too(faces, scale):
    dark = [face.point(lambda level: level // 4) for face in faces]
    turned = [face.transpose(Image.Transpose.ROTATE_90) for face in faces]
    scenes = [Image.fromarray(each()).reduce(2) for each in (data.coffee, data.camera, data.text)]
    assert min(gain(truths, bicubic, scale) for truths in (dark, turned, scenes)) > 0.3
    assert gain(faces, sharpened, scale) > 0.3


@pytest.mark.parametrize("scale", [1, 2, 3, 4, 8])
@given(st.integers(1, 40), st.integers(1, 40), st.tuples(*[st.integers(0, 255)] * 3))
def test_flat_input_of_any_size_stays_flat(scale, height, width, colour):
    restored = ready_model(scale)(np.full((1, height, width, 3), colour, np.uint8))
    assert restored.shape == (1, scale * height, scale * width, 3)
    assert (restored == colour).all()


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_a_mole_keeps_at_least_the_contrast_that_bicubic_leaves_it(faces, scale):
    contrasts = []
    for offset, face in enumerate(faces[:-1]):
        spot = np.s_[64 + offset % 4 :, 22 + offset // 2 :]
        pair = np.stack([face, face])
        pair[1][spot][:4, :4] //= 2
        small = np.stack([bicubic(Image.fromarray(large), scale) for large in pair])
        for without, marked in ready_model(scale)(small), pillow_bicubic(small, scale):
            contrasts.append((without.astype(int) - marked)[spot][:4, :4].mean())
    assert (np.array(contrasts[::2]) >= contrasts[1::2]).all()


def test_an_image_gets_the_same_pixels_alone_as_in_a_batch(small):
    alone = np.concatenate([ready_model(4)(face[None]) for face in small])
    assert (alone == ready_model(4)(small)).all()


def test_tiles_leave_no_seams(monkeypatch):
    scene, sides = data.coffee()[None, :343:2, :362:2], []
    whole = running.make_runner(read_ready("x4"))

    def watched(tile):
        sides.extend(tile.shape[1:3])
        return whole(tile)

    monkeypatch.setattr(running, "TILE", 60)
    monkeypatch.setattr(running, "make_runner", lambda *options: watched)
    monkeypatch.setattr(running, "_POOLED_PIXELS", 20_000)  # the whole is past it, and no tile is
    assert farthest(running.make_tiled_runner(read_ready("x4"), "cpu", 4)(scene), whole(scene)) == 0
    assert max(sides) == 60 + 2 * PORTRAIT_REACH


def read_back(network, name):
    network.load_state_dict(read_weights(read_ready(name).tobytes()))
    return network.eval().requires_grad_(False)


def test_no_pixel_depends_on_input_beyond_the_stated_reach():
    small = tensor(data.coffee()[None, :4, :128].transpose(0, 3, 1, 2)).requires_grad_()
    pixels = read_back(Enlarger(4), "x4")(small)
    for column in range(60, 64):
        (slopes,) = torch.autograd.grad(pixels[..., column].sum(), small, retain_graph=True)
        reached = slopes.abs().sum((0, 1, 2)).nonzero() - column
        assert 24 < reached.abs().max() <= PORTRAIT_REACH


@pytest.mark.parametrize(("name", "make"), [("x3", partial(Enlarger, 3)), ("repairer", Repairer)])
def test_the_graph_is_within_a_grey_level_of_pytorch_at_any_size(name, make):
    network, cell = read_back(make(), name), 4 if name == "repairer" else 1
    run = running.make_runner(to_onnx(network, np.zeros((1, 16, 16, 3), np.uint8)))
    for height, width in cell * np.random.default_rng(0).integers(1, 24, (6, 2)):
        images = np.stack([data.coffee()[top : top + height, 200:][:, :width] for top in (0, 99)])
        expected = network.pixels(tensor(images.transpose(0, 3, 1, 2))).numpy()
        assert farthest(run(images), expected) <= 1


def test_the_weights_read_back_from_8_bits_restore_as_the_ready_enlarger_does(faces):
    exact = to_onnx(read_back(Enlarger(4), "x4"), np.zeros((1, 16, 16, 3), np.uint8))
    both = [gains(running.make_runner(x), faces, bicubic).mean() for x in (exact, read_ready("x4"))]
    assert abs(both[0] - both[1]) < 0.1


def test_pictures_are_reduced_to_share_a_fixed_memory():
    picture = as_picture(np.zeros((3000, 1500), np.uint8), among=2048)
    assert (picture.mode, picture.size) == ("RGB", (256, 512))


@pytest.fixture(scope="module")
def archive(bank):
    """Images of three sizes, two to a person."""
    images = [face[row % 3 * 4 :] for row, face in enumerate(bank[:40])]
    return images, [f"person {row // 2}" for row in range(len(images))]


@pytest.fixture(autouse=True)
def _judge_fits_on_few_examples(monkeypatch):
    monkeypatch.setattr("daskfacesr.models.ready._TRIALS", 12)
    monkeypatch.setattr("daskfacesr.methods.network.enlarger_training._EXPORT_CROPS", 16)


def quick(scale=4, degradation="subsample", **parameters):
    return Recipe.of("portrait", {"steps": 3, "batch": 1} | parameters, scale, degradation)


def read_gains(report):
    """Return the gains over bicubic and over the ready model that a fit reports."""
    return [float(gain) for gain in re.findall(r"(\S+) dB over", report)]


def test_adapting_gains_on_people_that_it_never_trained_on(archive, unseen, monkeypatch):
    recipe, trained_on = quick(steps=20), []
    fit = type(recipe.method).fit_pictures

    def watched(method, pictures, *others):
        trained_on.extend(picture.convert("L").tobytes() for picture in pictures)
        return fit(method, pictures, *others)

    monkeypatch.setattr(type(recipe.method), "fit_pictures", watched)
    model, report = adapt(recipe, *archive)
    held_out = [
        who for image, who in zip(*archive, strict=True) if image.tobytes() not in trained_on
    ]
    assert (len(held_out), len(set(held_out))) == (4, 2)
    assert report.startswith("On 4 images of 2 held-out people")
    assert report.endswith("over the ready model.")
    assert len(set(trained_on)) == 36
    assert min(read_gains(report)) > 0.3

    def error(restorer):
        return np.square(restorer(recipe.degradation(unseen)) - unseen.astype(float)).mean()

    assert error(model) < 0.9 * error(ready_model(4))


def test_a_fit_that_does_harm_hands_back_the_model_that_it_started_from(archive):
    model, report = adapt(quick(degradation="mixed", rate=0.2), *archive)
    assert read_gains(report)[1] == 0
    assert model.digest == ready_model(4).digest
    assert "starting weights were kept" in report


def test_a_fit_at_another_scale_can_start_from_x4_and_resumes(archive, tmp_path, monkeypatch):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    recipe, steps = quick(3, "bicubic", rate=1e-4, start="x4"), []
    run = partial(adapt, recipe, *archive, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    model, report = run(progress=lambda done, total: steps.append(done))
    assert steps == [3]
    assert read_gains(report)[0] > 0.3
    assert model(np.zeros((1, 5, 7), np.uint8)).shape == (1, 15, 21)


def test_too_few_people_or_too_small_images_are_refused(archive):
    images, people = archive
    with pytest.raises(Refused, match=r"4 people or more.* they show 3\."):
        adapt(quick(), images[:6], people[:6])
    with pytest.raises(Refused, match=r"at least 64x64 pixels.* 0 of the 40 images"):
        adapt(quick(8), images, people)
    with pytest.raises(Refused, match=r"the scale is 1\. Choose 2, 3, 4 or 8"):
        adapt(quick(1), images, people)
