"""The chance of an event against the warming level, and how well an ensemble pins it down.

The steps of one member are not independent: a drought lasts. Members are. So the sampling error
comes from how much the members' own shares of events differ. That error gives the number of
independent trials which would be as informative, and Wilson's interval for so many trials is the
band. It stays between 0 and 1, and is not empty where the event never occurred.
"""

from math import ceil

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import stdtrit

from emulator.core.messages import EmulatorError, listing
from emulator.plot import base
from emulator.plot.base import (
    PALETTE,
    POINTS_PER_INCH,
    canvas,
    legend_below,
    room,
    set_title,
    wrapped,
)

STEPS = ("time", "year")  # the dimensions along which one member's events are counted
MOST_LINES = 12
MOST_PANELS = 64
PANELS_IN_ONE_ROW = 3
MARKERS = "osD^vPX*"  # so that the lines can be told apart in grey too


def probability(
    events: xr.DataArray,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    confidence: float = 0.9,
) -> Figure:
    """Draw the share of steps with an event against the warming level, with its sampling band.

    events: True and False, or probabilities, over `warming`, `member` and `time` or `year`.
        NaN is left out. One more dimension, such as `region` or `esm`, gives a line for each
        label, and two give a panel for each region.
    confidence: the probability that the band holds the chance of an endless ensemble.
    """
    chance = chance_of(_checked(events), confidence)
    panels, lines = _arrangement(chance.best)
    if title is None:
        # A threshold that came from .quantile leaves that coordinate behind on the events.
        picked = base.selection(events.drop_vars("quantile", errors="ignore"))
        title = f"Chance of the event at each warming level\n{picked}"
    xlabel = base.capitalised(f"{events['warming'].attrs.get('long_name', 'global warming')} (K)")
    ylabel = "Probability (%)"
    if chance.low.notnull().any():
        ylabel += f"\nand its {100 * confidence:g}% sampling band"

    if panels is None:
        figure, ax = canvas(ax)
        drawn = _draw(ax, chance, lines)
        ax.set(xlabel=base.plain(xlabel), ylabel=ylabel)
        set_title(ax, title)
        if lines is not None:
            legend_below(ax, drawn)
        return figure
    if ax is not None:
        raise EmulatorError(
            f"These events need a panel for each {panels}, which one `ax` cannot hold. "
            f"Select one with .sel({panels}=...), or leave out `ax`."
        )
    figure = _draw_panels(chance, panels, lines, xlabel)
    width = figure.get_figwidth() * POINTS_PER_INCH
    figure.suptitle(wrapped(title, 0.9 * width, "large"))
    figure.supylabel(ylabel, size="medium", multialignment="center")
    return figure


def chance_of(events: xr.DataArray, confidence: float) -> xr.Dataset:
    """Return the `best` share of steps with an event, and its band from `low` to `high`.

    The band is NaN where there are fewer than two members.
    """
    if not 0 < confidence < 1:
        raise EmulatorError(f"confidence lies between 0 and 1, such as 0.9, not {confidence!r}.")
    if "member" not in events.dims:
        events = events.drop_vars("member", errors="ignore").expand_dims("member")
    steps = [dim for dim in STEPS if dim in events.dims]
    hits = events.sum(steps, dtype="f8").compute()
    trials = events.count(steps).compute()
    all_trials = trials.sum("member").where(lambda count: count > 0)
    share = hits.sum("member") / all_trials

    members = (trials > 0).sum("member").where(lambda count: count > 1)
    misses = hits - share * trials
    variance = (misses**2).sum("member") / all_trials**2 * members / (members - 1)
    independent = (share * (1 - share) / variance.where(variance > 0)).clip(max=all_trials)
    # Members that all agree tell nothing about persistence, so each counts as a single trial.
    independent = independent.fillna(members)

    pull = stdtrit(members - 1, (1 + confidence) / 2) ** 2 / independent
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = (centre - reach).clip(min=0), (centre + reach).clip(max=1)
    return xr.Dataset({"best": share, "low": low, "high": high})


