"""Find the variable that plays each role in a record, or make it from those that are there.

A station has `tmin`, `tmax`, `rain` and `snow`, where an emulator has `tas` and `pr`. A variable
that is made from others is a field like any other, so no reader needs to know of it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from dataclasses import fields as dataclass_fields
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Variable, claimants
from emulator.core.units import (
    SATURATION_AT_ZERO,
    converts,
    in_units,
    is_rate,
    is_total,
    possible_values,
    saturation,
)
from emulator.core.variables import (
    DAY_LENGTH,
    DAYLIGHT,
    DEW_POINT,
    EXTREMES,
    FRESH_SNOW,
    HUMIDITY,
    MAXIMUM,
    MEAN,
    MINIMUM,
    PER_CENT,
    RAIN,
    RAINFALL,
    SNOWFALL,
    SUNLIGHT,
    TEMPERATURES,
    VAPOUR_PRESSURE,
    WIND,
    daily_extreme,
    extremes_in,
    role_of,
    wind_height,
    wind_profile,
)
from emulator.io.cf.view import Packing
from emulator.io.runs.fields import Box, Field, Order, described, grouped, line_up
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import Pieces
from emulator.io.runs.sources import Source
from emulator.io.runs.timeline import nominal_step, step_keys
from emulator.io.runs.variables import (
    as_stated,
    description,
    holds_differences,
    is_like_rain,
    lacks_period,
    no_period,
    quantity,
)

Runs = dict[str, Pieces]


class Formula(NamedTuple):
    """How a role follows from two others."""

    role: str
    parts: tuple[str, str]
    words: str
    compute: Callable[[Array, Array], Array]
    units: tuple[str, ...] = ()  # of both parts and the result; by default all are the first's


def _saturation(celsius: Array) -> Array:
    """In kPa. A fill value is dealt with later, and must not overflow."""
    return SATURATION_AT_ZERO * saturation(celsius.clip(-120, 120))


def _relative_humidity(air: Array, vapour: Array) -> Array:
    return np.asarray(np.minimum(100 * vapour / _saturation(air), 100))


FORMULAS = (
    Formula(MEAN, (MINIMUM, MAXIMUM), "midpoint", lambda low, high: (low + high) / 2),
    Formula(HUMIDITY, ("hursmin", "hursmax"), "midpoint", lambda low, high: (low + high) / 2),
    Formula(RAIN, (RAINFALL, SNOWFALL), "sum", np.add),
    Formula(RAIN, ("prc", "precl"), "sum", np.add),
    Formula(SUNLIGHT, (DAYLIGHT, DAY_LENGTH), "daily mean", lambda sun, time: sun * time / 86_400),
)
# These serve only an emulator's variable. A weather keeps a record's own measure of humidity.
HUMIDITIES = (
    Formula(
        HUMIDITY,
        (MEAN, DEW_POINT),
        "relative humidity",
        lambda air, dew: _relative_humidity(air, _saturation(dew)),
        ("degC", "degC", "%"),
    ),
    Formula(
        HUMIDITY,
        (MEAN, VAPOUR_PRESSURE),
        "relative humidity",
        _relative_humidity,
        ("degC", "kPa", "%"),
    ),
)
# The observed roles that are plainly meant for an emulator's, though they cannot stand for it.
RELATIVES = {
    MEAN: (MINIMUM, MAXIMUM),
    MINIMUM: (MEAN, MAXIMUM),
    MAXIMUM: (MEAN, MINIMUM),
    HUMIDITY: ("hursmin", "hursmax", DEW_POINT, VAPOUR_PRESSURE),
    RAIN: (RAINFALL, "prc", "precl"),
    SUNLIGHT: (DAYLIGHT,),
}


def match_observed(
    variables: Sequence[Variable], runs: Runs, reading: Reading
) -> tuple[dict[str, str], Runs]:
    """Return {an emulator's variable: the name of its observations}, and runs that hold those."""
    offered = _first_fields(runs)
    theirs = claimants([as_stated(field) for field in offered.values()], reading.temperature)
    ours = {name: role for role, names in claimants(variables).items() for name in names}
    names: dict[str, str] = {}
    used: set[str] = set()
    made: dict[str, list[str]] = {}
    for variable in sorted(variables, key=lambda one: ours[one.name] == HUMIDITY):  # it needs tas
        role = ours[variable.name]
        claims = theirs | made
        formula = _formula(role, claims, (*FORMULAS, *HUMIDITIES))
        if name := _counterpart(variable, ours, theirs, offered, reading):
            used.add(name)
            runs = _with_period_of(variable, offered[name], runs)
            runs = _at_height_of(variable, offered[name], runs, reading)
        elif formula:
            name = role
            used.update(theirs[part][0] for part in formula.parts if part not in made)
            runs = _with_made(runs, formula, claims, reading)
            made[role] = [name]
        else:
            continue
        names[variable.name] = name
    for name in used:
        _check_whole_days(offered[name])
    unused = {name: field for name, field in offered.items() if name not in used}
    has_temperature = any(ours[name] in TEMPERATURES for name in names)
    for variable in variables:
        role = ours[variable.name]
        if variable.name not in names and not (role in TEMPERATURES and has_temperature):
            _refuse_if_meant(variable, role, unused, theirs)
    if not names:
        raise EmulatorError(
            f"The observations ({described(offered.values())}) hold {listing(offered)}, and the "
            f"emulator has {listing(ours)}. Say which is which with {option('columns', 'OLD=NEW')}."
        )
    return {one.name: names[one.name] for one in variables if one.name in names}, runs


def held_out_names(variables: Sequence[Variable], sources: Sequence[Source]) -> tuple[str, ...]:
    """Name what to read of held-out files: an emulator's variables, or what may stand for them."""
    names = {name for source in sources for name in source.names}
    wanted = {variable.role for variable in variables if variable.name not in names}
    wanted |= {part for one in (*FORMULAS, *HUMIDITIES) if one.role in wanted for part in one.parts}
    wanted |= {FRESH_SNOW} if RAIN in wanted else set()
    found = names & {variable.name for variable in variables}
    for source in sources:
        found |= {n for n in source.names if role_of(n, *description(source, n)) in wanted}
    return tuple(sorted(found))


def named_as(variables: Sequence[Variable], runs: Runs, reading: Reading) -> Runs:
    """Return held-out runs that have just an emulator's variables, under its names."""
    names, runs = match_observed(variables, runs, reading)
    if lacking := [variable.name for variable in variables if variable.name not in names]:
        offered = _first_fields(runs)
        raise EmulatorError(
            f"The emulator names {listing(lacking)}, which no file has. The variables of "
            f"{described(offered.values())} are {listing(offered, 20)}. Say which is which with "
            f"{option('columns', 'OLD=NEW')}, or validate fewer {option('variables')}."
        )

    def renamed(stage: list[Field]) -> list[Field]:
        return [_renamed(f, new) for new, old in names.items() for f in stage if f.name == old]

    return _each_stage(runs, renamed)


def record_roles(runs: Runs, reading: Reading) -> tuple[dict[str, str], Runs]:
    """Return {name: role} for a daily record, the temperatures first, and runs that hold them.

    A weather makes the midpoint of its temperatures itself, as it keeps them together.
    """
    offered = _first_fields(runs)
    claims = claimants([as_stated(field) for field in offered.values()], reading.temperature)
    for role, (first, *others) in claims.items():
        if others:
            raise EmulatorError(
                f"{described(offered.values())}: {first} and {others[0]} both seem to be {role}. "
                f"Choose one with {option('variables')}."
            )
    for role in (HUMIDITY, RAIN, SUNLIGHT):
        if role not in claims and (formula := _formula(role, claims)):
            runs = _with_made(runs, formula, claims, reading)
            claims[role] = [role]
            # Beside their whole, these would only be the same days again, out of step with it.
            for part in {RAINFALL, DAYLIGHT, DAY_LENGTH} & set(formula.parts):
                del claims[part]
    if RAIN not in claims and {RAINFALL, FRESH_SNOW} <= claims.keys():
        raise _only_a_part(RAIN, RAIN, offered[claims[RAINFALL][0]], RAINFALL, claims)
    order = sorted(claims, key=lambda role: ((*TEMPERATURES, role).index(role), claims[role]))
    roles = {claims[role][0]: role for role in order}
    return roles, _each_stage(runs, lambda stage: [f for f in stage if f.name in roles])


def _first_fields(runs: Runs) -> dict[str, Field]:
    by_name = grouped((field for run in runs.values() for field in run.fields), lambda f: f.name)
    return {name: by_name[name][0] for name in sorted(by_name)}


def _each_stage(runs: Runs, change: Callable[[list[Field]], list[Field]]) -> Runs:
    return {name: run._replace(stages=list(map(change, run.stages))) for name, run in runs.items()}


def _each_field(runs: Runs, name: str, change: Callable[[Field], Field]) -> Runs:
    return _each_stage(runs, lambda stage: [change(f) if f.name == name else f for f in stage])


def _counterpart(
    variable: Variable,
    ours: dict[str, str],
    theirs: dict[str, list[str]],
    offered: dict[str, Field],
    reading: Reading,
) -> str:
    """Name the observed variable that is the same as this one, by its name or else by its role."""
    name = variable.name
    role = ours[name]
    alike = [other for other in theirs.get(role, []) if other == name or other not in ours]
    if role == MEAN and reading.temperature in offered:
        alike = [str(reading.temperature)]
    elif name in offered and _may_be_same(variable, role, offered[name], theirs):
        return name
    if len(alike) > 1:
        raise EmulatorError(
            f"{described(offered[other] for other in alike)}: {listing(alike)} all seem to be "
            f"{name}. Name the variables to use with {option('variables')}."
        )
    if alike and alike[0] != name:
        reading.note(alike[0], f"taken as the observations of {name}.")
    return alike[0] if alike else ""


def _may_be_same(variable: Variable, role: str, field: Field, theirs: dict[str, list[str]]) -> bool:
    """One name may be a maximum here and a mean there, or rain with and without snow."""
    stated = as_stated(field)
    if role == RAIN and field.name in theirs.get(RAINFALL, []):
        return False
    pairs = ((variable, stated), (stated, variable))
    return not any(
        mean.role in (*EXTREMES, RAIN)
        and other.role != mean.role
        and extremes_in(other.cell_methods)
        for mean, other in pairs
    )


def _check_whole_days(field: Field) -> None:
    known = quantity(field)
    which = daily_extreme(known.role) if known else ""
    if which and (field.time.spacing or 1) < 0.99:
        raise EmulatorError(
            f"{field.source.name}: {field.name} has several steps a day, whose mean is not the "
            f"day's {which}imum. Take each day's {which}imum first, as `cdo day{which}` does."
        )


def _refuse_if_meant(
    variable: Variable, role: str, unused: dict[str, Field], theirs: dict[str, list[str]]
) -> None:
    """Refuse to leave a variable as it is, where an observed one looks as if meant for it."""
    for relative in RELATIVES.get(role, ()):
        for name in set(theirs.get(relative, [])) & unused.keys():
            raise _only_a_part(variable.name, role, unused[name], relative, theirs)
    for field in unused.values():
        known = quantity(field)
        is_unknown = (
            not (known.role or known.kind == PER_CENT) if known else not holds_differences(field)
        )
        if field.name == variable.name or (is_unknown and _has_units_of(variable, field)):
            raise EmulatorError(
                f"{field.source.name}: {field.name} has units that fit the emulator's "
                f"{variable.name}, but its file does not say that it is the same. If it is, use "
                f"{option('columns', f'{_as_in_file(field)}={variable.name}')}. If not, "
                f"name the variables to use with {option('variables')}."
            )


def _has_units_of(variable: Variable, field: Field) -> bool:
    """Rain and wind have one dimension, but are given in units of very different size."""
    fitting = (u for u in (field.units, f"{field.units} day-1") if converts(u, variable.units))
    units = next(fitting, "")
    is_alike = is_like_rain(replace(as_stated(field), units=units)) == is_like_rain(variable)
    return units not in ("", "1") and is_alike


def _as_in_file(field: Field) -> str:
    return field.source.old_names.get(field.name, field.name)


def _only_a_part(
    name: str, role: str, field: Field, its_role: str, theirs: dict[str, list[str]]
) -> EmulatorError:
    if which := daily_extreme(its_role):
        fact = f"is the daily {which}imum"
    elif its_role == MEAN:
        fact = "is the daily mean"
    elif its_role == DAYLIGHT:
        fact = "is a mean over the daylight alone"
    elif role == HUMIDITY:
        fact = "says nothing of saturation without the mean temperature"
    else:
        fact = "is only a part of all precipitation"
    formulas = (*FORMULAS, *HUMIDITIES)
    parts = next((f.parts for f in formulas if f.role == role and its_role in f.parts), (role,))
    lacking = next(part for part in parts if part != its_role)
    if lacking == SNOWFALL:
        lacking = "the snowfall as water"
        fact += f", and {theirs[FRESH_SNOW][0]} a depth of snow" if FRESH_SNOW in theirs else ""
    return EmulatorError(
        f"{field.source.name}: {field.name} {fact}, so it cannot stand for {name}. Add {lacking}, "
        f"or name the variables to use with {option('variables')}. If it is {name} after all, use "
        f"{option('columns', f'{_as_in_file(field)}={name}')}."
    )


# Fields that are computed from others as they are read.


class _Part(NamedTuple):
    field: Field
    position: Array  # where each step of the first part's file lies in this one's
    order: Order  # and each of its points
    units: str  # in which the formula takes it

    def read(self, positions: Array, box: Box) -> Array:
        in_file_order, place = np.unique(self.position[positions], return_inverse=True)
        values = self.field.values(in_file_order, self.order, box)[place]
        if self.units == self.field.units:
            return values
        return in_units(values, self.field.units, self.units)


@dataclass(frozen=True, eq=False)
class Derived(Field):
    """A field that is computed from its parts. It has the grid and the positions of the first."""

    parts: tuple[_Part, ...]
    compute: Callable[..., Array]

    @cached_property
    def packing(self) -> Packing:
        return Packing(fills=(), valid=(-inf, inf), scale=None, offset=None, is_unsigned=False)

    @cached_property
    def precision(self) -> float:
        return 0.0

    def boxes(self, most_values: int | None = None) -> list[Box]:
        are_alike = all(
            isinstance(part.order, slice) and part.field.grid.shape == self.grid.shape
            for part in self.parts
        )
        return super().boxes(most_values) if are_alike else [()]

    def read(self, positions: Array, box: Box = ()) -> Array:
        values = [part.read(positions, box) for part in self.parts]
        result = self.compute(*values)
        # An impossible value is passed on as it is. Averaged with another, it might go unnoticed.
        for part, own in zip(self.parts, values, strict=True):
            least, greatest = possible_values(quantity(part.field), part.units)
            is_impossible = (own < (least or -0.001 * greatest)) | (own > greatest)
            result[is_impossible] = own[is_impossible] if part.units == self.units else np.nan
        return result


def _formula(
    role: str, claims: dict[str, list[str]], formulas: Sequence[Formula] = FORMULAS
) -> Formula | None:
    found = (
        f for f in formulas if f.role == role and all(len(claims.get(p, [])) == 1 for p in f.parts)
    )
    return next(found, None)


def _with_made(
    runs: Runs, formula: Formula, claims: dict[str, list[str]], reading: Reading
) -> Runs:
    """Add a variable that is named after the formula's role."""
    first, second = (claims[part][0] for part in formula.parts)
    reading.note(formula.role, f"made from {first} and {second}, as their {formula.words}.")

    def with_made(stage: list[Field]) -> list[Field]:
        by_name = grouped(stage, lambda field: field.name)
        pairs = _overlapping(by_name.get(first, []), by_name.get(second, []))
        made = filter(None, (_combine(formula, *pair) for pair in pairs))
        return [*(field for field in stage if field.name != formula.role), *made]

    changed = _each_stage(runs, with_made)
    if formula.role not in _first_fields(changed):
        offered = _first_fields(runs)
        raise EmulatorError(
            f"{described([offered[first], offered[second]])}: {first} and {second} share no "
            f"dates, so {formula.role} cannot be made from them. Give both for the same years."
        )
    return changed


def _overlapping(ours: list[Field], theirs: list[Field]) -> Iterator[tuple[Field, Field]]:
    starts = np.array([field.time.month[0] for field in theirs])
    ends = np.array([field.time.month[-1] for field in theirs])
    for field in ours:
        overlaps = (starts <= field.time.month[-1]) & (ends >= field.time.month[0])
        yield from ((field, theirs[index]) for index in np.flatnonzero(overlaps))


def _combine(formula: Formula, first: Field, second: Field) -> Derived | None:
    """Return the field that two make in the steps that they share, if they share any."""
    steps = {nominal_step(f.time.spacing, f) for f in (first, second) if f.time.spacing}
    order = line_up(first.grid, second.grid)
    units = second.units if formula.parts[1] == DAY_LENGTH else first.units
    first_units, units, made_units = formula.units or (first.units, units, first.units)
    has_units = converts(second.units, units) and is_total(second.units) == is_total(units)
    has_units &= first.units == first_units or converts(first.units, first_units)
    if len(steps) > 1 or order is None or not has_units:
        raise EmulatorError(
            f"{described([first, second])}: {formula.role} is made from {first.name} "
            f"({first.units!r}) and {second.name} ({second.units!r}), but their time steps, grids "
            f"or units differ. Give them alike. If a label is wrong, use {option('units')}."
        )
    step = min(steps, default=1.0)
    _, ours, theirs = np.intersect1d(
        step_keys(first, step), step_keys(second, step), return_indices=True
    )
    if not len(ours):
        return None
    time = first.time
    position = np.zeros(time.position.max() + 1, int)
    position[time.position[ours]] = second.time.position[theirs]
    shared = replace(time, position=time.position[ours], month=time.month[ours], day=time.day[ours])
    derived = _derive(first, formula.role, formula.compute, _Part(second, position, order, units))
    parts = (derived.parts[0]._replace(units=first_units), *derived.parts[1:])
    return replace(derived, time=shared, units=made_units, parts=parts)


def _derive(first: Field, name: str, compute: Callable[..., Array], *others: _Part) -> Derived:
    own = _Part(first, np.arange(first.time.position.max() + 1), slice(None), first.units)
    source = first.source.relabelled(
        first.name, name, standard_name="", long_name="", cell_methods=""
    )
    facts = {fact.name: getattr(first, fact.name) for fact in dataclass_fields(Field)}
    facts |= {"source": source, "name": name}
    return Derived(**facts, parts=(own, *others), compute=compute)


def _renamed(field: Field, name: str) -> Field:
    if name == field.name:
        return field
    return replace(field, name=name, source=field.source.relabelled(field.name, name))


def _with_period_of(variable: Variable, field: Field, runs: Runs) -> Runs:
    """An emulator of bare amounts, as in mm, takes totals as they are. Others need a period."""
    if lacks_period(field) and is_rate(variable.units):
        raise no_period(field)
    if is_rate(variable.units) or not is_total(field.units):
        return runs
    return _each_field(
        runs, field.name, lambda one: replace(one, units=one.source.text(one.name, "units"))
    )


def _at_height_of(variable: Variable, field: Field, runs: Runs, reading: Reading) -> Runs:
    """Bring a wind to the emulator's height, by FAO-56's profile over grass (its eq. 47)."""
    stated = as_stated(field)
    old = wind_height(stated.name, stated.long_name)
    new = wind_height(variable.name, variable.long_name)
    if variable.role != WIND or not (old and new) or old == new:
        return runs
    factor = wind_profile(old, new)
    reading.note(field.name, f"brought from {old:g} m to {new:g} m, by a factor of {factor:.2f}.")
    return _each_field(runs, field.name, lambda one: _derive(one, one.name, lambda u: u * factor))
