"""Revoke a run or an agent, and mark what it and the runs below it produced."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.tree import lineage_of, walk_runs
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.engine.stop import failed
from remit.guard.labels import added_line_hashes
from remit.guard.tokens import Revocation, TokenAuthority
from remit.store.definitions.artifacts import prompt
from remit.store.journal.journal import Journal


@dataclass
class RevocationReport:
    """What a revocation has touched."""

    runs: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # now UNTRUSTED where those runs wrote
    patches: list[str] = field(default_factory=list)  # that were pending, and are now rejected
    accepted: list[str] = field(default_factory=list)  # patches of theirs that are in force


def revoke(recorder: Recorder, stores: Stores, authority: TokenAuthority, revocation: Revocation) -> RevocationReport:
    """Record the revocation, mark the runs' writes as untrusted, and reject their pending patches.

    Whatever is running stops by itself, at its next action.
    """
    journal, now = recorder.journal, recorder.clock()
    journal.note(authority.certify(revocation), Trust.HIGH, now)
    revoked = {run.id: run for run, _ in walk_runs(journal, list(_directly_revoked(journal, revocation)))}
    report = RevocationReport(list(revoked), _mark_writes(journal, stores, revoked, revocation, now))
    for proposal in stores.patches.all():
        if proposal.run not in revoked:
            continue
        if proposal.status == "accepted":
            report.accepted.append(proposal.id)
        with suppress(UsageError):  # it is not pending
            report.patches.append(stores.patches.reject(proposal.id, str(revocation)).id)
    stores.labels.catch_up()
    return report


def _directly_revoked(journal: Journal, revocation: Revocation) -> Iterator[str]:
    """Yield the run that the revocation names, or those of the agent that it names."""
    if revocation.kind == "run":
        yield revocation.name
        return
    for _, event in journal.events_of_types_after(0, "started"):
        is_agents_run = isinstance(event.payload, ev.Started) and event.payload.contract.agent == revocation.name
        if is_agents_run and revocation.covers(lineage_of(journal, event.run)):
            yield event.run


def _mark_writes(
    journal: Journal, stores: Stores, revoked: Mapping[str, Run], revocation: Revocation, now: datetime
) -> list[Path]:
    """Label the lines that the revoked runs wrote as UNTRUSTED, and return the files."""
    # A child's staged writes are recorded by the ancestor that applied them.
    ancestors = {run_id for below in revoked for run_id, _ in lineage_of(journal, below)} - set(revoked)
    files = []
    for run in [*revoked.values(), *(Run.fold(journal.events(run_id)) for run_id in ancestors)]:
        for change in run.changes:
            if not change.after or not (run.id in revoked or change.by in revoked):
                continue
            before = stores.history.get(change.before) if change.before else None
            after = stores.history.get(change.after)
            lines = added_line_hashes(before or None, after or None)
            labelled = ev.Labelled(path=change.path, lines=lines, source=str(revocation), by=change.by or run.id)
            journal.note(labelled, Trust.UNTRUSTED, now)
            files.append(Path(change.path))
    return list(dict.fromkeys(files))


def revoked_stop(revocation: Revocation) -> ev.Stopped:
    """Build the stop of a run that has been revoked."""
    return failed(Failure.REVOKED, f"It was stopped: {revocation}.")


def writes_and_trust(journal: Journal, authority: TokenAuthority, run: Run) -> tuple[list[ev.WriteStaged], Trust]:
    """Return the run's staged writes and its trust: UNTRUSTED if it has taken the work of a run that is now revoked."""
    writes = list(run.staged.values())
    if not _find_revocations(journal, authority, _finished(journal, run.children)):
        return writes, run.trust
    return [write.model_copy(update={"level": Trust.UNTRUSTED}) for write in writes], Trust.UNTRUSTED


def check_revocations(context: RunContext) -> None:
    """Stop the run if it is revoked. If work that it has read is revoked, tell the model, which taints the run."""
    context.current_grant()
    conversation, journal = context.recorder.conversation, context.recorder.journal
    sources = chain(conversation.source_runs, _finished(journal, conversation.children))
    for revocation in _find_revocations(journal, context.services.authority, sources):
        subject = f"{revocation.kind} {revocation.name}"
        text = prompt(context.layout, "revoked", why=subject)
        if text not in conversation.warned:
            reminder = ev.ReminderAdded(why="revoked", text=text)
            context.recorder.record(reminder, trust=Trust.UNTRUSTED, sources=[f"the revoked {subject}"])


def _finished(journal: Journal, runs: Iterable[str]) -> Iterator[str]:
    return (run for run in runs if journal.started(run) and journal.status(run) is Status.DONE)


def _find_revocations(journal: Journal, authority: TokenAuthority, runs: Iterable[str]) -> list[Revocation]:
    """Return the revocations that cover any of these runs, or a finished one below them."""
    if not authority.revocations():
        return []
    tops = list(runs)
    revocations = []
    for run, _ in walk_runs(journal, tops):
        if run.answer or run.id in tops:
            revocation = authority.revocation(lineage_of(journal, run.id))
            if revocation and revocation not in revocations:
                revocations.append(revocation)
    return revocations
