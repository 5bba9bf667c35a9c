"""Small ONNX files that stand in for other people's upscalers and face restorers."""

import numpy as np
from onnx import numpy_helper, parser

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
# From the sources of facexlib and FaceFusion, in pixels of 512.
TEMPLATE_EYES = (192.98, 239.95), (318.90, 240.19)


def write_graph(path, signature, body, **constants):
    model = parser.parse_model(f"{_HEADER} graph {signature} {{ {body} }}")
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    path.write_bytes(model.SerializeToString())
    return path


def write_upscaler(path, shape="n,3,h,w", type="float", before="", grid=0.0, seed=0):
    """Doubles the size, and adds a little of each pixel's 5x5 surroundings.

    `before` is lines that make `fed` of `x`. `grid` is the size of its biases.
    """
    random, kind = np.random.default_rng(seed), {"float": "f4", "float16": "f2"}[type]
    weights = random.normal(0, 0.02, (12, 3, 5, 5))
    weights -= weights.mean(axis=(2, 3), keepdims=True)
    weights[np.arange(12), np.arange(12) // 4, 2, 2] += 1
    return write_graph(
        path,
        f"({type}[{shape}] x) => ({type}[N,3,H,W] y)",
        f"""{before or "fed = Identity(x)"}
        cells = Conv<pads = [2, 2, 2, 2]>(fed, weights, biases)
        y = DepthToSpace<blocksize = 2, mode = "CRD">(cells)""",
        weights=weights.astype(kind),
        biases=(grid * (-1) ** np.arange(12)).astype(kind),
    )


def write_face_restorer(path, side=256, marked=False):
    """The identity; or it paints the template's left eye green, as far as its second input says."""
    signature = f"(float[1,3,{side},{side}] x{', double weight' * marked}) => (float[1,3,S,S] y)"
    if not marked:
        return write_graph(path, signature, "y = Identity(x)")
    rows, columns = (np.indices((side, side)) + 0.5) * 512 / side - 0.5
    spot = np.hypot(columns - TEMPLATE_EYES[0][0], rows - TEMPLATE_EYES[0][1]) < 12
    return write_graph(
        path,
        signature,
        """share = Cast<to = 1>(weight)  mask = Mul(spot, share)  rest = Sub(green, x)
        change = Mul(mask, rest)  y = Add(x, change)""",
        spot=np.float32(spot),
        green=np.float32([-1, 1, -1]).reshape(3, 1, 1),
    )
