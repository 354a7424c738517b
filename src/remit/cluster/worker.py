"""A worker: a process that takes turns from Temporal's queues, and sends heartbeats while it is at one."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as Poller

from remit.api.workspace import Workspace
from remit.cluster.activities import ChildWork, Turns
from remit.cluster.workflows import Permit, Work, permit
from remit.core.errors import RemitError, StorageError, UsageError
from remit.engine.recorder import new_id
from remit.guard.sandbox import sandbox
from remit.runtime.distributed.worker_dispatch import DEFAULT_QUEUE
from remit.store.fs.files import describe_error
from remit.store.journal.leases import WORKER_PREFIX

POLL_SECONDS = 0.5  # also how soon a run that has been stopped is let go
_WATCHDOG_LEASE = "watching over the workers"
log = logging.getLogger("remit")


class Worker:
    def __init__(self, workspace: Workspace, queues: Sequence[str], slots: int) -> None:
        runner = workspace._runtime
        runner.owner_only()
        if not runner.dispatcher:
            raise UsageError(
                "A worker needs the journal on PostgreSQL: `remit migrate --to URL`. To try it: `remit cluster`."
            )
        self._runner = runner
        self._dispatcher = runner.dispatcher
        self._queues = list(dict.fromkeys(queues or [DEFAULT_QUEUE]))
        self._slots = slots
        self._server = self._dispatcher.leases.server
        self._turns = Turns(runner, self._dispatcher)
        # What a run starts apart from itself stays in its slot, and is not handed over again.
        runner.dispatcher = None
        runner.is_worker = True
        self.name = f"{socket.gethostname()[:30]}-{os.getpid()}-{new_id()[:3]}"
        self._tasks: dict[tuple[str, int], asyncio.Task[list[ChildWork]]] = {}
        self._is_leaving = False
        self._heartbeat = runner.settings.cluster.heartbeat

    async def live(self, ready: Callable[[], None], grace: float) -> None:
        """Work until cancelled. Runs then have `grace` seconds to end, and the rest continue on other workers."""
        runner = self._runner
        client = await self._dispatcher.client()
        runner.model_registry.choose(None, runner.settings)  # fail now if a key is missing, rather than in every run
        no_sandbox = sandbox.why_unavailable()
        if no_sandbox:
            log.warning("There is no sandbox here, so every command will ask. %s", no_sandbox)
        self._server.work_as(self.name)
        limits = runner.settings.cluster.calls_per_minute
        runner.model_registry.turn = partial(self._wait_for_permit, client, list(limits))
        pollers = self._make_pollers(client, limits, grace)
        mark = WORKER_PREFIX + self.name
        async with runner.connected(), AsyncExitStack() as stack:
            await runner.model_registry.warm(None, runner.settings)
            stack.enter_context(self._dispatcher.leases.hold(mark))
            for gone in runner.marks.under(WORKER_PREFIX).keys() - self._dispatcher.workers().keys():
                runner.marks.set(WORKER_PREFIX + gone, None)
            polling = [asyncio.ensure_future(poller.run()) for poller in pollers]
            about = {"queues": self._queues, "slots": self._slots}
            runner.marks.set(mark, about)
            watchdog = asyncio.ensure_future(self._run_watchdog())
            stack.callback(watchdog.cancel)
            ready()
            try:
                while not any(task.done() for task in polling):
                    with suppress(StorageError):
                        self._server.check_format()
                        runner.marks.set(mark, about)  # another worker may have taken this one for gone
                    await self._turns.tidy()
                    await asyncio.wait(polling, timeout=2)
                stopped = next(task for task in polling if task.done())
                raise StorageError(f"Temporal has ended this worker: {stopped.exception()}")
            finally:
                self._is_leaving = True
                await asyncio.gather(*(poller.shutdown() for poller in pollers), *polling, return_exceptions=True)
                await self._turns.tidy(everything=True)

    def _make_pollers(self, client: Client, calls_per_minute: Mapping[str, float], grace: float) -> list[Poller]:
        """Return a Temporal worker for each queue of runs, and one for each rate limit on model calls."""
        make_poller = partial(
            Poller,
            client,
            identity=self.name,
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,  # a workflow then never waits for a worker that has died
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat / 5),
            graceful_shutdown_timeout=timedelta(seconds=grace),
            debug_mode=True,  # otherwise Temporal takes a wait for the journal to be a deadlock
        )
        run_pollers = [
            make_poller(
                task_queue=self._dispatcher.temporal_name(queue),
                workflows=[Work],
                activities=[self._turn],
                max_concurrent_activities=self._slots,
            )
            for queue in self._queues
        ]
        permit_pollers = [
            make_poller(
                task_queue=self._dispatcher.temporal_name("calls", key),
                workflows=[Permit],
                activities=[permit],
                max_task_queue_activities_per_second=limit / 60,
            )
            for key, limit in calls_per_minute.items()
        ]
        return run_pollers + permit_pollers

    async def _run_watchdog(self) -> None:
        """Hand over again any work that Temporal has lost. One worker at a time does this for all."""
        pause = 2 * self._heartbeat
        while True:
            await asyncio.sleep(pause)
            with suppress(RemitError):
                if not self._dispatcher.leases.driven(_WATCHDOG_LEASE):
                    with self._dispatcher.leases.hold(_WATCHDOG_LEASE):
                        handed: dict[str, int] = {}
                        while not self._server.has_lost(_WATCHDOG_LEASE):
                            handed = await self._dispatcher.revive(handed)
                            await asyncio.sleep(pause)

    async def _wait_for_permit(self, client: Client, limited: Sequence[str], model: str) -> None:
        """Wait until the rate limits of the model and of its provider allow one more call."""
        provider = model.partition(":")[0]
        for key in limited:
            if key not in (model, provider):
                continue
            while True:
                with suppress(RPCError, WorkflowFailureError):
                    queue = self._dispatcher.temporal_name("calls", key)
                    await client.execute_workflow(
                        "permit", id=self._dispatcher.temporal_name("call", new_id()), task_queue=queue
                    )
                    break
                await asyncio.sleep(POLL_SECONDS)

    @activity.defn(name="turn")
    async def _turn(self, kind: str, name: str, since: int) -> list[ChildWork]:
        """Take a turn in a task of its own, and send heartbeats until it ends.

        Temporal may give up on a turn that is going well, as when it restarts. The task then continues, unless
        another worker takes the run.
        """
        self._server.check_format()
        task = self._tasks.get((name, since))
        if not task:
            task = asyncio.ensure_future(self._turns.take(kind, name, since, activity.info().attempt))
            self._tasks[name, since] = task
            task.add_done_callback(partial(self._on_turn_ended, name, since))
        while not task.done():
            try:
                await asyncio.wait([task], timeout=POLL_SECONDS)
                activity.heartbeat()
                self._cancel_if_unwanted(task, kind, name, since)
            except asyncio.CancelledError:
                if self._is_leaving:  # act as if this worker had died: the run is not stopped, and another resumes it
                    self._server.give_up(name, for_good=False)
                    task.cancel()
                    await asyncio.wait([task])
                    raise
        if task.cancelled():
            if self._turns.is_wanted(kind, name, since):
                raise StorageError(f"This worker has let go of {name}.")
            return []
        return task.result()

    def _cancel_if_unwanted(self, task: asyncio.Task[list[ChildWork]], kind: str, name: str, since: int) -> None:
        """Cancel a turn whose work was stopped, or was taken over by another worker."""
        is_at_work = not task.done() and (kind != "run" or self._dispatcher.leases.has(name))
        if not is_at_work or task.cancelling():
            return
        with suppress(StorageError):
            if not self._turns.is_wanted(kind, name, since) or self._server.has_lost(name):
                task.cancel()

    def _on_turn_ended(self, name: str, since: int, task: asyncio.Task[list[ChildWork]]) -> None:
        del self._tasks[name, since]
        error = None if task.cancelled() else task.exception()
        if error:
            log.warning(
                "%s: %s", name, describe_error(error), exc_info=None if isinstance(error, RemitError) else error
            )
