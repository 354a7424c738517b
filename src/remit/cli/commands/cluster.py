"""`remit migrate`, `worker`, `workers` and `cluster`."""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter, validators

from remit.cli.commands.serve import left_running
from remit.cli.options import WHERE, Count, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, print_json, print_table, say, wait_for
from remit.cluster import status as cluster_status
from remit.core import threads
from remit.core.errors import RemitError, UsageError
from remit.core.formatting import counted
from remit.runtime.distributed.dispatch import DEFAULT_QUEUE

workers = App(name="workers", help="Show who runs what in a cluster, or stop a run there.")


def migrate(*, to: str, where: WorkspaceFlags = WHERE) -> None:
    """Move the journal to PostgreSQL or back, and verify it.

    Args:
        to: postgresql://USER@HOST:PORT/NAME, or "sqlite". It is written to remit.toml, so ${NAME} may stand in it.
    """
    from remit.migrate import journal_backend

    moved = journal_backend.move(where.owners(), to)
    if where.json:
        return print_json(asdict(moved))
    return say(f"Moved and verified {counted(moved.events, 'event')}. The old copy is no longer used: {moved.left}")


def worker(
    *,
    queue: list[str] | None = None,
    slots: Count = 8,
    grace: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 20,
    attached: Annotated[bool, Parameter(show=False)] = False,
    where: WorkspaceFlags = WHERE,
) -> None:
    """Drive a cluster's runs, until it is stopped.

    Args:
        queue: One to take work from, and so on for more. By default "default".
        slots: Runs at a time, for each queue. By default 8.
        grace: Seconds that its runs get to end when it is stopped; the rest go on elsewhere. By default 20.
    """
    workspace = left_running(where)
    try:
        from remit.cluster.worker import Worker
    except ImportError as error:
        raise UsageError(f"A worker needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    own = Worker(workspace, queue or [DEFAULT_QUEUE], slots)
    if attached:
        threads.start(lambda: os.read(0, 1)).add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with suppress(Interrupted):
        wait_for(own.live(lambda: logging.getLogger("remit").info("The worker %s is ready.", own.name), grace))


@workers.default
@workers.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """List the workers, and the runs that are with them."""
    present, runs = cluster_status.handover_of(workspace := where.open()).workers(), cluster_status.placed(workspace)
    rows = [
        {"name": name, **about, "runs": [e.run for e in runs if e.worker == name]} for name, about in present.items()
    ]
    if where.json:
        return print_json({"workers": rows, "runs": list(map(asdict, runs))})
    if rows:
        lines = ((each["name"], ", ".join(each["queues"]), f"{len(each['runs'])} of {each['slots']}") for each in rows)
        print_table(("worker", "queues", "slots"), lines)
    else:
        say("No worker is connected. `remit worker` starts one.")
    if shown := sorted(runs, key=lambda each: not each.worker)[:200]:
        print_table(
            ("run", "agent", "with", "request"),
            ((e.run, e.agent, e.worker or f"waits for {e.waits_for}", e.request) for e in shown),
        )
    return say(f"And {len(runs) - len(shown):,} more.", "dim") if len(runs) > len(shown) else None


@workers.command
def stop(run: str, /, *, where: WorkspaceFlags = WHERE) -> None:
    """Stop a run with all its tree, on whichever workers have it. It can be resumed."""
    where.owners()
    handover = cluster_status.handover_of(workspace := where.open())
    if not handover.has(top := workspace._runtime.records.top_of(workspace.get(run).id)):
        raise UsageError(f"Run {top} is not with the workers.")
    wait_for(handover.stop(top))
    status = workspace.get(top).status
    print_json({"run": top, "status": status}) if where.json else say(f"Run {top} is {status}.")


def cluster(
    *, count: Annotated[Count, Parameter(name="--workers")] = 2, slots: Count = 8, where: WorkspaceFlags = WHERE
) -> None:
    """Start PostgreSQL, Temporal and workers on this machine, with this workspace on them until Ctrl-C.

    Args:
        count: How many. By default 2.
        slots: Runs at a time, for each. By default 8.
    """
    from remit.cluster import local

    async def watch() -> None:
        while all(each.poll() is None for each in started):
            await asyncio.sleep(0.2)
        raise RemitError("A worker has ended.")

    say("Starting the servers.", "dim", stderr=True)
    with local.running(where.owners(), count, slots) as started, suppress(Interrupted):
        say("The cluster is up. Runs in the workspace's folder now go to its workers. Ctrl-C ends it.")
        sys.stdout.flush()
        wait_for(watch())
    say("The journal is back in SQLite.")
