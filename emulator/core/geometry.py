"""The geometry of cells: the ground that each stands for, its area, and which holds a place.

Weights, regional means, maps and adjustment all ask here, so that they agree. A cell's *footprint*
is what the grid's bounds say. Without bounds it depends on the kind of grid:

    regular, curvilinear                  halfway to its neighbours, but not across a gap
    a list of a regular grid's cells      the box that it had in that grid
    a mesh that covers the globe          all that is nearer to it than to another point
    stations, and any other list          a point

Angles are in degrees. Areas are in steradians, so that their sum shows what a grid covers.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import (
    SAME_PLACE,
    Coordinate,
    Grid,
    arc,
    lat_lon_of,
    unbroken,
    unit_vectors,
    within_180,
)
from emulator.core.spacing import (
    LONE_WIDTH,
    ROUNDED,
    SLACK,
    blocks_between_gaps,
    corners_between_centres,
    global_mesh,
    halfway,
    halfway_round,
    has_rows_and_columns,
    kept_of_steps,
    lattice_of,
    mesh_spacing,
    widths_around,
)

SPHERE = 4 * np.pi
KM_PER_DEGREE = 111.2
POINT = 1e-4  # a point is a box this wide, about 10 m
# In radii, from a cell's centre to its corner. Three reach across the next cell, which is about
# how much two land masks differ along a coast.
NEXT_CELL = 3.0


@dataclass(frozen=True, eq=False)
class Boxes:
    """Cells between parallels and meridians. Many share a row or a column."""

    rows: Array  # (rows, 2) south and north
    columns: Array  # (columns, 2) west and east, with west < east and the middle within ±180
    row: Array  # (cells,) positions in `rows`
    column: Array  # (cells,) positions in `columns`

    @property
    def corners(self) -> Array:
        """The (cells, 4, 3) unit vectors, in order around each cell."""
        north = self.rows[self.row][:, [0, 0, 1, 1]]
        return unit_vectors(north, self.columns[self.column][:, [0, 1, 1, 0]])

    @property
    def areas(self) -> Array:
        widths = np.diff(np.radians(self.columns))[:, 0]
        return np.asarray(heights(self.rows)[self.row] * widths[self.column])


@dataclass(frozen=True, eq=False)
class Rings:
    """Cells whose corners are joined by great circles."""

    corners: Array  # (cells, corners, 3) unit vectors, in order around each cell

    @property
    def areas(self) -> Array:
        """Sum a fan of spherical triangles (a, b, c)."""
        a = self.corners[..., :1, :]
        b = self.corners[..., 1:-1, :]
        c = self.corners[..., 2:, :]
        volume = np.abs(np.vecdot(a, np.cross(b, c)))
        half_angles = np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
        return np.asarray(2 * half_angles.sum(-1))


Footprints = Boxes | Rings


def footprints(grid: Grid, unknown: float = POINT) -> Footprints:
    """Return the ground of each cell. A cell is `unknown` degrees wide if nothing says how wide."""
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_bounds = _sound_bounds(grid, grid.lat_name)
    lon_bounds = _sound_bounds(grid, grid.lon_name)
    if grid.is_regular:
        place = dict(zip(grid.dims, np.unravel_index(grid.index, grid.shape), strict=True))
        rows = halfway(lat.values, unknown) if lat_bounds is None else np.sort(lat_bounds)
        if lon_bounds is None:
            columns = halfway_round(lon.values, unknown)
        else:
            columns = _eastward(lon_bounds, lon.values)
        rows = np.clip(rows, -90, 90)
        return Boxes(rows, _near_greenwich(columns), place[lat.dims[0]], place[lon.dims[0]])
    if lat_bounds is not None and lon_bounds is not None and lat.dims == lon.dims:
        north = lat_bounds.reshape(-1, lat_bounds.shape[-1])[grid.index]
        east = lon_bounds.reshape(-1, lon_bounds.shape[-1])[grid.index]
        if north.shape[-1] > 2:
            return Rings(unit_vectors(north, east))
        return _listed_boxes(np.sort(north), _eastward(east, grid.lon))
    if has_rows_and_columns(grid):
        return Rings(corners_between_centres(grid))
    if boxes := lattice_boxes(grid):
        return boxes
    if mesh := global_mesh(grid):
        rings = [mesh.regions[point] for point in grid.index]
        most = max(map(len, rings))
        padded = [[*ring, *ring[-1:] * (most - len(ring))] for ring in rings]
        return Rings(mesh.vertices[np.array(padded)])
    off_the_pole = np.clip(grid.lat, -90 + 10 * POINT, 90 - 10 * POINT)  # where a box has no area
    return _around(off_the_pole, grid.lon, unknown, unknown)


def are_points(ground: Footprints) -> bool:
    """Tell whether the cells have no known size, as stations."""
    if isinstance(ground, Rings):
        return False
    return bool(max(np.diff(ground.rows).max(), np.diff(ground.columns).max()) < 2 * POINT)


def radii(grid: Grid, ground: Footprints) -> Array:
    """Return the degrees (cells,) from each cell's centre to its farthest corner."""
    centres = unit_vectors(grid.lat, grid.lon)[:, None]
    return arc(np.linalg.norm(ground.corners - centres, axis=-1).max(1))


