"""Lists of places, from a table or from pairs of numbers, and the model's cell at each."""

import os
import re
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.geometry import (
    KM_PER_DEGREE,
    NEXT_CELL,
    cells_holding,
    domain,
    footprints,
    neighbours,
    radii,
    same_cells,
)
from emulator.core.grid import SAME_PLACE, Coordinate, Grid, arc, nearest_places, unit_vectors
from emulator.core.messages import EmulatorError, listing, log, option, switch
from emulator.core.spacing import distances_to_next
from emulator.io.cf.coordinates import LAT, LON, Axis
from emulator.io.degrees import read_degrees
from emulator.io.files import local_file
from emulator.io.rows import number, split_unit
from emulator.io.tables import Table, frame_table, read_table

NEARBY = 1.0  # degrees: so little outside a model's domain is still at its edge
MOST_PAIRS = 2_000_000
FLOAT32_ERROR = 2e-5  # degrees, at a longitude of 360
_IDS = ("id", r"\w+_id|(cell|grid|station)_?(id|code)", "cell|station|site|name")  # best first
# 7, 7.0 or 7.0e+00, in up to nine digits. An id such as 007 stays text.
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,8})(\.0)?|\d\.\d+[eE]\+0[0-8]", re.A)


class _Columns(NamedTuple):
    lat: int
    lon: int
    id: int | None = None


def locate(
    grid: Grid, cells: Any, *, nearest: bool = False, accepted: Accepted | None = None
) -> tuple[Array, Grid]:
    """Return the indices of the listed cells, in the list's order, and a grid of just those."""
    table = _cell_table(cells)
    for note in table.notes:
        log.warning(note)
    columns = _columns(table)
    lat, lon = read_degrees(table, columns.lat, columns.lon)
    found = _match(grid, lat, lon)
    lost = np.flatnonzero(found < 0)
    summary = f"{table.name}: {len(lost)} of {len(lat)} places match no cell with data"
    if lost.size and not nearest:
        places = (f"({lat[k]:g}, {lon[k]:g}) in {table.row_word} {table.lines[k]}" for k in lost)
        raise EmulatorError(
            f"{summary}. As (lat, lon), they are {listing(places)}. Correct them, or pass "
            f"{switch('nearest')} to take the cell that holds each, or else the nearest with data."
        )
    if lost.size:
        found[lost], arcs = _moved(table.name, grid, lat[lost], lon[lost], accepted or Accepted())
        log.warning(f"{summary}, and moved up to {arcs.max() * KM_PER_DEGREE:,.0f} km to one.")
    listed = grid.listed(found)
    ids = {} if columns.id is None else {"id": _ids(table.columns[columns.id])}
    return found, replace(listed, coords=listed.coords | ids)


def _ids(cells: list[str]) -> Coordinate:
    """Keep ids as text, unless all are plain whole numbers."""
    values = np.array(cells, str)
    if all(map(_WHOLE.fullmatch, cells)) and (values.astype("f8") % 1 == 0).all():
        values = values.astype("f8").astype("i4")
    return Coordinate(("cell",), values, {"long_name": "identifier in the list of cells"})


