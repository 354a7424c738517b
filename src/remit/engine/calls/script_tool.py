"""`script`: model-written Python in Monty. Its tool calls pass the gate, and only what it prints reaches the view.

It is never saved. A resumed run starts it again with the same clock and seed, and calls that have ended answer from
the journal, so it arrives where it was.
"""

import json
from collections.abc import Callable
from typing import Any

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.core.limits import SCRIPT_CALLS, SCRIPT_MEMORY_BYTES, SCRIPT_PRINTED_BYTES, SCRIPT_SECONDS
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.dispatch import inner_call
from remit.engine.calls.tool_context import CallContext


def _request(
    scope: CallContext, function: str, given: tuple[Any, ...], named: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """`read("a.md")`, `read(path="a.md")` and `use("server/tool", {...})` all work."""
    if function == "use" and given:
        function, named = given[0], {**(given[1] if len(given) > 1 else named.pop("arguments", {})), **named}
    elif tool := scope.context.toolbox.named(function):
        if len(given) > len(fields := list(tool.parameters.get("properties", ()))):
            raise TypeError(f"{function} takes {', '.join(fields)}")
        named = dict(zip(fields, given, strict=False)) | named
    elif function != "use":
        raise NameError(f"name '{function}' is not defined")
    if not isinstance(function, str) or SCRIPT.name in (function, named.get("name") if function == "use" else None):
        raise TypeError("a script can call any tool but script, by its name")
    return function, json.loads(json.dumps(named, allow_nan=False))


async def _answer(scope: CallContext, number: int, asked: Any, note: Callable[[Trust, tuple[str, ...]], None]) -> Any:
    try:
        name, arguments = _request(scope, asked.function_name, asked.args, dict(asked.kwargs))
    except (TypeError, ValueError, NameError) as error:
        return {"exception": error}
    attempt = await inner_call(scope.context, call := f"{scope.call}-{number}", "script", name, arguments)
    masked = scope.context.recorder.secrets.mask_all(arguments)
    if attempt.call.signature != fingerprint(name, masked, None):
        raise ToolError(f"The script took another path when it was resumed, at call {call}. It was stopped there.")
    assert attempt.result
    note(attempt.trust, attempt.sources)
    text = attempt.result.whole or attempt.result.text
    return {"return_value": text} if attempt.result.outcome == "ok" else {"exception": RuntimeError(text[-2000:])}


async def _run(arguments: dict[str, Any], scope: ToolContext) -> Output:
    import pydantic_monty as monty

    assert isinstance(scope, CallContext)
    levels, sources, printed, calls = [Trust.MEDIUM], list[str](), monty.CollectString(SCRIPT_PRINTED_BYTES), 0

    def note(trust: Trust, cited: tuple[str, ...]) -> None:
        levels.append(trust)
        sources.extend(cited)

    limits: Any = {
        "max_feed_duration_secs": SCRIPT_SECONDS,
        "max_memory": SCRIPT_MEMORY_BYTES,
        "max_suspensions": 2 * SCRIPT_CALLS,
    }
    policy: Any = {"datetime": scope.context.run.started, "random_start": {"seed": scope.call}, "sleep": "zero"}
    try:
        async with monty.AsyncMonty() as pool, pool.checkout(limits=limits, os_policy=policy) as session:
            state: Any = await session.feed_start(arguments["code"], print_callback=printed)
            while not isinstance(state, monty.MontyComplete):
                if not isinstance(state, monty.AsyncFunctionSnapshot):
                    state = await state.resume_auto()
                elif state.is_os_function:  # files and the environment are reached through tools, or not at all
                    state = await state.resume_not_handled()
                elif (calls := calls + 1) > SCRIPT_CALLS:
                    raise ToolError(f"A script may make {SCRIPT_CALLS:,} calls.")
                else:
                    state = await state.resume(await _answer(scope, calls, state, note))
            ok, last = True, "" if state.output is None else str(state.output)
    except (monty.MontyError, ToolError) as error:
        ok, last = (
            False,
            error.display() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else str(error),
        )
    text = f"{printed.output}{last}".strip() or "[It printed nothing.]"
    return Output(text, ok, min(levels), tuple(dict.fromkeys(sources))[:50])


SCRIPT = Tool(
    "script",
    "Run Python that calls your tools, and see only what it prints: for many like calls, or to filter large results."
    "\n\nEach tool is a function that returns text and raises RuntimeError if it fails: read(path), shell(command), "
    'use("server/tool", {...}). It can import json, re, math and datetime, and has no files or network of its own.',
    parameters({"code": "string"}),
    Effect.DELEGATE,
    _run,
)
