"""What the entries of a comparison share. Each part is read, and checked, once."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.evaluate.folds import assign_folds
from daskfacesr.imaging.degrade import SCALES
from daskfacesr.imaging.types import Array, Size
from daskfacesr.io.faces import Columns, FaceSource
from daskfacesr.methods.method import Arrays
from daskfacesr.models.recipe import Recipe
from daskfacesr.pipeline.compare_steps import Partners
from daskfacesr.pipeline.fitting import opened_bank
from daskfacesr.pipeline.inputs import Input, Named, Opener, place_of
from daskfacesr.pipeline.intake import at_near_sizes, at_one_size, at_own_sizes
from daskfacesr.pipeline.output import Overwrite
from daskfacesr.pipeline.overlap import Overlap, require_unseen
from daskfacesr.pipeline.readers import OwnSize
from daskfacesr.store.bank import Bank


@dataclass(kw_only=True)
class SharedInputs:
    true_faces: Named
    bank_faces: Named | None
    leaves_out: bool
    folds: int | None
    scale: int
    opener: Opener
    exits: ExitStack
    _bank_files: dict[bool, Input] = field(default_factory=dict)
    _banks: dict[tuple[bool, bool], Bank] = field(default_factory=dict)
    _checked: set[str] = field(default_factory=set)

    @cached_property
    def truth(self) -> FaceSource:
        return self._truth.faces

    @cached_property
    def labels(self) -> Columns:
        return self.truth.labels(slice(0, self.truth.count))

    @cached_property
    def sizes(self) -> Counter[Size]:
        """Of the true faces, once they are cropped to a multiple of the scale."""
        sizes: Counter[Size] = Counter()
        for shape, count in self.truth.shapes().items():
            sizes[Size(*shape[:2]).reduced(self.scale).enlarged(self.scale)] += count
        if not any(size.pixels for size in sizes):
            raise Refused(f"{self._truth} has no face that can be reduced {self.scale} times.")
        return sizes

    @property
    def failed_files(self) -> int:
        return sum(faces.failed_files for faces in (self._truth, *self._bank_files.values()))

    def partners(self, given: Named, stem: str) -> Partners:
        # The copy only follows the folder, so that naming another folder needs no --overwrite.
        opener = replace(self._opener(stem), overwrite=Overwrite.IF_DIFFERENT)
        intake = partial(at_own_sizes, reader=OwnSize())
        found = self.exits.enter_context(opener(given, "given", intake, prune=True))
        return Partners.by_name(found.faces, self.labels, str(place_of(given) or found))

    def small_faces(self, given: Named, stem: str) -> Partners:
        partners = self.partners(given, stem)
        offered = {Size(*shape[:2]) for shape in partners.source.shapes()}
        true = [Size(*shape[:2]) for shape in self.truth.shapes()]
        fitting = [s for s in SCALES if any(size.reduced(s) in offered for size in true)]
        if self.scale not in fitting:
            raise Refused(
                f"At scale {self.scale}, true faces of {true[0]} need small ones of "
                f"{true[0].reduced(self.scale)}, and {place_of(given) or 'the array'} has none. "
                + (f"Give --scale {fitting[0]}." if fitting else "Check --small.")
            )
        return partners

    def bank(self, recipe: Recipe) -> Bank:
        any_size, color = recipe.method.any_size, recipe.method.color
        if self.bank_faces is not None and any_size not in self._bank_files:
            # Faces of any size are ingested differently, so they get a store of their own.
            opener = self._opener("unaligned") if any_size else self.opener
            opening = opened_bank(opener, self.bank_faces, recipe)
            self._bank_files[any_size] = self.exits.enter_context(opening)[0]
        faces = self._bank_files.get(any_size) or self._truth
        if not (faces.shape or any_size):
            raise Refused(
                f"{faces} holds faces of many sizes, and {recipe.method.name} needs one size. "
                "Export them, and run jobs.ingest --size WxH."
            )
        if (any_size, color) not in self._banks:
            self._banks[any_size, color] = faces.as_bank(recipe, self.opener.subjects)
        return self._banks[any_size, color]

    @cached_property
    def fold_of_each(self) -> Array:
        """Of the bank's faces, once a method has asked for the bank."""
        bank = next(iter(self._banks.values()))
        return assign_folds(bank.subjects, bank.signatures, self.folds)

    def require_unseen(self, digest: str, bank: Arrays) -> None:
        """`bank` has what a model keeps of its bank's identity, if it had a bank."""
        if "bank_people" in bank and digest not in self._checked:
            identity = {name: bank[name] for name in bank if name.startswith("bank_")}
            overlap = Overlap(identity, self.scale, self.opener.subjects)
            require_unseen(overlap, self.truth, None, self.opener.cluster)
            self._checked.add(digest)

    def require_size(self, label: str, large: Size | None) -> None:
        """Refuses a model that cannot take most of the faces. The rest fail face by face."""
        if large and 2 * self.sizes[large] < self.sizes.total():
            size = next(size for size, _ in self.sizes.most_common() if size != large)
            raise Refused(
                f"{label} makes faces of {large}, and {self._truth} holds faces of {size}. Bring "
                f"them to one size with jobs.ingest --size {large}, or use --model ready, which "
                "takes any size."
            )

    def _opener(self, stem: str) -> Opener:
        return replace(self.opener, output=self.opener.output.parent / f"{stem}.zarr")

    @cached_property
    def _truth(self) -> Input:
        intake = at_one_size if self.leaves_out else at_near_sizes
        # A comparison is of the faces as they are now.
        return self.exits.enter_context(self.opener(self.true_faces, "input", intake, prune=True))
