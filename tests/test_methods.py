"""What is particular to each method."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import daskfacesr
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import bicubic
from daskfacesr.methods import svd
from daskfacesr.methods.baker import Baker
from daskfacesr.methods.liu import Liu
from daskfacesr.methods.method import Pairs
from daskfacesr.methods.position_patches import Sparse
from daskfacesr.methods.residue import Residue
from daskfacesr.methods.solvers.linear import find_components, flat, leading_components
from daskfacesr.methods.tlcr import Tlcr
from tests import oracle
from tests.samples import farthest


def restore(bank, small, method, degradation="box", **parameters):
    return daskfacesr.fit(bank, method=method, degradation=degradation, parameters=parameters)(
        small
    )


@pytest.mark.parametrize(
    ("name", "scale"),
    [("box", 4), ("fei", 4), ("mixed", 4), ("gaussian", 2), ("subsample", 3), ("bicubic", 8)],
)
def test_folded_residue_paper_is_within_a_grey_level_of_the_equations(bank, unseen, name, scale):
    height, width = Size(56, 44).reduced(scale).enlarged(scale)
    large, degrade = bank[::3, :height, :width], Degradation(name, scale)
    reduce = degrade.operator(Size(height, width))
    literal = oracle.LiteralResidue(degrade(large), large, reduce.rows, reduce.columns)
    small = degrade(unseen[:3, :height, :width])
    folded = daskfacesr.fit(large, method="residue-paper", degradation=name, scale=scale)
    assert farthest(folded(small), np.stack([literal(face) for face in small])) <= 1


def test_step_one_can_run_alone(bank, small):
    degrade = Degradation("box", 4)
    reduce = degrade.operator(Size(56, 44))
    literal = oracle.LiteralResidue(degrade(bank[:30]), bank[:30], reduce.rows, reduce.columns)
    expected = oracle.eight_bits(literal.step_one(small[0]))
    assert farthest(restore(bank[:30], small[:1], "residue-paper", steps=1)[0], expected) <= 1


def test_lcr_equals_its_full_system(bank, small):
    expected = [oracle.literal_lcr(face, Degradation("box", 4)(bank), bank) for face in small[:3]]
    assert farthest(restore(bank, small[:3], "lcr"), np.stack(expected)) <= 1


def test_neighbor_equals_embedding_on_the_nearest_patches(bank, small):
    def weigh(x, examples):
        distances = ((examples - x) ** 2).sum(axis=(1, 2))
        near, weights = distances <= np.sort(distances)[74], np.zeros(len(examples))
        weights[near] = oracle.sum_to_one_weights(x, examples[near], 3e-4 * distances[near].sum())
        return weights

    examples = Degradation("box", 4)(bank).astype(float)
    expected = oracle.eight_bits(oracle.patch_by_patch(small[0], examples, bank, weigh))
    assert farthest(restore(bank, small[:1], "neighbor")[0], expected) <= 1


def test_tlcr_solves_its_papers_system_but_for_the_cosines_it_drops(bank, small, monkeypatch):
    enlarge, method = bicubic(Size(14, 11), Size(56, 44)), Tlcr(neighbors=100, rounds=0)
    pairs = Pairs(bank[::5], Degradation("box", 4))
    plain = enlarge(pairs.small).astype(float)
    expected = oracle.literal_tlcr(enlarge(small[0]).astype(float), plain, pairs.large - plain, 100)
    restore_one = method.bind(method.fit(pairs))
    assert psnr(restore_one(small[:1]), expected[None]) > 45
    monkeypatch.setattr("daskfacesr.methods.tlcr._COSINES", 12)
    assert farthest(restore_one(small[:1])[0], expected) <= 1


def test_reproducing_learning_brings_the_result_nearer_its_input(bank, small):
    first, later = (restore(bank[::5], small[:2], Tlcr(60, rounds=count)) for count in (0, 2))
    reduce = Degradation("box", 4)
    assert (psnr(reduce(later), small[:2]) > psnr(reduce(first), small[:2]) + 1).all()


def test_lius_markov_network_draws_fine_detail_that_the_input_only_hints_at(bank):
    # A hairline in one of two places, with a faint patch beside it that tells which.
    faces = bank // 8 + 100
    for kind, column in enumerate((17, 25)):
        faces[kind::2, 20:32, column : column + 2] += np.array([60, -60]).astype(np.uint8)
        faces[kind::2, 20:32, column + 3 : column + 7] += 20
    small = Degradation("box", 4)(faces[-8:])
    first, both = (restore(faces[:100], small, Liu(ridge=1e9, sweeps=count)) for count in (0, 3))
    assert psnr(both, faces[-8:]).mean() > psnr(first, faces[-8:]).mean() + 3


def test_baker_rebuilds_a_bank_face_from_its_gradients(bank):
    small = Degradation("box", 4)(bank[:3])
    assert farthest(restore(bank[:20], small, Baker(neighbors=1)), bank[:3]) <= 1


def test_sparse_codes_are_sparse_and_optimal():
    random = np.random.default_rng(0)
    atoms, patterns = random.normal(0, 1 / 3, (200, 9)), random.normal(0, 1 / 3, (5, 9))
    method = Sparse(iterations=3000)
    codes = method.codes(patterns, atoms)
    pull = (patterns - codes @ atoms) @ atoms.T - method.l2 * codes
    assert (codes == 0).mean() > 0.6
    assert np.abs(pull).max() < method.l1 * 1.01
    assert pull[codes != 0] == pytest.approx(method.l1 * np.sign(codes[codes != 0]), rel=0.01)


@pytest.mark.parametrize(("name", "scale"), [("subsample", 4), ("box", 4), ("bicubic", 2)])
def test_svd_is_within_a_grey_level_of_the_equations(bank, unseen, name, scale):
    degrade = Degradation(name, scale)
    small = degrade(unseen[::8])
    expected = np.stack([oracle.literal_svd(face, degrade(bank[::4]), bank[::4]) for face in small])
    fitted = daskfacesr.fit(bank[::4], method="svd", degradation=name, scale=scale)
    assert farthest(fitted(small), expected) <= 1


def test_residues_thin_tiles_lose_nothing_to_the_full_ones(bank, small, unseen):
    thin, full = (psnr(restore(bank, small, "residue", codes=n), unseen) for n in (15, 0))
    assert thin.mean() > full.mean() - 0.02


def test_residue_gives_a_face_the_same_pixels_in_any_place_of_any_batch(bank):
    model, random = daskfacesr.fit(bank), np.random.default_rng(0)
    faces = oracle.eight_bits(
        Degradation("box", 4)(bank).repeat(10, axis=0) + random.normal(0, 3, (2000, 14, 11))
    )
    order = random.permutation(len(faces))
    apart = np.concatenate([model(faces[rows]) for rows in np.split(order, [1, 3, 40, 700])])
    assert (apart == model(faces)[order]).all()


def test_leading_components_are_the_first_principal_ones(bank):
    quick, exact = leading_components(flat(bank), 8), find_components(flat(bank)).first(8)
    assert quick.energy == pytest.approx(exact.energy, rel=1e-3)
    assert np.abs(np.vecdot(quick.axes.T, exact.axes.T)) == pytest.approx(1, abs=1e-2)


def test_svd_ignores_the_signs_that_the_decomposition_returns(bank, small, monkeypatch):
    plain, decompose, random = restore(bank, small, "svd"), svd.decompose, np.random.default_rng(0)

    def with_other_signs(faces):
        u, values, v = decompose(faces)
        signs = random.choice([-1, 1], values.shape)[:, None]
        return u * signs, values, v * signs

    monkeypatch.setattr(svd, "decompose", with_other_signs)
    assert (restore(bank, small, "svd") == plain).all()


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ("residue", "bicubic"),
        ("residue", "residue-paper"),
        ("svd-pooled", "svd"),
        ("bicubic", "svd"),
        ("lcr", "eigen"),
    ],
)
def test_methods_rank_as_the_docs_say(bank, small, unseen, better, worse):
    high, low = (psnr(restore(bank, small, method), unseen).mean() for method in (better, worse))
    assert high > low + 0.1


def test_lphs_residue_step_improves_on_its_first(bank, small, unseen):
    first, both = (psnr(restore(bank, small, "lph", steps=n), unseen) for n in (1, 2))
    assert both.mean() > first.mean() + 0.1


def test_spline_is_scipys(bank, small):
    expected = ndimage.zoom(small[0].astype(float), 4, mode="nearest", grid_mode=True)
    assert farthest(restore(bank, small[:1], "spline")[0], oracle.eight_bits(expected)) <= 1


@pytest.mark.parametrize("slope", [0.5, 1, -2])
def test_nedi_is_sharper_than_bilinear_on_a_slanted_edge(slope):
    y, x = np.mgrid[:96, :96] - 48
    edge = np.where(y > slope * x, 200, 50).astype(np.uint8)[None]
    small = Degradation("box", 4)(edge)
    bilinear = np.asarray(Image.fromarray(small[0]).resize((96, 96), Image.Resampling.BILINEAR))[
        None
    ]
    nedi = restore(edge, small, "nedi")
    blurred_pixels = [((image > 65) & (image < 185)).sum() for image in (nedi, bilinear)]
    assert blurred_pixels[0] < blurred_pixels[1]
    assert psnr(nedi, edge) > psnr(bilinear, edge) + 0.3


@pytest.mark.parametrize("damage", ["box", "lanczos", "nearest", "jpeg", "noise"])
def test_the_default_is_safe_on_input_it_was_not_told_about(bank, unseen, damage):
    def damaged(face):
        kernel = getattr(Image.Resampling, damage.upper(), Image.Resampling.BICUBIC)
        image = Image.fromarray(face).resize((11, 14), kernel)
        if damage == "jpeg":
            image.save(file := io.BytesIO(), "JPEG", quality=40)
            image = Image.open(file)
        return oracle.eight_bits(
            np.asarray(image) + random.normal(0, 5 * (damage == "noise"), (14, 11))
        )

    random = np.random.default_rng(0)
    small = np.stack([damaged(face) for face in unseen])
    default, plain = daskfacesr.fit(bank)(small), restore(bank, small, "bicubic")
    assert psnr(default, unseen).mean() > psnr(plain, unseen).mean()


def test_non_faces_are_less_like_the_bank_than_nearly_all_faces(model, small):
    def unlikeness(faces):
        return model.restore(faces).columns["unlikeness"]

    real = unlikeness(small)
    noise = np.random.default_rng(0).integers(0, 256, small.shape, np.uint8)
    assert unlikeness(noise).min() > real.max()
    assert np.median(unlikeness(small[:, ::-1])) > np.quantile(real, 0.9)
    assert unlikeness(small // 2 + 40) == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("degradation", ["box", "mixed"])
def test_a_bank_of_eight_faces_is_enough_to_beat_bicubic(bank, unseen, degradation, monkeypatch):
    few, small = bank[::25], Degradation(degradation, 4)(unseen)

    def score(method):
        return psnr(restore(few, small, method, degradation), unseen).mean()

    monkeypatch.setattr(Residue, "guarded", False)  # the method itself, at full trust
    pooled = score("residue")
    assert pooled > score("bicubic")
    monkeypatch.setattr(Residue, "borrowed_faces", 0)
    assert pooled > score("residue") + 0.2


def test_shifted_copies_keep_the_mean_face_sharp():
    faces = np.random.default_rng(0).integers(40, 60, (300, 24, 24), np.uint8)
    faces[:, 12] += 100
    copies = Pairs(faces, Degradation("box", 4)).augmented(3000).large.reshape(10, *faces.shape)
    assert (copies[0] == faces).all()
    assert (copies[1] == faces[:, :, ::-1]).all()
    assert (copies[2] != faces).mean() > 0.8
    assert copies[:, :, 12].mean() - copies[:, :, 11].mean() > 90
