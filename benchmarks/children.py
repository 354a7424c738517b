"""What children cost their parent, in tokens and in time. The model is a scripted server on loopback.

python benchmarks/children.py [--children 50] [--repeats 5]
"""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from scripted_server import Json, Line, Server, tool

from remit import Workspace

FILES = 10


def script(request: Json) -> Line:
    messages = request["messages"]
    words, first = (
        next(m for m in messages if m["role"] == "user")["content"].split("\n")[-1].split(),
        messages[-1]["role"] == "user",
    )
    match words:
        case ["Start", count] if first:
            return [tool("delegate", task=f"Wait {number}") for number in range(int(count))]
        case ["Wait", _]:
            time.sleep(1)
        case ["Delegate"] if first:
            return tool("delegate", task="Read")
        case ["Read"]:  # and at worst, repeat all of it
            reads = [tool("read", path=f"{number}.dat") for number in range(FILES)]
            return reads if first else "\n".join(m["content"] for m in messages if m["role"] == "tool")
    return "Done."


async def measure(folder: Path, children: int, repeats: int) -> Json:
    for number in range(FILES):
        (folder / f"{number}.dat").write_text(f"line {number} of a long file\n" * 1000)
    async with Workspace(folder) as workspace:
        run = await workspace.run("Delegate")
        before, after = (step.reply.usage.input_tokens for step in run.steps)
        figures = {
            "child_read_tokens": workspace.get(run.children[0]).steps[-1].reply.usage.input_tokens,
            "parent_grew_tokens": after - before,
        }
        for count in (1, children):
            times = []
            for _ in range(repeats):
                began = time.perf_counter()
                run = await workspace.run(f"Start {count}")
                times.append(time.perf_counter() - began)
                assert [each.text for each in run.returns.values()] == ["Done."] * count, run.returns
            figures[f"seconds_for_{count}"] = round(statistics.median(times), 2)
    return figures | {"ratio": round(figures[f"seconds_for_{children}"] / figures["seconds_for_1"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    with tempfile.TemporaryDirectory() as scratch, Server(script, window=200_000) as server:
        os.environ.update(server.environment)
        print(json.dumps(asyncio.run(measure(Path(scratch), **vars(parser.parse_args())))))


if __name__ == "__main__":
    main()
