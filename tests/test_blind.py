"""With no option, the ready model gives each picture the treatment that it needs."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import daskfacesr
from benchmarks.reductions import bicubic
from benchmarks.wear import WEAR, enlarged, interlaced, jpeg, printed
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging import screens
from daskfacesr.imaging.color import luminance
from daskfacesr.models.ready import is_sharp, ready_model


@pytest.fixture(scope="module")
def head():
    """A real face that no network was trained on, sharp at 160x160."""
    return Image.fromarray(data.astronaut()[:272, 88:360]).resize((160, 160), Image.LANCZOS)


def restore(image, scale=1):
    images, columns = ready_model(scale).restore(np.asarray(image)[None])
    return Image.fromarray(images[0]), {name: values[0] for name, values in columns.items()}


def score(image, truth):
    pair = (np.asarray(each.resize(truth.size).convert("L"))[None] for each in (image, truth))
    return psnr(*pair)[0]


@pytest.mark.parametrize("way", WEAR)
def test_a_worn_face_is_repaired_at_its_own_size(head, way):
    worn = WEAR[way](head)
    restored, columns = restore(worn)
    assert restored.size == head.size
    assert score(restored, head) > score(worn, head) + 0.6
    assert not columns["kept"]
    assert columns["change"] > 2
    assert not is_sharp(np.asarray(worn))


def test_a_sharp_face_is_left_alone(head):
    restored, columns = restore(head)
    assert restored.tobytes() == head.tobytes()
    assert (columns["kept"], columns["change"]) == (1, 0)
    assert is_sharp(np.asarray(head))


@pytest.mark.parametrize("factor", [2, 4, 8, 14])
def test_the_real_detail_of_an_enlarged_face_is_found_and_restored(head, factor):
    small = head.reduce(4)
    worn = jpeg(small.resize((40 * factor, 40 * factor), Image.BICUBIC), 90)
    restored, columns = restore(worn, 2)
    assert 28 < columns["detail"] < 56
    assert score(restored, head) > score(worn, head) + 0.4


def test_a_small_crisp_figure_in_a_plain_picture_is_not_blurred(head):
    picture = Image.new("RGB", (1600, 1200), (200, 190, 180))
    picture.paste(head, box := (700, 500, 860, 660))
    assert score(restore(picture)[0].crop(box), head) > 38


def test_a_sharp_caption_on_a_very_soft_picture_stays_sharp(head):
    worn = enlarged(head.resize((480, 480)), 9).convert("RGB")
    ImageDraw.Draw(worn).text((300, 440), "12 June 1994", "white", ImageFont.load_default(20))
    restored, columns = restore(worn)
    caption = (300, 442, 420, 462)
    assert columns["detail"] < 90
    assert score(restored.crop(caption), worn.crop(caption)) > 28


@pytest.mark.parametrize(("spacing", "degrees"), [(3, 45), (4.5, 15), (6, 0)])
def test_printed_dots_are_removed(head, spacing, degrees):
    worn = printed(head, spacing, degrees)
    assert screens.find_dot_spacing(np.asarray(worn)[..., 0]) == pytest.approx(spacing, rel=0.1)
    assert score(restore(worn, 2)[0], head) > score(worn, head) + 8


def test_the_combs_of_interlacing_are_removed(head):
    worn = interlaced(head.reduce(2))
    one_field = Image.fromarray(np.asarray(worn)[::2])
    assert score(restore(worn, 2)[0], head) > max(score(worn, head) + 2, score(one_field, head))


def test_no_screen_is_seen_in_pictures_that_have_none(head, bank, unseen):
    scenes = [data.brick(), data.text(), data.grass(), data.camera(), data.page(), *unseen]
    scenes += [np.asarray(Image.fromarray(face).resize((50, 60))) for face in bank]
    for light in scenes + [np.asarray(wear(head).convert("L")) for wear in WEAR.values()]:
        assert not screens.find_dot_spacing(light)
        assert not screens.find_combs(light[None])[0]


def test_a_crop_gains_alike_wherever_it_is_cut_from_the_blocks_of_a_jpeg(head):
    gains = []
    for offset in range(4):
        padded = np.pad(bicubic(head, 4), ((offset, 0), (offset, 0), (0, 0)), "edge")
        small = Image.fromarray(np.asarray(jpeg(Image.fromarray(padded), 40))[offset:, offset:])
        gains.append(score(restore(small, 4)[0], head) - score(small, head))
    assert min(gains) > 0.3
    assert np.ptp(gains) < 0.4


def test_a_toned_print_gets_no_other_colour(head):
    sepia = np.asarray(head.convert("L"))[..., None] * np.array([1, 0.9, 0.75])
    restored = np.asarray(restore(WEAR["enlarged"](Image.fromarray(sepia.astype(np.uint8))))[0])
    tinted = luminance(restored[None])[0, ..., None] * np.array([1, 0.9, 0.75]) / 0.913
    assert np.percentile(np.abs(restored - tinted), 99.9) < 8


def test_each_image_of_a_mixed_batch_gets_what_it_gets_alone(head):
    batch = np.stack([head, printed(head), interlaced(head), *(f(head) for f in WEAR.values())])
    for scale in 1, 2:
        alone = np.concatenate([ready_model(scale)(image[None]) for image in batch])
        assert (ready_model(scale)(batch) == alone).all()


def test_detect_restores_a_large_soft_face_and_keeps_a_sharp_one(head, tmp_path):
    large = Image.fromarray(data.astronaut()[:272, 88:360]).resize((300, 300), Image.LANCZOS)
    (tmp_path / "photos").mkdir()
    large.save(tmp_path / "photos" / "sharp.png")
    enlarged(large).save(tmp_path / "photos" / "soft.png")
    daskfacesr.hallucinate(tmp_path / "photos", tmp_path / "out.zarr", detect=True, scale=2)
    sharp, soft = daskfacesr.open(tmp_path / "out.zarr").metrics.sort_values("photo").itertuples()
    assert min(sharp.width, soft.width) >= 96
    assert (sharp.kept, sharp.change, soft.kept) == (1, 0, 0)
    assert soft.change > 2
    assert soft.detail < sharp.detail / 2
