"""`script`: model-written Python in Monty. Its tool calls pass the gate, and only what it prints reaches the view.

Its state is never saved. A resumed run starts it again with the same clock and seed, and calls that have ended answer
from the journal, so it arrives where it was.
"""

import json
from typing import Any

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.core.limits import SCRIPT_CALLS, SCRIPT_MEMORY_BYTES, SCRIPT_PRINTED_BYTES, SCRIPT_SECONDS
from remit.core.run import CallState
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.calls.tool_context import CallContext, engine_tool


def _parse_call(
    context: CallContext, function: str, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Return the tool's name and arguments. `read("a.md")`, `read(path="a.md")` and `use("a/b", {...})` all work."""
    if function == "use" and positional:
        function = positional[0]
        arguments = positional[1] if len(positional) > 1 else keywords.pop("arguments", {})
        keywords = {**arguments, **keywords}
    else:
        tool = context.context.toolbox.named(function)
        if tool:
            fields = list(tool.parameters.get("properties", ()))
            if len(positional) > len(fields):
                raise TypeError(f"{function} takes {', '.join(fields)}")
            keywords = dict(zip(fields, positional, strict=False)) | keywords
        elif function != "use":
            raise NameError(f"name '{function}' is not defined")
    target = keywords.get("name") if function == "use" else function
    if not isinstance(function, str) or target == SCRIPT.name:
        raise TypeError("a script can call any tool but script, by its name")
    return function, json.loads(json.dumps(keywords, allow_nan=False))


async def _call_tool(context: CallContext, number: int, request: Any, made: list[CallState]) -> Any:
    """Make the call that the script has paused at, add it to `made`, and return what Monty resumes with."""
    try:
        name, arguments = _parse_call(context, request.function_name, request.args, dict(request.kwargs))
    except (TypeError, ValueError, NameError) as error:
        return {"exception": error}
    call_id = f"{context.call}-{number}"
    state = await make_inner_call(context.context, call_id, "script", name, arguments)
    if state.call.signature != fingerprint(name, context.secrets.mask_all(arguments), None):
        raise ToolError(f"The script took another path when it was resumed, at call {call_id}. It was stopped there.")
    assert state.result
    made.append(state)
    text = state.result.whole or state.result.text
    if state.result.outcome != "ok":
        return {"exception": RuntimeError(text[-2000:])}
    return {"return_value": text}


async def _interpret(context: CallContext, code: str, printed: Any, made: list[CallState]) -> str:
    """Run the code to its end, and return the value of its last expression."""
    import pydantic_monty as monty

    limits: Any = {
        "max_feed_duration_secs": SCRIPT_SECONDS,
        "max_memory": SCRIPT_MEMORY_BYTES,
        "max_suspensions": 2 * SCRIPT_CALLS,
    }
    policy: Any = {"datetime": context.context.run.started, "random_start": {"seed": context.call}, "sleep": "zero"}
    call_count = 0
    async with monty.AsyncMonty() as pool, pool.checkout(limits=limits, os_policy=policy) as session:
        progress: Any = await session.feed_start(code, print_callback=printed)
        while not isinstance(progress, monty.MontyComplete):
            if not isinstance(progress, monty.AsyncFunctionSnapshot):
                progress = await progress.resume_auto()
            elif progress.is_os_function:  # files and the environment are reached through tools, or not at all
                progress = await progress.resume_not_handled()
            else:
                call_count += 1
                if call_count > SCRIPT_CALLS:
                    raise ToolError(f"A script may make {SCRIPT_CALLS:,} calls.")
                progress = await progress.resume(await _call_tool(context, call_count, progress, made))
        return "" if progress.output is None else str(progress.output)


@engine_tool
async def _run_script(arguments: dict[str, Any], context: CallContext) -> Output:
    import pydantic_monty as monty

    printed = monty.CollectString(SCRIPT_PRINTED_BYTES)
    made: list[CallState] = []
    ok = False
    try:
        ending = await _interpret(context, arguments["code"], printed, made)
        ok = True
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        ending = error.display()
    except (monty.MontyError, ToolError) as error:
        ending = str(error)
    text = f"{printed.output}{ending}".strip() or "[It printed nothing.]"
    trust = min([Trust.MEDIUM, *(state.trust for state in made)])
    sources = dict.fromkeys(source for state in made for source in state.sources)
    return Output(text, ok, trust, tuple(sources)[:50])


SCRIPT = Tool(
    "script",
    "Run Python that calls your tools, and see only what it prints: for many like calls, or to filter large results."
    "\n\nEach tool is a function that returns text and raises RuntimeError if it fails: read(path), shell(command), "
    'use("server/tool", {...}). It can import json, re, math and datetime, and has no files or network of its own.',
    parameters({"code": "string"}),
    Effect.DELEGATE,
    _run_script,
)
