"""The `change_scheduled` tool: cancel, move, snooze, skip, pause or resume a reminder, scheduled work or a routine."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.tool import Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.store.formats import front_matter
from remit.store.formats.merge import lines_of
from remit.store.journal.firings import Firings
from remit.triggers import (
    file_edits,
    fired_reminders,
    own_files,
    pausing,
    reminders,
    rescheduling,
    run_now,
    time_arguments,
)
from remit.triggers.agenda import Agenda, has_words
from remit.triggers.definitions import Trigger
from remit.triggers.fired_reminders import FiredReminder
from remit.triggers.rescheduling import Keys
from remit.triggers.schedule import Timing
from remit.triggers.time_wording import describe_time

ACTIONS = ("cancel", "move", "snooze", "skip", "pause", "resume", "run")
JUST_FIRED = timedelta(hours=24)
_SEARCHED_TIMES = 1000  # for the occurrence that a call names
_DEFAULT_SNOOZE = "PT10M"


async def _change(arguments: dict[str, Any], tool_context: CallContext) -> Output:
    agenda = Agenda(tool_context)
    agenda.require_writing()
    if agenda.context.caller:
        raise ToolError("Only the owner changes what is scheduled.")
    action = arguments["action"]
    if action == "snooze" and not (arguments.get("when") or arguments.get("after")):
        arguments = arguments | {"after": _DEFAULT_SNOOZE}
    try:
        if arguments.get("when") and arguments.get("after"):
            raise ValueError("give `when` or `after`, not both")
        fired = _find_fired(agenda, arguments)
        if fired:
            return _set_again(agenda, fired, arguments)
        if not arguments.get("name"):
            raise ToolError("Give `name`. list_scheduled shows the names.")
        trigger = agenda.find(arguments["name"])
        if trigger.problem:
            raise ToolError(f"{trigger.name} cannot run as it is. `remit triggers show {trigger.name}` says why.")
        if action == "run":
            return run_now.queue_firing(agenda, trigger)
        if action in ("pause", "resume"):
            return _switch(agenda, trigger, paused=action == "pause")
        if action == "cancel" and not arguments.get("occurrence"):
            return _cancel(agenda, trigger)
        return _change_times(agenda, trigger, arguments)
    except (ValueError, OverflowError) as error:
        raise ToolError(f"Nothing was changed: {error}.") from error


# A reminder that has just fired.


def _find_fired(agenda: Agenda, arguments: Mapping[str, Any]) -> FiredReminder | None:
    """Return the fired reminder that the call is about, or None if it is about a time that is still to come."""
    if arguments["action"] not in ("snooze", "move") or arguments.get("occurrence") or not _is_owners_turn(agenda):
        return None
    words = arguments.get("name")
    for fired in fired_reminders.newest_first(agenda.marks):
        started = agenda.context.recorder.journal.started(fired.run)
        if not started or started.contract.intent == ev.ERASED:
            continue
        if not agenda.may_know_of(agenda.folder / f"{fired.trigger}.md"):
            continue
        if not words:
            return fired if arguments["action"] == "snooze" and agenda.now - fired.time < JUST_FIRED else None
        if words in agenda.triggers and words != fired.trigger:
            continue
        if has_words(words, fired.trigger, started.contract.intent):
            return fired if _means_fired(agenda, fired, words, arguments["action"]) else None
    return None


def _means_fired(agenda: Agenda, fired: FiredReminder, words: str, action: str) -> bool:
    """Decide between a reminder that has fired and the coming ones that the same words fit."""
    coming = [
        due
        for trigger in agenda.triggers.values()
        if has_words(words, trigger.name, trigger.body)
        for due in agenda.next_times(trigger, 1)
    ]
    if not coming:
        return True
    since = agenda.now - fired.time
    return action == "snooze" and not fired.answered and since < min(JUST_FIRED, min(coming) - agenda.now)


def _set_again(agenda: Agenda, fired: FiredReminder, arguments: Mapping[str, Any]) -> Output:
    """Set a new reminder with a fired one's text, at that text's own trust. A series goes on as before."""
    started = agenda.context.recorder.journal.started(fired.run)
    assert started
    keys = time_arguments.build_keys(arguments, reminders.in_named_zone(agenda.now, arguments))
    zone = arguments.get("timezone") or agenda.context.settings.timezone
    output = reminders.set_reminder(agenda, started.contract.intent, {**keys, "timezone": zone}, started.contract.trust)
    fired_reminders.mark_answered(agenda.marks, fired)
    return output


# A trigger that is still to come.


def _cancel(agenda: Agenda, trigger: Trigger) -> Output:
    """Remove a trigger's file. One that holds the owner's own work is only turned off."""
    data = trigger.path.read_bytes()
    text = "\n".join(lines_of(data))
    has_comments = "<!--" in text or "#" in text.removesuffix(front_matter.parse(text).body)
    is_disposable = own_files.is_own(agenda.marks, trigger) or (trigger.is_plain_reminder and not has_comments)
    if trigger.shipped or not is_disposable:
        return _switch(agenda, trigger, paused=True)
    if not _may_change(agenda, trigger):
        return reminders.propose_change(agenda, trigger, data, None)
    was = agenda.describe_when(trigger, 0)
    agenda.write(agenda.folder / trigger.path.name, data, None)
    return reminders.confirm(agenda, f"{trigger.name} is cancelled. It was: {was}.", None)


def _switch(agenda: Agenda, trigger: Trigger, *, paused: bool) -> Output:
    if agenda.is_paused(trigger) == paused:
        return Output(f"{trigger.name} is {'off' if paused else 'on'} already.", trust=Trust.HIGH)
    spec = trigger.heading
    was_never_on = not paused and spec.paused and not spec.switched and not trigger.is_plain_reminder
    keys = {"paused": True if paused else None, "switched": agenda.now.isoformat(" ", "seconds")}
    outcome = "is off, and its file is kept" if paused else "is on"
    return _apply(agenda, trigger, keys, outcome, needs_owner=was_never_on)


def _change_times(agenda: Agenda, trigger: Trigger, arguments: Mapping[str, Any]) -> Output:
    timing = trigger.timing
    if not timing:
        raise ToolError(f"{trigger.name} has no times: it fires on {trigger.when}. It can be paused.")
    action = arguments["action"]
    now = reminders.in_named_zone(agenda.now.astimezone(timing.zone), arguments)
    occurrence = arguments.get("occurrence")
    if action == "move" and (timing.once or not occurrence):
        usual = next((due.astimezone(now.tzinfo) for due in agenda.next_times(trigger, 1)), None)
        return _apply(agenda, trigger, rescheduling.move_all(timing, arguments, now, usual), "is moved")
    if action == "skip" and not occurrence:
        occurrence = arguments.get("when")
    if isinstance(timing.rule, timedelta) and agenda.acts_for_owner:  # its times must not shift once one is named
        agenda.start_counting(trigger)
    upcoming = agenda.next_times(trigger, _SEARCHED_TIMES if occurrence else 1)
    if (
        action == "snooze"
        and not occurrence
        and not trigger.heading.remind
        and _has_just_run(agenda, trigger, upcoming)
    ):
        again = time_arguments.resolve_moment(arguments, now)
        return _apply(agenda, trigger, rescheduling.replace_times(timing, now, [], [again]), "comes once more")
    dropped = rescheduling.find_occurrence(timing, upcoming, occurrence)
    old_times = "; ".join(describe_time(due, timing.zone, agenda.context.settings.zone) for due in dropped[:3])
    if action in ("skip", "cancel"):
        if timing.once:
            return _cancel(agenda, trigger)
        return _apply(agenda, trigger, rescheduling.replace_times(timing, now, dropped), f"skips {old_times}")
    if len(dropped) > 1:
        raise ValueError("it comes several times on that day, so add the time to `occurrence`")
    usual = dropped[0].astimezone(now.tzinfo)
    counted_from = max(usual, now) if action == "snooze" and arguments.get("after") else now
    new = time_arguments.resolve_moment(arguments, counted_from, usual).astimezone(timing.zone)
    if timing.once:
        return _apply(agenda, trigger, {"at": time_arguments.format_moment(new)}, "is put off")
    keys = rescheduling.replace_times(timing, now, dropped, [new])
    new_time = describe_time(new, timing.zone, agenda.context.settings.zone)
    return _apply(agenda, trigger, keys, f"comes on {new_time} instead of {old_times}")


def _has_just_run(agenda: Agenda, trigger: Trigger, upcoming: list[datetime]) -> bool:
    """Return whether the trigger's last time is nearer than its next."""
    latest = Firings(agenda.context.recorder.journal).latest(trigger.name, "done")
    if not (latest and upcoming):
        return False
    return agenda.now - latest[0].time < min(JUST_FIRED, upcoming[0] - agenda.now)


