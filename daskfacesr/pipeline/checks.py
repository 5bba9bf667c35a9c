"""Refuse what the options and the sizes alone show to be impossible, before any work is done."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from daskfacesr import limits
from daskfacesr.cluster import driver_memory
from daskfacesr.console import format_gib, log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import Score, Scoring
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.location import Location, PathLike
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe


def require_face_size(size: Size, what: str) -> None:
    if max(size) > limits.LARGEST_FACE_SIDE:
        needed = format_gib(size.pixels * 8000)
        raise Refused(
            f"{what} are {size}, over the limit of {limits.LARGEST_FACE_SIDE} pixels a side; "
            f"fitting on them needs about {needed} of memory. Reduce them with jobs.ingest "
            "--size WxH."
        )


def check_bank(
    count: int, size: Size, recipe: Recipe, what: object, broadcast: bool = False
) -> Size:
    """Refuse a bank that cannot be fitted, or return the size of the faces that its model makes."""
    scale, method = recipe.scale, recipe.method
    require_face_size(size, f"The faces in {what}")
    large = size.reduced(scale).enlarged(scale)
    smallest = max(limits.SMALLEST_LARGE_SIDE, limits.SMALLEST_SMALL_SIDE * scale)
    if min(large) < smallest:
        raise Refused(
            f"The faces in {what} are {size}, and scale {scale} needs at least {smallest} pixels "
            "a side. A bank holds large faces: give larger ones, or a smaller --scale."
        )
    held = 0 if method.streams and not broadcast else count * large.pixels * (1 + 2 * method.color)
    needed = held + method.memory(count, large, scale)
    travels = broadcast or method.keeps_bank
    limit = limits.LARGEST_BROADCAST_BANK_BYTES if travels else limits.LARGEST_BANK_BYTES
    if held > limit or needed > driver_memory():
        reason = (
            f"the limit is {limit // large.pixels:,} faces of that size"
            if held > limit
            else f"this machine has {format_gib(driver_memory())}"
        )
        raise Refused(
            f"Fitting {method.name} on the {count:,} faces of {size} in {what} needs about "
            f"{format_gib(needed)} of memory, and {reason}. Use fewer or smaller faces."
        )
    if large != size:
        log.info(
            "%s is no multiple of %d, so the central %s of each face is used.", size, scale, large
        )
    return large


def check_input(sizes: Counter[Size], what: object, model: Model, *, simulate: bool) -> None:
    """Refuse an input if the model cannot take half of it. A smaller part fails face by face."""
    large, scale = model.large_size, model.recipe.scale
    if not large or not sizes.total():
        return
    small = large.reduced(scale)

    def is_truth(size: Size) -> bool:
        return size.reduced(scale) == small

    takes = is_truth if simulate else model.output_size
    unfit = Counter({size: count for size, count in sizes.items() if not takes(size)})
    if 2 * unfit.total() < sizes.total():
        return
    size = unfit.most_common(1)[0][0]
    if simulate:
        way_out = (
            "To restore them as they are, leave out --simulate."
            if model.output_size(size)
            else f"Bring large faces to that size with jobs.ingest --size {large}."
        )
        raise Refused(
            f"{what} holds {size} faces, but --simulate with this model takes {large}.\n{way_out}"
        )
    way_out = (
        "To degrade them first and score the result, add --simulate."
        if is_truth(size)
        else "The ready model takes any size: leave out --bank and --model."
    )
    raise Refused(f"{what} holds {size} faces, but this model takes {model.takes}.\n{way_out}")


def parse_size(text: str) -> Size:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", str(text))
    if not match or not int(match[1]) or not int(match[2]):
        raise Refused(f"--size is {text!r}. Give width x height in pixels, such as 100x120.")
    size = Size(int(match[2]), int(match[1]))
    if max(size) > limits.LARGEST_FACE_SIDE:
        raise Refused(f"--size is {size}. Give at most {limits.LARGEST_FACE_SIDE} pixels a side.")
    return size


def check_mode(
    bank: object, model: object, simulate: bool, leave_one_out: bool, folds: int | None
) -> None:
    """Refuse a combination of options that names no one way to get a model."""
    given = [name for name, value in (("--bank", bank), ("--model", model)) if value is not None]
    if folds is not None and not leave_one_out:
        raise Refused("--folds groups the people who are left out. Add --leave-one-out.")
    if folds is not None and folds < 2:
        raise Refused(f"--folds is {folds}. Give 2 or more.")
    if leave_one_out and (extra := given + ["--simulate"] * simulate):
        raise Refused(
            f"--leave-one-out uses the input as the bank and scores it. Leave out {extra[0]}."
        )
    if len(given) > 1:
        raise Refused("--bank and --model each choose the model. Give one of them.")


def make_scoring(
    convention: str | None,
    border: int | None,
    identity: PathLike | None,
    scores: Mapping[str, Score] | None,
    score: str | Sequence[str],
) -> Scoring:
    """Load what the scores need. That can mean a download, so the cheap refusals come first."""
    file = None if identity is None else Location.parse(identity)
    if file and not file.is_file():
        raise Refused(f"The embedding {file} is not a file. Check the path.")
    return Scoring.of(convention, border, file.read() if file else None, scores, score)