def _cell_table(cells: Any) -> Table:
    if isinstance(cells, str | os.PathLike):
        return read_table(local_file(cells))
    if hasattr(cells, "columns") and len(cells):
        return frame_table(cells, "The DataFrame of cells")
    given = list(islice(cells, MOST_PAIRS + 1)) if np.iterable(cells) else []  # they may never end
    if len(given) > MOST_PAIRS:
        raise EmulatorError(f"{option('cells')} takes up to {MOST_PAIRS:,} pairs. Give a mask.")
    pairs = np.array(given, object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise EmulatorError(f"{option('cells')} takes a file, a DataFrame or (lat, lon) pairs.")
    return Table(
        "The list of cells",
        header=["lat", "lon"],
        columns=pairs.T.astype(str).tolist(),
        lines=list(range(1, len(pairs) + 1)),
        row_word="pair",
    )


def _columns(table: Table) -> _Columns:
    keys = [split_unit(title)[0] for title in table.header]
    if not any(keys):
        return _unnamed_columns(table)
    lat = _headed(keys, LAT, "y")
    lon = _headed(keys, LON, "x")
    if len(lat) != 1 or len(lon) != 1:
        raise EmulatorError(
            f"{table.name} needs one column named lat and one named lon, but its header is: "
            f"{listing(filter(None, table.header))}."
        )
    ids = (k for pattern in _IDS for k, key in enumerate(keys) if re.fullmatch(pattern, key))
    return _Columns(lat[0], lon[0], next(ids, None))


def _headed(keys: list[str], axis: Axis, letter: str) -> list[int]:
    """Return the columns named after an axis or, failing that, by a GIS's letter for it."""
    named = [k for k, key in enumerate(keys) if re.fullmatch(axis.names, key)]
    return named or [k for k, key in enumerate(keys) if key == letter]


def _unnamed_columns(table: Table) -> _Columns:
    """Without a header, only a value beyond 90 shows which column is longitude."""
    values = np.array([[number(cell) for cell in column] for column in table.columns], "f8")
    is_whole = (values % 1 == 0).all(axis=1)
    beyond_90 = (np.abs(values) > 90).any(axis=1)
    if len(values) == 5 and is_whole[[0, 3, 4]].all():
        if beyond_90[1] or _has_indices_of_xanthos(values):
            return _Columns(id=0, lon=1, lat=2)
        if beyond_90[2]:
            return _Columns(id=0, lat=1, lon=2)
    counts_rows = is_whole[0] and (np.diff(values[0]) == 1).all()
    has_ids = len(values) == 3 and (counts_rows or np.isnan(values[0]).all())
    if len(values) == 2 or has_ids:
        first = 1 if has_ids else 0
        second = first + 1
        ids = 0 if has_ids else None
        if beyond_90[first] and not beyond_90[second]:
            return _Columns(lat=second, lon=first, id=ids)
        if beyond_90[second] and not beyond_90[first]:
            return _Columns(lat=first, lon=second, id=ids)
    raise EmulatorError(
        f"{table.place(0)}: with no header, the values do not show which column is latitude and "
        "which longitude. Add a first line that names them, such as lat,lon or id,lon,lat."
    )


def _has_indices_of_xanthos(values: Array) -> bool:
    """Xanthos lists id, lon and lat, and then counts half degrees from 180°W and from 90°S."""
    _, lon, lat, column, row = values
    return np.array_equal([column, row], np.ceil([2 * (lon + 180), 2 * (lat + 90)]))


def _moved(
    source: str, grid: Grid, lat: Array, lon: Array, accepted: Accepted
) -> tuple[Array, Array]:
    """Return the cell that holds each place, or else the nearest, and the degrees to its centre.

    The nearest cell may stand in for an island or a coast, but not for another continent.
    """
    ground = footprints(grid)
    holding = cells_holding(grid, ground, lat, lon)
    cell = np.where(holding >= 0, holding, nearest_places(grid.lat, grid.lon, lat, lon)[0])
    chords = unit_vectors(lat, lon) - unit_vectors(grid.lat[cell], grid.lon[cell])
    distance = arc(np.linalg.norm(chords, axis=-1))
    reach = np.maximum(NEXT_CELL * radii(grid, ground)[cell], NEARBY)
    if whole := domain(grid):
        reach[cells_holding(whole, footprints(whole), lat, lon) >= 0] = np.inf
    elif len(steps := distances_to_next(grid)):  # a station may stand for the way to the next
        reach = np.maximum(reach, np.median(steps))
    far = np.flatnonzero(distance > reach)
    if far.size:
        places = (f"({lat[k]:g}, {lon[k]:g})" for k in far)
        accepted.refuse_unless(
            "outside-domain",
            f"{source}: as (lat, lon), {listing(places)} would be up to "
            f"{distance[far].max() * KM_PER_DEGREE:,.0f} km from the nearest cell, outside the "
            f"emulator's {grid.extent()}. Correct them, or leave them out.",
        )
    return cell, distance


def _match(grid: Grid, lat: Array, lon: Array) -> Array:
    """Return each place's cell, or -1."""
    cells = same_cells(grid, lat, lon)
    rest = np.flatnonzero(cells < 0)
    if rest.size:
        cells[rest] = _match_rounded(grid, lat[rest], lon[rest])
    return cells


def _match_rounded(grid: Grid, lat: Array, lon: Array) -> Array:
    """A place given to one or two decimals matches if just one point rounds to it."""
    places = np.stack([lat, lon], -1)
    has_decimals = [np.abs(places.round(decimals) - places) < FLOAT32_ERROR for decimals in (1, 2)]
    slack = np.select(has_decimals, [0.05, 0.005])  # half of the last decimal, and else none
    points, gaps = neighbours(*grid.points(), lat, lon, 4)
    fits = (gaps <= slack[:, None] + SAME_PLACE).all(axis=2)
    fitting = points[np.arange(len(places)), fits.argmax(axis=1)]
    return np.where(fits.sum(axis=1) == 1, grid.cell_at()[fitting], -1)