def domain(grid: Grid) -> Grid | None:
    """Return a grid whose cells cover all that a model was run for. Stations cover nothing.

    The sea in a model of the land belongs to it. Of a list of cells, that is the box around them.
    """
    if grid.is_regular or has_rows_and_columns(grid):
        coords = grid.coords
        for name in (grid.lat_name, grid.lon_name):
            if _is_thinned(grid, name):
                coords = coords | {name: replace(coords[name], attrs={})}
        points = np.arange(np.prod(grid.shape))
        whole = replace(grid, coords=coords, index=points, area=np.ones(len(points)))
        return whole if len(points) > 1 or not are_points(footprints(whole)) else None
    ground = footprints(grid, mesh_spacing(grid) or POINT)
    if are_points(ground):
        return None
    margin = np.median(radii(grid, ground))
    coords = {}
    for name, degrees in (("lat", grid.lat), ("lon", unbroken(grid.lon))):
        middle = np.array([(degrees.min() + degrees.max()) / 2])
        reach = min(np.ptp(degrees) / 2 + margin, 180 - POINT)
        coords[name] = Coordinate((name,), middle, {"bounds": f"{name}_bnds"})
        coords[f"{name}_bnds"] = Coordinate((name, "bnds"), middle[:, None] + [-reach, reach])
    return Grid(("lat", "lon"), (1, 1), coords, "lat", "lon", np.arange(1), np.ones(1))


def cropped(grid: Grid, points: Array) -> Grid:
    """Keep the marked `points`. Cells whose size would change without the others get bounds."""
    cells, smaller = grid.crop(points)
    ground = footprints(grid)
    keeps_sizes = np.allclose(footprints(smaller).areas, ground.areas[cells], rtol=0.05, atol=0)
    if keeps_sizes or are_points(ground):
        return smaller
    return _with_bounds(grid, ground).crop(points)[1]


def _with_bounds(grid: Grid, ground: Footprints) -> Grid:
    """State the cells' footprints as the bounds of latitude and longitude."""
    if isinstance(ground, Rings):
        edge, strips = "vertices", lat_lon_of(ground.corners)
    elif grid.is_regular:
        edge, strips = "bnds", (ground.rows, ground.columns)
    else:
        edge, strips = "bnds", (ground.rows[ground.row], ground.columns[ground.column])
    coords = dict(grid.coords)
    for name, edges in zip((grid.lat_name, grid.lon_name), strips, strict=True):
        axis = coords[name]
        dims, centres = axis.dims, axis.values
        if not grid.is_regular:  # A point without data has no footprint, and gets a tiny one.
            dims, centres = grid.dims, grid.at_points(name)
            at_points = centres.reshape(-1, 1) + POINT * np.linspace(-1, 1, edges.shape[1])
            at_points[grid.index] = edges
            edges = at_points.reshape(*grid.shape, -1)
        edges = edges - 360 * np.round((edges - centres[..., None]) / 360)
        bounds = axis.attrs.get("bounds", f"{name}_bnds")
        coords[name] = replace(axis, attrs=axis.attrs | {"bounds": bounds})
        coords[bounds] = Coordinate((*dims, edge), edges)
    return replace(grid, coords=coords)


# The cell that holds a place

CANDIDATES = 4  # of the nearest cells. Where cells are long, the very nearest may not hold a place.


