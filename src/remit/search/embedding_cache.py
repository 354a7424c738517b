"""A cache of embeddings by content hash, shared by all workspaces."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import apsw
import numpy

from remit.models.local.embedder import Embedder
from remit.store.fs.cache import embeddings_folder
from remit.store.journal.sqlite import connect, discard

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector

WORKERS = min(8, os.cpu_count() or 1)


def normalize(vector: "Vector") -> "Vector":
    """Scale a vector to length 1."""
    return numpy.asarray(vector / (numpy.linalg.norm(vector) or 1), numpy.float32)


def erase_embeddings(hashes: Sequence[str]) -> None:
    """Delete these embeddings from the cache of every model, since a vector reveals roughly what its text said."""
    for path in embeddings_folder().glob("*.db"):
        with suppress(apsw.CorruptError, apsw.NotADBError, apsw.SQLError), closing(connect(path)) as database:
            database.pragma("secure_delete", True)
            database.execute(
                "DELETE FROM vectors WHERE hash IN (SELECT value FROM json_each(?))", (json.dumps(hashes),)
            )
            database.pragma("wal_checkpoint", "truncate")


class EmbeddingCache:
    """One model's embeddings. A damaged cache is thrown away."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self._path = embeddings_folder() / f"{embedder.identity}.db"
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            self._open()
        except (apsw.CorruptError, apsw.NotADBError):
            self._recreate()

    def _open(self) -> None:
        self._database = connect(self._path)
        self._database.transaction_mode = "IMMEDIATE"
        self._database.execute("CREATE TABLE IF NOT EXISTS vectors (hash TEXT UNIQUE, vector BLOB)")

    def _recreate(self) -> None:
        discard(self._path)
        self._open()

    def look_up(self, hashes: Sequence[str]) -> Iterator[tuple[int, "Vector"]]:
        """Yield the vectors that are cached, each with its position in `hashes`."""
        sql = "SELECT key, vector FROM json_each(?) CROSS JOIN vectors ON hash = value"
        try:
            for position, stored in self._database.execute(sql, (json.dumps(hashes),)):
                yield position, numpy.frombuffer(stored, numpy.float16)
        except apsw.CorruptError:
            self._database.close()
            self._recreate()

    def compute(self, wanted: Mapping[str, Mapping[str, float]], deadline: float) -> dict[str, "Vector"]:
        """Embed and cache the weighted texts of each hash. Whatever is not begun by the deadline is left out."""

        def embed_mixture(texts: Mapping[str, float]) -> "Vector | None":
            if time.monotonic() >= deadline:
                return None
            vectors = [weight * self.embedder.embed(text) for text, weight in texts.items()]
            return normalize(numpy.sum(vectors, axis=0)).astype(numpy.float16).astype(numpy.float32)

        hashes = list(wanted)  # another process may have embedded some since the caller looked
        cached = {hashes[position]: vector.astype(numpy.float32) for position, vector in self.look_up(hashes)}
        uncached = {key: texts for key, texts in wanted.items() if key not in cached}
        with ThreadPoolExecutor(WORKERS) as pool:
            results = zip(uncached, pool.map(embed_mixture, uncached.values()), strict=True)
            computed = {key: vector for key, vector in results if vector is not None}
        with self._database:
            rows = [(key, vector.astype(numpy.float16).tobytes()) for key, vector in computed.items()]
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        return cached | computed
