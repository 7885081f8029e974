"""The pictures of a validation: curves beside the members' band, and maps of the differences."""

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing
from emulator.plot.base import EMULATED, ESM, with_units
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
}
MOST_MAPS = 6  # of the pooled runs, and again of single runs' biases
MAPS_IN_A_ROW = 3
ROW_HEIGHT = 3.4  # inches
# Margins, as shares of a row.
AROUND_CURVES = {"left": 0.07, "right": 0.99, "bottom": 0.2, "top": 0.9, "wspace": 0.35}
AROUND_MAPS = {"left": 0.04, "right": 0.99, "bottom": 0.08, "top": 0.82, "wspace": 0.16}
FLOORS_IN_SCALE = 4  # a colour scale spans at least this many, so that noise stays pale


def validation(result: xr.Dataset, subject: str, figure: Figure | None = None) -> Figure:
    """Draw the curves and maps of what `validate` found for a variable, or a pair: "tas-pr".

    Maps show emulated minus held-out, with dots where that exceeds what sampling gives.
    """
    if "fold" in result.dims:
        first = result["fold"].values.tolist()[0]
        raise EmulatorError(f"Choose one fold to draw, as in result.sel(fold={first!r}).")
    subjects = dict.fromkeys(result["subject"].values.tolist())
    if subject not in subjects:
        raise EmulatorError(f"The result covers {listing(subjects)}, not {subject!r}.")
    lines = _mapped_lines(result, subject)
    rows = [lines[first : first + MAPS_IN_A_ROW] for first in range(0, len(lines), MAPS_IN_A_ROW)]
    has_curves = subject in result["field"].values
    count = len(rows) + 1 if has_curves else len(rows)

    figure = figure or pyplot.figure()
    figure.set_size_inches(12, ROW_HEIGHT * count)
    figure.set_layout_engine("none")  # one would take longer than all the rest
    strips = list(figure.subfigures(count, squeeze=False)[:, 0])
    if has_curves:
        curves = result.sel(field=subject)
        axes = strips.pop(0).subplots(1, 4, gridspec_kw=AROUND_CURVES)
        for draw, ax in zip((_area_mean, _ranks, _spectrum, _correlation), axes, strict=True):
            draw(curves, ax)
    for strip, row in zip(strips, rows, strict=True):
        places = strip.add_gridspec(1, MAPS_IN_A_ROW, **AROUND_MAPS)
        for position, line in enumerate(row):
            _map(result.sel(line=line, map=line), strip.add_subplot(places[position]))
    return figure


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
    reach = max(FLOORS_IN_SCALE * line["floor"].item(), size.quantile(0.98).item(), 1e-30)
    title = f"{score.capitalize()} in {run}" if run else score.capitalize()
    share = marked.sum().item() / difference.count().item()
    field(
        difference,
        ax,
        title=f"{title}\n{share:.0%} of the cells beyond sampling",
        label=f"emulated − held-out ({MAPPED[score] or line['units'].item()})",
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
        ax.set_xscale("log")


def _against_members(ax: Axes, x: Array, curves: Array, style: str = ".-") -> None:
    held_out, low, median, high = curves
    ax.fill_between(x, low, high, color=EMULATED, alpha=0.25, lw=0, label="members, 5-95%")
    ax.plot(x, median, color=EMULATED, lw=1.2, label="their median")
    ax.plot(x, held_out, style, color=ESM, lw=1, label="held-out")
    ax.spines[["top", "right"]].set_visible(False)