def _may_change(agenda: Agenda, trigger: Trigger) -> bool:
    """Return whether this run changes the trigger without asking. Only the owner's own turns ever do."""
    if agenda.is_ruled_out(Effect.WRITE, agenda.folder / trigger.path.name):
        return False
    return _is_owners_turn(agenda) and (trigger.is_plain_reminder or agenda.context.run.trust >= Trust.MEDIUM)


def _is_owners_turn(agenda: Agenda) -> bool:
    return agenda.acts_for_owner and not agenda.context.run.contract.kind


def _apply(agenda: Agenda, trigger: Trigger, keys: Keys, outcome: str, *, needs_owner: bool = False) -> Output:
    """Change a trigger's keys, or propose that. A shipped routine gets a copy in the workspace."""
    path = agenda.folder / trigger.path.name
    old = trigger.path.read_bytes()
    before = None if trigger.shipped else old
    after = file_edits.set_keys(old, keys)
    draft = agenda.load_draft(path, after)
    if after == old:
        return Output(f"{trigger.name} is so already: {agenda.describe_when(trigger)}.", trust=Trust.HIGH)
    if needs_owner or not _may_change(agenda, trigger) or _comes_too_often(agenda, trigger, draft):
        return reminders.propose_change(agenda, draft, before, after)
    if agenda.is_paused(trigger) and not agenda.is_paused(draft):
        pausing.skip_missed_times(agenda, trigger, agenda.now)
    agenda.write(path, before, after)
    agenda.start_counting(draft)
    if not agenda.is_paused(draft):
        return reminders.confirm(agenda, f"{draft.name} {outcome}: {agenda.describe_when(draft)}.", draft)
    if "paused" in keys:
        return reminders.confirm(agenda, f"{draft.name} {outcome}.", None)
    return reminders.confirm(agenda, f"{draft.name} {outcome}: {agenda.describe_when(draft)}. It is still off.", None)


