"""Rank paragraphs and conversation turns: by words and meaning, and then by neighbours, speakers, dates and links."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import PurePath
from typing import NamedTuple

from remit.search import ranking
from remit.search.graph import Graph
from remit.search.index import Index, QueryWords
from remit.search.items import Hit, Item, Kind
from remit.search.note_metadata import NoteCatalog, state_on
from remit.store.formats.dates import Period, period_in

# An item's "lead" is how far its score is above that of the weakest candidate. Items gain shares of others' leads.
# These are by offset in a dialogue: a reply often has none of the words of the question that it answers.
NEIGHBOUR_SHARES = {-1: 0.5, 1: 0.3, -2: 0.2}
SAME_DOCUMENT_SHARE = 0.25
NEIGHBOUR_SEEDS = 30  # how many of the best items have their neighbours scored too

SPEAKER_BONUS = 0.2
MIN_SPEAKER_LINES = 5
# Short turns are mostly courtesy.
LENGTH_WEIGHT = 0.1
SHORT_TURN_CHARS = 30
USUAL_TURN_CHARS = 150
LONG_TURN_CHARS = 400

DATE_BONUS = 0.4
# People speak of a thing after it happens, and less so before.
DAYS_AFTER = 14
NEARNESS_AFTER = 0.7
DAYS_BEFORE = 7
NEARNESS_BEFORE = 0.4

LINK_SEEDS = 2  # how many of the best notes have their links followed
LINKED_SHARE = 0.6
MAX_LINKED = 8
DEPRECATED_FACTOR = 0.7

# Takes a text, some ids and a limit. Returns the cosines of those items, and of that many of the nearest.
CosineSearch = Callable[[str, Iterable[int], int], dict[int, float]]


class _ItemFacts(NamedTuple):
    document: int
    position: int  # in its document
    day: str
    until: str
    state: str
    speaker: str
    length: int


class _LinkedHit(NamedTuple):
    score: float
    seed_id: int  # the hit that it is linked with
    reason: str


@dataclass
class RecallSearch:
    """One search of notes, files or turns."""

    index: Index
    kind: Kind
    source_names: Sequence[str]
    item_count: int
    today: date

    def __post_init__(self) -> None:
        self._facts: dict[int, _ItemFacts] = {}

    def search(
        self, query: str, limit: int, prepare_cosines: Callable[[Sequence[int]], CosineSearch | None]
    ) -> list[Hit]:
        """Return the best hits. `prepare_cosines` takes the ids to embed first, and gives None if there is no model."""
        period = period_in(query, self.today)
        depth = max(ranking.CANDIDATES, limit)
        undated_query = _strip_period(query, period)
        during = (period.first, period.last) if period else (date.max, date.max)
        bm25 = self.index.match(undated_query, self.kind, self.source_names, depth, during)
        self._load_ids(bm25)
        speakers = self._speakers_named_in(query, bm25)
        dated_ids = self._load_period(period, depth)

        topic = _strip_speakers(undated_query, speakers)
        find_cosines = prepare_cosines(list(bm25))
        cosines = find_cosines(topic, [*bm25, *dated_ids], depth) if find_cosines else {}
        known_share = self.index.share_of_known_words(undated_query, self.kind)
        matched = ranking.score_items(self.kind, ranking.Signals(bm25, cosines, {}, known_share=known_share))
        self._load_ids(matched)
        candidates = dict.fromkeys(dated_ids, ranking.FAINT_COSINE) | matched
        own_scores = {item_id: score for item_id, score in candidates.items() if self._is_valid(item_id, period)}

        if find_cosines and (neighbours := self._load_unscored_neighbours(own_scores)):
            for item_id, cosine in find_cosines(topic, neighbours, 0).items():
                cosines[item_id] = cosine
                if cosine > ranking.FAINT_COSINE and self._is_valid(item_id, period):
                    own_scores[item_id] = cosine

        scores = self._score_in_context(own_scores, speakers, period)
        linked = self._follow_links(scores, period) if self.kind == "note" else {}
        scores |= {item_id: link.score for item_id, link in linked.items()}
        best = {item_id: scores[item_id] for item_id in ranking.best_ids(scores, limit)}
        return self._build_hits(undated_query, best, cosines, linked, period)

    def _load_facts(self, from_clause: str, *values: object) -> list[int]:
        """Load the facts of the items that the SQL selects, and return their ids."""
        state = state_on(self.today)
        sql = f"SELECT items.id, source, place, day, until, {state}, speaker, length(body) FROM {from_clause}"
        rows = self.index.rows(sql, *values)
        self._facts |= {item_id: _ItemFacts(*facts) for item_id, *facts in rows}
        return [row[0] for row in rows]

    def _load_ids(self, ids: Iterable[int]) -> None:
        unknown = [item_id for item_id in ids if item_id not in self._facts]
        self._load_facts("json_each(?) CROSS JOIN items ON items.id = value", json.dumps(unknown))

    def _load_neighbours(self, ids: Iterable[int], offsets: Iterable[int]) -> list[int]:
        items = [self._facts[item_id] for item_id in ids]
        positions = [(item.document, item.position + offset) for offset in offsets for item in items]
        return self._load_facts(
            "json_each(?) CROSS JOIN items ON source = value ->> 0 AND place = value ->> 1", json.dumps(positions)
        )

    def _load_unscored_neighbours(self, scores: Mapping[int, float]) -> list[int]:
        """Load the items that would gain from the best ones, but have no score of their own yet."""
        seeds = sorted(scores, key=lambda item_id: -scores[item_id])[:NEIGHBOUR_SEEDS]
        neighbours = self._load_neighbours(seeds, [-offset for offset in NEIGHBOUR_SHARES])
        return [item_id for item_id in neighbours if item_id not in scores]

    def _load_period(self, period: Period | None, depth: int) -> list[int]:
        """Load the latest items that are dated within the period."""
        if not period or period.as_of:
            return []
        from_clause = (
            "items INDEXED BY by_day WHERE day != '' AND kind = ? AND day BETWEEN ? AND ? "
            "AND shelf IN (SELECT value FROM json_each(?)) ORDER BY day DESC LIMIT ?"
        )
        return self._load_facts(
            from_clause, self.kind, str(period.first), str(period.last), json.dumps(self.source_names), 2 * depth
        )

    def _speakers_named_in(self, query: str, ids: Iterable[int]) -> list[str]:
        """Return the speakers that the query names. A word before a colon is a speaker only if it is there often."""
        counts = Counter(self._facts[item_id].speaker for item_id in ids if item_id in self._facts)
        frequent = [name for name, count in counts.items() if name and count >= MIN_SPEAKER_LINES]
        return [name for name in frequent if re.search(rf"\b{re.escape(name)}\b", query)]

    def _is_valid(self, item_id: int, period: Period | None) -> bool:
        """Return whether an item may answer. A superseded one answers only a question about the time when it held."""
        facts = self._facts.get(item_id)
        if not facts or facts.state == "retracted":
            return False
        if period and period.as_of:
            had_ended = facts.until and facts.until <= str(period.last)
            return facts.day <= str(period.last) and not had_ended
        if facts.state != "superseded":
            return True
        return bool(period and facts.day <= str(period.last) and str(period.first) < facts.until)

    def _score_in_context(
        self, own_scores: Mapping[int, float], speakers: Sequence[str], period: Period | None
    ) -> dict[int, float]:
        """Adjust each item's own score for its document, neighbours, speaker, date, length and state."""
        if not own_scores:
            return {}
        ordered = sorted(own_scores.values(), reverse=True)
        baseline = ordered[min(ranking.CANDIDATES, len(ordered)) - 1]
        # By document and position.
        leads = {self._facts[item_id][:2]: max(0.0, score - baseline) for item_id, score in own_scores.items()}
        best_leads: dict[int, float] = {}
        for (document, _), lead in leads.items():
            best_leads[document] = max(lead, best_leads.get(document, 0.0))
        long_documents = {facts.document for facts in self._facts.values() if facts.position}

        scores = {}
        for item_id, score in own_scores.items():
            document, position, day, until, state, speaker, length = self._facts[item_id]
            if speaker and document in long_documents:  # only in a dialogue does one line answer another
                context = sum(
                    share * leads.get((document, position + offset), 0.0) for offset, share in NEIGHBOUR_SHARES.items()
                )
            else:  # any other paragraph is its own context
                context = leads[document, position] / 2
            score += SAME_DOCUMENT_SHARE * best_leads[document] + context
            speaker_bonus = SPEAKER_BONUS if speaker in speakers else 0.0
            nearness = 1 if until and period else _date_nearness(day, period)
            score += speaker_bonus + DATE_BONUS * nearness
            if speaker:
                clamped_length = min(LONG_TURN_CHARS, max(SHORT_TURN_CHARS, length))
                score += LENGTH_WEIGHT * math.log(clamped_length / USUAL_TURN_CHARS)
            if state and not until:
                score *= DEPRECATED_FACTOR
            scores[item_id] = score
        return _scale_down(scores, ceiling=ordered[0] + DATE_BONUS if period else ordered[0])

    def _follow_links(self, scores: Mapping[int, float], period: Period | None) -> dict[int, _LinkedHit]:
        """Score the first paragraphs of the notes that the graph links with the best hits."""
        first_paragraph = (
            "items WHERE place = 0 AND source IN (SELECT source FROM cards WHERE name = ? AND type != 'Entity')"
        )
        graph = Graph(self.index.database)
        seed_ids = sorted(scores, key=lambda item_id: -scores[item_id])[:LINK_SEEDS]
        linked = {}
        for seed_id, seed in self.index.items_by_id(seed_ids).items():
            score = LINKED_SHARE * scores[seed_id]
            for name, reason in graph.related_notes(seed.name, MAX_LINKED).items():
                for item_id in self._load_facts(first_paragraph, name):
                    if self._is_valid(item_id, period) and score > scores.get(item_id, 0.0):
                        linked[item_id] = _LinkedHit(score, seed_id, reason)
        return linked

    def _build_hits(
        self,
        query: str,
        scores: Mapping[int, float],
        cosines: Mapping[int, float],
        linked: Mapping[int, _LinkedHit],
        period: Period | None,
    ) -> list[Hit]:
        """Turn the scores, which come best first, into hits."""
        items = self.index.items_by_id([*scores, *self._load_neighbours(scores, (-1, 1))])
        by_position = {self._facts[item_id][:2]: item for item_id, item in items.items()}
        query_words = QueryWords(self.index, query)
        hits: dict[int, Hit] = {}
        coverage = 1.0
        for item_id, score in scores.items():
            item = items.get(item_id)
            if item is None:
                continue
            title = _title_of(item)
            shared_words = query_words.count_in(f"{title} {item.body}")
            is_in_title = bool(shared_words and query_words.count_in(title))
            similarity = ranking.Similarity(cosines.get(item_id), 0.0, shared_words, len(query_words), is_in_title)
            if query_words and not hits and not cosines:  # the best hit of a search by words alone
                coverage = shared_words / len(query_words)

            fits = ranking.is_fitting(self.kind, self.item_count, similarity)
            reason = ranking.explain(similarity)
            is_in_period = _date_nearness(item.day, period) == 1
            if is_in_period:
                fits = fits or len(query_words) < 2 or shared_words > 0
                reason += ", its date"
            if item_id in linked:
                seed = hits.get(linked[item_id].seed_id)
                fits = fits or (seed is not None and seed.fits)
                reason = linked[item_id].reason

            document, position = self._facts[item_id][:2]
            hit = Hit(
                item,
                score * ranking.coverage_factor(coverage),
                fits,
                reason,
                before=by_position.get((document, position - 1)),
                after=by_position.get((document, position + 1)),
                is_close=ranking.is_fitting("turn", self.item_count, similarity) or (fits and is_in_period),
            )
            hits[item_id] = self._demote_if_doubtful(hit, period)
        return list(hits.values())

    def _demote_if_doubtful(self, hit: Hit, period: Period | None) -> Hit:
        """Keep what is unverified, outdated or long unused from being offered unasked. A search still finds it."""
        item = hit.item
        if item.kind == "turn":
            # A turn is outdated if it was the evidence for an outdated claim, or was answered from one.
            state = state_on(self.today)
            sql = f"""SELECT {state} FROM cards WHERE {state} IN ('superseded', 'retracted') AND source IN (
                         SELECT source FROM edges WHERE end = 'run ' || ?1
                         UNION ALL SELECT source FROM given CROSS JOIN cards USING (name) WHERE run = ?1)"""
            outdated = self.index.rows(sql, item.name)
            if outdated:
                item = replace(item, state=outdated[0][0])
                return replace(hit, item=item, fits=False, score=hit.score * DEPRECATED_FACTOR)
        elif item.kind == "note" and item.name.startswith("memory/") and hit.fits and not period:
            card = NoteCatalog(self.index.database).named(item.name)
            if card and card.tier == "cold":
                hit = replace(hit, fits=hit.score >= ranking.PARAGRAPH_THRESHOLD)
        if item.state == "unverified":
            return replace(hit, fits=False)
        return hit


