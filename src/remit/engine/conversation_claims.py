"""Read the append-only record of claims that a conversation's runs share."""

from remit.core import events as ev
from remit.core.events import Event
from remit.core.trust import Trust
from remit.core.view import estimate_tokens
from remit.engine.run_context import RunContext
from remit.store.journal.journal import Journal

MAX_TOKENS = 400  # of the summary


def load_claims(journal: Journal, thread: str) -> list[tuple[int, Event, ev.Remembered]]:
    """Return the conversation's claims, oldest first, each with its place in the journal and its event."""
    claims = []
    for number, event in reversed(journal.numbered("remembered", "thread", thread, 1000)):
        if isinstance(event.payload, ev.Remembered) and event.payload.claim != ev.ERASED:
            claims.append((number, event, event.payload))
    return claims


def summarise(context: RunContext) -> tuple[str, Trust]:
    """List the latest claim for each key, as many as fit, and return the list with its trust.

    Claims below MEDIUM are only counted.
    """
    is_behind_facade = any(above.agent.team and above.agent.team.facade for above in context.chain)
    if is_behind_facade:  # the record would be a way round the filter
        return "", Trust.HIGH
    claims = [
        claim
        for _, _, claim in load_claims(context.recorder.journal, context.thread)
        if not claim.note and claim.outcome != "outdated"
    ]
    trusted = {claim.key or claim.id: claim for claim in claims if claim.level >= Trust.MEDIUM}
    lines: list[str] = []
    tokens = 0
    for claim in reversed(trusted.values()):
        line = _format_claim(claim)
        tokens += estimate_tokens(line)
        if tokens > MAX_TOKENS:
            break
        lines.insert(0, line)
    withheld = sum(claim.level < Trust.MEDIUM for claim in claims)
    if withheld:
        lines.append(f"[{withheld} more from less trusted runs]")
    return "\n".join(lines), min([Trust.HIGH, *(claim.level for claim in trusted.values())])


def _format_claim(claim: ev.Remembered) -> str:
    line = f"- {claim.key}: {claim.claim}" if claim.key else f"- {claim.claim}"
    if claim.outcome in ("unverified", "disputed"):
        line += " (unverified)"
    return line
