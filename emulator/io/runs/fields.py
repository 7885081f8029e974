"""A field is one variable of one member in one file: what it is, and how to read its values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.domain.grid import Grid
from emulator.domain.units import cf_units
from emulator.io.cf.view import NO_VALUE
from emulator.io.runs.inflating import slice_if_possible
from emulator.io.runs.members import split_members
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.reading import Reading, option
from emulator.io.runs.sources import Source
from emulator.io.runs.space import find_grid
from emulator.io.runs.times import TimeAxis, find_time, read_time

# Counts of stations, flags and errors, which observations carry beside their values.
HELPER_NAMES = r"stn|maea?|nobs|numgauge|(n|num)_?(obs|stations?)|(.*_)?(count|flags?|qc)"
HELPER_STANDARD_NAMES = r".*(number_of_observations|status_flag|quality_flag|standard_error)"
AREA_NAMES = ("areacella", "cell_area", "cellarea", "area")
NUMBER = r"[-+]?\d+\.?\d*([eE][-+]?\d+)?"  # some files give their fill value as text
DEFAULT_FILLS = {"i2": -32_767, "i4": -2_147_483_647}


@dataclass(frozen=True, eq=False)
class Field:
    source: Source
    name: str
    units: str
    identity: Identity
    pedigree: Pedigree
    grid: Grid
    time_dim: str
    time: TimeAxis
    selection: dict[str, int]  # the place along each dimension that is neither time nor space
    part: str  # what sets it apart from the file's other members

    @cached_property
    def attrs(self) -> dict[str, Array]:
        return {key: np.ravel(value) for key, value in self.source.attrs(self.name).items()}

    @property
    def time_chunk(self) -> int:
        """The number of steps that must be decompressed together."""
        chunks = self.source.data.variables[self.name].encoding.get("preferred_chunks") or {}
        return int(np.max(chunks.get(self.time_dim, 1)))

    def read(self, positions: Array) -> Array:
        """Return these steps as stored, (steps, points). They may be a view of the user's array."""
        steps = slice_if_possible(positions)
        is_in_order = self.source.dims(self.name) == (self.time_dim, *self.grid.dims)
        # The quick way holds all its chunks at once: too much for scattered steps in long chunks.
        if is_in_order and (isinstance(steps, slice) or self.time_chunk == 1):
            values = self.source.read_quickly(self.name, positions)
            if values is not None:
                return values.reshape(len(positions), -1)
        with self.source.in_use():
            variable = self.source.data.variables[self.name]
            block = variable.isel({self.time_dim: steps, **self.selection}).compute()
        order = [self.time_dim, *(dim for dim in self.grid.dims if dim in block.dims)]
        return block.transpose(*order).values.reshape(len(positions), prod(self.grid.shape))

    def present(self, stored: Array) -> Array:
        """Mark the stored values that are not missing."""
        stated = [*self.attrs.get("_FillValue", []), *self.attrs.get("missing_value", [])]
        fills = [float(fill) for fill in stated if re.fullmatch(NUMBER, str(fill))]
        if stored.dtype.kind == "f":
            present = (stored < np.float32(NO_VALUE)) & (stored > np.float32(-NO_VALUE))
        else:
            present = np.ones(stored.shape, bool)
            fills = fills or [DEFAULT_FILLS.get(stored.dtype.str[1:], np.nan)]
        for fill in {fill for fill in fills if abs(fill) < NO_VALUE}:
            # A float32 fill of -999.9 beside float64 values, or the reverse, must still match.
            present &= (stored.astype("f4") if stored.dtype.kind == "f" else stored) != fill
        return np.asarray(present)

    def unpack(self, stored: Array) -> Array:
        """Turn a copy of stored values into numbers in the file's units."""
        if stored.dtype.kind == "i" and str(self.attrs.get("_Unsigned", [""])[0]).lower() == "true":
            stored = stored.astype(f"u{stored.itemsize}")
        values = stored
        if stored.dtype.kind != "f" or {"scale_factor", "add_offset"} & set(self.attrs):
            scale = float(self.attrs.get("scale_factor", [1])[0])
            offset = float(self.attrs.get("add_offset", [0])[0])
            values = stored.astype("f8") * scale + offset
        if self.precision:
            values[np.abs(values) <= self.precision / 2] = 0  # packing must not wet a dry month
        return values

    @cached_property
    def precision(self) -> float:
        """The step between packed values, or 0 if they were never packed."""
        variable = self.source.data.variables[self.name]
        if variable.dtype.kind != "f":
            return abs(float(self.attrs.get("scale_factor", [0])[0]))
        scale = float(variable.encoding.get("scale_factor", 0))
        if not scale:
            return 0.0
        # xarray has unpacked them. Unless the user changed them since, they lie on whole steps.
        stored = self.read(self.time.position[:1]).astype("f8")
        levels = (stored[self.present(stored)] - variable.encoding.get("add_offset", 0)) / scale
        intact = np.allclose(levels, levels.round(), 0, 0.1) and np.unique(levels.round()).size > 1
        return abs(scale) if intact else 0.0

    def has_data(self, positions: Array) -> Array:
        """Mark those of these steps in which any value is present."""
        in_file_order, place = np.unique(positions, return_inverse=True)
        return np.asarray(self.present(self.read(in_file_order)).any(axis=1))[place]

    def snapshot(self, position: int) -> Array:
        """Return one step as (points,), with NaN where it is missing."""
        stored = self.read(np.array([position]))[0]
        return np.where(self.present(stored), self.unpack(stored.copy()), np.nan)


