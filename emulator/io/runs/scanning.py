"""Find the fields of one file: its variables that vary in both time and space."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emulator.base.messages import EmulatorError
from emulator.domain.grid import Grid
from emulator.domain.units import cf_units
from emulator.io.flags import option
from emulator.io.runs.fields import Field
from emulator.io.runs.members import split_members
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source
from emulator.io.runs.space import find_grid
from emulator.io.runs.times import TimeAxis, find_time, read_time

# Counts of stations, flags and errors, which observations carry beside their values.
HELPER_NAMES = r"stn|maea?|nobs|numgauge|(n|num)_?(obs|stations?)|(.*_)?(count|flags?|qc)"
HELPER_STANDARD_NAMES = r".*(number_of_observations|status_flag|quality_flag|standard_error)"
AREA_NAMES = ("areacella", "cell_area", "cellarea", "area")


class Gridded(NamedTuple):
    """A variable that varies in time and space."""

    name: str
    time: str  # the name of its time coordinate
    grid: Grid


def _is_helper(source: Source, name: str) -> bool:
    return bool(
        re.fullmatch(HELPER_NAMES, name, re.I)
        or re.fullmatch(HELPER_STANDARD_NAMES, source.text(name, "standard_name"))
        or source.text(name, "flag_meanings")
    )


def _descriptions(source: Source, reading: Reading) -> set[str | None]:
    """Name the variables that only describe others: bounds, areas, coordinates and flags."""
    names = {source.bounds(name) for name in source.names}
    names |= {area_variable(source)} - set(reading.variables)
    for name in source.names:
        for link in ("coordinates", "ancillary_variables"):
            names.update(source.text(name, link).split())
    return names


def gridded(source: Source, reading: Reading) -> Iterator[Gridded]:
    """Yield the file's variables that vary in time and space, whether they are wanted or not."""
    candidates = set(source.names) & set(source.data.data_vars) - _descriptions(source, reading)
    grids: dict[object, Grid | None] = {}  # variables along the same dimensions share one
    # The first of them says which coordinates the grid has, so those that were asked for lead.
    for name in sorted(candidates, key=lambda name: (name not in reading.variables, name)):
        time = find_time(source, name, reading)
        if not time or source.data.variables[name].dtype.kind not in "iuf":
            continue
        key = (source.dims(name), source.text(name, "grid_mapping"))
        if key not in grids:
            grids[key] = find_grid(source, name, source.dims(time)[0], reading)
        grid = grids[key]
        # At a lone station, only its units tell a variable from a counter of the steps.
        if grid and (set(grid.dims) & set(source.dims(name)) or source.text(name, "units")):
            yield Gridded(name, time, grid)


def _is_wanted(source: Source, name: str, reading: Reading) -> bool:
    if reading.variables:
        return name in reading.variables
    if _is_helper(source, name):
        reading.note(
            name,
            "left out, as it seems to describe the data and not the climate. To emulate it, name "
            f"it in {option('variables')}.",
        )
        return False
    return True


def _fields(source: Source, found: Gridded, time: TimeAxis, reading: Reading) -> Iterator[Field]:
    """Yield a field for each run that one variable holds."""
    name = found.name
    units = cf_units(reading.units.get(name) or source.text(name, "units"))
    time_dim = source.dims(found.time)[0]
    for member in split_members(source, name, (time_dim, *found.grid.dims), reading):
        yield Field(
            source=source,
            name=name,
            units=units,
            identity=member.identity,
            pedigree=member.pedigree,
            grid=found.grid,
            time_dim=time_dim,
            time=time,
            selection=member.selection,
            part=member.part,
        )


def scan(source: Source, reading: Reading) -> tuple[list[Field], set[str]]:
    """Return the wanted fields of a file that is in use, and the names of all that it offers."""
    offered = list(gridded(source, reading))
    if not offered:
        _explain_nothing(source, reading)
    fields: list[Field] = []
    times: dict[str, TimeAxis] = {}
    for found in offered:
        if _is_wanted(source, found.name, reading):
            if found.time not in times:
                times[found.time] = read_time(source, found.time, reading)
            fields += _fields(source, found, times[found.time], reading)
    return fields, {found.name for found in offered}


def _lacking_axis(source: Source, name: str, reading: Reading) -> str | None:
    """Return "lat" or "time" if a variable looks like a field of which that axis was not found."""
    dims = {dim for dim in source.dims(name) if source.data.sizes[dim] > 1}
    if len(dims) < 2:
        return None
    if find_time(source, name, reading):
        return "lat"
    grid = find_grid(source, name, "", reading)
    return "time" if len(dims) > 2 or (grid and dims - set(grid.dims)) else None


def _explain_nothing(source: Source, reading: Reading) -> None:
    """Pass over a file of areas or masks, but refuse one whose axes were not understood."""
    bounds = {source.bounds(name) for name in source.names}
    for name in map(str, source.data.data_vars):
        if name in bounds or (reading.variables and name not in reading.variables):
            continue
        if axis := _lacking_axis(source, name, reading):
            lacking = "latitude and longitude" if axis == "lat" else "time coordinate"
            raise EmulatorError(
                f"{source.name}: found no {lacking} for {name}{source.dims(name)}. Name the "
                f"coordinates with {option('axes', f'{axis}=NAME')}."
            )
    if not area_variable(source):
        reading.note(source.name, "not used, as nothing in it varies in both time and space.")


def area_variable(source: Source) -> str | None:
    """Name the variable that holds cell areas."""
    measures = " ".join(source.text(name, "cell_measures") for name in source.names)
    stated = [name for name in source.names if source.text(name, "standard_name") == "cell_area"]
    names = [*re.findall(r"area:\s*(\S+)", measures), *stated, *AREA_NAMES]
    return next((name for name in names if name in source.names and source.dims(name)), None)
