"""S3 storage and TLS, each against a real server on loopback."""

import io
import shutil
import zipfile
from urllib.request import urlopen

import fsspec
import pytest
import zarr
from aiobotocore.client import AioBaseClient
from botocore.exceptions import EndpointConnectionError
from distributed import Security
from s3fs import S3FileSystem

import daskfacesr
from daskfacesr.errors import BadImage
from daskfacesr.io.files import iter_files
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location
from daskfacesr.io.zarr_arrays import open_store
from daskfacesr.store.lease import lease
from tests.image_samples import saved, tar
from tests.processes import Processes, free_port, wait_for
from tests.samples import farthest, read, write_array, write_folder

SECRET = "not-a-real-secret-0123456789"
BUCKET = Location("s3://faces")


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("s3")) as started:
        server = started.python("-m", "moto.server", "-H", "127.0.0.1", "-p", port := free_port())
        wait_for(lambda: "Running on" in server.output)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(endpoint, processes, monkeypatch):
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    processes.environment |= settings
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    files = fsspec.filesystem("s3", use_listings_cache=False)
    files.mkdir("faces")
    yield files
    urlopen(f"{endpoint}/moto-api/reset", b"").close()


@pytest.fixture
def fetched(monkeypatch):
    """The size of each download."""
    sizes, call = [], AioBaseClient._make_api_call

    async def counting(self, method, options):
        reply = await call(self, method, options)
        if method == "GetObject":
            sizes.append(reply["ContentLength"])
        return reply

    monkeypatch.setattr(AioBaseClient, "_make_api_call", counting)
    return sizes


def contents(given):
    listing = list_files(given, BUCKET / "spool")
    files = [*iter_files(listing.files)]
    return dict(zip((file.name for file in files), listing.reader.read_many(files), strict=True))


def listed(given):
    listing = list_files(given, BUCKET / "spool")
    return listing.reader, [*iter_files(listing.files)]


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_any_tar_is_read_from_s3_in_a_few_requests(s3, fetched, mode):
    files = {f"{number:03}.png": b"%d" % number * 50 for number in range(200)}
    s3.pipe_file("faces/in.tar", tar(files, mode))
    assert contents(BUCKET / "in.tar") == files
    assert len(fetched) < 10


def test_a_zip_on_s3_costs_only_the_members_that_are_read(s3, fetched):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number in range(4):
            archive.writestr(f"{number}.png", b"%d" % number * 1000)
            archive.writestr(f"{number}.mov", bytes(4 << 20))
    s3.pipe_file("faces/in.zip", file.getvalue())
    source, images = listed(BUCKET / "in.zip")
    assert [*source.read_many(images)] == [b"%d" % number * 1000 for number in range(4)]
    assert sum(fetched) < 1.1 * 2**20  # one block of its start


def test_folders_patterns_lists_and_single_files_on_s3(s3):
    s3.pipe({"faces/in/": b"", "faces/in/a.png": b"a", "faces/in/#recycle/b.png": b"b"})
    s3.pipe_file("faces/in/sub/0.tar", tar({"c.png": b"c", "c.json": b"{}"}))
    both = {"a.png": b"a", "sub/0.tar/c.png": b"c"}
    assert contents(BUCKET / "in") == both
    assert contents([BUCKET / "in/a.png", BUCKET / "in/sub"]) == both
    assert contents(BUCKET / "in/*/*.tar") == {"sub/0.tar/c.png": b"c"}
    assert contents(BUCKET / "in/a.png") == {"a.png": b"a"}

    source, (before, _) = listed(BUCKET / "in")
    s3.pipe_file("faces/in/a.png", b"b")
    assert listed(BUCKET / "in")[1][0].version != before.version
    s3.rm_file("faces/in/a.png")
    with pytest.raises(BadImage, match="gone"):
        source.read(before)


@pytest.mark.parametrize("pattern", ["in/00?.png", "i?/00[0-9].png", "**/00?.png"])
def test_a_question_mark_is_a_wildcard_on_s3(s3, pattern, unseen, tmp_path):
    s3.put(str(write_folder(tmp_path / "in", unseen[:12])), "faces/in", recursive=True)
    daskfacesr.ingest(f"s3://faces/{pattern}", tmp_path / "faces.zarr")
    assert (read(tmp_path / "faces.zarr") == unseen[:10]).all()


def test_a_folder_made_in_a_console_is_empty(s3):
    s3.call_s3("put_object", Bucket="faces", Key="out.zarr/")
    folder = BUCKET / "out.zarr"
    assert (folder.children(), folder.sizes(), folder.is_file()) == ([], {}, False)
    (folder / "a").write(b"a")
    assert folder.children() == ["a"]


