"""The vectors of one kind of item, in memory."""

import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy

from remit.search.embedding_cache import EmbeddingCache, unit
from remit.search.index import Index
from remit.search.items import content_hash
from remit.search.usage_feedback import Lesson

if TYPE_CHECKING:
    from remit.models.local.embedder import Vector

BATCH = 64
LESSON_PULL = 0.8  # of each past request on an item's vector, once it has five; a lone one might be chance


def times(rows: "Vector", query: "Vector") -> "Vector":
    """Not `@`: BLAS would wake a thread on every core, which takes longer than this does."""
    return numpy.asarray(numpy.einsum("ij,j->i", rows, query))


class VectorIndex:
    def __init__(self, index: Index, vectors: EmbeddingCache, shelves: Sequence[str], after: int = 0) -> None:
        """Of the items with a higher id than `after`."""
        self._index, self._vectors, self._shelves, self._after = index, vectors, shelves, after
        self._matrix = numpy.zeros((0, vectors.embedder.size), numpy.float32)
        self._ids = array("q")  # in order, so that one's row is found by halving
        self.missing: dict[int, str] = {}
        self._taught: tuple[object, list[int], Vector] | None = None
        self.catch_up()

    def catch_up(self) -> None:
        """With the items that have been added since."""
        hashes, first = self._index.hashes(self._shelves, self._ids[-1] if self._ids else self._after), len(self._ids)
        self._ids.extend(hashes)
        more = numpy.zeros((len(hashes), self._matrix.shape[1]), numpy.float32)
        self._matrix = numpy.concatenate([self._matrix, more]) if first else more
        self.missing |= hashes
        for place, vector in self._vectors.known(list(hashes.values())):
            self._matrix[first + place] = vector
            del self.missing[self._ids[first + place]]

    def _rows_of(self, numbers: Iterable[int]) -> list[int]:
        """Of those that have a vector."""
        found = ((number, bisect_left(self._ids, number)) for number in numbers if number not in self.missing)
        return [row for number, row in found if row < len(self._ids) and self._ids[row] == number]

    def fill(self, first: Iterable[int], deadline: float, report: Callable[[int], None] = lambda done: None) -> None:
        """Embed what has no vector, beginning with `first`, until the deadline."""
        waiting = iter({**{number: "" for number in first if number in self.missing}, **self.missing})
        while time.monotonic() < deadline and (batch := list(islice(waiting, BATCH))):
            items = self._index.items(batch)
            done = self._vectors.compute({self.missing[n]: items[n].texts for n in batch if n in items}, deadline)
            for number in batch:
                if self.missing[number] in done:
                    self._matrix[bisect_left(self._ids, number)] = done[self.missing.pop(number)]
                elif number not in items:  # another process has removed it
                    del self.missing[number]
            self._taught = None
            report(len(batch))

    def learn(self, lessons: Mapping[int, Sequence[Lesson]], deadline: float) -> None:
        """Draw each item towards the requests that it served, and away from those that it failed."""
        if self._taught and self._taught[0] is lessons:
            return
        texts = {content_hash({each.request: 1.0}): each.request for taught in lessons.values() for each in taught}
        names = list(texts)
        known = {names[place]: vector for place, vector in self._vectors.known(names)}
        if absent := {name: {texts[name]: 1.0} for name in names if name not in known}:
            known |= self._vectors.compute(absent, deadline)
        of_request = {texts[name]: vector for name, vector in known.items()}
        moved = self._matrix[rows := self._rows_of(lessons)]
        for place, row in enumerate(rows):
            own = [each for each in lessons[self._ids[row]] if each.request in of_request]
            for lesson in own:
                moved[place] += LESSON_PULL * min(1, 0.5 + len(own) / 10) * lesson.weight * of_request[lesson.request]
            moved[place] = unit(moved[place])
        self._taught = (lessons if len(known) == len(texts) else None), rows, moved

    def cosines(self, query: "Vector", also: Iterable[int], limit: int) -> dict[int, float]:
        """Of the nearest items, and of those in `also` that have a vector."""
        if not limit:
            known = self._rows_of(also)
            return dict(zip((self._ids[row] for row in known), times(self._matrix[known], query).tolist(), strict=True))
        all_of = times(self._matrix, query)
        if self._taught:
            all_of[self._taught[1]] = times(self._taught[2], query)
        nearest = numpy.argpartition(-all_of, limit)[:limit].tolist() if len(all_of) > limit else range(len(all_of))
        rows = [*nearest, *self._rows_of(also)]
        return {self._ids[row]: float(all_of[row]) for row in rows if self._ids[row] not in self.missing}
