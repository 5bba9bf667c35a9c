"""Another tool's files find their true faces, whatever the tool added to their names."""

import random

import pytest

from daskfacesr.io.pairing import AMBIGUOUS, MISSING, pair_names


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("{}.jpg", "{}.PNG"),
        ("{}.jpg", "{}.jpg.png"),
        ("{}", "{}.png"),
        ("p/{}_03.jpg", "p/{}_03_x4_SR.png"),
        ("face_{}.png", "restored/face_{}_out.png"),
        ("{}_test.jpg", "{}TLcR-RL.bmp"),
        ("{}_test.jpg", "TLcR-RL_{}.bmp"),
    ],
)
@pytest.mark.parametrize("seed", range(8))
def test_any_subset_of_renamed_files_pairs_with_its_own_faces(ours, theirs, seed):
    draw = random.Random(seed)
    kept = draw.sample(range(1, 23), draw.choice([2, 3, 22]))
    found = pair_names(list(map(ours.format, range(1, 23))), list(map(theirs.format, kept)))
    assert found.tolist() == [kept.index(n) if n in kept else MISSING for n in range(1, 23)]


def test_numbers_are_never_cut_to_make_a_pair():
    assert pair_names(["1.png", "2.png"], ["11.png", "12.png"]).tolist() == [MISSING, MISSING]


def test_a_name_that_two_files_share_is_not_guessed():
    assert pair_names(["a.jpg", "b.jpg"], ["a.bmp", "a.png", "b.png"]).tolist() == [AMBIGUOUS, 2]
    both = [f"{name}_{scale}.png" for name in "abc" for scale in ("x2", "x4")]
    assert set(pair_names(["a.png", "b.png", "c.png"], both)) == {MISSING}


def test_a_stray_picture_does_not_spoil_the_pairing():
    offered = ["grid.png", "a.doe_out.png", "a.roe_out.png", "b_out.png"]
    assert pair_names(["a.doe.jpg", "a.roe.jpg", "b.jpg"], offered).tolist() == [1, 2, 3]
