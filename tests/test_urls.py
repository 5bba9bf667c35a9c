"""Inputs and outputs at URLs other than S3's, each against a server on loopback or a stand-in."""

import asyncio
import http.server
import os
import re
import shutil
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import asyncssh
import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import daskfacesr
from daskfacesr import Refused
from tests.samples import read, write_array, write_folder


class Files(http.server.SimpleHTTPRequestHandler):
    """Python's own server, which answers a request for a range with the whole file."""

    def do_GET(self):
        self.server.requests.append(self.path)
        with suppress(ConnectionError):
            super().do_GET()

    def log_message(self, *arguments):
        pass


class FilesOfUnknownLength(Files):
    def send_header(self, name, value):
        super().send_header("ETag" if name == "Content-Length" else name, value)


class Ranges(Files):
    def do_GET(self):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return super().do_GET()
        content = Path(self.translate_path(self.path)).read_bytes()
        part = content[int(asked[1]) : int(asked[2] or len(content)) + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(part))
        self.end_headers()
        self.wfile.write(part)


@pytest.fixture(params=[Files, FilesOfUnknownLength, Ranges])
def web(request, tmp_path):
    handler = partial(request.param, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    """The URL of `tmp_path`. The password is in fsspec's settings, as a user's would be."""

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, name, password):
            return (name, password) == ("ann", "test")

    keys = [asyncssh.generate_private_key("ssh-ed25519")]

    async def listen():
        files = partial(asyncssh.SFTPServer, chroot=bytes(tmp_path))
        return await asyncssh.listen(
            "127.0.0.1", 0, server_host_keys=keys, server_factory=Login, sftp_factory=files
        )

    login = {"password": "test", "allow_agent": False, "look_for_keys": False}
    monkeypatch.setitem(fsspec.config.conf, "sftp", login)
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    (home / ".ssh").mkdir(parents=True)
    known = f"[127.0.0.1]:{server.get_port()} {keys[0].export_public_key().decode()}"
    (home / ".ssh" / "known_hosts").write_text(known)
    yield f"sftp://ann@127.0.0.1:{server.get_port()}"
    loop.call_soon_threadsafe(server.close)


def test_an_sftp_server_with_an_unknown_key_is_sent_nothing(sftp, unseen, tmp_path):
    (tmp_path / "home" / ".ssh" / "known_hosts").write_text("")
    with pytest.raises((daskfacesr.Refused, daskfacesr.RunFailed, OSError), match="known_hosts"):
        daskfacesr.ingest(write_folder(tmp_path / "in", unseen[:2]), f"{sftp}/out.zarr")
    assert not (tmp_path / "out.zarr").exists()
    shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in")
    with pytest.raises((daskfacesr.Refused, daskfacesr.RunFailed, OSError), match="known_hosts"):
        daskfacesr.ingest(f"zip://*.png::{sftp}/in.zip", tmp_path / "out.zarr")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_on_any_http_server_gives_all_its_faces(web, kind, unseen, tmp_path):
    def serve(faces):
        shutil.make_archive(tmp_path / "faces", kind, write_folder(tmp_path / "in", faces))
        os.utime(tmp_path / f"faces.{kind}", (0, len(faces)))  # HTTP tells whole seconds only
        daskfacesr.ingest(f"{web.url}/faces.{kind}", tmp_path / "faces.zarr", chunk_size=8)
        assert (read(tmp_path / "faces.zarr") == faces).all()

    serve(unseen[:20])
    serve(unseen[:30])


@pytest.mark.parametrize("web", [Files], indirect=True)
def test_such_a_server_does_not_send_the_archive_again_for_each_chunk(web, unseen, tmp_path):
    shutil.make_archive(tmp_path / "faces", "zip", write_folder(tmp_path / "in", unseen[:10]))
    daskfacesr.ingest(f"{web.url}/faces.zip", tmp_path / "faces.zarr", chunk_size=1)
    assert web.requests.count("/faces.zip") == 2  # the first is given up after its headers


def test_a_sharded_array_on_any_http_server_is_read_whole(web, small, model, tmp_path):
    write_array(tmp_path / "in.zarr", small, (4, 14, 11), shards=(24, 14, 11))
    daskfacesr.hallucinate(f"{web.url}/in.zarr", tmp_path / "out.zarr", model=model, chunk_size=12)
    assert (read(tmp_path / "out.zarr") == model(small)).all()


def test_a_job_reads_grows_and_exports_over_sftp(sftp, small, model, tmp_path):
    def run():
        to = {"output": f"{sftp}/new/out.zarr", "export": f"{sftp}/new/png"}
        return daskfacesr.hallucinate(f"{sftp}/in/?#*.png", model=model, chunk_size=1, **to)

    write_folder(tmp_path / "in", small[:3], ["0#.png", "1#?.png", "left out.png"])
    assert run().faces == 2
    write_folder(tmp_path / "in", small[2:3], ["2#.png"])
    assert run().faces_computed == 1
    assert (daskfacesr.open(f"{sftp}/new/out.zarr").images[:] == model(small[:3])).all()
    assert len([*(tmp_path / "new/png").glob("*.png")]) == 3
    assert not (tmp_path / "new/png/unfinished-export").exists()


def test_a_failed_login_is_refused(sftp, tmp_path):
    with pytest.raises(Refused, match="Cannot open sftp://bob@"):
        daskfacesr.ingest(sftp.replace("ann", "bob") + "/in", tmp_path / "out.zarr")


def test_a_container_may_stand_before_its_account(unseen, tmp_path):
    class Azure(MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(re.sub(r"^abfss://(\w+)@[^/]*", r"\1", path))

    fsspec.register_implementation("abfss", Azure, clobber=True)
    url = f"abfss://{tmp_path.name}@account.dfs.core.windows.net"
    for file in write_folder(tmp_path / "in", unseen[:3]).iterdir():
        Azure().pipe_file(f"{url}/in/{file.name}", file.read_bytes())
    daskfacesr.ingest(f"{url}/in", f"{url}/faces.zarr")
    assert (daskfacesr.open(f"{url}/faces.zarr").images[:] == unseen[:3]).all()


def test_a_pattern_may_lie_inside_an_archive(unseen, tmp_path):
    archive = shutil.make_archive(
        tmp_path / "in", "zip", write_folder(tmp_path / "in", unseen[:12])
    )
    daskfacesr.ingest(f"zip://00?.png::{archive}", tmp_path / "faces.zarr")
    assert (read(tmp_path / "faces.zarr") == unseen[:10]).all()


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hush@faces/in",
        "s3://key:hu/sh+hush@faces/in",
        "s3://faces/in.zip?X-Amz-Signature=hush",
        "sftp://ann:hush@127.0.0.1:1/in",
        "abfss://faces@account.dfs.core.windows.net/in?sv=1&sig=hush",
        "http://hush@127.0.0.1:1/in.zip",
        "http://127.0.0.1:1/in.zip?hush",
        "zip://in::https://ann:hush@127.0.0.1:1/in.zip",
    ],
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(url, tmp_path, monkeypatch):
    monkeypatch.setattr(fsspec, "url_to_fs", None)  # so that nothing is ever asked
    with pytest.raises(Refused, match="login or a query") as refusal:
        daskfacesr.ingest(url, tmp_path / "out.zarr")
    assert "hush" not in str(refusal.value)
