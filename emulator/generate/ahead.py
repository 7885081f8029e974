"""Reading ahead, for the many small tasks into which Dask cuts one year of a long run of days.

A chunk holds a whole run, so a year is a sliver of it, and setting up its task costs several times
its values. Each field also repeats the work of others: `tasmin` and `tasmax` both need `tas`.

So once two fields were read, the rest are made together, and once two rows were, so are the next
few. They wait here for their own tasks. That is a guess, as those may select other days, or go to
another worker. But a value has the same bits in any block, so a wrong guess costs only time, and
wrong guesses end the guessing, by using up its room.
"""

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from itertools import product
from math import prod
from typing import NamedTuple

from emulator.core.arrays import Array

WORTH_A_TASK = 2**21  # values of one field: several times as much work as the set-up
MOST_KEPT = 2**27  # values that wait for their tasks: half a gigabyte
YEAR = 365  # steps; fewer take as long to make


class Box(NamedTuple):
    """The positions that a task reads, in one part of a call."""

    part: int
    members: range
    steps: range
    space: tuple[range, ...]

    @property
    def size(self) -> int:
        return prod(map(len, (self.members, self.steps, *self.space)))

    def cut_from(self, values: Array, block: "Box") -> Array:
        """Take its values from those of a block that is wider in space."""
        pairs = zip(self.space, block.space, strict=True)
        spans = (slice(own.start - wider.start, own.stop - wider.start) for own, wider in pairs)
        return values[slice(None), slice(None), *spans]


# Gives some fields (members, steps, *space) in a box, on a number of threads.
Make = Callable[[Sequence[int], Box, int], Sequence[Array]]
Piece = tuple[int, Box]  # of one field


class ReadAhead:
    """Hands out boxes of fields, and makes them with their neighbours. Threads may share it."""

    def __init__(
        self, fields: Collection[int], chunks: Sequence[Collection[range]], cells: int
    ) -> None:
        """Only these fields are made ahead, and only in these chunks of each axis of space.

        cells: how many stand behind each point, which for a mean is more than one.
        """
        self._fields = sorted(fields)
        self._widths = [max(map(len, axis), default=1) for axis in chunks]
        self._chunks = [
            {span.start // width: span for span in list(axis)}
            for axis, width in zip(chunks, self._widths, strict=True)
        ]
        self._cells = cells
        self._lock = threading.Lock()
        self._seen_threads: set[int] = set()
        self._seen_fields: set[int] = set()
        self._seen_spans: list[set[range]] = [set() for _ in chunks]
        self._begun: set[Piece] = set()
        self._waiting: dict[Piece, Future[Array]] = {}
        self._kept = 0

    def read(self, field: int, box: Box, make: Make) -> Array:
        with self._lock:
            self._seen_threads.add(threading.get_ident())
            if coming := self._waiting.pop((field, box), None):
                self._kept -= box.size * self._cells
            else:
                self._begun.add((field, box))
                fields, spans = self._fields_with(field, box), self._spans_with(box)
                promised = self._promise(fields, box, spans)
        if coming:
            return coming.result()

        block = box._replace(space=tuple(range(axis[0].start, axis[-1].stop) for axis in spans))
        threads = min(len(self._seen_threads), 1 + len(promised))  # Dask's, which will only wait
        try:
            made = dict(zip(fields, make(fields, block, threads), strict=True))
        except BaseException as error:
            for future in promised.values():
                future.set_exception(error)
            raise
        for (other, piece), future in promised.items():
            future.set_result(piece.cut_from(made[other], block))
        return box.cut_from(made[field], block)

    def _fields_with(self, field: int, box: Box) -> list[int]:
        self._seen_fields.add(field)
        # Dask takes one field after another, so the rest wait long. They leave room for rows.
        has_room = self._kept < MOST_KEPT / 2
        is_small = prod(map(len, box.space)) <= self._points(box)
        if len(self._seen_fields) > 1 and has_room and is_small:
            return [field, *(one for one in self._fields if (one, box) not in self._begun)]
        return [field]

    def _spans_with(self, box: Box) -> list[list[range]]:
        """Return the chunks around a box, along each axis in which whole chunks are being read."""
        count = self._points(box) // prod(self._widths) if self._kept < MOST_KEPT else 1
        spans = [[span] for span in box.space]
        for axis, span in reversed([*enumerate(box.space)]):  # along a row first, as cells are kept
            chunks, seen = self._chunks[axis], self._seen_spans[axis]
            seen.add(span)
            at = span.start // self._widths[axis]
            if count > 1 and len(seen) > 1 and chunks.get(at) == span:
                first = at - at % count
                near = [one for one in range(first, first + count) if one in chunks]
                spans[axis] = [chunks[one] for one in near]
                count //= near[-1] + 1 - near[0]
        return spans

    def _points(self, box: Box) -> int:
        """Return how many points are worth a task, with a box's members and steps."""
        return WORTH_A_TASK // (len(box.members) * max(len(box.steps), YEAR) * self._cells)

    def _promise(
        self, fields: list[int], box: Box, spans: list[list[range]]
    ) -> dict[Piece, Future[Array]]:
        """Keep a place for each piece that is made ahead, unless a task has begun it."""
        pieces = product(fields, (box._replace(space=space) for space in product(*spans)))
        promised: dict[Piece, Future[Array]] = {
            piece: Future() for piece in pieces if piece not in self._begun
        }
        self._begun.update(promised)
        self._waiting |= promised
        self._kept += sum(piece.size for _, piece in promised) * self._cells
        return promised
