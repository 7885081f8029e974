"""Measure how much of each cell lies inside each outline."""

from collections.abc import Callable
from functools import partial

import numpy as np
import shapely

from emulator.base.arrays import Array
from emulator.domain.grid import Grid, lat_lon_of
from emulator.domain.regions import Regions
from emulator.io.regions import plane
from emulator.io.regions.footprints import POINT, Boxes, Rings, footprints
from emulator.io.regions.lattice import shares_of_boxes
from emulator.io.regions.plane import Outline
from emulator.io.regions.shapes import Shapes

SLIVER = 1e-7  # of a cell: a smaller share is rounding, where an outline follows a cell's edge
SPARSEST = 200  # boxes of a lattice for each that is a cell
NEARLY_STRAIGHT = 3.0  # degrees of longitude over which a great circle hardly bends in the plane
BENDS = 16  # pieces of each edge of a wider cell
LIGHT_WORK = 20_000  # points of an outline times cells that it cuts


def shares_of_shapes(grid: Grid, shapes: Shapes) -> Regions:
    measure = _measurer(footprints(grid))
    found = [(np.empty(0, "i8"), np.empty(0, "i8"), np.empty(0))]
    for region, outline in enumerate(shapes.outlines):
        for turn in (-360, 0, 360):  # a cell on the date line reaches beyond the plane's edge
            cell, share = measure(plane.shifted(outline, turn))
            kept = share > SLIVER
            share[share > 1 - SLIVER] = 1
            found.append((np.full(kept.sum(), region), cell[kept], share[kept]))
    return Regions.from_overlaps(shapes.names, *map(np.concatenate, zip(*found, strict=True)))


def _measurer(ground: Boxes | Rings) -> Callable[[Outline], tuple[Array, Array]]:
    """Return a function that gives the cells near an outline, and their shares in it."""
    if isinstance(ground, Rings):
        return partial(shares_of_polygons, cells=shapely.STRtree(_ring_polygons(ground)))
    are_points = min(np.diff(ground.rows).min(), np.diff(ground.columns).min()) < 2 * POINT
    are_scattered = len(ground.rows) * len(ground.columns) > SPARSEST * len(ground.row)
    if are_points or are_scattered:
        return partial(shares_of_polygons, cells=shapely.STRtree(box_polygons(ground)))
    return partial(shares_of_boxes, boxes=ground)


def shares_of_polygons(outline: Outline, cells: shapely.STRtree) -> tuple[Array, Array]:
    """Return the cells that meet an outline, and the share of each that lies inside it."""
    near = np.unique(cells.query(plane.polygons_in(outline))[1])
    shapely.prepare(outline)
    near = near[shapely.intersects(outline, cells.geometries[near])]
    is_cut = ~shapely.contains(outline, cells.geometries[near])
    cut = cells.geometries[near[is_cut]]
    shares = np.ones(len(near))
    shares[is_cut] = _areas_within(outline, cut) / plane.areas(cut)
    return near, shares


def _areas_within(outline: Outline, cells: Array) -> Array:
    """Intersect an outline with cells. A detailed one is first cut down to each half of them."""
    if len(cells) <= 4 or shapely.get_num_coordinates(outline) * len(cells) <= LIGHT_WORK:
        return plane.areas(shapely.intersection(cells, outline))
    corners = shapely.bounds(cells)[:, :2]
    along_longer_side = corners[:, np.ptp(corners, axis=0).argmax()]
    areas = np.empty(len(cells))
    for half in np.array_split(np.argsort(along_longer_side), 2):
        window = shapely.box(*shapely.total_bounds(cells[half]))
        visible = shapely.multipolygons(plane.polygons_in(outline.intersection(window)))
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
        polygons[cell] = plane.enclosed(ring_lon, ring_lat, np.abs(np.diff(ring_lon)) > 180)
    return np.asarray(polygons)


def _along_edges(corners: Array) -> Array:
    """Return points (cells, points, 3) on the chords from corner to corner, and the first again."""
    along = np.arange(BENDS)[:, None] / BENDS
    chords = np.roll(corners, -1, axis=1) - corners
    points = corners[:, :, None] + along * chords[:, :, None]
    ring = points.reshape(len(corners), corners.shape[1] * BENDS, 3)
    return np.concatenate([ring, ring[:, :1]], axis=1)