def _title_of(item: Item) -> str:
    """Return an item's name and headings. The extension is left out, or a request about any file would share it."""
    name = "" if item.kind == "turn" else item.searched_name.removesuffix(PurePath(item.name).suffix)
    return f"{name} {item.summary}"


def _strip_period(query: str, period: Period | None) -> str:
    """Remove words such as "last week", which the items themselves would not contain."""
    if period and (period.relative or period.as_of):
        return f"{query[: period.words[0]]} {query[period.words[1] :]}"
    return query


def _strip_speakers(query: str, speakers: Sequence[str]) -> str:
    """Remove the speakers' names. They are no part of the topic, and a name would match every greeting."""
    if not speakers:
        return query
    return re.sub(rf"\b({'|'.join(map(re.escape, speakers))})(['\u2019]s)?\b", "", query)


def _scale_down(scores: dict[int, float], ceiling: float) -> dict[int, float]:
    """Bring the scores back to the scale that other kinds of item are on."""
    highest = max(scores.values())
    if highest <= 0:
        return scores
    scale = min(1.0, ceiling / highest)
    return {item_id: score * scale for item_id, score in scores.items()}


def _date_nearness(day: str, period: Period | None) -> float:
    """Return 1 for a day within the period, less for one shortly before or after it, and otherwise 0."""
    if not day or not period or period.as_of:
        return 0.0
    when = date.fromisoformat(day)
    if when > period.last:
        return NEARNESS_AFTER * max(0, 1 - (when - period.last).days / DAYS_AFTER)
    if when < period.first:
        return NEARNESS_BEFORE * max(0, 1 - (period.first - when).days / DAYS_BEFORE)
    return 1.0
