"""Report which worker has which run."""

from dataclasses import dataclass

from remit.api.workspace import Workspace
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.runtime.distributed.worker_dispatch import Dispatcher
from remit.store.journal.leases import HANDED_PREFIX


@dataclass(frozen=True)
class Placement:
    """A run that has been handed to the workers, and where it is now."""

    run: str
    agent: str
    request: str
    queue: str
    worker: str | None
    waits_for: str | None  # "a worker" or "its children"


def dispatcher_of(workspace: Workspace) -> Dispatcher:
    dispatcher = workspace._runtime.dispatcher
    if not dispatcher:
        raise UsageError("This workspace is on one machine. `remit cluster` tries a cluster; see docs/cluster.md.")
    return dispatcher


def list_placements(workspace: Workspace) -> list[Placement]:
    """Return every run that is with the workers, the oldest first."""
    from remit.store.journal.postgres import WORKER, key_of

    dispatcher = dispatcher_of(workspace)
    runner = workspace._runtime
    handed = runner.marks.under(HANDED_PREFIX)
    holders = dispatcher.leases.server.holders()
    starts = {
        run: started for run in sorted(handed, key=handed.__getitem__) if (started := runner.journal.started(run))
    }
    parents = {started.parent for started in starts.values()}
    runs = []
    for run, started in starts.items():
        if runner.journal.status(run) is not Status.RUNNING:
            continue
        _, holder = holders.get(key_of(run), (0, ""))
        worker = holder.removeprefix(f"{WORKER} ") if holder.startswith(WORKER) else None
        waits_for = None
        if not worker:
            waits_for = "its children" if run in parents else "a worker"
        contract = started.contract
        runs.append(
            Placement(run, contract.agent, contract.intent, dispatcher.queue_of(contract.agent), worker, waits_for)
        )
    return runs
