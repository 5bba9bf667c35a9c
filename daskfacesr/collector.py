"""Keeping Python's cycle collector out of long imports, and loops that make an object a file."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    yield
