"""What the owner does with memory: look into it, correct it, fill it, and have it kept in order."""

import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar, Unpack

from remit.api.options import Options
from remit.context import pinned_memory
from remit.core.contract import Contract
from remit.core.errors import NotFoundError, RemitError, ToolError, UsageError
from remit.core.run import Run
from remit.core.threads import in_thread, on_loop
from remit.core.trust import Trust
from remit.core.updates import Listener, ignore
from remit.engine.run_context import RunContext
from remit.guard import addresses
from remit.integrations.web.fetch import fetch
from remit.memory import curator as memory_curator
from remit.memory import edit, indexes, okf_bundles, provenance, subjects
from remit.memory import forget as memory_forget
from remit.memory.claims import id_of
from remit.memory.daily_pass import Tidied, tidy
from remit.memory.graph import Reasoned, filed_as, ties_of
from remit.memory.ingest import Ingester, Ingestion
from remit.memory.writer import Note
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.search.items import RECALLED, Hit, Item, Kind
from remit.search.note_metadata import Filed
from remit.search.searcher import Searcher
from remit.store.formats.notes import Tier
from remit.store.fs.files import at_home, version
from remit.store.fs.layout import real

T = TypeVar("T")


@dataclass(frozen=True)
class Overview:
    resident: list[Filed]
    waiting: list[Filed]  # unverified, disputed or flagged
    counts: dict[str, int]  # by tier, or by the state that puts a note out of the tiers


@dataclass(frozen=True)
class Placing:
    note: str
    claim: str
    tier: Tier
    pinned: bool
    resident: bool


