"""Read from the journal which runs a run started, and where a file or an answer came from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.base import digest
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.tree import lineage_of, walk_runs
from remit.runtime.run_lookup import RunLookup
from remit.runtime.shared_services import Services
from remit.store.fs.files import display_path, expand_home, version
from remit.store.fs.layout import real

MOST_RUNS = 60  # that one trace follows


@dataclass(frozen=True)
class Node:
    """A run in a tree of runs."""

    run: Run | None  # None for a contract that started none
    contract: ev.ChildStarted | None = None  # as its parent has it
    returned: ev.ChildReturned | None = None
    children: list["Node"] = field(default_factory=list)


def tree(records: RunLookup, name: str) -> Node:
    run = records.get(name)
    children = []
    for slot, started in run.contracts.items():
        subtree = Node(None)
        if started.run and started.act.starts_a_run and records.exists(started.run):
            subtree = tree(records, started.run)
        children.append(Node(subtree.run, started, run.returns.get(slot), subtree.children))
    return Node(run, children=children)


@dataclass(frozen=True)
class Link:
    """One source in the chain behind an output, with the sources behind it."""

    kind: Literal["file", "run", "request", "route", "agent", "skill", "source", "check"]
    name: str
    note: str = ""
    trust: Trust | None = None
    sources: list["Link"] = field(default_factory=list)


def why(services: Services, folder: Path, subject: str | Run | Path) -> Link:
    """Trace a file, or a run's answer, back to its sources."""
    services.labels.catch_up()
    tracer = _Tracer(services, folder)
    if not isinstance(subject, Run):
        path = real(folder / expand_home(subject))
        if os.path.isfile(path) or services.journal.events_about_file(str(path), "changed"):  # noqa: PTH113 (it never raises)
            return tracer.file(path, version(path), None)
        if isinstance(subject, Path) or not subject.isalnum() or not services.journal.matching(subject.lower()):
            raise UsageError(f'"{subject}" is no file and no run. `remit runs` lists the runs.')
    return tracer.run(services.records.id_of(subject), "")


