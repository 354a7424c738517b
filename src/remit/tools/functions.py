"""Make a tool of a plain Python function."""

import asyncio
import inspect
import json
import logging
import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from remit.core.checks import Check
from remit.core.errors import ToolError, UsageError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext
from remit.core.trust import Trust
from remit.guard import conditions
from remit.tools.function_schema import describe_arguments, unwrap_partial


def tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    ask: bool = False,
    lasting: bool = False,
    fetches: bool = False,
    needs: Trust = Trust.UNTRUSTED,
    trust: Trust = Trust.MEDIUM,
    pre: str | None = None,
    post: str | None = None,
    effects: str | None = None,
) -> Tool:
    """Make a tool of a function, which may be async. Its docstring describes it, and its annotations give its schema.

    After a crash, only a `read_only` or `idempotent` tool is run again unasked. With `ask`, every call needs the
    owner or an allow rule. `trust` is the level of what it returns: lower it for text that strangers wrote.
    A `lasting` tool sends or destroys something, so it asks each time. One that `fetches` only gets its `url`, and is
    judged as `fetch` is. A run below the trust that it `needs` is refused. `pre` and `post` are CEL conditions on
    `args` and `result`. `effects` says what a call does to the world, with `{{argument}}` filled in, for the record.
    """
    if not callable(function):
        raise UsageError(f"A tool is a function, and this is {function!r:.80}.")
    name = name or getattr(unwrap_partial(function), "__name__", "")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(f'"{name}" cannot name a tool. Use tool(function, name="...") with letters, digits and _.')
    adapter, schema = describe_arguments(function, name)

    async def run(arguments: dict[str, Any], context: ToolContext) -> Output:
        try:
            validated = adapter.validate_json(json.dumps(arguments))
        except ValueError as error:
            return Output(f"Wrong arguments for {name}: {_describe_errors(error)}", ok=False, trust=trust)
        try:
            text = await _call_for_text(function, validated)
        except ToolError as error:
            return Output(str(error), ok=False, trust=trust)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # the model is told, and may try another way
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            logging.getLogger("remit.tools").info("The tool %s raised.", name, exc_info=True)
            return Output(f"{type(error).__name__}: {error}", ok=False, trust=trust)
        return Output(text, trust=trust, outside=trust < Trust.MEDIUM)

    if fetches and "url" not in schema.get("required", ()):
        raise UsageError(f"{name} fetches, so it needs an argument named url.")
    if ask or lasting:
        effect = Effect.OUTWARD
    elif fetches:
        effect = Effect.FETCH
    elif read_only:
        effect = Effect.NONE
    else:
        effect = Effect.ACT
    return Tool(
        name,
        inspect.getdoc(unwrap_partial(function)) or name,
        schema,
        effect,
        run,
        idempotent=idempotent or read_only,
        needs=needs,
        lasting="an act on the outside world" if lasting else None,
        pre=_compile_condition(name, pre),
        post=_compile_condition(name, post),
        effects=effects,
    )


async def _call_for_text(function: Callable[..., Any], arguments: dict[str, Any]) -> str:
    """Call a function, a generator or the async form of either, and return its result as text."""

    def call() -> Any:
        result = function(**arguments)
        return list(result) if inspect.isgenerator(result) else result

    result = await in_thread(call)
    if inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        result = [item async for item in result]
    if result is None:
        return "Done."
    text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
    return text or "[empty]"


def _describe_errors(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, details['loc']))}: {details['msg']}" for details in error.errors())


def _compile_condition(name: str, text: str | None) -> tuple[Check, ...]:
    try:
        if text and conditions.compile_condition(text, conditions.CHECK_VARIABLES):
            return (Check(kind="cel", value=text),)
    except ValueError as error:
        raise UsageError(f"The condition `{text}` of {name} is wrong: {str(error).splitlines()[0]}.") from error
    return ()
