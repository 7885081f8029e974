"""The pictures of a validation: curves beside the members' band, and maps of the differences."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing
from emulator.plot.base import EMULATED, ESM, canvas, capitalised, with_units
from emulator.plot.maps import field

# The first MOST_MAPS of these that a subject has are mapped. None stands for the line's own units.
MAPPED = {
    "bias": None,
    "spread": "log of the ratio",
    "change of spread": "log of the ratio",
    "memory": "correlation",
    "dry spells": None,
    "36-month deficit": "share of normal",
    "trend": None,
    "record high": None,
    "3-year spread": "log of the ratio",
    "correlation": "correlation",
    "hot and dry": "share of steps",
    "mean": None,
    "10-year wettest day": "log of the ratio",
    "10-year wettest 5 days": "log of the ratio",
    "10-year hottest day": None,
    "10-year coldest day": None,
    "longest dry spell": None,
    "daily spread": None,
    "daily correlation": "correlation",
    "monthly correlation": "correlation",
    "monthly correlation of sites": "correlation",
    **{f"monthly correlation in {season}": "Fisher's z" for season in ("DJF", "MAM", "JJA", "SON")},
}
MOST_MAPS = 6  # of the pooled runs, and again of single runs' biases
MAPS_IN_A_ROW = 3
CURVES_IN_A_ROW = 4
ROW_HEIGHT = 3.4  # inches
# Margins, as shares of a row.
AROUND_CURVES = {"left": 0.07, "right": 0.99, "bottom": 0.2, "top": 0.9, "wspace": 0.35}
AROUND_MAPS = {"left": 0.04, "right": 0.99, "bottom": 0.08, "top": 0.82, "wspace": 0.16}
# The legend's words for the members' line, and for what it is compared with.
OF_RUNS = ("their median", "held-out")
OF_DAYS = ("their median", "record")
OF_DAYS_POOLED = ("all their years", "record")
FLOORS_IN_SCALE = 4  # a colour scale spans at least this many, so that noise stays pale


Panel = Callable[[Axes], None]


# Finding room for each title is slow, and so is drawing coasts to a tenth of a pixel.
@rc_context({"axes.titley": 1, "path.simplify_threshold": 0.5})
def validation(
    result: xr.Dataset, subject: str | None = None, figure: Figure | None = None
) -> Figure:
    """Draw the curves and maps of what `validate` found for a variable, or a pair: "tas-pr".

    Maps show emulated minus held-out, with dots where that exceeds what sampling gives.
    For days, no `subject` draws all the return levels.
    """
    if "fold" in result.dims:
        first = result["fold"].values.tolist()[0]
        raise EmulatorError(f"Choose one fold to draw, as in result.sel(fold={first!r}).")
    subjects = dict.fromkeys(result["subject"].values.tolist())
    if subject not in subjects and not (subject is None and "return_level" in result):
        raise EmulatorError(f"The result covers {listing(subjects)}, not {subject!r}.")
    is_daily = result.attrs["frequency"] == "daily"
    curves = _curves_of_days(result, subject) if is_daily else _curves_of_runs(result, subject)
    has_maps = subject is not None and (result.attrs["cells"] > 1 or not is_daily)
    lines = _mapped_lines(result, str(subject)) if has_maps else []
    maps: Sequence[Panel] = [partial(_map, result.sel(line=line, map=line)) for line in lines]
    rows = [
        (panels[first : first + across], across, margins)
        for panels, across, margins in (
            (curves, CURVES_IN_A_ROW, AROUND_CURVES),
            (maps, MAPS_IN_A_ROW, AROUND_MAPS),
        )
        for first in range(0, len(panels), across)
    ]

    figure = figure or pyplot.figure()
    figure.set_size_inches(12, ROW_HEIGHT * len(rows))
    figure.set_layout_engine("none")  # one would take longer than all the rest
    strips = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for strip, (panels, across, margins) in zip(strips, rows, strict=True):
        places = strip.add_gridspec(1, across, **margins)
        for position, draw in enumerate(panels):
            _, ax = canvas(strip.add_subplot(places[position]))
            draw(ax)
    if is_daily:
        figure.axes[0].legend(frameon=False, fontsize="small")
    return figure


def _curves_of_runs(result: xr.Dataset, subject: str | None) -> Sequence[Panel]:
    if subject not in result["field"].values:
        return []
    curves = result.sel(field=subject)
    return [partial(draw, curves) for draw in (_area_mean, _ranks, _spectrum, _correlation)]


def _curves_of_days(result: xr.Dataset, subject: str | None) -> Sequence[Panel]:
    panels = []
    for extreme in result["extreme"].values if "extreme" in result.coords else []:
        own = result.sel(extreme=extreme)
        if subject in (None, own["extreme_subject"].item()):
            panels.append(partial(_return_levels, own))
    for line in result["seasonal"].values:
        own = result.sel(seasonal=line, line=line)
        if subject == own["subject"].item():
            panels.append(partial(_seasons, own))
    return panels


def _mapped_lines(result: xr.Dataset, subject: str) -> list[str]:
    """Name the pooled lines to map, and then the biases of the runs that are furthest off."""
    scored = (result["subject"] == subject) & result["excess"].notnull()
    own = result["excess"].isel(line=scored.values)
    names = own["line"].values.tolist()
    pooled = [f"{subject} {score}" for score in MAPPED if f"{subject} {score}" in names]
    biases = own.isel(line=((own["score"] == "bias") & (own["of_run"] != "")).values)
    furthest = np.sort(np.argsort(-biases.values)[:MOST_MAPS])
    return [*pooled[:MOST_MAPS], *biases["line"].values[furthest].tolist()]


def _map(line: xr.Dataset, ax: Axes) -> None:
    """Map the difference of one line."""
    score = line["score"].item()
    run = line["of_run"].item()
    difference = line["difference"]
    size = abs(difference)
    marked = size > line["sampling"]
    reach = max(FLOORS_IN_SCALE * line["floor"].item(), np.nanquantile(size.values, 0.98), 1e-30)
    title = capitalised(f"{score} in {run}" if run else score)
    share = marked.sum().item() / difference.count().item()
    real = "record" if line.attrs["frequency"] == "daily" else "held-out"
    field(
        difference,
        ax,
        title=f"{title}\n{share:.0%} of the cells beyond sampling",
        label=f"emulated − {real} ({MAPPED[score] or line['units'].item()})",
        stipple=marked,
        cmap="RdBu_r",
        vmin=-reach,
        vmax=reach,
    )


def _area_mean(curves: xr.Dataset, ax: Axes) -> None:
    run = curves["run"].values
    year = curves["year"].values
    breaks = np.flatnonzero((run[1:] != run[:-1]) | (np.diff(year) != 1)) + 1
    for stretch in np.split(np.arange(len(year)), breaks):
        _against_members(ax, year[stretch], curves["area_mean"].values[:, stretch], style="-")
    name = with_units(curves["field"].item(), curves["field_units"].item())
    ax.set(title="Area mean", xlabel="Year", ylabel=name)


def _ranks(curves: xr.Dataset, ax: Axes) -> None:
    _against_members(ax, curves["tenth"].values, curves["rank_histogram"].values)
    ax.set(title="Rank histogram", xlabel="Tenth of the ensemble", ylabel="Share of steps")
    ax.set(xticks=curves["tenth"].values, ylim=(0, max(0.15, ax.get_ylim()[1])))
    ax.legend(frameon=False, loc="lower center")


def _spectrum(curves: xr.Dataset, ax: Axes) -> None:
    edges = [*(f"{period:g}" for period in curves["period"].values), "∞"]
    _against_members(ax, np.arange(len(edges) - 1) + 0.5, curves["spectrum"].values)
    ax.set_xticks(range(len(edges)), edges)
    ax.set(title="Spectrum", xlabel="Period (years)", ylabel="Share of annual variance")
    ax.set_ylim(bottom=0)


def _correlation(curves: xr.Dataset, ax: Axes) -> None:
    _against_members(ax, curves["distance"].values, curves["correlation"].values)
    ax.set(title="Correlation in space", xlabel="Distance (km)", ylabel="Correlation")
    if (curves["distance"] > 0).any():
        _logarithmic_x(ax)


def _return_levels(curves: xr.Dataset, ax: Axes) -> None:
    """The record's ranked years, where as many years of a member lie, and all members together."""
    periods = curves["return_period"].values
    record, low, _, high = curves["return_level"].values
    pooled = curves["pooled_return_level"].values
    _against_members(ax, periods, np.array([record, low, pooled, high]), ".", OF_DAYS_POOLED)
    name = curves["extreme_subject"].item()
    title = capitalised(curves["extreme"].item().removeprefix(f"{name} "))
    if curves.attrs["cells"] > 1:
        title += ", area mean"
    ax.set(title=title, xlabel="Return period (years)")
    ax.set_ylabel(with_units(name, curves["extreme_units"].item()))
    _logarithmic_x(ax)


def _seasons(curves: xr.Dataset, ax: Axes) -> None:
    _against_members(ax, curves["season"].values, curves["by_season"].values, ".-", OF_DAYS)
    name = with_units(curves["subject"].item(), curves["units"].item())
    ax.set(title=capitalised(curves["score"].item()), ylabel=name)


def _logarithmic_x(ax: Axes) -> None:
    """Label it with plain numbers: 1, 3, 10, or where those would touch, 100, 1000, 10000."""
    ax.set_xscale("log")
    least, greatest = ax.get_xlim()
    is_crowded = greatest > max(1000, 50 * least)
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if is_crowded else (1, 3)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())


def _against_members(
    ax: Axes, x: Array, curves: Array, style: str = ".-", labels: tuple[str, str] = OF_RUNS
) -> None:
    held_out, low, middle, high = curves
    ax.fill_between(x, low, high, color=EMULATED, alpha=0.25, lw=0, label="members, 5-95%")
    ax.plot(x, middle, color=EMULATED, lw=1.2, label=labels[0])
    ax.plot(x, held_out, style, color=ESM, lw=1, label=labels[1])
