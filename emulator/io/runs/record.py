"""Read a record, whose values may have gaps, as days or as monthly means.

Each value is read once, into scratch space. Only then is it known which points are cells: those at
which every variable has data. A cell may lack a tenth of its values, and under half of any one
calendar month's, so that it has all seasons and any two variables have some years in common.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.calendars import step_days, step_edges
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, listing, option, track
from emulator.core.scratch import ScratchArray, scratch_space
from emulator.io.runs.cells import common_points, grid_of_cells
from emulator.io.runs.fields import BLOCK_VALUES, Box
from emulator.io.runs.observed import with_elevation
from emulator.io.runs.plan import MOST_MISSING, Plan
from emulator.io.runs.reader import Block, Reader, split_steps
from emulator.io.runs.reading import Reading
from emulator.io.runs.timeline import ANNUAL, MONTHLY, Timeline
from emulator.io.runs.variables import Extent

HALF = 0.5  # of a month's days give it a mean
NO_CELL = 0.95  # a point that lacks more of its values than this has only stray ones
MOST_READINGS = 5  # of one variable, each of which may mend one more fault
WIDTH = 256  # cells, which lie together in scratch space


class _Part(NamedTuple):
    """What one thread reads at a time: consecutive days, months or years."""

    first: int
    block: Block
    coverage: Array  # (points,) how many of those steps' values the files had


class Record:
    """The values of a record's variables, by their names in its files, in the plan's units."""

    def __init__(self, plan: Plan, reading: Reading, as_days: bool) -> None:
        """Read the record. Unless `as_days`, average what is finer than months to those."""
        self.plan = plan
        self.reader = Reader(plan, reading)
        self.extents: dict[str, Extent] = {}
        self.missing: dict[str, Array] = {}  # (cells,) the share of its values that each lacks
        self._as_days = as_days
        self._values: dict[str, ScratchArray] = {}
        self.space = scratch_space(self._likely_bytes(), f"Reading {plan.described}")
        try:
            self.grid = self._choose_cells(self._read_and_mend())
        except BaseException:
            self.close()
            raise

    def take(self, name: str, cells: slice | Array) -> Array:
        """Return (steps, cells) as float32, with NaN in the gaps. The cells must be ascending."""
        return self._values[name].take(0, cells)[:, 0]

    def close(self) -> None:
        self.space.close()

    def _months(self, line: Timeline) -> Array:
        """Return the calendar month, from 0, of each step that is kept. Years have 0."""
        months = np.tile(np.arange(line.months), len(self.plan.years))
        if self._as_days:
            lengths = step_days(self.plan.years, 12, self.plan.calendar).astype(int)
            return np.repeat(months, lengths.ravel())
        return months

    def _likely_bytes(self) -> int:
        steps = sum(len(self._months(line)) for line in self.plan.lines)
        line = self.plan.lines[0]
        middle = len(line.month) // 2
        field = line.field_at(middle)
        points = prod(field.grid.shape)
        if field.boxes() == [()] and 4 * field.steps_at_a_time() < len(line.month):
            # A look at one map is then quick beside the rest, and most points may be sea.
            points = int(np.sum(~np.isnan(field.snapshot(line.position[middle])))) or points
        return 4 * steps * points

    def _read_and_mend(self) -> dict[str, Array]:
        """Read all variables, and again those in which undeclared gaps then come to light."""
        survey = self.reader.survey
        worst_months = {}
        unread = set(self.plan.units)
        for tries_left in reversed(range(MOST_READINGS)):
            for line in self.plan.lines:
                if line.name in unread:
                    worst_months[line.name] = self._read(line)
            if not (unread := survey.judge([self.plan.lines], may_have_gaps=tries_left > 0)):
                break
        survey.note_mended_values()
        return worst_months

    def _read(self, line: Timeline) -> Array:
        """Read one variable. Return the greatest share (points,) that a calendar month lacks."""
        month = self._months(line)
        points = prod(self.reader.grid.shape)
        values = ScratchArray(self.space, (len(month), 1, 1, points), WIDTH)
        held = np.zeros((line.months, points), "i4")
        coverage = np.zeros(points)
        ends: list[float] = []
        tasks = self._day_tasks(line) if self._as_days else self._mean_tasks(line)

        def read(task: Callable[[], _Part]) -> tuple[Array, Array, Array]:
            first, block, covered = task()
            values.put(0, first, block.points, block.values[:, None])
            if block.values.size:
                ends.extend(ufunc.reduce(block.values, None) for ufunc in (np.fmin, np.fmax))
            own = month[first : first + len(block.values)]
            return block.points, _count_by_month(block, own, line.months), covered

        with self.reader.pool() as pool:
            parts = track(pool.map(read, tasks), f"Reading {line.name}", len(tasks))
            for some, counts, covered in parts:
                held[:, some] += counts
                coverage[some] += covered
        self._values[line.name] = values
        ends = [float(end) for end in ends if not np.isnan(end)] or [np.nan]
        self.extents[line.name] = Extent(min(ends), max(ends))
        self.missing[line.name] = 1 - (coverage / len(month)).clip(max=1)
        return np.asarray(1 - (held / np.bincount(month)[:, None]).min(0))

    def _day_tasks(self, line: Timeline) -> list[Callable[[], _Part]]:
        day = day_numbers(line, self.plan.years, self.plan.calendar)

        def read(steps: Array, box: Box) -> _Part:
            block = self.reader.converted(line, steps, box)
            first, last = day[steps[[0, -1]]]
            if last - first >= len(steps):
                values = np.full((last - first + 1, len(block.points)), np.nan, "f4")
                values[day[steps] - first] = block.values
                block = Block(block.points, values, is_whole=False)
            return _Part(first, block, _count_by_month(block, np.zeros(len(block.values)), 1)[0])

        return [
            partial(read, steps, box)
            for box in self.reader.boxes(line)
            for steps in split_steps(line, box)
        ]

    def _mean_tasks(self, line: Timeline) -> list[Callable[[], _Part]]:
        def read(years: range, box: Box) -> _Part:
            means, counts = self.reader.means(line.during(years), years, line.months, box)
            shares = np.broadcast_to(counts, means.values.shape).astype("f4")
            if line.step < MONTHLY:
                days = step_days(years, 12, line.fields[0].time.calendar)
                shares *= line.step / days.reshape(-1, 1)
            if (shares < HALF).any():
                means = Block(means.points, np.where(shares < HALF, np.nan, means.values), False)
            first = (years.start - self.plan.years.start) * line.months
            return _Part(first, means, shares.sum(0, "f8"))

        boxes = self.reader.boxes(line)
        field = line.field_at(0)
        years = self.plan.years
        span = int(field.steps_at_a_time(boxes[0]) * line.step / ANNUAL)
        if len(boxes) > 1 or field.time_chunk > 1:
            # As many means as a block has values, so that few chunks straddle two spans.
            span = max(span, BLOCK_VALUES // (line.months * len(field.points_in(boxes[0]))))
        span = max(span, 1)
        spans = [years[some] for some in tiles(len(years), span)]
        spans = [some for some in spans if len(line.during(some).month)]
        return [partial(read, some, box) for box in boxes for some in spans]

    def _choose_cells(self, worst_months: dict[str, Array]) -> Grid:
        """Keep the points at which every variable has data, and has enough of it."""
        reader = self.reader
        masks = {name: missing <= NO_CELL for name, missing in self.missing.items()}
        index = common_points(masks, reader.reading)
        if not len(index):
            raise EmulatorError(
                f"{self.plan.described}: no cell has data for all of {listing(masks)} most of the "
                f"time. Leave some out with {option('variables')}, or choose other "
                f"{option('years')}.{''.join(map(reader.survey.why_missing, masks))}"
            )
        for line in self.plan.lines:
            missing, worst = self.missing[line.name], worst_months[line.name]
            if stray := int(np.sum((missing > NO_CELL) & (missing < 1))):
                reader.reading.note(
                    line.name, f"left out {counted(stray, 'point')} with almost no values."
                )
            lacking = (missing[index] > MOST_MISSING + 1e-6) | (worst[index] >= HALF)
            if lacking.any():
                point = index[lacking][0]
                lacks = (
                    f"{missing[point]:.0%} of all, and {worst[point]:.0%} of one calendar month's"
                )
                self.drop(line, index[lacking], lacks)
        index = index[self.complete(index)]
        self._values = {name: values.only(index) for name, values in self._values.items()}
        self.missing = {name: missing[index] for name, missing in self.missing.items()}
        # Only training takes a global mean, so the notes on the cells' areas are not kept.
        grid = grid_of_cells(self.plan.fields[0], index, self.plan.sources, Reading())
        return with_elevation(grid, self.plan.sources, reader.reading)

    def drop(self, line: Timeline, points: Array, lacks: str) -> None:
        """Refuse or drop the points that lack too much. `lacks` is what the first of them does."""
        self.reader.drop(
            line.name,
            points,
            f"{line.fields[0].source.name}: {line.name} lacks too many values in "
            f"{counted(len(points), 'cell')}. At {self.reader.grid.place(points[0])} it lacks "
            f"{lacks}. The limits are {MOST_MISSING:.0%} and under {HALF:.0%}. Choose other "
            f"{option('years')}",
        )

    def complete(self, points: Array) -> Array:
        """Return the places among `points` of those that were not dropped."""
        remedy = f"Choose other {option('years')} or {option('variables')}."
        return self.reader.complete(points, "too many missing values", remedy)


def _count_by_month(block: Block, month: Array, months: int) -> Array:
    """Count the values (months, points) that each calendar month has. month: (steps,)."""
    if block.is_whole:
        return np.bincount(month.astype(int), minlength=months)[:, None]
    present = ~np.isnan(block.values)
    return np.array([present[month == one].sum(0) for one in range(months)])


def day_numbers(line: Timeline, years: range, calendar: str) -> Array:
    """Number a daily timeline's steps from the first day of `years`."""
    day_of_month = np.empty(len(line.month), int)
    for piece, field in enumerate(line.fields):
        own = line.piece == piece
        day_of_month[own] = np.floor(field.days_at(line.position[own]))
    month = line.periods(years, 12)
    edges = step_edges(years, 12, calendar)[0].astype(int)
    return np.asarray(np.minimum(edges[month] + day_of_month, edges[month + 1] - 1))
