"""Learn from past requests which skill, tool or agent suits which words.

A lesson is one request that an item served or failed. The journal is the record, and the index keeps a digest of it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from remit.core import events as ev
from remit.core.trust import Trust
from remit.search.index import Index
from remit.search.items import Kind
from remit.search.tokenizer import content_terms
from remit.store.journal.journal import Journal

HALF_LIFE = 90 * 86_400  # seconds
SUCCESS_WEIGHT = 1.0
FAILURE_WEIGHT = -0.7
IMAGINED_WEIGHT = 0.5  # for a request that a model only imagined
MAX_LESSONS_PER_ITEM = 20
MAX_TOTAL_WEIGHT = 5.0  # so that use never drowns what an item says of itself


@dataclass(frozen=True, slots=True)
class Lesson:
    request: str
    stems: frozenset[str]
    weight: float


def index_new_lessons(index: Index, journal: Journal) -> int:
    """Index the lessons that the journal has gained. Return the position reached, which changes when they do."""
    position: int = index.get_mark("lessons") or 0
    events = journal.events_of_types_after(position, "used", "described")
    if not events:
        return position
    with index.database:
        position = index.get_mark("lessons") or 0  # another process may have been first
        for event_position, event in events:
            if event_position > position and event.trust >= Trust.MEDIUM:
                _learn_from(index, event)
        index.rows(
            """DELETE FROM lessons WHERE rowid IN (SELECT rowid FROM (
                   SELECT rowid, row_number() OVER (PARTITION BY kind, name ORDER BY rowid DESC) AS age
                   FROM lessons WHERE hash IS NULL) WHERE age > ?)""",
            MAX_LESSONS_PER_ITEM,
        )
        position = max(position, events[-1][0])
        index.set_mark("lessons", position)
    return position


def _learn_from(index: Index, event: ev.Event) -> None:
    payload = event.payload
    if isinstance(payload, ev.Used) and payload.request:
        weight = SUCCESS_WEIGHT if payload.served else FAILURE_WEIGHT
        _add_lesson(index, payload, payload.request, weight, event.time.timestamp())
    elif isinstance(payload, ev.Described):
        index.rows("DELETE FROM lessons WHERE (kind, name) = (?, ?) AND hash NOT NULL", *payload.item)
        for request in filter(None, (payload.brief, *payload.requests)):
            _add_lesson(index, payload, request, IMAGINED_WEIGHT, None)


def _add_lesson(index: Index, payload: ev.Used | ev.Described, request: str, weight: float, time: float | None) -> None:
    stems = " ".join(index.stems(" ".join(content_terms(request))))
    item_hash, brief = (payload.hash, payload.brief) if isinstance(payload, ev.Described) else (None, None)
    row = (*payload.item, request, stems, weight, time, item_hash, brief)
    index.rows("INSERT INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)


class Lessons:
    """The lessons about one kind of item, weighted as of `now`."""

    def __init__(self, index: Index, kind: Kind, source_names: Sequence[str], now: float) -> None:
        self.by_item, self.briefs = _load_lessons(index, kind, source_names, now)
        pairs = [(item_id, lesson) for item_id, lessons in self.by_item.items() for lesson in lessons]
        counts = Counter(stem for _, lesson in pairs for stem in lesson.stems)
        self._rarity = {stem: math.log(1 + len(pairs) / count) ** 2 for stem, count in counts.items()}
        self._mean_rarity = sum(self._rarity.values()) / max(1, len(counts))
        self._weights: list[tuple[int, float]] = []  # for each lesson: its item, and its weight over its length
        self._lessons_by_stem: dict[str, list[int]] = defaultdict(list)  # as positions in `_weights`
        for position, (item_id, lesson) in enumerate(pairs):
            self._weights.append((item_id, lesson.weight / math.sqrt(self._total_rarity(lesson.stems) or 1)))
            for stem in lesson.stems:
                self._lessons_by_stem[stem].append(position)

    def _total_rarity(self, stems: frozenset[str] | set[str]) -> float:
        return sum(self._rarity.get(stem, self._mean_rarity) for stem in stems)

    def echoes(self, stems: set[str]) -> dict[int, float]:
        """Score each item from -1 to 1: how like these words the requests that it served were, less those it failed."""
        overlaps: dict[int, float] = defaultdict(float)  # by lesson
        for stem in stems & self._rarity.keys():
            for position in self._lessons_by_stem[stem]:
                overlaps[position] += self._rarity[stem]
        query_length = math.sqrt(self._total_rarity(stems))
        totals: dict[int, float] = defaultdict(float)  # by item
        for position, overlap in overlaps.items():
            item_id, weight = self._weights[position]
            likeness = overlap * weight / query_length
            totals[item_id] += math.copysign(likeness**2, likeness)  # one close request beats many far ones
        return {item_id: math.copysign(min(1.0, math.sqrt(abs(total))), total) for item_id, total in totals.items()}


def _load_lessons(
    index: Index, kind: Kind, source_names: Sequence[str], now: float
) -> tuple[Mapping[int, Sequence[Lesson]], dict[int, str]]:
    """Return the lessons, and the descriptions that a model wrote, each by item id."""
    rows = index.rows("SELECT name, request, stems, weight, time, hash, brief FROM lessons WHERE kind = ?", kind)
    items = index.items_named(kind, {row[0] for row in rows}, source_names)
    by_name = {item.name: (item_id, item.hash) for item_id, item in items.items()}
    by_item: dict[int, list[Lesson]] = defaultdict(list)
    briefs = {}
    for name, request, stems, weight, time, described_hash, brief in rows:
        if name not in by_name:
            continue
        item_id, item_hash = by_name[name]
        if described_hash not in (None, item_hash):  # a description lapses when its item changes
            continue
        if time:
            weight *= 0.5 ** (max(0, now - time) / HALF_LIFE)
        by_item[item_id].append(Lesson(request, frozenset(stems.split()), weight))
        if brief:
            briefs[item_id] = brief
    return {item_id: _cap_weights(lessons) for item_id, lessons in by_item.items()}, briefs


def _cap_weights(lessons: list[Lesson]) -> list[Lesson]:
    total = sum(abs(lesson.weight) for lesson in lessons)
    scale = min(1.0, MAX_TOTAL_WEIGHT / (total or 1))
    return [replace(lesson, weight=lesson.weight * scale) for lesson in lessons]
