"""Search what a run in one working folder can reach. Every method blocks, and may be called from any thread."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import apsw

from remit.core import threads
from remit.core.errors import ModelError
from remit.core.updates import Listener, Notice, Progress, ignore
from remit.models.local import embedder
from remit.search import library_sources, ranking, sources, turns
from remit.search.graph import Graph
from remit.search.index import Index
from remit.search.items import KINDS, RECALLED, Hit, IndexSource, Item, Kind, content_hash
from remit.search.note_metadata import Cards
from remit.search.recall import Cosines, Recall
from remit.search.tokenizer import content_terms, spaced
from remit.search.usage_feedback import Lessons, catch_up
from remit.store.fs.cache import embeddings_folder
from remit.store.fs.layout import Layout
from remit.store.fs.locks import ProcessLock
from remit.store.journal.journal import Journal
from remit.store.journal.sqlite import discard, explained

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector
    from remit.search.embedding_cache import EmbeddingCache
    from remit.search.vector_index import VectorIndex

T = TypeVar("T")
CANDIDATES = 100
PATIENCE = 1.5  # seconds that a request waits for embeddings
NO_MODEL = "none"


@dataclass
class Stock:
    """One kind's items, as of the last look at their sources."""

    shelves: list[str]
    count: int
    tokens: int
    newest: int
    lessons: Lessons | None = None
    lessons_as_of: tuple[int, int] = (0, 0)
    meaning: "VectorIndex | None" = None


