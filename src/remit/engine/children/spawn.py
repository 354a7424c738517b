"""Run a child under a contract, and land its writes if the contract holds."""

import asyncio
from pathlib import Path

from remit.core import events as ev
from remit.core.contract import Contract, DirectCall
from remit.core.errors import ModelError, ToolError, UsageError
from remit.core.events import Failure, Status
from remit.core.model import Usage
from remit.core.patch import ConflictError
from remit.core.run import Run
from remit.engine.children.revoke import with_marks
from remit.engine.children.tree import lineage_of
from remit.engine.recorder import id_for
from remit.engine.run_context import ContractBuilder, RunContext
from remit.engine.stop import WAITING, Stop
from remit.store.fs.files import shown


class AuthorityError(UsageError):
    """A run would hand on what it does not hold."""


async def run_child(
    context: RunContext, slot: str, draw: ContractBuilder, *, why: str = "", hold: bool = False
) -> ev.ChildReturned:
    """How the contract ended. It is made once for its slot, so a resumed run can simply ask again.

    With `hold`, the child's writes stay staged until `commit`. Raises Stop while the child waits for the owner.
    """
    recorder, name = context.recorder, id_for(context.run.id, slot)
    if (known := context.run.returns.get(slot)) and known.final:
        return known

    async def entered() -> Contract:
        contract = await draw()
        context.granted()
        recorder.record(ev.ChildStarted(slot=slot, act=contract.type, run=name, agent=contract.agent, why=why))
        return contract

    # One that failed just before a crash has had its turn, unless the owner has resumed this run since.
    ended = recorder.journal.started(name) and recorder.journal.status(name) in (Status.FAILED, Status.HALTED)
    context.fan_out += 1
    try:
        await asyncio.sleep(0)  # so that those which start together know how many they are
        run = (
            Run.fold(recorder.journal.events(name))
            if ended and not (known and known.failure)
            else await context.host.run_child(context, name, entered)
        )
    except (UsageError, ToolError, ModelError) as error:
        failure = (
            Failure.AUTHORITY
            if isinstance(error, AuthorityError)
            else Failure.MODEL
            if isinstance(error, ModelError)
            else Failure.INVALID
        )
        if slot not in context.run.contracts:
            recorder.record(ev.ChildStarted(slot=slot, act=DirectCall.DELEGATE, why=why))
        recorder.record(ev.ChildReturned(slot=slot, status=Status.FAILED, failure=failure, reason=str(error)))
        return context.run.returns[slot]
    except asyncio.CancelledError:
        if recorder.journal.started(name):
            recorder.record(
                _returned(slot, Run.fold(recorder.journal.events(name))).model_copy(update={"final": False})
            )
        raise
    finally:
        context.fan_out -= 1
    if run.status is Status.RUNNING:
        raise Stop(WAITING)
    returned = _returned(slot, run)
    recorder.record(_landed(context, returned, run) if run.status is Status.DONE and not hold else returned)
    if run.status is Status.WAITING:
        raise Stop(WAITING)
    return context.run.returns[slot]


def commit_held_writes(context: RunContext, slot: str, held: str) -> ev.ChildReturned:
    """Land the writes of a child that were held."""
    if not ((known := context.run.returns.get(slot)) and known.final):
        run = Run.fold(context.recorder.journal.events(held))
        returned = _landed(context, _returned(slot, run).model_copy(update={"usage": Usage()}), run)
        context.recorder.record(
            ev.ChildStarted(slot=slot, act=DirectCall.COMMIT, run=held, agent=run.contract.agent), returned
        )
    return context.run.returns[slot]


def _returned(slot: str, run: Run) -> ev.ChildReturned:
    return ev.ChildReturned(
        slot=slot,
        run=run.id,
        status=run.status,
        failure=run.failure,
        breaker=run.breaker,
        verified=run.verified,
        level=run.trust,
        usage=run.usage,
        final=run.status is not Status.WAITING,
        text=run.answer or "",
        reason=run.reason,
        cites=run.sources[:50],
    )


def _landed(context: RunContext, returned: ev.ChildReturned, run: Run) -> ev.ChildReturned:
    context.granted()
    journal, failure = context.recorder.journal, Failure.CONFLICT
    writes, level = with_marks(journal, context.services.authority, run)
    try:
        if context.services.authority.revocations() and (
            revocation := context.services.authority.revocation(lineage_of(journal, run.id))
        ):
            failure = Failure.REVOKED
            raise ConflictError(str(revocation))
        if context.run.contract.staged:
            context.services.staged_commit.onto_stage(context.recorder, context.stage, run.id, writes)
        else:
            context.shells.catch_up(context)
            for change in context.services.staged_commit.onto_disk(context.recorder, run.id, writes):
                context.shells.note_write(Path(change.path))
    except (ConflictError, ToolError) as error:
        reason = f"Its writes did not land: {error}."
        return returned.model_copy(update={"status": Status.FAILED, "failure": failure, "reason": reason, "text": ""})
    files = tuple(shown(each.path, context.folder) for each in writes if each.before != each.after)
    return returned.model_copy(update={"files": files, "level": level})
