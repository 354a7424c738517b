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
    """Folds a conversation's events into the view that the model gets next."""

    def __init__(self) -> None:
        self.system_prompt: ev.SystemPromptSet | None = None
        self.entries: list[HistoryEntry] = []
        self.archive: list[HistoryEntry] = []  # every entry as it first was
        self.scale = 1.0  # the provider's count of tokens over our estimate
        self._pending_request: Event | None = None  # a run's start, until the context that goes with it comes
        self._calls: dict[str, Call] = {}  # of the last reply
        self._results: dict[str, HistoryEntry] = {}  # of those calls, until all have one
        self._declined: ev.Declined | None = None  # since the last reply
        self._cached_view: View | None = None  # until the next event

    def view(self) -> View:
        """Return what the model gets next."""
        if not self._cached_view:
            system_prompt = self.system_prompt or ev.SystemPromptSet()
            system = "\n\n".join(part.text for part in system_prompt.pieces)
            self._cached_view = View(system, system_prompt.tools, tuple([entry.message for entry in self.shown]))
        return self._cached_view

    @property
    def shown(self) -> list[HistoryEntry]:
        """The entries that are in the next view."""
        return per_step.select(self.entries) if self.system_prompt and self.system_prompt.per_step else self.entries

    @property
    def hidden(self) -> list[HistoryEntry]:
        """What the model could once see, and now cannot."""
        shown = {id(entry) for entry in self.shown}
        return [entry for entry in self.archive if id(entry) not in shown]

    @property
    def trust(self) -> Trust:
        """The lowest trust of any message."""
        return min((entry.trust for entry in (*self.entries, *self._results.values())), default=Trust.VERIFIED)

    @property
    def pieces(self) -> list[PromptPart]:
        """The parts that the runtime supplied and that are sure to be in the next view."""
        system_prompt = self.system_prompt or ev.SystemPromptSet()
        if system_prompt.per_step:
            return list(system_prompt.pieces)
        return [*system_prompt.pieces, *(part for entry in self.entries for part in entry.pieces)]

    def apply(self, event: Event) -> None:
        """Update the view with the next event."""
        self._cached_view = None
        payload = event.payload
        match payload:
            case ev.Started():
                self._add_pending_request()
                self._leave_out_declined()
                self._pending_request = event
            case ev.Declined():
                self._declined = payload
            case ev.SystemPromptSet():
                self.system_prompt = payload
            case ev.ContextAdded():
                self._add_pending_request(payload.pieces)
            case ev.Concluded():
                self._add_pending_request()
                self._add(HistoryEntry(Message("assistant", payload.text), event.trust, event.run))
            case ev.ReminderAdded():
                self._add(HistoryEntry(Message("user", payload.text), event.trust, event.run))
            case ev.Replied():
                self._add_reply(payload, event)
            case ev.Finished():
                self._add_result(payload, event)
            case ev.Compacted():
                self._compact(payload, event)
            case ev.Cleaned():
                self._add_pending_request()
                stripped: dict[int, HistoryEntry] = {}
                self.entries = _drop_tainted(self.entries, stripped)
                self.archive = _drop_tainted(self.archive, stripped)

    def _add(self, *entries: HistoryEntry) -> None:
        self.entries += entries
        self.archive += entries

    def _add_pending_request(self, parts: tuple[PromptPart, ...] = ()) -> None:
        """Add the request after its context, since a small model attends best to what comes last."""
        event = self._pending_request
        if not event:
            return
        assert isinstance(event.payload, ev.Started)
        contract = event.payload.contract
        trust = min([event.trust, *(part.trust for part in parts)])
        message = _user_message(parts, contract.intent)
        self._add(HistoryEntry(message, trust, event.run, parts, contract.intent, request_trust=contract.trust))
        self._pending_request = None

    def _leave_out_declined(self) -> None:
        """Take out what came after the model's last reply. A provider would decline every request that held it."""
        if not self._declined:
            return
        for index in reversed(range(len(self.entries))):
            entry = self.entries[index]
            if entry.message.role == "assistant":
                break
            if entry.message.answers:
                message = Message("tool", self._declined.note, answers=entry.message.answers)
                self.entries[index] = replace(entry, message=message, pieces=(), handle=None)
            elif entry.request:
                del self.entries[index]
        self._declined = None

    def _add_reply(self, reply: ev.Replied, event: Event) -> None:
        self._declined = None
        if reply.estimate and reply.usage.input_tokens:
            self.scale = min(3.0, max(0.8, reply.usage.input_tokens / reply.estimate))
        if reply.text.strip() or reply.calls:  # providers reject an empty message
            message = Message("assistant", reply.text, calls=reply.calls, native=reply.native, author=reply.model)
            self._add(HistoryEntry(message, event.trust, event.run))
            self._calls = {call.id: call for call in reply.calls}

    def _add_result(self, result: ev.Finished, event: Event) -> None:
        """Hold a result until all calls of the reply have one, then add them in the order of the calls."""
        call = self._calls.get(result.call)
        if not call:  # it is in no reply, as when a script or a check made it
            return
        self._results[call.id] = _result_entry(call, result, event)
        if len(self._results) == len(self._calls):
            self._add(*(self._results.pop(call_id) for call_id in self._calls))

    def _compact(self, compacted: ev.Compacted, event: Event) -> None:
        dropped = self.entries[: compacted.dropped]
        self.entries = [_clear_output(entry, compacted) for entry in self.entries[compacted.dropped :]]
        if dropped:
            message = _user_message(compacted.pieces) if compacted.pieces else Message("user", ev.ERASED)
            trust = min(entry.trust for entry in dropped)
            self.entries.insert(0, HistoryEntry(message, trust, event.run, compacted.pieces))


