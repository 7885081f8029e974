"""What the output holds: which variables in which units, and at which places."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.calendars import step_days
from emulator.core.geometry import cropped
from emulator.core.grid import Grid, Regions, continuous
from emulator.core.messages import EmulatorError, counted, listing, option, switch
from emulator.core.samples import Variable
from emulator.core.units import cf_units, conversion, is_difference, is_total, stretch
from emulator.core.variables import DEW_POINT, EVAPORATIVE_DEMAND, VAPOUR_PRESSURE, WIND_AT_2_M
from emulator.generate.call import Call
from emulator.generate.request import OutputField, Stage
from emulator.model.header import Header
from emulator.places.cells import locate
from emulator.places.masks import is_box, region_points
from emulator.places.regions import check_within_domain, is_shapes, read_regions, report_empty

LAYOUTS = ("grid", "cells", "mean")
LONGITUDES = ("model", "continuous")


@dataclass(frozen=True, eq=False)
class Where:
    """The places of the output, as a `Request` holds them."""

    cells: Array | None  # the model's cells in the order of `grid`'s, or None for all
    grid: Grid
    layout: str
    regions: Regions | None = None


class Content(NamedTuple):
    """The variables and steps of the output, as a `Request` holds them."""

    fields_over: Callable[[range], tuple[OutputField, ...]]  # given the years
    stages: tuple[Stage, ...]
    attrs: dict[str, str]


def choose_places(grid: Grid, call: Call) -> Where:
    """Resolve the keywords of `Places` on a model's grid."""
    region, cells, regions, layout = call.region, call.cells, call.regions, call.layout
    if layout not in (*LAYOUTS, None):
        raise EmulatorError(f"layout is one of {listing(LAYOUTS)}, not {layout!r}.")
    if call.longitudes not in LONGITUDES:
        raise EmulatorError(f"longitudes is one of {listing(LONGITUDES)}, not {call.longitudes!r}.")
    if call.nearest and cells is None:
        raise EmulatorError(f"{switch('nearest')} applies to a list of {option('cells')}.")
    if call.region_names is not None and regions is None:
        raise EmulatorError(f"{option('region_names')} applies to {option('regions')}.")
    if call.longitudes == "continuous" and (regions is not None or layout == "mean"):
        raise EmulatorError(f"Means have no longitudes. Leave out {option('longitudes')}.")

    if isinstance(regions, tuple | list) and len(regions) == 4 and is_box(regions, grid):
        raise EmulatorError(
            f"{option('regions')} takes boxes by name, as {{name: box}}. For the fields in one "
            f"box, use {option('region')}."
        )

    if regions is not None:
        if cells is not None or layout not in (None, "mean"):
            raise EmulatorError(
                f"{option('regions')} gives a mean for each region, so it goes with neither a "
                f"list of cells, a layout nor the format npy. For fields, use {option('region')}."
            )
        shares = read_regions(grid, regions, call.region_names, call.accepted)
        return _means_of_regions(grid, shares, region)
    if cells is not None:
        if region is not None or layout == "grid":
            raise EmulatorError("A list of cells goes with neither a region nor the layout 'grid'.")
        found, listed = locate(grid, cells, nearest=call.nearest, accepted=call.accepted)
        where = Where(found, listed, layout or "cells")
    else:
        where = _in_region(grid, region, layout or "grid")
        if region is not None and layout == "mean":
            check_within_domain(grid, region, call.accepted)
    if call.longitudes == "continuous":
        return _with_continuous_longitudes(where, region[2] if is_box(region, grid) else None)
    return where


def _in_region(grid: Grid, region: Any, layout: str) -> Where:
    try:
        inside, smaller = choose_region(grid, region)
    except EmulatorError as error:
        if not is_shapes(region):
            raise
        raise EmulatorError(
            f"{error} For shapes or named boxes, use {option('regions')}, which gives the mean "
            "over each."
        ) from error
    if layout == "grid":
        return Where(inside, smaller, layout)
    return Where(inside, smaller.listed(np.arange(smaller.size)), layout)


def _means_of_regions(grid: Grid, regions: Regions, limit: Any) -> Where:
    """Keep the cells that some region needs, of those in the box or mask `limit`."""
    needed = np.unique(regions.cell)
    allowed, smaller = choose_region(grid, limit)
    if allowed is not None:
        needed = np.intersect1d(needed, allowed)
    regions = regions.on_cells(needed)
    report_empty(regions, smaller)
    cells = None if len(needed) == grid.size else needed
    return Where(cells, grid.listed(needed), "regions", regions)


def _with_continuous_longitudes(where: Where, west: float | None) -> Where:
    order, grid = continuous(where.grid, west)
    if (np.diff(order) == 1).all():
        return Where(where.cells, grid, where.layout)
    return Where(order if where.cells is None else where.cells[order], grid, where.layout)


