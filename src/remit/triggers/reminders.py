"""The `remind` and `schedule` tools. A plain reminder is set at once. Work for a model is a patch for the owner."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from itertools import count
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.core.formatting import visible
from remit.core.limits import OPEN_REMINDERS, REMINDER_CHARACTERS
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.store.config.settings import validate_zone
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.triggers import time_arguments, time_wording
from remit.triggers.agenda import Agenda
from remit.triggers.definitions import Trigger

TIME_ARGUMENTS = {
    "when": {
        "type": "string",
        "description": "ISO local time: 2027-03-05T16:00, or 16:00. With rrule, the first.",
    },
    "after": {"type": "string", "description": "Instead of when, an ISO duration from now: PT10M."},
    "rrule": {"type": "string", "description": "To repeat: FREQ=WEEKLY;INTERVAL=2;BYDAY=FR."},
    "timezone": {"type": "string", "description": "IANA name, if not the owner's."},
}


async def _remind(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    agenda = Agenda(tool_context)
    agenda.require_writing()
    text = visible(" ".join(arguments["text"].split()))
    if not text:
        raise ToolError("text is empty.")
    return set_reminder(agenda, text, _build_time_keys(agenda, arguments), agenda.context.run.trust)


def set_reminder(agenda: Agenda, text: str, time_keys: Mapping[str, Any], trust: Trust) -> Output:
    """Set a reminder whose text has this trust, or propose it if this run may not."""
    context = agenda.context
    if len(text) > REMINDER_CHARACTERS:
        raise ToolError(f"A reminder has up to {REMINDER_CHARACTERS:,} characters. Put the rest in a note.")
    if context.recorder.secrets.mask(text) != text:
        raise ToolError("The text holds one of the owner's keys.")
    meta = {**time_keys, "remind": True}
    data = forms.to_markdown(meta, text)
    path = choose_path(agenda.folder, meta, text, trust)
    draft = agenda.load_draft(path, data)
    assert draft.timing
    if draft.body != text:
        raise ToolError("The text would be read as a comment. Leave out <!--.")
    duplicate = _report_duplicate(agenda, draft)
    if duplicate:
        return duplicate
    may_write = agenda.acts_for_owner and not agenda.is_ruled_out(Effect.WRITE, path)
    if not may_write or time_arguments.is_too_frequent(draft.timing, agenda.now):
        return propose_change(agenda, draft, None, data)
    if sum(trigger.heading.remind for trigger in agenda.triggers.values()) >= OPEN_REMINDERS:
        raise ToolError(f"There are {OPEN_REMINDERS} reminders already, which is the limit. Cancel some first.")
    agenda.label_text(path, forms.to_markdown(meta, ""), data, trust)
    agenda.write(path, None, data)
    agenda.start_counting(draft)
    return confirm(agenda, f"The reminder {draft.name} is set: {agenda.describe_when(draft)}.", draft)


async def _schedule(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    agenda = Agenda(tool_context)
    agenda.require_writing()
    context = agenda.context
    task = arguments["task"]
    if not task.strip():
        raise ToolError("task is empty.")
    meta = _build_time_keys(agenda, arguments)
    meta["until_told"] = arguments.get("until_told") or None
    meta["folder"] = None if context.folder == context.layout.root else str(context.folder)
    data = forms.to_markdown(meta, task)
    draft = agenda.load_draft(choose_path(agenda.folder, meta, task, context.run.trust), data)
    return _report_duplicate(agenda, draft) or propose_change(agenda, draft, None, data)


def _build_time_keys(agenda: Agenda, arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        keys = time_arguments.build_keys(arguments, in_named_zone(agenda.now, arguments))
    except (ValueError, OverflowError) as error:
        raise refuse_time(arguments, error) from error
    zone = arguments.get("timezone") or agenda.context.settings.timezone
    return {**keys, "timezone": None if "every" in keys else zone}


def in_named_zone(now: datetime, arguments: Mapping[str, Any]) -> datetime:
    """Return the time in the zone that the call names, if it names one."""
    if not arguments.get("timezone"):
        return now
    try:
        return now.astimezone(ZoneInfo(validate_zone(arguments["timezone"][:100])))
    except ValueError as error:
        raise ToolError(f"timezone: {error}.") from error


def refuse_time(arguments: Mapping[str, Any], error: Exception) -> ToolError:
    given = " ".join(str(arguments[name])[:100] for name in ("when", "after", "rrule") if arguments.get(name))
    problem = f'"{given}": {error}' if given else str(error).capitalize()
    return ToolError(f"{problem}. {time_arguments.ADVICE}")


def choose_path(folder: Path, meta: Mapping[str, Any], text: str, trust: Trust) -> Path:
    """Return a free path for a new trigger. Names are shown without a label, so a tainted text gives no words to it."""
    words = forms.slug(text, 4) if trust >= Trust.MEDIUM else "reminder" if meta.get("remind") else "task"
    paths = (folder / f"{words}-{fingerprint(dict(meta), text, attempt)[:4]}.md" for attempt in count())
    return next(path for path in paths if not path.exists() and not path.is_symlink())


def _report_duplicate(agenda: Agenda, draft: Trigger) -> Output | None:
    for trigger in agenda.triggers.values():
        if (trigger.body, trigger.heading) == (draft.body, draft.heading) and not agenda.is_paused(trigger):
            return Output(f"There is one already, {trigger.name}: {agenda.describe_when(trigger)}.", trust=Trust.HIGH)
    return None


def propose_change(agenda: Agenda, draft: Trigger, before: bytes | None, after: bytes | None) -> Output:
    """Leave a change to the owner. `draft` is the trigger as it would be, or as it is if it would be removed."""
    reason = describe(draft, agenda.context.settings.zone) if after else f"Cancel {draft.name}"
    patch = agenda.propose(draft.path, before, after, reason)
    if after is None or agenda.is_paused(draft):
        return Output(prompt(agenda.layout, "schedule-stop-proposed", patch=patch), trust=Trust.HIGH)
    text = prompt(agenda.layout, "scheduled", when=agenda.describe_when(draft), patch=patch)
    return Output(text + agenda.warn_if_unserved(is_reminder=draft.heading.remind), trust=Trust.HIGH)


def confirm(agenda: Agenda, outcome: str, trigger: Trigger | None) -> Output:
    """Report a change that has taken effect. `trigger` is what it leaves to fire, if anything."""
    text = prompt(agenda.layout, "schedule-changed", outcome=outcome)
    if trigger and not agenda.is_paused(trigger):
        text += agenda.warn_if_unserved(is_reminder=trigger.is_plain_reminder)
    return Output(text, trust=Trust.HIGH)


def describe(trigger: Trigger, owners_zone: tzinfo) -> str:
    """Say what a trigger does and when, as the reason of a patch that makes it."""
    spec = trigger.heading
    when = time_wording.describe_with_exceptions(trigger.timing, owners_zone) if trigger.timing else trigger.when
    what = " ".join((spec.routine or spec.script or trigger.body).split())
    text = f"{'Remind you' if spec.remind else 'Do this'} {when}: {what}"
    return f"Off for now. {text}" if spec.paused else text


REMIND = Tool(
    "remind",
    "Set a reminder: tell the owner something at a later time, once or regularly."
    "\n\nRemind me tomorrow, on Friday, in ten minutes, every other week. Alarm, timer, nudge, don't let me forget.",
    parameters({"text": "string"}, TIME_ARGUMENTS),
    Effect.NONE,
    engine_tool(_remind),
)
SCHEDULE = Tool(
    "schedule",
    "Have a task done later or regularly, and its result sent to the owner."
    "\n\nA recurring job: every day, morning, hour or week; daily, weekly, cron.",
    parameters(
        {"task": {"type": "string", "description": "Complete in itself."}},
        {
            **TIME_ARGUMENTS,
            "until_told": {"type": "boolean", "description": "For an alert: stop after its first message."},
        },
    ),
    Effect.NONE,
    engine_tool(_schedule),
)
