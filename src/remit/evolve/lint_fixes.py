"""The changes that the maintainer proposes. They move the owner's words, and never reword them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from remit.core.view import estimate_tokens
from remit.engine.changes.patches import Sides
from remit.evolve.subjects import Subject
from remit.search.tokenizer import words_of
from remit.store.definitions import skills
from remit.store.formats import forms, notes
from remit.store.formats.merge import lines_of, rewritten

Files = dict[Path, Sides]


def _cut(text: str, starts: Callable[[str], bool]) -> list[str]:
    """Before each line that starts a part, and never within a code block."""
    parts, fence = [""], ""
    for line in text.splitlines(keepends=True):
        parts += [""] * (not fence and starts(line))
        parts[-1] += line
        if mark := re.match(r"\s*(`{3,}|~{3,})(.*)", line):
            closes = fence and mark[1].startswith(fence) and not mark[2].strip()
            fence = "" if closes else fence or mark[1]
    return parts


def sections(body: str) -> list[str]:
    """What comes before the first `## ` heading, then each heading with its text."""
    return _cut(body, lambda line: line.startswith("## "))


def _blocks(body: str) -> list[str]:
    return [each.strip("\n") for each in _cut(body, lambda line: not line.strip()) if each.strip()]


def title_of(section: str) -> str:
    return section.partition("\n")[0].strip("# ")


def is_alone(subject: Subject) -> bool:
    """Whether it has no scripts, references or cases."""
    if subject.path.name.lower() == "skill.md":
        return len(os.listdir(subject.path.parent)) == 1  # noqa: PTH208
    return not any(subject.path.parent.glob(f"{subject.path.stem}.cases*"))


def cooled(subject: Subject) -> Files:
    """It is no longer offered, and still runs by name."""
    keys = {"disable-model-invocation": True} if subject.kind == "skill" else {"routable": False}
    return {subject.path: (subject.data, subject.with_keys(**keys))}


def _joined(one: str, other: str) -> str | None:
    """None where they say one thing in two ways, since choosing between those is the owner's."""
    for whole, part in ((one, other), (other, one)):
        lines = iter(map(str.strip, whole.split("\n")))
        if all(line in lines for line in filter(None, map(str.strip, part.split("\n")))):
            return whole
    ours = _blocks(one)
    extra = [each for each in _blocks(other) if each not in ours]
    pairs = ((words_of(new), words_of(old)) for new in extra for old in ours)
    return None if any(2 * len(new & old) > len(new | old) for new, old in pairs) else "\n\n".join([one, *extra])


def merged(kept: Subject, other: Subject, *, whole: bool, remove: bool) -> Files:
    """With the `whole` of the other, or else only with what it lacks. Nothing if their front matter differs."""
    ours, theirs = ({**skills.load(e.path, e.name).meta, "name": "", "description": ""} for e in (kept, other))
    body = f"{kept.body}\n\n{other.body}" if whole else _joined(kept.body, other.body)
    if ours != theirs or body is None:
        return {}
    data = kept.with_body(body)
    if not words_of(other.description) <= words_of(kept.description):
        both = " ".join(f"{kept.description} {other.description}".split())[: skills.MAX_DESCRIPTION]
        data = kept.with_keys(data, description=both)
    rest: Files = {other.path: (other.data, None)} if remove else cooled(other)
    return {kept.path: (kept.data, data), **rest} if data != kept.data else rest


def slimmed(skill: Subject, tokens: int) -> Files:
    """Its longest sections go to files of their own, which are read only when they are needed."""
    parts, moved = sections(skill.body), Files()
    for section in sorted(parts[1:], key=len, reverse=True):
        path = skill.path.with_name(f"{forms.slug(title_of(section))}.md")
        taken = path.exists() or path in moved or path.stem == "skill"
        if estimate_tokens("".join(parts)) > tokens and not taken and len(section) > 400:
            moved[path] = None, f"{section.rstrip()}\n".encode()
            parts[parts.index(section)] = f"## {title_of(section)}\n\nFor this, read [{path.name}]({path.name}).\n\n"
    if not moved or skill.path.name.lower() != "skill.md":
        return {}
    return {skill.path: (skill.data, skill.with_body("".join(parts).rstrip())), **moved}


def divided(skill: Subject, place: int) -> Files:
    """One section becomes a skill, with the opening that both need."""
    parts = sections(skill.body)
    title = title_of(section := parts.pop(place))
    name = forms.slug(f"{skill.name} {title}")
    path = skill.path.parent.parent / name / "SKILL.md"
    if path.exists() or skill.path.name.lower() != "skill.md" or re.search(r"\]\((?!\w+:)", section):
        return {}
    gist = " ".join(section.partition("\n")[2].split())[:200]
    new = forms.markdown({"name": name, "description": f"{title}: {gist}"}, parts[0] + section.rstrip())
    return {skill.path: (skill.data, skill.with_body("".join(parts).rstrip())), path: (None, new)}


def relinked(path: Path, old: str, new: Path) -> Files:
    data, target = path.read_bytes(), Path(os.path.relpath(new, path.parent)).as_posix().replace(" ", "%20")
    link = rf"(?s)({notes.CODE.pattern})|(?<=\]\()<?{re.escape(old)}>?(?=[)# ])"
    text = re.sub(link, lambda found: found[1] or target, "\n".join(lines_of(data)))
    return {path: (data, rewritten(data, text))}
