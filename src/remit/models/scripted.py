"""A model that answers from a script, for tests. It proves wiring, never the quality of answers."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from remit.core.errors import ModelError, UsageError
from remit.core.model import Reply, Usage
from remit.core.updates import Delta, Listener
from remit.core.view import Call, View, estimate_tokens

Line = str | Mapping[str, Any] | Call | Sequence[str | Call] | Exception
Script = Callable[[View], Line | Awaitable[Line]]


def call(name: str, /, **arguments: Any) -> Call:
    """Make a tool call for a script."""
    return Call(id="", name=name, arguments=arguments)


class ScriptedModel:
    """Plays a list of replies, or asks a function of the view for each.

    A reply is text, a `call(...)`, a list of those for one step, a dictionary to say as JSON, or an exception to raise.
    Every view that it was sent is kept in `views`.
    """

    def __init__(
        self,
        script: Iterable[Line] | Script,
        *,
        name: str = "scripted",
        window: int = 200_000,
        keeps_views: bool = True,
    ) -> None:
        self.name = name
        self.views: list[View] = []
        self._window = window
        self._keeps_views = keeps_views
        if callable(script):
            self._script = script
        else:
            lines = iter([script] if isinstance(script, str) else script)
            self._script = lambda view: next(lines, ModelError("The script has no more replies."))

    @classmethod
    def from_file(cls, path: Path, name: str) -> "ScriptedModel":
        """Load a JSON list of replies, with a call written as `{"tool": ..., "arguments": ...}`.

        The reply is chosen by how many the conversation already has, so a resumed run continues in the right place.
        """

        def parse(item: Any) -> Any:
            if isinstance(item, list):
                return [parse(part) for part in item]
            return item if isinstance(item, str) else call(item["tool"], **item.get("arguments", {}))

        try:
            lines = parse(json.loads(path.read_bytes()))[:]  # the slice raises TypeError for a lone call
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not a JSON list of replies: {error}") from error

        def script(view: View) -> Line:
            played = sum(message.role == "assistant" for message in view.messages)
            return lines[played] if played < len(lines) else ModelError(f"{path} has no more replies.")

        return cls(script, name=name)

    async def window(self, listener: Listener) -> int:
        return self._window

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def reply(self, view: View, listener: Listener) -> Reply:
        if self._keeps_views:
            self.views.append(view)
        line = self._script(view)
        if inspect.isawaitable(line):
            line = await line
        if isinstance(line, Exception):
            raise line
        if isinstance(line, Mapping):
            line = json.dumps(dict(line))
        parts = line if isinstance(line, list | tuple) else [line]
        invalid = [part for part in parts if not isinstance(part, str | Call)]
        if invalid:
            raise ModelError(f"The script gave {invalid[0]!r:.80}, which is neither text nor a call.")
        text = "".join(part for part in parts if isinstance(part, str))
        calls = tuple(part for part in parts if isinstance(part, Call))
        if text:
            listener(Delta(text))
        output_tokens = estimate_tokens(text + "".join(json.dumps(tool_call.arguments) for tool_call in calls))
        output_tokens = min(output_tokens, view.longest_reply or output_tokens)
        return Reply(text, calls, self.name, Usage(input_tokens=view.tokens, output_tokens=output_tokens))

    async def close(self) -> None:
        pass


def no_model() -> ScriptedModel:
    """Return a model for a run that only executes code. It needs no key or download, and fails if called."""
    return ScriptedModel((), name="no model")
