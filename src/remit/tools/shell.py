"""`shell` and `job`. The engine runs the commands, since it confines and watches them."""

from typing import Any, Literal

from remit.core.terminal_text import without_redrawing
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.store.fs.files import format_size

ShellLocation = Literal["sandbox", "container", "bare"]  # where commands run
_DESCRIPTIONS: dict[ShellLocation, str] = {
    "sandbox": "Run a bash command in a sandbox with the project and a private /tmp and ~. cd, exports and /tmp last "
    "for the conversation. Package installs, git and HTTP(S) downloads work with no flag. For a server, set "
    "background=true. network=true (to upload, or reach the owner's own servers) and unconfined=true (their files and "
    "logins, as for git push) ask the owner. timeout is in seconds.",
    "container": "Run a bash command in this container. cd and exports last for the conversation. For a server, set "
    "background=true. timeout is in seconds.",
    "bare": "Run a bash command on the owner's machine. There is no sandbox, so the owner is asked about most "
    "commands. cd lasts for the conversation. For a server, set background=true. timeout is in seconds.",
}
_USUAL_ARGUMENTS = {"timeout": {"type": "number", "exclusiveMinimum": 0}, "background": "boolean"}
_REACH_ARGUMENTS = {"network": "boolean", "unconfined": "boolean", "secrets": "boolean"}
_RARE_ARGUMENTS = {"accept": {"type": "string", "enum": ["LOW", "UNTRUSTED"]}}


def as_terminal_text(output: bytes) -> str:
    """Turn a command's output into the text that a terminal would end up showing."""
    text = output.decode(errors="replace").replace("\0", "\n")  # as `find -print0` writes it
    if text.count("\ufffd") > max(3, len(text) / 5):
        return f"[{format_size(len(output))} of binary output]"
    return without_redrawing(text).rstrip()


def shell_tool(setting: ShellLocation) -> Tool:
    """Make the tool, with a description that fits this machine. Rare arguments are explained only when needed."""
    return Tool(
        "shell",
        _DESCRIPTIONS[setting],
        parameters({"command": "string"}, _USUAL_ARGUMENTS | _REACH_ARGUMENTS | _RARE_ARGUMENTS),
        Effect.COMMAND,
        lambda arguments, context: context.run_command(),
        short=parameters(
            {"command": "string"}, _USUAL_ARGUMENTS | _REACH_ARGUMENTS if setting == "sandbox" else _USUAL_ARGUMENTS
        ),
    )


async def _poll_job(arguments: dict[str, Any], context: ToolContext) -> Output:
    return await context.poll_command(arguments.get("id"), arguments.get("wait"), stop=arguments.get("stop", False))


JOB = Tool(
    "job",
    "Get a background job's new output, after waiting up to `wait` seconds for its end; or stop it. "
    "With no id, list the jobs.",
    parameters({}, {"id": "integer", "wait": {"type": "number", "minimum": 0, "maximum": 600}, "stop": "boolean"}),
    Effect.NONE,
    _poll_job,
)
