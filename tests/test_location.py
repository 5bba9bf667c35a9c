"""Paths on every system, and the lease that keeps two runs off one output."""

import json
import ntpath
import os
import socket
from types import SimpleNamespace

import pytest

import daskfacesr
from daskfacesr.errors import Refused
from daskfacesr.io.location import Location
from daskfacesr.store.lease import lease
from tests.samples import read, write_folder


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


def test_outputs_with_and_without_zarr_in_their_name_keep_their_own_side_stores(
    small, model, tmp_path
):
    for output, faces in ("run", small[:3]), ("run.zarr", small[3:7]):
        source = write_folder(tmp_path / f"for {output}", faces)
        daskfacesr.hallucinate(source, tmp_path / output, model=model)
    for output, faces in ("run", small[:3]), ("run.zarr", small[3:7]):
        again = daskfacesr.hallucinate(tmp_path / f"for {output}", tmp_path / output, model=model)
        assert again.faces_computed == 0
        assert (read(tmp_path / output) == model(faces)).all()


def test_a_side_store_under_its_earlier_name_is_still_found(small, model, tmp_path):
    source = write_folder(tmp_path / "in", small[:3])
    daskfacesr.hallucinate(source, tmp_path / "run.zarr", model=model)
    (tmp_path / "run.zarr").rename(tmp_path / "run")
    assert daskfacesr.hallucinate(source, tmp_path / "run", model=model).faces_computed == 0
    with pytest.raises(Refused, match="would use the side stores of"):
        daskfacesr.hallucinate(source, tmp_path / "run.zarr", model=model, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["in", "run", "run.input.zarr"]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_can_be_read_as_a_shell_gives_it():
    reading, writing = os.pipe()
    os.write(writing, b"name,x")
    os.close(writing)
    assert Location.parse(f"/dev/fd/{reading}").read() == b"name,x"
    os.close(reading)
