"""`find`: search the notes and the working folder."""

from pathlib import Path
from typing import Any

from remit.core.clip import head
from remit.core.live import Listener
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Scope, Tool, parameters
from remit.core.trust import Trust
from remit.search.finder import Finder
from remit.store.files import shown

MOST = 8


def find_tool(finder: Finder, listener: Listener) -> Tool:
    def search(arguments: dict[str, Any], scope: Scope) -> Output:
        hits = finder.search(arguments["query"], ("note", "file"), scope.folder, listener, limit=5 * MOST)
        items = [hit.item for hit in hits if scope.may_read(Path(hit.item.path))]
        trusted = [item for item in items if scope.trust_of(Path(item.path)) >= Trust.MEDIUM]
        sources = [f"{shown(item.path, scope.folder)}:{item.line}" for item in trusted[:MOST]]
        share = min(600, scope.allowance // (MOST + 4))
        parts = [f"{source}\n{head(item.body, share)}".strip() for source, item in zip(sources, trusted, strict=False)]
        if withheld := len(items) - len(trusted):
            parts.append(f"[{withheld} more in untrusted files, such as those in inbox/. Read one only if you must.]")
        return Output("\n\n".join(parts) or "Nothing matches. Try other words.")

    return Tool(
        "find",
        "Search the owner's notes and the working folder by words.",
        parameters({"query": "string"}),
        Effect.NONE,
        lambda arguments, scope: in_thread(lambda: search(arguments, scope)),
    )
