"""The `remind` and `schedule` tools. Each proposes a trigger file, which is a patch until the owner accepts it."""

from datetime import datetime
from functools import partial
from typing import Any

from cronsim import CronSim

from remit.core.base import fingerprint
from remit.core.errors import ToolError
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.store.fs.layout import real
from remit.triggers import schedule, time_phrases_en
from remit.triggers.definitions import Trigger

_WHEN = {"type": "string", "description": 'In the owner\'s words, such as "Friday at four" or "every weekday at 7:30".'}


async def _propose_trigger(arguments: dict[str, Any], tool_context: CallContext, *, is_reminder: bool) -> Output:
    context = tool_context.context
    now = tool_context.now
    text = " ".join(arguments["text"].split()) if is_reminder else arguments["task"]
    if not text.strip():
        raise ToolError("text is empty." if is_reminder else "task is empty.")
    if context.run.grant.read_only:
        raise ToolError("This run may only read.")
    try:
        when_keys = time_phrases_en.parse_when(arguments["when"], now)
    except ValueError as error:
        raise ToolError(f'"{arguments["when"][:100]}": {error}. {time_phrases_en.ADVICE}') from error
    needs_folder = not is_reminder and context.folder != context.layout.root
    meta = when_keys | {
        "timezone": None if "every" in when_keys else context.settings.timezone,
        "remind": True if is_reminder else None,
        "folder": str(context.folder) if needs_folder else None,
    }
    path = real(context.layout.root / "triggers" / f"{forms.slug(text, 4)}-{fingerprint(meta, text)[:4]}.md")
    when = _describe_when(when_keys, now)
    if path.exists():
        return Output(f"There is one already, {when}.", trust=Trust.HIGH)
    reason = _format_reason(is_reminder, when, text)
    patch = context.patches.propose(
        context.recorder, path, None, forms.to_markdown(meta, text), context.run.trust, reason
    )
    return Output(prompt(context.layout, "scheduled", when=when, patch=patch), trust=Trust.HIGH)


def _format_reason(is_reminder: bool, when: str, text: str) -> str:
    return f"{'Remind you' if is_reminder else 'Do this'} {when}: {text}"


def describe(trigger: Trigger, now: datetime) -> str:
    """Say what a trigger does and when, as the reason of a patch that makes it."""
    spec = trigger.heading
    if spec.at:
        when = _describe_when({"at": f"{spec.at:%Y-%m-%d %H:%M}"}, now)
    elif spec.schedule:
        when = _describe_when({"schedule": spec.schedule}, now)
    else:
        when = trigger.when
    return _format_reason(spec.remind, when, " ".join(trigger.body.split()))


def _describe_when(keys: dict[str, str], now: datetime) -> str:
    if "at" in keys:
        return f"on {schedule.parse_moment(keys['at']):%A %d %B %Y at %H:%M}"
    if "every" in keys:
        return f"every {keys['every']}"
    explanation = CronSim(keys["schedule"], now).explain()
    return explanation[0].lower() + explanation[1:]


REMIND = Tool(
    "remind",
    "Set a reminder: tell the owner something at a later time, once or regularly."
    "\n\nRemind me tomorrow, on Friday, in ten minutes. Alarm, timer, nudge, don't let me forget.",
    parameters({"text": "string", "when": _WHEN}),
    Effect.NONE,
    engine_tool(partial(_propose_trigger, is_reminder=True)),
)
SCHEDULE = Tool(
    "schedule",
    "Have a task done later or regularly, and its result sent to the owner."
    "\n\nA recurring job: every day, morning, hour or week; daily, weekly, cron.",
    parameters({"task": {"type": "string", "description": "Complete in itself."}, "when": _WHEN}),
    Effect.NONE,
    engine_tool(partial(_propose_trigger, is_reminder=False)),
)
