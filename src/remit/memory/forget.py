"""Erase a claim, its evidence and the copies that Remit made of them. The chain stays whole, and so do other files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.formatting import counted
from remit.core.limits import SEARCHED_FILES
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.guard.labels import added_line_hashes
from remit.memory import subjects
from remit.memory.heuristics_en import gist
from remit.memory.phrases import Phrases
from remit.memory.records import read_records
from remit.memory.spread import Marks, Taken, follow, source_name
from remit.memory.subjects import Subject, is_generated, is_remembered, text_of
from remit.memory.writer import MemoryWriter, Note
from remit.search import walk
from remit.search.searcher import Searcher
from remit.store.formats import front_matter, notes
from remit.store.fs import files
from remit.store.fs.files import shown, write_atomically
from remit.store.fs.layout import STATE
from remit.store.journal import queries, salvage
from remit.store.journal.backends import FORMER
from remit.store.journal.journal import OWNER
from remit.store.journal.sqlite import discard
from remit.store.undo import baseline_copies

LONGEST_SHOWN = 2000  # bytes of one text in the preview
LARGEST_SEARCHED = 5_000_000  # bytes of a file
SHORTEST_REPORT = 20  # characters; a shorter reply may be part of any report
MOST_ALIKE = 30
_LINKS = ("supersedes", "superseded_by", "disputes")


@dataclass(frozen=True)
class Excerpt:
    place: str
    text: str = ""

    def __str__(self) -> str:
        text = " ".join(self.text.split())
        if len(text.encode(errors="replace")) > LONGEST_SHOWN:
            text = f"{head(text, LONGEST_SHOWN)} [and {len(text):,} characters in all]"
        return f"{self.place}: {text}" if text else self.place


@dataclass
class Erasure:
    """What would go, and what would not. Nothing has yet."""

    marks: Marks
    deleted: list[Path]  # notes
    redacted: list[Path] = field(default_factory=list)  # Remit's own indexes, logs and claims that link or quote it
    versions: list[str] = field(default_factory=list)
    payloads: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    queued: list[tuple[str, int]] = field(default_factory=list)  # tables and ids
    messages: list[str] = field(default_factory=list)  # of the owner's, which the chat's input history holds too
    going: list[Excerpt] = field(default_factory=list)  # all of the above, for the owner to read
    staying: list[Excerpt] = field(default_factory=list)  # what holds the words and is left, or is out of reach


def survey(keeper: MemoryWriter, subject: Subject, folder: Path) -> Erasure:
    """`folder` is the working folder, whose files are searched for the words as the workspace's are."""
    marks = Marks(subject, subjects.remembered_entries(keeper.journal))
    erasure = Erasure(marks, [note.path for note in subject.notes])
    erasure.going += [Excerpt(note.name, note.parsed.body) for note in subject.notes]
    spread = follow(read_records(keeper.journal), marks)
    _add_records(erasure, spread.taken)
    _add_queued(keeper, erasure, spread.taken)
    _add_notes(keeper, erasure, subject)
    _add_versions(keeper, erasure, subject)
    erasure.staying += _files_with_the_words(keeper, erasure, folder)
    erasure.staying += [Excerpt(_run_name(run), line) for run, line in spread.left.items()]
    erasure.staying = _shortened(erasure.staying, marks)
    if erasure.going:
        erasure.staying += _out_of_reach(keeper, erasure, spread.models)
    return erasure


def _shortened(staying: list[Excerpt], marks: Marks) -> list[Excerpt]:
    """List all that hold the whole text, but only some of those that share a word such as "Tuesday" with it."""
    whole = [excerpt for excerpt in staying if marks.texts.are_in(excerpt.text)]
    alike = [excerpt for excerpt in staying if not marks.texts.are_in(excerpt.text)]
    if len(alike) > MOST_ALIKE:
        alike[MOST_ALIKE:] = [Excerpt(f"{len(alike) - MOST_ALIKE} more files and runs that have some of its words")]
    return whole + alike


def _run_name(run: str) -> str:
    return "the record of your own commands" if run == OWNER else f"run {run}"


def _add_records(erasure: Erasure, taken: list[Taken]) -> None:
    erasure.payloads = list(dict.fromkeys(each.record.payload for each in taken))
    erasure.runs = list(dict.fromkeys(each.record.run for each in taken if each.record.run != OWNER))
    erasure.messages = [each.record.request for each in taken if each.record.request]
    runs: dict[tuple[str, str], list[str]] = {}
    for each in taken:
        runs.setdefault((each.why, each.text), []).append(each.record.run)
    for (why, text), names in runs.items():
        first, *others = dict.fromkeys(names)
        more = f" and {len(others)} more" if others else ""
        erasure.going.append(Excerpt(f"{_run_name(first)}{more}, {why}", text))


