"""One firing, from its guard to its delivery. Each step can be taken again after a crash, and repeats nothing."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from remit.core import events as ev
from remit.core.contract import MAIN, Contract
from remit.core.errors import RemitError, StorageError, UnreachableError
from remit.core.events import Failure, Status
from remit.core.run import MOST_FRUITLESS, Run
from remit.core.threads import in_thread
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import failed
from remit.store.fs.files import describe
from remit.store.journal.firings import Firing, Outcome
from remit.triggers import conditions, delivery, file_watch, pausing
from remit.triggers.definitions import Trigger
from remit.triggers.host import BuiltinJob, Host

PAUSE_WHILE_CAPPED = timedelta(minutes=15)
LATE = 120.0  # seconds after its time, from which a firing counts as missed


async def carry_out(host: Host, trigger: Trigger, firing: Firing) -> Firing:
    """Call it under the trigger's lease. It stays open while another process has its run."""
    try:
        if not firing.run:
            passes, found = await conditions.ask(host, trigger, firing.given)
            pieces = [*firing.given.get("pieces", ()), *found.get("pieces", ())]
            firing = replace(firing, given=firing.given | found | {"pieces": pieces})
            if not (passes or firing.given.get("forced")):
                return close(host, trigger, firing, "declined", found.get("complaint", ""))
        name = firing.run or id_for("trigger", trigger.name, firing.slot)
        firing, run = host.firings.update(replace(firing, outcome="running", run=name)), host.find(name)
        if run and run.status is Status.INTERRUPTED and run.fruitless >= MOST_FRUITLESS:
            return close(host, trigger, firing, "failed", "Its process ended each time that it was taken up.")
        if not run or run.status in (Status.RUNNING, Status.INTERRUPTED, Status.CANCELLED) or run.breaker == "budget":
            heading, chore = trigger.heading, _chore(host, trigger, firing, again=bool(run))
            draw, with_model = partial(_contract, host, trigger, firing), not (heading.script or heading.remind)
            run = await host.once(name, draw, chore, with_model=with_model)
        return settle(host, trigger, firing, run) if run else firing
    except StorageError:
        raise
    except Exception as error:  # a bug too, or it would be tried again every second
        detail = host.recorder().secrets.mask(describe(error))
        firing = firing if firing.run and host.journal.started(firing.run) else replace(firing, run=None)
        return close(host, trigger, firing, "failed", detail, transient=isinstance(error, UnreachableError))


def settle(host: Host, trigger: Trigger, firing: Firing, run: Run) -> Firing:
    """Its run has stopped, here or after an approval anywhere."""
    if run.status is Status.DONE:
        try:
            delivery.deliver(host, trigger, run)
        except (RemitError, OSError) as error:
            return close(host, trigger, firing, "failed", f"Its result could not be delivered: {describe(error)}")
        return close(host, trigger, firing, "done", run.reason)
    if run.status in (Status.WAITING, Status.CANCELLED):
        return close(host, trigger, firing, "waiting" if run.status is Status.WAITING else "stopped", run.reason)
    if run.breaker == "budget":
        text = f"The trigger {trigger.name} is held back, and goes on once there is room. {run.reason}"
        host.tell(f"capped-{trigger.name}-{host.clock():%G-%V}", text, trigger.name)
        if not (trigger.heading.webhook or trigger.heading.at or trigger.heading.idle) or "forced" in firing.given:
            return close(host, trigger, firing, "capped", run.reason)
        later = {"not_before": (host.clock() + PAUSE_WHILE_CAPPED).timestamp()}  # nothing else would bring it back
        return host.firings.update(replace(firing, outcome="queued", detail=run.reason, given=firing.given | later))
    return close(host, trigger, firing, "failed", run.reason)


