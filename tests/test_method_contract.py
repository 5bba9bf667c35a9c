"""What must hold for every method."""

import pickle
from itertools import product

import numpy as np
import pytest

import daskfacesr
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.degrade import DEGRADATIONS, SCALES, Degradation
from daskfacesr.methods.catalog import METHODS
from daskfacesr.methods.method import Pairs
from daskfacesr.models.model import Model
from tests.samples import farthest, read, tinted, write_folder

QUICK = {
    "portrait": {"steps": 1, "batch": 1},
    "net": {"steps": 12, "channels": 8, "blocks": 2},
    "residue": {"rows": 200},
    "tlcr": {"rounds": 1, "neighbors": 60},
}
# These blend whole faces, so that on a loosely aligned bank they only do well on its own.
HOLISTIC = ("svd", "eigen", "lph")

every_method = pytest.mark.parametrize("method", METHODS)
bank_methods = pytest.mark.parametrize(
    "method", [name for name, kind in METHODS.items() if not kind.any_size]
)


def gain_over_nearest_neighbour(model, small, truth):
    scale = model.recipe.scale
    blocks = small.repeat(scale, axis=1).repeat(scale, axis=2)
    return (psnr(model(small), truth) - psnr(blocks, truth)).mean()


def fit(faces, method, path=None, **options):
    return daskfacesr.fit(faces, path, method=method, parameters=QUICK.get(method), **options)


@every_method
def test_a_saved_model_restores_each_face_alone_as_in_a_batch(
    method, bank, small, unseen, tmp_path
):
    fitted = fit(bank[::2], method, tmp_path / "m.zarr", degradation="box")
    restored = fitted(small)
    assert restored.dtype == np.uint8
    truth = bank[::8] if method in HOLISTIC else unseen
    assert gain_over_nearest_neighbour(fitted, Degradation("box", 4)(truth), truth) > 0.5
    loaded = daskfacesr.load_model(tmp_path / "m.zarr")
    sent = pickle.loads(pickle.dumps(loaded))  # as a worker gets it
    assert (sent(small) == restored).all()
    faces = np.concatenate([tinted(small), tinted(small // 4)[:, ::-1]])
    together = loaded.restore(faces)
    for rows in slice(5, 6), slice(43, 50):
        apart = loaded.restore(faces[rows])
        assert farthest(apart.images, together.images[rows]) <= (method != "residue")
        assert all((at == together.columns[name][rows]).all() for name, at in apart.columns.items())
    assert loaded(small[:0]).shape == (0, 56, 44)


@bank_methods
def test_every_scale_with_every_degradation_beats_nearest_neighbour(method, bank):
    faces, quick = bank[::5, 4:52, 10:34], QUICK.get(method, {})
    kind = METHODS[method](**quick | ({"steps": 2, "batch": 8} if method == "net" else {}))
    for scale, name in product(SCALES, DEGRADATIONS):
        pairs = Pairs(faces, Degradation(name, scale))
        fitted = Model.fit(kind, pairs)
        assert gain_over_nearest_neighbour(fitted, pairs.small[::5], faces[::5]) > 0.05, (
            scale,
            name,
        )


@bank_methods
def test_colour_is_the_grey_result_with_chroma(method, bank, unseen):
    fitted = fit(tinted(bank[::8]), method)
    colored = Degradation("box", 4)(tinted(unseen[:4]))
    grey = fitted(luminance(colored))
    unclipped = (grey > 40) & (grey < 215)
    assert farthest(luminance(fitted(colored))[unclipped], grey[unclipped]) <= 1
    assert (fitted(np.stack([luminance(colored)] * 3, axis=-1)) == grey[..., None]).all()


@every_method
@pytest.mark.parametrize("kind", ["real", "one face", "black"])
def test_flat_faces_and_poor_banks_give_finite_numbers(method, kind, bank):
    # A NaN would show as a RuntimeWarning when it is cast to 8 bits, and warnings fail tests.
    faces = {"real": bank[::8], "one face": bank[:1], "black": 0 * bank[:5]}[kind]
    if kind == "one face" and METHODS[method].any_size:
        with pytest.raises(daskfacesr.Refused, match="held out"):
            fit(faces, method)
        return
    fitted = fit(faces, method, degradation="box")
    assert all(np.isfinite(values).all() for values in fitted.arrays.values())
    flat = np.stack([np.full((14, 11), level, np.uint8) for level in (0, 128, 255)])
    levels = fitted(flat).mean(axis=(1, 2))
    assert all(np.isfinite(values).all() for values in fitted.restore(flat).columns.values())
    assert kind != "real" or levels[0] < levels[1] < levels[2]


@bank_methods
def test_leave_one_out_is_a_fit_without_the_person(method, bank, unseen, request, tmp_path):
    # The person comes last in the name, so each person's photos fall in different chunks.
    faces = bank[::25].copy()
    names = [f"{photo}_{person}.png" for photo in "ab" for person in range(4)]
    client = request.getfixturevalue("client") if method == "residue" else None

    def run(label):
        output = tmp_path / f"{label}.zarr"
        folder = write_folder(tmp_path / label, faces, names)
        daskfacesr.hallucinate(
            folder,
            output,
            leave_one_out=True,
            subjects=r"_(\d)",
            method=method,
            parameters=QUICK.get(method),
            chunk_size=3,
            client=client,
        )
        return read(output)

    before, person = run("before"), [1, 5]
    without = fit(np.delete(faces, person, axis=0), method)
    assert farthest(before[person], without(Degradation("mixed", 4)(faces[person]))) <= 1

    faces[5] = unseen[0]
    after = run("after")
    assert (after[1] == before[1]).all()
    assert METHODS[method].learns == (after[[0, 2, 3, 4, 6, 7]] != before[[0, 2, 3, 4, 6, 7]]).any()
