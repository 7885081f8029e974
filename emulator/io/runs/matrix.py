"""Read a model's runs, which must be whole, into one matrix of distinct years.

Scenarios repeat their history, often in files of their own and packed in other ways. Counting
those years twice would make the variability too regular, so each is compared with those it may be.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import Season, season_text, step_days
from emulator.core.geometry import SPHERE
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option, track
from emulator.core.samples import (
    MOST_SAMPLES,
    TRAINING_OVERHEAD,
    Measure,
    Run,
    Samples,
    Variable,
)
from emulator.core.scratch import ScratchArray, cell_blocks, scratch_space
from emulator.core.threads import check_memory
from emulator.core.units import ONE_YEAR, conversion, is_temperature
from emulator.io.runs.days import Measuring, measures_for
from emulator.io.runs.fields import Box, Field
from emulator.io.runs.likeness import check_alike
from emulator.io.runs.overview import (
    GROUP_BYTES,
    Overview,
    faults_in,
    look_over,
    refuse_one_season,
    vanishes,
)
from emulator.io.runs.plan import Plan, check_enough
from emulator.io.runs.reader import Block, Reader, years_at_a_time
from emulator.io.runs.reading import Reading
from emulator.io.runs.survey import ODD_VALUES, Survey
from emulator.io.runs.timeline import Timeline, date_text
from emulator.io.runs.variables import (
    Extent,
    cell_methods,
    describe_variable,
    find_kind,
    needs_clipping,
)

FLOAT32_ROUNDING = np.float32(3e-7)  # relative, of a value that was converted once or twice
FEWEST_IN_GROUP = 4  # years: with fewer, the pieces would be too small for a disk
SHARED_YEARS = range(1850, 2006)  # in which the scenarios of one member are likely to be one run
# What training puts on disk: each value and its rank, and each column's tables.
BYTES_PER_VALUE = 6
BYTES_PER_COLUMN = 200
WHOLE_GLOBE = 0.97  # of its area; leaving out Antarctica and its seas is already too little


class Values(NamedTuple):
    """A plan's values, as they were read."""

    matrix: ScratchArray  # (samples, variables, months, cells)
    measures: dict[str, ScratchArray]  # of the days, as in `Samples`
    grid: Grid
    runs: tuple[Run, ...]  # whose mean is over the cells, or NaN if there is no temperature
    true_global_mean: bool
    temperature_lost_cells: bool  # to the holes in other variables, so that the mean lacks them
    overview: Overview
    survey: Survey


def read_values(
    plan: Plan,
    reading: Reading,
    scratch: ExitStack,
    measures: Mapping[str, Measure] | None = None,
) -> Values:
    """Read all of a plan. A large matrix lies on disk until `scratch` closes.

    measures: by role, what to measure of each month's days, where the files are daily.
    """
    reader = _WholeReader(plan, reading, measures_for(plan, measures) if measures else {})
    matrix, measured, samples_of_runs = _distinct_years(reader, scratch)
    kept = reader.complete(
        reader.grid.index,
        "values that are missing only sometimes",
        "Fill the holes, or cut the years that have most of them.",
    )
    matrix, grid = matrix.only(kept), reader.grid.only(kept)
    check_enough(len(matrix), plan.described)
    reader.survey.judge(list(plan.runs.values()), may_have_gaps=False)
    reader.survey.note_mended_values()
    overview = look_over(matrix, grid)

    units = plan.units.get(plan.temperature or "")
    means = overview.area_means if units else np.full_like(overview.area_means, np.nan)
    runs = []
    for (name, (line, *_)), samples in zip(plan.runs.items(), samples_of_runs, strict=True):
        mean = _annual_means(means[samples], line.years, units or "K", plan.calendar)
        runs.append(Run(name, np.array(line.years, "i8"), samples, mean))
    is_global = bool(grid.area.sum() > WHOLE_GLOBE * SPHERE)
    for fault in faults_in(overview, matrix, grid, plan, runs, is_global):
        reading.accepted.refuse_unless(ODD_VALUES, str(fault))
    refuse_one_season(overview, grid, plan, is_global, reading.accepted)
    own_holes = reader.incomplete.get(plan.temperature or "")
    lost_cells = own_holes is not None and (
        np.count_nonzero(~own_holes[plan.cells.grid.index]) > grid.size
    )
    return Values(
        matrix=matrix,
        measures={name: held.only(kept, len(matrix)) for name, held in measured.items()},
        grid=grid,
        runs=tuple(runs),
        true_global_mean=is_global,
        temperature_lost_cells=bool(lost_cells),
        overview=overview,
        survey=reader.survey,
    )