def _add_queued(keeper: MemoryWriter, erasure: Erasure, taken: list[Taken]) -> None:
    """Add the notices and reports that pass on a reply which goes."""
    marks = erasure.marks
    replies = {gist(each.text) for each in taken if each.record.kind in ("replied", "concluded")}
    long_replies = Phrases(reply for reply in replies if len(reply) >= SHORTEST_REPORT)
    for table, number, text in queries.queued_texts(keeper.journal):
        is_named = subjects.MESSAGES in marks.places and marks.words.are_in(text)
        if is_named or gist(text) in replies or long_replies.are_in(text) or marks.claim_texts.are_in(text):
            erasure.queued.append((table, number))
            erasure.going.append(Excerpt("a notice or report", text))
        elif line := marks.lookalikes.line_in(text):
            erasure.staying.append(Excerpt("a notice or report", line))


def _add_notes(keeper: MemoryWriter, erasure: Erasure, subject: Subject) -> None:
    going = {note.name for note in subject.notes}
    for note in subjects.read_notes(keeper):
        if note.name not in going and (after := _without_it(note, erasure.marks, going)) != note.text:
            kept = set(after.split("\n"))
            erasure.redacted.append(note.path)
            lines = [line for line in note.text.split("\n") if line not in kept]
            erasure.going.append(Excerpt(f"from {note.name}", "\n".join(lines)))


def _without_it(note: Note, marks: Marks, going: set[str]) -> str:
    """Return the text of an index, a log or a remembered claim without its links to the subject and quotes of it."""

    def is_going(target: object) -> bool:
        return notes.resolved(note.name, str(target)) in going or marks.made_names.are_in(str(target))

    if is_generated(note.text):
        lines = note.text.split("\n")
        return "\n".join(
            line for line in lines if not any(is_going(link["target"]) for link in notes.LINK.finditer(line))
        )
    if not is_remembered(note):
        return note.text
    changes: dict[str, object] = {}
    for key in _LINKS:
        links = as_list(note.parsed.meta.get(key))
        if any(map(is_going, links)):
            changes[key] = [link for link in links if not is_going(link)] or None
    sources = [source for source in as_list(note.parsed.meta.get("sources")) if isinstance(source, dict)]
    kept = [
        source
        for source in sources
        if not (
            is_going(source.get("resource")) or marks.quotes_evidence(source_name(source), str(source.get("quote")))
        )
    ]
    if kept != sources:
        changes["sources"] = kept or None
    return notes.with_keys(note.text, changes) if changes else note.text


def _add_versions(keeper: MemoryWriter, erasure: Erasure, subject: Subject) -> None:
    """Add the notes' own versions, and those of Remit's files that link or quote them. Undo needs the others."""
    marks = erasure.marks
    own = {digest(note.data) for note in subject.notes}
    for note in subject.notes:
        changes = (event.payload for event in keeper.journal.naming(str(note.path), "changed", "staged"))
        own |= {
            version
            for change in changes
            if isinstance(change, ev.Changed | ev.WriteStaged)
            for version in (change.before, change.after)
            if version
        }
    own.discard(digest(b""))  # every empty file has it
    left = []
    for version, text, is_needed in subjects.earlier_versions(keeper):
        is_named = subjects.HISTORY in marks.places and marks.words.are_in(text)
        if version in own or is_named or _is_own_copy(text, marks):
            erasure.versions.append(version)
        elif is_needed and (line := marks.texts.line_in(text) or marks.words.line_in(text)):
            left.append(line)
        if is_named:
            erasure.going.append(Excerpt("an earlier version of a file", marks.words.line_in(text) or ""))
    if erasure.versions and subjects.HISTORY not in marks.places:
        erasure.going.append(Excerpt(f"{counted(len(erasure.versions), 'earlier version')} of these notes"))
    if left:
        erasure.staying.append(Excerpt(f"{counted(len(left), 'version')} of other files, kept for undo", left[0]))


def _is_own_copy(text: str, marks: Marks) -> bool:
    if is_generated(text):
        return marks.made_names.are_in(text) or marks.claim_texts.are_in(text)
    if not text.startswith("---") or "remit/" not in text[:1000]:  # as its `generated` key has
        return False
    parsed = front_matter.parse(text)
    if "confidence" not in parsed.meta:
        return parsed.body.strip() in marks.entity_bodies
    sources = [source for source in as_list(parsed.meta.get("sources")) if isinstance(source, dict)]
    quotes_it = any(marks.quotes_evidence(source_name(source), str(source.get("quote"))) for source in sources)
    return quotes_it or gist(parsed.body) in marks.claims or marks.made_names.are_in(text)


