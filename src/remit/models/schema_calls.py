"""Emulate tool calls for a model that has none, by making the server hold its reply to a JSON schema."""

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
from remit.models.text_calls import build_call
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

ANSWER = "answer"
_OFFERED_NAME = re.compile(r"(?m)^- ([^\s(]+)(?:\(.*?\))?: ")


def build_request(view: View, layout: Layout) -> tuple[View, dict[str, Any]]:
    """Return the view as plain chat, and the JSON schema of one step.

    The answer is shaped like one more tool. A small model that is offered a different shape never picks a tool.
    """
    guide = prompt(layout, "schema-calls", tools="\n".join(map(_describe_tool, view.tools)))
    result = prompt(layout, "schema-result")
    messages = tuple(_as_plain_chat(message, result) for message in view.messages)
    answer = view.answer_schema if _has_typed_answer(view) else "string"
    shapes = {ANSWER: parameters({"text": answer})} | {
        tool.name: _if_embeddable(tool.parameters) or {"type": "object"} for tool in view.tools
    }
    if "use" in shapes:
        # A small model invents names for `use`, so allow only those that the view has offered.
        names = sorted({name for message in view.messages for name in _OFFERED_NAME.findall(message.text)})
        shapes["use"] = shapes["use"] | {"properties": shapes["use"]["properties"] | {"name": {"enum": names}}}
        if not names:
            del shapes["use"]
    if _is_stuck(view):
        shapes = {ANSWER: shapes[ANSWER]}
    steps = [parameters({"tool": {"const": name}, "arguments": shape}) for name, shape in shapes.items()]
    return View(f"{view.system}\n\n{guide}", (), messages), {"anyOf": steps}


def _is_stuck(view: View) -> bool:
    """Return whether the model just repeated a call and got the same result.

    A small model ignores a warning about that, so it is then allowed only to answer.
    """
    replies = [message for message in view.messages if message.role == "assistant"]
    steps = [[(call.name, call.arguments) for call in reply.calls] for reply in replies]
    results = [message.text for message in view.messages if message.answers]
    is_repeated = len(steps) > 1 and len(steps[-1]) == 1 and steps[-1] == steps[-2]
    is_recent = any(message.answers for message in view.messages[-2:])  # the warning may follow the result
    return is_repeated and is_recent and len(results) > 1 and results[-1] == results[-2]


def _if_embeddable(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the schema, or None if it has a `$ref`, which would point elsewhere inside another schema."""
    return None if "$ref" in json.dumps(schema) else schema


def _has_typed_answer(view: View) -> bool:
    return bool(_if_embeddable(view.answer_schema))


def _describe_tool(tool: ToolSpec) -> str:
    summary = re.split(r"(?<=\.)\s", tool.description, maxsplit=1)[0]
    return f"- {tool.name}({', '.join(tool.parameters.get('required', ()))}): {summary}"


def _as_plain_chat(message: Message, result: str) -> Message:
    if message.answers:
        text = result.replace("{{tool}}", message.answers.name).replace("{{text}}", message.text)
        return Message("user", text, message.images)
    if message.role != "assistant":
        return message
    steps = [(call.name, call.arguments) for call in message.calls] or [(ANSWER, {"text": message.text})]
    lines = (json.dumps({"tool": name, "arguments": arguments}, ensure_ascii=False) for name, arguments in steps)
    return Message("assistant", "\n".join(lines))


def _answer_so_far(source: str, *, typed: bool = False) -> str | None:
    """Return the answer in a step's JSON, which may be incomplete. None if the step is not an answer."""
    try:
        step = from_json(source.encode(errors="replace"), allow_partial="trailing-strings")
        if step["tool"] != ANSWER:
            return None
        answer = step["arguments"]["text"]
        if typed:
            return as_text(answer)
        return answer if isinstance(answer, str) else None
    except (ValueError, KeyError, TypeError):
        return None


def stream_answer_only(listener: Listener) -> Listener:
    """Wrap a listener so that it gets the answer's text as it arrives, without the JSON around it."""
    source = ""
    shown = 0

    def relay(update: Update) -> None:
        nonlocal source, shown
        if not isinstance(update, Delta):
            listener(update)
            return
        source += update.text
        new_text = (_answer_so_far(source) or "")[shown:]
        if new_text:
            shown += len(new_text)
            listener(Delta(new_text))

    return relay


def parse_step(reply: Reply, view: View) -> Reply:
    """Turn a reply that holds a step's JSON into an answer or a tool call."""
    answer = _answer_so_far(reply.text, typed=_has_typed_answer(view))
    if answer is not None:
        return replace(reply, text=answer)
    try:
        step = json.loads(reply.text, strict=False)
        return replace(reply, text="", calls=(build_call("", str(step["tool"]), step.get("arguments")),))
    except (ValueError, KeyError, TypeError):
        truncated = re.match(r'\s*\{\s*"tool"\s*:\s*"([^"]+)"', reply.text)
        if truncated:
            return replace(reply, text="", calls=(build_call("", truncated[1], reply.text),))
        return reply  # a server that ignored the schema
