"""A job that cannot go on says what it waits for, and ends. One that is only slow is left alone."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, Status

from daskfacesr.cluster import Cluster, Stopwatch
from daskfacesr.errors import RunFailed
from daskfacesr.io.source import ArraySource
from daskfacesr.options import RunOptions
from tests.processes import wait_for
from tests.samples import write_array

PATIENCE = 0.4


@pytest.fixture(params=["driver", "workers"])
def cluster(request, client):
    options = RunOptions(client=client if request.param == "workers" else None, patience=PATIENCE)
    with Cluster(options) as cluster:
        yield cluster


def cluster_of(client, patience=60):
    return Cluster(RunOptions(client=client, patience=patience))


@pytest.fixture
def pipe(tmp_path):
    """A file whose reader blocks until somebody writes."""
    os.mkfifo(path := tmp_path / "pipe")
    yield path
    os.close(os.open(path, os.O_RDWR))


def test_a_stalled_read_is_named_tried_again_and_ends_the_job(cluster, pipe, caplog):
    def read(index, path):
        with Stopwatch()("read"):
            return path.read_bytes()

    with pytest.raises(RunFailed, match=r"Chunk 5 stalled.* 1\.6 s for its 'read'.*\n.*patience"):
        cluster.map_all("read", read, {5: pipe})
    assert caplog.text.count("Trying it again") == 2


def test_a_stalled_read_holds_up_neither_other_chunks_nor_its_own_retry(small):
    entered, released = threading.Event(), threading.Event()

    def stalling_once(piece):
        if not entered.is_set():
            entered.set()
            released.wait()
        return piece

    part = ArraySource(small, stalling_once).part(slice(0, 6))
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: part.content)
        entered.wait()
        try:
            assert len(pool.submit(lambda: part.content).result(30)) == 6
        finally:
            released.set()


def test_an_attempt_that_wakes_after_its_retry_writes_nothing(cluster, pipe, tmp_path):
    def copy(index, folder):
        watch = Stopwatch()
        try:
            (folder / "first").mkdir()
            with watch("read"):
                text = pipe.read_text()
        except FileExistsError:
            text = "retry"
        try:
            with watch("write"):
                (folder / "out").write_text(text)
        finally:
            (folder / f"ended-{text}").touch()

    cluster.map_all("copy", copy, {0: tmp_path})
    pipe.write_text("stale")
    wait_for((tmp_path / "ended-stale").exists)
    assert (tmp_path / "out").read_text() == "retry"


@pytest.mark.parametrize("work", ["computing in another thread", "reading slowly"])
def test_slow_healthy_work_is_done_once(cluster, work, caplog):
    def slow(index, seconds):
        end = time.monotonic() + seconds

        def compute():
            while time.monotonic() < end:
                sum(range(1000))

        if work == "computing in another thread":
            with ThreadPoolExecutor() as pool:
                pool.submit(compute).result()
        while time.monotonic() < end:
            with Stopwatch()("read"):
                time.sleep(0.1)
        return "done"

    assert cluster.map_all("slow", slow, {0: 3 * PATIENCE}) == {0: "done"}
    assert "Trying it again" not in caplog.text


def test_the_drivers_own_stalled_read_is_named_and_ends_the_job(processes, bank, tmp_path):
    chunk = write_array(tmp_path / "bank.zarr", bank[:14]) / "c/1/0/0"
    chunk.unlink()
    os.mkfifo(chunk)
    script = """
import runpy, time
from daskfacesr.cluster import watchdog
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
watchdog._DRIVER_CHECK_SECONDS = 0.05
with Cluster(RunOptions(patience=0.1)) as cluster:
    end = time.monotonic() + 1.6
    while time.monotonic() < end:
        pass
    for _ in cluster.map("max", max, {0: 0}):
        time.sleep(1.6)
print("A busy driver and one that waits for chunks were left alone.")
runpy.run_module("jobs.fit", run_name="__main__")
"""
    fit = processes.python("-c", script, "bank.zarr", "model.zarr", "--patience", 0.1)
    output = fit.ends_with(1, f"waited 1.2 s for {tmp_path / 'bank.zarr'}")
    assert "left alone" in output
    assert f"Waiting for {tmp_path / 'bank.zarr'}" in output


@contextmanager
def in_process(workers):
    """Dask neither pauses nor resumes these workers, nor moves their tasks: only the job does."""
    off = {f"distributed.worker.memory.{limit}": False for limit in ("pause", "spill", "target")}
    with (
        dask.config.set(off | {"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def pause(client, addresses=None):
    client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused), workers=addresses)


def wait_for_file(index, file):
    while not file.exists():
        with Stopwatch()("read"):
            file.with_name(f"started-{index}").touch()
            time.sleep(0.02)
    return index


def test_workers_all_paused_for_memory_finish_their_chunk_and_then_end_the_job(tmp_path, caplog):
    go, finished = tmp_path / "go", []

    def meddle():
        started = wait_for(lambda: list(tmp_path.glob("started-*")))
        pause(client)
        time.sleep(3)  # longer than the patience: a paused worker that still works is waited for
        go.touch()
        return int(started[0].name[-1])

    with in_process(workers=1) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(meddle)
        with cluster_of(client, 1) as cluster, pytest.raises(RunFailed, match="--memory-limit"):
            finished += cluster.map("wait", wait_for_file, dict.fromkeys(range(3), go))
        assert finished == [(first.result(), first.result())]
        assert "Dask has paused 1 worker for lack of memory" in caplog.text
        with cluster_of(client, 0.3) as cluster, pytest.raises(RunFailed, match="--memory-limit"):
            cluster.map_all("max", max, {0: 0})


def test_a_chunk_waiting_on_a_paused_worker_moves_to_another_and_a_running_one_stays(
    tmp_path, caplog
):
    go = tmp_path / "go"

    def meddle():
        try:
            wait_for(lambda: len(list(tmp_path.glob("started-*"))) == 2)
            held = wait_for(lambda: [at for at, keys in client.processing().items() if keys[1:]])
            pause(client, held)
            wait_for(lambda: "Moving it" in caplog.text, 30)
            time.sleep(1.5)  # for another look at the workers
        finally:
            go.touch()

    with in_process(workers=2) as client, ThreadPoolExecutor() as pool:
        # As on a busy or a large cluster, the scheduler has not heard what they are running.
        client.run(lambda dask_worker: dask_worker.periodic_callbacks["heartbeat"].stop())
        meddling = pool.submit(meddle)
        with cluster_of(client) as cluster:
            found = cluster.map_all("wait", wait_for_file, dict.fromkeys(range(3), go))
        meddling.result()
    assert found == {0: 0, 1: 1, 2: 2}
    assert caplog.text.count("paused for memory. Moving it") == 1


def test_an_adaptive_cluster_without_workers_grows_for_the_job():
    with in_process(workers=0) as client, cluster_of(client, 20) as cluster:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert cluster.threads == 1
        assert cluster.map_all("max", max, {1: 0, 2: 7}) == {1: 1, 2: 7}
