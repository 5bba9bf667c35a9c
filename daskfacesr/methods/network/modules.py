"""The networks, as PyTorch modules.

Maps are (N, channels, h, w), and pixels are grey levels from 0 to 255. Each network keeps its
learned layers in a part named `learned`, which is the part that an export may put in 8 bits.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from daskfacesr.imaging.arrays import Array
from daskfacesr.imaging.resample import bicubic_matrix

YCC = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
"""The matrix from RGB to luminance and two chroma channels."""
FAST_TYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
"""bfloat16 is twice as fast where the processor has it, and slower elsewhere."""


def tensor(values: Array) -> Tensor:
    """Return a float32 copy. Maps keep their channels last, where convolutions are fastest."""
    copy = torch.tensor(values, dtype=torch.float32)
    return copy.contiguous(memory_format=torch.channels_last) if copy.ndim == 4 else copy


def draw_weights(network: nn.Module, seed: int) -> None:
    """Draw anew, from `seed` alone, the layers that do not start at zero."""
    random = np.random.default_rng(seed)
    for layer in network.modules():
        if isinstance(layer, Layer) and (kernel := layer.weight.detach()).any():
            kernel.copy_(tensor(random.uniform(-1, 1, kernel.shape) / kernel[0].numel() ** 0.5))


class Layer(nn.Conv2d):
    """A learned convolution, padded with zeros, that trains in the processor's fastest type."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, side, stride, side // 2)
        nn.init.zeros_(self.get_parameter("bias"))

    def zeroed(self) -> "Layer":
        """Return this layer with zero weights, so that it adds nothing until it is trained."""
        nn.init.zeros_(self.weight)
        return self

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        kernel, bias = self.weight.to(FAST_TYPE), self.get_parameter("bias").to(FAST_TYPE)
        maps = maps.to(FAST_TYPE, memory_format=torch.channels_last)
        return self._conv_forward(maps, kernel, bias)


