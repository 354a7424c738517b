"""Erase a claim, its evidence and the copies that Remit made of them. Other files and the hash chain stay whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.base import digest
from remit.core.checks import as_list
from remit.core.formatting import counted
from remit.core.limits import SEARCHED_FILES
from remit.core.truncate import head
from remit.core.trust import Trust
from remit.guard.labels import added_line_hashes
from remit.memory import subjects
from remit.memory.heuristics_en import normalize_claim
from remit.memory.phrases import Phrases
from remit.memory.records import read_records
from remit.memory.spread import TracedRecord, trace_asking_conversation, trace_records
from remit.memory.subjects import ForgetSubject, decode_or_empty, is_remembered
from remit.memory.traces import Traces
from remit.memory.writer import MemoryWriter, Note, list_sources
from remit.search import walk
from remit.search.searcher import Searcher
from remit.search.sources import is_generated
from remit.store.formats import front_matter, notes
from remit.store.fs import files
from remit.store.fs.files import display_path, write_atomically
from remit.store.fs.layout import STATE
from remit.store.journal import queries, salvage
from remit.store.journal.backends import FORMER
from remit.store.journal.journal import OWNER
from remit.store.journal.sqlite import discard
from remit.store.secrets import old_secrets
from remit.store.undo import baseline_copies

MAX_SHOWN_BYTES = 2000  # of one text in the preview
MAX_SEARCHED_BYTES = 5_000_000  # of a file
MIN_REPORT_CHARS = 20  # a shorter reply may be part of any report
GOING_HEADING = "This will be erased:"
STAYING_HEADING = "This will stay:"
MAX_LOOKALIKES = 30
_LINK_KEYS = ("supersedes", "superseded_by", "disputes")


@dataclass(frozen=True)
class Excerpt:
    """One line of the preview: where something is, and what it says."""

    place: str
    text: str = ""
    # How a card shows it: a "text" alone, a "file" or a "remark" with its place, and a "copy" only in a count.
    kind: Literal["text", "file", "remark", "copy"] = "remark"

    @property
    def shown(self) -> str:
        """The text on one line, cut if it is very long."""
        text = " ".join(self.text.split())
        if len(text.encode(errors="replace")) > MAX_SHOWN_BYTES:
            text = f"{head(text, MAX_SHOWN_BYTES)} [and {len(text):,} characters in all]"
        return text

    def __str__(self) -> str:
        return f"{self.place}: {self.shown}" if self.shown else self.place


@dataclass
class Erasure:
    """The plan of an erasure: what would be erased, and what would stay."""

    marks: Traces
    deleted: list[Path]  # notes
    redacted: list[Path] = field(default_factory=list)  # Remit's own indexes, logs and claims that link or quote it
    versions: list[str] = field(default_factory=list)
    payloads: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    queued: list[tuple[str, int]] = field(default_factory=list)  # tables and ids
    messages: list[str] = field(default_factory=list)  # of the owner's, which the chat's input history holds too
    going: list[Excerpt] = field(default_factory=list)  # all of the above, for the owner to read
    staying: list[Excerpt] = field(default_factory=list)  # what holds the words and is left, or is out of reach


def plan_erasure(
    writer: MemoryWriter, subject: ForgetSubject, folder: Path, asked_in: tuple[str, str] | None = None
) -> Erasure:
    """Plan an erasure, and change nothing. The working `folder` is searched for the words, as the workspace is.

    `asked_in` is the conversation and the run in which the owner asks for it. What that run said is erased too,
    but is not listed, since it grows with the very question.
    """
    started = writer.journal.started(asked_in[1]) if asked_in else None
    traces = Traces(subject, subjects.remembered_entries(writer.journal), started.contract.intent if started else "")
    erasure = Erasure(traces, [note.path for note in subject.notes])
    for note in subject.notes:
        erasure.going.append(Excerpt(note.name, note.parsed.body, "text" if is_remembered(note) else "file"))
    spread = trace_records(read_records(writer.journal), traces)
    unlisted = trace_asking_conversation(read_records(writer.journal), traces, spread, *asked_in) if asked_in else []
    _add_records(erasure, spread.to_erase)
    _add_queued(writer, erasure, spread.to_erase)
    _add_notes(writer, erasure, subject)
    _add_versions(writer, erasure, subject)
    erasure.staying += _find_files_with_words(writer, erasure, folder)
    erasure.staying += [Excerpt(_run_name(run), line, "text") for run, line in spread.left.items()]
    erasure.staying = _limit_lookalikes(erasure.staying, traces)
    if erasure.going:
        erasure.staying += _list_out_of_reach(writer, erasure, spread.models)
    erasure.payloads = list(dict.fromkeys([*erasure.payloads, *(record.payload for record in unlisted)]))
    erasure.messages += [record.request for record in unlisted if record.request]
    return erasure


def _limit_lookalikes(staying: list[Excerpt], traces: Traces) -> list[Excerpt]:
    """List all that hold the whole text, but only some of those that share a word such as "Tuesday" with it."""
    whole = [excerpt for excerpt in staying if traces.texts.are_in(excerpt.text)]
    alike = [excerpt for excerpt in staying if not traces.texts.are_in(excerpt.text)]
    if len(alike) > MAX_LOOKALIKES:
        alike[MAX_LOOKALIKES:] = [
            Excerpt(f"{len(alike) - MAX_LOOKALIKES} more files and runs that have some of its words")
        ]
    return whole + alike


def _run_name(run: str) -> str:
    return "the record of your own commands" if run == OWNER else f"run {run}"


def _add_records(erasure: Erasure, traced: list[TracedRecord]) -> None:
    erasure.payloads = list(dict.fromkeys(item.record.payload for item in traced))
    erasure.runs = list(dict.fromkeys(item.record.run for item in traced if item.record.run != OWNER))
    erasure.messages = [item.record.request for item in traced if item.record.request]
    runs: dict[tuple[str, str], list[str]] = {}
    said = {item.text for item in traced if _was_said(item)}
    for item in traced:
        runs.setdefault((item.why, item.text), []).append(item.record.run)
    for (why, text), names in runs.items():
        first, *others = dict.fromkeys(names)
        more = f" and {len(others)} more" if others else ""
        erasure.going.append(Excerpt(f"{_run_name(first)}{more}, {why}", text, "text" if text in said else "copy"))


def _was_said(item: TracedRecord) -> bool:
    """Return whether it is a message, an answer, a claim or what was asked for by its words, and so no mere copy."""
    record = item.record
    if record.kind in ("replied", "concluded") and record.fields.get("text"):
        return True
    return record.request is not None or item.why in ("the claim", "holds the words")


def _add_queued(writer: MemoryWriter, erasure: Erasure, traced: list[TracedRecord]) -> None:
    """Add the notices and reports that pass on a reply which is to be erased."""
    traces = erasure.marks
    replies = {normalize_claim(item.text) for item in traced if item.record.kind in ("replied", "concluded")}
    long_replies = Phrases(reply for reply in replies if len(reply) >= MIN_REPORT_CHARS)
    for table, row_id, text in queries.queued_texts(writer.journal):
        is_named = subjects.MESSAGES in traces.places and traces.words.are_in(text)
        if is_named or normalize_claim(text) in replies or long_replies.are_in(text) or traces.claim_texts.are_in(text):
            erasure.queued.append((table, row_id))
            erasure.going.append(Excerpt("a notice or report", text, "text"))
            continue
        line = traces.lookalikes.line_in(text)
        if line:
            erasure.staying.append(Excerpt("a notice or report", line, "text"))


def _add_notes(writer: MemoryWriter, erasure: Erasure, subject: ForgetSubject) -> None:
    going = {note.name for note in subject.notes}
    for note in subjects.read_notes(writer):
        if note.name in going:
            continue
        after = _redact(note, erasure.marks, going)
        if after != note.text:
            kept = set(after.split("\n"))
            erasure.redacted.append(note.path)
            lines = [line for line in note.text.split("\n") if line not in kept]
            erasure.going.append(Excerpt(f"from {note.name}", "\n".join(lines), "copy"))


def _redact(note: Note, traces: Traces, going: set[str]) -> str:
    """Return the text of an index, a log or a remembered claim without its links to the subject and quotes of it."""

    def is_erased(target: object) -> bool:
        return notes.resolve_link(note.name, str(target)) in going or traces.made_names.are_in(str(target))

    def links_to_erased(line: str) -> bool:
        return any(is_erased(link["target"]) for link in notes.LINK.finditer(line))

    if is_generated(note.text):
        return "\n".join(line for line in note.text.split("\n") if not links_to_erased(line))
    if not is_remembered(note):
        return note.text
    changes: dict[str, object] = {}
    for key in _LINK_KEYS:
        links = as_list(note.parsed.meta.get(key))
        if any(map(is_erased, links)):
            changes[key] = [link for link in links if not is_erased(link)] or None
    kept = [source for source in note.sources if not (is_erased(source.get("resource")) or traces.is_quoted_by(source))]
    if kept != note.sources:
        changes["sources"] = kept or None
    return notes.with_keys(note.text, changes) if changes else note.text


def _add_versions(writer: MemoryWriter, erasure: Erasure, subject: ForgetSubject) -> None:
    """Add the notes' own versions, and those of Remit's files that link or quote them. Undo needs the others."""
    traces = erasure.marks
    own = _find_own_versions(writer, subject.notes)
    left = []
    for version, text, is_needed in subjects.earlier_versions(writer):
        is_named = subjects.HISTORY in traces.places and traces.words.are_in(text)
        if version in own or is_named or _is_own_copy(text, traces):
            erasure.versions.append(version)
        elif is_needed:
            line = traces.texts.line_in(text) or traces.words.line_in(text)
            if line:
                left.append(line)
        if is_named:
            erasure.going.append(Excerpt("an earlier version of a file", traces.words.line_in(text) or ""))
    if erasure.versions and subjects.HISTORY not in traces.places:
        erasure.going.append(
            Excerpt(f"{counted(len(erasure.versions), 'earlier version')} of these notes", kind="copy")
        )
    if left:
        erasure.staying.append(Excerpt(f"{counted(len(left), 'version')} of other files, kept for undo", left[0]))


def _find_own_versions(writer: MemoryWriter, erased_notes: list[Note]) -> set[str]:
    """Return the hash of every version that these notes have had."""
    versions = {digest(note.data) for note in erased_notes}
    for note in erased_notes:
        for event in writer.journal.events_about_file(str(note.path), "changed", "staged"):
            if isinstance(event.payload, ev.Changed | ev.WriteStaged):
                versions.update(filter(None, (event.payload.before, event.payload.after)))
    versions.discard(digest(b""))  # every empty file has it
    return versions


def _is_own_copy(text: str, traces: Traces) -> bool:
    """Return whether a text is a file that Remit wrote, and that links or quotes the subject."""
    if is_generated(text):
        return traces.made_names.are_in(text) or traces.claim_texts.are_in(text)
    if not text.startswith("---") or "remit/" not in text[:1000]:  # as its `generated` key has
        return False
    parsed = front_matter.parse(text)
    if "confidence" not in parsed.meta:
        return parsed.body.strip() in traces.entity_bodies
    quotes_it = any(map(traces.is_quoted_by, list_sources(parsed)))
    return quotes_it or normalize_claim(parsed.body) in traces.claims or traces.made_names.are_in(text)


def _find_files_with_words(writer: MemoryWriter, erasure: Erasure, folder: Path) -> Iterator[Excerpt]:
    root = writer.layout.root
    traces = erasure.marks
    paths = [Path(entry.path) for entry in walk.files(root, without=[root / STATE], gitignore=False)]
    if not folder.is_relative_to(root):
        paths += [Path(entry.path) for entry in islice(walk.files(folder, without=[root]), SEARCHED_FILES)]
    for linked in writer.layout.linked:
        paths += [Path(entry.path) for entry in islice(walk.files(linked.path, gitignore=False), SEARCHED_FILES)]
    for name in ("removed", "stages", "scratch"):
        paths += (writer.layout.state / name).rglob("*")
    paths += [Path(source) for source, _ in traces.evidence if Path(source).is_absolute()]
    going = {*erasure.deleted, *erasure.redacted}
    for path in sorted(set(paths) - going):
        text = _read_text(path)
        line = traces.texts.line_in(text) or traces.lookalikes.line_in(text)
        if line:
            yield Excerpt(display_path(path, root), line, "file")


def _read_text(path: Path) -> str:
    try:
        if path.is_file() and path.stat().st_size <= MAX_SEARCHED_BYTES:
            return decode_or_empty(path.read_bytes())
    except OSError:
        pass
    return ""


def _list_out_of_reach(writer: MemoryWriter, erasure: Erasure, models: set[str]) -> Iterator[Excerpt]:
    for run in erasure.runs:
        if writer.journal.status(run) is ev.Status.RUNNING:
            yield Excerpt(f"run {run}, which has not ended and may still use it")
    if baseline_copies.are_in_use(writer.layout):
        yield Excerpt("the list and the copies of files that are kept to undo a command that has not ended")
    large = writer.stores.history.large_files.count_deleted()
    if large:
        yield Excerpt(f"{counted(large, 'deleted file')} kept for undo, too large to search")
    if models:
        yield Excerpt("the logs of the providers that were sent it", ", ".join(sorted(models)))
    yield Excerpt("backups, exports, shared pages and delivered messages from before now")


def erase(writer: MemoryWriter, searcher: Searcher, erasure: Erasure, now: datetime) -> None:
    """Carry out an erasure. The journal and the notes go last, so that after a crash a retry finds the rest."""
    root = writer.layout.root
    state = writer.layout.state
    traces = erasure.marks
    going = {path.relative_to(root).as_posix() for path in erasure.deleted if path.is_relative_to(root)}
    indexed_as = Phrases([*erasure.runs, *going])
    with writer.alone():
        searcher.erase(lambda text: indexed_as.are_in(text) or traces.lookalikes.are_in(text))
        for table, row_id in erasure.queued:
            queries.erase_queued_text(writer.journal, table, row_id)
        _clear_input_history(state / "typed", erasure)
        present = filter(None, map(files.version, [*erasure.deleted, *erasure.redacted]))
        baseline_copies.clear(writer.layout, {*erasure.versions, *present})
        writer.stores.history.erase(erasure.versions)
        for path in erasure.redacted:
            note = writer.note(str(path.relative_to(root)))
            if note:
                _write_redacted(writer, note, _redact(note, traces, going), now)
        if erasure.payloads:
            writer.journal.note(ev.Erased(payloads=tuple(erasure.payloads)), Trust.VERIFIED, now)
            discard(state / FORMER)
            old_secrets.drop_erased(writer.layout, writer.journal, writer.stores.history)
        salvage.discard_damaged_files(state)
        for path in erasure.deleted:
            path.unlink(missing_ok=True)


def _clear_input_history(path: Path, erasure: Erasure) -> None:
    """Remove erased messages from the chat's input history, where each typed line follows a plus sign."""
    if not path.is_file():
        return
    erased = {normalize_claim(line) for line in "\n".join(erasure.messages).split("\n")} - {""}
    lines = path.read_bytes().splitlines(keepends=True)

    def must_go(line: str) -> bool:
        is_this_command = line.startswith("+/forget") and erasure.marks.words.are_in(line)
        return is_this_command or normalize_claim(line[1:]) in erased or erasure.marks.made_names.are_in(line)

    kept = [line for line in lines if not must_go(line.decode(errors="replace"))]
    if kept != lines:
        write_atomically(path, b"".join(kept), mode=0o600)


def _write_redacted(writer: MemoryWriter, note: Note, text: str, now: datetime) -> None:
    after = note.with_text(text)
    label = writer.stores.labels.of(note.path)
    if label.by_run:  # a label knows its lines by their hashes
        lines = added_line_hashes(note.data, after)
        writer.journal.note(
            ev.Labelled(path=str(note.path), lines=lines, source="a part was forgotten"), label.trust, now
        )
    writer.write(note.path, after)
