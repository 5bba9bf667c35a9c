"""Methods from other packages, through the entry point group `daskfacesr.methods`."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from distributed import Client, LocalCluster

import daskfacesr
from tests.samples import read, write_array, write_folder

PROJECT = """
[project]
name = "meanface"
version = "1"

[project.entry-points."daskfacesr.methods"]
mean-face = "meanface:MeanFace"
misnamed = "meanface:MeanFace"
no-method = "meanface:np"
broken = "meanface_missing:MeanFace"
residue = "meanface:MeanFace"
"""
MODULE = """
from dataclasses import dataclass

import numpy as np

from daskfacesr import Method, parameter


@dataclass(frozen=True)
class MeanFace(Method):
    name = "mean-face"

    average: str = parameter("mean", "which average", choices=("mean", "median"))

    def fit(self, pairs):
        return {"face": getattr(np, self.average)(pairs.large, axis=0).astype(np.uint8)}

    def bind(self, arrays):
        return lambda faces: np.repeat(arrays["face"][None], len(faces), axis=0)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed the package."""
    source, target = (tmp_path_factory.mktemp(name) for name in ("source", "site"))
    (source / "pyproject.toml").write_text(PROJECT)
    (source / "meanface.py").write_text(MODULE)
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    command = sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source
    subprocess.run(command, check=True)
    return str(target)


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    yield
    sys.modules.pop("meanface", None)


@pytest.fixture
def worker_without_it():
    """Its own cluster, started first, since a worker takes over its parent's import path."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_it_leaves_people_out_on_a_cluster_once_the_workers_have_it(
    worker_without_it, installed, site, bank, tmp_path
):
    faces, output = bank[::40], tmp_path / "out.zarr"
    source = write_array(tmp_path / "faces.zarr", faces)

    def run():
        daskfacesr.hallucinate(
            source,
            output,
            leave_one_out=True,
            method="mean-face",
            parameters={"average": "median"},
            client=worker_without_it,
        )

    with pytest.raises(
        daskfacesr.RunFailed, match=r"'meanface'.*Install the package .* every worker"
    ):
        run()
    worker_without_it.run(exec, f"import sys; sys.path.append({site!r})")
    run()
    others = [np.median(np.delete(faces, row, axis=0), axis=0) for row in range(len(faces))]
    assert (read(output) == np.stack(others).astype(np.uint8)).all()


def test_a_stored_model_names_it_and_needs_it_installed(installed, site, bank, small, tmp_path):
    path = tmp_path / "model.zarr"
    fitted = daskfacesr.fit(bank[:4], path, method="mean-face")
    assert (daskfacesr.load_model(path)(small) == fitted(small)).all()
    assert "meanface" not in (path / "zarr.json").read_text().lower()
    sys.path.remove(site)
    with pytest.raises(
        daskfacesr.Refused, match=r"Unknown method 'mean-face'.*install the package"
    ):
        daskfacesr.load_model(path)


def test_a_stored_model_cannot_name_code_to_import(installed, bank, tmp_path):
    daskfacesr.fit(bank[:4], path := tmp_path / "model.zarr", method="bicubic")
    stored = json.loads((path / "zarr.json").read_text())
    stored["attributes"]["settings"]["method"] = "meanface:MeanFace"
    (path / "zarr.json").write_text(json.dumps(stored))
    with pytest.raises(daskfacesr.Refused, match="Unknown method"):
        daskfacesr.load_model(path)
    assert "meanface" not in sys.modules


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", "could not be loaded from meanface_missing"),
        ("no-method", "no subclass of daskfacesr.Method"),
        ("misnamed", "whose name is 'mean-face'"),
        ("absent", "Choose residue, .*mean-face"),
    ],
)
def test_a_faulty_entry_point_is_named(installed, bank, name, message):
    with pytest.raises(daskfacesr.Refused, match=message):
        daskfacesr.fit(bank[:4], method=name)


def test_a_package_cannot_replace_a_built_in_method(installed, bank):
    assert "tile_weights" in daskfacesr.fit(bank[:4], method="residue").arrays
    assert "meanface" not in sys.modules


def test_an_instance_needs_no_entry_point_and_its_run_can_be_repeated(bank, small, tmp_path):
    exec(MODULE.replace("mean-face", "unlisted"), namespace := {})
    source, output = write_array(tmp_path / "small.zarr", small[:3]), tmp_path / "out.zarr"
    for _ in range(2):
        method = namespace["MeanFace"](average="median")
        daskfacesr.hallucinate(source, output, bank=bank[:5], method=method)
        assert (read(output) == np.median(bank[:5], axis=0)).all()
    with pytest.raises(daskfacesr.Refused, match="parameters was"):
        daskfacesr.hallucinate(source, output, bank=bank[:5], method=namespace["MeanFace"]())


def test_a_method_of_any_size_is_fitted_saved_and_run_on_images_of_many_sizes(bank, tmp_path):
    @dataclass(frozen=True)
    class Blocks(daskfacesr.Method):
        name, any_size = "any-blocks", True

        def fit(self, pairs):
            return {"scale": np.array([pairs.scale])}

        def bind(self, arrays):
            return lambda faces: faces.repeat(arrays["scale"][0], 1).repeat(arrays["scale"][0], 2)

    images = [bank[0, :9, :7], bank[1, :20, :30]]
    photos, output = write_folder(tmp_path / "photos", images), tmp_path / "out.zarr"
    daskfacesr.fit(bank[:3], tmp_path / "model.zarr", method=Blocks(), scale=2)
    daskfacesr.hallucinate(photos, output, model=tmp_path / "model.zarr")
    for image, restored in zip(images, daskfacesr.open(output).images, strict=True):
        assert np.array_equal(restored, image.repeat(2, 0).repeat(2, 1))


def test_an_instance_cannot_pass_for_a_built_in_method(bank):
    exec(MODULE.replace("mean-face", "residue"), namespace := {})
    with pytest.raises(daskfacesr.Refused, match="Set another `name`"):
        daskfacesr.fit(bank[:4], method=namespace["MeanFace"]())
