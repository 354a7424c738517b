"""`/forget` where the owner answers with buttons: choose among the matches, see what would go, and confirm it."""

from dataclasses import dataclass

from remit.api import cards
from remit.api.cards import Card, Section
from remit.api.clients.offload_slow_work import BackgroundWorkspace
from remit.api.waiting import CardOutcome
from remit.api.workspace import Workspace
from remit.core.errors import UsageError
from remit.core.formatting import one_line
from remit.core.trust import Trust
from remit.engine.recorder import new_id
from remit.memory.forget import Erasure
from remit.memory.subjects import AmbiguousError

MOST_MATCHES = 6  # as many as fit in a row of buttons
_GONE = "Nothing was changed, since that question is no longer open. Send /forget again."


@dataclass(frozen=True)
class _Question:
    """The open card of one channel, and what its answer applies to."""

    card: Card
    words: str
    only: tuple[str, ...] = ()  # the match that the owner chose
    matches: tuple[str, ...] = ()  # those that they are choosing among
    erasure: Erasure | None = None  # as it was shown


class ForgetDialogue:
    """Holds one open question for each channel. It is kept in memory only, since it quotes what is to be erased."""

    def __init__(self, workspace: Workspace) -> None:
        self._background = BackgroundWorkspace(workspace)
        self._open: dict[str, _Question] = {}

    def open_cards(self, channel: str) -> list[Card]:
        return [self._open[channel].card] if channel in self._open else []

    async def ask(self, channel: str, words: str, only: tuple[str, ...] = ()) -> CardOutcome:
        """Plan the erasure, and return the card that asks about it."""
        self._open.pop(channel, None)
        if not words.strip():
            raise UsageError("Say what to forget: /forget WORDS.")
        try:
            erasure = await self._background.call(lambda workspace: workspace.memory.erasure(words, only=only))
        except AmbiguousError as ambiguous:
            question = _ask_which(words, ambiguous)
        else:
            if not erasure.going:
                return CardOutcome("Nothing that Remit keeps holds that.")
            question = _Question(cards.erasure_card(erasure, new_id()), words, only, erasure=erasure)
        self._open[channel] = question
        return CardOutcome("", next_card=question.card)

    async def answer(self, channel: str, key: str, choice: str) -> CardOutcome:
        question = self._open.get(channel)
        if not question or question.card.key != key or choice not in question.card.choices:
            return CardOutcome(_GONE)
        del self._open[channel]
        if choice == cards.DECLINE:
            return CardOutcome("Nothing was changed.")
        shown = question.erasure
        if not shown:
            matches = question.matches if choice == "all" else (question.matches[int(choice) - 1],)
            return await self.ask(channel, question.words, matches)
        if await self._background.call(lambda workspace: _erase_if_unchanged(workspace, question, shown)):
            return CardOutcome("Forgotten.")
        again = await self.ask(channel, question.words, question.only)
        text = f"Nothing was changed, since what would be erased is no longer what you saw. {again.text}"
        return CardOutcome(text.strip(), next_card=again.next_card)


def _erase_if_unchanged(workspace: Workspace, question: _Question, shown: Erasure) -> bool:
    """Plan again, and erase if the same would go. Messages on their way, such as the question itself, go too."""
    try:
        erasure = workspace.memory.erasure(question.words, only=question.only)
    except AmbiguousError:
        return False
    if (erasure.deleted, erasure.redacted, erasure.payloads) != (shown.deleted, shown.redacted, shown.payloads):
        return False
    workspace.memory.forget(erasure)
    return True


def _ask_which(words: str, ambiguous: AmbiguousError) -> _Question:
    matches = ambiguous.candidates[:MOST_MATCHES]
    lines = [f"{number}. {match.what}: {one_line(match.text, 200)}" for number, match in enumerate(matches, 1)]
    choices = {str(number): str(number) for number in range(1, len(matches) + 1)}
    if len(ambiguous.candidates) > len(matches):
        lines.append(f"And {len(ambiguous.candidates) - len(matches)} more. To find those, give more words.")
    elif len(matches) > 1:
        choices["all"] = "All"
    choices[cards.DECLINE] = "None"
    sections = [Section("", "\n".join(lines))]
    title = "Which do you mean? You see what would be erased first."
    card = Card(cards.ERASURE, new_id(), title, choices, Trust.UNTRUSTED, sections=sections)
    return _Question(card, words, matches=tuple(match.name for match in matches))
