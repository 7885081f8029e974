"""What the spacing of a grid's centres says about its cells, where no bounds say it.

A cell reaches halfway to its neighbours, unless rows were cut out between them. A list of points
may have been picked from a regular grid, may be a mesh, or may be stations. `geometry` turns these
findings into footprints and areas.
"""

from collections.abc import Iterable
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE, Grid, arc, unbroken, unit_vectors

SLACK = 1.01  # a factor on distances, so that rounding decides nothing
ROUNDED = 0.01  # coordinates that were printed to two decimals are off by less
LONE_WIDTH = 0.01  # of a row or column with no neighbour to measure against


# One axis of a grid

GAP = 1.9  # a step this many times the usual one has skipped a row, as cropping leaves behind
RUN = 3  # so many long steps in a row are a coarser part of the grid, and no gaps
STEEPEST = 4  # but no grid gets this many times coarser within such a run


def without_gaps(steps: Array) -> Array:
    """Return the steps between ascending centres, with each gap cut down to a step nearby."""
    finest = sliding_window_view(np.pad(steps, RUN, "edge"), 2 * RUN + 1).min(axis=1)
    run = min(RUN, len(steps))
    shortest_in_run = sliding_window_view(steps, run).min(axis=1)
    usual = sliding_window_view(np.pad(shortest_in_run, run - 1), run).max(axis=1)
    is_long = steps > GAP * np.quantile(steps, 0.5, method="lower")  # one short step makes no gaps
    stands_out = (steps > GAP * usual) | (steps > STEEPEST * finest)
    return np.where(is_long & stands_out, finest, steps)


def halfway(centres: Array, unknown: float) -> Array:
    """Return intervals (centres, 2) that meet halfway, except across a gap."""
    centres = centres.astype("f8")
    _, first, position = np.unique(centres.round(5), return_index=True, return_inverse=True)
    distinct = centres[first]
    if len(distinct) == 1:
        return np.asarray(centres[:, None] + [-unknown / 2, unknown / 2])
    reach = np.pad(without_gaps(np.diff(distinct)) / 2, 1, "edge")
    return np.stack([distinct - reach[:-1], distinct + reach[1:]], axis=-1)[position]


def halfway_round(lon: Array, unknown: float) -> Array:
    """Return intervals of longitude. On a global grid, the last meets the first."""
    eastward = unbroken(lon)
    columns = halfway(eastward, unknown)
    last_step = 360 - np.ptp(eastward)
    if np.ptp(columns) < 360 - SAME_PLACE and last_step < SLACK * np.diff(columns).max():
        columns[eastward == eastward.min(), 0] = eastward.min() - last_step / 2
        columns[eastward == eastward.max(), 1] = eastward.max() + last_step / 2
    return columns


def widths_around(centres: Array) -> Array:
    """Return the width of each centre's interval. A repeated centre shares it."""
    distinct, place, count = np.unique(centres.round(5), return_inverse=True, return_counts=True)
    if len(distinct) == 1:
        return np.asarray(LONE_WIDTH / count[place])
    steps = np.diff(distinct)
    widths = np.gradient(distinct - np.r_[0, np.cumsum(steps - without_gaps(steps))])
    if np.ptp(widths) < 0.01 * widths.mean():  # even, but for rounding
        widths = np.full_like(widths, widths.mean())
    return np.asarray((widths / count)[place])


# Curvilinear grids


def has_rows_and_columns(grid: Grid) -> bool:
    return len(grid.shape) == 2 and min(grid.shape) > 1


def kept_of_steps(vectors: Array, axis: int) -> Array:
    """Return the part of each step along an axis of (rows, columns, 3) that is no gap."""
    steps = np.median(np.linalg.norm(np.diff(vectors, axis=axis), axis=-1), axis=1 - axis)
    kept = np.ones(len(steps))
    moves = steps > 1e-9  # some ocean grids repeat a row
    if moves.any():
        kept[moves] = without_gaps(steps[moves]) / steps[moves]
    return kept


