"""`shell`: run a command in the working folder."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.core.secrets import Secrets
from remit.core.tool import Effect, Output, Scope, Tool, parameters
from remit.store.files import size_text
from remit.store.text import NotTextError, decode

LONGEST_SECONDS = 3600
# Nobody is there to press a key.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "NO_COLOR": "1"}


def program() -> str | None:
    """Always a POSIX shell, because the gate reads commands as one would."""
    if sys.platform == "win32":  # the `bash` on the path there may be another machine's (WSL)
        places = [folder / "bin" / "bash.exe" for folder in Path(shutil.which("git") or ".").parents]
        return next((str(place) for place in places if place.is_file()), None)
    return shutil.which("bash") or shutil.which("sh")


def readable(output: bytes) -> str:
    try:
        return decode(output, "output").rstrip()
    except NotTextError:
        text = output.decode(errors="replace").replace("\0", "\n")  # as `find -print0` writes it
        return text if text.count("\ufffd") < len(text) / 20 else f"[{size_text(len(output))} of binary output]"


def shell_tool(secrets: Secrets, seconds: float) -> Tool:
    async def run(arguments: dict[str, Any], scope: Scope) -> Output:
        from remit.tools.processes import Process

        if not (shell := program()):
            raise ToolError("There is no shell here. On Windows, the owner can install Git for Windows to get one.")
        limit = min(arguments.get("timeout", seconds), max(seconds, LONGEST_SECONDS))
        process = Process([shell, "-c", arguments["command"]], scope.folder, secrets.scrub(os.environ) | _UNATTENDED)
        try:
            status = await process.wait(limit)
        finally:
            process.end()
        text = readable(process.output)
        if status == 0:
            return Output(text or "[no output]")
        ending = f"[stopped after {limit:g} seconds]" if status is None else f"[exit status {status}]"
        return Output(f"{text}\n{ending}".lstrip("\n"), ok=False)

    return Tool(
        "shell",
        "Run a bash command in the working folder. timeout is in seconds.",
        parameters({"command": "string"}, {"timeout": {"type": "number", "exclusiveMinimum": 0}}),
        Effect.COMMAND,
        run,
    )
