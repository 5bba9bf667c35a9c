"""The recipes in deploy/ give real workers their memory and a local cluster's settings."""

import os
import re
import subprocess
import sys

import pytest
from distributed import Client

from daskfacesr.cluster.connect import choose_settings
from tests.processes import ROOT

SBATCH = ROOT / "deploy/slurm/job.sbatch"


def test_a_worker_started_with_the_settings_file_is_set_up_like_a_local_one(processes):
    def look(dask_worker):
        heap = {name: int(n) for name, n in os.environ.items() if name.startswith("MALLOC_")}
        return heap, dask_worker.memory_manager.memory_pause_fraction

    processes.environment = {k: v for k, v in processes.environment.items() if "MALLOC_" not in k}
    processes.cluster(workers=1, nanny=True, DASK_CONFIG=str(ROOT / "deploy/dask.yaml"))
    with Client(processes.address, set_as_default=False) as client:
        (found,) = client.run(look).values()
    assert found == (choose_settings(60)["nanny"]["pre-spawn-environ"], False)


def test_the_slurm_script_leaves_the_choice_of_memory_option_to_its_user():
    """sbatch stops at once if its command line has --mem and the script --mem-per-cpu."""
    assert not re.search(r"^#SBATCH\s+--mem", SBATCH.read_text(), re.MULTILINE)


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize(
    ("granted", "limit"),
    [
        ({"SLURM_MEM_PER_CPU": "1500", "SLURM_CPUS_PER_TASK": "2"}, "2700MiB"),
        ({"SLURM_MEM_PER_NODE": "36000", "SLURM_TASKS_PER_NODE": "2,12(x3),9"}, "2700MiB"),
        ({}, "auto"),
    ],
    ids=["--mem-per-cpu", "--mem on uneven nodes", "neither"],
)
def test_slurm_workers_are_told_the_memory_that_was_granted(tmp_path, granted, limit):
    stand_ins = {
        "srun": 'echo "$@" > told && mv told arguments',
        "python": "until [ -e arguments ]; do sleep 0.02; done",
        "openssl": "",
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_ON_NODE": "2", **granted}
    subprocess.run(
        ["bash", SBATCH, "hallucinate"],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **job},
        check=True,
        timeout=60,
    )
    assert f"--memory-limit {limit} " in (tmp_path / "arguments").read_text()
