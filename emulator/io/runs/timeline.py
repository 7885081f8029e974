"""Join the pieces of one variable of one run by date, and keep its whole years."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_days
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import FEWEST_SAMPLES
from emulator.io.runs.fields import Field
from emulator.io.runs.names import is_scenario
from emulator.io.runs.reading import BY_HAND, Reading

# Nominal time steps, in days. Daily and shorter ones are exact.
ANNUAL = 365.0
MONTHLY = 30.0


@dataclass(frozen=True, eq=False)
class Timeline:
    """The steps of one variable of one run, and where each is stored."""

    fields: list[Field]  # in order of their first step
    step: float  # days
    piece: Array  # (steps,) the field that holds each step, in order of time
    position: Array  # (steps,) its place in that field's file
    month: Array  # (steps,) year * 12 + the month from 0

    @property
    def years(self) -> range:
        return range(self.month[0] // 12, self.month[-1] // 12 + 1)

    @property
    def name(self) -> str:
        return self.fields[0].name

    @property
    def months(self) -> int:
        """How many periods its years fall into: 1 if it is annual, and otherwise 12."""
        return 1 if self.step == ANNUAL else 12

    def periods(self, years: range, months: int) -> Array:
        """Return the month (or with `months` 1, the year) of each step, counted within `years`."""
        return np.asarray((self.month - 12 * years.start) * months // 12)

    def only(self, steps: Array | slice) -> "Timeline":
        return replace(
            self, piece=self.piece[steps], position=self.position[steps], month=self.month[steps]
        )

    def during(self, years: range) -> "Timeline":
        return self.only(slice(*np.searchsorted(self.month, [years.start * 12, years.stop * 12])))

    def field_at(self, step: int) -> Field:
        return self.fields[int(self.piece[step])]

    def first_steps(self) -> Array:
        """Return the step with which each year begins."""
        return np.asarray(np.searchsorted(self.month, 12 * np.array(self.years)))


def date_text(month: int, step: float) -> str:
    """Write a month of a Timeline as '1958-05', or as '1958' if the steps are years."""
    return f"{month // 12}" if step > 2 * MONTHLY else f"{month // 12}-{month % 12 + 1:02d}"


def _span_text(first: int, last: int, step: float) -> str:
    start = date_text(first, step)
    end = date_text(last, step)
    return start if start == end else f"{start} to {end}"


def nominal_step(spacing: float, field: Field) -> float:
    """Round the days between steps to a year, a month, or a whole fraction of a day."""
    if 300 <= spacing <= 370:
        return ANNUAL
    if 27 <= spacing <= 32:
        return MONTHLY
    if spacing < 1.01 and abs(1 / spacing - round(1 / spacing)) < 0.05 / spacing:
        return 1 / round(1 / spacing)
    raise EmulatorError(
        f"{field.source.name}: the time steps are {spacing:g} days apart. Training needs "
        "consecutive years, months or days: add what is missing, or average to one of those."
    )


def _step(fields: list[Field], place: str) -> float:
    steps = {nominal_step(f.time.spacing, f): f.source.name for f in fields if f.time.spacing}
    if len(steps) > 1:
        examples = (f"{name} ({step:g} days)" for step, name in steps.items())
        raise EmulatorError(f"{place} mixes time steps: {listing(examples)}. Give only one kind.")
    if steps:
        return next(iter(steps))
    # Every file holds one step and no bounds, so only the gaps between the files can tell.
    gaps = np.diff(np.unique([f.time.month[0] * 30 + f.time.day[0] for f in fields]))
    return nominal_step(float(np.median(gaps)), fields[0]) if len(gaps) else ANNUAL


def step_keys(field: Field, step: float) -> Array:
    """Number the steps so that those which stand for the same period are equal."""
    if step >= MONTHLY:
        return field.time.month // 12 if step == ANNUAL else field.time.month
    days = field.time.month * 31 + field.time.day  # only their order matters, so all months have 31
    return np.asarray(np.floor(days / step + 1e-6), "i8")


def _same_values(line: Timeline, step: int, other_step: int) -> bool:
    ours = line.field_at(step).snapshot(line.position[step])
    theirs = line.field_at(other_step).snapshot(line.position[other_step])
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-6, 0, equal_nan=True)


def _conflict(earlier: Field, later: Field, place: str, span: str) -> EmulatorError:
    remedy = f"Leave one out. To train an emulator on both, as different runs, use {BY_HAND}."
    if earlier.source is later.source:
        return EmulatorError(
            f"{later.source.name} holds {place} twice for {span}, with different values. Give "
            "its members different labels."
        )
    if earlier.source.names != later.source.names:
        remedy += f" If {later.name} is not wanted, name what is with {option('variables')}."
    return EmulatorError(
        f"{earlier.source.name} and {later.source.name} both hold {place} for {span}, with "
        f"different values. {remedy}"
    )


def _settle_overlaps(line: Timeline, keys: Array, place: str, reading: Reading) -> Timeline:
    """Keep each period once. The earlier file wins a seam; a longer overlap must be a copy."""
    _, kept, period = np.unique(keys, return_index=True, return_inverse=True)
    repeats = np.setdiff1d(np.arange(len(keys)), kept)
    for piece in np.unique(line.piece[repeats]):
        losers = repeats[line.piece[repeats] == piece]
        winners = kept[period[losers]]
        earlier = line.field_at(winners[0])
        later = line.fields[piece]
        first, last = line.month[losers[[0, -1]]]
        span = _span_text(first, last, line.step)
        is_seam = last - first < 12 and len(losers) < len(later.time.month)
        checked = (0, len(losers) // 2, -1)
        if not is_seam and not all(_same_values(line, winners[i], losers[i]) for i in checked):
            raise _conflict(earlier, later, place, span)
        how = "at a seam" if is_seam else "as a copy"
        reading.note(
            later.source.name,
            f"{span} overlaps {earlier.source.name} {how}; the earlier file's values are used.",
        )
    return line.only(kept)


def _complete_months(line: Timeline) -> Array:
    """Return the months that the steps cover whole, numbered as in `line.month`."""
    if line.step == ANNUAL:
        return np.ravel(np.add.outer(line.month // 12 * 12, np.arange(12)))
    months, counts = np.unique(line.month, return_counts=True)
    if line.step == MONTHLY:
        return months
    calendar = line.fields[0].time.calendar
    days = step_days(line.years, 12, calendar).ravel()[months - line.years.start * 12]
    held = np.round(counts * line.step, 6)
    lacks_only_leap_day = (days == 29) & (held == 28)
    return np.asarray(months[(held >= days) | lacks_only_leap_day])


def _refuse_gaps(line: Timeline, months: Array, place: str) -> None:
    gaps = np.flatnonzero(np.diff(months) > 1)
    if not len(gaps):
        return
    first = months[gaps[0]] + 1
    last = months[gaps[0] + 1] - 1
    before = line.field_at(int(np.searchsorted(line.month, first)) - 1)
    after = line.field_at(int(np.searchsorted(line.month, last + 1)))
    files = dict.fromkeys([before.source.name, after.source.name])
    apart = "cut the file there" if len(files) == 1 else "keep the files apart"
    raise EmulatorError(
        f"There is a gap in {place}: data for {_span_text(first, last, line.step)} is missing (see "
        f"{listing(files)}). Add it, or {apart} and make the parts separate runs with {BY_HAND}."
    )


def _whole_years(line: Timeline, place: str, reading: Reading) -> Timeline:
    months = _complete_months(line)
    _refuse_gaps(line, months, place)
    years = range(ceil(months[0] / 12), (months[-1] + 1) // 12) if len(months) else range(0)
    if not years:
        raise EmulatorError(
            f"{line.fields[0].source.name}: {place} is too short, as it holds no whole year. "
            f"Training needs at least {FEWEST_SAMPLES} years."
        )
    if partial := sorted({line.years[0], line.years[-1]} - {years[0], years[-1]}):
        noun = "year" if len(partial) == 1 else "years"
        reading.note(place, f"dropped the partial {noun} {listing(partial)}.")
    return line.during(years)


def _start_order(field: Field) -> tuple[object, ...]:
    """Sort by first step. Of two files that start together, the longer comes first."""
    return field.time.month[0], field.time.day[0], -len(field.time.day), field.source.name


def _until_branching(
    line: Timeline, keys: Array, stages: list[list[Field]], place: str, reading: Reading
) -> Array:
    """Mark the steps to keep: a parent goes on after its child branches off, and is cut there."""
    stage_of = {field: number for number, stage in enumerate(stages) for field in stage}
    stage = np.array([stage_of[field] for field in line.fields])[line.piece]
    kept = np.ones(len(keys), bool)
    for child in range(1, len(stages)):
        overrun = (stage < child) & (keys >= keys[stage == child].min())
        parent = stages[child - 1][0].identity.experiment
        if (kept & overrun).any() and not is_scenario(parent):
            start = date_text(line.month[stage == child].min(), line.step)
            reading.note(place, f"the history overlaps the scenario, which is used from {start}.")
        kept &= ~overrun
    return kept


def join_steps(stages: list[list[Field]], run: str, reading: Reading) -> Timeline:
    """Join one variable's fields, gaps and all. `stages` is as `Pieces.of_variable` gives it."""
    fields = sorted((field for stage in stages for field in stage), key=_start_order)
    place = f"{fields[0].name} of run {run}"
    line = Timeline(
        fields,
        step=_step(fields, place),
        piece=np.repeat(np.arange(len(fields)), [len(field.time.month) for field in fields]),
        position=np.concatenate([field.time.position for field in fields]),
        month=np.concatenate([field.time.month for field in fields]),
    )
    keys = np.concatenate([step_keys(field, line.step) for field in fields])
    kept = _until_branching(line, keys, stages, place, reading)
    return _settle_overlaps(line.only(kept), keys[kept], place, reading)


