"""One driver at a time per output, on any file system, with no clean-up after a kill."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import psutil

from daskfacesr.errors import Refused
from daskfacesr.io.location import Location

_BEAT_SECONDS = 2.0
_STALE_SECONDS = 10.0
_LOOK_SECONDS = 0.25


@contextmanager
def lease(file: Location, output: Location) -> Iterator[None]:
    """Hold `file` and keep changing it, so that others can tell a live holder from a dead one."""
    token = uuid.uuid4().hex
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": token}
    _acquire(file, output, json.dumps(holder).encode())
    released = threading.Event()

    def beat() -> None:
        for number in count():
            if released.wait(_BEAT_SECONDS):
                return
            with suppress(OSError):  # the job itself reports a full disk or a lost network
                if _is_held_by(file, token):
                    file.write(json.dumps(holder | {"beat": number}).encode())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join(_STALE_SECONDS)
        with suppress(OSError):
            if _is_held_by(file, token):
                file.remove()


def _is_held_by(file: Location, token: str) -> bool:
    """Tell whether the lease is still ours. A run that slept for too long has lost it."""
    content = file.read()
    return token.encode() in content or not content  # a full disk can leave a beat unwritten


def _acquire(file: Location, output: Location, content: bytes) -> None:
    for attempt in range(4):
        try:
            if file.create(content):
                if attempt == 0:
                    return
                # Another run may have found the old lease stale too, and removed this one.
                time.sleep(_LOOK_SECONDS)
                with suppress(FileNotFoundError):
                    if file.read() == content:
                        return
            with suppress(FileNotFoundError):
                _wait_until_stale(file, output)
                file.remove()
        except OSError as error:
            raise Refused(f"Cannot write to {output}: {error}. Choose another output.") from None
    raise Refused(f"Cannot claim {output}. Check that it is a folder and that no run is using it.")


def _wait_until_stale(file: Location, output: Location) -> None:
    """Refuse if the lease is renewed while we watch, which needs no agreement between clocks."""
    first = file.read()
    who = "Another run"
    with suppress(ValueError, KeyError, TypeError):
        holder = json.loads(first)
        if holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"]):
            return
        who += f" (process {holder['pid']} on {holder['host']})"
    deadline = time.monotonic() + _STALE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        if file.read() != first:
            raise Refused(f"{who} is writing {output}. Wait for it to end, or stop it first.")
