"""A whole cluster on this machine, for as long as one command runs."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from remit.cluster.servers import PostgresServer, TemporalServer, program
from remit.core.errors import UsageError
from remit.migrate import journal_backend
from remit.runtime.distributed.dispatch import DEFAULT
from remit.store.config import settings_file
from remit.store.fs.layout import AWAY, Layout
from remit.store.journal.backends import FORMER
from remit.store.journal.leases import Leases, TakenError
from remit.store.journal.sqlite import discard


def start_worker(layout: Layout, *options: str) -> "subprocess.Popen[bytes]":
    """It ends when the pipe to it closes, so also if this process is killed."""
    command = [sys.executable, "-P", "-m", "remit", "worker", "-w", str(layout.root), "--attached", *options]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _dismiss(workers: Sequence["subprocess.Popen[bytes]"]) -> None:
    for each in workers:
        assert each.stdin
        each.stdin.close()
    for each in workers:
        each.wait()


@contextmanager
def running(layout: Layout, count: int, slots: int) -> Iterator[list["subprocess.Popen[bytes]"]]:
    """The journal moves in, and at the end back to SQLite. If runs are under way then, it stays for the next time."""
    program("initdb"), program("temporal")
    folder, settings = layout.state / "cluster", settings_file.load(layout.settings).cluster
    with ExitStack() as stack:
        try:
            stack.enter_context(Leases(layout.state / "running").hold("cluster"))
        except TakenError:
            raise UsageError("This workspace's local cluster is running already.") from None
        stack.callback(_clear, layout, folder)
        postgres, temporal = PostgresServer(folder), TemporalServer(folder)
        if settings.database not in (None, postgres.url()):
            raise UsageError("This workspace has a cluster already: see [cluster] in remit.toml.")
        for server in (postgres, temporal):
            stack.callback(server.stop)
            server.start()
        if not (layout.state / AWAY).exists():
            journal_backend.move(layout, postgres.url())
        settings_file.update(layout.settings, {("cluster", "temporal"): temporal.address})
        queues = [word for each in dict.fromkeys([DEFAULT, *settings.queues.values()]) for word in ("--queue", each)]
        stack.callback(_back, layout)
        stack.callback(
            _dismiss, workers := [start_worker(layout, "--slots", str(slots), *queues) for _ in range(count)]
        )
        yield workers


def _back(layout: Layout) -> None:
    try:
        journal_backend.move(layout, journal_backend.SQLITE)
    except UsageError as error:
        raise UsageError(f"The journal stays in the cluster until you run `remit cluster` again. {error}") from error


def _clear(layout: Layout, folder: Path) -> None:
    """Once the journal is back, since forgetting could not reach these copies."""
    if not (layout.state / AWAY).exists():
        shutil.rmtree(folder, ignore_errors=True)
        discard(layout.state / FORMER)
