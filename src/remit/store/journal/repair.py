"""Make a damaged journal usable again, so that no label lapses and no spending is forgotten."""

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
from remit.store.fs.layout import AWAY, STATE, Layout
from remit.store.fs.locks import ProcessLock
from remit.store.journal import backends, damage, salvage, signing, verify
from remit.store.journal.backends import Backend, Sqlite
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import OWNER, Journal, holds
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import Leases
from remit.store.journal.rechain import Chain, rechain
from remit.store.journal.relocation import moved
from remit.store.journal.signing import JournalSigner
from remit.store.journal.spare import CALL_COLUMNS, Facts, SpareEvent
from remit.store.journal.sqlite import discard
from remit.store.journal.verify import Audit

_CUT_OFF = "The journal was damaged, and may have lost what this run did last."


def repair(layout: Layout, root: Path | None = None) -> Audit:
    """Keep all that can be read, and take the rest from the spare copy. One that is killed can be run again.

    `root` is where the journal takes the workspace to be, if that is not where it is now.
    """
    state = layout.state
    with ProcessLock(state / "repair.lock").held():
        found = verify.verify(state)
        if not found.problem:
            return found
        _require_rest(state)
        kept = None if (state / AWAY).exists() else salvage.keep_damaged_file(state)
        if not _pages_are_sound(state):
            salvage.rebuild(state, kept)
        if not signing.has_key(state):
            (state / signing.KEY).unlink(missing_ok=True)
        with closing(Journal(state, backends.opened(state), checked=False)) as journal:
            lost, repairs = _mend(layout, root or layout.root, journal, found.problem)
        for name in ("index.db", "register.db"):  # they know events by their numbers
            discard(layout.local / name)
        if kept and lost:
            repairs.append(f"The damaged file is kept as {STATE}/{kept.name}. Delete it once you do not need it.")
        elif kept:
            discard(kept)
        after = verify.verify(state)
    return Audit(after.events, after.problem, tuple(repairs), lost)


def _require_rest(state: Path) -> None:
    leases = Leases(state / "running")
    if leases.driven(LEASE):
        raise UsageError("The service has the journal open. Stop it, and try again.")
    for path in (state / "running").glob("*"):
        if leases.driven(path.name):
            raise UsageError(f"Run {path.name} has the journal open. Stop it, and try again.")


def _pages_are_sound(state: Path) -> bool:
    try:
        with closing(backends.opened(state)) as backend:
            if isinstance(backend, Sqlite):
                backend.check_pages(thoroughly=True)
                for table in ("events", "payloads", "ledger", "charges", "marks", "firings", "messages"):
                    for _ in backend.rows(f"SELECT * FROM {table}"):  # which fails on text that is not UTF-8
                        pass
    except DamagedError:
        return False
    return True


def _mend(layout: Layout, root: Path, journal: Journal, problem: str) -> tuple[bool, list[str]]:
    """Return whether anything is lost, and what to tell the owner."""
    backend, facts = journal.backend, journal.spare.read()
    with journal.transaction():
        is_cut_off = _is_cut_off(backend, journal.seal, facts)
        chain = rechain(backend, journal.seal)
        last_time = next((event.time for _, event in journal.after(chain.length - 1, 1)), None)
        has_lost_events = is_cut_off or chain.dropped > 0
        repairs = [_describe(chain, last_time, has_lost_events=has_lost_events)]
        if chain.is_unchecked:
            repairs.append("Its key was lost, so its events are signed anew, unchecked. Webhooks have new secrets.")
        repairs += _restore_events(journal, facts)
        repairs += _restore_spending(backend, facts)
        for name, value in facts.marks.items():
            KeyValueStore(journal).set(name, value)
        if payloads := sorted({name for _, name in verify.missing_payloads(backend)}):
            _add(journal, OWNER, ev.Erased(payloads=tuple(payloads)))
            repairs.append(f"Lost: {counted(len(payloads), 'text')} of requests or results, now shown as {ev.ERASED}.")
        if has_lost_events:
            repairs += _stop_unfinished_runs(journal)
        if has_lost_events and not facts.is_whole:
            repairs += _distrust_files(layout, root, journal, None if chain.dropped else last_time)
        _drop_rows_of_lost_runs(journal)
        _add(journal, OWNER, ev.JournalRepaired(problem=problem, kept=chain.length))
    with journal.locked():
        journal.spare.rewrite(backend)
        journal.seal.reset(*journal.last())
    backend.scrub()
    damage.clear(layout.state)
    return has_lost_events or bool(payloads), repairs


def _is_cut_off(backend: Backend, journals_seal: JournalSigner, facts: Facts) -> bool:
    """Whether events are missing from the end. With no head left, the spare copy may still show it."""
    heads = [head for head in (journals_seal.head(), journals_seal.spare_head()) if head]
    if heads:
        return not all(holds(backend, head) for head in heads)
    if claimed := journals_seal.claimed_heads():
        return not any(holds(backend, head) for head in claimed)
    if not _holds_any_event(backend):
        return True
    return bool(facts.events) and not _holds_event(backend, facts.events[-1])


