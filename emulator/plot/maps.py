"""Maps of a field on any grid, of values at stations, and of a value for each region."""

import pickle
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing
from emulator.io.cf.grids import grid_of
from emulator.places.regions import is_shapes
from emulator.plot import base
from emulator.plot.base import canvas, colour_bar, colour_scale, room, set_title
from emulator.plot.cells import NOTHING, DrawnCells, are_stations
from emulator.plot.coasts import draw_coasts
from emulator.plot.frames import Frame, Pixels, frame_of_places
from emulator.plot.outlines import borders, draw_outlines, draw_shapes, named_shapes, shape_shown_by

POINTS_BETWEEN_DOTS = 3
ROWS = 360  # of pixels
FINE_ROWS = 720
MANY_CELLS = 50_000  # from here on, cells would get less than a few pixels each


def field(
    data: xr.DataArray,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    label: str | None = None,
    coastlines: bool = True,
    outlines: Any = None,
    stipple: xr.DataArray | None = None,
    markers: bool | None = None,
    **style: Any,
) -> Figure:
    """Map one field: the globe in Mollweide's projection, a region in latitude and longitude.

    title, label: the text above the map and under its colour bar, if not from the attributes.
    outlines: regions to outline, as shapes or a mask: whatever `regions=` takes.
    stipple: True where the map gets dots, on the grid of `data`.
    markers: draw each point as a marker, not as a cell. By default, stations are markers.
    style: cmap, vmin, vmax or norm. Values of both signs get a diverging scale.
    """
    if not isinstance(data, xr.DataArray):
        raise EmulatorError("A map takes one variable of a Dataset, such as fields['tas'].")
    name = str(data.name or "The field")
    grid = grid_of(data, name)
    values = _along(data, grid.dims, name)[grid.index]
    dotted = _dotted(stipple, data, grid)
    style = colour_scale(values, style, name)
    if markers is None:
        markers = are_stations(data, grid)

    figure, ax = canvas(ax)
    draw = _draw_markers if markers else _draw_cells
    frame, drawn = draw(ax, grid, values, dotted, style)
    if coastlines:
        draw_coasts(ax, frame)
    if outlines is not None:
        draw_outlines(ax, frame, outlines, grid)
    frame.dress(ax)
    _caption(ax, drawn, data, title, label)
    return figure


def by_region(
    data: xr.DataArray,
    regions: Any,
    ax: Axes | None = None,
    *,
    region_names: str | None = None,
    title: str | None = None,
    label: str | None = None,
    coastlines: bool = True,
    **style: Any,
) -> Figure:
    """Fill each region with the colour of its value.

    data: one value for each name along `region`.
    regions, region_names: the shapes, as `generate` was given them.
    The other keywords are those of `field`.
    """
    if not isinstance(data, xr.DataArray) or "region" not in data.coords:
        raise EmulatorError("by_region takes a DataArray with the coordinate `region`.")
    name = str(data.name or "The data")
    values = _along(data, data["region"].dims, name)
    shapes = _shapes_named(
        [str(each) for each in data["region"].values.flat], regions, region_names
    )
    style = colour_scale(values, style, name)

    lon, lat = borders(shapes).T
    frame = frame_of_places(lat[np.isfinite(lat)], lon[np.isfinite(lat)])
    shown = shape_shown_by(frame.pixels(FINE_ROWS), shapes)
    figure, ax = canvas(ax)
    drawn = _paint(ax, frame, values, shown, style)
    if coastlines:
        draw_coasts(ax, frame)
    draw_shapes(ax, frame, shapes)
    frame.dress(ax)
    _caption(ax, drawn, data, title, label)
    return figure


def _shapes_named(wanted: list[str], regions: Any, region_names: str | None) -> list[Any]:
    if not is_shapes(regions):
        raise EmulatorError("by_region fills shapes, such as those of a GeoJSON file, not a mask.")
    shapes = named_shapes(regions, region_names)
    if unknown := [name for name in wanted if name not in shapes]:
        raise EmulatorError(
            f"The shapes are named {listing(shapes)}, and none is named {listing(unknown)}. "
            "Pick the column that holds these names with region_names=."
        )
    return [shapes[name] for name in wanted]


