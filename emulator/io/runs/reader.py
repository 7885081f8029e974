"""Read a plan's values: unpack them, convert their units, and average their steps.

Training, adjusting and learning a weather all read through one `Reader`, which gives NaN wherever
a value is missing. They differ in how much may be missing, and tell it which cells lack too much.
"""

import threading
from collections.abc import Callable, Iterator
from functools import reduce
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_days
from emulator.core.messages import EmulatorError, counted, option
from emulator.core.threads import Pool, thread_count
from emulator.core.units import conversion, is_water_flux
from emulator.io.runs.fields import Box, Field, stored_at
from emulator.io.runs.formulas import Made, parts_of
from emulator.io.runs.plan import Plan
from emulator.io.runs.reading import Reading
from emulator.io.runs.survey import Survey
from emulator.io.runs.timeline import ANNUAL, Timeline

READERS = 3  # threads. netCDF serves one at a time, and two more keep up with the arithmetic.


class Block(NamedTuple):
    """Values at the points of the plan's grid that have any."""

    points: Array  # (points,) ascending
    values: Array  # (steps, points), NaN where they are missing
    is_whole: bool  # none is missing

    def at(self, points: Array) -> Array:
        """Return the values (steps, points) at other ascending points."""
        return _at(self.values, self.points, points, np.nan)


def _at(values: Array, own: Array, wanted: Array, absent: float) -> Array:
    if np.array_equal(own, wanted):
        return values
    _, given, taken = np.intersect1d(own, wanted, assume_unique=True, return_indices=True)
    if len(taken) == len(wanted):
        return values.take(given, 1)
    out = np.full((len(values), len(wanted)), absent, values.dtype)
    out[:, taken] = values[:, given]
    return out


