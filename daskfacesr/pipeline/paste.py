"""Moved to sinks/photos.py. This goes when api/hallucinate.py no longer imports it."""

from daskfacesr.errors import Refused
from daskfacesr.pipeline.spec import RunSpec


def require_pasteable(spec: RunSpec) -> None:
    """Refuse a run whose faces cannot go back into their photos."""
    if not spec.finder:
        raise Refused("--photos needs faces that were found in photos. Restore with --detect.")
    if spec.is_scored or spec.frame:
        option = "--simulate" if spec.is_scored else "--size"
        raise Refused(
            f"Faces that were restored with {option} no longer fit their photos. "
            "Restore without it, or leave out --photos."
        )
