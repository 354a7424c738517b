"""Hold one conversation with a runtime that is started for it and ended after it: Remit, or any command."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from remit.core.errors import ModelError, UsageError, ViewTooLongError
from remit.core.model import Model, Reply, is_suggestible
from remit.core.truncate import head_and_tail
from remit.core.updates import ignore
from remit.guard.sandbox.processes import ProcessFamily
from remit.lab.lhab.restarted import FROM_LAB, TO_LAB, ConversationRequest, ConversationResult, Refusal
from remit.store.fs.files import describe_error

LONGEST_LINE = 2**28  # bytes


@asynccontextmanager
async def _start_process(
    command: Sequence[str], folder: Path, log: Path, extra_environment: Mapping[str, str]
) -> AsyncIterator[Process]:
    """Run a command for the length of the block, then end it and everything that it started."""
    family = ProcessFamily()
    environment = {**os.environ, **family.environment, **extra_environment}
    try:
        with log.open("wb") as errors:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=folder, env=environment, stdin=PIPE, stdout=PIPE, stderr=errors, limit=LONGEST_LINE
            )
    except OSError as error:
        raise UsageError(f"The command does not start: {describe_error(error)}.") from error
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        family.end()
        await asyncio.shield(process.wait())


async def converse_with_remit(model: Model, folder: Path, key: str, request: str) -> ConversationResult:
    """Hold the conversation with Remit in a new process, and answer its model calls from this one."""
    window = await model.window(ignore)
    order = ConversationRequest(
        folder=folder, key=key, request=request, model=model.name, window=window, suggestible=is_suggestible(model)
    )
    log = folder.with_suffix(".log")
    command = [sys.executable, "-P", "-m", "remit.lab.lhab.restarted"]
    async with _start_process(command, folder, log, {}) as process:
        assert process.stdin and process.stdout
        process.stdin.write(order.model_dump_json().encode() + b"\n")
        while line := await process.stdout.readline():
            message = TO_LAB.validate_json(line)
            if isinstance(message, ConversationResult):
                return message
            answer: Reply | Refusal
            try:
                answer = await model.reply(message, ignore)
            except ModelError as error:
                answer = Refusal(why=str(error), too_long=isinstance(error, ViewTooLongError))
            process.stdin.write(FROM_LAB.dump_json(answer) + b"\n")
    raise UsageError(f"A conversation's process died. {head_and_tail(log.read_text('utf-8', 'replace'), 0, 1000)}")


async def converse_with_command(
    command: Sequence[str], folder: Path, state: Path, request: str, minutes: float
) -> ConversationResult:
    """Hold the conversation with another runtime's command.

    The request goes to standard input, and to `{request}` in any word. The answer is standard output.
    """
    state.mkdir(exist_ok=True)
    values = {"{folder}": str(folder), "{state}": str(state), "{request}": request}
    words = list(command)
    for name, value in values.items():
        words = [word.replace(name, value) for word in words]
    async with _start_process(words, folder, folder.with_suffix(".log"), {"LHAB_STATE": str(state)}) as process:
        try:
            output, _ = await asyncio.wait_for(process.communicate(request.encode()), 60 * minutes)
        except TimeoutError:
            return ConversationResult(answer="", ended="minutes", process=process.pid)
        ended = f"exit {process.returncode}" if process.returncode else "answered"
        return ConversationResult(answer=output.decode(errors="replace").strip(), ended=ended, process=process.pid)
