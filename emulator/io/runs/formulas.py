"""Variables that a record lacks, but that follow from two which it has.

Such a variable is a field like any other. Its parts are read and screened in its place.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, option
from emulator.core.units import (
    ONE_YEAR,
    SATURATION_AT_ZERO,
    conversion,
    converts,
    is_total,
    possible_values,
    saturation,
)
from emulator.core.variables import (
    BY_ROLE,
    DAILY_RANGE,
    DAY_LENGTH,
    DAYLIGHT,
    DEW_POINT,
    HUMIDITY,
    MAXIMUM,
    MEAN,
    MINIMUM,
    PRESSURE,
    RAIN,
    RAINFALL,
    SNOWFALL,
    SPECIFIC_HUMIDITY,
    SUNLIGHT,
    VAPOUR_PRESSURE,
)
from emulator.io.cf.view import Packing
from emulator.io.runs.fields import Box, Field, Order, described, line_up
from emulator.io.runs.timeline import Timeline, nominal_step, step_keys

Claims = dict[str, list[str]]  # by role, the names of the variables that may play it


class Formula(NamedTuple):
    """How a role follows from two others."""

    role: str
    parts: tuple[str, str]
    words: str
    compute: Callable[[Array, Array], Array]
    units: tuple[str, ...] = ()  # of both parts and the result; by default all are the first's


def _midpoint(low: Array, high: Array) -> Array:
    return np.asarray((low + high) / 2)


def _relative_humidity(air: Array, vapour: Array) -> Array:
    """Take °C and kPa."""
    return np.asarray(np.minimum(100 * vapour / (SATURATION_AT_ZERO * saturation(air)), 100))


FOR_A_WEATHER = (
    Formula(HUMIDITY, ("hursmin", "hursmax"), "midpoint", _midpoint),
    Formula(RAIN, (RAINFALL, SNOWFALL), "sum", np.add),
    Formula(RAIN, ("prc", "precl"), "sum", np.add),
    Formula(
        SUNLIGHT,
        (DAYLIGHT, DAY_LENGTH),
        "daily mean",
        lambda sun, seconds: sun * seconds / 86_400,
        ("W m-2", "s", "W m-2"),
    ),
)
# A weather makes its own mean temperature, and keeps a record's own measure of humidity.
FORMULAS = (
    *FOR_A_WEATHER,
    Formula(MEAN, (MINIMUM, MAXIMUM), "midpoint", _midpoint),
    Formula(DAILY_RANGE, (MAXIMUM, MINIMUM), "difference", np.subtract),
    Formula(MINIMUM, (MEAN, DAILY_RANGE), "lower end", lambda mean, span: mean - span / 2),
    Formula(MAXIMUM, (MEAN, DAILY_RANGE), "upper end", lambda mean, span: mean + span / 2),
    Formula(
        HUMIDITY,
        (MEAN, DEW_POINT),
        "relative humidity",
        lambda air, dew: _relative_humidity(air, SATURATION_AT_ZERO * saturation(dew)),
        ("degC", "degC", "%"),
    ),
    Formula(
        HUMIDITY,
        (MEAN, VAPOUR_PRESSURE),
        "relative humidity",
        _relative_humidity,
        ("degC", "kPa", "%"),
    ),
    Formula(  # a mole of water weighs 0.622 of one of dry air
        VAPOUR_PRESSURE,
        (SPECIFIC_HUMIDITY, PRESSURE),
        "vapour pressure",
        lambda share, pressure: share * pressure / (0.622 + 0.378 * share),
        ("kg kg-1", "hPa", "hPa"),
    ),
)


def leading_to(role: str, claims: Claims, among: Sequence[Formula] = FORMULAS) -> list[Formula]:
    """Return the formulas that make a role out of the claimed ones, in turn, or else none."""
    others = [formula for formula in among if formula.role != role]
    for formula in among:
        if formula.role == role:
            lacking = [part for part in formula.parts if len(claims.get(part, [])) != 1]
            before = [leading_to(part, claims, others) for part in lacking]
            if all(before):
                return [*(one for steps in before for one in steps), formula]
    return []


class Part(NamedTuple):
    field: Field
    position: Array  # where each step of the first part's file lies in this one's
    order: Order  # and each of its points
    units: str  # in which the formula takes it

    def converted(self, values: Array) -> Array:
        if self.units == self.field.units:
            return values
        is_difference = self.field.holds_differences
        scale, offset = conversion(self.field.units, self.units, ONE_YEAR, is_difference)
        return np.asarray(values * scale.item() + offset)


@dataclass(frozen=True, eq=False)
class Made(Field):
    """A field that is computed from its parts. It has the grid and the positions of the first."""

    parts: tuple[Part, ...]
    compute: Callable[..., Array]

    @property
    def stored(self) -> list[Field]:
        return [field for part in self.parts for field in part.field.stored]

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

    def from_parts(self, values: Sequence[Array]) -> Array:
        """Take the values of each part, in its own units."""
        return self.compute(*map(Part.converted, self.parts, values))

    def read(self, positions: Array, box: Box = ()) -> Array:
        """This serves for a glance. A `Reader` reads the parts itself, and screens them."""
        values = []
        for field, position, order, _ in self.parts:
            own = field.values(position[positions], order, box)
            least, greatest = possible_values(field.quantity, field.units)
            is_impossible = (own < (least or -0.001 * greatest)) | (own > greatest)
            values.append(np.where(is_impossible, np.nan, own))
        return self.from_parts(values)


def parts_of(line: Timeline) -> list[Timeline]:
    """Return the same steps of each part of a made variable. A stored one has none."""
    parts = []
    for own in zip(*(one.parts for one in line.fields if isinstance(one, Made)), strict=True):
        position = line.position.copy()
        for piece in np.unique(line.piece):
            steps = line.piece == piece
            position[steps] = own[piece].position[line.position[steps]]
        parts.append(replace(line, fields=[part.field for part in own], position=position))
    return parts


def stored_lines(lines: Sequence[Timeline]) -> list[Timeline]:
    """Put the timelines of what a variable is made from in place of its own."""
    return [stored for line in lines for stored in stored_lines(parts_of(line)) or [line]]


def made_fields(formula: Formula, firsts: list[Field], seconds: list[Field]) -> Iterator[Made]:
    """Yield a field for each pair of pieces of a formula's two parts that share steps."""
    starts = np.array([field.time.month[0] for field in seconds])
    ends = np.array([field.time.month[-1] for field in seconds])
    for first in firsts:
        overlaps = (starts <= first.time.month[-1]) & (ends >= first.time.month[0])
        pairs = (_combine(formula, first, seconds[index]) for index in np.flatnonzero(overlaps))
        yield from filter(None, pairs)