class _Tracer:
    def __init__(self, services: Services, folder: Path) -> None:
        self._services = services
        self._folder = folder
        self._traced: set[str] = set()

    def file(self, path: Path, seen: str | None, before: datetime | None, note: str = "") -> Link:
        """Trace a file. `seen` is the version that was read, at the time `before`."""
        journal = self._services.journal
        events = journal.events_about_file(str(path), "changed", "staged")
        history = [event for event in events if not before or event.time <= before]
        writes = [
            (event.payload.by or event.run, event.payload)
            for event in history
            if isinstance(event.payload, ev.Changed | ev.WriteStaged)
        ]
        writers = self._writers_of(seen, writes)
        disk_writers = [writer for writer, write in writes if isinstance(write, ev.Changed)]
        undone = next((run for run, change in self._undone_last(path, history) if change.before == seen), None)
        edited = bool(disk_writers and not writers and not undone)
        patches = [proposal for proposal in self._services.patches.to(path) if proposal.status == "accepted"]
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
        if edited:
            writers = disk_writers[-1:]
        links = [self.run(writer, "wrote it") for writer in dict.fromkeys(writers)]
        if undone:
            links.append(self.run(undone, "its change was undone"))
        links += [self.run(proposal.run, f"proposed patch {proposal.id}") for proposal in patches[-5:]]
        trust = None if before else self._services.labels.of(path).trust
        return Link("file", display_path(path, self._folder), ", ".join(filter(None, notes)), trust, links)

    def _writers_of(self, version: str | None, writes: Sequence[tuple[str, ev.Changed | ev.WriteStaged]]) -> list[str]:
        """List the runs behind a version, going back for as long as a run made each version from the one before."""
        writers = []
        for writer, write in reversed(writes):
            if write.after != version or not (write.before or write.after):
                continue
            writers.append(writer)
            for stager, staged in reversed(writes):
                has_same_base = isinstance(staged, ev.WriteStaged) and staged.before == write.before
                if has_same_base and stager in self._tree_of(writer):
                    writers.append(stager)
            version = write.before
        return writers

    def _undone_last(self, path: Path, history: list[ev.Event]) -> list[tuple[str, ev.Changed]]:
        """List the file's latest changes with their runs, newest first, for as long as they were undone."""
        undone = []
        runs: dict[str, Run] = {}
        for event in reversed(history):
            if isinstance(event.payload, ev.Changed):
                if event.run not in runs:
                    runs[event.run] = self._services.records.get(event.run)
                run = runs[event.run]
                if not run.undone or any(change.path == str(path) for change in run.changes):
                    break
                undone.append((run.id, event.payload))
        return undone

    def _tree_of(self, run: str) -> set[str]:
        journal = self._services.journal
        return {member.id for member, _ in walk_runs(journal, [self._services.records.top_of(run)])}

    def run(self, name: str, note: str) -> Link:
        services = self._services
        run = services.records.get(name)
        revoked = services.authority.revocation(lineage_of(services.journal, name))
        summary = ", ".join(filter(None, [note, run.contract.agent, run.failure or run.status, str(revoked or "")]))
        if name in self._traced or len(self._traced) > MOST_RUNS:
            return Link("run", name, f"{summary}; see above" if name in self._traced else summary, run.trust)
        self._traced.add(name)
        return Link("run", name, summary, run.trust, list(self._sources_of(run)))

    def _sources_of(self, run: Run) -> Iterator[Link]:
        events = self._services.journal.events(run.id)
        yield self._request_of(run)
        for routed in run.routes.values():
            yield Link("route", f"{routed.route} {routed.agent or ''}".strip(), f"by the {routed.by}: {routed.why}")
        configs = [event.payload for event in events if isinstance(event.payload, ev.RunConfigured)]
        agent_files = dict.fromkeys(
            (config.agent_file, config.agent_version) for config in configs if config.agent_file
        )
        for path, used in agent_files:
            changed = "" if used == version(Path(path)) else ", changed since"
            yield Link("agent", run.contract.agent, f"version {used[:8]}{changed}")
        listed: set[tuple[str, str | None]] = set()
        for event in events:
            for link in self._sources_in(run, event):
                if (link.name, link.note) not in listed:
                    listed.add((link.name, link.note))
                    yield link
        latest_checks = {(check.moment, check.place): check for check in run.checks.values() if check.moment != "end"}
        for check in latest_checks.values():
            yield Link("check", check.check[:200], "passed" if check.passed else "failed")

    def _request_of(self, run: Run) -> Link:
        contract = run.contract
        sources = []
        if run.parent and run.parent not in self._traced:
            sources.append(self.run(run.parent, "asked it"))
        if contract.origin:
            sources.append(self.file(Path(contract.origin[0]), contract.origin[1], run.started))
        if run.previous:
            sources.append(self.run(run.previous, "came before"))
        if run.forked:
            sources.append(self.run(run.forked[0], "came before"))
        note = "the owner's words" if contract.trust is Trust.VERIFIED else ""
        return Link("request", contract.intent[:200], note, None, sources)

    def _sources_in(self, run: Run, event: ev.Event) -> Iterator[Link]:
        payload = event.payload
        match payload:
            case ev.ContextAdded():
                for part in payload.pieces:
                    if part.layer == "skills":
                        yield Link("skill", part.name, f"{part.why}, text {digest(part.text)[:8]}", part.trust)
                    else:
                        yield from self._cited(part.cites, part.saw, event.time, part.why, part.trust)
            case ev.Finished(outcome="ok", item=("skill", name)):
                yield Link("skill", name, f"it loaded it, text {digest(payload.text)[:8]}", event.trust)
            case ev.Finished(outcome="ok") if payload.call not in run.contracts:
                if payload.item and not event.sources:
                    yield Link("source", payload.item[1], "it called this tool", event.trust)
                yield from self._cited(event.sources, payload.saw, event.time, "it read it", event.trust)
            case ev.CallAuthorized() if payload.action and payload.action.command and payload.call not in run.checks:
                if any(state.call.id == payload.call and state.began for state in run.call_states):
                    yield Link("source", payload.action.command[:200], "it ran this")
            case ev.ChildReturned(final=True) if payload.run and run.contracts[payload.slot].act.starts_a_run:
                yield self.run(payload.run, run.contracts[payload.slot].why or "it delegated")

    def _cited(
        self, cites: tuple[str, ...], saw: dict[str, str], time: datetime, note: str, trust: Trust
    ) -> Iterator[Link]:
        if cites and saw:
            for path, seen in saw.items():
                yield replace(self.file(Path(path), seen, time, note), trust=trust)
            return
        for cite in cites:
            if cite.startswith("run ") and self._services.records.exists(cite[4:]):
                yield self.run(cite[4:], note)
            else:
                yield Link("source", cite, note, trust)
