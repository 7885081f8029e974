"""Keep impossible values out of all that is read, and judge the rest.

One rule serves runs, observations and daily records: a value that the Earth does not allow is
missing, and is then dealt with as any other gap. The reader shows each block to a `Survey`, which
also keeps a few numbers for each time step. From those, `checks` finds the subtler faults once all
is read. A fault that can only mean missing data is mended in a record, and any other is refused.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import inf, isfinite, prod, sqrt
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, slice_if_possible
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, option
from emulator.core.units import is_temperature, possible_values
from emulator.core.variables import PER_CENT, RATIO
from emulator.io.codes import codes_beyond
from emulator.io.runs.checks import (
    DECLARE,
    ENOUGH_STEPS,
    MANY_CELLS,
    Fault,
    Steps,
    disorders,
    faults_of,
    is_air_temperature,
    may_have_typing_errors,
    typing_errors,
)
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.formulas import Made, stored_lines
from emulator.io.runs.reading import Reading
from emulator.io.runs.timeline import Timeline, date_text
from emulator.io.runs.variables import PAST_A_BOUND

ODD_VALUES = "odd-values"
MOST_KEPT = 2**24  # values of a variable: 1,500 stations in 30 years. A grid may have a quarter.
THINNED_CELLS = 512  # enough for a mean that only has to be roughly right
# How far below 0 regridding or a sensor may take a value, as a share of the greatest possible.
BELOW_ZERO = 0.01
RAIN_BELOW_ZERO = 0.0025  # 5 mm in a day, which is less than any usual fill value
MOST_BELOW_ZERO = 0.05  # of the total above it


@dataclass(frozen=True)
class Possible:
    """The values that one field can have, in its own units."""

    least: float
    greatest: float
    starts_at_zero: bool  # so that whatever lies between `least` and 0 stands for 0

    @classmethod
    def of(cls, field: Field, reading: Reading) -> "Possible":
        known = field.quantity
        least, greatest = possible_values(known, field.units)
        if known is None or not isfinite(greatest):
            return cls(-inf, inf, starts_at_zero=False)
        days = field.time.spacing or 1
        if known.is_precipitation or (known.kind == RATIO and days < 1):
            greatest /= sqrt(days)  # records fall about as the root of their spell's length
        starts_at_zero = least == 0 and known.kind != PER_CENT
        if known.kind == PER_CENT:  # values a little past its limits are clipped later
            least, greatest = -PAST_A_BOUND * greatest, (1 + PAST_A_BOUND) * greatest
        elif starts_at_zero:
            least = -greatest * (RAIN_BELOW_ZERO if known.is_precipitation else BELOW_ZERO)
        if kind := reading.kinds.get(field.name):  # the user knows better
            if starts_at_zero and kind.lowest < 0:
                least, starts_at_zero = max(kind.lowest, -greatest), False
            greatest = max(greatest, kind.highest) if isfinite(kind.highest) else greatest
        return cls(least, greatest, starts_at_zero)

    def excludes(self, field: Field, values: Array) -> Array:
        """Mark the impossible values. Refuse those that are too many and varied to be strays."""
        impossible = (values < self.least) | (values > self.greatest)
        wrong = values[impossible]
        sample = wrong[:: 1 + len(wrong) // 10_000]
        is_common = len(wrong) > 0.01 * np.count_nonzero(np.abs(values) > 0)
        if is_common and len(np.unique(sample)) > ENOUGH_STEPS:
            least = 0 if self.starts_at_zero else self.least
            other_kind = _if_negative(field) if self.starts_at_zero and wrong.min() < 0 else ""
            raise EmulatorError(
                f"{field.source.name}: {field.name} runs from {np.nanmin(values):.4g} to "
                f"{np.nanmax(values):.4g}, which does not fit its units {field.units!r}: only "
                f"{least:.4g} to {self.greatest:.4g} is possible. {_true_units(field)}{other_kind}"
            )
        return np.asarray(impossible)


def _true_units(field: Field) -> str:
    other = "anomalies" if is_temperature(field.units) else "anomalies or running totals"
    return (
        f"If the units are wrong, give them with {option('units', f'{field.name}=UNITS')}. If the "
        f"values are {other}, turn them into plain ones first."
    )


def _if_negative(field: Field) -> str:
    return f" If it can be negative, use {option('kinds', f'{field.name}=additive')}."


def impossible_text(field: Field, value: float, where: str) -> str:
    return (
        f"{field.name} is {value:g} {field.units} {where}, which is impossible and so counts as "
        f"missing. {_true_units(field)}"
    )


def valid_range_text(field: Field) -> str:
    """Return a sentence, with a blank before it, if a valid range may be why values are missing."""
    if field.packing.valid == (-inf, inf):
        return ""
    return (
        f" Values outside the valid_range of {field.name} count as missing. If its units or "
        "packing were changed since that was set, remove it."
    )


class _Gap(NamedTuple):
    """Values of a field that are missing, though its file does not say so."""

    positions: Array
    fill: float | None  # the value that marks them; None for any
    point: int | None  # None for all


class _Seen:
    """What was seen of one field. The arrays are by position in its file."""

    def __init__(self, field: Field) -> None:
        length = field.time.position.max() + 1
        self.least = np.full(length, np.nan)
        self.greatest = np.full(length, np.nan)
        self.total = np.zeros(length)  # of some of the cells
        self.count = np.zeros(length, "i4")
        self.stuck: list[tuple[Array, Array, int]] = []  # points, their fill, and how many steps
        self.impossible: set[tuple[int, int, float, int]] = set()  # month, point, value; how many
        self.below_zero: list[tuple[float, float]] = []  # the least, and the sum of all
        self.blocks: list[tuple[Array, Array, Array]] = []  # positions, points and their values


class Survey:
    """What the values of each field were like. Several threads may add to it."""

    def __init__(self, grid: Grid, reading: Reading, record: Sequence[Timeline] = ()) -> None:
        """record: its timelines, if this is one. Its cells are then also judged one by one."""
        self.grid = grid
        self.reading = reading
        points = prod(grid.shape)
        self._are_stations = bool(record) and _are_stations(grid)
        size = points * max((len(line.month) for line in record), default=0)
        self._keeps_cells = points > 1 and 0 < size <= MOST_KEPT // (1 if self._are_stations else 4)
        self._seen: dict[Field, _Seen] = {}
        self._has_data = defaultdict[str, Array](lambda: np.zeros(points, bool))
        self._gaps = defaultdict[Field, list[_Gap]](list)
        self._lock = threading.Lock()

    def screen(self, steps: Timeline, points: Array, values: Array) -> bool:
        """Look at values (steps, points) of one file, in its units, and mend them in place.

        Say whether any became NaN.
        """
        field = steps.field_at(0)
        with self._lock:
            seen = self._seen.get(field) or self._seen.setdefault(field, _Seen(field))
        if not len(points):
            return False
        gaps = self._gaps.get(field, [])
        for positions, fill, point in gaps:
            columns = slice(None) if point is None else points == point
            own = values[:, columns]
            is_fill = fill is None or own.astype("f4") == np.float32(fill)
            is_gap = np.isin(steps.position, positions)[:, None] & is_fill
            values[:, columns] = np.where(is_gap, np.nan, own)
        possible = Possible.of(field, self.reading)
        least, greatest = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        has_impossible = np.any((least < possible.least) | (greatest > possible.greatest))
        if has_impossible:
            impossible = possible.excludes(field, values)
            step, column = np.unravel_index(impossible.argmax(), impossible.shape)
            first = steps.month[step], points[column], values[step, column]
            seen.impossible.add((*first, int(impossible.sum())))
            values[impossible] = np.nan
            least, greatest = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        thinned = values[:, :: 1 + len(points) // THINNED_CELLS]
        if possible.starts_at_zero and np.any(least < 0):
            seen.below_zero.append((np.nanmin(least), -thinned[thinned < 0].sum(dtype="f8")))
            values[values < 0] = 0
            least, greatest = least.clip(0), greatest.clip(0)
        if len(stuck := _at_one_fill(field, values)):
            seen.stuck.append((points[stuck], values[0, stuck], len(values)))
        if self._judges_cells(field):
            seen.blocks.append((steps.position, points, values.astype("f4")))
        present = ~np.isnan(thinned)
        total, count = thinned.sum(1, "f8", where=present), np.count_nonzero(present, 1)
        with self._lock:
            at = steps.position
            seen.least[at] = np.fmin(seen.least[at], least)
            seen.greatest[at] = np.fmax(seen.greatest[at], greatest)
            seen.total[at] += total
            seen.count[at] += count
            self._has_data[field.name][points] = True
        return bool(has_impossible or gaps)

    def _judges_cells(self, field: Field) -> bool:
        """A grid's cells share their units, and in its deserts any storm would stand out."""
        is_worth_it = self._are_stations or is_air_temperature(field)
        return self._keeps_cells and is_worth_it and not isinstance(field, Made)

    def _fields(self, name: str) -> list[Field]:
        """List a variable's fields in an order that does not depend on which thread read first."""
        fields = [field for field in list(self._seen) if field.name == name]
        return sorted(fields, key=lambda field: (field.source.name, field.part))

    def holders_of_extremes(self, name: str) -> tuple[Field, Field]:
        """Return the fields that hold a variable's least and its greatest value."""
        seen = {field: self._seen[field] for field in self._fields(name)}
        lowest = min(seen, key=lambda field: np.fmin.reduce(seen[field].least, initial=inf))
        highest = max(seen, key=lambda field: np.fmax.reduce(seen[field].greatest, initial=-inf))
        return lowest, highest

    def why_missing(self, name: str) -> str:
        """Return a sentence, with a blank before it, if we took values of a variable as missing."""
        fields = [stored for field in self._fields(name) for stored in field.stored]
        for field in fields:
            if field in self._seen and self._seen[field].impossible:
                return f" In {field.source.name}, {impossible_text(field, *self._first(field))}"
        for field in fields:
            if field in self._gaps:
                return f" Some values of {field.name} were taken as missing, as they seem faulty."
        return next(filter(None, map(valid_range_text, fields)), "")

    def _first(self, field: Field) -> tuple[float, str]:
        """Return a field's first impossible value, and where it is."""
        month, point, value, _ = min(self._seen[field].impossible)
        return value, f"at {self.grid.place(point)} in {date_text(month, field.time.spacing or 1)}"

    def judge(self, runs: list[list[Timeline]], may_have_gaps: bool) -> set[str]:
        """Refuse the faults of all that was read, or if it may have gaps, turn some into those.

        Return the variables that were so mended. They are forgotten, and must be read again.
        """
        may_mend = may_have_gaps and ODD_VALUES not in self.reading.accepted.keys
        mended: set[tuple[str, int | None]] = set()
        for lines in runs:
            for fault in self._faults(lines):
                if mended & set(product(fault.names, (None, fault.point))):
                    continue  # one fault has several symptoms
                if may_mend and fault.missing:
                    self._take_as_missing(fault)
                    mended.update(product(fault.names, [fault.point]))
                else:
                    self.reading.accepted.refuse_unless(ODD_VALUES, str(fault))
        faulty = {name for name, _ in mended}
        fields = (line.fields[0] for lines in runs for line in lines)
        unread = [field for field in fields if faulty & {one.name for one in field.stored}]
        names = {one.name for field in unread for one in (field, *field.stored)}
        self._seen = {field: seen for field, seen in self._seen.items() if field.name not in names}
        return {field.name for field in unread}

    def _take_as_missing(self, fault: Fault) -> None:
        for line in fault.missing:
            for piece in np.unique(line.piece):
                positions = line.position[line.piece == piece]
                self._gaps[line.fields[piece]].append(_Gap(positions, fault.fill, fault.point))
        self.reading.note(
            fault.place,
            f"{fault.fact} Such values were taken as missing. To use them, pass "
            f"{option('accept', ODD_VALUES)}.",
        )

    def _faults(self, lines: list[Timeline]) -> Iterator[Fault]:
        """Yield the faults of one run: those of all its cells together, and then of each."""
        by_length = sorted(stored_lines(lines), key=lambda line: len(line.month))
        stored = {line.name: line for line in by_length}  # each once, though it is a part too
        all_steps = [steps for line in stored.values() for steps in self._steps(line)]
        lat = self.grid.points()[0]
        by_cell = [(one, self._by_cell(one)) for one in all_steps if self._judges_cells(one.field)]
        is_network = self._are_stations and bool(by_cell)
        for steps in all_steps:
            yield from self._stuck_cells(steps)
            yield from faults_of(steps, lat[self._has_data[steps.field.name]], is_network)
        if is_network:
            for point in range(len(lat)):
                own = [one.at_station(self.grid, point, values[point]) for one, values in by_cell]
                for steps in own:
                    yield from faults_of(steps, lat[point : point + 1])
                yield from disorders(own)
        else:
            yield from disorders(all_steps)
        for steps, values in by_cell:
            for point in may_have_typing_errors(steps, values):
                yield from typing_errors(steps.at_station(self.grid, point, values[point]))

    def _by_cell(self, steps: Steps) -> Array:
        """Return the values (points, steps) that were kept."""
        line = steps.line
        values = np.full((prod(self.grid.shape), len(line.month)), np.nan, "f4")
        for piece in np.unique(line.piece):
            seen = self._seen[line.fields[piece]]
            step_at = np.full(len(seen.count), -1)
            step_at[line.position[line.piece == piece]] = np.flatnonzero(line.piece == piece)
            for positions, points, block in seen.blocks:
                kept = step_at[positions] >= 0
                rows, columns = points, slice_if_possible(step_at[positions][kept])
                at = (rows, columns) if isinstance(columns, slice) else np.ix_(rows, columns)
                values[at] = block[kept].T
        return values

    def _steps(self, line: Timeline) -> Iterator[Steps]:
        """Yield what was seen of a timeline's steps, apart for each of its units."""
        columns = np.full((4, len(line.month)), np.nan)
        order = np.argsort(line.piece, kind="stable")
        for own in np.split(order, 1 + np.flatnonzero(np.diff(line.piece[order]))):
            field, at = line.field_at(own[0]), line.position[own]
            if seen := self._seen.get(field):
                mean = seen.total[at] / np.where(seen.count[at] > 0, seen.count[at], np.nan)
                columns[:, own] = field.days_at(at), seen.least[at], seen.greatest[at], mean
        for units in dict.fromkeys(field.units for field in line.fields):
            in_units = np.array([field.units == units for field in line.fields])[line.piece]
            if len(kept := np.flatnonzero(in_units & ~np.isnan(columns[-1]))):
                yield Steps(line.only(kept), *columns[:, kept])

    def _stuck_cells(self, steps: Steps) -> Iterator[Fault]:
        """Look for cells that hold one usual fill value all through a run."""
        fields = [steps.line.fields[piece] for piece in np.unique(steps.line.piece)]
        found = [stuck for field in fields for stuck in self._seen[field].stuck]
        if not found or len(steps.mean) < ENOUGH_STEPS:
            return
        points, values = (np.concatenate([stuck[n] for stuck in found]) for n in (0, 1))
        lengths = np.concatenate([np.full(len(stuck[0]), stuck[2]) for stuck in found])
        cells = np.flatnonzero(np.bincount(points, lengths) >= len(steps.mean))
        if len(cells):
            field, value = steps.field, values[points == cells[0]][0]
            yield steps.fault(
                f"is {value:g} {field.units} at all times in {counted(len(cells), 'cell')}, such "
                f"as that at {self.grid.place(cells[0])}.",
                DECLARE if value else "If such cells have no data, set them to NaN.",
            )._replace(missing=(steps.line,) if value else (), fill=value)

    def note_mended_values(self) -> None:
        """Say what was taken as missing or as 0. Refuse more below 0 than regridding explains."""
        for name in sorted(self._has_data):
            fields = self._fields(name)
            if holders := [field for field in fields if self._seen[field].impossible]:
                count = sum(one[-1] for field in holders for one in self._seen[field].impossible)
                value, where = self._first(holders[0])
                self.reading.note(
                    holders[0].source.name,
                    f"{counted(count, 'impossible value')} of {name}, such as {value:g} "
                    f"{holders[0].units} {where}, counted as missing.",
                )
            for alike in grouped(fields, lambda field: field.units).values():
                self._judge_below_zero(alike)

    def _judge_below_zero(self, fields: list[Field]) -> None:
        below = [one for field in fields for one in self._seen[field].below_zero]
        if not below:
            return
        field, least = fields[0], min(below)[0]
        above = sum(self._seen[field].total.sum() for field in fields)
        if sum(total for _, total in below) > MOST_BELOW_ZERO * above:
            self.reading.accepted.refuse_unless(
                ODD_VALUES,
                f"{described(fields)}: {field.name} is often negative, down to {least:.4g} "
                f"{field.units}. {_true_units(field)}{_if_negative(field)}",
            )
        self.reading.note(
            field.name, f"slightly negative values (down to {least:.2g}) were set to 0."
        )


def _are_stations(grid: Grid) -> bool:
    """Tell a list of stations from one of a grid's many cells, which share rows and columns."""
    lat, lon = grid.points()
    is_scattered = len(np.unique(lat)) + len(np.unique(lon)) > len(lat)
    return len(grid.dims) == 1 and (is_scattered or len(lat) < MANY_CELLS)


def _at_one_fill(field: Field, values: Array) -> Array:
    """Return the columns of values (steps, cells) that hold one usual fill value throughout."""
    # A cell may well be 99% ice-covered, or without rain, for ever.
    fills = codes_beyond(100)
    fills = np.append(fills, 0) if is_air_temperature(field) else fills
    first = values[0].astype("f4")
    # Few fills lie within the range of sound values, and looking for all takes longer than reading.
    fills = fills[(fills >= np.fmin.reduce(first)) & (fills <= np.fmax.reduce(first))]
    columns = np.flatnonzero(np.isin(first, fills))
    is_constant: Array = (values[:, columns] == values[0, columns]).all(0)
    return columns[is_constant]
