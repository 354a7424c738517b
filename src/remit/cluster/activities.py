"""Take a worker's turn at a run or a case. A turn may be taken again after a crash, and repeats no effect."""

import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import ModelError, RemitError, StorageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.engine.children import revoke
from remit.engine.children.tree import abandon, lineage_of, walk_runs
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.engine.stop import failed
from remit.evolve.rollout import roll_out
from remit.models.scripted import no_model
from remit.runtime.cluster_worker_turn import WorkerTurn, rebuild_run_context
from remit.runtime.distributed.eval_jobs import EvalJob, EvalJobResult, load_job
from remit.runtime.distributed.worker_dispatch import Dispatcher
from remit.runtime.eval_workspace import EvalWorkspace, open_eval_workspace
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.fs.files import describe_error
from remit.store.journal.leases import HANDED_PREFIX, ROLLOUT_PREFIX

MAX_TRIES = 10  # at one turn, since the turn itself may be what crashes its workers
log = logging.getLogger("remit")
ChildWork = tuple[str, str, str]  # a child's run id, workflow id and task queue


def _apply_time_limits(context: RunContext, configured: ev.RunConfigured) -> ev.RunConfigured:
    """Add the time that the run waited for its children, and cap its time limit by what its ancestors have left.

    This makes time count as it does on one machine.
    """
    run = context.run
    now = context.recorder.clock()

    def idle_seconds(other: Run) -> float:
        return max(0.0, (now - other.updated).total_seconds())

    has_open_child = any(slot not in run.returns or not run.returns[slot].final for slot in run.contracts)
    waited = idle_seconds(run) if has_open_child else 0.0
    minutes = configured.limits.minutes
    for ancestor in context.chain[1:]:
        seconds_left = ancestor.run.limits.minutes * 60 - ancestor.run.seconds - idle_seconds(ancestor.run)
        minutes = min(minutes, max(1e-6, run.seconds + waited + seconds_left) / 60)
    limits = configured.limits.model_copy(update={"minutes": minutes})
    return configured.model_copy(update={"waited": waited, "limits": limits})


@dataclass(eq=False)
class _WorkspaceCopy:
    """A copy of an evaluation's snapshot, kept between cases."""

    snapshot: Path
    model: str | None
    workspace: EvalWorkspace
    stack: AsyncExitStack


