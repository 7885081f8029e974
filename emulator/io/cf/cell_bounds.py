"""Check the bounds of latitude and longitude against the centres that they belong to.

Bounds give the cells' areas, and so the global mean. Regridding and subsetting often spoil a few
of them, so each is judged by itself. All angles are in degrees.
"""

from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE, unit_vectors, within_180

# Bounds may reach half a cell past a pole, when they were made by adding to a centre on it.
FARTHEST_LATITUDE = 100


class Checked(NamedTuple):
    bounds: Array | None  # (centres, 2) with the unsound mended; None if most were unsound
    fault: str = ""  # completes "the bounds ..."; empty if all were sound
    unsound: int = 0


def check_axis(centres: Array, bounds: Array, is_longitude: bool) -> Checked:
    """Check the (centres, 2) bounds of one axis of a regular grid, and mend the unsound."""
    if bounds.shape != (len(centres), 2):
        return Checked(None, "do not give two edges for each cell", len(centres))
    line = np.unwrap(centres.astype("f8"), period=360) if is_longitude else centres.astype("f8")
    order = np.argsort(line, kind="stable")
    offsets = _offsets(centres, bounds, is_longitude)[order]
    line = line[order]
    lower = line + offsets.min(axis=1)
    upper = line + offsets.max(axis=1)

    faults = _own_faults(line, lower, upper, is_longitude)
    sound = ~np.any(list(faults.values()), axis=0)
    faults |= _seam_faults(line, lower, upper, sound)
    sound = ~np.any(list(faults.values()), axis=0)
    if sound.all():
        return Checked(bounds)
    fault = max(faults, key=lambda fault: faults[fault].sum())
    unsound = int(np.count_nonzero(~sound))
    if 2 * unsound > len(sound):
        return Checked(None, fault, unsound)

    edges = _mended(line, lower, upper, sound)
    edges = edges + (centres[order] - line)[:, None] if is_longitude else np.clip(edges, -90, 90)
    descending = np.median((bounds[:, 1] - bounds[:, 0])[order[sound]]) < 0
    mended = bounds.astype("f8")
    mended[order[~sound]] = edges[~sound, ::-1] if descending else edges[~sound]
    return Checked(mended, fault, unsound)


def sound_corners(lat: Array, lon: Array, lat_bounds: Array, lon_bounds: Array) -> Array:
    """Mark the cells of a curvilinear grid or a list whose (..., corners) surround their centre.

    Two "corners" are the edges of a box.
    """
    if lat_bounds.shape[-1] == 2:
        north = _offsets(lat, lat_bounds, is_longitude=False)
        east = _offsets(lon, lon_bounds, is_longitude=True)
        on_earth = np.all(np.abs(lat_bounds) <= FARTHEST_LATITUDE, axis=-1)
        return np.asarray(_hold_zero(north) & _hold_zero(east) & on_earth)
    corners = unit_vectors(lat_bounds, lon_bounds)
    centres = unit_vectors(lat, lon)
    middle = corners.mean(axis=-2)
    radius = np.linalg.norm(corners - middle[..., None, :], axis=-1).max(axis=-1)
    holds_centre = np.linalg.norm(centres - middle, axis=-1) <= radius
    reach = np.sort(np.linalg.norm(corners - centres[..., None, :], axis=-1), axis=-1)
    has_stray_corner = reach[..., -1] > 4 * reach[..., -2]
    return np.asarray((radius > 1e-9) & holds_centre & ~has_stray_corner)


def _offsets(centres: Array, bounds: Array, is_longitude: bool) -> Array:
    """Return how far each edge is from its centre, for longitudes the short way round."""
    offsets: Array = bounds.astype("f8") - centres.astype("f8")[..., None]
    if not is_longitude:
        return offsets
    whole_circle = np.abs(np.ptp(offsets, axis=-1, keepdims=True) - 360) < SAME_PLACE
    offsets = np.where(np.abs(offsets) < 721, offsets, np.nan)
    return np.where(whole_circle, offsets, within_180(offsets))


def _hold_zero(offsets: Array) -> Array:
    lower = offsets.min(axis=-1)
    upper = offsets.max(axis=-1)
    return np.asarray((lower <= SAME_PLACE) & (upper >= -SAME_PLACE) & (upper > lower))


def _own_faults(line: Array, lower: Array, upper: Array, is_longitude: bool) -> dict[str, Array]:
    """Mark the cells, in ascending order, whose bounds are wrong whatever their neighbours' are."""
    limit = np.inf if is_longitude else FARTHEST_LATITUDE
    possible = np.maximum(np.abs(lower), np.abs(upper)) < limit
    previous = np.r_[-np.inf, line[:-1]]
    following = np.r_[line[1:], np.inf]
    holds_previous = (lower < previous - SAME_PLACE) & (previous < line - SAME_PLACE)
    holds_following = (upper > following + SAME_PLACE) & (following > line + SAME_PLACE)
    # The outer edges have no neighbour to run into.
    room = np.minimum(line - previous, following - line)
    too_wide = np.zeros(len(line), bool)
    too_wide[[0, -1]] = ((upper - lower > 4 * room) & (room > SAME_PLACE))[[0, -1]]
    return {
        "are missing or impossible": ~possible,
        "have no width": upper == lower,
        "do not hold their centres": (lower > line + SAME_PLACE) | (upper < line - SAME_PLACE),
        "are wider than their cells": holds_previous | holds_following | too_wide,
    }


def _seam_faults(line: Array, lower: Array, upper: Array, sound: Array) -> dict[str, Array]:
    """Mark both cells at a seam where their edges should meet, and do not.

    Rows that were cut out of a grid leave gaps too, but then the centres are as far apart.
    """
    steps = np.diff(line)
    judged = sound[:-1] & sound[1:] & (steps > SAME_PLACE)
    if not judged.any():
        return {}
    gap = lower[1:] - upper[:-1]
    slack = 0.02 * steps + SAME_PLACE
    meet = judged & (np.abs(gap) <= slack)
    overlaps = judged & (gap < -slack)
    if meet.any():
        is_too_short = steps < 1.5 * np.median(steps[meet])
    else:  # The grid may be thinned, with the bounds of its finer cells. Then one fits in each gap.
        is_too_short = gap < 0.6 * np.minimum((upper - lower)[:-1], (upper - lower)[1:])
    gaps = judged & (gap > slack) & is_too_short
    return {"overlap": _both_sides(overlaps), "leave gaps": _both_sides(gaps)}


def _both_sides(seams: Array) -> Array:
    return np.asarray(np.r_[seams, False] | np.r_[False, seams])


def _mended(line: Array, lower: Array, upper: Array, sound: Array) -> Array:
    """Return (centres, 2) edges: a sound neighbour's, or else half-way to the next centre."""
    halfway = (line[:-1] + line[1:]) / 2
    inner = np.where(sound[:-1], upper[:-1], np.where(sound[1:], lower[1:], halfway))
    edges = np.r_[2 * line[0] - halfway[0], inner, 2 * line[-1] - halfway[-1]]
    return np.column_stack([edges[:-1], edges[1:]])
