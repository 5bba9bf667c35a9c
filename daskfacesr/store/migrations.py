"""Read stores of format 1 as today's. Nothing on disk changes until a run writes to them.

Their chunks and receipts are valid as they are, and lack only what was added since. A `net` model
held bare weights. They are put in a graph by ONNX text, so that opening one needs no PyTorch.
"""

from typing import Any

from daskfacesr.methods.method import Arrays
from daskfacesr.methods.network.running import INPUT, GraphWriter, as_arrays

UNFINISHED_EXPORT = b"Run the same jobs.export command again to finish.\n"
"""What the README.txt of an unfinished export said."""
_BY_MEMBER = ("head", "position", "body", "body_bias", "gate", "mirror", "tail", "tail_bias")
_FIXED = ("enlarge_rows", "enlarge_columns", "reduce_rows", "reduce_columns")
_MIRROR = [-1], [-(2**31)], [3], [-1]
"""The start, end, axis and step of a Slice that reverses the columns."""
_SAME = 'Conv<auto_pad="SAME_UPPER">'


def upgrade_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes["kind"] == "model":
        return attributes | {"from_format_1": True}
    return attributes | {"columns": {}}


def upgrade_net(arrays: Arrays) -> Arrays:
    """Return the same network, in float32: 8 bits would need the bank, and change the pixels.

    Arrays that are not the network's pass through.
    """
    graph, members = GraphWriter(), len(arrays["head"])
    add, (large, side) = graph.add, arrays["enlarge_rows"].shape

    def apply_filter(kind: str, maps: str) -> str:
        down = add("MatMul", arrays[f"{kind}_rows"], maps)
        return add("MatMul", down, arrays[f"{kind}_columns"].T)

    small = add("Unsqueeze", add("Cast<to=1>", INPUT), [1])
    pair = add("Concat<axis=1>", small, add("Slice", small, *_MIRROR))
    features, details = add("Div", add("Sub", pair, 100.0), 50.0), []
    for member in range(members):
        own = {name: arrays[name][member] for name in _BY_MEMBER if name in arrays}
        maps = add("Add", add(_SAME, features, own["head"]), own["position"])
        layers = list(zip(own["body"], own["body_bias"], strict=True))
        for block in range(len(layers) // 2):
            if block == len(layers) // 4:
                maps = add("Add", maps, add(_SAME, add("Slice", maps, *_MIRROR), own["mirror"]))
            branch = add("Relu", add(_SAME, maps, *layers[2 * block]))
            if "gate" in own:
                means = add("GlobalAveragePool", branch)
                gate = add("Tanh", add(_SAME, means, own["gate"][block, ..., None, None]))
                branch = add("Mul", branch, add("Add", gate, 1.0))
            maps = add("Add", maps, add(_SAME, branch, *layers[2 * block + 1]))
        details.append(add(_SAME, maps, own["tail"], own["tail_bias"]))
    mean = add("Mul", add("Sum", *details), 20 / members)
    detail = add(f"DepthToSpace<blocksize={large // side}>", mean)
    if "reduce_rows" in arrays:
        small = add("Sub", small, apply_filter("reduce", detail))
    pixels = add("Add", add("Add", detail, 0.5), apply_filter("enlarge", small))
    add("Cast<to=2>", add("Squeeze", add("Clip", pixels, 0.0, 255.0), [1]), output="large")
    onnx = graph.serialize(f"(uint8[N, h, w] {INPUT}) => (uint8[N, H, W] large)")
    others = {name: values for name, values in arrays.items() if name not in _BY_MEMBER + _FIXED}
    return others | as_arrays(onnx)
