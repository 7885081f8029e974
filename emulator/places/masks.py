"""Masks: fields that mark places, from a netCDF file, an xarray object or a bare array.

`region=` takes one mask of 0 and 1 on the model's own grid, and keeps whole cells. `regions=` takes
a field of labels, or a field of fractions for each region. These may be on another regular grid,
and are then shared out by area.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from emulator.core.arrays import Array, divide
from emulator.core.geometry import (
    POINT,
    Boxes,
    cells_holding,
    footprints,
    neighbours,
    radii,
    same_places,
)
from emulator.core.grid import Grid, Regions, box_width, nearest_places, within_180
from emulator.core.messages import EmulatorError, listing, log, option, switch
from emulator.core.spacing import ROUNDED
from emulator.core.threads import check_memory
from emulator.io.cf.coordinates import BOUNDS_NAME, LAT, LON, find_axis
from emulator.io.cf.grids import grid_of
from emulator.io.cf.view import label_text
from emulator.io.codes import CODES
from emulator.io.files import local_file
from emulator.io.netcdf import open_netcdf

REGRID = "regrid it, as with `cdo remapnn,TRAINING_FILE`"
POINT_BYTES = 60  # of memory that each point of a mask takes while it is read


@dataclass(frozen=True, eq=False)
class Mask:
    source: str  # what messages call it
    dataset: xr.Dataset
    grid: Grid | None  # None if it has no places of its own, and so lies on the model's points
    dims: tuple[str, ...]  # those of space
    fields: dict[str, xr.DataArray]  # each (..., *dims)


@contextmanager
def open_mask(grid: Grid, given: Any) -> Iterator[Mask]:
    """Open a netCDF file, a Dataset, a DataArray, or an array that ends in the grid's shape."""
    if isinstance(given, str | os.PathLike):
        path = local_file(given)
        with open_netcdf(path) as dataset:
            yield _mask(path.name, grid, dataset)
    else:
        yield _mask("The mask", grid, given)


def _mask(source: str, grid: Grid, given: Any) -> Mask:
    if not isinstance(given, xr.Dataset | xr.DataArray) or _is_bare(grid, given):
        given = _labelled_like(grid, given)
    if isinstance(given, xr.DataArray):
        is_own_name = given.name is not None and given.name not in given.coords
        given = given.to_dataset(name=given.name if is_own_name else "mask")

    _check_size(source, max((one.size for one in given.variables.values()), default=0))
    has_places = find_axis(given.variables, LAT) and find_axis(given.variables, LON)
    fits = all(given.sizes.get(dim) == n for dim, n in zip(grid.dims, grid.shape, strict=True))
    own = None if fits and not has_places else grid_of(given, source)
    dataset = given.set_coords([own.lat_name, own.lon_name]) if own else _in_order_of(grid, given)
    dims = (own or grid).dims
    fields = {
        str(name): field.transpose(..., *dims)
        for name, field in dataset.data_vars.items()
        if set(dims) <= set(field.dims) and not BOUNDS_NAME.search(str(name))
    }
    if not fields:
        raise EmulatorError(f"{source} holds no field over {listing(dims)}.")
    fields = {"mask": fields["mask"]} if "mask" in fields else fields
    return Mask(source, dataset, own, dims, fields)


def _check_size(source: str, values: int) -> None:
    check_memory(POINT_BYTES * values, source, f"Cut it to the regions, or {REGRID}.")


def _is_bare(grid: Grid, given: xr.Dataset | xr.DataArray) -> bool:
    """Tell whether a DataArray says no more of its places than its values alone would."""
    is_array = isinstance(given, xr.DataArray)
    return is_array and not given.coords and not set(grid.dims) <= set(given.dims)


def _labelled_like(grid: Grid, given: Any) -> xr.DataArray:
    _check_size("The mask", getattr(given, "size", 0))
    try:
        values = np.ma.asarray(getattr(given, "values", given))
    except (TypeError, ValueError):
        values = np.ma.asarray(None)
    if grid.shape not in (values.shape, values.shape[1:]):
        found = f"has shape {values.shape}" if values.dtype.kind in "biuf" else "is no array"
        raise EmulatorError(
            f"The mask {found}. Give a netCDF file, an xarray object with latitude and longitude, "
            f"or an array of the shape {grid.shape}, along {listing(grid.dims)}. "
            f"{option('regions')} also takes a file of shapes, a GeoDataFrame, or "
            "{name: box or polygon}."
        )
    dims = grid.dims if values.shape == grid.shape else ("region", *grid.dims)
    return xr.DataArray(values if np.ma.is_masked(values) else values.data, dims=dims)


