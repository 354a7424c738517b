"""How often an everyday request is offered the built-in tool that it needs, with mail, a calendar and search set up.

python benchmarks/offers.py [REQUESTS.jsonl] [--words-only] [--misses]

Each line of the file has `language`, `text` and `tool`, which is null if the request needs none.
"""

import argparse
import asyncio
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from remit import ScriptedModel, Workspace

SETTINGS = """
[mail]
address = "owner@example.org"
imap = "imaps://localhost"
smtp = "smtps://localhost"
password = "unused"

[calendars.work]
path = "work.ics"

[web]
search = "searxng"
url = "http://localhost:9"

[memory]
conversations = false
"""
# The label "reminders" is for listing and for changing, so it needs both tools.
TOOLS_OF_LABEL = {"reminders": {"list_scheduled", "change_scheduled"}}


async def list_offers(texts: list[str], *, words_only: bool) -> list[tuple[set[str], int]]:
    """Send each request in a new conversation. Return the tools that it was offered, and its tokens."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "remit.toml").write_text(SETTINGS + ('[search]\nmodel = "none"\n' if words_only else ""))
        model = ScriptedModel(lambda view: "Ok.")
        async with Workspace(folder, folder=folder, model=model) as workspace:
            await workspace.library.index()
            for text in texts:
                await workspace.run(text)
    return [(set(re.findall(r"(?m)^- (\w+)\(", view.messages[-1].text)), view.tokens) for view in model.views]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", nargs="?", type=Path, default=Path(__file__).with_name("everyday_requests.jsonl"))
    parser.add_argument("--words-only", action="store_true")
    parser.add_argument("--misses", action="store_true")
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.requests.read_text("utf-8").splitlines()]
    offers = asyncio.run(list_offers([row["text"] for row in rows], words_only=options.words_only))
    right: dict[str, list[bool]] = defaultdict(list)
    needless = []
    for row, (offered, _) in zip(rows, offers, strict=True):
        if row["tool"]:
            is_right = TOOLS_OF_LABEL.get(row["tool"], {row["tool"]}) <= offered
            right[row["language"]].append(is_right)
        else:
            is_right = not offered
            needless.append(not is_right)
        if options.misses and not is_right:
            print(row["tool"], row["text"], sorted(offered), sep=" | ")
    for language, results in right.items():
        print(f"{language}: {sum(results)} of {len(results)}")
    print(f"Right tool offered: {sum(map(sum, right.values()))} of {sum(map(len, right.values()))}")
    print(f"Offered a tool though none was needed: {sum(needless)} of {len(needless)}")
    print(f"Mean tools {fmean(len(tools) for tools, _ in offers):.1f}, tokens {fmean(n for _, n in offers):.0f}")


if __name__ == "__main__":
    main()
