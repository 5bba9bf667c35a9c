"""Faults caused with real processes: the result equals an undisturbed run's.

What a fault leaves in an output is tried for every stage. What it does to the cluster is the same
for all, so the stages take turns.
"""

import logging
import os
import shutil
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
import zarr

import daskfacesr
from daskfacesr import Refused, RunFailed
from daskfacesr.cluster import Cluster
from daskfacesr.options import RunOptions
from tests.graphs import write_upscaler
from tests.processes import ROOT, free_port, wait_for
from tests.saboteur import HELD_FROM
from tests.samples import flip_a_bit, modified, write_array, write_folder

CHUNKS = 8
OUTSIDE = "hallucinate with an outside model"


def contents(output):
    if not (output / "zarr.json").exists():
        return {name: (output / name).read_bytes() for name in modified(output)}
    return {name: array[:].tolist() for name, array in zarr.open_group(output, mode="r").arrays()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, unseen, small, model_path):
    """For each stage: its input, its options and what it writes."""
    folder = tmp_path_factory.mktemp("undisturbed")
    stages = {
        "ingest": (write_folder(folder / "photos", unseen), {"chunk_size": 6}),
        "hallucinate": (
            write_array(folder / "in.zarr", small, chunks=(6, *small.shape[1:])),
            {"chunk_size": 6, "model": model_path},
        ),
        "export": (folder / "hallucinate", {}),
        OUTSIDE: (
            folder / "in.zarr",
            {"chunk_size": 6, "model": write_upscaler(folder / "m.onnx")},
        ),
    }
    for stage, (source, options) in stages.items():
        getattr(daskfacesr, stage.split()[0])(source, folder / stage, **options)
    return {stage: (*given, contents(folder / stage)) for stage, given in stages.items()}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A sabotaged cluster that replaces its dead workers, and the folder that controls it."""
    control = tmp_path_factory.mktemp("control")
    settings = {
        "distributed.worker.preload": ["tests.saboteur"],
        "distributed.scheduler.allowed-failures": 0,
    }
    with Cluster(RunOptions(workers=2, dashboard_address="127.0.0.1:0")) as cluster:
        with pytest.MonkeyPatch.context() as patch, dask.config.set(settings):
            patch.setenv("SABOTEUR", str(control))
            client = cluster.connection.client
        yield client, control


class Job:
    def __init__(self, stage, undisturbed, processes, shared):
        self.stage, self.processes = stage.split()[0], processes
        self.client, self.control = shared
        self.source, self.options, self.expected = undisturbed[stage]
        self.output = processes.folder / "out"
        for file in self.control.iterdir():
            file.unlink()
        processes.environment |= {
            "SABOTEUR": str(self.control),
            "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.saboteur']",
        }

    def call(self, **options):
        """The job from Python, on the shared cluster."""
        options = {"client": self.client} | self.options | options
        return getattr(daskfacesr, self.stage)(self.source, self.output, **options)

    def start(self, *extra, output=None, cluster=None):
        """The job as a command: on the test's own cluster if it has one, or the shared one."""
        address = getattr(self.processes, "address", self.client.scheduler.address)
        arguments = [*extra, *(["--scheduler", address] if cluster is None else cluster)]
        for name, value in self.options.items():
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return self.processes.job(self.stage, self.source, output or self.output, *arguments)

    def start_and_hold(self, *extra, **options):
        """Returns when the workers are held part of the way through."""
        (self.control / "hold").touch()
        driver = self.start(*extra, **options)
        wait_for(lambda: self.signed() or driver.poll() is not None)
        assert driver.poll() is None, driver.output
        return driver

    def release(self):
        (self.control / "hold").unlink()

    def signed(self):
        return Counter(int(file.name.split("-")[1]) for file in self.control.glob("signed-*"))

    def assert_unfinished(self):
        if self.stage == "export":
            assert not (self.output / "metrics.csv").exists()
        else:
            assert daskfacesr.status(self.output).exit_code == 1

    def assert_right(self, repeats=()):
        assert contents(self.output) == self.expected
        assert {index for index, count in self.signed().items() if count > 1} <= set(repeats)

    def assert_resumes(self, caplog):
        self.assert_unfinished()
        self.release()
        with caplog.at_level(logging.INFO, "daskfacesr"):
            assert self.call().exit_code == 0
        assert "already done" in caplog.text
        self.assert_right()

    def jobs_held(self):
        """The most jobs that one of the shared cluster's workers holds: a step and a map each."""
        held = self.client.run(lambda dask_worker: list(dask_worker.plugins))
        return max(str(names).count("daskfacesr-") for names in held.values()) / 2


@pytest.fixture(params=["ingest", "hallucinate", "export"])
def job(request, undisturbed, processes, shared):
    return Job(request.param, undisturbed, processes, shared)


def only(*stages):
    return pytest.mark.parametrize("job", stages, indirect=True)


@only("ingest", "export")
def test_a_rerun_resumes_after_a_killed_driver(job, caplog):
    driver = job.start_and_hold()
    driver.kill()
    driver.wait()
    wait_for(lambda: job.jobs_held() == 0)
    job.assert_resumes(caplog)


