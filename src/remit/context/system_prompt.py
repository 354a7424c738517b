"""The prefix of a conversation's views: who the agent is, and its tools."""

from collections.abc import Callable, Sequence
from pathlib import Path

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.trust import Trust
from remit.core.view import PromptPart, ToolSpec
from remit.store.definitions.artifacts import load, named, without_comments
from remit.store.fs.layout import DEFAULTS, IDENTITY_FILES, Layout

_FOR_CHILDREN = ("SOUL.md", "AGENTS.md")  # the owner's standing rules, but nothing about the owner


def build_system_prompt(
    layout: Layout,
    agent: Agent,
    tools: Sequence[ToolSpec],
    *,
    child: bool = False,
    memory: Sequence[PromptPart] = (),
    may_read: Callable[[Path], bool] | None = None,
) -> ev.SystemPromptSet:
    """In place of an identity file that fails `may_read`, it has the shipped one, if there is one."""
    identity = []
    for name in _FOR_CHILDREN if child else IDENTITY_FILES:
        file = named(layout, name, "identity")
        if file and may_read and not may_read(file.path):
            file = load(layout, DEFAULTS / name, "identity") if (DEFAULTS / name).is_file() else None
        if file:
            identity.append(file)
    parts = [(file.path.name, without_comments(file.body), "identity", file.trust) for file in identity]
    # The agent's level is the run's from its start, and a track record may have raised it.
    parts.append((f"{agent.name}.md", agent.body, "agent", Trust.HIGH))
    pieces = [
        PromptPart(layer="identity", name=name, text=text, why=f"the {kind} file", trust=trust)
        for name, text, kind, trust in parts
        if text
    ]
    return ev.SystemPromptSet(pieces=(*pieces, *memory), tools=tuple(tools), per_step=agent.profile.view == "per-step")
