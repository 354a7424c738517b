"""Rank paragraphs and turns. Beyond words and meaning, they have neighbours, speakers, dates and links."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from remit.search import ranking
from remit.search.graph import Graph
from remit.search.index import Index
from remit.search.items import Hit, Kind
from remit.search.note_metadata import Cards
from remit.search.tokenizer import content_terms, spaced
from remit.store.formats.dates import Period, period_in

CANDIDATES = 100
# Shares of another paragraph's lead over the field, by where that one stands.
# A reply often has none of the words of the question that it answers.
AROUND = {-1: 0.5, 1: 0.3, -2: 0.2}
SAME_SOURCE = 0.25
SEEDS = 30
SPEAKER, DATE, LENGTH = 0.2, 0.4, 0.1
TOLD_LATE, TOLD_EARLY = 14, 7  # days; people speak of a thing after it, and less so before
LINKED, MOST_LINKED = 0.6, 8
DEPRECATED = 0.7
Cosines = Callable[[str, Iterable[int], int], dict[int, float]]  # of the nearest items and of those named


class _Facts(NamedTuple):
    source: int
    place: int
    day: str
    until: str
    state: str
    speaker: str
    length: int


@dataclass
class Recall:
    index: Index
    kind: Kind
    shelves: Sequence[str]
    count: int
    today: date

    def __post_init__(self) -> None:
        self._facts: dict[int, _Facts] = {}

    def _load(self, where: str, *values: object) -> list[int]:
        query = f"SELECT items.id, source, place, day, until, state, speaker, length(body) FROM {where}"
        rows = self.index.rows(query, *values)
        self._facts |= {number: _Facts(*facts) for number, *facts in rows}
        return [row[0] for row in rows]

    def _know(self, ids: Iterable[int]) -> None:
        self._load(
            "json_each(?) CROSS JOIN items ON items.id = value", json.dumps([n for n in ids if n not in self._facts])
        )

    def _beside(self, ids: Iterable[int], steps: Iterable[int]) -> list[int]:
        places = [(self._facts[n].source, self._facts[n].place + step) for step in steps for n in ids]
        return self._load(
            "json_each(?) CROSS JOIN items ON source = value ->> 0 AND place = value ->> 1", json.dumps(places)
        )

    def search(self, query: str, limit: int, meaning: Callable[[Sequence[int]], Cosines | None]) -> list[Hit]:
        period, depth = period_in(query, self.today), max(CANDIDATES, limit)
        rest = (
            f"{query[: period.words[0]]} {query[period.words[1] :]}"
            if period and (period.relative or period.as_of)
            else query
        )
        during = (period.first, period.last) if period else (date.max, date.max)
        words = self.index.match(rest, self.kind, self.shelves, depth, during)
        self._know(words)
        speakers, dated = self._speakers(query, words), self._within(period, depth)
        # Whose words they are is no part of what they are about, and a name would draw every greeting.
        topic = re.sub(rf"\b({'|'.join(map(re.escape, speakers))})(['\u2019]s)?\b", "", rest) if speakers else rest
        near = meaning(list(words))
        cosines = near(topic, [*words, *dated], depth) if near else {}
        own = ranking.scores(rest, self.kind, ranking.Evidence(words, cosines, {}))
        self._know(own)
        own = {n: score for n, score in (dict.fromkeys(dated, ranking.FAINT) | own).items() if self._holds(n, period)}
        seeds = sorted(own, key=lambda n: -own[n])[:SEEDS]
        if near and (unscored := [n for n in self._beside(seeds, [-step for step in AROUND]) if n not in own]):
            cosines |= (more := near(topic, unscored, 0))
            own |= {n: cosine for n, cosine in more.items() if cosine > ranking.FAINT and self._holds(n, period)}
        scores = self._in_context(own, speakers, period)
        linked = self._linked(scores, period) if self.kind == "note" else {}
        scores |= {number: score for number, (score, _, _) in linked.items()}
        best = sorted(scores, key=lambda number: (-scores[number], number))[:limit]
        return self._hits(rest, {number: scores[number] for number in best}, cosines, linked, period)

    def _speakers(self, query: str, words: Iterable[int]) -> list[str]:
        """A word before a colon is a speaker only if it stands there often."""
        often = Counter(self._facts[n].speaker for n in words if n in self._facts)
        return [
            name for name, times in often.items() if name and times >= 5 and re.search(rf"\b{re.escape(name)}\b", query)
        ]

    def _within(self, period: Period | None, most: int) -> list[int]:
        if not period or period.as_of:
            return []
        where = "items INDEXED BY by_day WHERE day != '' AND kind = ? AND day BETWEEN ? AND ?"
        ours = "AND shelf IN (SELECT value FROM json_each(?)) ORDER BY day DESC LIMIT ?"
        return self._load(
            f"{where} {ours}", self.kind, str(period.first), str(period.last), json.dumps(self.shelves), 2 * most
        )

    def _holds(self, number: int, period: Period | None) -> bool:
        """What has been superseded answers only a question about the time when it held."""
        if not (facts := self._facts.get(number)) or facts.state == "retracted":
            return False
        if period and period.as_of:
            return facts.day <= str(period.last) and not (facts.until and facts.until <= str(period.last))
        return facts.state != "superseded" or bool(
            period and facts.day <= str(period.last) and str(period.first) < facts.until
        )

    def _in_context(self, own: Mapping[int, float], speakers: Sequence[str], period: Period | None) -> dict[int, float]:
        ordered = sorted(own.values(), reverse=True)
        field = ordered[min(CANDIDATES, len(ordered)) - 1] if ordered else 0.0
        leads = {self._facts[n][:2]: max(0.0, score - field) for n, score in own.items()}
        best: dict[int, float] = {}
        for (source, _), lead in leads.items():
            best[source] = max(lead, best.get(source, 0.0))
        several = {source for source, place in (facts[:2] for facts in self._facts.values()) if place}
        scores = {}
        for number, score in own.items():
            source, place, day, until, state, speaker, length = self._facts[number]
            # Only in talk does one line answer another. Any other paragraph is its own context.
            score += SAME_SOURCE * best[source] + (
                sum(share * leads.get((source, place + step), 0.0) for step, share in AROUND.items())
                if speaker and source in several
                else leads[source, place] / 2
            )
            score += SPEAKER * (speaker in speakers) + DATE * (1 if until and period else _nearness(day, period))
            score += (
                LENGTH * math.log(min(400, max(30, length)) / 150) * bool(speaker)
            )  # short turns are mostly courtesy
            scores[number] = score * (DEPRECATED if state and not until else 1)
        # Back on the scale that other kinds of item are on.
        scale = (
            min(1.0, (ordered[0] + DATE * bool(period)) / max(scores.values()))
            if scores and max(scores.values()) > 0
            else 1
        )
        return {number: score * scale for number, score in scores.items()}

    def _linked(self, scores: Mapping[int, float], period: Period | None) -> dict[int, tuple[float, int, str]]:
        """The first paragraphs of notes that the graph ties to the best two: a score, that hit, and the reason."""
        found, graph = {}, Graph(self.index.database)
        for seed, item in self.index.items(sorted(scores, key=lambda n: -scores[n])[:2]).items():
            for name, why in graph.near(item.name, MOST_LINKED).items():
                first = (
                    "items WHERE place = 0 AND source IN (SELECT source FROM cards WHERE name = ? AND type != 'Entity')"
                )
                for number in self._load(first, name):
                    if self._holds(number, period) and LINKED * scores[seed] > scores.get(number, 0.0):
                        found[number] = LINKED * scores[seed], seed, why
        return found

    def _hits(
        self,
        query: str,
        scores: Mapping[int, float],
        cosines: Mapping[int, float],
        linked: Mapping[int, tuple[float, int, str]],
        period: Period | None,
    ) -> list[Hit]:
        index = self.index
        items = index.items([*scores, *self._beside(list(scores), (-1, 1))])
        at = {self._facts[number][:2]: item for number, item in items.items()}
        asked, hits = index.stems(" ".join(content_terms(query))), dict[int, Hit]()
        share = 1.0
        for number, item in ((n, items[n]) for n in scores if n in items):
            named = "" if item.kind == "turn" else item.name
            facts = (
                cosines.get(number),
                0.0,
                len(asked & index.stems(spaced(f"{named} {item.summary} {item.body}"))),
                len(asked),
            )
            # By words alone each kind's best would score the same, however little of the query it has.
            share = facts[2] / len(asked) if asked and not (hits or cosines) else share
            timely = bool(period and not period.as_of and _nearness(item.day, period) == 1)
            fits = ranking.fits(query, self.kind, self.count, *facts) or (timely and (len(asked) < 2 or facts[2] > 0))
            why = ranking.why(*facts) + ", its date" * timely
            if number in linked:
                fits, why = fits or (linked[number][1] in hits and hits[linked[number][1]].fits), linked[number][2]
            source, place = self._facts[number][:2]
            hit = Hit(
                item,
                scores[number] * (0.6 + 0.4 * share),
                fits,
                why,
                None,
                at.get((source, place - 1)),
                at.get((source, place + 1)),
                is_close=ranking.fits(query, "turn", self.count, *facts) or (fits and bool(timely)),
            )
            hits[number] = self._qualified(hit, period)
        return list(hits.values())

    def _qualified(self, hit: Hit, period: Period | None) -> Hit:
        """What is doubtful, outdated or long unused is there for one who looks, and does not come unasked."""
        item = hit.item
        if item.kind == "turn":
            # It was the evidence for such a claim, or was answered from one.
            query = """SELECT state FROM cards WHERE +state IN ('superseded', 'retracted') AND source IN (
                           SELECT source FROM edges WHERE end = 'run ' || ?1
                           UNION ALL SELECT source FROM given CROSS JOIN cards USING (name) WHERE run = ?1)"""
            if outdated := self.index.rows(query, item.name):
                return replace(hit, item=replace(item, state=outdated[0][0]), fits=False, score=hit.score * DEPRECATED)
        elif item.kind == "note" and item.name.startswith("memory/") and hit.fits and not period:
            filed = Cards(self.index.database).named(item.name)
            hit = replace(hit, fits=hit.score >= ranking.FITTING_PARAGRAPH) if filed and filed.tier == "cold" else hit
        return replace(hit, fits=False) if item.state == "unverified" else hit


def _nearness(day: str, period: Period | None) -> float:
    if not (day and period) or period.as_of:
        return 0.0
    late, early = ((date.fromisoformat(day) - each).days for each in (period.last, period.first))
    return (
        0.7 * max(0, 1 - late / TOLD_LATE) if late > 0 else 0.4 * max(0, 1 + early / TOLD_EARLY) if early < 0 else 1.0
    )
