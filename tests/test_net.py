import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import daskfacesr
from daskfacesr.errors import RunFailed
from daskfacesr.evaluate.metrics import measure_consistency, psnr
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.method import Pairs
from daskfacesr.methods.net import Net
from daskfacesr.methods.network import aligned_training, export, trainer
from daskfacesr.methods.network.modules import AlignedNetwork, tensor
from daskfacesr.methods.network.running import make_runner
from daskfacesr.store.migrations import upgrade_net
from tests.samples import farthest

SMALL_NET = {"steps": 500, "channels": 16, "blocks": 2}
TINY_NET = Net(steps=6, channels=8, blocks=1)
FORMAT_1 = Path(__file__).with_name("data") / "format1_net.npz"
BOX, MIXED = Degradation("box", 4), Degradation("mixed", 4)


@pytest.fixture(scope="module")
def trained(bank, tmp_path_factory):
    path = tmp_path_factory.mktemp("net") / "net.zarr"
    return daskfacesr.fit(bank, path, method="net", parameters=SMALL_NET, degradation="box"), path


@pytest.fixture(autouse=True)
def _export_on_few_faces(monkeypatch):
    monkeypatch.setattr(aligned_training, "_EXPORT_FACES", 16)


def graph_of(pairs, net=TINY_NET):
    return net.fit(pairs)["onnx"].tobytes()


def test_a_short_fit_beats_residue_in_8_bits_and_keeps_to_its_input(trained, model, small, unseen):
    restored = trained[0](small)
    assert b"DequantizeLinear" in trained[0].arrays["onnx"].tobytes()
    assert psnr(restored, unseen).mean() > psnr(model(small), unseen).mean() + 0.2
    # The network alone: the model blends a doubted face with bicubic, which is not consistent.
    unblended = Net().bind(trained[0].arrays)(small)
    assert measure_consistency(unblended, small, BOX).max() < 0.3


@pytest.mark.parametrize(("degradation", "members"), [(BOX, 1), (MIXED, 2)])
def test_the_graph_is_within_a_grey_level_of_pytorch(bank, small, degradation, members):
    network = aligned_training.make_network(members, 2, 8, Pairs(bank, degradation))
    network.eval().requires_grad_(False)
    for weight in network.parameters():
        weight.normal_(0, 0.1, generator=torch.Generator().manual_seed(weight.numel()))
    expected = to_uint8(network(tensor(small)).numpy())
    assert farthest(make_runner(export.to_onnx(network, small))(small), expected) <= 1


def test_a_network_stays_in_float32_where_8_bits_would_cost_too_much(trained, bank):
    network = aligned_training.make_network(1, 2, 16, Pairs(bank, BOX)).requires_grad_(False)
    network.load_state_dict(export.read_weights(trained[0].arrays["onnx"].tobytes()), strict=False)
    # A kernel that reads an always-zero map changes nothing, but takes all of its layer's 8 bits.
    block = network.learned[0].body.blocks[0]
    block.first.weight[0], block.first.bias[0], block.second.weight[:, 0] = 0, 0, 1000
    assert b"DequantizeLinear" not in export.export_network(network, BOX(bank[:40]), bank[:40])


def test_every_member_learns_and_gates_only_where_the_degradation_varies(bank):
    known = export.read_weights(graph_of(Pairs(bank, BOX)))
    mixed = export.read_weights(graph_of(Pairs(bank, MIXED), replace(TINY_NET, members=2)))
    assert not any("gate" in name for name in known)
    gates = [mixed[f"learned.{member}.body.blocks.0.gate.weight"] for member in (0, 1)]
    assert all(gate.any() for gate in gates)
    assert (gates[0] != gates[1]).any()


@pytest.mark.parametrize("degradation", ["box", "mixed"])
def test_a_format_1_network_gives_the_pixels_that_it_gave(degradation):
    with np.load(FORMAT_1) as file:
        old = {key.split("/")[1]: file[key] for key in file if key.startswith(degradation)}
    arrays = upgrade_net(old)
    assert arrays.keys() == {"onnx", "small", "restored"}
    assert farthest(Net().bind(arrays)(old["small"]), old["restored"]) <= 1


