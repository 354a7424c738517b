"""The owner's changes to a note: confirm it, pin it, or retract it and flag the notes that rest on it."""

import getpass
import re
from datetime import date, datetime

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.memory import indexes
from remit.memory.claims import INSTRUCTION, Claim, Evidence, attribution, build_journal_entry, id_of, link_to
from remit.memory.commit import ClaimCommit, find_predecessors
from remit.memory.graph import find_derived_notes
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher
from remit.store.formats.notes import INSTRUCTIONS, PIN, Tier


def _attribute_to_owner(now: datetime) -> dict[str, str]:
    try:
        name = re.sub(r"\s+", "-", getpass.getuser())
    except (KeyError, OSError):
        name = "owner"
    return attribution(f"human:{name}", now)


def _set_keys(writer: MemoryWriter, searcher: Searcher, note: Note, changes: dict[str, object]) -> bytes:
    """Change a note's front matter, keep both versions in the history, and return the new content.

    This is not a patch, because only the owner may say that a person verified something.
    """
    after = note.with_keys(changes)
    writer.stores.history.keep(note.data)
    writer.stores.history.keep(after)
    writer.write(note.path, after)
    searcher.refresh_notes([note.path])
    return after


def confirm(
    writer: MemoryWriter, searcher: Searcher, recorder: Recorder, note: Note, now: datetime, *, beside: bool
) -> str:
    """Mark a note as verified by the owner, and return its name, which may be new.

    A claim that is not current is committed now. It supersedes whatever it disputed, unless it holds `beside` that.
    """
    name = note.name
    run_id = recorder.run.id
    if note.card.is_claim:
        claim = _as_confirmed_claim(note, run_id, now.date())
        if note.card.state in ("superseded", "retracted") or "/unverified/" in name:
            commit = ClaimCommit(
                writer, searcher, recorder, claim, run_id, now, confirming=note, contradicts_nothing=beside
            )
            name = commit.run().note or name
        else:
            entry = build_journal_entry(claim, id_of(name), run_id, "", "merged", now)
            recorder.record(entry.model_copy(update={"note": name}))
    with writer.alone():
        current = writer.note(name)
        if current:
            _mark_verified(writer, searcher, current, now)
        indexes.write_root(writer, searcher)
    return name


def _as_confirmed_claim(note: Note, run_id: str, today: date) -> Claim:
    card = note.card
    kind = card.type or "Fact"
    if note.name.startswith(INSTRUCTIONS):
        kind = INSTRUCTION
    elif kind == INSTRUCTION:  # a file's own word for it counts for nothing
        kind = "Fact"
    has_ended = card.state in ("superseded", "retracted")
    is_planned = card.is_still_to_come(today)
    source = note.sources[0] if note.sources else {}
    quote = str(source.get("quote", note.card.gist))
    resource = str(source.get("resource", f"run {run_id}"))
    return Claim(
        note.card.gist,
        Evidence(quote, resource, Trust.VERIFIED),
        confidence=1.0,
        level=Trust.VERIFIED,
        is_accepted=True,
        checked_by="owner",
        kind=kind,
        valid_from=card.day if is_planned and not has_ended else None,
        valid_until=None if has_ended else card.until,
        replaces=tuple(note.links("disputes")),
    )


def _mark_verified(writer: MemoryWriter, searcher: Searcher, note: Note, now: datetime) -> None:
    verified = [*as_list(note.parsed.meta.get("verified")), _attribute_to_owner(now)]
    was_untrusted = writer.stores.labels.of(note.path).trust < Trust.MEDIUM
    removed_keys = dict.fromkeys(("flagged", "retracted"))
    if note.card.state not in ("", "unverified"):  # an end that is still to come stays
        removed_keys["valid_until"] = None
    after = _set_keys(writer, searcher, note, {"status": "stable", "verified": verified, **removed_keys})
    if was_untrusted:
        confirmed = ev.ContentConfirmed(path=str(note.path), content=digest(after), why="you confirmed it")
        writer.journal.note(confirmed, Trust.VERIFIED, now)


def pin(writer: MemoryWriter, searcher: Searcher, note: Note, tier: Tier | None) -> None:
    """Pin a note to a tier, or with None let use and age decide. The pin is in the note, so it outlives the index."""
    with writer.alone():
        current = writer.note(note.name)
        if current and current.card.pinned != tier:
            _set_keys(writer, searcher, current, {PIN: tier})
            indexes.write_root(writer, searcher)


def end(writer: MemoryWriter, searcher: Searcher, note: Note, day: date, now: datetime) -> None:
    """End a claim that was true, so that it no longer holds on `day`. It stays as history."""
    never_begins = bool(note.card.day and note.card.day >= day)
    status = "deprecated" if day <= now.date() or never_begins else "stable"
    with writer.alone():
        _set_keys(writer, searcher, note, {"status": status, "valid_until": day})
        if never_begins:
            _cancel_planned_change(writer, searcher, note, now.date())
        writer.append_log(writer.log_path(now), f"- {now:%H:%M} ended: [{note.path.stem}]({link_to(note.name)})")
        indexes.write_root(writer, searcher)


def _cancel_planned_change(writer: MemoryWriter, searcher: Searcher, note: Note, today: date) -> None:
    """Let the claims go on that this one was going to replace."""
    if note.card.is_still_to_come(today):
        for old in find_predecessors(writer, note):
            if not old.card.state:
                _set_keys(writer, searcher, old, {"valid_until": None, "superseded_by": None})


def retract(
    writer: MemoryWriter, searcher: Searcher, note: Note, reason: str, now: datetime, by: dict[str, str] | None = None
) -> list[str]:
    """Retract a note, which stays as history. Return the notes that rest on it, which are now unverified."""
    link = link_to(note.name)
    flagged = []
    with writer.alone():
        retraction = by or _attribute_to_owner(now)
        if reason:
            retraction["reason"] = reason
        _set_keys(writer, searcher, note, {"status": "deprecated", "valid_until": now.date(), "retracted": retraction})
        _cancel_planned_change(writer, searcher, note, now.date())
        for name in find_derived_notes(searcher, note.name):
            derived = writer.note(name)
            if derived and not derived.card.state and name.startswith("memory/"):
                flag = f"it rests on {link}, which was retracted"
                _set_keys(writer, searcher, derived, {"status": "draft", "flagged": flag})
                flagged.append(name)
        writer.append_log(writer.log_path(now), f"- {now:%H:%M} retracted: [{note.path.stem}]({link})")
        indexes.write_root(writer, searcher)
    return flagged
