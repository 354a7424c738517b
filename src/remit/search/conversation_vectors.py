"""The vectors of past conversations. These grow with every run, but start-up time and memory use must not.

Conversations are only ever added to. So their vectors are sealed into the index in blocks, at one byte per number, and
a search reads one block at a time. Only the vectors since the last block are held in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from remit.search.embedding_cache import EmbeddingCache
from remit.search.index import Index
from remit.search.vector_index import VectorIndex, dot_rows

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector

BLOCK = 1024  # items
_INT8_MAX = 127


class ConversationVectors(VectorIndex):
    def __init__(self, index: Index, cache: EmbeddingCache, source_names: Sequence[str]) -> None:
        self._model = cache.embedder.identity
        self._last_scan: tuple[Vector, Any, Any] | None = None  # a search asks twice about one query
        [(last_sealed,)] = index.rows("SELECT coalesce(max(last), 0) FROM blocks WHERE model = ?", self._model)
        super().__init__(index, cache, source_names, last_sealed)

    def catch_up(self) -> None:
        super().catch_up()
        self._seal_full_blocks()

    def embed_missing(
        self, first: Iterable[int], deadline: float, report: Callable[[int], None] = lambda done: None
    ) -> None:
        super().embed_missing(first, deadline, report)
        self._seal_full_blocks()

    def _seal_full_blocks(self) -> None:
        """Move each full block from memory to the index. All processes cut at the same places, so any may be first."""
        while len(ids := self._ids[:BLOCK]) == BLOCK and self.missing.keys().isdisjoint(ids):
            rows = self._matrix[:BLOCK]
            scales = numpy.maximum(numpy.abs(rows).max(axis=1), 1e-9) / _INT8_MAX
            quantized = numpy.rint(rows / scales[:, None]).astype(numpy.int8)
            block = (ids.tobytes(), scales.astype(numpy.float32).tobytes(), quantized.tobytes())
            self._index.rows("INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?, ?)", self._model, ids[-1], *block)
            self._after_id = ids[-1]
            self._ids = self._ids[BLOCK:]
            self._matrix = self._matrix[BLOCK:]
            self._last_scan = None

    def _scan_blocks(self, query: "Vector") -> tuple[Any, Any]:
        """Return the ids of all sealed items, in order, and their cosines with the query."""
        if not self._last_scan or self._last_scan[0] is not query:
            sql = "SELECT ids, scales, numbers FROM blocks WHERE model = ? AND last <= ? ORDER BY last"
            all_ids = []
            cosines = []
            for ids, scales, quantized in self._index.database.execute(sql, (self._model, self._after_id)):
                rows = numpy.frombuffer(quantized, numpy.int8).reshape(-1, len(query)).astype(numpy.float32)
                all_ids.append(numpy.frombuffer(ids, numpy.int64))
                cosines.append(dot_rows(rows, query) * numpy.frombuffer(scales, numpy.float32))
            self._last_scan = query, numpy.concatenate(all_ids), numpy.concatenate(cosines)
        return self._last_scan[1:]

    def cosines(self, query: "Vector", also: Iterable[int], limit: int) -> dict[int, float]:
        wanted = list(also)
        by_id = super().cosines(query, wanted, limit)
        if not self._after_id:  # nothing is sealed yet
            return by_id
        ids, cosines = self._scan_blocks(query)
        rows = numpy.flatnonzero(numpy.isin(ids, wanted)).tolist()
        rows += numpy.argpartition(-cosines, min(limit, len(ids) - 1))[:limit].tolist()
        by_id |= dict(zip(ids[rows].tolist(), cosines[rows].tolist(), strict=True))
        nearest = sorted(by_id, key=lambda item_id: -by_id[item_id])[:limit]
        kept = {*nearest, *wanted}
        return {item_id: cosine for item_id, cosine in by_id.items() if item_id in kept}
