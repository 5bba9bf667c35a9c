"""One job: an input and a model make a result store. Every command that restores runs these."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.subjects import assign_folds
from daskfacesr.imaging.arrays import Array, Size, hash_bytes
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.models.model import Model
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import Fit, claim_model, is_adapted, open_bank, require_unseen
from daskfacesr.pipeline.ingest import plan_near_sizes, plan_one_size, plan_own_sizes
from daskfacesr.pipeline.inputs import Input, InputData, Opener, input_root
from daskfacesr.pipeline.leave_one_out import leave_each_out
from daskfacesr.pipeline.mirror import Mirror
from daskfacesr.pipeline.output import Output, RunSpec
from daskfacesr.pipeline.readers import CROP_COLUMNS
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.store import Store


@dataclass(kw_only=True)
class Job:
    """Restores the faces of `input` into the store `output`.

    `plan` opens everything and refuses what cannot work; `run` then computes what is missing.
    Jobs that have one `opener` share their input and bank, which are read only once.
    """

    input: InputData
    output: Output
    opener: Opener
    step: Restore
    """What is done to each face. With `bank` or `leave_one_out`, its model is yet to be fitted."""
    bank: InputData | None = None
    leave_one_out: bool = False
    folds: int | None = None
    finder: Finder | None = None
    prune: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """Further fields of the result's RunSpec."""
    fit: Fit | None = field(default=None, init=False)

    @property
    def model(self) -> Model:
        return self.step.model

    @property
    def needs_fit(self) -> bool:
        return self.leave_one_out or self.bank is not None

    def plan(self) -> None:
        """Check the job. Its model then has the right sizes, even if it is not fitted yet."""
        self.require_same_settings()
        if self.leave_one_out:
            return self._plan_folds()
        if self.bank is None:
            self.open_input()
        else:
            self._plan_fit(self.bank)
        model = self.model
        if self.step.degradation and model.recipe.method.learns and "bank_people" in model.arrays:
            check = partial(require_unseen, model, self.faces.faces, self.output.table, self.opener)
            self.opener.once(("unseen", model.bank_digest), check)

    def require_same_settings(self) -> None:
        """Refuse an output of another job, as far as can be told without reading any input."""
        unknown = (*RunSpec.FOUND_LATER, "bank") if self.needs_fit else ()
        self.output.require(self.make_spec(), unknown)

    def open_input(self, is_aligned: bool = False) -> Input:
        """Open the input in the way that suits the model, or with `is_aligned` at one size."""
        model, is_scored = self.model, self.step.degradation is not None
        if model.recipe.method.faces_only and self.finder and self.finder.boxes:
            raise Refused(
                "This model aligns each face by its landmarks, which --boxes does not give. "
                "Use --detect instead."
            )
        if model.large_size and self.finder:
            raise Refused(
                f"--detect cuts out faces as they come, and {model.recipe.method.name} needs them "
                "aligned. Use the ready model, or one fitted with --method portrait."
            )
        if "input" not in self.opener.shared:
            if model.large_size or is_aligned:
                intake = plan_one_size if is_scored else plan_near_sizes
            else:
                most = LARGEST_ENLARGED_PIXELS // self.step.growth
                intake = partial(plan_own_sizes, keeps_alpha=not is_scored, most_pixels=most)
            options: dict[str, Any] = {"prune": self.prune, "finder": self.finder}
            options["learning_scale"] = model.recipe.scale if is_scored else None
            faces = self.opener.open(self.input, "input", intake, **options)
            self.opener.shared["input"] = faces
            check_input(faces.sizes, self)
        return self.faces

    @property
    def faces(self) -> Input:
        return self.opener.shared["input"]

    def run(self, **attributes: Any) -> Summary:
        """Bring the planned result up to date, and save `attributes` in its root."""
        source = self.faces.faces
        if self.fit and not self.leave_one_out:
            self._use(self.fit.run().with_options(self.model.strength, self.model.device))
            attributes["bank_source"] = (place := input_root(self.bank)) and place.url
        if self.finder:
            attributes["photos"] = self.opener.output.beside("photos").url
        template = self.model.template
        if source.template and template and source.template.keys() != template.keys():
            log.warning("Warning: only one of the input and the bank was aligned with the mouth.")
        spec = self._keep_revisions(self.make_spec())
        available = source.schema.extra if isinstance(source, Store) else {}
        carried = {name: kind for name, kind in CROP_COLUMNS.items() if name in available}
        step = replace(self.step, degradation=spec.degrading or self.step.degradation)
        step = replace(step, carried=carried, subjects=spec.subjects)
        prune = self.prune or self.leave_one_out  # its result is of the bank as it is now
        self.output.require(spec)
        attributes["settings"] = spec.settings()
        mirror = Mirror(self.output, self.faces, step, prune, **attributes)
        if self.fit and self.leave_one_out:
            check = partial(self.output.require, self.make_spec())
            return self._sum_up(leave_each_out(mirror, self.fit.bank, self._folds, check))
        return self._sum_up(mirror.fill(step))

    def make_spec(self) -> RunSpec:
        """Return what a rerun must match, as far as it is known by now."""
        step = self.step
        settings = self.model.settings() | step.scoring.settings()
        if applied := step.degradation:
            # A result goes on reducing faces with the revision that reduced its first ones.
            was = self.output.earlier["settings"] if self.output.earlier else {}
            goes_on = was.get("applied_degradation") == applied.name
            settings |= {
                "mode": "leave-one-out" if self.leave_one_out else "simulate",
                "applied_degradation": applied.name,
                "applied_revision": was.get("applied_revision", 1) if goes_on else applied.revision,
                "seed": applied.seed,
            }
        settings |= {
            "model": None if self.leave_one_out else self.model.digest,
            "folds": self.folds,
            "subjects": self.opener.subjects,
            "finder": self.finder and self.finder.identity,
            "frame": step.frame and str(step.frame),
            "auto_scale": bool(step.by_scale),
        }
        return RunSpec.from_settings(settings | self.settings)

    def _use(self, model: Model, **changes: Any) -> None:
        self.step = replace(self.step, model=replace(model, **changes) if changes else model)

    def _plan_fit(self, bank: InputData) -> None:
        recipe, opener = self.model.recipe, self.opener
        saved = claim_model(opener, self.output.location.beside("model"), recipe)
        files = opener.once(("bank", is_adapted(recipe)), partial(open_bank, opener, bank, recipe))
        self.fit = Fit(self.model, files, opener, saved, is_broadcast=False)
        self._use(self.fit.unfitted)
        self.open_input()
        known = self.fit.bank
        self._use(self.model, bank_digest=known.checksum, arrays=known.fingerprints())
        self.output.require(self.make_spec(), RunSpec.FOUND_LATER)

    def _plan_folds(self) -> None:
        recipe, opener = self.model.recipe, self.opener
        if recipe.method.any_size or self.finder or self.step.frame:
            raise Refused(
                "--leave-one-out refits a method on aligned faces of one size. To score portrait, "
                "or the faces in photos, fit it on other faces with --bank."
            )
        files = opener.once("input", partial(open_bank, opener, self.input, recipe))
        self.fit = Fit(self.model, files, opener, None, is_broadcast=True)
        bank = self.fit.bank
        self._use(self.fit.unfitted, bank_digest=bank.checksum)
        assign = partial(assign_folds, bank.subjects, bank.signatures, self.folds)
        self._folds: Array = opener.once("folds", assign)
        self.settings = self.settings | {"people": hash_bytes(self._folds.astype("<i8").tobytes())}
        self.output.require(self._keep_revisions(self.make_spec()))

    def _keep_revisions(self, spec: RunSpec) -> RunSpec:
        """Until a fold must be fitted again, it does not matter which revision fitted them."""
        if not (self.leave_one_out and (earlier := self.output.table) and earlier.is_finished):
            return spec
        was = RunSpec.from_settings(earlier.attributes["settings"])
        names = ("revision", "degradation_revision", "applied_revision", "people")
        return replace(spec, **{key: getattr(was, key) for key in names})

    def _sum_up(self, summary: Summary) -> Summary:
        kept = Store.open(self.output.location, self.output.kind).columns("kept").get("kept", 0)
        bank_failed = self.model.bank_failed if self.fit else 0
        summary = replace(summary, kept=int(np.sum(kept)), bank_failed=bank_failed)
        if not (ingested := self.faces.summary):
            return summary
        names = "vanished", "unreadable", "stale", "photos", "photos_without_faces"
        return replace(summary, **{n: getattr(summary, n) + getattr(ingested, n) for n in names})


def check_input(sizes: Counter[Size], job: Job, row: str = "") -> None:
    """Refuse an input if the model cannot take half of it. A smaller part fails face by face.

    `row` is the model's label in a comparison, which has other options to advise.
    """
    model, simulate = job.model, job.step.degradation is not None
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
    if row:
        way_out = f"Bring them to that size with jobs.ingest --size {large}, or use --model ready."
    elif simulate and model.output_size(size):
        way_out = "To restore them as they are, leave out --simulate."
    elif simulate:
        way_out = f"Bring them to that size with jobs.ingest --size {large}."
    elif is_truth(size):
        way_out = "To degrade them first and score the result, add --simulate."
    else:
        way_out = "The ready model takes any size: leave out --bank and --model."
    wanted = f"is scored on {large}" if simulate else f"takes {model.takes}"
    name = row or "this model"
    raise Refused(f"{job.faces} holds {size} faces, but {name} {wanted}.\n{way_out}")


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
        raise Refused(f"--leave-one-out scores the input, as its own bank. Leave out {extra[0]}.")
    if len(given) > 1:
        raise Refused("--bank and --model each choose the model. Give one of them.")
