"""What carries over between the turns of a conversation. Each turn is a run."""

from dataclasses import dataclass, field

from remit.core import events as ev
from remit.core.events import Event
from remit.core.record import digest
from remit.core.tool import Output
from remit.core.view import Call

HANDLE_PREFIX = "output:"
HISTORY = HANDLE_PREFIX + "history"  # all that has left the view


def handle_of(text: str) -> str:
    """Named by content, so that two equal outputs also look equal to the breakers."""
    return HANDLE_PREFIX + digest(text)[:10]


@dataclass
class Conversation:
    versions: dict[str, str] = field(default_factory=dict)  # path to the hash last read or written
    outputs: dict[str, Output] = field(default_factory=dict)  # by handle
    in_doubt: dict[str, Call] = field(default_factory=dict)  # calls that were cut off, by id
    call_ids: set[str] = field(default_factory=set)
    _calls: dict[str, Call] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        match payload := event.payload:
            case ev.Started():
                self.outputs |= {
                    handle_of(piece.text): Output(piece.text, trust=piece.trust) for piece in payload.contract.inputs
                }
                self.versions |= {path: seen for piece in payload.contract.inputs for path, seen in piece.saw.items()}
            case ev.Replied():
                self._calls = {call.id: call for call in payload.calls}
                self.call_ids.update(self._calls)
            case ev.Finished():
                self.versions |= payload.saw
                whole = payload.whole or payload.text
                self.outputs[handle_of(whole)] = Output(whole, True, event.trust, event.sources, payload.images)
                if payload.outcome == "cut" and (call := self._calls.get(payload.call)):
                    self.in_doubt[call.id] = call
            case ev.Began():
                for settled in payload.repeats:
                    self.in_doubt.pop(settled, None)
