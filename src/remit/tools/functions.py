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
from remit.tools.function_schema import arguments_of, unwrapped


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
    """The docstring describes the tool and the annotations give its schema. The function may be async.

    After a crash, only a `read_only` or `idempotent` tool is run again unasked. With `ask`, every call needs the
    owner or an allow rule. `trust` is the level of what it returns: lower it for text that strangers wrote.
    A `lasting` tool sends or destroys something, so it asks each time. One that `fetches` only gets its `url`, and is
    judged as `fetch` is. A run below the trust that it `needs` is refused. `pre` and `post` are CEL conditions on
    `args` and `result`. `effects` says what a call does to the world, with `{{argument}}` filled in, for the record.
    """
    if not callable(function):
        raise UsageError(f"A tool is a function, and this is {function!r:.80}.")
    name = name or getattr(unwrapped(function), "__name__", "")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(f'"{name}" cannot name a tool. Use tool(function, name="...") with letters, digits and _.')
    adapter, schema = arguments_of(function, name)

    async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
        try:
            given = adapter.validate_json(json.dumps(arguments))
        except ValueError as error:
            return Output(f"Wrong arguments for {name}: {_problems(error)}", ok=False, trust=trust)
        try:
            text = await _result(function, given)
        except ToolError as error:
            return Output(str(error), ok=False, trust=trust)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # the model is told, and may try another way
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            logging.getLogger("remit.tools").info("The tool %s raised.", name, exc_info=True)
            return Output(f"{type(error).__name__}: {error}", ok=False, trust=trust)
        return Output(text, trust=trust, outside=trust < Trust.MEDIUM)

    if fetches and "url" not in schema.get("required", ()):
        raise UsageError(f"{name} fetches, so it needs an argument named url.")
    effect = Effect.OUTWARD if ask or lasting else Effect.FETCH if fetches else Effect.NONE if read_only else Effect.ACT
    about, harm = inspect.getdoc(unwrapped(function)) or name, "an act on the outside world" if lasting else None
    before, after = (_condition(name, each) for each in (pre, post))
    return Tool(
        name, about, schema, effect, run, idempotent or read_only, needs, harm, pre=before, post=after, effects=effects
    )


async def _result(function: Callable[..., Any], arguments: dict[str, Any]) -> str:
    def called() -> Any:
        result = function(**arguments)
        return list(result) if inspect.isgenerator(result) else result

    result = await in_thread(called)
    result = await result if inspect.isawaitable(result) else result
    result = [each async for each in result] if inspect.isasyncgen(result) else result
    text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
    return "Done." if result is None else text or "[empty]"


def _problems(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())


def _condition(name: str, text: str | None) -> tuple[Check, ...]:
    try:
        return (Check(kind="cel", value=text),) if text and conditions.compiled(text, conditions.IN_CHECKS) else ()
    except ValueError as error:
        raise UsageError(f"The condition `{text}` of {name} is wrong: {str(error).splitlines()[0]}.") from error
