"""A result for each entry of a comparison. Every refusal comes before the first is computed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from daskfacesr.console import log
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.evaluate.subjects import require_match
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.types import Size
from daskfacesr.io.location import Location
from daskfacesr.methods.bicubic import Bicubic
from daskfacesr.methods.pairs import Pairs
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.checks import check_bank
from daskfacesr.pipeline.compare_entries import BASELINE, SMALL, Entry
from daskfacesr.pipeline.compare_inputs import SharedInputs
from daskfacesr.pipeline.compare_steps import Compete, Partners, Shrink
from daskfacesr.pipeline.fitting import fit_or_reuse, require_same_recipe
from daskfacesr.pipeline.inputs import Named, place_of
from daskfacesr.pipeline.leave_one_out import digest_of, leave_each_out
from daskfacesr.pipeline.mirror import Mirror
from daskfacesr.pipeline.output import Output, claim
from daskfacesr.pipeline.restore import Restore
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store import groups
from daskfacesr.store.bank import Bank
from daskfacesr.store.held_out import HeldOutFolds
from daskfacesr.store.table import Table

_STAND_INS = 4


@dataclass(frozen=True)
class Plan:
    label: str
    output: Output
    spec: RunSpec
    model: Model
    """Only gives the sizes, if it has yet to be fitted or is never called."""
    fit: Callable[[], Model] | None = None
    left_out_of: Bank | None = None
    outside: Partners | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Comparing:
    folder: Location
    inputs: SharedInputs
    degradation: Degradation
    scoring: Scoring
    small_faces: Named | None
    _outputs: list[Output] = field(default_factory=list)
    _small_is_new: bool = False

    def plan_small(self) -> Plan:
        given, spec = self.small_faces, self._spec(self._plain)
        output = self._claimed(self.folder / f"{SMALL}.zarr", "faces")
        output.require(spec)
        if spec.subjects:
            require_match(self.inputs.labels["name"].tolist(), spec.subjects)
        partners = None if given is None else self.inputs.small_faces(given, SMALL)
        return Plan(SMALL, output, spec, self._plain, outside=partners)

    def plan(self, entry: Entry) -> Plan:
        output = self._claimed(self.folder / f"{entry.stem}.zarr", "result")
        plan = Plan(entry.label, output, self._spec(self._plain), self._plain)
        if entry.outside is not None:
            partners = self.inputs.partners(entry.outside, entry.stem)
            plan = replace(plan, spec=replace(plan.spec, method="outside"), outside=partners)
        elif entry.model:
            self.inputs.require_unseen(entry.model.bank_digest, entry.model.arrays)
            spec = replace(self._spec(entry.model), model=entry.model.digest)
            plan = replace(plan, spec=spec, model=entry.model)
        elif entry.method:
            fitted = self._learning if entry.method.learns else self._fixed
            plan = fitted(plan, Recipe(entry.method, self.degradation))
        self.inputs.require_size(entry.label, plan.model.large_size)
        output.require(plan.spec, RunSpec.FOUND_LATER if plan.fit else ())
        return plan

    def discard_earlier(self) -> None:
        """At once, so that the rerun of an interrupted --overwrite need not do it again."""
        for output in self._outputs:
            if groups.read_attributes(output.location):
                groups.emptied(output.location, output.kind, [])

    def shrink(self, plan: Plan) -> Table:
        step = Shrink(model=plan.model, given=plan.outside, **self._common)
        mirror = self._mirror(plan.output, step, plan.spec)
        summary = mirror.fill(basis=partial(_basis, self.inputs.truth.basis, plan.outside))
        self._small_is_new = bool(summary.faces_computed)
        return Table.finished(plan.output.location, "faces")

    def carry_out(self, plan: Plan, small: Table) -> Summary:
        log.info("Row %s", plan.label)
        model, spec = plan.model, plan.spec
        if plan.fit:
            model = plan.fit()
            spec = replace(self._spec(model), model=model.digest)
        step = Compete(
            model=model,
            small=small,
            outside=plan.outside,
            is_baseline=plan.label == BASELINE,
            **self._common,
        )
        attributes = plan.attributes | {"label": plan.label, "small": small.location.url}
        mirror = self._mirror(plan.output, step, spec, **attributes)
        if plan.left_out_of is None:
            return mirror.fill(basis=partial(_basis, small.basis, plan.outside))
        if self._small_is_new:
            HeldOutFolds(mirror.table).remove()
        folds, cluster = self.inputs.fold_of_each, self.inputs.opener.cluster
        return leave_each_out(mirror, plan.left_out_of, folds, cluster, small)

    def _learning(self, plan: Plan, recipe: Recipe) -> Plan:
        inputs, large = self.inputs, None
        bank = inputs.bank(recipe)
        if not recipe.method.any_size:
            size = Size(*bank.shape[1:3])
            large = check_bank(len(bank), size, recipe, bank.source, broadcast=inputs.leaves_out)
        sizes = Model(recipe, large, {}, bank.digest)
        plan = replace(plan, model=sizes, spec=self._spec(sizes))
        if inputs.leaves_out:
            recipe.method.require_fit()
            people = digest_of(inputs.fold_of_each)
            spec = replace(plan.spec, mode="leave-one-out", folds=inputs.folds, people=people)
            return replace(plan, spec=spec, left_out_of=bank)
        inputs.require_unseen(bank.digest, bank.identity())
        saved = self._claimed(plan.output.location.beside("model"), "model")
        require_same_recipe(saved, recipe)
        if not saved.earlier:
            recipe.method.require_fit()
        plan.output.require(plan.spec, set(RunSpec.FOUND_LATER) - {"bank"})
        place = place_of(inputs.bank_faces)
        attributes = {"bank_source": place and place.url}
        return replace(plan, fit=partial(fit_or_reuse, bank, recipe, saved), attributes=attributes)

    def _fixed(self, plan: Plan, recipe: Recipe) -> Plan:
        """A method that does not learn takes nothing from a bank but its size."""
        size = self.inputs.sizes.most_common(1)[0][0]
        large = check_bank(_STAND_INS, size, recipe, self.inputs.truth)
        shape = (_STAND_INS, *large, *([3] if recipe.method.color else []))
        stand_ins = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        model = Model.fit(recipe.method, Pairs(stand_ins, self.degradation))
        return replace(plan, model=model, spec=self._spec(model))

    @property
    def _plain(self) -> Model:
        return Model(Recipe(Bicubic(), self.degradation), None, {})

    @property
    def _common(self) -> dict[str, Any]:
        subjects = self.inputs.opener.subjects
        return {"degradation": self.degradation, "scoring": self.scoring, "subjects": subjects}

    def _spec(self, model: Model) -> RunSpec:
        applied = self.degradation if self.small_faces is None else None
        settings = model.settings()
        settings["seed"] = self.degradation.seed
        return RunSpec(
            **settings,
            **self.scoring.settings(),
            mode="simulate",
            applied_degradation=applied.name if applied else None,
            applied_revision=applied.revision if applied else 1,
            subjects=self.inputs.opener.subjects,
        )

    def _claimed(self, location: Location, kind: str) -> Output:
        claiming = claim(location, kind, self.inputs.opener.overwrite)
        self._outputs.append(self.inputs.exits.enter_context(claiming))
        return self._outputs[-1]

    def _mirror(self, output: Output, step: Restore, spec: RunSpec, **attributes: Any) -> Mirror:
        cluster = self.inputs.opener.cluster
        return Mirror(output, self.inputs.truth, step, spec, cluster, prune=True, **attributes)


def _basis(own: Callable[[slice], str], partners: Partners | None, rows: slice) -> str:
    parts = [own(rows), *([partners.basis] if partners else [])]
    return "".join(parts) if all(parts) else ""
