"""The demo. tests/test_commands.py runs it from a wheel as well."""

import pytest
from click.testing import CliRunner
from PIL import Image

import daskfacesr
from daskfacesr.api import demo
from daskfacesr.api.demo import run_demo
from daskfacesr.errors import Refused
from jobs.hallucinate import main


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gain(store):
    metrics = daskfacesr.open(f"demo-output/{store}").metrics
    return (metrics["psnr"] - metrics["psnr_bicubic"]).mean()


def test_both_halves_beat_bicubic_and_other_options_can_follow(caplog):
    assert run_demo().exit_code == 0
    assert gain("ready.zarr") > 2
    assert gain("result.zarr") > 0.8
    assert Image.open("demo-output/sheet.png").height > 2000
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert Image.open("demo-output/restored/grace-hopper.jpg").size == (160, 192)

    assert run_demo(method="spline", scale=8, degradation="box").exit_code == 0
    assert daskfacesr.open("demo-output/spline.zarr").settings["scale"] == 8
    assert daskfacesr.open("demo-output/ready.zarr").settings["applied_degradation"] == "box"
    assert Image.open("demo-output/sheet-spline.png").width > 1000


def test_somebody_elses_folder_is_left_alone(tmp_path):
    (tmp_path / "demo-output").mkdir()
    (tmp_path / "demo-output/notes.txt").touch()
    with pytest.raises(Refused, match="not the demo's"):
        run_demo()
    assert [file.name for file in (tmp_path / "demo-output").iterdir()] == ["notes.txt"]


def test_missing_portraits_are_refused_with_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "find_spec", lambda package: None)
    with pytest.raises(Refused, match=r"\[demo\]"):
        run_demo()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["faces"], ["--detect"], ["--size", "32x32"]])
def test_the_demo_takes_no_faces_and_no_mode(arguments):
    result = CliRunner().invoke(main, ["--demo", *arguments])
    assert result.exit_code == 2
    assert "brings its own faces" in result.output
