"""Where the cells are. Regular, curvilinear, unstructured and station grids are one type."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError

LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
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
    """An array of points, of which the *cells* are those that have data."""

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
        return self.at_points(name)[np.unravel_index(self.index, self.shape)]

    def points(self) -> tuple[Array, Array]:
        """Return the latitude and longitude of every point, as float64 (points,) in C order."""
        lat = self.at_points(self.lat_name).astype("f8").ravel()
        lon = self.at_points(self.lon_name).astype("f8").ravel()
        return lat, lon

    def extent(self) -> str:
        """Say, for a message, where the cells lie."""
        return (
            f"latitudes {self.lat.min():g} to {self.lat.max():g}, "
            f"longitudes {self.lon.min():g} to {self.lon.max():g}"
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
        width = 360 if east - west >= 360 else (east - west) % 360
        slack = SAME_PLACE / 10
        between = (lon - west + slack) % 360 <= width + 2 * slack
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
        labels = {
            name: Coordinate(("cell",), self.at_cells(name)[cells], coord.attrs)
            for name, coord in self.coords.items()
            if coord.dims == self.dims and coord.values.dtype.kind == "U"  # station names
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
    return found, np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))
