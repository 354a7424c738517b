"""The set-up step `service`: keep Remit running, with the system's help if it gives any."""

import asyncio
from collections.abc import Callable

from remit.core import service_address
from remit.core.errors import RemitError
from remit.core.setup_step import Choice, Setup, SetupStep, StepState
from remit.core.threads import in_thread
from remit.service import detached, environment, units

START_SECONDS = 90
_WAYS = (Choice("system", "Always: start it when I log in"), Choice("background", "Until this machine restarts"))


def _read_state(setup: Setup) -> StepState:
    is_running = setup.workspace.triggers.served
    if units.for_workspace(setup.layout.root).path.exists():
        if is_running:
            return StepState(True, "Running. The system starts it when you log in.")
        return StepState(False, "It is installed, but not running.")
    if detached.command_for(setup.workspace).find_process():
        return StepState(True, "Running in the background. After a restart, `remit` or `remit open` starts it again.")
    if is_running:
        return StepState(False, "Running only until its terminal is closed.")
    return StepState(False, "Not running, so reminders fire only while a chat is open.")


def _install(unit: units.Unit) -> str | None:
    """Have the system start the service. Return why it cannot, and then leave nothing behind."""
    unit.write()
    problem = units.run_commands(unit.starting)
    if problem:
        _uninstall(unit)
    return problem


def _uninstall(unit: units.Unit) -> None:
    if unit.path.exists():
        units.run_commands(unit.stopping)
        unit.path.unlink()


async def _wait_until_serving(setup: Setup, find_problem: Callable[[], str | None], where_log_is: str) -> None:
    address = setup.layout.root / service_address.ADDRESS
    for _ in range(5 * START_SECONDS):
        if address.exists() and setup.workspace.triggers.served:
            return
        problem = find_problem()
        if problem:
            raise RemitError(problem)
        await asyncio.sleep(0.2)
    raise RemitError(f"The service has not started. {where_log_is}")


async def _start_with_system(setup: Setup, unit: units.Unit) -> bool:
    if unit.path.exists() and setup.workspace.triggers.served:
        return True
    problem = await setup.wait_for("Asking the system to start it", in_thread(lambda: _install(unit)))
    if problem:
        setup.say(f"The system cannot start it ({problem.rstrip('.')}), so it runs in the background instead.")
        return False
    await in_thread(detached.command_for(setup.workspace).stop)
    await setup.wait_for("Starting the service", _wait_until_serving(setup, lambda: None, unit.advice))
    lacking = environment.unsaved_variables(setup.layout)
    if lacking:
        names = ", ".join(lacking)
        setup.say(f"The service does not get this shell's {names}. The step `model` stores a key for it.")
    return True


async def _run(setup: Setup) -> None:
    unit = units.for_workspace(setup.layout.root)
    if await setup.choose("Keep Remit running", _WAYS) == "system" and await _start_with_system(setup, unit):
        return
    command = detached.command_for(setup.workspace)
    command.start()
    await in_thread(lambda: _uninstall(unit))

    def find_problem() -> str | None:
        return None if command.find_process() else f"The service ended at once. {command.read_last_line()}"

    await setup.wait_for("Starting the service", _wait_until_serving(setup, find_problem, f"See {command.log}."))


def _turn_off(setup: Setup) -> None:
    detached.command_for(setup.workspace).stop()
    _uninstall(units.for_workspace(setup.layout.root))


STEP = SetupStep(
    "service",
    "Service",
    "Keeps reminders, routines and the phone working while you are away.",
    80,
    _read_state,
    _run,
    _turn_off,
    recommended=True,
)
