"""List the fields of a file: its variables that vary in time and space, for each of its members.

This finds their time axis, grid, run and units. It reads only a few steps of their values.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, option
from emulator.core.samples import FEWEST_SAMPLES
from emulator.core.threads import check_memory
from emulator.core.units import cf_units
from emulator.core.variables import quantity_of
from emulator.io.cf.grids import decode_grid
from emulator.io.cf.time import Remedies, TimeAxis, TimeOptions, decode_time, time_signs
from emulator.io.cf.view import label_text
from emulator.io.runs import names
from emulator.io.runs.fields import Field
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source
from emulator.io.runs.variables import with_units

BYTES_PER_POINT = 64  # of a grid, for its places and areas and for one map of values
# Counts of stations, flags and errors, which observations carry beside their values.
HELPER_NAMES = r"stn|maea?|nobs|numgauge|(n|num)_?(obs|stations?)|(.*_)?(count|flags?|qc)"
HELPER_STANDARD_NAMES = r".*(number_of_observations|status_flag|quality_flag|standard_error)"
AREA_NAMES = ("areacella", "cell_area", "cellarea", "area")


def scan(source: Source, reading: Reading) -> tuple[list[Field], set[str]]:
    """Return the wanted fields of a file, and the names of all that it offers."""
    with source.in_use():
        offered = list(gridded(source, reading))
        if not offered:
            _explain_nothing(source, reading)
        wanted = [found for found in offered if _is_wanted(source, found.name, reading)]
        times = {name: read_time(source, name, reading) for name in {one.time for one in wanted}}
        fields = [f for one in wanted for f in _fields(source, one, times[one.time], reading)]
        trimmed = filter(None, (_without_padding(field, reading) for field in fields))
        return [with_units(field, reading) for field in trimmed], {one.name for one in offered}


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
            grids[key] = decode_grid(source, name, source.dims(time)[0], reading.axes)
        grid = grids[key]
        # At a lone station, only its units or name tell a variable from a counter of the steps.
        is_variable = source.text(name, "units") or name in reading.units or quantity_of(name)
        if grid and (set(grid.dims) & set(source.dims(name)) or is_variable):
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
    points = prod(found.grid.shape)
    grid = f"{source.name}: a grid of {points:,} points"
    check_memory(BYTES_PER_POINT * points, grid, "Cut it down first.")
    units = cf_units(reading.units.get(name) or source.text(name, "units"))
    time_dim = source.dims(found.time)[0]
    for selection in _selections(source, name, (time_dim, *found.grid.dims), reading):
        identity, pedigree, part = _run_at(source, name, selection, reading)
        yield Field(
            source, name, units, identity, pedigree, found.grid, time_dim, time, selection, part
        )


def _lacking_axis(source: Source, name: str, reading: Reading) -> str | None:
    """Return "lat" or "time" if a variable looks like a field of which that axis was not found."""
    dims = {dim for dim in source.dims(name) if source.data.sizes[dim] > 1}
    if len(dims) < 2:
        return None
    if find_time(source, name, reading):
        return "lat"
    grid = decode_grid(source, name, "", reading.axes)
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


def _leading_empty(field: Field, positions: Array) -> int:
    """Count the steps without any value at the start of `positions`, reading as few as can be."""
    most_steps = field.steps_at_a_time(field.boxes()[0])
    empty = 0
    while empty < len(positions):
        count = min(max(empty + 1, field.time_chunk), most_steps)  # twice as many each time
        steps = positions[empty : empty + count]
        has_data = field.has_data(steps)
        if has_data.any():
            return empty + int(has_data.argmax())
        empty += len(steps)
    return empty


def _without_padding(field: Field, reading: Reading) -> Field | None:
    """Cut the empty steps from both ends of a field. Return None for a member that has no data.

    Joining runs of unequal length into one array pads the shorter ones with missing values.
    """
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
    time = time.only(slice(start, stop))
    span = f"{time.month[0] // 12}-{time.month[-1] // 12}"
    reading.note(field.source.name, f"{place} has data only in {span}; the empty steps were cut.")
    return replace(field, time=time)


# One variable of a file may hold many runs, along dimensions of members and experiments.

MEMBER_AXIS = r"number|members?|member_id|reali[sz]ation|ens|ensemble(_member)?|run|variant_label"
EXPERIMENT_AXIS = r"scenario|scen|ssp|rcp|experiment(_id)?"
MODEL_LABELS = (*names.MODEL_KEYS, *names.DRIVING_KEYS, "impact_model")


def _role(source: Source, dim: str, reading: Reading) -> str | None:
    """Say whether a dimension or scalar coordinate runs over members, experiments or models."""
    stated = source.text(dim, "standard_name") if dim in source.names else ""
    if dim == reading.axes.get("member") or stated == "realization":
        return "member"
    if re.fullmatch(MEMBER_AXIS, dim, re.I):
        return "member"
    if re.fullmatch(EXPERIMENT_AXIS, dim, re.I):
        return "experiment"
    return "model" if dim.lower() in MODEL_LABELS and dim in source.names else None


def _text(source: Source, name: str, selection: dict[str, int]) -> str:
    """Return a coordinate's label at one place, or the place if there is no such coordinate."""
    if name not in source.names:
        return str(selection[name])
    variable = source.data.variables[name]
    value = variable.isel(selection, missing_dims="ignore").values
    label = value.tobytes().rstrip(b"\0") if value.ndim else value.item()  # a row of characters
    return label_text(label)


