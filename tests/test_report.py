import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from PIL import Image

import daskfacesr
from daskfacesr import Refused
from daskfacesr.evaluate.subjects import interval_by_person
from daskfacesr.reporting.page import draw_curves, draw_histogram
from tests.samples import modified, read, write_array, write_folder

HOSTILE = "<img src=x onerror=alert(1)>.png"
LABEL = "=[red]a|b_c[/] *d* <i>&amp;$e$ \\input{f} 5% :smile:\n#"
SPLITS = {"mine": slice(4), "yours": slice(4, 8)}


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def result(bank_path, tmp_path):
    def make(name, source, **options):
        options = {"simulate": True, "bank": bank_path, "method": "eigen"} | options
        daskfacesr.hallucinate(source, tmp_path / name, **options)
        return tmp_path / name

    return make


@pytest.fixture(scope="module")
def plain(bank_path, unseen, tmp_path_factory):
    store = tmp_path_factory.mktemp("plain") / "a.zarr"
    daskfacesr.hallucinate(unseen[:2], store, simulate=True, bank=bank_path, method="eigen")
    return store


def test_results_are_ranked_in_a_page_that_stands_alone(result, unseen, tmp_path):
    folder = write_folder(tmp_path / "in", unseen[:4], [HOSTILE, "a.png", "b.png", "c.png"])
    (folder / "<b>cut.png").touch()
    results = [result(f"{method}.zarr", folder, method=method) for method in ("eigen", "residue")]
    # As a shell's *.zarr would, this names the models and the ingested files too.
    everything = sorted(tmp_path.glob("*.zarr"))
    assert len(everything) > len(results)
    rows = {row.label: row for row in daskfacesr.report(everything, tmp_path / "r.html")}
    assert list(rows) == ["residue", "bicubic", "eigen"]
    assert rows["eigen"].psnr == pytest.approx(np.nanmean(read(results[0], "psnr")))
    assert rows["eigen"].gain == pytest.approx(rows["eigen"].psnr - rows["bicubic"].psnr)
    page = Page(tmp_path / "r.html")
    wanted = HOSTILE, "<b>cut.png", "empty file", "truth", "trust", "residue, eigen: bank.zarr"
    for text in *wanted, f"{rows['residue'].psnr:.3f}":
        assert text in page.text
    assert page.text.count("plausible guess") == 1
    assert "onerror" not in dict(page.attributes)
    assert {value[:5] for key, value in page.attributes if key in ("src", "href")} == {"data:"}
    assert len(daskfacesr.report(tmp_path / "*.zarr", tmp_path / "t.csv")) == 3


