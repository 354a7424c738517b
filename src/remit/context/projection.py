"""The one place where events become model input. It is pure, so replay rebuilds every view exactly.

A view only ever grows at its end, which keeps the provider's prompt cache warm.
"""

from dataclasses import dataclass

from remit.core import events as ev
from remit.core.events import Event
from remit.core.trust import Trust
from remit.core.view import Call, Message, Piece, View


@dataclass(frozen=True)
class Entry:
    """A message, and where it came from."""

    message: Message
    trust: Trust
    run: str
    sequence: int
    pieces: tuple[Piece, ...] = ()


class Projection:
    def __init__(self) -> None:
        self.frame: ev.Framed | None = None
        self.entries: list[Entry] = []
        self._request: Event | None = None  # started, and not yet briefed
        self._calls: dict[str, Call] = {}
        self._results: dict[str, Entry] = {}

    def view(self) -> View:
        frame = self.frame or ev.Framed()
        system = "\n\n".join(piece.text for piece in frame.pieces)
        return View(system, frame.tools, tuple(entry.message for entry in self.entries))

    @property
    def trust(self) -> Trust:
        return min((entry.trust for entry in (*self.entries, *self._results.values())), default=Trust.VERIFIED)

    @property
    def pieces(self) -> list[Piece]:
        """Everything in the view that the runtime supplied."""
        return [
            *(self.frame.pieces if self.frame else ()),
            *(piece for entry in self.entries for piece in entry.pieces),
        ]

    def apply(self, event: Event) -> None:
        match payload := event.payload:
            case ev.Started():
                self._ask(())
                self._request = event
            case ev.Framed():
                self.frame = payload
            case ev.Briefed():
                self._ask(payload.pieces)
            case ev.Nudged():
                self._add(Message("user", payload.text), event)
            case ev.Replied() if payload.text.strip() or payload.calls:  # providers reject an empty message
                self._add(Message("assistant", payload.text, calls=payload.calls, native=payload.native), event)
                self._calls = {call.id: call for call in payload.calls}
            case ev.Finished() if call := self._calls.get(payload.call):
                message = Message("tool", payload.text, payload.images, answers=call)
                self._results[call.id] = Entry(message, event.trust, event.run, event.sequence)
                if len(self._results) == len(self._calls):  # in the order of the calls, not of their ending
                    self.entries += [self._results.pop(each) for each in self._calls]

    def _add(self, message: Message, event: Event) -> None:
        self.entries.append(Entry(message, event.trust, event.run, event.sequence))

    def _ask(self, pieces: tuple[Piece, ...]) -> None:
        """The owner's words come last, where a small model attends to them best."""
        if event := self._request:
            assert isinstance(event.payload, ev.Started)
            text = "\n\n".join([*(piece.text for piece in pieces), event.payload.contract.intent])
            message = Message("user", text, tuple(image for piece in pieces for image in piece.images))
            trust = min([event.trust, *(piece.trust for piece in pieces)])
            self.entries.append(Entry(message, trust, event.run, event.sequence, pieces))
        self._request = None
