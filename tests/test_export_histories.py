"""Whatever has happened before, an export holds what its store says, and nothing else is touched.

Set HISTORIES=200 to try more of them.
"""

import csv
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import daskfacesr
from tests.samples import write_folder

HISTORIES = int(os.environ.get("HISTORIES", 2))
NAMES = ["0.png", "0.bmp", "1.png", "2.png", "a/0.png", "a/1.png", "b/c/0.png"]
SUFFIXES = {"png": ".png", "jpeg": ".jpg", "webp": ".webp"}
watchers = []


def watch(event, arguments):
    if watchers and (
        event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
    ):
        watchers[0]()


sys.addaudithook(watch)


def files_in(folder):
    found = {}
    for file in Path(folder).rglob("*"):
        with suppress(OSError):  # a folder, or a file that another thread has just moved
            found[file.relative_to(folder).as_posix()] = file.read_bytes()
    return found


def kill_states(folder, action):
    """Run `action`, and return each state in which a kill could have left the folder."""
    states = []
    watchers.append(lambda: states.append(files_in(folder)))
    try:
        action()
    finally:
        watchers.clear()
    return [state for at, state in enumerate(states) if state not in states[at + 1 :]]


def put_back(folder, state):
    shutil.rmtree(folder)
    for name, content in state.items():
        if not name.endswith("/lease"):  # this process is still alive, unlike a killed one
            (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / name).write_bytes(content)


def assert_holds_the_store(folder, format="png", users=()):
    store, found = daskfacesr.open("out.zarr"), files_in(folder)
    faces = dict(zip(store.metrics["name"], store.images, strict=True))
    rows = list(csv.DictReader(found["metrics.csv"].decode().splitlines()))
    statuses = dict(zip(store.metrics["name"], store.metrics["status"], strict=True))
    assert {row["name"]: row["status"] for row in rows} == statuses
    files = {row["file"]: faces[row["name"]] for row in rows if row["status"] == "ok"}
    tables = {"metrics.csv", "metadata.jsonl", ".daskfacesr-export"}
    assert found.keys() - tables == {*files, *users}
    for file, face in files.items():
        assert file.endswith(SUFFIXES[format])
        error = np.abs(np.asarray(Image.open(f"{folder}/{file}").convert("L"), int) - face).mean()
        assert error <= 2 * (format == "jpeg"), file


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_after_any_history_the_export_is_the_stores_and_the_users_files_are_theirs(
    seed, small, model
):
    choose, source = random.Random(seed), Path("in")
    folder = "in/restored" if seed % 2 else "restored"
    write_folder(source, small[:4], ["always.png", *NAMES[:3]])
    format, users, good, is_replacing = "png", {}, set(), False
    actions = ["add", "edit", "spoil", "delete", "prune", "overwrite", "format", "own file"]
    for step, action in enumerate(["add", *choose.sample(actions * 2, 16)]):
        present = [name for name in NAMES if (source / name).exists()] or NAMES
        name = choose.choice(NAMES if action == "add" else present)
        if action in ("add", "edit"):
            write_folder(source, [small[choose.randrange(len(small))]], [name])
        elif action == "spoil" and (source / name).exists():
            (source / name).write_bytes(b"")
        elif action in ("delete", "prune"):
            (source / name).unlink(missing_ok=True)
        elif action == "format":
            format = choose.choice([other for other in SUFFIXES if other != format])
        elif action == "own file":
            users[own := f"a/own{step}.txt"] = b"mine"
            (Path(folder) / own).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / own).write_bytes(b"mine")
        originals = {k: v for k, v in files_in(source).items() if not k.startswith("restored/")}
        if action == "overwrite":
            model, is_replacing = model.with_options(strength=choose.random()), True
        options = {"prune": action == "prune", "overwrite": action == "overwrite"}
        daskfacesr.hallucinate(source, "out.zarr", model=model, chunk_size=2, **options)
        # A good result outlives its file, until that is deleted and pruned or all is done anew.
        good = set() if action == "overwrite" else good
        good = good & originals.keys() if action == "prune" else good
        good |= {name for name, content in originals.items() if content}
        assert good == {*daskfacesr.open("out.zarr").metrics.query("status == 'ok'")["name"]}

        def export(format=format, overwrite=is_replacing):
            daskfacesr.export("out.zarr", folder, format=format, overwrite=overwrite)

        if step and choose.random() < 0.5:
            put_back(folder, choose.choice(kill_states(folder, export)))
        else:
            export()
            is_replacing = False
            assert_holds_the_store(folder, format, users)
        assert users.items() <= files_in(folder).items()
        assert originals.items() <= files_in(source).items()


@pytest.mark.parametrize("then", ["undo", "prune"])
def test_a_file_is_on_record_before_it_is_written(then, small, model):
    def run(**options):
        daskfacesr.hallucinate("in", "out.zarr", model=model, **options)

    write_folder(Path("in"), small[:2])
    run(export="png")
    write_folder(Path("in"), small[5:7], ["000.png", "new.png"])
    run()
    states = kill_states("png", lambda: daskfacesr.export("out.zarr", "png"))
    Path("in/new.png").unlink()
    write_folder(Path("in"), small[:1]) if then == "undo" else Path("in/000.png").unlink()
    run(prune=True)
    assert len(states) > 8
    for state in states:
        put_back("png", state)
        daskfacesr.export("out.zarr", "png")
        assert_holds_the_store("png")