def _model_labels(source: Source, selection: dict[str, int]) -> dict[str, str]:
    """Return what the coordinates say of the model at one place, as if they were attributes."""
    labels = {}
    for name in source.names:
        if name.lower() in MODEL_LABELS:
            is_characters = source.data.variables[name].dtype == "S1"
            dims = source.dims(name)[:-1] if is_characters else source.dims(name)
            if set(dims) <= set(selection):
                labels[name.lower()] = re.sub(r"\s+", "_", _text(source, name, selection))
    return labels


def _run_at(
    source: Source, name: str, selection: dict[str, int], reading: Reading
) -> tuple[Identity, Pedigree, str]:
    """Return which run lies at one place, and what sets it apart from the file's others."""
    attrs = source.attrs(name) | source.data.attrs
    labels = _model_labels(source, selection)
    if set(labels) & set(names.MODEL_KEYS):  # then the attributes are those of just one member
        attrs = {key: value for key, value in attrs.items() if key not in names.MODEL_KEYS}
    if set(labels) & set(names.DRIVING_KEYS):
        attrs = {key: value for key, value in attrs.items() if key not in names.DRIVING_KEYS}
    attrs |= labels
    identity = names.identify(source.file_name, attrs)

    scalars = [key for key in source.names if not source.dims(key) and key in source.data.coords]
    parts = []
    for dim in sorted({*scalars, *selection}):
        role = _role(source, dim, reading)
        if role is None:
            continue
        label = names.tidy_experiment(_text(source, dim, selection))
        label = re.sub(r"^(\d+)(\.0)?$", r"member\1", label)
        is_one_of_several = source.data.sizes.get(dim, 1) > 1
        if is_one_of_several:
            parts.append(label)
        if role == "model":
            continue
        if is_one_of_several and not labels:
            identity = identity._replace(esm=names.model_in_label(label) or identity.esm)
        # A lone number says less than a label in the attributes.
        if is_one_of_several or not (label.startswith("member") and getattr(identity, role)):
            identity = identity._replace(**{role: label})
    return identity, names.pedigree(source.file_name, attrs, identity), "_".join(parts)


def _selections(
    source: Source, name: str, time_and_space: tuple[str, ...], reading: Reading
) -> Iterator[dict[str, int]]:
    """Yield the place of each run in a variable. Its other dimensions must have length 1."""
    sizes = {dim: source.data.sizes[dim] for dim in source.dims(name) if dim not in time_and_space}
    for dim, size in sizes.items():
        if size != 1 and not _role(source, dim, reading):
            raise EmulatorError(
                f"{source.name}: {name} has a dimension {dim} of length {size} besides time and "
                f"space. If it holds members, use {option('axes', f'member={dim}')}. Otherwise "
                f"select one level first, or choose others with {option('variables')}."
            )
    for places in product(*map(range, sizes.values())):
        yield dict(zip(sizes, places, strict=True))


# The time axis of a training file, with the user's options applied.


def find_time(source: Source, variable: str, reading: Reading) -> str | None:
    """Name the time coordinate of a variable."""
    dims = source.dims(variable)
    signs = {
        name: (name == reading.axes.get("time"), *time_signs(source, name))
        for name in source.names
        if len(source.dims(name)) == 1 and source.dims(name)[0] in dims
    }
    found = [name for name in signs if any(signs[name])]
    return max(found, key=lambda name: (signs[name], name in dims), default=None)


def read_time(source: Source, name: str, reading: Reading) -> TimeAxis:
    """Decode a time coordinate, and note what had to be guessed or mended."""
    remedies = Remedies(
        calendar=f"with {option('calendar')}",
        units=(
            f"with {option('units', f'{name}=UNITS')}, or name the time axis with "
            f"{option('axes', 'time=NAME')}"
        ),
        stamps_at_start=f"use {option('stamps', 'start')}",
        stamps_at_end=f"use {option('stamps', 'end')}",
    )
    options = TimeOptions(
        reading.units.get(name), reading.calendar, reading.stamps, remedies, reading.accepted
    )
    axis = decode_time(source, name, options)
    for note in axis.notes:
        reading.note(source.name, note)
    return axis