def _caption(
    ax: Axes, drawn: ScalarMappable, data: xr.DataArray, title: str | None, label: str | None
) -> None:
    if title is None:
        title = f"{data.attrs.get('long_name', data.name or '')}\n{base.selection(data)}"
    if label is None:
        label = str(data.attrs.get("units", ""))
    set_title(ax, title)
    colour_bar(ax, drawn, data.values.astype("f8"), label)


def _along(data: xr.DataArray, dims: tuple[Hashable, ...], name: str) -> Array:
    """Return the one value at each place along `dims`, as (places,) float64."""
    if extra := [dim for dim in data.dims if dim not in dims and data.sizes[dim] != 1]:
        raise EmulatorError(
            f"{name} holds several fields, along {listing(extra)}. Select one with .isel, "
            "or average with .mean."
        )
    return data.transpose(..., *dims).values.astype("f8").ravel()


def _dotted(stipple: xr.DataArray | None, data: xr.DataArray, grid: Grid) -> Array:
    if stipple is None:
        return np.full(grid.size, False)
    advice = "stipple must be a DataArray of True and False on the grid of the map."
    if not isinstance(stipple, xr.DataArray) or not set(grid.dims) <= set(stipple.dims):
        raise EmulatorError(advice)
    try:
        xr.align(data, stipple, join="exact", exclude=set(data.dims) - set(grid.dims))
    except ValueError as error:
        raise EmulatorError(advice) from error
    marks = np.nan_to_num(_along(stipple, grid.dims, "stipple"))
    if not np.isin(marks, (0, 1)).all():
        raise EmulatorError(f"{advice} Compare it first, as in p_value < 0.05.")
    return np.asarray(marks[grid.index] == 1)


def _draw_cells(
    ax: Axes, grid: Grid, values: Array, dotted: Array, style: dict[str, Any]
) -> tuple[Frame, ScalarMappable]:
    frame, pixels, shown = _lay_out(pickle.dumps(grid))
    drawn = _paint(ax, frame, values, shown, style)
    if dotted.any():
        _draw_dots(ax, pixels, (dotted & np.isfinite(values))[shown] & (shown != NOTHING))
    return frame, drawn


@lru_cache(maxsize=1)  # maps of one grid come in series. Its pickle serves as a key.
def _lay_out(pickled_grid: bytes) -> tuple[Frame, Pixels, Array]:
    """Return a grid's frame, the frame's pixels, and the cell that each of those shows."""
    grid = pickle.loads(pickled_grid)
    cells = DrawnCells(grid)
    frame = cells.frame()
    pixels = frame.pixels(ROWS if grid.size < MANY_CELLS else FINE_ROWS)
    return frame, pixels, cells.shown_by(pixels)


def _paint(
    ax: Axes, frame: Frame, values: Array, shown: Array, style: dict[str, Any]
) -> ScalarMappable:
    """Colour each pixel by the value whose number it has in `shown`."""
    image = np.where(shown != NOTHING, values[shown], np.nan)
    style = {"interpolation": "nearest"} | style
    return ax.imshow(image, origin="lower", extent=frame.extent, **style)


def _draw_dots(ax: Axes, pixels: Pixels, wanted: Array) -> None:
    """Space the dots evenly on the page. One for each cell would blacken a fine grid."""
    pixels_across = max(wanted.shape[1], wanted.shape[0] / 0.6)  # a tall map is drawn smaller
    step = max(1, round(POINTS_BETWEEN_DOTS * pixels_across / room(ax)))
    lattice = np.full(wanted.shape, False)
    lattice[step // 2 :: step, step // 2 :: step] = True
    dots = wanted & lattice
    ax.scatter(pixels.x[dots], pixels.y[dots], s=0.9, color="black", linewidths=0, gid="stipple")


def _draw_markers(
    ax: Axes, grid: Grid, values: Array, dotted: Array, style: dict[str, Any]
) -> tuple[Frame, ScalarMappable]:
    frame = frame_of_places(grid.lat, grid.lon)
    x, y = frame.project(grid.lat, grid.lon)
    size = np.clip(6000 / len(values), 6, 60)
    style = {"s": size, "edgecolors": "black", "linewidths": 0.4, "zorder": 3} | style
    style.pop("interpolation", None)  # it applies to cells only
    drawn = ax.scatter(x, y, c=values, **style)
    if dotted.any():
        ax.scatter(x[dotted], y[dotted], s=size / 12, color="black", zorder=4, gid="stipple")
    return frame, drawn
