"""Where the cells are. Regular, curvilinear, unstructured and station grids are one type.

Values are held as (..., cells), without the points that have no data. `Grid` says where each cell
belongs, and `Regions` how much of it lies in each named region. How large a cell is, and which
holds a given place, is in `geometry`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.messages import EmulatorError

Degrees = TypeVar("Degrees", float, Array)

LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
ELEVATION = {"standard_name": "surface_altitude", "units": "m"}  # of the coordinate `elevation`
# Degrees. Above float32 rounding and coordinates printed to four decimals; below any grid step.
SAME_PLACE = 1e-3


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate, its bounds or a grid mapping, as output carries it. `attrs` fit in JSON."""

    dims: tuple[str, ...]
    values: Array
    attrs: dict[str, Any] = field(default_factory=dict)

    def take(self, positions: dict[str, Array]) -> "Coordinate":
        """Keep these positions along each dimension that is named."""
        values = self.values
        for axis, dim in enumerate(self.dims):
            if dim in positions:
                values = values.take(positions[dim], axis)
        return replace(self, values=values)


@dataclass(frozen=True, eq=False)
class Grid:
    """An array of points, of which the *cells* are those that have data.

    A regular grid has the `dims` (lat, lon), each with its coordinate. A curvilinear one has two
    dimensions along both of which latitude and longitude vary, and a list of places has one.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, Coordinate]
    lat_name: str  # the entries of `coords` that hold true latitude and longitude
    lon_name: str
    index: Array  # (cells,) int64: each cell's position among the points in C order, ascending
    area: Array  # (cells,) float64: relative weights

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.index)

    @cached_property
    def lat(self) -> Array:
        """The (cells,) degrees north."""
        return self.at_cells(self.lat_name).astype("f8")

    @cached_property
    def lon(self) -> Array:
        """The (cells,) degrees east, in the convention of the training files."""
        return self.at_cells(self.lon_name).astype("f8")

    @property
    def is_regular(self) -> bool:
        """Whether latitude and longitude each run along a dimension of their own."""
        lat_dims = self.coords[self.lat_name].dims
        lon_dims = self.coords[self.lon_name].dims
        return len(lat_dims) == len(lon_dims) == 1 and lat_dims != lon_dims

    def bounds(self, name: str) -> Array | None:
        """Return a coordinate's bounds as float64 (*its shape, edges or corners), if it has any."""
        bounds = self.coords[name].attrs.get("bounds")
        return self.coords[bounds].values.astype("f8") if bounds in self.coords else None

    def at_points(self, name: str) -> Array:
        """Spread a coordinate over `shape`."""
        coord = self.coords[name]
        order = [coord.dims.index(dim) for dim in self.dims if dim in coord.dims]
        absent = tuple(axis for axis, dim in enumerate(self.dims) if dim not in coord.dims)
        return np.broadcast_to(np.expand_dims(coord.values.transpose(order), absent), self.shape)

    def at_cells(self, name: str) -> Array:
        """Return a coordinate as (cells,)."""
        return self.at_points(name).ravel()[self.index]

    def points(self) -> tuple[Array, Array]:
        """Return the latitude and longitude of every point, as float64 (points,) in C order."""
        lat = self.at_points(self.lat_name).astype("f8").ravel()
        lon = self.at_points(self.lon_name).astype("f8").ravel()
        return lat, lon

    def extent(self) -> str:
        """Say, for a message, where the cells lie. Longitudes run eastward, as from 355 to 35."""
        eastward = (self.lon - _after_widest_gap(self.lon)) % 360
        return ", ".join(
            f"{name}s {first:g} to {last:g}" if first != last else f"{name} {first:g}"
            for name, first, last in (
                ("latitude", self.lat.min(), self.lat.max()),
                ("longitude", self.lon[eastward.argmin()], self.lon[eastward.argmax()]),
            )
        )

    def place(self, point: int) -> str:
        """Say, for a message, where one point lies. A cell's point is in `index`."""
        position = np.unravel_index(point, self.shape)
        lat = float(self.at_points(self.lat_name)[position])
        lon = float(self.at_points(self.lon_name)[position])
        return f"latitude {lat:g}, longitude {lon:g}"

    def only(self, cells: Array) -> Self:
        """Keep these cells. The others remain as points without data."""
        return replace(self, index=self.index[cells], area=self.area[cells])

    def mean(self, values: Array) -> Array:
        """Average (..., cells) by area, in float64 and without BLAS, whose sums vary by thread."""
        return np.asarray(np.einsum("...c,c->...", values, self.area / self.area.sum()))

    def scatter(self, values: Array) -> Array:
        """Turn (..., cells) into (..., *shape), with NaN where there is no data."""
        points = np.full((*values.shape[:-1], np.prod(self.shape)), np.nan, values.dtype)
        points[..., self.index] = values
        return points.reshape(*values.shape[:-1], *self.shape)

    def cell_at(self) -> Array:
        """Return the cell at each point, flat, or -1 where there is no data."""
        cells = np.full(np.prod(self.shape), -1)
        cells[self.index] = np.arange(self.size)
        return cells

    def inside(self, south: float, north: float, west: float, east: float) -> Array:
        """Mark the points in a box. It runs eastward from `west`, so it may cross the date line."""
        if not (-90 <= south <= north <= 90 and max(abs(west), abs(east)) <= 360):
            raise EmulatorError(
                f"The region ({south}, {north}, {west}, {east}) is no box. Give south, north, "
                "west, east in degrees, with -90 <= south <= north <= 90."
            )
        lat = self.at_points(self.lat_name)
        lon = self.at_points(self.lon_name)
        slack = SAME_PLACE / 10
        between = (lon - west + slack) % 360 <= box_width(west, east) + 2 * slack
        return np.asarray(between & (lat >= south - slack) & (lat <= north + slack))

    def crop(self, points: Array) -> tuple[Array, "Grid"]:
        """Return the cells among the marked `points`, and the rows and columns that they touch."""
        cells = np.flatnonzero(points.ravel()[self.index])
        kept = {
            dim: np.unique(marked) for dim, marked in zip(self.dims, points.nonzero(), strict=True)
        }
        coords = {name: coord.take(kept) for name, coord in self.coords.items()}
        shape = tuple(len(kept[dim]) for dim in self.dims)
        old_places = np.unravel_index(self.index[cells], self.shape)
        new_places = tuple(map(np.searchsorted, kept.values(), old_places))
        index = np.ravel_multi_index(new_places, shape)
        return cells, replace(self, shape=shape, coords=coords, index=index, area=self.area[cells])

    def listed(self, cells: Array) -> "Grid":
        """Return these cells, in this order, along the one dimension `cell`."""

        def is_label(name: str, coord: Coordinate) -> bool:
            # Stations may be numbered, but numbers named `cell` would pass for positions.
            may_number = len(self.dims) == 1 and name not in ("cell", self.lat_name, self.lon_name)
            return coord.values.dtype.kind in ("Uiu" if may_number else "U") or name == "elevation"

        labels = {
            name: Coordinate(("cell",), self.at_cells(name)[cells], coord.attrs)
            for name, coord in self.coords.items()
            if coord.dims == self.dims and is_label(name, coord)
        }
        coords = labels | {
            "lat": Coordinate(("cell",), self.lat[cells], LATITUDE),
            "lon": Coordinate(("cell",), self.lon[cells], LONGITUDE),
        }
        count = len(cells)
        return Grid(("cell",), (count,), coords, "lat", "lon", np.arange(count), self.area[cells])


