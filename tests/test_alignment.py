import numpy as np
import pytest
import zarr
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from daskfacesr.errors import BadImage
from daskfacesr.evaluate.metrics import psnr
from daskfacesr.imaging.align import align, template
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.location import Location
from daskfacesr.io.tables import FaceTable, read_boxes, read_landmarks
from tests.samples import read, write_folder

POINTS = np.array([[128.5, 150.25], [199.0, 147.75], [163.5, 224.0]])
HEADER = "name,left_eye_x,left_eye_y,right_eye_x,right_eye_y,mouth_x,mouth_y"
ROW = "a.png,128.5,150.25,199,147.75,163.5,224"
CLEAN = f"{HEADER}\n{ROW}\n"


@pytest.fixture
def photo(unseen):
    return np.asarray(Image.fromarray(unseen[0]).resize((330, 400), Image.Resampling.BICUBIC))


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "marks.csv").write_bytes(text.encode(encoding))
    table, by_name = read_landmarks(Location.parse(tmp_path / "marks.csv")), {}
    for name, face in zip(table.names, table.faces, strict=True):
        by_name.setdefault(name, []).append(face)
    return by_name


@pytest.mark.parametrize("count", [2, 3])
def test_landmarks_land_on_the_template(count):
    y, x = np.mgrid[:400, :330] + 0.5
    size = Size(128, 96)
    for point, wanted in zip(POINTS, template(size, count), strict=False):
        spot = (255 * np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / 50)).astype(np.uint8)
        face = align(spot, POINTS[:count], size)
        found = [np.average(axis + 0.5, weights=face) for axis in np.mgrid[:128, :96][::-1]]
        assert found == pytest.approx(wanted, abs=0.05)


@pytest.mark.parametrize("count", [2, 3])
def test_a_turned_photo_gives_the_same_face(photo, count):
    turned = np.asarray(Image.fromarray(photo).rotate(20, Image.Resampling.BICUBIC))
    cosine, sine = np.cos(np.radians(20)), np.sin(np.radians(20))
    points = (POINTS - (165, 200)) @ np.array([[cosine, -sine], [sine, cosine]]) + (165, 200)
    upright = align(photo, POINTS[:count], Size(124, 108))
    assert psnr(align(turned, points[:count], Size(124, 108))[None], upright[None]) > 45


def test_small_probes_land_where_the_bank_does(photo):
    large, small = (align(photo, POINTS, size)[None] for size in (Size(120, 100), Size(30, 25)))
    assert psnr(small, daskfacesr.Degradation("bicubic", 4)(large)) > 42


@pytest.mark.parametrize("size", [Size(120, 100), Size(15, 12)])
def test_fine_stripes_do_not_alias(size):
    stripes = np.tile(np.array([0, 255], np.uint8), (800, 330))
    assert align(stripes, 2 * POINTS, size).std() < 3


def test_the_mouth_settles_which_eye_is_left(photo):
    assert (
        align(photo, POINTS[[1, 0, 2]], Size(60, 50)) == align(photo, POINTS, Size(60, 50))
    ).all()


