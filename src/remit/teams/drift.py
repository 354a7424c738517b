"""Halt a loop that keeps widening its subject. Similarity cannot see that: each round differs from the last."""

from collections.abc import Sequence

from remit.core.checks import Check
from remit.core.view import PromptPart
from remit.engine.contracts.checks import first_failure
from remit.engine.stop import Stop, halted
from remit.guard.breakers import Halt
from remit.search.tokenizer import words_of
from remit.teams.team_run import TeamRun

NEW_SHARE = 0.2  # of a round's words that no earlier round had, nor the request
GROWTH = 1.15  # of a round's length over the one before


def is_widening(request: str, rounds: Sequence[str]) -> bool:
    """Return whether each of the last two rounds was longer than the one before, and brought much that was new."""
    words = [words_of(text) for text in rounds]

    def has_widened(index: int) -> bool:
        new_words = words[index].difference(words_of(request), *words[:index])
        has_grown = len(rounds[index]) > GROWTH * len(rounds[index - 1])
        return has_grown and len(new_words) > NEW_SHARE * len(words[index])

    return len(rounds) > 2 and has_widened(len(rounds) - 1) and has_widened(len(rounds) - 2)


async def halt_if_drifting(team_run: TeamRun, rounds: Sequence[PromptPart]) -> None:
    """Raise Stop if the work drifts. Counting words raises the doubt, and the verifier decides: good work grows too."""
    context = team_run.context
    if not context.services.breakers.watches_drift:
        return
    if not is_widening(team_run.request, [result.text for result in rounds]):
        return
    check = Check(kind="verifier", value=team_run.prompt("relevant"))
    failure = await first_failure(context, "relevance", [check], rounds[-1].text, len(rounds))
    if failure:
        reason = f"It kept widening its subject: {failure.detail}"
        raise Stop(halted(Halt("relevance", reason)), min(result.trust for result in rounds))