def test_without_pytorch_models_apply_and_migrate_and_a_fit_says_what_to_install(trained):
    script = """
import sys
sys.modules["torch"] = None
import numpy, daskfacesr
import daskfacesr.store.migrations
with numpy.load(sys.argv[2]) as old:
    daskfacesr.store.migrations.upgrade_net({k[4:]: old[k] for k in old if k[:4] == "box/"})
from daskfacesr.models.ready import ready_model
for model in daskfacesr.load_model(sys.argv[1]), ready_model():
    print(model(numpy.zeros((1, 14, 11), "uint8")).shape)
try:
    daskfacesr.fit(numpy.zeros((1, 56, 44), "uint8"), method="net")
except daskfacesr.Refused as refusal:
    print(refusal)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, trained[1], FORMAT_1], text=True
    )
    assert output.count("(1, 56, 44)") == 2
    assert "net extra" in output


def test_the_seed_and_dropout_decide_the_model_and_the_core_count_does_not(bank, monkeypatch):
    def graph(seed, cores, dropout=0.0):
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        return graph_of(Pairs(bank, replace(MIXED, seed=seed)), replace(TINY_NET, dropout=dropout))

    usual = graph(0, 2)
    assert graph(0, 1) == usual
    assert graph(1, 2) != usual
    assert graph(0, 2, dropout=0.5) != usual


def test_a_fit_uses_two_cores_although_dask_has_limited_pytorch_to_one(bank, monkeypatch):
    both_running, forward = threading.Barrier(2, timeout=30), AlignedNetwork.forward

    def side_by_side(network, *arguments):
        if network.training:
            both_running.wait()
        return forward(network, *arguments)

    torch.set_num_threads(1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(AlignedNetwork, "forward", side_by_side)
    TINY_NET.fit(Pairs(bank, BOX))
    assert not both_running.broken


def test_warps_fade_out_at_the_end_of_a_fit(bank, monkeypatch):
    warps, varied = [], aligned_training._augment

    def recorded(faces, jitter, random):
        warps.append(jitter)
        return varied(faces, jitter, random)

    monkeypatch.setattr(aligned_training, "_augment", recorded)
    replace(TINY_NET, steps=16, batch=2, jitter=0.04).fit(Pairs(bank, BOX))
    assert warps[:16] == pytest.approx([0.04] * 13 + [0.03, 0.02, 0.01])


def test_a_large_bank_is_read_a_window_at_a_time(bank, monkeypatch):
    asked, steps = [], []

    class Recorder:
        shape = bank.shape

        def __getitem__(self, rows):
            asked.append(rows)
            return bank[rows]

    monkeypatch.setattr(aligned_training, "WINDOW_BYTES", bank[:40].nbytes)
    TINY_NET.fit(Pairs(Recorder(), BOX, lambda done, total: steps.append(done)))
    assert max(map(len, asked)) == 40
    assert len(np.unique(np.concatenate(asked))) == len(bank)
    assert steps == [1, 2, 3, 4, 5, 6]


def test_divergence_is_an_error_with_a_way_out(bank):
    network = aligned_training.make_network(1, 1, 8, Pairs(bank, BOX))
    network.learned[0].head.weight.detach().mul_(np.inf)
    schedule = trainer.Schedule(steps=2, batch=2, shard=2, rate=0.1, decay=0, seed=0)
    with pytest.raises(RunFailed, match="Lower its --set rate="):
        aligned_training.fit_aligned(network, 0, 0, Pairs(bank, BOX), schedule)


@pytest.mark.parametrize("change", ["nothing", "bank", "rate", "damage"])
def test_an_interrupted_fit_resumes_only_from_its_own_checkpoint(
    change, bank, tmp_path, monkeypatch
):
    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    path, steps = tmp_path / "checkpoint", []
    with pytest.raises(KeyboardInterrupt):
        TINY_NET.fit(Pairs(bank, MIXED, interrupt, path))
    if change == "damage":
        path.write_bytes(path.read_bytes()[:-500])
    net = replace(TINY_NET, rate=0.01) if change == "rate" else TINY_NET
    faces = bank[::-1] if change == "bank" else bank
    resumed = graph_of(Pairs(faces, MIXED, lambda done, total: steps.append(done), path), net)
    assert steps[0] == (5 if change == "nothing" else 1)
    assert resumed == graph_of(Pairs(faces, MIXED), net)
