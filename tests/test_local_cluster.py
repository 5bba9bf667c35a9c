"""The cluster that a job starts for itself, and what a job leaves on any cluster."""

import gc
import os
import re
import tempfile
import time
import uuid
from urllib.request import urlopen

import dask.system
import psutil
import pytest

import daskfacesr
from daskfacesr.cluster import Cluster, run
from daskfacesr.errors import RunFailed
from daskfacesr.options import RunOptions
from tests.processes import wait_for
from tests.samples import write_folder


def process_id(index, seconds):
    time.sleep(seconds)
    return os.getpid()


def page(client, path):
    with urlopen(client.dashboard_link.removesuffix("/status") + path) as answer:
        return answer.read().decode()


def test_a_large_job_gets_workers_and_a_dashboard_on_loopback_and_leaves_nothing_behind(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children(recursive=True))
    with Cluster(RunOptions()) as cluster:
        assert cluster.threads > 0
        assert set(psutil.Process().children(recursive=True)) == before
        cluster.scale_for(run.LARGE_JOB)
        assert cluster.map_all("who", process_id, {0: 0}) != {0: os.getpid()}
        assert "Bokeh" in page(cluster.connection.client, "/status")
        family = set(psutil.Process().children(recursive=True)) - before
        sockets = [socket for one in family for socket in one.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))
    assert not list(tmp_path.iterdir())


def test_a_small_job_that_proves_slow_moves_to_a_cluster(monkeypatch):
    monkeypatch.setattr(run, "SLOW_JOB_SECONDS", 0.1)
    monkeypatch.setattr(dask.system, "CPU_COUNT", 1)
    with Cluster(RunOptions()) as cluster:
        found = cluster.map_all("who", process_id, dict.fromkeys(range(8), 0.05))
    assert [pid == os.getpid() for pid in found.values()] == [True] + [False] * 7


SCRIPT = """
import gc, os, threadpoolctl
from daskfacesr.cluster import Cluster, connect
from daskfacesr.options import RunOptions

def blas(*_):
    import numpy
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

def look():
    return dict(os.environ), blas(), gc.get_freeze_count() > 1000

def main():
    print("started")
    gc.freeze()
    before = look()
    for workers in None, 1:
        with Cluster(RunOptions(workers=workers, patience=float("inf"))) as cluster:
            assert cluster.map_all("blas", blas, {0: 0, 1: 1}) == {0: {1}, 1: {1}}
        assert look() == before
"""


@pytest.mark.parametrize(
    "ending",
    ["main()", "connect.WINDOWS = True\nif __name__ == '__main__': main()"],
    ids=["without a main guard", "as on Windows"],
)
def test_a_script_runs_once_and_gets_its_environment_back(processes, ending):
    processes.environment = {
        name: value for name, value in processes.environment.items() if "_THREADS" not in name
    }
    (script := processes.folder / "scripts/job.py").parent.mkdir()
    script.write_text(SCRIPT + ending)
    (processes.folder / "distributed.py").write_text("raise SystemExit('the wrong module')")
    assert processes.python(script).ends_with(0) == "started\n"


def test_a_job_leaves_the_callers_frozen_objects_frozen(small, model_path, tmp_path):
    folder = write_folder(tmp_path / "in", small[:2])
    gc.freeze()
    try:
        daskfacesr.hallucinate(folder, tmp_path / "o.zarr", model=model_path, export=tmp_path / "o")
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()


def test_a_cluster_that_cannot_start_says_why():
    with (
        dask.config.set({"distributed.scheduler.preload": ["no_such_preload"]}),
        Cluster(RunOptions(workers=1)) as cluster,
        pytest.raises(RunFailed, match=r"did not start.*no_such_preload"),
    ):
        cluster.map_all("max", max, {0: 0})


def plugins(client):
    held = client.run_on_scheduler(
        lambda dask_scheduler: [
            *dask_scheduler.plugins,
            *dask_scheduler.worker_plugins,
            *dask_scheduler.task_metadata,
        ]
    )
    on_workers = client.run(lambda dask_worker: list(dask_worker.plugins))
    return re.findall(r"daskfacesr[\w-]*", f"{held} {on_workers}")


def test_a_job_takes_its_plugins_along_whether_it_ends_or_is_killed(client, processes):
    with Cluster(RunOptions(client=client)) as cluster:
        cluster.map_all("max", max, {0: 0})
        assert not plugins(client)
        next(abandoned := cluster.map("max", max, {0: 0, 1: 1}))
        assert len(plugins(client)) == 5
    assert not plugins(client)
    assert not list(abandoned)
    script = f"""
import os
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
for _ in Cluster(RunOptions(scheduler={client.scheduler.address!r})).map("max", max, {{0: 0}}):
    os._exit(9)
"""
    processes.python("-c", script).ends_with(9)
    wait_for(lambda: not plugins(client), 10)


def test_gauges_follow_a_job_while_it_runs_and_keep_its_last_values(client):
    output, values = uuid.uuid4().hex, {"faces_total": 9, "faces_done": 2}

    def shown():
        line = rf'daskfacesr_(\w+){{output="{output}",stage="test"}} (\S+)'
        return {name: float(value) for name, value in re.findall(line, page(client, "/metrics"))}

    with Cluster(RunOptions(client=client)) as cluster:
        assert cluster.threads == 2
        assert not shown()
        with cluster.publish_gauges("test", output, lambda: dict(values)):
            assert shown() == values
            values["faces_done"] = 5
            wait_for(lambda: shown() == values, 10)
            values |= {"faces_done": 8, "faces_failed": 1, "mean_psnr": 31.5}
    assert shown() == values
