"""Run one firing, from its guard to its delivery. Each step can be taken again after a crash, and repeats nothing."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from remit.core import events as ev
from remit.core.contract import MAIN, Contract
from remit.core.errors import RemitError, StorageError, UnreachableError
from remit.core.events import Failure, Status
from remit.core.run import MAX_RESUMES_WITHOUT_PROGRESS, Run
from remit.core.threads import in_thread
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import failed
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe_error
from remit.store.journal.firings import Firing, FiringOutcome
from remit.store.journal.outbox import Message
from remit.triggers import conditions, delivery, file_watch, pausing, reminder_wording
from remit.triggers.definitions import Trigger
from remit.triggers.host import BuiltinJob, TriggerHost

PAUSE_WHILE_CAPPED = timedelta(minutes=15)
LATE_SECONDS = 120.0  # after its time, from which a firing counts as missed
ASKED_IN = "asked_in"  # in a firing's `given`: the channel in which the owner asked for it
_WHY_NO_RESULT = {
    "declined": "{name} found nothing new to work on.",
    "capped": "{name} did not run, since a spending cap is used up.",
    "failed": "{name} failed. In a terminal, `remit triggers show {name}` says why.",
}
_RESUMABLE = (Status.RUNNING, Status.INTERRUPTED, Status.CANCELLED)


async def run_firing(host: TriggerHost, trigger: Trigger, firing: Firing) -> Firing:
    """Ask the guard, start or resume the run, and deliver its result. Call this under the trigger's lease.

    The firing stays open while another process has its run.
    """
    try:
        if not firing.run:
            passes, findings = await conditions.check_guard(host, trigger, firing.given)
            inputs = [*firing.given.get("pieces", ()), *findings.get("pieces", ())]
            firing = replace(firing, given=firing.given | findings | {"pieces": inputs})
            if not passes and not firing.given.get("forced"):
                return close(host, trigger, firing, "declined", findings.get("complaint", ""))
        run_id = firing.run or id_for("trigger", trigger.name, firing.slot)
        firing = host.firings.update(replace(firing, outcome="running", run=run_id))
        return await _run_and_settle(host, trigger, firing, run_id)
    except StorageError:
        raise
    except Exception as error:  # a bug too, or it would be tried again every second
        detail = host.recorder().secrets.mask(describe_error(error))
        if not (firing.run and host.journal.started(firing.run)):
            firing = replace(firing, run=None)
        return close(host, trigger, firing, "failed", detail, transient=isinstance(error, UnreachableError))


async def _run_and_settle(host: TriggerHost, trigger: Trigger, firing: Firing, run_id: str) -> Firing:
    run = host.find(run_id)
    if run and run.status is Status.INTERRUPTED and run.resumes_without_progress >= MAX_RESUMES_WITHOUT_PROGRESS:
        return close(host, trigger, firing, "failed", "Its process ended each time that it was taken up.")
    if not run or run.status in _RESUMABLE or run.breaker == "budget":
        job = _choose_job(host, trigger, firing, is_resumed=bool(run))
        needs_model = not (trigger.heading.script or trigger.heading.remind)
        run = await host.start_or_resume(
            run_id, partial(_build_contract, host, trigger, firing), job, with_model=needs_model
        )
    if not run:  # another process has it
        return firing
    return settle(host, trigger, firing, run)


def settle(host: TriggerHost, trigger: Trigger, firing: Firing, run: Run) -> Firing:
    """Deliver and record the outcome of a run that has stopped, here or after an approval anywhere."""
    if run.status is Status.DONE:
        try:
            has_delivered = delivery.deliver(host, trigger, run, firing.given.get(ASKED_IN))
        except (RemitError, OSError) as error:
            return close(host, trigger, firing, "failed", f"Its result could not be delivered: {describe_error(error)}")
        if not has_delivered:
            _answer_asker(host, trigger, firing, f"{trigger.name} ran, and has nothing to report.")
        elif trigger.heading.until_told:
            pausing.set_paused(host, trigger, True)
            text = f"{trigger.name} has told you, and is now off. Ask me to resume it if it should keep watching."
            host.tell(f"told-{run.id}", text, trigger.name)
        return close(host, trigger, firing, "done", run.reason)
    if run.status is Status.WAITING:
        return close(host, trigger, firing, "waiting", run.reason)
    if run.status is Status.CANCELLED:
        return close(host, trigger, firing, "stopped", run.reason)
    if run.breaker == "budget":
        return _hold_for_budget(host, trigger, firing, run)
    return close(host, trigger, firing, "failed", run.reason)


def _answer_asker(host: TriggerHost, trigger: Trigger, firing: Firing, text: str) -> None:
    """Tell the owner why no result comes, if they asked for this firing in a conversation."""
    channel = firing.given.get(ASKED_IN)
    if channel:
        message = Message(text=text, about=trigger.name, trust=Trust.MEDIUM, is_notice=True)
        host.messages.post(channel, f"asked-{firing.id}", message, host.clock())


def _hold_for_budget(host: TriggerHost, trigger: Trigger, firing: Firing, run: Run) -> Firing:
    """Tell the owner, once a week. Queue the firing again if nothing else would bring it back."""
    text = f"The trigger {trigger.name} is held back, and goes on once there is room. {run.reason}"
    host.tell(f"capped-{trigger.name}-{host.clock():%G-%V}", text, trigger.name)
    spec = trigger.heading
    fires_again = not (spec.webhook or spec.at or spec.idle)
    was_run_by_hand = "forced" in firing.given or ASKED_IN in firing.given
    if fires_again or was_run_by_hand:
        return close(host, trigger, firing, "capped", run.reason)
    given = firing.given | {"not_before": (host.clock() + PAUSE_WHILE_CAPPED).timestamp()}
    return host.firings.update(replace(firing, outcome="queued", detail=run.reason, given=given))


def close(
    host: TriggerHost,
    trigger: Trigger,
    firing: Firing,
    outcome: FiringOutcome,
    detail: str = "",
    *,
    transient: bool = False,
) -> Firing:
    """Record a firing's outcome, and what follows from it, in one transaction."""
    with host.firings.transaction():
        if outcome in ("done", "waiting", "declined", "stopped"):
            conditions.mark_handled(host, trigger, firing.given)
        if outcome in _WHY_NO_RESULT:
            _answer_asker(host, trigger, firing, _WHY_NO_RESULT[outcome].format(name=trigger.name))
        kept = {key: value for key, value in firing.given.items() if key == ASKED_IN and outcome == "waiting"}
        firing = host.firings.update(
            replace(firing, outcome=outcome, detail=head_and_tail(detail, 400, 400), given=kept)
        )
        pausing.record_outcome(host, trigger, firing, transient=transient)
        if outcome == "declined" and not trigger.heading.webhook:  # a webhook's rows are needed to detect a replay
            host.firings.fold(firing)
    return firing