def _files_with_the_words(keeper: MemoryWriter, erasure: Erasure, folder: Path) -> Iterator[Excerpt]:
    root, marks = keeper.layout.root, erasure.marks
    paths = [Path(entry.path) for entry in walk.files(root, without=[root / STATE], gitignore=False)]
    if not folder.is_relative_to(root):
        paths += [Path(entry.path) for entry in islice(walk.files(folder, without=[root]), SEARCHED_FILES)]
    paths += [path for name in ("removed", "stages", "scratch") for path in (keeper.layout.state / name).rglob("*")]
    paths += [Path(source) for source, _ in marks.evidence if Path(source).is_absolute()]
    going = {*erasure.deleted, *erasure.redacted}
    for path in sorted(set(paths) - going):
        text = _read(path)
        if line := marks.texts.line_in(text) or marks.lookalikes.line_in(text):
            yield Excerpt(shown(path, root), line)


def _read(path: Path) -> str:
    try:
        if path.is_file() and path.stat().st_size <= LARGEST_SEARCHED:
            return text_of(path.read_bytes())
    except OSError:
        pass
    return ""


def _out_of_reach(keeper: MemoryWriter, erasure: Erasure, models: set[str]) -> Iterator[Excerpt]:
    for run in erasure.runs:
        if keeper.journal.status(run) is ev.Status.RUNNING:
            yield Excerpt(f"run {run}, which has not ended and may still use it")
    if baseline_copies.are_in_use(keeper.layout):
        yield Excerpt("the list and the copies of files that are kept to undo a command that has not ended")
    large = keeper.stores.history.large_files.count_deleted()
    if large:
        yield Excerpt(f"{counted(large, 'deleted file')} kept for undo, too large to search")
    if models:
        yield Excerpt("the logs of the providers that were sent it", ", ".join(sorted(models)))
    yield Excerpt("backups, exports, shared pages and delivered messages from before now")


def erase(keeper: MemoryWriter, finder: Searcher, erasure: Erasure, now: datetime) -> None:
    """The journal and the notes go last, so that after a crash the same command finds what is left."""
    root, state, marks = keeper.layout.root, keeper.layout.state, erasure.marks
    going = {path.relative_to(root).as_posix() for path in erasure.deleted if path.is_relative_to(root)}
    indexed_as = Phrases([*erasure.runs, *going])
    with keeper.alone():
        finder.erase(lambda text: indexed_as.are_in(text) or marks.lookalikes.are_in(text))
        for table, number in erasure.queued:
            queries.erase_queued_text(keeper.journal, table, number)
        _clear_typed(state / "typed", erasure)
        present = filter(None, map(files.version, [*erasure.deleted, *erasure.redacted]))
        baseline_copies.clear(keeper.layout, {*erasure.versions, *present})
        keeper.stores.history.erase(erasure.versions)
        for path in erasure.redacted:
            if note := keeper.note(str(path.relative_to(root))):
                _rewrite(keeper, note, _without_it(note, marks, going), now)
        if erasure.payloads:
            keeper.journal.note(ev.Erased(payloads=tuple(erasure.payloads)), Trust.VERIFIED, now)
            discard(state / FORMER)
        salvage.discard_damaged_files(state)
        for path in erasure.deleted:
            path.unlink(missing_ok=True)


def _clear_typed(path: Path, erasure: Erasure) -> None:
    """In the chat's input history, each line that was typed follows a plus sign."""
    if not path.is_file():
        return
    erased = {gist(line) for message in erasure.messages for line in message.split("\n")} - {""}
    lines = path.read_bytes().splitlines(keepends=True)

    def holds_it(line: str) -> bool:
        is_this_command = line.startswith("+/forget") and erasure.marks.words.are_in(line)
        return is_this_command or gist(line[1:]) in erased or erasure.marks.made_names.are_in(line)

    kept = [line for line in lines if not holds_it(line.decode(errors="replace"))]
    if kept != lines:
        write_atomically(path, b"".join(kept), mode=0o600)


def _rewrite(keeper: MemoryWriter, note: Note, text: str, now: datetime) -> None:
    after = note.saying(text)
    label = keeper.stores.labels.of(note.path)
    if label.by_run:  # a label knows its lines by their hashes
        lines = added_line_hashes(note.data, after)
        keeper.journal.note(
            ev.Labelled(path=str(note.path), lines=lines, source="a part was forgotten"), label.trust, now
        )
    keeper.write(note.path, after)
