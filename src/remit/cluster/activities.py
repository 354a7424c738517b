"""A worker's turn at a run, or at a case. Either may be taken again after a crash, and repeats no effect."""

import logging
from contextlib import AsyncExitStack
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import ModelError, RemitError, StorageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.children import revoke
from remit.engine.children.tree import abandon, descend, lineage_of
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.engine.stop import failed
from remit.evolve.rollout import roll_out
from remit.models.scripted import no_model
from remit.runtime.distributed.dispatch import Dispatcher
from remit.runtime.distributed.eval_jobs import EvalJob, EvalJobResult, order_of
from remit.runtime.eval_workspace import EvalWorkspace, trial_of
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.runtime.worker_turn import WorkerTurn, as_recorded
from remit.store.fs.files import describe
from remit.store.journal.leases import HANDED, ORDER

MOST_TRIES = 10  # at one turn, which may be what brings its workers down
log = logging.getLogger("remit")
Child = tuple[str, str, str]  # its run, its workflow and its queue


def _timed(context: RunContext, driven: ev.RunConfigured) -> ev.RunConfigured:
    """For a worker's turn. As on one machine, a run's time takes in its children's, and theirs ends with it."""
    run, now = context.run, context.recorder.clock()

    def waited(each: Run) -> float:
        return max(0.0, (now - each.updated).total_seconds())

    own = waited(run) * any(not (each := run.returns.get(slot)) or not each.final for slot in run.contracts)
    left = (above.run.limits.minutes * 60 - above.run.seconds - waited(above.run) for above in context.chain[1:])
    minutes = min([driven.limits.minutes, *(max(1e-6, run.seconds + own + each) / 60 for each in left)])
    return driven.model_copy(update={"waited": own, "limits": driven.limits.model_copy(update={"minutes": minutes})})


class Turns:
    def __init__(self, runtime: Runner, handover: Dispatcher) -> None:
        self._runtime, self._handover = runtime, handover
        self._idle: list[tuple[tuple[Path, str | None], EvalWorkspace, AsyncExitStack]] = []

    def is_wanted(self, kind: str, name: str, since: int) -> bool:
        marks = self._runtime.marks
        return bool(marks.get(HANDED + name) == since if kind == "run" else marks.get(ORDER + name))

    async def take(self, kind: str, name: str, since: int, attempt: int) -> list[Child]:
        """The children that the run waits for."""
        if kind != "run":
            await self._case(name, attempt)
            return []
        runtime, leases = self._runtime, self._handover.leases
        # After a first try, Temporal has found its worker silent. One that is only slow gets a little longer.
        await self._handover.free(name, 1e9 if attempt == 1 else runtime.settings.cluster.heartbeat / 4)
        if not self.is_wanted(kind, name, since):
            return []
        runtime.recover()
        with leases.claim(name):
            if not self.is_wanted(kind, name, since):
                return []
            errand = WorkerTurn(since)
            if runtime.journal.status(name) is Status.RUNNING:
                await self._drive(name, errand)
            with runtime.journal.transaction():
                if leases.server.has_lost(name):
                    raise StorageError(f"Another worker has taken over run {name}.")
                if runtime.journal.status(name) is Status.RUNNING and self.is_wanted(kind, name, since):
                    return self._park(errand)
                for below in (name, *errand.children):
                    runtime.marks.set(HANDED + below, None)
        return []

    def _park(self, errand: WorkerTurn) -> list[Child]:
        named, queue_of = self._handover.named, self._handover.queue_of
        for child in errand.children:
            self._runtime.marks.set(HANDED + child, errand.since)
        children = [
            (child, named(child, errand.since), named(queue_of(agent))) for child, agent in errand.children.items()
        ]
        return children[: max(1, errand.at_once)]

    async def _drive(self, run: str, errand: WorkerTurn) -> None:
        """Whatever is wrong with the run itself ends it, or it would go round the workers for ever."""
        runtime = self._runtime
        try:
            context, driven = as_recorded(runtime, run, RunOptions(), errand)
            if context.run.fruitless > MOST_TRIES:
                raise RuntimeError(f"it was taken up {MOST_TRIES} times, and got nowhere")
            await runtime.drive(context, _timed(context, driven))
        except StorageError:
            raise
        except Exception as error:
            log.error("Run %s: %s", run, describe(error), exc_info=not isinstance(error, RemitError))
            failure = Failure.INVALID if isinstance(error, RemitError) else Failure.CRASH
            revoked = runtime.authority.revocation(lineage_of(runtime.journal, run))
            stop = revoke.ending_of(revoked) if revoked else failed(failure, f"On a worker: {describe(error)}")
            abandon(runtime.recorder(), [run], stop)
        if runtime.journal.status(run) is not Status.RUNNING:  # some may have been waiting for their turn
            errand.children |= {each.id: "" for each, _ in descend(runtime.journal, runtime.records.get(run).children)}

    async def _case(self, name: str, attempt: int) -> None:
        marks = self._runtime.marks
        if not (order := order_of(marks, name)) or order.outcome or attempt > MOST_TRIES:
            return None
        if not order.snapshot.is_dir():  # whoever ordered it has died
            return marks.set(ORDER + name, None)
        try:
            outcome = await self._rolled_out(order)
        except StorageError:
            raise
        except OverBudget as over:
            outcome = EvalJobResult(breaker=over.halt.breaker, why=over.halt.reason)
        except Exception as error:
            outcome = EvalJobResult(by_the_model=isinstance(error, ModelError), why=describe(error))
        with self._runtime.journal.transaction():
            if marks.get(ORDER + name):
                marks.set(
                    ORDER + name, order.model_copy(update={"outcome": outcome}).model_dump_json(exclude_unset=True)
                )
        return None

    async def _rolled_out(self, order: EvalJob) -> EvalJobResult:
        runtime, key = self._runtime, (order.snapshot, order.model)
        payer, _ = as_recorded(runtime, order.payer, RunOptions(no_model()))
        payer.fan_out = order.jobs
        if idle := next((each for each in self._idle if each[0] == key), None):
            self._idle.remove(idle)
        else:
            stack = AsyncExitStack()
            idle = (
                key,
                await stack.enter_async_context(trial_of(runtime, RunOptions(order.model), order.snapshot)),
                stack,
            )
        try:
            return EvalJobResult(tried=await roll_out(idle[1], payer, order.rollout))
        finally:
            self._idle.append(idle)

    async def tidy(self, *, everything: bool = False) -> None:
        """Throw away the copies for evaluations that have ended."""
        over = [each for each in self._idle if everything or not each[0][0].is_dir()]
        self._idle = [each for each in self._idle if each not in over]
        for _, _, stack in over:
            await stack.aclose()
