"""What the engine needs from a model."""

from dataclasses import dataclass, field
from typing import Protocol

from remit.core.base import Record
from remit.core.updates import Listener
from remit.core.view import Call, View


class Usage(Record):
    """The tokens and cost of one or more model calls."""

    input_tokens: int = 0  # includes the two cache figures
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = 0.0  # None when the price is unknown, which is not the same as free

    @property
    def counted(self) -> int:
        """The tokens that count against a cap: all but those read from the provider's cache."""
        return self.input_tokens - self.cache_read_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        unknown = self.cost_usd is None or other.cost_usd is None
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost_usd=None if unknown else (self.cost_usd or 0.0) + (other.cost_usd or 0.0),
        )


@dataclass(frozen=True)
class Reply:
    """What a model returned for one request."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    native: str | None = None  # what the provider needs sent back: reasoning, signatures
    truncated: bool = False  # it ended at the output limit
    cost_is_stated: bool = False  # by the provider, and not worked out from a price
    rationed: bool = False  # it was truncated by a limit that the budget set


class Model(Protocol):
    """The interface that every model provider implements."""

    @property
    def name(self) -> str: ...

    async def window(self, listener: Listener) -> int:
        """Return the most tokens that one request and its reply may hold."""

    def cost(self, usage: Usage) -> float | None:
        """Return the most that this usage would cost, in dollars, or None if the price is unknown."""

    async def reply(self, view: View, listener: Listener) -> Reply:
        """Stream text to the listener and return the whole reply, or raise ModelError."""

    async def close(self) -> None:
        """Release connections. The model can still be used afterwards."""


def is_suggestible(model: Model) -> bool:
    """Whether the model takes any way out that a prompt mentions. This is known only after `window` was called."""
    return bool(getattr(model, "suggestible", False))


def takes_price_ceiling(model: Model) -> bool:
    """Whether the model's provider chooses among prices, and keeps to a view's `price_ceiling`."""
    return bool(getattr(model, "takes_price_ceiling", False))