def test_a_stale_lease_on_s3_is_taken_over_however_the_server_words_its_refusal(s3, monkeypatch):
    file, exists = BUCKET / "out.zarr/lease", Location.exists
    file.write(b'{"host": "elsewhere", "pid": 1}')
    monkeypatch.setattr("daskfacesr.store.lease._STALE_SECONDS", 0.3)
    # As when the other run wrote between our look and our write: the server answers 412.
    looks = iter([False])
    monkeypatch.setattr(Location, "exists", lambda self: next(looks, True) and exists(self))
    with lease(file, file.parent):
        assert b"elsewhere" not in file.read()
    assert not file.exists()


def test_a_lost_network_is_an_oserror_and_never_a_damaged_file(s3, monkeypatch):
    place = BUCKET / "in.zip"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.png", bytes(2 << 20))
    place.write(file.getvalue())
    source, entries = listed(place)
    call = AioBaseClient._make_api_call

    async def cut_off(self, method, options):
        if method in spared or options.get("Range", "").startswith("bytes=0-"):
            return await call(self, method, options)
        raise EndpointConnectionError(endpoint_url="the server")

    with monkeypatch.context() as patch:
        patch.setattr(AioBaseClient, "_make_api_call", cut_off)
        spared = ["HeadObject"]
        with pytest.raises(OSError, match="Could not connect"):
            list_files(place, BUCKET / "spool")
        spared = []
        for request in (
            *(place.exists, place.is_file, place.size, place.children, place.sizes, place.remove),
            lambda: place.write(b""),
            lambda: source.read(entries[0]._replace(start=1)),
            lambda: zarr.open_group(open_store(place, read_only=True), mode="r"),
        ):
            with pytest.raises(OSError, match="Could not connect"):
                request()


def test_every_stage_works_on_s3_and_no_secret_travels(s3, processes, bank, small, tmp_path):
    s3.put(str(write_folder(tmp_path / "small", small[:5])), "faces/small", recursive=True)
    s3.put(
        shutil.make_archive(tmp_path / "bank", "zip", write_folder(tmp_path / "bank", bank[:20])),
        "faces/bank.zip",
    )
    processes.cluster(
        workers=1, SABOTEUR=str(tmp_path), DASK_DISTRIBUTED__WORKER__PRELOAD="['tests.saboteur']"
    )
    cluster = "--scheduler-file", "scheduler.json"
    run = (
        "s3://faces/small",
        "s3://faces/out.zarr",
        "--bank",
        "s3://faces/bank.zip",
        "--method",
        "eigen",
        "--chunk-size",
        4,
    )
    processes.job("hallucinate", *run, *cluster).ends_with(0)
    s3.pipe_file("faces/out.zarr/images/c/1/0/0", b"damaged")
    status = daskfacesr.status("s3://faces/out.zarr", verify=True)
    assert (status.exit_code, status.damaged_chunks) == (1, (1,))
    s3.pipe_file("faces/small/005.png", saved(small[5], "png"))
    processes.job("hallucinate", *run, *cluster, "--export", "s3://faces/png").ends_with(
        0, "Using the model in s3://faces/out.model.zarr"
    )
    assert len(s3.glob("faces/png/*.png")) == 6
    daskfacesr.fit("s3://faces/out.bank.zarr", "s3://faces/out.model.zarr", overwrite=True)
    with pytest.raises(daskfacesr.Refused, match="no-bucket"):
        daskfacesr.fit("s3://faces/out.bank.zarr", "s3://no-bucket/m.zarr")

    s3.get("faces", str(tmp_path / "copy"), recursive=True)
    expected = daskfacesr.fit(bank[:20], method="eigen")(small[:6])
    assert farthest(read(tmp_path / "copy/out.zarr"), expected) <= 1
    assert b"s3://faces/out.zarr" in (tmp_path / "parcels").read_bytes()
    assert not [
        file
        for file in tmp_path.rglob("*")
        if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


def test_tls_comes_from_dasks_own_settings(processes, small, model, model_path, tmp_path):
    keys = Security.temporary()
    (tmp_path / "cert.pem").write_text(keys.tls_ca_file)
    (tmp_path / "key.pem").write_text(keys.tls_client_key)
    settings = {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "cert.pem",
    }
    for role in "SCHEDULER", "WORKER", "CLIENT":
        settings |= {
            f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part}": f"{part.lower()}.pem"
            for part in ("CERT", "KEY")
        }
    plain, processes.environment = processes.environment, processes.environment | settings
    processes.cluster(workers=1, protocol="tls")
    run = (
        write_array(tmp_path / "in.zarr", small),
        "out.zarr",
        "--model",
        model_path,
        "--scheduler",
        processes.address,
    )
    processes.job("hallucinate", *run).ends_with(0)
    assert farthest(read(tmp_path / "out.zarr"), model(small)) <= 1
    processes.environment = plain
    processes.job("hallucinate", *run, "--patience", 2).ends_with(1, "TLS settings")
