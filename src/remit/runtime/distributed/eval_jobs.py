"""Have a worker run an evaluation's case. The job and its result are kept in a mark until the result is read."""

from pathlib import Path

from remit.core.base import Record
from remit.core.errors import ModelError, RemitError
from remit.core.events import CaseEvaluated
from remit.core.updates import Listener
from remit.engine.recorder import new_id
from remit.engine.spending import OverBudget
from remit.evolve.rollout import Rollout
from remit.guard.breakers import Halt
from remit.runtime.distributed.worker_dispatch import Dispatcher
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import ROLLOUT_PREFIX


class EvalJobResult(Record):
    """A case's score in `tried`, or why there is none."""

    tried: CaseEvaluated | None = None
    breaker: str | None = None
    by_the_model: bool = False
    why: str = ""


class EvalJob(Record):
    """A case for a worker to run in a copy of `snapshot`, at the expense of the run `payer`."""

    payer: str
    jobs: int
    snapshot: Path
    model: str | None
    rollout: Rollout
    outcome: EvalJobResult | None = None


def load_job(marks: KeyValueStore, name: str) -> EvalJob | None:
    text = marks.get(ROLLOUT_PREFIX + name)
    return EvalJob.model_validate_json(text) if text else None


async def run_on_worker(
    dispatcher: Dispatcher, marks: KeyValueStore, job: EvalJob, listener: Listener
) -> CaseEvaluated:
    """Run the job on a worker and return its score. Raise whatever running it here would raise."""
    name = f"{job.payer}-{new_id()}"
    agent = job.rollout.agent
    marks.set(ROLLOUT_PREFIX + name, job.model_dump_json(exclude_unset=True))
    try:
        await dispatcher.submit("rollout", name, 0, agent, listener)
        await dispatcher.wait_for_end("rollout", name, 0, agent)
        outcome = (load_job(marks, name) or job).outcome or EvalJobResult(why="A worker gave up on a case.")
    finally:
        marks.set(ROLLOUT_PREFIX + name, None)
    if outcome.breaker:
        raise OverBudget(Halt(outcome.breaker, outcome.why))
    if not outcome.tried:
        error_type = ModelError if outcome.by_the_model else RemitError
        raise error_type(outcome.why)
    return outcome.tried
