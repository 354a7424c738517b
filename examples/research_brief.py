"""A researcher, a writer and a reviewer make a cited brief from the notes in shop/.

python examples/research_brief.py [--scripted]

In a terminal it is: remit run --agent brief "..."
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from remit import ScriptedModel, Status, Workspace, call


def review(problem: str, *, blocking: bool) -> str:
    return json.dumps({"findings": [{"where": "the first sentence", "problem": problem, "blocking": blocking}]})


SCRIPT = [
    call("read", path="notes/lease.md"),
    "The lease ends on 31 August 2028 (notes/lease.md:3).",
    "The lease ends in 2027.",  # it cites nothing, so its check sends it back
    "The lease ends in 2027 (notes/lease.md:3).",
    review("The source says 31 August 2028, not 2027.", blocking=True),
    "The lease ends on 31 August 2028 (notes/lease.md:3).",
    review("It could also say how much notice is needed.", blocking=False),
]

folder = Path(tempfile.mkdtemp(prefix="brief-"))
shutil.copytree(Path(__file__).parent / "shop", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".remit"))
workspace = Workspace(folder, model=ScriptedModel(SCRIPT) if "--scripted" in sys.argv else None)
run = workspace.run_sync("How long can the shop stay in its premises?", agent="brief")

for node in workspace.tree(run).children:
    print(node.contract.slot, "·", node.contract.agent, "·", node.returned.failure or node.returned.status)
print(run.answer or run.reason)
print(f"To see where that came from: remit why {run.id} -w {folder}")
sys.exit(run.status is not Status.DONE)
