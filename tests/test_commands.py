"""The commands, run as a user runs them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from urllib.request import urlopen

import psutil
import pytest
from click.testing import CliRunner
from PIL import Image

import daskfacesr
from daskfacesr.methods.catalog import METHODS
from jobs._main import main
from tests.processes import ROOT, wait_for
from tests.samples import farthest, read, write_array, write_folder


def test_a_users_first_day(processes, bank, small, model, client, tmp_path):
    cluster = "--scheduler", client.scheduler.address
    write_folder(tmp_path / "large", bank)
    write_folder(tmp_path / "small", small)
    (tmp_path / "small/\x1b[31m.png").touch()
    processes.job("ingest", "large", "bank.zarr", "--subjects", r"^(\d\d)", *cluster).ends_with(
        0, "20 people"
    )
    processes.job(
        "fit", "bank.zarr", "m.zarr", "--degradation", "box", "--set", "rings=2"
    ).ends_with(0)
    run = processes.job(
        "hallucinate", "small", "out.zarr", "--model", "m.zarr", DASK_SCHEDULER_ADDRESS=cluster[1]
    )
    output = run.ends_with(3, client.dashboard_link)
    assert re.search(r"hallucinate: 49/49 faces, [\d,.]+/s", output)
    assert "\x1b" not in output
    assert output.count("1 face failed:") == 1
    assert farthest(read(tmp_path / "out.zarr")[1:], model(small)) <= 1
    status = json.loads(processes.job("status", "out.zarr", "--verify", "--json").ends_with(3))
    assert (status["finished"], status["faces_done"], status["faces_failed"]) == (True, 49, 1)
    processes.job("export", "out.zarr", "restored", *cluster).ends_with(3)
    assert Image.open(tmp_path / "restored/047.png").size == (44, 56)
    processes.job("report", "out.zarr", "-o", "r.html").ends_with(0, "consistency")
    processes.job("status", "typo.zarr").ends_with(2, "Error: ")
    processes.job("fit", "bank.zarr", "r.html/m.zarr").ends_with(2, "Error: ")


@pytest.mark.parametrize("name", main.commands)
def test_help_starts_with_an_example_that_the_command_accepts(name):
    lines = CliRunner().invoke(main, [name, "--help"]).output.split("\n\n")[0].splitlines()
    assert (lines[0], len(lines) > 1) == ("Example:", True)
    for words in map(shlex.split, lines[1:]):
        assert words[:2] == ["daskfacesr", name]
        main.commands[name].make_context(name, words[2:])


def test_help_lists_methods_and_parameters_without_the_heavy_imports(processes):
    arguments = "-X", "importtime", "-m", "daskfacesr", "hallucinate", "--help"
    output = processes.python(*arguments).ends_with(0, "tau=0.04")
    assert all(f"\n  {name} " in output for name in METHODS)
    assert not re.search(r"\| +(zarr|distributed|dask|scipy|torch)$", output, re.MULTILINE)


def test_the_demo_runs_twice_from_a_wheel_and_beats_bicubic(processes, tmp_path):
    source = tmp_path / "source"
    for package in "daskfacesr", "jobs":
        shutil.copytree(ROOT / package, source / package)
    for file in "pyproject.toml", "README.md":
        shutil.copy(ROOT / file, source)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    for _ in range(2):
        output = processes.job(
            "hallucinate", "--demo", PYTHONPATH=str(tmp_path / "site")
        ).ends_with(0, "AT&T")
        assert float(re.search(r"\(\+([\d.]+) dB\)", output)[1]) >= 0.4
    assert Image.open(tmp_path / "demo-output/sheet.png").height > 4 * 112
    script, site = tmp_path / "site/bin/daskfacesr", {"PYTHONPATH": str(tmp_path / "site")}
    processes.python(script, "report", "demo-output/result.zarr", **site).ends_with(0)
    again = "restore", "demo-output/snapshots", "demo-output/restored"
    processes.python(script, *again, **site).ends_with(0, "2 restored (2 done by earlier runs)")


def test_a_script_needs_no_main_guard_and_one_worker_gives_the_same(
    processes, small, model, model_path, tmp_path
):
    write_array(tmp_path / "in.zarr", small)
    call = f"daskfacesr.hallucinate('in.zarr', 'o', model={str(model_path)!r}, workers=1)"
    (tmp_path / "script.py").write_text(f"import daskfacesr\n{call}")
    assert processes.python("script.py").ends_with(0) == ""
    assert farthest(read(tmp_path / "o"), model(small)) <= 1


def test_a_default_run_listens_on_loopback_and_can_be_watched(
    processes, unseen, model_path, tmp_path
):
    write_array(tmp_path / "in.zarr", unseen)
    (tmp_path / "hold").touch()
    arguments = (
        "--model",
        model_path,
        "--simulate",
        "--chunk-size",
        6,
        "--workers",
        3,
        "--performance-report",
        "p.html",
    )
    preload = {"SABOTEUR": str(tmp_path), "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.saboteur']"}
    driver = processes.job("hallucinate", "in.zarr", "out.zarr", *arguments, **preload)
    dashboard = wait_for(lambda: re.search(r"(http://\S+)/status", driver.output))[1]

    def scraped():
        with urlopen(f"{dashboard}/metrics") as page:
            text = page.read().decode()
        return text if "daskfacesr_mean_psnr{" in text else ""

    metrics = wait_for(scraped)
    assert re.search(
        r'daskfacesr_faces_done\{output="out.zarr",stage="hallucinate"\} (6|12|18)\.0', metrics
    )
    assert 'daskfacesr_faces_failed{output="out.zarr",stage="hallucinate"} 0.0' in metrics
    assert 'task_prefix_name="hallucinate"' in metrics
    family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
    listening = [
        link.laddr.ip
        for member in family
        for link in member.net_connections()
        if link.status == "LISTEN"
    ]
    assert len(listening) > 4
    assert set(listening) == {"127.0.0.1"}
    processes.job("status", "out.zarr").ends_with(1, "PSNR")
    (tmp_path / "hold").unlink()
    driver.ends_with(0)
    assert "Dask Performance Report" in (tmp_path / "p.html").read_text()


def test_phases_show_apart_in_the_fine_performance_metrics(small, model_path, client, tmp_path):
    def measure():
        metrics = client.run_on_scheduler(
            lambda dask_scheduler: dict(dask_scheduler.cumulative_worker_metrics)
        )
        return {key[2]: n for key, n in metrics.items() if key[:2] == ("execute", "hallucinate")}

    async def beat(dask_worker):
        await dask_worker.heartbeat()

    # The cluster is shared, so let the heartbeats of earlier jobs arrive first.
    client.run(beat)
    before = measure()
    daskfacesr.hallucinate(
        write_array(tmp_path / "in", small), tmp_path / "out", model=model_path, client=client
    )
    phases = "read", "restore", "score", "write"
    assert wait_for(lambda: all(measure().get(p, 0) > before.get(p, 0) for p in phases), 20)
