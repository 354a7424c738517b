"""Run a whole cluster on this machine, for as long as one command runs."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from remit.cluster.servers import PostgresServer, TemporalServer, find_program
from remit.core.errors import UsageError
from remit.migrate import journal_backend
from remit.runtime.distributed.worker_dispatch import DEFAULT_QUEUE
from remit.store.config import settings_file
from remit.store.fs.layout import ON_POSTGRES_MARKER, Layout
from remit.store.journal.backends import FORMER
from remit.store.journal.leases import Leases, LeaseTakenError
from remit.store.journal.sqlite import discard


def start_worker(layout: Layout, *options: str) -> "subprocess.Popen[bytes]":
    """Start a worker process. It ends when its standard input closes, so also if this process is killed."""
    command = [sys.executable, "-P", "-m", "remit", "worker", "-w", str(layout.root), "--attached", *options]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _stop_workers(workers: Sequence["subprocess.Popen[bytes]"]) -> None:
    for worker in workers:
        assert worker.stdin
        worker.stdin.close()
    for worker in workers:
        worker.wait()


@contextmanager
def run_cluster(layout: Layout, count: int, slots: int) -> Iterator[list["subprocess.Popen[bytes]"]]:
    """Run the servers and `count` workers, with the journal moved to PostgreSQL for the length of the block.

    At the end the journal moves back to SQLite. If runs are under way then, it stays for the next time.
    """
    for name in ("initdb", "temporal"):
        find_program(name)  # fail before anything is changed if one is missing
    folder = layout.state / "cluster"
    settings = settings_file.load(layout.settings).cluster
    with ExitStack() as stack:
        try:
            stack.enter_context(Leases(layout.state / "running").hold("cluster"))
        except LeaseTakenError:
            raise UsageError("This workspace's local cluster is running already.") from None
        stack.callback(_delete_cluster_files, layout, folder)
        postgres = PostgresServer(folder)
        temporal = TemporalServer(folder)
        if settings.database not in (None, postgres.url()):
            raise UsageError("This workspace has a cluster already: see [cluster] in remit.toml.")
        for server in (postgres, temporal):
            stack.callback(server.stop)
            server.start()
        if not (layout.state / ON_POSTGRES_MARKER).exists():
            journal_backend.move(layout, postgres.url())
        settings_file.update(layout.settings, {("cluster", "temporal"): temporal.address})
        options = ["--slots", str(slots)]
        for queue in dict.fromkeys([DEFAULT_QUEUE, *settings.queues.values()]):
            options += ["--queue", queue]
        stack.callback(_move_journal_back, layout)
        workers = [start_worker(layout, *options) for _ in range(count)]
        stack.callback(_stop_workers, workers)
        yield workers


def _move_journal_back(layout: Layout) -> None:
    try:
        journal_backend.move(layout, journal_backend.SQLITE)
    except UsageError as error:
        raise UsageError(f"The journal stays in the cluster until you run `remit cluster` again. {error}") from error


def _delete_cluster_files(layout: Layout, folder: Path) -> None:
    """Delete the cluster's copies of the journal once it is back in SQLite, since `remit forget` cannot reach them."""
    if not (layout.state / ON_POSTGRES_MARKER).exists():
        shutil.rmtree(folder, ignore_errors=True)
        discard(layout.state / FORMER)
