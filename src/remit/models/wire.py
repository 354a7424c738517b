"""Translate between our types and pydantic-ai's."""

import base64
from dataclasses import replace

from pydantic import ValidationError
from pydantic_ai import messages as pai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from remit.core.model import Reply, Usage
from remit.core.view import Message, View
from remit.models.text_calls import call_from

_NO_IMAGES = "\n[A picture is left out: this model cannot see pictures.]"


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
        self._known: dict[str, pai.ModelResponse] = {}

    def messages(self, view: View) -> list[pai.ModelMessage]:
        messages: list[pai.ModelMessage] = []
        parts: list[pai.ModelRequestPart] = [pai.SystemPromptPart(view.system)] if view.system else []
        known = {}
        for message in view.messages:
            if message.role == "assistant":
                known[message.hash] = self._known.get(message.hash) or _response(message)
                messages += [pai.ModelRequest(parts), known[message.hash]] if parts else [known[message.hash]]
                parts = []
            elif call := message.answers:
                parts.append(pai.ToolReturnPart(call.name, self._content(message), call.id))
            else:
                parts.append(pai.UserPromptPart(self._content(message)))
        self._known = known
        return [*messages, pai.ModelRequest(parts)]

    def _content(self, message: Message) -> str | list[str | pai.BinaryContent]:
        if not (message.images and self._images):
            return message.text + _NO_IMAGES * bool(message.images)
        pictures = [pai.BinaryContent(base64.b64decode(i.base64), media_type=i.media_type) for i in message.images]
        return [message.text, *pictures]


def _response(message: Message) -> pai.ModelResponse:
    """The provider's own record if there is one, with our ids and our always well-formed arguments."""
    if native := _restored(message):
        calls = iter(message.calls)

        def ours(part: pai.ToolCallPart) -> pai.ToolCallPart:
            call = next(calls)
            return replace(part, tool_name=call.name, tool_call_id=call.id, args=call.arguments)

        parts = [ours(part) if isinstance(part, pai.ToolCallPart) else part for part in native.parts]
        return replace(native, parts=parts)
    text = [pai.TextPart(message.text)] if message.text else []
    return pai.ModelResponse([*text, *(pai.ToolCallPart(call.name, call.arguments, call.id) for call in message.calls)])


def _restored(message: Message) -> pai.ModelResponse | None:
    try:
        native = pai.ModelMessagesTypeAdapter.validate_json(message.native)[0] if message.native else None
    except ValidationError:  # from a library version that this one cannot read; text and calls still stand
        return None
    return native if isinstance(native, pai.ModelResponse) and len(native.tool_calls) == len(message.calls) else None


def reply(response: pai.ModelResponse, model: str) -> Reply:
    text = "".join(part.content for part in response.parts if isinstance(part, pai.TextPart))
    calls = tuple(call_from(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls)
    plain = all(
        isinstance(part, pai.TextPart | pai.ToolCallPart) and not part.id and not part.provider_details
        for part in response.parts
    )
    counts = {name: getattr(response.usage, name) for name in Usage.model_fields if name != "cost_usd"}
    native = None if plain else pai.ModelMessagesTypeAdapter.dump_json([response]).decode()
    return Reply(text, calls, model, Usage(**counts), native, truncated=response.finish_reason == "length")
