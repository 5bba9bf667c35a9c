import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from daskfacesr.errors import Refused
from daskfacesr.evaluate import metrics
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.color import luminance, with_chroma
from daskfacesr.imaging.degrade import DEGRADATIONS, SCALES, Degradation
from daskfacesr.imaging.resample import Separable, bicubic, cover, laplacian, to_uint8
from daskfacesr.methods.solvers.patches import list_patches
from tests.samples import farthest, tinted

seeds = st.integers(0, 2**32 - 1)


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def test_rounding_clips_instead_of_wrapping():
    assert to_uint8(np.array([-3, 0.49, 0.5, 254.6, 300.0])).tolist() == [0, 0, 1, 255, 255]


@given(seeds)
def test_luminance_is_pillows(seed):
    faces = noise(seed, 3, 40, 50, 3)
    assert (luminance(faces) == [np.asarray(Image.fromarray(f).convert("L")) for f in faces]).all()


@pytest.mark.parametrize("target", [Size(224, 176), Size(14, 11)])
def test_bicubic_is_pillows_away_from_the_edges(unseen, target):
    face = unseen[0].astype(np.float32)
    theirs = np.asarray(Image.fromarray(face).resize(target[::-1], Image.Resampling.BICUBIC))
    inside = np.s_[8:-8, 8:-8] if target.width > 44 else np.s_[2:-2, 2:-2]
    assert bicubic(Size(56, 44), target)(face)[inside] == pytest.approx(theirs[inside], abs=1e-3)


@given(seeds, st.integers(2, 90), st.integers(2, 90), st.integers(1, 90), st.integers(1, 90))
def test_skipping_zeros_does_not_change_a_filter(seed, height, width, rows, columns):
    dense = bicubic(Size(height, width), Size(rows, columns))
    images = noise(seed, 2, height, width)
    expected = dense.rows @ images @ dense.columns.T
    assert Separable(dense.rows, dense.columns)(images) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("scale", SCALES)
def test_degradations_follow_their_definitions(scale):
    faces = noise(1, 2, 48, 72)
    exact = faces.astype(float)
    reduce = bicubic(Size(48, 72), Size(48, 72).reduced(scale))
    blurred = ndimage.gaussian_filter(exact, (0, 0.85, 0.85), mode="nearest", radius=(0, 3, 3))
    padded = np.pad(exact, ((0, 0), (1, 2), (1, 2)))
    expected = {
        "box": exact.reshape(2, -1, scale, 72 // scale, scale).mean(axis=(2, 4)),
        "subsample": exact[:, ::scale, ::scale],
        "gaussian": blurred[:, ::scale, ::scale],
        "bicubic": reduce(exact),
        "fei": reduce(
            sum(padded[:, i : i + 48, j : j + 72] for i in range(4) for j in range(4)) / 16
        ),
    }
    for name, values in expected.items():
        assert np.abs(Degradation(name, scale)(faces) - values.clip(0, 255)).max() < 0.501, name


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_a_face_is_degraded_the_same_in_any_company_and_as_rgb(unseen, name):
    degrade = Degradation(name, 4, seed=3)
    together = degrade(unseen)
    assert (degrade(unseen[::-3]) == together[::-3]).all()
    assert (degrade(np.stack([unseen] * 3, axis=-1)) == together[..., None]).all()


def test_mixed_varies_with_the_seed(unseen):
    differs = Degradation("mixed", 4, 0)(unseen) != Degradation("mixed", 4, 1)(unseen)
    assert differs.any(axis=(1, 2)).mean() > 0.9


@given(seeds, st.sampled_from(SCALES), st.integers(3, 12), st.integers(3, 12), st.booleans())
def test_mixed_treats_a_batch_as_it_treats_each_face(seed, scale, height, width, color):
    faces = noise(seed, 30, height * scale, width * scale, *[3] * color)
    degrade = Degradation("mixed", scale)
    assert (degrade(faces) == np.concatenate([degrade(face[None]) for face in faces])).all()


def test_mixed_sharpens_some_faces_and_defocuses_others(bank):
    wide, narrow = (Degradation("mixed", 4, narrow=flag)(bank) for flag in (False, True))
    rough, before = (laplacian(faces).std(axis=1) for faces in (wide, narrow))
    assert 0.05 < (rough > 1.1 * before).mean() < 0.2
    assert 0.02 < (rough < 0.9 * before).mean() < 0.2
    assert (rough == before).mean() > 0.6


@pytest.mark.parametrize("shape", [(56, 44), (2, 55, 44), (2, 56, 44, 4)])
def test_a_degradation_refuses_what_it_cannot_reduce(shape):
    with pytest.raises(Refused, match="multiples of 4"):
        Degradation("box", 4)(np.zeros(shape, np.uint8))


@given(seeds, st.integers(2, 20), st.integers(2, 20))
def test_the_laplacian_is_scipys(seed, height, width):
    faces = noise(seed, 3, height, width)
    assert (laplacian(faces) == [-ndimage.laplace(face, int).ravel() for face in faces]).all()


@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from(SCALES),
    st.booleans(),
)
def test_chroma_is_each_channels_offset_from_luminance_enlarged(
    seed, count, height, width, scale, is_garish
):
    small = noise(seed, count, height, width, 3)
    small = small // 128 * 255 if is_garish else small
    grey = noise(seed, count, height * scale, width * scale)
    offsets = np.moveaxis(small, -1, 0) - small @ [0.299, 0.587, 0.114]
    expected = to_uint8(bicubic(Size.of(small), Size.of(grey))(offsets) + grey)
    assert farthest(with_chroma(grey, small), np.moveaxis(expected, 0, -1)) <= 1


