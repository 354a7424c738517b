"""`remit serve`; `remit open`, which shows its console; and `remit service`, which has the system start it."""

import asyncio
import json
import logging
import os
import re
import secrets
import sys
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from remit.api.workspace import Workspace
from remit.cli.options import WHERE, ModelName, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, print_json, print_plain, say, wait_for
from remit.core import events as ev
from remit.core import service_address, threads
from remit.core.errors import UsageError
from remit.core.formatting import counted, visible
from remit.core.updates import Update
from remit.service import units
from remit.store.formats.encoding import read_text
from remit.store.fs.layout import Layout

if TYPE_CHECKING:
    from remit.service.service import Service

app = App(name="service", help="Have the system keep `remit serve` running.")
Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))]


def _variables(layout: Layout) -> dict[str, str]:
    """A service that the system starts has none of the shell's."""
    path, found = layout.root / service_address.ENVIRONMENT, {}
    for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        if setting := re.fullmatch(r"""\s*(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(["']?)([^\0]*?)\2\s*""", line):
            found[setting[1]] = setting[3]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UsageError(f"{path}:{number}: write it as NAME=value.")
    return found


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def left_running(where: WorkspaceFlags, model: str | None = None) -> Workspace:
    """For a process that nobody attends: with the workspace's variables, and a log on standard error."""
    layout, handler, log = where.owners(), logging.StreamHandler(), logging.getLogger("remit")
    os.environ.update(_variables(layout) | dict(os.environ) | ({"REMIT_MODEL": model} if model else {}))
    handler.setFormatter(_Lines("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    return Workspace(layout.root)


def _log_endings(service: "Service", top: str, update: Update) -> None:
    if isinstance(update, ev.Event) and isinstance(stop := update.payload, ev.Stopped):
        started = service.runtime.journal.started(update.run)
        if started and not started.parent:
            whose = f" of {started.contract.trigger}" * bool(started.contract.trigger)
            logging.getLogger("remit").info("Run %s%s: %s. %s", update.run, whose, stop.status, stop.reason[:200])


def serve(*, port: Port = None, model: ModelName = None, quiet: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Run triggers, the console, the chat channels and the HTTP API, until it is stopped.

    Args:
        port: On 127.0.0.1. By default 7364, or any free one if that is taken.
        model: For the runs that it starts itself.
        quiet: Leave the token out of what it prints, as for a log.
    """
    _serve(port, model, where, quiet=quiet, browse=False)


def open_console(*, where: WorkspaceFlags = WHERE) -> None:
    """Open the console in a browser. If no service is running, this starts one, until Ctrl-C."""
    where.owners()
    if url := _address(workspace := where.open())[0]:
        _browse(url, (workspace.path / service_address.TOKEN).read_text().strip(), where)
    else:
        _serve(None, None, where, quiet=True, browse=True)


def _browse(url: str, token: str, where: WorkspaceFlags) -> None:
    import webbrowser

    def link() -> str:
        return f"{url}/?ticket={service_address.ticket(token, int(time.time()), secrets.token_hex(8))}"

    if where.json:
        return print_json({"url": link()})
    # With no screen, Python would start a text browser in this terminal.
    screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    opened = screen and webbrowser.open(link())
    said = "If no browser has opened, use this link" if opened else "Open this link in a browser"
    say(f"{said}. It works once, within two minutes.", "dim", stderr=True)
    return print_plain(link())


def _serve(port: int | None, model: str | None, where: WorkspaceFlags, *, quiet: bool, browse: bool) -> None:
    from remit.channels.delivery import DeliveryQueue
    from remit.cli.service_handler import carry
    from remit.service.service import Service, log
    from remit.web.server import serving

    workspace = left_running(where, model)

    async def live() -> None:
        async with Service(workspace) as service:
            await service.runtime.model_registry.warm(None, service.settings)
            DeliveryQueue(service)
            async with serving(service, port, partial(carry, service)) as address:
                url = address.url + f"/?token={address.token}" * (not quiet)
                if browse:  # on a thread, since some browsers return only when they are closed
                    threads.start(partial(_browse, address.url, address.token, where))
                else:
                    print_json({"url": url, "pid": os.getpid()}) if where.json else print_plain(url)
                _introduce(workspace, where)
                with service.watched(partial(_log_endings, service)):
                    await asyncio.create_task(service.live())

    with suppress(Interrupted):
        wait_for(live())
    log.info("Stopped.")


def _introduce(workspace: Workspace, where: WorkspaceFlags) -> None:
    found = workspace.triggers.all()
    active = [each for each in found if not (each.paused or each.trigger.problem)]
    say(f"Serving {workspace.path}, with {counted(len(active), 'trigger')} on. Ctrl-C stops it.", "dim", stderr=True)
    for each in (each for each in found if each.trigger.problem and not each.trigger.shipped):
        say(each.error, "red", stderr=True)
    if not any(each.trigger.heading.routine for each in active):
        say(
            f"For a morning brief and the other routines: `remit triggers resume --routines{where.flags}`",
            "dim",
            stderr=True,
        )


def _address(workspace: Workspace) -> tuple[str | None, int | None]:
    """The service's URL and process, if it is running."""
    with suppress(OSError, ValueError):
        address = json.loads((workspace.path / service_address.ADDRESS).read_bytes())
        if workspace.triggers.served:
            return f"http://127.0.0.1:{address['port']}", address["pid"]
    return None, None


@app.default
@app.command
def status(*, where: WorkspaceFlags = WHERE) -> int:
    """Say whether the service is running, and where. Exits 1 if it is not."""
    workspace = where.open()
    (url, pid), unit = _address(workspace), units.for_workspace(workspace.path)
    installed, token = unit.path if unit.path.exists() else None, workspace.path / service_address.TOKEN
    if where.json:
        print_json(
            {
                "running": bool(url),
                "url": url,
                "pid": pid,
                "token_file": token,
                "unit": installed,
            }
        )
    else:
        say(f"It is running at {url}, as process {pid}. Its token is in {token}." if url else "It is not running.")
        say(
            f"The system starts it by {installed}."
            if installed
            else f"To have the system start it: `remit service install{where.flags}`",
            "dim",
        )
    return int(not url)


@app.command
def install(*, start: Annotated[bool, Parameter(negative="--no-start")] = True, where: WorkspaceFlags = WHERE) -> int:
    """Write a systemd user unit, a launchd agent or a Windows task, and start it.

    Args:
        start: With --no-start, only write the file.
    """
    layout = where.owners()
    (unit := units.for_workspace(layout.root)).write()
    problem = units.carry_out(unit.starting) if start else None
    wanted = {*re.findall(r"\$\{([A-Za-z_]\w*)", read_text(layout.settings) if layout.settings.exists() else "")}
    wanted |= {name for name in os.environ if name.endswith("_API_KEY")}
    wanted |= {"REMIT_BASE_URL", "REMIT_MODEL"}
    lacking = sorted(wanted & os.environ.keys() - _variables(layout).keys())
    if where.json:
        print_json({"unit": unit.path, "started": start and not problem, "problem": problem, "lacking": lacking})
        return int(bool(problem))
    say(f"Wrote {unit.path}" + ", and started it." * bool(start and not problem))
    if problem or not start:
        say(f"{problem or ''} To start it:\n{unit.instructions}".lstrip(), "yellow" if problem else "", stderr=True)
    if lacking:
        place = layout.root / service_address.ENVIRONMENT
        say(
            f"The service will not have this shell's {', '.join(lacking)}. "
            f"Put those that it needs in {place}, as NAME=value.",
            "yellow",
            stderr=True,
        )
    if unit.advice:
        say(unit.advice, "dim", stderr=True)
    return int(bool(problem))


@app.command
def uninstall(*, where: WorkspaceFlags = WHERE) -> None:
    """Stop it, and have the system forget it."""
    if not (unit := units.for_workspace(where.owners().root)).path.exists():
        raise UsageError("No service is installed for this workspace.")
    problem = units.carry_out(unit.stopping)
    unit.path.unlink()
    print_json({"unit": unit.path, "problem": problem}) if where.json else say(
        f"Removed {unit.path}. {problem or ''}".strip()
    )