def corners_between_centres(grid: Grid) -> Array:
    """Put each corner in the middle of the four centres around it. A gap is an edge."""
    centres = unit_vectors(grid.at_points(grid.lat_name), grid.at_points(grid.lon_name))
    corners = np.empty((*grid.shape, 4, 3))
    for block in blocks_between_gaps(centres):
        beyond = np.pad(centres[block], [(1, 1), (1, 1), (0, 0)], "reflect", reflect_type="odd")
        if _goes_round(centres[block]):
            beyond[:, [0, -1]] = beyond[:, [-2, 1]]
        nodes = beyond[:-1, :-1] + beyond[:-1, 1:] + beyond[1:, 1:] + beyond[1:, :-1]
        nodes /= np.linalg.norm(nodes, axis=-1, keepdims=True)
        around = [nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]]
        corners[block] = np.stack(around, axis=2)
    return corners.reshape(-1, 4, 3)[grid.index]


def _goes_round(centres: Array) -> bool:
    """Tell whether, in (rows, columns, 3), the first column is the last one's next."""
    steps = np.linalg.norm(centres[:, [0, -1, 0]] - centres[:, [-1, -2, -2]], axis=-1)
    seam, last, both = np.median(steps, axis=0)  # the third is 0 where an ocean repeats columns
    return bool(0.5 * last < seam < 1.5 * last and both > 1.2 * last)


def blocks_between_gaps(vectors: Array) -> Iterable[tuple[slice, ...]]:
    """Split (rows, columns, 3) at its gaps, but leave no row or column without a neighbour."""
    stretches = []
    for axis, length in enumerate(vectors.shape[:2]):
        ends = [0]
        for end in np.flatnonzero(kept_of_steps(vectors, axis) < 1) + 1:
            if ends[-1] + 1 < end < length - 1:
                ends.append(int(end))
        stretches.append([slice(*pair) for pair in pairwise([*ends, length])])
    return product(*stretches)


# Lists of points

FEWEST_ON_LATTICE = 12  # fewer places at round coordinates are likelier stations than cells
FEWEST_ON_MESH = 100


class Lattice(NamedTuple):
    """The regular grid from which a list of places was picked."""

    height: float
    width: float
    # Whether most have a neighbour to the east. Otherwise the steps are good enough for weights,
    # but may be multiples of the true ones, and so give no footprints.
    is_dense: bool


def lattice_of(lat: Array, lon: Array) -> Lattice | None:
    lon = unbroken(lon)
    lon = lon - lon.min()
    height = _even_step(lat)
    width = _even_step(lon)
    if height is None or width is None:
        return None
    row = np.rint((lat - lat.min()) / height)
    column = np.rint(lon / width)
    place = row * (column.max() + 2) + column  # a spare column keeps the rows apart
    is_dense = len(lat) >= FEWEST_ON_LATTICE and np.isin(place + 1, place).mean() >= 0.5
    have_repeats = max(len(np.unique(row)), len(np.unique(column))) < len(lat)
    is_lattice = is_dense or (have_repeats and min(height, width) > ROUNDED / 2)
    return Lattice(height, width, bool(is_dense)) if is_lattice else None


def _even_step(values: Array) -> float | None:
    """Return the step of an even axis from which these values were picked, if there is one."""
    steps = np.diff(np.unique(values.round(4)))
    if not len(steps):
        return None
    multiples = steps / steps.min()
    if np.abs(multiples / multiples.round() - 1).max() > 0.02:
        return None
    return float(steps.sum() / multiples.round().sum())


def global_mesh(grid: Grid) -> Any:
    """Return the Voronoi cells of all points, if those cover the globe without holes."""
    from scipy.spatial import SphericalVoronoi

    if np.prod(grid.shape) < FEWEST_ON_MESH:
        return None
    try:
        mesh = SphericalVoronoi(unit_vectors(*grid.points()))
        areas = mesh.calculate_areas()  # this also puts each cell's corners in order
    except (ValueError, RuntimeError):  # repeated points, or all on one circle
        return None
    return mesh if areas.max() < 4 * np.median(areas) else None


def mesh_spacing(grid: Grid) -> float | None:
    """Return the degrees between the points of a mesh, or None if they are spaced like stations."""
    distances = distances_to_next(grid)
    if len(distances) < FEWEST_ON_MESH:
        return None
    near, far = np.quantile(distances, [0.1, 0.9])
    return float(far) if far <= 3 * near else None


def distances_to_next(grid: Grid) -> Array:
    """Return the degrees from each distinct place to the next. A lone place has none."""
    from scipy.spatial import KDTree

    places = np.unique(unit_vectors(grid.lat, grid.lon).round(9), axis=0)
    chords, _ = KDTree(places).query(places, [2])
    return arc(chords[np.isfinite(chords)])
