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


def build_call(identifier: str, name: str, arguments: Any) -> Call:
    """Build a call from arguments that are an object, its JSON, or JSON of that. Bad ones are kept as `unparsed`."""
    value = arguments or {}
    try:
        for _ in range(2):
            if isinstance(value, str):
                value = json.loads(value, strict=False)
        if value is None:
            value = {}
        storable(value)  # only to check its limits: a file's content may hold a null
        json.dumps(value, allow_nan=False)
        if isinstance(value, dict):
            return Call(id=identifier, name=name, arguments=value)
    except (LimitError, RecursionError) as error:
        reason = error if isinstance(error, LimitError) else TOO_DEEP
        return Call(id=identifier, name=name, unparsed=f"(it {reason})")
    except ValueError:
        pass
    return Call(id=identifier, name=name, unparsed=str(arguments))


def recover_calls(reply: Reply, view: View) -> Reply:
    """Return the reply with any calls in its text turned into real calls.

    A <tool_call> tag is always a call. Plain JSON is one only if it ends the reply and names an offered tool.
    """
    text = reply.text
    if reply.calls or not view.tools or len(text) > TEXT_CALL_CHARACTERS:
        return reply
    if "{" not in text and "<tool_call>" not in text:
        return reply
    # A tag inside code marks is being talked about, not used.
    masked = _QUOTED.sub(lambda code: code[0].replace("<tool_call>", "<tool-call>"), text)
    tagged = list(_TAGGED.finditer(masked))
    if tagged:
        calls = []
        for match in tagged:
            source = text[match.start(1) : match.end(1)]
            calls += _parse_json_calls(source) or _parse_xml_call(source) or [_unparsed_call(source)]
        prose = text[: tagged[0].start()]
    else:
        calls, prose = _find_untagged_calls(text, {tool.name for tool in view.tools})
    # A reply that quotes a tool's result is passing text on, not making the call that the text describes.
    if not calls or _quotes_tool_result(text[len(prose) :], view):
        return reply
    return replace(reply, text=prose.strip(), calls=tuple(calls), native=None)


def _find_untagged_calls(text: str, offered: set[str]) -> tuple[list[Call], str]:
    """Return the JSON calls that end the text, and the prose before them."""
    fenced = _start_of_final_code_blocks(text)
    starts = [match.start() for match in islice(_FINAL_JSON.finditer(text), 20)] if fenced is None else [fenced]
    for start in starts:
        calls = _parse_json_calls(text[start:].strip().removeprefix("[TOOL_CALLS]"))
        if calls and all(call.name in offered for call in calls):
            return calls, text[:start]
    return [], text


def _start_of_final_code_blocks(text: str) -> int | None:
    """Return where the unbroken row of code blocks at the end of the text begins."""
    start = None
    end = len(text.rstrip())
    fences = list(re.finditer(r"(?m)^```.*", text))
    while len(fences) > 1:
        closing, opening = fences.pop(), fences.pop()
        if text[closing.start() : end].rstrip() != "```" or not _OPENING_FENCE.fullmatch(opening[0]):
            break
        start = end = opening.start()
    return start


def _quotes_tool_result(source: str, view: View) -> bool:
    def strip_markup(text: str) -> str:
        return re.sub(r"</?tool_call>|```\w*|\s", "", text)

    wanted = strip_markup(source)
    return any(wanted in strip_markup(message.text) for message in view.messages if message.role == "tool")


def _parse_json_calls(source: str) -> list[Call]:
    """Parse every JSON value in the source as a call. Return [] if the source holds anything else."""
    source = _FENCE_LINE.sub("", source).strip()
    position = 0
    items = []
    while position < len(source):
        try:
            value, position = _DECODER.raw_decode(source, position)
        except (ValueError, RecursionError):
            return []
        if isinstance(value, dict):
            value = value.get("tool_calls", value)
        items += value if isinstance(value, list) else [value]
        following = _NEXT_VALUE.search(source, position)
        position = following.start() if following else len(source)
    calls = [call for item in items if (call := _parse_json_call(item))]
    return calls if len(calls) == len(items) else []


def _parse_json_call(item: Any) -> Call | None:
    if not isinstance(item, dict):
        return None
    if isinstance(item.get("function"), dict):
        item = item["function"]
    name = item.get("name") or item.get("tool") or item.get("function")
    key = next((key for key in ("arguments", "parameters", "args", "input") if key in item), None)
    is_definition = "description" in item  # a tool's definition has the same keys as a call
    if not key or not isinstance(name, str) or is_definition:
        return None
    return build_call("", name, item[key])


def _parse_xml_call(source: str) -> list[Call]:
    """Parse a `<function=...>` call. Return [] if an argument is unreadable: the call must not run without it."""
    call = _XML_CALL.fullmatch(source)
    if not call:
        return []
    arguments = {}
    position = 0
    while argument := _XML_ARGUMENT.match(call[2], position):
        arguments[argument[1]] = argument[2]
        position = argument.end()
    return [] if call[2][position:].strip() else [Call(id="", name=call[1], arguments=arguments)]


def _unparsed_call(source: str) -> Call:
    name = re.search(r'(?:"(?:name|tool)"\s*:\s*"|<function=)([\w./-]+)[">]', source)
    return Call(id="", name=name[1] if name else "unknown", unparsed=source.strip() or "(nothing)")