def _comes_too_often(agenda: Agenda, trigger: Trigger, draft: Trigger) -> bool:
    """Return whether new times go beyond a reminder's bound, or beyond what the owner accepted for other work."""
    old, new = trigger.timing, draft.timing
    if not (old and new) or old.rule == new.rule:
        return False
    if draft.is_plain_reminder:
        return time_arguments.is_too_frequent(new, agenda.now)
    old, new = Timing(old.zone, old.rule), Timing(new.zone, new.rule)  # single skipped or added times do not count
    now = agenda.now
    if time_arguments.count_busiest_day(new, now) > max(1, time_arguments.count_busiest_day(old, now)):
        return True
    leeway = 0 if old.once and not new.once else 1  # a year has 52 or 53 of each weekday
    return new.count_in_first_year(now) > old.count_in_first_year(now) + leeway


CHANGE_SCHEDULED = Tool(
    "change_scheduled",
    "Cancel, move, snooze, skip, pause, resume or run now a reminder, scheduled task or routine (such as the brief)."
    "\n\nCancel that reminder. Delete my alarm. Snooze that for an hour. Postpone the reminder to Monday."
    " Skip tomorrow's. Move my morning brief to 8. Pause the weekly review. Stop reminding me."
    " Turn the daily brief on or off. Give me my morning brief now.",
    parameters(
        {"action": {"type": "string", "enum": list(ACTIONS)}},
        {
            "name": {"type": "string", "description": "Or words of its text. To snooze what just fired, leave it out."},
            **reminders.TIME_ARGUMENTS,
            "occurrence": {"type": "string", "description": "ISO date, to skip or move only that time of a series."},
        },
    ),
    Effect.NONE,
    engine_tool(_change),
)