def _build_contract(host: TriggerHost, trigger: Trigger, firing: Firing) -> Contract:
    spec = trigger.heading
    is_builtin_job = spec.script or spec.remind or spec.routine
    caps = spec.caps.model_dump(exclude_none=True)
    if "day_usd" not in caps and "week_usd" not in caps:
        caps["day_usd"] = host.settings().triggers.day_usd
    intent = trigger.body or spec.script or spec.description or trigger.name
    if spec.until_told and not is_builtin_job:
        intent += "\n\n" + prompt(host.layout, "until-told")
    contract = Contract(
        intent=intent,
        inputs=tuple(map(PromptPart.model_validate, firing.given["pieces"])),
        agent=spec.agent or MAIN,
        folder=str(trigger.folder),
        critical=spec.critical,
        trust=min(Trust.HIGH, host.labels.of(trigger.path).trust),
        origin=(str(trigger.path), trigger.hash),
        chore=f"remit triggers run {trigger.name}" if is_builtin_job else None,
        upkeep=True,
        trigger=trigger.name,
        caps=caps,
        deliver=tuple(spec.deliver),
    )
    return contract.under(spec)


def _choose_job(host: TriggerHost, trigger: Trigger, firing: Firing, *, is_resumed: bool) -> BuiltinJob | None:
    """Return the code that does the trigger's work, or None if an agent does it."""
    if trigger.heading.script:
        return partial(_run_script_job, host, trigger, firing.given, is_resumed)
    if trigger.heading.remind:
        return partial(_run_reminder_job, host, firing.given.get("due"))
    routine = trigger.heading.routine
    if routine:
        return lambda context: host.routines[routine](context, firing.given | {"wish": trigger.body})
    return None


async def _run_reminder_job(host: TriggerHost, due: str | None, context: RunContext) -> None:
    missed = None
    if due and context.now.timestamp() - datetime.fromisoformat(due).timestamp() > LATE_SECONDS:
        missed = context.settings.local(datetime.fromisoformat(due))
    text = reminder_wording.format_text(host.wording(), context.run.contract.intent, missed)
    context.recorder.record(ev.Concluded(text=text))


async def _run_script_job(
    host: TriggerHost, trigger: Trigger, given: Mapping[str, Any], is_resumed: bool, context: RunContext
) -> ev.Stopped | None:
    if is_resumed:
        return failed(Failure.CRASH, "Its script was cut off, and may have taken effect, so it was not run again.")
    watches = conditions.handled_files(host, trigger)
    stamps_before = {}
    for key, handled in watches.items():
        stamps_before[key] = await in_thread(partial(file_watch.scan, handled.patterns, handled.folder))
    result = await conditions.run_script(host, trigger, "script", given["pieces"])
    for key, handled in watches.items():  # the script's own writes must not set the trigger off again
        own_writes = await in_thread(partial(_find_script_writes, trigger, handled, stamps_before[key]))
        handled.update(own_writes)
        if key in given:
            given[key].update(own_writes)
    if result.status != 0:
        return failed(Failure.REPORTED, f"Its script failed: {result.problem}.")
    context.recorder.record(
        ev.Concluded(text=head_and_tail(result.output, 8000, 8000)), trust=min(context.run.trust, Trust.LOW)
    )
    return None


def _find_script_writes(
    trigger: Trigger, handled: file_watch.HandledFiles, before: file_watch.Stamps
) -> file_watch.WatchChanges:
    """Return what changed while the script ran, within `writes` if that is set. Nothing else tells who wrote a file."""
    known = {path: [stamp] for path, stamp in before.items()}
    changes = file_watch.compare(known, file_watch.scan(handled.patterns, handled.folder))
    if trigger.heading.writes is None:
        return changes
    patterns = [file_watch.compile_pattern(pattern, trigger.folder) for pattern in trigger.heading.writes]

    def is_declared(path: str) -> bool:
        return any(pattern.fullmatch(path.replace("\\", "/")) for pattern in patterns)

    return {path: entry for path, entry in changes.items() if is_declared(path)}
