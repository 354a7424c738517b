"""What the index knows of each note as a whole: its card, its links, and its warmth.

Warmth decides whether a note is hot, warm or cold. Writing a note and each use of it add to its warmth, which halves
every month. The sum is stored as a logarithm as of a fixed moment, so time passing changes no row, only the thresholds.
"""

import math
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime

import apsw

from remit.core import events as ev
from remit.store.formats.notes import INSTRUCTIONS, LASTING, NoteCard, NoteState, Tier
from remit.store.journal.journal import Journal

DAY_SECONDS = 86_400
HALF_LIFE = 30 * DAY_SECONDS
USE_WEIGHT = 0.25  # writing a note counts 1
# A note has to pass the far side of each gap to change tier, so one that is near a threshold does not flap.
TO_HOT = 0.7
FROM_HOT = 0.35
FROM_COLD = 0.1
TO_COLD = 0.02
# The values of the `lasting` column.
FADES = 0  # time may move the note to any tier
LASTS = 1  # to any tier but cold
PINNED = 2  # to no other tier
# The old tier, the new tier, the notes that may move, and the test of their warmth.
_TIER_MOVES = (
    ("cold", "warm", (FADES, LASTS), ">=", FROM_COLD),
    ("warm", "hot", (FADES, LASTS), ">=", TO_HOT),
    ("hot", "warm", (FADES, LASTS), "<", FROM_HOT),
    ("warm", "cold", (FADES,), "<", TO_COLD),
)
_TIE_BREAK_DIVISOR = 1e5  # shrinks the time of an edit until it only orders the notes of one day
TABLES = """
    CREATE TABLE cards (source INTEGER PRIMARY KEY, name TEXT, stem TEXT, title, type, gist, is_claim, state, day,
        stale, lasting, warmth REAL, tier TEXT, until TEXT, was_planned);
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
IS_LINKED = "(name GLOB '/*' OR name GLOB '?:/*')"  # a note of a linked folder is named by its full path


@dataclass(frozen=True)
class NoteInfo:
    """One note as the index lists it."""

    name: str
    title: str
    type: str
    gist: str
    is_claim: bool
    state: NoteState
    day: str  # the day that the note gives, or else the day of its last edit
    stale: str
    tier: Tier
    until: str = ""  # the first day on which it no longer holds
    was_planned: bool = False  # its first day was named in advance


def state_on(today: date) -> str:
    """Return the SQL for the state of a card or an item on a day, as `NoteCard.state_on` gives it."""
    is_remembered = "name GLOB 'memory/*' AND name NOT GLOB 'memory/knowledge/*'"
    return f"iif(state = '' AND until != '' AND until <= '{today}' AND {is_remembered}, 'superseded', state)"


def wiki_stem(name: str) -> str:
    """Return the name by which a wiki link finds the note at this path."""
    return name.rpartition("/")[2].rpartition(".")[0].casefold()


def _warmth_at(moment: float, weight: float = 1.0) -> float:
    return moment / HALF_LIFE + math.log2(weight)


def _add_warmth(one: float, other: float | None) -> float:
    """Add two amounts that are given as logarithms."""
    if other is None:
        return one
    return max(one, other) + math.log2(1 + 2 ** -abs(one - other))


def _warmth_from_uses(database: apsw.Connection, name: str) -> float | None:
    warmth: float | None = database.execute("SELECT warmth FROM uses WHERE name = ?", (name,)).get
    return warmth


def _lasting_of(card: NoteCard) -> int:
    if card.pinned:
        return PINNED
    return LASTS if card.type.casefold() in LASTING else FADES


def add_card(database: apsw.Connection, document_id: int, card: NoteCard, edited: float) -> None:
    """Store a note's card and links. `edited` is when its file last changed."""
    day = card.day or datetime.fromtimestamp(max(0, edited), UTC).date()
    learnt = card.remembered or day
    dated = datetime(learnt.year, learnt.month, learnt.day, tzinfo=UTC).timestamp() + edited / _TIE_BREAK_DIVISOR
    written = min(dated, max(edited, time.time()) + DAY_SECONDS)  # the clock outranks a date in a file
    row = (
        document_id,
        card.name,
        wiki_stem(card.name),
        card.title,
        card.type,
        card.gist,
        card.is_claim,
        card.state,
        str(day),
        str(card.stale or ""),
        _lasting_of(card),
        _add_warmth(_warmth_at(written), _warmth_from_uses(database, card.name)),
        card.pinned or "hot",
        str(card.until or ""),
        card.was_planned,
    )
    database.execute(f"INSERT INTO cards VALUES ({', '.join('?' * len(row))})", row)
    edges = [(document_id, edge.start, edge.relation, edge.end) for edge in card.edges]
    database.executemany("INSERT INTO edges VALUES (?, ?, ?, ?)", edges)


