"""Decide what is due, and have each trigger's firings carried out one after another."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from remit.core.events import Status
from remit.core.record import digest
from remit.core.threads import in_thread
from remit.engine.recorder import new_id
from remit.store.files import describe, version
from remit.store.firings import Firing
from remit.store.leases import TakenError
from remit.triggers import firing as firings
from remit.triggers import guards, health, watching
from remit.triggers.files import Shelf, Trigger
from remit.triggers.host import Host

MOST_WAITING = 3  # runs of one timed trigger that wait for the owner
PAUSE_AFTER_FAILURE = timedelta(minutes=1)  # before a watch offers the same files again
REALLY_GONE = timedelta(minutes=10)  # an editor or git takes a file away for a moment
_NEVER, _EVER = datetime.max.replace(tzinfo=UTC), datetime(1970, 1, 2, tzinfo=UTC)


@dataclass(frozen=True)
class Cursor:
    anchor: datetime  # when its times were first seen
    upto: datetime  # every time up to this one is recorded


def cursor_of(host: Host, trigger: Trigger, now: datetime) -> Cursor:
    """Changed times count from now. One moment counts whenever it was."""
    assert trigger.timing
    kept = host.marks.get(f"cursor:{trigger.name}")
    if kept and kept["times"] == trigger.timing.signature:
        return Cursor(datetime.fromisoformat(kept["anchor"]), datetime.fromisoformat(kept["upto"]))
    return Cursor(now, _EVER if trigger.timing.once else now)


def keep_cursor(host: Host, trigger: Trigger, cursor: Cursor) -> None:
    assert trigger.timing
    kept = {"times": trigger.timing.signature, "anchor": cursor.anchor.isoformat(), "upto": cursor.upto.isoformat()}
    host.marks.set(f"cursor:{trigger.name}", kept)


def coming(host: Host, trigger: Trigger, now: datetime) -> Iterator[datetime]:
    """Its next times. One moment stays among them until it has been dealt with."""
    if timing := trigger.timing:
        cursor = cursor_of(host, trigger, now)
        yield from timing.after(cursor.upto if timing.once else max(now, cursor.upto), cursor.anchor)


def lease_of(name: str) -> str:
    return f"trigger-{digest(name)[:12]}"


@contextmanager
def leased(host: Host, name: str) -> Iterator[None]:
    if host.leases.held(lease_of(name)):
        raise TakenError(f"The trigger {name} is running now.")
    with host.leases.hold(lease_of(name)):
        yield


@dataclass
class _Known:
    """What is worked out once for each version of a trigger."""

    trigger: Trigger
    next: datetime = _EVER  # nothing is due before this
    settling: watching.Settling = field(default_factory=watching.Settling)


class Scheduler:
    """Only the one service of a workspace has one."""

    def __init__(self, host: Host) -> None:
        self._host, self.shelf = host, Shelf(host.layout)
        self._known: dict[str, _Known] = {}
        self._working: dict[str, asyncio.Task[None]] = {}
        self._gone: dict[str, datetime] = {}  # since when the file of one with open firings has been missing
        self._closing = False

    async def tick(self) -> None:
        host = self._host
        triggers, now = self.shelf.all(host.settings()), host.clock()
        self._known = {name: self._current(trigger) for name, trigger in triggers.items()}
        for known in (each for each in self._known.values() if not each.trigger.problem and now >= each.next):
            try:
                await self._consider(known, now)
            except (OSError, ValueError, OverflowError) as error:  # one must not stop the others
                known.next = now + PAUSE_AFTER_FAILURE
                self._complain(known.trigger, f"{known.trigger.path}: {describe(error)}")
        opened = host.firings.open()
        self._gone = {e.trigger: self._gone.get(e.trigger, now) for e in opened if e.trigger not in triggers}
        for firing in opened:
            if trigger := triggers.get(firing.trigger):
                self._attend(trigger, firing)
            elif now - self._gone[firing.trigger] >= REALLY_GONE and firing.trigger not in self._working:
                host.firings.update(replace(firing, outcome="stopped", detail="Its file was removed.", given={}))

    async def _consider(self, known: _Known, now: datetime) -> None:
        if known.trigger.timing:
            self._timed(known, now)
        elif known.trigger.heading.idle:
            self._idle(known, now)
        elif known.trigger.heading.watch and now.timestamp() >= known.settling.next_look:
            await self._watched(known, now)

    def _complain(self, trigger: Trigger, problem: str) -> None:
        """Once for each version of its file."""
        key = f"problem-{digest(f'{trigger.name} {version(trigger.path)}')[:16]}"
        if self._host.marks.get(mark := f"told:{trigger.name}") != key:
            self._host.tell(key, f"A trigger cannot run. {problem}", trigger.name)
            self._host.marks.set(mark, key)

    async def settled(self) -> None:
        """Wait until all that has been started has stopped."""
        while self._working:
            await asyncio.wait(list(self._working.values()))

    async def close(self) -> None:
        """What is cut off stays open, and the next service carries on with it."""
        self._closing = True
        for task in self._working.values():
            task.cancel()
        await self.settled()

    def _current(self, trigger: Trigger) -> _Known:
        if (known := self._known.get(trigger.name)) and known.trigger is trigger:
            return known
        host = self._host
        for key in trigger.commands:
            guards.unconfirmed(host, trigger, key)  # now, before a run could touch its script
        if trigger.problem and not trigger.shipped:
            self._complain(trigger, trigger.problem)
        return _Known(trigger)

    def _busy(self, trigger: Trigger) -> bool:
        return any(
            each.outcome != "waiting" or self._host.journal.status(each.run or "") is not Status.WAITING
            for each in self._host.firings.open(trigger.name)
        )

    def _timed(self, known: _Known, now: datetime) -> None:
        """The rows and the cursor are one transaction, so no time is recorded twice or not at all."""
        host, trigger = self._host, known.trigger
        timing = trigger.timing
        assert timing
        if (paused := health.is_paused(host, trigger)) and timing.once:
            return
        with host.firings.transaction():
            cursor = cursor_of(host, trigger, now)
            if due := timing.between(cursor.upto, now, cursor.anchor):
                cursor = replace(cursor, upto=due[2])
                if not paused:
                    self._record(trigger, now, *due)
            keep_cursor(host, trigger, cursor)
        known.next = next(timing.after(cursor.upto, cursor.anchor), _NEVER)

    def _record(self, trigger: Trigger, now: datetime, count: int, first: datetime, last: datetime) -> None:
        add, local = partial(self._host.firings.add, trigger.name), self._host.settings().local
        skipped = trigger.heading.missed == "skip" and (now - last).total_seconds() > firings.LATE
        if missed := count - (not skipped):
            add(first.isoformat(), now, "missed", count=missed, detail=f"from {local(first):%Y-%m-%d %H:%M}")
        if skipped:
            return
        if self._busy(trigger) or len(self._host.firings.open(trigger.name)) >= MOST_WAITING:
            if row := add(last.isoformat(), now, "overlap"):
                self._host.firings.fold(row)
        else:
            add(last.isoformat(), now, given={"due": last.isoformat()})

    def _idle(self, known: _Known, now: datetime) -> None:
        """Once after each spell of the owner's work."""
        host, trigger = self._host, known.trigger
        quiet = trigger.heading.idle
        assert quiet
        known.next = now + min(quiet, timedelta(minutes=1))
        if not (latest := host.journal.latest_request()) or host.leases.held(latest[0]):
            return
        if now < latest[1] + quiet:
            known.next = latest[1] + quiet
        elif host.marks.get(mark := f"idle:{trigger.name}") != latest[0] and not self._busy(trigger):
            with host.firings.transaction():
                host.marks.set(mark, latest[0])
                if not health.is_paused(host, trigger):
                    host.firings.add(trigger.name, f"after {latest[0]}", now)

    async def _watched(self, known: _Known, now: datetime) -> None:
        host, trigger, settling, time = self._host, known.trigger, known.settling, now.timestamp()
        seen = guards.seen_by(host, trigger)["watched"]
        if (
            health.is_paused(host, trigger)
            or self._busy(trigger)
            or not await in_thread(lambda: settling.look(seen, time))
        ):
            return None
        if (handled := seen.known()) is None:  # what is there when it begins is not news
            return seen.take(await in_thread(lambda: watching.differences({}, settling.stamps or {})))
        delta = await in_thread(lambda: watching.differences(handled, settling.stamps or {}))
        own = guards.own_writes(host, trigger) if delta else {}
        fresh = [path for path in await in_thread(lambda: watching.news(handled, delta, own)) if delta[path]]
        if not trigger.absent:  # as a volume is while it is not mounted
            seen.take({path: entry for path, entry in delta.items() if path not in fresh})
        ready = await in_thread(lambda: settling.ready(fresh, time, trigger.heading.settle.total_seconds()))
        for last in host.firings.of(trigger.name, 1) if ready else ():
            rest = {"failed": PAUSE_AFTER_FAILURE, "capped": firings.PAUSE_WHILE_CAPPED}.get(last.outcome, timedelta())
            if now < last.time + rest:
                known.next = min(last.time + rest, now + timedelta(seconds=10))
                return None
        if ready := ready[: guards.MOST_NAMED]:
            pieces = [guards.files_piece(host, trigger, "changed files", ready)]
            host.firings.add(
                trigger.name, new_id(), now, given={"watched": {p: delta[p] for p in ready}, "pieces": pieces}
            )
        return None

    def _attend(self, trigger: Trigger, firing: Firing) -> None:
        host, name = self._host, firing.trigger
        if name in self._working or self._closing or trigger.problem:
            return
        if firing.outcome == "waiting":
            ended = host.journal.status(firing.run or "") not in (Status.WAITING, Status.RUNNING)
            if ended and not host.leases.held(firing.run or "") and (run := host.find(firing.run or "")):
                firings.settle(host, trigger, firing, run)
        elif self._may_go(trigger, firing) and not host.leases.held(lease_of(name)):
            self._working[name] = task = asyncio.create_task(self._work_through(trigger))
            task.add_done_callback(lambda _: self._working.pop(name))

    def _may_go(self, trigger: Trigger, firing: Firing) -> bool:
        if firing.outcome != "queued":
            return firing.outcome == "running"
        due = firing.given.get("not_before", 0) <= self._host.clock().timestamp()
        return bool(due) and not health.is_paused(self._host, trigger)

    async def _work_through(self, trigger: Trigger) -> None:
        host = self._host
        with suppress(TakenError), leased(host, trigger.name):
            for firing in host.firings.open(trigger.name):
                known = self._known.get(trigger.name)
                if not (known and known.trigger is trigger and self._may_go(trigger, firing)):
                    continue
                try:
                    if (await firings.carry_out(host, trigger, firing)).outcome in ("running", "queued"):
                        return
                except asyncio.CancelledError:
                    if not self._closing:  # the owner has stopped this run
                        firings.close(host, trigger, host.firings.get(firing.id), "stopped", "It was stopped.")
                    raise
