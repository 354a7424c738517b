"""The owner's changes to a note: confirm it, pin it, or retract it and flag the notes that rest on it."""

import getpass
import re
from datetime import datetime

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.memory import indexes
from remit.memory.claims import Claim, Evidence, attribution, build_journal_entry, id_of, link_to
from remit.memory.commit import ClaimCommit
from remit.memory.graph import find_derived_notes
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher
from remit.store.formats.notes import PIN, Tier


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
        claim = _as_confirmed_claim(note, run_id)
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


def _as_confirmed_claim(note: Note, run_id: str) -> Claim:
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
        kind=note.card.type or "Fact",
        replaces=tuple(note.links("disputes")),
    )


def _mark_verified(writer: MemoryWriter, searcher: Searcher, note: Note, now: datetime) -> None:
    verified = [*as_list(note.parsed.meta.get("verified")), _attribute_to_owner(now)]
    was_untrusted = writer.stores.labels.of(note.path).trust < Trust.MEDIUM
    removed_keys = dict.fromkeys(("flagged", "retracted", "valid_until"))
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


def retract(writer: MemoryWriter, searcher: Searcher, note: Note, reason: str, now: datetime) -> list[str]:
    """Retract a note, which stays as history. Return the notes that rest on it, which are now unverified."""
    link = link_to(note.name)
    flagged = []
    with writer.alone():
        retraction = _attribute_to_owner(now)
        if reason:
            retraction["reason"] = reason
        _set_keys(writer, searcher, note, {"status": "deprecated", "valid_until": now.date(), "retracted": retraction})
        for name in find_derived_notes(searcher, note.name):
            derived = writer.note(name)
            if derived and not derived.card.state and name.startswith("memory/"):
                flag = f"it rests on {link}, which was retracted"
                _set_keys(writer, searcher, derived, {"status": "draft", "flagged": flag})
                flagged.append(name)
        writer.append_log(writer.log_path(now), f"- {now:%H:%M} retracted: [{note.path.stem}]({link})")
        indexes.write_root(writer, searcher)
    return flagged
