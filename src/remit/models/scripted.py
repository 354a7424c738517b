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
    """A tool call for a script."""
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
        self._window, self._keeps_views = window, keeps_views
        if callable(script):
            self._script = script
        else:
            lines = iter([script] if isinstance(script, str) else script)
            self._script = lambda view: next(lines, ModelError("The script has no more replies."))

    @classmethod
    def from_file(cls, path: Path, name: str) -> "ScriptedModel":
        """A JSON list of replies, with a call as `{"tool": ..., "arguments": ...}`.

        The reply is chosen by how many the conversation already has, so a resumed run carries on in place.
        """

        def line(item: Any) -> Any:
            if isinstance(item, list):
                return [line(each) for each in item]
            return item if isinstance(item, str) else call(item["tool"], **item.get("arguments", {}))

        try:
            lines = line(json.loads(path.read_bytes()))[:]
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
        self.views += [view] * self._keeps_views
        line = self._script(view)
        line = await line if inspect.isawaitable(line) else line
        if isinstance(line, Exception):
            raise line
        line = json.dumps(dict(line)) if isinstance(line, Mapping) else line
        parts = line if isinstance(line, list | tuple) else [line]
        if strange := [part for part in parts if not isinstance(part, str | Call)]:
            raise ModelError(f"The script gave {strange[0]!r:.80}, which is neither text nor a call.")
        text = "".join(part for part in parts if isinstance(part, str))
        calls = tuple(part for part in parts if isinstance(part, Call))
        if text:
            listener(Delta(text))
        written = estimate_tokens(text + "".join(json.dumps(each.arguments) for each in calls))
        written = min(written, view.longest_reply or written)
        return Reply(text, calls, self.name, Usage(input_tokens=view.tokens, output_tokens=written))

    async def close(self) -> None:
        pass


def no_model() -> ScriptedModel:
    """For a run whose work is all code's: it needs no key or download, and a call of it fails."""
    return ScriptedModel((), name="no model")
