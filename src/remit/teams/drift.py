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
GROWTH = 1.15


def is_widening(request: str, rounds: Sequence[str]) -> bool:
    """Whether each of the last two rounds was longer than the one before, and brought much that was new."""
    terms = [words_of(text) for text in rounds]

    def widened(at: int) -> bool:
        new = terms[at].difference(words_of(request), *terms[:at])
        return len(rounds[at]) > GROWTH * len(rounds[at - 1]) and len(new) > NEW_SHARE * len(terms[at])

    return len(rounds) > 2 and widened(len(rounds) - 1) and widened(len(rounds) - 2)


async def halt_if_drifting(crew: TeamRun, rounds: Sequence[PromptPart]) -> None:
    """Counting words nominates, and the verifier decides, since good work grows too."""
    if crew.context.services.breakers.watches_drift and is_widening(crew.request, [each.text for each in rounds]):
        relevant = Check(kind="verifier", value=crew.say("relevant"))
        if failure := await first_failure(crew.context, "relevance", [relevant], rounds[-1].text, len(rounds)):
            reason = f"It kept widening its subject: {failure.detail}"
            raise Stop(halted(Halt("relevance", reason)), min(each.trust for each in rounds))
