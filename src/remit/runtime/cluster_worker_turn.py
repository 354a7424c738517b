"""Host one turn of a run on a cluster's worker. The run's children are only started, and left to other workers."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from remit.core import events as ev
from remit.core.events import Status
from remit.core.run import Run
from remit.engine.run_context import ContractBuilder, RunContext
from remit.runtime.run_setup import LocalHost, RunOptions, build_run_context, child_recorder
from remit.runtime.shared_services import Services
from remit.store.config.settings import Settings


@dataclass
class WorkerTurn:
    """The children that a run has handed off during one turn on a worker."""

    since: int  # the place in the journal at which its tree was handed over
    children: dict[str, str] = field(default_factory=dict)  # the agent of each, by its run
    at_once: int = 0

    def add(self, child: Run, parent: RunContext) -> None:
        self.children[child.id] = child.contract.agent
        self.at_once = parent.parallel_limit


class WorkerHost(LocalHost):
    """Hosts a run whose parent and children are on other workers."""

    def __init__(self, services: Services, options: RunOptions, settings: Settings, turn: WorkerTurn) -> None:
        super().__init__(services, options, settings)
        self._turn = turn

    async def run_child(self, parent: RunContext, run_id: str, build_contract: ContractBuilder) -> Run:
        child = await self._hand_off(parent, run_id, build_contract)
        if child.status is Status.RUNNING:
            self.has_handed_off = True
        return child

    async def _hand_off(self, parent: RunContext, run_id: str, build_contract: ContractBuilder) -> Run:
        journal, leases = self._services.journal, self._services.leases
        recorder = child_recorder(self._services, parent)
        if leases.held(run_id) and journal.started(run_id):  # it was handed off in an earlier turn
            child = recorder.load(run_id).run
            if child.status is Status.RUNNING:
                self._turn.add(child, parent)
            return child
        with leases.hold(run_id):
            if journal.started(run_id):
                child = recorder.load(run_id).run
                if child.status is Status.DONE or journal.stopped_after(run_id, self._turn.since):
                    return child
            _, configured = await self._set_up_child(parent, recorder, run_id, build_contract)
            if recorder.run.status is not Status.RUNNING:
                recorder.record(configured)
            self._turn.add(recorder.run, parent)
            return recorder.run

    def lock_tree(self, context: RunContext) -> AbstractContextManager[object]:
        if context.parent:  # its siblings run in other processes
            return self._services.journal.locked()
        return nullcontext()

    def is_index_fresh(self, context: RunContext) -> bool:
        return False


def rebuild_run_context(
    services: Services, run_id: str, options: RunOptions, turn: WorkerTurn | None = None
) -> tuple[RunContext, ev.RunConfigured]:
    """Rebuild the context of a run that another process started, with the options of the run at the top.

    The contexts of its ancestors only bound it and pay for it. With a `turn`, its children go to other workers.
    """
    started = services.journal.started(run_id)
    assert started
    parent = None
    if started.parent:
        parent, _ = rebuild_run_context(services, started.parent, options)
        parent.fan_out = len(parent.run.contracts.keys() - parent.run.returns.keys())
        options = replace(options, choice=parent.top.run.choice)
        recorder = child_recorder(services, parent).load(run_id)
        contract = started.contract
    else:
        recorder = services.recorder(started.contract.folder).load(run_id)
        run = recorder.run
        options = replace(options, choice=run.choice, limits=run.overrides, container=run.container)
        contract = run.contract
    context, configured = build_run_context(services, recorder, run_id, contract, options, parent)
    if turn:
        context.host = WorkerHost(services, options, context.settings, turn)
    return context, configured
