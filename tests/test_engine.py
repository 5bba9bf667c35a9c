import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from daskfacesr.errors import Refused, RunFailed
from daskfacesr.methods.network import engine
from daskfacesr.methods.network.engine import session

ROOT = Path(__file__).parent.parent


def adder(values):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "w"], ["y"])], "add", [x], [y], [values]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    script = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
        os._exit(0)
sys.addaudithook(watch)
import daskfacesr.methods.network.engine
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    said = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT)
    assert said.split() == [b"1"]


def test_only_the_engine_imports_onnx_runtime():
    importing = re.compile(r"^\s*(import|from) onnxruntime", re.MULTILINE)
    folders = ("daskfacesr", "jobs", "benchmarks", "recipes", "tests")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in sources if importing.search(path.read_text())] == ["engine.py"]


def test_a_graph_cannot_take_weights_from_a_file(tmp_path, monkeypatch):
    ones = np.ones(4, np.float32)
    values = numpy_helper.from_array(ones, "w")
    assert session(adder(values)).run(None, {"x": ones})[0].tolist() == [2, 2, 2, 2]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(ones.tobytes())
    for location in "private", str(tmp_path / "private"), f"../..{tmp_path}/private":
        outside = numpy_helper.from_array(ones, "w")
        onnx.external_data_helper.set_external_data(outside, location)
        outside.ClearField("raw_data")
        with pytest.raises(Refused, match="holds all its weights"):
            session(adder(outside))


def test_a_file_named_deep_inside_a_graph_is_refused_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(bytes(16))
    outside = numpy_helper.from_array(np.ones(4, np.float32))
    onnx.external_data_helper.set_external_data(outside, "private")
    outside.ClearField("raw_data")
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])
    branch = helper.make_graph(
        [helper.make_node("Constant", [], ["y"], value=outside)], "", [], [y]
    )
    for node in (
        helper.make_node("If", ["x"], ["z"], then_branch=branch, else_branch=branch),
        helper.make_node("EPContext", ["x"], ["z"], domain="com.microsoft", embed_mode=0),
    ):
        model = onnx.load_from_string(adder(numpy_helper.from_array(np.ones(4, np.float32), "w")))
        model.graph.node.append(node)
        with pytest.raises(Refused, match="names other files"):
            session(model.SerializeToString())


def test_a_device_that_is_missing_is_never_replaced_by_the_cpu(monkeypatch):
    graph = adder(numpy_helper.from_array(np.ones(4, np.float32), "w"))
    with pytest.raises(RunFailed, match="cannot use the device rknpu"):
        session(graph, device="rknpu")
    # A build that lists a provider, but cannot start it, goes on with the CPU by itself.
    listed = ["RknpuExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(engine.onnxruntime, "get_available_providers", lambda: listed)
    with pytest.warns(UserWarning, match="Rknpu"), pytest.raises(RunFailed, match="device rknpu"):
        session(graph, device="rknpu")


def test_bytes_that_are_no_graph_are_refused(capfd):
    with pytest.raises(Refused, match="cannot load this network"):
        session(b"not a graph")
    assert capfd.readouterr() == ("", "")
