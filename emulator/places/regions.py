"""Read named regions, from shapes or masks, as the share that each one has of each cell."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from emulator.core.arrays import Array
from emulator.core.geometry import POINT, Boxes, axis_edges, footprints
from emulator.core.grid import Grid, Regions, nearest_places
from emulator.core.messages import EmulatorError, counted, listing, log, require, warn
from emulator.io.cf.coordinates import BOUNDS_NAME, LAT, LON, find_axis, lat_lon_names, points_of
from emulator.io.tables import is_netcdf, local_file, open_netcdf

# --- Tell the user of regions in which an emulator has no data, such as small islands.

# While several models are planned, each one's regions wait here.
_of_models: ContextVar[list[Regions] | None] = ContextVar("regions_of_models", default=None)


def report_empty(regions: Regions, grid: Grid) -> None:
    """Warn of the regions that have no data on `grid`, and refuse them if that is all of them."""
    if regions.without_data().all():
        raise EmulatorError(
            f"The emulator has no data in any of the regions ({listing(regions.names)}). It spans "
            f"{grid.extent()}. Check that latitude and longitude are not swapped."
        )
    of_models = _of_models.get()
    if of_models is None:
        _warn("The emulator has", [regions])
    else:
        of_models.append(regions)


@contextmanager
def one_warning_of_empty_regions() -> Iterator[None]:
    """Give one warning for all the models that are planned in the block."""
    of_models: list[Regions] = []
    token = _of_models.set(of_models)
    try:
        yield
    finally:
        _of_models.reset(token)
    lacking = [regions for regions in of_models if regions.without_data().any()]
    verb = "has" if len(lacking) == 1 else "have"
    _warn(f"Of {counted(len(of_models), 'model')}, {len(lacking)} {verb}", lacking)


def _warn(who_has: str, of_models: list[Regions]) -> None:
    names = (
        name for regions in of_models for name in compress(regions.names, regions.without_data())
    )
    empty = list(dict.fromkeys(names))
    if empty:
        some = "" if len(of_models) == 1 else "up to "
        warn(
            f"{who_has} no data in {some}{len(empty)} of the {len(of_models[0].names)} regions, so "
            f"their values are missing: {listing(empty)}."
        )


# --- How much of each of the model's cells each point of a mask covers.

SAME_POINT = 0.01  # degrees: coordinates rounded to two decimals
SLIVER = 1e-4  # of a cell's side: less is the rounding of float32 coordinates


def cover(source: str, grid: Grid, mask: xr.Dataset, marked: Array) -> Any:
    """Return a sparse table (cells, the mask's points) of shares.

    marked: (points,) True where a point of the mask lies in some region.
    """
    lat, lon = (mask[name] for name in lat_lon_names(mask, source))
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        ground = footprints(grid)
        if isinstance(ground, Boxes):
            return _by_area(grid, ground, lat.values.astype("f8"), lon.values.astype("f8"))
    return _by_matching_points(source, grid, mask, marked)


def _by_matching_points(source: str, grid: Grid, mask: xr.Dataset, marked: Array) -> Any:
    points = points_of(mask, source)
    found, distance = nearest_places(points.lat, points.lon, grid.lat, grid.lon)
    cells = np.flatnonzero(distance <= SAME_POINT)
    unused = marked.copy()
    unused[found[cells]] = False
    if not len(cells) or (len(cells) < grid.size and unused.any()):
        raise EmulatorError(
            f"{source} is on another grid than the model, and the two are not both regular. "
            "Give the regions as shapes, or regrid it, as with `cdo remapnn,TRAINING_FILE`."
        )
    entries = (np.ones(len(cells)), (cells, found[cells]))
    return sparse.csr_array(entries, shape=(grid.size, len(marked)))


def _by_area(grid: Grid, boxes: Boxes, lat: Array, lon: Array) -> Any:
    """Boxes overlap by the product of their overlaps in latitude and in longitude."""
    rows, columns = axis_edges(lat, lon)
    by_row = _shares(np.sin(np.radians(boxes.rows)), np.sin(np.radians(rows)))
    by_column = sum(_shares(boxes.columns, columns + turn) for turn in (-360, 0, 360))
    # A mask that holds both -180 and 180 has that column twice.
    _, meridian, repeats = np.unique(lon % 360, return_inverse=True, return_counts=True)
    by_column = by_column / repeats[meridian]
    by_row = _snapped(by_row, boxes.rows, boxes.row, grid.lat, rows, lat)
    by_column = _snapped(by_column, boxes.columns, boxes.column, grid.lon, columns, lon)
    strips = sparse.coo_array(by_row[boxes.row])  # (cells, the mask's rows)
    pieces = sparse.coo_array(by_column[boxes.column[strips.row]])  # (strips, the mask's columns)
    cell = strips.row[pieces.row]
    point = strips.col[pieces.row].astype("i8") * len(lon) + pieces.col
    entries = (strips.data[pieces.row] * pieces.data, (cell, point))
    return sparse.csr_array(entries, shape=(grid.size, len(lat) * len(lon)))


def _shares(ours: Array, theirs: Array) -> Array:
    """Return the part (ours, theirs) of each of our intervals that each of theirs covers."""
    starts = np.maximum.outer(ours[:, 0], theirs[:, 0])
    ends = np.minimum.outer(ours[:, 1], theirs[:, 1])
    shares = (ends - starts) / np.diff(ours)
    return np.where(shares > SLIVER, shares, 0.0)


def _snapped(
    shares: Any, ours: Array, of_cell: Array, centres: Array, theirs: Array, their_centres: Array
) -> Any:
    """Where a row or column of the mask is the model's own, take it whole, whatever the bounds.

    ours, theirs: intervals in degrees. of_cell, centres: each cell's interval and coordinate.
    """
    used, cell = np.unique(of_cell, return_index=True)
    apart = np.abs((centres[cell, None] - their_centres + 180) % 360 - 180)
    nearest = apart.argmin(axis=1)
    their_width = np.diff(theirs)[nearest, 0]
    is_as_wide = np.abs(np.log(their_width / np.diff(ours)[used, 0])) < np.log(1.5)
    is_own = (apart.min(axis=1) <= SAME_POINT) & (is_as_wide | (their_width < 2 * POINT))
    shares[used[is_own]] = 0
    shares[used[is_own], nearest[is_own]] = 1
    return sparse.csr_array(shares)


# --- Read regions that are given as masks: one field of labels, or a field of fractions for each.

ROUNDING = 1e-3  # by which a stored fraction may leave 0 to 1
MOST_LABELS = 100_000


class Marks(NamedTuple):
    """Regions on the mask's own points."""

    names: list[str]
    shares: Any  # sparse (points, regions)


def read_masks(grid: Grid, source: Any) -> Regions:
    """Read a netCDF file, a Dataset, a DataArray, or an array that ends in the grid's shape."""
    if isinstance(source, str | os.PathLike):
        path = local_file(source)
        with open_netcdf(path) as dataset:
            return _on_grid(path.name, grid, dataset)
    if not isinstance(source, xr.Dataset | xr.DataArray):
        source = _labelled_like(grid, source)
    if isinstance(source, xr.DataArray):
        is_own_name = source.name is not None and source.name not in source.coords
        source = source.to_dataset(name=source.name if is_own_name else "mask")
    return _on_grid("The mask", grid, source)


def _labelled_like(grid: Grid, values: Any) -> xr.DataArray:
    shape = values.shape if isinstance(values, np.ndarray) else ()
    if grid.shape not in (shape, shape[1:]):
        raise EmulatorError(
            "--regions (regions=) takes a file of shapes, a GeoDataFrame, {name: box or polygon}, "
            f"or a mask: a netCDF file, an xarray object, or an array of the shape {grid.shape}."
        )
    return xr.DataArray(values, dims=grid.dims if shape == grid.shape else ("region", *grid.dims))


def _on_grid(source: str, grid: Grid, dataset: xr.Dataset) -> Regions:
    has_places = find_axis(dataset.variables, LAT) and find_axis(dataset.variables, LON)
    fits = all(dataset.sizes.get(dim) == n for dim, n in zip(grid.dims, grid.shape, strict=True))
    if fits and not has_places:
        marks = _marks(source, _in_order_of(grid, dataset), grid.dims)
        table = sparse.coo_array(marks.shares[grid.index])
    else:
        axes = lat_lon_names(dataset, source)
        dataset = dataset.set_coords(axes)
        dims = tuple(dict.fromkeys(dim for axis in axes for dim in dataset[axis].dims))
        marks = _marks(source, dataset, dims)
        marked = np.diff(marks.shares.indptr) > 0
        table = sparse.coo_array(cover(source, grid, dataset, marked) @ marks.shares)
    return Regions.from_overlaps(marks.names, table.col, table.row, table.data)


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


def _marks(source: str, dataset: xr.Dataset, dims: tuple[Any, ...]) -> Marks:
    fields = {
        str(name): field.transpose(..., *dims)
        for name, field in dataset.data_vars.items()
        if set(dims) <= set(field.dims) and not BOUNDS_NAME.search(str(name))
    }
    if not fields:
        raise EmulatorError(f"{source} holds no field over {listing(dims)}.")
    if len(fields) > 1 and "mask" not in fields:
        return _of_fractions(source, fields, dims)  # a variable for each region
    name = "mask" if "mask" in fields else next(iter(fields))
    field = fields[name]
    others = [dim for dim in field.dims if dim not in dims]
    if len(others) > 1 or others == ["time"]:
        field = field.squeeze([dim for dim in others if field.sizes[dim] == 1])
    if field.ndim == len(dims) + 1:
        names = _names_along(source, dataset, field.dims[0])
        return _of_fractions(source, dict(zip(names, field, strict=True)), dims)
    if field.ndim == len(dims) and _holds_labels(field):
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
        values = field.values.ravel()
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


def _holds_labels(field: xr.DataArray) -> bool:
    """A field of only 0 and 1 is one region, unless its attributes name the two."""
    if field.dtype.kind not in "biuf" or "flag_meanings" in field.attrs:
        return True
    values = field.values[~np.isnan(field.values)].astype("f8")
    return bool((values == values.round()).all() and not np.isin(values, [0, 1]).all())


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
        log.warning(f"{source}: {listing(map(repr, outside))} was taken as outside all regions.")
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
    """Tell the labels that mark no region. Zero does, unless negative or missing values do."""
    if codes.dtype.kind not in "iuf":
        return [label for label in labels if not label]
    negative = [label for label, code in zip(labels, codes, strict=True) if code < 0]
    return negative if negative or has_missing else [label for label in labels if label == "0"]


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
    if isinstance(label, bytes):
        return label.decode(errors="replace").strip()
    return label.strip() if isinstance(label, str) else str(label).removesuffix(".0")


# --- Read named regions, from shapes or masks, as the share that each one has of each cell.


def read_regions(grid: Grid, source: Any, names: str | None = None) -> Regions:
    """Return the regions' shares of the cells of `grid`. `names` is a column of the shapes."""
    if is_shapes(source):
        require("shapely", "regions")
        from emulator.places.overlaps import shares_of_shapes
        from emulator.places.shapes import read_shapes

        return shares_of_shapes(grid, read_shapes(source, names))
    if names is not None:
        raise EmulatorError(
            "--region-names (region_names=) picks a column of shapes. A mask takes its names from "
            "its coordinate, its variables or its attribute flag_meanings."
        )
    return read_masks(grid, source)


def is_shapes(source: Any) -> bool:
    """Tell shapes from a mask, which is a netCDF file, an xarray object or an array."""
    if isinstance(source, str | os.PathLike):
        path = local_file(source)
        return not is_netcdf(path) and path.suffix.lower() != ".nc"
    if hasattr(type(source), "coords") and hasattr(type(source), "dims"):  # a Dataset is a Mapping
        return False
    return isinstance(source, Mapping) or hasattr(type(source), "__geo_interface__")
