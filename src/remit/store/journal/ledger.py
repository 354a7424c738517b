"""What every model call cost, across runs and processes. A call is entered before it is made."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from remit.store.journal.clock_changes import SLACK, SetBack
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.spare import CALL_COLUMNS

Unit = Literal["usd", "tokens", "unpriced tokens"]
_AMOUNT = {"usd": ("usd", ""), "tokens": ("tokens", ""), "unpriced tokens": ("tokens", "AND usd IS NULL")}

FEW = 2000  # entries; with more, a window's sum is carried forward and not made anew for every call
LONGEST_CALL = 900  # seconds; one that is open for longer is carried forward at what it reserved
CARRIED = 3600  # seconds by which a window moves before it is summed anew
_SET_BACK = "ledger set back"  # a mark
_COLUMNS = "time, run, agent, model, skills, usd, tokens, settled"


@dataclass(frozen=True)
class Use:
    spent: float  # with what open calls have reserved
    settled: float
    holders: tuple[str, ...]  # the runs whose calls are open
    span: Callable[[], tuple[float | None, float | None]]  # looks up the times of its first and last calls


@dataclass
class _Sum:
    """Of the entries from a time on, up to one before which none is likely to change."""

    first: float  # the time that it began with
    since: float
    upto: int = 0
    total: float = 0.0


class Ledger:
    """An entry that is never settled stands at what it reserved, since the call may have been billed."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._rows, self.locked = journal, journal.rows, journal.locked
        self._set_back: dict[str, Any] | None = None  # as the sums know it
        self._sums: dict[tuple[Unit, str | None], list[_Sum]] = {}

    def follow_clock(self, now: float) -> None:
        """Call it before a window is summed.

        Calls that are dated in the future are moved back to now, so that they leave the windows in the usual time.
        If it was the present time that was wrong, they get their dates back once the clock is put right.
        """
        marks = KeyValueStore(self._journal)
        if self._needs_redating(marks.get(_SET_BACK), now):
            with self._journal.transaction():
                self._redate(marks, now)
        if (current := marks.get(_SET_BACK)) != self._set_back:  # another process may have moved them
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
        if moved and not moved["over"] and (set_back := SetBack(moved["reached"], moved["to"])).is_over(now):
            if set_back.is_undone(now):
                since = "UPDATE ledger SET time = time + ? WHERE id > ?"  # made while the clock was behind
                self._journal.change(since, max(0.0, set_back.reached - self._latest_time()), moved["last"])
                earlier = (
                    "UPDATE ledger SET time = time + ? WHERE id IN (SELECT CAST(value AS BIGINT) FROM json_each(?))"
                )
                self._journal.change(earlier, set_back.reached - set_back.to, json.dumps(moved["entries"]))
            marks.set(_SET_BACK, moved | {"over": True, "entries": []})
        latest = self._latest_time()
        if latest > now + SLACK.total_seconds():
            query = "UPDATE ledger SET time = time - ? WHERE time > ? RETURNING id"
            entries = [entry for (entry,) in self._journal.change(query, latest - now, now)]
            [(last,)] = self._rows("SELECT max(id) FROM ledger")
            marks.set(_SET_BACK, {"reached": latest, "to": now, "entries": entries, "last": last, "over": False})

    def use(self, unit: Unit, *, since: float = 0, **whose: str | None) -> Use:
        """Of one `run`, `agent` or `trigger`: its own calls, and those of every run below it. By default of all."""
        under = next((f"{kind}:{name}" for kind, name in whose.items() if name), None)
        amount, only = _AMOUNT[unit]
        among = "AND EXISTS (SELECT 1 FROM charges WHERE account = ?2 AND entry = id)"
        if not since:  # all of one run's, which are few
            among = "AND id IN (SELECT entry FROM charges WHERE account = ?2)"
        whose_, values = f"{amount} > 0 {among * bool(under)} {only}", (since, *filter(None, [under]))
        where = f"time >= ?1 AND {whose_}"

        def span() -> tuple[float | None, float | None]:
            """Apart, so that each is answered from an index."""
            ends = (f"(SELECT {each}(time) FROM ledger WHERE {where})" for each in ("min", "max"))
            [(oldest, newest)] = self._rows(f"SELECT {', '.join(ends)}", *values)
            return oldest, newest

        def summed(condition: str, *more: float) -> float:
            """The condition's own values come after the account."""
            marks = [f"?{place}" for place in range(len(values) + 1, len(values) + 1 + len(more))]
            query = f"SELECT coalesce(sum({amount}), 0) FROM ledger WHERE {condition.format(*marks)} AND {whose_}"
            return float(next(iter(list(self._rows(query, *values, *more))))[0])

        if since and list(self._rows("SELECT 1 FROM ledger WHERE id > ? LIMIT 1", FEW)):
            spent = self._carried(self._sums.setdefault((unit, under), []), since, summed)
        else:
            spent = summed("time >= ?1")
        query = f"SELECT run, {amount} FROM ledger INDEXED BY open_calls WHERE NOT settled AND {where}"
        reserved = list(self._rows(query, *values))
        return Use(spent, max(0.0, spent - sum(row[1] for row in reserved)), tuple(row[0] for row in reserved), span)

    def _carried(self, sums: list[_Sum], since: float, summed: Callable[..., float]) -> float:
        """Add what has come in, and take off what has left the window. Entries get their ids in order."""
        known = next((each for each in sums if each.since <= since < each.first + CARRIED), None)
        [(closed,)] = self._rows(
            f"""SELECT coalesce((SELECT min(id + 0) - 1 FROM ledger INDEXED BY open_calls WHERE NOT settled
                AND +time > (SELECT max(time) FROM ledger) - {LONGEST_CALL}), (SELECT max(id) FROM ledger))"""
        )
        if not known:
            sums[:] = [*sums[-3:], known := _Sum(since, since, closed, summed("time >= ?1 AND id + 0 <= {}", closed))]
        closed = max(closed, known.upto)
        known.total -= summed("time < ?1 AND time >= {} AND id + 0 <= {}", known.since, known.upto)
        known.total += summed("time + 0 >= ?1 AND id > {} AND id <= {}", known.upto, closed)
        known.since, known.upto = since, closed
        return max(0.0, known.total) + summed("time + 0 >= ?1 AND id > {}", closed)

    def total_of(self, trigger: str) -> tuple[float, int]:
        """The dollars and tokens of all of its calls that have ended."""
        query = "SELECT sum(usd), sum(tokens) FROM charges JOIN ledger ON id = entry WHERE account = ? AND settled > 0"
        [(usd, tokens)] = self._rows(query, f"trigger:{trigger}")
        return usd or 0.0, tokens or 0

    def last_call(self, run: str, model: str) -> tuple[float, int]:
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
        """Call it under `locked`. `lineage` is the run and its agent, then those of each ancestor."""
        values = (time, *lineage[0], model, json.dumps(list(skills)), usd, tokens)
        [(entry,)] = self._rows(
            f"INSERT INTO ledger ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, 0) RETURNING id", *values
        )
        accounts = {name for run, agent in lineage for name in (f"run:{run}", f"agent:{agent}")}
        accounts |= {f"trigger:{trigger}"} if trigger else set()
        list(self._rows("INSERT INTO charges SELECT value, ? FROM json_each(?)", entry, json.dumps(list(accounts))))
        self._journal.spare.add_call((entry, *values, 0), sorted(accounts))
        return int(entry)

    def settle(self, entry: int, model: str, usd: float | None, tokens: int) -> None:
        query = f"UPDATE ledger SET (model, usd, tokens, settled) = (?, ?, ?, 1) WHERE id = ? RETURNING {CALL_COLUMNS}"
        with self.locked():
            for row in list(self._rows(query, model, usd, tokens, entry)):
                self._journal.spare.add_call(row)

    def abandon(self, run: str) -> None:
        """Call it under `locked`, for a run whose process has died."""
        list(self._rows("UPDATE ledger SET settled = 2 WHERE run = ? AND NOT settled", run))

    def entries(self, since: float) -> list[dict[str, Any]]:
        keys = ("time", "agent", "model", "skills", "usd", "tokens")
        found = self._rows(f"SELECT {', '.join(keys)} FROM ledger WHERE time >= ? AND tokens > 0 ORDER BY id", since)
        return [dict(zip(keys, row, strict=True)) | {"skills": json.loads(row[3])} for row in found]

    def sums(self, since: float) -> list[tuple[float, str, str, list[str], int, int, float, int]]:
        """A time, an agent, a model and skills; then their calls, tokens, dollars and unpriced tokens.

        Each is of one quarter of an hour, which lies within one day in every time zone.
        """
        query = """SELECT min(time), agent, model, skills, count(*), sum(tokens), coalesce(sum(usd), 0),
                       sum(CASE WHEN usd IS NULL THEN tokens ELSE 0 END)
                   FROM ledger WHERE time >= ? AND tokens > 0 GROUP BY floor(time / 900), agent, model, skills"""
        return [
            (time, agent, model, json.loads(skills), calls, int(tokens), float(usd), int(unpriced))
            for time, agent, model, skills, calls, tokens, usd, unpriced in self._rows(query, since)
        ]