def test_a_bulk_result_shows_its_non_faces_even_without_its_input(result, small, tmp_path):
    faces = small.copy()
    faces[17] = np.random.default_rng(0).integers(0, 256, faces.shape[1:])
    bulk = result("bulk.zarr", source := write_array(tmp_path / "in.zarr", faces), simulate=False)
    shutil.rmtree(source)
    daskfacesr.report(bulk, tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    assert text.split("badly aligned.")[1].split()[0] == "000017"
    assert "input has moved" in text
    assert "PSNR" not in text


def test_each_data_set_and_scale_is_ranked_by_itself(result, unseen, tmp_path):
    mine, yours = (write_array(tmp_path / d / "test", unseen[rows]) for d, rows in SPLITS.items())
    results = [result("a.zarr", mine), result("b.zarr", yours), result("c.zarr", mine, scale=2)]
    daskfacesr.report(results, tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        found = {
            (line["data"], line["scale"]): float(line["psnr"])
            for line in csv.DictReader(file)
            if line["method"] == "eigen"
        }
    groups = ("mine/test", "4"), ("yours/test", "4"), ("mine/test", "2")
    means = (read(store, "psnr").mean() for store in results)
    assert found == pytest.approx(dict(zip(groups, means, strict=True)))
    headings, _, *rows = (
        line.split(" | ") for line in table(results, tmp_path / "t.md").split("\n")
    )
    cells = dict(zip(headings, next(row for row in rows if row[0] == "| eigen"), strict=True))
    for (data, scale), mean in found.items():
        assert cells[f"{data} x{scale} PSNR dB ↑"] == f"{mean:.3f}"


def test_the_order_in_which_faces_arrived_does_not_part_two_results(result, unseen, tmp_path):
    folder = write_folder(tmp_path / "in", unseen[1:3], ["b.png", "c.png"])
    result("grown.zarr", folder)
    write_folder(folder, unseen[:1], ["a.png"])
    results = [result(name, folder) for name in ("grown.zarr", "fresh.zarr")]
    assert read(results[0], "name").tolist() != read(results[1], "name").tolist()
    rows = {row.label: row for row in daskfacesr.report(results, tmp_path / "t.md")}
    assert len(rows) == 3
    grown, fresh = (rows[f"eigen ({store.name})"].gain_interval for store in results)
    assert grown == pytest.approx(fresh, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degradation": "box"}, "mixed against box"),
        ({"seed": 1}, "noise seed 0 against 1"),
        ({"convention": "matlab-y"}, "luminance against matlab-y"),
        ({"border": 4}, "border 0 against 4"),
    ],
)
def test_the_same_faces_under_other_rules_are_not_ranked(
    plain, result, unseen, tmp_path, options, message
):
    results = [plain, result("b.zarr", unseen[:2], **options)]
    with pytest.raises(Refused, match=message):
        daskfacesr.report(results, tmp_path / "r.html")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *[("r.html", b"<!DOCTYPE"), ("t.csv", b"method,"), ("t.TEX", b"% "), ("t.md", b"| method")],
        *[("f.png", b"\x89PNG"), ("f.pdf", b"%PDF")],
    ],
)
def test_the_suffix_chooses_the_format_and_a_report_is_replaced_when_asked(
    plain, tmp_path, name, start
):
    file = tmp_path / name
    daskfacesr.report(plain, file)
    with pytest.raises(Refused, match="overwrite=True"):
        daskfacesr.report(plain, file)
    daskfacesr.report(plain, file, overwrite=True)
    assert file.read_bytes().startswith(start)


def test_a_report_replaces_nothing_but_a_report(result, unseen, tmp_path):
    store = result("a.zarr", write_folder(tmp_path / "in", unseen[:2]))
    for name in "landmarks.csv", "paper.tex", "notes.md", "index.html":
        (tmp_path / name).write_text("method,mine\n")
    Figure().savefig(tmp_path / "plot.pdf")
    (tmp_path / "photo.html").symlink_to(tmp_path / "in/000.png")
    (tmp_path / "link").symlink_to(store / "images")
    before = modified(tmp_path)
    outputs = "in/000.png", "a.model.zarr/zarr.json", "a.zarr/r.html", "link/r.html", "t.txt", "in"
    for name in (
        *outputs,
        "landmarks.csv",
        "paper.tex",
        "notes.md",
        "index.html",
        "photo.html",
        "plot.pdf",
    ):
        with pytest.raises(Refused, match=r"Choose|End it in"):
            daskfacesr.report(store, tmp_path / name, overwrite=True)
    assert modified(tmp_path) == before


def test_a_result_of_many_sizes_and_no_bank_has_a_page(unseen, tmp_path):
    clear = np.dstack([unseen[2]] * 4)
    folder = write_folder(tmp_path / "in", [unseen[0][:8, :9], unseen[1], clear])
    for name, options in {"bulk": {}, "scored": {"simulate": True}}.items():
        daskfacesr.hallucinate(folder, tmp_path / f"{name}.zarr", **options)
        rows = daskfacesr.report(tmp_path / f"{name}.zarr", tmp_path / f"{name}.html")
        page = Page(tmp_path / f"{name}.html")
        assert page.attributes.count(("alt", "input")) == 9
        assert "No bank." in page.text
        assert "unlikeness" not in page.text
    # The first face is too small for SSIM.
    assert [(row.faces, 0 < row.ssim < 1) for row in rows] == [(3, True)] * 2


