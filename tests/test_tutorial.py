"""The tutorial, typed as it is written. A script stands in for the model, so this shows what Remit itself prints."""

import re
import shlex
import shutil

from scripted_server import tool
from support import CHECKOUT, put

PAGE = (CHECKOUT / "docs" / "tutorial.md").read_text("utf-8")
HOURS = "Tuesday to Saturday.\n"
REPLIES = (
    "On 31 August 2028.",
    tool("edit", path="notes/prices.md", old="14 euros", new="16 euros"),
    "It is 16 euros now.",
    tool("write", path="../hours.md", content=HOURS),
    tool("write", path="outbox/hours.md", content=HOURS),
    "Saved.",
    "That is 99 euros.",
    tool("use", name="remind", arguments={"text": "Order tyres", "when": "every Friday at nine"}),
    "I will remind you every Friday at 09:00.",
)


def test_each_step_prints_what_the_page_shows(cli, root, serve):
    shutil.copytree(CHECKOUT / "examples" / "shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".remit"))
    cli("init", "--name", "Sam", "--timezone", "Europe/Berlin")  # tests/setup/ goes through `remit setup`
    server, printed = serve(*REPLIES), ""
    for path, kind, block in re.findall(r"(?:as `(\S+)`:\n\n)?^```(console|markdown)\n(.*?)^```", PAGE, re.S | re.M):
        put(root, {path: block} if kind == "markdown" else {})
        for line, shown in re.findall(r"^\$ remit (.*)\n((?:[^$].*\n)*)", block, re.M):
            words = shlex.split(line)
            if "ID" in words:
                words[words.index("ID")] = re.search(rf"`remit {line.partition('ID')[0]}(\S+)`", printed)[1]
            result = cli(*words)
            printed = result.err + result.out
            assert result.status == (3 if "needs your approval" in shown else 0), printed
            for each in shown.splitlines():
                assert re.search(f"^{'.*'.join(map(re.escape, each.split('…')))}$", printed, re.M), (each, printed)
    assert len(server.requests) == len(REPLIES)
    assert "List each job in a puncture and a full service" in str(server.requests[6])
    assert "14 euros" in (root / "notes" / "prices.md").read_text()
    assert ((root.parent / "hours.md").exists(), len(list(root.glob("triggers/order-tyres*")))) == (False, 1)
