import logging

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings
from PIL import Image
from threadpoolctl import threadpool_limits

import daskfacesr
from daskfacesr.api.demo import orl_files
from daskfacesr.console import log
from daskfacesr.imaging.degrade import Degradation
from tests.processes import Processes
from tests.samples import write_array

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
threadpool_limits(1, "blas")  # tests share the cores with each other and with their workers


def _orl(part, size):
    faces = [Image.open(file).resize(size, Image.Resampling.LANCZOS) for file in orl_files()[part]]
    return np.stack(faces)


@pytest.fixture(scope="session")
def bank():
    """200 real faces, 44x56: an odd and an even side at scale 4."""
    return _orl("bank", (44, 56))


@pytest.fixture(scope="session")
def unseen():
    """48 faces of other people."""
    return _orl("test", (44, 56))


@pytest.fixture(scope="session")
def small(unseen):
    return Degradation("box", 4)(unseen)


@pytest.fixture(scope="session")
def model_path(bank, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.zarr"
    daskfacesr.fit(bank, path, degradation="box")
    return path


@pytest.fixture(scope="session")
def model(model_path):
    return daskfacesr.load_model(model_path)


@pytest.fixture(scope="session")
def bank_path(bank, tmp_path_factory):
    return write_array(tmp_path_factory.mktemp("bank") / "bank.zarr", bank[::4])


@pytest.fixture(scope="session")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(autouse=True)
def quiet_log():
    """A command that a test runs in this process leaves the log printing."""
    yield
    log.handlers.clear()
    log.setLevel(logging.NOTSET)
    log.propagate = True


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
