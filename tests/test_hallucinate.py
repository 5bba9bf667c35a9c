from dataclasses import replace

import numpy as np
import pytest
import xarray
import zarr

import daskfacesr
from daskfacesr import Degradation, Refused
from daskfacesr.evaluate import metrics
from daskfacesr.imaging.arrays import Size
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import cover
from tests.samples import farthest, flip_a_bit, modified, read, tinted, write_array, write_folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def probes(tmp_path, small):
    return write_array(tmp_path / "probes.zarr", small)


@pytest.fixture
def run(out, model_path):
    def hallucinate(source, **options):
        defaults = {} if {"bank", "leave_one_out"} & set(options) else {"model": model_path}
        return daskfacesr.hallucinate(source, out, **defaults | options)

    return hallucinate


@pytest.mark.parametrize("chunk_size", [1, 13, 1000])
def test_chunked_equals_direct_noise_included(
    run, out, model, unseen, tmp_path, chunk_size, client
):
    truth = tinted(unseen[:20])
    source = write_array(tmp_path / "in.zarr", truth)
    summary = run(source, simulate=True, degradation="mixed", chunk_size=chunk_size, client=client)
    assert farthest(read(out), model(Degradation("mixed", 4)(truth))) <= 1
    stored, truth = luminance(read(out)), luminance(truth)
    assert read(out, "psnr") == pytest.approx(metrics.psnr(stored, truth))
    assert read(out, "ssim") == pytest.approx(metrics.ssim(stored, truth), abs=1e-5)
    assert summary.means["psnr"] == pytest.approx(read(out, "psnr").mean())
    assert zarr.open_group(out, mode="r").attrs["summary"]["psnr"] == summary.means["psnr"]


@pytest.mark.parametrize(
    "layout",
    [{"zarr_format": 2}, {"chunks": (5, 4, 4)}, {"chunks": (2, 14, 11), "shards": (10, 14, 11)}],
)
def test_anybodys_array_will_do(run, out, model, small, tmp_path, layout):
    run(write_array(tmp_path / "in [1].zarr", small, **layout))
    assert farthest(read(out), model(small)) <= 1
    assert read(out, "name").tolist() == sorted(read(out, "name"))


def test_every_store_opens_in_xarray_without_a_warning(run, out, bank, unseen, tmp_path):
    run(
        write_folder(tmp_path / "test", tinted(unseen[:3])),
        bank=write_folder(tmp_path / "bank", bank[:9]),
        simulate=True,
    )
    result = xarray.open_zarr(out).load()
    assert result.images.dims == ("face", "y", "x", "channel")
    assert result["name"].values.tolist() == ["000.png", "001.png", "002.png"]
    assert {"psnr", "ssim", "consistency", "status", "subject"} <= set(result)
    assert xarray.open_zarr(tmp_path / "out.bank.zarr").images.shape == (9, 56, 44)
    assert "tile_weights" in xarray.open_zarr(tmp_path / "out.model.zarr")


def test_the_bicubic_method_scores_what_the_baseline_does(run, out, bank_path):
    run(bank_path, bank=bank_path, simulate=True, method="bicubic")
    assert (read(out, "psnr") == read(out, "psnr_bicubic")).all()


def test_input_near_the_models_size_is_fitted(run, out, model, unseen, tmp_path):
    run(write_array(tmp_path / "in.zarr", near := cover(unseen, Size(15, 12))))
    assert farthest(read(out), model(near)) <= 1


def test_a_folder_of_nearly_equal_sizes_is_fitted(run, out, unseen, tmp_path):
    sizes = [Size(15, 12), Size(14, 11), Size(13, 11), Size(56, 44)]
    run(write_folder(tmp_path / "in", [cover(unseen[:1], size)[0] for size in sizes]))
    assert [status == "ok" for status in read(out, "status")] == [True, True, True, False]


def test_a_bank_that_is_no_multiple_of_the_scale_is_cropped(run, out, bank_path, unseen, tmp_path):
    run(write_array(tmp_path / "in.zarr", unseen), bank=bank_path, simulate=True, scale=3)
    assert read(out, "psnr") == pytest.approx(metrics.psnr(read(out), unseen[:, 1:55, 1:43]))


