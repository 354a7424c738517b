"""What past requests say about which item suits which words. The journal is the truth; the index keeps a digest."""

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

HALF_LIFE = 90 * 86_400
FAILURE = -0.7  # a success is 1
LIKELY = 0.5  # a request that a model only imagined
KEPT = 20  # lessons an item
MOST_WEIGHT = 5.0  # so that use never drowns what an item says of itself


@dataclass(frozen=True, slots=True)
class Lesson:
    request: str
    stems: frozenset[str]
    weight: float


def catch_up(index: Index, journal: Journal) -> int:
    """Take in what the journal has recorded since the last time. Returns a number that changes when that does."""
    seen: int = index.mark("lessons") or 0
    if not (news := journal.facts_after(seen, "used", "described")):
        return seen
    with index.database:
        seen = index.mark("lessons") or 0  # another process may have been first
        for event in (event for number, event in news if number > seen and event.trust >= Trust.MEDIUM):
            match payload := event.payload:
                case ev.Used() if payload.request:
                    _add(index, payload, payload.request, 1.0 if payload.served else FAILURE, event.time.timestamp())
                case ev.Described():
                    index.rows("DELETE FROM lessons WHERE (kind, name) = (?, ?) AND hash NOT NULL", *payload.item)
                    for request in filter(None, (payload.brief, *payload.requests)):
                        _add(index, payload, request, LIKELY, None)
        index.rows(
            """DELETE FROM lessons WHERE rowid IN (SELECT rowid FROM (
                   SELECT rowid, row_number() OVER (PARTITION BY kind, name ORDER BY rowid DESC) AS age
                   FROM lessons WHERE hash IS NULL) WHERE age > ?)""",
            KEPT,
        )
        index.set_mark("lessons", seen := max(seen, news[-1][0]))
    return seen


def _add(index: Index, about: ev.Used | ev.Described, request: str, weight: float, time: float | None) -> None:
    stems = " ".join(index.stems(" ".join(content_terms(request))))
    described = (about.hash, about.brief) if isinstance(about, ev.Described) else (None, None)
    index.rows(
        "INSERT INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *about.item, request, stems, weight, time, *described
    )


class Lessons:
    """Those about one kind of item, weighed as of `now`."""

    def __init__(self, index: Index, kind: Kind, shelves: Sequence[str], now: float) -> None:
        rows = index.rows("SELECT name, request, stems, weight, time, hash, brief FROM lessons WHERE kind = ?", kind)
        items = {item.name: (n, item.hash) for n, item in index.named(kind, {row[0] for row in rows}, shelves).items()}
        found: dict[int, list[Lesson]] = defaultdict(list)
        self.briefs: dict[int, str] = {}
        for name, request, stems, weight, time, described, brief in rows:
            if name in items and described in (None, items[name][1]):  # a description lapses when its item changes
                faded = weight * 0.5 ** (max(0, now - time) / HALF_LIFE) if time else weight
                found[items[name][0]].append(Lesson(request, frozenset(stems.split()), faded))
                self.briefs |= {items[name][0]: brief} if brief else {}
        self.by_item: Mapping[int, Sequence[Lesson]] = {number: _capped(each) for number, each in found.items()}
        everything = [(number, lesson) for number, each in self.by_item.items() for lesson in each]
        counts = Counter(stem for _, lesson in everything for stem in lesson.stems)
        self._rarity = {stem: math.log(1 + len(everything) / count) ** 2 for stem, count in counts.items()}
        self._usual = sum(self._rarity.values()) / max(1, len(counts))
        self._with_stem: dict[str, list[int]] = defaultdict(list)
        self._all = [(n, each.weight / math.sqrt(self._mass(each.stems) or 1)) for n, each in everything]
        for place, (_, lesson) in enumerate(everything):
            for stem in lesson.stems:
                self._with_stem[stem].append(place)

    def _mass(self, stems: frozenset[str] | set[str]) -> float:
        return sum(self._rarity.get(stem, self._usual) for stem in stems)

    def echoes(self, stems: set[str]) -> dict[int, float]:
        """For each item, from -1 to 1: how like these words its past requests were, less its past failures."""
        shared: dict[int, float] = defaultdict(float)
        for stem in stems & self._rarity.keys():
            for place in self._with_stem[stem]:
                shared[place] += self._rarity[stem]
        length, signed = math.sqrt(self._mass(stems)), defaultdict[int, float](float)
        for place, mass in shared.items():
            likeness = mass * self._all[place][1] / length
            signed[self._all[place][0]] += math.copysign(likeness**2, likeness)  # one close request beats many far
        return {number: math.copysign(min(1.0, math.sqrt(abs(total))), total) for number, total in signed.items()}


def _capped(lessons: list[Lesson]) -> list[Lesson]:
    scale = min(1.0, MOST_WEIGHT / (sum(abs(each.weight) for each in lessons) or 1))
    return [replace(each, weight=each.weight * scale) for each in lessons]