def _holds_any_event(backend: Backend) -> bool:
    return bool(list(backend.rows("SELECT 1 FROM events LIMIT 1")))


def _holds_event(backend: Backend, event: SpareEvent) -> bool:
    query = "SELECT time, type FROM events WHERE run = ? AND sequence = ?"
    return list(backend.rows(query, event.run, event.sequence)) == [(event.time, event.type)]


def _describe(chain: Chain, last_time: datetime | None, *, has_lost_events: bool) -> str:
    if not has_lost_events:
        return f"All {chain.length:,} of its events are kept."
    if not last_time:
        return "Lost: the record of all earlier runs. They cannot be shown, resumed or undone."
    kept = f"Kept: {counted(chain.length, 'event')}, the last from {last_time.astimezone():%Y-%m-%d %H:%M}."
    return f"{kept} The rest is lost, so some runs cannot be shown or undone, and a waiting call may have been made."


def _add(journal: Journal, run: str, payload: ev.Payload, trust: Trust = Trust.VERIFIED, time: str = "") -> None:
    moment = datetime.fromisoformat(time) if time else datetime.now(UTC)
    journal.append([Event(run, journal.length(run), moment, payload, trust)])


def _restore_events(journal: Journal, facts: Facts) -> Iterator[str]:
    """Record again all from the first that is lost. A later one may void an earlier, so their order matters."""
    held = [_holds_event(journal.backend, event) for event in facts.events]
    if all(held):
        return
    first, labelled = held.index(False), set[str]()
    moves: list[tuple[str, str]] = []
    restored: list[tuple[SpareEvent, ev.Payload]] = []
    for event in reversed(facts.events[first:]):
        with suppress(KeyError, ValueError):
            payload = ev.PAYLOADS[event.type].model_validate_json(event.body)
            if isinstance(payload, ev.WorkspaceMoved):
                moves.insert(0, (payload.old, payload.new))
            else:
                restored.append((event, _as_the_owners_note(payload, event.run, moves)))
    for event, payload in reversed(restored):
        _add(journal, OWNER, payload, Trust(event.trust), event.time)
        if isinstance(payload, ev.Labelled) and event.trust < Trust.MEDIUM:
            labelled.add(payload.path)
    if labelled:
        yield (
            f"The labels of {counted(len(labelled), 'file')} are back from the spare copy, and now cover each file "
            "whole. `remit trust` lists them."
        )


def _as_the_owners_note(payload: ev.Payload, run: str, moves: list[tuple[str, str]]) -> ev.Payload:
    if isinstance(payload, ev.Labelled):
        writer = payload.by or (None if run == OWNER else run)
        source = "the journal has lost what it had read"
        return payload.model_copy(update={"path": moved(payload.path, moves), "by": writer, "source": source})
    if isinstance(payload, ev.ContentConfirmed):
        return payload.model_copy(update={"path": moved(payload.path, moves)})
    return payload


def _restore_spending(backend: Backend, facts: Facts) -> Iterator[str]:
    count = 0
    for number, (row, accounts) in facts.calls.items():
        there = list(backend.rows("SELECT usd, tokens FROM ledger WHERE id = ?", number))
        if not there or (row[-1] and there != [tuple(row[-3:-1])]):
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
    """The service would carry on with them, and so repeat what they did in the part that is lost."""
    unfinished = sorted(set(journal.unstopped(0)))
    for run in unfinished:
        stopped = ev.Stopped(status=Status.FAILED, failure=Failure.CRASH, reason=_CUT_OFF)
        _add(journal, run, stopped, journal.events(run)[-1].trust)
    if unfinished:
        yield f"Stopped, since their last steps may be lost: {counted(len(unfinished), 'run')}."


def _drop_rows_of_lost_runs(journal: Journal) -> None:
    """A firing would start its run again under the same id. A mark that cannot be parsed would fail every reading."""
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
    """With no spare copy, any file that changed in the lost time may be one that a tainted run wrote."""
    count = 0
    for path in _files_that_runs_write(layout):
        if not since or path.lstat().st_mtime >= since.timestamp() - 2:  # some file systems round by two seconds
            name = str(root / path.relative_to(layout.root))
            source = "the journal has lost who wrote it"
            _add(journal, OWNER, ev.Labelled(path=name, source=source), Trust.UNTRUSTED)
            count += 1
    yield (
        f"The spare copy was damaged too, so {counted(count, 'file')} of the workspace that a run may have written "
        "now count as UNTRUSTED: `remit trust confirm FOLDER` clears them. Files elsewhere have lost their labels, "
        "and the budget no longer counts the lost runs' spending."
    )


def _files_that_runs_write(layout: Layout) -> Iterator[Path]:
    """Steering files are left out, since a tainted run changes one only with the owner's consent."""
    for place, folders, names in os.walk(layout.root):
        folders[:] = [name for name in folders if name not in (STATE, ".git")]
        for path in (Path(place, name) for name in names):
            is_unverified = path.is_relative_to(layout.memory) and "unverified" in path.relative_to(layout.memory).parts
            is_working = layout.zone(path, layout.root) is Zone.WORKING and layout.trust(path) >= Trust.MEDIUM
            if is_unverified or is_working:
                yield path
