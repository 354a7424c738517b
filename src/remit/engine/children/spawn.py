"""Run a child under a contract, and land its writes if the contract holds."""

import asyncio
from pathlib import Path

from remit.core import events as ev
from remit.core.contract import Act, Contract
from remit.core.errors import ModelError, ToolError, UsageError
from remit.core.events import Failure, Status
from remit.core.model import Usage
from remit.core.patch import ConflictError
from remit.core.run import Run
from remit.engine.children.revoke import with_marks
from remit.engine.children.tree import lineage_of
from remit.engine.recorder import id_for
from remit.engine.run_context import Draw, Drive
from remit.engine.stop import WAITING, Stop
from remit.store.fs.files import shown


class AuthorityError(UsageError):
    """A run would hand on what it does not hold."""


async def child(drive: Drive, slot: str, draw: Draw, *, why: str = "", hold: bool = False) -> ev.Returned:
    """How the contract ended. It is made once for its slot, so a resumed run can simply ask again.

    With `hold`, the child's writes stay staged until `commit`. Raises Stop while the child waits for the owner.
    """
    recorder, name = drive.recorder, id_for(drive.run.id, slot)
    if (known := drive.run.returns.get(slot)) and known.final:
        return known

    async def entered() -> Contract:
        contract = await draw()
        drive.granted()
        recorder.record(ev.Contracted(slot=slot, act=contract.type, run=name, agent=contract.agent, why=why))
        return contract

    # One that failed just before a crash has had its turn, unless the owner has resumed this run since.
    ended = recorder.journal.started(name) and recorder.journal.status(name) in (Status.FAILED, Status.HALTED)
    drive.fan_out += 1
    try:
        await asyncio.sleep(0)  # so that those which start together know how many they are
        run = (
            Run.fold(recorder.journal.events(name))
            if ended and not (known and known.failure)
            else await drive.spawn(drive, name, entered)
        )
    except (UsageError, ToolError, ModelError) as error:
        failure = (
            Failure.AUTHORITY
            if isinstance(error, AuthorityError)
            else Failure.MODEL
            if isinstance(error, ModelError)
            else Failure.INVALID
        )
        if slot not in drive.run.contracts:
            recorder.record(ev.Contracted(slot=slot, act=Act.DELEGATE, why=why))
        recorder.record(ev.Returned(slot=slot, status=Status.FAILED, failure=failure, reason=str(error)))
        return drive.run.returns[slot]
    except asyncio.CancelledError:
        if recorder.journal.started(name):
            recorder.record(
                _returned(slot, Run.fold(recorder.journal.events(name))).model_copy(update={"final": False})
            )
        raise
    finally:
        drive.fan_out -= 1
    if run.status is Status.RUNNING:
        drive.parked = True
        raise Stop(WAITING)
    returned = _returned(slot, run)
    recorder.record(_landed(drive, returned, run) if run.status is Status.DONE and not hold else returned)
    if run.status is Status.WAITING:
        raise Stop(WAITING)
    return drive.run.returns[slot]


def commit(drive: Drive, slot: str, held: str) -> ev.Returned:
    """Land the writes of a child that were held."""
    if not ((known := drive.run.returns.get(slot)) and known.final):
        run = Run.fold(drive.recorder.journal.events(held))
        returned = _landed(drive, _returned(slot, run).model_copy(update={"usage": Usage()}), run)
        drive.recorder.record(ev.Contracted(slot=slot, act=Act.COMMIT, run=held, agent=run.contract.agent), returned)
    return drive.run.returns[slot]


def _returned(slot: str, run: Run) -> ev.Returned:
    return ev.Returned(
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


def _landed(drive: Drive, returned: ev.Returned, run: Run) -> ev.Returned:
    drive.granted()
    journal, failure = drive.recorder.journal, Failure.CONFLICT
    writes, level = with_marks(journal, drive.authority, run)
    try:
        if drive.authority.revocations() and (revocation := drive.authority.revocation(lineage_of(journal, run.id))):
            failure = Failure.REVOKED
            raise ConflictError(str(revocation))
        if drive.run.contract.staged:
            drive.landing.onto_stage(drive.recorder, drive.stage, run.id, writes)
        else:
            drive.shells.catch_up(drive)
            for change in drive.landing.onto_disk(drive.recorder, run.id, writes):
                drive.shells.note_write(Path(change.path))
    except (ConflictError, ToolError) as error:
        reason = f"Its writes did not land: {error}."
        return returned.model_copy(update={"status": Status.FAILED, "failure": failure, "reason": reason, "text": ""})
    files = tuple(shown(each.path, drive.folder) for each in writes if each.before != each.after)
    return returned.model_copy(update={"files": files, "level": level})
