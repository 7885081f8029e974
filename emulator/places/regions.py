"""Read named regions, from shapes or masks, as the share that each one has of each cell."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from typing import Any

from emulator.core.grid import Grid, Regions
from emulator.core.messages import EmulatorError, counted, listing, require, warn
from emulator.io.tables import is_netcdf, local_file
from emulator.places.masks import open_mask, read_marks, shares_of_marks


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
    with open_mask(grid, source) as mask:
        return shares_of_marks(grid, mask, read_marks(mask))


def is_shapes(source: Any) -> bool:
    """Tell shapes from a mask, which is a netCDF file, an xarray object or an array."""
    if isinstance(source, str | os.PathLike):
        path = local_file(source)
        return not is_netcdf(path) and path.suffix.lower() != ".nc"
    if hasattr(type(source), "coords") and hasattr(type(source), "dims"):  # a Dataset is a Mapping
        return False
    return isinstance(source, Mapping) or hasattr(type(source), "__geo_interface__")


# Regions in which an emulator has no data, such as small islands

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