def split_steps(line: Timeline, box: Box = ()) -> Iterator[Array]:
    """Cut a timeline's steps into those that are read together: whole chunks of one file."""
    for piece in np.unique(line.piece):
        field = line.fields[piece]
        steps = np.flatnonzero(line.piece == piece)
        most = field.steps_at_a_time(box)
        length = min(field.time_chunk, most)
        starts = np.flatnonzero(np.diff(line.position[steps] // length, prepend=-1))
        groups = np.array_split(starts, ceil(len(starts) / (most // length)))
        yield from np.split(steps, [group[0] for group in groups[1:]])


def years_at_a_time(lines: list[Timeline]) -> int:
    """Return how many years of these timelines to read together."""
    return max(1, int(max(line.fields[0].steps_at_a_time() * line.step / ANNUAL for line in lines)))


class Reader:
    """Reads a plan's timelines, on several threads, and keeps what it learns about their values."""

    def __init__(self, plan: Plan, reading: Reading) -> None:
        self.plan = plan
        self.reading = reading
        self.grid = plan.cells.grid
        self.survey = Survey(self.grid, reading, record=plan.lines if plan.years else ())
        # By variable, the points at which it lacks too much.
        self.incomplete = {name: np.zeros(prod(self.grid.shape), bool) for name in plan.units}
        self._lock = threading.Lock()

    def pool(self) -> Pool:
        return Pool(min(thread_count(self.reading.threads), READERS))

    def boxes(self, line: Timeline) -> list[Box]:
        """Return the parts of the grid in which to read a timeline, if all its files agree."""
        first = line.field_at(0)
        order = self.plan.cells.order
        are_alike = all(
            field.grid.shape == first.grid.shape and order[field.grid] is order[first.grid]
            for field in (line.fields[piece] for piece in np.unique(line.piece))
        )
        return first.boxes() if are_alike else [()]

    def block(self, steps: Timeline, box: Box = ()) -> Block:
        """Return some steps of one file, in its own units."""
        return self._screened(steps, box)

    def _screened(self, steps: Timeline, box: Box) -> Block:
        field = steps.field_at(0)
        if isinstance(field, Made):
            parts = [self._screened(part, box) for part in parts_of(steps)]
            points = reduce(np.intersect1d, (part.points for part in parts))
            values = field.from_parts([part.at(points) for part in parts])
            block = Block(points, values, all(part.is_whole for part in parts))
        else:
            block = self._stored(field, steps.position, box)
        if not self.survey.screen(steps, block.points, block.values):
            return block
        missing = np.isnan(block.values)
        kept = np.flatnonzero(~missing.all(0))
        return Block(block.points[kept], block.values.take(kept, 1), not missing[:, kept].any())

    def _stored(self, field: Field, positions: Array, box: Box) -> Block:
        order = self.plan.cells.order[field.grid]
        stored = field.read(positions, box)
        present = field.packing.present(stored)
        column_of = np.full(prod(field.grid.shape), -1)  # by the file's points
        with_data = np.flatnonzero(present.any(0))
        column_of[field.points_in(box)[with_data] if box else with_data] = with_data
        points = np.flatnonzero(column_of[order] >= 0)
        columns = column_of[stored_at(order, points)]
        values = field.unpack(stored.take(columns, 1))
        is_whole = np.count_nonzero(present) == values.size
        if not is_whole:
            values[~present.take(columns, 1)] = np.nan
        return Block(points, values, is_whole)

    def converted(self, line: Timeline, steps: Array, box: Box = ()) -> Block:
        """Return some of a timeline's steps, which lie in one file, in the plan's units."""
        return self._in_plan_units(line, steps, self.block(line.only(steps), box))

    def _in_plan_units(self, line: Timeline, steps: Array, block: Block) -> Block:
        scale, offset = self._conversion(line, line.field_at(steps[0]), line.months)
        scale = scale[line.periods(line.years, line.months)[steps]]
        if offset or not np.allclose(scale, 1, 0, 1e-12):
            return block._replace(values=block.values * scale[:, None] + offset)
        return block

    def means(
        self,
        line: Timeline,
        years: range,
        months: int,
        box: Box = (),
        onlooker: Callable[[Array, Block], None] | None = None,
    ) -> tuple[Block, Array]:
        """Average a timeline to the months of `years`, or with `months` 1 to the years.

        Return the means (periods, points) of the values that are there, in the plan's units, and
        how many those were. The counts broadcast against the means.

        onlooker: is shown the steps that are averaged and their block, in the plan's units.
        """
        period = line.periods(years, months)
        length = len(years) * months
        parts = list(split_steps(line, box))
        if len(parts) == 1 and np.array_equal(period, np.arange(length)):
            block = self.converted(line, parts[0], box)
            return block, np.ones((length, 1), bool) if block.is_whole else ~np.isnan(block.values)

        own_period = line.periods(line.years, line.months)
        steps_in_own_period = np.bincount(own_period)[own_period]
        points = np.zeros(0, int)
        totals, counts = np.zeros((length, 0)), np.zeros((length, 0), "i2")
        for steps in parts:
            block = self.block(line.only(steps), box)
            if onlooker:
                onlooker(steps, self._in_plan_units(line, steps, block))
            if len(more := np.union1d(points, block.points)) > len(points):
                totals, counts = (_at(sums, points, more, 0) for sums in (totals, counts))
                points = more
            scale, offset = self._conversion(line, line.field_at(steps[0]), months)
            weights = scale[own_period] / steps_in_own_period
            periods, starts, held = np.unique(period[steps], return_index=True, return_counts=True)
            values = block.at(points) * weights[steps, None]
            found = held[:, None]
            if not block.is_whole or len(block.points) < len(points):
                missing = np.isnan(values)
                values[missing] = 0
                found = found - np.add.reduceat(missing, starts, dtype="i2")
            # A period may lie in several blocks, so each adds its share of the offset.
            share = np.add.reduceat(weights[steps], starts) / np.bincount(period, weights)[periods]
            share = share[:, None] * (found / held[:, None])
            totals[periods] += np.add.reduceat(values, starts) + offset * share
            counts[periods] += found
        expected = np.bincount(period, minlength=length)[:, None]
        is_whole = bool((counts == expected).all() and expected.all())
        if not is_whole:
            totals *= expected / np.where(counts > 0, counts, np.nan)
        return Block(points, totals, is_whole), counts

    def _conversion(self, line: Timeline, field: Field, months: int) -> tuple[Array, float]:
        """Return what turns a field's values into their part of a mean in the plan's units.

        These are a factor for each of the timeline's own months or years, and an offset.
        """
        units = self.plan.units[line.name]
        days = step_days(line.years, line.months, field.time.calendar)
        target_days = days if months == line.months else days.sum(1, keepdims=True)
        if is_water_flux(units):  # through a rate, as mm/month means something else in each month
            to_rate, offset = conversion(field.units, "mm/day", days)
            scale = to_rate * conversion("mm/day", units, target_days)[0]
        else:
            is_difference = line.name in self.plan.differences or field.holds_differences
            scale, offset = conversion(field.units, units, days, is_difference)
        return (scale * days / target_days).ravel(), offset

    def drop(self, name: str, points: Array, complaint: str) -> None:
        """Refuse the points at which a variable lacks too much, unless the user has them dropped.

        complaint: says what is missing, and ends in a remedy that can go on with ", or ...".
        """
        if not self.reading.drop_incomplete:
            raise EmulatorError(
                f"{complaint}, or drop such cells with {option('drop_incomplete')}."
                f"{self.survey.why_missing(name)}"
            )
        with self._lock:
            self.incomplete[name][points] = True

    def complete(self, points: Array, why: str, remedy: str) -> Array:
        """Return the places among `points` of those that were not dropped.

        why: what is wrong with a dropped cell, such as "too many missing values".
        """
        dropped = np.any(list(self.incomplete.values()), axis=0)
        kept = np.flatnonzero(~dropped[points])
        if not len(kept):
            raise EmulatorError(
                f"{self.plan.described}: every cell has {why}, so {option('drop_incomplete')} "
                f"leaves none. {remedy}{''.join(map(self.survey.why_missing, self.plan.units))}"
            )
        if dropped.any():
            self.reading.note("The grid", f"dropped {counted(dropped.sum(), 'cell')} with {why}.")
        return kept
