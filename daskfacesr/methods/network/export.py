"""From a PyTorch module to the ONNX bytes that a model stores, in 8 bits where that is harmless."""

import io
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from daskfacesr.imaging.arrays import Faces, Size, split_rows
from daskfacesr.imaging.color import luminance
from daskfacesr.methods.network import engine
from daskfacesr.methods.network.modules import AlignedNetwork, round_to_bytes
from daskfacesr.methods.network.running import INPUT, count_batch_rows, make_runner

LARGEST_LOSS = 0.1
"""In dB. A network that loses more in 8 bits stays in float32."""
_EXPORTING = threading.Lock()
"""PyTorch's exporter keeps its state in globals."""


class _OnBytes(nn.Module):
    """A network with the input and output of its stored graph: 8-bit images, channels last."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        if isinstance(self.network, AlignedNetwork):
            return round_to_bytes(self.network(images.float()))
        run: Callable[[Tensor], Tensor] = getattr(self.network, "pixels", self.network)
        return run(images.permute(0, 3, 1, 2).float())


def to_onnx(network: nn.Module, example: Faces) -> bytes:
    """Export in float32, for any batch and, unless the images are aligned grey faces, any size."""
    file, free = io.BytesIO(), {0: "N", 1: "h", 2: "w"} if example.ndim == 4 else {0: "N"}
    with _EXPORTING, warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a tenth of the newer one's time, which each fold of
        # --leave-one-out pays. Without folding, the weights keep their names.
        torch.onnx.export(
            _OnBytes(network).eval(),
            (torch.tensor(example[:1]),),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            dynamic_axes={INPUT: free},
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )
    return file.getvalue()


def export_network(network: nn.Module, given: Faces, truth: Faces) -> bytes:
    """Return the graph to store. Half of the pairs set its 8-bit ranges, and half judge them."""
    exact = to_onnx(network, given)
    fast, judges = quantise(exact, given[::2]), slice(len(given) > 1, None, 2)
    better, worse = (make_runner(graph)(given[judges]) for graph in (exact, fast))
    return fast if measure_gain(better, worse, truth[judges]) < LARGEST_LOSS else exact


def measure_gain(better: Faces, worse: Faces, truth: Faces) -> float:
    """Return the mean difference between the two batches' luminance PSNR, in dB."""
    errors = [
        np.square(luminance(faces) - luminance(truth).astype(np.float32)).mean(axis=(1, 2))
        for faces in (better, worse)
    ]
    # The truth was rounded to whole grey levels, so no error is known to be smaller than that.
    floored = np.maximum(errors, 1 / 12)
    return float(10 * np.log10(floored[1] / floored[0]).mean())


def read_weights(stored: bytes) -> dict[str, Tensor]:
    """Return the learned weights of an exported graph, as its module's `state_dict` names them."""
    graph = onnx.load_from_string(stored).graph
    arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and (name := node.input[0]) in arrays:
            # Kernels and biases have a scale for each output channel, and no offset.
            arrays[name.removesuffix("_quantized")] = (arrays[name].T * arrays[node.input[1]]).T
    return {
        name.removeprefix("network."): torch.tensor(values, dtype=torch.float32)
        for name, values in arrays.items()
        if name.endswith((".weight", ".bias", ".position"))
    }


def quantise(exact: bytes, examples: Faces) -> bytes:
    """Put the learned layers in 8 bits, with the ranges that their values have on `examples`."""
    quantization, prepared = engine.import_quantization(), onnx.load_from_string(exact)
    batches = split_rows(len(examples), count_batch_rows(Size.of(examples)))
    feeds = ({INPUT: examples[rows]} for rows in batches)
    # Its own preparation has nothing to fold here, and without this mark it logs a warning.
    quantization.quant_utils.add_pre_process_metadata(prepared)
    with TemporaryDirectory() as folder:
        path = Path(folder, "network.onnx")
        quantization.quantize_static(
            prepared,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_quantize=[
                node.name for node in prepared.graph.node if "/learned" in node.name
            ],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # 7-bit weights: full ones saturate, and give other pixels, on processors without VNNI.
            reduce_range=True,
        )
        return path.read_bytes()
