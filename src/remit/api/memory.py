"""What the owner does with memory: search it, correct it, add to it and tidy it."""

import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

from remit.api.run_options import Options
from remit.context import pinned_memory
from remit.core.contract import Contract
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.run import Run
from remit.core.threads import in_thread, on_loop
from remit.core.trust import Trust
from remit.core.updates import Listener, ignore
from remit.engine.run_context import RunContext
from remit.engine.standing_instructions import list_instructions
from remit.guard import addresses
from remit.integrations.web.fetch import fetch
from remit.memory import edit, indexes, linking, okf_bundles, provenance, subjects
from remit.memory.claims import CURATOR, id_of
from remit.memory.copies import INGESTING
from remit.memory.curator import list_unpromoted, promote
from remit.memory.daily_pass import TidyReport, run_daily_pass
from remit.memory.forget import Erasure, erase, plan_erasure
from remit.memory.graph import ExplainedLink, explain_links, find_note
from remit.memory.ingest import Ingester, Ingestion
from remit.memory.linking import Linking
from remit.memory.writer import Note
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.search.items import RECALLED, Hit, Item, Kind
from remit.search.note_metadata import NoteInfo
from remit.search.searcher import Searcher
from remit.store.formats.notes import Tier
from remit.store.fs.files import expand_home, version
from remit.store.fs.layout import real
from remit.store.fs.linked_folders import LinkedFolder


@dataclass(frozen=True)
class Overview:
    resident: list[NoteInfo]
    waiting: list[NoteInfo]  # unverified, disputed or flagged
    counts: dict[str, int]  # by tier, or by the state that puts a note out of the tiers


@dataclass(frozen=True)
class Placing:
    """A note's tier, and whether it is always loaded."""

    note: str
    claim: str
    tier: Tier
    pinned: bool
    resident: bool


