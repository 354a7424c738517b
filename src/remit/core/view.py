"""The view: what one model call sees. `context.view_builder` builds it from the stored events."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from remit.core.base import Record, digest, fingerprint
from remit.core.trust import Trust

Layer = Literal["identity", "routing", "skills", "reference", "working"]

IMAGE_TOKENS = 1500
_TOKENS_PER_MESSAGE = 8
_BYTES_OF_WORDS = b"abcdefghijklmnopqrstuvwxyz "
_LETTERS_AMONG_SIGNS = re.compile(rb"[^a-z ][a-z]")


def estimate_tokens(text: str) -> int:
    """Estimate tokens at four bytes each, which also holds roughly for scripts with several bytes a character."""
    return (len(text.encode(errors="replace")) + 3) // 4


def estimate_dense_tokens(text: str) -> int:
    """Estimate generously, for a table of numbers or encoded data: a token for each byte that is not of plain words."""
    data = text.encode(errors="replace")
    dense = len(data.translate(None, _BYTES_OF_WORDS))
    letter_runs = len(_LETTERS_AMONG_SIGNS.findall(data))
    return dense + letter_runs + (len(data) - dense + 3) // 4


class Image(Record):
    """An image for the model to see."""

    media_type: str
    base64: str


class PromptPart(Record):
    """A part of a view that the runtime supplied, and why it is there."""

    layer: Layer
    name: str
    text: str
    why: str
    trust: Trust
    cites: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    outside: bool = False  # it is no run's own text, so its links may be followed
    saw: dict[str, str] = {}  # noqa: RUF012 (the hash of each file that it shows, by path)


class ToolSpec(Record):
    """A tool as the model is shown it."""

    name: str
    description: str
    parameters: dict[str, Any]

    @cached_property
    def tokens(self) -> int:
        return estimate_tokens(self.model_dump_json()) + _TOKENS_PER_MESSAGE


class Call(Record):
    """A model's request to use a tool."""

    id: str
    name: str
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    unparsed: str | None = None  # the arguments as they came, when they are not a JSON object

    @property
    def signature(self) -> str:
        return fingerprint(self.name, self.arguments, self.unparsed)


@dataclass(frozen=True)
class Message:
    """One message in a view."""

    role: Literal["user", "assistant", "tool"]
    text: str
    images: tuple[Image, ...] = ()
    calls: tuple[Call, ...] = ()
    answers: Call | None = None  # the call that a tool message is the result of
    native: str | None = None  # what the provider needs sent back with a reply
    author: str = field(default="", compare=False)  # the model that gave a reply

    @cached_property
    def hash(self) -> str:
        calls = [(call.id, call.signature) for call in self.calls]
        images = [digest(image.base64) for image in self.images]
        return fingerprint(self.role, self.text, images, calls, self.answers and self.answers.id, self.native)

    @cached_property
    def tokens(self) -> int:
        calls = "".join(call.id + call.name + json.dumps(call.arguments, ensure_ascii=False) for call in self.calls)
        return estimate_tokens(self.text + calls) + IMAGE_TOKENS * len(self.images) + _TOKENS_PER_MESSAGE


@dataclass(frozen=True)
class PriceCeiling:
    """The most that a provider may charge for a call, in dollars: for each token in and out, and for the request."""

    input: float
    output: float
    request: float = 0.0

    def times(self, factor: float) -> "PriceCeiling":
        return PriceCeiling(self.input * factor, self.output * factor, self.request * factor)


@dataclass(frozen=True)
class View:
    """The whole input of one model call: the system prompt, the tools and the messages."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]
    longest_reply: int | None = field(default=None, compare=False)  # in tokens: as many as have been paid for
    answer_schema: dict[str, Any] | None = field(default=None, compare=False)  # for a server that can enforce it
    price_ceiling: PriceCeiling | None = field(default=None, compare=False)  # the price that has been reserved

    @property
    def hash(self) -> str:
        tools = [(tool.name, tool.description, tool.parameters) for tool in self.tools]
        return fingerprint(self.system, tools, [message.hash for message in self.messages])

    @cached_property
    def tokens(self) -> int:
        """An estimate of the view's size. The provider's own count is on the reply."""
        parts: tuple[ToolSpec | Message, ...] = (*self.tools, *self.messages)
        return estimate_tokens(self.system) + sum(part.tokens for part in parts)
