"""The set-up step `routines`: which of the shipped scheduled jobs are on."""

from remit.api.triggers import TriggerStatus
from remit.core.setup_step import Choice, Question, Setup, SetupStep, StepState

_SUGGESTED = ("morning-brief", "memory-upkeep", "inbox-triage")


def _list_routines(setup: Setup) -> list[TriggerStatus]:
    """List the shipped routines, and the owner's own versions of them."""
    triggers = setup.workspace.triggers.all()
    return [status for status in triggers if status.trigger.shipped or status.trigger.heading.routine]


def _names_of_those_on(setup: Setup) -> list[str]:
    return [status.trigger.name for status in _list_routines(setup) if not status.paused]


def _read_state(setup: Setup) -> StepState:
    names = _names_of_those_on(setup)
    return StepState(bool(names), ", ".join(names) or "None is on.")


def _switch_to(setup: Setup, wanted: list[str]) -> None:
    on = _names_of_those_on(setup)
    for name in set(on) - set(wanted):
        setup.workspace.triggers.pause(name)
    for name in set(wanted) - set(on):
        setup.workspace.triggers.resume(name)


async def _run(setup: Setup) -> None:
    choices = []
    for status in _list_routines(setup):
        trigger = status.trigger
        if trigger.problem and trigger.shipped and trigger.name == "inbox-triage":
            setup.say("To have new mail sorted for you, first connect your mailbox with `remit setup mail`.")
        elif trigger.problem:
            setup.say(f"{trigger.name} cannot be turned on yet: {trigger.problem.rpartition(': ')[2]}")
        else:
            choices.append(Choice(trigger.name, f"{trigger.name}: {trigger.heading.description}"))
    default = _names_of_those_on(setup) or _SUGGESTED
    hint = "Those that call a model have a daily cap on what they spend."
    answers = await setup.ask(Question("routines", "Routines to run", "many", choices, default, hint))
    _switch_to(setup, answers["routines"])
    if answers["routines"] and not setup.workspace.triggers.served:
        setup.say("They run once the service does, which is the step `service`.")


STEP = SetupStep(
    "routines",
    "Routines",
    "A morning brief, mail triage and other regular jobs.",
    70,
    _read_state,
    _run,
    lambda setup: _switch_to(setup, []),
)
