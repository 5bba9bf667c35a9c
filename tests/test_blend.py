"""Cutting faces out of a photo, and putting them back."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.boxes import Window, frame_head, is_large, paste_face, window
from tests.samples import farthest

PHOTO = Size(90, 120)


def bicubic(photo, scale):
    image = Image.fromarray(photo)
    size = image.width * scale, image.height * scale
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))


def pasted(photo, scale, faces):
    large = bicubic(photo, scale).copy()
    for place, box, pixels in faces:
        paste_face(large, pixels, place, box, scale)
    return large


def random_boxes(seed, count):
    """Some hang over the photo's edge, and many overlap."""
    random = np.random.default_rng(seed)
    sides = random.uniform(12, 40, (count, 2))
    return np.hstack([random.uniform(-sides / 2, PHOTO[::-1] - sides / 2), sides])


def inside(box, scale):
    x, y, width, height = np.asarray(box) * scale
    top, left = (max(0, int(np.ceil(start))) for start in (y, x))
    return slice(top, int(y + height)), slice(left, int(x + width))


def test_a_window_holds_its_box_with_a_margin_and_stays_in_the_photo():
    for box in random_boxes(0, 200):
        top, left, height, width = window(box, PHOTO)
        assert 0 <= left <= max(0, box[0] - 8)
        assert 0 <= top <= max(0, box[1] - 8)
        assert min(PHOTO.width, box[0] + box[2] + 8) <= left + width <= PHOTO.width
        assert min(PHOTO.height, box[1] + box[3] + 8) <= top + height <= PHOTO.height


@pytest.mark.parametrize(
    "box", [(120, 5, 9, 9), (5, -9, 9, 9), (5, 5, 0, 9), (np.nan, 5, 9, 9), (5, 5, 9, np.inf)]
)
def test_a_box_that_is_not_in_the_photo_fails(box):
    with pytest.raises(BadImage, match="its box"):
        window(box, PHOTO)


def test_a_face_is_large_from_96_pixels_wide():
    assert [is_large((0, 0, width, 200), 4) for width in (60, 95.9, 96)] == [False, False, True]


@pytest.mark.parametrize("seed", range(4))
def test_boxes_get_the_restored_pixels_in_place_and_the_rest_stays(seed, monkeypatch):
    monkeypatch.setattr("daskfacesr.imaging.boxes._BAND_PIXELS", 5000)  # several bands to a face
    truth = data.astronaut()[: 4 * PHOTO.height, : 4 * PHOTO.width]
    photo = np.asarray(Image.fromarray(truth).reduce(4))
    boxes = random_boxes(seed, 5)
    windows = [window(box, PHOTO) for box in boxes]
    crops = [truth[each.enlarged(4).slices] for each in windows]
    result = pasted(photo, 4, zip(windows, boxes, crops, strict=True))
    away = np.ones(truth.shape[:2], bool)
    for box, each in zip(boxes, windows, strict=True):
        assert np.array_equal(result[inside(box, 4)], truth[inside(box, 4)])
        away[each.enlarged(4).slices] = False
    assert np.array_equal(result[away], bicubic(photo, 4)[away])


@pytest.mark.parametrize("seed", range(4))
def test_faces_that_differ_from_the_photo_and_each_other_leave_no_seam(seed):
    faces = []
    for index, box in enumerate(random_boxes(seed, 8)):
        each = window(box, PHOTO)
        faces.append((each, box, np.full(each.enlarged(4)[2:], 110 + 10 * (index % 2), np.uint8)))
    result = pasted(np.full(PHOTO, 100, np.uint8), 4, faces).astype(int)
    assert result.max() == 120
    assert max(np.abs(np.diff(result, axis=axis)).max() for axis in (0, 1)) <= 3


@pytest.mark.parametrize("crops", [(4,), (3,), ()])
def test_transparency_is_the_photos_own_whatever_the_crop_has(crops):
    photo = np.random.default_rng(0).integers(0, 256, (*PHOTO, 4), np.uint8)
    box = 40, 30, 20, 25
    each = window(box, PHOTO)
    result = pasted(photo, 2, [(each, box, np.full((*each.enlarged(2)[2:], *crops), 7, np.uint8))])
    assert np.array_equal(result[..., -1], bicubic(photo, 2)[..., -1])
    assert (result[inside(box, 2)][..., :-1] == 7).all()


@pytest.mark.parametrize("zoom", [1, 4])
@pytest.mark.parametrize("box", [(40, 30, 16, 20), (0, 0, 32, 40), (88, 50, 32, 40)])
def test_a_frame_shows_every_box_centred_and_equally_large(box, zoom):
    photo = np.zeros(PHOTO.enlarged(zoom), np.uint8)
    photo[inside(np.add(box, [box[2] / 4, box[3] / 4, -box[2] / 2, -box[3] / 2]), zoom)] = 255
    each = window(box, PHOTO)
    frame = frame_head(photo[each.enlarged(zoom).slices], each, box, Size(64, 48))
    rows, columns, _ = np.nonzero(frame > 127)
    assert frame.shape == (64, 48, 3)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (22, 41, 16, 31)


def test_a_frame_lays_transparency_over_white():
    clear = np.zeros((20, 20, 4), np.uint8)
    frame = frame_head(clear, Window(0, 0, 20, 20), (5, 5, 10, 10), Size(8, 8))
    assert farthest(frame, np.full((8, 8, 3), 255)) == 0
