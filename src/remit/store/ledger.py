"""What every model call cost, across runs and processes. A call is entered before it is made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from remit.store.journal import Journal

Unit = Literal["usd", "tokens", "unpriced tokens"]
_AMOUNT = {"usd": ("usd", ""), "tokens": ("tokens", ""), "unpriced tokens": ("tokens", "AND usd IS NULL")}

_COLUMNS = "time, run, agent, model, skills, usd, tokens, settled"


@dataclass(frozen=True)
class Use:
    spent: float  # with what open calls have reserved
    settled: float
    holders: tuple[str, ...]  # the runs whose calls are open
    oldest: float | None
    newest: float | None


class Ledger:
    """An entry that is never settled stands at what it reserved, since the call may have been billed."""

    def __init__(self, journal: Journal) -> None:
        self._rows, self.locked = journal.rows, journal.locked

    def use(self, unit: Unit, *, since: float = 0, **whose: str | None) -> Use:
        """Of one `run`, `agent` or `trigger`: its own calls, and those of every run below it. By default of all."""
        under = next((f"{kind}:{name}" for kind, name in whose.items() if name), None)
        amount, only = _AMOUNT[unit]
        among = "AND id IN (SELECT entry FROM charges WHERE account = ?2)" * bool(under)
        where, values = f"time >= ?1 AND {amount} > 0 {among} {only}", (since, *filter(None, [under]))
        # Apart, so that each is answered from an index: this is asked before every call.
        parts = (f"coalesce(sum({amount}), 0)", "min(time)", "max(time)")
        query = "SELECT " + ", ".join(f"(SELECT {each} FROM ledger WHERE {where})" for each in parts)
        [(spent, oldest, newest)] = self._rows(query, *values)
        query = f"SELECT run, {amount} FROM ledger INDEXED BY open_calls WHERE NOT settled AND {where}"
        reserved = list(self._rows(query, *values))
        return Use(
            spent, max(0.0, spent - sum(row[1] for row in reserved)), tuple(row[0] for row in reserved), oldest, newest
        )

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
        return int(entry)

    def settle(self, entry: int, model: str, usd: float | None, tokens: int) -> None:
        with self.locked():
            list(
                self._rows(
                    "UPDATE ledger SET (model, usd, tokens, settled) = (?, ?, ?, 1) WHERE id = ?",
                    model,
                    usd,
                    tokens,
                    entry,
                )
            )

    def abandon(self, run: str) -> None:
        """Call it under `locked`, for a run whose process has died."""
        list(self._rows("UPDATE ledger SET settled = 2 WHERE run = ? AND NOT settled", run))

    def entries(self, since: float) -> list[dict[str, Any]]:
        keys = ("time", "agent", "model", "skills", "usd", "tokens")
        found = self._rows(f"SELECT {', '.join(keys)} FROM ledger WHERE time >= ? AND tokens > 0 ORDER BY id", since)
        return [dict(zip(keys, row, strict=True)) | {"skills": json.loads(row[3])} for row in found]
