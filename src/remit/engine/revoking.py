"""Revoke a run or an agent, and mark what it and the runs below it produced."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.events import Failure
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.drive import Drive
from remit.engine.reckoning import Stores
from remit.engine.recorder import Recorder
from remit.engine.stopping import failed
from remit.engine.tree import descend
from remit.guard.labels import added_lines
from remit.guard.tokens import Authority, Revocation
from remit.store.artifacts import prompt
from remit.store.journal import Journal


@dataclass
class Marked:
    runs: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # now UNTRUSTED where those runs wrote
    patches: list[str] = field(default_factory=list)  # that were pending, and are now rejected
    accepted: list[str] = field(default_factory=list)  # patches of theirs that are in force


def lineage_of(journal: Journal, run: str | None) -> list[tuple[str, str]]:
    found = []
    while run and (started := journal.started(run)):
        found.append((run, started.contract.agent))
        run = started.parent
    return found


def _tops(journal: Journal, revocation: Revocation) -> Iterator[str]:
    if revocation.kind == "run":
        yield revocation.name
        return
    for _, event in journal.facts_after(0, "started"):
        if isinstance(event.payload, ev.Started) and event.payload.contract.agent == revocation.name:
            yield from [event.run] * revocation.covers(lineage_of(journal, event.run))


def revoke(recorder: Recorder, stores: Stores, authority: Authority, revocation: Revocation) -> Marked:
    """Whatever is running stops by itself, at its next action."""
    journal, now = recorder.journal, recorder.clock()
    journal.note(authority.certify(revocation), Trust.HIGH, now)
    runs = {run.id: run for run, _ in descend(journal, list(_tops(journal, revocation)))}
    marked = Marked(list(runs))
    above = {name for run in runs for name, _ in lineage_of(journal, run)} - set(runs)
    owners = [*runs.values(), *(Run.fold(journal.events(name)) for name in above)]
    for run, change in ((r, c) for r in owners for c in r.changes if c.after):
        if run.id in runs or change.by in runs:
            writer = change.by or run.id
            before, after = (version and stores.history.get(version) for version in (change.before, change.after))
            lines = added_lines(before or None, after or None)
            journal.note(
                ev.Labelled(path=change.path, lines=lines, source=str(revocation), by=writer), Trust.UNTRUSTED, now
            )
            marked.files += [Path(change.path)] * (Path(change.path) not in marked.files)
    for proposal in (each for each in stores.patches.all() if each.run in runs):
        marked.accepted += [proposal.id] * (proposal.status == "accepted")
        with suppress(UsageError):  # it is not pending
            marked.patches.append(stores.patches.reject(proposal.id, str(revocation)).id)
    stores.labels.catch_up()
    return marked


def ending_of(revocation: Revocation) -> ev.Stopped:
    return failed(Failure.REVOKED, f"It was stopped: {revocation}.")


def heed_revocations(drive: Drive) -> None:
    """Stop if the run is revoked. If a result that it has taken is, tell it, and lower it: it has read that."""
    drive.granted()
    conversation = drive.recorder.conversation
    if not (conversation.children and drive.authority.revocations()):
        return
    told = set(conversation.warned)
    for run, _ in descend(drive.recorder.journal, conversation.children):
        revocation = run.answer and drive.authority.revocation(lineage_of(drive.recorder.journal, run.id))
        if (
            revocation
            and (text := prompt(drive.layout, "revoked", why=f"{revocation.kind} {revocation.name}")) not in told
        ):
            told.add(text)
            drive.recorder.record(
                ev.Nudged(why="revoked", text=text), trust=Trust.UNTRUSTED, sources=[f"the revoked run {run.id}"]
            )
