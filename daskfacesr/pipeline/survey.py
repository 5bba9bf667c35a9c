"""A first look at a source: which files are images, and what shape their store must have."""

from collections import Counter
from dataclasses import dataclass, field

from daskfacesr.cluster.connection import Cluster
from daskfacesr.cluster.outcomes import Fatal
from daskfacesr.cluster.stopwatch import Stopwatch
from daskfacesr.errors import BadImage, Refused
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.types import Size
from daskfacesr.io.image_files import TooManyPixels, decode, has_image_suffix, read_header
from daskfacesr.io.listing import Entries, Entry, FileSource
from daskfacesr.limits import LARGEST_FACE_SIDE

_STRAY_SHARE = 0.05
_SECONDS_A_FILE = 3e-4
"""Ingesting included, so that a job that will need a cluster has it for this too."""


@dataclass
class Findings:
    not_images: set[str] = field(default_factory=set)
    sizes: Counter[Size] = field(default_factory=Counter)
    examples: dict[Size, str] = field(default_factory=dict)
    has_color: bool = False
    first_problem: str = ""
    is_sample: bool = False

    def add(self, other: "Findings") -> None:
        self.not_images |= other.not_images
        self.sizes += other.sizes
        self.examples = other.examples | self.examples
        self.has_color |= other.has_color
        self.first_problem = self.first_problem or other.first_problem

    def common_size(self, source: FileSource) -> Size:
        """The size of nearly all the images."""
        sizes = Counter(
            {size: n for size, n in self.sizes.items() if max(size) <= LARGEST_FACE_SIDE}
        )
        sizes = sizes if 2 * sizes.total() >= self.sizes.total() else self.sizes
        (size, count), *others = sizes.most_common(2)
        if count < (1 - _STRAY_SHARE) * sizes.total():
            other = others[0][0]
            raise Refused(
                f"{source.location} has images of {len(sizes)} sizes: {self.examples[size]} is "
                f"{size} and {self.examples[other]} is {other}.\n"
                "Large faces can be brought to one size with jobs.ingest --size WxH. Small ones "
                "need no ingesting: jobs.hallucinate takes them as they are."
            )
        return size


@dataclass(frozen=True)
class SurveyJob:
    source: FileSource
    needs_sizes: bool

    def look(self, index: int, entries: Entries) -> Findings:
        self.source.require_visible()
        found, watch = Findings(), Stopwatch()
        for entry in entries:
            if found.has_color and not self.needs_sizes and has_image_suffix(entry.name):
                continue
            try:
                with watch("read"):
                    self._look_at(entry, found)
            except BadImage as problem:
                found.first_problem = found.first_problem or f"{entry.name}: {problem}"
        return found

    def _look_at(self, entry: Entry, found: Findings) -> None:
        try:
            with self.source.open(entry) as file:
                header = read_header(file)
        except BadImage as problem:
            # Either its name or its header must say that a file was meant to be an image.
            if has_image_suffix(entry.name) or isinstance(problem, TooManyPixels):
                raise
            found.not_images.add(entry.name)
            return
        # Only pixels show that an RGB file is grey, or that a new size is not a broken file's.
        if (header.may_have_color and not found.has_color) or (
            header.size not in found.sizes and (self.needs_sizes or not found.sizes)
        ):
            found.has_color |= decode(self.source.read(entry)).ndim == 3
        found.sizes[header.size] += 1
        found.examples.setdefault(header.size, entry.name)


def survey(source: FileSource, entries: Entries, needs_sizes: bool, cluster: Cluster) -> Findings:
    findings = Findings()
    if entries:
        step = min(4096, -(-len(entries) // (2 * max(1, cluster.threads))))
        parts = (range(len(entries))[part] for part in spans(len(entries), step))
        items = dict(enumerate(map(entries.take, parts)))
        cluster.expect(len(entries) * _SECONDS_A_FILE)
        results = dict(cluster.map("survey", SurveyJob(source, needs_sizes).look, items))
        for index in items:
            # A piece that kills workers is left for ingesting to give up on.
            if not isinstance(found := results[index], Fatal):
                findings.add(found)
    return findings