def _combine(formula: Formula, first: Field, second: Field) -> Made | None:
    for field, role in zip((first, second), formula.parts, strict=True):
        usual = BY_ROLE[role].units
        if not (converts(field.units, usual) or converts(f"{field.units} day-1", usual)):
            raise EmulatorError(
                f"{field.source.name}: {field.name} is in {field.units!r}, so {formula.role} "
                f"cannot be made from it. Use {option('units', f'{field.name}=UNITS')}."
            )
    steps = {nominal_step(f.time.spacing, f) for f in (first, second) if f.time.spacing}
    order = line_up(first.grid, second.grid)
    first_units, units, made_units = formula.units or [first.units] * 3
    has_units = converts(second.units, units) and is_total(second.units) == is_total(units)
    if len(steps) > 1 or order is None or not (has_units and converts(first.units, first_units)):
        raise EmulatorError(
            f"{described([first, second])}: {formula.role} is made from {first.name} "
            f"({first.units!r}) and {second.name} ({second.units!r}), but their time steps, grids "
            f"or units differ. Give them alike. If a label is wrong, use {option('units')}."
        )
    step = min(steps, default=1.0)
    keys = step_keys(first, step), step_keys(second, step)
    _, ours, theirs = np.intersect1d(*keys, return_indices=True)
    if not len(ours):
        return None
    position = np.zeros(first.time.position.max() + 1, int)
    position[first.time.position[ours]] = second.time.position[theirs]
    made = made_from(first, formula.role, formula.compute)
    parts = made.parts[0]._replace(units=first_units), Part(second, position, order, units)
    return replace(made, time=first.time.only(ours), units=made_units, parts=parts)


def made_from(field: Field, name: str, compute: Callable[..., Array]) -> Made:
    """Return the field that is computed from this one alone."""
    source = field.source.relabelled(
        field.name, name, standard_name="", long_name="", cell_methods="", units_metadata=""
    )
    facts = {fact.name: getattr(field, fact.name) for fact in fields(Field)}
    facts |= {"source": source, "name": name}
    part = Part(field, np.arange(field.time.position.max() + 1), slice(None), field.units)
    return Made(**facts, parts=(part,), compute=compute)
