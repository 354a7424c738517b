"""The changes that the maintainer proposes. They move the owner's words, and never reword them."""

import os
import re
from pathlib import Path

from remit.core.view import estimate_tokens
from remit.engine.patches import Sides
from remit.evolve.subjects import Subject
from remit.store import forms
from remit.store.merging import lines_of, rewritten
from remit.store.skills import MAX_DESCRIPTION

Files = dict[Path, Sides]


def sections(body: str) -> list[str]:
    """What comes before the first `## ` heading, then each heading with its text. Code blocks have no headings."""
    parts, fenced = [""], False
    for line in body.splitlines(keepends=True):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        parts += [""] * (line.startswith("## ") and not fenced)
        parts[-1] += line
    return parts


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


def merged(kept: Subject, other: Subject, *, whole: bool, remove: bool) -> Files:
    """With the `whole` of the other, or else only with the lines that it lacks."""
    have = {line.strip() for line in kept.body.split("\n")}
    lines = [line for line in other.body.split("\n") if whole or line.strip() not in have]
    data = kept.with_body("\n\n".join(filter(None, [kept.body, "\n".join(lines).strip("\n")])))
    if whole:
        both = " ".join(f"{kept.description} {other.description}".split())[:MAX_DESCRIPTION]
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
    text = re.sub(rf"(?<=\]\()<?{re.escape(old)}>?(?=[)# ])", lambda _: target, "\n".join(lines_of(data)))
    return {path: (data, rewritten(data, text))}
