"""Where and how a job runs. None of it changes a result."""

import os
from dataclasses import dataclass
from typing import Any

from daskfacesr.errors import Refused

DEFAULT_PATIENCE = 60.0
_LONGEST_PATIENCE = 40 * 86_400.0  # what timers can hold on every system; `inf` means this


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that every job takes. An impossible combination is refused at once."""

    client: Any = None
    """A `distributed.Client` to use, and to leave open."""
    scheduler: str | None = None
    scheduler_file: str | os.PathLike[str] | None = None
    workers: int | None = None
    chunk_size: int | None = None
    overwrite: bool = False
    patience: float = DEFAULT_PATIENCE
    dashboard_address: str | None = None
    performance_report: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        clusters = ("client", "scheduler", "scheduler_file", "workers")
        given = [f"--{n.replace('_', '-')}" for n in clusters if getattr(self, n) is not None]
        if len(given) > 1:
            raise Refused(f"{' and '.join(given)} each choose a cluster. Give one of them.")
        for name in "workers", "chunk_size", "patience":
            if (value := getattr(self, name)) is not None and not value > 0:
                raise Refused(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")
        object.__setattr__(self, "patience", min(self.patience, _LONGEST_PATIENCE))
        host, _, port = (self.dashboard_address or "host:0").rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise Refused(f"--dashboard-address is {self.dashboard_address}. Give HOST:PORT.")
        if not (report := self.performance_report):
            return
        if os.path.isdir(report) or not os.path.isdir(os.path.dirname(os.path.abspath(report))):
            raise Refused(f"Cannot write the file {report}. Name a file in a folder that exists.")
        if os.path.lexists(report) and not self.overwrite:
            raise Refused(f"{report} exists. Choose another name, or add --overwrite.")
