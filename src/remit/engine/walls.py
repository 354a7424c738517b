"""Tell the model which of the sandbox's walls a command has met, since its errors do not say that there is one."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from remit.guard.confinement import Plan
from remit.store import repositories
from remit.store.artifacts import prompt
from remit.store.files import shown
from remit.store.layout import Layout

_WALLED = re.compile(
    r"Read-only file|resolve host|name resolution|Network is unreach|resource busy|Connection refused"
    r"|Failed to connect|from versions: none|EAI_AGAIN"
)
_GIT_LISTS = r"(^ ?[MD]\s+|modified: +|deleted: +|delete mode \d+ )"
_REFUSED = re.compile(r"Permission denied|EACCES|Operation not permitted")


def met(plan: Plan, hidden: Sequence[Path], output: str) -> list[str]:
    """Those of the hidden files that the command could not open."""
    lines = "\n".join(line for line in output.split("\n") if _REFUSED.search(line))
    return [name for path in hidden if (name := shown(path, plan.folder)) in lines]


def explain(layout: Layout, plan: Plan, low: Sequence[Path], output: str) -> Iterator[str]:
    """`low` are the files that are hidden for their trust."""
    refused = bool(_REFUSED.search(output))
    names = [shown(path, plan.folder) for path in plan.hidden if path not in low]
    if listed := [name for name in names if re.search(rf"(?m){_GIT_LISTS}{re.escape(name)}(/|$| *\|)", output)]:
        yield f"[{listed[0]} is hidden from commands, which git takes for a change. Leave it out of commits.]"
    if denied := met(plan, [path for path in plan.hidden if path not in low], output):
        yield f"[The owner hides {', '.join(denied[:5])} from commands.]"
    inbox = "inbox" in output and any(path.name == "inbox" for path in low)
    if inbox or (refused and any(path.name != "inbox" for path in low) and not denied):
        yield prompt(layout, "hidden")
    elif plan.mirror and re.search(r"\.git/.*Read-only file", output):
        yield "[Your writes are staged, so git can only read. Leave committing to whoever asked.]"
    elif _WALLED.search(output) or (refused and not denied):
        yield prompt(layout, "walled")
    if "not a git repository" in output.lower() and (root := repositories.above(plan.folder)):
        yield (
            f"[The repository is {root}, and the sandbox has only this folder. "
            "Run git with unconfined=true, or ask the owner to start Remit at the root.]"
        )
