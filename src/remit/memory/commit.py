"""Commit a weighed claim: merge a duplicate, supersede what it contradicts, or keep it as unverified."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.checks import as_list
from remit.core.owners_words import plain
from remit.core.trust import Trust
from remit.engine.recorder import Recorder, new_id
from remit.memory import indexes
from remit.memory.claims import Claim, id_of, link_to, name_for, producer, source_entry, stamped
from remit.memory.heuristics_en import clash, gist, parts_of
from remit.memory.writer import MemoryWriter, Note
from remit.search.searcher import Searcher
from remit.store.formats import forms
from remit.store.formats.dates import start_in
from remit.store.journal.clock_changes import SLACK

MOST_SOURCES = 10
CONSIDERED = 20
Files = dict[Path, tuple[bytes | None, bytes]]


def similar(
    keeper: MemoryWriter, finder: Searcher, text: str, most: int = CONSIDERED, *, words_only: bool = True
) -> list[Note]:
    """The claims in memory that are most like it and are not superseded, read afresh from their files."""
    queries = [text, *([parts.subject] if (parts := parts_of(text)) and words_only else [])]
    hits = (hit for query in queries for hit in finder.search(query, ("note",), most, words_only=words_only))
    names = dict.fromkeys(hit.item.name for hit in hits if hit.item.name.startswith("memory/"))
    found = (
        note
        for name in names
        if not name.startswith(("memory/knowledge/", "memory/archive/")) and (note := keeper.note(name))
    )
    return [note for note in found if note.card.is_claim and note.card.state in ("", "unverified")]


def backing_of(keeper: MemoryWriter, note: Note) -> tuple[Trust, datetime]:
    """The trust of its best evidence, and the time of its latest. For a hand-written note, those of its file."""
    events = (event.payload for event in keeper.journal.latest("remembered", "id", id_of(note.name)))
    entries = [
        e
        for e in events
        if isinstance(e, ev.Remembered) and gist(e.claim) == gist(note.card.gist) and e.level >= Trust.MEDIUM
    ]
    if entries:
        return max(each.level for each in entries), max(each.said for each in entries)
    return keeper.stores.labels.of(note.path).trust, datetime.fromtimestamp(note.path.stat().st_mtime, UTC)


@dataclass
class Commit:
    keeper: MemoryWriter
    finder: Searcher
    recorder: Recorder
    claim: Claim
    thread: str
    now: datetime  # in the owner's zone
    call: str = ""
    confirming: Note | None = None  # the unverified note that the owner vouches for
    beside: bool = False  # the owner says that it contradicts nothing

    def make(self) -> ev.Remembered:
        keeper = self.keeper
        with keeper.alone():
            self.finder.refresh_notes([])
            keeper.stores.labels.catch_up()
            near = similar(keeper, self.finder, self.claim.text)
            named = filter(None, map(keeper.note, (*self.claim.replaces, *filter(None, [self.claim.same_as]))))
            return self._among({note.name: note for note in (*near, *named)}.values())

    def _among(self, near: Iterable[Note]) -> ev.Remembered:
        claim, near = self.claim, list(near)
        same = [note for note in near if gist(note.card.gist) == gist(claim.text) or note.name == claim.same_as]
        standing = [note for note in near if not (note.card.state or note in same or self.beside)]
        against = [note for note in standing if note.name in claim.replaces or clash(note.card.gist, claim.text)]
        backings = [backing_of(self.keeper, note) for note in against]
        later = [note for note, (_, time) in zip(against, backings, strict=True) if self._is_later(time)]
        if claim.holds and later:
            return self._apply({}, "outdated", None, later, [])
        if claim.holds and (self._was_retracted() or any(claim.level < level for level, _ in backings)):
            claim = self.claim = replace(claim, holds=False)
        twin = next((note for note in same if not note.card.state), None) or next(
            (n for n in same if not claim.holds), None
        )
        if twin and not claim.holds:  # nothing that it says can add to what is there
            return self._apply({}, "merged" if not twin.card.state else "unverified", twin.name, [], [])
        name = twin.name if twin else name_for(claim, new_id()[:8], self.now)
        files = self._merged(twin, against) if twin else self._new(name, against)
        for old in against if claim.holds else ():
            ended = {"status": "deprecated", "valid_until": self._since, "superseded_by": link_to(name)}
            files[old.path] = old.data, old.with_keys(ended)
        gone = [note for note in (*same, *filter(None, [self.confirming])) if note.card.state == "unverified"]
        outcome = (
            ("superseding" if against else "merged" if twin else "committed")
            if claim.holds
            else "disputed"
            if against
            else "unverified"
        )
        return self._apply(files, outcome, name, against, list({each.name: each for each in gone}.values()))

    @property
    def _said(self) -> datetime:
        return min(self.claim.evidence.time or self.now, self.now).astimezone(self.now.tzinfo)

    def _is_later(self, time: datetime) -> bool:
        """Whether that came after this claim was said. A time that is still to come is from a clock that was wrong."""
        return self._said < time <= self.now + SLACK

    @property
    def _since(self) -> date:
        said = self._said.date()
        return min(said, start_in(self.claim.text, said) or said)

    def _was_retracted(self) -> bool:
        """Only the owner can bring back what the owner took away, and only by saying it again."""
        retracted = self.finder.notes(lambda cards, _: cards.where("state != '' AND state = 'retracted'"))
        for note in (self.keeper.note(each.name) for each in retracted if gist(each.gist) == gist(self.claim.text)):
            since = note.parsed.meta.get("retracted") if note else None
            with suppress(TypeError, KeyError, ValueError):
                if self.claim.level is Trust.VERIFIED and not self._is_later(datetime.fromisoformat(str(since["at"]))):  # type: ignore[index]
                    continue
            return True
        return False

    def _source(self) -> dict[str, Any]:
        return source_entry(self.keeper.layout, self.claim, self.recorder.run.id)

    def _entities(self, files: Files) -> dict[str, Any]:
        """An entity is a note of its own, which the owner may have written already. It must be named in the claim."""
        claim, root, links = self.claim, self.keeper.layout.root, {}
        names = (*claim.about, *(each for subject, _, other in claim.relations for each in (subject, other)))
        for name in dict.fromkeys(" ".join(each.split()) for each in names) if claim.holds else ():
            if name and (plain(name) in plain(claim.text) or plain(name) == "owner"):
                known = self.finder.notes(lambda cards, _, name=name: cards.named(f"[[{name.casefold()}]]"))  # type: ignore[misc]
                trusted = known and self.keeper.stores.labels.of(root / known.name).trust >= Trust.MEDIUM
                place = known.name if known and trusted else f"memory/entities/{forms.slug(name)}.md"
                if not (root / place).exists():
                    files[root / place] = (
                        None,
                        forms.markdown(
                            {"type": "Entity", "title": name, "generated": stamped(producer(), self.now)}, f"# {name}"
                        ),
                    )
                links[name] = link_to(place)
        relations = [
            {"from": links[one], "type": " ".join(relation.split())[:40], "to": links[other]}
            for one, relation, other in claim.relations
            if one in links and other in links
        ]
        return {"about": list(dict.fromkeys(links.values())), "relations": relations}

    def _new(self, name: str, against: list[Note]) -> Files:
        claim, files, path = self.claim, Files(), self.keeper.layout.root / name
        meta = {
            "type": claim.kind,
            "status": "stable" if claim.holds else "draft",
            "confidence": round(claim.confidence, 2),
            "valid_from": self._since,
            "generated": stamped(producer(), self.now),
            "verified": [stamped(f"process:{claim.checked_by}", self.now)] * claim.holds,
            "sources": [self._source()],
            "supersedes" if claim.holds else "disputes": [link_to(each.name) for each in against],
        }
        content = forms.markdown(meta | self._entities(files), claim.text)
        if claim.level < Trust.MEDIUM:
            self.keeper.label(path, content, claim.level, claim.evidence.source, self.recorder)
        return {path: (None, content)} | files

    def _merged(self, twin: Note, against: list[Note]) -> Files:
        meta, files, source = twin.parsed.meta, Files(), self._source()
        added = self._entities(files) | {"supersedes": [link_to(each.name) for each in against]}
        known = [each.get("resource") for each in as_list(meta.get("sources")) if isinstance(each, dict)]
        added["sources"] = [source] * (source["resource"] not in known and len(known) < MOST_SOURCES)
        old = {key: list(as_list(meta.get(key))) for key in added}
        changes: dict[str, Any] = {
            key: [*old[key], *new] for key in added if (new := [each for each in added[key] if each not in old[key]])
        }
        changes |= {"type": self.claim.kind} if meta.get("type") == "Fact" != self.claim.kind else {}
        return ({twin.path: (twin.data, twin.with_keys(changes))} if changes else {}) | files

    def _apply(
        self, files: Files, outcome: Any, name: str | None, against: list[Note], gone: list[Note]
    ) -> ev.Remembered:
        keeper, claim = self.keeper, self.claim
        entry = entry_for(
            claim, id_of(name) if name else new_id()[:8], self.thread, self.call, outcome, self._said
        ).model_copy(update={"note": name, "replaces": tuple(each.name for each in against)})
        if not name:
            self.recorder.record(entry)
            return entry
        line = f"- {self.now:%H:%M} {outcome}: [{Path(name).stem}]({link_to(name)})"
        log = keeper.log_of(self.now), line
        warmed = [ev.Recalled(notes=(name,))] * (outcome == "merged" and claim.holds)
        keeper.change(self.recorder, files, f"{outcome}: {claim.text}", entry, *warmed, gone=gone, log=log)
        keeper.stores.labels.catch_up()
        self.finder.refresh_notes([*files, *(each.path for each in gone)])
        indexes.write_root(keeper, self.finder)
        return entry


def entry_for(claim: Claim, identity: str, thread: str, call: str, outcome: Any, said: datetime) -> ev.Remembered:
    return ev.Remembered(
        id=identity,
        thread=thread,
        call=call,
        outcome=outcome,
        said=said,
        confidence=claim.confidence,
        level=claim.level,
        claim=claim.text,
        key=claim.key,
        kind=claim.kind,
        evidence=claim.evidence.quote,
        source=claim.evidence.source,
    )
