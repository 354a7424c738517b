"""The ledger: what every model call cost, across runs and processes. A call is entered before it is made."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from remit.store.journal.clock_changes import SLACK, SetBack
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.spare import CALL_COLUMNS

Unit = Literal["usd", "tokens", "unpriced tokens"]
_COLUMN_AND_FILTER = {"usd": ("usd", ""), "tokens": ("tokens", ""), "unpriced tokens": ("tokens", "AND usd IS NULL")}

FEW = 2000  # entries; with more, a window's sum is carried forward and not made anew for every call
LONGEST_CALL = 900  # seconds; one that is open for longer is carried forward at what it reserved
CARRIED = 3600  # seconds by which a window moves before it is summed anew
_SET_BACK = "ledger set back"  # a key in the key-value store
_COLUMNS = "time, run, agent, model, skills, usd, tokens, settled"


@dataclass(frozen=True)
class Spending:
    """What was spent in one window of time."""

    spent: float  # with what open calls have reserved
    settled: float
    holders: tuple[str, ...]  # the runs whose calls are open
    span: Callable[[], tuple[float | None, float | None]]  # looks up the times of its first and last calls


@dataclass
class _RunningSum:
    """The total of the entries from the time `since` on, up to the id `upto`. These are unlikely to change."""

    first: float  # the `since` that it began with
    since: float
    upto: int = 0
    total: float = 0.0


class Ledger:
    """Records and sums spending. An entry that is never settled keeps what it reserved, since it may be billed."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._rows = journal.rows
        self.locked = journal.locked
        self._set_back: dict[str, Any] | None = None  # as the sums know it
        self._sums: dict[tuple[Unit, str | None], list[_RunningSum]] = {}

    def follow_clock(self, now: float) -> None:
        """Correct the entries' times after the clock has jumped. Call it before a window is summed.

        Calls that are dated in the future are moved back to now, so that they leave the windows in the usual time.
        If it was the present time that was wrong, they get their dates back once the clock is put right.
        """
        marks = KeyValueStore(self._journal)
        if self._needs_redating(marks.get(_SET_BACK), now):
            with self._journal.transaction():
                self._redate(marks, now)
        current = marks.get(_SET_BACK)
        if current != self._set_back:  # another process may have moved them
            self._set_back = current
            self._sums.clear()

    def _latest_time(self) -> float:
        [(latest,)] = self._rows("SELECT max(time) FROM ledger")
        return float(latest or 0)

    def _needs_redating(self, moved: dict[str, Any] | None, now: float) -> bool:
        if moved and not moved["over"] and SetBack(moved["reached"], moved["to"]).is_over(now):
            return True
        return self._latest_time() > now + SLACK.total_seconds()

    def _redate(self, marks: KeyValueStore, now: float) -> None:
        moved = marks.get(_SET_BACK)
        if moved and not moved["over"]:
            set_back = SetBack(moved["reached"], moved["to"])
            if set_back.is_over(now):
                if set_back.is_undone(now):
                    self._restore_dates(set_back, moved["entries"], moved["last"])
                marks.set(_SET_BACK, moved | {"over": True, "entries": []})
        latest = self._latest_time()
        if latest > now + SLACK.total_seconds():
            query = "UPDATE ledger SET time = time - ? WHERE time > ? RETURNING id"
            entries = [entry for (entry,) in self._journal.change(query, latest - now, now)]
            [(last,)] = self._rows("SELECT max(id) FROM ledger")
            marks.set(_SET_BACK, {"reached": latest, "to": now, "entries": entries, "last": last, "over": False})

    def _restore_dates(self, set_back: SetBack, moved_entries: list[int], last_entry: int) -> None:
        """Move forward the entries that were made while the clock was behind, and those that were moved back."""
        query = "UPDATE ledger SET time = time + ? WHERE id > ?"
        self._journal.change(query, max(0.0, set_back.reached - self._latest_time()), last_entry)
        query = "UPDATE ledger SET time = time + ? WHERE id IN (SELECT CAST(value AS BIGINT) FROM json_each(?))"
        self._journal.change(query, set_back.reached - set_back.to, json.dumps(moved_entries))

    def use(self, unit: Unit, *, since: float = 0, **whose: str | None) -> Spending:
        """Return what was spent since a time: by all, or by one `run`, `agent` or `trigger` and the runs below it."""
        account = next((f"{kind}:{name}" for kind, name in whose.items() if name), None)
        column, unit_filter = _COLUMN_AND_FILTER[unit]
        if not account:
            account_filter = ""
        elif since:
            account_filter = "AND EXISTS (SELECT 1 FROM charges WHERE account = ?2 AND entry = id)"
        else:  # all of one run's entries, which are few
            account_filter = "AND id IN (SELECT entry FROM charges WHERE account = ?2)"
        filters = f"{column} > 0 {account_filter} {unit_filter}"
        values = (since, account) if account else (since,)
        in_window = f"time >= ?1 AND {filters}"

        def span() -> tuple[float | None, float | None]:
            """Use two subqueries, so that each is answered from an index."""
            ends = (f"(SELECT {function}(time) FROM ledger WHERE {in_window})" for function in ("min", "max"))
            [(oldest, newest)] = self._rows(f"SELECT {', '.join(ends)}", *values)
            return oldest, newest

        def sum_where(condition: str, *arguments: float) -> float:
            """Sum the entries that meet the condition. In it, `?1` is `since`, and each `{}` is an argument."""
            placeholders = [f"?{len(values) + 1 + index}" for index in range(len(arguments))]
            condition = condition.format(*placeholders)
            query = f"SELECT coalesce(sum({column}), 0) FROM ledger WHERE {condition} AND {filters}"
            [(total,)] = self._rows(query, *values, *arguments)
            return float(total)

        if since and list(self._rows("SELECT 1 FROM ledger WHERE id > ? LIMIT 1", FEW)):
            spent = self._update_running_sum(self._sums.setdefault((unit, account), []), since, sum_where)
        else:
            spent = sum_where("time >= ?1")
        query = f"SELECT run, {column} FROM ledger INDEXED BY open_calls WHERE NOT settled AND {in_window}"
        open_calls = list(self._rows(query, *values))
        reserved = sum(amount for _, amount in open_calls)
        return Spending(spent, max(0.0, spent - reserved), tuple(run for run, _ in open_calls), span)

    def _update_running_sum(self, sums: list[_RunningSum], since: float, sum_where: Callable[..., float]) -> float:
        """Add what has come in, take off what has left the window, and return the total. Ids are given in order."""
        running = next((known for known in sums if known.since <= since < known.first + CARRIED), None)
        [(last_closed,)] = self._rows(
            f"""SELECT coalesce((SELECT min(id + 0) - 1 FROM ledger INDEXED BY open_calls WHERE NOT settled
                AND +time > (SELECT max(time) FROM ledger) - {LONGEST_CALL}), (SELECT max(id) FROM ledger))"""
        )
        if not running:
            running = _RunningSum(since, since, last_closed, sum_where("time >= ?1 AND id + 0 <= {}", last_closed))
            sums[:] = [*sums[-3:], running]
        last_closed = max(last_closed, running.upto)
        running.total -= sum_where("time < ?1 AND time >= {} AND id + 0 <= {}", running.since, running.upto)
        running.total += sum_where("time + 0 >= ?1 AND id > {} AND id <= {}", running.upto, last_closed)
        running.since = since
        running.upto = last_closed
        return max(0.0, running.total) + sum_where("time + 0 >= ?1 AND id > {}", last_closed)

    def total_of(self, trigger: str) -> tuple[float, int]:
        """Return the dollars and tokens of all of a trigger's calls that have ended."""
        query = "SELECT sum(usd), sum(tokens) FROM charges JOIN ledger ON id = entry WHERE account = ? AND settled > 0"
        [(usd, tokens)] = self._rows(query, f"trigger:{trigger}")
        return usd or 0.0, tokens or 0

    def last_call(self, run: str, model: str) -> tuple[float, int]:
        """Return the dollars and tokens of the last call to this model by the run, or by one below it."""
        query = """SELECT coalesce(usd, 0), tokens FROM charges JOIN ledger ON id = entry
                   WHERE account = ? AND model = ? AND settled = 1 AND tokens > 0 ORDER BY entry DESC LIMIT 1"""
        return next(iter(list(self._rows(query, f"run:{run}", model))), (0.0, 0))

    def reserve(
        self,
        time: float,
        lineage: Sequence[tuple[str, str]],
        model: str,
        skills: Sequence[str],
        usd: float | None,
        tokens: int,
        trigger: str | None = None,
    ) -> int:
        """Enter a call that is about to be made, and return the entry's id. Call it under `locked`.

        `lineage` is the run and its agent, then those of each ancestor. All of them are charged.
        """
        values = (time, *lineage[0], model, json.dumps(list(skills)), usd, tokens)
        [(entry,)] = self._rows(
            f"INSERT INTO ledger ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, 0) RETURNING id", *values
        )
        accounts = {name for run, agent in lineage for name in (f"run:{run}", f"agent:{agent}")}
        if trigger:
            accounts.add(f"trigger:{trigger}")
        list(self._rows("INSERT INTO charges SELECT value, ? FROM json_each(?)", entry, json.dumps(list(accounts))))
        self._journal.spare.add_call((entry, *values, 0), sorted(accounts))
        return int(entry)

    def settle(self, entry: int, model: str, usd: float | None, tokens: int) -> None:
        """Replace an entry's reservation with what the call really cost."""
        query = f"UPDATE ledger SET (model, usd, tokens, settled) = (?, ?, ?, 1) WHERE id = ? RETURNING {CALL_COLUMNS}"
        with self.locked():
            for row in list(self._rows(query, model, usd, tokens, entry)):
                self._journal.spare.add_call(row)

    def abandon(self, run: str) -> None:
        """Close the open entries of a run whose process has died. Call it under `locked`."""
        list(self._rows("UPDATE ledger SET settled = 2 WHERE run = ? AND NOT settled", run))

    def entries(self, since: float) -> list[dict[str, Any]]:
        """Return each call since that time, oldest first."""
        keys = ("time", "agent", "model", "skills", "usd", "tokens")
        rows = self._rows(f"SELECT {', '.join(keys)} FROM ledger WHERE time >= ? AND tokens > 0 ORDER BY id", since)
        return [dict(zip(keys, row, strict=True)) | {"skills": json.loads(row[3])} for row in rows]

    def sums(self, since: float) -> list[tuple[float, str, str, list[str], int, int, float, int]]:
        """Return totals by time, agent, model and skills: calls, tokens, dollars and unpriced tokens.

        Each row covers a quarter of an hour, which lies within one day in every time zone.
        """
        query = """SELECT min(time), agent, model, skills, count(*), sum(tokens), coalesce(sum(usd), 0),
                       sum(CASE WHEN usd IS NULL THEN tokens ELSE 0 END)
                   FROM ledger WHERE time >= ? AND tokens > 0 GROUP BY floor(time / 900), agent, model, skills"""
        return [
            (time, agent, model, json.loads(skills), calls, int(tokens), float(usd), int(unpriced))
            for time, agent, model, skills, calls, tokens, usd, unpriced in self._rows(query, since)
        ]
