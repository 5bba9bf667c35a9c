"""Write an ONNX graph by hand, for weights that come with no PyTorch module."""

from typing import Any

import numpy as np


class GraphWriter:
    """A graph under construction, in ONNX's text format."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}

    def add(self, operator: str, *inputs: Any, output: str = "") -> str:
        """Add a node, such as "Concat<axis=1>", and return the name of its result.

        An input is such a name, or else a constant, which is stored in int64 or float32.
        """
        names = [each if isinstance(each, str) else self._hold(each) for each in inputs]
        output = output or f"value{len(self.lines)}"
        self.lines.append(f"{output} = {operator}({', '.join(names)})")
        return output

    def serialize(self, signature: str) -> bytes:
        """Return the graph's file. A signature is like "(float[N] x) => (float[N] y)"."""
        from onnx import numpy_helper, parser  # slow to import

        header = '<ir_version: 8, opset_import: ["" : 17]>'
        model = parser.parse_model(f"{header} graph {signature} {{ {' '.join(self.lines)} }}")
        for name, values in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model.SerializeToString()

    def _hold(self, constant: Any) -> str:
        name, values = f"constant{len(self.constants)}", np.asarray(constant)
        self.constants[name] = values.astype(np.int64 if values.dtype.kind == "i" else np.float32)
        return name
