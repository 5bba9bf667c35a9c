"""Each fault, for each stage, with real processes: the result equals an undisturbed run's."""

import os
import shutil
import signal
import sys
from collections import Counter

import psutil
import pytest
import zarr
from distributed import Client

import daskfacesr
from tests.processes import ROOT, free_port, wait_for
from tests.samples import modified, write_array, write_folder


def contents(output):
    if not (output / "zarr.json").exists():
        return {name: (output / name).read_bytes() for name in modified(output)}
    return {name: array[:].tolist() for name, array in zarr.open_group(output, mode="r").arrays()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, unseen, small, model_path, client):
    """For each stage: its input, its options and what it writes."""
    folder, options = tmp_path_factory.mktemp("undisturbed"), {"chunk_size": 6, "client": client}
    photos, probes = write_folder(folder / "photos", unseen), write_array(folder / "in.zarr", small)
    daskfacesr.ingest(photos, folder / "ingest", **options)
    daskfacesr.hallucinate(probes, folder / "hallucinate", model=model_path, **options)
    daskfacesr.export(folder / "hallucinate", folder / "export", client=client)
    return {
        "ingest": (photos, ["--chunk-size", 6], contents(folder / "ingest")),
        "hallucinate": (
            probes,
            ["--chunk-size", 6, "--model", model_path],
            contents(folder / "hallucinate"),
        ),
        "export": (folder / "hallucinate", [], contents(folder / "export")),
    }


class Job:
    def __init__(self, stage, undisturbed, processes):
        self.stage, self.processes = stage, processes
        self.source, self.options, self.expected = undisturbed[stage]
        self.output, self.control = processes.folder / "out", processes.folder / "control"
        self.control.mkdir()
        processes.environment |= {
            "SABOTEUR": str(self.control),
            "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.saboteur']",
        }

    def start(self, *extra, output=None):
        address = getattr(self.processes, "address", None)
        cluster = ["--scheduler", address] if address else ["--workers", 2]
        return self.processes.job(
            self.stage, self.source, output or self.output, *self.options, *cluster, *extra
        )

    def start_and_hold(self, *extra):
        """Returns when the workers are stuck part of the way through."""
        (self.control / "hold").touch()
        driver = self.start(*extra)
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


@pytest.fixture(params=["ingest", "hallucinate", "export"])
def job(request, undisturbed, processes):
    return Job(request.param, undisturbed, processes)


def test_a_killed_driver_takes_its_workers_along_and_a_rerun_resumes(job):
    driver = job.start_and_hold()
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in family))
    job.assert_unfinished()
    job.release()
    job.start().ends_with(0, "already done")
    job.assert_right()


def test_ctrl_c_ends_cleanly_and_a_rerun_resumes(job):
    driver = job.start_and_hold()
    driver.signal_group(signal.SIGINT)
    driver.ends_with(1, "Interrupted")
    job.assert_unfinished()
    job.release()
    job.start().ends_with(0, "already done")
    job.assert_right()


@pytest.mark.parametrize("job", ["hallucinate"], indirect=True)
def test_a_batch_systems_sigterm_ends_cleanly_too(job):
    driver = job.start_and_hold()
    driver.terminate()
    driver.ends_with(1, "Interrupted")
    job.release()
    job.start().ends_with(0, "already done")
    job.assert_right()


@pytest.mark.parametrize("job", ["hallucinate"], indirect=True)
def test_a_killed_leave_one_out_keeps_the_folds_it_had_fitted(job, bank_path, client, tmp_path):
    whole = tmp_path / "whole"
    daskfacesr.hallucinate(bank_path, whole, leave_one_out=True, folds=6, client=client)
    job.source, job.options = bank_path, ["--leave-one-out", "--folds", 6]
    (job.control / "hold").touch()
    driver = job.start()
    wait_for(lambda: list(job.control.glob("fitted-*")))
    driver.signal_group()
    driver.wait()
    job.assert_unfinished()
    job.release()
    job.start().ends_with(0)
    folds = [int(file.name.split("-")[1]) for file in job.control.glob("fitted-*")]
    assert sorted(folds) == list(range(6))
    assert contents(job.output)["images"] == contents(whole)["images"]


