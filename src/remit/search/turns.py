"""Past conversations, as items: what the owner said and what they were answered. The journal is the truth."""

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

SHELF = "conversations"
OWNER, AGENT = "the owner", "Remit"
BATCH = 500  # runs
MOST_PARTS = 20  # of one long message


def catch_up(index: Index, journal: Journal, zone: tzinfo | None, deadline: float) -> bool:
    """Whether it got to the end. After a rebuild there may be years to go through, and a request must not wait."""
    while news := journal.facts_after(index.mark("turns") or 0, "stopped", most=BATCH):
        runs = list(_conversations(journal, dict.fromkeys(event.run for _, event in news)))
        with index.database:
            if (index.mark("turns") or 0) >= news[-1][0]:  # another process was first
                continue
            for run in runs:
                have = {line for (line,) in index.rows(f"SELECT line {_OF_RUN}", run.id)}
                thread = index.rows(f"SELECT path {_OF_RUN}", run.previous)
                key = thread[0][0] if thread else run.id
                if items := [item for item in _items(run, key, zone) if item.line not in have]:
                    index.extend(SHELF, key, items)
            index.set_mark("turns", news[-1][0])
        if len(news) == BATCH and time.monotonic() > deadline:
            return False
    return True


_OF_RUN = "FROM items WHERE kind NOT IN ('note', 'file') AND kind = 'turn' AND name = ?"


def _conversations(journal: Journal, names: Iterable[str]) -> Iterator[Run]:
    for name in names:
        with suppress(RemitError):  # a damaged record must not hold up later runs; `remit verify` tells of it
            started = journal.started(name)
            if started and not (started.parent or started.contract.upkeep or started.contract.chore):
                yield Run.fold(journal.events(name))


def _items(run: Run, thread: str, zone: tzinfo | None) -> Iterator[Item]:
    """`line` is 1 for the request and 2 for the answer, and `path` is the conversation's first run."""
    day = str(run.started.astimezone(zone).date())
    sides = (run.contract.intent, OWNER, run.contract.trust), (run.answer or "", AGENT, run.trust)
    for line, (text, who, trust) in enumerate(sides, 1):
        parts = (
            [text] if len(text) <= chunking.LONGEST else [each.text for each in chunking.split(text, markdown=False)]
        )
        for part in parts[:MOST_PARTS] if text.strip() and text != ev.ERASED else ():
            speaker = chunking.speaker_of(part)[0] or who
            yield Item(
                "turn",
                run.id,
                thread,
                "",
                part,
                line,
                estimate_tokens(part),
                day=day,
                speaker=speaker,
                trust=int(trust),
            )
