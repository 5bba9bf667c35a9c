"""Every state in which a kill could leave a folder, recorded from one run of a command.

python -m tests.moments FOLDER RECORD COMMAND ARGUMENT...
"""

import os
import pickle
import runpy
import shutil
import sys
import threading
from pathlib import Path

import dask.system

from daskfacesr.cluster import run

CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"}


def state_of(folder):
    """Each file's content, and None for each folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in sorted(folder.rglob("*"))
    }


def put_back(folder, state):
    shutil.rmtree(folder)
    folder.mkdir()
    for name, content in state.items():
        (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)


def record(folder, command):
    states, opened, lock = [], set(), threading.Lock()

    def look():
        now = state_of(folder)
        # What was opened since the last look may also be found half written.
        for name in opened & now.keys():
            states.append(now | {name: now[name][: len(now[name]) // 2]})
        opened.clear()
        if now not in states[-1:]:
            states.append(now)

    def before(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in CHANGES:
            with lock:
                look()
                if writes and isinstance(arguments[0], str):
                    opened.add(os.path.relpath(arguments[0], folder))

    sys.addaudithook(before)
    try:
        runpy.run_module(command, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    look()
    return list(states)


if __name__ == "__main__":
    _, folder, file, *sys.argv = sys.argv
    # One chunk at a time and in this process, however slow the recording makes it.
    dask.system.CPU_COUNT, run.SLOW_JOB_SECONDS = 1, float("inf")
    content = pickle.dumps(record(Path(folder), f"jobs.{sys.argv[0]}"))
    Path(file).write_bytes(content)