def unit_vectors(lat: Array, lon: Array) -> Array:
    """Return (..., 3) points on the unit sphere, where longitude conventions no longer matter."""
    north = np.radians(lat, dtype="f8")
    east = np.radians(lon, dtype="f8")
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


def lat_lon_of(vectors: Array) -> tuple[Array, Array]:
    """Return the degrees north and east at which (..., 3) vectors of any length point."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def nearest_places(
    lat: Array, lon: Array, wanted_lat: Array, wanted_lon: Array
) -> tuple[Array, Array]:
    """For each wanted place, return the nearest of (lat, lon) and its distance in degrees."""
    from scipy.spatial import KDTree

    def embed(north: Array, east: Array) -> Array:
        # A row of points at a pole coincides on the sphere; a little longitude tells them apart.
        return unit_vectors(np.clip(north, -90 + SAME_PLACE / 10, 90 - SAME_PLACE / 10), east)

    chord, found = KDTree(embed(lat, lon)).query(embed(wanted_lat, wanted_lon))
    return found, arc(chord)


def arc(chord: Array) -> Array:
    """Return the degrees between unit vectors that are this far apart."""
    return np.asarray(np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1))))


def within_180(degrees: Degrees) -> Degrees:
    """Bring longitudes, or their differences, between -180 and 180."""
    wrapped: Degrees = (degrees + 180) % 360 - 180
    return wrapped


def box_width(west: float, east: float) -> float:
    """Return the degrees that a box spans, going eastward."""
    return 360 if east - west >= 360 else (east - west) % 360


def unbroken(lon: Array) -> Array:
    """Shift longitudes by whole turns, to break only at their widest gap: 350, 10 give 350, 370."""
    turned = lon.astype("f8") % 360
    around = np.unique(turned)
    west = around[np.argmax(np.diff(around, prepend=around[-1] - 360))]
    return np.asarray(west + (turned - west) % 360)


def continuous(grid: Grid, west: float | None = None) -> tuple[Array, Grid]:
    """Make the longitudes run eastward without a jump. Return the cells' order, and the new grid.

    This joins a region that the grid's own longitudes split in two, such as Europe on 0 to 360.
    west: where they start, in degrees. By default, after the widest gap between them.
    A regular grid's columns are put in that order. On other grids only the numbers change.
    """
    lon = grid.coords[grid.lon_name]
    degrees = lon.values.astype("f8")
    start = _after_widest_gap(degrees) if west is None else west
    if start + ((degrees - start + SAME_PLACE) % 360).max() > 360 + SAME_PLACE:
        start -= 360  # -10 to 30 reads better than 350 to 390
    shift = -360 * np.floor((degrees - start + SAME_PLACE) / 360)

    attrs = without_range(lon.attrs)
    moved = (degrees + shift).astype(lon.values.dtype)
    coords = grid.coords | {grid.lon_name: replace(lon, values=moved, attrs=attrs)}
    bounds_name = lon.attrs.get("bounds")
    if bounds_name in coords:
        bounds = coords[bounds_name]
        turns = np.round((bounds.values - moved[..., None]) / 360)
        values = (bounds.values - 360 * turns).astype(bounds.values.dtype)
        coords[bounds_name] = replace(bounds, values=values)
    shifted = replace(grid, coords=coords)
    if len(lon.dims) != 1 or lon.dims == grid.coords[grid.lat_name].dims:
        return np.arange(grid.size), shifted
    return _reordered(shifted, lon.dims[0], np.argsort(moved, kind="stable"))


def without_range(attrs: dict[str, Any]) -> dict[str, Any]:
    """Drop a coordinate's stated range, which no longer holds once it is renumbered."""
    return {key: value for key, value in attrs.items() if not key.startswith("valid_")}