class Memory:
    def __init__(self, runtime: Runner, folder: Path, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._folder, self._terms = runtime, folder, terms
        self._keeper, self._root = runtime.keeper, runtime.layout.root
        self._looked: Searcher | None = None

    def _finder(self, on: Listener = ignore, *, fresh: bool = True, kinds: Sequence[Kind] = ("note",)) -> Searcher:
        if fresh or not self._looked:
            self._runtime.recover()
            self._looked = self._runtime.finder(self._folder)
            self._looked.refresh(kinds, on, thorough=False)
        return self._looked

    def _now(self) -> datetime:
        return self._runtime.settings.local(self._runtime.clock())

    @property
    def today(self) -> date:
        return self._now().date()

    def trust_in(self, item: Item) -> Trust:
        return Trust(item.trust) if item.kind == "turn" else self._runtime.labels.of(Path(item.path), item.body).trust

    def search(self, query: str, limit: int = 10, *, on: Listener = ignore, fresh: bool = True) -> list[Hit]:
        """Notes, documents and past conversations. Without `fresh`, it does not look for changed files first."""
        return self._finder(on, fresh=fresh, kinds=RECALLED).search(query, RECALLED, limit)

    def overview(self) -> Overview:
        finder, runtime = self._finder(), self._runtime
        room = pinned_memory.room(runtime.layout, runtime.settings.memory.resident_tokens)
        found, counts = finder.notes(lambda cards, _: (pinned_memory.candidates(cards), cards.counts()))
        kept = pinned_memory.chosen(
            found, lambda each: runtime.labels.of(self._root / each.name).trust >= Trust.MEDIUM, room, self.today
        )
        doubtful = "state != '' AND state = 'unverified' AND name NOT GLOB 'memory/archive/*' ORDER BY warmth DESC"
        return Overview(list(kept), finder.notes(lambda cards, _: cards.where(doubtful)), counts)

    def note(self, subject: str, *, by_words: bool = True) -> Note:
        """By its path, id or title; or else the one claim that has these words."""
        finder, path = self._finder(), real(self._folder / at_home(subject))
        filed = finder.notes(lambda cards, _: filed_as(cards, self._root, str(path) if version(path) else subject))
        if not filed and by_words and subject.strip():
            found = finder.notes(
                lambda cards, _: cards.where(
                    "is_claim AND instr(lower(gist), lower(?)) AND name GLOB 'memory/*' ORDER BY state LIMIT 50",
                    subject.strip().rstrip("."),
                )
            )
            found = (
                [each for each in found if not each.state]
                if len(found) > 1 and any(not each.state for each in found)
                else found
            )
            if len(found) > 1:
                raise UsageError(
                    f'"{subject}" could be any of these:\n'
                    + "\n".join(f"  {each.name}: {each.gist}" for each in found[:10])
                )
            filed = next(iter(found), None)
        if not (filed and (note := self._keeper.note(filed.name))):
            raise NoSuchNoteError(f'No note is called "{subject}". `remit memory search` finds one.')
        return note

    def why(self, subject: str) -> provenance.Grounds:
        return provenance.grounds(self._keeper, self.note(subject), self._finder(fresh=False))

    def history(self, subject: str) -> list[provenance.Version]:
        """Every claim that it superseded or gave way to, oldest first."""
        return provenance.line_of(self._keeper, self.note(subject))

    def replaced_by(self, note: Note) -> list[Note]:
        names = note.links("supersedes")
        return [old for old in map(self._keeper.note, names) if old and old.card.state == "superseded"]

    def graph(self, subject: str, to: str | None = None) -> list[Reasoned]:
        ends = self.note(subject).name, to and self.note(to).name
        return ties_of(self._finder(fresh=False), self._root, *ends, alike=True)

    def index(self, task: str | None = None) -> str:
        """Write the `index.md` files again; or with a task, return an index for that alone."""
        if task:
            return indexes.for_task(self._finder(), task, Path(os.path.relpath(self._folder, self._root)).as_posix())
        self._runtime.owner_only()
        finder = self._finder()
        with self._keeper.alone():
            indexes.write_tree(self._keeper, finder)
        return ""

    async def _chore(
        self, command: str, intent: str, options: Options, work: Callable[[RunContext], Awaitable[None]]
    ) -> Run:
        contract = Contract(
            intent=intent,
            agent=memory_curator.CURATOR,
            folder=str(self._folder),
            upkeep=True,
            chore=f"remit memory {command}",
        )
        return await self._runtime.chore(contract, self._terms(options), work)

    async def confirm(self, subject: str, *, both: bool = False, **options: Unpack[Options]) -> Note:
        """Vouch for a note. An unverified one is committed, over whatever it disputed unless `both` hold."""
        note, names = self._in_memory(subject), []

        async def work(context: RunContext) -> None:
            names.append(edit.confirm(self._keeper, context.finder, context.recorder, note, self._now(), beside=both))

        run = await self._chore("confirm", "Confirm a note", options, work)
        if not (names and (confirmed := self._keeper.note(names[0]))):
            raise RemitError(f"It could not be confirmed. {run.reason}")
        return confirmed

    def retract(self, subject: str, reason: str = "") -> tuple[Note, list[str], list[Path]]:
        """The note, the notes that rest on it and are now flagged, and the files written by runs that were given it."""
        self._runtime.owner_only()
        note = self._in_memory(subject)
        flagged = edit.retract(self._keeper, self._finder(fresh=False), note, reason, self._now())
        runs = dict.fromkeys(
            event.run for name in (note.name, *flagged) for event in self._runtime.journal.holding(name, "recalled")
        )
        runs |= dict.fromkeys(event.run for event in self._runtime.journal.holding(note.card.gist, "framed"))
        return (
            note,
            flagged,
            list(
                dict.fromkeys(Path(c.path) for run in runs for c in self._runtime.records.get(run).changes if c.after)
            ),
        )

    def tier(self, subject: str, to: Tier | Literal["auto"] | None = None) -> Placing:
        """Where a note stands. With `to` it is first pinned to that tier, or left to use and age again."""
        if state := (note := self._in_memory(subject)).card.state:
            raise UsageError(f"{note.name} is {state}, so it is in no tier. `remit memory confirm` makes it current.")
        if to:
            self._runtime.owner_only()
            edit.pin(self._keeper, self._finder(fresh=False), note, None if to == "auto" else to)
        resident = any(each.name == note.name for each in self.overview().resident)
        [filed] = self._finder(fresh=False).notes(lambda cards, _: cards.where("name = ? LIMIT 1", note.name))
        return Placing(note.name, filed.gist, filed.tier, to != "auto" and bool(to or note.card.pinned), resident)

    def _in_memory(self, subject: str) -> Note:
        if not (note := self.note(subject)).name.startswith("memory/"):
            raise UsageError(f"{note.name} is not in memory/. Edit it as you like, or see `remit trust confirm`.")
        return note

    def erasure(self, subject: str, *, only: Collection[str] = (), every: bool = False) -> memory_forget.Erasure:
        """Say what `forget` would erase, and what it would leave.

        The subject is a note's path or id, which takes its other versions too, or else some words. If they could mean
        several things, this raises AmbiguousError, unless `only` names some of its candidates or `every` takes them.
        """
        finder = self._finder()
        if note := self._named_exactly(subject):
            versions = [version.note for version in provenance.line_of(self._keeper, note)]
            found = subjects.of_notes(self._keeper, finder, versions)
        else:
            found = subjects.of_words(self._keeper, finder, subject, only, every=every)
        return memory_forget.survey(self._keeper, found, self._folder)

    def _named_exactly(self, subject: str) -> Note | None:
        """Return the note that has this path or id. A title is only words."""
        try:
            note = self.note(subject, by_words=False)
        except NoSuchNoteError:
            return None
        is_path = note.path in (real(self._folder / at_home(subject)), real(self._root / subject))
        is_id = subjects.is_remembered(note) and subject.removesuffix(".md") in (id_of(note.name), note.path.stem)
        return note if is_path or is_id else None

    def forget(
        self, subject: str | memory_forget.Erasure, *, only: Collection[str] = (), every: bool = False
    ) -> memory_forget.Erasure:
        """Erase it for good. The arguments are those of `erasure`, or else what that returned."""
        self._runtime.owner_only()
        erasure = self.erasure(subject, only=only, every=every) if isinstance(subject, str) else subject
        memory_forget.erase(self._keeper, self._finder(fresh=False), erasure, self._runtime.clock())
        self._runtime.register.clear()
        return erasure

    def export(self, target: str | Path, only: str | None = None) -> int:
        """As an OKF bundle. `only` is a folder in memory/, such as a bundle that was ingested."""
        self._runtime.recover()
        return okf_bundles.export(
            self._runtime.layout.memory,
            real(self._folder / at_home(target)),
            only and only.removeprefix("memory/").strip("/"),
        )

    async def ingest(self, source: str | Path, on: Listener = ignore) -> Ingestion:
        (runtime := self._runtime).owner_only()
        runtime.recover()
        listener = on_loop(on)
        text = (
            await self._page(source)
            if isinstance(source, str) and source.lower().startswith(("http://", "https://"))
            else None
        )
        if runtime.leases.held("ingesting"):
            raise UsageError("Another ingest is under way in this workspace. Wait for it.")
        with runtime.leases.hold("ingesting"):
            ingester = Ingester(self._keeper, self._now(), listener)
            report = (
                ingester.page(str(source), text)
                if text is not None
                else await ingester.path(real(self._folder / at_home(source)))
            )
        runtime.labels.catch_up()
        finder = await in_thread(lambda: self._finder(listener, kinds=RECALLED))
        with self._keeper.alone():
            indexes.write_tree(self._keeper, finder, "memory/knowledge")
        return report

    async def _page(self, url: str) -> str:
        """The owner chose the address, but not where it redirects to."""
        first: list[bool] = []

        def check(target: str, *, private: bool) -> None:
            if addresses.host_of(target) != addresses.host_of(url) and private and not any(first):
                raise ToolError("It redirects to a private address.")
            first.append(private and addresses.host_of(target) == addresses.host_of(url))

        if not (page := await fetch(url, check)).ok or page.images:
            raise RemitError(f"{url} cannot be ingested. {page.text}")
        return page.text

    async def promote(self, run: str | Run, *, only_if_noted: bool = False, **options: Unpack[Options]) -> Tidied:
        """The conversation has ended: have the curator keep what is worth it, with its entities and relations."""
        runtime, done = self._runtime, Tidied()
        thread = runtime.recorder().load(runtime.records.top_of(runtime.records.id_of(run))).conversation.id
        waiting = memory_curator.unpromoted(runtime.journal, runtime.authority, thread)

        async def work(context: RunContext) -> None:
            done.kept = await memory_curator.promote(context, self._keeper, thread)

        if any(not (only_if_noted and entry.note) for _, _, entry in waiting):
            done.run = await self._chore("tidy", "Keep what a conversation found", options, work)
        return done

    async def tidy(self, *, curator: bool = True, **options: Unpack[Options]) -> Tidied:
        """The daily pass. Without the `curator`, it calls no model."""
        done = Tidied()
        done.run = await self._chore("tidy", "Tidy memory", options, partial(tidy, self._keeper, done, curator))
        return done


class NoSuchNoteError(NotFoundError):
    pass
