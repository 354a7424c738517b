"""Keep a workspace working while nobody is there. The service has no port: web, protocols and channels call it."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self, TypeVar

from remit.api.cards import ERASURE
from remit.api.clients.forget_dialogue import ForgetDialogue
from remit.api.run_options import Options
from remit.api.triggers import host_for
from remit.api.waiting import CardOutcome, Questions
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.run import Run
from remit.core.service_address import LEASE
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Delta, Listener, Update
from remit.engine.recorder import new_id
from remit.runtime.run_setup import RunOptions
from remit.service import notifications
from remit.service.recovery import Recovery
from remit.store.fs.files import describe_error, stamp
from remit.store.journal import verify
from remit.store.journal.clock_changes import JumpWatch
from remit.store.journal.leases import LeaseTakenError
from remit.store.journal.outbox import OWNER, Message
from remit.triggers.scheduler import Scheduler

T = TypeVar("T")
Work = Callable[[Options], Awaitable[T]]
Watcher = Callable[[str, Update], None]  # gets the id of the run at the top, and the update
BEAT = 1.0  # seconds between two ticks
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
        self.workspace = workspace
        self.runtime = workspace._runtime
        self.settings = self.runtime.settings  # the last that could be read
        self.scheduler = Scheduler(
            host_for(self.runtime, RunOptions(workspace.model, listener=partial(self._relay, "")))
        )
        self._recovery = Recovery(self.runtime)
        self.forgetting = ForgetDialogue(workspace)
        self.on_tick: list[Callable[[], Awaitable[None]]] = []
        self.closing = False
        self._slots = asyncio.Semaphore(self.settings.service.parallel)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._watchers: set[Watcher] = set()
        self._stack = AsyncExitStack()
        self._woken = asyncio.Event()
        self._last_sweep = datetime.min.replace(tzinfo=UTC)
        self._announced_up_to = 0  # the number of an event
        self._sheet_stamp = ""
        self._sheet_unread_since: datetime | None = None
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
        """Stop the runs where they are. The next service resumes them."""
        self.closing = True
        try:
            self._recovery.note_shutdown(list(self.runtime.running_tasks))
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(self.scheduler.close(), *self._tasks, return_exceptions=True)

    async def live(self) -> None:
        """Tick until cancelled."""
        watch = JumpWatch(self.runtime.clock(), self._last_known_time())
        self.spawn(self._audit_daily())
        while True:
            self._woken.clear()
            was_held = self._is_held
            self._steady_for = watch.steady_for(self.runtime.clock())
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
        day = self.runtime.marks.get(_LAST_SERVED)
        if day:
            times.append(datetime.fromisoformat(day).replace(tzinfo=UTC))
        return max(times, default=None)

    async def _audit_daily(self) -> None:
        """Verify the whole journal once a day, since a start checks only its end. Damage stops all work."""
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
        """Do each regular job once. One job's failure does not hold up the others."""
        jobs: list[Callable[[], Awaitable[None]]]
        if not self._reload_settings():  # no work starts while the settings are wrong
            jobs = []
        elif self._is_held:
            jobs = [self._announce]
        else:
            jobs = [self._sweep, self.scheduler.tick, self._read_sheet, self._announce]
        for job in (*jobs, *self.on_tick):
            try:
                await job()
                self._problems.pop(job, None)
            except Exception as error:
                problem = describe_error(error)
                if self._problems.get(job) != problem:
                    log.error(problem, exc_info=not isinstance(error, RemitError | OSError))
                self._problems[job] = problem

    def _reload_settings(self) -> bool:
        """Read the settings again. If they are wrong, tell the owner once, and return False."""
        try:
            self.settings = self.runtime.settings
        except UsageError as error:
            if self._problems.get("settings") != str(error):
                text = f"No work starts until this is mended. {error}"
                log.error(text)
                message = Message(text=text, about="remit.toml", verbatim=True, trust=Trust.MEDIUM, is_notice=True)
                self.tell(OWNER, f"settings-{digest(text)[:16]}", message)
            self._problems["settings"] = str(error)
            return False
        self._problems.pop("settings", None)
        return True

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that belongs to the service, whatever becomes of whoever asked for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget_task)
        if self.closing:
            task.cancel()
        return task

    def _forget_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, UsageError):
            log.error(describe_error(error), exc_info=None if isinstance(error, RemitError | OSError) else error)

    async def drive(self, work: Work[T], on: Listener | None = None) -> T:
        """Do the work once there is room for one more run, and relay its updates to the watchers."""
        top = ""

        def listener(update: Update) -> None:
            nonlocal top
            if isinstance(update, ev.Event) and not top:
                top = update.run
            self._relay(top, update)
            if on:
                on(update)

        async with self._slots:
            try:
                return await work(Options(on=listener))
            finally:
                if self.runtime.messages.channels() or self._sheet_unread_since:
                    self.wake()

    @asynccontextmanager
    async def slot_released(self) -> AsyncIterator[None]:
        """Let another run use this run's slot while it waits for a person. Use it only within `drive`."""
        self._slots.release()
        try:
            yield
        finally:
            await asyncio.shield(self._slots.acquire())

    async def start_run(self, work: Work[Run], *, wait: bool = False) -> tuple[str, asyncio.Task[Run]]:
        """Start a run, and return its id and task once it is in the journal; with `wait`, once it has stopped.

        The run belongs to the service, and goes on if the caller hangs up.
        """
        run_id: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def listener(update: Update) -> None:
            if isinstance(update, ev.Event) and isinstance(update.payload, ev.RunConfigured) and not run_id.done():
                run_id.set_result(update.run)

        task = self.spawn(self.drive(work, listener))
        await asyncio.wait([task] if wait else [task, run_id], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var, unused-ignore]
        if task.done() and not task.cancelled():
            return task.result().id, task
        if not run_id.done():
            raise RemitError("The service is shutting down, and did not take the request.")
        return run_id.result(), task

    async def cancel(self, run: str) -> None:
        """Stop a run that this service, or its cluster, is working on. It can be resumed."""
        task = self.runtime.running_tasks.get(run)
        if task:
            task.cancel()
            await asyncio.wait([task])
        elif self.runtime.dispatcher and self.runtime.can_stop(run):
            await self.runtime.dispatcher.stop(run)
        elif self.runtime.leases.held(run):
            raise LeaseTakenError(f"Another process, or its parent, has run {run}.")
        else:
            raise UsageError(f"Run {run} is not running.")

    async def finished(self, work: Work[T]) -> T:
        """Like `drive`, but the work goes on if its caller is cancelled."""
        task = self.spawn(self.drive(work))
        await asyncio.wait([task])
        if task.cancelled():
            raise RemitError("It was stopped.")
        return task.result()

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.add(watcher)
        try:
            yield
        finally:
            self._watchers.discard(watcher)

    def _relay(self, run: str, update: Update) -> None:
        if not run and isinstance(update, Delta):  # streamed text means nothing without its run
            return
        for watcher in tuple(self._watchers):
            watcher(run, update)

    def tell(self, to: str, key: str, message: Message) -> None:
        """Queue a message for a channel. A second message with the same key is dropped."""
        self.runtime.messages.post(to, key, message, self.runtime.clock())

    def tell_owner(self, text: str, about: str) -> None:
        """Leave the owner a notice, to be shown exactly as it is written."""
        self.tell(OWNER, f"{about}-{new_id()}", Message(text=text, about=about, verbatim=True, is_notice=True))

    def waiting_in(self, channel: str) -> Questions:
        """List all that waits for the owner, with the /forget that they have begun in this channel."""
        questions = self.workspace.waiting.all()
        return Questions(questions.approvals, [*self.forgetting.open_cards(channel), *questions.cards])

    async def answer_card(self, channel: str, key: str, choice: str) -> CardOutcome:
        """Carry out the button of a card that was shown in this channel."""
        if key.startswith(f"{ERASURE}:"):
            return await self.forgetting.answer(channel, key, choice)
        return await self.workspace.waiting.answer(key, choice, on=partial(self._relay, ""))

    def receive_webhook(self, name: str, headers: Mapping[str, str], body: bytes) -> bool:
        """Queue a webhook's delivery for its trigger. Return False if the same delivery has come before."""
        trigger = self.scheduler.shelf.all(self.settings).get(name)
        is_queued = self.workspace.triggers.receive(trigger, headers, body)
        self.wake()
        return is_queued

    def report(self, to: str, run: Run, heading: str = "") -> None:
        """Queue the messages about a stopped run, unless a trigger started it: that delivers its own results."""
        if not run.contract.trigger:
            for key, message in notifications.messages_about(self.workspace, run, heading=heading):
                self.tell(to, key, message)
        self.wake()

    async def _sweep(self) -> None:
        now = self.runtime.clock()
        if abs(now - self._last_sweep) < SWEEPS:
            return
        if now < self._last_sweep:
            self._recovery.rescan()
        self._last_sweep = now
        self._announced_up_to = 0
        self.runtime.marks.set(_LAST_SERVED, now.astimezone(UTC).date().isoformat())
        self.scheduler.shelf.forget_problems()
        self._recovery.tidy(clock_is_steady=self._steady_for >= STEADY)
        for run in self._recovery.interrupted():
            log.info("Resuming run %s.", run.id)
            self.spawn(self._resume(run))

    async def _resume(self, run: Run) -> None:
        try:
            ended = await self.drive(lambda options: self.workspace.resume(run, **options))
        except UsageError as error:
            log.warning("Run %s cannot be resumed: %s", run.id, error)
            return
        self.report(OWNER, ended, f"About “{' '.join(run.contract.intent.split())[:80]}”, which was cut off:\n")

    async def _read_sheet(self) -> None:
        """Answer the actions that the owner has marked, once actions.md has stopped changing."""
        now = self.runtime.clock()
        path = self.workspace.actions.path
        current_stamp = stamp(path.stat()) if path.exists() else ""
        if current_stamp != self._sheet_stamp:
            self._sheet_stamp = current_stamp
            self._sheet_unread_since = now
            return
        if not self._sheet_unread_since or abs(now - self._sheet_unread_since) < SHEET_REST:
            return
        marked = self.workspace.actions.marked()
        if marked is None:  # a tool is running, so try again at the next tick
            return
        self._sheet_unread_since = None
        for action, approved in marked:
            self.spawn(self._answer_action(partial(self.workspace.actions.answer, action, approved), approved))

    async def _answer_action(self, answer: Callable[..., Awaitable[Run]], approved: bool) -> None:
        """Answer a marked action. The sheet shows how it went, so only chats and failures need a message."""
        run = await self.drive(lambda options: answer(**options))
        if run.status is ev.Status.DONE:
            for chat in self.runtime.messages.chats():
                self.report(chat, run)  # where its buttons still show
        elif approved:
            why = "It has changed since it was shown, so it asks again." if run.questions else run.reason
            text = f"Not done: {run.contract.intent}\n{why}"
            message = Message(text=text, about=run.id, verbatim=True, trust=run.trust, run=run.id, is_notice=True)
            self.tell(OWNER, f"{run.id}-{run.length}", message)

    async def _announce(self) -> None:
        last_event = self.runtime.journal.last()[0]
        if last_event != self._announced_up_to:
            self._announced_up_to = last_event
            self._recovery.announce()
