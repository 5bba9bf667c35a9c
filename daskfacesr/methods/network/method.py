"""What `net` and `portrait` have in common as methods."""

from dataclasses import dataclass
from importlib.util import find_spec

from daskfacesr.errors import Refused
from daskfacesr.methods.method import Arrays, Hints, Method, Restorer


@dataclass(frozen=True)
class NetworkMethod(Method):
    """A method that PyTorch fits, that is stored as ONNX, and that ONNX Runtime runs."""

    streams = True
    largest_chunk = 2048

    def bind(self, arrays: Arrays) -> Restorer:
        restore = self.bind_on(arrays, "cpu")
        return lambda faces: restore(faces, Hints.unknown(len(faces))).images

    def require_fit(self) -> None:
        if find_spec("torch") is None:
            raise Refused(
                f"Fitting {self.name} needs PyTorch, which is not installed. Install the net extra "
                "(pip install '.[net]' in the project's folder); with --leave-one-out the workers "
                "need it too. Applying a saved --model or the ready model does not."
            )
