"""What a model takes and returns, and how a method is declared."""

import doctest
import pickle
import re
import threading
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from daskfacesr.errors import Refused
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging import degrade, resample
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.boxes import turn_boxes, turn_points
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods import method
from daskfacesr.methods.method import Hints, Method, Pairs, parameter
from daskfacesr.methods.residue import Residue
from daskfacesr.models import model as models
from daskfacesr.models.model import Model, Recipe
from tests.samples import farthest, tinted


@dataclass(frozen=True)
class Warm(Method):
    """Blocks of pixels, made redder."""

    name = "warm"
    color = any_size = True

    red: int = parameter(9, "levels added", 0, 20)
    share: float = parameter(0.5, "unused", 0, 1)
    on: bool = parameter(True, "unused")
    shape: str = parameter("round", "unused", choices=("round", "square"))

    def fit(self, pairs):
        return {"tint": np.array([self.red, 0, 0], np.uint8)}

    def bind(self, arrays):
        lock = threading.Lock()  # like an engine's session, it cannot be pickled

        def restore(faces):
            with lock:
                return faces.repeat(4, axis=1).repeat(4, axis=2) + arrays["tint"]

        return restore


@pytest.fixture
def warm(bank):
    return Model.fit(Warm(), Pairs(tinted(bank[:2]), Degradation("box", 4)))


def test_parameters_of_every_plain_type_are_read_from_text():
    given = {"red": "1e1", "share": "1", "on": "no", "shape": "square"}
    assert Recipe.of(Warm(), given).method == Warm(10, 1.0, False, "square")
    assert Recipe.of(Warm(red=3), {"on": False}).method == Warm(red=3, on=False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"red": 2.5}, "whole number"),
        ({"red": True}, "whole number"),
        ({"red": 21}, "from 0 to 20"),
        ({"share": "nan"}, "Give a number"),
        ({"on": "maybe"}, "true or false"),
        ({"shape": "oval"}, "Choose round, square"),
        ({"blue": 1}, "It takes red, share, on, shape"),
    ],
)
def test_a_wrong_parameter_is_refused_with_a_way_out(given, message):
    with pytest.raises(Refused, match=message):
        Recipe.of(Warm(), given)


@pytest.mark.parametrize("given", [{"scale": 4.0}, {"scale": "4"}, {"seed": 1.5}, {"seed": "a"}])
def test_a_scale_or_seed_that_is_no_whole_number_is_refused(given):
    with pytest.raises(Refused, match=f"The {next(iter(given))} is"):
        Recipe.of(**given)


def test_stored_settings_outlive_new_parameters_and_keep_their_revisions():
    now = Recipe.of(parameters={"rank": 4})
    assert Recipe.from_settings(now.settings()) == now
    stored = {"method": "residue", "parameters": {"rank": 4}, "scale": 4, "degradation": "mixed"}
    early = Recipe.from_settings(stored | {"seed": 0})
    assert early.method == now.method
    assert early.settings() == now.settings() | {"revision": 1, "degradation_revision": 1}
    with pytest.raises(Refused, match="revision 99 of residue"):
        Recipe.from_settings(now.settings() | {"revision": 99})


def test_a_model_that_has_been_used_can_still_be_pickled(warm, small):
    before = warm(small)
    assert (pickle.loads(pickle.dumps(warm))(small) == before).all()


def test_a_colour_method_restores_rgb_and_leaves_grey_grey(warm, small):
    colored, grey = tinted(small[:1]), np.stack([small[1:2] // 2] * 3, axis=-1)
    images, columns = warm.restore(np.concatenate([colored, grey]))
    assert (images[0, ::4, ::4] == colored[0] + [9, 0, 0]).all()
    assert (images[1] == warm(grey[..., 0])[0, ..., None]).all()
    plain = warm.plain(np.concatenate([colored, grey])).astype(float)
    assert np.allclose(columns["change"], np.sqrt(((images - plain) ** 2).mean(axis=(1, 2, 3))))


@pytest.mark.parametrize("band_pixels", [1 << 21, 500])
def test_strength_blends_any_model_with_plain_enlargement(
    model, warm, small, band_pixels, monkeypatch
):
    monkeypatch.setattr(resample, "_BAND_PIXELS", band_pixels)
    faces = tinted(small[:3]) // 2
    for fitted in model, warm:
        full, plain = fitted(faces), fitted.plain(faces)
        assert farthest(fitted.with_options(strength=0)(faces), plain) <= 1
        assert farthest(fitted.with_options(strength=0.25)(faces), 0.25 * full + 0.75 * plain) <= 1
    changes = [warm.with_options(strength=s).restore(faces).columns["change"] for s in (1, 0.5)]
    assert np.allclose(changes[0], 2 * changes[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 1.5}, "from 0 to 1"),
        ({"strength": float("nan")}, "from 0 to 1"),
        ({"strength": "half"}, "from 0 to 1"),
        ({"device": "cuda"}, "residue runs only on the CPU"),
    ],
)
def test_a_strength_or_device_that_cannot_be_had_is_refused(model, options, message):
    with pytest.raises(Refused, match=message):
        model.with_options(**options)