def _in_order_of(grid: Grid, dataset: xr.Dataset) -> xr.Dataset:
    """Turn round the axes that run the other way, as GIS tools write a projected grid's rows."""
    for dim in grid.dims:
        if dim not in grid.coords or dim not in dataset.coords:
            continue
        ours = grid.coords[dim].values
        theirs = dataset[dim].values
        are_numbers = ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf"
        if are_numbers and not np.allclose(ours, theirs) and np.allclose(ours, theirs[::-1]):
            dataset = dataset.isel({dim: slice(None, None, -1)})
    return dataset


def _matching_points(grid: Grid, own: Grid) -> Array:
    """Return the mask's point at each of the model's (points,), or -1."""
    found = same_places(own.lat, own.lon, *grid.points())
    return np.where(found >= 0, own.index[found], -1)


def _fits(grid: Grid, found: Array, marked: Array) -> bool:
    """Tell whether a mask has all of the model's cells, or else marks no point but the model's."""
    has_cell = found[grid.index] >= 0
    marks_no_other = np.isin(np.flatnonzero(marked), found).all()
    return bool(has_cell.all() or ((found >= 0).any() and marks_no_other))


# One region of whole cells

PLACES_ACROSS = 50  # a box, to measure it


def region_points(grid: Grid, region: Any) -> Array:
    """Mark the grid's points in a box (south, north, west, east) or a mask."""
    if is_box(region, grid):
        if len(region) != 4:
            raise EmulatorError(f"A region's box is (south, north, west, east), not {region}.")
        points = grid.inside(*region)
    else:
        points = mask_points(grid, region)
    if not points.ravel()[grid.index].any():
        raise EmulatorError(
            f"The region holds no cell with data. The emulator spans {grid.extent()}; "
            "a box is given as south, north, west, east. It takes cells by their centres, so widen "
            f"a small one, or give its place in {option('cells')} with {switch('nearest')}."
        )
    return points


def _places_in(box: Any) -> tuple[Array, Array]:
    """Return the latitudes and longitudes of places that each stand for an equal part of a box."""
    south, north, west, east = box
    parts = (np.arange(PLACES_ACROSS) + 0.5) / PLACES_ACROSS
    sines = np.interp(parts, [0, 1], np.sin(np.radians([south, north])))
    lat, lon = np.meshgrid(np.degrees(np.arcsin(sines)), west + parts * box_width(west, east))
    return lat.ravel(), lon.ravel()


def part_of_region_within(grid: Grid, domain: Grid, region: Any) -> float:
    """Return the part of the area of a box or mask that lies in the `domain` of `grid`."""
    if is_box(region, grid):
        lat, lon = _places_in(region)
        # A box takes cells by their centres, so it may reach nearly to those of the next ones.
        cell, distance = nearest_places(grid.lat, grid.lon, lat, lon)
        is_near = distance < 2 * radii(grid, footprints(grid))[cell]
        return float(np.mean(is_near | (cells_holding(domain, footprints(domain), lat, lon) >= 0)))
    with open_mask(grid, region) as mask:
        marked = _marked(mask.source, _only_field(mask)).reshape(-1, 1)
    return float(parts_within(domain, mask, Marks([""], sparse.csr_array(marked * 1.0)))[0])


def is_box(region: Any, grid: Grid) -> bool:
    if isinstance(region, np.ndarray):
        # On a list of four stations, an array of four numbers is a mask.
        could_be_box = region.shape == (4,) and grid.shape != (4,)
    else:
        could_be_box = isinstance(region, tuple | list)
    return could_be_box and all(isinstance(edge, Real) for edge in region)


def mask_points(grid: Grid, given: Any) -> Array:
    """Return which of the grid's points a mask marks. Points that it does not cover are outside."""
    with open_mask(grid, given) as mask:
        marked = _marked(mask.source, _only_field(mask)).ravel()
    if mask.grid:
        found = _matching_points(grid, mask.grid)
        if mask.grid.is_regular:
            fits = _has_same_steps(grid, mask.grid, found)
        else:
            fits = _fits(grid, found, marked)
        if not fits:
            raise EmulatorError(
                f"{mask.source} is on another grid than the model: {np.count_nonzero(found >= 0)} "
                f"of its {marked.size} points are the model's. First {REGRID}."
            )
        marked = marked[found] & (found >= 0)
    if not marked[grid.index].any():
        raise EmulatorError(
            f"{mask.source} marks no cell that has data. Mark the region with 1 or True."
        )
    return marked.reshape(grid.shape)


