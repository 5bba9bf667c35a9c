import doctest

import numpy as np
import pytest

import daskfacesr
from tests.samples import write_folder

PUBLIC = [name for name in dir(daskfacesr) if name[0] != "_"]
FUNCTIONS = [
    "compare",
    "export",
    "fit",
    "hallucinate",
    "ingest",
    "load_model",
    "open",
    "report",
    "restore",
    "status",
]


def test_dir_lists_the_public_names():
    assert {*FUNCTIONS, "Degradation", "Method", "Model", "Refused", "RunFailed"} <= {*PUBLIC}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_has_an_example_that_runs(name, bank, small, unseen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", unseen[:8])
    names = {"daskfacesr": daskfacesr, "np": np, "large": bank, "small": small[:8]}
    text = getattr(daskfacesr, name).__doc__
    assert "Parameters\n" in text
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_a_python_callers_errors_name_keywords(small, tmp_path):
    with pytest.raises(daskfacesr.Refused, match=r"Add leave_one_out=True\.$"):
        daskfacesr.hallucinate(small, tmp_path / "out.zarr", folds=3)
    with pytest.raises(daskfacesr.Refused, match="/--overwrite does not exist"):
        daskfacesr.hallucinate(tmp_path / "--overwrite", tmp_path / "out.zarr")
