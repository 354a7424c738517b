"""Make a damaged journal usable again, without losing any trust label or any record of spending."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.errors import UsageError
from remit.core.events import Event, Failure, Status
from remit.core.formatting import counted
from remit.core.service_address import LEASE
from remit.core.trust import Trust
from remit.store.fs.layout import ON_POSTGRES_MARKER, STATE, Layout
from remit.store.fs.locks import ProcessLock
from remit.store.journal import backends, damage, salvage, signing, verify
from remit.store.journal.backends import Backend, Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import OWNER, Journal, holds
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import Leases
from remit.store.journal.rechain import Chain, rechain
from remit.store.journal.relocation import path_after_moves
from remit.store.journal.signing import JournalSigner
from remit.store.journal.spare import CALL_COLUMNS, SpareContents, SpareEvent
from remit.store.journal.sqlite import discard
from remit.store.journal.verify import Audit

_CUT_OFF = "The journal was damaged, and may have lost what this run did last."


def repair(layout: Layout, root: Path | None = None) -> Audit:
    """Keep all that can be read, and take the rest from the spare copy. A killed repair can be run again.

    `root` is where the journal takes the workspace to be, if that is not where it is now.
    """
    state = layout.state
    with ProcessLock(state / "repair.lock").held():
        audit = verify.verify(state)
        if not audit.problem:
            return audit
        _require_not_in_use(state)
        damaged_copy = None if (state / ON_POSTGRES_MARKER).exists() else salvage.keep_damaged_file(state)
        if not _pages_are_sound(state):
            salvage.rebuild(state, damaged_copy)
        if not signing.has_key(state):
            (state / signing.KEY).unlink(missing_ok=True)
        with closing(Journal(state, backends.open_backend(state), checked=False)) as journal:
            lost, repairs = _repair_journal(layout, root or layout.root, journal, audit.problem)
        for name in ("index.db", "register.db"):  # they know events by their numbers
            discard(layout.local / name)
        if damaged_copy and lost:
            repairs.append(
                f"The damaged file is kept as {STATE}/{damaged_copy.name}. Delete it once you do not need it."
            )
        elif damaged_copy:
            discard(damaged_copy)
        after = verify.verify(state)
    return Audit(after.events, after.problem, tuple(repairs), lost)


def _require_not_in_use(state: Path) -> None:
    leases = Leases(state / "running")
    if leases.driven(LEASE):
        raise UsageError("The service has the journal open. Stop it, and try again.")
    for path in (state / "running").glob("*"):
        if leases.driven(path.name):
            raise UsageError(f"Run {path.name} has the journal open. Stop it, and try again.")


def _pages_are_sound(state: Path) -> bool:
    try:
        with closing(backends.open_backend(state)) as backend:
            if isinstance(backend, Sqlite):
                backend.check_pages(thoroughly=True)
                for table in ("events", "payloads", "ledger", "charges", "marks", "firings", "messages"):
                    for _ in backend.rows(f"SELECT * FROM {table}"):  # which fails on text that is not UTF-8
                        pass
    except DamagedError:
        return False
    return True


def _repair_journal(layout: Layout, root: Path, journal: Journal, problem: str) -> tuple[bool, list[str]]:
    """Repair the events and tables. Return whether anything is lost, and what to tell the owner."""
    backend = journal.backend
    spare = journal.spare.read()
    with journal.transaction():
        is_cut_off = _is_truncated(backend, journal.seal, spare)
        chain = rechain(backend, journal.seal)
        last_time = next((event.time for _, event in journal.after(chain.length - 1, 1)), None)
        has_lost_events = is_cut_off or chain.dropped > 0
        repairs = [_describe_loss(chain, last_time, has_lost_events=has_lost_events)]
        if chain.is_unchecked:
            repairs.append("Its key was lost, so its events are signed anew, unchecked. Webhooks have new secrets.")
        repairs += _restore_events(journal, spare)
        repairs += _restore_spending(backend, spare)
        for name, value in spare.marks.items():
            KeyValueStore(journal).set(name, value)
        payloads = sorted({name for _, name in verify.missing_payloads(backend)})
        if payloads:
            _record(journal, OWNER, ev.Erased(payloads=tuple(payloads)))
            repairs.append(f"Lost: {counted(len(payloads), 'text')} of requests or results, now shown as {ev.ERASED}.")
        if has_lost_events:
            repairs += _stop_unfinished_runs(journal)
        if has_lost_events and not spare.is_whole:
            repairs += _distrust_files(layout, root, journal, None if chain.dropped else last_time)
        _drop_rows_of_lost_runs(journal)
        _record(journal, OWNER, ev.JournalRepaired(problem=problem, kept=chain.length))
    with journal.locked():
        journal.spare.rewrite(backend)
        journal.seal.reset(*journal.last())
    backend.scrub()
    damage.clear(layout.state)
    return has_lost_events or bool(payloads), repairs


def _is_truncated(backend: Backend, signer: JournalSigner, spare: SpareContents) -> bool:
    """Whether events are missing from the end. With no head left, the spare copy may still show it."""
    heads = [head for head in (signer.head(), signer.spare_head()) if head]
    if heads:
        return not all(holds(backend, head) for head in heads)
    claimed = signer.claimed_heads()
    if claimed:
        return not any(holds(backend, head) for head in claimed)
    if not _holds_any_event(backend):
        return True
    return bool(spare.events) and not _holds_event(backend, spare.events[-1])


def _holds_any_event(backend: Backend) -> bool:
    return bool(list(backend.rows("SELECT 1 FROM events LIMIT 1")))


def _holds_event(backend: Backend, event: SpareEvent) -> bool:
    query = "SELECT time, type FROM events WHERE run = ? AND sequence = ?"
    return list(backend.rows(query, event.run, event.sequence)) == [(event.time, event.type)]


def _describe_loss(chain: Chain, last_time: datetime | None, *, has_lost_events: bool) -> str:
    if not has_lost_events:
        return f"All {chain.length:,} of its events are kept."
    if not last_time:
        return "Lost: the record of all earlier runs. They cannot be shown, resumed or undone."
    kept = f"Kept: {counted(chain.length, 'event')}, the last from {last_time.astimezone():%Y-%m-%d %H:%M}."
    return f"{kept} The rest is lost, so some runs cannot be shown or undone, and a waiting call may have been made."


def _record(journal: Journal, run: str, payload: ev.Payload, trust: Trust = Trust.VERIFIED, time: str = "") -> None:
    moment = datetime.fromisoformat(time) if time else datetime.now(UTC)
    journal.append([Event(run, journal.length(run), moment, payload, trust)])


def _restore_events(journal: Journal, spare: SpareContents) -> Iterator[str]:
    """Record the spare copy's events again, from the first that is lost. A later one may cancel an earlier one."""
    held = [_holds_event(journal.backend, event) for event in spare.events]
    if all(held):
        return
    first = held.index(False)
    labelled: set[str] = set()
    moves: list[tuple[str, str]] = []
    restored: list[tuple[SpareEvent, ev.Payload]] = []
    for event in reversed(spare.events[first:]):
        with suppress(KeyError, ValueError):
            payload = ev.PAYLOADS[event.type].model_validate_json(event.body)
            if isinstance(payload, ev.WorkspaceMoved):
                moves.insert(0, (payload.old, payload.new))
            else:
                restored.append((event, _as_owner_event(payload, event.run, moves)))
    for event, payload in reversed(restored):
        _record(journal, OWNER, payload, Trust(event.trust), event.time)
        if isinstance(payload, ev.Labelled) and event.trust < Trust.MEDIUM:
            labelled.add(payload.path)
    if labelled:
        yield (
            f"The labels of {counted(len(labelled), 'file')} are back from the spare copy, and now cover each file "
            "whole. `remit trust` lists them."
        )


