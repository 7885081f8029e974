"""Find the variable that plays each role in a record, or make it from those that are there.

A station has `tmin`, `tmax`, `rain` and `snow`, where an emulator has `tas` and `pr`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Variable, claimants
from emulator.core.units import converts, is_rate, is_total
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
    SPECIFIC_HUMIDITY,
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
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.formulas import (
    FOR_A_WEATHER,
    FORMULAS,
    Claims,
    Formula,
    leading_to,
    made_fields,
    made_from,
)
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import Pieces
from emulator.io.runs.sources import Source
from emulator.io.runs.variables import as_stated, is_like_rain, lacks_period, no_period

Runs = dict[str, Pieces]


# The observed roles that are plainly meant for an emulator's, though they cannot stand for it.
RELATIVES = {
    MEAN: (MINIMUM, MAXIMUM),
    MINIMUM: (MEAN, MAXIMUM),
    MAXIMUM: (MEAN, MINIMUM),
    HUMIDITY: ("hursmin", "hursmax", DEW_POINT, VAPOUR_PRESSURE, SPECIFIC_HUMIDITY),
    RAIN: (RAINFALL, "prc", "precl"),
    SUNLIGHT: (DAYLIGHT,),
    WIND: ("uas", "vas", "sfcwindmax"),
}
SHORTFALLS = {  # of those that are no extremes
    HUMIDITY: "says nothing of saturation by itself",
    RAIN: "is only a part of all precipitation",
    SUNLIGHT: "is a mean over the daylight alone",
    WIND: "is only one component of the wind",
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
    made: Claims = {}
    for variable in variables:
        role = ours[variable.name]
        if name := _counterpart(variable, ours, theirs, offered, reading):
            used.add(name)
            runs = _with_period_of(variable, offered[name], runs)
            runs = _at_height_of(variable, offered[name], runs, reading)
            names[variable.name] = name
            continue
        for formula in [] if role in made else leading_to(role, theirs | made):
            used.update(theirs[part][0] for part in formula.parts if part not in made)
            runs = _with_made(runs, formula, theirs | made, reading)
            made[formula.role] = [formula.role]
        if role in made:
            names[variable.name] = role
    unused = {name: field for name, field in offered.items() if name not in used}
    has_temperature = any(ours[name] in TEMPERATURES for name in names)
    for variable in variables:
        role = ours[variable.name]
        if variable.name not in names and not (role in TEMPERATURES and has_temperature):
            _refuse_if_meant(variable, role, unused, theirs)
            for name in sorted(name for name in reading.sparse if role_of(name) == role):
                raise EmulatorError(
                    f"{described(offered.values())}: {name} has far fewer values than temperature "
                    f"and rain. Name the variables to use with {option('variables')}: without it, "
                    f"or with it and the {option('years')} that it has."
                )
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
    for _ in range(2):  # a part may be made too
        wanted |= {part for one in FORMULAS if one.role in wanted for part in one.parts}
    wanted |= {FRESH_SNOW} if RAIN in wanted else set()
    found = names & {variable.name for variable in variables}
    for source in sources:
        found |= {n for n in source.names if role_of(n, *source.description(n)) in wanted}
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
        for formula in [] if role in claims else leading_to(role, claims, FOR_A_WEATHER):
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
    theirs: Claims,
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


def _may_be_same(variable: Variable, role: str, field: Field, theirs: Claims) -> bool:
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


def _refuse_if_meant(
    variable: Variable, role: str, unused: dict[str, Field], theirs: Claims
) -> None:
    """Refuse to leave a variable as it is, where an observed one looks as if meant for it."""
    for relative in RELATIVES.get(role, ()):
        for name in set(theirs.get(relative, [])) & unused.keys():
            raise _only_a_part(variable.name, role, unused[name], relative, theirs)
    for field in unused.values():
        known = field.quantity
        names = " ".join([field.name, *field.description])
        if re.search("anom", names, re.I) and _has_units_of(variable, field):
            raise EmulatorError(
                f"{field.source.name}: {field.name} holds anomalies, so it cannot stand for "
                f"{variable.name}. Add the climatology back and call it {variable.name}, or name "
                f"the variables to use with {option('variables')}."
            )
        is_unknown = (
            not (known.role or known.kind == PER_CENT) if known else not field.holds_differences
        )
        if field.name == variable.name or (is_unknown and _has_units_of(variable, field)):
            raise EmulatorError(
                f"{field.source.name}: {field.name} may be the emulator's "
                f"{variable.name}, but its file does not say that it is the same. If it is, use "
                f"{option('columns', f'{_as_in_file(field)}={variable.name}')}. If not, "
                f"name the variables to use with {option('variables')}."
            )


def _has_units_of(variable: Variable, field: Field) -> bool:
    """Rain and wind have one dimension, but are given in units of very different size."""
    if not field.units:  # then it is most likely what every record has
        return variable.role in (MEAN, RAIN)
    fitting = (u for u in (field.units, f"{field.units} day-1") if converts(u, variable.units))
    units = next(fitting, "")
    is_alike = is_like_rain(replace(as_stated(field), units=units)) == is_like_rain(variable)
    return units not in ("", "1") and is_alike


def _as_in_file(field: Field) -> str:
    return field.source.old_names.get(field.name, field.name)


def _only_a_part(
    name: str, role: str, field: Field, its_role: str, theirs: Claims
) -> EmulatorError:
    if which := daily_extreme(its_role):
        fact = f"is the daily {which}imum"
    elif its_role == MEAN:
        fact = "is the daily mean"
    else:
        fact = SHORTFALLS[role]
    parts = next((one.parts for one in FORMULAS if its_role in one.parts), ())
    absent = [part for part in parts if part not in theirs] or [MEAN if role == HUMIDITY else role]
    lacking = name if daily_extreme(role) or role == WIND else absent[0]
    if lacking == SNOWFALL:
        lacking = "the snowfall as water"
        fact += f", and {theirs[FRESH_SNOW][0]} a depth of snow" if FRESH_SNOW in theirs else ""
    return EmulatorError(
        f"{field.source.name}: {field.name} {fact}, so it cannot stand for {name}. Add {lacking}, "
        f"or name the variables to use with {option('variables')}. If it is {name} after all, use "
        f"{option('columns', f'{_as_in_file(field)}={name}')}."
    )


def _with_made(runs: Runs, formula: Formula, claims: Claims, reading: Reading) -> Runs:
    """Add a variable that is named after the formula's role."""
    first, second = (claims[part][0] for part in formula.parts)
    reading.note(formula.role, f"made from {first} and {second}, as their {formula.words}.")

    def with_made(stage: list[Field]) -> list[Field]:
        by_name = grouped(stage, lambda field: field.name)
        made = made_fields(formula, by_name.get(first, []), by_name.get(second, []))
        return [*(field for field in stage if field.name != formula.role), *made]

    changed = _each_stage(runs, with_made)
    if formula.role not in _first_fields(changed):
        offered = _first_fields(runs)
        raise EmulatorError(
            f"{described([offered[first], offered[second]])}: {first} and {second} share no "
            f"dates, so {formula.role} cannot be made from them. Give both for the same years."
        )
    return changed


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
    return _each_field(runs, field.name, lambda one: replace(one, units=one.text("units")))


def _at_height_of(variable: Variable, field: Field, runs: Runs, reading: Reading) -> Runs:
    """Bring a wind to the emulator's height, by FAO-56's profile over grass (its eq. 47)."""
    stated = as_stated(field)
    old = wind_height(stated.name, stated.long_name)
    new = wind_height(variable.name, variable.long_name)
    if variable.role != WIND or not (old and new) or old == new:
        return runs
    factor = wind_profile(old, new)
    reading.note(field.name, f"brought from {old:g} m to {new:g} m, by a factor of {factor:.2f}.")
    return _each_field(runs, field.name, lambda one: made_from(one, one.name, lambda u: u * factor))
