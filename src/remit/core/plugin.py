"""What another package can add."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from remit.core.tool import Tool

# It gets what a CEL check can name, and the words after its own name. It returns why the work fails, or None.
PluginCheck = Callable[[Mapping[str, Any], str], Any]


@dataclass(frozen=True)
class Plugin:
    """An entry point in the group `remit.plugins` takes its table of the settings, and returns one of these."""

    tools: Sequence[Tool | Callable[..., Any]] = ()
    checks: Mapping[str, PluginCheck] = field(default_factory=dict)
    channel: Callable[[str], Any] | None = None  # it is given each message's text, and raises to be given it again
