"""Index past conversations from the journal: what the owner said, and what the agent answered."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import tzinfo

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.run import Run
from remit.core.view import estimate_tokens
from remit.search import chunking
from remit.search.index import Index
from remit.search.items import Item
from remit.store.journal.journal import Journal

SOURCE_NAME = "conversations"
OWNER = "the owner"
AGENT = "Remit"
BATCH = 500  # runs
MAX_PARTS = 20  # of one long message
_FROM_TURNS_OF_RUN = "FROM items WHERE kind NOT IN ('note', 'file') AND kind = 'turn' AND name = ?"


def index_new_turns(index: Index, journal: Journal, zone: tzinfo | None, deadline: float) -> bool:
    """Index the runs that have stopped since last time. Return False if the deadline came first.

    After a rebuild there may be years to go through, and a request must not wait for that.
    """
    while stops := journal.events_of_types_after(index.get_mark("turns") or 0, "stopped", most=BATCH):
        last_position = stops[-1][0]
        runs = list(_load_conversation_runs(journal, dict.fromkeys(event.run for _, event in stops)))
        with index.database:
            if (index.get_mark("turns") or 0) >= last_position:  # another process was first
                continue
            for run in runs:
                _index_run(index, run, zone)
            index.set_mark("turns", last_position)
        if len(stops) == BATCH and time.monotonic() > deadline:
            return False
    return True


def _load_conversation_runs(journal: Journal, run_ids: Iterable[str]) -> Iterator[Run]:
    for run_id in run_ids:
        with suppress(RemitError):  # a damaged record must not hold up later runs; `remit verify` reports it
            started = journal.started(run_id)
            if started and not (started.parent or started.contract.upkeep or started.contract.chore):
                yield Run.fold(journal.events(run_id))


def _index_run(index: Index, run: Run, zone: tzinfo | None) -> None:
    indexed_lines = {line for (line,) in index.rows(f"SELECT line {_FROM_TURNS_OF_RUN}", run.id)}
    previous = index.rows(f"SELECT path {_FROM_TURNS_OF_RUN}", run.previous)
    thread = previous[0][0] if previous else run.id
    items = [item for item in _build_items(run, thread, zone) if item.line not in indexed_lines]
    if items:
        index.append_items(SOURCE_NAME, thread, items)


def _build_items(run: Run, thread: str, zone: tzinfo | None) -> Iterator[Item]:
    """Yield a run's items. `line` is 1 for the request and 2 for the answer. `path` is the conversation's first run."""
    day = str(run.started.astimezone(zone).date())
    request = (run.contract.intent, OWNER, run.contract.trust)
    answer = (run.answer or "", AGENT, run.trust)
    for line, (text, author, trust) in enumerate((request, answer), 1):
        for part in _split_message(text):
            yield Item(
                "turn",
                name=run.id,
                path=thread,
                summary="",
                body=part,
                line=line,
                tokens=estimate_tokens(part),
                day=day,
                speaker=chunking.parse_speaker(part)[0] or author,
                trust=int(trust),
            )


def _split_message(text: str) -> list[str]:
    if not text.strip() or text == ev.ERASED:
        return []
    if len(text) <= chunking.MAX_PARAGRAPH_CHARS:
        return [text]
    return [paragraph.text for paragraph in chunking.split(text, markdown=False)[:MAX_PARTS]]
