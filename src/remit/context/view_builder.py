"""The one place where events become model input. It is pure, so replay rebuilds every view exactly.

Between compactions a view only grows at its end, which keeps the provider's prompt cache warm.
"""

from dataclasses import replace

from remit.context import per_step
from remit.context.entries import HistoryEntry, group_by_step
from remit.core import events as ev
from remit.core.conversation import handle_of
from remit.core.events import Event
from remit.core.trust import Trust
from remit.core.view import Call, Message, PromptPart, View


class ViewBuilder:
    def __init__(self) -> None:
        self.frame: ev.SystemPromptSet | None = None
        self.entries: list[HistoryEntry] = []
        self.archive: list[HistoryEntry] = []  # every entry as it first was
        self.scale = 1.0  # the provider's count of tokens over our estimate
        self._request: Event | None = None  # started, and not yet briefed
        self._calls: dict[str, Call] = {}
        self._results: dict[str, HistoryEntry] = {}
        self._declined: ev.Declined | None = None  # since the last reply
        self._view: View | None = None  # until the next event

    @property
    def shown(self) -> list[HistoryEntry]:
        return per_step.select(self.entries) if self.frame and self.frame.per_step else self.entries

    def view(self) -> View:
        if not self._view:
            frame = self.frame or ev.SystemPromptSet()
            system = "\n\n".join(piece.text for piece in frame.pieces)
            self._view = View(system, frame.tools, tuple([entry.message for entry in self.shown]))
        return self._view

    @property
    def hidden(self) -> list[HistoryEntry]:
        """What the model could once see, and now cannot."""
        shown = {id(entry) for entry in self.shown}
        return [entry for entry in self.archive if id(entry) not in shown]

    @property
    def trust(self) -> Trust:
        return min((entry.trust for entry in (*self.entries, *self._results.values())), default=Trust.VERIFIED)

    @property
    def pieces(self) -> list[PromptPart]:
        """What the runtime supplied that is sure to be in the next view."""
        frame = self.frame or ev.SystemPromptSet()
        return [*frame.pieces, *(piece for entry in self.entries if not frame.per_step for piece in entry.pieces)]

    def apply(self, event: Event) -> None:
        self._view = None
        match payload := event.payload:
            case ev.Started():
                self._ask(())
                self._leave_out_declined()
                self._request = event
            case ev.Declined():
                self._declined = payload
            case ev.SystemPromptSet():
                self.frame = payload
            case ev.ContextAdded():
                self._ask(payload.pieces)
            case ev.Concluded():
                self._ask(())
                self._add(HistoryEntry(Message("assistant", payload.text), event.trust, event.run))
            case ev.ReminderAdded():
                self._add(HistoryEntry(Message("user", payload.text), event.trust, event.run))
            case ev.Replied():
                self._reply(payload, event)
            case ev.Finished() if call := self._calls.get(payload.call):
                self._results[call.id] = _result(call, payload, event)
                if len(self._results) == len(self._calls):  # in the order of the calls, not of their ending
                    self._add(*(self._results.pop(each) for each in self._calls))
            case ev.Compacted():
                self._compact(payload, event)
            case ev.Cleaned():
                self._ask(())
                bare: dict[int, HistoryEntry] = {}
                self.entries, self.archive = _cleaned(self.entries, bare), _cleaned(self.archive, bare)

    def _add(self, *entries: HistoryEntry) -> None:
        self.entries += entries
        self.archive += entries

    def _ask(self, pieces: tuple[PromptPart, ...]) -> None:
        """The owner's words come last, where a small model attends to them best."""
        if event := self._request:
            assert isinstance(event.payload, ev.Started)
            intent, said = event.payload.contract.intent, event.payload.contract.trust
            trust = min([event.trust, *(piece.trust for piece in pieces)])
            self._add(HistoryEntry(_message(pieces, intent), trust, event.run, pieces, intent, request_trust=said))
        self._request = None

    def _leave_out_declined(self) -> None:
        """Take out what came after the model's last reply. A provider would decline every request that held it."""
        declined, self._declined = self._declined, None
        if not declined:
            return
        at = len(self.entries) - 1
        while at >= 0 and (entry := self.entries[at]).message.role != "assistant":
            if entry.message.answers:
                message = Message("tool", declined.note, answers=entry.message.answers)
                self.entries[at] = replace(entry, message=message, pieces=(), handle=None)
            elif entry.request:
                del self.entries[at]
            at -= 1

    def _reply(self, reply: ev.Replied, event: Event) -> None:
        self._declined = None
        if reply.estimate and reply.usage.input_tokens:
            self.scale = min(3.0, max(0.8, reply.usage.input_tokens / reply.estimate))
        if reply.text.strip() or reply.calls:  # providers reject an empty message
            message = Message("assistant", reply.text, calls=reply.calls, native=reply.native, author=reply.model)
            self._add(HistoryEntry(message, event.trust, event.run))
            self._calls = {call.id: call for call in reply.calls}

    def _compact(self, compacted: ev.Compacted, event: Event) -> None:
        def cleared(entry: HistoryEntry) -> HistoryEntry:
            if not (call := entry.message.answers) or call.id not in compacted.cleared:
                return entry
            note = compacted.note.replace("{{handle}}", entry.handle or "")
            return replace(entry, message=Message("tool", note, answers=call), handle=None)

        dropped, kept = self.entries[: compacted.dropped], self.entries[compacted.dropped :]
        self.entries = list(map(cleared, kept))
        if dropped:
            message = _message(compacted.pieces) if compacted.pieces else Message("user", ev.ERASED)
            self.entries.insert(
                0, HistoryEntry(message, min(each.trust for each in dropped), event.run, compacted.pieces)
            )


def _cleaned(entries: list[HistoryEntry], bare: dict[int, HistoryEntry]) -> list[HistoryEntry]:
    """A step goes whole. The owner's own words stay, with whatever came with them that is trusted."""
    kept = []
    for step in group_by_step(entries):
        first = step[0]
        pieces = tuple(piece for piece in first.pieces if piece.trust >= Trust.MEDIUM)
        if all(entry.trust >= Trust.MEDIUM for entry in step):
            kept += step
        elif first.message.role == "user" and (
            (words := first.request_trust >= Trust.MEDIUM and first.request) or pieces
        ):
            trust = min([first.request_trust if words else Trust.VERIFIED, *(piece.trust for piece in pieces)])
            entry = HistoryEntry(_message(pieces, *[words] if words else []), trust, first.run, pieces, words or None)
            kept.append(bare.setdefault(id(first), entry))
    return kept


def _message(pieces: tuple[PromptPart, ...], *words: str) -> Message:
    text = "\n\n".join([*(piece.text for piece in pieces), *words])
    return Message("user", text, tuple(image for piece in pieces for image in piece.images))


def _result(call: Call, result: ev.Finished, event: Event) -> HistoryEntry:
    pieces = []
    if result.item and result.item[0] == "skill" and result.outcome == "ok":
        why = "the model loaded it"
        pieces.append(PromptPart(layer="skills", name=result.item[1], text=result.text, why=why, trust=event.trust))
    message = Message("tool", result.text + result.advice, result.images, answers=call)
    return HistoryEntry(message, event.trust, event.run, tuple(pieces), handle=handle_of(result.whole or result.text))