class Turns:
    """Does the work that Temporal gives to one worker."""

    def __init__(self, runner: Runner, dispatcher: Dispatcher) -> None:
        self._runner = runner
        self._dispatcher = dispatcher
        self._idle: list[_WorkspaceCopy] = []

    def is_wanted(self, kind: str, name: str, since: int) -> bool:
        """Return whether the run or case is still handed to the workers."""
        marks = self._runner.marks
        if kind == "run":
            return bool(marks.get(HANDED_PREFIX + name) == since)
        return bool(marks.get(ROLLOUT_PREFIX + name))

    async def take(self, kind: str, name: str, since: int, attempt: int) -> list[ChildWork]:
        """Work on a run or a case until it stops, and return the children that the run now waits for."""
        if kind != "run":
            await self._take_case(name, attempt)
            return []
        runner = self._runner
        leases = self._dispatcher.leases
        # On a later attempt, Temporal has found the first worker silent. It may only be slow, so wait a little.
        await self._dispatcher.free_lease(name, 1e9 if attempt == 1 else runner.settings.cluster.heartbeat / 4)
        if not self.is_wanted(kind, name, since):
            return []
        runner.recover()
        with leases.claim(name):
            if not self.is_wanted(kind, name, since):
                return []
            turn = WorkerTurn(since)
            if runner.journal.status(name) is Status.RUNNING:
                await self._resume(name, turn)
            with runner.journal.transaction():
                if leases.server.has_lost(name):
                    raise StorageError(f"Another worker has taken over run {name}.")
                if runner.journal.status(name) is Status.RUNNING and self.is_wanted(kind, name, since):
                    return self._hand_over_children(turn)
                for run_id in (name, *turn.children):
                    runner.marks.set(HANDED_PREFIX + run_id, None)
        return []

    def _hand_over_children(self, turn: WorkerTurn) -> list[ChildWork]:
        """Mark the turn's children as handed over, and return as many as may run at once."""
        dispatcher = self._dispatcher
        children = []
        for child, agent in turn.children.items():
            self._runner.marks.set(HANDED_PREFIX + child, turn.since)
            children.append(
                (
                    child,
                    dispatcher.temporal_name(child, turn.since),
                    dispatcher.temporal_name(dispatcher.queue_of(agent)),
                )
            )
        return children[: max(1, turn.at_once)]

    async def _resume(self, run: str, turn: WorkerTurn) -> None:
        """Resume the run. Any fault of the run itself ends it, or it would go round the workers for ever."""
        runner = self._runner
        try:
            context, configured = rebuild_run_context(runner, run, RunOptions(), turn)
            if context.run.resumes_without_progress > MAX_TRIES:
                raise RuntimeError(f"it was taken up {MAX_TRIES} times, and got nowhere")
            await runner.drive(context, _apply_time_limits(context, configured))
        except StorageError:
            raise
        except Exception as error:
            log.error("Run %s: %s", run, describe_error(error), exc_info=not isinstance(error, RemitError))
            failure = Failure.INVALID if isinstance(error, RemitError) else Failure.CRASH
            revoked = runner.authority.revocation(lineage_of(runner.journal, run))
            stop = revoke.revoked_stop(revoked) if revoked else failed(failure, f"On a worker: {describe_error(error)}")
            abandon(runner.recorder(), [run], stop)
        if runner.journal.status(run) is not Status.RUNNING:  # some children may still be waiting for their turn
            turn.children |= {child.id: "" for child, _ in walk_runs(runner.journal, runner.records.get(run).children)}

    async def _take_case(self, name: str, attempt: int) -> None:
        """Run an ordered case, and store its result in the order's mark."""
        marks = self._runner.marks
        job = load_job(marks, name)
        if not job or job.outcome or attempt > MAX_TRIES:
            return
        if not job.snapshot.is_dir():  # the process that ordered it has died
            marks.set(ROLLOUT_PREFIX + name, None)
            return
        try:
            outcome = await self._run_case(job)
        except StorageError:
            raise
        except OverBudget as over:
            outcome = EvalJobResult(breaker=over.halt.breaker, why=over.halt.reason)
        except Exception as error:
            outcome = EvalJobResult(by_the_model=isinstance(error, ModelError), why=describe_error(error))
        with self._runner.journal.transaction():
            if marks.get(ROLLOUT_PREFIX + name):
                finished = job.model_copy(update={"outcome": outcome})
                marks.set(ROLLOUT_PREFIX + name, finished.model_dump_json(exclude_unset=True))

    async def _run_case(self, job: EvalJob) -> EvalJobResult:
        payer, _ = rebuild_run_context(self._runner, job.payer, RunOptions(no_model()))
        payer.fan_out = job.jobs
        copy = await self._borrow_copy(job)
        try:
            return EvalJobResult(tried=await roll_out(copy.workspace, payer, job.rollout))
        finally:
            self._idle.append(copy)

    async def _borrow_copy(self, job: EvalJob) -> _WorkspaceCopy:
        for copy in self._idle:
            if copy.snapshot == job.snapshot and copy.model == job.model:
                self._idle.remove(copy)
                return copy
        stack = AsyncExitStack()
        workspace = await stack.enter_async_context(
            open_eval_workspace(self._runner, RunOptions(job.model), job.snapshot)
        )
        return _WorkspaceCopy(job.snapshot, job.model, workspace, stack)

    async def tidy(self, *, everything: bool = False) -> None:
        """Throw away the copies for evaluations that have ended."""
        finished = [copy for copy in self._idle if everything or not copy.snapshot.is_dir()]
        self._idle = [copy for copy in self._idle if copy not in finished]
        for copy in finished:
            await copy.stack.aclose()
