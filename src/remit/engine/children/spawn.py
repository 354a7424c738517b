"""Run a child under a contract, and apply its writes if the contract holds."""

import asyncio
from pathlib import Path

from remit.core import events as ev
from remit.core.contract import Contract, DirectCall
from remit.core.errors import ModelError, ToolError, UsageError
from remit.core.events import Failure, Status
from remit.core.model import Usage
from remit.core.patch import ConflictError
from remit.core.run import Run
from remit.engine.children.revoke import writes_and_trust
from remit.engine.children.tree import lineage_of
from remit.engine.recorder import id_for
from remit.engine.run_context import ContractBuilder, RunContext
from remit.engine.stop import WAITING, Stop
from remit.store.fs.files import display_path


class AuthorityError(UsageError):
    """A run would hand on what it does not hold."""


async def run_child(
    context: RunContext, slot: str, build_contract: ContractBuilder, *, why: str = "", hold: bool = False
) -> ev.ChildReturned:
    """Run a child, and return how it ended. Raises Stop while the child waits.

    A `slot` has only one child, so a resumed run can simply ask again. With `hold`, the child's writes stay staged
    until `commit_held_writes`.
    """
    recorder, journal = context.recorder, context.recorder.journal
    child_id = id_for(context.run.id, slot)
    earlier = context.run.returns.get(slot)
    if earlier and earlier.final:
        return earlier

    async def build_and_record() -> Contract:
        contract = await build_contract()
        context.current_grant()
        recorder.record(ev.ChildStarted(slot=slot, act=contract.type, run=child_id, agent=contract.agent, why=why))
        return contract

    # A child that failed just before a crash has had its turn, unless the owner has resumed this run since.
    has_failed = journal.started(child_id) and journal.status(child_id) in (Status.FAILED, Status.HALTED)
    is_failure_recorded = earlier and earlier.failure
    context.fan_out += 1
    try:
        await asyncio.sleep(0)  # so that those which start together know how many they are
        if has_failed and not is_failure_recorded:
            child = Run.fold(journal.events(child_id))
        else:
            child = await context.host.run_child(context, child_id, build_and_record)
    except (UsageError, ToolError, ModelError) as error:
        if slot not in context.run.contracts:
            recorder.record(ev.ChildStarted(slot=slot, act=DirectCall.DELEGATE, why=why))
        recorder.record(ev.ChildReturned(slot=slot, status=Status.FAILED, failure=_classify(error), reason=str(error)))
        return context.run.returns[slot]
    except asyncio.CancelledError:
        if journal.started(child_id):
            returned = _build_return(slot, Run.fold(journal.events(child_id)))
            recorder.record(returned.model_copy(update={"final": False}))
        raise
    finally:
        context.fan_out -= 1

    if child.status is Status.RUNNING:  # the host has handed it to another worker
        raise Stop(WAITING)
    returned = _build_return(slot, child)
    if child.status is Status.DONE and not hold:
        returned = _apply_writes(context, returned, child)
    recorder.record(returned)
    if child.status is Status.WAITING:
        raise Stop(WAITING)
    return context.run.returns[slot]


def commit_held_writes(context: RunContext, slot: str, child_id: str) -> ev.ChildReturned:
    """Apply the writes of a child that was run with `hold`, once for the slot."""
    earlier = context.run.returns.get(slot)
    if earlier and earlier.final:
        return earlier
    child = Run.fold(context.recorder.journal.events(child_id))
    returned = _build_return(slot, child).model_copy(update={"usage": Usage()})  # its usage has been counted
    returned = _apply_writes(context, returned, child)
    started = ev.ChildStarted(slot=slot, act=DirectCall.COMMIT, run=child_id, agent=child.contract.agent)
    context.recorder.record(started, returned)
    return context.run.returns[slot]


def _classify(error: Exception) -> Failure:
    if isinstance(error, AuthorityError):
        return Failure.AUTHORITY
    if isinstance(error, ModelError):
        return Failure.MODEL
    return Failure.INVALID


def _build_return(slot: str, child: Run) -> ev.ChildReturned:
    return ev.ChildReturned(
        slot=slot,
        run=child.id,
        status=child.status,
        failure=child.failure,
        breaker=child.breaker,
        verified=child.verified,
        level=child.trust,
        usage=child.usage,
        final=child.status is not Status.WAITING,
        text=child.answer or "",
        reason=child.reason,
        cites=child.sources[:50],
    )


def _apply_writes(context: RunContext, returned: ev.ChildReturned, child: Run) -> ev.ChildReturned:
    """Apply a finished child's writes to this run's stage or to the disk. Return the event with the outcome."""
    context.current_grant()
    journal, authority = context.recorder.journal, context.services.authority
    writes, trust = writes_and_trust(journal, authority, child)
    revocation = authority.revocation(lineage_of(journal, child.id)) if authority.revocations() else None
    if revocation:
        return _as_not_applied(returned, Failure.REVOKED, str(revocation))
    staged_commit = context.services.staged_commit
    try:
        if context.run.contract.staged:
            staged_commit.onto_stage(context.recorder, context.stage, child.id, writes)
        else:
            context.shells.catch_up(context)
            for change in staged_commit.onto_disk(context.recorder, child.id, writes):
                context.shells.note_write(Path(change.path))
    except (ConflictError, ToolError) as error:
        return _as_not_applied(returned, Failure.CONFLICT, str(error))
    files = tuple(display_path(write.path, context.folder) for write in writes if write.before != write.after)
    return returned.model_copy(update={"files": files, "level": trust})


def _as_not_applied(returned: ev.ChildReturned, failure: Failure, why: str) -> ev.ChildReturned:
    reason = f"Its writes did not land: {why}."
    return returned.model_copy(update={"status": Status.FAILED, "failure": failure, "reason": reason, "text": ""})
