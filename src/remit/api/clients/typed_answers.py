"""Recognise a "yes" that is typed at a question. It approves nothing, and must not withdraw the question either."""

import unicodedata
from collections.abc import Sequence
from functools import cache

from remit.api.cards import Card
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.core.events import Status
from remit.core.run import Run
from remit.store.fs.layout import DEFAULTS

LONGEST_WORD_BYTES = 12
STILL_WAITS = "Typed words approve nothing, so this still waits. If you meant something else, say what."


def questions_meant_by(workspace: Workspace, text: str, last: Run | None, just_asked: Sequence[Card] = ()) -> Questions:
    """Return the open questions that the text is only a yes or no to. If there are none, it is a request.

    Those are the last turn's own, and those that came after it. An older one was passed over, so a "yes" is more
    likely to answer the model. No list has every language, so at a call that a new turn would withdraw, any single
    short word counts.
    """
    words = _split_words(text)
    is_listed = bool(words) and set(words) <= _short_answers()
    is_one_word = len(words) == 1 and len(text.encode(errors="replace")) <= LONGEST_WORD_BYTES
    if text.startswith(("/", "!")) or "?" in text or not (is_listed or is_one_word):
        return Questions()
    if last and last.status is Status.WAITING:
        own = [approval for approval in workspace.approvals() if approval.run == last.id]
        if own:
            return Questions(own)
    if not is_listed:
        return Questions()
    if just_asked:
        return Questions(cards=list(just_asked))
    if not last:
        return workspace.waiting.all()
    return workspace.waiting.left_by(last) or workspace.waiting.since(last.updated)


def _split_words(text: str) -> list[str]:
    """Split at spaces and punctuation, and drop what only varies an emoji."""
    kept = (
        " " if unicodedata.category(character).startswith(("P", "Sk")) or character == "\ufe0f" else character
        for character in text.casefold()
    )
    return "".join(kept).split()


@cache
def _short_answers() -> frozenset[str]:
    lines = (DEFAULTS / "short-answers.txt").read_text("utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.split())
