"""The vectors of one kind of item, in memory."""

import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy

from remit.search.embedding_cache import EmbeddingCache, normalize
from remit.search.index import Index
from remit.search.items import content_hash
from remit.search.usage_feedback import Lesson

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector

BATCH = 64
LESSON_PULL = 0.8  # of each past request on an item's vector
# A lone lesson might be chance. The pull starts at this share, and is whole once an item has five lessons.
BASE_CONFIDENCE = 0.5
LESSONS_PER_CONFIDENCE = 10


def dot_rows(rows: "Vector", query: "Vector") -> "Vector":
    """Return `rows @ query`, without BLAS: waking its thread on every core takes longer than this does."""
    return numpy.asarray(numpy.einsum("ij,j->i", rows, query))


class _AdjustedVectors(NamedTuple):
    """The vectors of the items that lessons have moved."""

    lessons: object  # those that were applied, or None if some could not be embedded in time
    rows: list[int]
    vectors: "Vector"


class VectorIndex:
    """Holds the vectors of the items with a higher id than `after_id`."""

    def __init__(self, index: Index, cache: EmbeddingCache, source_names: Sequence[str], after_id: int = 0) -> None:
        self._index = index
        self._cache = cache
        self._source_names = source_names
        self._after_id = after_id
        self._matrix = numpy.zeros((0, cache.embedder.size), numpy.float32)
        self._ids = array("q")  # sorted, so that an id's row is found by bisection
        self.missing: dict[int, str] = {}  # the hashes of the items that have no vector yet, by id
        self._adjusted: _AdjustedVectors | None = None
        self.catch_up()

    def catch_up(self) -> None:
        """Add the items that have been indexed since last time, with their vectors if those are cached."""
        last_id = self._ids[-1] if self._ids else self._after_id
        hashes = self._index.prose_hashes(self._source_names, last_id)
        first_row = len(self._ids)
        self._ids.extend(hashes)
        new_rows = numpy.zeros((len(hashes), self._matrix.shape[1]), numpy.float32)
        self._matrix = numpy.concatenate([self._matrix, new_rows]) if first_row else new_rows
        self.missing |= hashes
        for offset, vector in self._cache.look_up(list(hashes.values())):
            self._matrix[first_row + offset] = vector
            del self.missing[self._ids[first_row + offset]]

    def _rows_of(self, ids: Iterable[int]) -> list[int]:
        """Return the rows of those items that have a vector."""
        rows = []
        for item_id in ids:
            if item_id not in self.missing:
                row = bisect_left(self._ids, item_id)
                if row < len(self._ids) and self._ids[row] == item_id:
                    rows.append(row)
        return rows

    def embed_missing(
        self, first: Iterable[int], deadline: float, report: Callable[[int], None] = lambda done: None
    ) -> None:
        """Embed the items that have no vector, beginning with `first`, until the deadline."""
        urgent = [item_id for item_id in first if item_id in self.missing]
        waiting = iter(dict.fromkeys([*urgent, *self.missing]))
        while time.monotonic() < deadline and (batch := list(islice(waiting, BATCH))):
            items = self._index.items_by_id(batch)
            texts = {self.missing[item_id]: items[item_id].texts for item_id in batch if item_id in items}
            computed = self._cache.compute(texts, deadline)
            for item_id in batch:
                if self.missing[item_id] in computed:
                    self._matrix[bisect_left(self._ids, item_id)] = computed[self.missing.pop(item_id)]
                elif item_id not in items:  # another process has removed it
                    del self.missing[item_id]
            self._adjusted = None
            report(len(batch))

    def apply_lessons(self, lessons: Mapping[int, Sequence[Lesson]], deadline: float) -> None:
        """Move each item towards the requests that it served, and away from those that it failed."""
        if self._adjusted and self._adjusted.lessons is lessons:
            return
        requests = dict.fromkeys(lesson.request for of_item in lessons.values() for lesson in of_item)
        request_vectors = self._embed_requests(requests, deadline)
        rows = self._rows_of(lessons)
        moved = self._matrix[rows]
        for position, row in enumerate(rows):
            usable = [lesson for lesson in lessons[self._ids[row]] if lesson.request in request_vectors]
            confidence = min(1, BASE_CONFIDENCE + len(usable) / LESSONS_PER_CONFIDENCE)
            for lesson in usable:
                moved[position] += LESSON_PULL * confidence * lesson.weight * request_vectors[lesson.request]
            moved[position] = normalize(moved[position])
        is_complete = len(request_vectors) == len(requests)
        self._adjusted = _AdjustedVectors(lessons if is_complete else None, rows, moved)

    def _embed_requests(self, requests: Iterable[str], deadline: float) -> dict[str, "Vector"]:
        """Return the vector of each request that is cached, or can be embedded by the deadline."""
        by_hash = {content_hash({request: 1.0}): request for request in requests}
        hashes = list(by_hash)
        vectors = {hashes[position]: vector for position, vector in self._cache.look_up(hashes)}
        uncached = {key: {request: 1.0} for key, request in by_hash.items() if key not in vectors}
        if uncached:
            vectors |= self._cache.compute(uncached, deadline)
        return {by_hash[key]: vector for key, vector in vectors.items()}

    def embed_query(self, query: str) -> "Vector":
        return self._cache.embedder.embed(query)

    def cosines(self, query: "Vector", also: Iterable[int], limit: int) -> dict[int, float]:
        """Return the cosines of the `limit` nearest items, and of those in `also` that have a vector."""
        if not limit:
            rows = self._rows_of(also)
            ids = (self._ids[row] for row in rows)
            return dict(zip(ids, dot_rows(self._matrix[rows], query).tolist(), strict=True))
        by_row = dot_rows(self._matrix, query)
        if self._adjusted:
            by_row[self._adjusted.rows] = dot_rows(self._adjusted.vectors, query)
        nearest = numpy.argpartition(-by_row, limit)[:limit].tolist() if len(by_row) > limit else range(len(by_row))
        rows = [*nearest, *self._rows_of(also)]
        return {self._ids[row]: float(by_row[row]) for row in rows if self._ids[row] not in self.missing}
