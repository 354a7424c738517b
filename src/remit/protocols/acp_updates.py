"""Put a run's events as an editor wants them over ACP."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.formatting import visible
from remit.core.updates import Delta, Notice, Update
from remit.core.view import Call
from remit.present.wording import call_line
from remit.store.formats.encoding import decode
from remit.store.formats.managed_sections import fenced
from remit.store.undo.history import History

Json = dict[str, Any]
_KINDS = {"read": "read", "write": "edit", "edit": "edit", "shell": "execute", "find": "search", "fetch": "fetch"}


def words(text: str) -> Json:
    return {"type": "text", "text": text}


def chunk(text: str, by: str = "agent_message") -> Json:
    return {"sessionUpdate": f"{by}_chunk", "content": words(text)}


def verbatim(text: str) -> Json:
    """An editor draws Markdown, and would load any picture in a result."""
    return {"type": "content", "content": words(fenced(visible(text)))}


class AcpTranslator:
    """For one turn. The calls of its children are shown too, and their words are not."""

    def __init__(self, history: History, folder: Path, *, replaying: bool = False) -> None:
        self._history, self._folder, self._replaying = history, folder, replaying
        self.top: str | None = None
        self.asked: dict[str, str] = {}  # the calls, by the ids of their approvals
        self._diffs: dict[str, list[Json]] = {}
        self._streamed = self._spoke = False

    def _say(self, text: str) -> Json:
        gap, self._spoke = "\n\n" * (self._spoke and not self._streamed), True
        return chunk(gap + text)

    def _call(self, run: str, call: Call) -> Json:
        path = call.arguments.get("path")
        return {
            "sessionUpdate": "tool_call",
            "toolCallId": f"{run}-{call.id}",
            "title": call_line(call),
            "kind": _KINDS.get(str(call.arguments.get("name")) if call.name == "use" else call.name, "other"),
            "status": "pending",
            "rawInput": call.arguments,
            "locations": [{"path": str(self._folder / path)}] if isinstance(path, str) else [],
        }

    def updates(self, update: Update) -> Iterator[Json]:
        if isinstance(update, Delta):
            yield self._say(update.text)
            self._streamed = True
        elif isinstance(update, Notice):
            yield chunk(f"{update.text}\n", "agent_thought")
        elif isinstance(update, ev.Event):
            self.top = self.top or update.run
            yield from self._of_event(update, update.run == self.top)

    def _of_event(self, event: ev.Event, own: bool) -> Iterator[Json]:
        name = f"{event.run}-{getattr(event.payload, 'call', '')}"
        changed = {"sessionUpdate": "tool_call_update", "toolCallId": name}
        match payload := event.payload:
            case ev.Started() if own and self._replaying:
                yield chunk(payload.contract.intent, "user_message")
            case ev.Replied():
                yield from [self._say(payload.text)] if own and payload.text.strip() and not self._streamed else ()
                self._streamed &= not own
                yield from (self._call(event.run, call) for call in payload.calls)
            case ev.Concluded() if own:
                yield self._say(payload.text)
            case ev.InnerCallMade():
                yield self._call(event.run, Call(id=payload.call, name=payload.name, arguments=payload.arguments))
            case ev.ApprovalRequested():
                self.asked[payload.id] = name
            case ev.CallStarted():
                yield changed | {"status": "in_progress"}
            case ev.Changed() if not payload.by_command:
                with suppress(RemitError):
                    old, new = (v and decode(self._history.get(v) or b"", "") for v in (payload.before, payload.after))
                    diff = {"type": "diff", "path": payload.path, "oldText": old, "newText": new or ""}
                    self._diffs.setdefault(name, []).append(diff)
            case ev.Finished():
                diffs, fine = self._diffs.pop(name, []), payload.outcome == "ok"
                content = diffs if diffs and fine else [verbatim(payload.text)]
                yield changed | {"status": "completed" if fine else "failed", "content": content}
            case ev.PatchProposed() if payload.patch and not payload.automatic:
                yield self._say(f"It proposes a change to `{payload.patch.target}`: `remit patches show {payload.id}`")