def _clear_output(entry: HistoryEntry, compacted: ev.Compacted) -> HistoryEntry:
    """Put a note with its handle in the place of a tool's result, if the compaction clears it."""
    call = entry.message.answers
    if not call or call.id not in compacted.cleared:
        return entry
    note = compacted.note.replace("{{handle}}", entry.handle or "")
    return replace(entry, message=Message("tool", note, answers=call), handle=None)


def _drop_tainted(entries: list[HistoryEntry], stripped: dict[int, HistoryEntry]) -> list[HistoryEntry]:
    """Drop every step that holds something tainted. Of a request, keep what is trusted.

    `stripped` shares the rebuilt requests between lists, because `hidden` compares entries by identity.
    """
    kept = []
    for step in group_by_step(entries):
        first = step[0]
        if all(entry.trust >= Trust.MEDIUM for entry in step):
            kept += step
        elif first.message.role == "user":
            remainder = _keep_trusted(first)
            if remainder:
                kept.append(stripped.setdefault(id(first), remainder))
    return kept


def _keep_trusted(entry: HistoryEntry) -> HistoryEntry | None:
    """Rebuild a user message from the owner's own words and its trusted parts, if it has any."""
    parts = tuple(part for part in entry.pieces if part.trust >= Trust.MEDIUM)
    levels = [part.trust for part in parts]
    if entry.request and entry.request_trust >= Trust.MEDIUM:
        trust = min([entry.request_trust, *levels])
        return HistoryEntry(_user_message(parts, entry.request), trust, entry.run, parts, entry.request)
    if parts:
        return HistoryEntry(_user_message(parts), min(levels), entry.run, parts)
    return None


def _user_message(parts: tuple[PromptPart, ...], *request: str) -> Message:
    text = "\n\n".join([*(part.text for part in parts), *request])
    return Message("user", text, tuple(image for part in parts for image in part.images))


def _result_entry(call: Call, result: ev.Finished, event: Event) -> HistoryEntry:
    parts = []
    if result.item and result.item[0] == "skill" and result.outcome == "ok":
        why = "the model loaded it"
        parts.append(PromptPart(layer="skills", name=result.item[1], text=result.text, why=why, trust=event.trust))
    message = Message("tool", result.text + result.advice, result.images, answers=call)
    return HistoryEntry(message, event.trust, event.run, tuple(parts), handle=handle_of(result.whole or result.text))
