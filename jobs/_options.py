"""The options of the commands, in the groups that --help shows."""

from typing import Any

import click

from daskfacesr.imaging.degrade import DEGRADATIONS
from daskfacesr.options import DEFAULT_PATIENCE


def option(usage: str, help: str, *names: str, **settings: Any) -> click.Option:
    """Make an option from its usage: `--flag`, `--one VALUE`, or `--repeatable VALUE...`."""
    name, _, value = usage.partition(" ")
    settings |= {"metavar": value.removesuffix("...")} if value else {"is_flag": True}
    if value.endswith("..."):
        settings["multiple"], help = True, f"{help} Repeatable."
    return click.Option([name, *names], help=help, **settings)


def parse_pairs(ctx: click.Context, option: click.Parameter, given: list[str]) -> dict[str, str]:
    """Turn the values of a repeated KEY=VALUE option into a dictionary."""
    pairs: dict[str, str] = {}
    for key, equals, value in (pair.partition("=") for pair in given):
        # A later parameter replaces an earlier one, but a repeated label would lose a row.
        if not equals or (key in pairs and option.name != "parameters"):
            raise click.BadParameter(f"give {key!r} once, as {option.metavar}.")
        pairs[key] = value
    return pairs


def _take_one(ctx: click.Context, option: click.Parameter, given: list[str]) -> str | None:
    if len(given) > 1:
        raise click.BadParameter("it is given twice. To run several methods, use jobs.compare.")
    return given[0] if given else None


GROUPS = {
    "Model": [
        option("--bank BANK", "Large faces to fit on. The model is saved beside the output."),
        option("--model MODEL", "A model that `fit` saved, or anybody's FILE.onnx."),
        option("--method NAME", "See below. Default: residue.", multiple=True, callback=_take_one),
        option(
            "--set KEY=VALUE...",
            "Set a parameter of the method, or how an ONNX file is fed.",
            "parameters",
            callback=parse_pairs,
        ),
        option("--scale N", "1, 2, 3, 4 or 8. Default: 4, or the model's own.", type=int),
        option("--strength 0..1", "Blend with plain enlargement. Default: 1.", type=float),
        option("--degradation NAME", f"{', '.join(DEGRADATIONS)}. Default: mixed, for any input."),
        option("--seed N", "For noise, augmentation and training. Default: 0.", type=int),
    ],
    "Finding faces": [
        option("--detect", "The images are whole photos: find their faces."),
        option("--detector FILE.onnx", "Find faces with this file of YuNet's."),
        option("--min-confidence C", "Ignore less certain faces. Default: 0.5.", type=float),
        option("--boxes CSV", "Take their boxes from this table instead."),
    ],
    "Scoring": [
        option("--simulate", "The input is large: degrade it, restore it and score it."),
        option("--leave-one-out", "The input is the bank: score each person without their photos."),
        option("--folds K", "Leave people out in K groups, not one by one.", type=int),
        option(
            "--subjects REGEX",
            "Its first group, in a file's relative name, is the person. Default: its sub-folder.",
        ),
        option("--convention NAME", "What is scored: luminance (default), matlab-y or rgb."),
        option("--border PIXELS", "Leave this border out of the scores.", type=int),
        option("--identity FILE.onnx", "Also score the distance under this face embedding."),
        option("--score lpips-vgg[=FILE]...", "Also LPIPS, with VGG16 from the model hub or FILE."),
    ],
    "Output": [
        option("--size WxH", "Give all restored faces this size, as one RGB array."),
        option("--export FOLDER", "Also write the faces there, with metrics.csv."),
        option("--format NAME", "png (default), jpeg or webp; with --photos, same.", default="png"),
        option("--photos", "After --detect: export the whole photos, with their restored faces."),
        option("--shards", "Write WebDataset tars, not a file for each face."),
        option(
            "--metadata safe|all|none",
            "What whole photos keep. Default: safe, dates, captions and rights but no location.",
            default="safe",
        ),
    ],
    "Running": [
        option("--dry-run", "Write nothing: try a sample, and print the time and the disk."),
        option("--prune", "Remove the rows whose source has vanished."),
        option("--overwrite", "Replace an earlier output instead of finishing it."),
        option("--device NAME", "Run networks on cuda, coreml and so on. Default: cpu."),
        option("--chunk-size N", "Faces per chunk of a new store. Default: 30 MiB.", type=int),
    ],
    "Cluster": [
        option("--workers N", "Size of the local cluster. Default: one per core.", type=int),
        option("--scheduler ADDRESS", "Use a running Dask scheduler."),
        option("--scheduler-file FILE", "The same, from the scheduler's file."),
        option("--dashboard-address HOST:PORT", "Of the local cluster. Default: 127.0.0.1:8787."),
        option(
            "--patience SECONDS",
            f"How long to wait for a cluster or a stalled read. Default: {DEFAULT_PATIENCE:g}.",
            default=DEFAULT_PATIENCE,
        ),
        option("--performance-report FILE", "Save Dask's performance report as HTML."),
    ],
}
SHARED = {each.opts[0]: each for group in GROUPS.values() for each in group}

RECIPE = "--set --scale --degradation --seed --subjects"
FINDER = "--detect --detector --min-confidence --boxes"
SCORING = "--leave-one-out --folds --convention --border --identity --score"
RUN = " ".join(["--overwrite", *(each.opts[0] for each in GROUPS["Cluster"])])
