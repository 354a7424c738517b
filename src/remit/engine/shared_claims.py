"""The append-only record of claims that a conversation's runs share."""

from remit.core import events as ev
from remit.core.events import Event
from remit.core.trust import Trust
from remit.core.view import estimate_tokens
from remit.engine.run_context import RunContext
from remit.store.journal.journal import Journal

TOKENS = 400


def entries(journal: Journal, thread: str) -> list[tuple[int, Event, ev.Remembered]]:
    """Oldest first, each with its place in the journal."""
    found = reversed(journal.numbered("remembered", "thread", thread, 1000))
    return [
        (number, event, entry)
        for number, event in found
        if isinstance(entry := event.payload, ev.Remembered) and entry.claim != ev.ERASED
    ]


def summarise(context: RunContext) -> tuple[str, Trust]:
    """The latest entry for each key, as many as fit. Those below MEDIUM are only counted."""
    if any(each.agent.team and each.agent.team.facade for each in context.chain):  # it would be a way round the filter
        return "", Trust.HIGH
    noted = [
        entry
        for _, _, entry in entries(context.recorder.journal, context.thread)
        if not entry.note and entry.outcome != "outdated"
    ]
    trusted, allowance = (
        list({each.key or each.id: each for each in noted if each.level >= Trust.MEDIUM}.values()),
        TOKENS,
    )
    lines: list[str] = []
    for entry in reversed(trusted):
        line = f"- {f'{entry.key}: ' if entry.key else ''}{entry.claim}" + " (unverified)" * (
            entry.outcome in ("unverified", "disputed")
        )
        if (allowance := allowance - estimate_tokens(line)) >= 0:
            lines.insert(0, line)
    lines += (
        [f"[{withheld} more from less trusted runs]"]
        if (withheld := sum(each.level < Trust.MEDIUM for each in noted))
        else []
    )
    return "\n".join(lines), min([Trust.HIGH, *(entry.level for entry in trusted)])