def _after_widest_gap(degrees: Array) -> float:
    """Return the longitude east of the widest gap. All round the globe, that is the lowest."""
    eastward = unbroken(degrees)
    is_split = 360 - SAME_PLACE > np.ptp(degrees) > np.ptp(eastward) + SAME_PLACE
    return float(degrees[eastward == eastward.min()].min() if is_split else degrees.min())


def _reordered(grid: Grid, dim: str, order: Array) -> tuple[Array, Grid]:
    """Put the points in this order along `dim`. Return the cells' order, and the new grid."""
    coords = {name: coord.take({dim: order}) for name, coord in grid.coords.items()}
    cell_at = grid.cell_at().reshape(grid.shape).take(order, grid.dims.index(dim)).ravel()
    index = np.flatnonzero(cell_at >= 0)
    cells = cell_at[index]
    return cells, replace(grid, coords=coords, index=index, area=grid.area[cells])


@dataclass(frozen=True, eq=False)
class Regions:
    """Named regions, as the share that each has of each cell. They may overlap, or leave cells out.

    The table is sparse: each entry is one overlap, and they are sorted by cell, then by region.
    """

    names: tuple[str, ...]
    region: Array  # (overlaps,) int64: a position in `names`
    cell: Array  # (overlaps,) int64: a position among the grid's cells
    share: Array  # (overlaps,) float64: the part of that cell's area in that region, up to 1
    outside: tuple[str, ...] = ()  # those without cells because they lie mostly outside the domain

    @classmethod
    def from_overlaps(cls, names: Sequence[str], region: Array, cell: Array, share: Array) -> Self:
        """Sort the overlaps, add up those of one region with one cell, and drop empty ones."""
        keys, position = np.unique(cell.astype("i8") * len(names) + region, return_inverse=True)
        totals = np.minimum(np.bincount(position, share, len(keys)), 1.0)
        kept = totals > 0
        cells, regions = np.divmod(keys[kept], len(names))
        return cls(tuple(names), regions, cells, totals[kept])

    def on_cells(self, cells: Array) -> Self:
        """Keep only these `cells`, which ascend, and number them from 0."""
        kept = np.isin(self.cell, cells)
        position = np.searchsorted(cells, self.cell[kept])
        return replace(self, region=self.region[kept], cell=position, share=self.share[kept])

    def checksum(self) -> str:
        overlaps = np.concatenate([self.region, self.cell, self.share])
        return checksum(repr(self.names).encode() + overlaps.tobytes())

    def without_data(self) -> Array:
        """Mark the regions (regions,) that hold no cell."""
        return np.asarray(np.bincount(self.region, minlength=len(self.names)) == 0)

    def weights(self, area: Array) -> Array:
        """Return each overlap's weight in its region's mean, given the cells' `area` (cells,)."""
        areas = self.share * area[self.cell]
        totals = np.bincount(self.region, areas, len(self.names))
        return np.asarray(areas / totals[self.region])

    def shares(self, cells: int) -> Array:
        """Return the whole table, as (regions, cells)."""
        table = np.zeros((len(self.names), cells))
        table[self.region, self.cell] = self.share
        return table
