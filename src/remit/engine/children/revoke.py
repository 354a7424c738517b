"""Revoke a run or an agent, and mark what it and the runs below it produced."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.children.tree import descend, lineage_of
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.engine.stop import failed
from remit.engine.stores import Stores
from remit.guard.labels import added_line_hashes
from remit.guard.tokens import Revocation, TokenAuthority
from remit.store.definitions.artifacts import prompt
from remit.store.journal.journal import Journal


@dataclass
class RevocationReport:
    runs: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # now UNTRUSTED where those runs wrote
    patches: list[str] = field(default_factory=list)  # that were pending, and are now rejected
    accepted: list[str] = field(default_factory=list)  # patches of theirs that are in force


def _tops(journal: Journal, revocation: Revocation) -> Iterator[str]:
    if revocation.kind == "run":
        yield revocation.name
        return
    for _, event in journal.facts_after(0, "started"):
        if isinstance(event.payload, ev.Started) and event.payload.contract.agent == revocation.name:
            yield from [event.run] * revocation.covers(lineage_of(journal, event.run))


def revoke(recorder: Recorder, stores: Stores, authority: TokenAuthority, revocation: Revocation) -> RevocationReport:
    """Whatever is running stops by itself, at its next action."""
    journal, now = recorder.journal, recorder.clock()
    journal.note(authority.certify(revocation), Trust.HIGH, now)
    runs = {run.id: run for run, _ in descend(journal, list(_tops(journal, revocation)))}
    marked = RevocationReport(list(runs))
    above = {name for run in runs for name, _ in lineage_of(journal, run)} - set(runs)
    owners = [*runs.values(), *(Run.fold(journal.events(name)) for name in above)]
    for run, change in ((r, c) for r in owners for c in r.changes if c.after):
        if run.id in runs or change.by in runs:
            writer = change.by or run.id
            before, after = (version and stores.history.get(version) for version in (change.before, change.after))
            lines = added_line_hashes(before or None, after or None)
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


def _among(journal: Journal, authority: TokenAuthority, runs: Iterable[str]) -> list[Revocation]:
    """Those that cover any of these runs, or a finished one below them."""
    if not authority.revocations():
        return []
    tops = list(runs)
    finished = (run.id for run, _ in descend(journal, tops) if run.answer or run.id in tops)
    return list(dict.fromkeys(filter(None, (authority.revocation(lineage_of(journal, name)) for name in finished))))


def with_marks(journal: Journal, authority: TokenAuthority, run: Run) -> tuple[list[ev.WriteStaged], Trust]:
    """Its staged writes and its trust. Both are UNTRUSTED if it has taken the work of a run that is now revoked."""
    taken = [name for name in run.children if journal.started(name) and journal.status(name) is Status.DONE]
    if not _among(journal, authority, taken):
        return list(run.staged.values()), run.trust
    return [each.model_copy(update={"level": Trust.UNTRUSTED}) for each in run.staged.values()], Trust.UNTRUSTED


def check_revocations(context: RunContext) -> None:
    """Stop if the run is revoked. If work that it has read is, tell it, and lower it."""
    context.granted()
    conversation, journal = context.recorder.conversation, context.recorder.journal
    done = (name for name in conversation.children if journal.started(name) and journal.status(name) is Status.DONE)
    for revocation in _among(journal, context.services.authority, chain(conversation.drawn_on, done)):
        what = f"{revocation.kind} {revocation.name}"
        if (text := prompt(context.layout, "revoked", why=what)) not in conversation.warned:
            context.recorder.record(
                ev.ReminderAdded(why="revoked", text=text), trust=Trust.UNTRUSTED, sources=[f"the revoked {what}"]
            )
