"""A claim that has been checked against its evidence, and the parts of the note that it becomes."""

import posixpath
from dataclasses import dataclass
from datetime import date, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.trust import Trust
from remit.memory.heuristics_en import parse_claim
from remit.store.formats.forms import slug
from remit.store.formats.notes import INSTRUCTIONS, ONE_CLAIM
from remit.store.fs.layout import Layout

KINDS = ("Fact", "Preference", "Decision", "Feedback", "Reference", "Event", "Plan")
INSTRUCTION = "Instruction"  # a kind that no model can choose
CURATOR = "memory-curator"  # the agent that is asked about memory
MAX_CLAIM_CHARS = ONE_CLAIM - 100
MAX_QUOTE_CHARS = 500
ID_CHARS = 8


@dataclass(frozen=True)
class Evidence:
    quote: str
    source: str  # a path, a URL, or "run ID"
    trust: Trust
    passage: str = ""  # the text in which the quote stands
    time: datetime | None = None  # when it was said


@dataclass(frozen=True)
class Claim:
    text: str
    evidence: Evidence
    confidence: float
    level: Trust
    is_accepted: bool  # it passed its check, and may be committed
    checked_by: str  # a process's name
    kind: str = "Fact"
    key: str | None = None
    about: tuple[str, ...] = ()  # entities
    relations: tuple[tuple[str, str, str], ...] = ()  # between those entities
    replaces: tuple[str, ...] = ()  # notes, by their paths in the workspace
    same_as: str | None = None
    entry: str | None = None  # the journal entry that it is promoted from, as "RUN#SEQUENCE"
    valid_from: date | None = None  # by default, the day on which it was said
    valid_until: date | None = None  # the first day on which it no longer holds
    first_wording: str | None = None  # the note that this run made of the same words, and that this one takes over


def owners_claim(text: str, evidence: Evidence) -> Claim:
    """Build a claim from the owner's own sentence, which needs no further check."""
    return Claim(text, evidence, confidence=1.0, level=Trust.VERIFIED, is_accepted=True, checked_by="owner-sentence")


def link_to(name: str) -> str:
    """Return the link from any note in `memory/` to the note at this path in the workspace."""
    if Path(name).is_absolute():  # in a linked folder, where it may be moved
        return f"[[{Path(name).stem}]]"
    return name.removeprefix("memory") if name.startswith("memory/") else f"/../{name}"


def note_name_for(claim: Claim, claim_id: str, now: datetime) -> str:
    """Return the path of a new claim's note.

    An unverified note may get a trust label, whose path is signed into the journal for good. So its path has no words.
    """
    if not claim.is_accepted:
        return f"memory/unverified/{claim_id}.md"
    if claim.kind == INSTRUCTION:
        return f"{INSTRUCTIONS}{slug(claim.text, 5)}-{claim_id}.md"
    statement = parse_claim(claim.text)
    subject = statement.subject if statement and len(statement.subject) > 2 else claim.text
    return f"memory/notes/{now:%Y-%m}/{slug(subject, 5)}-{claim_id}.md"


def id_of(name: str) -> str:
    """Return the claim id at the end of a note's name."""
    return posixpath.basename(name).removesuffix(".md").rpartition("-")[2]


def attribution(by: str, now: datetime) -> dict[str, str]:
    """Return the front matter value that says who did something, and when."""
    precision = "milliseconds" if by.startswith("human:") else "seconds"
    return {"by": by, "at": now.isoformat(timespec=precision)}


def generated_by_remit(now: datetime) -> dict[str, str]:
    return attribution(f"remit/{version('remit')}", now)


def build_source_entry(layout: Layout, claim: Claim, run_id: str) -> dict[str, Any]:
    """Return the claim's evidence as an item of a note's `sources`."""
    resource = claim.evidence.source
    path = Path(resource)
    if resource.startswith("run "):
        resource = f"remit:run/{resource.removeprefix('run ')}"
    elif path.is_absolute() and path.is_relative_to(layout.root):
        resource = link_to(path.relative_to(layout.root).as_posix())
    elif path.is_absolute():
        resource = path.as_uri()
    return {"resource": resource, "quote": claim.evidence.quote[:MAX_QUOTE_CHARS], "journal": claim.entry or run_id}


def build_journal_entry(
    claim: Claim, claim_id: str, thread: str, call: str, outcome: Any, said_at: datetime
) -> ev.Remembered:
    return ev.Remembered(
        id=claim_id,
        thread=thread,
        call=call,
        outcome=outcome,
        said=said_at,
        confidence=claim.confidence,
        level=claim.level,
        claim=claim.text,
        key=claim.key,
        kind=claim.kind,
        is_instruction=claim.kind == INSTRUCTION and claim.is_accepted and claim.level is Trust.VERIFIED,
        evidence=claim.evidence.quote,
        source=claim.evidence.source,
    )
