"""List all that waits for the owner, and take their answers to cards. Every front end draws what this returns."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Unpack

from remit.api import cards
from remit.api.cards import Card
from remit.api.memory import Memory
from remit.api.run_options import Options
from remit.api.trigger_card import build_trigger_card
from remit.core import events as ev
from remit.core.errors import NotFoundError, UsageError
from remit.core.run import Run
from remit.engine.calls.approvals import Approval
from remit.engine.changes.steering_patches import Proposal
from remit.memory.writer import Note
from remit.runtime.runner import Runner
from remit.store.journal.outbox import Message


@dataclass(frozen=True)
class Questions:
    """Some of what waits for the owner."""

    approvals: list[Approval] = field(default_factory=list)  # calls, and proposed actions
    cards: list[Card] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.approvals) + len(self.cards)


@dataclass(frozen=True)
class CardOutcome:
    """What to tell the owner after they have answered a card."""

    text: str
    choices: dict[str, str] = field(default_factory=dict)  # the answers that the card still takes, as in `Card`
    next_card: Card | None = None  # the question that follows from the answer


class Waiting:
    """What waits for the owner, as `Workspace.waiting`."""

    def __init__(self, runtime: Runner, memory: Memory) -> None:
        self._runtime = runtime
        self._memory = memory

    def all(self) -> Questions:
        """List everything that waits, whichever run made it."""
        patches = [cards.patch_card(self._runtime, proposal) for proposal in self._runtime.patches.pending()]
        claims = [cards.claim_card(self._runtime, note) for note in self._unverified_notes()]
        return Questions(self._open_approvals(), [*patches, *claims])

    def left_by(self, run: Run) -> Questions:
        """List the actions, patches and unverified claims that a run or its children left, and that still wait."""
        tree = list(self._walk(run))
        patches = [
            cards.patch_card(self._runtime, proposal)
            for member in tree
            for proposal in self._patches_of(member)
            if proposal.status == "pending"
        ]
        claims = [cards.claim_card(self._runtime, note) for note in self._notes_of(tree)]
        citations = {f"run {member.id}" for member in tree}
        actions = [action for action in self._open_approvals() if action.title and self._origins(action) & citations]
        return Questions(actions, [*patches, *claims])

    def since(self, time: datetime) -> Questions:
        """List the approvals and patches that have come up since that time."""
        runtime = self._runtime
        approvals = [item for item in self._open_approvals() if runtime.journal.last_event_time(item.run) >= time]
        patches = [cards.patch_card(runtime, item) for item in runtime.patches.pending() if item.time > time]
        return Questions(approvals, patches)

    async def answer(self, key: str, choice: str, **options: Unpack[Options]) -> CardOutcome:
        """Answer the card with this key. `choice` is one of its `choices`, or of those of an earlier outcome."""
        self._runtime.owner_only()
        kind, _, card_id = key.partition(":")
        if kind == cards.PATCH and choice in (cards.ACCEPT, cards.DECLINE, cards.REVERT):
            return self._answer_patch(card_id, choice)
        if kind == cards.CLAIM and choice in (cards.ACCEPT, cards.DECLINE, cards.KEEP_BOTH):
            return await self._answer_claim(card_id, choice, options)
        raise UsageError("There is no such question, or that is no answer to it.")

    def _answer_patch(self, patch_id: str, choice: str) -> CardOutcome:
        patches = self._runtime.patches
        try:
            proposal = patches.get(patch_id)
        except NotFoundError:
            return CardOutcome("There is no such question any more.")
        if proposal.is_replaced:
            return CardOutcome("Nothing was changed, since that has been added to. /waiting shows all of it.")
        if proposal.status != ("accepted" if choice == cards.REVERT else "pending"):
            return CardOutcome(f"That has been answered already: it is {proposal.status}.")
        schedule = build_trigger_card(self._runtime, proposal)
        name = schedule.title if schedule else cards.name_patch(self._runtime, proposal)
        if choice == cards.ACCEPT:
            patches.accept(proposal.id)
            text = f"Accepted. {schedule.outcome}" if schedule else f"Accepted: {name}."
            return CardOutcome(text, {cards.REVERT: "Revert"})
        if choice == cards.REVERT:
            patches.revert(proposal.id)
            return CardOutcome(f"Reverted: {name}.")
        patches.reject(proposal.id)
        return CardOutcome(f"Turned down: {name}.")

    async def _answer_claim(self, card_id: str, choice: str, options: Options) -> CardOutcome:
        for note in self._unverified_notes():
            card = cards.claim_card(self._runtime, note)
            if card.id != card_id:
                continue
            if choice == cards.DECLINE:
                self._memory.retract(str(note.path))
                text = f"Marked as wrong: {note.card.gist}"
                trust = card.trust
            else:
                confirmed = await self._memory.confirm(str(note.path), both=choice == cards.KEEP_BOTH, **options)
                text = f"Confirmed: {note.card.gist}"
                trust = self._runtime.labels.of(confirmed.path).trust
            told = Message(text=text, about="the owner's answer to an unverified claim", trust=trust)
            self._runtime.messages.keep_for_next_turn("", card.key, told, self._runtime.clock())
            return CardOutcome(text)
        return CardOutcome("Nothing was changed: that has been answered or edited since. /waiting shows what is left.")

    def _open_approvals(self) -> list[Approval]:
        now = self._runtime.clock()
        return [approval for approval in self._runtime.records.approvals() if approval.expires > now]

    def _origins(self, action: Approval) -> set[str]:
        """Return the citations of the run that proposed an action."""
        inputs = self._runtime.records.get(action.run).contract.inputs
        return {citation for part in inputs for citation in part.cites}

    def _walk(self, run: Run) -> Iterator[Run]:
        yield run
        for child in filter(None, map(self._runtime.records.find, run.children)):
            yield from self._walk(child)

    def _patches_of(self, run: Run) -> Iterator[Proposal]:
        for patch_id in run.patches:
            with suppress(NotFoundError):  # it was forgotten
                yield self._runtime.patches.get(patch_id)

    def _notes_of(self, runs: list[Run]) -> list[Note]:
        """List the notes that these runs wrote, and that are still unverified."""
        payloads = (event.payload for run in runs for event in self._runtime.journal.events(run.id))
        names = [payload.note for payload in payloads if isinstance(payload, ev.Remembered) and payload.note]
        notes = map(self._runtime.memory_writer.note, dict.fromkeys(names))
        return [note for note in notes if note and note.card.state == "unverified"]

    def _unverified_notes(self) -> list[Note]:
        notes = (self._runtime.memory_writer.note(info.name) for info in self._memory.overview().waiting)
        return [note for note in notes if note]