def describe_places(where: Where, call: Call) -> str:
    """Say for an attribute which cells the output covers. Other cells give another text."""
    count = counted(where.grid.size, "cell")
    if where.regions is not None:
        regions = counted(len(where.regions.names), "region")
        return f"{regions} over {count} (checksum {where.regions.checksum()})"
    if where.cells is None:
        return f"all {count}"
    region = call.region
    if isinstance(region, tuple | list | np.ndarray) and np.shape(region) == (4,):
        edges = ",".join(str(edge) for edge in region)
        return f"{count} in the region {edges}"
    files = [
        Path(source).name for source in (region, call.cells) if isinstance(source, str | PathLike)
    ]
    origin = f" of {listing(files)}" if files else ""
    return f"{count}{origin}, at {where.grid.extent()} (checksum {checksum(where.cells)})"


def choose_region(grid: Grid, region: Any) -> tuple[Array | None, Grid]:
    """Return the cells in a box (south, north, west, east) or a mask, and their grid."""
    if region is None:
        return None, grid
    return grid.crop(region_points(grid, region))


def cut_out(grid: Grid, region: Any) -> tuple[Array | None, Grid]:
    """Choose a region for a smaller model or weather, whose cells must keep their size."""
    if region is None:
        return None, grid
    points = region_points(grid, region)
    return grid.crop(points)[0], cropped(grid, points)


def choose_variables(header: Header, names: str | Sequence[str] | None) -> list[int]:
    """Return the positions of the named variables, in the model's order."""
    known = [variable.name for variable in header.variables]
    wanted = choose_names(known, names, "The emulator has")
    return [index for index, name in enumerate(known) if name in wanted]


def _refuse_derived(header: Header, names: list[str]) -> None:
    own = [variable.name for variable in header.variables]
    for name in (EVAPORATIVE_DEMAND, VAPOUR_PRESSURE, DEW_POINT, WIND_AT_2_M):
        if name in names and name not in own:
            raise EmulatorError(
                f"The emulator has the variables {listing(own)}. {name} is derived from days, so "
                f"it needs {option('weather')}."
            )


def choose_names(known: Sequence[str], names: str | Sequence[str] | None, holder: str) -> list[str]:
    """Return the variables asked for, or else all. `holder` starts the message of a refusal."""
    wanted = list(known) if names is None else as_names(names)
    if not wanted or any(name not in known for name in wanted):
        raise EmulatorError(
            f"{holder} the variables {listing(known)}, but was asked for "
            f"{listing(wanted) or 'none'}. Name some of its own."
        )
    return wanted


def as_names(names: str | Sequence[str]) -> list[str]:
    is_one = isinstance(names, str) or not np.iterable(names)
    return [str(names)] if is_one else list(names)


def as_units(units: object) -> dict[str, str]:
    """Check the form of the keyword `units`."""
    if not units:
        return {}
    if not (isinstance(units, Mapping) and all(isinstance(one, str) for one in units.values())):
        raise EmulatorError(f'units takes them by variable, as {{"pr": "mm/day"}}, not {units!r}.')
    return dict(units)


def units_for(names: Sequence[str], units: object) -> dict[str, str]:
    """Return the units asked for, which must be of the variables `names`."""
    wanted = as_units(units)
    if unknown := set(wanted) - set(names):
        raise EmulatorError(
            f"Units were given for {listing(sorted(unknown))}, but the output holds only "
            f"{listing(names)}."
        )
    return wanted


def choose_fields(
    header: Header,
    years: range,
    calendar: str,
    *,
    residuals: bool,
    variables: str | Sequence[str] | None = None,
    units: Mapping[str, str] | None = None,
) -> tuple[OutputField, ...]:
    """Return the output's variables, each with what turns the model's values into its units."""
    if variables is not None:
        _refuse_derived(header, as_names(variables))
    chosen = {index: header.variables[index] for index in choose_variables(header, variables)}
    units = units_for([variable.name for variable in chosen.values()], units)
    fields = []
    for index, variable in chosen.items():
        if residuals and not variable.kind.residuals_have_units:
            fields.append(_without_units(index, variable, units))
            continue
        field = OutputField(index, variable, variable.units)
        if variable.name in units:
            days = step_days(years, header.months, calendar)
            field = _converted(field, units[variable.name], days, residuals)
        if calendar != header.calendar and is_total(variable.units):
            field = _stretched(field, header, years, calendar)
        fields.append(field)
    return tuple(fields)


def _without_units(index: int, variable: Variable, units: Mapping[str, str]) -> OutputField:
    if variable.name in units:
        raise EmulatorError(
            f"Residuals of {variable.name} are factors or scores: give them no units."
        )
    return OutputField(index, variable, "1")


def _converted(field: OutputField, units: str, days: Array, residuals: bool) -> OutputField:
    """`days` (years, months) is the length of each step, which turns rates into totals."""
    variable = field.variable
    scale, offset = conversion(variable.units, units, days, is_difference(variable))
    # A residual is a difference, which is the same in K and in °C.
    return replace(field, units=cf_units(units), scale=scale, offset=0.0 if residuals else offset)


def _stretched(field: OutputField, header: Header, years: range, calendar: str) -> OutputField:
    """The model's totals are over its own months. Carry their rate over to those of `calendar`."""
    own_days = step_days(years, header.months, header.calendar)
    new_days = step_days(years, header.months, calendar)
    factor = stretch(field.variable.units, own_days, new_days)
    return replace(field, scale=factor if field.scale is None else factor * field.scale)
