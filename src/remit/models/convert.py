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
from remit.models.text_calls import build_call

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


def to_request_parameters(view: View) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
        )
        for tool in view.tools
    ]
    return ModelRequestParameters(function_tools=tools)


class Translator:
    """Turns views into pydantic-ai messages. Caches the last translation, since the next view only adds to it."""

    def __init__(self, *, images: bool) -> None:
        self._images = images
        self._cache: dict[tuple[str, bool], tuple[pai.ModelResponse, dict[str, Call]]] = {}

    def messages(self, view: View, recipient: str) -> list[pai.ModelMessage]:
        messages: list[pai.ModelMessage] = []
        parts: list[pai.ModelRequestPart] = [pai.SystemPromptPart(view.system)] if view.system.strip() else []
        cache = {}
        sent_calls: dict[str, Call] = {}
        prefixes = _prefix_hashes(view) if "claude" in recipient else [""] * len(view.messages)
        for message, prefix in zip(view.messages, prefixes, strict=False):
            if message.role == "assistant":
                key = (message.hash, message.author == recipient)
                cache[key] = self._cache.get(key) or _to_response(message, recipient)
                response, sent_calls = cache[key]
                if prefix:
                    response = _without_stale_thinking(response, prefix)
                if parts:
                    messages.append(pai.ModelRequest(parts))
                messages.append(response)
                parts = []
            elif message.answers:
                call = sent_calls[message.answers.id]
                parts.append(pai.ToolReturnPart(call.name, self._content(message), call.id))
            else:
                parts.append(pai.UserPromptPart(self._content(message)))
        self._cache = cache
        return [*messages, pai.ModelRequest(parts)]

    def _content(self, message: Message) -> str | list[str | pai.BinaryContent]:
        if not message.images:
            return normalize.text(message.text)
        if not self._images:
            return message.text + _NO_IMAGES
        pictures = [
            pai.BinaryContent(base64.b64decode(image.base64), media_type=image.media_type) for image in message.images
        ]
        return [message.text, *pictures] if message.text.strip() else [*pictures]


def _prefix_hashes(view: View) -> list[str]:
    """Return a hash of all that comes before each message, followed by a hash of the whole view."""
    prefixes = [replace(view, messages=()).hash]
    for message in view.messages:
        prefixes.append(digest(prefixes[-1] + message.hash))
    return prefixes


def _without_stale_thinking(response: pai.ModelResponse, prefix: str) -> pai.ModelResponse:
    """Drop Claude's thinking if the text before it was edited: its signature covers that text, so it is refused."""
    if (response.metadata or {}).get("prefix", prefix) == prefix:
        return response
    return replace(response, parts=[part for part in response.parts if not isinstance(part, pai.ThinkingPart)])


def _to_response(message: Message, recipient: str) -> tuple[pai.ModelResponse, dict[str, Call]]:
    """Rebuild an assistant message as a response, and return it with its calls keyed by their stored ids.

    The provider's own record is used if there is one. Its calls are replaced by our well-formed ones.
    """
    calls = normalize.calls(message, recipient)
    response = _restore_native(message) or pai.ModelResponse(
        [pai.TextPart(message.text), *(pai.ToolCallPart(call.name) for call in calls)]
    )
    remaining_calls = iter(calls)
    is_own = message.author == recipient

    def with_normalized_call(part: pai.ToolCallPart) -> pai.ToolCallPart:
        call = next(remaining_calls)
        return replace(part, tool_name=call.name, tool_call_id=call.id, args=call.arguments)

    def is_needed(part: pai.TextPart) -> bool:
        """Keep a blank part only if it may hold the recipient's own signature."""
        return bool(part.content.strip() or (is_own and (part.id or part.provider_details)))

    parts: list[pai.ModelResponsePart] = [
        with_normalized_call(part) if isinstance(part, pai.ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, pai.TextPart) or is_needed(part)
    ]
    if not (calls or message.text.strip()):
        parts.append(pai.TextPart(normalize.text(message.text)))
    return replace(response, parts=parts), {stored.id: call for stored, call in zip(message.calls, calls, strict=True)}


def _restore_native(message: Message) -> pai.ModelResponse | None:
    """Return the provider's own record of the message, if it is readable and has the same number of calls."""
    try:
        native = pai.ModelMessagesTypeAdapter.validate_json(message.native)[0] if message.native else None
    except ValidationError:  # from a library version that this one cannot read; text and calls still stand
        return None
    return native if isinstance(native, pai.ModelResponse) and len(native.tool_calls) == len(message.calls) else None


def map_finish_reason(response: pai.ModelResponse) -> pai.FinishReason:
    """Map a compatible server's own finish reason to a standard one. Most, such as "eos", just mean "stop"."""
    return _ENDINGS.get(str((response.provider_details or {}).get("finish_reason")).lower(), "stop")


def to_reply(response: pai.ModelResponse, model: str, view: View) -> Reply:
    text = "".join(part.content for part in response.parts if isinstance(part, pai.TextPart))
    calls = tuple(build_call(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls)
    is_plain = all(
        isinstance(part, pai.TextPart | pai.ToolCallPart) and not part.id and not part.provider_details
        for part in response.parts
    )
    counts = {name: getattr(response.usage, name) for name in Usage.model_fields if name != "cost_usd"}
    if "claude" in model:
        response = replace(response, metadata={**(response.metadata or {}), "prefix": _prefix_hashes(view)[-1]})
    native = None if is_plain else pai.ModelMessagesTypeAdapter.dump_json([response]).decode()
    return Reply(text, calls, model, Usage(**counts), native, truncated=response.finish_reason == "length")
