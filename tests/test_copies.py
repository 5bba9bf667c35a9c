"""Recognising re-saved copies, and keeping them in one fold."""

import io

import numpy as np
import pytest
from PIL import Image

from daskfacesr.api.demo import orl_files
from daskfacesr.errors import Refused
from daskfacesr.evaluate.copies import copied, number_photos, signatures
from daskfacesr.evaluate.subjects import assign_folds
from daskfacesr.imaging.arrays import strings


@pytest.fixture(scope="module")
def faces():
    """Up to ten photos of each person, some taken moments apart."""
    return np.stack([Image.open(file) for file in orl_files()["bank"]])


def saved(faces, kind="JPEG", quality=75):
    def again(face):
        Image.fromarray(face).save(file := io.BytesIO(), kind, quality=quality)
        return np.asarray(Image.open(file).convert("L"))

    return np.stack([again(face) for face in faces])


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
@pytest.mark.parametrize("quality", [10, 40, 90])
def test_a_face_saved_again_is_recognised_mirrored_or_not(faces, kind, quality):
    copies = saved(np.concatenate([faces[::8], faces[1::8, :, ::-1]]), kind, quality)
    assert copied(signatures(copies), signatures(faces)).all()


def test_different_photos_of_one_person_are_not_copies(faces, bank):
    for collection in faces, bank, faces // 4:
        assert len(set(number_photos(signatures(collection)))) == len(collection)
    assert not copied(signatures(saved(faces[::2], quality=40)), signatures(faces[1::2])).any()


def test_a_photo_with_very_many_copies_is_one_photo(faces):
    twice = [saved(faces[:1], quality=quality) for quality in (20, 90)]
    many = np.concatenate([np.repeat(np.concatenate(twice), 30, axis=0), faces[1:3]])
    assert number_photos(signatures(many)).tolist() == [0] * 60 + [1, 2]


def test_blank_faces_and_empty_batches_are_compared(faces):
    blank = np.stack([np.full_like(faces[0], level) for level in (0, 0, 128)])
    assert number_photos(signatures(blank)).tolist() == [0, 0, 1]
    assert copied(signatures(faces[:0]), signatures(faces)).shape == (0,)
    assert not copied(signatures(blank), signatures(faces[:0])).any()


def test_people_who_share_a_photo_are_left_out_together(faces):
    rows = np.concatenate([faces[:40:10], saved(faces[10:11, :, ::-1], "WEBP", 30)])
    subjects, signed = strings(["a", "b", "c", "a", "d"]), signatures(rows)
    assert assign_folds(subjects, signed, None).tolist() == [0, 1, 2, 0, 1]
    assert assign_folds(subjects, signed, 2).tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(Refused, match="at least 4 of them, and the input has 3"):
        assign_folds(subjects, signed, 4)


def test_a_signature_does_not_give_the_picture_back(faces):
    """The best linear reading of its bytes explains little more than its coarse outline does."""
    varied = np.concatenate([np.roll(faces, shift, axis=2) for shift in range(-6, 7)])
    signed = signatures(varied).astype(float)
    thumbnails = varied[:, 8:104, 6:86].reshape(-1, 16, 6, 16, 5).mean(axis=(2, 4)).reshape(-1, 256)
    learn = np.arange(len(varied)) % len(faces) < 150

    def error(known):
        known = np.column_stack([known, np.ones(len(known))])
        reading = np.linalg.lstsq(known[learn], thumbnails[learn])[0]
        return (known[~learn] @ reading - thumbnails[~learn]).std()

    assert error(signed) > 0.95 * error(signed[:, :18]) > 15
