"""Say what a view holds, what each part costs, and why it is there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from remit.context.view_builder import ViewBuilder
from remit.core.trust import Trust
from remit.core.view import Layer, PromptPart, estimate_tokens


@dataclass(frozen=True)
class Part:
    layer: Layer
    name: str
    tokens: int
    trust: Trust
    why: str


@dataclass(frozen=True)
class Breakdown:
    """Token counts are estimates."""

    parts: list[Part]
    window: int
    library: Mapping[str, tuple[int, int]]  # by kind: how many there were to choose from, and their tokens

    @property
    def tokens(self) -> int:
        return sum(part.tokens for part in self.parts)

    @property
    def everything(self) -> int:
        """The tokens with all skills, tools and notes loaded, in place of those that were chosen."""
        chosen = [p for p in self.parts if p.layer in ("skills", "reference") or p.name.endswith(" offered")]
        return self.tokens - sum(part.tokens for part in chosen) + sum(tokens for _, tokens in self.library.values())


def account(projection: ViewBuilder, window: int, library: Mapping[str, tuple[int, int]]) -> Breakdown:
    return Breakdown(sorted(_parts(projection), key=lambda part: get_args(Layer).index(part.layer)), window, library)


def _part(piece: PromptPart) -> Part:
    return Part(piece.layer, piece.name, estimate_tokens(piece.text), piece.trust, piece.why)


def _parts(projection: ViewBuilder) -> Iterator[Part]:
    if frame := projection.frame:
        yield from map(_part, frame.pieces)
        names = ", ".join(tool.name for tool in frame.tools)
        yield Part("routing", "listed tools", sum(tool.tokens for tool in frame.tools), Trust.HIGH, f"always: {names}")
    rest: dict[str, list[tuple[int, Trust]]] = {}
    for entry in projection.shown:
        parts = list(map(_part, entry.pieces))
        yield from parts
        name = {"user": "requests", "assistant": "replies", "tool": "results"}[entry.message.role]
        rest.setdefault(name, []).append((entry.message.tokens - sum(part.tokens for part in parts), entry.trust))
    for name, found in rest.items():
        tokens, trust = sum(each[0] for each in found), min(each[1] for each in found)
        yield Part("working", f"{name} ({len(found)})", max(0, tokens), trust, "the conversation")
