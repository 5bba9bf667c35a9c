"""Moved to daskfacesr.api.report."""

from daskfacesr.reporting.results import Result


def contests_of(results: list[Result]) -> list[Result]:
    return results
