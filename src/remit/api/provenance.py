"""Where work went, and where an output came from. Both are read from the journal."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.tree import descend, lineage_of
from remit.runtime.run_lookup import RunLookup
from remit.runtime.services import Services
from remit.store.fs.files import at_home, shown, version
from remit.store.fs.layout import real

MOST_RUNS = 60  # that one answer follows


@dataclass(frozen=True)
class Node:
    run: Run | None  # None for a contract that started none
    contract: ev.ChildStarted | None = None  # as its parent has it
    returned: ev.ChildReturned | None = None
    children: list["Node"] = field(default_factory=list)


def tree(records: RunLookup, name: str) -> Node:
    run, nodes = records.get(name), []
    for slot, made in run.contracts.items():
        below = (
            tree(records, made.run) if made.run and made.act.starts_a_run and records.exists(made.run) else Node(None)
        )
        nodes.append(Node(below.run, made, run.returns.get(slot), below.children))
    return Node(run, children=nodes)


@dataclass(frozen=True)
class Link:
    """One binding in the chain behind an output."""

    kind: Literal["file", "run", "request", "route", "agent", "skill", "source", "check"]
    name: str
    note: str = ""
    trust: Trust | None = None
    sources: list["Link"] = field(default_factory=list)


def why(parts: Services, folder: Path, subject: str | Run | Path) -> Link:
    parts.labels.catch_up()
    tracer = _Tracer(parts, folder)
    if not isinstance(subject, Run):
        path = real(folder / at_home(subject))
        if os.path.isfile(path) or parts.journal.naming(str(path), "changed"):  # noqa: PTH113 (it never raises)
            return tracer.file(path, version(path), None)
        if isinstance(subject, Path) or not subject.isalnum() or not parts.journal.matching(subject.lower()):
            raise UsageError(f'"{subject}" is no file and no run. `remit runs` lists the runs.')
    return tracer.run(parts.records.id_of(subject), "")


class _Tracer:
    def __init__(self, parts: Services, folder: Path) -> None:
        self._parts, self._folder = parts, folder
        self._told: set[str] = set()

    def file(self, path: Path, seen: str | None, before: datetime | None, note: str = "") -> Link:
        """`seen` is the version that was read, at the moment `before`."""
        journal = self._parts.journal
        history = [e for e in journal.naming(str(path), "changed", "staged") if not before or e.time <= before]
        writes = [
            (e.payload.by or e.run, e.payload) for e in history if isinstance(e.payload, ev.Changed | ev.WriteStaged)
        ]
        writers, wanted = [], seen
        for writer, write in reversed(writes):  # back along the versions, for as long as runs made each from the last
            if write.after == wanted and (write.before or write.after):
                writers += [
                    writer,
                    *(
                        w
                        for w, each in reversed(writes)
                        if each.before == write.before
                        and isinstance(each, ev.WriteStaged)
                        and w in self._tree_of(writer)
                    ),
                ]
                wanted = write.before
        landed = [writer for writer, write in writes if isinstance(write, ev.Changed)]
        undone = next((run for run, change in self._undone_last(path, history) if change.before == seen), None)
        edited = bool(landed and not writers and not undone)
        patches = [each for each in self._parts.patches.to(path) if each.status == "accepted"]
        notes = [note]
        if seen:
            notes.append(f"version {seen[:8]}")
        elif not before:
            notes.append("deleted")
        if before and seen and seen != version(path):
            notes.append("changed since")
        if undone:
            notes.append(f"as it was before run {undone}, which was undone")
        elif edited:
            notes.append("edited by hand after a run wrote it" if seen else "by hand, after a run wrote it")
        elif not (writers or patches or before):
            notes.append("no run wrote it")
        links = [self.run(each, "wrote it") for each in dict.fromkeys(writers or (landed[-1:] if edited else []))]
        if undone:
            links.append(self.run(undone, "its change was undone"))
        links += [self.run(each.run, f"proposed patch {each.id}") for each in patches[-5:]]
        trust = None if before else self._parts.labels.of(path).trust
        return Link("file", shown(path, self._folder), ", ".join(filter(None, notes)), trust, links)

    def _undone_last(self, path: Path, history: list[ev.Event]) -> list[tuple[str, ev.Changed]]:
        """The file's latest changes, newest first and each with its run, for as long as they have been undone."""
        found, runs = [], dict[str, Run]()
        for event in reversed(history):
            if isinstance(event.payload, ev.Changed):
                if event.run not in runs:
                    runs[event.run] = self._parts.records.get(event.run)
                run = runs[event.run]
                if not run.undone or any(change.path == str(path) for change in run.changes):
                    break
                found.append((run.id, event.payload))
        return found

    def _tree_of(self, run: str) -> set[str]:
        journal = self._parts.journal
        return {each.id for each, _ in descend(journal, [self._parts.records.top_of(run)])}

    def run(self, name: str, note: str) -> Link:
        parts = self._parts
        run = parts.records.get(name)
        revoked = parts.authority.revocation(lineage_of(parts.journal, name))
        about = ", ".join(filter(None, [note, run.contract.agent, run.failure or run.status, str(revoked or "")]))
        if name in self._told or len(self._told) > MOST_RUNS:
            return Link("run", name, f"{about}; see above" if name in self._told else about, run.trust)
        self._told.add(name)
        return Link("run", name, about, run.trust, list(self._bindings(run)))

    def _bindings(self, run: Run) -> Iterator[Link]:
        contract, events = run.contract, self._parts.journal.events(run.id)
        asker = [self.run(run.parent, "asked it")] if run.parent and run.parent not in self._told else []
        asker += [self.file(Path(contract.origin[0]), contract.origin[1], run.started)] if contract.origin else []
        asker += [self.run(each, "came before") for each in (run.previous, run.forked and run.forked[0]) if each]
        yield Link(
            "request", contract.intent[:200], "the owner's words" * (contract.trust is Trust.VERIFIED), None, asker
        )
        for routed in run.routes.values():
            yield Link("route", f"{routed.route} {routed.agent or ''}".strip(), f"by the {routed.by}: {routed.why}")
        drives = (e.payload for e in events if isinstance(e.payload, ev.RunConfigured))
        for path, held in dict.fromkeys((each.agent_file, each.agent_version) for each in drives if each.agent_file):
            yield Link(
                "agent", contract.agent, f"version {held[:8]}" + ", changed since" * (held != version(Path(path)))
            )
        told: set[tuple[str, str | None]] = set()
        for event in events:
            for link in self._read(run, event):
                if (link.name, link.note) not in told:
                    told.add((link.name, link.note))
                    yield link
        for checked in {
            (each.moment, each.place): each for each in run.checks.values() if each.moment != "end"
        }.values():
            yield Link("check", checked.check[:200], "passed" if checked.passed else "failed")

    def _read(self, run: Run, event: ev.Event) -> Iterator[Link]:
        match payload := event.payload:
            case ev.ContextAdded():
                for piece in payload.pieces:
                    if piece.layer == "skills":
                        yield Link("skill", piece.name, f"{piece.why}, text {digest(piece.text)[:8]}", piece.trust)
                    else:
                        yield from self._cited(piece.cites, piece.saw, event.time, piece.why, piece.trust)
            case ev.Finished(outcome="ok", item=("skill", name)):
                yield Link("skill", name, f"it loaded it, text {digest(payload.text)[:8]}", event.trust)
            case ev.Finished(outcome="ok") if payload.call not in run.contracts:
                if payload.item and not event.sources:
                    yield Link("source", payload.item[1], "it called this tool", event.trust)
                yield from self._cited(event.sources, payload.saw, event.time, "it read it", event.trust)
            case ev.CallAuthorized() if payload.action and payload.action.command and payload.call not in run.checks:
                yield from [Link("source", payload.action.command[:200], "it ran this")] * any(
                    a.call.id == payload.call and bool(a.began) for a in run.attempts
                )
            case ev.ChildReturned(final=True) if payload.run and run.contracts[payload.slot].act.starts_a_run:
                yield self.run(payload.run, run.contracts[payload.slot].why or "it delegated")

    def _cited(
        self, cites: tuple[str, ...], saw: dict[str, str], time: datetime, note: str, trust: Trust
    ) -> Iterator[Link]:
        for path, seen in saw.items() if cites else ():
            yield replace(self.file(Path(path), seen, time, note), trust=trust)
        for cite in () if saw else cites:
            if cite.startswith("run ") and self._parts.records.exists(cite[4:]):
                yield self.run(cite[4:], note)
            else:
                yield Link("source", cite, note, trust)