def test_a_finished_run_is_not_repeated_or_refitted(run, probes, bank_path, tmp_path):
    run(probes, bank=bank_path)
    before = modified(tmp_path)
    assert run(probes, bank=bank_path).chunks_computed == 0
    assert modified(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"method": "eigen"}, "method was residue and is now eigen"),
        ({"seed": 1}, "seed was 0"),
        ({"parameters": {"b": 2}}, "parameters"),
    ],
)
def test_a_rerun_with_other_settings_is_refused_by_name(run, out, probes, bank_path, change, named):
    run(probes, bank=bank_path)
    before = read(out)
    with pytest.raises(Refused, match=named):
        run(probes, bank=bank_path, **change)
    assert (read(out) == before).all()
    run(probes, bank=bank_path, overwrite=True, **change)
    assert (read(out) != before).any()


def test_a_rerun_after_one_pixel_of_the_bank_changed_is_refused(run, probes, bank, tmp_path):
    own_bank = write_array(tmp_path / "bank.zarr", bank[:20])
    run(probes, bank=own_bank)
    zarr.open_array(own_bank)[3, 3, 3] = 0
    with pytest.raises(Refused, match="bank was"):
        run(probes, bank=own_bank)


def test_a_repaired_file_is_picked_up_and_only_its_chunk_redone(run, out, model, unseen, tmp_path):
    folder = write_folder(tmp_path / "in", unseen[:12])
    whole = (folder / "005.png").read_bytes()
    (folder / "005.png").write_bytes(whole[:300])
    summary = run(folder, simulate=True, chunk_size=4)
    assert (summary.exit_code, summary.failed) == (3, 1)
    assert np.isnan(read(out, "psnr")).nonzero()[0].tolist() == [5]
    assert summary.means["psnr"] == pytest.approx(np.nanmean(read(out, "psnr")))
    assert run(folder, simulate=True).chunks_computed == 0

    (folder / "005.png").write_bytes(whole)
    summary = run(folder, simulate=True)
    assert (summary.exit_code, summary.chunks_computed) == (0, 1)
    assert farthest(read(out), model(Degradation("box", 4)(unseen[:12]))) <= 1


def test_a_bad_file_stays_out_of_the_bank(run, out, probes, bank, small, tmp_path):
    folder = write_folder(tmp_path / "bank", bank[:10])
    (folder / "004b.png").touch()
    assert run(probes, bank=folder).exit_code == 3
    assert farthest(read(out), daskfacesr.fit(bank[:10])(small)) <= 1


@pytest.mark.parametrize("harm", ["delete", "garble", "flip"])
def test_a_lost_input_chunk_fails_its_own_faces_until_restored(
    run, out, model, small, tmp_path, harm
):
    source = write_array(
        tmp_path / "in.zarr", small, compressors=[zarr.codecs.ZstdCodec(checksum=True)]
    )
    chunk = source / "c/2/0/0"
    whole = chunk.read_bytes()
    {
        "delete": chunk.unlink,
        "garble": lambda: chunk.write_bytes(b"x"),
        "flip": lambda: flip_a_bit(chunk),
    }[harm]()
    assert run(source, chunk_size=24).exit_code == 3
    assert (read(out, "status") != "ok").nonzero()[0].tolist() == list(range(14, 21))
    chunk.write_bytes(whole)
    assert run(source).chunks_computed == 1
    assert farthest(read(out), model(small)) <= 1


def test_black_faces_are_stored_and_count_as_done(run, out, bank_path, tmp_path):
    source = write_folder(tmp_path / "in", np.zeros((4, 14, 11), np.uint8))
    assert run(source, bank=bank_path, method="bicubic").exit_code == 0
    assert daskfacesr.status(out, verify=True).finished


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("saved", [False, True])
def test_simulating_on_a_bank_face_is_refused(
    run, bank, bank_path, unseen, tmp_path, mirrored, saved
):
    folder = write_folder(tmp_path / "test", [unseen[0], bank[8, :, ::-1] if mirrored else bank[8]])
    with pytest.raises(Refused, match=r"(?s)001\.png.*leave_one_out=True"):
        run(folder, simulate=True, **({} if saved else {"bank": bank_path}))
    assert [path.name for path in tmp_path.iterdir()] == ["test"]


def test_a_run_on_faces_unlike_the_bank_says_so(run, small, tmp_path, caplog):
    caplog.set_level("INFO", "daskfacesr")
    run(write_array(tmp_path / "faces.zarr", small))
    assert "unlike the bank" not in caplog.text
    noise = np.random.default_rng(0).integers(1, 256, small.shape, np.uint8)
    run(write_array(tmp_path / "noise.zarr", noise), overwrite=True)
    assert "unlike the bank" in caplog.text


