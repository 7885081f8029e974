"""A field is one variable of one member in one file: what it is, and how to read its values.

`scan` lists the fields of a file. It finds their time axis, grid and members, and reads no values.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from emulator.core.arrays import Array, slice_if_possible, tiles
from emulator.core.geometry import same_places
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.threads import check_memory
from emulator.core.units import cf_units, is_temperature
from emulator.core.variables import RATIO, Quantity, names_a_difference, quantity_of
from emulator.io.cf.grids import FileGrid, decode_grid
from emulator.io.cf.time import Remedies, TimeAxis, TimeOptions, decode_time, time_signs
from emulator.io.cf.view import Packing, label_text
from emulator.io.runs import names
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source

K = TypeVar("K")
T = TypeVar("T")
BLOCK_VALUES = 2**22  # read at a time
LARGEST_BLOCK = 2**25  # where a chunk spans many steps, each smaller block would inflate it anew

BYTES_PER_POINT = 64  # of a grid, for its places and areas and for one map of values
NEVER_ABSOLUTE = 100.0  # K: nothing on the Earth is this cold

Box = tuple[slice, ...]  # a part of a file's grid, along its dimensions; empty for all of it


@dataclass(frozen=True, eq=False)
class Field:
    """One variable of one member in one file. Its values stay there until they are read."""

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

    def text(self, attribute: str) -> str:
        return self.source.text(self.name, attribute)

    @property
    def description(self) -> list[str]:
        return self.source.description(self.name)

    @cached_property
    def holds_differences(self) -> bool:
        """Whether it is known to be a difference of temperatures, as a daily range is."""
        is_stated = "difference" in self.text("units_metadata")
        return is_stated or names_a_difference(self.name, self.text("long_name"))

    @cached_property
    def quantity(self) -> Quantity | None:
        """What it holds, by all that its file says."""
        found = quantity_of(self.name, *self.description)
        if not found or not is_temperature(found.units) or found.kind == RATIO:
            return found
        if self.holds_differences:
            return None
        # A spread or a range keeps the attributes of the temperature that it was computed from.
        if quantity_of(self.name) is None and self.units == "K":
            return found if np.any(self.snapshot(self.time.position[0]) > NEVER_ABSOLUTE) else None
        return found

    @property
    def role(self) -> str:
        """The CMIP name of its quantity, or '' if it has none."""
        return self.quantity.role if self.quantity else ""

    @property
    def is_precipitation(self) -> bool:
        return bool(self.quantity and self.quantity.is_precipitation)

    @property
    def stored(self) -> list["Field"]:
        """The fields that hold its values: itself, unless it is made from others."""
        return [self]

    @cached_property
    def packing(self) -> Packing:
        return self.source.packing(self.name)

    @cached_property
    def chunks(self) -> dict[str, int]:
        """Along each dimension, how many values the file keeps together."""
        variable = self.source.data.variables[self.name]
        sizes = {str(dim): size for dim, size in variable.sizes.items()}
        stated = variable.encoding.get("preferred_chunks") or {}
        if stated:
            return {dim: min(int(np.max(stated.get(dim, 1))), size) for dim, size in sizes.items()}
        return sizes | {self.time_dim: 1}

    @property
    def time_chunk(self) -> int:
        """The number of steps that must be decompressed together."""
        return self.chunks[self.time_dim]

    def boxes(self, most_values: int | None = None) -> list[Box]:
        """Cut the grid into the parts that are read together, if the file is ordered by place.

        Whole maps would then take all of it to be decompressed anew for every few steps.
        """
        shape = self.grid.shape
        steps, lengths = self.time_chunk, [self.chunks.get(dim, 1) for dim in self.grid.dims]
        variable = self.source.data.variables[self.name]
        is_contiguous = not (variable.chunks or variable.encoding.get("preferred_chunks"))
        if is_contiguous and variable.dims[-1] == self.time_dim:
            steps, lengths = len(self.time.position), [1] * len(shape)
        room = (most_values or BLOCK_VALUES) // steps
        for axis in reversed(range(len(shape))):
            lengths[axis] = min(shape[axis], lengths[axis] * max(1, room // prod(lengths)))
        if steps == 1 or tuple(lengths) == shape:
            return [()]
        return list(product(*map(tiles, shape, lengths)))

    def points_in(self, box: Box) -> Array:
        """Return the points of a box, in the order in which `read` gives them."""
        return np.arange(prod(self.grid.shape)).reshape(self.grid.shape)[box].ravel()

    def steps_at_a_time(self, box: Box = ()) -> int:
        """Return how many steps to read together."""
        points = prod(span.stop - span.start for span in box) if box else prod(self.grid.shape)
        return max(1, BLOCK_VALUES // points, min(self.time_chunk, LARGEST_BLOCK // points))

    def read(self, positions: Array, box: Box = ()) -> Array:
        """Return these steps as stored, (steps, points). They may be a view of the user's array."""
        variable = self.source.data.variables[self.name]
        dims = self.source.dims(self.name)
        index: dict[str, Array | slice] = {self.time_dim: slice_if_possible(positions)}
        index |= {dim: slice(place, place + 1) for dim, place in self.selection.items()}
        index |= dict(zip(self.grid.dims, box, strict=False))
        wanted = [np.arange(variable.sizes[dim])[index.get(dim, slice(None))] for dim in dims]
        touched = prod(
            self.chunks[dim] * len(np.unique(some // self.chunks[dim]))
            for dim, some in zip(dims, wanted, strict=True)
        )
        values = None
        if touched <= 2 * LARGEST_BLOCK:  # as the quick way holds all its chunks at once
            values = self.source.read_quickly(self.name, wanted)
        if values is None:
            with self.source.in_use():
                values = variable.isel(index, missing_dims="ignore").values
        order = [self.time_dim, *self.selection, *(dim for dim in self.grid.dims if dim in dims)]
        return values.transpose([dims.index(dim) for dim in order]).reshape(len(positions), -1)

    def unpack(self, stored: Array) -> Array:
        """Turn stored values into numbers in the file's units. `stored` may be overwritten."""
        values = self.packing.unpack(stored)
        if self.precision:
            values[np.abs(values) <= self.precision / 2] = 0  # packing must not wet a dry month
        return values

    @cached_property
    def precision(self) -> float:
        """The step between packed values, or 0 if they were never packed."""
        variable = self.source.data.variables[self.name]
        if variable.dtype.kind != "f":
            return abs(self.packing.scale or 0.0)
        scale = float(variable.encoding.get("scale_factor", 0))
        if not scale:
            return 0.0
        # xarray has unpacked them. Unless the user changed them since, they lie on whole steps.
        offset = variable.encoding.get("add_offset", 0)
        for box in self._boxes_to_search():
            stored = self.read(self.time.position[: 100 if box else 1], box).astype("f8")
            if len(levels := (stored[self.packing.present(stored)] - offset) / scale):
                break
        intact = np.allclose(levels, levels.round(), 0, 0.1) and np.unique(levels.round()).size > 1
        return abs(scale) if intact else 0.0

    def has_data(self, positions: Array) -> Array:
        """Mark those of these steps in which any value is present."""
        in_file_order, place = np.unique(positions, return_inverse=True)
        found = np.zeros(len(in_file_order), bool)
        for box in self._boxes_to_search():
            found |= self.packing.present(self.read(in_file_order, box)).any(axis=1)
            if found.all():
                break
        return np.asarray(found[place])

    def _boxes_to_search(self) -> list[Box]:
        """Return the boxes, after one chunk in the middle of the grid, which will often do."""
        chunks = self.boxes(most_values=1)
        return [chunks[len(chunks) // 2], *self.boxes()] if len(chunks) > 1 else chunks

    def values(self, positions: Array, points: Array | slice = slice(None), box: Box = ()) -> Array:
        """Return (steps, points) in the file's units, with NaN where they are missing."""
        stored = self.read(positions, box)
        stored = stored[:, points].copy() if isinstance(points, slice) else stored.take(points, 1)
        missing = ~self.packing.present(stored)
        stored[missing] = 0  # a fill value might overflow when it is scaled
        values = self.unpack(stored)
        values[missing] = np.nan
        return values

    def days_at(self, positions: Array) -> Array:
        """Return the days since its month began of each of these steps."""
        by_position = np.zeros(self.time.position.max() + 1)
        by_position[self.time.position] = self.time.day
        return np.asarray(by_position[positions])

    def snapshot(self, position: int) -> Array:
        """Return the values (points,) of one step."""
        return np.asarray(self.values(np.array([position]))[0])


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def file_names(fields: Iterable[Field]) -> tuple[str, ...]:
    """Return the sorted names of the fields' files. Objects in memory have none."""
    return tuple(sorted({name for field in fields for name in field.source.files}))


def described(fields: Iterable[Field]) -> str:
    """Name the fields' files and objects in a message."""
    return listing(sorted({field.source.name for field in fields}), 3)


# Find the grid of a training file, and line up the points of two files.

# Where the points of one grid lie among those of a file: a whole slice if they are in its order.
Order = Array | slice


def _find_grid(source: Source, variable: str, time_dim: str, reading: Reading) -> FileGrid | None:
    """Return a variable's grid, as yet without cells, if it has a latitude and a longitude."""
    return decode_grid(source, variable, time_dim, reading.axes)


def line_up(grid: Grid, other: Grid) -> Order | None:
    """Return where each point of `grid` lies among those of `other`, or None if they differ."""
    if _same_coordinates(grid, other):
        return slice(None)
    lat, lon = grid.points()
    other_lat, other_lon = other.points()
    if len(lat) != len(other_lat):
        return None
    found = same_places(other_lat, other_lon, lat, lon)
    # Of points that share a place only the first is found, so compare with finding them all.
    if np.array_equal(found, same_places(other_lat, other_lon, other_lat, other_lon)):
        return slice(None)
    return found if np.array_equal(np.sort(found), np.arange(len(found))) else None


def stored_at(order: Order, points: Array) -> Array:
    """Return where some points of a grid lie among those of a file."""
    return points if isinstance(order, slice) else np.asarray(order[points])


def _same_coordinates(grid: Grid, other: Grid) -> bool:
    pairs = [(grid.lat_name, other.lat_name), (grid.lon_name, other.lon_name)]
    return grid.shape == other.shape and all(
        np.array_equal(grid.coords[ours].values, other.coords[theirs].values)
        for ours, theirs in pairs
    )


def describe_grid(grid: Grid) -> str:
    lat = grid.coords[grid.lat_name].values
    lon = grid.coords[grid.lon_name].values
    size = " x ".join(map(str, grid.shape))
    return (
        f"{size}, latitude {lat.min():g} to {lat.max():g}, longitude {lon.min():g} to {lon.max():g}"
    )


# One variable of a file may hold many runs, along dimensions of members and experiments.

MEMBER_AXIS = r"number|members?|member_id|reali[sz]ation|ens|ensemble(_member)?|run|variant_label"
EXPERIMENT_AXIS = r"scenario|scen|ssp|rcp|experiment(_id)?"
MODEL_LABELS = (*names.MODEL_KEYS, *names.DRIVING_KEYS, "impact_model")


class Member(NamedTuple):
    identity: Identity
    pedigree: Pedigree
    selection: dict[str, int]  # its place along each dimension that is neither time nor space
    part: str  # what sets it apart from the file's other members; empty if there are none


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


def _member(source: Source, name: str, selection: dict[str, int], reading: Reading) -> Member:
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
    pedigree = names.pedigree(source.file_name, attrs, identity)
    return Member(identity, pedigree, selection, "_".join(parts))


def _split_members(
    source: Source, name: str, time_and_space: tuple[str, ...], reading: Reading
) -> Iterator[Member]:
    """Yield each run that a variable holds. Its other dimensions must have length 1."""
    sizes = {dim: source.data.sizes[dim] for dim in source.dims(name) if dim not in time_and_space}
    for dim, size in sizes.items():
        if size != 1 and not _role(source, dim, reading):
            raise EmulatorError(
                f"{source.name}: {name} has a dimension {dim} of length {size} besides time and "
                f"space. If it holds members, use {option('axes', f'member={dim}')}. Otherwise "
                f"select one level first, or choose others with {option('variables')}."
            )
    for places in product(*map(range, sizes.values())):
        yield _member(source, name, dict(zip(sizes, places, strict=True)), reading)


# Find the fields of one file: its variables that vary in both time and space.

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
            grids[key] = _find_grid(source, name, source.dims(time)[0], reading)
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
    for member in _split_members(source, name, (time_dim, *found.grid.dims), reading):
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
    grid = _find_grid(source, name, "", reading)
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
