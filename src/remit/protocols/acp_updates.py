"""Translate a run's events into the updates that an editor expects over ACP."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from remit.api.for_console.workspace_files import WorkspaceFiles
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.formatting import visible
from remit.core.updates import Delta, Notice, Update
from remit.core.view import Call
from remit.present.text import fenced
from remit.present.wording import call_line

Json = dict[str, Any]
_TOOL_KINDS = {"read": "read", "write": "edit", "edit": "edit", "shell": "execute", "find": "search", "fetch": "fetch"}


def build_chunk(text: str, kind: str = "agent_message") -> Json:
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}}


def build_code_block(text: str) -> Json:
    """Wrap a text so that it is shown as it is. An editor renders Markdown, and would load any picture in it."""
    return {"type": "content", "content": {"type": "text", "text": fenced(visible(text))}}


class AcpTranslator:
    """Translates one turn. The calls of its children are shown too, but not their replies."""

    def __init__(self, workspace: Workspace, *, replaying: bool = False) -> None:
        self._files = WorkspaceFiles(workspace)
        self._folder = workspace.folder
        self._replaying = replaying
        self.top_run: str | None = None
        self.call_ids_by_approval: dict[str, str] = {}
        self._diffs_by_call: dict[str, list[Json]] = {}
        self._has_spoken = False
        self._is_streaming = False  # whether the current reply has already been sent as deltas

    def translate(self, update: Update) -> Iterator[Json]:
        if isinstance(update, Delta):
            yield self._build_message(update.text)
            self._is_streaming = True
        elif isinstance(update, Notice):
            yield build_chunk(f"{update.text}\n", "agent_thought")
        elif isinstance(update, ev.Event):
            self.top_run = self.top_run or update.run
            yield from self._translate_event(update)

    def _translate_event(self, event: ev.Event) -> Iterator[Json]:
        payload = event.payload
        is_top_run = event.run == self.top_run
        call_id = f"{event.run}-{getattr(payload, 'call', '')}"
        call_update = {"sessionUpdate": "tool_call_update", "toolCallId": call_id}
        match payload:
            case ev.Started() if is_top_run and self._replaying:
                yield build_chunk(payload.contract.intent, "user_message")
            case ev.Replied():
                if is_top_run:
                    if payload.text.strip() and not self._is_streaming:
                        yield self._build_message(payload.text)
                    self._is_streaming = False
                for call in payload.calls:
                    yield self._build_tool_call(event.run, call)
            case ev.Concluded() if is_top_run:
                yield self._build_message(payload.text)
            case ev.InnerCallMade():
                call = Call(id=payload.call, name=payload.name, arguments=payload.arguments)
                yield self._build_tool_call(event.run, call)
            case ev.ApprovalRequested():
                self.call_ids_by_approval[payload.id] = call_id
            case ev.CallStarted():
                yield call_update | {"status": "in_progress"}
            case ev.Changed() if not payload.by_command:
                self._note_diff(call_id, payload)
            case ev.Finished():
                diffs = self._diffs_by_call.pop(call_id, [])
                is_ok = payload.outcome == "ok"
                content = diffs if diffs and is_ok else [build_code_block(payload.text)]
                yield call_update | {"status": "completed" if is_ok else "failed", "content": content}
            case ev.PatchProposed() if payload.patch and not payload.automatic:
                text = f"Remit proposes a change to `{payload.patch.target}`: `remit patches show {payload.id}`"
                yield self._build_message(text)

    def _build_message(self, text: str) -> Json:
        """Return text from the agent, with an empty line before it if it starts a later reply."""
        if self._has_spoken and not self._is_streaming:
            text = f"\n\n{text}"
        self._has_spoken = True
        return build_chunk(text)

    def _build_tool_call(self, run: str, call: Call) -> Json:
        tool = str(call.arguments.get("name")) if call.name == "use" else call.name
        path = call.arguments.get("path")
        return {
            "sessionUpdate": "tool_call",
            "toolCallId": f"{run}-{call.id}",
            "title": call_line(call),
            "kind": _TOOL_KINDS.get(tool, "other"),
            "status": "pending",
            "rawInput": call.arguments,
            "locations": [{"path": str(self._folder / path)}] if isinstance(path, str) else [],
        }

    def _note_diff(self, call_id: str, change: ev.Changed) -> None:
        with suppress(RemitError):  # the file is not text
            old_text = self._files.text_of_version(change.before)
            new_text = self._files.text_of_version(change.after) or ""
            diff = {"type": "diff", "path": change.path, "oldText": old_text, "newText": new_text}
            self._diffs_by_call.setdefault(call_id, []).append(diff)
