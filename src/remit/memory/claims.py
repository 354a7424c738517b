"""A claim that has been weighed, and the note that it becomes."""

import posixpath
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from remit.core.trust import Trust
from remit.memory.heuristics_en import parts_of
from remit.store.formats.forms import slug
from remit.store.fs.layout import Layout

KINDS = ("Fact", "Preference", "Decision", "Feedback", "Reference", "Event", "Plan")
LONGEST_QUOTE = 500


@dataclass(frozen=True)
class Evidence:
    quote: str
    source: str  # a path, a URL, or "run ID"
    trust: Trust
    around: str = ""  # the text that it stands in
    time: datetime | None = None  # when it was said


@dataclass(frozen=True)
class Claim:
    text: str
    evidence: Evidence
    confidence: float
    level: Trust
    holds: bool  # it passed, and may be committed
    checked_by: str  # a process's name
    kind: str = "Fact"
    key: str | None = None
    about: tuple[str, ...] = ()  # entities
    relations: tuple[tuple[str, str, str], ...] = ()  # between them
    replaces: tuple[str, ...] = ()  # notes, by their paths in the workspace
    same_as: str | None = None
    entry: str | None = None  # the journal entry that it is promoted from, as "RUN#SEQUENCE"


def link_to(name: str) -> str:
    """From any note in `memory/`, to another by its path in the workspace."""
    return name.removeprefix("memory") if name.startswith("memory/") else f"/../{name}"


def name_for(claim: Claim, identity: str, now: datetime) -> str:
    """A label's path is signed into the journal for good, so one that may get a label says nothing."""
    if not claim.holds:
        return f"memory/unverified/{identity}.md"
    subject = parts.subject if (parts := parts_of(claim.text)) and len(parts.subject) > 2 else claim.text
    return f"memory/notes/{now:%Y-%m}/{slug(subject, 5)}-{identity}.md"


def id_of(name: str) -> str:
    return posixpath.basename(name).removesuffix(".md").rpartition("-")[2]


def stamped(by: str, now: datetime) -> dict[str, str]:
    return {"by": by, "at": now.isoformat(timespec="milliseconds" if by.startswith("human:") else "seconds")}


def producer() -> str:
    return f"remit/{version('remit')}"


def source_entry(layout: Layout, claim: Claim, entry: str) -> dict[str, Any]:
    source, path = claim.evidence.source, Path(claim.evidence.source)
    if source.startswith("run "):
        source = f"remit:run/{source[4:]}"
    elif path.is_absolute():
        source = (
            link_to(path.relative_to(layout.root).as_posix()) if path.is_relative_to(layout.root) else path.as_uri()
        )
    return {"resource": source, "quote": claim.evidence.quote[:LONGEST_QUOTE], "journal": claim.entry or entry}
