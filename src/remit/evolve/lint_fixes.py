"""Build the file changes that fix lint findings. They move the owner's words, and never reword them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from remit.core.view import estimate_tokens
from remit.engine.changes.steering_patches import Sides
from remit.evolve.subjects import Subject
from remit.search.tokenizer import words_of
from remit.store.definitions import skills
from remit.store.formats import forms, notes
from remit.store.formats.merge import encode_like, lines_of

Files = dict[Path, Sides]


def _split_before(text: str, starts: Callable[[str], bool]) -> list[str]:
    """Split the text before each line for which `starts` is true, but never inside a code block."""
    parts = [""]
    open_fence = ""
    for line in text.splitlines(keepends=True):
        if not open_fence and starts(line):
            parts.append("")
        parts[-1] += line
        fence = re.match(r"\s*(`{3,}|~{3,})(.*)", line)
        if not fence:
            continue
        if not open_fence:
            open_fence = fence[1]
        elif fence[1].startswith(open_fence) and not fence[2].strip():
            open_fence = ""
    return parts


def split_sections(body: str) -> list[str]:
    """Return what comes before the first `## ` heading, then each heading with its text."""
    return _split_before(body, lambda line: line.startswith("## "))


def _blocks(body: str) -> list[str]:
    return [block.strip("\n") for block in _split_before(body, lambda line: not line.strip()) if block.strip()]


def title_of(section: str) -> str:
    return section.partition("\n")[0].strip("# ")


def is_single_file(subject: Subject) -> bool:
    """Return whether the subject is a single file, with no scripts, references or cases."""
    if subject.path.name.lower() == "skill.md":
        return len(os.listdir(subject.path.parent)) == 1  # noqa: PTH208
    return not any(subject.path.parent.glob(f"{subject.path.stem}.cases*"))


def stop_offering(subject: Subject) -> Files:
    """Stop offering the subject to the model. It can still be run by name."""
    keys = {"disable-model-invocation": True} if subject.kind == "skill" else {"routable": False}
    return {subject.path: (subject.data, subject.with_keys(**keys))}


def _join_bodies(one: str, other: str) -> str | None:
    """Combine two texts. Return None if they say one thing in two ways, since only the owner can choose."""
    for whole, part in ((one, other), (other, one)):
        lines = iter(map(str.strip, whole.split("\n")))  # `in` consumes an iterator, so the order must match too
        if all(line in lines for line in filter(None, map(str.strip, part.split("\n")))):
            return whole
    ours = _blocks(one)
    extra = [block for block in _blocks(other) if block not in ours]
    pairs = ((words_of(new), words_of(old)) for new in extra for old in ours)
    if any(2 * len(new & old) > len(new | old) for new, old in pairs):
        return None
    return "\n\n".join([one, *extra])


def merge(kept: Subject, other: Subject, *, whole: bool, remove: bool) -> Files:
    """Merge `other` into `kept`: its `whole` body, or only what is missing. Return {} if their front matter differs."""
    ours, theirs = (
        {**skills.load(skill.path, skill.name).meta, "name": "", "description": ""} for skill in (kept, other)
    )
    body = f"{kept.body}\n\n{other.body}" if whole else _join_bodies(kept.body, other.body)
    if ours != theirs or body is None:
        return {}
    data = kept.with_body(body)
    if not words_of(other.description) <= words_of(kept.description):
        both = " ".join(f"{kept.description} {other.description}".split())[: skills.MAX_DESCRIPTION]
        data = kept.with_keys(data, description=both)
    rest: Files = {other.path: (other.data, None)} if remove else stop_offering(other)
    return {kept.path: (kept.data, data), **rest} if data != kept.data else rest


def move_long_sections(skill: Subject, tokens: int) -> Files:
    """Move the skill's longest sections to files of their own, which are read only when needed."""
    parts = split_sections(skill.body)
    moved: Files = {}
    for section in sorted(parts[1:], key=len, reverse=True):
        path = skill.path.with_name(f"{forms.slug(title_of(section))}.md")
        taken = path.exists() or path in moved or path.stem == "skill"
        if estimate_tokens("".join(parts)) > tokens and not taken and len(section) > 400:
            moved[path] = None, f"{section.rstrip()}\n".encode()
            parts[parts.index(section)] = f"## {title_of(section)}\n\nFor this, read [{path.name}]({path.name}).\n\n"
    if not moved or skill.path.name.lower() != "skill.md":
        return {}
    return {skill.path: (skill.data, skill.with_body("".join(parts).rstrip())), **moved}


def split_off_section(skill: Subject, index: int) -> Files:
    """Make one section a skill of its own. Both skills keep the opening text."""
    parts = split_sections(skill.body)
    section = parts.pop(index)
    title = title_of(section)
    name = forms.slug(f"{skill.name} {title}")
    path = skill.path.parent.parent / name / "SKILL.md"
    if path.exists() or skill.path.name.lower() != "skill.md" or re.search(r"\]\((?!\w+:)", section):
        return {}
    gist = " ".join(section.partition("\n")[2].split())[:200]
    new = forms.to_markdown({"name": name, "description": f"{title}: {gist}"}, parts[0] + section.rstrip())
    return {skill.path: (skill.data, skill.with_body("".join(parts).rstrip())), path: (None, new)}


def relink(path: Path, old: str, new: Path) -> Files:
    """Point the file's links to `old` at `new`, except inside code."""
    data = path.read_bytes()
    target = Path(os.path.relpath(new, path.parent)).as_posix().replace(" ", "%20")
    link = rf"(?s)({notes.CODE.pattern})|(?<=\]\()<?{re.escape(old)}>?(?=[)# ])"
    text = re.sub(link, lambda match: match[1] or target, "\n".join(lines_of(data)))
    return {path: (data, encode_like(data, text))}
