"""Recover tool calls that a model wrote as text. Only a reply's own text is ever looked at."""

import json
import re
from dataclasses import replace
from itertools import islice
from typing import Any

from remit.core.limits import TEXT_CALL_CHARACTERS
from remit.core.model import Reply
from remit.core.sanitize import TOO_DEEP, LimitError, storable
from remit.core.view import Call, View

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_OPENING_FENCE = re.compile(r"```(?:json|tool_call|tool_code|tool)?[ \t]*")
_FENCE_LINE = re.compile(r"^```\w*[ \t]*$", re.M)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.S)
_FINAL_JSON = re.compile(
    r'^[ \t]*+(?:\[TOOL_CALLS\]\s*+)?(?=(?:\[\s*+)?\{\s*"(?:name|tool|function|type|id|tool_calls)")', re.M
)
_XML_CALL = re.compile(r"\s*<function=([\w./-]+)>(.*)</function>\s*", re.S)
_XML_ARGUMENT = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.S)
_NEXT_VALUE = re.compile(r"[^ \t\n,;]")
_DECODER = json.JSONDecoder(strict=False)


def call_from(identifier: str, name: str, arguments: Any) -> Call:
    """Arguments arrive as an object, as its JSON, or as JSON of that."""
    value = arguments or {}
    try:
        for _ in range(2):
            value = json.loads(value, strict=False) if isinstance(value, str) else value
        storable(value := {} if value is None else value)  # only for its limits: a file's content may hold a null
        json.dumps(value, allow_nan=False)
        if isinstance(value, dict):
            return Call(id=identifier, name=name, arguments=value)
    except (LimitError, RecursionError) as error:
        why = error if isinstance(error, LimitError) else TOO_DEEP
        return Call(id=identifier, name=name, unparsed=f"(it {why})")
    except ValueError:
        pass
    return Call(id=identifier, name=name, unparsed=str(arguments))


def recover(reply: Reply, view: View) -> Reply:
    """Tags are always a call. Plain JSON is one only if it ends the reply and names a tool on offer."""
    text = reply.text
    if (
        reply.calls
        or not view.tools
        or len(text) > TEXT_CALL_CHARACTERS
        or ("{" not in text and "<tool_call>" not in text)
    ):
        return reply
    # A tag inside code marks is being talked about, not used.
    masked = _QUOTED.sub(lambda code: code[0].replace("<tool_call>", "<tool-call>"), text)
    if tagged := list(_TAGGED.finditer(masked)):
        sources = [text[match.start(1) : match.end(1)] for match in tagged]
        calls = [call for source in sources for call in _calls(source) or _xml(source) or [_broken(source)]]
        prose = text[: tagged[0].start()]
    else:
        calls, prose = _untagged(text, {tool.name for tool in view.tools})
    # A reply that quotes a tool's result is passing text on, not making the call that the text describes.
    if not calls or _echoes(text[len(prose) :], view):
        return reply
    return replace(reply, text=prose.strip(), calls=tuple(calls), native=None)


def _untagged(text: str, offered: set[str]) -> tuple[list[Call], str]:
    fenced = _final_fences(text)
    starts = [match.start() for match in islice(_FINAL_JSON.finditer(text), 20)] if fenced is None else [fenced]
    for start in starts:
        calls = _calls(text[start:].strip().removeprefix("[TOOL_CALLS]"))
        if calls and all(call.name in offered for call in calls):
            return calls, text[:start]
    return [], text


def _final_fences(text: str) -> int | None:
    """Where the unbroken row of code blocks begins that ends the text."""
    start, end = None, len(text.rstrip())
    fences = list(re.finditer(r"(?m)^```.*", text))
    while len(fences) > 1:
        closing, opening = fences.pop(), fences.pop()
        if text[closing.start() : end].rstrip() != "```" or not _OPENING_FENCE.fullmatch(opening[0]):
            break
        start = end = opening.start()
    return start


def _echoes(source: str, view: View) -> bool:
    def squeezed(text: str) -> str:
        return re.sub(r"</?tool_call>|```\w*|\s", "", text)

    wanted = squeezed(source)
    return any(wanted in squeezed(message.text) for message in view.messages if message.role == "tool")


def _calls(source: str) -> list[Call]:
    """Every JSON value in the source as a call, or nothing if anything else is there."""
    source, at, items = _FENCE_LINE.sub("", source).strip(), 0, []
    while at < len(source):
        try:
            value, at = _DECODER.raw_decode(source, at)
        except (ValueError, RecursionError):
            return []
        value = value.get("tool_calls", value) if isinstance(value, dict) else value
        items += value if isinstance(value, list) else [value]
        at = more.start() if (more := _NEXT_VALUE.search(source, at)) else len(source)
    calls = [call for item in items if (call := _call(item))]
    return calls if len(calls) == len(items) else []


def _call(item: Any) -> Call | None:
    if not isinstance(item, dict):
        return None
    item = item["function"] if isinstance(item.get("function"), dict) else item
    name = item.get("name") or item.get("tool") or item.get("function")
    key = next((key for key in ("arguments", "parameters", "args", "input") if key in item), None)
    # With a description it is a tool's definition, not a call.
    return call_from("", name, item[key]) if key and isinstance(name, str) and "description" not in item else None


def _xml(source: str) -> list[Call]:
    """Nothing if an argument cannot be read, since the call must not run without it."""
    if not (call := _XML_CALL.fullmatch(source)):
        return []
    arguments, at = {}, 0
    while argument := _XML_ARGUMENT.match(call[2], at):
        arguments[argument[1]], at = argument[2], argument.end()
    return [] if call[2][at:].strip() else [Call(id="", name=call[1], arguments=arguments)]


def _broken(source: str) -> Call:
    name = re.search(r'(?:"(?:name|tool)"\s*:\s*"|<function=)([\w./-]+)[">]', source)
    return Call(id="", name=name[1] if name else "unknown", unparsed=source.strip() or "(nothing)")
