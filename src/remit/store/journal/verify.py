"""Check that the journal is as it was written."""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from remit.core.base import digest
from remit.store.journal import backends, damage
from remit.store.journal.backends import Backend, Sqlite, paged
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import CHAINED, NO_KEY, Journal, seal_problem
from remit.store.journal.signing import GENESIS, JournalSigner

# What the check at start-up looks at. Its cost must not grow with the journal.
RECENT_EVENTS = 200
SMALL_FILE = 8_000_000  # bytes; every page of such a file is checked


@dataclass(frozen=True)
class Audit:
    """The result of checking or repairing a journal."""

    events: int
    problem: str | None = None
    repairs: tuple[str, ...] = ()  # what a repair did, and what it could not bring back
    lost: bool = False  # whether there is anything that it could not bring back


def verify(state: Path) -> Audit:
    """Check the whole journal. One that fails is not used until it passes, or is repaired."""
    try:
        with closing(backends.open_backend(state)) as backend:
            audit = examine(state, backend)
    except DamagedError as error:  # a bad page has been noted already, and every start looks for a missing file
        return Audit(0, error.problem)
    if audit.problem:
        damage.note(state, audit.problem)
    else:
        damage.clear(state)
    return audit


def examine(state: Path, backend: Backend) -> Audit:
    """Check all of a journal, or of a copy of it, against the key and head in `state`."""
    if isinstance(backend, Sqlite):
        backend.check_pages()
    with backend.locked():
        problem = seal_problem(state, backend)
    count = 0
    link = GENESIS
    if problem == NO_KEY:
        return Audit(count, problem)
    signer = JournalSigner(state)
    for *row, recorded in paged(backend, "events", f"{CHAINED}, hash"):
        count += 1
        if row[0] != count:
            return Audit(count, f"event {count} is missing")
        link = signer.sign(link, *row)
        if link != recorded:
            return Audit(count, f"event {count} (run {row[1]}) was changed, or the journal's key was")
    return Audit(count, _payload_problem(backend) or problem)


def check_briefly(journal: Journal) -> None:
    """Check the latest events, and the pages of a small file. Raises DamagedError."""
    backend = journal.backend
    if isinstance(backend, Sqlite) and backend.size <= SMALL_FILE:
        backend.check_pages()
    query = f"""SELECT {CHAINED}, events.hash, content FROM events LEFT JOIN payloads ON payloads.hash = payload
                WHERE id > ? ORDER BY id"""
    before = max(0, journal.last()[0] - RECENT_EVENTS)
    link = GENESIS if before == 0 else None
    for *row, recorded, content in list(backend.rows(query, before)):
        is_signed = link is None or journal.seal.sign(link, *row) == recorded
        if not is_signed or (content is not None and digest(content) != row[-1]):
            problem = f"event {row[0]} was changed, or one before it is missing"
            damage.note(journal.state, problem)
            raise DamagedError(journal.state, problem)
        link = recorded


def _payload_problem(backend: Backend) -> str | None:
    for name, content in paged(backend, "payloads", "hash, content"):
        if digest(content) != name:
            return f"payload {name[:12]} was changed"
    lost = missing_payloads(backend)
    return f"the payload of event {lost[0][0]} was removed" if lost else None


def missing_payloads(backend: Backend) -> list[tuple[int, str]]:
    """List the events whose payload is gone and was not erased, each with the payload's hash."""
    absent = """SELECT id, payload FROM events WHERE payload IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM payloads WHERE payloads.hash = payload) ORDER BY id"""
    missing = list(backend.rows(absent))  # first, so that an erasure which comes between the two is accounted for
    erasures = backend.rows("SELECT body FROM events WHERE type = 'erased'")
    erased = {name for (body,) in erasures for name in json.loads(body)["payloads"]}
    return [(number, name) for number, name in missing if name not in erased]
