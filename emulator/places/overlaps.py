"""Measure how much of each cell lies inside each outline."""

from collections.abc import Callable
from functools import partial

import numpy as np
import shapely

from emulator.core.arrays import Array, divide
from emulator.core.geometry import POINT, Boxes, Rings, footprints, heights
from emulator.core.grid import Grid, Regions, lat_lon_of
from emulator.places import outlines
from emulator.places.outlines import Outline
from emulator.places.shapes import Shapes

# Of a cell or a region, whichever is smaller. Less is rounding, where the two share an edge.
SLIVER = 1e-7
SPARSEST = 200  # boxes of a lattice for each that is a cell
NEARLY_STRAIGHT = 3.0  # degrees of longitude over which a great circle hardly bends in the plane
BENDS = 16  # pieces of each edge of a wider cell
LIGHT_WORK = 20_000  # points of an outline times cells that it cuts


def shares_of_shapes(grid: Grid, shapes: Shapes) -> Regions:
    """Return the share that each shape has of each cell."""
    ground = footprints(grid)
    measure = _measurer(ground)
    cell_areas = ground.areas
    found = [(np.empty(0, "i8"), np.empty(0, "i8"), np.empty(0))]
    for region, (outline, area) in enumerate(zip(shapes.outlines, shapes.areas, strict=True)):
        for turn in (-360, 0, 360):  # a cell on the date line reaches beyond the plane's edge
            cell, share = measure(outlines.shifted(outline, turn))
            kept = share * cell_areas[cell] > SLIVER * np.minimum(cell_areas[cell], area)
            share[share > 1 - SLIVER] = 1
            found.append((np.full(kept.sum(), region), cell[kept], share[kept]))
    return Regions.from_overlaps(shapes.names, *map(np.concatenate, zip(*found, strict=True)))


def parts_within(domain: Grid, shapes: Shapes) -> Array:
    """Return the part (regions,) of each shape's area that lies in the cells of `domain`."""
    regions = shares_of_shapes(domain, shapes)
    areas = regions.share * footprints(domain).areas[regions.cell]
    return divide(np.bincount(regions.region, areas, len(shapes.names)), shapes.areas)


def _measurer(ground: Boxes | Rings) -> Callable[[Outline], tuple[Array, Array]]:
    """Return a function that gives the cells near an outline, and their shares in it."""
    if isinstance(ground, Rings):
        return partial(shares_of_polygons, cells=shapely.STRtree(_ring_polygons(ground)))
    are_thin = min(np.diff(ground.rows).min(), np.diff(ground.columns).min()) < 2 * POINT
    are_scattered = len(ground.rows) * len(ground.columns) > SPARSEST * len(ground.row)
    if are_thin or are_scattered:
        return partial(shares_of_polygons, cells=shapely.STRtree(box_polygons(ground)))
    return partial(shares_of_boxes, boxes=ground)


def shares_of_polygons(outline: Outline, cells: shapely.STRtree) -> tuple[Array, Array]:
    """Return the cells that meet an outline, and the share of each that lies inside it."""
    near = np.unique(cells.query(outlines.polygons_in(outline))[1])
    shapely.prepare(outline)
    near = near[shapely.intersects(outline, cells.geometries[near])]
    is_cut = ~shapely.contains(outline, cells.geometries[near])
    cut = cells.geometries[near[is_cut]]
    shares = np.ones(len(near))
    shares[is_cut] = _areas_within(outline, cut) / outlines.areas(cut)
    return near, shares


def _areas_within(outline: Outline, cells: Array) -> Array:
    """Intersect an outline with cells. A detailed one is first cut down to each half of them."""
    if len(cells) <= 4 or shapely.get_num_coordinates(outline) * len(cells) <= LIGHT_WORK:
        return outlines.areas(shapely.intersection(cells, outline))
    corners = shapely.bounds(cells)[:, :2]
    along_longer_side = corners[:, np.ptp(corners, axis=0).argmax()]
    areas = np.empty(len(cells))
    for half in np.array_split(np.argsort(along_longer_side), 2):
        window = shapely.box(*shapely.total_bounds(cells[half]))
        visible = shapely.multipolygons(outlines.polygons_in(outline.intersection(window)))
        areas[half] = _areas_within(visible, cells[half])
    return areas


def box_polygons(boxes: Boxes) -> Array:
    south, north = boxes.rows[boxes.row].T
    west, east = boxes.columns[boxes.column].T
    return np.asarray(shapely.box(west, south, east, north))


def _ring_polygons(rings: Rings) -> Array:
    lat, lon = lat_lon_of(rings.corners)
    lon = np.unwrap(lon, period=360)
    polygons = shapely.polygons(np.stack([lon, lat], axis=-1))
    wide = np.flatnonzero((np.ptp(lon, axis=1) > NEARLY_STRAIGHT) | ~shapely.is_valid(polygons))
    lat, lon = lat_lon_of(_along_edges(rings.corners[wide]))
    for cell, ring_lon, ring_lat in zip(wide, lon, lat, strict=True):
        polygons[cell] = outlines.enclosed(ring_lon, ring_lat, np.abs(np.diff(ring_lon)) > 180)
    return np.asarray(polygons)


