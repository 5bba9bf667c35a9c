"""Several methods, models and other tools on the same faces."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import daskfacesr
from daskfacesr import Degradation, Refused
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.resample import cover
from daskfacesr.methods.eigen import Eigen
from tests.graphs import write_face_restorer
from tests.samples import farthest, modified, read, tinted, write_folder
from tests.scenes import HEAD, scene
from tests.stored_comparison import OPTIONS

NAMES = [f"{number}.png" for number in range(1, 7)]


@pytest.fixture
def truth(unseen, tmp_path):
    return write_folder(tmp_path / "truth", unseen[:48:8], NAMES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def table(out):
    with open(out / "table.csv", newline="", encoding="utf-8") as file:
        return {line["method"]: line for line in csv.DictReader(file)}


def computed(comparison):
    summaries = comparison.summaries.items()
    return {label: found.faces_computed for label, found in summaries if found.faces_computed}


def enlarged(small, folder):
    """What another tool would make of a folder of small faces: RGB, under names of its own."""
    folder.mkdir()
    for file in small.glob("*.png"):
        image = Image.open(file).resize((44, 56), Image.Resampling.LANCZOS)
        image.convert("RGB").save(folder / f"{file.stem}_x4.bmp")
    return folder


@pytest.mark.parametrize("mode", ["bank", "leave-one-out"])
def test_each_row_is_what_a_run_of_its_own_gives(unseen, bank_path, tmp_path, out, mode):
    faces = write_folder(tmp_path / "truth", tinted(unseen[:48:6]))
    shared = {"bank": bank_path} if mode == "bank" else {"leave_one_out": True, "folds": 2}
    shared |= {"convention": "matlab-y", "border": 2, "seed": 3, "chunk_size": 3}
    methods = {"eigen,variance=0.8": ("eigen", {"variance": 0.8}), "spline": ("spline", {})}
    daskfacesr.compare(faces, out, method=list(methods), **shared)
    lines = table(out)
    for label, (method, parameters) in methods.items():
        alone = tmp_path / f"{method}.zarr"
        options = shared | {"method": method, "parameters": parameters, "simulate": mode == "bank"}
        means = daskfacesr.hallucinate(faces, alone, **options).means
        assert (read(out / f"{label}.zarr") == read(alone)).all()
        for name in "psnr", "ssim":
            assert float(lines[label][name]) == pytest.approx(means[name], abs=1e-4)
            assert float(lines["bicubic"][name]) == pytest.approx(
                means[f"{name}_bicubic"], abs=1e-4
            )
    assert {line["convention"] for line in lines.values()} == {"matlab-y"}
    assert [bool(lines[label]["bank"]) for label in methods] == [True, False]


def test_faces_are_reduced_once_and_each_row_is_scored_once(unseen, bank, out, monkeypatch):
    reduced, scored, reduce = [], [], Degradation.__call__

    def counting(self, faces):
        reduced.extend(face for face in faces if (face == unseen[:5]).all(axis=(1, 2)).any())
        return reduce(self, faces)

    def seen(restored, truth):
        scored.append(len(restored))
        return np.ones(len(restored))

    monkeypatch.setattr(Degradation, "__call__", counting)
    methods = [Eigen(variance=0.8), "spline", "bicubic"]
    found = daskfacesr.compare(unseen[:5], out, bank=bank[:9], method=methods, scores={"one": seen})
    assert (len(reduced), sum(scored)) == (5, 3 * 5)
    assert {label: row.means["one"] for label, row in found.rows.items()} == dict.fromkeys(
        ["bicubic", "eigen,variance=0.8", "spline"], 1
    )


def test_a_rerun_computes_only_the_method_or_the_faces_that_are_new(truth, unseen, bank_path, out):
    def run(*methods, **options):
        return computed(daskfacesr.compare(truth, out, bank=bank_path, method=methods, **options))

    assert run("eigen") == {"bicubic": 6, "eigen": 6}
    before = modified(out)
    assert run("eigen", "spline") == {"spline": 6}
    changed = {name for name, _ in before.items() - modified(out).items()}
    assert changed == {"table.csv", "report.html"}
    write_folder(truth, unseen[1:3], ["0.png", "3.png"])
    assert run("eigen", "spline") == dict.fromkeys(["bicubic", "eigen", "spline"], 2)
    (truth / "4.png").unlink()
    run("eigen", "spline")
    grown = table(out)
    with pytest.raises(Refused, match="border was 0 and is now 2"):
        run("eigen", "spline", border=2)
    assert set(run("eigen", "spline", overwrite=True).values()) == {6}
    for label, line in table(out).items():
        assert float(line["psnr"]) == pytest.approx(float(grown[label]["psnr"]), abs=1e-3)


def test_an_interrupted_overwrite_goes_on_where_it_stopped(unseen, out):
    allowed = [99]

    def fragile(restored, truth):
        allowed[0] -= len(restored)
        if allowed[0] < 0:
            raise daskfacesr.RunFailed("stopped")
        return np.zeros(len(restored))

    options = {"method": ["spline", "other=spline"], "scores": {"fragile": fragile}}
    daskfacesr.compare(unseen[:2], out, **options)
    allowed[0] = 4
    with pytest.raises(daskfacesr.RunFailed):
        daskfacesr.compare(unseen[:2], out, overwrite=True, **options)
    allowed[0] = 99
    assert computed(daskfacesr.compare(unseen[:2], out, overwrite=True, **options)) == {"other": 2}


def test_another_tool_is_scored_on_the_exported_small_faces_and_its_gaps_are_named(
    truth, unseen, tmp_path, out
):
    daskfacesr.compare(truth, out, method="spline", export_small=tmp_path / "small")
    assert daskfacesr.status(out / "small.zarr").exit_code == 0
    theirs = enlarged(tmp_path / "small", tmp_path / "theirs")
    images = np.stack([Image.open(theirs / f"{n}_x4.bmp").convert("L") for n in range(1, 7)])
    psnr = 10 * np.log10(255**2 / np.mean((images - unseen[:48:8].astype(float)) ** 2, axis=(1, 2)))
    whole = shutil.copytree(theirs, tmp_path / "whole")
    (theirs / "2_x4.bmp").unlink()
    (theirs / "3_x4.bmp").write_bytes(b"")
    Image.new("L", (40, 56)).save(theirs / "5_x4.bmp")

    command = [sys.executable, "-m", "jobs.compare", truth, out, "--method", "spline"]
    command += ["--outside", f"../Theirs, v2={theirs}"]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert ran.returncode == 3, ran.stderr
    for problem in (
        "2.png: no file",
        "3_x4.bmp: empty file",
        "5_x4.bmp is 40x56, and should be 44x56",
    ):
        assert problem in ran.stdout
    lines, kept = table(out), [0, 3, 5]
    assert {line["faces"] for line in lines.values()} == {"3"}
    assert lines["../Theirs, v2"]["missing"] == "3"
    assert float(lines["../Theirs, v2"]["psnr"]) == pytest.approx(psnr[kept].mean(), abs=1e-3)
    plain = read(out / "bicubic.zarr", "psnr")
    assert float(lines["bicubic"]["psnr"]) == pytest.approx(plain[kept].mean(), abs=1e-3)

    found = daskfacesr.compare(truth, out, method="spline", outside={"../Theirs, v2": whole})
    assert (found.exit_code, computed(found)) == (0, {"../Theirs, v2": 3})
    assert found.rows["../Theirs, v2"].psnr == pytest.approx(psnr.mean(), abs=1e-3)
    assert {path.name for path in tmp_path.iterdir()} == {
        "out",
        "small",
        "theirs",
        "truth",
        "whole",
    }


def test_given_small_faces_are_what_every_row_restores(truth, unseen, model_path, model, tmp_path):
    small = Degradation("subsample", 4)(unseen[:48:8])
    folder = write_folder(tmp_path / "small", small[1:], [f"lr_{name}" for name in NAMES[1:]])
    found = daskfacesr.compare(truth, tmp_path / "a", small=folder, model=[model_path, "ready"])
    assert (found.exit_code, {row.faces for row in found.rows.values()}) == (3, {5})
    assert found.rows["model"].bank.startswith("an array")
    for label, used in {"model": model, "ready": daskfacesr.load_model()}.items():
        restored = read(tmp_path / f"a/{label}.zarr")[1:]
        assert np.abs(restored.astype(int) - used(small[1:])).max() <= 1

    options = {"method": "eigen", "leave_one_out": True, "degradation": "box"}
    daskfacesr.compare(truth, tmp_path / "b", small=folder, **options)
    without = daskfacesr.fit(unseen[:40:8], method="eigen", degradation="box")
    assert np.abs(read(tmp_path / "b/eigen.zarr")[5].astype(int) - without(small[5:])).max() <= 1


def test_faces_of_many_sizes_are_compared_on_a_cluster(unseen, tmp_path, out, client):
    faces = [unseen[0], unseen[1][:41, :30], tinted(unseen[2:3])[0], unseen[3][:3, :3]]
    folder = write_folder(tmp_path / "truth", faces)
    scores = {"area": lambda restored, truth: np.full(len(truth), np.prod(truth.shape[1:3]))}
    options = {"outside": {"itself": folder}, "model": "ready", "scores": scores}
    rows = daskfacesr.compare(folder, out, client=client, **options).rows
    assert (rows["itself"].psnr, rows["itself"].faces) == (100, 3)
    assert rows["ready"].means["area"] == pytest.approx((2 * 56 * 44 + 40 * 28) / 3)
    assert "truth" in (out / "report.html").read_text(encoding="utf-8")


def test_what_cannot_be_compared_is_refused_before_any_row_is_computed(
    truth, unseen, bank, bank_path, model_path, tmp_path, out
):
    half = write_folder(tmp_path / "half", unseen[:48:8, ::2, ::2], NAMES)
    strangers = write_folder(tmp_path / "strangers", unseen[:2], ["a.png", "b.png"])
    refusals = {
        "lcr is fitted on a bank": {"method": ["spline", "lcr"]},
        "has no parameter 'k'": {"method": "spline,k=1"},
        "is for ONNX files": {"method": "spline", "parameters": {"order": 3}},
        "Give one method": {"method": "spline,nedi"},
        "'Spline' is empty or taken": {"method": "spline", "outside": {"Spline": truth}},
        "'bicubic' is empty or taken": {"outside": {"bicubic": truth}},
        "enlarges 4 times, and this comparison 2": {"model": model_path, "scale": 2},
        "Leave out `bank`": {"bank": bank_path, "leave_one_out": True},
        "also in the bank": {"bank": unseen, "method": ["spline", "eigen"]},
        "is scored on 40x56": {"bank": bank[:4, :, :40], "method": "eigen"},
        "such as a.png, pairs with": {"outside": {"theirs": strangers}},
        "Give `scale` 2": {"method": "spline", "small": half},
        "could replace the originals": {"method": "spline", "export_small": truth},
    }
    for message, options in refusals.items():
        with pytest.raises(Refused, match=message):
            daskfacesr.compare(truth, out, **options)
        assert not out.exists(), message
    with pytest.raises(Refused, match="ready") as refusal:
        daskfacesr.compare(unseen[:4, ::4, ::4], out, model=model_path)
    assert "simulate" not in str(refusal.value)
    out.mkdir()
    (out / "table.csv").write_text("mine")
    with pytest.raises(Refused, match="left alone"):
        daskfacesr.compare(truth, out, method="spline", overwrite=True)


def test_pairs_of_one_size_are_scored_against_the_input_itself(truth, unseen, tmp_path, out):
    blurred = cover(cover(unseen[:48:8], Size(19, 15)), Size(56, 44))
    worn = write_folder(tmp_path / "worn", blurred, NAMES)
    errors = np.mean((blurred - unseen[:48:8].astype(float)) ** 2, axis=(1, 2))
    options = {"small": worn, "outside": {"itself": truth}}
    rows = daskfacesr.compare(truth, out, **options).rows
    assert rows["bicubic"].psnr == pytest.approx(np.mean(10 * np.log10(255**2 / errors)), abs=1e-3)
    assert (rows["itself"].psnr, table(out)["itself"]["scale"]) == (100, "1")
    assert computed(daskfacesr.compare(truth, out, **options)) == {}


def test_true_faces_may_be_as_large_as_simulate_takes(unseen, tmp_path, out):
    large = cover(unseen[:1], Size(1100, 1040))[0]
    folder = write_folder(tmp_path / "truth", [large, unseen[1]])
    found = daskfacesr.compare(folder, out, outside={"itself": folder})
    assert (found.exit_code, found.rows["itself"].faces) == (0, 2)


def test_the_faces_in_photos_score_as_they_do_under_simulate(tmp_path, out):
    folder = write_folder(tmp_path / "photos", [np.asarray(HEAD.image)] * 2)
    boxes = tmp_path / "boxes.csv"
    boxes.write_text("name,x,y,width,height\n000.png,50,53,100,113\n001.png,52,53,100,110\n")
    options = {"boxes": boxes, "strength": 0.5}
    row = daskfacesr.compare(folder, out, **options).rows["ready"]
    alone = daskfacesr.hallucinate(folder, tmp_path / "alone.zarr", simulate=True, **options)
    assert (row.faces, row.psnr) == (2, pytest.approx(alone.means["psnr"], abs=1e-4))


@pytest.mark.parametrize("name", OPTIONS)
def test_a_comparison_of_format_2_is_found_done_and_can_go_on(name, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "stored_comparison/stores.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    before, images = table(Path(name)), read(f"{name}/eigen.zarr")
    assert computed(daskfacesr.compare("truth", name, **OPTIONS[name])) == {}
    for label, line in table(Path(name)).items():
        assert float(line["psnr"]) == pytest.approx(float(before[label]["psnr"]), abs=1e-3)

    Path(f"{name}/eigen.zarr/images/c/0/0/0").unlink()
    assert [*computed(daskfacesr.compare("truth", name, **OPTIONS[name]))] == ["eigen"]
    assert farthest(read(f"{name}/eigen.zarr"), images) <= 1


def test_onnx_files_are_compared_on_the_faces_in_photos(tmp_path, out):
    photos = write_folder(tmp_path / "photos", [scene((240, 220), (55, 55, 102))[0]])
    same = write_face_restorer(tmp_path / "same.onnx")
    marked = write_face_restorer(tmp_path / "mark.onnx", marked=True)
    models = [same, f"{marked},weight=0", f"green={marked},weight=1"]
    rows = daskfacesr.compare(photos, out, detect=True, model=models, convention="rgb").rows
    assert {row.faces for row in rows.values()} == {1}
    assert table(out)["same"]["scale"] == "4"
    assert rows["same"].psnr == pytest.approx(rows["mark,weight=0"].psnr, abs=0.01)
    assert rows["green"].psnr < rows["same"].psnr - 0.1
