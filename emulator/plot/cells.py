"""Which point of a field each pixel shows, for any kind of grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from emulator.core.arrays import Array
from emulator.core.grid import Coordinate, Grid, nearest_places, unit_vectors
from emulator.core.messages import require
from emulator.io.cf.coordinates import Points, lat_lon_names, points_of
from emulator.places.regions import read_masks
from emulator.plot.frames import (
    HALO,
    PEN_UP,
    Frame,
    Pixels,
    draw_lines,
    frame_around,
    frame_of_places,
    unbroken,
)

NOTHING = -1  # in place of a point's number, where a pixel shows none
FEWEST_IN_A_LATTICE = 20
FEWEST_IN_A_MESH = 100
LONE_CELL = 1.0  # degrees: the size of a cell that has no neighbour to measure it by


@dataclass(frozen=True)
class Strips:
    """The rows or the columns of a regular grid, in ascending order."""

    starts: Array  # (strips,) degrees
    ends: Array  # (strips,) degrees
    of_point: Array  # (points,) the strip in which each point lies

    @classmethod
    def through(cls, degrees: Array, lone_width: float) -> "Strips":
        """Neighbours meet halfway, unless strips are missing between them."""
        centres, of_point = np.unique(degrees.round(6), return_inverse=True)
        steps = np.diff(centres) if len(centres) > 1 else np.array([lone_width])
        padded = np.pad(steps, 1, mode="edge")
        usual = np.minimum(padded[:-2], padded[2:])
        steps = np.where(steps > 1.9 * usual, usual, steps)
        reach = np.pad(steps / 2, 1, mode="edge")
        count = len(centres)
        return cls(centres - reach[:count], centres + reach[1 : count + 1], of_point)

    def at(self, degrees: Array) -> Array:
        strip = np.searchsorted(self.starts, degrees, side="right") - 1
        return np.where(degrees <= self.ends[strip] + 1e-4, strip, NOTHING)


class RegularCells:
    """Cells in rows of latitude and columns of longitude. Some may be missing."""

    def __init__(self, lat: Array, lon: Array) -> None:
        lone_width = LONE_CELL
        if np.ptp(lat) < 1e-6 or np.ptp(lon) < 1e-6:  # a single row or column has no steps across
            lone_width = float(np.median(_neighbour_distances(lat, lon)))
        self.rows = Strips.through(lat, lone_width)
        self.columns = Strips.through(unbroken(lon), lone_width)

    def frame(self) -> Frame:
        rows = self.rows
        columns = self.columns
        return frame_around(rows.starts[0], rows.ends[-1], columns.starts[0], columns.ends[-1])

    def shown_by(self, pixels: Pixels) -> Array:
        # A spare last row and column are what the index NOTHING finds.
        point_at = np.full((len(self.rows.starts) + 1, len(self.columns.starts) + 1), NOTHING)
        point_at[self.rows.of_point, self.columns.of_point] = np.arange(len(self.rows.of_point))
        west = self.columns.starts[0]
        eastward = (pixels.lon - west) % 360 + west
        return np.asarray(point_at[self.rows.at(pixels.lat), self.columns.at(eastward)])


class IrregularCells:
    """Cells of a curvilinear or unstructured grid. A pixel shows the nearest, if that is near."""

    def __init__(self, lat: Array, lon: Array) -> None:
        self.lat = lat
        self.lon = lon
        self.spacing = float(np.quantile(_neighbour_distances(lat, lon), 0.9))

    def frame(self) -> Frame:
        return frame_of_places(self.lat, self.lon, self.spacing)

    def shown_by(self, pixels: Pixels) -> Array:
        point, distance = nearest_places(self.lat, self.lon, pixels.lat, pixels.lon)
        # A triangle's corners lie a little further from its centre than its neighbours do.
        return np.where(distance <= 1.2 * self.spacing, point, NOTHING)


def cells_at(lat: Array, lon: Array) -> RegularCells | IrregularCells:
    return RegularCells(lat, lon) if _in_rows_and_columns(lat, lon) else IrregularCells(lat, lon)


def are_stations(data: xr.DataArray, points: Points) -> bool:
    """Tell a list of stations, which say nothing of the land between them, from a list of cells."""
    if len(points.dims) > 1:
        return False
    along = [coord for coord in data.coords.values() if coord.dims == points.dims]
    if not points.dims or any(coord.dtype.kind in "UO" for coord in along):  # they have names
        return True
    known = np.isfinite(points.lat + points.lon)
    lat = points.lat[known]
    lon = points.lon[known]
    if len(lat) < FEWEST_IN_A_LATTICE:
        return True
    if _in_rows_and_columns(lat, lon):
        return False
    # The cells of a mesh are about evenly spaced, and stations are not.
    near, far = np.quantile(_neighbour_distances(lat, lon), [0.1, 0.9])
    return bool(len(lat) < FEWEST_IN_A_MESH or far > 3 * near)


def _in_rows_and_columns(lat: Array, lon: Array) -> bool:
    """Say whether the points are a lattice, or a good part of one, such as its land.

    A tripolar or a reduced grid has rows too, but its columns do not line up from row to row.
    """
    rows = len(np.unique(lat))
    columns = len(np.unique(lon))
    if rows * columns == len(lat):
        return True
    if rows + columns > len(lat) / 4:
        return False
    steps = np.diff(np.unique(lon))
    return bool(steps.min() > 0.5 * np.median(steps))


def _neighbour_distances(lat: Array, lon: Array) -> Array:
    """Return the degrees from each distinct place to the next."""
    places = np.unique(unit_vectors(lat, lon).round(9), axis=0)
    if len(places) == 1:
        return np.array([LONE_CELL])
    chords, _ = KDTree(places).query(places, [2])
    return np.asarray(np.degrees(chords))


# --- Regions on a map. They are read just as `regions=` reads them, from shapes or from a mask.

OUTLINE: dict[str, Any] = {"linewidth": 0.9, "path_effects": HALO, "gid": "outlines"}
LONGEST_EDGE = 1.0  # degrees: a straight edge must bend with the projection
MASK_ROWS = 360  # of pixels


def named_shapes(source: Any, names: str | None = None) -> dict[str, Any]:
    """Return shapely polygons in degrees. `names` is the column that names them."""
    require("shapely", "regions")
    from emulator.places.shapes import read_shapes

    shapes = read_shapes(source, names)
    return dict(zip(shapes.names, shapes.outlines, strict=True))


def draw_shapes(ax: Axes, frame: Frame, shapes: list[Any]) -> None:
    draw_lines(ax, frame, borders(shapes), color="black", **OUTLINE)


def borders(shapes: list[Any]) -> Array:
    """Return the (vertices, 2) of all outer borders and holes, with a row of NaN after each."""
    import shapely
    from shapely.affinity import translate

    lines = [PEN_UP]
    for shape in shapes:
        if not shape.is_empty:
            # Where a shape goes on beyond the date line, the cut along it is no border.
            border = shape.boundary - translate(shape, 360) - translate(shape, -360)
            for part in shapely.get_parts(shapely.segmentize(border, LONGEST_EDGE)):
                lines += [shapely.get_coordinates(part), PEN_UP]
    return np.concatenate(lines)


def shape_shown_by(pixels: Pixels, shapes: list[Any]) -> Array:
    """Return the number of the shape at each pixel. Where shapes overlap, the smallest is seen."""
    import shapely

    lon = (pixels.lon + 180) % 360 - 180
    shown = np.full(lon.shape, NOTHING)
    for number in np.argsort(-shapely.area(shapes), kind="stable"):
        west, south, east, north = shapely.bounds(shapes[number])
        near = (west <= lon) & (lon <= east) & (south <= pixels.lat) & (pixels.lat <= north)
        inside = shapely.intersects_xy(shapes[number], lon[near], pixels.lat[near])
        shown[near] = np.where(inside, number, shown[near])
    return np.where(pixels.on_map, shown, NOTHING)


def draw_mask(ax: Axes, frame: Frame, mask: Any, data: xr.DataArray) -> None:
    """Outline the cells of `data` that lie in each region of a mask.

    Of a fractional mask, those cells count that have at least half of the region's largest share.
    """
    grid = _grid_of(data)
    regions = read_masks(grid, mask)
    pixels = frame.pixels(MASK_ROWS)
    cell = cells_at(grid.lat, grid.lon).shown_by(pixels)
    for region in np.unique(regions.region):
        own = regions.region == region
        shares = regions.share[own]
        inside = np.isin(cell, regions.cell[own][shares >= shares.max() / 2])
        if inside.any() and not inside.all():
            heights = np.ma.MaskedArray(inside, ~pixels.on_map, dtype="f4")
            ax.contour(pixels.x, pixels.y, heights, [0.5], colors="black").set(**OUTLINE)


def _grid_of(data: xr.DataArray) -> Grid:
    points = points_of(data, "The field")
    lat_name, lon_name = lat_lon_names(data, "The field")
    coords = {
        name: Coordinate(tuple(map(str, data[name].dims)), data[name].values)
        for name in (lat_name, lon_name)
    }
    index = np.flatnonzero(np.isfinite(points.lat + points.lon))
    dims = tuple(map(str, points.dims))
    return Grid(dims, points.shape, coords, lat_name, lon_name, index, area=np.ones(len(index)))
