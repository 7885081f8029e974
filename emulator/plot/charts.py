"""An ensemble through time, beside a climate-model run."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulator.api.description import describe
from emulator.api.emulator import Emulator
from emulator.api.selection import choose_region
from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError, listing
from emulator.domain.calendars import step_days
from emulator.domain.grid import SAME_PLACE, Grid, nearest_places
from emulator.domain.samples import Variable
from emulator.domain.units import conversion, is_difference
from emulator.io.cf.coordinates import points_of
from emulator.io.places import locate
from emulator.plot import wording
from emulator.plot.base import EMULATED, ESM, canvas, legend_below, set_title, with_units
from emulator.plot.frames import unbroken
from emulator.plot.maps import field
from emulator.plot.parts import Place, nearest_cell
from emulator.plot.pattern import warming_pattern


def fan(
    emu: Emulator,
    driver: Any,
    esm: xr.Dataset | xr.DataArray | None = None,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    place: Place | None = None,
    region: Any = None,
    members: int = 100,
    seed: int = 0,
    **options: Any,
) -> Figure:
    """Draw the ensemble's annual means in the cell nearest `place`, or averaged over a `region`.

    esm: a climate-model run on the emulator's grid, to draw over them.
    `options` are those of `generate`, such as baseline, years and units.
    """
    description = describe(emu)
    chosen = description.variable(variable)
    name = chosen.name
    if place is None:
        options["region"] = region
        grid, where = _area(description.grid, options)
    elif region is None:
        grid = description.grid.listed(nearest_cell(description.grid, place))
        where = wording.cell(grid)
        options["cells"] = [(grid.lat[0], grid.lon[0])]
    else:
        raise EmulatorError("Give a place or a region, not both.")
    ensemble = emu.generate(driver, members, seed, variables=name, layout="mean", **options)[name]
    if extra := set(ensemble.dims) - {"member", "time"}:
        raise EmulatorError(f"A fan shows one ensemble, but these differ along {listing(extra)}.")
    units = ensemble.attrs["units"]
    years, values = _annual_means(ensemble, chosen, units)

    figure, ax = canvas(ax)
    for low, high, shade in [(5, 95, 0.2), (25, 75, 0.35)]:
        band = np.percentile(values, [low, high], axis=0)
        ax.fill_between(years, *band, color=EMULATED, alpha=shade, lw=0, label=f"{low}-{high}%")
    ax.plot(years, np.median(values, axis=0), color=EMULATED, label=f"median of {len(values)}")
    if esm is not None:
        run = _area_mean(esm[name] if isinstance(esm, xr.Dataset) else esm, grid)
        ax.plot(*_annual_means(run, chosen, units), color=ESM, lw=1, label="climate model")
    ax.set(xlabel="Year", ylabel=with_units(name, units))
    set_title(ax, f"Annual mean of {name}", where)
    legend_below(ax, ax.get_legend_handles_labels()[0])
    return figure


def overview(emu: Emulator, driver: Any, esm: Any = None, **options: Any) -> Figure:
    """Draw the warming pattern, one emulated year's residuals and a `fan`, with its arguments."""
    figure = pyplot.figure(figsize=(13, 3.6), layout="constrained")
    # In one shared row, the fan's legend would push the colour bars far below their maps.
    parts: Any = figure.subfigures(1, 3)
    left, middle, right = (part.add_subplot() for part in parts)
    name = describe(emu).variable(options.get("variable")).name
    warming_pattern(emu, name, left)
    year = emu.residuals((2050, 2050), seed=options.get("seed", 0), variables=name)[name]
    field(year.mean("time", keep_attrs=True), middle, title=f"Variability of {name} in one year")
    fan(emu, driver, esm, right, **options)
    return figure


def _area(whole: Grid, options: dict[str, Any]) -> tuple[Grid, str]:
    """Return the cells that `generate` will average with these options, and say where they are."""
    if options.get("cells") is not None:
        _, grid = locate(whole, options["cells"], nearest=options.get("nearest", False))
    else:
        _, grid = choose_region(whole, options["region"])
    if grid.size == 1:
        return grid, wording.cell(grid)
    lon = unbroken(grid.lon)
    if np.ptp(lon) > 300 and np.ptp(grid.lat) > 120 and grid.size == whole.size:
        return grid, f"over all {grid.size:,} cells"
    box = wording.box(grid.lat.min(), grid.lat.max(), lon.min(), lon.max())
    return grid, f"over {grid.size:,} cells, {box}"


def _area_mean(run: xr.DataArray, grid: Grid) -> xr.DataArray:
    """Average a run over the emulator's own cells, with the emulator's weights."""
    points = points_of(run, "esm")
    found, distance = nearest_places(points.lat, points.lon, grid.lat, grid.lon)
    if distance.max() > 2 * SAME_PLACE or set(run.dims) != {"time", *points.dims}:
        raise EmulatorError("esm must be one run over `time` on the emulator's grid.")
    values = run.transpose("time", *points.dims).values.reshape(run.sizes["time"], -1)
    means = grid.mean(values[:, found])
    return xr.DataArray(means, {"time": run["time"]}, "time", attrs=run.attrs)


def _annual_means(series: xr.DataArray, variable: Variable, units: str) -> tuple[range, Array]:
    """Turn (..., time) into (..., years) in `units`. A year with a missing month is NaN."""
    time = series["time"].dt
    years = range(int(time.year.min()), int(time.year.max()) + 1)
    year = time.year.values - years.start
    month = time.month.values - 1
    if np.unique(12 * year + month).size < len(year):
        raise EmulatorError("A fan takes months or years. Average days with .resample first.")
    months = 1 if np.bincount(year).max() == 1 else 12
    values = np.full((*series.shape[:-1], len(years), months), np.nan)
    values[..., year, month % months] = series.values

    days = step_days(years, months, time.calendar)
    own_units = series.attrs.get("units", units)
    scale, offset = conversion(own_units, units, days, is_difference(variable))
    converted = values * scale + offset
    return years, (converted * days).sum(-1) / days.sum(-1)
