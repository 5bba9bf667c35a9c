"""A face prior by position plus a learned residue, from a small network trained on the bank."""

from dataclasses import dataclass

from daskfacesr.imaging.arrays import Size
from daskfacesr.methods.method import Arrays, Pairs, Reporter, Restored, parameter
from daskfacesr.methods.network.running import NetworkMethod, as_arrays, make_runner

_SHARD = 8


@dataclass(frozen=True)
class Net(NetworkMethod):
    """A small network trained on an aligned bank: the most accurate. Fitting needs PyTorch."""

    name = "net"
    revision = 3
    guarded = True

    steps: int = parameter(4000, "training steps: the budget", 1, 1e8)
    members: int = parameter(1, "networks trained for `steps` each, and averaged", 1, 16)
    channels: int = parameter(32, "feature maps", 4, 256)
    blocks: int = parameter(6, "residual blocks", 1, 64)
    batch: int = parameter(16, "faces per step; each 8 can use a core", 1, 1024)
    rate: float = parameter(0.016, "peak learning rate", 1e-6, 0.2)
    decay: float = parameter(0.1, "weight decay", 0, 4)
    jitter: float = parameter(0.03, "sd of the random warps of bank faces", 0, 0.2)
    dropout: float = parameter(0.0, "share of feature maps dropped; can help a small bank", 0, 0.9)

    def fit(self, pairs: Pairs) -> Arrays:
        from daskfacesr.methods.network.aligned_training import fit_aligned, make_network
        from daskfacesr.methods.network.trainer import Schedule

        seed = pairs.degradation.seed
        schedule = Schedule(self.steps, self.batch, _SHARD, self.rate, self.decay, seed)
        network = make_network(self.members, self.blocks, self.channels, pairs)
        return as_arrays(fit_aligned(network, self.jitter, self.dropout, pairs, schedule))

    def bind_on(self, arrays: Arrays, device: str) -> Reporter:
        run = make_runner(arrays["onnx"], device)
        return lambda faces, hints: Restored(run(faces), {})

    def memory(self, count: int, large: Size, scale: int) -> int:
        maps = self.members * self.batch * self.channels * (self.blocks + 2)
        return (1 << 30) + 16 * maps * large.pixels // scale**2