class Filter(nn.Module):
    """A fixed convolution in full precision, padded with the edge pixels."""

    kernel: Tensor

    def __init__(self, kernel: Array, stride: int = 1) -> None:
        super().__init__()
        self.register_buffer("kernel", tensor(kernel), persistent=False)
        rows, columns = ((side - stride) // 2 for side in kernel.shape[2:])
        self.stride, self.margins = stride, (columns, columns, rows, rows)

    def forward(self, maps: Tensor) -> Tensor:
        if any(self.margins):
            maps = functional.pad(maps, self.margins, "replicate")
        return functional.conv2d(maps, self.kernel, stride=self.stride)


class Level(NamedTuple):
    """The size of the residual blocks at one resolution."""

    blocks: int
    channels: int
    inner: int
    back_side: int = 1
    """The side of a block's second layer. At 1, nearly all arithmetic is followed by a ReLU."""
    gated: bool = False
    mirrored: bool = False


class Block(nn.Module):
    """A residual block: a 3x3 layer, a ReLU, and a layer back to the trunk's channels."""

    def __init__(self, level: Level) -> None:
        super().__init__()
        self.first = Layer(level.channels, level.inner, 3)
        self.second = Layer(level.inner, level.channels, level.back_side)
        self.gate = Layer(level.inner, level.inner, 1).zeroed() if level.gated else None

    def forward(self, maps: Tensor, dropout: Tensor | None = None) -> Tensor:
        branch = self.first(maps).relu_()
        if self.gate:
            # Tells each place how noisy or soft the whole face is.
            branch = branch * (self.gate(functional.adaptive_avg_pool2d(branch, 1)).tanh() + 1)
        return maps + self.second(branch if dropout is None else branch * dropout)


class Body(nn.Module):
    """Residual blocks that look further afield half way through, by way of the coarser `levels`."""

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__()
        level, *coarser = levels
        self.blocks = nn.ModuleList(Block(level) for _ in range(level.blocks))
        self.mirror = Layer(level.channels, level.channels, 1) if level.mirrored else None
        self.coarse = Body(coarser) if coarser else None
        if coarser:
            self.down = Layer(level.channels, coarser[0].channels, 3, stride=2)
            self.up = Layer(coarser[0].channels, 4 * level.channels, 1)

    def forward(self, maps: Tensor, size: Sequence[int], dropout: Tensor | None = None) -> Tensor:
        """`size` is the maps' height and width: asking an 8-bit map would convert it to floats."""
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2 and self.mirror:
                # Lets each side of an aligned face draw on the other.
                maps = maps + self.mirror(maps.flip(-1))
            if index == len(self.blocks) // 2 and self.coarse:
                # At half the size, a layer has four times the weights for its cost.
                halves = [(side + 1) // 2 for side in size]
                coarse = self.up(self.coarse(self.down(maps), halves))
                doubled = spread(coarse, halves, 2, self.down.in_channels)
                maps = maps + doubled[:, : size[0], : size[1]].permute(0, 3, 1, 2)
            maps = block(maps, None if dropout is None else dropout[index])
        return maps


def spread(maps: Tensor, size: Sequence[int], scale: int, channels: int) -> Tensor:
    """Turn (N, scale * scale * channels, h, w) into (N, scale * h, scale * w, channels)."""
    # ONNX's DepthToSpace does the same, but moves 8-bit maps one byte at a time.
    runs = maps.permute(0, 2, 3, 1).reshape(-1, *size, scale, scale * channels)
    return runs.transpose(2, 3).reshape(-1, scale * size[0], scale * size[1], channels)


def round_to_bytes(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).clamp(0, 255).byte()


class Features(nn.Module):
    """Describe an RGB image by its edges divided by the contrast around them, and by its colour.

    What a network adds is multiplied by the same contrast. So dim and harsh light look alike, both
    use all of 8 bits, and flat input stays flat.
    """

    COUNT = 8

    def __init__(self) -> None:
        super().__init__()
        blur, window = np.array([1, 4, 6, 4, 1]) / 16, np.array([[1, 2, 3, 4, 3, 2, 1]]) / 16
        self.edges = Filter(YCC[:, :, None, None] * (np.pad([[1]], 2) - np.outer(blur, blur)))
        self.across = Filter(np.array([1, 0.5, 0.5])[None, :, None, None] * window)
        self.down = Filter(window.T[None, None])
        self.colour = Filter((YCC / [[64], [32], [32]])[:, :, None, None])

    def forward(self, image: Tensor, finer: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the features and the contrast. `finer` is contrast that `image` cannot show."""
        edges = self.edges(image)
        strength = edges.abs() if finer is None else edges.abs() + finer
        contrast = self.down(self.across(strength))
        divisor = contrast + 1
        # The constant channel ends where the image does, which shows the layers its border.
        parts = edges / divisor, self.colour(image - 128), divisor.log() - 1.5, contrast * 0 + 1
        return torch.cat(parts, 1), contrast


LEVELS = (Level(7, 32, 48), Level(3, 64, 64), Level(3, 96, 112))


class Trunk(nn.Module):
    """The learned layers of `Enlarger`."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.head = Layer(Features.COUNT, LEVELS[0].channels, 3)
        self.body = Body(LEVELS)
        self.tail = Layer(LEVELS[0].channels, outputs, 1).zeroed()

    def forward(self, features: Tensor, size: Sequence[int]) -> Tensor:
        return self.tail(self.body(self.head(features), size))


class Enlarger(nn.Module):
    """Enlarge small RGB images of any size, by adding learned detail to their bicubic.

    It returns (N, scale * scale * 3, h, w), which `spread` turns into pixels. Every step is local.
    """

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale, self.features, self.learned = scale, Features(), Trunk(3 * scale**2)
        self.bicubic = Filter(make_bicubic_kernel(scale))

    def forward(self, small: Tensor) -> Tensor:
        features, contrast = self.features(small)
        return self.bicubic(small) + self.learned(features, small.shape[2:]) * contrast

    def pixels(self, small: Tensor) -> Tensor:
        """Return what `forward` does as 8-bit images, (N, H, W, 3)."""
        return spread(round_to_bytes(self(small)), small.shape[2:], self.scale, 3)

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights of an enlarger of any scale, resampling the detail that it adds."""
        taps = bicubic_matrix(round((len(weights["learned.tail.bias"]) / 3) ** 0.5), self.scale)
        self.load_state_dict(mix_tail(weights, np.kron(np.kron(taps, taps), np.eye(3))))


class AlignedTrunk(nn.Module):
    """The learned layers of one member of `AlignedNetwork`, with a bias for each position."""

    def __init__(self, level: Level, small: Sequence[int], scale: int) -> None:
        super().__init__()
        self.head = Layer(2, level.channels, 5)
        self.position = nn.Parameter(torch.zeros(1, level.channels, *small))
        self.body = Body([level])
        self.tail = Layer(level.channels, scale**2, 3).zeroed()

    def forward(self, features: Tensor, dropout: Tensor | None) -> Tensor:
        maps = self.head(features)
        return self.tail(self.body(maps + self.position.to(maps.dtype), (), dropout))


class AlignedNetwork(nn.Module):
    """Enlarge aligned grey faces of one size, (N, h, w), by the mean detail of its members.

    `enlarge` is the rows and the columns of a plain enlargement. With those of a reduction as
    `reduce`, the output reduces to the input exactly.
    """

    def __init__(
        self, members: int, level: Level, enlarge: Sequence[Array], reduce: Sequence[Array] | None
    ) -> None:
        super().__init__()
        self.small = [matrix.shape[1] for matrix in enlarge]
        self.level, self.scale = level, len(enlarge[0]) // self.small[0]
        self.enlarge = [tensor(matrix) for matrix in enlarge]
        self.reduce = [tensor(matrix) for matrix in reduce or ()]
        trunks = (AlignedTrunk(level, self.small, self.scale) for _ in range(members))
        self.learned = nn.ModuleList(trunks)

    def forward(
        self, small: Tensor, member: int | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """Training takes one `member` at a time, and may scale its blocks' maps by `dropout`."""
        features = (torch.stack([small, small.flip(-1)], 1) - 100) / 50
        members = self.learned if member is None else [self.learned[member]]
        details = [each(features, dropout).float() for each in members]
        detail = sum(details[1:], details[0]) * (20 / len(members))
        detail = functional.pixel_shuffle(detail, self.scale).flatten(1, 2)
        if self.reduce:
            # Enlarging what the detail leaves unexplained makes the output reduce to the input.
            small = small - self.reduce[0] @ detail @ self.reduce[1].T
        return detail + self.enlarge[0] @ small @ self.enlarge[1].T


def make_bicubic_kernel(scale: int) -> Array:
    taps = bicubic_matrix(5, 5 * scale)[2 * scale : 3 * scale]
    return np.einsum("ay,bx,cd->abcdyx", taps, taps, np.eye(3)).reshape(-1, 3, 5, 5)


def mix_tail(weights: Mapping[str, Tensor], mix: Array) -> dict[str, Tensor]:
    """Return an enlarger's weights, with the outputs of its last layer multiplied by `mix`."""
    names = "learned.tail.weight", "learned.tail.bias"
    return {**weights, **{name: torch.tensordot(tensor(mix), weights[name], 1) for name in names}}
