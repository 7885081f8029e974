"""What all pictures share: their colours, their axes, and text that keeps to its own panel."""

import calendar
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib import pyplot, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from emulator.core.arrays import Array
from emulator.core.grid import Grid, within_180
from emulator.core.messages import EmulatorError

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
EMULATED = PALETTE[0]
ESM = PALETTE[1]
POINTS_PER_INCH = 72


def plain(text: object) -> str:
    """Keep a user's text from being read as mathtext."""
    return str(text).replace("$", r"\$")


def with_units(name: object, units: object) -> str:
    return plain(f"{name} ({units})" if units else name)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def canvas(ax: Axes | None) -> tuple[Figure, Axes]:
    """Return the axes to draw into, which are new unless they were given, and their figure."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=(6.4, 4.2), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return cast(Figure, ax.figure), ax


def room(ax: Axes) -> float:
    """Return the width, in points, that `ax` can count on once its neighbours have theirs."""
    cell = ax.get_subplotspec()
    if cell is None:
        share = ax.get_position().width
    else:
        share = 0.8 * len(cell.colspan) / cell.get_gridspec().ncols  # the rest is for the y axis
    return float(share * ax.figure.bbox.width / ax.figure.dpi * POINTS_PER_INCH)


def text_width(text: str, size: float | str) -> float:
    """Return the width of one line, in points."""
    font = FontProperties(size=size)
    width, _, _ = TextToPath().get_text_width_height_descent(text, font, ismath=False)
    return float(width)


def wrapped(text: str, width: float, size: float | str) -> str:
    """Break each line that is wider than `width` points. No layout engine does this."""
    lines = []
    for line in text.splitlines():
        letters = len(line)
        if line.strip():
            letters = int(letters * width / text_width(line, size))
        lines += textwrap.wrap(line, max(letters, 10))
    return plain("\n".join(lines))


def set_title(ax: Axes, *lines: str) -> None:
    ax.set_title(wrapped("\n".join(lines), room(ax), rcParams["axes.titlesize"]))


def legend_below(ax: Axes, handles: Sequence[Artist] = ()) -> None:
    """Put the legend under the x axis and its label, where it can hide no data."""
    handles = handles or ax.get_legend_handles_labels()[0]
    size = FontProperties(size=rcParams["legend.fontsize"]).get_size_in_points()
    key_and_gaps = 4.5 * size
    labels = [wrapped(str(each.get_label()), room(ax) - key_and_gaps, size) for each in handles]
    widest = max(text_width(line, size) for label in labels for line in label.split("\n"))
    drop = 3.2 * rcParams["font.size"] / POINTS_PER_INCH  # past the ticks and the label
    ax.legend(
        handles,
        labels,
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -drop, ax.figure.dpi_scale_trans),
        ncols=max(1, int(room(ax) // (widest + key_and_gaps))),
        columnspacing=1.2,
    )


# Ticks whose labels do not touch, however narrow the layout makes their axis

DEGREE_STEPS = (1, 1.5, 2, 3, 5, 6, 10)
DECIMAL_STEPS = (1, 2, 2.5, 5, 10)
MOST_INTERVALS = 8
LETTER_WIDTH = 0.65  # of the font's size
GAP = 1.2  # between labels, in the same measure


class RoomyTicks(Locator):
    """Round ticks, as many as fit. Matplotlib's own assume that labels are short."""

    def __init__(self, axis: Axis, label: Callable[[float], str], steps: tuple[float, ...]) -> None:
        self.along = axis
        self.label = label
        self.steps = steps

    def __call__(self) -> list[float]:
        low, high = sorted(self.along.get_view_interval())
        for intervals in range(MOST_INTERVALS, 0, -1):
            candidates = MaxNLocator(intervals, steps=self.steps).tick_values(low, high)
            ticks = [float(tick) for tick in candidates if low <= tick <= high]
            if len(ticks) < 2 or self._fit(ticks, high - low):
                return ticks
        return [ticks[len(ticks) // 2]]

    def _fit(self, ticks: list[float], span: float) -> bool:
        ax = self.along.axes
        if self.along is ax.xaxis:
            pixels = ax.bbox.width
            label_size = LETTER_WIDTH * max(len(self.label(tick)) for tick in ticks)
        else:
            pixels = ax.bbox.height
            label_size = 1
        points = pixels / ax.figure.dpi * POINTS_PER_INCH
        font_size = float(self.along.majorTicks[0].label1.get_fontsize())
        return bool(np.diff(ticks).min() / span * points >= (label_size + GAP) * font_size)


def set_ticks(axis: Axis, label: Callable[[float], str], steps: tuple[float, ...]) -> None:
    axis.set_major_locator(RoomyTicks(axis, label, steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(value)))


# The words of titles: what is shown, and where

# How to word a dimension of which one label was selected. Others are given as "name label".
SELECTIONS = {
    "warming": "{} K of warming",
    "region": "{}",
    "esm": "{}",
    "variable": "{}",
    "year": "{}",
    "season": "{}",
}
WORTH_A_MENTION = (*SELECTIONS, "run", "member", "quantile", "month", "time")


def latitude(degrees: float, decimals: int = 2) -> str:
    return _with_hemisphere(round(degrees, decimals), "N", "S")


def longitude(degrees: float, decimals: int = 2) -> str:
    east = round(within_180(degrees), decimals)
    return "180°" if abs(east) == 180 else _with_hemisphere(east, "E", "W")


def cell(grid: Grid) -> str:
    """Say where a grid of one cell is."""
    return f"in the cell at {latitude(grid.lat[0])}, {longitude(grid.lon[0])}"


def box(south: float, north: float, west: float, east: float) -> str:
    return f"{latitude(south)} to {latitude(north)}, {longitude(west)} to {longitude(east)}"


def selection(data: xr.DataArray) -> str:
    """Say which member, date, region and so on were picked out of a larger array."""
    picked = [name for name in WORTH_A_MENTION if name in data.coords and data[name].size == 1]
    return ", ".join(label(name, data[name].values.ravel()[0]) for name in picked)


def label(dimension: str, value: Any) -> str:
    """Word one label along a dimension, such as "member 3" or "1.5 K of warming"."""
    if dimension == "month" and value in range(1, 13):
        return calendar.month_name[int(value)]
    if dimension == "time" and not isinstance(value, np.number):
        return str(value).replace("T", " ").split()[0]  # the date, without its hour
    text = f"{value:g}" if isinstance(value, float | np.floating) else str(value)
    if dimension in SELECTIONS:
        return SELECTIONS[dimension].format(text)
    return f"{dimension} {text}"


def _with_hemisphere(degrees: float, positive: str, negative: str) -> str:
    if degrees == 0:
        return "0°"
    return f"{abs(degrees):.7g}°{positive if degrees > 0 else negative}"


# A map's colour scale, and the bar that explains it

# Whether values lie (below, above) the scale, and which ends of the bar are then pointed.
POINTED_ENDS = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


def colour_scale(values: Array, style: dict[str, Any], name: str) -> dict[str, Any]:
    """Complete the user's `style`. The scale leaves out 1% of the values at each end."""
    known = values[np.isfinite(values)]
    if not known.size:
        raise EmulatorError(f"{name} has no values to map.")
    style = {key: style[key] for key in style if style[key] is not None}
    if "norm" in style:
        return style
    low, high = np.quantile(known, [0.01, 0.99])
    if low == high:  # a field that is nearly all zero would otherwise lose its few events
        low = known.min()
        high = known.max()
    scale: dict[str, Any] = {"cmap": "viridis", "vmin": low, "vmax": high} | style
    if scale["vmin"] < 0 < scale["vmax"]:
        return about_zero(max(-low, high), "RdBu_r", style)
    return scale


def about_zero(reach: float, cmap: str, style: dict[str, Any]) -> dict[str, Any]:
    """Complete `style` to reach as far below zero as above it, so that zero is white."""
    style = {key: style[key] for key in style if style[key] is not None}
    if "norm" in style:
        return {"cmap": cmap} | style
    given = max(-style.get("vmin", 0), style.get("vmax", 0))
    reach = given if given > 0 else reach or 1
    return {"cmap": cmap, "vmin": -reach, "vmax": reach} | style


def colour_bar(ax: Axes, drawn: ScalarMappable, values: Array, label: str) -> None:
    below = bool(np.nanmin(values) < drawn.norm.vmin)
    above = bool(np.nanmax(values) > drawn.norm.vmax)
    bar = ax.figure.colorbar(
        drawn, ax=ax, location="bottom", shrink=0.75, aspect=30, extend=POINTED_ENDS[below, above]
    )
    bar.set_label(wrapped(label, room(ax), rcParams["axes.labelsize"]))
    if type(drawn.norm) is Normalize:  # other scales, such as a logarithmic one, bring their ticks
        span = float(np.ptp(drawn.get_clim()))
        set_ticks(bar.ax.xaxis, lambda value: _tick_label(value, span), DECIMAL_STEPS)


def _tick_label(value: float, span: float) -> str:
    """Write a number whole. Matplotlib's shared power of ten would run into the bar's label."""
    if abs(value) < 1e-9 * span:
        return "0"
    return f"{value:.7g}".replace("e-0", "e-").replace("e+0", "e").replace("-", "−")
