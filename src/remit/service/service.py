"""What keeps a workspace going while nobody is there. It has no port: the ways in are its clients."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self, TypeVar

from remit.api.options import Options
from remit.api.triggers import host_for
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.run import Run
from remit.core.service_address import LEASE
from remit.core.threads import in_thread
from remit.core.updates import Delta, Listener, Update
from remit.engine.recorder import new_id
from remit.runtime.run_setup import RunOptions
from remit.service import notifications
from remit.service.recovery import Recovery
from remit.store.fs.files import describe, stamp
from remit.store.journal import verify
from remit.store.journal.clock_changes import JumpWatch
from remit.store.journal.leases import TakenError
from remit.store.journal.outbox import OWNER, Message
from remit.triggers.scheduler import Scheduler

T = TypeVar("T")
Work = Callable[[Options], Awaitable[T]]
Watcher = Callable[[str, Update], None]  # it is also told the run at the top
BEAT = 1.0  # seconds
SWEEPS = timedelta(minutes=1)
SHEET_REST = timedelta(seconds=2)  # in which a slip of the hand can be taken back
HOLD_AFTER_JUMP = 30.0  # seconds in which nothing is done by the clock, since it may be put right
STEADY = 600.0  # seconds after a jump, from which things may expire
AUDITS = 86_400.0  # seconds between two checks of the whole journal
_LAST_SERVED = "last served"  # a mark, with the day
log = logging.getLogger("remit")


class Service:
    """Enter it with `async with`, then call `tick` or `live`."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.runtime = workspace, workspace._runtime
        self.settings = self.runtime.settings  # the last that could be read
        self.scheduler = Scheduler(
            host_for(self.runtime, RunOptions(workspace.model, listener=partial(self._relay, "")))
        )
        self.sweeper = Recovery(self.runtime)
        self.on_tick: list[Callable[[], Awaitable[None]]] = []
        self.closing = False
        self._slots = asyncio.Semaphore(self.settings.service.parallel)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._watchers: set[Watcher] = set()
        self._stack, self._woken = AsyncExitStack(), asyncio.Event()
        self._swept, self._announced = datetime.min.replace(tzinfo=UTC), 0
        self._sheet: tuple[str, datetime | None] = "", None  # its stamp, and since when if it is still to be read
        self._problems: dict[object, str] = {}
        self._steady_for = math.inf  # seconds since the clock last jumped

    async def __aenter__(self) -> Self:
        self.runtime.owner_only()
        self.runtime.journal.check()
        if self.runtime.leases.held(LEASE):
            raise UsageError(f"A service is running in {self.workspace.path} already.")
        self._stack.enter_context(self.runtime.leases.hold(LEASE))
        await self._stack.enter_async_context(self.runtime.held_open())
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._stack:
            await self.stop()

    async def stop(self) -> None:
        """Runs are stopped where they are, and the next service carries on with them."""
        self.closing = True
        try:
            self.sweeper.note_shutdown(list(self.runtime.driving))
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(self.scheduler.close(), *self._tasks, return_exceptions=True)

    async def live(self) -> None:
        watch = JumpWatch(self.runtime.clock(), self._last_known_time())
        self.spawn(self._audit_daily())
        while True:
            self._woken.clear()
            was_held, self._steady_for = self._is_held, watch.steady_for(self.runtime.clock())
            if self._is_held and not was_held:
                log.info("The clock has moved a long way, so triggers wait for %d seconds.", HOLD_AFTER_JUMP)
            await self.tick()
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT):
                    await self._woken.wait()

    @property
    def _is_held(self) -> bool:
        return self._steady_for < HOLD_AFTER_JUMP

    def _last_known_time(self) -> datetime | None:
        journal = self.runtime.journal
        times = [event.time for _, event in journal.after(journal.last()[0] - 1, 1)]
        if day := self.runtime.marks.get(_LAST_SERVED):
            times.append(datetime.fromisoformat(day).replace(tzinfo=UTC))
        return max(times, default=None)

    async def _audit_daily(self) -> None:
        """A start looks only at the latest part. Damage that this finds stops all work."""
        while True:
            await asyncio.sleep(AUDITS)
            await in_thread(lambda: verify.verify(self.runtime.layout.state))

    def wake(self) -> None:
        self._woken.set()

    async def warm_model(self) -> None:
        """Load the default model's library now, so that the first run does not wait for it."""
        await self.runtime.model_registry.warm(None, self.settings)

    def log_ending(self, top: str, update: Update) -> None:
        """A watcher that logs how each run ended, except for child runs."""
        if not (isinstance(update, ev.Event) and isinstance(update.payload, ev.Stopped)):
            return
        started = self.runtime.journal.started(update.run)
        if started and not started.parent:
            trigger = f" of {started.contract.trigger}" if started.contract.trigger else ""
            log.info("Run %s%s: %s. %s", update.run, trigger, update.payload.status, update.payload.reason[:200])

    async def tick(self) -> None:
        """One part's trouble does not hold up the others. While the settings are wrong, no work starts."""
        parts = [self._sweep, self.scheduler.tick, self._read_sheet, self._announce] if self._reload() else []
        if parts and self._is_held:
            parts = [self._announce]
        for part in (*parts, *self.on_tick):
            try:
                await part()
                self._problems.pop(part, None)
            except Exception as error:
                if self._problems.get(part) != (problem := describe(error)):
                    log.error(problem, exc_info=not isinstance(error, RemitError | OSError))
                self._problems[part] = problem

    def _reload(self) -> bool:
        try:
            self.settings = self.runtime.settings
        except UsageError as error:
            if self._problems.get("settings") != str(error):
                log.error(text := f"No work starts until this is mended. {error}")
                self.tell(OWNER, f"settings-{digest(text)[:16]}", Message(text=text, about="remit.toml", verbatim=True))
            self._problems["settings"] = str(error)
            return False
        self._problems.pop("settings", None)
        return True

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """It lasts as long as the service, whatever becomes of whoever asked for it."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        if self.closing:
            task.cancel()
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, UsageError):
            log.error(describe(error), exc_info=None if isinstance(error, RemitError | OSError) else error)

    async def drive(self, work: Work[T], on: Listener | None = None) -> T:
        """When there is room for one more run."""
        top: list[str] = []

        def listener(update: Update) -> None:
            if isinstance(update, ev.Event) and not top:
                top.append(update.run)
            self._relay(next(iter(top), ""), update)
            if on:
                on(update)

        async with self._slots:
            try:
                return await work(Options(on=listener))
            finally:
                if self.runtime.messages.channels() or self._sheet[1]:
                    self.wake()

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Within `drive`: give up the run's place while it waits for a person."""
        self._slots.release()
        try:
            yield
        finally:
            await asyncio.shield(self._slots.acquire())

    async def begun(self, work: Work[Run], *, wait: bool = False) -> tuple[str, asyncio.Task[Run]]:
        """Start it, and return its id once it is in the journal; with `wait`, once it has stopped.

        The run belongs to the service, and goes on if the caller hangs up.
        """
        driven: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def listener(update: Update) -> None:
            if isinstance(update, ev.Event) and isinstance(update.payload, ev.RunConfigured) and not driven.done():
                driven.set_result(update.run)

        task = self.spawn(self.drive(work, listener))
        await asyncio.wait([task] if wait else [task, driven], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var, unused-ignore]
        if task.done() and not task.cancelled():
            return task.result().id, task
        if not driven.done():
            raise RemitError("The service is shutting down, and did not take the request.")
        return driven.result(), task

    async def cancel(self, run: str) -> None:
        """Stop a run that the service is driving. It can be resumed."""
        if not (task := self.runtime.driving.get(run)):
            if (workers := self.runtime.handover) and self.runtime.can_stop(run):
                return await workers.stop(run)
            if self.runtime.leases.held(run):
                raise TakenError(f"Another process, or its parent, has run {run}.")
            raise UsageError(f"Run {run} is not running.")
        task.cancel()
        await asyncio.wait([task])
        return None

    async def finished(self, work: Work[T]) -> T:
        """Like `drive`, but the work goes on if its caller is cancelled."""
        await asyncio.wait([task := self.spawn(self.drive(work))])
        if task.cancelled():
            raise RemitError("It was stopped.")
        return task.result()

    @contextmanager
    def watched(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.add(watcher)
        try:
            yield
        finally:
            self._watchers.discard(watcher)

    def _relay(self, run: str, update: Update) -> None:
        for watcher in tuple(self._watchers) if run or not isinstance(update, Delta) else ():
            watcher(run, update)

    def tell(self, to: str, key: str, message: Message) -> None:
        self.runtime.messages.post(to, key, message, self.runtime.clock())

    def tell_owner(self, text: str, about: str) -> None:
        """Leave the owner a notice, to be shown exactly as it is written."""
        self.tell(OWNER, f"{about}-{new_id()}", Message(text=text, about=about, verbatim=True))

    def receive_webhook(self, name: str, headers: Mapping[str, str], body: bytes) -> bool:
        """Queue a webhook's delivery for its trigger. Return False if the same delivery has come before."""
        trigger = self.scheduler.shelf.all(self.settings).get(name)
        is_queued = self.workspace.triggers.receive(trigger, headers, body)
        self.wake()
        return is_queued

    def report(self, to: str, run: Run, heading: str = "") -> None:
        """A trigger delivers its own results."""
        if not run.contract.trigger:
            for key, message in notifications.of_run(self.runtime, run, heading=heading):
                self.tell(to, key, message)
        self.wake()

    async def _sweep(self) -> None:
        if abs((now := self.runtime.clock()) - self._swept) < SWEEPS:
            return
        if now < self._swept:
            self.sweeper.look_again()
        self._swept, self._announced = now, 0
        self.runtime.marks.set(_LAST_SERVED, now.astimezone(UTC).date().isoformat())
        self.scheduler.shelf.forget_problems()
        self.sweeper.tidy(clock_is_steady=self._steady_for >= STEADY)
        for run in self.sweeper.interrupted():
            log.info("Carrying on with run %s.", run.id)
            self.spawn(self._resumed(run))

    async def _resumed(self, run: Run) -> None:
        try:
            ended = await self.drive(lambda options: self.workspace.resume(run, **options))
        except UsageError as error:
            return log.warning("Run %s cannot go on: %s", run.id, error)
        return self.report(OWNER, ended, f"About “{' '.join(run.contract.intent.split())[:80]}”, which was cut off:\n")

    async def _read_sheet(self) -> None:
        now, path = self.runtime.clock(), self.workspace.actions.path
        if (mark := stamp(path.stat()) if path.exists() else "") != self._sheet[0]:
            self._sheet = mark, now
        elif self._sheet[1] and abs(now - self._sheet[1]) >= SHEET_REST:
            if (marked := self.workspace.actions.marked()) is not None:
                self._sheet = mark, None
            for action, approved in marked or ():
                self.spawn(self._answered(partial(self.workspace.actions.answer, action, approved), approved))

    async def _answered(self, answer: Callable[..., Awaitable[Run]], approved: bool) -> None:
        """The sheet shows how it went."""
        run = await self.drive(lambda options: answer(**options))
        for chat in self.runtime.messages.chats() if run.status is ev.Status.DONE else ():
            self.report(chat, run)  # where its buttons still show
        if approved and run.status is not ev.Status.DONE:
            why = "It has changed since it was shown, so it asks again." if run.questions else run.reason
            text = f"Not done: {run.contract.intent}\n{why}"
            self.tell(OWNER, f"{run.id}-{run.length}", Message(text=text, about=run.id, verbatim=True))

    async def _announce(self) -> None:
        if (place := self.runtime.journal.last()[0]) != self._announced:
            self._announced = place
            self.sweeper.announce()