@pytest.mark.parametrize(
    "points", [POINTS * 3, POINTS[[0, 0]], POINTS[[0, 1, 1]], POINTS[:2] / 400]
)
def test_impossible_landmarks_fail_the_face(photo, points):
    with pytest.raises(BadImage, match="landmarks"):
        align(photo, points, Size(120, 100))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ",").replace("a,png", "a.png"),
        f'{HEADER}\n"a.png","128,5","150,25",199,"147,75","163,5",224\n',
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"{HEADER.title().replace('_', ' ')}\n{ROW}",
        f"Landmarks, batch 2,,\n\n{HEADER},\n,,,,,,\n{ROW},\n\n{ROW}\nchecked on Monday\n",
        f"sep=,\n,{HEADER}\n0,{ROW}\n",
        "1\nlefteye_x lefteye_y righteye_x righteye_y nose_x nose_y leftmouth_x leftmouth_y "
        "rightmouth_x rightmouth_y\na.png 128.5  150.25  199 147.75  1 1  143.5 223  183.5 225\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert {name: points.tolist() for name, (points,) in table(tmp_path, text).items()} == {
        "a.png": POINTS.tolist()
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROW, "no header row"),
        (HEADER, "no rows"),
        (CLEAN.replace("name,", "").replace("a.png,", ""), "no column of file names"),
        (CLEAN.replace("199", '"1,199"'), "line 2: '1,199' may have a thousands separator"),
        (f"{HEADER.replace(',', ';')}\na.png;1,5;2;1.199;2;3;4", "'1.199' may have a thousands"),
        (CLEAN.replace(".5", ",5"), "line 2 has more cells.*decimal commas"),
        (CLEAN.replace("199", "19 9"), "line 2: '19 9' is not a number"),
        ("name,right_eye_x,right_eye_y,left_eye_x,left_eye_y\na.png,1,5,9,5", "swap"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(Refused, match=message):
        table(tmp_path, text)


def test_a_table_in_another_encoding_says_how_to_save_it(tmp_path):
    with pytest.raises(Refused, match="CSV UTF-8"):
        table(tmp_path, CLEAN.replace("a.png", "é.png"), "cp1252")


def test_several_rows_for_a_photo_are_several_faces_in_the_tables_order(tmp_path):
    other = ROW.replace("128.5", "28.5")
    faces = table(tmp_path, f"{CLEAN}b{ROW}\n{other}\n{ROW}\n", "utf-16")["a.png"]
    assert [face[0, 0] for face in faces] == [128.5, 28.5]


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("name,x,y,width,height,confidence\na.png,10,20,30.5,40,0.9", 0.9),
        ("Photo;Left;Top;Right;Bottom;Score\na.png;10;20;40,5;60;0,9", 0.9),
        ("name,photo,x,y,width,height\na.png#1,a.png,10,20,30.5,40", 1),
        ("filename,width,height,class,xmin,ymin,xmax,ymax\na.png,640,480,face,10,20,40.5,60", 1),
        ("x1\ty1\tx2\ty2\tconf\tfile\n10\t20\t40.5\t60\t\t./a.png", 1),
        ("1\nimage_id x_1 y_1 width height\na.png   10  20 30.5 40", 1),
        ("path,bbox_x,bbox_y,bbox_w,bbox_h\na.png,10,20,30.5,40", 1),
    ],
)
def test_boxes_read_the_same_under_any_usual_headings(tmp_path, text, confidence):
    (tmp_path / "boxes.csv").write_text(text)
    boxes = read_boxes(Location.parse(tmp_path / "boxes.csv"))
    assert (boxes.names, boxes.faces.tolist()) == (["a.png"], [[10, 20, 30.5, 40, confidence]])


@pytest.mark.parametrize(
    ("text", "message"),
    [("name,x,y\na.png,1,2", "no header row"), ("name,x,y,w,h\na.png,.1,.1,.5,.5", "Give pixels")],
)
def test_a_box_table_that_cannot_be_right_names_the_cause(tmp_path, text, message):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(Refused, match=message):
        read_boxes(Location.parse(tmp_path / "boxes.csv"))


def test_names_match_loosely_only_where_that_is_unambiguous():
    marks = {"1.jpg": 1, "ann/2.jpg": 2, "3.jpg": 3, "é.jpg": 4, "ann/5.jpg": 5}
    names = [
        "celeba/1.PNG",
        "ann/2.jpg",
        "bob/2.jpg",
        "x/3.jpg",
        "y/3.jpg",
        "e\u0301.jpg",
        "bob/5.jpg",
    ]
    found = FaceTable(Location("/marks.csv"), [*marks], np.array([*marks.values()])).match(names)
    assert found == [[1], [2], [], [], [], [4], []]


def test_ingest_aligns_and_records_the_template(photo, client, tmp_path):
    (tmp_path / "marks.csv").write_text(CLEAN)
    folder, out = (
        write_folder(tmp_path / "in", [photo, photo], ["a.png", "b.png"]),
        tmp_path / "f.zarr",
    )
    daskfacesr.ingest(folder, out, landmarks=tmp_path / "marks.csv", client=client)
    assert (read(out)[0] == align(photo, POINTS, Size(120, 100))).all()
    assert read(out, "status").tolist() == ["ok", "no landmarks for this name"]
    recorded = zarr.open_group(out, mode="r").attrs["template"]
    assert recorded == {"left_eye": [30, 42], "right_eye": [70, 42], "mouth": [50, 84]}
    assert daskfacesr.fit(out, method="eigen").template == recorded