class Memory:
    def __init__(self, runtime: Runner, folder: Path, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._folder = folder
        self._run_options = make_run_options
        self._writer = runtime.memory_writer
        self._root = runtime.layout.root
        self._last_searcher: Searcher | None = None

    def _searcher(self, on: Listener = ignore, *, fresh: bool = True, kinds: Sequence[Kind] = ("note",)) -> Searcher:
        if fresh or not self._last_searcher:
            self._runtime.recover()
            self._last_searcher = self._runtime.searcher(self._folder)
            self._last_searcher.refresh(kinds, on, thorough=False)
        return self._last_searcher

    def _now(self) -> datetime:
        return self._runtime.settings.local(self._runtime.clock())

    @property
    def today(self) -> date:
        return self._now().date()

    def trust_in(self, item: Item) -> Trust:
        return Trust(item.trust) if item.kind == "turn" else self._runtime.labels.of(Path(item.path), item.body).trust

    def search(self, query: str, limit: int = 10, *, on: Listener = ignore, fresh: bool = True) -> list[Hit]:
        """Search notes, documents and past conversations. With `fresh=False`, do not look for changed files first."""
        return self._searcher(on, fresh=fresh, kinds=RECALLED).search(query, RECALLED, limit)

    def overview(self) -> Overview:
        """List the notes that are always loaded and those that wait for the owner, and count them all."""
        searcher = self._searcher()
        runtime = self._runtime
        room = pinned_memory.tokens_for_notes(runtime.layout, runtime.settings.memory.resident_tokens)
        candidates, counts = searcher.notes(lambda cards, _: (pinned_memory.find_candidates(cards), cards.counts()))
        always_loaded = pinned_memory.choose_notes(
            candidates, lambda filed: runtime.labels.of(self._root / filed.name).trust >= Trust.MEDIUM, room, self.today
        )
        is_unverified = "state != '' AND state = 'unverified' AND name NOT GLOB 'memory/archive/*' ORDER BY warmth DESC"
        overview = Overview([], searcher.notes(lambda cards, _: cards.where(is_unverified)), counts)
        filed = searcher.notes(lambda cards, _: cards.where("name GLOB 'memory/instructions/*'"))
        for instruction in list_instructions(runtime.stores, runtime.journal, self.today):
            listed_under = overview.resident if instruction.is_owners else overview.waiting
            listed_under.extend(card for card in filed if card.name == instruction.card.name)
        overview.resident.extend(always_loaded)
        return overview

    def note(self, subject: str, *, by_words: bool = True) -> Note:
        """Find a note by its path, id or title; or else the one claim that has these words."""
        searcher = self._searcher()
        path = real(self._folder / expand_home(subject))
        filed = searcher.notes(lambda cards, _: find_note(cards, self._root, str(path) if version(path) else subject))
        if not filed and by_words and subject.strip():
            filed = self._only_claim_with(searcher, subject)
        note = self._writer.note(filed.name) if filed else None
        if not note:
            raise NoSuchNoteError(f'No note is called "{subject}". `remit memory search` finds one.')
        return note

    def _only_claim_with(self, searcher: Searcher, words: str) -> NoteInfo | None:
        """Find the claim that has these words, preferring current ones. Raises UsageError if there are several."""
        condition = "is_claim AND instr(lower(gist), lower(?)) AND name GLOB 'memory/*' ORDER BY state LIMIT 50"
        matches = searcher.notes(lambda cards, _: cards.where(condition, words.strip().rstrip(".")))
        matches = [claim for claim in matches if not claim.state] or matches
        if len(matches) > 1:
            listing = "\n".join(f"  {claim.name}: {claim.gist}" for claim in matches[:10])
            raise UsageError(f'"{words}" could be any of these:\n{listing}')
        return matches[0] if matches else None

    def why(self, subject: str) -> provenance.NoteProvenance:
        return provenance.gather_provenance(self._writer, self.note(subject), self._searcher(fresh=False))

    def history(self, subject: str) -> list[provenance.NoteVersion]:
        """List every version of a claim, earlier and later, oldest first."""
        return provenance.list_versions(self._writer, self.note(subject))

    def replaced_by(self, note: Note) -> list[Note]:
        names = note.links("supersedes")
        return [old for old in map(self._writer.note, names) if old and old.card.state == "superseded"]

    def graph(self, subject: str, to: str | None = None) -> list[ExplainedLink]:
        start = self.note(subject).name
        end = self.note(to).name if to else None
        return explain_links(self._searcher(fresh=False), self._root, start, end, alike=True)

    def index(self, task: str | None = None) -> str:
        """Write the `index.md` files again; or with a task, return an index for that alone."""
        if task:
            return indexes.build_task_index(
                self._searcher(), task, Path(os.path.relpath(self._folder, self._root)).as_posix()
            )
        self._runtime.owner_only()
        searcher = self._searcher()
        with self._writer.alone():
            indexes.write_tree(self._writer, searcher)
        return ""

    async def _run_job(
        self, command: str, intent: str, options: Options, work: Callable[[RunContext], Awaitable[None]]
    ) -> Run:
        contract = Contract(
            intent=intent,
            agent=CURATOR,
            folder=str(self._folder),
            upkeep=True,
            chore=f"remit memory {command}",
        )
        return await self._runtime.start_builtin_job(contract, self._run_options(options), work)

    async def confirm(self, subject: str, *, both: bool = False, **options: Unpack[Options]) -> Note:
        """Confirm a note. An unverified one becomes current, and replaces what it disputed unless `both` hold."""
        note = self._note_in_memory(subject)
        names: list[str] = []

        async def work(context: RunContext) -> None:
            names.append(edit.confirm(self._writer, context.searcher, context.recorder, note, self._now(), beside=both))

        run = await self._run_job("confirm", "Confirm a note", options, work)
        confirmed = self._writer.note(names[0]) if names else None
        if not confirmed:
            raise RemitError(f"It could not be confirmed. {run.reason}")
        return confirmed

    def retract(self, subject: str, reason: str = "") -> tuple[Note, list[str], list[Path]]:
        """Mark a note as wrong. Return it, the notes that rest on it, and the files written by runs that saw it."""
        self._runtime.owner_only()
        note = self._note_in_memory(subject)
        flagged = edit.retract(self._writer, self._searcher(fresh=False), note, reason, self._now())
        journal = self._runtime.journal
        sightings = [event for name in (note.name, *flagged) for event in journal.holding(name, "recalled")]
        sightings += journal.holding(note.card.gist, "framed")
        files = []
        for run in dict.fromkeys(event.run for event in sightings):
            files += [Path(change.path) for change in self._runtime.records.get(run).changes if change.after]
        return note, flagged, list(dict.fromkeys(files))

    def tier(self, subject: str, to: Tier | Literal["auto"] | None = None) -> Placing:
        """Return a note's tier. With `to`, first pin it to that tier; "auto" unpins it."""
        note = self._note_in_memory(subject)
        state = note.card.state
        if state:
            raise UsageError(f"{note.name} is {state}, so it is in no tier. `remit memory confirm` makes it current.")
        if to:
            self._runtime.owner_only()
            edit.pin(self._writer, self._searcher(fresh=False), note, None if to == "auto" else to)
        is_always_loaded = any(loaded.name == note.name for loaded in self.overview().resident)
        [filed] = self._searcher(fresh=False).notes(lambda cards, _: cards.where("name = ? LIMIT 1", note.name))
        return Placing(
            note.name, filed.gist, filed.tier, to != "auto" and bool(to or note.card.pinned), is_always_loaded
        )

    def _note_in_memory(self, subject: str) -> Note:
        note = self.note(subject)
        if not note.name.startswith("memory/"):
            raise UsageError(f"{note.name} is not in memory/. Edit it as you like, or see `remit trust confirm`.")
        return note

    def erasure(self, subject: str, *, only: Collection[str] = (), every: bool = False) -> Erasure:
        """Say what `forget` would erase, and what it would leave.

        The subject is a note's path or id, which takes its other versions too, or else some words. If they could mean
        several things, this raises AmbiguousError, unless `only` names some of its candidates or `every` takes them.
        """
        searcher = self._searcher()
        note = self._named_exactly(subject)
        if note:
            versions = [version.note for version in provenance.list_versions(self._writer, note)]
            target = subjects.subject_from_notes(self._writer, searcher, versions)
        else:
            target = subjects.subject_from_words(self._writer, searcher, subject, only, every=every)
        return plan_erasure(self._writer, target, self._folder)

    def _named_exactly(self, subject: str) -> Note | None:
        """Return the note that has this path or id. A title is only words."""
        try:
            note = self.note(subject, by_words=False)
        except NoSuchNoteError:
            return None
        is_path = note.path in (real(self._folder / expand_home(subject)), real(self._root / subject))
        is_id = subjects.is_remembered(note) and subject.removesuffix(".md") in (id_of(note.name), note.path.stem)
        return note if is_path or is_id else None

    def forget(self, subject: str | Erasure, *, only: Collection[str] = (), every: bool = False) -> Erasure:
        """Erase a claim for good. The arguments are those of `erasure`, or else what that returned."""
        self._runtime.owner_only()
        erasure = self.erasure(subject, only=only, every=every) if isinstance(subject, str) else subject
        erase(self._writer, self._searcher(fresh=False), erasure, self._runtime.clock())
        self._runtime.register.clear()
        return erasure

    def export(self, target: str | Path, only: str | None = None) -> int:
        """Write memory as an OKF bundle, and count its files. `only` is a folder in memory/."""
        self._runtime.recover()
        return okf_bundles.export(
            self._runtime.layout.memory,
            real(self._folder / expand_home(target)),
            only and only.removeprefix("memory/").strip("/"),
        )

    async def ingest(self, source: str | Path, on: Listener = ignore) -> Ingestion:
        """Copy a folder, a file or a web page into memory/knowledge/."""
        runtime = self._runtime
        runtime.owner_only()
        runtime.recover()
        listener = on_loop(on)
        is_url = isinstance(source, str) and source.lower().startswith(("http://", "https://"))
        text = await self._fetch_page(str(source)) if is_url else None
        if runtime.leases.held(INGESTING):
            raise UsageError("Another ingest is under way in this workspace. Wait for it.")
        with runtime.leases.hold(INGESTING):
            ingester = Ingester(self._writer, self._now(), listener)
            if text is None:
                report = await ingester.path(real(self._folder / expand_home(source)))
            else:
                report = ingester.page(str(source), text)
        runtime.labels.catch_up()
        searcher = await in_thread(lambda: self._searcher(listener, kinds=RECALLED))
        with self._writer.alone():
            indexes.write_tree(self._writer, searcher, "memory/knowledge")
        return report

    def linked(self) -> list[LinkedFolder]:
        """List the linked folders."""
        return list(self._runtime.layout.linked)

    async def link(self, folder: str | Path, on: Listener = ignore) -> Linking:
        """Link a folder of notes, so that runs search and edit it in place."""
        self._runtime.owner_only()
        self._runtime.recover()
        report = linking.link(self._writer, self._resolve_folder(folder))
        listener = on_loop(on)
        searcher = await in_thread(lambda: self._searcher(listener))
        if report.retired:
            with self._writer.alone():
                indexes.write_tree(self._writer, searcher, "memory/knowledge")
        return report

    def unlink(self, folder: str | Path) -> Path:
        """Stop using a linked folder, and return its path. Its files stay as they are."""
        self._runtime.owner_only()
        is_listed = any(linked.path == Path(folder) for linked in self.linked())  # it may have become a link since
        path = Path(folder) if is_listed else self._resolve_folder(folder)
        linking.unlink(self._runtime.layout, path)
        self._searcher()  # takes its notes out of the index
        return path

    def _resolve_folder(self, folder: str | Path) -> Path:
        if not str(folder).strip() or "\0" in str(folder):
            raise UsageError("Name a folder.")
        return real(self._folder / expand_home(folder))

    async def _fetch_page(self, url: str) -> str:
        """Fetch a page's text. The owner chose the address, but not where it redirects to."""
        started_private = False

        def check(target: str, *, private: bool) -> None:
            nonlocal started_private
            if private and addresses.host_of(target) == addresses.host_of(url):
                started_private = True
            elif private and not started_private:
                raise ToolError("It redirects to a private address.")

        page = await fetch(url, check)
        if not page.ok or page.images:
            raise RemitError(f"{url} cannot be ingested. {page.text}")
        return page.text

    async def promote(self, run: str | Run, *, only_if_noted: bool = False, **options: Unpack[Options]) -> TidyReport:
        """Have the curator keep what an ended conversation found, with its entities and relations."""
        runtime = self._runtime
        tidied = TidyReport()
        thread = runtime.recorder().load(runtime.records.top_of(runtime.records.id_of(run))).conversation.id
        waiting = list_unpromoted(runtime.journal, runtime.authority, thread)

        async def work(context: RunContext) -> None:
            tidied.kept = await promote(context, self._writer, thread)

        if any(not (only_if_noted and entry.note) for _, _, entry in waiting):
            tidied.run = await self._run_job("tidy", "Keep what a conversation found", options, work)
        return tidied

    async def tidy(self, *, curator: bool = True, **options: Unpack[Options]) -> TidyReport:
        """Run the daily clean-up. Without the `curator`, no model is called."""
        tidied = TidyReport()
        tidied.run = await self._run_job(
            "tidy", "Tidy memory", options, partial(run_daily_pass, self._writer, tidied, curator)
        )
        return tidied


class NoSuchNoteError(NotFoundError):
    pass
