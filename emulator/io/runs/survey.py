"""Keep impossible values out of all that is read, and judge the rest.

One rule serves runs, observations and daily records: a value that the Earth does not allow is
missing, and is then dealt with as any other gap. The reader shows each block to a `Survey`, which
also keeps a few numbers for each time step. From those, `checks` finds the subtler faults once all
is read. A fault that can only mean missing data is mended in a record, and any other is refused.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import inf, isfinite, prod, sqrt

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, option
from emulator.core.units import is_temperature, possible_values
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, PER_CENT, RATIO
from emulator.io.codes import codes_beyond
from emulator.io.runs.checks import (
    DECLARE,
    ENOUGH_STEPS,
    Fault,
    Steps,
    disorder,
    faults_of,
    is_air_temperature,
)
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.reading import Reading
from emulator.io.runs.timeline import Timeline, date_text
from emulator.io.runs.variables import PAST_A_BOUND, quantity, role

ODD_VALUES = "odd-values"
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
        known = quantity(field)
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


class _Seen:
    """What was seen of one field. The arrays are by position in its file."""

    def __init__(self, field: Field) -> None:
        length = field.time.position.max() + 1
        self.least = np.full(length, np.nan)
        self.greatest = np.full(length, np.nan)
        self.total = np.zeros(length)  # of some of the cells
        self.count = np.zeros(length, "i4")
        self.stuck: list[tuple[Array, Array, int]] = []  # points, their fill, and how many steps
        self.impossible: list[tuple[int, int, float, int]] = []  # month, point, value; how many
        self.below_zero: list[tuple[float, float]] = []  # the least, and the sum of all


class Survey:
    """What the values of each field were like. Several threads may add to it."""

    def __init__(self, grid: Grid, reading: Reading) -> None:
        self.grid = grid
        self.reading = reading
        self._seen: dict[Field, _Seen] = {}
        self._has_data = defaultdict[str, Array](lambda: np.zeros(prod(grid.shape), bool))
        # What is missing, though the file does not say so: its positions, and its value or None.
        self._gaps = defaultdict[Field, list[tuple[Array, float | None]]](list)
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
        for positions, fill in gaps:
            rows = np.isin(steps.position, positions)[:, None]
            values[rows & (np.ones_like(values, bool) if fill is None else values == fill)] = np.nan
        possible = Possible.of(field, self.reading)
        least, greatest = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        has_impossible = np.any((least < possible.least) | (greatest > possible.greatest))
        if has_impossible:
            impossible = possible.excludes(field, values)
            step, column = np.unravel_index(impossible.argmax(), impossible.shape)
            first = steps.month[step], points[column], values[step, column]
            seen.impossible.append((*first, int(impossible.sum())))
            values[impossible] = np.nan
            least, greatest = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
        thinned = values[:, :: 1 + len(points) // THINNED_CELLS]
        if possible.starts_at_zero and np.any(least < 0):
            seen.below_zero.append((np.nanmin(least), -thinned[thinned < 0].sum(dtype="f8")))
            values[values < 0] = 0
            least, greatest = least.clip(0), greatest.clip(0)
        if len(stuck := _at_one_fill(field, values)):
            seen.stuck.append((points[stuck], values[0, stuck], len(values)))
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
        for field in self._fields(name):
            if self._seen[field].impossible:
                return f" In {field.source.name}, {impossible_text(field, *self._first(field))}"
        for field in self._fields(name):
            if field in self._gaps:
                return f" Some values of {name} were taken as missing, as they seem to be fills."
            if field.packing.valid != (-inf, inf):
                return (
                    f" Values outside the valid_range of {name} count as missing. If its units "
                    "were changed since that was set, remove it."
                )
        return ""

    def _first(self, field: Field) -> tuple[float, str]:
        """Return a field's first impossible value, and where it is."""
        month, point, value, _ = min(self._seen[field].impossible)
        return value, f"at {self.grid.place(point)} in {date_text(month, field.time.spacing or 1)}"

    def judge(self, runs: list[list[Timeline]], may_have_gaps: bool) -> set[str]:
        """Refuse the faults of all that was read, or if it may have gaps, turn some into those.

        Return the variables that were so mended. They are forgotten, and must be read again.
        """
        mended: set[str] = set()
        for lines in runs:
            for names, fault in self._faults(lines):
                if names & mended:  # one fault has several symptoms
                    continue
                if may_have_gaps and fault.missing and ODD_VALUES not in self.reading.accepted.keys:
                    self._take_as_missing(fault)
                    mended |= names
                else:
                    self.reading.accepted.refuse_unless(ODD_VALUES, f"{fault.fact} {fault.remedy}")
        self._seen = {field: seen for field, seen in self._seen.items() if field.name not in mended}
        return mended

    def _take_as_missing(self, fault: Fault) -> None:
        for line in fault.missing:
            for piece in np.unique(line.piece):
                positions = line.position[line.piece == piece]
                self._gaps[line.fields[piece]].append((positions, fault.fill))
        place, _, fact = fault.fact.partition(f": {fault.missing[0].name} ")
        self.reading.note(
            place,
            f"{fault.missing[0].name} {fact} Such values were taken as missing. To use them, pass "
            f"{option('accept', ODD_VALUES)}.",
        )

    def _faults(self, lines: list[Timeline]) -> Iterator[tuple[set[str], Fault]]:
        """Yield the faults of one run, each with the variables that it concerns."""
        temperatures: dict[str, list[Steps]] = {MINIMUM: [], MEAN: [], MAXIMUM: []}
        for line in lines:
            lat = self.grid.points()[0][self._has_data[line.name]]
            for steps in self._steps(line):
                for fault in (*self._stuck_cells(steps), *faults_of(steps, lat)):
                    yield {line.name}, fault
                if is_air_temperature(steps.field):
                    temperatures[role(steps.field)].append(steps)
        for roles in sorted(combinations(temperatures, 2), key=lambda roles: MEAN in roles):
            lower, upper = (temperatures[one] for one in roles)
            if len(lower) == len(upper) == 1:  # else it is unclear which belong together
                for fault in disorder(lower[0], upper[0], are_extremes=MEAN not in roles):
                    yield {lower[0].field.name, upper[0].field.name}, fault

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
            yield Fault(
                f"{steps.files()}: {field.name} is {value:g} {field.units} at all times in "
                f"{counted(len(cells), 'cell')}, such as that at {self.grid.place(cells[0])}.",
                DECLARE if value else "If such cells have no data, set them to NaN.",
                missing=(steps.line,) if value else (),
                fill=value,
            )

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
