"""A format-1 `net` model held bare weights. Today's holds them in an ONNX graph."""

import numpy as np

from daskfacesr.methods.method import Arrays
from daskfacesr.methods.network.layers import Weights
from daskfacesr.methods.network.running import as_arrays

_BY_MEMBER = ("head", "position", "body", "body_bias", "gate", "mirror", "tail", "tail_bias")
_FIXED = ("enlarge_rows", "enlarge_columns", "reduce_rows", "reduce_columns")


def upgraded_net(arrays: Arrays) -> Arrays:
    """The same network, in float32: 8 bits would need the bank, and change the pixels.

    Arrays that are not the network's pass through.
    """
    from daskfacesr.methods.network.graphs import aligned_graph  # imports onnx

    members = len(arrays["head"])
    weights: Weights = {}
    for member in range(members):
        own = {name: arrays[name][member] for name in _BY_MEMBER if name in arrays}
        weights |= {f"{member}.{name}": values for name, values in _renamed(own).items()}
    fixed = {name: arrays[name] for name in _FIXED if name in arrays}
    others = {name: values for name, values in arrays.items() if name not in _BY_MEMBER + _FIXED}
    return others | as_arrays(aligned_graph(weights, members, fixed).SerializeToString())


def _renamed(old: Arrays) -> Weights:
    zeros = np.zeros(len(old["head"]), np.float32)
    layers = {
        "head": (old["head"], zeros),
        "body.mirror": (old["mirror"], zeros),
        "tail": (old["tail"], old["tail_bias"]),
    }
    for index, layer in enumerate(zip(old["body"], old["body_bias"], strict=True)):
        layers[f"body.{index // 2}.{'second' if index % 2 else 'first'}"] = layer
    for block, gate in enumerate(old.get("gate", ())):
        layers[f"body.{block}.gate"] = (gate[:, :, None, None], zeros)
    weights = {"position": old["position"][None]}
    for name, (kernel, bias) in layers.items():
        weights |= {name: kernel, f"{name}.bias": bias}
    return weights
