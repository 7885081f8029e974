"""Read a few years of a run: pick its cells, convert its units, and average its steps."""

import threading
from dataclasses import replace
from math import ceil, prod

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_days
from emulator.core.messages import EmulatorError, option
from emulator.core.samples import FEWEST_SAMPLES
from emulator.core.threads import Pool, thread_count
from emulator.core.units import conversion, is_water_flux
from emulator.io.runs.cells import Cells
from emulator.io.runs.checks import Survey
from emulator.io.runs.fields import Field, stored_at
from emulator.io.runs.reading import Reading
from emulator.io.runs.timeline import ANNUAL, Timeline, date_text
from emulator.io.runs.variables import holds_differences

SLAB_VALUES = 2**22  # read at a time
READERS = 3  # threads. netCDF serves one at a time, and two more keep up with the arithmetic.
LARGEST_SLAB = 2**25  # where a chunk spans many steps, each smaller slab would inflate it anew


def slab_steps(field: Field) -> int:
    """Return how many steps of a field to read at a time."""
    points = prod(field.grid.shape)
    return max(1, SLAB_VALUES // points, min(field.time_chunk, LARGEST_SLAB // points))


def slab_years(lines: list[Timeline]) -> int:
    """Return how many years of a run to read at a time."""
    return max(1, int(max(slab_steps(line.fields[0]) * line.step / ANNUAL for line in lines)))


def split_steps(line: Timeline) -> list[Array]:
    """Cut a timeline's steps into those that are read together, which lie in one file."""
    parts = []
    for piece in np.unique(line.piece):
        steps = np.flatnonzero(line.piece == piece)
        parts += np.array_split(steps, ceil(len(steps) / slab_steps(line.fields[piece])))
    return parts


def reading_pool(reading: Reading) -> Pool:
    return Pool(min(thread_count(reading.threads), READERS))


def _weights(line: Timeline, field: Field, units: str, months: int) -> tuple[Array, float]:
    """Return what each step is multiplied by, to convert and to average it, and the offset."""
    own_months = line.months
    days = step_days(line.years, own_months, field.time.calendar)
    target_days = days if months == own_months else days.sum(1, keepdims=True)
    if is_water_flux(units):  # through a rate, as mm/month means something else in each month
        to_rate, offset = conversion(field.units, "mm/day", days)
        scale = to_rate * conversion("mm/day", units, target_days)[0]
    else:
        scale, offset = conversion(field.units, units, days, holds_differences(field))
    own_period = line.periods(line.years, own_months)
    steps_in_period = np.bincount(own_period)[own_period]
    return (scale * days / target_days).ravel()[own_period] / steps_in_period, offset


class SlabReader:
    """Reads slabs on several threads, and keeps what it learns about their values."""

    def __init__(self, cells: Cells, units: dict[str, str], months: int, reading: Reading) -> None:
        self.cells = cells
        self.units = units  # by variable
        self.months = months
        self.reading = reading
        self.shape = (len(units), months, cells.grid.size)  # of one year
        self.survey = Survey(cells.grid)
        # By variable, the points at which it is missing only at times.
        self.incomplete = {name: np.zeros(prod(cells.grid.shape), bool) for name in units}
        self._lock = threading.Lock()

    def read(self, lines: list[Timeline]) -> Array:
        """Return these years, with a timeline for each variable, as (years, *shape)."""
        slab = np.empty((len(lines[0].years), *self.shape), "f4")
        for column, line in enumerate(lines):
            if len(line.month) > len(slab) * self.months:
                slab[:, column] = self._averaged(line)
            else:
                self._convert(line, slab[:, column])
        return slab

    def _convert(self, line: Timeline, out: Array) -> None:
        """Fill `out` (years, months, cells) from a timeline that has a step for each of those."""
        for steps in split_steps(line):
            field = line.field_at(steps[0])
            weights, offset = _weights(line, field, self.units[line.name], self.months)
            values = self._block(field, line.only(steps))
            if offset or not np.allclose(weights, 1, 0, 1e-12):
                values = values * weights[steps, None] + offset
            out[np.divmod(steps, self.months)] = values

    def _averaged(self, line: Timeline) -> Array:
        """Return the means (years, months, cells) of a timeline that has finer steps."""
        period = line.periods(line.years, self.months)
        total = np.zeros((len(line.years) * self.months, self.cells.grid.size))
        for steps in split_steps(line):
            field = line.field_at(steps[0])
            weights, offset = _weights(line, field, self.units[line.name], self.months)
            values = self._block(field, line.only(steps)) * weights[steps, None]
            periods, starts = np.unique(period[steps], return_index=True)
            # A period may lie in several blocks, so each adds its share of the offset.
            share = np.add.reduceat(weights[steps], starts) / np.bincount(period, weights)[periods]
            total[periods] += np.add.reduceat(values, starts) + offset * share[:, None]
        return total.reshape(len(line.years), self.months, -1)

    def _block(self, field: Field, steps: Timeline) -> Array:
        """Return (steps, cells) in the file's units, with 0 where a cell to be dropped has none."""
        stored = field.read(steps.position)
        order = self.cells.order[field.grid]
        index = self.cells.grid.index
        values = field.unpack(stored.take(stored_at(order, index), 1))
        present = field.packing.present(stored)[:, order]
        changed = present != self.cells.masks[field.name]
        cells = np.arange(len(index))
        sound = values
        if changed.any():
            self._refuse_holes(field, steps, changed, present)
            with self._lock:
                self.incomplete[field.name] |= changed.any(0)
            values[~present[:, index]] = 0
            cells = cells[~changed.any(0)[index]]
            sound = values[:, cells]
        self.survey.add(field, steps.position, steps.month, sound, cells)
        return values

    def _refuse_holes(self, field: Field, steps: Timeline, changed: Array, present: Array) -> None:
        """Both are (steps, points). `changed` marks where `present` is not as it first was."""
        is_empty = ~present.any(1)
        if is_empty.any():
            date = date_text(steps.month[is_empty.argmax()], steps.step)
            member = f" of {field.part}" if field.part else ""
            raise EmulatorError(
                f"{field.source.name}: {field.name}{member} is missing everywhere in {date}. Fill "
                "that step, or keep only the years before it or after it."
            )
        if self.reading.drop_incomplete:
            return
        step, point = np.unravel_index(changed.argmax(), changed.shape)
        state = "has data" if present[step, point] else "is missing"
        raise EmulatorError(
            f"{field.source.name}: {field.name} is missing only sometimes in "
            f"{changed.any(0).sum():,} or more cells. At {self.cells.grid.place(int(point))} "
            f"it {state} in {date_text(steps.month[step], steps.step)}, unlike at "
            f"the start of the first run. Fill the holes, or drop such cells with "
            f"{option('drop_incomplete')}."
        )


# --- Joining runs of unequal length into one array pads the shorter ones with missing values.


def _leading_empty(field: Field, positions: Array) -> int:
    """Count the steps without any value at the start of `positions`, reading as few as can be."""
    most_steps = slab_steps(field)
    empty = 0
    while empty < len(positions):
        count = min(empty + 1, most_steps)  # twice as many each time
        steps = positions[empty : empty + count]
        has_data = field.has_data(steps)
        if has_data.any():
            return empty + int(has_data.argmax())
        empty += len(steps)
    return empty


def without_padding(field: Field, reading: Reading) -> Field | None:
    """Cut the empty steps from both ends of a field. Return None for a member that has no data."""
    time = field.time
    years = time.month[-1] // 12 - time.month[0] // 12 + 1
    if not field.part and years < FEWEST_SAMPLES:
        return field  # one piece of a run, and looking would take as long as reading it
    if field.has_data(time.position[[0, -1]]).all():
        return field
    place = f"{field.name} of {field.part}" if field.part else field.name
    start = _leading_empty(field, time.position)
    if start == len(time.position):
        if not field.part:
            return field  # refused later, with the reason
        reading.note(field.source.name, f"{place} is left out, as it has no data.")
        return None
    stop = len(time.position) - _leading_empty(field, time.position[::-1])
    kept = slice(start, stop)
    time = replace(time, position=time.position[kept], month=time.month[kept], day=time.day[kept])
    span = f"{time.month[0] // 12}-{time.month[-1] // 12}"
    reading.note(field.source.name, f"{place} has data only in {span}; the empty steps were cut.")
    return replace(field, time=time)
