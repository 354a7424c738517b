"""Hold one conversation with a runtime that is started for it, and ended after it: ours, or any command."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from remit.core.errors import ModelError, UsageError, ViewTooLongError
from remit.core.model import Model, Reply, is_suggestible
from remit.core.truncate import ends
from remit.core.updates import ignore
from remit.guard.sandbox.processes import Family
from remit.lab.lhab.restarted import DOWN, UP, Order, Outcome, Refusal
from remit.store.fs.files import describe

LONGEST_LINE = 2**28  # bytes


@asynccontextmanager
async def _started(command: Sequence[str], folder: Path, log: Path, more: Mapping[str, str]) -> AsyncIterator[Process]:
    """Nothing that it starts outlasts it."""
    family = Family()
    environment = {**os.environ, **family.environment, **more}
    try:
        with log.open("wb") as errors:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=folder, env=environment, stdin=PIPE, stdout=PIPE, stderr=errors, limit=LONGEST_LINE
            )
    except OSError as error:
        raise UsageError(f"The command does not start: {describe(error)}.") from error
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        family.end()
        await asyncio.shield(process.wait())


async def ours(model: Model, folder: Path, key: str, request: str) -> Outcome:
    window = await model.window(ignore)
    order = Order(
        folder=folder, key=key, request=request, model=model.name, window=window, suggestible=is_suggestible(model)
    )
    log, command = folder.with_suffix(".log"), [sys.executable, "-P", "-m", "remit.lab.lhab.restarted"]
    async with _started(command, folder, log, {}) as process:
        assert process.stdin and process.stdout
        process.stdin.write(order.model_dump_json().encode() + b"\n")
        while line := await process.stdout.readline():
            if isinstance(message := UP.validate_json(line), Outcome):
                return message
            answer: Reply | Refusal
            try:
                answer = await model.reply(message, ignore)
            except ModelError as error:
                answer = Refusal(why=str(error), too_long=isinstance(error, ViewTooLongError))
            process.stdin.write(DOWN.dump_json(answer) + b"\n")
    raise UsageError(f"A conversation's process died. {ends(log.read_text('utf-8', 'replace'), 0, 1000)}")


async def theirs(command: Sequence[str], folder: Path, state: Path, request: str, minutes: float) -> Outcome:
    """The request goes to standard input, and to `{request}` in any word. The answer is standard output."""
    state.mkdir(exist_ok=True)
    values = {"{folder}": str(folder), "{state}": str(state), "{request}": request}
    words = list(command)
    for name, value in values.items():
        words = [word.replace(name, value) for word in words]
    async with _started(words, folder, folder.with_suffix(".log"), {"LHAB_STATE": str(state)}) as process:
        try:
            output, _ = await asyncio.wait_for(process.communicate(request.encode()), 60 * minutes)
        except TimeoutError:
            return Outcome(answer="", ended="minutes", process=process.pid)
        ended = f"exit {process.returncode}" if process.returncode else "answered"
        return Outcome(answer=output.decode(errors="replace").strip(), ended=ended, process=process.pid)
