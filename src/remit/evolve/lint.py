"""Find skills and agents that are duplicated, contradictory, broken, unused, too large, or badly divided."""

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
from remit.evolve.candidates import EXPERIENCE_DAYS, Experience
from remit.evolve.lint_fixes import Files
from remit.evolve.subjects import Subject
from remit.memory.heuristics_en import are_contradictory, parse_claim
from remit.search.tokenizer import words_of
from remit.store.formats import front_matter, notes
from remit.store.formats.merge import lines_of
from remit.store.fs.files import display_path
from remit.store.fs.layout import CONVENTION_FILES, IDENTITY_FILES, real

MIN_SHARED_WORDS = 0.8  # the share of their words that duplicates have in common
MIN_RUNS_TOGETHER = 5
MIN_REQUESTS_PER_JOB = 3
MAX_PATCHES = 10  # proposed at a time
_NEGATIVE = re.compile(r"(?i)\b(never|do not|don.t|must not|should not|avoid)\b")
_POSITIVE = re.compile(r"(?i)\b(always|must|should|do|you)\b")


@dataclass
class LintFinding:
    """One problem, with the file changes that would fix it, if code can make them."""

    kind: str
    text: str
    remedy: str = ""  # what the patch does
    files: Files = field(default_factory=dict)
    patch: str | None = None


