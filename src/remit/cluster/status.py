"""Who runs what."""

from dataclasses import dataclass

from remit.api.workspace import Workspace
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.runtime.distributed.dispatch import Dispatcher
from remit.store.journal.leases import HANDED


@dataclass(frozen=True)
class Placed:
    run: str
    agent: str
    request: str
    queue: str
    worker: str | None
    waits_for: str | None  # "a worker" or "its children"


def handover_of(workspace: Workspace) -> Dispatcher:
    if not (found := workspace._runtime.handover):
        raise UsageError("This workspace is on one machine. `remit cluster` tries a cluster; see docs/cluster.md.")
    return found


def placed(workspace: Workspace) -> list[Placed]:
    """Every run that is with the workers, the oldest first."""
    from remit.store.journal.postgres import WORKER, key_of

    handover, runtime = handover_of(workspace), workspace._runtime
    handed, holders = runtime.marks.under(HANDED), handover.leases.server.holders()
    starts = {
        run: started for run in sorted(handed, key=handed.__getitem__) if (started := runtime.journal.started(run))
    }
    parents, found = {each.parent for each in starts.values()}, []
    for run, started in starts.items():
        if runtime.journal.status(run) is Status.RUNNING:
            title, contract = holders.get(key_of(run), (0, ""))[1], started.contract
            worker = title.removeprefix(f"{WORKER} ") if title.startswith(WORKER) else None
            waits = None if worker else "its children" if run in parents else "a worker"
            found.append(Placed(run, contract.agent, contract.intent, handover.queue_of(contract.agent), worker, waits))
    return found
