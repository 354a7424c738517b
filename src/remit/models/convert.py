"""Translate between our types and pydantic-ai's."""

import base64
from dataclasses import replace

from pydantic import ValidationError
from pydantic_ai import messages as pai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from remit.core.base import digest
from remit.core.model import Reply, Usage
from remit.core.view import Call, Message, View
from remit.models import normalize
from remit.models.text_calls import call_from

_NO_IMAGES = "\n[A picture is left out: this model cannot see pictures.]"
STATED_COST = "stated_cost"  # a key of a response's provider details
_ENDINGS: dict[str, pai.FinishReason] = {
    "error": "error",
    "abort": "error",
    "network_error": "error",
    "insufficient_system_resource": "error",
    "model_length": "length",
    "max_tokens": "length",
    "sensitive": "content_filter",
    "guardrail_intervened": "content_filter",
}


def parameters(view: View) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
        )
        for tool in view.tools
    ]
    return ModelRequestParameters(function_tools=tools)


class Translator:
    """Remembers the last view's translation, since the next view only adds to it."""

    def __init__(self, *, images: bool) -> None:
        self._images = images
        self._known: dict[tuple[str, bool], tuple[pai.ModelResponse, dict[str, Call]]] = {}

    def messages(self, view: View, recipient: str) -> list[pai.ModelMessage]:
        messages: list[pai.ModelMessage] = []
        parts: list[pai.ModelRequestPart] = [pai.SystemPromptPart(view.system)] if view.system.strip() else []
        known, sent = {}, dict[str, Call]()
        prefixes = _prefixes(view) if "claude" in recipient else [""] * len(view.messages)
        for message, prefix in zip(view.messages, prefixes, strict=False):
            if message.role == "assistant":
                key = (message.hash, message.author == recipient)
                response, sent = known[key] = self._known.get(key) or _response(message, recipient)
                response = _without_stale_thinking(response, prefix) if prefix else response
                messages += [pai.ModelRequest(parts), response] if parts else [response]
                parts = []
            elif message.answers:
                call = sent[message.answers.id]
                parts.append(pai.ToolReturnPart(call.name, self._content(message), call.id))
            else:
                parts.append(pai.UserPromptPart(self._content(message)))
        self._known = known
        return [*messages, pai.ModelRequest(parts)]

    def _content(self, message: Message) -> str | list[str | pai.BinaryContent]:
        if not (message.images and self._images):
            return normalize.text(message.text + _NO_IMAGES * bool(message.images))
        pictures = [pai.BinaryContent(base64.b64decode(i.base64), media_type=i.media_type) for i in message.images]
        return [message.text, *pictures] if message.text.strip() else [*pictures]


def _prefixes(view: View) -> list[str]:
    """Name all that comes before each message, and last the whole view."""
    prefixes = [replace(view, messages=()).hash]
    for message in view.messages:
        prefixes.append(digest(prefixes[-1] + message.hash))
    return prefixes


def _without_stale_thinking(response: pai.ModelResponse, prefix: str) -> pai.ModelResponse:
    """Claude signs its thinking together with all that came before, and refuses it once that has been edited."""
    if (response.metadata or {}).get("prefix", prefix) == prefix:
        return response
    return replace(response, parts=[part for part in response.parts if not isinstance(part, pai.ThinkingPart)])


def _response(message: Message, recipient: str) -> tuple[pai.ModelResponse, dict[str, Call]]:
    """The provider's own record if there is one, with our always well-formed calls; and those, by their stored ids."""
    calls = normalize.calls(message, recipient)
    response = _restored(message) or pai.ModelResponse(
        [pai.TextPart(message.text), *(pai.ToolCallPart(call.name) for call in calls)]
    )
    ours, own = iter(calls), message.author == recipient

    def rewritten(part: pai.ToolCallPart) -> pai.ToolCallPart:
        call = next(ours)
        return replace(part, tool_name=call.name, tool_call_id=call.id, args=call.arguments)

    def is_needed(part: pai.TextPart) -> bool:
        """A blank one may hold a signature."""
        return bool(part.content.strip() or (own and (part.id or part.provider_details)))

    parts: list[pai.ModelResponsePart] = [
        rewritten(part) if isinstance(part, pai.ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, pai.TextPart) or is_needed(part)
    ]
    if not (calls or message.text.strip()):
        parts.append(pai.TextPart(normalize.text(message.text)))
    return replace(response, parts=parts), {stored.id: call for stored, call in zip(message.calls, calls, strict=True)}


def _restored(message: Message) -> pai.ModelResponse | None:
    try:
        native = pai.ModelMessagesTypeAdapter.validate_json(message.native)[0] if message.native else None
    except ValidationError:  # from a library version that this one cannot read; text and calls still stand
        return None
    return native if isinstance(native, pai.ModelResponse) and len(native.tool_calls) == len(message.calls) else None


def unusual_ending(response: pai.ModelResponse) -> pai.FinishReason:
    """Compatible servers have words of their own. Most, such as "eos", mean only that the model has finished."""
    return _ENDINGS.get(str((response.provider_details or {}).get("finish_reason")).lower(), "stop")


def reply(response: pai.ModelResponse, model: str, view: View) -> Reply:
    text = "".join(part.content for part in response.parts if isinstance(part, pai.TextPart))
    calls = tuple(call_from(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls)
    plain = all(
        isinstance(part, pai.TextPart | pai.ToolCallPart) and not part.id and not part.provider_details
        for part in response.parts
    )
    counts = {name: getattr(response.usage, name) for name in Usage.model_fields if name != "cost_usd"}
    if "claude" in model:
        response = replace(response, metadata={**(response.metadata or {}), "prefix": _prefixes(view)[-1]})
    native = None if plain else pai.ModelMessagesTypeAdapter.dump_json([response]).decode()
    return Reply(text, calls, model, Usage(**counts), native, truncated=response.finish_reason == "length")
