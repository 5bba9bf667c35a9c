"""Paths on every system, and the lease that keeps two runs off one output."""

import json
import ntpath
import os
import socket
from types import SimpleNamespace

import pytest

from daskfacesr.errors import Refused
from daskfacesr.io.location import Location
from daskfacesr.store.lease import lease


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr("daskfacesr.store.lease._BEAT_SECONDS", 0.05)
    monkeypatch.setattr("daskfacesr.store.lease._STALE_SECONDS", 0.6)
    return Location.parse(tmp_path / "new" / "out.zarr" / "lease")


def test_windows_paths_contain_what_is_below_them(monkeypatch):
    monkeypatch.setattr("daskfacesr.io.location.os", SimpleNamespace(path=ntpath))
    out = Location(r"C:\Photos\out")
    face = out / "ann/1.png"
    assert (face.url, face.name, face.relative_to(out)) == (
        r"C:\Photos\out\ann\1.png",
        "1.png",
        "ann/1.png",
    )
    for outer in out, face, face.parent, Location(r"c:\photos"), Location("C:\\"):
        assert outer.contains(face)
    for other in r"C:\Photos\out2", r"D:\Photos\out", r"C:\Photos\out\..\x":
        assert not out.contains(Location(other))


@pytest.mark.parametrize("holder", [{"host": "elsewhere", "pid": os.getpid()}, "half a li", 7])
def test_a_lease_that_nobody_renews_is_taken_over(file, holder):
    file.write(json.dumps(holder).encode())
    with lease(file, file.parent):
        assert socket.gethostname().encode() in file.read()
    assert not file.exists()


def test_a_live_lease_from_another_host_is_respected(file, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    with lease(file, file.parent):
        monkeypatch.setattr(socket, "gethostname", lambda: "here")
        with pytest.raises(Refused, match=r"Another run.* is writing"), lease(file, file.parent):
            pass
        assert file.exists()


def test_a_run_that_lost_its_lease_leaves_the_new_one_alone(file, monkeypatch):
    monkeypatch.setattr("daskfacesr.store.lease._BEAT_SECONDS", 60)
    with lease(file, file.parent):
        file.write(b'{"host": "elsewhere"}')
    assert file.read() == b'{"host": "elsewhere"}'
