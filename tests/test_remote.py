"""S3 storage and TLS, each against a real server on loopback."""

import shutil

import fsspec
import pytest
from distributed import Security

import daskfacesr
from tests.processes import free_port, wait_for
from tests.samples import farthest, read, write_array, write_folder

SECRET = "not-a-real-secret-0123456789"


@pytest.fixture
def s3(processes):
    port = free_port()
    server = processes.python("-m", "moto.server", "-H", "127.0.0.1", "-p", port)
    endpoint = f"http://127.0.0.1:{port}"
    processes.environment |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    wait_for(lambda: "Running on" in server.output)
    files = fsspec.filesystem(
        "s3", endpoint_url=endpoint, key="test", secret=SECRET, use_listings_cache=False
    )
    files.mkdir("faces")
    return files


def test_every_stage_works_on_s3_and_no_secret_travels(s3, processes, bank, small, tmp_path):
    s3.put(str(write_folder(tmp_path / "small", small[:6])), "faces/small", recursive=True)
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
    )
    processes.job("hallucinate", *run, *cluster).ends_with(0)
    s3.pipe_file("faces/out.zarr/images/c/1/0/0", b"damaged")
    processes.job("status", "s3://faces/out.zarr", "--verify").ends_with(1, "1 damaged chunk: 1.")
    processes.job("hallucinate", *run, *cluster).ends_with(
        0, "Using the model in s3://faces/out.model.zarr"
    )
    processes.job("export", "s3://faces/out.zarr", "s3://faces/png", *cluster).ends_with(0)
    assert len(s3.find("faces/png")) == 7
    processes.job(
        "fit", "s3://faces/out.bank.zarr", "s3://faces/out.model.zarr", "--overwrite"
    ).ends_with(0)
    processes.job("fit", "s3://faces/out.bank.zarr", "s3://no-bucket/m.zarr").ends_with(
        2, "no-bucket"
    )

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