@dataclass
class Linter:
    """Checks the workspace's skills, agents and notes for problems."""

    experience: Experience
    tokens: int  # the most that a skill should have

    def __post_init__(self) -> None:
        self._root = self.experience.layout.root
        self._uses = Counter(key for outcome in self.experience.outcomes for key in outcome.used)
        self._pairs: Counter[tuple[str, ...]] = Counter()  # how often two skills were used in one run
        for outcome in self.experience.outcomes:
            self._pairs.update(combinations(sorted(outcome.checkpoint.skills), 2))
        paths = [self._root / name for name in (*IDENTITY_FILES, *CONVENTION_FILES)]
        self._always_loaded = [path for path in paths if path.is_file()]

    @cached_property
    def _texts(self) -> dict[Path, str]:
        """The text of each of the workspace's Markdown files that can be read and parsed."""
        paths = [
            *self._always_loaded,
            *(subject.path for subject in self.experience.subjects if subject.path == subject.target),
        ]
        for folder in ("skills", "agents", "teams", "contracts", "triggers", "memory"):
            paths += (self._root / folder).rglob("*.md")
        texts = {}
        for path in paths:
            with suppress(OSError, RemitError):
                text = "\n".join(lines_of(path.read_bytes()))
                front_matter.parse(text)
                texts[path] = text
        return texts

    @cached_property
    def _offered(self) -> list[Subject]:
        """The owner's own skills and agents that are still offered to the model."""
        not_offered = re.compile(r"(?mi)^(disable-model-invocation: *true|routable: *false)")
        own = (
            subject
            for subject in self.experience.subjects
            if subject.path == subject.target and subject.path in self._texts
        )
        return [
            subject
            for subject in own
            if not not_offered.search(self._texts[subject.path]) and subject.key != "agent:main"
        ]

    def _is_referenced(self, subject: Subject) -> bool:
        """Return whether another file, outside memory, names the subject and would break without it."""
        name = re.compile(rf"(?<![\w-]){re.escape(subject.name)}(?![\w-])")
        memory = self.experience.layout.memory
        others = (text for path, text in self._texts.items() if path != subject.path and memory not in path.parents)
        return any(subject.name in text and name.search(text) for text in others)

    def findings(self) -> Iterator[LintFinding]:
        """Yield every problem. A file that is a symlink may be another program's too, so it gets no fix."""
        checks = (
            self._find_duplicates,
            self._find_always_together,
            self._find_two_jobs,
            self._find_oversized,
            self._find_unused,
            self._find_broken_links,
            self._find_contradictions,
        )
        for check in checks:
            for finding in check():
                is_linked = any(real(path) != path for path in finding.files)
                yield LintFinding(finding.kind, finding.text) if is_linked else finding

    def _merge_finding(self, kind: str, message: str, *pair: Subject) -> LintFinding:
        """Return a finding that merges the less used of the two into the other."""

        def keep_first(subject: Subject) -> tuple[int, bool, int, str]:
            return -self._uses[subject.key], lint_fixes.is_single_file(subject), len(subject.name), subject.name

        kept, other = sorted(pair, key=keep_first)
        remove = lint_fixes.is_single_file(other) and not self._is_referenced(other)
        whole = kind == "together"
        # A skill's text may point at its own files, and code must not merge the permissions of agents.
        is_safe = kept.kind == "skill" and (lint_fixes.is_single_file(other) or not whole)
        files = lint_fixes.merge(kept, other, whole=whole, remove=remove) if is_safe else {}
        return LintFinding(
            kind, f"{kept.name} and {other.name} {message}.", f"Merge {other.name} into {kept.name}.", files
        )

    def _find_duplicates(self) -> Iterator[LintFinding]:
        by_size = [(words_of(f"{subject.description} {subject.body}"), subject) for subject in self._offered]
        by_size.sort(key=lambda pair: len(pair[0]))
        for index, (words, subject) in enumerate(by_size):
            for other_words, other in by_size[index + 1 :]:
                if len(words) < MIN_SHARED_WORDS * len(other_words):
                    break
                if (
                    words
                    and subject.kind == other.kind
                    and len(words & other_words) >= MIN_SHARED_WORDS * len(words | other_words)
                ):
                    yield self._merge_finding("duplicate", "say nearly the same", subject, other)

    def _find_always_together(self) -> Iterator[LintFinding]:
        skills = {subject.name: subject for subject in self._offered if subject.kind == "skill"}
        for pair, count in self._pairs.items():
            if count >= MIN_RUNS_TOGETHER and all(
                name in skills and count >= 0.9 * self._uses[f"skill:{name}"] for name in pair
            ):
                yield self._merge_finding("together", "are always used together", *(skills[name] for name in pair))

    def _find_two_jobs(self) -> Iterator[LintFinding]:
        """Find skills whose requests each match one of two sections, and hardly ever both."""
        for skill in self._offered:
            if skill.kind != "skill" or self._uses[skill.key] < 2 * MIN_REQUESTS_PER_JOB:
                continue
            sections = lint_fixes.split_sections(skill.body)
            outcomes = [outcome for outcome in self.experience.outcomes if skill.key in outcome.subjects]
            requests = [outcome.run.contract.intent for outcome in outcomes]
            jobs = _sections_asked_for_alone(sections, requests)
            if len(jobs) < 2:
                continue
            (first_index, first_count), (second_index, second_count) = jobs[:2]
            if first_count + second_count >= 0.8 * len(requests):
                first = lint_fixes.title_of(sections[first_index])
                second = lint_fixes.title_of(sections[second_index])
                message = f'{skill.name} is asked for "{first}" or for "{second}", and hardly ever for both.'
                yield LintFinding(
                    "two jobs", message, f'Make "{second}" a skill.', lint_fixes.split_off_section(skill, second_index)
                )

    def _find_oversized(self) -> Iterator[LintFinding]:
        for subject in sorted(self._offered, key=lambda subject: -self._uses[subject.key]):
            size = estimate_tokens(subject.body)
            if size > self.tokens:
                files = lint_fixes.move_long_sections(subject, self.tokens) if subject.kind == "skill" else {}
                message = f"{subject.name} has about {size:,} tokens, which is over {self.tokens:,}."
                yield LintFinding("oversized", message, "Move its longest sections to files beside it.", files)

    def _find_unused(self) -> Iterator[LintFinding]:
        """Find what was neither used nor changed for a long time, if the workspace has been in use that long."""
        start = self.experience.now - timedelta(EXPERIENCE_DAYS)
        journal = self.experience.journal
        if not self.experience.outcomes or not any(event.time < start for _, event in journal.after(0, 1)):
            return
        for subject in self._offered:
            if (
                not self._uses[subject.key]
                and subject.path.stat().st_mtime < start.timestamp()
                and not self._is_referenced(subject)
            ):
                message = f"{subject.name} has been neither used nor changed in {EXPERIENCE_DAYS} days."
                yield LintFinding(
                    "unused", message, "Stop offering it. It still runs by name.", lint_fixes.stop_offering(subject)
                )

    def _find_broken_links(self) -> Iterator[LintFinding]:
        by_name = defaultdict(list)
        for path in self._texts:
            by_name[path.name.casefold()].append(path)
        for path, text in self._texts.items():
            name = path.relative_to(self._root).as_posix()
            prose = notes.CODE.sub("", text)
            for target in dict.fromkeys(link["target"] for link in notes.LINK.finditer(prose)):
                is_local_path = target and not re.search(r":|[{$<]", target)
                if is_local_path and not self._exists(notes.resolve_link(name, target)):
                    namesakes = by_name.get(Path(unquote(target)).name.casefold(), [])
                    is_fixable = len(namesakes) == 1 and namesakes != [path]
                    files = lint_fixes.relink(path, target, namesakes[0]) if is_fixable else {}
                    yield LintFinding(
                        "broken link", f"{name} links to {target}, which is not there.", "Mend it.", files
                    )
            for target in dict.fromkeys(link[0] for link in notes.WIKI_LINK.finditer(prose)):
                stem = notes.resolve_link(name, target)[2:-2]
                if stem and "." not in stem and f"{stem}.md" not in by_name:
                    yield LintFinding("broken link", f"{name} links to {target}, which is not there.")

    def _exists(self, relative_path: str) -> bool:
        with suppress(OSError, ValueError):
            return (self._root / relative_path).exists()
        return False

    def _find_contradictions(self) -> Iterator[LintFinding]:
        """Find opposing sentences that can be in one view. There is no fix: only the owner can say which holds."""
        names = {subject.path: subject.name for subject in self._offered}
        for key, group in self._group_sentences([*self._always_loaded, *names]).items():
            for (path, sentence), (other_path, other_sentence) in combinations(group[:200], 2):
                pair = tuple(sorted([names.get(path, ""), names.get(other_path, "")]))  # "" for an always loaded file
                can_share_a_view = path == other_path or "" in pair or pair in self._pairs
                if can_share_a_view and _contradict(sentence, other_sentence, as_facts=key == "facts"):
                    first, second = display_path(path, self._root), display_path(other_path, self._root)
                    yield LintFinding(
                        "contradiction", f'{first} says "{sentence}", and {second} says "{other_sentence}".'
                    )

    def _group_sentences(self, paths: list[Path]) -> dict[object, list[tuple[Path, str]]]:
        """Group sentences by their words, ignoring "always" and "never". Statements of fact also go under "facts"."""
        groups: dict[object, list[tuple[Path, str]]] = defaultdict(list)
        for path in paths:
            if path not in self._texts:
                continue
            for sentence in _short_sentences(self._texts[path]):
                words = words_of(_POSITIVE.sub("", _NEGATIVE.sub("", sentence)))
                if len(words) >= 2:
                    groups[frozenset(words)].append((path, sentence))
                if path in self._always_loaded and parse_claim(sentence):
                    groups["facts"].append((path, sentence))
        return groups