def test_shared_people_are_warned_about(run, bank, tmp_path, caplog):
    own_bank = write_folder(tmp_path / "bank", bank[:2], ["ann/1.png", "bob/1.png"])
    run(write_folder(tmp_path / "test", bank[2:3], ["ann/2.png"]), bank=own_bank, simulate=True)
    assert "share the names of 1 person" in caplog.text


def test_a_duplicate_under_another_name_is_left_out_too(run, out, bank, tmp_path):
    faces = bank[[0, 20, 40, 60, 80, 0]]
    run(write_folder(tmp_path / "in", faces), leave_one_out=True, method="lcr", degradation="box")
    expected = daskfacesr.fit(faces[1:5], method="lcr", degradation="box")(
        Degradation("box", 4)(faces[[0, 5]])
    )
    assert farthest(read(out)[[0, 5]], expected) <= 1


def test_folds_keep_people_whole_and_a_repair_gives_the_same_faces(run, out, bank, tmp_path):
    faces = bank[::17]
    folder = write_folder(
        tmp_path / "in", faces, [f"p{row // 2}/{row % 2}.png" for row in range(12)]
    )
    (folder / "p2/broken.png").touch()
    options = {"leave_one_out": True, "folds": 3, "method": "eigen", "degradation": "box"}
    run(folder, **options)
    before, fold = read(out), [0, 1, 6, 7]
    without = daskfacesr.fit(np.delete(faces, fold, axis=0), method="eigen", degradation="box")
    restored = before[read(out, "status") == "ok"]
    assert farthest(restored[fold], without(Degradation("box", 4)(faces[fold]))) <= 1
    (out / "images/c/1/0/0").unlink()
    assert run(folder, **options).chunks_computed == 1
    assert (read(out) == before).all()
    assert not list(out.rglob("*.npz"))


def test_nothing_of_a_job_stays_on_the_cluster(run, probes, client):
    run(probes, client=client)
    held = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in held.values() for name in names if "daskfacesr" in name]


def test_the_ready_model_can_be_named(small, out):
    daskfacesr.hallucinate(small[:2], out, model="ready")
    assert (read(out) == daskfacesr.load_model("ready")(small[:2])).all()
    assert daskfacesr.hallucinate(small[:2], out).faces_computed == 0


@pytest.mark.parametrize("how", ["model", "bank", "leave_one_out"])
def test_strength_blends_with_bicubic_and_a_rerun_must_match_it(how, bank, model, unseen, tmp_path):
    options = {how: {"model": model, "bank": bank[:40:4], "leave_one_out": True}[how]}
    options |= {"folds": 2, "method": "eigen"} if how == "leave_one_out" else {"simulate": True}

    def restore(name, strength):
        daskfacesr.hallucinate(unseen[:32:8], tmp_path / name, strength=strength, **options)
        return read(tmp_path / name).astype(float)

    plain, half, full = restore("a", 0), restore("b", 0.5), restore("c", None)
    assert read(tmp_path / "a", "psnr") == pytest.approx(read(tmp_path / "a", "psnr_bicubic"))
    assert np.abs(half - (plain + full) / 2).max() <= 1 < np.abs(full - plain).max()
    with pytest.raises(Refused, match=r"strength was 0\.5 and is now 1"):
        restore("b", None)


def test_a_rerun_at_another_scale_says_only_that(small, out):
    daskfacesr.hallucinate(small[:2], out)
    with pytest.raises(Refused, match=r"made at scale 4, and this job is at scale 2\.\n"):
        daskfacesr.hallucinate(small[:2], out, scale=2)


def test_a_result_of_an_earlier_ready_model_says_how_to_go_on(small, out):
    ready = daskfacesr.load_model()
    earlier = replace(ready, arrays=ready.arrays | {"since_removed": np.zeros(1)})
    daskfacesr.hallucinate(small[:2], out, model=earlier)
    with pytest.raises(Refused, match=r"(?s)ready model is newer.*another output.*overwrite=True"):
        daskfacesr.hallucinate(small[:2], out)
    assert daskfacesr.hallucinate(small[:2], out, overwrite=True).faces_computed == 2


def test_outputs_with_and_without_a_suffix_keep_their_own_faces(small, model, tmp_path):
    for _ in range(2):
        for name, faces in ("run", small[:2]), ("run.zarr", small[2:5]):
            folder = tmp_path / f"in-{name}.d"
            folder.exists() or write_folder(folder, faces)
            daskfacesr.hallucinate(folder, tmp_path / name, model=model)
            assert farthest(read(tmp_path / name), model(faces)) <= 1
