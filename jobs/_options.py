"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from daskfacesr.imaging.degrade import DEGRADATIONS
from daskfacesr.models.recipe import DEFAULTS
from daskfacesr.options import DEFAULT_PATIENCE

Decorator = Callable[[Callable[..., int]], Callable[..., int]]
SCALE_CHOICES = "1, 2, 3, 4 or 8"


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _pairs(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    if malformed := [pair for pair in given if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in given)


def _once(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(given) > 1:
        raise click.BadParameter("it is given twice. To run several methods, use jobs.compare.")
    return given[0] if given else None


subjects = click.option(
    "--subjects",
    metavar="REGEX",
    help="Its first group, found in a file's relative name, is the person. Default: the "
    "sub-folder, else the image.",
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace an earlier output instead of finishing it."
)

reduction_options = _together(
    click.option(
        "--scale",
        type=int,
        metavar="N",
        help=f"Enlarge {SCALE_CHOICES} times. Default: {DEFAULTS['scale']}, or the model's own.",
    ),
    click.option(
        "--degradation",
        metavar="NAME",
        help=f"{', '.join(DEGRADATIONS)}. Default: {DEFAULTS['degradation']}, for input of "
        "unknown origin.",
    ),
    click.option(
        "--seed",
        type=int,
        help=f"For noise, augmentation and training. Default: {DEFAULTS['seed']}.",
    ),
)
model = click.option(
    "--model", metavar="MODEL", help="A model that `fit` saved, or anybody's FILE.onnx."
)
parameters = click.option(
    "--set",
    "parameters",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_pairs,
    help="Set a parameter of the method, or how an ONNX file is fed. Repeatable.",
)
strength_and_device = _together(
    click.option(
        "--strength", type=float, metavar="0..1", help="Blend with plain enlargement. Default: 1."
    ),
    click.option(
        "--device", metavar="NAME", help="Run networks on cuda, coreml and so on. Default: cpu."
    ),
)
model_options = _together(
    click.option(
        "--method",
        metavar="NAME",
        multiple=True,
        callback=_once,
        help=f"See below. Default with a bank: {DEFAULTS['method']}.",
    ),
    parameters,
    reduction_options,
)
run_options = _together(
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="The same, from the scheduler's file."),
    click.option("--workers", type=int, help="Size of the local cluster. Default: one per core."),
    click.option(
        "--dashboard-address",
        metavar="HOST:PORT",
        help="Of the local cluster. Default: 127.0.0.1:8787.",
    ),
    click.option(
        "--patience",
        type=float,
        default=DEFAULT_PATIENCE,
        metavar="SECONDS",
        help=f"How long to wait for a cluster or a stalled read. Default: {DEFAULT_PATIENCE:g}.",
    ),
    click.option(
        "--performance-report", metavar="FILE", help="Save Dask's performance report as HTML."
    ),
    overwrite,
)
chunk_size = click.option(
    "--chunk-size", type=int, help="Faces per chunk of a new store. Default: up to 30 MiB of them."
)
prune = click.option("--prune", is_flag=True, help="Remove the rows whose source has vanished.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="Write nothing: try a sample, and print the time and the disk."
)
image_format = click.option(
    "--format",
    default="png",
    metavar="NAME",
    help="Of exported files: png (default), jpeg or webp; with --photos also same.",
)
metadata = click.option(
    "--metadata",
    metavar="safe|all|none",
    default="safe",
    help="What whole photos keep. Default: safe, their dates, captions and rights but no location.",
)
whole_photos = click.option(
    "--photos",
    is_flag=True,
    help="After --detect: export the whole photos, enlarged, with their restored faces.",
)
detector_options = _together(
    click.option("--detector", metavar="FILE.onnx", help="Find faces with this file of YuNet's."),
    click.option(
        "--min-confidence", type=float, metavar="C", help="Ignore less certain faces. Default: 0.5."
    ),
)
finder_options = _together(
    click.option("--detect", is_flag=True, help="The images are whole photos: find their faces."),
    detector_options,
    click.option("--boxes", metavar="CSV", help="Take their boxes from this table instead."),
)
scoring_options = _together(
    click.option(
        "--convention", metavar="NAME", help="What is scored: luminance (default), matlab-y or rgb."
    ),
    click.option(
        "--border", type=int, metavar="PIXELS", help="Leave this border out of the scores."
    ),
    click.option(
        "--identity", metavar="FILE.onnx", help="Also score the distance under this face embedding."
    ),
    click.option(
        "--score",
        metavar="lpips-vgg[=FILE]",
        multiple=True,
        help="Also score by LPIPS, with VGG16 from the model hub or FILE.",
    ),
)
