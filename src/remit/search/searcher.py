"""Search what a run in one working folder can reach. Every method blocks, and may be called from any thread."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import apsw

from remit.core import threads
from remit.core.errors import ModelError
from remit.core.updates import Listener, Notice, Progress, ignore
from remit.models.local import download, embedder
from remit.search import library_sources, manual, ranking, sources, turns, usage_feedback
from remit.search.example_requests import ExampleVectors
from remit.search.graph import Graph
from remit.search.index import DAY_SECONDS, Index, QueryWords
from remit.search.items import ABOUT_REMIT, KINDS, RECALLED, Hit, IndexSource, Item, Kind, content_hash
from remit.search.note_metadata import NoteCatalog
from remit.search.recall import CosineSearch, RecallSearch
from remit.search.tokenizer import MAX_FOREIGN_SHARE, content_terms, foreign_share, is_english
from remit.search.usage_feedback import Lessons
from remit.store.definitions.skill_discovery import find_shipped
from remit.store.fs.cache import embeddings_folder
from remit.store.fs.layout import Layout
from remit.store.fs.locks import ProcessLock
from remit.store.journal.journal import Journal
from remit.store.journal.sqlite import discard, explaining_errors

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector
    from remit.search.embedding_cache import EmbeddingCache
    from remit.search.vector_index import VectorIndex

T = TypeVar("T")
PATIENCE = 1.5  # seconds that a request waits for embeddings
NO_MODEL = "none"
_MAX_LOAD_SECONDS = 3600
_COVERAGE_BODY_CHARS = 1200  # of the best hit's body, in which the query's words are counted


@dataclass
class Inventory:
    """The indexed items of one kind, as of the last look at their sources."""

    source_names: list[str]
    count: int
    tokens: int
    newest_id: int
    lessons: Lessons | None = None
    lessons_as_of: tuple[int, int] = (0, 0)  # a position in the journal, and a day
    vectors: "VectorIndex | None" = None
    english_vectors: "VectorIndex | None" = None


class Searcher:
    def __init__(self, layout: Layout, folder: Path, model: str, tools: Callable[[], list[IndexSource]]) -> None:
        """`model` names the embedding model. `tools` returns the current sources of tools."""
        self._layout = layout
        self._folder = folder
        self._model = model
        self._tool_sources = tools
        self._journal = Journal(layout.state)  # a connection of its own, for other threads
        self._path = layout.local / "index.db"
        self._lock = threading.RLock()
        self._index: Index | None = None
        self._inode = 0  # of the open index, which another process may replace
        self._inventories: dict[Kind, Inventory] = {}
        self._model_in_use: str | None = None  # may be another, until that one has been downloaded
        self._loading_cache: Future[EmbeddingCache | None] | None = None
        self._loading_english_cache: Future[EmbeddingCache | None] | None = None
        self._last_query: tuple[str, Vector] | None = None
        self._examples: ExampleVectors | None = None
        self._deadline = 0.0
        self._patience = PATIENCE
        self._thorough = True
        self._listener: Listener = ignore
        self._notices_given: set[str] = set()
        self.outdated_copies: Callable[[], dict[Path, Path]] = dict  # ingested copies, with their changed sources
        self.clock = time.time
        self.zone: tzinfo | None = None  # the owner's

    def refresh(
        self, kinds: Sequence[Kind], listener: Listener, *, thorough: bool = True, patience: float = PATIENCE
    ) -> None:
        """Look at the sources again. The searches that follow wait `patience` seconds for embeddings, in all.

        Without `thorough`, only the prose among the working folder's files is searched.
        """
        with self._lock:
            self._listener = listener
            self._thorough = thorough
            self._patience = patience
            self._deadline = 0.0
            if self._path.parent != self._layout.state:
                self._with_index(self._rebuild_after_erasures)
            self._with_index(lambda index: [self._sync_kind(index, kind) for kind in kinds])

    def _rebuild_after_erasures(self, index: Index) -> None:
        """Discard the index if something was forgotten since: an erasure on another machine cannot reach it."""
        erasures = self._journal.events_of_types_after(index.get_mark("erased") or 0, "erased")
        if erasures:
            self._reopen(afresh=True).set_mark("erased", erasures[-1][0])

    def search(self, query: str, kinds: Sequence[Kind], limit: int, *, words_only: bool = False) -> list[Hit]:
        """Return the best hits of these kinds, best first."""

        def search_kinds(index: Index) -> list[Hit]:
            hits = []
            for kind in kinds:
                hits += self._search_kind(index, query, kind, limit, words_only)
            return hits

        return sorted(self._with_index(search_kinds), key=lambda hit: -hit.score)[:limit]

    def compare_with_examples(self, query: str) -> dict[str, float] | None:
        """Return how near the query is to each built-in tool's example requests. None if meaning cannot be searched."""

        def compare(index: Index) -> dict[str, float] | None:
            examples = self._prepare_examples(index)
            if not examples or not self._is_understood(query):
                return None
            return examples.score(self._embed_query(query))

        return self._with_index(compare)

    def _prepare_examples(self, index: Index) -> ExampleVectors | None:
        if not self._deadline:
            self._deadline = time.monotonic() + self._patience
        cache = self._wait_for_model(index)
        if cache and not self._examples:
            began = time.monotonic()
            self._examples = ExampleVectors(cache)
            self._deadline += time.monotonic() - began  # the notes keep their share of the time
        return self._examples

    def refresh_notes(self, paths: Sequence[Path]) -> None:
        """Index these notes, and notice what other processes have indexed, without looking at all the other notes."""

        def sync(index: Index) -> None:
            self._get_inventory(index, "note")
            index.sync(sources.partial_note_source(self._layout, paths), list(map(str, paths)))
            self._recount(index, "note", [sources.NOTES])

        self._with_index(sync)

    def notes(self, ask: Callable[[NoteCatalog, Graph], T]) -> T:
        """Run a query about whole notes, and return its result."""

        def run_query(index: Index) -> T:
            self._get_inventory(index, "note")
            return ask(NoteCatalog(index.database, self._today()), Graph(index.database))

        return self._with_index(run_query)

    def erase(self, matches: Callable[[str], bool]) -> None:
        """Delete the cached vector of every text that `matches`, and the whole index: only that leaves no trace."""

        def erase_from(index: Index) -> None:
            items = index.database.execute("SELECT hash, name, summary, body FROM items")
            hashes = [item_hash for item_hash, *texts in items if matches(" ".join(texts))]
            requests = index.rows("SELECT request FROM lessons")
            hashes += [content_hash({request: 1.0}) for (request,) in requests if matches(request)]
            if embeddings_folder().exists():
                from remit.search.embedding_cache import erase_embeddings

                erase_embeddings(hashes)
            self._reopen(afresh=True)

        self._with_index(erase_from)

    def stock(self, kind: Kind) -> Inventory:
        """Return how many items of a kind there are, and their size."""
        return self._with_index(lambda index: self._get_inventory(index, kind))

    def named(self, kind: Kind, name: str) -> Item | None:
        """Find a skill, tool or agent by its exact name."""

        def look_up(index: Index) -> Item | None:
            items = index.items_named(kind, [name], self._get_inventory(index, kind).source_names)
            return next(iter(items.values()), None)

        return self._with_index(look_up)

    def shipped_skill(self, name: str) -> Path | None:
        """Return the file of the shipped skill of this name, unless one of the owner's overrides it."""
        return find_shipped(self._layout, self._folder, name)

    def everything(self, kind: Kind) -> list[Hit]:
        """Return every item of a kind as a hit, in order of name."""

        def list_items(index: Index) -> list[Hit]:
            inventory = self._get_inventory(index, kind)
            briefs = inventory.lessons.briefs if inventory.lessons else {}
            items = sorted(index.items_in(inventory.source_names).items(), key=lambda pair: pair[1].name)
            return [Hit(item, 0.0, True, "the library is small", briefs.get(item_id)) for item_id, item in items]

        return self._with_index(list_items)

    def needs_preparing(self) -> bool:
        """Return whether the model is yet to be downloaded, or the index has never been embedded with it."""
        if self._model == NO_MODEL:
            return False
        if not embedder.find_weights(self._model):
            return not download.is_offline()
        return bool(self._with_index(lambda index: index.get_mark("embedded with")) != self._model)

    def prepare(self, listener: Listener) -> None:
        """Download the model, and embed all but the working folder's files. A failure is told once, and not raised."""
        try:
            embedder.download(self._model, listener)
            self.complete(ignore, [kind for kind in KINDS if kind != "file"])
        except ModelError as error:
            text = f"{error} Search by meaning is not set up. Remit tries again at its next start."
            if self._with_index(lambda index: index.get_mark("said not prepared")) != text:
                listener(Notice(text))
                self._with_index(lambda index: index.set_mark("said not prepared", text))

    def complete(self, listener: Listener, kinds: Sequence[Kind] = KINDS) -> None:
        """Index and embed everything of these kinds, downloading the model if needed."""
        self.refresh(kinds, listener, patience=math.inf)
        if self._model == NO_MODEL:
            return
        embedder.download(self._model, listener)
        embedder.load(self._model)
        self._use_model(self._model)
        self._with_index(self._prepare_examples)
        for kind in kinds:
            self._with_index(partial(self._prepare_vectors, kind=kind, first=()))
            self._with_index(partial(self._prepare_english_vectors, kind=kind, first=()))
        self._with_index(lambda index: index.set_mark("embedded with", self._model))

    def close(self) -> None:
        """Close the databases, unless a thread whose caller was cancelled is still using them."""
        if self._lock.acquire(blocking=False):
            try:
                self._journal.close()
                if self._index:
                    self._index.close()
            finally:
                self._lock.release()

    def _with_index(self, work: Callable[[Index], T]) -> T:
        """Call `work` under the lock. If the index turns out to be damaged, call it again with a new one."""
        with self._lock, explaining_errors(self._path):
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
        self._index = None
        self._inventories = {}
        with ProcessLock(self._path.with_suffix(".lock")).held():  # else one could discard what another is creating
            if afresh or not self._path.exists():
                discard(self._path)
            self._index = Index(self._path)
            self._inode = self._path.stat().st_ino
        return self._index

    def _list_sources(self, kind: Kind) -> list[IndexSource]:
        match kind:
            case "skill":
                return library_sources.skill_sources(self._layout, self._folder)
            case "tool":
                return self._tool_sources()
            case "agent":
                return library_sources.agent_sources(self._layout, self._folder)
            case "feature":
                return [manual.feature_source()]
            case "manual":
                return [manual.manual_source()]
            case "note":
                return [sources.live_note_source(self._layout, self.outdated_copies())]
        return sources.file_sources(self._layout, self._folder, thorough=self._thorough)

    def _get_inventory(self, index: Index, kind: Kind) -> Inventory:
        return self._inventories.get(kind) or self._sync_kind(index, kind)

    def _sync_kind(self, index: Index, kind: Kind) -> Inventory:
        """Bring the index up to date for one kind of item."""
        if kind == "turn":
            if not turns.index_new_turns(index, self._journal, self.zone, time.monotonic() + self._patience):
                self._notify_once("Not all past conversations can be searched yet. Run `remit index` to add the rest.")
            return self._recount(index, kind, [turns.SOURCE_NAME])
        index_sources = self._list_sources(kind)
        for source in index_sources:
            for warning in index.sync(source):
                self._notify_once(warning)
        source_names = [source.name for source in index_sources]
        inventory = self._recount(index, kind, source_names)
        if kind == "note" and inventory.count:
            with index.database:
                after = index.get_mark("uses") or 0
                index.set_mark("uses", NoteCatalog(index.database).update_tiers(self._journal, after, self.clock()))
        if kind not in RECALLED:
            as_of = usage_feedback.index_new_lessons(index, self._journal), int(self.clock() // DAY_SECONDS)
            if as_of != inventory.lessons_as_of:
                inventory.lessons = Lessons(index, kind, source_names, self.clock())
                inventory.lessons_as_of = as_of
        return inventory

    def _recount(self, index: Index, kind: Kind, source_names: list[str]) -> Inventory:
        """Return the kind's inventory, which is replaced if its items have changed."""
        old = self._inventories.get(kind)
        totals = index.totals(source_names)
        if old and (old.source_names, old.count, old.tokens, old.newest_id) == (source_names, *totals):
            return old
        new = Inventory(source_names, *totals)
        if kind == "turn" and old and old.vectors:  # conversations are only ever added to, so the vectors still hold
            old.vectors.catch_up()
            new.vectors = old.vectors
        self._inventories[kind] = new
        return new

    def _search_kind(self, index: Index, query: str, kind: Kind, limit: int, words_only: bool) -> list[Hit]:
        inventory = self._get_inventory(index, kind)
        if not inventory.count or not query.strip():
            return []

        def prepare_cosines(first: Sequence[int]) -> CosineSearch | None:
            vectors = None if words_only else self._prepare_vectors(index, kind, first)
            if vectors is None or not self._is_understood(query):
                return None
            english = self._prepare_english_vectors(index, kind, first) if is_english(query) else None

            def find_cosines(text: str, also: Iterable[int], nearest: int) -> dict[int, float]:
                vector = self._embed_query(text)
                cosines = vectors.cosines(vector, also, nearest)
                if english is None:
                    return cosines
                english_cosines = english.cosines(english.embed_query(text), cosines, nearest)
                return ranking.blend_cosines(
                    kind, vectors.cosines(vector, english_cosines, nearest) | cosines, english_cosines
                )

            return find_cosines

        if kind not in RECALLED:
            return _search_library(index, inventory, query, kind, limit, prepare_cosines)
        recall = RecallSearch(index, kind, inventory.source_names, inventory.count, self._today())
        return recall.search(query, limit, prepare_cosines)

    def _today(self) -> date:
        return datetime.fromtimestamp(self.clock(), self.zone).date()

    def _get_embedder(self) -> embedder.Embedder:
        assert self._loading_cache
        cache = self._loading_cache.result()
        assert cache
        return cache.embedder

    def _is_understood(self, query: str) -> bool:
        """Return whether the query's vector means anything. An English model's does not, for other scripts."""
        return self._get_embedder().is_multilingual or foreign_share(query) < MAX_FOREIGN_SHARE

    def _embed_query(self, query: str) -> "Vector":
        if not self._last_query or self._last_query[0] != query:
            self._last_query = query, self._get_embedder().embed(query)
        return self._last_query[1]

    def _prepare_vectors(self, index: Index, kind: Kind, first: Sequence[int]) -> "VectorIndex | None":
        """Return a kind's vectors, embedding missing ones until the deadline, beginning with the ids in `first`."""
        if not self._deadline:
            self._deadline = time.monotonic() + self._patience
        cache = self._wait_for_model(index)
        if not cache:
            return None
        inventory = self._get_inventory(index, kind)
        if not inventory.vectors:
            inventory.vectors = _open_vectors(index, cache, kind, inventory.source_names)
        return self._fill_vectors(inventory.vectors, inventory, kind, first)

    def _prepare_english_vectors(self, index: Index, kind: Kind, first: Sequence[int]) -> "VectorIndex | None":
        """Return the English model's vectors of a kind with many items, where it helps to tell them apart."""
        inventory = self._get_inventory(index, kind)
        has_many = kind not in ABOUT_REMIT and inventory.count >= ranking.MANY_ITEMS
        if not has_many or self._model_in_use != embedder.DEFAULT:
            return None
        if not self._loading_english_cache:
            self._loading_english_cache = threads.start(partial(_load_model, embedder.ENGLISH))
        cache = None
        with suppress(TimeoutError, ModelError, OSError, apsw.Error):  # the default model does without it
            cache = self._loading_english_cache.result(self._seconds_to_wait())
        if not cache:
            return None
        if not inventory.english_vectors:
            inventory.english_vectors = _open_vectors(index, cache, kind, inventory.source_names)
        return self._fill_vectors(inventory.english_vectors, inventory, kind, first)

    def _fill_vectors(
        self, vectors: "VectorIndex", inventory: Inventory, kind: Kind, first: Sequence[int]
    ) -> "VectorIndex":
        if vectors.missing:
            self._embed_missing(vectors, kind, first)
        if inventory.lessons:
            vectors.apply_lessons(inventory.lessons.by_item, self._deadline)
        return vectors

    def _seconds_to_wait(self) -> float:
        return min(_MAX_LOAD_SECONDS, max(0, self._deadline - time.monotonic()))

    def _embed_missing(self, vectors: "VectorIndex", kind: Kind, first: Sequence[int]) -> None:
        total = len(vectors.missing)

        def report(batch_size: int) -> None:
            if self._patience == math.inf and total > batch_size:
                self._listener(Progress(f"Embedding {kind}s", total - len(vectors.missing), total))

        vectors.embed_missing(first, self._deadline, report)
        if vectors.missing and kind not in ABOUT_REMIT:
            self._notify_once("Some items are searched by words only so far. `remit index` embeds the rest.")

    def _wait_for_model(self, index: Index) -> "EmbeddingCache | None":
        """Return the model's cache, or None if there is no model or it is still loading at the deadline."""
        if self._model == NO_MODEL:
            return None
        if self._model_in_use != self._model:
            available = embedder.choose_available(self._model)
            if not available:
                self._suggest_download(index)
                return None
            if available != self._model_in_use:
                self._use_model(available)
        assert self._loading_cache
        try:
            return self._loading_cache.result(self._seconds_to_wait())
        except TimeoutError:
            return None
        except (ModelError, OSError, apsw.Error) as error:
            if self._patience == math.inf and not isinstance(error, ModelError):
                raise
            self._notify_once(f"Searching by words only. {error}")
            return None

    def _suggest_download(self, index: Index) -> None:
        """Tell the owner, once for each model, that it can be downloaded."""
        if index.get_mark("said no model") != self._model:
            index.set_mark("said no model", self._model)
            self._notify_once(
                "Searching by words only, until a chat, the service or `remit index` downloads the embedding model."
            )

    def _use_model(self, name: str) -> None:
        """Begin to load a model, and drop the vectors of the one before it."""
        with self._lock:
            self._model_in_use = name
            self._loading_cache = threads.start(partial(_load_model, name))
            self._loading_english_cache = None
            self._last_query = None
            self._examples = None
            for inventory in self._inventories.values():
                inventory.vectors = None

    def _notify_once(self, text: str) -> None:
        if text not in self._notices_given:
            self._notices_given.add(text)
            self._listener(Notice(text))


def _open_vectors(index: Index, cache: "EmbeddingCache", kind: Kind, source_names: list[str]) -> "VectorIndex":
    """Open one model's vectors of a kind. The imports are late, since they load numpy."""
    from remit.search.conversation_vectors import ConversationVectors
    from remit.search.vector_index import VectorIndex

    vector_class = ConversationVectors if kind == "turn" else VectorIndex
    return vector_class(index, cache, source_names)


def _load_model(name: str) -> "EmbeddingCache | None":
    from remit.search.embedding_cache import EmbeddingCache

    model = embedder.load(name)
    return EmbeddingCache(model) if model else None


def _search_library(
    index: Index,
    inventory: Inventory,
    query: str,
    kind: Kind,
    limit: int,
    prepare_cosines: Callable[[Sequence[int]], CosineSearch | None],
) -> list[Hit]:
    """Search skills, tools or agents by words, meaning and past use."""
    lessons = inventory.lessons
    depth = max(ranking.CANDIDATES, limit)
    query_stems = index.stems(" ".join(content_terms(query)))
    bm25 = index.match(query, kind, inventory.source_names, depth)
    echoes = lessons.echoes(query_stems) if lessons else {}
    find_cosines = prepare_cosines(list(bm25))
    cosines = find_cosines(query, [*bm25, *echoes], depth) if find_cosines else {}
    share_with_lessons = len(lessons.by_item) / inventory.count if lessons and cosines else 0.0
    scores = ranking.score_items(kind, ranking.Signals(bm25, cosines, echoes, share_with_lessons))
    best_ids = ranking.best_ids(scores, limit)
    items = index.items_by_id(best_ids)

    query_words = QueryWords(index, query)
    factor = 1.0
    top = next((items[item_id] for item_id in best_ids if item_id in items), None)
    if top and query_words and not cosines:
        shared_words = query_words.count_in(f"{top.name} {top.summary} {top.body[:_COVERAGE_BODY_CHARS]}")
        factor = ranking.coverage_factor(shared_words / len(query_words))

    hits = []
    for item_id, item in items.items():
        shared_words = query_words.count_in(f"{item.name} {item.summary}")
        similarity = ranking.Similarity(cosines.get(item_id), echoes.get(item_id, 0.0), shared_words, len(query_words))
        fits = ranking.is_fitting(kind, inventory.count, similarity)
        brief = lessons.briefs.get(item_id) if lessons else None
        hits.append(Hit(item, scores[item_id] * factor, fits, ranking.explain(similarity), brief))
    return hits
