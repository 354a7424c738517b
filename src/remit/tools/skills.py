"""Load a skill: its instructions now, and its other files when the model asks for them."""

import re
import shlex
from itertools import islice
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.core.tool import Effect, Output, Tool, ToolContext
from remit.search import walk
from remit.store.definitions import skills
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout

MOST_FILES = 30
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d+)\]|\$ARGUMENTS\b|\$\{CLAUDE_(SKILL|PROJECT)_DIR\}|\$(\d)\b(?![.,]\d)")


def instructions(skill: skills.Skill, arguments: str, layout: Layout, folder: Path) -> str:
    """With Claude Code's placeholders filled. Its commands that run on loading are left as text."""
    if not skill.loaded:
        raise ToolError(skill.warnings[0])
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()

    def filled(match: re.Match[str]) -> str:
        if match[2]:
            return str(skill.path.parent if match[2] == "SKILL" else folder)
        if place := match[1] or match[3]:
            # A bare $1 is more often a price or a shell's own, unless the skill says that it takes arguments.
            meant = match[1] or {"argument-hint", "arguments"} & set(skill.meta)
            return words[int(place)] if meant and int(place) < len(words) else match[0]
        return arguments

    own = (
        walk.files(skill.path.parent, without=[skill.path], gitignore=False)
        if skill.path.name.lower() == "skill.md"
        else ()
    )
    files = [Path(entry.path).relative_to(skill.path.parent).as_posix() for entry in islice(own, MOST_FILES)]
    files = [name for name in files if not skills.is_about_cases(Path(name))]
    text = prompt(layout, "skill", name=skill.name, text=_PLACEHOLDER.sub(filled, skill.body) or skill.description)
    return text + ("\n" + prompt(layout, "skill-files", folder=skill.path.parent, files=", ".join(files))) * bool(files)


def skill_tool(name: str, path: Path, layout: Layout) -> Tool:
    async def run(arguments: dict[str, Any], scope: ToolContext) -> Output:
        if not scope.may_read(path):
            raise ToolError(f'The owner\'s rules keep the skill "{name}" from this run.')
        values = [skills.plain(value) for value in arguments.values() if value is not None]
        given = shlex.join(values) if len(values) > 1 else "".join(values) or "(see the owner's request)"
        text = instructions(skills.load(path, name), given, layout, scope.folder)
        return Output(text, trust=scope.trust_of(path))

    return Tool("use", "", {}, Effect.NONE, run, item=("skill", name))
