"""The vectors of past conversations, which grow with every run. Neither a start nor a service's memory may.

Conversations are only ever added to. So their vectors are sealed into the index in blocks, a byte to a number, and
a search reads one block at a time. Only those since the last block are held in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from remit.search.embedding_cache import EmbeddingCache
from remit.search.index import Index
from remit.search.vector_index import VectorIndex, times

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector

BLOCK = 1024  # items


class ConversationVectors(VectorIndex):
    def __init__(self, index: Index, vectors: EmbeddingCache, shelves: Sequence[str]) -> None:
        self._model = vectors.embedder.identity
        self._scanned: tuple[Vector, Any, Any] | None = None  # a search asks twice about one query
        [(sealed,)] = index.rows("SELECT coalesce(max(last), 0) FROM blocks WHERE model = ?", self._model)
        super().__init__(index, vectors, shelves, sealed)

    def catch_up(self) -> None:
        super().catch_up()
        self._seal()

    def fill(self, first: Iterable[int], deadline: float, report: Callable[[int], None] = lambda done: None) -> None:
        super().fill(first, deadline, report)
        self._seal()

    def _seal(self) -> None:
        """Every process cuts at the same places, so it does not matter which is first."""
        while len(ids := self._ids[:BLOCK]) == BLOCK and self.missing.keys().isdisjoint(ids):
            rows = self._matrix[:BLOCK]
            scales = numpy.maximum(numpy.abs(rows).max(axis=1), 1e-9) / 127
            numbers = numpy.rint(rows / scales[:, None]).astype(numpy.int8)
            block = (ids.tobytes(), scales.astype(numpy.float32).tobytes(), numbers.tobytes())
            self._index.rows("INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?)", self._model, ids[-1], *block)
            self._after, self._ids, self._matrix = ids[-1], self._ids[BLOCK:], self._matrix[BLOCK:]
            self._scanned = None

    def _scan(self, query: "Vector") -> tuple[Any, Any]:
        """The ids of all that is sealed, in order, and their cosines."""
        if not self._scanned or self._scanned[0] is not query:
            blocks = "SELECT ids, scales, numbers FROM blocks WHERE model = ? AND last <= ? ORDER BY last"
            all_ids, cosines = [], []
            for ids, scales, numbers in self._index.database.execute(blocks, (self._model, self._after)):
                rows = numpy.frombuffer(numbers, numpy.int8).reshape(-1, len(query)).astype(numpy.float32)
                all_ids.append(numpy.frombuffer(ids, numpy.int64))
                cosines.append(times(rows, query) * numpy.frombuffer(scales, numpy.float32))
            self._scanned = query, numpy.concatenate(all_ids), numpy.concatenate(cosines)
        return self._scanned[1:]

    def cosines(self, query: "Vector", also: Iterable[int], limit: int) -> dict[int, float]:
        found = super().cosines(query, wanted := list(also), limit)
        if not self._after:
            return found
        ids, cosines = self._scan(query)
        rows = numpy.flatnonzero(numpy.isin(ids, wanted)).tolist()
        rows += numpy.argpartition(-cosines, min(limit, len(ids) - 1))[:limit].tolist()
        found |= dict(zip(ids[rows].tolist(), cosines[rows].tolist(), strict=True))
        kept = {*sorted(found, key=lambda number: -found[number])[:limit], *wanted}
        return {number: cosine for number, cosine in found.items() if number in kept}
