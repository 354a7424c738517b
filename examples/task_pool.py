"""A goal becomes task files, workers do them, and a review asks for a second round.

python examples/task_pool.py [--scripted]

In a terminal it is: remit tasks plan "..." && remit tasks work -j 1
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from remit import ScriptedModel, Workspace, call


def plan(*names: str) -> str:
    tasks = [{"name": name, "task": f"Write {name}.md.", "checks": [{"exists": f"{name}.md"}]} for name in names]
    return json.dumps({"tasks": tasks})


def work(name: str) -> list[object]:
    return [call("write", path=f"{name}.md", content=f"# {name.capitalize()}\n"), f"I wrote {name}.md."]


def review(problem: str, *, blocking: bool) -> str:
    return json.dumps({"findings": [{"where": "the course", "problem": problem, "blocking": blocking}]})


SCRIPT = [
    plan("brakes", "gears"),
    *work("brakes"),
    *work("gears"),
    review("The goal names punctures, and no handout covers them.", blocking=True),
    plan("punctures"),
    *work("punctures"),
    review("The handouts would be clearer with pictures.", blocking=False),
]


async def main(folder: Path, *, scripted: bool) -> bool:
    async with Workspace(folder, model=ScriptedModel(SCRIPT) if scripted else None) as workspace:
        await workspace.tasks.plan("One-page handouts for a bike repair course: brakes, gears, punctures", rounds=3)
        worked = await workspace.tasks.work(jobs=1 if scripted else 4)  # a script is played in one order
    for card in worked.cards:
        print(card.state, "·", card.task.name)
    print(f"The tasks, results and reviews are in {folder / 'tasks'}")
    return all(card.state == "done" for card in worked.cards)


sys.exit(not asyncio.run(main(Path(tempfile.mkdtemp(prefix="pool-")), scripted="--scripted" in sys.argv)))
