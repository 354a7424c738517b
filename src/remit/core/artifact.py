"""Markdown files that steer or inform a run, and the zones that files lie in."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from remit.core.trust import Trust


class Zone(StrEnum):
    """The kind of place that a path is in. It decides what an agent may do with the file."""

    WORKING = "working"
    STEERING = "steering"
    CONTROL = "control"  # readable, never writable
    PRIVATE = "private"  # the workspace's own control files: not readable either
    OUTSIDE = "outside"


@dataclass(frozen=True)
class Artifact:
    """A loaded Markdown file: its front matter, body, hash and trust."""

    path: Path
    kind: str
    meta: Mapping[str, Any]
    body: str
    hash: str
    trust: Trust
    warnings: tuple[str, ...] = ()
