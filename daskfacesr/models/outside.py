"""Make a `Model` of somebody else's network, after trying it on a known picture."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from hashlib import sha256
from importlib.resources import files
from itertools import product
from math import ceil
from typing import Any, cast

import numpy as np
from PIL import Image

from daskfacesr.errors import Refused, RunFailed
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.imaging.degrade import ANY_SIZE_SCALES, Degradation
from daskfacesr.imaging.resample import bicubic
from daskfacesr.methods.catalog import make_method
from daskfacesr.methods.method import Arrays
from daskfacesr.methods.outside import RANGES, Geometry, Network, Outside, is_module
from daskfacesr.models.model import Model, Recipe

_FACE_SIDES = (512, 256, 1024, 2048)
_MULTIPLES = (1, 2, 3, 4, 7, 8, 16, 32, 64)
_COMPARED_AT = Size(32, 32)
_FAINTEST_GRID = 3
_FEEDING = ["range", "channels", "output_range", "output_channels"]


def adopt(given: Any, name: str, parameters: Mapping[str, Any]) -> Model:
    """Return the model in an ONNX file's bytes, a module or a function, at its own scale.

    It is refused unless its result for a known picture resembles that picture.
    """
    function = deepcopy(given).eval() if is_module(given) else given
    arrays: Arrays = {}
    if isinstance(given, bytes):
        function, arrays["onnx"] = None, np.frombuffer(given, np.uint8)
    method = cast(Outside, make_method(Outside.name, parameters)).with_facts(function)
    network = method.load(arrays, "cpu", checked=True)
    has_use = {"weight": network.takes_weight} | dict.fromkeys(_FEEDING, not network.takes_pixels)
    if named := [key for key in parameters if not has_use.get(key, True)]:
        raise Refused(f"{name} has no use for {', '.join(named)}. Leave that out of --set.")

    geometry = _find_geometry(network, method.faces_only, name)
    is_square = geometry.height == geometry.width in _FACE_SIDES
    if method.faces_only and not is_square:
        raise Refused(f"{name} takes no square of 256, 512 or 1024. Leave kind out of --set.")
    if method.kind == "auto":
        method = replace(method, kind="face" if is_square and geometry.scale == 1 else "upscaler")
    is_guess = method.range == "auto" and not method.faces_only
    if method.range == "auto":
        method = replace(method, range="-1..1" if method.faces_only else "0..1")

    side = max(geometry.least, geometry.multiple * ceil(64 / geometry.multiple))
    size = Size(geometry.height or side, geometry.width or side)
    picture, began = _load_picture(geometry.batch or 1, size), time.perf_counter()
    result = _run_or_blacken(method, network, picture)
    pixels = 512**2 if method.faces_only else picture.size // 3
    method = method.with_facts(function, (time.perf_counter() - began) / pixels)
    _require_resemblance(method, network, picture, result, name)
    if is_guess and not network.takes_pixels:
        _require_no_grid(method, network, picture, name)

    if function is not None:  # code has no checksum, so its weights and its result stand for it
        checksum = sha256(result.tobytes())
        for values in function.state_dict().values() if is_module(function) else ():
            checksum.update(values.cpu().double().numpy().tobytes())
        arrays["checksum"] = np.frombuffer(checksum.digest(), np.uint8)
    arrays["geometry"] = np.array(geometry, np.int64)
    model = Model(Recipe(method, Degradation("mixed", 1)), None, arrays, bank_name=name)
    return rescale(model, max(scale for scale in ANY_SIZE_SCALES if scale <= geometry.scale))


def rescale(model: Model, scale: int) -> Model:
    """Return an outside model whose results are resized to `scale` times their input."""
    recipe = replace(model.recipe, degradation=Degradation("mixed", scale))
    arrays = model.arrays | {"scale": np.array([scale], np.int64)}
    return replace(model, recipe=recipe, arrays=arrays)


def _find_geometry(network: Network, is_face: bool, name: str) -> Geometry:
    """Find the sizes that a model takes by trying some, since few files declare them."""
    batch, *declared = network.declared
    problems = []

    def try_size(size: Size, count: int = batch or 1) -> int:
        """Return how many times the model enlarges this size, or 0 if it does not take it."""
        given: Any = _load_picture(count, size)
        if not network.takes_pixels:
            given = Outside(range="0..1").to_tensor(given)
        try:
            result = np.asarray(network.call(given))
        except Exception as error:  # anybody's code may raise anything
            problems.append(f"Given {given.shape}, it failed with {error!r}.")
            return 0
        scale = round((result.size / given.size) ** 0.5)
        large = size.enlarged(scale)
        shape = (count, *large, 3) if network.takes_pixels else (count, 3, *large)
        if result.shape == shape and (result.dtype == np.uint8) == network.takes_pixels:
            return scale
        problems.append(f"Given {given.shape}, it returned {result.dtype} {result.shape}.")
        return 0

    for size, multiple in _list_trials(Size(*declared), is_face):
        if not (scale := try_size(size)):
            continue
        if not multiple:
            return Geometry(scale, batch or 1, *size)
        sides = range(multiple, size.height + 1, multiple)
        least = sides[bisect_left(sides, True, key=lambda s: try_size(Size(s, s)) == scale)]
        return Geometry(scale, batch or int(not try_size(size, 2)), 0, 0, multiple, least)
    raise Refused(
        f"{name} does not restore images. {min(problems, key=len)} Give a model that returns a "
        "batch of the type and layout that it takes, with images a whole number of times as large."
    )


def _list_trials(declared: Size, is_face: bool) -> Iterator[tuple[Size, int]]:
    """Yield sizes to try, each with the multiple that it stands for, or 0 if it stands alone."""
    if is_face:
        yield from ((Size(side, side), 0) for side in _FACE_SIDES if declared.height in (0, side))
    elif declared.pixels:
        yield declared, 0
        return
    for least, multiple in product((24, 130), _MULTIPLES):
        # The two sides have no larger factor in common.
        side = multiple * ceil(least / multiple)
        yield Size(side, side + multiple), multiple
    yield from ((Size(side, side), 0) for side in _FACE_SIDES[:3])


def _require_resemblance(
    method: Outside, network: Network, picture: Faces, result: Faces, name: str
) -> None:
    """Refuse a model whose result is another picture, and name settings that work, if any do."""
    if (difference := _compare(result, picture)) <= method.tolerance:
        return
    problem = f"{name} changed a test picture by {difference:.0f} grey levels."
    way_out = "If it is meant to change colours so much, add --set tolerance=255."
    if network.takes_pixels:
        raise Refused(f"{problem} Make it take and return RGB, from 0 to 255. {way_out}")
    trials = []
    for taken in RANGES:
        tensor = network.call(replace(method, range=taken).to_tensor(picture))
        tensor = np.nan_to_num(tensor, posinf=0, neginf=0)
        for made, order in product(("same", *RANGES), ("same", "bgr", "rgb")):
            trial = replace(method, range=taken, output_range=made, output_channels=order)
            changed = [key for key in _FEEDING if getattr(trial, key) != getattr(method, key)]
            # Of settings that work about as well, the fewest win.
            distance = _compare(trial.to_pixels(tensor), picture) + len(changed)
            trials.append((distance, [f"--set {key}={getattr(trial, key)}" for key in changed]))
    if (best := min(trials))[0] <= method.tolerance:
        way_out = f"Add {' '.join(best[1])}, which works."
    raise Refused(
        f"{problem} It was fed range={method.range} and channels={method.channels}. {way_out}\n"
        f"With --set, range and output_range may be {', '.join(RANGES)}; channels and "
        "output_channels may be rgb or bgr."
    )


def _require_no_grid(method: Outside, network: Network, picture: Faces, name: str) -> None:
    """Refuse a network for 0..255 that is fed 0..1. It gives the right picture, under a grid."""

    def draws_grid(method: Outside) -> bool:
        flat = _run_or_blacken(method, network, np.full_like(picture, 128))[0]
        top, left = (side // 3 for side in flat.shape[:2])
        return bool(flat[top:-top, left:-left].std(axis=(0, 1)).max() > _FAINTEST_GRID)

    wide = replace(method, range="0..255")
    if not draws_grid(method) or draws_grid(wide):
        return
    if _compare(_run_or_blacken(wide, network, picture), picture) <= method.tolerance:
        raise Refused(
            f"{name} drew a pattern on a flat test picture. It was fed range=0..1 and channels="
            f"{method.channels}. Add --set range=0..255, which works. To insist, set range=0..1."
        )


def _run_or_blacken(method: Outside, network: Network, picture: Faces) -> Faces:
    """Run the model. One that gives NaN for this range gives black, which resembles nothing."""
    try:
        return method.run(network, picture)
    except RunFailed:
        return np.zeros_like(picture)


def _compare(result: Faces, picture: Faces) -> float:
    """Return the RMS difference of two batches, without the detail that a restorer may change."""
    ours, theirs = (bicubic(Size.of(f), _COMPARED_AT).faces(f) for f in (picture, result))
    return float(np.sqrt(np.mean((ours - theirs.astype(float)) ** 2)))


def _load_picture(count: int, size: Size) -> Faces:
    """Return copies of NASA's portrait of Eileen Collins (public domain), aligned as in FFHQ."""
    with files("daskfacesr.models").joinpath("probe.jpg").open("rb") as file:
        picture = Image.open(file).resize(size[::-1], Image.Resampling.BICUBIC)
    return np.stack([np.asarray(picture)] * count)