def test_the_edge_of_transparency_goes_through_the_model_and_the_rest_stays_exact(warm, small):
    alpha = np.zeros((1, 14, 11, 1), np.uint8)
    alpha[:, 3:12, 3:9] = 240
    restored = warm(np.concatenate([tinted(small[:1]) // 2, alpha], axis=-1))[..., 3]
    blocks = alpha[..., 0].repeat(4, axis=1).repeat(4, axis=2)
    assert farthest(restored, blocks) <= 3  # the model's tint
    assert not restored[:, :8].any()
    assert (restored[blocks > 0] == 240).all()


def test_a_method_sees_each_face_upright_with_its_hints(small):
    seen = []

    class Watching(Warm):
        def bind_on(self, arrays, device):
            restore = super().bind_on(arrays, device)
            return lambda faces, hints: seen.append((faces, *hints)) or restore(faces, hints)

    model = Model(Recipe(Watching(), Degradation("box", 4)), None, Warm().fit(None))
    face, box = tinted(small[:1]) // 2, np.array([[1.0, 2, 8, 11]])
    points = np.array([[[3.0, 5], [7, 5], [5, 7], [4, 10], [6, 10]]])
    for turns in range(4):
        hints = Hints(
            turn_boxes(box, Size(14, 11), turns), turn_points(points, Size(14, 11), turns)
        )
        restored = model.restore(np.rot90(face, turns, (1, 2)), hints).images
        for given, upright in zip(seen[-1], (face, box, points), strict=True):
            assert np.array_equal(given, upright)
        assert np.array_equal(restored, np.rot90(model(face), turns, (1, 2)))


def test_scale_1_is_refused_for_a_method_that_only_enlarges():
    assert Recipe.of(Warm(), scale=1).scale == 1
    with pytest.raises(Refused, match="residue can only enlarge"):
        Recipe.of(scale=1)


def test_a_model_of_any_size_takes_a_list(warm, small):
    images = [small[0], tinted(small)[1, :5, :7], small[2]]
    restored = warm(images)
    assert [image.shape for image in restored] == [(56, 44), (20, 28, 3), (56, 44)]
    assert (restored[2] == warm(small[2:3])[0]).all()


@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
@pytest.mark.parametrize("count", [0, 3])
def test_the_channels_that_go_in_come_out(model, warm, channels, count):
    faces = np.random.default_rng(0).integers(0, 200, (count, 14, 11, *channels), np.uint8)
    for fitted in model, warm:
        images, columns = fitted.restore(faces)
        assert images.shape == fitted.plain(faces).shape == (count, 56, 44, *channels)
        assert {name: at.shape for name, at in columns.items()} == dict.fromkeys(
            fitted.columns, (count,)
        )


def test_what_lies_under_transparent_pixels_does_not_show(model, small):
    alpha = np.zeros((2, 14, 11, 1), np.uint8)
    alpha[:, 3:12, 2:9] = 255
    over_black, over_white = (
        model(np.concatenate([np.where(alpha, tinted(small[:2]), hidden), alpha], axis=-1))
        for hidden in (0, 255)
    )
    assert (over_black == over_white).all()
    assert not over_black[:, :4, :, 3].any()
    assert (over_black[:, 20:40, 16:28, 3] == 255).all()


def test_a_dask_array_stays_lazy_and_xarray_keeps_its_names(model, small):
    read = []
    lazy = da.from_array(small, chunks=(10, 7, 11)).map_blocks(
        lambda block: read.append(1) or block, meta=small[:0]
    )
    names = [f"face {row}" for row in range(len(small))]
    labelled = xr.DataArray(lazy, {"name": ("face", names), "y": range(14)}, ("face", "y", "x"))
    restored = model(labelled)
    assert (restored.shape, read) == ((48, 56, 44), [])
    assert restored["name"].values.tolist() == names
    assert farthest(restored.compute(scheduler="threads").values, model(small)) <= 1


@pytest.mark.parametrize(
    ("height", "width", "taken"),
    [
        (12, 9, True),
        (11, 9, False),
        (55, 43, True),
        (56, 44, False),
        (40, 12, False),
        (0, 0, False),
    ],
)
def test_sizes_from_a_fifth_under_the_small_one_to_the_large_one_are_taken(
    model, height, width, taken
):
    assert model.output_size(Size(height, width)) == (Size(56, 44) if taken else None)
    if not taken:
        with pytest.raises(Refused, match="this model takes 11x14"):
            model(da.zeros((1, height, width), dtype=np.uint8))


def test_a_method_that_breaks_the_contract_is_named(bank, small):
    class Floats(Warm):
        def bind(self, arrays):
            return lambda faces: faces / 2

    class Objects(Warm):
        def fit(self, pairs):
            return {"estimator": object()}

    examples = Pairs(tinted(bank[:2]), Degradation("box", 4))
    with pytest.raises(Refused, match="warm returned float64"):
        Model.fit(Floats(), examples)(small)
    with pytest.raises(Refused, match="warm returned something that cannot be stored"):
        Model.fit(Objects(), examples)


@pytest.mark.parametrize("rows", [0, 200])
def test_a_folds_model_is_the_fit_without_the_person_bit_for_bit(bank, rows):
    person, mixed = np.arange(40) % 10 == 3, Degradation("mixed", 4)
    alone = Model.fit(Residue(rows=rows), Pairs(bank[:40][~person], mixed))
    fold = Model.fit(Residue(rows=rows), Pairs(bank[:40], mixed).without(person))
    assert fold.digest == alone.digest


@pytest.mark.parametrize("module", [degrade, method, models])
def test_the_docstrings_examples_hold(module):
    failed, tried = doctest.testmod(module)
    assert tried
    assert not failed


def test_the_method_in_the_docs_works(bank, small, unseen):
    page = (Path(__file__).parents[1] / "docs/methods.md").read_text()
    exec(re.search("```python(.*?)```", page, re.S)[1], namespace := {})
    with_detail, without = (
        psnr(
            Model.fit(namespace["MeanDetail"](weight), Pairs(bank, Degradation("box", 4)))(small),
            unseen,
        )
        for weight in (1, 0)
    )
    assert with_detail.mean() > without.mean()
