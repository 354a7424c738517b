"""Where the vectors of one kind's items are kept while they are searched."""

import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

import numpy

if TYPE_CHECKING:
    from remit.models.embedder import Vector

CHUNK = 1024  # rows


def times(rows: "Vector", query: "Vector") -> "Vector":
    """Not `@`: BLAS would wake a thread on every core, which takes longer than this does."""
    return numpy.asarray(numpy.einsum("ij,j->i", rows, query))


class InMemory:
    def __init__(self, width: int) -> None:
        self._all = numpy.zeros((0, width), numpy.float32)

    def grow(self, count: int) -> None:
        more = numpy.zeros((count, self._all.shape[1]), numpy.float32)
        self._all = numpy.concatenate([self._all, more]) if len(self._all) else more

    def put(self, row: int, vector: "Vector") -> None:
        self._all[row] = vector

    def rows(self, wanted: list[int]) -> "Vector":
        return self._all[wanted]

    def times(self, query: "Vector") -> "Vector":
        return times(self._all, query)


class OnDisk:
    """For conversations, which grow with every run: a service's memory must not. The file has no name."""

    def __init__(self, width: int, folder: Path) -> None:
        self._width, self._count = width, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lasts as long as this does)
        weakref.finalize(self, self._file.close)

    def grow(self, count: int) -> None:
        self._count += count
        self._file.truncate(4 * self._width * self._count)

    def put(self, row: int, vector: "Vector") -> None:
        self._file.seek(4 * self._width * row)
        self._file.write(vector.astype(numpy.float32).tobytes())

    def _read(self, row: int, count: int) -> "Vector":
        self._file.seek(4 * self._width * row)
        return numpy.frombuffer(self._file.read(4 * self._width * count), numpy.float32).reshape(-1, self._width)

    def rows(self, wanted: list[int]) -> "Vector":
        return numpy.concatenate([self._read(0, 0), *(self._read(row, 1) for row in wanted)])

    def times(self, query: "Vector") -> "Vector":
        return numpy.concatenate([times(self._read(row, CHUNK), query) for row in range(0, self._count + 1, CHUNK)])
