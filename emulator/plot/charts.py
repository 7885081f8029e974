"""Pictures of an emulator: its parts, its response, its members through time, its adjustment."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from emulator.api.emulator import Emulator
from emulator.core.arrays import Array
from emulator.core.calendars import season_text, step_days
from emulator.core.doubts import Accepted
from emulator.core.geometry import same_places
from emulator.core.grid import Grid, nearest_places, unbroken
from emulator.core.messages import EmulatorError, byte_size, listing
from emulator.core.samples import Variable
from emulator.core.units import conversion, is_difference
from emulator.core.variables import RATIO
from emulator.core.years import is_whole
from emulator.generate.selection import choose_region, choose_variables
from emulator.interp.tables import plotting_positions
from emulator.io.cf.coordinates import points_of
from emulator.places.cells import locate
from emulator.plot import base
from emulator.plot.base import EMULATED, ESM, canvas, legend_below, set_title, with_units
from emulator.plot.maps import field

Place = tuple[float, float]  # latitude, longitude
WIDEST_PERCENT = 100.0  # of a change's colour scale: a desert's thousands would hide all else


def table(
    emu: Emulator,
    place: Place,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    month: int = 1,
) -> Figure:
    """Draw the quantile table of the cell nearest `place`, over its samples if they were kept."""
    header = emu._store.header
    chosen = _variable(emu, variable)
    grid = header.grid
    when = _month_words(emu, month)
    cell = _nearest_cell(grid, place)
    position = np.unravel_index(grid.index[cell[0]], grid.shape)

    def in_the_month(data: xr.DataArray) -> Array:
        return (data.sel(month=month) if header.months > 1 else data).values.ravel()

    figure, ax = canvas(ax)
    if "training_data" in emu._store.names:
        residuals = emu.training_residuals()[chosen.name]
        samples = np.sort(in_the_month(residuals.isel(dict(zip(grid.dims, position, strict=True)))))
        scores = ndtri(plotting_positions(len(samples)))
        ax.plot(scores, samples, "o", color=ESM, ms=4, mew=0, label=f"{len(samples)} samples")

    only_there = np.full(grid.shape, False)
    only_there[position] = True
    knots = emu._store.read("distribution", [0], np.array([0]))["table_scores"].astype("f8")
    one_cell = emu.reduce(variables=chosen.name, region=only_there)
    quantiles = one_cell.quantile(ndtr(knots))[chosen.name]
    label = f"table of {len(knots)} knots"
    ax.plot(knots, in_the_month(quantiles), "|-", color=EMULATED, lw=1, label=label)

    units = "factor" if chosen.kind == RATIO else quantiles.attrs.get("units")
    ax.set(xlabel="Normal score", ylabel=with_units(f"Residual of {chosen.name}", units))
    set_title(ax, f"Residuals of {chosen.name}{when}", base.cell(grid.listed(cell)))
    legend_below(ax)
    return figure


def sizes(emu: Emulator, ax: Axes | None = None) -> Figure:
    """Draw the bytes that each component takes in memory."""
    bytes_of = emu.sizes()
    components = sorted(bytes_of, key=lambda name: bytes_of[name])
    names = [name.replace("_", " ") for name in components]
    megabytes = [bytes_of[name] / 1e6 for name in components]

    figure, ax = canvas(ax)
    bars = ax.barh(names, megabytes, color=EMULATED)
    ax.bar_label(bars, [byte_size(bytes_of[name]) for name in components], padding=3)
    ax.set_xlabel("MB")
    ax.margins(x=0.18)
    set_title(ax, f"The emulator takes {byte_size(sum(bytes_of.values()))} in memory")
    return figure


def warming_pattern(
    emu: Emulator, variable: str | None = None, ax: Axes | None = None, **style: Any
) -> Figure:
    """Map the change per K of global warming, from the coolest training year to the warmest.

    Months are averaged. `style` takes the keywords of `field`.
    """
    chosen = _variable(emu, variable)
    change = _change_per_kelvin(emu, chosen)
    known = change.values[np.isfinite(change.values)]
    if chosen.kind != RATIO and known.size and (known > 0).mean() > 0.99:
        style = {"cmap": "OrRd"} | style
    else:
        style = _diverging(change, chosen, style)
    predictor = "global" if emu._store.header.true_global_mean else "area"
    style.setdefault("title", f"Response of {chosen.name} to {predictor} warming")
    return field(change, ax, **style)


def _change_per_kelvin(emu: Emulator, variable: Variable) -> xr.DataArray:
    def response(run: xr.DataArray, position: np.integer) -> xr.DataArray:
        year = int(run.year[position])
        forced = emu.forced(run, years=(year, year), variables=variable.name)
        return forced[variable.name].astype("f8").mean("time")

    coolest = min(emu.runs.values(), key=lambda run: float(run.min()))
    warmest = max(emu.runs.values(), key=lambda run: float(run.max()))
    warming = float(warmest.max() - coolest.min())
    if warming < 1e-3:
        raise EmulatorError("The training runs do not warm, so there is no warming pattern.")
    cool = response(coolest, coolest.values.argmin())
    warm = response(warmest, warmest.values.argmax())
    change = (warm - cool) / warming
    if variable.kind == RATIO:
        return (100 * change / cool.where(cool > 0)).assign_attrs(units="% per K")
    return change.assign_attrs(units=f"{variable.units} per K")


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
    header = emu._store.header
    chosen = _variable(emu, variable)
    name = chosen.name
    season = season_text(header.season)
    if place is None:
        options["region"] = region
        grid, where = _area(header.grid, options)
    elif region is None:
        grid = header.grid.listed(_nearest_cell(header.grid, place))
        where = base.cell(grid)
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
        run = _area_mean(esm, name, grid)
        if header.season and not run["time"].dt.year.to_index().is_unique:
            raise EmulatorError(f"Give esm as the emulator is: one mean of {season} a year.")
        ax.plot(*_annual_means(run, chosen, units), color=ESM, lw=1, label="climate model")
    ax.set(xlabel="Year", ylabel=with_units(name, units))
    what = f"Mean of {name}, {season}" if header.season else f"Annual mean of {name}"
    set_title(ax, what, where)
    legend_below(ax)
    return figure


def overview(emu: Emulator, driver: Any, esm: Any = None, **options: Any) -> Figure:
    """Draw the warming pattern, one emulated year's residuals and a `fan`, with its arguments."""
    figure = pyplot.figure(figsize=(13, 3.6), layout="constrained")
    # In one shared row, the fan's legend would push the colour bars far below their maps.
    parts: Any = figure.subfigures(1, 3)
    left, middle, right = (part.add_subplot() for part in parts)
    name = _variable(emu, options.get("variable")).name
    warming_pattern(emu, name, left)
    year = emu.residuals((2050, 2050), seed=options.get("seed", 0), variables=name)[name]
    field(year.mean("time", keep_attrs=True), middle, title=f"Variability of {name} in one year")
    fan(emu, driver, esm, right, **options)
    return figure


