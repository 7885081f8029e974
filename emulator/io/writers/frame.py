"""What surrounds the values in a CF file: time, the grid, their bounds, and attributes."""

import re

import numpy as np
import xarray as xr

from emulator.base.messages import EmulatorError
from emulator.domain.request import OutputField, Request
from emulator.io.cf import labels
from emulator.io.flags import choice

# CF tools cannot tell these axes from their units.
AXES = {
    "grid_latitude": "Y",
    "projection_y_coordinate": "Y",
    "grid_longitude": "X",
    "projection_x_coordinate": "X",
}
NETCDF_NAME = re.compile(r"\w[^/\\\x00-\x1f\x7f]*(?<! )")  # in Zarr a slash would be a path


def frame(request: Request) -> xr.Dataset:
    """Return time, the grid and their bounds, encoded as a CF file holds them."""
    variables = labels.space_coords(request, bounds=True)
    has_corners = any(variable.sizes.get("bnds", 2) != 2 for variable in variables.values())
    variables |= _time(request, "time_edge" if has_corners else "bnds")
    for field in request.fields:
        name = field.variable.name
        if not NETCDF_NAME.fullmatch(name) or name in (*variables, "member", "finished"):
            raise EmulatorError(
                f"A netCDF file or Zarr store cannot hold a variable named {name!r}. Rename it in "
                f"the training data, or write {choice('format', 'npy')} or a CSV file of means."
            )
    return xr.Dataset({name: _as_cf(name, variable) for name, variable in variables.items()})


def _time(request: Request, edge_dimension: str) -> dict[str, xr.Variable]:
    edges, units = request.time_edges()
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    attrs = labels.TIME | {"units": units, "calendar": request.calendar, "bounds": "time_bnds"}
    return {
        "time": xr.Variable("time", bounds.mean(axis=1), attrs),
        "time_bnds": xr.Variable(("time", edge_dimension), bounds),
    }


def _as_cf(name: str, variable: xr.Variable) -> xr.Variable:
    if variable.dtype == "i8" and np.abs(variable.values).max() < 2**31:
        variable = variable.astype("i4")  # CF 1.8 has no int64
    if variable.dims == (name,) and variable.attrs.get("standard_name") in AXES:
        variable.attrs["axis"] = AXES[variable.attrs["standard_name"]]
    variable.encoding = {"_FillValue": None}
    return variable


def member_coord(request: Request) -> xr.Variable:
    return xr.Variable("member", np.array(request.members, "i4"), labels.MEMBER)


def stored_attrs(request: Request, field: OutputField) -> dict[str, str]:
    """Return a variable's attributes, with the links to coordinates that xarray keeps implicit."""
    grid = request.grid
    attrs = labels.field_attrs(request, field)
    auxiliary = [
        name
        for name, coord in grid.coords.items()
        if coord.dims and set(coord.dims) <= set(grid.dims) and name not in grid.dims
    ]
    if auxiliary:
        attrs["coordinates"] = " ".join(auxiliary)
    return attrs | labels.grid_mapping(grid)
