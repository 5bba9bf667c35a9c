"""The page that `restore` writes, in a real browser."""

import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.ExifTags import IFD
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import daskfacesr
from daskfacesr.reporting.gallery import render_page
from tests.image_samples import heic, saved, write
from tests.scenes import scene

ODD = "<img src=x onerror=alert(1)> #1 & 100%.jpg"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,900"
)


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")) or not (driver := shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """The pictures, their output, and a copy of that elsewhere without its stores."""
    root, moved = tmp_path_factory.mktemp("restored"), tmp_path_factory.mktemp("moved") / "out"
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {27: b"ASCII\0\0\0PLACE"}
    files = {
        ODD: saved(scene((64, 64), (20, 18, 22))[0], "jpeg", quality=50, exif=exif),
        "cut.png": b"\x89PNG\r\n\x1a\n",
        "grey.png": saved(scene((24, 24))[0], "png"),
        "trip/two.heic": heic(scene((72, 128), (14, 20, 20), (80, 18, 28))[0]),
    }
    source, out = write(root / "pictures", files), root / "out"
    daskfacesr.restore(source, out)
    shutil.copytree(out, moved, ignore=shutil.ignore_patterns(".daskfacesr"))
    return source, out, moved


def test_the_page_slides_sorts_and_filters_by_mouse_and_keyboard(restored, browser, tmp_path):
    *_, moved = restored
    faces = pd.read_csv(moved / "metrics.csv").dropna(subset="change").query("status == 'ok'")
    browser.get((moved / "index.html").as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    def names():
        return [heading.text for heading in find("h2")]

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def shown():
        image = Image.open(io.BytesIO(find(".viewer")[0].screenshot_as_png)).convert("L")
        return np.asarray(image.resize((256, 256), Image.Resampling.BOX), float)[48:200, 32:-32]

    assert names() == [ODD, "cut.png", "grey.png", "trip/two.heic"]
    assert find("article .problem")[1].text.startswith("truncated or damaged")
    assert len(find(".face")) == len(faces) == 3

    result = Image.open(moved / ODD).convert("L")
    result = np.asarray(result, float)[48:200, 32:-32]
    press("j", Keys.ARROW_RIGHT)
    assert find(".viewer input")[0].get_property("value") == "55"
    press(" ")
    after = shown()
    ActionChains(browser).drag_and_drop_by_offset(find(".viewer")[0], 400, 0).perform()
    assert find(".viewer input")[0].get_property("value") == "100"
    assert np.abs(after - result).mean() < np.abs(shown() - result).mean() < 10
    assert np.abs(after - shown()).mean() > 0.5
    press("jjj", Keys.TAB, Keys.ENTER)
    assert [face.get_attribute("aria-pressed") for face in find(".face")][1:] == ["true", "false"]

    sort, show = map(Select, find("select"))
    for order in "change", "-change", "confidence", "-confidence":
        sort.select_by_value(order)
        ranked = faces.sort_values(order.strip("-"), ascending=order[0] != "-")
        assert names()[:2] == ranked["photo"].unique().tolist()
        change = float(find(".face")[0].text.split()[1].strip(","))
        assert change == pytest.approx(ranked["change"].iloc[0], abs=0.06)
    sort.select_by_value("failure")
    assert names()[0] == "cut.png"
    for kind, expected in ("failed", ["cut.png"]), ("empty", ["grey.png"]):
        show.select_by_value(kind)
        assert names() == expected
    show.select_by_value("")
    find("[name=change-min]")[0].send_keys(f"{faces['change'].max() - 0.01:.2f}")
    assert (names(), len(find(".face"))) == ([faces["photo"][faces["change"].idxmax()]], 1)

    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    assert browser.get_log("browser") == []  # no error, and nothing missing or blocked

    rows = [[f"{n:06}.jpg", "failed", "", "", 1, 1, 1, []] for n in range(100_000)]
    (tmp_path / "many.html").write_bytes(render_page(rows))
    browser.get((tmp_path / "many.html").as_uri())
    assert find("#count")[0].text.startswith("100,000 pictures")
    press("j" * 21)
    assert (len(names()), names()[0]) == (20, "000020.jpg")


def test_the_page_leaks_no_location_and_forgets_a_pruned_picture(restored):
    source, out, _ = restored
    sheets = [*(out / ".index").iterdir()]
    assert len(sheets) == 3
    for file in out / "index.html", *sheets:
        assert b"PLACE" not in file.read_bytes()
        assert bytes(source) not in file.read_bytes()
    (source / "trip/two.heic").unlink()
    daskfacesr.restore(source, out, prune=True)
    assert len([*(out / ".index").iterdir()]) == 2
    assert b"two.heic" not in (out / "index.html").read_bytes()
