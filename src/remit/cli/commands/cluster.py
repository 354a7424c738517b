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

from remit.cli.commands.serve import open_unattended
from remit.cli.options import NO_FLAGS, Count, WorkspaceFlags
from remit.cli.ui.terminal import Interrupted, print_json, print_table, run_blocking, say
from remit.cluster import status
from remit.core import threads
from remit.core.errors import RemitError, UsageError
from remit.core.formatting import counted

MOST_RUNS = 200  # in the table
workers = App(name="workers", help="List a cluster's workers and their runs, or stop a run.")


def migrate(*, to: str, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Move the journal to PostgreSQL or back, and verify it.

    Args:
        to: postgresql://USER@HOST:PORT/NAME, or "sqlite". It is saved in remit.toml, and may contain ${NAME}.
    """
    from remit.migrate import journal_backend

    moved = journal_backend.move(flags.owner_layout(), to)
    text = f"Moved and verified {counted(moved.events, 'event')}. The old copy is no longer used: {moved.left}"
    flags.report(asdict(moved), text)


def worker(
    *,
    queue: list[str] | None = None,
    slots: Count = 8,
    grace: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 20,
    attached: Annotated[bool, Parameter(show=False)] = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Work on a cluster's runs until stopped.

    Args:
        queue: A queue to take work from. Repeat it for more. Default: "default".
        slots: How many runs at a time, for each queue. Default: 8.
        grace: Seconds that runs get to finish when the worker stops. The rest move to other workers. Default: 20.
    """
    workspace = open_unattended(flags)
    try:
        from remit.cluster.worker import Worker
    except ImportError as error:
        raise UsageError(f"A worker needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    process = Worker(workspace, queue or [], slots)
    if attached:
        threads.start(lambda: os.read(0, 1)).add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with suppress(Interrupted):
        run_blocking(
            process.live(lambda: logging.getLogger("remit").info("The worker %s is ready.", process.name), grace)
        )


@workers.default
@workers.command(name="list")
def list_workers(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """List the workers, and the runs that each one has."""
    workspace = flags.open()
    connected = status.dispatcher_of(workspace).workers()
    runs = status.list_placements(workspace)
    records = []
    for name, details in connected.items():
        records.append({"name": name, **details, "runs": [run.run for run in runs if run.worker == name]})
    if flags.json:
        print_json({"workers": records, "runs": list(map(asdict, runs))})
        return
    if records:
        rows = ((row["name"], ", ".join(row["queues"]), f"{len(row['runs'])} of {row['slots']}") for row in records)
        print_table(("worker", "queues", "slots"), rows)
    else:
        say("No worker is connected. `remit worker` starts one.")
    listed = sorted(runs, key=lambda run: not run.worker)[:MOST_RUNS]
    if listed:
        run_rows = ((run.run, run.agent, run.worker or f"waits for {run.waits_for}", run.request) for run in listed)
        print_table(("run", "agent", "with", "request"), run_rows)
    if len(runs) > len(listed):
        say(f"And {len(runs) - len(listed):,} more.", "dim")


@workers.command
def stop(run: str, /, *, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Stop a run and its child runs, on whichever workers have them. You can resume it later."""
    flags.owner_layout()
    workspace = flags.open()
    dispatcher = status.dispatcher_of(workspace)
    root = workspace.conversations.root_id(run)
    if not dispatcher.has(root):
        raise UsageError(f"Run {root} is not with the workers.")
    run_blocking(dispatcher.stop(root))
    state = workspace.get(root).status
    flags.report({"run": root, "status": state}, f"Run {root} is {state}.")


def cluster(
    *, count: Annotated[Count, Parameter(name="--workers")] = 2, slots: Count = 8, flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Start PostgreSQL, Temporal and workers on this machine, and use them for this workspace until Ctrl-C.

    Args:
        count: How many workers. Default: 2.
        slots: How many runs at a time, for each worker. Default: 8.
    """
    from remit.cluster import local

    async def watch() -> None:
        while all(process.poll() is None for process in processes):
            await asyncio.sleep(0.2)
        raise RemitError("A worker has ended.")

    say("Starting the servers.", "dim", stderr=True)
    with local.run_cluster(flags.owner_layout(), count, slots) as processes, suppress(Interrupted):
        say("The cluster is up. Runs in the workspace's folder now go to its workers. Ctrl-C ends it.")
        sys.stdout.flush()
        run_blocking(watch())
    say("The journal is back in SQLite.")
