"""The prefix of a conversation's views: who the agent is, and its tools."""

from collections.abc import Sequence

from remit.core import events as ev
from remit.core.artifact import Artifact
from remit.core.errors import UsageError
from remit.core.view import Piece, ToolSpec
from remit.store.artifacts import named, without_comments
from remit.store.layout import IDENTITY_FILES, Layout


def agent_file(layout: Layout, name: str) -> Artifact:
    if agent := named(layout, f"agents/{name}.md", "agent"):
        return agent
    raise UsageError(f'There is no agent "{name}". Write one in {layout.root / "agents" / name}.md.')


def frame(layout: Layout, agent: Artifact, tools: Sequence[ToolSpec]) -> ev.Framed:
    if (mode := agent.meta.get("view") or "stable") not in ("stable", "per-step"):
        raise UsageError(f'{agent.path}: view is "stable" or "per-step", not "{mode}".')
    identity = [file for name in IDENTITY_FILES if (file := named(layout, name, "identity"))]
    pieces = [
        Piece(layer="identity", name=file.path.name, text=text, why=f"the {file.kind} file", trust=file.trust)
        for file in (*identity, agent)
        if (text := without_comments(file.body))
    ]
    return ev.Framed(pieces=tuple(pieces), tools=tuple(tools), per_step=mode == "per-step")