def cells_holding(grid: Grid, ground: Footprints, lat: Array, lon: Array) -> Array:
    """Return the cell that holds each place, or -1. The result has the shape of `lat` and `lon`.

    It is exact for boxes in rows and columns. Otherwise it is the nearest cell, within its radius.
    """
    from scipy.spatial import KDTree

    if isinstance(ground, Boxes) and (grid.is_regular or _are_apart(ground)):
        return _boxes_holding(ground, lat, lon)
    ranks = list(range(1, min(CANDIDATES, grid.size) + 1))
    tree: Any = KDTree(unit_vectors(grid.lat, grid.lon))
    chords, nearest = tree.query(unit_vectors(lat, lon), ranks)
    is_held = (arc(chords) <= SLACK * radii(grid, ground)[nearest]).any(axis=-1)
    return np.where(is_held, nearest[..., 0], -1)


def _are_apart(boxes: Boxes) -> bool:
    """Tell whether the rows of listed boxes overlap no other row, and their columns no column."""
    return all(
        (strips[:-1, 1] - strips[1:, 0] < 0.05 * np.diff(strips).min()).all()
        for strips in (boxes.rows, boxes.columns)
    )


def _boxes_holding(boxes: Boxes, lat: Array, lon: Array) -> Array:
    west = boxes.columns.min()
    row = _strips_holding(boxes.rows, lat)
    column = _strips_holding(boxes.columns, (lon - west) % 360 + west)
    keys = boxes.row * len(boxes.columns) + boxes.column
    wanted = row * len(boxes.columns) + column
    order = np.argsort(keys)
    cell = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
    return np.where((row >= 0) & (column >= 0) & (keys[cell] == wanted), cell, -1)


def _strips_holding(strips: Array, degrees: Array) -> Array:
    """Return the position in (strips, 2) that holds each of some degrees, or -1."""
    order = np.argsort(strips[:, 0])
    starts, ends = strips[order].T
    strip = np.searchsorted(starts, degrees + POINT / 10, "right") - 1
    reach = ends + 0.02 * (ends - starts)  # over the rounding between two strips
    return np.where((strip >= 0) & (degrees <= reach[strip]), order[strip], -1)


# The same place


def same_cells(grid: Grid, lat: Array, lon: Array) -> Array:
    """Return the cell at each place, or -1 where the grid has no point or no data."""
    if np.array_equal(lat, grid.lat) and np.array_equal(lon, grid.lon):
        return np.arange(grid.size)  # even where two stations share a place
    cell_at = grid.cell_at()
    cells_first = np.argsort(cell_at < 0, kind="stable")
    north, east = grid.points()
    found = same_places(north[cells_first], east[cells_first], lat, lon)
    return np.where(found >= 0, cell_at[cells_first[found]], -1)


def same_places(lat: Array, lon: Array, wanted_lat: Array, wanted_lon: Array) -> Array:
    """Return the position of each wanted place among (lat, lon), or -1.

    Coordinates may differ by SAME_PLACE, or be ROUNDED if no other place is nearly as close.
    """
    _, distinct = np.unique(lat + 1j * (lon % 360), return_index=True)
    found, gaps = neighbours(lat[distinct], lon[distinct], wanted_lat, wanted_lon, 2)
    nearest, *second = gaps.max(axis=2).T
    tolerance = np.clip(second[0] / 3, SAME_PLACE, ROUNDED) if second else ROUNDED
    return np.where(nearest <= tolerance, distinct[found[:, 0]], -1)


def neighbours(
    lat: Array, lon: Array, wanted_lat: Array, wanted_lon: Array, count: int
) -> tuple[Array, Array]:
    """For each wanted place, find the `count` nearest of (lat, lon) by coordinates as written.

    Return their positions as (wanted, count), and how many degrees of latitude and of longitude
    away they are as (wanted, count, 2).
    """
    from scipy.spatial import KDTree

    known = _wrapped(lat, lon)
    wanted = _wrapped(wanted_lat, wanted_lon)
    usable = np.flatnonzero(np.isfinite(known).all(axis=1))
    ranks = list(range(1, min(count, len(usable)) + 1))
    tree: Any = KDTree(known[usable], boxsize=np.full(2, 360.0))
    _, nearest = tree.query(np.nan_to_num(wanted), ranks)
    found = usable[nearest]
    return found, np.abs(within_180(known[found] - wanted[:, None]))


