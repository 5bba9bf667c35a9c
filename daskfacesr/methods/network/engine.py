"""ONNX Runtime. No other module imports it, so that none can do so with its telemetry on."""

import os
import platform
from hashlib import sha256
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from daskfacesr.errors import Refused, RunFailed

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
_sessions: WeakValueDictionary[object, Any] = WeakValueDictionary()


def session(onnx: Any, *, pooled: bool = True, device: str = "cpu", checked: bool = False) -> Any:
    """Load a network from its bytes, to run on one thread. Several may call its `run` at once.

    A pool of memory spares large images their page faults, but grows under many small shapes.
    `checked` leaves out the fastest kernels, in which too small an input can crash the process.
    Models that hold the same network, as those of several scales do, share its session.
    """
    key = sha256(onnx).digest(), pooled, device, checked
    if shared := _sessions.get(key):
        return shared
    missing = RunFailed(
        f"ONNX Runtime cannot use the device {device} on {platform.node()}. Install a build that "
        "can, such as onnxruntime-gpu for cuda, and its drivers, on every worker; or leave out "
        "--device to use the CPU."
    )
    if not (provider := _name_devices(onnxruntime.get_available_providers()).get(device)):
        raise missing
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # It would keep a memory plan for each input shape that it has seen.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = pooled
    if checked:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.load_model_format", "ONNX")
    onnx = bytes(onnx)
    try:
        _require_self_contained(onnx)
        loaded = onnxruntime.InferenceSession(
            onnx, options, providers=[provider], enable_fallback=False
        )
    except Exception as error:  # its errors share no base class
        raise Refused(
            f"ONNX Runtime cannot load this network: {str(error).strip()} "
            "Use an undamaged ONNX file that holds all its weights, or fit the model again."
        ) from error
    # A provider whose libraries or driver are missing is dropped, with only a line in the log.
    if provider not in loaded.get_providers():
        raise missing
    loaded._model_bytes = None  # a copy of the whole file, kept only for changing providers
    _sessions[key] = loaded
    return loaded


def _require_self_contained(onnx: bytes) -> None:
    """Raise if the graph names another file, for its weights or for compiled code."""
    if b"location" not in onnx and b"EPContext" not in onnx:  # spares nearly every graph a parse
        return
    from google.protobuf.message import Message
    from onnx import ModelProto

    parts: list[Any] = [ModelProto.FromString(onnx)]
    while parts:
        part = parts.pop()
        if getattr(part, "external_data", None) or getattr(part, "op_type", "") == "EPContext":
            raise ValueError("It names other files to load.")
        for field, value in part.ListFields():
            if field.message_type:
                parts.extend([value] if isinstance(value, Message) else value)


def require_known_device(device: str) -> None:
    """Refuse a name that no build of ONNX Runtime has. The workers' build may differ from ours."""
    if device not in (known := _name_devices(onnxruntime.get_all_providers())):
        raise Refused(f"--device is {device!r}. Choose {', '.join(known)}.")


def _name_devices(providers: list[str]) -> dict[str, str]:
    """Return the providers by device, but for Azure's, which sends the input to a server."""
    named = {name.removesuffix("ExecutionProvider").lower(): name for name in providers}
    return {device: name for device, name in named.items() if device != "azure"}


def import_quantization() -> ModuleType:
    """Import the quantiser, which is slow to import and which only a fit needs."""
    from onnxruntime import quantization

    return quantization