class Searcher:
    def __init__(self, layout: Layout, folder: Path, model: str, tools: Callable[[], list[IndexSource]]) -> None:
        """`model` names the embedding model. `tools` gives the shelves of tools as they now are."""
        self._layout, self._folder, self._model, self._tools = layout, folder, model, tools
        self._journal = Journal(layout.state)  # a connection of its own, for other threads
        self._path = layout.local / "index.db"
        self._lock = threading.RLock()
        self._index: Index | None = None
        self._stocks: dict[Kind, Stock] = {}
        self._vectors: Future[EmbeddingCache | None] | None = None
        self._last_query: tuple[str, Vector] | None = None
        self._deadline = 0.0
        self._patience = PATIENCE
        self._thorough = True
        self._listener: Listener = ignore
        self._said: set[str] = set()
        self._inode = 0
        self.clock = time.time
        self.zone: tzinfo | None = None  # the owner's

    def refresh(
        self, kinds: Sequence[Kind], listener: Listener, *, thorough: bool = True, patience: float = PATIENCE
    ) -> None:
        """Look at the sources again. The searches that follow wait `patience` seconds for embeddings, in all.

        Unless it is `thorough`, only the prose among the working folder's files is searched.
        """
        with self._lock:
            self._listener, self._thorough, self._patience, self._deadline = listener, thorough, patience, 0.0
            if self._path.parent != self._layout.state:
                self._using(self._heed_erasures)
            self._using(lambda index: [self._restock(index, kind) for kind in kinds])

    def _heed_erasures(self, index: Index) -> None:
        """Whoever forgot something on another machine could not reach this index."""
        if erased := self._journal.facts_after(index.mark("erased") or 0, "erased"):
            self._reopen(afresh=True).set_mark("erased", erased[-1][0])

    def search(self, query: str, kinds: Sequence[Kind], limit: int, *, words_only: bool = False) -> list[Hit]:
        """Best first."""
        hits = self._using(
            lambda index: [hit for kind in kinds for hit in self._search(index, query, kind, limit, words_only)]
        )
        return sorted(hits, key=lambda hit: -hit.score)[:limit]

    def renote(self, paths: Sequence[Path]) -> None:
        """Take in these notes, and what other processes have put in the index, without looking at all the rest."""

        def work(index: Index) -> None:
            self._stock(index, "note")
            index.sync(sources.some_notes(self._layout, paths), list(map(str, paths)))
            self._counted(index, "note", [sources.NOTES])

        self._using(work)

    def notes(self, ask: Callable[[Cards, Graph], T]) -> T:
        """Put a question about whole notes."""

        def work(index: Index) -> T:
            self._stock(index, "note")
            return ask(Cards(index.database), Graph(index.database))

        return self._using(work)

    def erase(self, holds: Callable[[str], bool]) -> None:
        """Throw the index away, and the vectors of all that holds some text. Only that leaves no trace of its words."""

        def work(index: Index) -> None:
            hashes = [
                name
                for name, *texts in index.database.execute("SELECT hash, name, summary, body FROM items")
                if holds(" ".join(texts))
            ]
            hashes += [
                content_hash({text: 1.0}) for (text,) in index.rows("SELECT request FROM lessons") if holds(text)
            ]
            if embeddings_folder().exists():
                from remit.search.embedding_cache import erase

                erase(hashes)
            self._reopen(afresh=True)

        self._using(work)

    def stock(self, kind: Kind) -> Stock:
        return self._using(lambda index: self._stock(index, kind))

    def named(self, kind: Kind, name: str) -> Item | None:
        found = self._using(lambda index: index.named(kind, [name], self._stock(index, kind).shelves))
        return next(iter(found.values()), None)

    def everything(self, kind: Kind) -> list[Hit]:
        def work(index: Index) -> list[Hit]:
            stock = self._stock(index, kind)
            briefs = stock.lessons.briefs if stock.lessons else {}
            items = sorted(index.on_shelves(stock.shelves).items(), key=lambda pair: pair[1].name)
            return [Hit(item, 0.0, True, "the library is small", briefs.get(number)) for number, item in items]

        return self._using(work)

    def complete(self, listener: Listener) -> None:
        """Index everything, and embed it, with the model downloaded if need be."""
        self.refresh(KINDS, listener, patience=math.inf)
        if self._model == NO_MODEL:
            return
        embedder.download(self._model, listener)
        embedder.load(self._model)
        self._vectors = None
        for kind in KINDS:
            self._using(lambda index, kind=kind: self._meaning(index, kind, ()))  # type: ignore[misc]

    def close(self) -> None:
        """Unless a thread whose caller was cancelled is still at work."""
        if self._lock.acquire(blocking=False):
            try:
                self._journal.close()
                if self._index:
                    self._index.close()
            finally:
                self._lock.release()

    def _using(self, work: Callable[[Index], T]) -> T:
        with self._lock, explained(self._path):
            try:
                if not self._index or not self._path.exists() or self._path.stat().st_ino != self._inode:
                    self._reopen()
                assert self._index
                return work(self._index)
            except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError):
                return work(self._reopen(afresh=True))

    def _reopen(self, *, afresh: bool = False) -> Index:
        if self._index:
            self._index.close()
        self._index, self._stocks = None, {}
        with ProcessLock(self._path.with_suffix(".lock")).held():  # else one could discard what another is creating
            if afresh or not self._path.exists():
                discard(self._path)
            self._index = Index(self._path)
            self._inode = self._path.stat().st_ino
        return self._index

    def _shelves(self, kind: Kind) -> list[IndexSource]:
        layout, folder = self._layout, self._folder
        match kind:
            case "skill":
                return library_sources.skills(layout, folder)
            case "tool":
                return self._tools()
            case "agent":
                return library_sources.agents(layout, folder)
            case "note":
                return [sources.notes(layout)]
        return sources.files(layout, folder, thorough=self._thorough)

    def _stock(self, index: Index, kind: Kind) -> Stock:
        return self._stocks.get(kind) or self._restock(index, kind)

    def _restock(self, index: Index, kind: Kind) -> Stock:
        if kind == "turn":
            if not turns.catch_up(index, self._journal, self.zone, time.monotonic() + self._patience):
                self._say("Not all past conversations can be searched yet. `remit index` takes in the rest.")
            return self._counted(index, kind, [turns.SHELF])
        found = self._shelves(kind)
        for warning in (warning for shelf in found for warning in index.sync(shelf)):
            self._say(warning)
        names = [shelf.name for shelf in found]
        stock = self._counted(index, kind, names)
        if kind == "note" and stock.count:
            with index.database:
                index.set_mark("uses", Cards(index.database).move(self._journal, index.mark("uses") or 0, self.clock()))
        if kind not in RECALLED:
            as_of = catch_up(index, self._journal), int(self.clock() // 86_400)
            if as_of != stock.lessons_as_of:
                stock.lessons, stock.lessons_as_of = Lessons(index, kind, names, self.clock()), as_of
        return stock

    def _counted(self, index: Index, kind: Kind, names: list[str]) -> Stock:
        stock, totals = self._stocks.get(kind), index.totals(names)
        if not stock or (stock.shelves, stock.count, stock.tokens, stock.newest) != (names, *totals):
            # Conversations are only ever added to.
            if meaning := stock.meaning if stock and kind == "turn" else None:
                meaning.catch_up()
            stock = self._stocks[kind] = Stock(names, *totals, meaning=meaning)
        return stock

    def _search(self, index: Index, query: str, kind: Kind, limit: int, words_only: bool) -> list[Hit]:
        stock, depth = self._stock(index, kind), max(CANDIDATES, limit)
        if not stock.count or not query.strip():
            return []
        if kind in RECALLED:

            def near(first: Sequence[int]) -> Cosines | None:
                meaning = None if words_only else self._meaning(index, kind, first)
                return (lambda text, also, most: meaning.cosines(self._embedded(text), also, most)) if meaning else None

            today = datetime.fromtimestamp(self.clock(), self.zone).date()
            return Recall(index, kind, stock.shelves, stock.count, today).search(query, limit, near)
        asked = index.stems(" ".join(content_terms(query)))
        words = index.match(query, kind, stock.shelves, depth)
        echoes, cosines = stock.lessons.echoes(asked) if stock.lessons else {}, {}
        if not words_only and (meaning := self._meaning(index, kind, list(words))):
            cosines = meaning.cosines(self._embedded(query), [*words, *echoes], depth)
        taught = len(stock.lessons.by_item) / stock.count if stock.lessons and cosines else 0.0
        scores = ranking.scores(query, kind, ranking.Evidence(words, cosines, echoes, taught))
        best = sorted(scores, key=lambda number: (-scores[number], number))[:limit]

        items = index.items(best)
        top = next((items[number] for number in best if number in items), None)
        share = (
            len(asked & index.stems(spaced(f"{top.name} {top.summary} {top.body[:1200]}"))) / len(asked)
            if top and asked and not cosines
            else 1
        )

        def hit(number: int, item: Item) -> Hit:
            text = f"{item.name} {item.summary}"
            facts = cosines.get(number), echoes.get(number, 0.0), len(asked & index.stems(spaced(text))), len(asked)
            brief = stock.lessons.briefs.get(number) if stock.lessons else None
            # By words alone each kind's best would score the same, however little of the query it has.
            score = scores[number] * (1 if cosines else 0.6 + 0.4 * share)
            return Hit(item, score, ranking.fits(query, kind, stock.count, *facts), ranking.why(*facts), brief)

        return [hit(number, item) for number, item in items.items()]

    def _embedded(self, query: str) -> "Vector":
        if not self._last_query or self._last_query[0] != query:
            vectors = self._vectors and self._vectors.result()
            assert vectors
            self._last_query = query, vectors.embedder.embed(query)
        return self._last_query[1]

    def _meaning(self, index: Index, kind: Kind, first: Sequence[int]) -> "VectorIndex | None":
        self._deadline = self._deadline or time.monotonic() + self._patience
        if not (vectors := self._loaded(index)):
            return None
        from remit.search.conversation_vectors import ConversationVectors
        from remit.search.vector_index import VectorIndex

        stock = self._stock(index, kind)
        form = ConversationVectors if kind == "turn" else VectorIndex
        meaning = stock.meaning = stock.meaning or form(index, vectors, stock.shelves)
        if total := len(meaning.missing):

            def report(done: int) -> None:
                if self._patience == math.inf and total > done:
                    self._listener(Progress(f"Embedding {kind}s", total - len(meaning.missing), total))

            meaning.fill(first, self._deadline, report)
            if meaning.missing:
                self._say("Some items are searched by words only so far. `remit index` embeds the rest.")
        if stock.lessons:
            meaning.learn(stock.lessons.by_item, self._deadline)
        return meaning

    def _loaded(self, index: Index) -> "EmbeddingCache | None":
        """None while the model is loading, or if there is none."""
        if self._model == NO_MODEL:
            return None
        if not self._vectors and not embedder.weights_of(self._model):
            if index.mark("said no model") != self._model:
                index.set_mark("said no model", self._model)
                self._say("Searching by words only. `remit index` downloads a small model to search by meaning too.")
            return None
        self._vectors = self._vectors or threads.start(self._load)
        try:
            return self._vectors.result(min(3600, max(0, self._deadline - time.monotonic())))
        except TimeoutError:
            return None
        except (ModelError, OSError, apsw.Error) as error:
            if self._patience == math.inf and not isinstance(error, ModelError):
                raise
            self._say(f"Searching by words only. {error}")
            return None

    def _load(self) -> "EmbeddingCache | None":
        from remit.search.embedding_cache import EmbeddingCache

        return EmbeddingCache(model) if (model := embedder.load(self._model)) else None

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._listener(Notice(text))