def _wrapped(lat: Array, lon: Array) -> Array:
    # The first % rounds a tiny negative to 360, which the tree does not accept.
    return np.asarray(np.stack([lat, lon], -1, dtype="f8") % 360 % 360)


# Areas, as weights. They are those of all points, with data or not.

FEWEST_IN_A_SAMPLE = 10  # rows or columns


def areas_from_bounds(grid: Grid) -> Array | None:
    """Return (points,) areas from the cells' bounds, with NaN where those are NaN.

    An axis of a regular grid that has no bounds goes by its spacing. Other grids then give None.
    """
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_bounds = grid.bounds(grid.lat_name)
    lon_bounds = grid.bounds(grid.lon_name)
    if grid.is_regular:
        rows = _spaced_heights(lat.values)
        columns = _spaced_widths(lon.values)
        if lat_bounds is not None:
            rows = _as_sample(grid, grid.lat_name, heights(lat_bounds), rows)
        if lon_bounds is not None:
            columns = _as_sample(grid, grid.lon_name, _column_widths(lon_bounds), columns)
        return np.outer(rows, columns).ravel()
    if lat_bounds is None or lon_bounds is None or lat.dims != lon.dims:
        return None
    if lat_bounds.shape[-1] == 2:
        return np.ravel(heights(lat_bounds) * _widths(lon_bounds))
    return Rings(unit_vectors(lat_bounds, lon_bounds)).areas.ravel()


def areas_from_spacing(grid: Grid) -> Array | None:
    """Return (points,) areas from the distances between points; None for scattered stations."""
    north, east = grid.points()
    if has_rows_and_columns(grid):
        vectors = unit_vectors(north, east).reshape(*grid.shape, 3)
        areas = np.empty(grid.shape)
        down, across = (kept_of_steps(vectors, axis) for axis in (0, 1))
        for block in blocks_between_gaps(vectors):
            rows, columns = block
            sides = np.cross(
                _step_along(vectors[block], 0, down[rows.start : rows.stop - 1]),
                _step_along(vectors[block], 1, across[columns.start : columns.stop - 1]),
            )
            areas[block] = np.linalg.norm(sides, axis=-1)
        return areas.ravel()
    # The places of points without data may be made up.
    if lattice := lattice_of(north, east) or lattice_of(grid.lat, grid.lon):
        return np.asarray(_cosine(north) * np.radians(lattice.height) * np.radians(lattice.width))
    mesh = global_mesh(grid)
    return None if mesh is None else np.asarray(mesh.calculate_areas())


def heights(bounds: Array) -> Array:
    """Return the extent of (..., 2) latitudes in their sine, to which area is proportional."""
    return np.asarray(np.ptp(np.sin(np.radians(np.clip(bounds, -90, 90))), axis=-1))


def _as_sample(grid: Grid, name: str, bounded: Array, spaced: Array) -> Array:
    """Let the cells of a thinned axis stand for those between them, if they are enough."""
    is_sample = _is_thinned(grid, name) and len(bounded) >= FEWEST_IN_A_SAMPLE
    return bounded * (spaced.sum() / bounded.sum()) if is_sample else bounded


def _cosine(lat: Array) -> Array:
    return np.asarray(np.cos(np.radians(np.clip(lat, -90, 90))))


def _spaced_heights(lat: Array) -> Array:
    """Weigh rows by cos(latitude), as other tools do, but so that they add up to their ground."""
    lat = lat.astype("f8")
    spacing = widths_around(lat)
    weights = _cosine(lat) * spacing
    band = np.array([np.min(lat - spacing / 2), np.max(lat + spacing / 2)])
    rows = np.unique(halfway(lat, LONE_WIDTH), axis=0)
    seams = np.column_stack([rows[:-1, 1], rows[1:, 0]])
    gaps = seams[seams[:, 1] > seams[:, 0] + POINT]
    return np.asarray(weights * (heights(band) - heights(gaps).sum()) / weights.sum())


def _spaced_widths(lon: Array) -> Array:
    eastward = unbroken(lon)
    return np.asarray(np.radians(widths_around(eastward - eastward.min())))


