"""Find the subjects of evaluation and evolution: skills and agents."""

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
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs.layout import Layout, real

Kind = Literal["skill", "agent"]


@dataclass(frozen=True)
class Subject:
    """A skill or an agent, which can have cases and evolve."""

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
    def _head_and_body(self) -> tuple[list[str], str]:
        """The lines of its front matter, and its body."""
        lines = lines_of(self.data)
        start = front_matter.parse("\n".join(lines)).body_line - 1
        return lines[:start], "\n".join(lines[start:])

    @property
    def body(self) -> str:
        return self._head_and_body[1].rstrip()

    @property
    def description(self) -> str:
        """The description, with one sentence on each line."""
        description = skills.load(self.path, self.name).description
        return "\n".join(re.split(r"(?<=[.!?]) (?=[A-Z])", description))

    def with_body(self, body: str) -> bytes:
        """Return the file's content with another body."""
        if body == self.body:
            return self.data
        head, old_body = self._head_and_body
        ending = old_body[len(self.body) :] or "\n"
        return encode_like(self.data, "\n".join([*head, body + ending]))

    def with_keys(self, data: bytes | None = None, /, **values: object) -> bytes:
        """Return the file's content, or `data`, with these keys set in its front matter."""
        return encode_like(self.data, notes.with_keys("\n".join(lines_of(data or self.data)), values))

    def with_description(self, text: str) -> bytes:
        return self.data if text == self.description else self.with_keys(description=" ".join(text.split()))

    def beside(self, suffix: str) -> Path:
        """Return the path of the subject's file of cases, or of their settings, with this suffix."""
        has_own_folder = self.target.name.lower() == "skill.md"
        return self.target.with_name(f"cases{suffix}" if has_own_folder else f"{self.target.stem}.cases{suffix}")


def list_subjects(layout: Layout) -> list[Subject]:
    """Return the workspace's own skills, and every agent that it can have its own copy of."""
    root = layout.root
    subjects = []
    for skill in discover(layout, root):
        path = Path(skill.path)
        if path.is_relative_to(root) and not skill.is_shipped:
            subjects.append(Subject("skill", skill.name, path, path))
    for name, path in agents.files(layout, root).items():
        if path.is_relative_to(root):
            subjects.append(Subject("agent", name, path, path))
        elif not path.is_relative_to(Path.home() / ".claude"):
            subjects.append(Subject("agent", name, path, root / path.parent.name / path.name))
    return subjects


def find_by_name(layout: Layout, name: str) -> Subject:
    """Return the subject called NAME. Write skill:NAME or agent:NAME if both exist."""
    known = list_subjects(layout)
    name = name.removeprefix("/")
    matches = [subject for subject in known if name in (subject.name, subject.key)]
    if len(matches) > 1:
        raise UsageError(f'"{name}" is both a skill and an agent. Write skill:{name} or agent:{name}.')
    if matches:
        return matches[0]
    for skill in discover(layout, layout.root):
        if skill.name == name:
            folder = os.path.dirname(skill.path)  # noqa: PTH120
            raise UsageError(
                f"The skill {name} is not the workspace's own. Copy it in first: `remit skills add {folder}`."
            )
    similar = difflib.get_close_matches(name, [subject.name for subject in known], n=1)
    suggestion = f' Did you mean "{similar[0]}"?' if similar else ""
    raise NotFoundError(f'There is no skill or agent "{name[:80]}".{suggestion}')


def find_by_path(layout: Layout, path: Path) -> Subject | None:
    """Return the subject whose file is at this real path."""
    return next((subject for subject in list_subjects(layout) if real(subject.target) == path), None)
