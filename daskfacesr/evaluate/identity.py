"""How far a restored face is from its owner, under a face embedding that the user names."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, map_batches

SIDE = 112
_BATCH = 8
_LEVELS = 32
"""A shift or a divisor larger than this makes sense only for pixels that run to 255."""
_MISFED, _BLIND = 0.02, 1e-6
"""Unlike patterns are closer than these under the wrong range of pixels, and in a broken file."""
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_WANTED = (
    "Give a face embedding such as ArcFace or SFace: an ONNX file with one input of shape "
    f"(N, 3, {SIDE}, {SIDE}) or (N, {SIDE}, {SIDE}, 3), and a vector for each face as its output."
)


class Embedding:
    """A face embedding in an ONNX file. `range` is that of the pixels which it is given."""

    def __init__(self, onnx: bytes) -> None:
        from daskfacesr.methods.network.engine import session

        try:
            self._session = session(onnx)
        except Refused as refusal:
            reason = str(refusal.__cause__).strip()
            raise Refused(f"--identity cannot be loaded: {reason}\n{_WANTED}") from None
        if not (inputs := self._session.get_inputs()):
            raise Refused(f"--identity has no input. {_WANTED}")
        given, *others = inputs
        stated = [side if isinstance(side, int) and side > 0 else None for side in given.shape]
        shape = [side or SIDE for side in stated[1:]]  # a side may be free, but not the channels
        self._channels_first = shape == [3, SIDE, SIDE]
        fits = self._channels_first or shape == [SIDE, SIDE, 3]
        if others or not fits or given.type not in _TYPES:
            found = ", ".join(f"{each.type} {each.shape}" for each in (given, *others))
            raise Refused(f"--identity takes {found}. {_WANTED}")
        self._input, self._type, self._fixed_batch = given.name, _TYPES[given.type], stated[0]
        declared = (0, 255) if self._type is np.uint8 else _read_range(onnx, given.name)
        for self.range in [declared] if declared else [(-1, 1), (0, 255)]:
            if self._measure_spread() > (_BLIND if declared else _MISFED):
                return
        raise Refused(f"--identity gives nearly the same vector for any picture. {_WANTED}")

    def distance(self, faces: Faces, truth: Faces) -> Array:
        """Return one minus the cosine of each pair's vectors: 0 for the same face, at most 2."""

        def between(first: Faces, second: Faces) -> Array:
            return np.maximum(0, 1 - np.vecdot(self._embed(first), self._embed(second)))

        return map_batches(between, self._fixed_batch or _BATCH, faces, truth)

    def _measure_spread(self) -> float:
        """Return the distance between opposite patterns.

        Fed -1 to 1, a network that wants 0 to 255 sees them all as black.
        """
        patterns = np.random.default_rng(0).integers(0, 256, (4, 3, 3, 3), np.uint8)
        patterns[1::2] = 255 - patterns[::2]
        try:
            return float(self.distance(patterns[::2], patterns[1::2]).max())
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise Refused(f"--identity cannot be run: {error}. {_WANTED}") from None

    def _embed(self, faces: Faces) -> Array:
        batch = np.zeros((self._fixed_batch or len(faces), SIDE, SIDE, 3), np.float32)
        for index, face in enumerate(faces):
            fitted = ImageOps.fit(Image.fromarray(face), (SIDE, SIDE))
            batch[index] = np.asarray(fitted.convert("RGB"))
        low, high = self.range
        batch = batch / (255 / (high - low)) + low
        if self._channels_first:
            batch = batch.transpose(0, 3, 1, 2)
        output = self._session.run(None, {self._input: batch.astype(self._type, order="C")})[0]
        vectors = output.reshape(len(batch), -1)[: len(faces)].astype(np.float32)
        if vectors.shape[1] < 2:
            raise ValueError("it gives one number for a face")
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@lru_cache(maxsize=1)
def load_embedding(onnx: bytes) -> Embedding:
    """Load an embedding once in each process."""
    return Embedding(onnx)


def _read_range(model: bytes, name: str) -> tuple[int, int] | None:
    """Return the range of pixels that the graph's first scaling or quantising is made for."""
    import onnx

    graph = onnx.load_model_from_string(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        if name not in node.input:
            continue
        by = [onnx.numpy_helper.to_array(constants[key]) for key in node.input if key in constants]
        if node.op_type in ("Identity", "Transpose", "Cast"):
            name = node.output[0]
        elif by and node.op_type == "QuantizeLinear":
            width = 255 * by[0].max()  # of its 256 steps
            return (0, 255) if width > _LEVELS else (0, 1) if width < 1.2 else (-1, 1)
        elif by and node.op_type in ("Add", "Sub", "Mul", "Div"):
            size = np.abs(by[0]).max()
            is_large = size < 1 / _LEVELS if node.op_type == "Mul" else size > _LEVELS
            return (0, 255) if is_large else None
    return None
