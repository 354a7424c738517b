"""The owner's word on a note: confirm it, pin it, or retract it and flag what rests on it."""

import getpass
import re
from datetime import datetime

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.trust import Trust
from remit.engine.recorder import Recorder
from remit.memory import indexes
from remit.memory.claims import Claim, Evidence, id_of, link_to, stamped
from remit.memory.commit import Commit, entry_for
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher
from remit.store.formats.notes import PIN, Tier


def _owner(now: datetime) -> dict[str, str]:
    try:
        name = re.sub(r"\s+", "-", getpass.getuser())
    except (KeyError, OSError):
        name = "owner"
    return stamped(f"human:{name}", now)


def _rewrite(keeper: MemoryWriter, finder: Searcher, note: Note, changes: dict[str, object]) -> bytes:
    """Not a patch: only the owner may say that a person verified something. Both versions go into the history."""
    after = note.with_keys(changes)
    for each in (note.data, after):
        keeper.stores.history.keep(each)
    keeper.write(note.path, after)
    finder.refresh_notes([note.path])
    return after


def confirm(
    keeper: MemoryWriter, finder: Searcher, recorder: Recorder, note: Note, now: datetime, *, beside: bool
) -> str:
    """Returns where the note now is. One that was never committed is committed now, over whatever it disputed."""
    meta, name = note.parsed.meta, note.name
    sources = [each for each in as_list(meta.get("sources")) if isinstance(each, dict)] or [{}]
    evidence = Evidence(
        str(sources[0].get("quote", note.card.gist)),
        str(sources[0].get("resource", f"run {recorder.run.id}")),
        Trust.VERIFIED,
    )
    disputed = tuple(note.links("disputes"))
    claim = Claim(
        note.card.gist, evidence, 1.0, Trust.VERIFIED, True, "owner", note.card.type or "Fact", replaces=disputed
    )
    if note.card.is_claim and (note.card.state in ("superseded", "retracted") or "/unverified/" in name):
        waiting = note if note.card.state == "unverified" else None
        commit = Commit(keeper, finder, recorder, claim, recorder.run.id, now, confirming=waiting, beside=beside)
        name = commit.make().note or name
    elif note.card.is_claim:
        recorder.record(
            entry_for(claim, id_of(name), recorder.run.id, "", "merged", now).model_copy(update={"note": name})
        )
    with keeper.alone():
        if current := keeper.note(name):
            verified = [*as_list(current.parsed.meta.get("verified")), _owner(now)]
            was_low = keeper.stores.labels.of(current.path).trust < Trust.MEDIUM
            ended = dict.fromkeys(("flagged", "retracted", "valid_until"))
            after = _rewrite(keeper, finder, current, {"status": "stable", "verified": verified, **ended})
            if was_low:
                keeper.journal.note(
                    ev.ContentConfirmed(path=str(current.path), content=digest(after), why="you confirmed it"),
                    Trust.VERIFIED,
                    now,
                )
        indexes.write_root(keeper, finder)
    return name


def pin(keeper: MemoryWriter, finder: Searcher, note: Note, tier: Tier | None) -> None:
    """In the note itself, so that it outlives the index. With None, use and age decide again."""
    with keeper.alone():
        if (current := keeper.note(note.name)) and current.card.pinned != tier:
            _rewrite(keeper, finder, current, {PIN: tier})
            indexes.write_root(keeper, finder)


def derived_from(finder: Searcher, name: str) -> list[str]:
    """The notes whose evidence is that one, and so on."""
    found = [name]
    for each in found:
        ties = finder.notes(lambda _, graph, each=each: graph.links_of(each, 10_000, all_states=True))  # type: ignore[misc]
        found += dict.fromkeys(
            tie.note for tie in ties if tie.relation == "evidence" and tie.end == each and tie.note not in found
        )
    return found[1:]


def retract(keeper: MemoryWriter, finder: Searcher, note: Note, reason: str, now: datetime) -> list[str]:
    """It stays as history. Returns the notes that are flagged, which are unverified until the owner confirms them."""
    flagged = []
    with keeper.alone():
        said = _owner(now) | ({"reason": reason} if reason else {})
        _rewrite(keeper, finder, note, {"status": "deprecated", "valid_until": now.date(), "retracted": said})
        for other in filter(None, map(keeper.note, derived_from(finder, note.name))):
            if not other.card.state and other.name.startswith("memory/"):
                _rewrite(
                    keeper,
                    finder,
                    other,
                    {"status": "draft", "flagged": f"it rests on {link_to(note.name)}, which was retracted"},
                )
                flagged.append(other.name)
        keeper.log(
            keeper.log_of(now),
            f"- {now:%H:%M} retracted: [{note.path.stem}]({link_to(note.name)})",
        )
        indexes.write_root(keeper, finder)
    return flagged
