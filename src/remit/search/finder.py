"""Search a workspace and a working folder. Every method blocks, and may be called from any thread."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import apsw

from remit.core.live import Listener, Notice
from remit.search import shelves
from remit.search.index import Index, discard
from remit.search.items import Hit, Item, Kind
from remit.search.terms import STOP_WORDS, query_terms, spaced
from remit.store.database import explained
from remit.store.layout import Layout

T = TypeVar("T")
FITTING_SHARE = 1 / 3  # of a query's words
FITTING_WORDS = 4


class Finder:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._path = layout.state / "index.db"
        self._lock = threading.Lock()
        self._index: Index | None = None
        self._said: set[str] = set()

    def search(
        self, query: str, kinds: Sequence[Kind], folder: Path, listener: Listener, *, limit: int, thorough: bool = True
    ) -> list[Hit]:
        """Best first. Unless it is `thorough`, only the prose among the working folder's files is searched."""

        def work(index: Index) -> list[Hit]:
            hits = []
            for kind in kinds:
                names = self._refresh(index, kind, folder, listener, thorough)
                scores = index.match(query, kind, names, limit)
                hits += [Hit(item, scores[n], _fits(index, query, item)) for n, item in index.items(scores).items()]
            return sorted(hits, key=lambda hit: -hit.score)[:limit]

        return self._using(work)

    def complete(self, folder: Path, listener: Listener) -> None:
        self.search("", ("note", "file"), folder, listener, limit=1)

    def _refresh(self, index: Index, kind: Kind, folder: Path, listener: Listener, thorough: bool) -> list[str]:
        if kind == "note":
            wanted = [shelves.notes(self._layout)]
        else:
            wanted = [shelves.files(self._layout, folder, prose=each) for each in (True, False) if each or thorough]
        for shelf in wanted:
            index.sync(shelf.name, shelf.stamps, shelf.read)
            for warning in set(shelf.warnings) - self._said:
                self._said.add(warning)
                listener(Notice(warning))
        return [shelf.name for shelf in wanted]

    def _using(self, work: Callable[[Index], T]) -> T:
        with self._lock, explained(self._path):
            try:
                self._index = self._index or Index(self._path)
                return work(self._index)
            except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError):
                if self._index:
                    self._index.close()
                discard(self._path)
                self._index = Index(self._path)
                return work(self._index)


def _fits(index: Index, query: str, item: Item) -> bool:
    asked = index.stems(" ".join(term for term in query_terms(query) if term not in STOP_WORDS))
    shared = len(asked & index.stems(spaced(f"{item.name} {item.summary} {item.body}")))
    return shared > 0 and shared >= min(FITTING_WORDS, len(asked) * FITTING_SHARE)
