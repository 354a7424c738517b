"""Tool calls for a model that has none of its own: the server holds its reply to a JSON schema."""

import json
import re
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from remit.core.json_output import as_text
from remit.core.model import Reply
from remit.core.tool import parameters
from remit.core.updates import Delta, Listener, Update
from remit.core.view import Message, ToolSpec, View
from remit.models.text_calls import call_from
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

ANSWER = "answer"
_OFFERED = re.compile(r"(?m)^- ([^\s(]+)(?:\(.*?\))?: ")


def request(view: View, layout: Layout) -> tuple[View, dict[str, Any]]:
    """The view as plain chat, and the schema of one step. The answer is shaped like one more tool, because a
    small model that is offered a different shape for it never picks a tool."""
    guide = prompt(layout, "schema-calls", tools="\n".join(map(_line, view.tools)))
    result = prompt(layout, "schema-result")
    messages = tuple(_plain(message, result) for message in view.messages)
    answer = view.answer_schema if _is_typed(view) else "string"
    shapes = {ANSWER: parameters({"text": answer})} | {
        tool.name: _movable(tool.parameters) or {"type": "object"} for tool in view.tools
    }
    if "use" in shapes:
        # Left free, a small model invents names to use. It may use what the view has named.
        names = sorted({name for message in view.messages for name in _OFFERED.findall(message.text)})
        shapes["use"] = shapes["use"] | {"properties": shapes["use"]["properties"] | {"name": {"enum": names}}}
        shapes = {name: shape for name, shape in shapes.items() if names or name != "use"}
    shapes = {ANSWER: shapes[ANSWER]} if _is_stuck(view) else shapes
    steps = [parameters({"tool": {"const": name}, "arguments": shape}) for name, shape in shapes.items()]
    return View(f"{view.system}\n\n{guide}", (), messages), {"anyOf": steps}


def _is_stuck(view: View) -> bool:
    """It made one call twice, to the same result. A small model does not heed a warning, so it is left no choice."""
    steps = [[(call.name, call.arguments) for call in each.calls] for each in view.messages if each.role == "assistant"]
    results = [each.text for each in view.messages if each.answers]
    twice = len(steps) > 1 and len(steps[-1]) == 1 and steps[-1] == steps[-2]
    just_now = any(each.answers for each in view.messages[-2:])  # the warning may follow the result
    return twice and just_now and len(results) > 1 and results[-1] == results[-2]


def _movable(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """None for one with a reference, which would lead elsewhere once it is inside another."""
    return None if "$ref" in json.dumps(schema) else schema


def _is_typed(view: View) -> bool:
    return bool(_movable(view.answer_schema))


def _line(tool: ToolSpec) -> str:
    summary = re.split(r"(?<=\.)\s", tool.description, maxsplit=1)[0]
    return f"- {tool.name}({', '.join(tool.parameters.get('required', ()))}): {summary}"


def _plain(message: Message, result: str) -> Message:
    if message.answers:
        text = result.replace("{{tool}}", message.answers.name).replace("{{text}}", message.text)
        return Message("user", text, message.images)
    if message.role != "assistant":
        return message
    steps = [(call.name, call.arguments) for call in message.calls] or [(ANSWER, {"text": message.text})]
    lines = (json.dumps({"tool": name, "arguments": arguments}, ensure_ascii=False) for name, arguments in steps)
    return Message("assistant", "\n".join(lines))


def _answer_so_far(source: str, *, typed: bool = False) -> str | None:
    try:
        step = from_json(source.encode(errors="replace"), allow_partial="trailing-strings")
        answer = step["arguments"]["text"] if step["tool"] == ANSWER else None
        return as_text(answer) if typed and step["tool"] == ANSWER else answer if isinstance(answer, str) else None
    except (ValueError, KeyError, TypeError):
        return None


def streaming(listener: Listener) -> Listener:
    """Passes on the answer's text as it arrives, and none of the JSON around it."""
    source, shown = "", 0

    def relay(update: Update) -> None:
        nonlocal source, shown
        if not isinstance(update, Delta):
            return listener(update)
        source += update.text
        if new := (_answer_so_far(source) or "")[shown:]:
            shown += len(new)
            listener(Delta(new))
        return None

    return relay


def interpret(reply: Reply, view: View) -> Reply:
    if (answer := _answer_so_far(reply.text, typed=_is_typed(view))) is not None:
        return replace(reply, text=answer)
    try:
        step = json.loads(reply.text, strict=False)
        return replace(reply, text="", calls=(call_from("", str(step["tool"]), step.get("arguments")),))
    except (ValueError, KeyError, TypeError):
        if cut := re.match(r'\s*\{\s*"tool"\s*:\s*"([^"]+)"', reply.text):
            return replace(reply, text="", calls=(call_from("", cut[1], reply.text),))
        return reply  # a server that ignored the schema
