"""How often a request is given the note that it needs, and how often one that needs none is given some.

python benchmarks/attachments.py

The notes and requests are in attachments.json. They were written and labelled by a language model.
"""

import asyncio
import json
import os
import tempfile
from pathlib import Path

from remit import ScriptedModel, Workspace

DATA = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))


async def list_attached(workspace: Workspace, request: str) -> set[str]:
    run = await workspace.run(request, model=ScriptedModel(["Done."]))
    return {source.partition(":")[0] for source in run.sources}


async def measure(folder: Path, settings: str = "") -> dict[str, str]:
    for name, text in DATA["notes"].items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    (folder / "remit.toml").write_text(f"[memory]\nconversations = false\n{settings}")
    async with Workspace(folder) as workspace:
        assert not await workspace.library.index()
        needless = [await list_attached(workspace, request) for request in DATA["need no note"]]
        needed = [(name, await list_attached(workspace, request)) for request, name in DATA["need a note"].items()]
    return {
        "need none, and got one": f"{sum(map(bool, needless))} of {len(needless)}",
        "got the right one": f"{sum(name in attached for name, attached in needed)} of {len(needed)}",
        "got another": f"{sum(bool(attached - {name}) for name, attached in needed)} of {len(needed)}",
    }


if __name__ == "__main__":
    for label, settings in (("words and meaning", ""), ("words only", '[search]\nmodel = "none"\n')):
        with tempfile.TemporaryDirectory() as scratch:
            print(label, json.dumps(asyncio.run(measure(Path(os.path.realpath(scratch)), settings))), flush=True)
