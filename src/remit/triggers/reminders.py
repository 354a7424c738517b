"""`remind` and `schedule`: each writes a trigger, which like any is a patch until the owner accepts it."""

from datetime import datetime
from functools import partial
from typing import Any

from cronsim import CronSim

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.store.fs.layout import real
from remit.triggers import schedule, time_phrases_en
from remit.triggers.definitions import Trigger

_WHEN = {"type": "string", "description": 'In the owner\'s words, such as "Friday at four" or "every weekday at 7:30".'}


async def _make(key: str, arguments: dict[str, Any], scope: ToolContext) -> Output:
    assert isinstance(scope, CallContext)
    context, text, now = scope.context, " ".join(arguments[key].split()) if key == "text" else arguments[key], scope.now
    if context.run.grant.read_only or not text.strip():
        raise ToolError("This run may only read." if text.strip() else f"{key} is empty.")
    try:
        when = time_phrases_en.keys_for(arguments["when"], now)
    except ValueError as error:
        raise ToolError(f'"{arguments["when"][:100]}": {error}. {time_phrases_en.ADVICE}') from error
    zone = context.settings.timezone if "every" not in when else None
    elsewhere = key == "task" and context.folder != context.layout.root
    meta = when | {
        "timezone": zone,
        "remind": key == "text" or None,
        "folder": str(context.folder) if elsewhere else None,
    }
    target = real(context.layout.root / "triggers" / f"{forms.slug(text, 4)}-{fingerprint(meta, text)[:4]}.md")
    said = _in_words(when, now)
    if target.exists():
        return Output(f"There is one already, {said}.", trust=Trust.HIGH)
    why = _reason(key == "text", said, text)
    patch = context.patches.propose(context.recorder, target, None, forms.markdown(meta, text), context.run.trust, why)
    return Output(prompt(context.layout, "scheduled", when=said, patch=patch), trust=Trust.HIGH)


def _reason(is_reminder: bool, when: str, text: str) -> str:
    return f"{'Remind you' if is_reminder else 'Do this'} {when}: {text}"


def describe(trigger: Trigger, now: datetime) -> str:
    """Say what a trigger does and when, as the reason of a patch that makes it."""
    heading = trigger.heading
    if heading.at:
        when = _in_words({"at": f"{heading.at:%Y-%m-%d %H:%M}"}, now)
    elif heading.schedule:
        when = _in_words({"schedule": heading.schedule}, now)
    else:
        when = trigger.when
    return _reason(heading.remind, when, " ".join(trigger.body.split()))


def _in_words(when: dict[str, str], now: datetime) -> str:
    if "at" in when:
        return f"on {schedule.moment(when['at']):%A %d %B %Y at %H:%M}"
    if "every" in when:
        return f"every {when['every']}"
    explained = CronSim(when["schedule"], now).explain()
    return explained[0].lower() + explained[1:]


REMIND = Tool(
    "remind",
    "Set a reminder: tell the owner something at a later time, once or regularly."
    "\n\nRemind me tomorrow, on Friday, in ten minutes. Alarm, timer, nudge, don't let me forget.",
    parameters({"text": "string", "when": _WHEN}),
    Effect.NONE,
    partial(_make, "text"),
)
SCHEDULE = Tool(
    "schedule",
    "Have a task done later or regularly, and its result sent to the owner."
    "\n\nA recurring job: every day, morning, hour or week; daily, weekly, cron.",
    parameters({"task": {"type": "string", "description": "Complete in itself."}, "when": _WHEN}),
    Effect.NONE,
    partial(_make, "task"),
)
