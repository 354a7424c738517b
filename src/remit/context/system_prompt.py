"""Build the start of every view in a conversation: who the agent is, and its tools."""

from collections.abc import Callable, Sequence
from pathlib import Path

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.trust import Trust
from remit.core.view import PromptPart, ToolSpec
from remit.store.definitions.artifacts import load, load_named, without_comments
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
    """Join the identity files, the agent's file and the `memory`.

    An identity file that fails `may_read` is replaced by the shipped one, if there is one.
    """
    parts = []
    for name in _FOR_CHILDREN if child else IDENTITY_FILES:
        file = load_named(layout, name, "identity")
        if file and may_read and not may_read(file.path):
            file = load(layout, DEFAULTS / name, "identity") if (DEFAULTS / name).is_file() else None
        text = without_comments(file.body) if file else ""
        if file and text:
            why = "the identity file"
            parts.append(PromptPart(layer="identity", name=file.path.name, text=text, why=why, trust=file.trust))
    if agent.body:
        # The agent's own trust is the run's from its start, and a track record may have raised it.
        name = f"{agent.name}.md"
        parts.append(PromptPart(layer="identity", name=name, text=agent.body, why="the agent file", trust=Trust.HIGH))
    return ev.SystemPromptSet(pieces=(*parts, *memory), tools=tuple(tools), per_step=agent.profile.view == "per-step")
