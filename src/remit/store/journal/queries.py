"""Queries on the journal that one feature each needs: patches, proposed actions, the run index and forgetting."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from remit.store.journal.journal import Journal, format_time
from remit.store.journal.outbox import Message
from remit.store.journal.signing import Head


def pending_patch_ids(journal: Journal) -> list[str]:
    """Return the ids of the patches that wait for the owner's verdict, oldest first."""
    query = """SELECT json_extract(body, '$.id') FROM events AS made INDEXED BY for_the_owner
               WHERE type = 'proposed' AND json_extract(body, '$.automatic') = 0 AND NOT EXISTS (
                   SELECT 1 FROM events INDEXED BY verdicts WHERE type = 'settled'
                   AND json_extract(body, '$.id') = json_extract(made.body, '$.id')
               ) ORDER BY id"""
    return [patch_id for (patch_id,) in journal.rows(query)]


def action_runs(journal: Journal, since: datetime) -> list[str]:
    """Return the runs of proposed actions that are waiting, or have had an event since that time. Oldest first."""
    query = """SELECT run FROM events AS start WHERE type = 'started' AND json_extract(body, '$.kind') = 'action' AND
               (SELECT time >= ? OR json_extract(body, '$.status') = 'waiting' FROM events
                WHERE run = start.run ORDER BY sequence DESC LIMIT 1) ORDER BY id"""
    return [run for (run,) in journal.rows(query, format_time(since))]


def open_messages_summary(journal: Journal) -> list[tuple[int, int | None]]:
    """Return one row, with the number of open messages and the newest one's id."""
    return list(journal.rows("SELECT count(*), max(id) FROM messages WHERE body IS NOT NULL"))


# For the run index.


def last_erasure(journal: Journal) -> int | None:
    """Return the id of the latest `Erased` event, if there is one."""
    [(last_id,)] = journal.rows("SELECT max(id) FROM events WHERE type = 'erased'")
    return None if last_id is None else int(last_id)


def first_head_from(journal: Journal, event_id: int) -> Head:
    """Return the id and hash of the first event that has this id or a later one."""
    head: Head = next(journal.rows("SELECT id, hash FROM events WHERE id >= ? ORDER BY id LIMIT 1", event_id))
    return head


def events_to_index(journal: Journal, after: int, upto: int) -> list[Any]:
    """Return the events between two ids that change a run's summary: id, run, time, type, trust, body and text.

    The text of a start is a JSON array of the request, agent and trigger. That of a stop is the run's last answer.
    """
    query = """
        SELECT id, run, time, type, trust, body, CASE type
            WHEN 'started' THEN (SELECT json_array(json_extract(content, '$.contract.intent'),
                json_extract(content, '$.contract.agent'), json_extract(content, '$.contract.trigger'))
                FROM payloads WHERE hash = payload)
            WHEN 'stopped' THEN (SELECT (SELECT json_extract(content, '$.text') FROM payloads WHERE hash = said.payload)
                FROM events AS said WHERE said.run = events.run AND said.sequence < events.sequence
                AND +said.type IN ('replied', 'concluded') ORDER BY said.sequence DESC LIMIT 1)
        END FROM events WHERE id > ? AND id <= ?
        AND +type IN ('started', 'driven', 'replied', 'finished', 'stopped', 'checkpoint') ORDER BY id"""
    return list(journal.rows(query, after, upto))


# For forgetting.


def events_with_payloads(journal: Journal, after: int) -> list[Any]:
    """Return the next page of events that have a private part: id, run, type, body, payload hash and content.

    The content is None if it has been erased.
    """
    query = """SELECT id, run, type, body, payload, content FROM events LEFT JOIN payloads ON payloads.hash = payload
               WHERE id > ? AND payload IS NOT NULL ORDER BY id LIMIT 200"""
    return list(journal.rows(query, after))


def queued_texts(journal: Journal) -> Iterator[tuple[str, int, str]]:
    """Yield the table, id and text of each undelivered message, and of each report from a trigger."""
    for row_id, body in list(journal.rows("SELECT id, body FROM messages WHERE body != ''")):
        yield "messages", row_id, Message.model_validate_json(body).text
    for row_id, detail in list(journal.rows("SELECT id, detail FROM firings WHERE detail != ''")):
        yield "firings", row_id, detail


def erase_queued_text(journal: Journal, table: str, row_id: int) -> None:
    """Erase a text that `queued_texts` listed."""
    if table == "messages":
        journal.change("UPDATE messages SET body = NULL WHERE id = ?", row_id)
    else:
        journal.change("UPDATE firings SET detail = '' WHERE id = ?", row_id)