def test_a_job_outlives_one_worker_then_all_and_a_second_start_is_refused(job, processes):
    _, workers = processes.cluster()
    driver = job.start_and_hold()
    job.start().ends_with(2, f"process {driver.pid}")
    workers[0].signal_group()
    workers[1].signal_group()
    job.release()
    processes.worker()
    driver.ends_with(0)
    job.assert_right()


def test_the_other_worker_finishes_for_a_killed_one(job, processes):
    _, workers = processes.cluster()
    driver = job.start_and_hold()
    workers[0].signal_group()
    job.release()
    driver.ends_with(0)
    job.assert_right()


def test_without_workers_a_job_gives_up_and_a_late_one_is_enough(job, processes):
    processes.scheduler()
    wait_for((processes.folder / "scheduler.json").exists)
    job.start("--patience", 2).ends_with(1, "no workers for 2 s")
    driver = job.start()
    wait_for(lambda: "Waiting" in driver.output)
    processes.worker()
    driver.ends_with(0)
    job.assert_right()


@pytest.mark.parametrize(
    "fault", ["scheduler killed", "scheduler frozen", "workers never replaced"]
)
def test_a_lost_cluster_ends_the_run_and_another_finishes_it(job, processes, fault):
    scheduler, (worker,) = processes.cluster(workers=1)
    driver = job.start_and_hold("--patience", 4)
    victim = scheduler if "scheduler" in fault else worker
    victim.signal_group(signal.SIGSTOP if "frozen" in fault else signal.SIGKILL)
    driver.ends_with(1, "scheduler is gone" if victim is scheduler else "no workers")
    worker.signal_group()
    job.assert_unfinished()
    job.release()
    processes.address = None
    job.start().ends_with(0)
    job.assert_right()


def test_an_unreachable_scheduler_is_named(job, processes):
    processes.address = f"tcp://127.0.0.1:{free_port()}"
    job.start("--patience", 1).ends_with(1, f"Cannot reach the scheduler at {processes.address}")
    assert not job.output.exists()


def test_a_disk_that_takes_no_more_ends_the_run_and_loses_nothing(job, processes):
    processes.cluster(workers=1)
    (job.control / "full").touch()
    job.start().ends_with(1, "File too large")
    job.assert_unfinished()
    (job.control / "full").unlink()
    job.start().ends_with(0)
    job.assert_right()
    assert not list(job.output.rglob("*.partial"))


def test_a_chunk_that_kills_its_worker_fails_alone(job, processes):
    processes.environment["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "0"
    processes.cluster(workers=1, nanny=True)
    (job.control / "poison-4").touch()
    if job.stage == "export":
        job.start().ends_with(1, "Chunk 4")
    else:
        job.start().ends_with(3, "killed every worker")
        assert [
            row for row, status in enumerate(contents(job.output)["status"]) if status != "ok"
        ] == list(range(24, 30))
    (job.control / "poison-4").unlink()
    job.start().ends_with(0)
    job.assert_right(repeats=[4])


def test_two_jobs_share_a_cluster_and_a_killed_third_leaves_nothing_on_it(job, processes):
    processes.cluster()
    doomed = job.start_and_hold()
    doomed.kill()
    doomed.wait()
    job.release()
    with Client(processes.address, set_as_default=False) as client:
        wait_for(
            lambda: (
                "daskfacesr-" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))
            )
        )
    for driver in job.start(), job.start(output=processes.folder / "twin"):
        driver.ends_with(0)
    assert contents(job.output) == contents(processes.folder / "twin") == job.expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_output_writes_nothing(job, processes):
    elsewhere = processes.folder / "elsewhere"
    elsewhere.mkdir()
    processes.cluster(workers=1, folder=elsewhere)
    # One path that means another place to each process, as a missing mount does.
    job.start(output="/proc/self/cwd/out").ends_with(1, "cannot see /proc/self/cwd/out")
    assert not (elsewhere / "out").exists()
    job.assert_unfinished()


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
    job.start().ends_with(2, "another version of daskfacesr (0.0.1")
    assert job.signed() == before
