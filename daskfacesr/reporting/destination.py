"""Moved to daskfacesr.api.report."""

from importlib import import_module

from daskfacesr.io.location import Location


def require_writable(file: Location, overwrite: bool) -> None:
    import_module("daskfacesr.api.report").require_writable(file, overwrite)
