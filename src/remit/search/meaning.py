"""The vectors of one kind of item, in memory."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy

from remit.search.index import Index
from remit.search.items import content_hash
from remit.search.lessons import Lesson
from remit.search.vectors import Vectors, unit

if TYPE_CHECKING:
    from remit.models.embedder import Vector

BATCH = 64
LESSON_PULL = 0.8  # of each past request on an item's vector, once it has five; a lone one might be chance


class Meaning:
    def __init__(self, index: Index, vectors: Vectors, shelves: Sequence[str]) -> None:
        self._index, self._vectors = index, vectors
        hashes = index.hashes(shelves)
        self._ids = list(hashes)
        self._rows = {number: row for row, number in enumerate(hashes)}
        self._matrix = numpy.zeros((len(hashes), vectors.embedder.size), numpy.float32)
        self.missing = hashes
        for row, vector in vectors.known(list(hashes.values())):
            self._matrix[row] = vector
            del self.missing[self._ids[row]]
        self._taught: tuple[object, list[int], Vector] | None = None

    def fill(self, first: Iterable[int], deadline: float, report: Callable[[int], None] = lambda done: None) -> None:
        """Embed what has no vector, beginning with `first`, until the deadline."""
        waiting = iter({**{number: "" for number in first if number in self.missing}, **self.missing})
        while time.monotonic() < deadline and (batch := list(islice(waiting, BATCH))):
            items = self._index.items(batch)
            done = self._vectors.compute({self.missing[n]: items[n].texts for n in batch if n in items}, deadline)
            for number in batch:
                if self.missing[number] in done:
                    self._matrix[self._rows[number]] = done[self.missing.pop(number)]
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
        rows = [self._rows[number] for number in lessons if number in self._rows and number not in self.missing]
        moved = self._matrix[rows]
        for place, row in enumerate(rows):
            own = [each for each in lessons[self._ids[row]] if each.request in of_request]
            for lesson in own:
                moved[place] += LESSON_PULL * min(1, 0.5 + len(own) / 10) * lesson.weight * of_request[lesson.request]
            moved[place] = unit(moved[place])
        self._taught = (lessons if len(known) == len(texts) else None), rows, moved

    def cosines(self, query: "Vector", also: Iterable[int], limit: int) -> dict[int, float]:
        """Of the nearest items, and of those in `also` that have a vector."""
        if not limit:
            known = [number for number in also if number in self._rows and number not in self.missing]
            own = numpy.einsum("ij,j->i", self._matrix[[self._rows[number] for number in known]], query)
            return dict(zip(known, own.tolist(), strict=True))
        # Not `@`: BLAS would wake a thread on every core, which takes longer than this does.
        all_of = numpy.einsum("ij,j->i", self._matrix, query)
        if self._taught:
            all_of[self._taught[1]] = numpy.einsum("ij,j->i", self._taught[2], query)
        nearest = numpy.argpartition(-all_of, limit)[:limit].tolist() if len(all_of) > limit else range(len(all_of))
        rows = [*nearest, *(self._rows[number] for number in also if number in self._rows)]
        return {self._ids[row]: float(all_of[row]) for row in rows if self._ids[row] not in self.missing}