def test_scores_are_scikit_images(unseen, small):
    blurry = bicubic(Size(14, 11), Size(56, 44)).faces(small)
    flat, half_white = np.full((1, 56, 44), 255, np.uint8), np.full((1, 56, 44), 255, np.uint8)
    half_white[:, :28] = 0
    faces = np.concatenate(
        [blurry, flat - (noise(1, 1, 56, 44) > 200), half_white // 255 * 254, noise(2, 1, 56, 44)]
    )
    truth = np.concatenate([unseen, flat, half_white, 0 * flat])
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    pairs = list(zip(truth, faces, strict=True))
    assert metrics.ssim(faces, truth) == pytest.approx(
        [structural_similarity(*pair, **options) for pair in pairs], abs=1e-4
    )
    assert metrics.psnr(faces, truth) == pytest.approx(
        [peak_signal_noise_ratio(*pair) for pair in pairs], abs=1e-4
    )


def test_an_exact_match_has_a_finite_psnr(unseen):
    assert metrics.psnr(unseen, unseen) == pytest.approx(metrics.PERFECT_PSNR)


def test_consistency_is_the_rms_after_reducing_again(small):
    blocks = small.repeat(4, axis=1).repeat(4, axis=2) // 2
    found = metrics.measure_consistency(blocks, small // 2 + 3, Degradation("box", 4))
    assert found == pytest.approx(3)


@pytest.mark.parametrize("name", ["box", "fei"])
def test_consistency_is_of_luminance_and_alike_in_any_batch(unseen, small, name):
    colored, reduce = tinted(unseen), Degradation(name, 4)
    together = metrics.measure_consistency(colored, small, reduce)
    assert together == pytest.approx(
        metrics.measure_consistency(luminance(colored), small, reduce), abs=0.1
    )
    assert (metrics.measure_consistency(colored[7:8], small[7:8], reduce) == together[7]).all()


def test_a_large_image_is_enlarged_without_a_matrix_of_its_size():
    ramp = np.arange(100_000, dtype=np.float32)[None, :, None].repeat(2, axis=2)
    enlarged = bicubic(Size(100_000, 2), Size(400_000, 8))(ramp)
    assert np.abs(np.diff(enlarged[0, 8:-8, 0]) - 0.25).max() < 0.05


def test_chroma_is_bicubic_and_leaves_luminance_alone(unseen):
    truth = tinted(unseen)
    small = Degradation("box", 4)(truth)
    colored = with_chroma(luminance(truth), small)
    assert farthest(luminance(colored), luminance(truth)) <= 1
    assert np.abs(colored.astype(int) - truth).mean() < 0.6


@given(st.integers(3, 20), st.integers(3, 20), st.sampled_from(SCALES), st.booleans())
def test_patch_shares_add_up_to_one_everywhere(height, width, scale, hann):
    total = np.zeros((height * scale, width * scale))
    for _, window, share in list_patches(Size(height, width), scale, hann):
        total[window] += share
    assert np.abs(total - 1).max() < 1e-6


@pytest.mark.parametrize("size", [Size(30, 60), Size(64, 32), Size(130, 110)])
def test_fitting_to_a_size_keeps_a_circle_round_and_centred(size):
    y, x = np.mgrid[:90, :120]
    disc = 255 * (np.hypot(y - 44.5, x - 59.5) < 18).astype(np.uint8)
    fitted = cover(disc[None], size)[0].astype(float)
    y, x = np.mgrid[: size.height, : size.width] - (np.array(size)[:, None, None] - 1) / 2
    assert np.average(y**2, weights=fitted) == pytest.approx(
        np.average(x**2, weights=fitted), rel=0.02
    )
    assert abs(np.average(x, weights=fitted)) + abs(np.average(y, weights=fitted)) < 0.05
