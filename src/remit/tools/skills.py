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

MAX_FILES = 30
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\[(\d+)\]|\$ARGUMENTS\b|\$\{CLAUDE_(SKILL|PROJECT)_DIR\}|\$(\d)\b(?![.,]\d)")


def render_instructions(skill: skills.Skill, arguments: str, layout: Layout, folder: Path) -> str:
    """Return a skill's text with Claude Code's placeholders filled. Commands that it would run on loading stay text."""
    if not skill.loaded:
        raise ToolError(skill.warnings[0])
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()

    def fill_placeholder(match: re.Match[str]) -> str:
        index, directory, bare_index = match.groups()
        if directory:
            return str(skill.path.parent if directory == "SKILL" else folder)
        if not (index or bare_index):
            return arguments
        # A bare $1 is more often a price or a shell's own, unless the skill says that it takes arguments.
        is_placeholder = index or "argument-hint" in skill.meta or "arguments" in skill.meta
        position = int(index or bare_index)
        return words[position] if is_placeholder and position < len(words) else match[0]

    body = _PLACEHOLDER.sub(fill_placeholder, skill.body) or skill.description
    text = prompt(layout, "skill", name=skill.name, text=body)
    files = _list_other_files(skill)
    if files:
        text += "\n" + prompt(layout, "skill-files", folder=skill.path.parent, files=", ".join(files))
    return text


def _list_other_files(skill: skills.Skill) -> list[str]:
    """List the files in a skill's own folder, without its test cases."""
    if skill.path.name.lower() != "skill.md":
        return []
    entries = walk.files(skill.path.parent, without=[skill.path], gitignore=False)
    paths = [Path(entry.path).relative_to(skill.path.parent) for entry in islice(entries, MAX_FILES)]
    return [path.as_posix() for path in paths if not skills.is_cases_file(path)]


def skill_tool(name: str, path: Path, layout: Layout) -> Tool:
    """Make the tool that `use` runs to load this skill."""

    async def run(arguments: dict[str, Any], context: ToolContext) -> Output:
        if not context.may_read(path):
            raise ToolError(f'The owner\'s rules keep the skill "{name}" from this run.')
        values = [skills.as_one_line(value) for value in arguments.values() if value is not None]
        argument_text = shlex.join(values) if len(values) > 1 else "".join(values)
        if not argument_text:
            argument_text = "(see the owner's request)"
        text = render_instructions(skills.load(path, name), argument_text, layout, context.folder)
        return Output(text, trust=context.trust_of(path))

    return Tool("use", "", {}, Effect.NONE, run, item=("skill", name))
