"""Restoring faces in bulk, under a simulated degradation, or leaving each person out."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskfacesr.cluster.connection import Cluster
from daskfacesr.console import counted, log
from daskfacesr.errors import Refused
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.fingerprint import person_prints
from daskfacesr.imaging.types import Size
from daskfacesr.methods.model import Model, Recipe
from daskfacesr.options import RunOptions
from daskfacesr.stages.checks import check_bank, check_input, require_exists
from daskfacesr.stages.chunks import choose_chunk_size, fill_store
from daskfacesr.stages.fit import fit_or_reuse, require_same_recipe
from daskfacesr.stages.inputs import Input, opened, require_apart
from daskfacesr.stages.leave_one_out import LeaveOneOutJob, assign_folds
from daskfacesr.stages.overlap import OverlapJob, require_unseen
from daskfacesr.stages.restore_job import ALL_SCORES, BULK_SCORES, ModelJob
from daskfacesr.stages.subjects import compile_subjects
from daskfacesr.stages.summary import Summary, describe_scores, log_lines
from daskfacesr.storage import groups
from daskfacesr.storage.bank import Bank
from daskfacesr.storage.chunked import ChunkedStore
from daskfacesr.storage.faces import FaceSource
from daskfacesr.storage.held_out import HeldOutFolds
from daskfacesr.storage.location import Location, PathLike
from daskfacesr.storage.models import load_model


def hallucinate(
    input: PathLike,
    output: PathLike,
    *,
    bank: PathLike | None = None,
    model: PathLike | Model | None = None,
    simulate: bool = False,
    leave_one_out: bool = False,
    folds: int | None = None,
    method: str | None = None,
    parameters: dict[str, Any] | None = None,
    scale: int | None = None,
    degradation: str | None = None,
    seed: int | None = None,
    subjects: str | None = None,
    **run: Any,
) -> Summary:
    """Restore every face of `input` into the result store `output`, or finish doing so.

    The keywords are the command's options; `run` takes those of `RunOptions`, such as `client`.
    """
    mode = _mode(bank, model, simulate, leave_one_out, folds)
    asked = {
        "method": method,
        "parameters": parameters or None,
        "scale": scale,
        "degradation": degradation,
        "seed": seed,
    }
    options = RunOptions(**run)
    compile_subjects(subjects)
    at, to = require_exists(input), Location.parse(output)
    bank_at = None if bank is None else require_exists(bank)
    require_apart(to, at, bank_at)
    fitted = model if model is None or isinstance(model, Model) else load_model(model)
    recipe = _recipe_of(fitted, asked, simulate) if fitted else Recipe.from_settings(asked)
    applied = replace(recipe.degradation, name=degradation or recipe.degradation.name)
    settings = recipe.settings() | {
        "mode": mode,
        "applied_degradation": None if mode == "bulk" else applied.name,
    }
    settings |= {"folds": folds, "subjects": subjects}

    with ExitStack() as exits:
        exits.enter_context(groups.claimed(to, "result"))
        earlier = None if options.overwrite else groups.existing_output(to, "result")
        cluster = exits.enter_context(Cluster(options))
        job = _Run(at, to, recipe, applied, settings, earlier, cluster, exits)
        job.require_same(settings)
        if leave_one_out:
            summary = job.leave_one_out()
        else:
            summary = job.with_bank(bank_at) if bank_at else job.with_model(fitted)  # type: ignore[arg-type]

    log.info("Restored %s into %s.", counted(summary.faces - summary.failed, "face"), to)
    log_lines(describe_scores(summary.means, recipe.method.name))
    return summary


@dataclass(frozen=True)
class _Run:
    input: Location
    output: Location
    recipe: Recipe
    degradation: Degradation
    settings: dict[str, Any]
    earlier: groups.Attributes | None
    cluster: Cluster
    exits: ExitStack

    @property
    def simulated(self) -> bool:
        return bool(self.settings["mode"] != "bulk")

    def require_same(self, settings: dict[str, Any]) -> None:
        if self.earlier:
            groups.require_same(self.output, self.earlier["settings"], settings)

    def with_bank(self, location: Location) -> Summary:
        saved, overwrite = self.output.beside("model"), self.cluster.options.overwrite
        self.exits.enter_context(groups.claimed(saved, "model"))
        require_same_recipe(saved, self.recipe, overwrite)
        if not self.earlier:
            self.recipe.method.require_fit()
        given = self._open(location, "bank")
        probes = self._open_input(check_bank(given.shape, self.recipe, location))
        bank = Bank(given.faces, self.recipe.scale)
        self.require_same({"bank": bank.digest})
        self._require_unseen(probes, bank.fingerprints, person_prints(bank.names, bank.subjects))
        chunk_size = self._chunk_size(probes, Size(*bank.shape[1:]))
        summary = self._restore(
            probes, fit_or_reuse(bank, self.recipe, saved, overwrite), chunk_size
        )
        return replace(summary, bank_failed=given.failed_files)

    def with_model(self, model: Model) -> Summary:
        self.require_same(model.settings())
        probes = self._open_input(model.large_size)
        self._require_unseen(probes, model.arrays["bank_fingerprints"], model.arrays["bank_people"])
        return self._restore(probes, model, self._chunk_size(probes, model.large_size))

    def leave_one_out(self) -> Summary:
        given = self._open(self.input, "bank")
        large = check_bank(given.shape, self.recipe, self.input, broadcast=True)
        bank = Bank(given.faces, self.recipe.scale)
        folds = assign_folds(bank, self.settings["subjects"], self.settings["folds"])
        settings = {"size": str(large), "bank": bank.digest, "people": groups.digest_of(folds)}
        store = self._store(given.faces, large, self._chunk_size(given, large), settings)
        job = LeaveOneOutJob(
            store=store,
            source=given.faces,
            degradation=self.degradation,
            simulated=True,
            method=self.recipe.method,
            bank=bank[np.arange(len(bank))],
            bank_rows=bank.rows,
            folds=folds,
        )
        summary = fill_store(job, dict.fromkeys(store.chunks), self.cluster, job.fit_folds)
        HeldOutFolds(store).remove()
        return summary

    def _open(self, location: Location, role: str, near: Size | None = None) -> Input:
        spare = self.output.beside(role)
        return self.exits.enter_context(
            opened(location, spare, self.cluster, self.settings["subjects"], near)
        )

    def _open_input(self, large: Size) -> Input:
        scale = self.recipe.scale
        probes = self._open(self.input, "input", None if self.simulated else large.reduced(scale))
        check_input(Size(*probes.shape[1:3]), self.input, large, scale, simulate=self.simulated)
        self.require_same({"input_shape": probes.shape})
        return probes

    def _require_unseen(self, probes: Input, faces: np.ndarray, people: np.ndarray) -> None:
        source = probes.faces
        if self.simulated and self.recipe.method.learns:
            require_unseen(OverlapJob(source, self.recipe.scale, faces, people), self.cluster)

    def _chunk_size(self, given: Input, large: Size) -> int:
        if self.earlier:
            return int(self.earlier["chunk_size"])
        return choose_chunk_size(
            _result_shape(given.shape, large), self.cluster, self.recipe.method.largest_chunk
        )

    def _restore(self, probes: Input, model: Model, chunk_size: int) -> Summary:
        source = probes.faces
        if source.template and model.template and source.template.keys() != model.template.keys():
            log.warning(
                "Warning: one of the input and the bank was aligned with the mouth, and one "
                "without."
            )
        store = self._store(
            source, model.large_size, chunk_size, model.settings() | {"model": model.digest}
        )
        job = ModelJob(
            store=store,
            source=source,
            degradation=self.degradation,
            simulated=self.simulated,
            model=model,
        )
        return fill_store(job, dict.fromkeys(store.chunks), self.cluster)

    def _store(
        self, source: FaceSource, large: Size, chunk_size: int, found: dict[str, Any]
    ) -> ChunkedStore:
        settings = self.settings | found | {"input_shape": source.shape}
        self.require_same(settings)
        if self.earlier:
            return ChunkedStore(self.output, self.earlier)
        scores = ALL_SCORES if self.simulated else BULK_SCORES
        attributes = {"settings": settings, "input": source.location.url}
        shape = _result_shape(source.shape, large)
        return ChunkedStore.create(self.output, "result", shape, chunk_size, scores, attributes)


def _result_shape(input_shape: tuple[int, ...], large: Size) -> tuple[int, ...]:
    return (input_shape[0], *large, *input_shape[3:])


def _mode(
    bank: object, model: object, simulate: bool, leave_one_out: bool, folds: int | None
) -> str:
    given = [name for name, value in (("--bank", bank), ("--model", model)) if value is not None]
    if folds is not None and not leave_one_out:
        raise Refused("--folds groups the people who are left out. Add --leave-one-out.")
    if folds is not None and folds < 2:
        raise Refused(f"--folds is {folds}. Give 2 or more.")
    if leave_one_out and (extra := given + ["--simulate"] * simulate):
        raise Refused(
            f"--leave-one-out uses INPUT as the bank and scores it. Leave out {extra[0]}."
        )
    if not leave_one_out and len(given) != 1:
        raise Refused("Give exactly one of --bank BANK, --model MODEL and --leave-one-out.")
    return "leave-one-out" if leave_one_out else "simulate" if simulate else "bulk"


def _recipe_of(model: Model, asked: dict[str, Any], simulate: bool) -> Recipe:
    """The model's own, unless an option contradicts it."""
    own = model.recipe.settings()
    given = {key: value for key, value in asked.items() if value is not None}
    if "parameters" in given and given.get("method", own["method"]) == own["method"]:
        given["parameters"] = Recipe.from_settings(
            own | {"parameters": own["parameters"] | given["parameters"]}
        ).settings()["parameters"]
    for key, value in given.items():
        if value != own[key] and not (key == "degradation" and simulate):
            option = "--set" if key == "parameters" else f"--{key}"
            raise Refused(
                f"The model was fitted with {key} {own[key]}, not {value}. "
                f"Leave out {option}, or fit another model."
            )
    return model.recipe
