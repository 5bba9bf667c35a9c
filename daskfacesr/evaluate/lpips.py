"""LPIPS with VGG16, a perceptual distance between images (Zhang et al., CVPR 2018, version 0.1)."""

import os
from collections.abc import Mapping
from importlib.metadata import distribution
from itertools import pairwise

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import (
    Array,
    Faces,
    Size,
    hash_bytes,
    map_batches,
    scale_region,
    split_tiles,
)
from daskfacesr.imaging.color import as_rgb, split_alpha
from daskfacesr.models.hub import download

HUB_MODEL = "timm/vgg16.tv_in1k"
_LINEAR_LAYERS = "lpips/weights/v0.1/vgg.pth"
_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
"""The channels of VGG16's convolutions. Each block gives one term of the distance."""
_SMALLEST = 16
"""VGG16's last block sees an image this many times smaller."""
_TILE, _MARGIN = Size(512, 512), 112
"""Larger images go in tiles, with all that the last block sees around them, so the sum is exact."""
_BATCH_PIXELS = 1 << 16


class LPIPS(nn.Module):
    """The distance of each pair of (N, 3, H, W) RGB images in 0..1, as an (N,) tensor.

    It is 0 for equal images, and gradients flow to both. `vgg` names a file of torchvision's or
    timm's VGG16 weights; without it, they are downloaded from the model hub once. `terms` keeps
    only the first so many of the five terms, which is a cheaper loss for training.
    """

    def __init__(self, vgg: str | os.PathLike[str] | None = None, terms: int = 5) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for block in _BLOCKS[:terms]:
            for outputs in block:
                self.features.append(nn.Conv2d(inputs, outputs, 3, padding=1))
                self.features.append(nn.ReLU(inplace=True))
                inputs = outputs
            self.features.append(nn.MaxPool2d(2))
        # The package is not imported, because that would need torchvision.
        linear = _read_weights(str(distribution("lpips").locate_file(_LINEAR_LAYERS)))
        self.linear = nn.ParameterList(linear[f"lin{k}.model.1.weight"] for k in range(terms))
        # ImageNet's statistics, in which VGG16 was trained.
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.deviation = nn.Buffer(torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        path = os.fspath(vgg or _download_vgg())
        try:
            weights = _read_weights(path)
            own = self.features.state_dict()
            self.features.load_state_dict({name: weights[f"features.{name}"] for name in own})
        except Exception as error:  # torch and safetensors raise many unrelated kinds
            raise Refused(
                f"{path} cannot be read as VGG16's weights ({type(error).__name__}). Give "
                f"model.safetensors of {HUB_MODEL}, or torchvision's vgg16-397923af.pth."
            ) from error
        self.requires_grad_(False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.stack([term.mean((1, 2)) for term in self.compare(first, second)]).sum(0)

    def compare(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """Return each term's map of distances, each half as high and wide as the one before."""
        pairs = zip(self.embed(first), self.embed(second), self.linear, strict=True)
        return [((a - b).square() * weight).sum(1) for a, b, weight in pairs]

    def embed(self, images: Tensor) -> list[Tensor]:
        """Return each block's activations, scaled to unit length at every pixel."""
        x, found = (images - self.mean) / self.deviation, []
        for layer, following in pairwise(self.features):
            x = layer(x)
            if isinstance(following, nn.MaxPool2d):
                found.append(functional.normalize(x, eps=1e-10))
        return found


def _read_weights(path: str) -> Mapping[str, Tensor]:
    if path.endswith(".safetensors"):
        return load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)


def _download_vgg() -> str:
    way_out = "copy its model.safetensors to this machine and name it: --score lpips-vgg=FILE"
    return download("VGG16 (550 MB)", HUB_MODEL, "model.safetensors", way_out)


class LpipsScore:
    """The score carries VGG16's weights, so that workers neither download nor read them."""

    def __init__(self, vgg: str | None) -> None:
        self.network = LPIPS(vgg)
        self.version = hash_bytes(*(each.numpy().tobytes() for each in self.network.parameters()))

    def __call__(self, restored: Faces, truth: Faces) -> Array:
        if min(size := Size.of(truth)) < _SMALLEST:
            return np.full(len(truth), np.nan, np.float32)
        return map_batches(self._measure, _BATCH_PIXELS // size.pixels, restored, truth)

    def _measure(self, restored: Faces, truth: Faces) -> Array:
        pair = [as_rgb(split_alpha(faces)[0]).transpose(0, 3, 1, 2) for faces in (restored, truth)]
        (height, width), total = Size.of(truth), np.zeros(len(truth))
        for read, keep, _ in split_tiles(Size.of(truth), _TILE, _MARGIN):
            terms = self.network.compare(*(torch.tensor(faces[..., *read]) / 255 for faces in pair))
            for depth, term in enumerate(terms):
                own = term[:, *scale_region(keep, 0.5**depth)]
                total += own.sum((1, 2)).numpy() / ((height >> depth) * (width >> depth))
        return total