def test_a_photo_job_shows_its_faces_and_its_least_confident_detections(unseen, tmp_path):
    photos = write_folder(tmp_path / "photos", unseen[:3].repeat(3, 1).repeat(3, 2))
    boxes = "000.png,5,5,20,24,0.9", "000.png,60,60,14,16,0.3", "001.png,10,10,100,120,0.8"
    (tmp_path / "boxes.csv").write_text("\n".join(["name,x,y,width,height,confidence", *boxes]))
    daskfacesr.hallucinate(photos, tmp_path / "out.zarr", boxes=tmp_path / "boxes.csv")
    daskfacesr.report(tmp_path / "out.zarr", tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert "3 faces in 3 photos, of which 1 has none" in page.text
    assert {("alt", "Faces per photo"), ("alt", "Face sizes")} <= set(page.attributes)
    after, doubtful = page.text.split("Before and after")[1].split("Least confident detections")
    assert re.findall(r"(\d+) px wide", after) == ["14", "20", "100"]
    assert re.findall(r"confidence ([\d.]+)", doubtful) == ["0.30", "0.80", "0.90"]
    assert after.count("kept as it is") == read(tmp_path / "out.zarr", "kept").sum()


def test_a_face_that_was_left_unchanged_is_not_called_the_best(unseen, tmp_path):
    faces = np.concatenate([np.full((1, 56, 44), 90, np.uint8), unseen[:9]])
    daskfacesr.hallucinate(faces[:, ::2, ::2], tmp_path / "bulk.zarr")
    daskfacesr.hallucinate(faces, tmp_path / "scored.zarr", simulate=True, degradation="box")
    for name in "bulk", "scored":
        daskfacesr.report(tmp_path / f"{name}.zarr", tmp_path / f"{name}.html")
    bulk, scored = (Page(tmp_path / f"{name}.html").text for name in ("bulk", "scored"))
    assert "Best" not in bulk
    assert re.findall(r"0000\d\d", bulk.split("Changed least")[1])[0] == "000000"
    assert "000000" not in scored.split("Best faces")[1].split("Typical")[0]


@pytest.fixture(scope="module")
def compared(unseen, tmp_path_factory):
    """Tools whose results are the truth plus a constant, so that their PSNR is known."""
    root, truth = tmp_path_factory.mktemp("compared"), unseen[:8] // 2
    errors = {LABEL: 1, "picky": 2, "broken": 3}
    tools = {label: write_folder(root / str(by), truth + by) for label, by in errors.items()}
    (tools["picky"] / "007.png").unlink()
    for file in tools["broken"].iterdir():
        Image.new("L", (5, 5)).save(file)
    folder, options = write_folder(root / "faces", truth), {"convention": "rgb", "border": 4}
    daskfacesr.compare(folder, root / "out", outside=tools, **options)
    return root / "out"


def table(results, file):
    daskfacesr.report(results, file)
    return file.read_text(encoding="utf-8")


def test_every_mean_is_of_the_same_faces_unless_a_method_has_none(compared, tmp_path):
    lines = list(csv.DictReader(table(compared, tmp_path / "t.csv").splitlines(keepends=True)))
    assert [(line["method"], line["faces"], line["missing"]) for line in lines] == [
        (f"'{LABEL}", "7", "0"),
        ("picky", "7", "1"),
        ("bicubic", "7", "0"),
        ("broken", "0", "8"),
    ]
    assert float(lines[1]["psnr"]) == pytest.approx(20 * np.log10(255 / 2))
    assert float(lines[2]["psnr"]) == pytest.approx(
        read(compared / "bicubic.zarr", "psnr")[:7].mean()
    )
    assert (lines[3]["psnr"], lines[3]["higher_is_better"]) == ("", "psnr ssim")


@pytest.fixture(scope="module")
def tables(compared):
    """`compare` has written the page already."""
    files = {suffix: compared.parent / f"t.{suffix}" for suffix in ("md", "tex")}
    page = (compared / "report.html").read_text(encoding="utf-8")
    return {"html": page} | {suffix: table(compared, file) for suffix, file in files.items()}


def test_a_table_states_its_convention_its_intervals_and_which_way_is_better(
    compared, tables, tmp_path, caplog
):
    with caplog.at_level("INFO", "daskfacesr"):
        daskfacesr.report(compared, tmp_path / "t.csv")
    assert all(re.search(r"SSIM (↑|\$\\uparrow)", text) for text in tables.values())
    for text in *tables.values(), caplog.text:
        for wanted in "RGB, less a border of 4 px", "Higher is better", "means: 1 more", " to +":
            assert wanted in text


def test_a_label_stays_text(compared, tables):
    shown = LABEL.replace("\n", " ")
    tokens = MarkdownIt().enable("table").parse(tables["md"])
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text"}
    assert shown in [child.content for child in inline]
    assert r"\input" not in tables["tex"]
    assert "<i>" not in tables["html"]
    assert shown in Page(compared / "report.html").text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_table_compiles_and_fits_its_page_whatever_the_labels(
    compared, tables, unseen, tmp_path
):
    labels = (
        "W" * 300,
        "漢字 😀 Ж",
        "".join(map(chr, range(160, 270))),
        "".join(map(chr, range(270, 384))),
    )
    folder = write_folder(tmp_path / ("W&" * 60), unseen[:2])
    odd = {"M" * 64: lambda restored, _: -1e-30 * restored.mean(axis=(1, 2))}
    daskfacesr.compare(
        folder, tmp_path / "x2", scale=2, scores=odd, method=dict.fromkeys(labels, "spline")
    )
    text = tables["tex"] + table([compared, tmp_path / "x2"], tmp_path / "b.tex")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{text}\end{{document}}"
    )
    command = "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"
    log = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode("latin-1")
    assert "Output written" in log, log
    assert not re.search("Overfull|too large", log), log


