"""Say what a view holds, what each part costs, and why it is there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from remit.context.view_builder import ViewBuilder
from remit.core.trust import Trust
from remit.core.view import Layer, PromptPart, estimate_tokens

_ROLE_NAMES = {"user": "requests", "assistant": "replies", "tool": "results"}


@dataclass(frozen=True)
class BreakdownLine:
    """One line of a breakdown."""

    layer: Layer
    name: str
    tokens: int
    trust: Trust
    why: str


@dataclass(frozen=True)
class Breakdown:
    """The parts of a view, by layer. Token counts are estimates."""

    parts: list[BreakdownLine]
    window: int
    library: Mapping[str, tuple[int, int]]  # by kind: how many there were to choose from, and their tokens

    @property
    def tokens(self) -> int:
        return sum(part.tokens for part in self.parts)

    @property
    def everything(self) -> int:
        """The tokens with all skills, tools and notes loaded, in place of those that were chosen."""
        chosen = [
            part for part in self.parts if part.layer in ("skills", "reference") or part.name.endswith(" offered")
        ]
        library_tokens = sum(tokens for _, tokens in self.library.values())
        return self.tokens - sum(part.tokens for part in chosen) + library_tokens


def build_breakdown(view_builder: ViewBuilder, window: int, library: Mapping[str, tuple[int, int]]) -> Breakdown:
    """Break the next view down into its parts."""
    layers = get_args(Layer)
    parts = sorted(_list_parts(view_builder), key=lambda part: layers.index(part.layer))
    return Breakdown(parts, window, library)


def _measure(part: PromptPart) -> BreakdownLine:
    return BreakdownLine(part.layer, part.name, estimate_tokens(part.text), part.trust, part.why)


def _list_parts(view_builder: ViewBuilder) -> Iterator[BreakdownLine]:
    system_prompt = view_builder.system_prompt
    if system_prompt:
        yield from map(_measure, system_prompt.pieces)
        names = ", ".join(tool.name for tool in system_prompt.tools)
        tokens = sum(tool.tokens for tool in system_prompt.tools)
        yield BreakdownLine("routing", "listed tools", tokens, Trust.HIGH, f"always: {names}")
    # What is left of the messages, once their parts are counted, is summed by role.
    remainders: dict[str, list[tuple[int, Trust]]] = {}
    for entry in view_builder.shown:
        parts = [_measure(part) for part in entry.pieces]
        yield from parts
        remainder = entry.message.tokens - sum(part.tokens for part in parts)
        remainders.setdefault(_ROLE_NAMES[entry.message.role], []).append((remainder, entry.trust))
    for name, messages in remainders.items():
        tokens = sum(count for count, _ in messages)
        trust = min(level for _, level in messages)
        yield BreakdownLine("working", f"{name} ({len(messages)})", max(0, tokens), trust, "the conversation")
