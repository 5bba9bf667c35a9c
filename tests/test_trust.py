"""With default settings, no kind of input comes out worse than under bicubic."""

from dataclasses import replace
from itertools import product
from operator import methodcaller

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter

import daskfacesr
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.color import luminance
from tests.oracle import eight_bits
from tests.samples import farthest, tinted

SMALL, LARGE = (11, 14), (44, 56)


def each(faces, change):
    return np.stack([change(Image.fromarray(face)) for face in faces])


def resized(faces, size):
    return each(faces, lambda image: image.resize(size, Image.Resampling.BICUBIC))


def gain(model, small, truth):
    return (psnr(model(small), truth) - psnr(model.plain(small), truth)).mean()


def aligned(faces):
    """ORL is aligned loosely. Sharp features in one place give a method something to paint."""
    marked = faces.copy()
    marked[:, 21:25, 9:18] = marked[:, 21:25, 26:35] = marked[:, 41:43, 14:30] = 10
    return marked


@pytest.fixture(scope="module")
def default(bank):
    return daskfacesr.fit(aligned(bank))


@pytest.fixture(scope="module")
def truth(unseen):
    return aligned(unseen)


CHANGES = {
    "shifted": lambda faces: np.pad(faces, ((0, 0), (5, 0), (4, 0)), "edge")[:, :56, :44],
    "turned": lambda faces: each(faces, lambda image: image.rotate(20, Image.Resampling.BICUBIC)),
    "loosely cropped": lambda faces: resized(
        np.pad(faces, ((0, 0), (12, 12), (9, 9)), "edge"), LARGE
    ),
    "upside down": lambda faces: faces[:, ::-1],
    "no face": lambda faces: resized(faces[:, :20].swapaxes(1, 2), LARGE),
}


def test_faces_like_the_bank_are_trusted_and_gain(default, truth):
    small = resized(truth, SMALL)
    assert np.median(default.restore(small).columns["trust"]) == 1
    assert gain(default, small, truth) > 1


@pytest.mark.parametrize("change", CHANGES)
def test_faces_unlike_the_bank_are_doubted_and_no_worse_than_bicubic(default, truth, change):
    changed = CHANGES[change](truth)
    small = resized(changed, SMALL)
    assert default.restore(small).columns["trust"].mean() < 0.5
    assert gain(default, small, changed) > -0.05


@pytest.mark.parametrize(("contrast", "lift"), [(0.25, 0), (0.3, 170), (0.15, 100)])
def test_dim_and_washed_out_faces_gain_as_others_do(default, truth, contrast, lift):
    relit = eight_bits(truth * contrast + lift)
    usual = gain(default, resized(truth, SMALL), truth)
    assert gain(default, resized(relit, SMALL), relit) > usual - 0.3


@pytest.mark.parametrize("sharpen", [ImageFilter.SHARPEN, ImageFilter.UnsharpMask(1, 100)])
def test_sharpened_input_is_no_worse_than_under_bicubic(default, bank, truth, unseen, sharpen):
    for model, faces in (default, truth), (daskfacesr.fit(bank), unseen):
        small = each(resized(faces, SMALL), lambda image: image.filter(sharpen))
        assert gain(model, small, faces) > -0.1


def test_unsharp_masking_does_not_lose_under_a_loosely_aligned_bank(bank, unseen):
    model, truth = daskfacesr.fit(resized(bank, (88, 112))), resized(unseen, (88, 112))
    for radius, percent, least in (2, 150, 0), (1, 100, 0), (3, 80, -0.15):
        sharpen = methodcaller("filter", ImageFilter.UnsharpMask(radius, percent))
        assert gain(model, each(resized(truth, (22, 28)), sharpen), truth) > least


@pytest.mark.parametrize("degradation", ["mixed", "bicubic"])
def test_faces_blurred_at_full_size_are_no_worse_than_bicubic(bank, unseen, degradation):
    model = daskfacesr.fit(bank, degradation=degradation)
    for sigma in 1, 2, 3, 5:
        blurred = gaussian_filter(unseen, sigma, mode="nearest", axes=(1, 2))
        assert gain(model, resized(blurred, SMALL), blurred) > -0.05, sigma


def test_shifted_faces_at_scale_8_are_no_worse_than_bicubic(bank, truth):
    model = daskfacesr.fit(resized(aligned(bank), (96, 120)), scale=8)
    padded = np.pad(resized(truth, (96, 120)), ((0, 0), (8, 8), (8, 8)), "edge")
    gains = {}
    for down, across in product((-8, -6, 0, 6), (0, 4, 6, 8)):
        shifted = padded[:, 8 + down :, 8 + across :][:, :120, :96]
        gains[down, across] = gain(model, resized(shifted, (12, 15)), shifted)
    assert gains[0, 0] > 2
    assert min(gains.values()) > -0.05


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_a_tiny_bank_is_no_worse_than_bicubic(bank, unseen, count):
    model = daskfacesr.fit(bank[::25][:count])
    assert gain(model, resized(unseen, SMALL), unseen) > (0 if count == 8 else -0.05)


def test_flat_input_stays_flat(default, model):
    flat = np.arange(256, dtype=np.uint8)[:, None, None] * np.ones((14, 11), np.uint8)
    for fitted in default, model:
        images, columns = fitted.restore(flat)
        assert (images == flat[:, :1, :1]).all()
        assert not columns["trust"].any()


@pytest.mark.parametrize("size", [(9, 12), (13, 17), (22, 28), (33, 42), (43, 55)])
def test_input_of_another_size_keeps_its_own_detail(default, truth, size):
    width, height = size
    step = min(width / 44, height / 56)
    # The input shows the truth and a little more, as a looser crop does.
    box = (4 + (44 - width / step) / 2, 4 + (56 - height / step) / 2)
    box += (box[0] + width / step, box[1] + height / step)
    padded = np.pad(truth, ((0, 0), (4, 4), (4, 4)), "edge")
    small = each(padded, lambda image: image.resize(size, Image.Resampling.BICUBIC, box))
    assert gain(default, small, truth) > (0.2 if width < 20 else -0.01)
    assert farthest(default(small[:, ::-1]), default.plain(small[:, ::-1])) < 30
    colored = tinted(small)
    restored = default(colored)
    unclipped = ((restored > 0) & (restored < 255)).all(axis=3)
    assert farthest(luminance(restored)[unclipped], default(luminance(colored))[unclipped]) <= 1


def test_a_face_without_trust_is_bicubics_at_any_size(default):
    for shape in (14, 11), (12, 10), (30, 24):
        noise = np.random.default_rng(0).integers(0, 256, (40, *shape), np.uint8)
        images, columns = default.restore(noise)
        doubted = columns["trust"] == 0
        assert doubted.sum() > 20
        assert farthest(images[doubted], default.plain(noise)[doubted]) <= 1


def test_a_model_stored_without_trust_gives_its_methods_own_pixels(default, truth):
    later = ("trust_", "likeness_detail")
    arrays = {name: at for name, at in default.arrays.items() if not name.startswith(later)}
    dark = resized(truth // 4, SMALL)
    images, columns = replace(default, arrays=arrays).restore(dark)
    assert (images == default.recipe.method.bind(arrays)(dark)).all()
    assert (columns["trust"] == 1).all()
