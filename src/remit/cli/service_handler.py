"""Run a command that a terminal has handed to the service, in that terminal's folder and with its environment."""

import base64
import io
import re
from pathlib import Path
from typing import Any, TextIO, cast

import psutil
from cyclopts import CycloptsError

from remit.api.run_options import Answer, Answers, Approval, Options
from remit.cli import exit_status, service_client
from remit.cli.commands import run
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS
from remit.cli.ui.terminal import Remote, remote
from remit.present import to_json
from remit.service import environment
from remit.service.service import Service
from remit.web.cli_socket import CliConnection

_COMMANDS = {getattr(run, name) for name in service_client.HANDED_COMMANDS}
_PROCESS_TRAITS = service_client.process_traits()  # as of the running code, which an upgrade does not change


class _Stream(io.TextIOBase):
    """Standard output or error of the terminal, reached through its connection."""

    def __init__(self, line: CliConnection, name: str, traits: dict[str, Any]) -> None:
        self._line = line
        self._name = name
        self._traits = traits

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return str(self._traits["encoding"])

    def isatty(self) -> bool:
        return bool(self._traits["terminal"])

    def write(self, text: str) -> int:
        if text:
            self._line.send({self._name: text})
        return len(text)


def _would_behave_the_same(root: Path, request: dict[str, Any], arguments: dict[str, Any], servers: object) -> bool:
    """Whether the command would do here what it would in its own process. `servers` are the service's MCP servers."""
    flags = arguments.get("flags", NO_FLAGS)
    model = arguments.get("run_flags", NO_RUN_FLAGS).model or request["environment"].get("REMIT_MODEL", "")
    model_paths = [Path(name) for name in (model, model.partition(":")[2]) if name]
    names_own_descriptor = any(re.search(r"(^|[=@])/(dev|proc/self)/", token) for token in request["tokens"])
    if flags.workspace != request["workspace"] or request["fixed"] != _PROCESS_TRAITS or names_own_descriptor:
        return False
    try:
        if any(not path.is_absolute() and (request["folder"] / path).is_file() for path in model_paths):
            return False
        return environment.mcp_servers(root) == servers and not environment.is_started_by_a_run(root, request["pid"])
    except (OSError, psutil.Error):
        return False


async def run_handed_command(service: Service, request: dict[str, Any], line: CliConnection) -> None:
    """Run the command, or decline it so that the terminal runs it itself."""
    from remit.cli.main import parse_command, report_error

    async def approver(approvals: list[Approval]) -> Answers | None:
        async with service.slot_released():
            answers = await line.ask("approvals", list(map(to_json.approval, approvals)))
        if answers is None:
            return None
        return [Answer(**answer) if isinstance(answer, dict) else answer for answer in answers]

    async def choose(question: str, words: list[str]) -> str | None:
        async with service.slot_released():
            word = await line.ask("choice", [question, words])
        return str(word) if word in words else None

    async def work(options: Options) -> int:
        terminal.on = options["on"]
        return int(await command(*bound.args, **bound.kwargs))

    root = service.workspace.path
    own_servers = environment.mcp_servers(root)
    environment.use_terminal_variables(request["environment"])
    try:
        command, bound = parse_command(request["tokens"])
    except CycloptsError:
        line.send({"declined": True})
        return
    if command not in _COMMANDS or not _would_behave_the_same(root, request, bound.arguments, own_servers):
        line.send({"declined": True})
        return
    piped = await line.ask("start", command is run.run)
    if piped is None:
        return
    terminal = Remote(
        service.workspace,
        Path(request["folder"]),
        request["environment"],
        out=cast(TextIO, _Stream(line, "out", request["out"])),
        err=cast(TextIO, _Stream(line, "err", request["err"])),
        size=request["out"]["size"] or request["err"]["size"],
        approver=approver if request["attended"] else None,
        piped=base64.b64decode(piped),
        choose=choose if request["attended"] else None,
    )
    remote.set(terminal)
    status = exit_status.INTERRUPTED
    try:
        status = await service.drive(work)
    except Exception as error:
        status = exit_status.FAILED  # if it is a bug, the next line raises it again
        status = report_error(error)
    finally:
        if service.closing:
            terminal.err.write("The service is shutting down. It resumes the run when it is back.\n")
        line.send({"exit": status})