def _annual_means(means: Array, years: range, units: str, calendar: str) -> Array:
    """Turn a run's (years, months) area means into annual ones in K."""
    annual = np.average(means, 1, step_days(years, means.shape[1], calendar))
    return np.asarray(annual + conversion(units, "K", ONE_YEAR)[1])


def _settle_variable(column: int, plan: Plan, values: Values, reading: Reading) -> Variable:
    """Describe one variable, and clip its values in place to the limits of its kind."""
    field = plan.lines[column].fields[0]
    units = plan.units[field.name]
    overview = values.overview
    samples = np.concatenate([run.samples for run in values.runs])
    global_mean = np.concatenate([run.global_mean for run in values.runs])
    extent = Extent(
        least=float(overview.least[column].min()),
        greatest=float(overview.greatest[column].max()),
        vanishes=vanishes(overview.zeros[samples, column], global_mean),
    )
    kind = find_kind(field, units, extent, reading)
    lowest, highest = values.survey.holders_of_extremes(field.name)
    if needs_clipping(kind, extent, units, lowest, highest, reading):
        values.matrix.clip(column, kind.lowest, kind.highest)
    variable = describe_variable(field, units, kind, extent.greatest)
    return replace(variable, cell_methods=cell_methods(field, plan.months))


def as_samples(plan: Plan, values: Values, reading: Reading) -> Samples:
    """Finish values whose runs have their global means."""
    variables = [_settle_variable(n, plan, values, reading) for n in range(len(plan.units))]
    annual = {name: values.overview.annual[:, n] for n, name in enumerate(plan.units)}
    check_alike(values.runs, list(plan.runs.values()), annual, reading.accepted)
    return Samples(
        values=values.matrix if values.matrix.space.folder else values.matrix.moved_to_memory(),
        variables=tuple(variables),
        runs=values.runs,
        grid=values.grid,
        calendar=plan.calendar,
        true_global_mean=values.true_global_mean,
        esm=plan.esm,
        files=plan.files,
        notes=reading.notes(),
        scenarios=plan.scenarios,
        season=_season(plan),
        measures=values.measures,
    )


def _season(plan: Plan) -> Season:
    """Return the part of each year that the values cover. A model has one time axis for all."""
    files = {field.time.season: field.source.name for field in plan.fields}
    if len(files) > 1:
        covers = (f"{season_text(season)} ({name})" for season, name in files.items())
        raise EmulatorError(f"The files' steps cover {listing(covers)}. Train on them apart.")
    return next(iter(files))