def join(stages: list[list[Field]], run: str, reading: Reading) -> Timeline:
    """Join one variable's fields into whole years without a gap."""
    line = join_steps(stages, run, reading)
    return _whole_years(line, f"{line.name} of run {run}", reading)


def common_years(lines: list[Timeline], run: str, reading: Reading) -> list[Timeline]:
    """Cut a run's variables to the years that all of them have."""
    years = range(max(line.years.start for line in lines), min(line.years.stop for line in lines))
    spans = listing(f"{line.name} has {line.years[0]}-{line.years[-1]}" for line in lines)
    if not years:
        raise EmulatorError(f"The variables of run {run} have no year in common: {spans}.")
    if any(line.years != years for line in lines):
        reading.note(run, f"{spans}; kept only {years[0]}-{years[-1]}.")
    return [line.during(years) for line in lines]


def months_per_year(lines: list[Timeline], reading: Reading) -> int:
    """Choose 1 or 12, and note what is averaged to get there."""
    examples = {line.step: line.fields[0].source.name for line in reversed(lines)}
    frequency = reading.frequency or ("annual" if set(examples) == {ANNUAL} else "monthly")
    annual = frequency == "annual"
    if ANNUAL in examples and not annual:
        if reading.held_out:
            raise EmulatorError(
                f"{examples[ANNUAL]} is annual, but the emulator is monthly. Give monthly files."
            )
        finer = examples[min(examples)]
        clash = f"{finer} is not" if len(examples) > 1 else "months were asked for"
        raise EmulatorError(
            f"{examples[ANNUAL]} is annual, but {clash}. Give monthly files only, or use "
            f"{option('frequency', 'annual')}."
        )
    for line in lines:
        if line.step < MONTHLY:
            steps = "daily" if line.step == 1 else f"{24 * line.step:g}-hourly"
            periods = "years" if annual else "months"
            reading.note(line.name, f"{steps} values were averaged to {periods}.")
    return 1 if annual else 12