@only(OUTSIDE)
def test_a_killed_driver_takes_its_workers_along_and_a_rerun_resumes(job, caplog):
    driver = job.start_and_hold(cluster=["--workers", 2])
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in family))
    job.assert_resumes(caplog)


@pytest.mark.parametrize(
    ("job", "number", "cluster"),
    [
        ("ingest", signal.SIGINT, None),
        ("export", signal.SIGINT, ["--workers", 1]),
        ("hallucinate", signal.SIGTERM, None),
    ],
    indirect=["job"],
)
def test_ctrl_c_or_a_batch_systems_sigterm_ends_cleanly_and_a_rerun_resumes(
    job, number, cluster, caplog
):
    driver = job.start_and_hold(cluster=cluster)
    driver.signal_group(number)
    driver.ends_with(1, "Interrupted")
    job.assert_resumes(caplog)


def test_a_slow_model_gets_short_chunks_so_that_a_kill_loses_little(small, tmp_path, monkeypatch):
    def slow(faces):
        time.sleep(0.01 * len(faces))
        return faces.repeat(2, axis=1).repeat(2, axis=2)

    # A face now takes longer than a chunk should.
    monkeypatch.setattr("daskfacesr.methods.outside._CHUNK_SECONDS", 1e-6)
    daskfacesr.hallucinate(small, tmp_path / "out.zarr", model=slow, scale=2)
    assert daskfacesr.status(tmp_path / "out.zarr").chunks == len(small)


@only("hallucinate")
def test_a_killed_leave_one_out_keeps_the_folds_it_had_fitted(job, bank_path, tmp_path):
    job.source, job.options = bank_path, {"leave_one_out": True, "folds": 6, "method": "eigen"}
    daskfacesr.hallucinate(bank_path, tmp_path / "whole", **job.options)
    (job.control / "hold").touch()
    driver = job.start()
    wait_for(lambda: list(job.control.glob("fitted-*")))
    driver.signal_group()
    driver.wait()
    wait_for(lambda: job.jobs_held() == 0)
    job.assert_unfinished()
    job.release()
    assert job.call().exit_code == 0
    folds = [int(file.name.split("-")[1]) for file in job.control.glob("fitted-*")]
    assert sorted(folds) == list(range(6))
    assert contents(job.output)["images"] == contents(tmp_path / "whole")["images"]


@only(OUTSIDE, "export")
def test_a_job_outlives_all_its_workers_and_a_second_start_is_refused(job, processes):
    _, (worker,) = processes.cluster(workers=1)
    driver = job.start_and_hold()
    with pytest.raises(Refused, match=f"process {driver.pid}"):
        job.call()
    worker.signal_group()
    job.release()
    processes.worker()
    driver.ends_with(0)
    job.assert_right()


@only("ingest")
def test_the_other_worker_finishes_for_a_killed_one(job, processes):
    _, workers = processes.cluster()
    driver = job.start_and_hold()
    workers[0].signal_group()
    job.release()
    driver.ends_with(0)
    job.assert_right()


@only("ingest")
def test_without_workers_a_job_gives_up_and_a_late_one_is_enough(job, processes):
    processes.scheduler()
    wait_for((processes.folder / "scheduler.json").exists)
    with pytest.raises(RunFailed, match="no workers for 1 s"):
        job.call(client=None, scheduler=processes.address, patience=1)
    driver = job.start()
    wait_for(lambda: "Waiting" in driver.output)
    processes.worker()
    driver.ends_with(0)
    job.assert_right()


@pytest.mark.parametrize(
    ("job", "fault"),
    [
        ("ingest", "scheduler killed"),
        ("hallucinate", "scheduler frozen"),
        ("export", "workers never replaced"),
    ],
    indirect=["job"],
)
def test_a_lost_cluster_ends_the_run_and_another_finishes_it(job, processes, fault, caplog):
    scheduler, (worker,) = processes.cluster(workers=1)
    driver = job.start_and_hold("--patience", 4)
    victim = scheduler if "scheduler" in fault else worker
    victim.signal_group(signal.SIGSTOP if "frozen" in fault else signal.SIGKILL)
    driver.ends_with(1, "scheduler is gone" if victim is scheduler else "no workers")
    worker.signal_group()
    job.assert_resumes(caplog)


def test_an_unreachable_scheduler_is_named(job):
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(RunFailed, match=f"Cannot reach the scheduler at {address}"):
        job.call(client=None, scheduler=address, patience=0.3)
    assert not job.output.exists()


def test_a_disk_that_takes_no_more_ends_the_run_and_loses_nothing(job):
    (job.control / "full").touch()
    with pytest.raises(RunFailed, match="File too large"):
        job.call()
    job.assert_unfinished()
    wait_for(lambda: not any(job.client.run(lambda dask_worker: dask_worker.active_keys).values()))
    (job.control / "full").unlink()
    assert job.call().exit_code == 0
    job.assert_right()
    assert not list(job.output.rglob("*.partial"))