def _as_owner_event(payload: ev.Payload, run: str, moves: list[tuple[str, str]]) -> ev.Payload:
    """Adapt an event so that it can be recorded outside its run, with its path as it is now."""
    if isinstance(payload, ev.Labelled):
        writer = payload.by or (None if run == OWNER else run)
        source = "the journal has lost what it had read"
        return payload.model_copy(
            update={"path": path_after_moves(payload.path, moves), "by": writer, "source": source}
        )
    if isinstance(payload, ev.ContentConfirmed):
        return payload.model_copy(update={"path": path_after_moves(payload.path, moves)})
    return payload


def _restore_spending(backend: Backend, spare: SpareContents) -> Iterator[str]:
    """Put back the ledger's entries that are missing, or that lack their settled cost."""
    count = 0
    for number, (row, accounts) in spare.calls.items():
        existing = list(backend.rows("SELECT usd, tokens FROM ledger WHERE id = ?", number))
        usd, tokens, is_settled = row[-3:]
        if not existing or (is_settled and existing != [(usd, tokens)]):
            list(backend.rows("DELETE FROM ledger WHERE id = ?", number))
            list(backend.rows(f"INSERT INTO ledger ({CALL_COLUMNS}) VALUES ({', '.join('?' * len(row))})", *row))
            count += 1
        for account in accounts:
            list(backend.rows("INSERT INTO charges VALUES (?, ?) ON CONFLICT DO NOTHING", account, number))
    if count and not isinstance(backend, Sqlite):
        list(backend.rows("SELECT setval(pg_get_serial_sequence('ledger', 'id'), max(id)) FROM ledger"))
    if count:
        yield f"The spending of {counted(count, 'model call')} is back from the spare copy."