def _only_field(mask: Mask) -> xr.DataArray:
    field, *others = mask.fields.values()
    if others:
        raise EmulatorError(
            f"{mask.source} must hold one field, or one named mask, but holds "
            f"{listing(mask.fields)}."
        )
    if extra := [dim for dim in field.dims if dim not in mask.dims and field.sizes[dim] != 1]:
        raise EmulatorError(
            f"{mask.source} holds several masks, along {listing(extra)}. Select one."
        )
    return field


def _marked(name: str, field: xr.DataArray) -> Array:
    """Return where a mask is 1, and refuse one that holds more than 1, 0 and missing values."""
    if field.dtype.kind not in "biuf":
        raise EmulatorError(f"{name} holds no numbers. Mark the region with 1 or True.")
    values = field.values.astype("f8")
    others = np.setdiff1d(values[~np.isnan(values)], [0, 1])
    if others.size:
        are_codes = (others == others.round()).all()
        kind = "region codes" if are_codes else "fractions"
        test = f"== {others[-1]:g}" if are_codes else "> 0.5"
        examples = listing((f"{value:g}" for value in others), 4)
        raise EmulatorError(
            f"{name} holds {kind} ({examples}), but a mask is 1 inside, and 0 or missing outside. "
            f"Make one by a comparison, such as `mask {test}`."
        )
    return np.asarray(values == 1)


def _has_same_steps(grid: Grid, own: Grid, found: Array) -> bool:
    """Tell whether a regular mask is neither coarser than the model's grid, finer, nor shifted."""
    ground = footprints(own)
    assert isinstance(ground, Boxes)
    steps = [np.median(np.diff(strips)) for strips in (ground.rows, ground.columns)]
    _, gaps = neighbours(own.lat, own.lon, *grid.points(), 1)
    within_mask = (gaps[:, 0] < 0.75 * np.array(steps)).all(axis=1)
    used = np.isin(np.arange(np.prod(own.shape)), found).reshape(own.shape)
    is_finer = len(grid.shape) > 1 and _is_finer(used)
    return bool(used.any() and (found[within_mask] >= 0).all() and not is_finer)


def _is_finer(used: Array) -> bool:
    """Tell whether the grid uses no two neighbouring rows, or columns, of a regular mask."""
    strides = [np.diff(np.flatnonzero(used.any(axis))) for axis in (0, 1)]
    return any(stride.size and stride.min() > 1 for stride in strides)


# Named regions, on the mask's own points

ROUNDING = 1e-3  # by which a stored fraction may leave 0 to 1
MOST_LABELS = 100_000


class Marks(NamedTuple):
    names: list[str]
    shares: Any  # sparse (points, regions)


def read_marks(mask: Mask) -> Marks:
    """Return the share that each region has of each of the mask's points."""
    source = mask.source
    dims = mask.dims
    if len(mask.fields) > 1:
        return _of_fractions(source, mask.fields, dims)  # a variable for each region
    ((name, field),) = mask.fields.items()
    others = [dim for dim in field.dims if dim not in dims]
    if len(others) > 1 or others == ["time"]:
        field = field.squeeze([dim for dim in others if field.sizes[dim] == 1])
    if field.ndim == len(dims) + 1:
        names = _names_along(source, mask.dataset, field.dims[0])
        return _of_fractions(source, dict(zip(names, field, strict=True)), dims)
    if field.ndim == len(dims) and not _is_percent(field) and _holds_labels(source, field):
        return _of_labels(source, field)
    return _of_fractions(source, {name: field}, dims)


def _names_along(source: str, dataset: xr.Dataset, dim: Any) -> list[str]:
    """Take the dimension's own labels if they are words, or else other words along it."""
    along = [str(key) for key, variable in dataset.variables.items() if variable.dims == (dim,)]
    words = [key for key in along if dataset[key].dtype.kind in "USOT"]
    best = max(words, key=lambda key: (key == dim, "name" in key), default=dim)
    names = [_text(value) for value in dataset[best].values]
    if len(set(names)) < len(names):
        raise EmulatorError(f"{source} gives two regions along {dim} one name. Rename one.")
    return names


def _of_fractions(source: str, fields: dict[str, xr.DataArray], dims: tuple[Any, ...]) -> Marks:
    columns = []
    for name, field in fields.items():
        if field.size != np.prod([field.sizes[dim] for dim in dims]):
            raise EmulatorError(f"{source}: {name} holds several masks. Select one.")
        values = field.values.ravel() / 100 if _is_percent(field) else field.values.ravel()
        if values.dtype.kind not in "biuf" or np.any(
            (values < -ROUNDING) | (values > 1 + ROUNDING)
        ):
            raise EmulatorError(
                f"{source}: {name} is not a fraction from 0 to 1. Divide percentages by 100. A "
                "field of labels holds whole numbers, and is alone in its file or named mask."
            )
        shares = np.nan_to_num(values.astype("f8")).clip(0, 1)
        columns.append(sparse.csc_array(shares[:, None]))
    return Marks(list(fields), sparse.hstack(columns).tocsr())


