"""The `list_scheduled` tool: list the reminders, scheduled work and routines, with their next times."""

from typing import Any

from remit.core.errors import ToolError
from remit.core.formatting import one_line
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.store.definitions.artifacts import prompt
from remit.triggers.agenda import Agenda
from remit.triggers.definitions import Trigger


async def _list(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    agenda = Agenda(tool_context)
    if agenda.context.caller:
        raise ToolError("Only the owner is told what is scheduled.")
    coming, others, sources = [], [], []
    trust = Trust.HIGH
    shows_labelled = arguments.get("labelled_text") or agenda.context.run.trust < Trust.MEDIUM
    for trigger in agenda.triggers.values():
        if trigger.problem:
            others.append(
                f"- {trigger.name}: {'off; it is not set up' if trigger.shipped else 'its file has an error'}"
            )
            continue
        times = agenda.next_times(trigger, 1)
        if trigger.timing and not times:
            continue
        is_labelled = agenda.trust_of(trigger) < Trust.MEDIUM
        if is_labelled and not shows_labelled:
            line = _describe_without_text(agenda, trigger)
        else:
            line = _describe_entry(agenda, trigger)
            trust = min(trust, agenda.trust_of(trigger))
            if is_labelled:
                sources.append(str(trigger.path))
        if times and not agenda.is_paused(trigger):
            coming.append((times[0], line))
        else:
            others.append(line)
    lines = [line for _, line in sorted(coming)] or ["Nothing is due at a set time."]
    text = "\n".join([*lines, *others, agenda.warn_if_unserved(is_reminder=False).strip() if coming else ""])
    return Output(text.strip(), trust=trust, sources=tuple(sources))


def _describe_entry(agenda: Agenda, trigger: Trigger) -> str:
    spec = trigger.heading
    what = one_line(spec.description or trigger.body or spec.script or "", 160)
    return f'{_format_heading(agenda, trigger)}: "{what}" {agenda.describe_when(trigger, 1)}'


def _describe_without_text(agenda: Agenda, trigger: Trigger) -> str:
    """Describe a labelled trigger by its name and times alone. A watch's patterns are text too."""
    when = agenda.describe_when(trigger, 1) if trigger.timing else "at no set time"
    return f"{_format_heading(agenda, trigger)}: {when}. {prompt(agenda.layout, 'scheduled-text-hidden')}"


def _format_heading(agenda: Agenda, trigger: Trigger) -> str:
    spec = trigger.heading
    kind = "reminder" if spec.remind else "routine" if spec.routine else "script" if spec.script else "task"
    state = ", off" if agenda.is_paused(trigger) else ""
    return f"- {trigger.name} ({kind}{state})"


LIST_SCHEDULED = Tool(
    "list_scheduled",
    "List the reminders, scheduled tasks and routines, with their next times."
    "\n\nWhat reminders do I have? What is scheduled? Show my alarms and recurring jobs."
    " When does my morning brief come?",
    parameters({}, {"labelled_text": {"type": "boolean", "description": "Also show texts that others wrote."}}),
    Effect.NONE,
    engine_tool(_list),
)
