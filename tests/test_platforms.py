"""No platform is asked for a package that has no wheel for it, nor denied one that it can use."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.processes import ROOT

# From the files that each project has published: the last Python that slimeface is of use on, the
# last that ONNX Runtime has a wheel for, and ONNX Runtime's last release if it has left.
PLATFORMS = {
    ("linux", "x86_64"): (13, 14, None),
    ("linux", "aarch64"): (0, 14, None),
    ("darwin", "x86_64"): (13, 13, "1.23.2"),
    ("darwin", "arm64"): (0, 14, None),
    ("win32", "AMD64"): (0, 14, None),
}


@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_each_platform_is_asked_only_for_wheels_that_it_has(system, machine):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"].get("detect", [])]
    last_detector, last_engine, last_release = PLATFORMS[system, machine]
    for python in range(11, 16):
        here = {"sys_platform": system, "platform_machine": machine}
        here["python_version"] = f"3.{python}"
        asked = [r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(here)]
        engines = [one.specifier for one in asked if one.name == "onnxruntime"]
        assert ("slimeface" in {one.name for one in asked}) == (python <= last_detector)
        assert len(engines) == (python <= last_engine)
        assert not last_release or all(last_release in versions for versions in engines)