def _widths(bounds: Array) -> Array:
    """Return the radians between (..., 2) longitudes, which may lie on either side of a seam."""
    widths = np.ptp(bounds, axis=-1)
    across_seam = (widths > 180) & (widths < 360)
    return np.asarray(np.radians(np.where(across_seam, 360 - widths, widths)))


def _column_widths(bounds: Array) -> Array:
    """Return the radians of (columns, 2) bounds. A column repeated at 360° shares its width."""
    edges = np.sort(bounds.round(4) % 360, axis=1).round(4)
    _, column, copies = np.unique(edges, axis=0, return_inverse=True, return_counts=True)
    # Two columns that are the halves of the globe have the same edges, and are no copies.
    return np.asarray(_widths(bounds) / (copies[column.ravel()] if len(bounds) > 2 else 1))


def _step_along(vectors: Array, axis: int, kept: Array) -> Array:
    """Return each cell's side along one axis of (rows, columns, 3), as a tangent vector.

    Its length is the mean of the arcs to the two neighbours, of which the parts `kept` count.
    """
    chords = np.moveaxis(np.diff(vectors, axis=axis), axis, 0)
    half_chords = np.clip(np.linalg.norm(chords, axis=-1, keepdims=True) / 2, 1e-12, 1)
    arcs = 2 * np.arcsin(half_chords) * kept[:, None, None]
    arcs = np.pad(arcs, [(1, 1), (0, 0), (0, 0)], "edge")
    length = np.moveaxis(arcs[1:] + arcs[:-1], 0, axis) / 2

    direction = np.gradient(vectors, axis=axis, edge_order=2 if len(chords) > 1 else 1)
    direction -= vectors * np.vecdot(direction, vectors)[..., None]  # leave what is tangent
    norm = np.linalg.norm(direction, axis=-1, keepdims=True)
    return np.asarray(direction * length / np.maximum(norm, 1e-12))


# From bounds and steps to boxes


def lattice_boxes(grid: Grid) -> Boxes | None:
    """Return the footprints of a list, if it holds adjoining cells of a regular grid."""
    lattice = lattice_of(grid.lat, grid.lon)
    if lattice is None or not lattice.is_dense:
        return None
    return _around(grid.lat, grid.lon, lattice.height, lattice.width)


def _sound_bounds(grid: Grid, name: str) -> Array | None:
    bounds = grid.bounds(name)
    if bounds is None:
        return None
    has_width = np.ptp(bounds, axis=-1) > 0
    # The corners of a cell around a pole may share one latitude, but the ends of a row may not.
    is_sound = has_width.any() if bounds.shape[-1] > 2 else has_width.all()
    return bounds if is_sound else None


def _is_thinned(grid: Grid, name: str) -> bool:
    """Tell whether an axis keeps only every few rows or columns of a finer grid, with bounds."""
    bounds = grid.bounds(name)
    if bounds is None or not grid.is_regular or len(bounds) < 3:
        return False
    centres = grid.coords[name].values
    is_longitude = name == grid.lon_name
    spacing = widths_around(unbroken(centres) if is_longitude else centres.astype("f8"))
    widths = np.degrees(_widths(bounds))
    return bool((spacing > 1.5 * widths).all() and spacing.max() < 1.5 * spacing.min())


def _eastward(bounds: Array, centres: Array) -> Array:
    """Order pairs of longitudes as west and east, also where they straddle the date line."""
    middle = centres.astype("f8")[:, None]
    offsets = bounds - middle
    return np.asarray(np.sort(middle + offsets - 360 * np.round(offsets / 360)))


def _near_greenwich(columns: Array) -> Array:
    return np.asarray(columns - 360 * np.round(columns.mean(axis=1, keepdims=True) / 360))


def _listed_boxes(rows: Array, columns: Array) -> Boxes:
    """Gather one row (cells, 2) and one column (cells, 2) for each cell."""
    distinct_rows, row = np.unique(np.clip(rows, -90, 90), axis=0, return_inverse=True)
    distinct_columns, column = np.unique(_near_greenwich(columns), axis=0, return_inverse=True)
    return Boxes(distinct_rows, distinct_columns, row.ravel(), column.ravel())


def _around(lat: Array, lon: Array, height: float, width: float) -> Boxes:
    halves = np.array([-0.5, 0.5])
    return _listed_boxes(lat[:, None] + height * halves, lon[:, None] + width * halves)
