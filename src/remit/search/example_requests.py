"""Score a request against the example requests of the built-in tools, by meaning and by words.

A package lists them in its `examples.md`, under a heading for each tool. `defaults/examples.md` has those of the
shipped skills, and under "none" requests that need nothing. Meaning carries over to languages that have no examples.
Words help where the embedding is weak, as on very short requests.
"""

import math
import re
from collections import Counter, defaultdict
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from remit.core import registry
from remit.search.items import content_hash
from remit.store.fs.layout import DEFAULTS

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector
    from remit.search.embedding_cache import EmbeddingCache

NO_TOOL = "none"
_NEAREST = 3  # examples of a tool, whose cosines are averaged
_PREFIX_LETTERS = 5  # of a word, so that its inflected forms match


@cache
def load_examples() -> dict[str, list[str]]:
    """Return the example requests of each tool, by its name."""
    examples: dict[str, list[str]] = {}
    for folder in (DEFAULTS, *map(files, registry.PACKAGES)):
        file = folder / "examples.md"
        if not file.is_file():
            continue
        for section in file.read_text("utf-8").split("## ")[1:]:
            name, *lines = section.strip().splitlines()
            examples.setdefault(name, []).extend(line.removeprefix("- ") for line in lines if line)
    return examples


def _list_prefixes(text: str) -> set[str]:
    return {word[:_PREFIX_LETTERS] for word in re.findall(r"[^\W\d_]+", text.casefold())}


@cache
def _count_prefixes() -> dict[str, Counter[str]]:
    """Return, for each beginning of a word, how many examples of each tool have it."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, examples in load_examples().items():
        for example in examples:
            for prefix in _list_prefixes(example):
                counts[prefix][name] += 1
    return dict(counts)


def score_by_words(request: str) -> dict[str, float]:
    """Return a score from 0 to 1 for each tool. A word counts if it is long, and mostly in that tool's examples."""
    scores = dict.fromkeys(load_examples(), 0.0)
    for prefix in _list_prefixes(request):
        counts = _count_prefixes().get(prefix, Counter())
        for name, count in counts.items():
            share = count / (counts.total() + 1)
            scores[name] += share**2 * len(prefix) / _PREFIX_LETTERS
    return {name: min(score, 1.0) for name, score in scores.items()}


class ExampleVectors:
    """The vectors of all example requests. They are embedded once on a machine, and then read from the cache."""

    def __init__(self, embeddings: "EmbeddingCache") -> None:
        import numpy

        from remit.search.embedding_cache import normalize

        hash_of = {text: content_hash({text: 1.0}) for examples in load_examples().values() for text in examples}
        hashes = list(hash_of.values())
        vectors = {hashes[position]: vector for position, vector in embeddings.look_up(hashes)}
        missing = {key: {text: 1.0} for text, key in hash_of.items() if key not in vectors}
        if missing:
            vectors |= embeddings.compute(missing, math.inf)
        # What all short requests have in common says nothing about the tool.
        self._centre = numpy.array(list(vectors.values()), numpy.float32).mean(axis=0)
        self._by_tool = {
            name: numpy.array([normalize(vectors[hash_of[text]] - self._centre) for text in examples])
            for name, examples in load_examples().items()
        }

    def score(self, request: "Vector") -> dict[str, float]:
        """Return, for each tool, the request's mean cosine with the nearest of its examples."""
        from remit.search.embedding_cache import normalize

        centred = normalize(request - self._centre)
        return {name: float(sum(sorted(rows @ centred)[-_NEAREST:])) / _NEAREST for name, rows in self._by_tool.items()}
