"""Many runs through one real `remit serve`, and what it uses while idle. The model is a scripted server on loopback.

python benchmarks/service.py [--runs 10000] [--at-once 50] [--triggers 50] [--idle 120]
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2
import psutil
from scripted_server import Json, Line, Server, tool

from remit import Workspace


def script(request: Json) -> Line:
    """It reads a file, and then says the number that it was sent."""
    messages = request["messages"]
    return tool("read", path="note.md") if messages[-1]["role"] == "user" else messages[1]["content"].split()[-1]


def idle_share(process: psutil.Process, seconds: int) -> float:
    """Of one core, in per cent."""
    time.sleep(3)
    before = sum(process.cpu_times()[:4])
    time.sleep(seconds)
    return round(100 * (sum(process.cpu_times()[:4]) - before) / seconds, 2)


async def load(url: str, process: psutil.Process, server: Server, runs: int, at_once: int) -> Json:
    base, _, token = url.partition("/?token=")
    answered, samples, last = dict[int, Json](), list[Json](), time.monotonic()

    async def client(numbers: Iterator[int]) -> None:
        nonlocal last
        async with httpx2.AsyncClient(
            base_url=base, headers={"Authorization": f"Bearer {token}"}, timeout=600, verify=False
        ) as http:
            for number in numbers:
                answered[number] = (
                    await http.post("/api/runs", json={"text": f"Read the note, and say {number}"})
                ).json()
                del server.requests[:], server.headers[:]
                if not len(answered) % (tenth := runs // 10):
                    megabytes, files = round(process.memory_info().rss / 1e6), process.num_fds()
                    rate, last = round(tenth / (time.monotonic() - last), 1), time.monotonic()
                    samples.append({"runs": len(answered), "mb": megabytes, "open_files": files, "per_second": rate})
                    print(samples[-1], file=sys.stderr)

    numbers = iter(range(runs))
    await asyncio.gather(*(client(numbers) for _ in range(at_once)))
    return {
        "wrong_answers": sum(answered[number].get("answer") != str(number) for number in range(runs)),
        "samples": samples,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("runs", 10_000), ("at-once", 50), ("triggers", 50), ("idle", 120)):
        parser.add_argument(f"--{name}", type=int, default=usual)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Server(script, window=200_000) as server:
        root = Path(scratch)
        for name in ("triggers", "inbox"):
            (root / name).mkdir()
        (root / "note.md").write_text("A note.\n")
        (root / "remit.toml").write_text('[prices."m"]\ninput = 0.0\noutput = 0.0\n')
        whens = ["schedule: 0 7 * * *", "every: 1h", "every: 5m", "webhook: true", "idle: 30m"] * 2 + ["watch: inbox"]
        for number in range(options.triggers):
            front = f"{whens[number % len(whens)]}\nguard: non-empty inbox"
            (root / "triggers" / f"job-{number}.md").write_text(f"---\n{front}\n---\nLook.\n")
        command = [sys.executable, "-m", "remit", "serve", "--port", "0", "-w", scratch]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | server.environment, text=True, **pipes) as service:
            try:
                url, process = service.stdout.readline().strip(), psutil.Process(service.pid)
                figures = {"idle_per_cent_before": idle_share(process, options.idle)}
                figures |= asyncio.run(load(url, process, server, options.runs, options.at_once))
                figures["idle_per_cent_after"] = idle_share(process, options.idle)
            finally:
                service.terminate()
        workspace = Workspace(root)
        done = [run.answer for run in workspace.runs() if run.status == "done"]
        figures |= {"lost": options.runs - len(set(done)), "repeated": len(done) - len(set(done))}
        print(json.dumps(figures | {"journal_intact": not workspace.verify().problem}))


if __name__ == "__main__":
    main()
