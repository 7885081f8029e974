"""Regions on a map. They are read just as `regions=` reads them, from shapes or from a mask."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from emulator.core.arrays import Array
from emulator.core.grid import Grid, within_180
from emulator.core.messages import require
from emulator.places.masks import open_mask, read_marks, shares_of_marks
from emulator.places.regions import is_shapes
from emulator.plot.cells import NOTHING, DrawnCells
from emulator.plot.frames import HALO, PEN_UP, Frame, Pixels, draw_lines

OUTLINE: dict[str, Any] = {"linewidth": 0.9, "path_effects": HALO, "gid": "outlines"}
LONGEST_EDGE = 1.0  # degrees: a straight edge must bend with the projection
MASK_ROWS = 360  # of pixels


def named_shapes(source: Any, names: str | None = None) -> dict[str, Any]:
    """Return shapely polygons in degrees. `names` is the column that names them."""
    require("shapely", "regions")
    from emulator.places.shapes import read_shapes

    shapes = read_shapes(source, names)
    return dict(zip(shapes.names, shapes.outlines, strict=True))


def draw_outlines(ax: Axes, frame: Frame, regions: Any, grid: Grid) -> None:
    if is_shapes(regions):
        draw_shapes(ax, frame, list(named_shapes(regions).values()))
    else:
        _draw_mask(ax, frame, regions, grid)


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

    lon = within_180(pixels.lon)
    shown = np.full(lon.shape, NOTHING)
    for number in np.argsort(-shapely.area(shapes), kind="stable"):
        west, south, east, north = shapely.bounds(shapes[number])
        near = (west <= lon) & (lon <= east) & (south <= pixels.lat) & (pixels.lat <= north)
        inside = shapely.intersects_xy(shapes[number], lon[near], pixels.lat[near])
        shown[near] = np.where(inside, number, shown[near])
    return np.where(pixels.on_map, shown, NOTHING)


def _draw_mask(ax: Axes, frame: Frame, given: Any, grid: Grid) -> None:
    """Outline the cells of `grid` that lie in each region of a mask.

    Of a fractional mask, those cells count that have at least half of the region's largest share.
    """
    with open_mask(grid, given) as mask:
        regions = shares_of_marks(grid, mask, read_marks(mask))
    pixels = frame.pixels(MASK_ROWS)
    cell = DrawnCells(grid).shown_by(pixels)
    for region in np.unique(regions.region):
        own = regions.region == region
        shares = regions.share[own]
        inside = np.isin(cell, regions.cell[own][shares >= shares.max() / 2])
        if inside.any() and not inside.all():
            heights = np.ma.MaskedArray(inside, ~pixels.on_map, dtype="f4")
            ax.contour(pixels.x, pixels.y, heights, [0.5], colors="black").set(**OUTLINE)