def _sections_asked_for_alone(sections: list[str], requests: list[str]) -> list[tuple[int, int]]:
    """Return the index of each section that enough requests match by itself, with their count, commonest first."""
    words = [words_of(section) for section in sections]
    distinctive = {
        index: words[index].difference(*words[:index], *words[index + 1 :]) for index in range(1, len(words))
    }
    matches: Counter[tuple[int, ...]] = Counter()
    for request in map(words_of, requests):
        matches[tuple(index for index in distinctive if distinctive[index] & request)] += 1
    return [
        (indexes[0], count)
        for indexes, count in matches.most_common()
        if len(indexes) == 1 and count >= MIN_REQUESTS_PER_JOB
    ]


def _short_sentences(markdown: str) -> list[str]:
    """Return the body's sentences of under 200 characters. Code blocks are left out, and inline code is kept."""
    body = notes.CODE.sub(lambda code: "" if "\n" in code[0] else code[0], front_matter.parse(markdown).body)
    sentences = (sentence.strip("-*0123456789.) \t") for sentence in re.split(r"\n|(?<=[.!]) ", body))
    return [sentence for sentence in sentences if len(sentence) < 200]


def _contradict(one: str, other: str, *, as_facts: bool) -> bool:
    only_one_is_negative = bool(_NEGATIVE.search(one)) != bool(_NEGATIVE.search(other))
    if as_facts:
        return bool(are_contradictory(one, other)) and not only_one_is_negative
    return only_one_is_negative


def propose(context: RunContext, findings: list[LintFinding]) -> None:
    """Propose the findings' fixes, one patch per file at a time. What the owner rejected is not proposed again."""
    earlier = context.patches.all()
    touched: set[Path] = set()
    remaining = MAX_PATCHES
    for finding in findings:
        if not finding.files:
            continue
        why = f"{finding.text} {finding.remedy}"
        same = [old for old in earlier if old.patch.hypothesis == why[:1000] and old.status != "accepted"]
        if same:
            finding.patch = same[-1].id if same[-1].status == "pending" else None
        elif remaining and touched.isdisjoint(finding.files):
            trust = min([Trust.HIGH, *(context.trust_of(path) for path in finding.files if path.exists())])
            with suppress(ToolError):  # too large for a patch
                finding.patch = context.patches.propose_all(context.recorder, finding.files, trust, why)
                remaining -= 1
        if finding.patch:
            touched.update(finding.files)
