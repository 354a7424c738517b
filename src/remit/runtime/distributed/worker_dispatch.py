"""Hand work to the workers, and wait for it. A mark in the key-value store says that the work is still wanted."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core import events as ev
from remit.core.errors import RemitError, StorageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.updates import Listener, Notice, ignore
from remit.engine.children.tree import walk_runs
from remit.runtime.distributed import temporal_connection
from remit.runtime.distributed.event_tail import EventTail
from remit.runtime.shared_services import Services
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real
from remit.store.journal.leases import HANDED_PREFIX, ROLLOUT_PREFIX, WORKER_PREFIX, LeaseTakenError, SharedLeases

if TYPE_CHECKING:
    from temporalio.client import Client

DEFAULT_QUEUE = "default"  # the name of the default queue
POLL_SECONDS = 2.0
START_TIMEOUT_SECONDS = 60.0  # how long to wait for Temporal to come back, before work is refused


class Dispatcher:
    """Starts, follows and stops work on the cluster's workers."""

    def __init__(self, services: Services, leases: SharedLeases) -> None:
        self._services = services
        self.leases = leases
        self._event_tail = EventTail(services.journal)
        self._client: tuple[object, Client] | None = None
        self._checked_queues: set[str] = set()

    def temporal_name(self, *parts: object) -> str:
        """Return a workflow or queue name that is this workspace's own: others may share the Temporal namespace."""
        return ".".join(map(str, ("remit", self._services.journal.seal.identity[:8], *parts)))

    def queue_of(self, agent: str) -> str:
        return self._services.settings.cluster.queues.get(agent, DEFAULT_QUEUE)

    async def client(self) -> "Client":
        """Return the Temporal client, connecting again if the settings have changed."""
        settings = self._services.settings.cluster
        if not self._client or self._client[0] != settings:
            self._client = settings, await temporal_connection.connect(settings, self._services.layout.root)
        return self._client[1]

    async def reaches(self, folder: Path) -> bool:
        """Return whether work in that folder goes to the workers. Raise StorageError if it should and cannot."""
        settings = self._services.settings.cluster
        shared = (self._services.layout.root, *(real(expand_home(name)) for name in settings.folders))
        return bool(settings.temporal and any(map(folder.is_relative_to, shared)) and await self.client())

    def workers(self) -> dict[str, Any]:
        """Return the queues and slots of each connected worker, by its name."""
        known = self._services.marks.under(WORKER_PREFIX)
        return {name: about for name, about in known.items() if self.leases.driven(WORKER_PREFIX + name)}

    def has(self, run: str) -> bool:
        """Return whether the run is handed to the workers."""
        return bool(self._services.marks.get(HANDED_PREFIX + run))

    async def _start_workflow(self, kind: str, name: str, since: int, queue: str) -> None:
        from temporalio.exceptions import WorkflowAlreadyStartedError
        from temporalio.service import RPCError

        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        arguments = [kind, name, since, self._services.settings.cluster.heartbeat]
        while True:
            try:
                with suppress(WorkflowAlreadyStartedError):
                    client = await self.client()
                    await client.start_workflow(
                        "work", args=arguments, id=self.temporal_name(name, since), task_queue=self.temporal_name(queue)
                    )
                return
            except RPCError as error:
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"Temporal did not accept the work: {temporal_connection.explain_error(error)}"
                    ) from error
                await asyncio.sleep(0.5)

    async def submit(self, kind: str, name: str, since: int, agent: str, listener: Listener) -> None:
        """Start the workflow for a run or a case. Tell the listener, once, if its queue has no worker."""
        queue = self.queue_of(agent)
        if queue not in self._checked_queues:
            self._checked_queues.add(queue)
            if not any(queue in worker["queues"] for worker in self.workers().values()):
                flag = "" if queue == DEFAULT_QUEUE else f" --queue {queue}"
                listener(Notice(f"No worker is running yet, so the work waits. `remit worker{flag}` starts one."))
        await self._start_workflow(kind, name, since, queue)

    async def wait_for_end(self, kind: str, name: str, since: int, agent: str) -> None:
        """Wait for the work to end, however long Temporal is away. If Temporal has lost it, hand it over again."""
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError, RPCStatusCode

        while True:
            try:
                client = await self.client()
                await client.get_workflow_handle(self.temporal_name(name, since)).result()
                return
            except WorkflowFailureError as error:
                raise RemitError(f"Temporal has ended the work on {name}: {error.cause}.") from error
            except RPCError as error:
                await asyncio.sleep(0.5)
                if error.status is RPCStatusCode.NOT_FOUND:
                    await self._start_workflow(kind, name, since, self.queue_of(agent))

    async def drive(self, run: Run, listener: Listener) -> Run:
        """Hand the run to the workers, and return it once it has stopped. If this process dies, the run continues.

        Call this while holding the run's lease, which a worker then gets.
        """
        services = self._services
        agent = run.contract.agent
        descendants = [child.id for child, _ in walk_runs(services.journal, run.children)]
        since = services.journal.last()[0]
        with nullcontext() if listener is ignore else self._event_tail.follow(run.id, descendants, listener):
            try:
                # In this order, so that a process which dies here leaves a run that shows as interrupted.
                await self.submit("run", run.id, since, agent, listener)
                services.marks.set(HANDED_PREFIX + run.id, since)
                self.leases.release(run.id)
                await self._wait_for_workers(run.id, since, agent)
            except (asyncio.CancelledError, RemitError) as error:
                if not isinstance(error, StorageError):
                    await asyncio.shield(self.stop(run.id))
                raise
        return services.records.get(run.id)

    async def _wait_for_workers(self, run: str, since: int, agent: str) -> None:
        """Wait until the workers are done with the run.

        Temporal usually says so at once. It cannot if it is away, or if the run was stopped while no worker had it,
        so the run's mark is polled too.
        """
        ending = asyncio.ensure_future(self.wait_for_end("run", run, since, agent))
        try:
            while not ending.done() and self._services.marks.get(HANDED_PREFIX + run) == since:
                await asyncio.wait([ending], timeout=POLL_SECONDS)
            if ending.done():
                ending.result()
        finally:
            ending.cancel()
        while self._services.journal.status(run) is Status.RUNNING and self.leases.driven(run):  # it is being stopped
            await asyncio.sleep(0.05)

    async def stop(self, run: str) -> None:
        """Stop the run and all its descendants, wherever they are. The run can be resumed."""
        services = self._services
        if not services.journal.started(run):
            return
        for member, _ in walk_runs(services.journal, [run]):
            services.marks.set(HANDED_PREFIX + member.id, None)
        if not self.leases.has(run):
            await self.free_lease(run, services.settings.cluster.heartbeat)
        lease = nullcontext() if self.leases.has(run) else self.leases.claim(run)
        with suppress(LeaseTakenError), lease:
            for child in services.records.get(run).children:
                await self.stop(child)
            if services.journal.status(run) is Status.RUNNING:
                services.recorder().load(run).record(
                    ev.Stopped(status=Status.CANCELLED, reason="It was stopped."), durable=True
                )

    async def revive(self, earlier: Mapping[str, int]) -> dict[str, int]:
        """Hand over again each top-level run that is unchanged since `earlier`, in case Temporal has lost it.

        Return the runs that are handed over now, to pass as `earlier` next time.
        """
        marks = self._services.marks
        handed = marks.under(HANDED_PREFIX)
        for run, since in handed.items():
            started = self._services.journal.started(run) if earlier.get(run) == since else None
            if started and not started.parent:
                await self._start_workflow("run", run, since, self.queue_of(started.contract.agent))
        for job in marks.under(ROLLOUT_PREFIX):
            payer = job.partition("-")[0]
            if not self.leases.driven(payer):  # the process that ordered the case has died
                marks.set(ROLLOUT_PREFIX + job, None)
        return handed

    async def free_lease(self, run: str, seconds: float) -> None:
        """Wait until nobody holds the run's lease. After that many seconds, take it from the worker that does."""
        began = time.monotonic()
        while self.leases.driven(run):
            if time.monotonic() > began + seconds:
                self.leases.server.seize(run)
            await asyncio.sleep(0.02 if time.monotonic() < began + 1 else 0.2)
