"""A process that takes turns from Temporal's queues, and heartbeats while it is at one."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as Poller

from remit.api.workspace import Workspace
from remit.cluster.activities import Child, Turns
from remit.cluster.workflows import Permit, Work, permit
from remit.core.errors import RemitError, StorageError, UsageError
from remit.engine.recorder import new_id
from remit.guard.sandbox import sandbox
from remit.runtime.distributed.dispatch import DEFAULT
from remit.store.fs.files import describe
from remit.store.journal.leases import WORKER

BEAT = 0.5  # seconds; also how soon a run that has been stopped is let go
_WATCH = "watching over the workers"
log = logging.getLogger("remit")


class Worker:
    def __init__(self, workspace: Workspace, queues: Sequence[str], slots: int) -> None:
        self._runtime = runtime = workspace._runtime
        runtime.owner_only()
        if not runtime.handover:
            raise UsageError(
                "A worker needs the journal on PostgreSQL: `remit migrate --to URL`. To try it: `remit cluster`."
            )
        self._handover, self._queues, self._slots = runtime.handover, list(dict.fromkeys(queues or [DEFAULT])), slots
        self._server, self._turns = self._handover.leases.server, Turns(runtime, self._handover)
        runtime.handover, runtime.is_worker = None, True  # what a run starts apart from itself stays in its slot
        self.name = f"{socket.gethostname()[:30]}-{os.getpid()}-{new_id()[:3]}"
        self._tasks: dict[tuple[str, int], asyncio.Task[list[Child]]] = {}
        self._leaving, self._heartbeat = False, runtime.settings.cluster.heartbeat

    async def live(self, ready: Callable[[], None], grace: float) -> None:
        """Until it is cancelled. Its runs then have `grace` seconds to end, and the rest go on elsewhere."""
        runtime, client = self._runtime, await self._handover.client()
        runtime.model_registry.choose(None, runtime.settings)  # a key that is missing here would fail every run
        if why := sandbox.missing():
            log.warning("There is no sandbox here, so every command will ask. %s", why)
        self._server.work_as(self.name)
        limits, mark = runtime.settings.cluster.calls_per_minute, WORKER + self.name
        runtime.model_registry.turn = partial(self._permitted, client, list(limits))
        poller = partial(
            Poller,
            client,
            identity=self.name,
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,  # a workflow then never waits for a worker that has died
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat / 5),
            graceful_shutdown_timeout=timedelta(seconds=grace),
            debug_mode=True,  # or it takes a loop that waits for the journal to be a deadlock
        )
        named = self._handover.named
        pollers = [
            *(
                poller(
                    task_queue=named(each),
                    workflows=[Work],
                    activities=[self._turn],
                    max_concurrent_activities=self._slots,
                )
                for each in self._queues
            ),
            *(
                poller(
                    task_queue=named("calls", key),
                    workflows=[Permit],
                    activities=[permit],
                    max_task_queue_activities_per_second=most / 60,
                )
                for key, most in limits.items()
            ),
        ]
        async with runtime.connected(), AsyncExitStack() as stack:
            await runtime.model_registry.warm(None, runtime.settings)
            stack.enter_context(self._handover.leases.hold(mark))
            for gone in runtime.marks.under(WORKER).keys() - self._handover.workers().keys():
                runtime.marks.set(WORKER + gone, None)
            polling = [asyncio.ensure_future(each.run()) for each in pollers]
            about = {"queues": self._queues, "slots": self._slots}
            runtime.marks.set(mark, about)
            stack.callback(asyncio.ensure_future(self._watch_over()).cancel)
            ready()
            try:
                while not any(each.done() for each in polling):
                    with suppress(StorageError):
                        self._server.check_format()
                        runtime.marks.set(mark, about)  # another worker may have taken it for gone
                    await self._turns.tidy()
                    await asyncio.wait(polling, timeout=2)
                raise StorageError(
                    f"Temporal has ended this worker: {next(e for e in polling if e.done()).exception()}"
                )
            finally:
                self._leaving = True
                await asyncio.gather(*(each.shutdown() for each in pollers), *polling, return_exceptions=True)
                await self._turns.tidy(everything=True)

    async def _watch_over(self) -> None:
        """One worker at a time does this for all."""
        while True:
            await asyncio.sleep(pause := 2 * self._heartbeat)
            with suppress(RemitError):
                if not self._handover.leases.driven(_WATCH):
                    with self._handover.leases.hold(_WATCH):
                        known: dict[str, int] = {}
                        while not self._server.has_lost(_WATCH):
                            known = await self._handover.revive(known)
                            await asyncio.sleep(pause)

    async def _permitted(self, client: Client, limited: Sequence[str], model: str) -> None:
        for key in (each for each in limited if each in (model, model.partition(":")[0])):
            while True:
                with suppress(RPCError, WorkflowFailureError):
                    queue, name = self._handover.named("calls", key), self._handover.named("call", new_id())
                    await client.execute_workflow("permit", id=name, task_queue=queue)
                    break
                await asyncio.sleep(BEAT)

    @activity.defn(name="turn")
    async def _turn(self, kind: str, name: str, since: int) -> list[Child]:
        """Temporal may give up on a turn that is going well, as when it restarts. That goes on, unless it is taken."""
        self._server.check_format()
        if not (task := self._tasks.get((name, since))):
            task = self._tasks[name, since] = asyncio.ensure_future(
                self._turns.take(kind, name, since, activity.info().attempt)
            )
            task.add_done_callback(partial(self._ended, name, since))
        while not task.done():
            try:
                await asyncio.wait([task], timeout=BEAT)
                activity.heartbeat()
                at_work = not task.done() and (kind != "run" or self._handover.leases.has(name))
                with suppress(StorageError):
                    if (
                        at_work
                        and not task.cancelling()
                        and (not self._turns.is_wanted(kind, name, since) or self._server.has_lost(name))
                    ):
                        task.cancel()
            except asyncio.CancelledError:
                if self._leaving:  # as if it had died: the run is not stopped, and another worker goes on
                    self._server.give_up(name, for_good=False)
                    task.cancel()
                    await asyncio.wait([task])
                    raise
        if task.cancelled():
            if self._turns.is_wanted(kind, name, since):
                raise StorageError(f"This worker has let go of {name}.")
            return []
        return task.result()

    def _ended(self, name: str, since: int, task: asyncio.Task[list[Child]]) -> None:
        del self._tasks[name, since]
        if not task.cancelled() and (error := task.exception()):
            log.warning("%s: %s", name, describe(error), exc_info=None if isinstance(error, RemitError) else error)