def _is_helper(source: Source, name: str) -> bool:
    return bool(
        re.fullmatch(HELPER_NAMES, name, re.I)
        or re.fullmatch(HELPER_STANDARD_NAMES, source.text(name, "standard_name"))
        or source.text(name, "flag_meanings")
    )


def gridded(source: Source, reading: Reading) -> Iterator[tuple[str, str, Grid]]:
    """Yield the name, time coordinate and grid of each variable that varies in time and space."""
    described = {source.bounds(name) for name in source.names}
    described |= {area_variable(source)} - set(reading.variables)
    for name in source.names:
        links = (source.text(name, key) for key in ("coordinates", "ancillary_variables"))
        described.update(" ".join(links).split())
    grids: dict[object, Grid | None] = {}
    for name in sorted(set(source.names) & set(source.data.data_vars) - described):
        time = find_time(source, name, reading)
        if time and source.data.variables[name].dtype.kind in "iuf":
            key = (source.dims(name), source.text(name, "grid_mapping"))
            if key not in grids:
                grids[key] = find_grid(source, name, source.dims(time)[0], reading)
            grid = grids[key]
            if grid and (set(grid.dims) & set(source.dims(name)) or source.text(name, "units")):
                yield name, time, grid


def scan(source: Source, reading: Reading) -> tuple[list[Field], set[str]]:
    """Return the wanted fields of a file, and the names of all that it offers."""
    fields: list[Field] = []
    offered = set()
    times: dict[str, TimeAxis] = {}
    with source.in_use():
        for name, time, grid in gridded(source, reading):
            offered.add(name)
            if reading.variables and name not in reading.variables:
                continue
            if not reading.variables and _is_helper(source, name):
                reading.note(
                    name,
                    "left out, as it seems to describe the data and not the climate. To emulate "
                    f"it, name it in {option('variables')}.",
                )
                continue
            if time not in times:
                times[time] = read_time(source, time, reading)
            units = cf_units(reading.units.get(name) or source.text(name, "units"))
            time_dim = source.dims(time)[0]
            fields += [
                Field(
                    source=source,
                    name=name,
                    units=units,
                    identity=member.identity,
                    pedigree=member.pedigree,
                    grid=grid,
                    time_dim=time_dim,
                    time=times[time],
                    selection=member.selection,
                    part=member.part,
                )
                for member in split_members(source, name, (time_dim, *grid.dims), reading)
            ]
        if not offered:
            _explain_nothing(source, reading)
    return fields, offered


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
