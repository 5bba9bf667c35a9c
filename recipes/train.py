"""Train the ready model's networks, and put them in the package.

    python -m recipes.train WORK [NETWORK...]

WORK/train and WORK/close hold the pictures, and WORK/start-x2.onnx and start-x4.onnx the enlargers
to go on from; recipes/ready.sh makes those. WORK also takes the checkpoints, so a rerun resumes.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image

import daskfacesr.methods.network
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.methods.network import export
from daskfacesr.methods.network.enlarger_training import fit_enlarger
from daskfacesr.methods.network.trainer import Checkpoint, Schedule, train
from recipes import assessor, repairer
from recipes.modules import Assessor, Repairer

_PACKAGE = Path(daskfacesr.methods.network.__file__).parent
_ENLARGER_STEPS_AND_RATES = {2: (400, 0.001), 3: (400, 0.0015), 4: (1000, 0.001), 8: (1500, 0.003)}


def read_start(path: Path) -> dict[str, torch.Tensor]:
    """Return the weights of an enlarger of the first ready model, under today's names."""
    model = onnx.load(path)

    def rename(name: str) -> str:
        name = re.sub(r"\.(\d)", r".blocks.\1", name).replace("half", "coarse")
        return "learned." + re.sub(r"(?<!bias)_quantized$", ".weight_quantized", name)

    for weights in model.graph.initializer:
        weights.name = rename(weights.name)
    for node in model.graph.node:
        node.input[:] = map(rename, node.input)
    return export.read_weights(model.SerializeToString())


def read_pictures(folder: Path, with_soft: bool = False) -> list[Image.Image]:
    paths = sorted(folder.glob("*.png"))
    wanted = [path for path in paths if with_soft or not path.name.startswith("made_soft")]
    return [Image.open(path).convert("RGB") for path in wanted]


def show_progress(done: int, total: int) -> None:
    if done % 100 == 0:
        print(f"Step {done:,} of {total:,}", flush=True)


def train_enlarger(scale: int, work: Path) -> bytes:
    steps, rate = _ENLARGER_STEPS_AND_RATES[scale]
    start = read_start(work / f"start-x{2 if scale == 2 else 4}.onnx")
    schedule = Schedule(steps, 16 if scale == 8 else 32, 16, rate, decay=0.05, seed=0)
    pictures = read_pictures(work / "train", with_soft=True)
    degradation, checkpoint = Degradation("mixed", scale), work / f"x{scale}.npz"
    return fit_enlarger(start, pictures, degradation, schedule, show_progress, checkpoint)


def train_repairer(work: Path) -> bytes:
    network, pictures = Repairer(), read_pictures(work / "train")
    network.start_from(read_start(work / "start-x4.onnx"))
    losses = repairer.make_losses(network, pictures, read_pictures(work / "close"))
    checkpoint = work / "repairer.npz"
    train(network, losses, repairer.SCHEDULE, show_progress, Checkpoint(checkpoint, "repairer"))
    examples = repairer.draw_examples(pictures, 96, 192, np.random.default_rng(0))
    return export.export_network(network, *examples)


def train_assessor(work: Path) -> bytes:
    network, pictures = Assessor(), read_pictures(work / "train")
    loss, checkpoint = partial(assessor.measure_loss, network, pictures), work / "assessor.npz"
    schedule = assessor.SCHEDULE
    train(network, lambda step: loss, schedule, show_progress, Checkpoint(checkpoint, "assessor"))
    examples = assessor.draw_examples(pictures, 96, 128, np.random.default_rng(0))[0]
    return export.quantise(export.to_onnx(network, examples), examples)


def main() -> None:
    fits: dict[str, Callable[[Path], bytes]] = {
        f"x{scale}": partial(train_enlarger, scale) for scale in _ENLARGER_STEPS_AND_RATES
    }
    fits |= {"assessor": train_assessor, "repairer": train_repairer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("networks", nargs="*", default=list(fits), help=", ".join(fits))
    given = parser.parse_args()
    for name in given.networks:
        torch.manual_seed(0)
        (_PACKAGE / f"portrait-{name}.onnx").write_bytes(fits[name](given.work))


if __name__ == "__main__":
    main()
