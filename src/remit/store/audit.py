"""Check that the journal is as it was written."""

import json
from dataclasses import dataclass

from remit.core.record import digest
from remit.store.backends import paged
from remit.store.journal import CHAINED, Journal
from remit.store.seal import GENESIS


@dataclass(frozen=True)
class Audit:
    events: int
    problem: str | None = None


def verify(journal: Journal, *, reseal: bool = False) -> Audit:
    """With `reseal`, a journal whose only flaw is its head (one restored from a backup, say) is signed anew."""
    with journal.locked():
        head = journal.seal.head()
    count, link = 0, GENESIS
    for *row, recorded in paged(journal.backend, "events", f"{CHAINED}, hash"):
        count += 1
        if row[0] != count:
            return Audit(count, f"event {count} is missing")
        link = journal.seal.sign(link, *row)
        if link != recorded:
            return Audit(count, f"event {count} (run {row[1]}) was changed, or the journal's key was")
    if problem := _payload_problem(journal):
        return Audit(count, problem)
    if journal.holds(head):
        return Audit(count)
    if reseal:
        with journal.locked():
            journal.seal.reset(*journal.last())
        return Audit(count)
    problem = "the signed head is missing or forged" if head is None else f"its tail was cut off, up to event {head[0]}"
    return Audit(count, f"{problem}. If you restored it yourself, `remit verify --reseal` accepts it as it is")


def _payload_problem(journal: Journal) -> str | None:
    for name, content in paged(journal.backend, "payloads", "hash, content"):
        if digest(content) != name:
            return f"payload {name[:12]} was changed"
    erasures = journal.rows("SELECT body FROM events WHERE type = 'erased'")
    erased = {name for (body,) in erasures for name in json.loads(body)["payloads"]}
    absent = """SELECT id, payload FROM events WHERE payload IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM payloads WHERE payloads.hash = payload) ORDER BY id"""
    lost = [number for number, name in journal.rows(absent) if name not in erased]
    return f"the payload of event {lost[0]} was removed" if lost else None
