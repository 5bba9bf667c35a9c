"""The ready model's repairer and assessor, as PyTorch modules. The package has their graphs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from daskfacesr.imaging.arrays import Array
from daskfacesr.methods.network.blind import CELL
from daskfacesr.methods.network.modules import (
    LEVELS,
    YCC,
    Block,
    Body,
    Features,
    Filter,
    Layer,
    Level,
    make_bicubic_kernel,
    mix_tail,
    round_to_bytes,
    spread,
)


class RepairTrunk(nn.Module):
    """The learned layers of `Repairer`: an enlarger's, which also see the pixels of each cell."""

    def __init__(self) -> None:
        super().__init__()
        channels, pixels = LEVELS[0].channels, CELL**2
        self.head = Layer(Features.COUNT, channels, 3)
        self.fine = Layer(pixels, channels, 3).zeroed()
        self.body = Body(LEVELS)
        # The trunk is too narrow to carry a cell's pixels all the way, so they come in again.
        self.late = Layer(pixels, channels, 3).zeroed()
        self.last = Block(Level(1, channels, channels))
        self.last.second.zeroed()
        self.tail = Layer(channels, 3 * pixels, 1).zeroed()
        self.gates = Layer(channels, 4 * pixels, 1).zeroed()

    def forward(self, features: Tensor, fine: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        maps = self.body(self.head(features) + self.fine(fine), size)
        maps = self.last(maps + self.late(fine))
        return self.tail(maps), self.gates(maps)


class Repairer(nn.Module):
    """Restore worn RGB images at their own size. Their sides are multiples of `CELL`.

    It enlarges the means of the cells as an `Enlarger` would. Learned gates then say, for each
    pixel, how much to put back of what the means lack, and how much to smooth along each axis.
    It returns (N, 3 * 16, h / 4, w / 4): the 16 pixels of each cell, for Y, Cb and Cr in turn.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features, self.learned = Features(), RepairTrunk()
        pixels = np.eye(CELL**2).reshape(-1, CELL, CELL)
        planes = np.einsum("pc,kyx->pkcyx", YCC, pixels).reshape(-1, 3, CELL, CELL)
        self.cells = Filter(planes, CELL)
        self.means = Filter(np.kron(np.eye(3), np.ones(CELL**2) / CELL**2)[..., None, None])
        self.bicubic = Filter(make_bicubic_kernel(CELL)[::3, :1])
        self.means_to_rgb = Filter(np.linalg.inv(YCC)[..., None, None])
        self.to_rgb = Filter(np.linalg.inv(_to_planes())[..., None, None])
        framed = np.pad(pixels, ((0, 0), (1, 1), (1, 1)))
        bends = [np.roll(framed, 1, at) + np.roll(framed, -1, at) - 2 * framed for at in (1, 2)]
        self.bends = Filter(np.concatenate(bends)[:, None] / 4, CELL)

    def forward(self, worn: Tensor) -> Tensor:
        cells = self.cells(worn)
        means = self.means(cells)
        pairs = zip(cells.split(CELL**2, 1), means.split(1, 1), strict=True)
        lost, lost_blue, lost_red = (plane - self.bicubic(mean) for plane, mean in pairs)
        means = self.means_to_rgb(means)
        features, contrast = self.features(means, lost.abs().mean(1, keepdim=True) / 4)
        detail, gates = self.learned(features, lost / (contrast + 1), means.shape[2:])
        light, colour, down, across = gates.split(CELL**2, 1)
        red, green, blue = (
            plane * share for plane, share in zip(worn.split(1, 1), YCC[0].tolist(), strict=True)
        )
        bend_down, bend_across = self.bends(red + green + blue).split(CELL**2, 1)
        gated = light * lost + down * bend_down + across * bend_across
        return (
            cells + detail * contrast + torch.cat([gated, colour * lost_blue, colour * lost_red], 1)
        )

    def start_from(self, enlarger: Mapping[str, Tensor]) -> None:
        """Take the weights of an x4 enlarger, with gates that at first let little else through."""
        self.load_state_dict(mix_tail(enlarger, _to_planes()), strict=False)
        nn.init.constant_(self.learned.gates.get_parameter("bias")[: 2 * CELL**2], -0.7)

    def as_rgb(self, cells: Tensor) -> Tensor:
        """Turn what `forward` returns into RGB images, (N, h, w, 3)."""
        return spread(self.to_rgb(cells), cells.shape[2:], CELL, 3)

    def pixels(self, worn: Tensor) -> Tensor:
        """Return what `forward` does as 8-bit images, (N, h, w, 3)."""
        rgb = self.to_rgb(self(worn))
        return spread(round_to_bytes(rgb), rgb.shape[2:], CELL, 3)


class Assessor(nn.Module):
    """Judge how worn RGB images are. Their sides are multiples of `CELL`.

    It returns (N, 4, h / 16, w / 16). Each place has the logarithm of its weight, of its vote on
    the image's softness and of its vote on the image's wear (see `blind.Assessment`), and then the
    logit that its own finest detail is real.
    """

    def __init__(self) -> None:
        super().__init__()
        pixels = np.eye(CELL**2).reshape(-1, 1, CELL, CELL) * YCC[0, :, None, None]
        self.cells = Filter(pixels - pixels.mean(axis=0), CELL)
        self.means = Filter(pixels.mean(axis=0, keepdims=True), CELL)
        self.blur = Filter(np.outer([1, 2, 1], [1, 2, 1])[None, None] / 16)
        self.learned = nn.Sequential(
            *(Layer(CELL**2 + 2, 32, 3), nn.ReLU(), Layer(32, 32, 3, stride=2), nn.ReLU()),
            *(Block(Level(1, 32, 48)), Layer(32, 48, 3, stride=2)),
            *(Block(Level(1, 48, 64)), Block(Level(1, 48, 64)), nn.ReLU(), Layer(48, 4, 1)),
        )

    def forward(self, image: Tensor) -> Tensor:
        fine, means = self.cells(image), self.means(image)
        edges = means - self.blur(means)
        divisor = self.blur(fine.abs().mean(1, keepdim=True) + edges.abs()) + 1
        return self.learned(torch.cat([fine / divisor, edges / divisor, divisor.log() - 1.5], 1))


def _to_planes() -> Array:
    """Return the matrix from a cell's interleaved RGB to its planes of Y, Cb and Cr."""
    return np.einsum("pc,kl->pklc", YCC, np.eye(CELL**2)).reshape(3 * CELL**2, -1)
