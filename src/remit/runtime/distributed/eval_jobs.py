"""A case that a worker is to run, and what came of it. Both are marks, which last until the result has been taken."""

from pathlib import Path

from remit.core.base import Record
from remit.core.errors import ModelError, RemitError
from remit.core.events import CaseEvaluated
from remit.core.updates import Listener
from remit.engine.recorder import new_id
from remit.engine.spending import OverBudget
from remit.evolve.rollout import Rollout
from remit.guard.breakers import Halt
from remit.runtime.distributed.dispatch import Dispatcher
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import ORDER


class EvalJobResult(Record):
    tried: CaseEvaluated | None = None
    breaker: str | None = None
    by_the_model: bool = False
    why: str = ""


class EvalJob(Record):
    payer: str
    jobs: int
    snapshot: Path
    model: str | None
    rollout: Rollout
    outcome: EvalJobResult | None = None


def order_of(marks: KeyValueStore, name: str) -> EvalJob | None:
    return EvalJob.model_validate_json(text) if (text := marks.get(ORDER + name)) else None


async def placed(workers: Dispatcher, marks: KeyValueStore, order: EvalJob, listener: Listener) -> CaseEvaluated:
    """Raises what running it here would."""
    name, agent = f"{order.payer}-{new_id()}", order.rollout.agent
    marks.set(ORDER + name, order.model_dump_json(exclude_unset=True))
    try:
        await workers.submit("rollout", name, 0, agent, listener)
        await workers.ended("rollout", name, 0, agent)
        outcome = (order_of(marks, name) or order).outcome or EvalJobResult(why="A worker gave up on a case.")
    finally:
        marks.set(ORDER + name, None)
    if outcome.breaker:
        raise OverBudget(Halt(outcome.breaker, outcome.why))
    if not outcome.tried:
        raise (ModelError if outcome.by_the_model else RemitError)(outcome.why)
    return outcome.tried
