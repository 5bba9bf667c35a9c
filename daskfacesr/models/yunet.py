"""YuNet on one tile (Wu, Peng and Yu, 2023, "YuNet: a tiny millisecond-level face detector")."""

import numpy as np

from daskfacesr.imaging.types import Array, Faces, Size

STRIDES = (8, 16, 32)
_HEADS = ("cls", "obj", "bbox", "kps")
_OUTPUTS = [f"{head}_{stride}" for stride in STRIDES for head in _HEADS]


class YuNet:
    """The network in any of its makers' ONNX files."""

    def __init__(self, onnx: bytes) -> None:
        from onnx import ModelProto

        from daskfacesr.methods.network.engine import session

        # Some of the files declare one size, but their layers take any.
        model = ModelProto.FromString(onnx)
        for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
            value.type.tensor_type.ClearField("shape")
        self._session = session(model.SerializeToString())

    def __call__(self, pixels: Faces, least: float) -> Array:
        """Return the detections of at least that confidence in a grey or RGB image."""
        height, width = pixels.shape[:2]
        size = Size(height + -height % STRIDES[-1], width + -width % STRIDES[-1])
        bgr = np.zeros((1, 3, *size), np.float32)
        bgr[0, :, :height, :width] = np.atleast_3d(pixels).transpose(2, 0, 1)[::-1]
        outputs = iter(self._session.run(_OUTPUTS, {"input": bgr}))

        found = [np.empty((0, 15))]
        for stride in STRIDES:
            face, anything, shapes, points = (next(outputs) for _ in _HEADS)
            confidence = np.sqrt(face.ravel() * anything.ravel())
            if not len(cells := np.flatnonzero(confidence >= least)):
                continue
            corners = np.column_stack(np.divmod(cells, size.width // stride)[::-1])
            # A cell gives points as offsets from its own corner, and a box's sides as logarithms.
            shapes = shapes.reshape(-1, 4)[cells].astype(float)
            centres, sides = (corners + shapes[:, :2]) * stride, np.exp(shapes[:, 2:]) * stride
            landmarks = (np.tile(corners, 5) + points.reshape(-1, 10)[cells]) * stride
            found.append(
                np.hstack([centres - sides / 2, sides, confidence[cells, None], landmarks])
            )
        return np.concatenate(found)