def close(
    host: Host, trigger: Trigger, firing: Firing, outcome: Outcome, detail: str = "", *, transient: bool = False
) -> Firing:
    with host.firings.transaction():
        if outcome in ("done", "waiting", "declined", "stopped"):
            conditions.commit(host, trigger, firing.given)
        firing = host.firings.update(replace(firing, outcome=outcome, detail=ends(detail, 400, 400), given={}))
        pausing.note(host, trigger, firing, transient=transient)
        if outcome == "declined" and not trigger.heading.webhook:  # whose rows are what tells a replay
            host.firings.fold(firing)
    return firing


def _contract(host: Host, trigger: Trigger, firing: Firing) -> Contract:
    heading, by_code = trigger.heading, trigger.heading.script or trigger.heading.remind or trigger.heading.routine
    caps = heading.caps.model_dump(exclude_none=True)
    contract = Contract(
        intent=trigger.body or heading.script or heading.description or trigger.name,
        inputs=tuple(map(PromptPart.model_validate, firing.given["pieces"])),
        agent=heading.agent or MAIN,
        folder=str(trigger.folder),
        critical=heading.critical,
        trust=min(Trust.HIGH, host.labels.of(trigger.path).trust),
        origin=(str(trigger.path), trigger.hash),
        chore=f"remit triggers run {trigger.name}" if by_code else None,
        upkeep=True,
        trigger=trigger.name,
        caps=caps if {"day_usd", "week_usd"} & set(caps) else caps | {"day_usd": host.settings().triggers.day_usd},
    )
    return contract.under(heading)


def _chore(host: Host, trigger: Trigger, firing: Firing, *, again: bool) -> BuiltinJob | None:
    if trigger.heading.script:
        return partial(_script, host, trigger, firing.given, again)
    if trigger.heading.remind:
        return partial(_remind, firing.given.get("due"))
    if routine := trigger.heading.routine:
        return lambda context: host.routines[routine](context, firing.given | {"wish": trigger.body})
    return None


async def _remind(due: str | None, context: RunContext) -> None:
    text, time = (
        context.run.contract.intent,
        context.settings.local(datetime.fromisoformat(due)) if due else context.now,
    )
    late = f" (This was due on {time:%A %d %B %Y at %H:%M}.)" * (context.now.timestamp() - time.timestamp() > LATE)
    context.recorder.record(ev.Concluded(text=f"Reminder: {text}{late}"))


async def _script(
    host: Host, trigger: Trigger, given: Mapping[str, Any], again: bool, context: RunContext
) -> ev.Stopped | None:
    if again:
        return failed(Failure.CRASH, "Its script was cut off, and may have taken effect, so it was not run again.")
    watches = list(conditions.seen_by(host, trigger).values())
    before = [await in_thread(partial(file_watch.look, each.patterns, each.folder)) for each in watches]
    ended = await conditions.run_script(host, trigger, "script", given["pieces"])
    for (key, seen), stamps in zip(conditions.seen_by(host, trigger).items(), before, strict=True):
        own = await in_thread(partial(_written, trigger, seen, stamps))
        seen.take(own)
        given.get(key, {}).update(own)
    if ended.status != 0:
        return failed(Failure.REPORTED, f"Its script failed: {ended.problem}.")
    context.recorder.record(ev.Concluded(text=ends(ended.output, 8000, 8000)), trust=min(context.run.trust, Trust.LOW))
    return None


def _written(trigger: Trigger, seen: file_watch.Seen, before: file_watch.Stamps) -> file_watch.Delta:
    """A script's writes cannot be told from others'. Unless it names them, all that changed while it ran is its own."""
    delta = file_watch.differences(
        {path: [mark] for path, mark in before.items()}, file_watch.look(seen.patterns, seen.folder)
    )
    if (writes := trigger.heading.writes) is None:
        return delta
    named = file_watch.matcher(writes, trigger.folder)
    return {
        path: entry for path, entry in delta.items() if any(each.fullmatch(path.replace("\\", "/")) for each in named)
    }