def _stop_unfinished_runs(journal: Journal) -> Iterator[str]:
    """Mark unfinished runs as failed. The service would resume them, and so repeat the steps that are lost."""
    unfinished = sorted(set(journal.unfinished_runs(0)))
    for run in unfinished:
        stopped = ev.Stopped(status=Status.FAILED, failure=Failure.CRASH, reason=_CUT_OFF)
        _record(journal, run, stopped, journal.events(run)[-1].trust)
    if unfinished:
        yield f"Stopped, since their last steps may be lost: {counted(len(unfinished), 'run')}."


def _drop_rows_of_lost_runs(journal: Journal) -> None:
    """Fail the firings of lost runs, which would start them again, and drop values that cannot be parsed."""
    journal.change(
        """UPDATE firings SET outcome = 'failed', detail = ?, run = NULL, given = '{}'
           WHERE run IS NOT NULL AND outcome IN ('running', 'waiting')
           AND NOT EXISTS (SELECT 1 FROM events WHERE events.run = firings.run)""",
        _CUT_OFF,
    )
    for name, value in list(journal.rows("SELECT name, value FROM marks")):
        try:
            json.loads(value)
        except ValueError:
            journal.change("DELETE FROM marks WHERE name = ?", name)


def _distrust_files(layout: Layout, root: Path, journal: Journal, since: datetime | None) -> Iterator[str]:
    """Label as untrusted every file that changed in the lost time, since a tainted run may have written it."""
    count = 0
    for path in _files_runs_can_write(layout):
        if not since or path.lstat().st_mtime >= since.timestamp() - 2:  # some file systems round by two seconds
            name = str(root / path.relative_to(layout.root))
            source = "the journal has lost who wrote it"
            _record(journal, OWNER, ev.Labelled(path=name, source=source), Trust.UNTRUSTED)
            count += 1
    yield (
        f"The spare copy was damaged too, so {counted(count, 'file')} of the workspace that a run may have written "
        "now count as UNTRUSTED: `remit trust confirm FOLDER` clears them. Files elsewhere have lost their labels, "
        "and the budget no longer counts the lost runs' spending."
    )


def _files_runs_can_write(layout: Layout) -> Iterator[Path]:
    """Yield the files that a tainted run can write. It changes steering files only with the owner's consent."""
    for parent, folders, names in os.walk(layout.root):
        folders[:] = [name for name in folders if name not in (STATE, ".git")]
        for path in (Path(parent, name) for name in names):
            is_unverified = path.is_relative_to(layout.memory) and "unverified" in path.relative_to(layout.memory).parts
            is_working = layout.zone(path, layout.root) is Zone.WORKING and layout.trust(path) >= Trust.MEDIUM
            if is_unverified or is_working:
                yield path
