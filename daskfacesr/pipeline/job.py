"""One job: an input and a model make a result store. Every command that restores runs these."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.evaluate.subjects import assign_folds
from daskfacesr.imaging.arrays import Array, Size
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.methods.method import Arrays
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.bank import Bank, Overlap, require_unseen
from daskfacesr.pipeline.checks import check_input
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import (
    adopt_checksum,
    fit_or_reuse,
    is_adapted,
    make_unfitted_model,
    open_bank,
    require_same_recipe,
)
from daskfacesr.pipeline.ingest import plan_near_sizes, plan_one_size, plan_own_sizes
from daskfacesr.pipeline.inputs import Input, InputData, Opener, input_root
from daskfacesr.pipeline.leave_one_out import checksum_folds, leave_each_out
from daskfacesr.pipeline.mirror import Mirror
from daskfacesr.pipeline.output import Output, claim
from daskfacesr.pipeline.readers import OwnSize
from daskfacesr.pipeline.restore import Restore, select_carried_columns
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.store import Store

Value = TypeVar("Value")


@dataclass(kw_only=True)
class Job:
    """Restores the faces of `input` into the store `output`.

    `plan` opens everything and refuses what cannot work; `run` then computes what is missing.
    Copies made with `dataclasses.replace` share their input and bank, which are read only once.
    """

    input: InputData
    output: Output
    model: Model | Recipe
    """A recipe is fitted on `bank`, or with `leave_one_out` on the input less each fold."""
    by_scale: Mapping[int, Model] = field(default_factory=dict)
    """If given, each picture has its own scale, and `model` is the one for the largest."""
    opener: Opener
    exits: ExitStack
    """Holds the side stores until the caller closes it."""
    bank: InputData | None = None
    leave_one_out: bool = False
    folds: int | None = None
    degradation: Degradation | None = None
    """If given, the input is the truth: it is reduced by this, and the result is scored."""
    scoring: Scoring = field(default_factory=Scoring)
    finder: Finder | None = None
    frame: Size | None = None
    prune: bool = False
    strength: float | None = None
    device: str | None = None
    """These two are for a model that the job fits. A given model has its own."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Further fields of the result's RunSpec."""
    shared: dict[Hashable, Any] = field(default_factory=dict)
    saved_model: Output | None = field(default=None, init=False)

    @property
    def recipe(self) -> Recipe:
        return self.model.recipe if isinstance(self.model, Model) else self.model

    def plan(self) -> Model:
        """Check the job, and return a model that has the right sizes but may not be fitted yet."""
        self.require_same_settings()
        if isinstance(self.model, Recipe):
            return (self._plan_folds if self.leave_one_out else self._plan_fit)(self.model)
        self.open_input(self.model)
        self._require_unseen(self.model.recipe, self.model.bank_digest, self.model.arrays)
        return self.model

    def require_same_settings(self) -> None:
        """Refuse an output of another job, as far as can be told without reading any input."""
        unknown = RunSpec.FOUND_LATER if isinstance(self.model, Recipe) else ()
        self.output.require(self._make_spec(self.model), unknown)

    def run(
        self,
        make_step: Callable[..., Restore] = Restore,
        version: Callable[[slice], str] | None = None,
        small: Store | None = None,
        **attributes: Any,
    ) -> Summary:
        """Bring the planned result up to date, and save `attributes` in its root.

        A comparison gives its own step, the `version` of the rows that this step reads, and the
        `small` faces that it has reduced already.
        """
        source, model = self.faces.faces, self.model
        if isinstance(model, Model):
            spec = self._make_spec(model)
        elif self.leave_one_out:
            model, spec = self._unfitted, self._kept_spec
        else:
            model = fit_or_reuse(self._bank, model, self.saved_model)
            model = model.with_options(self.strength, self.device)
            spec, place = self._make_spec(model), input_root(self.bank)
            attributes["bank_source"] = place and place.url
        if small:
            attributes["small"] = small.location.url
        if self.finder:
            attributes["photos"] = self.opener.output.beside("photos").url
        if source.template and model.template and source.template.keys() != model.template.keys():
            log.warning("Warning: only one of the input and the bank was aligned with the mouth.")
        step = make_step(
            model=model,
            by_scale=self.by_scale,
            degradation=spec.degrading or self.degradation,
            scoring=self.scoring,
            subjects=spec.subjects,
            frame=self.frame,
            carried=select_carried_columns(
                source.schema.extra if isinstance(source, Store) else {}
            ),
        )
        cluster, is_side_store = self.opener.cluster, self.faces.summary is not None
        prune = self.prune or self.leave_one_out  # its result is of the bank as it is now
        mirror = Mirror(
            self.output,
            source,
            step,
            spec,
            cluster,
            prune=prune,
            is_side_store=is_side_store,
            **attributes,
        )
        if spec.mode == "leave-one-out":
            check = partial(self.output.require, self._folds_spec)
            summary = leave_each_out(mirror, self._bank, self._folds, cluster, check, small)
            return self._sum_up(summary)
        return self._sum_up(mirror.fill(input_version=version))

    def _plan_fit(self, recipe: Recipe) -> Model:
        location = self.output.location.beside("model")
        self.saved_model = self.exits.enter_context(claim(location, "model", self.opener.overwrite))
        require_same_recipe(self.saved_model, recipe)
        if not self.saved_model.earlier:
            recipe.method.require_fit()
        assert self.bank is not None
        opener = self.opener
        if is_adapted(recipe) and "input" in self.shared:
            # Another row of this comparison may need the same files at one size.
            opener = replace(opener, output=opener.output.parent / "unaligned.zarr")
        opening = partial(self.exits.enter_context, open_bank(opener, self.bank, recipe))
        self._bank_files = self._once(("bank", is_adapted(recipe)), opening)
        unfitted = make_unfitted_model(self._bank_files, recipe)
        unfitted.with_options(self.strength, self.device)  # refuses bad ones before the fit
        self.open_input(unfitted)
        adopt_checksum(self._read_bank(self._bank_files, recipe), self.saved_model)
        spec = self._make_spec(recipe, bank=self._bank.checksum)
        self.output.require(spec, set(RunSpec.FOUND_LATER) - {"bank"})
        self._require_unseen(recipe, self._bank.checksum, self._bank.fingerprints())
        return unfitted

    def _plan_folds(self, recipe: Recipe) -> Model:
        if recipe.method.any_size or self.finder or self.frame:
            raise Refused(
                "--leave-one-out refits a method on aligned faces of one size. To score portrait, "
                "or the faces in photos, fit it on other faces with --bank."
            )
        recipe.method.require_fit()
        opening = partial(self.exits.enter_context, open_bank(self.opener, self.input, recipe))
        self.faces: Input = self._once("input", opening)
        unfitted = make_unfitted_model(self.faces, recipe, broadcast=True)
        self._unfitted = unfitted.with_options(self.strength, self.device)
        bank = self._read_bank(self.faces, recipe)
        folds = partial(assign_folds, bank.subjects, bank.signatures, self.folds)
        self._folds: Array = self._once("folds", folds)
        self._folds_spec = self._make_spec(
            recipe,
            size=str(self._unfitted.large_size),
            bank=bank.checksum,
            people=checksum_folds(self._folds),
        )
        self._kept_spec = self._folds_spec
        if (earlier := self.output.table) and earlier.is_finished:
            # Until a fold must be fitted again, it does not matter which revision fitted them.
            was = RunSpec.from_settings(earlier.attributes["settings"])
            names = ("revision", "degradation_revision", "applied_revision", "people")
            self._kept_spec = replace(self._folds_spec, **{key: getattr(was, key) for key in names})
        self.output.require(self._kept_spec)
        return self._unfitted

    def _make_spec(self, model: Model | Recipe, **found: Any) -> RunSpec:
        settings = model.settings() | self.scoring.settings() | found
        if applied := self.degradation:
            # A result goes on reducing faces with the revision that reduced its first ones.
            was = self.output.earlier["settings"] if self.output.earlier else {}
            goes_on = was.get("applied_degradation") == applied.name
            settings |= {
                "mode": "simulate",
                "applied_degradation": applied.name,
                "applied_revision": was.get("applied_revision", 1) if goes_on else applied.revision,
                "seed": applied.seed,
            }
        if isinstance(model, Model):
            settings["model"] = model.digest
        else:
            settings["strength"] = 1.0 if self.strength is None else self.strength
            settings |= {"mode": "leave-one-out", "folds": self.folds} if self.leave_one_out else {}
        finder, frame = self.finder and self.finder.identity, self.frame and str(self.frame)
        settings |= {"subjects": self.opener.subjects, "finder": finder, "frame": frame}
        settings["auto_scale"] = bool(self.by_scale)
        return RunSpec.from_settings(settings | self.settings)

    def open_input(self, model: Model) -> Input:
        """Open the input in the way that suits `model`, unless a copy of this job has done so."""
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
        if "input" not in self.shared:
            scale, is_scored = model.recipe.scale, self.degradation is not None
            if model.large_size or self.leave_one_out:
                intake = plan_one_size if is_scored else plan_near_sizes
            else:
                most = LARGEST_ENLARGED_PIXELS // (1 if is_scored else scale**2)
                intake = partial(
                    plan_own_sizes, reader=OwnSize(keeps_alpha=not is_scored, most_pixels=most)
                )
            options: dict[str, Any] = {"prune": self.prune, "finder": self.finder}
            options["learning_scale"] = scale if is_scored else None
            faces = self.exits.enter_context(self.opener(self.input, "input", intake, **options))
            check_input(faces.sizes, faces, model, simulate=is_scored)
            self.shared["input"] = faces
        self.faces = self.shared["input"]
        return self.faces

    def _read_bank(self, files: Input, recipe: Recipe) -> Bank:
        key = "bank", is_adapted(recipe), recipe.method.color
        self._bank: Bank = self._once(key, partial(files.as_bank, recipe, self.opener.subjects))
        return self._bank

    def _require_unseen(self, recipe: Recipe, checksum: str, bank: Arrays) -> None:
        if self.degradation and recipe.method.learns and "bank_people" in bank:
            identity = {name: bank[name] for name in bank if name.startswith("bank_")}
            overlap = Overlap(identity, recipe.scale, self.opener.subjects)
            where = self.faces.faces, self.output.table, self.opener.cluster
            self._once(("unseen", checksum), partial(require_unseen, overlap, *where))

    def _once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self.shared:
            self.shared[key] = compute()
        return self.shared[key]

    def _sum_up(self, summary: Summary) -> Summary:
        if isinstance(self.model, Recipe) and not self.leave_one_out:
            summary = replace(summary, bank_failed=self._bank_files.failed_files)
        if "kept" in (table := Store.open(self.output.location, self.output.kind)).schema.columns:
            summary = replace(summary, kept=int(table.column("kept").sum()))
        if not (ingested := self.faces.summary):
            return summary
        return replace(
            summary,
            vanished=summary.vanished + ingested.vanished,
            unreadable=ingested.unreadable,
            stale=summary.stale + ingested.stale,
            photos=self.faces.photos[0],
            photos_without_faces=self.faces.photos[1],
        )