@only("hallucinate")
def test_a_stalled_read_ends_even_a_job_in_the_driver_and_loses_nothing(job, tmp_path):
    job.source = shutil.copytree(job.source, tmp_path / "in.zarr")
    chunk = job.source / f"c/{HELD_FROM}/0/0"
    chunk.rename(tmp_path / "kept")
    os.mkfifo(chunk)
    output = job.start("--patience", 0.6, cluster=[]).ends_with(1, "Check the storage")
    assert f"Chunk {HELD_FROM} stalled: it waited 2.4 s" in output
    assert "for its 'read' step in this process. Trying it again" in output
    job.assert_unfinished()
    (tmp_path / "kept").replace(chunk)
    assert job.call().exit_code == 0
    job.assert_right()
    assert 0 not in job.signed()


def test_a_chunk_that_kills_its_worker_fails_alone(job):
    (job.control / "poison-4").touch()
    if job.stage == "export":
        with pytest.raises(RunFailed, match="Chunk 4"):
            job.call()
    else:
        assert job.call().exit_code == 3
        statuses = contents(job.output)["status"]
        assert [row for row, status in enumerate(statuses) if status != "ok"] == list(range(24, 30))
        assert "killed every worker" in statuses[24]
    (job.control / "poison-4").unlink()
    assert job.call().exit_code == 0
    job.assert_right(repeats=[4])


@only("hallucinate")
@pytest.mark.parametrize("chunk_size", [6, 24], ids=["stopped early", "tried to the end"])
def test_a_job_whose_every_chunk_kills_its_worker_fails_as_a_whole(job, chunk_size):
    poisons = [job.control / f"poison-{index}" for index in range(CHUNKS)]
    for poison in poisons:
        poison.touch()
    with pytest.raises(RunFailed, match="too little memory"):
        job.call(chunk_size=chunk_size)
    job.assert_unfinished()
    for poison in poisons:
        poison.unlink()
    assert job.call(chunk_size=chunk_size).exit_code == 0
    assert contents(job.output)["images"] == job.expected["images"]


@pytest.mark.parametrize("kind", ["store", "plain array"])
@pytest.mark.parametrize("mode", ["bank", "leave one out", "fit"])
def test_a_damaged_bank_is_refused_before_any_model_or_face_is_made(
    kind, mode, bank, small, tmp_path
):
    path, output = tmp_path / "bank.zarr", tmp_path / "out.zarr"
    if kind == "store":
        daskfacesr.ingest(write_folder(tmp_path / "large", bank[:21]), path, chunk_size=7)
        flip_a_bit(path / "images/c/1/0/0")
    else:
        (write_array(path, bank[:21]) / "c/1/0/0").write_bytes(b"cut short")
    run = {
        "bank": lambda: daskfacesr.hallucinate(small, output, bank=path),
        "leave one out": lambda: daskfacesr.hallucinate(path, output, leave_one_out=True),
        "fit": lambda: daskfacesr.fit(path, output),
    }
    with pytest.raises(Refused, match=r"bank\.zarr"):
        run[mode]()
    assert not list(tmp_path.glob("out*"))


@only("hallucinate")
def test_two_jobs_share_a_cluster_and_a_killed_third_leaves_nothing_on_it(job, processes):
    doomed = job.start_and_hold()
    doomed.kill()
    doomed.wait()
    wait_for(lambda: job.jobs_held() == 0)
    before = job.signed().total()
    twin = job.start(output=processes.folder / "twin")
    wait_for(lambda: job.signed().total() > before)
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(job.call)
        wait_for(lambda: job.jobs_held() == 2)
        job.release()
        assert ours.result().exit_code == 0
    twin.ends_with(0)
    assert contents(job.output) == contents(processes.folder / "twin") == job.expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_output_writes_nothing(job, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    job.client.run(os.chdir, str(elsewhere))
    monkeypatch.chdir(tmp_path)
    # One path that means another place to each process, as a missing mount does.
    job.output = "/proc/self/cwd/out"
    try:
        with pytest.raises(RunFailed, match="cannot see /proc/self/cwd/out"):
            job.call()
    finally:
        job.client.run(os.chdir, str(ROOT))
    assert not (elsewhere / "out").exists()
    job.output = tmp_path / "out"
    job.assert_unfinished()


@only("hallucinate")
def test_a_worker_with_another_version_does_no_work_even_if_it_joins_late(job, processes):
    other = processes.folder / "other"
    shutil.copytree(ROOT / "daskfacesr", other / "daskfacesr")
    version = other / "daskfacesr/version.py"
    version.write_text(version.read_text().replace(daskfacesr.__version__, "0.0.1"))
    _, (worker,) = processes.cluster(workers=1)
    driver = job.start_and_hold()
    worker.signal_group()
    before = job.signed()
    job.release()
    processes.worker(PYTHONPATH=f"{other}{os.pathsep}{ROOT}")
    driver.ends_with(1, "another version of daskfacesr (0.0.1")
    with pytest.raises(Refused, match=r"another version of daskfacesr \(0\.0\.1"):
        job.call(client=None, scheduler=processes.address)
    assert job.signed() == before