def remove_card(database: apsw.Connection, document_id: int) -> None:
    database.execute(
        "DELETE FROM cards WHERE source = ?; DELETE FROM edges WHERE source = ?", (document_id, document_id)
    )


class NoteCatalog:
    """Queries about whole notes."""

    def __init__(self, database: apsw.Connection, today: date = date.min) -> None:
        self._database = database
        self._state = state_on(today)

    def where(self, condition: str, *values: object) -> list[NoteInfo]:
        """Return the notes that meet an SQL condition."""
        columns = f"name, title, type, gist, is_claim, {self._state}, day, stale, tier, until, was_planned"
        rows = self._database.execute(f"SELECT {columns} FROM cards WHERE {condition}", values)
        return [NoteInfo(*row) for row in rows]

    def named(self, name: str) -> NoteInfo | None:
        """Find a note by its path, or by a wiki link such as `[[anna]]`."""
        if name.startswith("[["):
            order = f"NOT {IS_LINKED}, name NOT GLOB 'memory/*', length(name)"
            by_stem = f"stem = ? AND name NOT GLOB 'inbox/*' ORDER BY {order}"
            matches = self.where(by_stem, name[2:-2])
        else:
            matches = self.where("name = ?", name)
        return matches[0] if matches else None

    def counts(self) -> dict[str, int]:
        """Count the notes in `memory/`: current ones by tier, and the others by state."""
        group = f"iif({self._state} = '', tier, {self._state})"
        sql = f"SELECT {group}, count(*) FROM cards WHERE name GLOB 'memory/*' GROUP BY 1"
        return dict(self._database.execute(sql))

    def warmest(self, tier: Tier, most: int, *, lasting: bool = False) -> list[NoteInfo]:
        """Return a tier's warmest current notes in `memory/`, pinned ones first. Pinned hot counts as `lasting`."""
        is_current = f"+name GLOB 'memory/*' AND {self._state} = '' AND type != 'Entity'"
        is_current += f" AND name NOT GLOB '{INSTRUCTIONS}*'"  # they are loaded apart, and in full
        # An ingested or archived note is not on anyone's mind until it has been used.
        is_imported = "+name GLOB 'memory/knowledge/*' OR +name GLOB 'memory/archive/*'"
        eligible = f"{is_current} AND (NOT ({is_imported}) OR name IN (SELECT name FROM uses))"
        if not lasting:
            lasting_values = [FADES, LASTS, PINNED]
        elif tier == "hot":
            lasting_values = [LASTS, PINNED]
        else:
            lasting_values = [LASTS]
        subqueries = [
            f"SELECT * FROM (SELECT source, warmth FROM cards WHERE tier = ?1 AND lasting = {value}"
            f" AND {eligible} ORDER BY warmth DESC LIMIT ?2)"
            for value in lasting_values
        ]
        is_candidate = f"source IN (SELECT source FROM ({' UNION ALL '.join(subqueries)}))"
        return self.where(f"{is_candidate} ORDER BY lasting = {PINNED} DESC, warmth DESC LIMIT ?2", tier, most)

    def update_tiers(self, journal: Journal, after: int, now: float) -> int:
        """Count the uses after a position in the journal, and move notes between tiers. Return the new position."""
        events = journal.events_of_types_after(after, "recalled")
        for _, event in events:
            if isinstance(event.payload, ev.Recalled):
                for name in event.payload.notes:
                    self._record_use(name, event.run, min(event.time.timestamp(), now))
        for old_tier, new_tier, lasting_values, comparison, threshold in _TIER_MOVES:
            sql = f"UPDATE cards SET tier = ? WHERE tier = ? AND lasting = ? AND warmth {comparison} ?"
            rows = [(new_tier, old_tier, value, _warmth_at(now, threshold)) for value in lasting_values]
            self._database.executemany(sql, rows)
        return events[-1][0] if events else after

    def _record_use(self, name: str, run: str, moment: float) -> None:
        execute = self._database.execute
        execute("INSERT OR IGNORE INTO given VALUES (?, ?)", (run, name))
        added = _warmth_at(moment, USE_WEIGHT)
        from_uses = _add_warmth(added, _warmth_from_uses(self._database, name))
        execute("INSERT OR REPLACE INTO uses VALUES (?, ?)", (name, from_uses))
        for document_id, warmth in list(execute("SELECT source, warmth FROM cards WHERE name = ?", (name,))):
            execute("UPDATE cards SET warmth = ? WHERE source = ?", (_add_warmth(added, warmth), document_id))
