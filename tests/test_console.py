"""What an operator reads: the time of each line, the time left, and advice on a typo."""

import logging
import re
import threading
import time
from datetime import datetime, timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import daskfacesr
from daskfacesr import console
from daskfacesr.cluster import Cluster
from tests.processes import wait_for
from tests.samples import write_folder


def test_every_line_of_a_log_starts_with_its_time(processes, small, tmp_path):
    write_folder(tmp_path / "in", small[:2])
    (tmp_path / "in/broken.png").write_bytes(b"no picture")
    lines = processes.job("ingest", "in", "out.zarr").ends_with(3, "broken.png").splitlines()
    for line in lines:
        assert abs(datetime.fromisoformat(line[:19]) - datetime.now()) < timedelta(minutes=5)


def test_the_time_left_covers_the_stages_to_come_at_the_pace_of_this_one(monkeypatch, caplog):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    monkeypatch.setattr(console, "_LINE_EVERY", 0.001)
    caplog.set_level(logging.INFO, "daskfacesr")
    ready = threading.Event()

    def estimate():
        ready.wait()
        return {"skipped": 500, "detect": 400, "hallucinate": 200, "export": 40}

    def shown_after(seconds, done):
        clock.now += seconds
        show(done)
        return caplog.messages[-1].rpartition(", ")[2]

    # A cluster that is four times as fast as the estimate.
    with console.forecast_job(estimate):
        with console.show_progress("detect", 100, "photos") as show:
            assert shown_after(10, 10) == "0:01:30 left in this stage"
            ready.set()
            wait_for(lambda: console._job.get().estimates)
            assert shown_after(10, 20) == "0:02:20 left"
        with console.show_progress("hallucinate", 50, "faces") as show:
            assert shown_after(25, 25) == "0:00:35 left"
        with console.show_progress("export", 50, "faces") as show:
            assert shown_after(8, 40) == "0:00:02 left"


def test_a_job_that_is_slow_to_begin_still_gets_its_forecast(
    small, model_path, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "daskfacesr")
    monkeypatch.setattr(console, "_LINE_EVERY", 0.001)
    run = Cluster.map

    def after_the_forecast(cluster, label, function, items, *more):
        if label == "ingest":
            wait_for(lambda: console._job.get().estimates, 60)
        return run(cluster, label, function, items, *more)

    monkeypatch.setattr(Cluster, "map", after_the_forecast)
    folder = write_folder(tmp_path / "in", small[:4])
    daskfacesr.hallucinate(folder, tmp_path / "o.zarr", model=model_path, export=tmp_path / "o")
    assert re.search(r"ingest: 4/4 faces, .* left$", caplog.text, re.MULTILINE)
    assert "in this stage" not in caplog.text


def test_a_short_job_is_not_estimated(caplog):
    caplog.set_level(logging.INFO, "daskfacesr")
    calls = []
    with console.forecast_job(lambda: calls.append(1)), console.show_progress("ingest", 1, "faces"):
        time.sleep(0.05)
    assert not calls


@pytest.mark.parametrize("name", ["hallucinate", "export", "ingest", "fit", "compare"])
def test_an_unknown_option_never_suggests_one_that_deletes(name):
    def answer(option):
        ran = CliRunner().invoke(import_module(f"jobs.{name}").main, ["a", "b", option])
        assert ran.exit_code == 2
        return ran.output

    for option in "--prun", "--run", "--resume", "--prefix", "--overwrit", "--write":
        assert not re.search(r"--prune|--overwrite", answer(option))
    assert "--workers" in answer("--wrkers")