def _area(whole: Grid, options: dict[str, Any]) -> tuple[Grid, str]:
    """Return the cells that `generate` will average with these options, and say where they are."""
    if options.get("cells") is not None:
        nearest = options.get("nearest", False)
        accepted = Accepted.from_keyword(options.get("accept"))
        _, grid = locate(whole, options["cells"], nearest=nearest, accepted=accepted)
    else:
        _, grid = choose_region(whole, options["region"])
    if grid.size == 1:
        return grid, base.cell(grid)
    lon = unbroken(grid.lon)
    if np.ptp(lon) > 300 and np.ptp(grid.lat) > 120 and grid.size == whole.size:
        return grid, f"over all {grid.size:,} cells"
    box = base.box(grid.lat.min(), grid.lat.max(), lon.min(), lon.max())
    return grid, f"over {grid.size:,} cells, {box}"


def _area_mean(esm: xr.Dataset | xr.DataArray, name: str, grid: Grid) -> xr.DataArray:
    """Average a run over the emulator's own cells, with the emulator's weights."""
    run = esm.get(name) if isinstance(esm, xr.Dataset) else esm
    if not isinstance(run, xr.DataArray):
        raise EmulatorError(f"esm must be a Dataset that holds {name}, or a DataArray of it.")
    points = points_of(run, "esm")
    found = same_places(points.lat, points.lon, grid.lat, grid.lon)
    if (found < 0).any() or set(run.dims) != {"time", *points.dims}:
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


def adjustment(
    emu: Emulator,
    variable: str | None = None,
    ax: Axes | None = None,
    *,
    month: int | None = None,
    **style: Any,
) -> Figure:
    """Map what `adjust` added to the mean of the observed years. For rain it is in %.

    month: from 1 to 12. By default months are averaged. `style` takes the keywords of `field`.
    """
    sizes = emu.adjustment()
    when = "" if month is None else _month_words(emu, month)
    if "month" in sizes.dims:
        sizes = sizes.mean("month") if month is None else sizes.sel(month=month, drop=True)
    header = emu._store.header
    adjusted = [one.name for one in header.variables if f"{one.name}_after" in sizes]
    chosen = _variable(emu, variable or adjusted[0])
    if chosen.name not in adjusted:
        raise EmulatorError(f"{chosen.name} was not adjusted. Name one of {listing(adjusted)}.")

    before = sizes[f"{chosen.name}_before"]
    change = (sizes[f"{chosen.name}_after"] - before).assign_attrs(units=chosen.units)
    if chosen.kind == RATIO:
        # Rain where the ESM has none is off any scale, and is shown at its wet end.
        percent = (100 * change / before.where(before > 0)).fillna(1e6 * np.sign(change))
        change = percent.assign_attrs(units="%")
    style.setdefault("title", f"Adjustment of {chosen.name}{when}: observed minus emulated")
    return field(change, ax, **_diverging(change, chosen, style))


def _diverging(change: xr.DataArray, variable: Variable, style: dict[str, Any]) -> dict[str, Any]:
    """Complete the colour scale of a change, which for a ratio variable is in %."""
    known = np.abs(change.values[np.isfinite(change.values)])
    usual = float(np.quantile(known, 0.98)) if known.size else 0
    if variable.kind == RATIO:
        return base.about_zero(min(usual, WIDEST_PERCENT), "BrBG", style)
    return base.about_zero(usual, "RdBu_r", style)


def _variable(emu: Emulator, name: str | None) -> Variable:
    """Return the variable of that name, or the first."""
    header = emu._store.header
    return header.variables[choose_variables(header, name)[0]]


def _nearest_cell(grid: Grid, place: Place) -> Array:
    """Return the number of the cell nearest a place, as an array of one."""
    if np.shape(place) != (2,) or not (abs(place[0]) <= 90 and abs(place[1]) <= 360):
        raise EmulatorError(f"A place is (latitude, longitude) in degrees, not {place!r}.")
    lat, lon = place
    cell, _ = nearest_places(grid.lat, grid.lon, np.array([lat]), np.array([lon]))
    return cell


def _month_words(emu: Emulator, month: int) -> str:
    """Check a month, and word it for a title. An annual emulator has only one, with no name."""
    months = emu._store.header.months
    if not (is_whole(month) and 1 <= month <= months):
        advice = "Give one from 1 to 12." if months > 1 else "It is annual: drop month=."
        raise EmulatorError(f"The emulator has no month {month!r}. {advice}")
    return f" in {base.label('month', month)}" if months > 1 else ""
