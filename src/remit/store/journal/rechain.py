"""Turn the events that are left in a damaged journal into a whole chain again."""

import json
from dataclasses import dataclass

from remit.core.base import digest
from remit.core.events import PAYLOADS
from remit.store.journal.backends import Backend, paged
from remit.store.journal.journal import CHAINED, OWNER
from remit.store.journal.signing import GENESIS, JournalSigner


@dataclass
class Chain:
    """The chain that `rechain` has built."""

    length: int = 0
    link: str = GENESIS
    dropped: int = 0  # events that were missing, changed, or of no use without those
    is_unchecked: bool = False  # the key that signed them is gone


def rechain(backend: Backend, seal: JournalSigner) -> Chain:
    """Drop the events that were changed, and number and sign the rest anew. Call it in a transaction.

    A run keeps its events up to the first that is lost.
    """
    chain = Chain(is_unchecked=not _has_signed_journal(backend, seal))
    lengths: dict[str, int] = {}
    last_number, last_link = 0, GENESIS
    for *row, recorded in paged(backend, "events", f"{CHAINED}, hash"):
        number, run, sequence, _, kind, _, _, body, _ = row
        can_be_checked = number == last_number + 1 and not chain.is_unchecked
        was_changed = can_be_checked and seal.sign(last_link, *row) != recorded
        follows_on = run == OWNER or (sequence == lengths.get(run, 0) and _has_earlier_runs(kind, body, lengths))
        last_number, last_link = number, recorded
        if was_changed or not _is_readable(kind, body) or not follows_on:
            list(backend.rows("DELETE FROM events WHERE id = ?", number))
            continue
        lengths[run] = sequence + 1
        chain.length += 1
        chain.link = seal.sign(chain.link, chain.length, *row[1:])
        if (chain.length, chain.link) != (number, recorded):
            list(backend.rows("UPDATE events SET id = ?, hash = ? WHERE id = ?", chain.length, chain.link, number))
    chain.dropped = last_number - chain.length
    _drop_changed_payloads(backend)
    if chain.dropped:  # forgetting could not find the payloads that no event names
        used = "SELECT payload FROM events WHERE payload IS NOT NULL"
        list(backend.rows(f"DELETE FROM payloads WHERE hash NOT IN ({used})"))
    return chain


def _drop_changed_payloads(backend: Backend) -> None:
    for payload_hash, content in paged(backend, "payloads", "hash, content"):
        if digest(content) != payload_hash:
            list(backend.rows("DELETE FROM payloads WHERE hash = ?", payload_hash))


def _has_signed_journal(backend: Backend, seal: JournalSigner) -> bool:
    """Whether the key has signed a head or any event."""
    if seal.head() or seal.spare_head():
        return True
    link = GENESIS
    for *row, recorded in paged(backend, "events", f"{CHAINED}, hash"):
        if seal.sign(link, *row) == recorded:
            return True
        link = recorded
    return link == GENESIS


def _is_readable(kind: str, body: str) -> bool:
    try:
        PAYLOADS[kind].model_validate_json(body)
    except (KeyError, ValueError):
        return False
    return True


def _has_earlier_runs(kind: str, body: str, lengths: dict[str, int]) -> bool:
    """Whether the previous turn, the parent and the forked run that this start names are all there."""
    if kind != "started" or not _is_readable(kind, body):
        return True
    started = json.loads(body)
    forked_from, _ = started.get("forked") or (None, 0)
    return all(run in lengths for run in (started.get("previous"), started.get("parent"), forked_from) if run)
