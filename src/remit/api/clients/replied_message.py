"""Find the message that the owner replied to in a chat, so that it comes with the reply at its own trust.

A chat hands back only the text as it was displayed. That text is just the key of a search: the model gets Remit's own
copy, so a stranger's message that imitates one gains nothing.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from remit.core.formatting import visible
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.deliveries import describe_delivery
from remit.runtime.runner import Runner
from remit.store.journal.outbox import COPIES_KEPT, Message

SEARCHED_RUNS = 200
SHORTEST_PART = 40  # letters and digits by which one part of a split message is known


def find_replied_message(runtime: Runner, shown: str, questions: Iterable[Message]) -> PromptPart | None:
    """Return the message that was displayed as `shown`, if Remit or the owner wrote it. `questions` are those open."""
    wanted = _letters_of(shown)
    if not wanted:
        return None
    for source, text, trust in _list_messages(runtime, questions):
        letters = _letters_of(text)
        if wanted == letters or (len(wanted) >= SHORTEST_PART and wanted in letters):
            name = f"the message that this answers: {source}"
            trust = min(trust, Trust.HIGH)
            return PromptPart(layer="working", name=name, text=text, why="the owner replied to it", trust=trust)
    return None


def holds_words(text: str, shown: str) -> bool:
    """Whether what a chat displayed as `shown` is a stretch of this text."""
    return _letters_of(shown) in _letters_of(text)


def _list_messages(runtime: Runner, questions: Iterable[Message]) -> Iterator[tuple[str, str, Trust]]:
    """Yield the source, text and trust of what the chat may show, newest first within each kind."""
    for copy in reversed(runtime.messages.kept(runtime.clock() - COPIES_KEPT)):
        yield describe_delivery(copy), copy.message.text, copy.message.trust
    for question in questions:
        yield "a question that waits for the owner's button", question.text, question.trust
    for run in islice(runtime.records.newest_first(), SEARCHED_RUNS):
        contract = run.contract
        if run.answer and contract.trigger:
            yield f"the result of the trigger {contract.trigger}, run {run.id}", run.answer, run.trust
        elif run.answer and contract.kind in (None, "action"):
            yield f"your answer in run {run.id}", run.answer, run.trust
        if contract.kind is None:
            yield f"the owner's message in run {run.id}", contract.intent, contract.trust


def _letters_of(text: str) -> str:
    """Reduce a text to what is the same before and after a chat has displayed its Markdown."""
    without_markup = re.sub(r"(?m)^```.*$|&lt;", "", visible(text))
    return "".join(filter(str.isalnum, without_markup))
