"""Which points have data, where each file keeps them, and how much each weighs."""

from dataclasses import dataclass, replace

import numpy as np

from emulator.core.arrays import Array
from emulator.core.geometry import areas_from_bounds, areas_from_spacing
from emulator.core.grid import Coordinate, Grid
from emulator.core.messages import EmulatorError, counted, listing
from emulator.io.cf.grids import FileGrid, decode_grid, misplaced, without_bounds
from emulator.io.runs.fields import Field, Order, describe_grid, line_up
from emulator.io.runs.reading import Reading
from emulator.io.runs.scanning import area_variable
from emulator.io.runs.sources import Source
from emulator.io.runs.survey import Possible, impossible_text, valid_range_text
from emulator.io.runs.timeline import Timeline

STATION_AREA = 1e-9  # steradians: no list of stations passes for the globe


@dataclass(frozen=True, eq=False)
class Cells:
    """Of a record, only the order is known before it is read: it has no cells or masks yet."""

    grid: Grid  # its cells are the points at which every variable starts with data
    order: dict[Grid, Order]  # where those of `grid` lie among the points of each file
    masks: dict[str, Array]  # (points,) where each variable starts with data


def find_cells(
    fields: list[Field], first_run: list[Timeline], sources: list[Source], reading: Reading
) -> Cells:
    """Line all fields up with the first, and find where the first run starts with data."""
    order = point_orders(fields)
    masks = {line.name: _first_mask(line, order, reading) for line in first_run}
    index = common_points(masks, reading)
    if not len(index):
        raise EmulatorError(f"No cell has data for all of {listing(masks)}. Train them separately.")
    return Cells(grid_of_cells(fields[0], index, sources, reading), order, masks)


def common_points(masks: dict[str, Array], reading: Reading) -> Array:
    """Return the points that every variable's mask (points,) marks. There may be none."""
    index = np.flatnonzero(np.all(list(masks.values()), axis=0))
    for name, mask in masks.items():
        if extra := mask.sum() - len(index):
            reading.note(name, f"dropped {extra:,} cells for which another variable has no data.")
    return index


def point_orders(fields: list[Field]) -> dict[Grid, Order]:
    """Return where the points of the first field lie among those of each field's grid."""
    first = fields[0]
    order: dict[Grid, Order] = {}
    layouts: dict[object, Order | None] = {}  # most files repeat one, and matching is slow
    for field in (stored for one in fields for stored in one.stored):
        grid = field.grid
        lat = grid.coords[grid.lat_name].values
        lon = grid.coords[grid.lon_name].values
        layout = (grid.shape, lat.tobytes(), lon.tobytes())
        if layout not in layouts:
            layouts[layout] = line_up(first.grid, grid)
        found = layouts[layout]
        if found is None:
            raise EmulatorError(
                f"{field.source.name} ({describe_grid(grid)}) is on a different grid from "
                f"{first.source.name} ({describe_grid(first.grid)}). Regrid them to one first."
            )
        order[grid] = found
    return order


def grid_of_cells(first: Field, index: Array, sources: list[Source], reading: Reading) -> Grid:
    """Return the grid of a field with the points at `index` as its cells, and their areas."""
    stored = first.grid
    file = first.source.name
    if isinstance(stored, FileGrid):
        if np.isin(stored.unplaced, index).any():
            raise misplaced(file, stored)
        for note in stored.notes:
            reading.note(file, note)
        if len(stored.unplaced):
            reading.note(
                file,
                f"data and coordinates are both missing at {counted(len(stored.unplaced), 'point')}"
                "; the output places such points in line with their neighbours.",
            )
    grid = Grid(
        stored.dims,
        stored.shape,
        stored.coords,
        stored.lat_name,
        stored.lon_name,
        index,
        stored.area,
    )
    area = _areas(grid, file, sources, reading)[index]
    return replace(grid, area=area, coords=_without_holed_bounds(grid))


def _first_mask(line: Timeline, order: dict[Grid, Order], reading: Reading) -> Array:
    field = line.field_at(0)
    values = field.snapshot(line.position[0])
    impossible = Possible.of(field, reading).excludes(field, values)
    mask: Array = ~(np.isnan(values) | impossible)[order[field.grid]]
    if not mask.any():
        when = f"at the start of {line.years[0]}"
        problem = (
            f"{field.name} is missing everywhere {when}. Cut the steps without data from the file."
            f"{valid_range_text(field)}"
        )
        if impossible.any():
            problem = impossible_text(field, values[impossible][0], when)
        raise EmulatorError(f"{field.source.name}: {problem}")
    return mask


def _without_holed_bounds(grid: Grid) -> dict[str, Coordinate]:
    """CF allows no missing values in bounds, so output carries them whole or not at all."""
    coords = grid.coords
    for name in grid.coords:
        bounds = grid.bounds(name)
        if bounds is not None and np.isnan(bounds).any():
            coords = without_bounds(coords, name)
    return coords


def _areas(grid: Grid, file: str, sources: list[Source], reading: Reading) -> Array:
    """Prefer stated areas, scaled to the geometric ones so that they still show the coverage."""
    geometric = _geometric_areas(grid, file, reading)
    areas = np.full(np.prod(grid.shape), STATION_AREA) if geometric is None else geometric
    for source in sources:
        name = area_variable(source)
        stated = on_grid(grid, source, name, reading) if name else None
        if stated is None:
            continue
        known = stated > 0
        if known[grid.index].all():
            return np.asarray(
                stated.astype("f8") * areas[known].sum() / stated[known].sum(dtype="f8")
            )
        reading.note(source.name, f"{name} is not used, as it is missing for some cells.")
    if geometric is None and grid.size > 1:
        reading.note(
            "The grid", "has no areas, bounds or regular spacing; its points weigh the same."
        )
    return areas


def _geometric_areas(grid: Grid, file: str, reading: Reading) -> Array | None:
    """Return (points,) areas from sound bounds, and from the spacing where there are none."""
    bounded = areas_from_bounds(grid)
    if bounded is None:
        return areas_from_spacing(grid)
    unsound = ~(bounded > 0)
    if not unsound.any():
        return bounded
    spaced = areas_from_spacing(grid)
    if spaced is None and not unsound.all():
        spaced = np.full(len(bounded), np.median(bounded[~unsound]))
    if unsound[grid.index].any():
        reading.note(
            file,
            f"the bounds of {counted(unsound[grid.index].sum(), 'cell')} are missing or do not "
            "surround the centre, and were not used for the area.",
        )
    return None if spaced is None else np.where(unsound, spaced, bounded)


def on_grid(grid: Grid, source: Source, name: str, reading: Reading) -> Array | None:
    """Return a file's variable, such as areas, as (points,), if it lies on this grid."""
    with source.in_use():
        # A file may have several sets of coordinates, of which only the grid's own will match.
        own = decode_grid(source, name, "", {**_axes_in(source, grid), **reading.axes})
        if not own or set(source.dims(name)) != set(own.dims):
            return None
        order = line_up(grid, own)
        if order is None:
            return None
        stored = source.data.variables[name].transpose(*own.dims).values.ravel()[order]
        return source.packing(name).numbers(stored)


def _axes_in(source: Source, grid: Grid) -> dict[str, str]:
    """Name the grid's latitude and longitude, if a file has them along the same dimensions."""
    axes = {"lat": grid.lat_name, "lon": grid.lon_name}
    return {
        axis: name
        for axis, name in axes.items()
        if name in source.names and set(source.dims(name)) == set(grid.coords[name].dims)
    }