def test_a_figure_has_the_input_each_method_and_the_truth_of_the_named_faces(
    compared, unseen, tmp_path, monkeypatch
):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    daskfacesr.report(compared, tmp_path / "named.png", face=["005.png", "001.png"])
    daskfacesr.report(compared, tmp_path / "ruled.png")
    named, ruled = (figure.axes for figure in drawn)
    assert [axes.get_title() for axes in named[:5:2]] == ["input", "picky", "truth"]
    assert [axes.get_ylabel() for axes in named[::5]] == ["005.png", "001.png"]
    assert (named[7].images[0].get_array() == unseen[1] // 2 + 2).all()
    assert named[7].get_xlabel().startswith("42.11 dB\nSSIM")
    # The tools' errors are the same for every face, so they gain most where bicubic is worst.
    plain = [float(axes.get_xlabel().split()[0]) for axes in ruled[3::5]]
    assert (len(plain), plain) == (5, sorted(plain))
    for file, message in ("f.png", "'007.png' is not a face that every"), ("t.md", "for a figure"):
        with pytest.raises(Refused, match=message):
            daskfacesr.report(compared, tmp_path / file, face="007.png")


@pytest.mark.parametrize("people", [100, 50_000])
def test_more_photos_of_the_same_people_do_not_narrow_the_interval(people):
    gains = np.random.default_rng(1).normal(size=people)
    low, high = interval_by_person(gains.repeat(9), np.arange(people).repeat(9))
    assert low < gains.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * gains.std() / people**0.5, rel=0.1)


def test_a_million_faces_make_small_charts():
    values = np.random.default_rng(0).normal(30, 2, 10**6)
    assert len(draw_curves({r"$\broken$": values})[0]) < 50_000
    assert len(draw_histogram(np.exp(values / 5).round(), "width", "faces")) < 50_000
