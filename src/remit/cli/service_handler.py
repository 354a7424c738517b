"""Carry out, inside the service, a command that a terminal has handed over: in its folder, with its environment."""

import base64
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, cast

import psutil
from cyclopts import CycloptsError

from remit.api.options import Answers, Options
from remit.cli import service_client
from remit.cli.commands import run
from remit.cli.options import HOW, WHERE
from remit.cli.ui.terminal import Remote, remote
from remit.core.errors import UsageError
from remit.engine.calls.approvals import Answer, Approval
from remit.guard.sandbox.processes import inside_a_run
from remit.integrations.mcp import mcp_config
from remit.present import to_json
from remit.service.service import Service
from remit.store.config import environment
from remit.web.cli_socket import Line

_COMMANDS = {getattr(run, name) for name in service_client.HANDED}


class _Stream(io.TextIOBase):
    def __init__(self, line: Line, name: str, about: dict[str, Any]) -> None:
        self._line, self._name, self._about = line, name, about

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return str(self._about["encoding"])

    def isatty(self) -> bool:
        return bool(self._about["terminal"])

    def write(self, text: str) -> int:
        if text:
            self._line.send({self._name: text})
        return len(text)


def _servers(service: Service) -> object:
    with suppress(UsageError):
        return mcp_config.load(service.runtime.layout.servers)
    return None


def _is_alike(service: Service, request: dict[str, Any], given: dict[str, Any], servers: object) -> bool:
    """Whether it would behave here as it would in its own process. `servers` are the service's."""
    where, how = given.get("where", WHERE), given.get("how", HOW)
    model = how.model or request["environment"].get("REMIT_MODEL", "")
    files = [Path(each) for each in (model, model.partition(":")[2]) if each]
    try:
        return (
            (where.workspace, request["fixed"]) == (request["workspace"], FIXED)
            and not any(not each.is_absolute() and (request["folder"] / each).is_file() for each in files)
            and not any(
                re.search(r"(^|[=@])/(dev|proc/self)/", each) for each in request["tokens"]
            )  # its own descriptors
            and _servers(service) == servers
            and not inside_a_run(service.workspace.path, request["pid"])
        )
    except (OSError, psutil.Error):
        return False


FIXED = service_client.fixed()  # as of the code that is running, which an upgrade does not change


async def carry(service: Service, request: dict[str, Any], line: Line) -> None:
    from remit.cli.main import parsed, status_for

    async def approver(approvals: list[Approval]) -> Answers | None:
        async with service.aside():
            given = await line.ask("approvals", list(map(to_json.approval, approvals)))
        return given and [Answer(**each) if isinstance(each, dict) else each for each in given]

    async def work(options: Options) -> int:
        terminal.on = options["on"]
        return int(await command(*given.args, **given.kwargs))

    servers = _servers(service)
    environment.lent.set(request["environment"])
    try:
        command, given = parsed(request["tokens"])
    except CycloptsError:
        return line.send({"declined": True})
    if command not in _COMMANDS or not _is_alike(service, request, given.arguments, servers):
        return line.send({"declined": True})
    if (piped := await line.ask("start", command is run.run)) is None:
        return None
    out, err = (cast(TextIO, _Stream(line, name, request[name])) for name in ("out", "err"))
    size, asks = request["out"]["size"] or request["err"]["size"], approver if request["attended"] else None
    terminal = Remote(service.workspace, Path(request["folder"]), request["environment"], out, err, size, asks)
    terminal.piped = base64.b64decode(piped)
    remote.set(terminal)
    status = 130
    try:
        status = await service.drive(work)
    except Exception as error:
        status = 1
        status = status_for(error)
    finally:
        if service.closing:
            err.write("The service is shutting down. It carries on with the run when it is back.\n")
        line.send({"exit": status})
    return None
