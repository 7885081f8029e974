"""Outlines on the sphere, drawn in the plane of longitude and latitude, where shapely works.

The plane has two edges that the sphere lacks. An outline that crosses the date line is cut there,
and one that goes round a pole is closed along the plane's top or bottom.
"""

from typing import Any

import numpy as np
import shapely

from emulator.core.arrays import Array

Outline = Any  # a shapely Polygon or MultiPolygon, in degrees
AT_POLE = 89.9  # degrees of latitude, beyond which an edge may run any way round
FULL_WIDTH = 359.5  # degrees of longitude
WIDEST_BAND = 270  # degrees: a longer edge is likelier a short one across the date line
LONGEST_STEP = 45  # degrees, between the points of a detailed outline
MOST_CROSSINGS = 1000  # of a ring with itself. A border has a few, and mending many takes minutes.


def jumps(lon: Array, lat: Array, *, clockwise: bool, may_jump: bool) -> Array | None:
    """Mark the edges of a closed ring that are meant the short way round, across the map's edge.

    An edge from 170 to -170 may be one, or may belong to a wide band. Where both readings give a
    sound outline, its length and the ring's direction must agree. Return None if they do not.

    clockwise: whether the source's custom is to have the inside on the right.
    may_jump: False where edges are as drawn by definition, so that a jump would be a mistake.
    """
    lengths = np.abs(np.diff(lon))
    along_pole = np.minimum(np.abs(lat[1:]), np.abs(lat[:-1])) >= AT_POLE
    is_long: Array = (lengths > 180) & ~along_pole
    drawn = shapely.polygons(np.stack([lon, lat], -1))
    if not is_long.any() or not shapely.is_valid(drawn):
        return is_long
    at_side = (lon == lon.min()) | (lon == lon.max())
    has_side = np.any(at_side[1:] & (lengths == 0) & (np.diff(lat) != 0))
    long = lengths[is_long]
    longest_other = lengths[lengths <= 180].max(initial=0)
    is_one_more_step = 360 - long.min() <= 3 * longest_other <= 3 * LONGEST_STEP
    if not has_side and (long.min() >= FULL_WIDTH or is_one_more_step):
        return is_long

    runs_as_drawn = shapely.is_ccw(drawn.exterior) != clockwise
    ends_at_date_line = (np.abs(lon[1:]) == 180) | (np.abs(lon[:-1]) == 180)
    is_band = (lengths <= WIDEST_BAND) | ends_at_date_line
    if long.min() >= FULL_WIDTH or (runs_as_drawn and is_band[is_long].all()):
        return np.zeros_like(is_long)
    return is_long if may_jump and not runs_as_drawn and long.min() > WIDEST_BAND else None


def enclosed(lon: Array, lat: Array, jumping: Array) -> Outline:
    """Return what a closed ring encloses, within ±180°. `jumping` marks edges as `jumps` does."""
    turns = np.cumsum(np.where(jumping, -np.round(np.diff(lon) / 360), 0))
    lon = lon + 360 * np.r_[0, turns]
    if turns[-1]:  # The ring ends a turn from where it began, so it holds a pole: the nearer one.
        pole = np.copysign(90, np.trapezoid(np.sin(np.radians(lat)), lon) * turns[-1])
        # Cut where the ring is nearest to the pole, so that the cut crosses none of its edges.
        start = int(np.argmax(lat[:-1] * pole))
        lon = np.r_[lon[start:-1], lon[: start + 1] + 360 * turns[-1]]
        lat = np.r_[lat[start:-1], lat[: start + 1], pole, pole]
        lon = np.r_[lon, lon[-1], lon[0]]
    return _folded(mended(shapely.polygons(np.stack([lon, lat], -1))))


def is_tangled(lon: Array, lat: Array) -> bool:
    """Tell quickly whether a ring crosses itself too often to be a border."""
    points = np.stack([lon, lat], -1)
    if shapely.is_simple(shapely.linestrings(points)):
        return False
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], 1))
    tree = shapely.STRtree(edges)
    found = 0
    for first in range(0, len(edges), 16):
        found += tree.query(edges[first : first + 16], "crosses").shape[1]
        if found > 2 * MOST_CROSSINGS:  # each is found from both of its edges
            return True
    return False


def mended(outline: Outline) -> Outline:
    """Undo crossings and spikes, which real borders often have."""
    if shapely.is_valid(outline):
        return outline
    return shapely.make_valid(outline, method="structure", keep_collapsed=False)


def _folded(outline: Outline) -> Outline:
    """Move what lies beyond ±180° back by whole turns."""
    west, _, east, _ = outline.bounds
    if outline.is_empty or (west >= -180 and east <= 180):
        return outline
    pieces = []
    for turn in range(int(np.floor((west + 180) / 360)), int(np.ceil((east + 180) / 360))):
        moved = mended(shifted(outline, -360 * turn))
        pieces += list(polygons_in(moved.intersection(shapely.box(-180, -90, 180, 90))))
    return shapely.union_all(pieces)


def shifted(outline: Outline, degrees: float) -> Outline:
    return shapely.transform(outline, lambda points: points + np.array([degrees, 0]))


def polygons_in(geometry: Any) -> Array:
    """Return the polygons of any geometry, without its points and lines."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    is_polygon = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    return np.asarray(parts[is_polygon & ~shapely.is_empty(parts)])


def edges(geometries: Array) -> tuple[Array, Array, Array]:
    """Return each edge's start and end (edges, 2), with the inside on its left, and its owner."""
    parts, owner = shapely.get_parts(shapely.orient_polygons(geometries), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    first = np.flatnonzero(ring[1:] == ring[:-1])
    return points[first], points[first + 1], owner[part[ring[first]]]


def areas(geometries: Array) -> Array:
    """Return areas on the unit sphere, for edges that are straight in longitude and latitude."""
    start, end, owner = edges(geometries)
    # Green's theorem: area is -∮ sin(lat) d lon. Holes run the other way, and so subtract.
    westward = np.radians(start[:, 0] - end[:, 0])
    strips = westward * mean_sine(np.radians(start[:, 1]), np.radians(end[:, 1]))
    return np.bincount(owner, strips, len(geometries))


def mean_sine(start: Array, end: Array) -> Array:
    """Average the sine of an angle that changes evenly from `start` to `end`, in radians."""
    return np.asarray(np.sin((start + end) / 2) * np.sinc((end - start) / (2 * np.pi)))
