"""Give work to the workers, and wait for it. A mark in the journal's store says that they should go on with it."""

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
from remit.engine.children.tree import descend
from remit.runtime.distributed import temporal
from remit.runtime.distributed.event_tail import EventTail
from remit.runtime.services import Services
from remit.store.fs.files import at_home
from remit.store.fs.layout import real
from remit.store.journal.leases import HANDED, ORDER, WORKER, SharedLeases, TakenError

if TYPE_CHECKING:
    from temporalio.client import Client

DEFAULT = "default"  # a queue
LOOK_AGAIN = 2.0  # seconds
PATIENCE = 60.0  # seconds for Temporal to come back, before work is refused


class Dispatcher:
    def __init__(self, parts: Services, leases: SharedLeases) -> None:
        self._parts, self.leases, self._following = parts, leases, EventTail(parts.journal)
        self._client: tuple[object, Client] | None = None
        self._told: set[str] = set()

    def named(self, *parts: object) -> str:
        """In Temporal, whose namespace other workspaces may share."""
        return ".".join(map(str, ("remit", self._parts.journal.seal.identity[:8], *parts)))

    def queue_of(self, agent: str) -> str:
        return self._parts.settings.cluster.queues.get(agent, DEFAULT)

    async def client(self) -> "Client":
        settings = self._parts.settings.cluster
        if not self._client or self._client[0] != settings:
            self._client = settings, await temporal.connect(settings, self._parts.layout.root)
        return self._client[1]

    async def reaches(self, folder: Path) -> bool:
        """Whether work in that folder goes to the workers. Raises StorageError if it should and cannot."""
        settings = self._parts.settings.cluster
        shared = (self._parts.layout.root, *(real(at_home(each)) for each in settings.folders))
        return bool(settings.temporal and any(map(folder.is_relative_to, shared)) and await self.client())

    def workers(self) -> dict[str, Any]:
        """Those that are connected, by name."""
        known = self._parts.marks.under(WORKER)
        return {name: about for name, about in known.items() if self.leases.driven(WORKER + name)}

    def has(self, run: str) -> bool:
        return bool(self._parts.marks.get(HANDED + run))

    async def _start(self, kind: str, name: str, since: int, queue: str) -> None:
        from temporalio.exceptions import WorkflowAlreadyStartedError
        from temporalio.service import RPCError

        deadline, order = time.monotonic() + PATIENCE, [kind, name, since, self._parts.settings.cluster.heartbeat]
        while True:
            try:
                with suppress(WorkflowAlreadyStartedError):
                    client = await self.client()
                    await client.start_workflow(
                        "work", args=order, id=self.named(name, since), task_queue=self.named(queue)
                    )
                return
            except RPCError as error:
                if time.monotonic() > deadline:
                    raise StorageError(f"Temporal does not take the work: {temporal.reason(error)}") from error
                await asyncio.sleep(0.5)

    async def submit(self, kind: str, name: str, since: int, agent: str, listener: Listener) -> None:
        if (queue := self.queue_of(agent)) not in self._told:
            self._told.add(queue)
            if not any(queue in each["queues"] for each in self.workers().values()):
                flag = f" --queue {queue}" * (queue != DEFAULT)
                listener(Notice(f"No worker is there yet, so this waits. `remit worker{flag}` starts one."))
        await self._start(kind, name, since, queue)

    async def ended(self, kind: str, name: str, since: int, agent: str) -> None:
        """However long Temporal is away. If it comes back without the work, that is handed over again."""
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError, RPCStatusCode

        while True:
            try:
                await (await self.client()).get_workflow_handle(self.named(name, since)).result()
                return
            except WorkflowFailureError as error:
                raise RemitError(f"Temporal has ended the work on {name}: {error.cause}.") from error
            except RPCError as error:
                await asyncio.sleep(0.5)
                if error.status is RPCStatusCode.NOT_FOUND:
                    await self._start(kind, name, since, self.queue_of(agent))

    async def drive(self, run: Run, listener: Listener) -> Run:
        """Call it under the run's lease, which a worker then gets. If this process dies, the run goes on."""
        parts, agent = self._parts, run.contract.agent
        below = [each.id for each, _ in descend(parts.journal, run.children)]
        since = parts.journal.last()[0]
        with self._following.of(run.id, below, listener) if listener is not ignore else nullcontext():
            try:
                # In this order, so that a process which dies here leaves a run that shows as interrupted.
                await self.submit("run", run.id, since, agent, listener)
                parts.marks.set(HANDED + run.id, since)
                self.leases.release(run.id)
                await self._let_go(run.id, since, agent)
            except (asyncio.CancelledError, RemitError) as error:
                if not isinstance(error, StorageError):
                    await asyncio.shield(self.stop(run.id))
                raise
        return parts.records.get(run.id)

    async def _let_go(self, run: str, since: int, agent: str) -> None:
        """Temporal says so at once. It cannot if it is away, or if the run was stopped with no worker there."""
        ending = asyncio.ensure_future(self.ended("run", run, since, agent))
        try:
            while not ending.done() and self._parts.marks.get(HANDED + run) == since:
                await asyncio.wait([ending], timeout=LOOK_AGAIN)
            if ending.done():
                ending.result()
        finally:
            ending.cancel()
        while self._parts.journal.status(run) is Status.RUNNING and self.leases.driven(run):  # it is being stopped
            await asyncio.sleep(0.05)

    async def stop(self, run: str) -> None:
        """It and all below it, wherever they are. It can be resumed."""
        parts = self._parts
        if not parts.journal.started(run):
            return
        for each, _ in descend(parts.journal, [run]):
            parts.marks.set(HANDED + each.id, None)
        if not self.leases.has(run):
            await self.free(run, parts.settings.cluster.heartbeat)
        with suppress(TakenError), nullcontext() if self.leases.has(run) else self.leases.claim(run):
            for child in parts.records.get(run).children:
                await self.stop(child)
            if parts.journal.status(run) is Status.RUNNING:
                parts.recorder().load(run).record(
                    ev.Stopped(status=Status.CANCELLED, reason="It was stopped."), durable=True
                )

    async def revive(self, known: Mapping[str, int]) -> dict[str, int]:
        """Hand over again what is as it was when this last returned, in case Temporal has lost it."""
        marks, journal = self._parts.marks, self._parts.journal
        for run, since in (handed := marks.under(HANDED)).items():
            if known.get(run) == since and (started := journal.started(run)) and not started.parent:
                await self._start("run", run, since, self.queue_of(started.contract.agent))
        for order in (each for each in marks.under(ORDER) if not self.leases.driven(each.partition("-")[0])):
            marks.set(ORDER + order, None)  # whoever placed it has died
        return handed

    async def free(self, run: str, seconds: float) -> None:
        """Wait for whoever has its lease, and after that many seconds take it from a worker."""
        deadline = time.monotonic() + seconds
        while self.leases.driven(run):
            if time.monotonic() > deadline:
                self.leases.server.seize(run)
            await asyncio.sleep(0.02 if time.monotonic() < deadline - seconds + 1 else 0.2)
