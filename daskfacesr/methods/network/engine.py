"""ONNX Runtime. No other module imports it, so that none can do so with its telemetry on."""

import os
from types import ModuleType
from typing import Any

from daskfacesr.errors import Refused

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, by the import below

try:
    import onnxruntime
except ModuleNotFoundError:
    raise Refused(
        "Networks run in ONNX Runtime, which is not installed. Run pip install onnxruntime. If it "
        "has no build for this Python, use Python 3.11 to 3.14, or give --bank for a method that "
        "is no network."
    ) from None

_FATAL_ONLY = 4
"""Its log would repeat, on stderr, the errors that it raises."""


def session(onnx: bytes, *, pooled: bool = True) -> Any:
    """An `InferenceSession` on one thread. Several threads may call its `run` at once.

    A pool of memory spares large images their page faults, but grows under many small shapes.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # It would keep a memory plan for each input shape that it has seen.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = pooled
    # A graph may name files to take weights from. Under this path there can be none.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    try:
        return onnxruntime.InferenceSession(
            onnx, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # its errors share no base class
        raise Refused(
            f"ONNX Runtime cannot load this network: {str(error).strip()} "
            "Use an undamaged ONNX file that holds all its weights, or fit the model again."
        ) from error


def quantization() -> ModuleType:
    """Its quantiser, which only a fit needs and which is slow to import."""
    from onnxruntime import quantization

    return quantization
