"""What the index knows of each note as a whole: its card, its links, and how warm it is.

Warmth is a sum of its writing and its uses, each halving every month. It is kept as a logarithm of that sum at a fixed
moment, so that time passing changes no row, only the thresholds.
"""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import apsw

from remit.core import events as ev
from remit.store.formats.notes import LASTING, Card, State, Tier
from remit.store.journal.journal import Journal

HALF_LIFE = 30 * 86_400
USE = 0.25  # writing it counts 1
# A note has to pass the far side of each gap to change tier, so one that is near a line does not flap.
TO_HOT, FROM_HOT, FROM_COLD, TO_COLD = 0.7, 0.35, 0.1, 0.02
FADES, LASTS, PINNED = 0, 1, 2  # under `lasting`: time may move it to any tier, to any but cold, or to none
TABLES = """
    CREATE TABLE cards (source INTEGER PRIMARY KEY, name TEXT, stem TEXT, title, type, gist, is_claim, state, day,
        stale, lasting, warmth REAL, tier TEXT);
    CREATE INDEX card_names ON cards (name);
    CREATE INDEX card_stems ON cards (stem);
    CREATE INDEX card_states ON cards (state) WHERE state != '';
    CREATE INDEX tiers ON cards (tier, lasting, warmth);
    CREATE TABLE uses (name TEXT PRIMARY KEY, warmth REAL);
    CREATE TABLE given (run TEXT, name TEXT, PRIMARY KEY (run, name)) WITHOUT ROWID;
    CREATE TABLE edges (source INTEGER, start TEXT, relation TEXT, end TEXT);
    CREATE INDEX edges_of ON edges (source);
    CREATE INDEX edges_from ON edges (start);
    CREATE INDEX edges_to ON edges (end);
"""
_COLUMNS = "name, title, type, gist, is_claim, state, day, stale, tier"


@dataclass(frozen=True)
class Filed:
    name: str
    title: str
    type: str
    gist: str
    is_claim: bool
    state: State
    day: str  # the one that it gives, or else that of its last edit
    stale: str
    tier: Tier


def _level(moment: float, weight: float = 1.0) -> float:
    return moment / HALF_LIFE + math.log2(weight)


def _sum(one: float, other: float | None) -> float:
    return one if other is None else max(one, other) + math.log2(1 + 2 ** -abs(one - other))


def add(database: apsw.Connection, source: int, card: Card, edited: float) -> None:
    day = card.day or datetime.fromtimestamp(max(0, edited), UTC).date()
    # The clock outranks a date in a file. The edit orders the notes of one day.
    written = min(
        datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() + edited / 1e5, max(edited, time.time()) + 86_400
    )
    used = database.execute("SELECT warmth FROM uses WHERE name = ?", (card.name,)).get
    stem = card.name.rpartition("/")[2].rpartition(".")[0].casefold()
    about = (card.title, card.type, card.gist, card.is_claim, card.state, str(day), str(card.stale or ""))
    lasting = PINNED if card.pinned else LASTS if card.type.casefold() in LASTING else FADES
    row = (source, card.name, stem, *about, lasting, _sum(_level(written), used), card.pinned or "hot")
    database.execute(f"INSERT INTO cards VALUES ({', '.join('?' * len(row))})", row)
    database.executemany(
        "INSERT INTO edges VALUES (?, ?, ?, ?)", [(source, e.start, e.relation, e.end) for e in card.edges]
    )


def remove(database: apsw.Connection, source: int) -> None:
    database.execute("DELETE FROM cards WHERE source = ?; DELETE FROM edges WHERE source = ?", (source, source))


class Cards:
    def __init__(self, database: apsw.Connection) -> None:
        self._database = database

    def where(self, condition: str, *values: object) -> list[Filed]:
        rows = self._database.execute(f"SELECT {_COLUMNS} FROM cards WHERE {condition}", values)
        return [Filed(*row) for row in rows]

    def named(self, name: str) -> Filed | None:
        """By its path, or as a wiki link names it."""
        wiki = name.startswith("[[")
        return next(
            iter(
                self.where(
                    "stem = ? AND name NOT GLOB 'inbox/*' ORDER BY name NOT GLOB 'memory/*', length(name)", name[2:-2]
                )
                if wiki
                else self.where("name = ?", name)
            ),
            None,
        )

    def counts(self) -> dict[str, int]:
        query = "SELECT iif(state = '', tier, state), count(*) FROM cards WHERE name GLOB 'memory/*' GROUP BY 1"
        return dict(self._database.execute(query))

    def warmest(self, tier: Tier, most: int, *, lasting: bool = False) -> list[Filed]:
        """Of the notes in `memory/` that stand, pinned ones first. One that is pinned hot counts as lasting."""
        standing = "+name GLOB 'memory/*' AND state = '' AND type != 'Entity'"
        # What was only brought in is not on anyone's mind until it has been used.
        brought = "+name GLOB 'memory/knowledge/*' OR +name GLOB 'memory/archive/*'"
        wanted = f"{standing} AND (NOT ({brought}) OR name IN (SELECT name FROM uses))"
        kinds = (FADES, LASTS, PINNED) if not lasting else (LASTS, PINNED) if tier == "hot" else (LASTS,)
        parts = [
            f"SELECT * FROM (SELECT source, warmth FROM cards WHERE tier = ?1 AND lasting = {each}"
            f" AND {wanted} ORDER BY warmth DESC LIMIT ?2)"
            for each in kinds
        ]
        found = f"source IN (SELECT source FROM ({' UNION ALL '.join(parts)}))"
        return self.where(f"{found} ORDER BY lasting = {PINNED} DESC, warmth DESC LIMIT ?2", tier, most)

    def move(self, journal: Journal, seen: int, now: float) -> int:
        """Take in the uses after that place in the journal, and move notes between tiers. Returns the new place."""
        database = self._database
        news = journal.facts_after(seen, "recalled")
        for _, event in news:
            for name in event.payload.notes if isinstance(event.payload, ev.Recalled) else ():
                database.execute("INSERT OR IGNORE INTO given VALUES (?, ?)", (event.run, name))
                use = _level(min(event.time.timestamp(), now), USE)
                before = database.execute("SELECT warmth FROM uses WHERE name = ?", (name,)).get
                database.execute("INSERT OR REPLACE INTO uses VALUES (?, ?)", (name, _sum(use, before)))
                for source, warmth in list(
                    database.execute("SELECT source, warmth FROM cards WHERE name = ?", (name,))
                ):
                    database.execute("UPDATE cards SET warmth = ? WHERE source = ?", (_sum(use, warmth), source))
        for old, new, kinds, test, line in _MOVES:
            query = f"UPDATE cards SET tier = ? WHERE tier = ? AND lasting = ? AND warmth {test} ?"
            database.executemany(query, [(new, old, each, _level(now, line)) for each in kinds])
        return news[-1][0] if news else seen


_MOVES = (
    ("cold", "warm", (FADES, LASTS), ">=", FROM_COLD),
    ("warm", "hot", (FADES, LASTS), ">=", TO_HOT),
    ("hot", "warm", (FADES, LASTS), "<", FROM_HOT),
    ("warm", "cold", (FADES,), "<", TO_COLD),
)
