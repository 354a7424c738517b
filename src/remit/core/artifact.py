"""A Markdown file that steers or informs a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from remit.core.trust import Trust


class Zone(StrEnum):
    """Where a path lies, which settles what an agent may do with it."""

    WORKING = "working"
    STEERING = "steering"
    CONTROL = "control"  # readable, never writable
    PRIVATE = "private"  # the workspace's own control files: not readable either
    OUTSIDE = "outside"


@dataclass(frozen=True)
class Artifact:
    path: Path
    kind: str
    meta: Mapping[str, Any]
    body: str
    hash: str
    trust: Trust
    warnings: tuple[str, ...] = ()
