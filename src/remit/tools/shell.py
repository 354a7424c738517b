"""`shell` and `job`. The engine runs the commands, since it confines and watches them."""

import re
from typing import Any

from remit.core.tool import Effect, Output, Scope, Tool, parameters
from remit.store.files import size_text
from remit.store.text import NotTextError, decode

_COLOURS = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


def readable(output: bytes) -> str:
    output = _COLOURS.sub(b"", output)  # some programs ignore NO_COLOR
    try:
        return decode(output, "output").rstrip()
    except NotTextError:
        text = output.decode(errors="replace").replace("\0", "\n")  # as `find -print0` writes it
        return text if text.count("\ufffd") < len(text) / 20 else f"[{size_text(len(output))} of binary output]"


SHELL = Tool(
    "shell",
    "Run a bash command in the working folder. It is sandboxed and offline; network or unconfined asks the owner. "
    "accept shows it files of that low trust. timeout is in seconds.",
    parameters(
        {"command": "string"},
        {
            "timeout": {"type": "number", "exclusiveMinimum": 0},
            "background": "boolean",
            "network": "boolean",
            "unconfined": "boolean",
            "accept": {"type": "string", "enum": ["LOW", "UNTRUSTED"]},
        },
    ),
    Effect.COMMAND,
    lambda arguments, scope: scope.run_command(),
)


async def _job(arguments: dict[str, Any], scope: Scope) -> Output:
    return await scope.poll_command(arguments["id"], arguments.get("wait", 30), stop=arguments.get("stop", False))


JOB = Tool(
    "job",
    "Get a background command's new output, after waiting up to `wait` seconds for its end; or stop it.",
    parameters({"id": "integer"}, {"wait": {"type": "number", "minimum": 0, "maximum": 600}, "stop": "boolean"}),
    Effect.NONE,
    _job,
)
