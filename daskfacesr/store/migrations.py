"""Read stores of format 1 as today's. Nothing on disk changes until a run writes to them.

Their chunks and receipts are valid as they are, and lack only what was added since. A `net` model
held bare weights. They are put in a graph by ONNX text, so that opening one needs no PyTorch.
"""

from typing import Any

import numpy as np

from daskfacesr.io.location import Location
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.network.running import INPUT, as_arrays

_BY_MEMBER = ("head", "position", "body", "body_bias", "gate", "mirror", "tail", "tail_bias")
_FIXED = ("enlarge_rows", "enlarge_columns", "reduce_rows", "reduce_columns")
_NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "spread": 50, "centre": 100, "white": 255}
_INDICES = {"channel": 1, "columns": 3, "last": -1, "before_first": -(2**31)}
_MIRROR = "Slice({}, last, before_first, columns, last)"
_SAME = 'Conv<auto_pad="SAME_UPPER">'


def upgrade_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    if attributes["kind"] == "model":
        return attributes | {"from_format_1": True}
    return attributes | {"columns": {}}


def is_export_in_progress(work: Location) -> bool:
    note = work / "README.txt"
    return note.is_file() and note.read() == b"Run the same jobs.export command again to finish.\n"


def upgrade_net(arrays: Arrays) -> Arrays:
    """Return the same network, in float32: 8 bits would need the bank, and change the pixels.

    Arrays that are not the network's pass through.
    """
    from onnx import numpy_helper, parser  # slow to import

    members, (large, side) = len(arrays["head"]), arrays["enlarge_rows"].shape
    constants = {name: np.array(value, np.float32) for name, value in _NUMBERS.items()}
    constants |= {name: np.array([value], np.int64) for name, value in _INDICES.items()}
    lines: list[str] = []

    def node(call: str) -> str:
        lines.append(f"v{len(lines)} = {call}")
        return f"v{len(lines) - 1}"

    def hold(values: np.ndarray) -> str:
        constants[name := f"c{len(constants)}"] = np.asarray(values, np.float32)
        return name

    def convolve(maps: str, *weights: np.ndarray) -> str:
        return node(f"{_SAME}({maps}, {', '.join(map(hold, weights))})")

    def apply_filter(kind: str, maps: str) -> str:
        down = node(f"MatMul({hold(arrays[f'{kind}_rows'])}, {maps})")
        return node(f"MatMul({down}, {hold(arrays[f'{kind}_columns'].T)})")

    small = node(f"Unsqueeze({node(f'Cast<to=1>({INPUT})')}, channel)")
    pair = node(f"Concat<axis=1>({small}, {node(_MIRROR.format(small))})")
    features, details = node(f"Div({node(f'Sub({pair}, centre)')}, spread)"), []
    for member in range(members):
        own = {name: arrays[name][member] for name in _BY_MEMBER if name in arrays}
        maps = node(f"Add({convolve(features, own['head'])}, {hold(own['position'])})")
        layers = list(zip(own["body"], own["body_bias"], strict=True))
        for block in range(len(layers) // 2):
            if block == len(layers) // 4:
                maps = node(f"Add({maps}, {convolve(node(_MIRROR.format(maps)), own['mirror'])})")
            branch = node(f"Relu({convolve(maps, *layers[2 * block])})")
            if "gate" in own:
                means = node(f"GlobalAveragePool({branch})")
                gate = node(f"Tanh({convolve(means, own['gate'][block, ..., None, None])})")
                branch = node(f"Mul({branch}, {node(f'Add({gate}, one)')})")
            maps = node(f"Add({maps}, {convolve(branch, *layers[2 * block + 1])})")
        details.append(convolve(maps, own["tail"], own["tail_bias"]))
    mean = node(f"Mul({node('Sum(' + ', '.join(details) + ')')}, {hold(np.array(20 / members))})")
    detail = node(f"DepthToSpace<blocksize={large // side}>({mean})")
    if "reduce_rows" in arrays:
        small = node(f"Sub({small}, {apply_filter('reduce', detail)})")
    pixels = node(f"Add({node(f'Add({detail}, half)')}, {apply_filter('enlarge', small)})")
    clipped = node(f"Clip({pixels}, zero, white)")
    lines.append(f"large = Cast<to=2>({node(f'Squeeze({clipped}, channel)')})")
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> net (uint8[N, h, w] {INPUT}) '
        f"=> (uint8[N, H, W] large) {{ {' '.join(lines)} }}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    others = {name: values for name, values in arrays.items() if name not in _BY_MEMBER + _FIXED}
    return others | as_arrays(model.SerializeToString())