def _is_percent(field: xr.DataArray) -> bool:
    return field.attrs.get("units") in ("%", "percent")


def _holds_labels(source: str, field: xr.DataArray) -> bool:
    """A field of only 0 and 1 is one region, unless its attributes name the two."""
    if field.dtype.kind not in "biuf" or "flag_meanings" in field.attrs:
        return True
    values = field.values[~np.isnan(field.values)].astype("f8")
    is_binary = np.isin(values, [0, 1]).all()
    if is_binary and values.size < field.size and (values == 0).any():
        raise EmulatorError(
            f"{source} holds both 0 and missing values, so 0 could be a region or lie outside. If "
            "it is a region, add 1 to the labels, or name them in flag_values and flag_meanings. "
            "Otherwise make the missing values 0, with `.fillna(0)` or `cdo setmisstoc,0`."
        )
    return bool((values == values.round()).all() and not is_binary)


def _of_labels(source: str, field: xr.DataArray) -> Marks:
    values = field.values.ravel()
    is_missing = field.isnull().values.ravel()
    present = np.flatnonzero(~is_missing)
    codes, position = np.unique(values[present], return_inverse=True)
    if len(codes) > MOST_LABELS:
        raise EmulatorError(f"{source} holds over {MOST_LABELS:,} labels. Is it a mask?")
    labels = [_text(code) for code in codes]
    meanings = _meanings(source, field)
    if meanings:
        outside = [label for label in labels if label not in meanings]
    else:
        outside = _outside(labels, codes, bool(is_missing.any()))
        meanings = {label: label for label in labels if label not in outside}
    if outside:
        log.warning(
            f"{source}: {listing(map(repr, outside))} was taken as outside all regions. To keep a "
            "label, name it in the attributes flag_values and flag_meanings."
        )
    names = list(dict.fromkeys(meanings.values()))
    if not names:
        raise EmulatorError(f"{source} marks no region.")
    number = {name: region for region, name in enumerate(names)}
    region_of_label = [number[meanings[label]] if label in meanings else -1 for label in labels]
    region = np.array(region_of_label, int)[position]
    inside = region >= 0
    entries = (np.ones(inside.sum()), (present[inside], region[inside]))
    return Marks(names, sparse.csr_array(entries, shape=(len(values), len(names))))


def _outside(labels: list[str], codes: Array, has_missing: bool) -> list[str]:
    """Tell the labels that mark no region. Zero does, unless fills or missing values do."""
    if codes.dtype.kind not in "iuf":
        return [label for label in labels if not label]
    is_fill = (codes < 0) | (codes > 1e19)
    # A byte's 255 is a fill far above other labels. With 0 alone, it is how rasters mark a region.
    if len(codes) > 1 and 0 < codes[-2] < codes[-1] / 2:
        is_fill[-1] |= codes[-1] == 255 or np.float32(codes[-1]) in CODES
    fills = list(compress(labels, is_fill))
    return fills if fills or has_missing else [label for label in labels if label == "0"]


def _meanings(source: str, field: xr.DataArray) -> dict[str, str]:
    """Return each code's name, from CF's flag attributes."""
    if "flag_meanings" not in field.attrs:
        return {}
    meanings = field.attrs["flag_meanings"]
    names = meanings.split() if isinstance(meanings, str) else list(map(str, meanings))
    codes = np.atleast_1d(field.attrs.get("flag_values", []))
    if len(codes) != len(names):
        raise EmulatorError(
            f"{source} has {len(codes)} flag_values, but {len(names)} flag_meanings. Give one "
            "name, without spaces, for each value."
        )
    return dict(zip(map(_text, codes), names, strict=True))


def _text(label: Any) -> str:
    if (
        isinstance(label, float | np.floating) and label.is_integer()
    ):  # float32 would print 2.04e+07
        return f"{label:.15g}"
    return label_text(label) if isinstance(label, bytes | str) else str(label)


# Named regions, on the model's cells

SLIVER = 1e-4  # of a cell's side: less is the rounding of float32 coordinates


