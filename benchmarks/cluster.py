"""A cluster on this machine, with a scripted model: under faults, by the number of workers, and what a run costs.

python benchmarks/cluster.py faults [TASKS]
python benchmarks/cluster.py throughput
python benchmarks/cluster.py cost
"""

import asyncio
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from scripted_server import Json, Line, Server, tool

from remit import Status, Workspace
from remit.cluster.local import start_worker
from remit.cluster.servers import PostgresServer, TemporalServer
from remit.store.config import settings_file
from remit.store.fs.layout import Layout

REMIT = [sys.executable, "-m", "remit"]
PRICE = 10.0  # dollars for a million tokens going in; those coming out are free
_pace = threading.Semaphore(0)  # model calls that may be answered, so that the pool cannot outrun the faults


class Site:
    """A workspace on both servers, and its workers."""

    def __init__(self, root: Path, postgres: PostgresServer, temporal: TemporalServer, url: str) -> None:
        self.root, self.postgres, self.temporal = root, postgres, temporal
        self.workers: list[subprocess.Popen[bytes]] = []
        Layout(root).create()
        self.set(database=url, temporal=temporal.address)

    def set(self, section: str = "cluster", **values: object) -> None:
        settings_file.update(self.root / "remit.toml", {(*section.split("."), k): v for k, v in values.items()})

    def hire(self, count: int, *options: str) -> None:
        self.workers += [start_worker(Layout(self.root), "--grace", "1", *options) for _ in range(count)]
        handover = Workspace(self.root)._runtime.dispatcher
        while len(handover.workers()) < sum(each.poll() is None for each in self.workers):
            time.sleep(0.1)

    def dismiss(self) -> None:
        for each in self.workers:
            each.kill()
            each.wait()
        self.workers = []

    def pool(self, tasks: int, name: str = "work") -> None:
        (folder := self.root / "tasks" / name).mkdir(parents=True)
        for number in range(tasks):
            (folder / f"{number}.md").write_text(f"Stamp {number}.")

    def work(self, jobs: int, pool: str = "work") -> "subprocess.Popen[bytes]":
        command = [*REMIT, "tasks", "work", pool, "-j", str(jobs), "-w", self.root]
        return subprocess.Popen(command, cwd=self.root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@contextmanager
def site(model: Server) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as place, model, ExitStack() as stack:
        os.environ.update(model.environment, XDG_CACHE_HOME=f"{place}/cache")
        postgres, temporal = PostgresServer(Path(place)), TemporalServer(Path(place))
        for server in (postgres, temporal):
            stack.callback(server.stop)
            server.start()
        made = Site(Path(place).resolve() / "workspace", postgres, temporal, postgres.url())
        stack.callback(made.dismiss)
        yield made


def stamping(request: Json) -> Line:
    """Each task has one effect, which nothing can take back: a line in a file outside the workspace."""
    _pace.acquire()
    time.sleep(0.1)
    if request["messages"][-1]["role"] == "tool":
        return "Stamped."
    mark = re.findall(r"Stamp (\d+)", json.dumps(request))[-1]
    return tool("use", name="office/stamp", arguments={"path": os.environ["STAMPS"], "mark": mark})


def _fault(at: Site, kind: str, dice: random.Random) -> None:
    victim = dice.choice(at.workers)
    if kind == "kill":
        victim.kill()
        victim.wait()
        at.workers.remove(victim)
        at.hire(1, "--slots", "4")
    elif kind == "pause":
        victim.send_signal(signal.SIGSTOP)
        time.sleep(12)
        victim.send_signal(signal.SIGCONT)
    elif kind == "postgresql":
        at.postgres.stop(signal.SIGQUIT)  # as in a crash
        at.postgres.start()
    else:
        at.temporal.stop(signal.SIGKILL)
        at.temporal.start()


def faults(at: Site, model: Server, tasks: int, workers: int = 4, rounds: int = 3) -> dict[str, Any]:
    """The faults are spread over the first half of the tasks. Then the cap stops the pool, and is lifted."""
    stamps, listing = Path(os.environ["STAMPS"]), at.root.with_name("tools.json")
    listing.write_text(json.dumps([{"name": "stamp", "description": "Stamp.", "inputSchema": {"type": "object"}}]))
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("listing_server.py")), str(listing)]}
    (at.root / "mcp.json").write_text(json.dumps({"mcpServers": {"office": server}}))
    stamps.touch()
    cap = round(tasks * 0.017, 2)  # about four fifths of what they cost
    at.set(heartbeat=6)
    at.set("rules", allow=["office/stamp"])
    at.set("prices.m", input=PRICE, output=0)
    at.set("budget", five_hour_usd=cap, week_usd=10**6)
    at.pool(tasks)
    at.hire(workers, "--slots", "4")
    began, dice, kinds = time.monotonic(), random.Random(0), ["kill", "pause", "postgresql", "temporal"] * rounds
    _pace.release(8 * workers)
    pool, suffered, sittings = at.work(6 * workers), list[str](), 1
    while (status := pool.poll()) is None or (status == 1 and sittings < 10):
        if status == 1:  # its own connection broke in the middle of a change
            pool, sittings = at.work(6 * workers), sittings + 1
        if len(suffered) < len(kinds) and len(stamps.read_text().split()) > len(suffered) * tasks / 2 / len(kinds):
            _pace.release(tasks // len(kinds) + 4 * workers)
            _fault(at, kind := kinds[len(suffered)], dice)
            suffered.append(kind)
            _pace.release(10 * tasks if len(suffered) == len(kinds) else 1)
        time.sleep(0.05)
    billed = sum(len(json.dumps(each)) // 4 for each in model.requests) * PRICE / 1e6
    found = {
        "faults": dict(Counter(suffered)),
        "cap": cap,
        "billed at the cap": round(billed, 2),
        "status at the cap": status,
    }
    at.set("budget", five_hour_usd=10**6)
    at.work(6 * workers).wait()
    workspace, before = Workspace(at.root), Counter(stamps.read_text().split())
    for approval in (asked := workspace.approvals()):  # the owner looks whether it happened
        happened = approval.arguments["mark"] in before
        asyncio.run(workspace.reject(approval, "It was stamped.") if happened else workspace.approve(approval))
    at.work(6 * workers).wait()
    cards, made = workspace.tasks.all(), Counter(stamps.read_text().split())
    stops = [[e.payload.status for e in workspace.events(each.run) if e.payload.type == "stopped"] for each in cards]
    return found | {
        "billed in all": round(sum(len(json.dumps(each)) // 4 for each in model.requests) * PRICE / 1e6, 2),
        "sittings before the cap": sittings,
        "tasks done": sum(each.state == "done" for each in cards),
        "runs": len(workspace.runs()),
        "ended exactly once": sum(each.count(Status.DONE) == 1 and each[-1] is Status.DONE for each in stops),
        "effects made once": sum(made[str(number)] == 1 for number in range(tasks)),
        "asked whether an effect had happened": len(asked),
        "verify": subprocess.call([*REMIT, "verify", "-w", at.root], stdout=subprocess.DEVNULL),
        "seconds": round(time.monotonic() - began),
    }


def _timed(at: Site, pool: str, tasks: int, jobs: int) -> float:
    """From the first run's start to the last one's end."""
    at.pool(tasks, pool)
    assert at.work(jobs, pool).wait() == 0
    runs = [each.run for each in Workspace(at.root).tasks.all(pool) if each.run]
    return (max(each.updated for each in runs) - min(each.started for each in runs)).total_seconds()


def throughput(slots: int = 2) -> None:
    with site(Server(lambda request: time.sleep(1) or "Done.")) as at:
        for count in (1, 2, 4):
            at.hire(count - len(at.workers), "--slots", str(slots))
            _timed(at, f"warm{count}", 2 * slots * count, 2 * slots * count)
            seconds = _timed(at, f"timed{count}", tasks := 20 * slots * count, 2 * slots * count)
            print(f"{count} workers of {slots} slots: {tasks / seconds:.2f} tasks a second", flush=True)


def cost(runs: int = 200, steps: int = 3) -> None:
    """Of a run of three model calls and two tool calls, one at a time, so that nothing waits for anything."""

    def script(request: Json) -> Line:
        made = sum(each["role"] == "tool" for each in request["messages"])
        return tool("read", path=f"{made}.csv") if made < steps - 1 else "Done."

    def processor() -> dict[str, float]:
        tops = {
            "worker": psutil.Process(at.workers[0].pid),
            "PostgreSQL": at.postgres.process,
            "Temporal": at.temporal.process,
        }
        used = {name: sum(sum(e.cpu_times()[:4]) for e in (top, *top.children())) for name, top in tops.items()}
        return used | {"client": time.thread_time()}

    def sizes() -> tuple[float, ...]:
        query = """SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0', txid_current(),
                   (SELECT count(*) FROM events)"""
        return tuple(map(float, next(workspace._runtime.journal.rows(query))))

    async def many(count: int) -> None:
        async with workspace:
            for number in range(count):
                assert (await workspace.run(f"Request {number} of {count}.")).answer

    with site(Server(script)) as at:
        for number in range(steps):
            (at.root / f"{number}.csv").write_text(f"{number},2,3\n" * 300)
        at.set("memory", conversations=False)
        at.hire(1)
        workspace = Workspace(at.root)
        asyncio.run(many(10))
        before, had, began = processor(), sizes(), time.monotonic()
        asyncio.run(many(runs))
        seconds, after, has = time.monotonic() - began, processor(), sizes()
        print(f"seconds a run: {seconds / runs:.3f}")
        print("processor ms a run:", {name: round(1000 * (after[name] - before[name]) / runs, 1) for name in after})
        names = ("bytes stored", "bytes of log", "writing transactions", "events")
        print("a run:", {name: round((new - old) / runs, 1) for name, old, new in zip(names, had, has, strict=True)})
        print("worker's memory, MB:", psutil.Process(at.workers[0].pid).memory_info().rss // 2**20)
        backend, held = workspace._runtime.journal.backend, Counter[str]()
        execute = backend._execute

        def timing(query: bytes, values: Any) -> Any:
            held["queries"] += bool(backend._depth)
            rows = execute(query, values)
            held["seconds"] += time.perf_counter() * ((query == b"COMMIT") - query.startswith(b"BEGIN"))
            held["turns"] += query == b"COMMIT"
            return rows

        backend._execute = timing
        at.set(temporal=None)  # so that this process does all the writing
        asyncio.run(many(runs // 4))
        print("under the journal's lock, a run:", {name: round(4 * each / runs, 3) for name, each in held.items()})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["faults", *size]:
            with site(served := Server(stamping)) as where:
                os.environ["STAMPS"] = str(where.root.with_name("stamps"))
                print(json.dumps(faults(where, served, int(size[0]) if size else 1000), indent=1))
        case ["throughput"]:
            throughput()
        case ["cost"]:
            cost()
        case _:
            sys.exit(__doc__)
