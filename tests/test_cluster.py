"""Cluster.map gives the same results and errors in the driver and on workers."""

import os
import sys
import time
import zlib
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType

import dask.array as da
import numpy as np
import pytest

from daskfacesr import version
from daskfacesr.cluster import Cluster, compute_array, workers
from daskfacesr.cluster.arrays import pack
from daskfacesr.errors import Refused, RunFailed
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.output import choose_chunk_size


@pytest.fixture(params=["driver", "workers"])
def cluster(request, client):
    with Cluster(RunOptions(client=client if request.param == "workers" else None)) as cluster:
        yield cluster


def test_a_class_from_the_callers_script_runs_and_returns(cluster):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        def scale(self, index, item):
            return Scaler(self.factor * item + index)

    found = cluster.map_all("scale", Scaler(10).scale, {5: 1, 0: 2, 3: 3})
    assert [(index, got.factor) for index, got in found.items()] == [(0, 20), (3, 33), (5, 15)]


def test_a_problem_arrives_as_it_is_and_other_errors_are_tried_three_times(cluster, tmp_path):
    def fail(index, error):
        with open(tmp_path / type(error).__name__, "a") as tally:
            tally.write("x")
        raise error

    with pytest.raises(Refused, match=r"^No\.$"):
        cluster.map_all("fail", fail, {0: Refused("No.")})
    with pytest.raises(RunFailed, match=r"Chunk 7 failed .*OSError: flaky"):
        cluster.map_all("fail", fail, {7: OSError("flaky")})
    assert [(tmp_path / name).read_text() for name in ("Refused", "OSError")] == ["x", "xxx"]


@pytest.mark.parametrize("kind", ["numpy", "lazy", "persisted"])
def test_items_may_hold_arrays(cluster, client, kind):
    values = np.arange(60).reshape(12, 5)
    array = values if kind == "numpy" else da.from_array(values - 1, chunks=(5, 2)) + 1
    array = client.persist(array) if kind == "persisted" else array
    items = {start: {"piece": array[start : start + 4]} for start in (0, 4, 8)}
    found = cluster.map_all("read", lambda index, item: compute_array(item["piece"]), items)
    assert np.array_equal(np.concatenate(list(found.values())), values)


def test_a_slice_of_a_dask_array_travels_without_the_rest():
    array = da.from_array(np.random.default_rng(0).random((100, 1000)), chunks=(1, 1000))
    assert len(pack(array[:2])) < array.nbytes / 20


def test_large_items_are_made_only_as_they_are_needed(cluster, monkeypatch):
    monkeypatch.setattr(workers, "_SCHEDULER_BYTES", 5000)
    count, made = 8 * os.cpu_count() + 40, []

    class Lazy(Mapping):
        def __len__(self):
            return count

        def __iter__(self):
            return iter(range(count))

        def __getitem__(self, index):
            made.append(index)
            return bytes(1000)

    ahead = [len(made) - done for done, _ in enumerate(cluster.map("x", lambda *_: 0, Lazy()))]
    assert made == list(range(count))
    assert max(ahead) <= max(6, os.cpu_count())


def test_a_package_that_a_worker_lacks_is_named(client, monkeypatch):
    outside = ModuleType("outside_method")
    exec("def restore(index, item): ...", vars(outside))
    monkeypatch.setitem(sys.modules, "outside_method", outside)
    with (
        Cluster(RunOptions(client=client)) as cluster,
        pytest.raises(RunFailed, match=r"cannot load this job.*outside_method.*Install"),
    ):
        cluster.map_all("restore", outside.restore, {0: 0})


def test_a_torch_module_from_the_callers_script_reaches_the_workers(client):
    import torch

    class Brighten(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(3.0))

        def forward(self, values):
            return self.gain * values

    module = Brighten()
    with Cluster(RunOptions(client=client)) as cluster, cluster.share(module):
        assert cluster.map_all("apply", lambda _, x: module(x).item(), {0: 2.0}) == {0: 6.0}


def test_a_shared_model_is_sent_and_loaded_once_for_all_the_maps_that_hold_it(client, tmp_path):
    class Weights:
        def __init__(self, content, note=None):
            self.content = content
            (tmp_path / f"{note}-{os.getpid()}-{time.time_ns()}").touch()

        def __reduce__(self):
            (tmp_path / f"sent-{time.time_ns()}").touch()
            return Weights, (self.content, "loaded")

    model = Weights(np.random.default_rng(0).bytes(5_000_001))
    with Cluster(RunOptions(client=client)) as cluster, cluster.share(model):
        for _ in range(3):
            items = dict.fromkeys(range(6))
            found = cluster.map_all("sum", lambda *_: zlib.crc32(model.content), items)
            assert set(found.values()) == {zlib.crc32(model.content)}
    assert len(list(tmp_path.glob("sent-*"))) == 1
    loaders = [file.name.split("-")[1] for file in tmp_path.glob("loaded-*")]
    assert 1 <= len(loaders) == len(set(loaders))


def test_endless_patience_is_accepted(cluster):
    options = replace(cluster.options, patience=float("inf"))
    with Cluster(options) as patient:
        assert patient.map_all("sleep", lambda _, x: time.sleep(x), {0: 1.2}) == {0: None}


def test_no_items_need_no_scheduler(tmp_path):
    with Cluster(RunOptions(scheduler_file=tmp_path / "absent", patience=0.01)) as cluster:
        assert cluster.map_all("nothing", max, {}) == {}


def test_a_small_job_never_imports_distributed(processes):
    processes.environment = {k: v for k, v in processes.environment.items() if "DASK_" not in k}
    script = """
import sys
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
with Cluster(RunOptions()) as cluster, cluster.publish_gauges("stage", "output", dict):
    cluster.scale_for(10)
    print(cluster.threads > 0, cluster.map_all("max", max, {1: 5}), "distributed" in sys.modules)
"""
    processes.python("-c", script, HOME=str(processes.folder)).ends_with(0, "True {1: 5} False")


def test_the_build_follows_code_and_weights_but_not_line_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(version, "__file__", tmp_path / "version.py")

    def build_with(name, content):
        (tmp_path / name).write_bytes(content)
        return version.build.__wrapped__()

    first = build_with("a.py", b"x = 1\n")
    assert build_with("a.py", b"x = 1\r\n") == build_with("a.pyc", b"1") == first
    others = build_with("a.py", b"x = 2\n"), build_with("w.onnx", b"1"), build_with("w.onnx", b"2")
    assert len({first, *others}) == 4


@pytest.mark.parametrize("count", [2, 256, 500, 1000, 10_000])
def test_a_large_cluster_gets_long_chunks_but_four_for_each_worker(count):
    unstarted, total = Cluster(RunOptions(workers=count)), 10**8
    faces = choose_chunk_size(total, 100 * 120, 1 << 16, unstarted)
    assert total / faces >= 4 * count
    # At 50 us a face, the fastest method's. A scheduler hands out about 1,000 chunks a second.
    assert count / (faces * 50e-6) < 1000 or total / faces == 4 * count
