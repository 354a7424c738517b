"""`remit serve`; `remit open`, which shows its console; and `remit service`, which has the system start it."""

import asyncio
import json
import logging
import os
import secrets
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter, validators

from remit.api.setup import first_start
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, ModelName, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, print_json, print_plain, run_blocking, say
from remit.core import service_address, threads
from remit.core.errors import UsageError
from remit.core.formatting import counted, visible
from remit.service import detached, environment, units

app = App(name="service", help="Have the system keep `remit serve` running.")
TAKE_OVER_SECONDS = 1.0
RESTART_SECONDS = 60
Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))]


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def open_unattended(flags: WorkspaceFlags, model: str | None = None) -> Workspace:
    """Open the workspace for a background process, with its saved variables and a log on standard error."""
    layout = flags.owner_layout()
    os.environ.update(environment.saved_variables(layout) | dict(os.environ))
    if model:
        os.environ["REMIT_MODEL"] = model
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("remit")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    return Workspace(layout.root)


def serve(
    *,
    port: Port = None,
    model: ModelName = None,
    quiet: bool = False,
    wait: bool = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Run the service until stopped: triggers, the web console, chat channels and the HTTP API.

    Args:
        port: The port on 127.0.0.1. Default: 7364, or any free port if that is taken.
        model: The model for the runs that the service starts itself.
        quiet: Do not print the token. Use this when the output goes to a log.
        wait: If a service is running already, wait and take over when it ends.
    """
    if wait:
        triggers = flags.open().triggers
        while triggers.served:
            time.sleep(TAKE_OVER_SECONDS)
    _serve(port, model, flags, quiet=quiet, browse=False)


def open_console(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Open the web console in a browser. If no service is running, run one until Ctrl-C."""
    flags.owner_layout()
    workspace = flags.open()
    url = _find_or_restart_service(workspace)
    if url:
        token = (workspace.path / service_address.TOKEN).read_text().strip()
        _open_browser(url, token, flags, at_settings=first_start.needs_setup(workspace))
    else:
        _serve(None, None, flags, quiet=True, browse=True)


def _find_or_restart_service(workspace: Workspace) -> str | None:
    """Return the service's URL. One that the owner set up to run in the background is started again if need be."""
    detached.restart_if_ended(workspace)
    deadline = time.monotonic() + RESTART_SECONDS
    while not (url := _find_service(workspace)[0]):
        if time.monotonic() > deadline or not detached.command_for(workspace).find_process():
            return None
        time.sleep(0.2)
    return url


def _open_browser(url: str, token: str, flags: WorkspaceFlags, *, at_settings: bool) -> None:
    import webbrowser

    page = "&settings" if at_settings else ""

    def link() -> str:
        return f"{url}/?ticket={service_address.ticket(token, int(time.time()), secrets.token_hex(8))}{page}"

    if flags.json:
        print_json({"url": link()})
        return
    # With no screen, Python would start a text browser in this terminal.
    has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    opened = has_screen and webbrowser.open(link())
    instruction = "If no browser has opened, use this link" if opened else "Open this link in a browser"
    say(f"{instruction}. It works once, within two minutes.", "dim", stderr=True)
    print_plain(link())


def _serve(port: int | None, model: str | None, flags: WorkspaceFlags, *, quiet: bool, browse: bool) -> None:
    from remit.api.search_preparation import preparing_search
    from remit.channels.delivery import DeliveryQueue
    from remit.cli.service_handler import run_handed_command
    from remit.service.service import Service, log
    from remit.web.server import serving

    workspace = open_unattended(flags, model)

    async def tell(text: str) -> None:
        log.info(text)

    async def live() -> None:
        async with Service(workspace) as service, preparing_search(workspace, tell):
            await service.warm_model()
            DeliveryQueue(service)
            async with serving(service, port, partial(run_handed_command, service)) as address:
                url = address.url if quiet else f"{address.url}/?token={address.token}"
                if browse:  # on a thread, since some browsers return only when they are closed
                    at_settings = first_start.needs_setup(workspace)
                    threads.start(partial(_open_browser, address.url, address.token, flags, at_settings=at_settings))
                elif flags.json:
                    print_json({"url": url, "pid": os.getpid()})
                else:
                    print_plain(url)
                _print_summary(workspace, flags)
                with service.watching(service.log_ending):
                    await asyncio.create_task(service.live())

    with suppress(Interrupted):
        run_blocking(live())
    log.info("Stopped.")


def _print_summary(workspace: Workspace, flags: WorkspaceFlags) -> None:
    triggers = workspace.triggers.all()
    active = [state for state in triggers if not (state.paused or state.trigger.problem)]
    say(f"Serving {workspace.path}, with {counted(len(active), 'trigger')} on. Ctrl-C stops it.", "dim", stderr=True)
    for state in triggers:
        if state.trigger.problem and not state.trigger.shipped:
            say(state.error, "red", stderr=True)
    if not any(state.trigger.heading.routine for state in active):
        say(
            f"For a morning brief and the other routines: `remit setup routines{flags.workspace_arg}`",
            "dim",
            stderr=True,
        )


def _find_service(workspace: Workspace) -> tuple[str | None, int | None]:
    """Return the service's URL and process id, if it is running."""
    with suppress(OSError, ValueError):
        address = json.loads((workspace.path / service_address.ADDRESS).read_bytes())
        if workspace.triggers.served:
            return f"http://127.0.0.1:{address['port']}", address["pid"]
    return None, None


@app.default
@app.command
def status(*, flags: WorkspaceFlags = NO_FLAGS) -> int:
    """Show whether the service is running, and at which address. Exits with 1 if it is not."""
    workspace = flags.open()
    url, pid = _find_service(workspace)
    unit = units.for_workspace(workspace.path)
    installed = unit.path if unit.path.exists() else None
    token = workspace.path / service_address.TOKEN
    if flags.json:
        print_json({"running": bool(url), "url": url, "pid": pid, "token_file": token, "unit": installed})
    else:
        say(f"It is running at {url}, as process {pid}. Its token is in {token}." if url else "It is not running.")
        if installed:
            say(f"The system starts it by {installed}.", "dim")
        elif detached.command_for(workspace).find_process():
            say(f"It runs in the background. To end that: `remit setup service --off{flags.workspace_arg}`", "dim")
        else:
            say(f"To keep it running: `remit setup service{flags.workspace_arg}`", "dim")
    return exit_status.failed_if(not url)


@app.command
def install(
    *, start: Annotated[bool, Parameter(negative="--no-start")] = True, flags: WorkspaceFlags = NO_FLAGS
) -> int:
    """Write a systemd user unit, a launchd agent or a Windows task, and start it.

    Args:
        start: With --no-start, only write the file.
    """
    layout = flags.owner_layout()
    unit = units.for_workspace(layout.root)
    unit.write()
    problem = units.run_commands(unit.starting) if start else None
    if start and not problem:
        detached.command_for(flags.open()).stop()  # the system's service takes over
    lacking = environment.unsaved_variables(layout)
    if flags.json:
        print_json({"unit": unit.path, "started": start and not problem, "problem": problem, "lacking": lacking})
        return exit_status.failed_if(problem)
    say(f"Wrote {unit.path}, and started it." if start and not problem else f"Wrote {unit.path}")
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
    return exit_status.failed_if(problem)


@app.command
def uninstall(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Stop the service, and no longer have the system start it."""
    unit = units.for_workspace(flags.owner_layout().root)
    if not unit.path.exists():
        raise UsageError("No service is installed for this workspace.")
    problem = units.run_commands(unit.stopping)
    unit.path.unlink()
    flags.report({"unit": unit.path, "problem": problem}, f"Removed {unit.path}. {problem or ''}".strip())