def shares_of_marks(grid: Grid, mask: Mask, marks: Marks) -> Regions:
    """Carry the regions over from the mask's points to the cells of `grid`."""
    if mask.grid is None:
        shares = marks.shares[grid.index]
    elif mask.grid.is_regular and isinstance(ground := footprints(grid), Boxes):
        shares = _by_area(grid, ground, mask.grid) @ marks.shares
    else:
        found = _matching_points(grid, mask.grid)
        if not _fits(grid, found, np.diff(marks.shares.indptr) > 0):
            raise EmulatorError(
                f"{mask.source} is on another grid than the model, and the two are not both "
                f"regular. Give the regions as shapes, or {REGRID}."
            )
        points = found[grid.index]
        shares = marks.shares[points].multiply(points[:, None] >= 0)
    table = sparse.coo_array(shares)
    return Regions.from_overlaps(marks.names, table.col, table.row, table.data)


def parts_within(domain: Grid, mask: Mask, marks: Marks) -> Array:
    """Return the part (regions,) of each region's area that lies in the cells of `domain`."""
    own = mask.grid
    if own is None:
        return np.ones(len(marks.names))
    ground = footprints(domain)
    theirs = footprints(own)
    if own.is_regular and isinstance(ground, Boxes) and isinstance(theirs, Boxes):
        by_row, by_column = _overlaps(theirs, ground)
        inside = by_row.sum(1)[theirs.row] * by_column.sum(1)[theirs.column]
    else:
        inside = cells_holding(domain, ground, own.lat, own.lon) >= 0
    shares = marks.shares[own.index].T
    return divide(shares @ (theirs.areas * inside), shares @ theirs.areas)


def _by_area(grid: Grid, boxes: Boxes, own: Grid) -> Any:
    """Return the share (cells, the mask's points) that each box of the mask has of each cell."""
    theirs = footprints(own)
    assert isinstance(theirs, Boxes)
    lat = own.coords[own.lat_name].values
    lon = own.coords[own.lon_name].values
    by_row, by_column = _overlaps(boxes, theirs)
    # A mask that holds both -180 and 180 has that column twice.
    _, meridian, repeats = np.unique(lon % 360, return_inverse=True, return_counts=True)
    by_column = by_column / repeats[meridian]
    by_row = _snapped(by_row, boxes.rows, boxes.row, grid.lat, theirs.rows, lat)
    by_column = _snapped(by_column, boxes.columns, boxes.column, grid.lon, theirs.columns, lon)
    strips = sparse.coo_array(by_row[boxes.row])  # (cells, the mask's rows)
    pieces = sparse.coo_array(by_column[boxes.column[strips.row]])  # (strips, the mask's columns)
    cell = strips.row[pieces.row]
    point = strips.col[pieces.row].astype("i8") * len(lon) + pieces.col
    entries = (strips.data[pieces.row] * pieces.data, (cell, point))
    return sparse.csr_array(entries, shape=(grid.size, len(lat) * len(lon)))


def _overlaps(ours: Boxes, theirs: Boxes) -> tuple[Array, Array]:
    """Return the `_shares` of rows, and those of columns. Boxes overlap by their product."""
    by_row = _shares(np.sin(np.radians(ours.rows)), np.sin(np.radians(theirs.rows)))
    by_column = [_shares(ours.columns, theirs.columns + turn) for turn in (-360, 0, 360)]
    return by_row, np.sum(by_column, axis=0)


def _shares(ours: Array, theirs: Array) -> Array:
    """Return the part (ours, theirs) of each of our intervals that each of theirs covers."""
    starts = np.maximum.outer(ours[:, 0], theirs[:, 0])
    ends = np.minimum.outer(ours[:, 1], theirs[:, 1])
    shares = (ends - starts) / np.diff(ours)
    least = np.minimum(SLIVER, np.diff(theirs).T / np.diff(ours) / 4)  # a tiny pixel counts too
    return np.where(shares > least, shares, 0.0)


def _snapped(
    shares: Any, ours: Array, of_cell: Array, centres: Array, theirs: Array, their_centres: Array
) -> Any:
    """Where a row or column of the mask is the model's own, take it whole, whatever the bounds.

    ours, theirs: intervals in degrees. of_cell, centres: each cell's interval and coordinate.
    """
    used, cell = np.unique(of_cell, return_index=True)
    apart = np.abs(within_180(centres[cell, None] - their_centres))
    nearest = apart.argmin(axis=1)
    their_width = np.diff(theirs)[nearest, 0]
    is_as_wide = np.abs(np.log(their_width / np.diff(ours)[used, 0])) < np.log(1.5)
    is_own = (apart.min(axis=1) <= ROUNDED) & (is_as_wide | (their_width < 2 * POINT))
    shares[used[is_own]] = 0
    shares[used[is_own], nearest[is_own]] = 1
    return sparse.csr_array(shares)
