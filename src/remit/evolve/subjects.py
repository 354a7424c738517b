"""What can have cases and evolve: a skill or an agent."""

import difflib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from remit.core.errors import NotFoundError, UsageError
from remit.store.definitions import agents, skills
from remit.store.definitions.skill_discovery import discover
from remit.store.formats import front_matter, notes
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs.layout import Layout, real

Kind = Literal["skill", "agent"]


@dataclass(frozen=True)
class Subject:
    kind: Kind
    name: str
    path: Path
    target: Path  # where a change goes: the workspace's own copy, for an agent that is not there yet

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.name}"

    @cached_property
    def data(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def _parts(self) -> tuple[list[str], str]:
        """The lines of its front matter, and its body."""
        lines = lines_of(self.data)
        start = front_matter.parse("\n".join(lines)).body_line - 1
        return lines[:start], "\n".join(lines[start:])

    @property
    def body(self) -> str:
        return self._parts[1].rstrip()

    @property
    def description(self) -> str:
        """A sentence a line."""
        said = skills.load(self.path, self.name).description
        return "\n".join(re.split(r"(?<=[.!?]) (?=[A-Z])", said))

    def with_body(self, body: str) -> bytes:
        ending = self._parts[1][len(self.body) :] or "\n"
        return self.data if body == self.body else rewritten(self.data, "\n".join([*self._parts[0], body + ending]))

    def with_keys(self, data: bytes | None = None, /, **values: object) -> bytes:
        return rewritten(self.data, notes.with_keys("\n".join(lines_of(data or self.data)), values))

    def with_description(self, text: str) -> bytes:
        return self.data if text == self.description else self.with_keys(description=" ".join(text.split()))

    def beside(self, suffix: str) -> Path:
        """Its file of cases, or of their terms."""
        own_folder = self.target.name.lower() == "skill.md"
        return self.target.with_name(f"cases{suffix}" if own_folder else f"{self.target.stem}.cases{suffix}")


def all_in(layout: Layout) -> list[Subject]:
    """The workspace's own skills, and every agent that it can have its own copy of."""
    root, found = layout.root, []
    for skill in discover(layout, root):
        if (path := Path(skill.path)).is_relative_to(root):
            found.append(Subject("skill", skill.name, path, path))
    for name, path in agents.files(layout, root).items():
        own = path.is_relative_to(root)
        if own or not path.is_relative_to(Path.home() / ".claude"):
            found.append(Subject("agent", name, path, path if own else root / path.parent.name / path.name))
    return found


def named(layout: Layout, name: str) -> Subject:
    """As NAME, or as skill:NAME or agent:NAME where both have it."""
    known, name = all_in(layout), name.removeprefix("/")
    if len(found := [each for each in known if name in (each.name, each.key)]) > 1:
        raise UsageError(f'"{name}" is both a skill and an agent. Write skill:{name} or agent:{name}.')
    if found:
        return found[0]
    if elsewhere := next((each for each in discover(layout, layout.root) if each.name == name), None):
        place = os.path.dirname(elsewhere.path)  # noqa: PTH120
        raise UsageError(f"The skill {name} is not the workspace's own. Copy it in first: `remit skills add {place}`.")
    near = difflib.get_close_matches(name, [each.name for each in known], n=1)
    raise NotFoundError(f'There is no skill or agent "{name[:80]}".' + (f' Did you mean "{near[0]}"?' if near else ""))


def at(layout: Layout, path: Path) -> Subject | None:
    return next((each for each in all_in(layout) if real(each.target) == path), None)
