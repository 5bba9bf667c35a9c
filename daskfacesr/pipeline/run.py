"""One result, from its inputs and its model: by a bank, by a saved model, or leaving people out."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from daskfacesr.cluster.connection import Cluster
from daskfacesr.console import log
from daskfacesr.errors import Refused
from daskfacesr.evaluate.folds import assign_folds
from daskfacesr.evaluate.scores import Scoring
from daskfacesr.imaging.types import Size
from daskfacesr.limits import LARGEST_ENLARGED_PIXELS
from daskfacesr.methods.method import Arrays
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.checks import check_input
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import fit_or_reuse, opened_bank, require_same_recipe
from daskfacesr.pipeline.inputs import Input, Named, Opener, place_of
from daskfacesr.pipeline.intake import at_near_sizes, at_one_size, at_own_sizes
from daskfacesr.pipeline.leave_one_out import digest_of, leave_each_out
from daskfacesr.pipeline.mirror import Mirror
from daskfacesr.pipeline.output import Output, claim
from daskfacesr.pipeline.overlap import Overlap, require_unseen
from daskfacesr.pipeline.readers import OwnSize
from daskfacesr.pipeline.restore import Restore, carried_columns
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.table import Table


@dataclass(kw_only=True)
class Run:
    input: Named
    output: Output
    spec: RunSpec
    """As far as the options give it."""
    opener: Opener
    cluster: Cluster
    exits: ExitStack
    scoring: Scoring
    finder: Finder | None = None
    frame: Size | None = None
    prune: bool = False

    def __post_init__(self) -> None:
        self.output.require(self.spec, (*RunSpec.FOUND_LATER, "applied_revision"))

    def with_model(self, model: Model) -> Summary:
        self.output.require(self._spec_with(model))
        probes = self._open_input(model)
        self._require_unseen(probes, model.recipe, model.arrays)
        return self._summed_up(self._mirror(probes, model, self._spec_with(model)).fill(), probes)

    def with_bank(self, given: Named, recipe: Recipe) -> Summary:
        at = self.output.location.beside("model")
        saved = self.exits.enter_context(claim(at, "model", self.opener.overwrite))
        require_same_recipe(saved, recipe)
        if not saved.earlier:
            recipe.method.require_fit()
        faces, sizes = self.exits.enter_context(opened_bank(self.opener, given, recipe))
        probes = self._open_input(sizes)
        bank = faces.as_bank(recipe, self.spec.subjects)
        later = {*RunSpec.FOUND_LATER, "applied_revision"} - {"bank"}
        self.output.require(replace(self.spec, bank=bank.digest), later)
        self._require_unseen(probes, recipe, bank.identity())
        model = fit_or_reuse(bank, recipe, saved)
        place = place_of(given)
        mirror = self._mirror(
            probes, model, self._spec_with(model), bank_source=place and place.url
        )
        return replace(self._summed_up(mirror.fill(), probes), bank_failed=faces.failed_files)

    def leaving_out(self, recipe: Recipe) -> Summary:
        if recipe.method.any_size or self.finder or self.frame:
            raise Refused(
                "--leave-one-out refits a method on aligned faces of one size. To score portrait, "
                "or the faces in photos, use --simulate; jobs.fit holds people out by itself."
            )
        recipe.method.require_fit()
        opening = opened_bank(self.opener, self.input, recipe, broadcast=True)
        faces, sizes = self.exits.enter_context(opening)
        bank = faces.as_bank(recipe, self.spec.subjects)
        folds = assign_folds(bank.subjects, bank.signatures, self.spec.folds)
        spec = replace(
            self.spec, size=str(sizes.large_size), bank=bank.digest, people=digest_of(folds)
        )
        require_same = partial(self.output.require, spec)
        if (earlier := self.output.table) and earlier.is_finished:
            # Until a fold must be fitted again, it does not matter which revision fitted them.
            was = RunSpec.from_settings(earlier.attributes["settings"])
            revisions = ("revision", "degradation_revision", "applied_revision", "people")
            spec = replace(spec, **{name: getattr(was, name) for name in revisions})
        self.prune = True  # the result is of the bank as it is now
        mirror = self._mirror(faces, sizes, spec)
        summary = leave_each_out(mirror, bank, folds, self.cluster, before_fitting=require_same)
        return self._summed_up(summary, faces)

    def _spec_with(self, model: Model) -> RunSpec:
        found = self.spec.settings() | model.settings() | {"model": model.digest}
        if self.output.earlier:  # its other faces were reduced by that revision
            was = RunSpec.from_settings(self.output.earlier["settings"])
            if was.applied_degradation == self.spec.applied_degradation:
                found["applied_revision"] = was.applied_revision
        return RunSpec.from_settings(found)

    def _open_input(self, model: Model) -> Input:
        scale, is_scored = model.recipe.scale, self.spec.is_scored
        if model.large_size and self.finder:
            raise Refused(
                f"--detect cuts out faces as they come, and {model.recipe.method.name} needs them "
                "aligned. Use the ready model, or one fitted with --method portrait."
            )
        if model.large_size:
            intake = at_one_size if is_scored else at_near_sizes
        else:
            most = LARGEST_ENLARGED_PIXELS // (1 if is_scored else scale**2)
            reader = OwnSize(keeps_alpha=not is_scored, most_pixels=most)
            intake = partial(at_own_sizes, reader=reader)
        learning_scale = scale if is_scored else None
        probes = self.exits.enter_context(
            self.opener(
                self.input,
                "input",
                intake,
                prune=self.prune,
                finder=self.finder,
                learning_scale=learning_scale,
            )
        )
        check_input(probes.sizes, probes, model, simulate=is_scored)
        return probes

    def _require_unseen(self, probes: Input, recipe: Recipe, bank: Arrays) -> None:
        source = probes.faces
        if self.spec.is_scored and recipe.method.learns and "bank_people" in bank:
            identity = {name: bank[name] for name in bank if name.startswith("bank_")}
            overlap = Overlap(identity, recipe.scale, self.spec.subjects)
            require_unseen(overlap, source, self.output.table, self.cluster)

    def _mirror(self, probes: Input, model: Model, spec: RunSpec, **attributes: object) -> Mirror:
        source = probes.faces
        if source.template and model.template and source.template.keys() != model.template.keys():
            log.warning("Warning: only one of the input and the bank was aligned with the mouth.")
        step = Restore(
            model=model,
            degradation=spec.degrading,
            scoring=self.scoring,
            subjects=spec.subjects,
            frame=self.frame,
            carried=carried_columns(source.schema.extra if isinstance(source, Table) else {}),
        )
        if self.finder:
            attributes["photos"] = self.output.location.beside("photos").url
        is_side_store = probes.summary is not None
        return Mirror(
            self.output,
            source,
            step,
            spec,
            self.cluster,
            prune=self.prune,
            is_side_store=is_side_store,
            **attributes,
        )

    def _summed_up(self, summary: Summary, probes: Input) -> Summary:
        if not probes.summary:
            return summary
        return replace(
            summary,
            vanished=summary.vanished + probes.summary.vanished,
            unreadable=probes.summary.unreadable,
            photos=probes.photos[0],
            photos_without_faces=probes.photos[1],
        )