class _WholeReader(Reader):
    """Reads years in which each variable must have data just where the first run starts with it."""

    def __init__(self, plan: Plan, reading: Reading, measures: dict[str, Measure]) -> None:
        super().__init__(plan, reading)
        self.measures = measures

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of one year: (variables, months, cells)."""
        return len(self.plan.units), self.plan.months, self.grid.size

    def years(self, lines: list[Timeline]) -> tuple[Array, dict[str, Array]]:
        """Return these years, with a timeline for each variable, as (years, *shape).

        Return too what was measured of their days: by variable, (years, 12, statistics, cells).
        """
        slab = np.empty((len(lines[0].years), *self.shape), "f4")
        measured = {}
        for column, line in enumerate(lines):
            onlooker = None
            if line.name in self.measures and line.step <= 1:
                measuring = Measuring(line, self.grid.index, self.measures[line.name])
                onlooker, measured[line.name] = measuring.add, measuring.found
            means, _ = self.means(line, line.years, self.plan.months, onlooker=onlooker)
            slab[:, column] = means.at(self.grid.index).reshape(slab[:, column].shape)
            if self.reading.drop_incomplete:  # NaN would keep a year from equalling its repeat
                np.nan_to_num(slab[:, column], copy=False)
        return slab, measured

    def block(self, steps: Timeline, box: Box = ()) -> Block:
        block = super().block(steps, box)
        mask = self.plan.cells.masks[steps.name]
        if not (block.is_whole and np.array_equal(block.points, np.flatnonzero(mask))):
            present = np.zeros((len(block.values), len(mask)), bool)
            present[:, block.points] = ~np.isnan(block.values)
            self._refuse_holes(steps, present, present != mask)
        return block

    def _refuse_holes(self, steps: Timeline, present: Array, changed: Array) -> None:
        """Both are (steps, points). `changed` marks where `present` is not as it first was."""
        field = steps.field_at(0)
        is_empty = ~present.any(1)
        if is_empty.any():
            date = date_text(steps.month[is_empty.argmax()], steps.step)
            member = f" of {field.part}" if field.part else ""
            raise EmulatorError(
                f"{field.source.name}: {field.name}{member} is missing everywhere in {date}. Fill "
                "that step, or keep only the years before it or after it."
                f"{self.survey.why_missing(field.name)}"
            )
        step, point = np.unravel_index(changed.argmax(), changed.shape)
        state = "has data" if present[step, point] else "is missing"
        self.drop(
            field.name,
            np.flatnonzero(changed.any(0)),
            f"{field.source.name}: {field.name} is missing only sometimes in "
            f"{changed.any(0).sum():,} or more cells. At {self.grid.place(int(point))} "
            f"it {state} in {date_text(steps.month[step], steps.step)}, unlike at "
            "the start of the first run. Fill the holes",
        )


def _check_count(count: int) -> None:
    if count > MOST_SAMPLES:
        raise EmulatorError(
            f"The runs hold {count:,} or more distinct years, and the limit is {MOST_SAMPLES:,}. "
            "Train on fewer runs."
        )


def _check_memory(count: int, shape: tuple[int, ...]) -> None:
    check_memory(
        TRAINING_OVERHEAD * 4 * count * prod(shape),
        f"Holding {count:,} years of {prod(shape):,} values",
        f"Use fewer runs, a region, {option('variables')} or {option('frequency', 'annual')}.",
    )


def _rounding(runs: list[list[Timeline]], units: dict[str, str]) -> Array:
    """Return how far packing or other units may move a value, as (variables, 1, 1)."""
    slack = []
    for column, common in enumerate(units.values()):
        fields = [field for lines in runs for field in lines[column].fields]
        packing = max(f.precision * conversion(f.units, common, ONE_YEAR)[0].item() for f in fields)
        has_offset = is_temperature(common) and any(field.units != common for field in fields)
        slack.append(1.1 * packing + (1e-4 if has_offset else 0))
    return np.array(slack, "f4")[:, None, None]


class _DistinctYears:
    """Numbers the years that are new, each (variables, months, cells), and puts them in `held`."""

    def __init__(self, held: ScratchArray, slack: Array) -> None:
        self.held = held
        self.count = 0
        self._slack = slack
        self._samples: dict[int, list[int]] = {}  # by calendar year: no other can be a repeat
        self._glimpses: dict[int, Array] = {}  # of those samples, a few cells each
        shape = held.shape[1:]
        self._group = np.empty(
            (max(FEWEST_IN_GROUP, GROUP_BYTES // (4 * prod(shape))), *shape), "f4"
        )
        self._put = 0  # the years from this one on still wait in the group

    def _close(self, held: Array, new: Array) -> Array:
        return np.asarray(np.abs(held - new) <= self._slack + FLOAT32_ROUNDING * np.abs(new))

    def sample_of(self, year: int, values: Array) -> int:
        """Return the sample that has these values but for how they were stored, or add one."""
        glimpse = values[None, :, :, :: max(1, values.shape[-1] // 16)]
        rivals = self._samples.setdefault(year, [])
        glimpses = self._glimpses.get(year, glimpse[:0])
        for place in np.flatnonzero(self._close(glimpses, glimpse).all((1, 2, 3))):
            held = self._year(rivals[place])
            if np.array_equal(held, values) or self._close(held, values).all():
                return rivals[place]
        _check_count(self.count + 1)
        self._glimpses[year] = np.concatenate([glimpses, glimpse])
        rivals.append(self.count)
        self._group[self.count - self._put] = values
        self.count += 1
        if self.count - self._put == len(self._group):
            self.put_group()
        return rivals[-1]

    def _year(self, sample: int) -> Array:
        if sample >= self._put:
            return np.asarray(self._group[sample - self._put])
        one = slice(sample, sample + 1)
        variables = range(self.held.shape[1])
        return np.concatenate(
            [self.held.take(variable, slice(None), one) for variable in variables]
        )

    def put_group(self) -> None:
        if not self.held.space.folder:
            _check_memory(self.count, self.held.shape[1:])
        years = self._group[: self.count - self._put]
        for variable in range(years.shape[1]):
            self.held.put(variable, self._put, np.arange(years.shape[-1]), years[:, variable])
        self._put = self.count


def _make_room(
    reader: _WholeReader, most: int, scratch: ExitStack
) -> tuple[ScratchArray, dict[str, ScratchArray]]:
    """Find room for the `most` years that may come, and refuse at once what cannot fit."""
    runs = reader.plan.runs.values()
    shape = _, months, cells = reader.shape
    sizes = {name: measure.size for name, measure in reader.measures.items()}
    years_of_member = defaultdict[str, set[int]](set)
    for line, *_ in runs:
        years_of_member[line.field_at(-1).identity.member].update(line.years)
    # How many years are distinct shows only on reading. Those of different members surely are.
    fewest = sum(map(len, years_of_member.values()))
    _check_count(fewest)
    unshared = sum(year not in SHARED_YEARS for line, *_ in runs for year in line.years)
    likely = min(most, unshared + fewest)
    size = prod(shape) * (BYTES_PER_VALUE * likely + BYTES_PER_COLUMN)
    size += 4 * likely * sum(sizes.values()) * months * cells
    space = scratch_space(size, "Training")
    scratch.callback(space.close)
    if not space.folder:
        _check_memory(fewest, shape)
    width = cell_blocks(cells, months)[0].stop if space.folder else cells
    measured = {
        name: ScratchArray(space, (most, size, months, cells), width)
        for name, size in sizes.items()
    }
    return ScratchArray(space, (most, *shape), width), measured


def _number_stored_years(runs: list[list[Timeline]]) -> list[Array]:
    """Number each run's years as they first appear. Those stored in one place get one number.

    So a history is read once for all its scenarios.
    """
    field_numbers: dict[Field, int] = {}
    places = []
    for lines in runs:
        columns = [np.array(lines[0].years)]
        for line in lines:
            own = [field_numbers.setdefault(field, len(field_numbers)) for field in line.fields]
            first = line.first_steps()
            last = np.r_[first[1:], len(line.month)] - 1
            for steps in (first, last):
                columns += [np.take(own, line.piece[steps]), line.position[steps]]
        places.append(np.column_stack(columns))
    numbers: dict[bytes, int] = {}
    return [
        np.array([numbers.setdefault(place.tobytes(), len(numbers)) for place in of_run])
        for of_run in places
    ]


class _Slab(NamedTuple):
    """Some years of one run, which are read together."""

    lines: list[Timeline]  # one for each variable
    numbers: Array  # (years,) as `_number_stored_years` gives them


def _slabs(runs: list[list[Timeline]], numbers: list[Array]) -> Iterator[_Slab]:
    """Cut the runs into spans of years, leaving out a history that an earlier run has read."""
    last_read = -1
    for lines, own in zip(runs, numbers, strict=True):
        unread = np.flatnonzero(own > last_read)
        if not len(unread):
            continue
        last_read = own.max()
        stop = unread[-1] + 1
        span = years_at_a_time(lines)
        for start in range(unread[0], stop, span):
            part = slice(start, min(start + span, stop))
            yield _Slab([line.during(line.years[part]) for line in lines], own[part])


def _distinct_years(
    reader: _WholeReader, scratch: ExitStack
) -> tuple[ScratchArray, dict[str, ScratchArray], list[Array]]:
    """Return the matrix, the measures, and for each run the sample that holds each of its years."""
    runs = list(reader.plan.runs.values())
    numbers = _number_stored_years(runs)
    slabs = list(_slabs(runs, numbers))
    most = sum(len(slab.numbers) for slab in slabs)
    room, measured = _make_room(reader, most, scratch)
    distinct = _DistinctYears(room, _rounding(runs, reader.plan.units))
    sample_at = np.empty(most, "i8")  # by the number of the stored year
    with reader.pool() as pool:
        read = zip(slabs, pool.map(reader.years, [slab.lines for slab in slabs]), strict=True)
        for slab, (values, measures) in track(read, "Reading", len(slabs)):
            first = distinct.count
            years = zip(slab.lines[0].years, values, strict=True)
            sample_at[slab.numbers] = [distinct.sample_of(year, own) for year, own in years]
            is_new = sample_at[slab.numbers] >= first
            for name, found in measures.items():
                for n, values in enumerate(np.moveaxis(found[is_new], 2, 0)):
                    measured[name].put(n, first, np.arange(values.shape[-1]), values)
    distinct.put_group()
    return room.only(slice(None), distinct.count), measured, [sample_at[own] for own in numbers]
