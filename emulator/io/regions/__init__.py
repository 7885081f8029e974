"""Read named regions, from shapes or masks, as the share that each one has of each cell."""

import os
from collections.abc import Mapping
from typing import Any

from emulator.base.messages import EmulatorError, require
from emulator.domain.grid import Grid
from emulator.domain.regions import Regions
from emulator.io.regions.empty import one_warning_of_empty_regions, report_empty
from emulator.io.regions.masks import read_masks
from emulator.io.text import is_netcdf, local_file

__all__ = ["is_shapes", "one_warning_of_empty_regions", "read_regions", "report_empty"]


def read_regions(grid: Grid, source: Any, names: str | None = None) -> Regions:
    """Return the regions' shares of the cells of `grid`. `names` is a column of the shapes."""
    if is_shapes(source):
        require("shapely", "regions")
        from emulator.io.regions.overlaps import shares_of_shapes
        from emulator.io.regions.shapes import read_shapes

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
