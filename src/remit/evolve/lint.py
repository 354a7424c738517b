"""The maintainer: find what is twice there, at odds, broken, unused, too large, or cut in the wrong place."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

from remit.core.errors import RemitError, ToolError
from remit.core.trust import Trust
from remit.core.view import estimate_tokens
from remit.engine.run_context import RunContext
from remit.evolve import lint_fixes
from remit.evolve.candidates import DAYS, Life
from remit.evolve.lint_fixes import Files
from remit.evolve.subjects import Subject
from remit.memory.heuristics_en import clash, parts_of
from remit.search.tokenizer import words_of
from remit.store.formats import front_matter, notes
from remit.store.formats.merge import lines_of
from remit.store.fs.files import shown
from remit.store.fs.layout import CONVENTION_FILES, IDENTITY_FILES, real

ALIKE = 0.8  # the share of their words that duplicates have in common
TOGETHER = 5  # runs
A_JOB = 3  # requests
MOST_PATCHES = 10  # at a time
_NEGATIVE = re.compile(r"(?i)\b(never|do not|don.t|must not|should not|avoid)\b")
_POSITIVE = re.compile(r"(?i)\b(always|must|should|do|you)\b")


@dataclass
class Finding:
    kind: str
    text: str
    remedy: str = ""  # what the patch does
    files: Files = field(default_factory=dict)
    patch: str | None = None


@dataclass
class Maintainer:
    life: Life
    tokens: int  # of a skill

    def __post_init__(self) -> None:
        self._root = self.life.layout.root
        self._uses = Counter(key for each in self.life.outcomes for key in each.used)
        self._pairs = Counter(pair for e in self.life.outcomes for pair in combinations(sorted(e.point.skills), 2))
        self._standing = [
            path for name in (*IDENTITY_FILES, *CONVENTION_FILES) if (path := self._root / name).is_file()
        ]

    @cached_property
    def _texts(self) -> dict[Path, str]:
        """The workspace's Markdown, as far as it can be read."""
        folders, found = ("skills", "agents", "teams", "contracts", "triggers", "memory"), {}
        own = (each.path for each in self.life.subjects if each.path == each.target)
        for path in (*self._standing, *own, *(path for name in folders for path in (self._root / name).rglob("*.md"))):
            with suppress(OSError, RemitError):
                front_matter.parse(text := "\n".join(lines_of(path.read_bytes())))
                found[path] = text
        return found

    @cached_property
    def _warm(self) -> list[Subject]:
        """The owner's own, that are still offered."""
        cold = re.compile(r"(?mi)^(disable-model-invocation: *true|routable: *false)")
        own = (each for each in self.life.subjects if each.path == each.target and each.path in self._texts)
        return [each for each in own if not cold.search(self._texts[each.path]) and each.key != "agent:main"]

    def _is_named(self, subject: Subject) -> bool:
        """By another file that steers, which would break without it."""
        name, memory = re.compile(rf"(?<![\w-]){re.escape(subject.name)}(?![\w-])"), self.life.layout.memory
        others = (text for path, text in self._texts.items() if path != subject.path and memory not in path.parents)
        return any(subject.name in text and name.search(text) for text in others)

    def findings(self) -> Iterator[Finding]:
        """A file that is linked in may be another program's too, so it gets no patch."""
        looks = (self._duplicates, self._inseparable, self._two_jobs, self._oversized, self._unused)
        for each in (each for look in (*looks, self._broken_links, self._contradictions) for each in look()):
            yield each if all(real(path) == path for path in each.files) else Finding(each.kind, each.text)

    def _merger(self, kind: str, said: str, *pair: Subject) -> Finding:
        kept, other = sorted(pair, key=lambda e: (-self._uses[e.key], lint_fixes.is_alone(e), len(e.name), e.name))
        remove, whole = lint_fixes.is_alone(other) and not self._is_named(other), kind == "together"
        # Its text may point at its own files, and an agent's grant is not for code to merge.
        safe = kept.kind == "skill" and (lint_fixes.is_alone(other) or not whole)
        files = lint_fixes.merged(kept, other, whole=whole, remove=remove) if safe else {}
        return Finding(kind, f"{kept.name} and {other.name} {said}.", f"Merge {other.name} into {kept.name}.", files)

    def _duplicates(self) -> Iterator[Finding]:
        worded = sorted(((words_of(f"{e.description} {e.body}"), e) for e in self._warm), key=lambda pair: len(pair[0]))
        for place, (words, one) in enumerate(worded):
            for theirs, other in worded[place + 1 :]:
                if len(words) < ALIKE * len(theirs):
                    break
                if words and one.kind == other.kind and len(words & theirs) >= ALIKE * len(words | theirs):
                    yield self._merger("duplicate", "say nearly the same", one, other)

    def _inseparable(self) -> Iterator[Finding]:
        skills = {each.name: each for each in self._warm if each.kind == "skill"}
        for pair, count in self._pairs.items():
            if count >= TOGETHER and all(e in skills and count >= 0.9 * self._uses[f"skill:{e}"] for e in pair):
                yield self._merger("together", "are always used together", *(skills[name] for name in pair))

    def _two_jobs(self) -> Iterator[Finding]:
        """Its requests each match one of two sections, and hardly ever both."""
        for skill in (each for each in self._warm if each.kind == "skill" and self._uses[each.key] >= 2 * A_JOB):
            words = list(map(words_of, parts := lint_fixes.sections(skill.body)))
            own = {n: w.difference(*words[:n], *words[n + 1 :]) for n, w in enumerate(words) if n}
            asked = [words_of(each.run.contract.intent) for each in self.life.outcomes if skill.key in each.subjects]
            matched = Counter(tuple(n for n in own if own[n] & request) for request in asked)
            jobs = [(place[0], count) for place, count in matched.most_common() if len(place) == 1 and count >= A_JOB]
            if len(jobs) >= 2 and jobs[0][1] + jobs[1][1] >= 0.8 * len(asked):
                first, second = (lint_fixes.title_of(parts[place]) for place, _ in jobs[:2])
                said = f'{skill.name} is asked for "{first}" or for "{second}", and hardly ever for both.'
                yield Finding("two jobs", said, f'Make "{second}" a skill.', lint_fixes.divided(skill, jobs[1][0]))

    def _oversized(self) -> Iterator[Finding]:
        for each in sorted(self._warm, key=lambda each: -self._uses[each.key]):
            if (size := estimate_tokens(each.body)) > self.tokens:
                files = lint_fixes.slimmed(each, self.tokens) if each.kind == "skill" else {}
                said = f"{each.name} has about {size:,} tokens, which is over {self.tokens:,}."
                yield Finding("oversized", said, "Move its longest sections to files beside it.", files)

    def _unused(self) -> Iterator[Finding]:
        """Only in a workspace that has been in use for that long."""
        start, journal = self.life.now - timedelta(DAYS), self.life.journal
        if not self.life.outcomes or not any(event.time < start for _, event in journal.after(0, 1)):
            return
        for each in self._warm:
            if not self._uses[each.key] and each.path.stat().st_mtime < start.timestamp() and not self._is_named(each):
                said = f"{each.name} has been neither used nor changed in {DAYS} days."
                yield Finding("unused", said, "Stop offering it. It still runs by name.", lint_fixes.cooled(each))

    def _broken_links(self) -> Iterator[Finding]:
        by_name = defaultdict(list)
        for path in self._texts:
            by_name[path.name.casefold()].append(path)
        for path, text in self._texts.items():
            name, prose = path.relative_to(self._root).as_posix(), notes.CODE.sub("", text)
            for target in dict.fromkeys(link["target"] for link in notes.LINK.finditer(prose)):
                if target and not re.search(r":|[{$<]", target) and not self._leads(notes.resolved(name, target)):
                    near = by_name.get(Path(unquote(target)).name.casefold(), [])
                    files = lint_fixes.relinked(path, target, near[0]) if len(near) == 1 and near != [path] else {}
                    yield Finding("broken link", f"{name} links to {target}, which is not there.", "Mend it.", files)
            for target in dict.fromkeys(link[0] for link in notes.WIKI_LINK.finditer(prose)):
                if (stem := notes.resolved(name, target)[2:-2]) and "." not in stem and f"{stem}.md" not in by_name:
                    yield Finding("broken link", f"{name} links to {target}, which is not there.")

    def _leads(self, place: str) -> bool:
        with suppress(OSError, ValueError):
            return (self._root / place).exists()
        return False

    def _contradictions(self) -> Iterator[Finding]:
        """Between sentences that can be in one view. Which of them holds is the owner's to say."""
        names = {each.path: each.name for each in self._warm}
        said: dict[object, list[tuple[Path, str]]] = defaultdict(list)
        for path in (each for each in (*self._standing, *names) if each in self._texts):
            body = notes.CODE.sub(
                lambda code: code[0] * ("\n" not in code[0]), front_matter.parse(self._texts[path]).body
            )
            for sentence in (each.strip("-*0123456789.) \t") for each in re.split(r"\n|(?<=[.!]) ", body)):
                if len(words := words_of(_POSITIVE.sub("", _NEGATIVE.sub("", sentence)))) >= 2 and len(sentence) < 200:
                    said[frozenset(words)].append((path, sentence))
                if path in self._standing and len(sentence) < 200 and parts_of(sentence):
                    said["facts"].append((path, sentence))
        for key, group in said.items():
            for (here, one), (there, other) in combinations(group[:200], 2):
                pair = tuple(sorted(names.get(each, "") for each in (here, there)))
                opposed = bool(_NEGATIVE.search(one)) != bool(_NEGATIVE.search(other))
                if (here == there or "" in pair or pair in self._pairs) and (
                    clash(one, other) and not opposed if key == "facts" else opposed
                ):
                    first, second = (shown(each, self._root) for each in (here, there))
                    yield Finding("contradiction", f'{first} says "{one}", and {second} says "{other}".')


def propose(context: RunContext, findings: list[Finding]) -> None:
    """One patch to a file at a time. What the owner has turned down is not proposed again."""
    earlier, touched, room = context.patches.all(), set[Path](), MOST_PATCHES
    for each in (each for each in findings if each.files):
        why, files = f"{each.text} {each.remedy}", each.files
        if same := [e for e in earlier if e.patch.hypothesis == why[:1000] and e.status != "accepted"]:
            each.patch = same[-1].id if same[-1].status == "pending" else None
        elif room and touched.isdisjoint(files):
            trust = min([Trust.HIGH, *(context.trust_of(path) for path in files if path.exists())])
            with suppress(ToolError):  # too large for a patch
                each.patch, room = context.patches.propose_all(context.recorder, files, trust, why), room - 1
        touched.update(files if each.patch else ())