def _checked(events: xr.DataArray) -> xr.DataArray:
    if not isinstance(events, xr.DataArray):
        raise EmulatorError("The events are one DataArray, such as fields['tas'] > 300.")
    if "warming" not in events.coords:
        raise EmulatorError(
            "The events need the coordinate `warming`, which emu.at_warming gives. "
            f"They have {listing(events.coords) or 'none'}."
        )
    if events.dtype.kind not in "biuf" or ((events < 0) | (events > 1)).any():
        raise EmulatorError(
            "The events must be True and False, or probabilities from 0 to 1. "
            "Compare the values first, as in fields['tas'] > 300."
        )
    if not events.count():
        raise EmulatorError("The events are all missing, so there is nothing to draw.")
    return events if events["warming"].ndim else events.expand_dims("warming")


def _arrangement(chance: xr.DataArray) -> tuple[str | None, str | None]:
    """Return the dimension that gets a panel for each label, and the one that gets a line."""
    dims = [str(dim) for dim in chance.dims if dim != "warming"]
    dims.sort(key=lambda dim: (chance.sizes[dim] <= MOST_LINES, dim != "region"))
    lines = dims.pop() if dims and chance.sizes[dims[-1]] <= MOST_LINES else None
    panels = dims.pop() if dims else None
    if dims or (panels is not None and chance.sizes[panels] > MOST_PANELS):
        sizes = [f"{size} {dim}" for dim, size in chance.sizes.items() if dim != "warming"]
        raise EmulatorError(
            f"A figure holds {MOST_PANELS} panels of {MOST_LINES} lines, and the events have "
            f"{listing(sizes)}. Select some with .sel, or average with .mean."
        )
    return panels, lines


def _draw(ax: Axes, chance: xr.Dataset, lines: str | None) -> list[Line2D]:
    drawn = []
    count = 1 if lines is None else chance.sizes[lines]
    for number in range(count):
        line = 100 * (chance if lines is None else chance.isel({lines: number})).sortby("warming")
        levels = line["warming"].values
        colour = PALETTE[number % len(PALETTE)]
        ax.fill_between(levels, line.low, line.high, color=colour, alpha=0.2, linewidth=0)
        # Lines too, as a lone level has no band.
        ax.vlines(levels, line.low, line.high, color=colour, linewidth=0.8)
        drawn += ax.plot(
            levels,
            line.best,
            color=colour,
            marker=MARKERS[number % len(MARKERS)],
            markersize=4,
            linestyle="-" if number < len(PALETTE) else "--",
            label=None if lines is None else _name(chance, lines, number),
        )
    if len(levels) <= 6:
        ax.set_xticks(levels, [f"{level:g}" for level in levels])
    ax.set_ylim(0, min(ax.get_ylim()[1], 102))
    return drawn


def _draw_panels(chance: xr.Dataset, panels: str, lines: str | None, xlabel: str) -> Figure:
    count = chance.sizes[panels]
    columns = count if count <= PANELS_IN_ONE_ROW else ceil(count**0.5)
    rows = ceil(count / columns)
    size = (max(6.4, 2.5 * columns), 2.1 * rows + 1.6)
    figure = pyplot.figure(figsize=size, layout="constrained")
    for number in range(count):
        _, ax = canvas(figure.add_subplot(rows, columns, number + 1))
        drawn = _draw(ax, chance.isel({panels: number}), lines)
        set_title(ax, _name(chance, panels, number))
        if number >= count - columns:  # no panel lies below it
            ax.set_xlabel(wrapped(xlabel, room(ax), "medium"))
    top = max(ax.get_ylim()[1] for ax in figure.axes)
    for ax in figure.axes:
        ax.set_ylim(0, top)
    if lines is not None:
        labels = [wrapped(str(line.get_label()), 110, "medium") for line in drawn]
        figure.legend(drawn, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _name(chance: xr.Dataset, dim: str, number: int) -> str:
    return base.label(dim, chance[dim].values[number])