def _along_edges(corners: Array) -> Array:
    """Return points (cells, points, 3) on the chords from corner to corner, and the first again."""
    along = np.arange(BENDS)[:, None] / BENDS
    chords = np.roll(corners, -1, axis=1) - corners
    points = corners[:, :, None] + along * chords[:, :, None]
    ring = points.reshape(len(corners), corners.shape[1] * BENDS, 3)
    return np.concatenate([ring, ring[:, :1]], axis=1)


# The area of an outline in each box of a regular grid: exact, and with no intersections.
#
# Cut the outline's edges wherever they cross a line of the grid, so that each piece lies in one
# box. The ground south of a piece counts as inside if the piece runs west, and as outside if it
# runs east. Added up, that leaves just what the outline encloses. The cost grows with the outline's
# points plus the boxes, where intersecting each box would multiply the two.


def shares_of_boxes(outline: Outline, boxes: Boxes) -> tuple[Array, Array]:
    """Return the cells near an outline, and the share of each that lies inside it."""
    west, south, east, north = outline.bounds
    rows_near = (boxes.rows[:, 1] > south) & (boxes.rows[:, 0] < north)
    columns_near = (boxes.columns[:, 1] > west) & (boxes.columns[:, 0] < east)
    if not (rows_near.any() and columns_near.any()):
        return np.empty(0, "i8"), np.empty(0)
    parallels = np.unique(boxes.rows[rows_near])
    meridians = np.unique(boxes.columns[columns_near])
    between_lines = _areas_between(outline, parallels, meridians)
    # The area south-west of each crossing of two lines. Any box follows from its four corners.
    totals = np.pad(between_lines.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0)])

    cells = np.flatnonzero(rows_near[boxes.row] & columns_near[boxes.column])
    row = boxes.row[cells]
    column = boxes.column[cells]
    bottom, top = np.searchsorted(parallels, boxes.rows)[row].T
    left, right = np.searchsorted(meridians, boxes.columns)[column].T
    inside = totals[top, right] - totals[top, left] - totals[bottom, right] + totals[bottom, left]
    widths = np.diff(np.radians(boxes.columns))[column, 0]
    return cells, inside / (heights(boxes.rows)[row] * widths)


def _areas_between(outline: Outline, parallels: Array, meridians: Array) -> Array:
    """Return the outline's area (parallels - 1, meridians - 1) between neighbouring lines."""
    start, end = _pieces(outline, parallels, meridians)
    middle_lon, middle_lat = ((start + end) / 2).T
    row = np.searchsorted(parallels, middle_lat) - 1  # the last row is all that lies further north
    column = np.searchsorted(meridians, middle_lon) - 1
    counts = (row >= 0) & (column >= 0) & (column < len(meridians) - 1)
    westward = np.radians(start[:, 0] - end[:, 0])
    sines = np.sin(np.radians(parallels))
    above_floor = outlines.mean_sine(np.radians(start[:, 1]), np.radians(end[:, 1])) - sines[row]

    def by_box(values: Array) -> Array:
        sums = np.zeros((len(parallels), len(meridians) - 1))
        np.add.at(sums, (row[counts], column[counts]), values[counts])
        return sums

    in_own_box = by_box(westward * above_floor)[:-1]
    width_further_north = by_box(westward)[:0:-1].cumsum(axis=0)[::-1]
    return np.asarray(in_own_box + width_further_north * np.diff(sines)[:, None])


def _pieces(outline: Outline, parallels: Array, meridians: Array) -> tuple[Array, Array]:
    """Cut the outline at the lines. Return each piece's start and end, as (pieces, 2) degrees."""
    start, end, _ = outlines.edges(np.array([outline]))
    every = np.arange(len(start))
    cuts = [
        (every, np.zeros(len(start))),
        (every, np.ones(len(start))),
        _crossings(start[:, 0], end[:, 0], meridians),
        _crossings(start[:, 1], end[:, 1], parallels),
    ]
    edge, along = map(np.concatenate, zip(*cuts, strict=True))
    order = np.lexsort((along, edge))
    edge = edge[order]
    points = start[edge] + along[order, None] * (end - start)[edge]
    same_edge = edge[1:] == edge[:-1]
    return points[:-1][same_edge], points[1:][same_edge]


def _crossings(start: Array, end: Array, lines: Array) -> tuple[Array, Array]:
    """For each time that an edge crosses a line, return the edge and how far along it that is."""
    first = np.searchsorted(lines, np.minimum(start, end), "right")
    counts = np.maximum(np.searchsorted(lines, np.maximum(start, end), "left") - first, 0)
    edge = np.repeat(np.arange(len(start)), counts)
    nth = np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    return edge, (lines[first[edge] + nth] - start[edge]) / (end - start)[edge]
