"""What drives the response: a pathway of global mean temperature, or a level of warming.

A pathway is read, smoothed and aligned as a whole, and only then cut to the years that are wanted.
So a window of years has the same values as the whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.messages import EmulatorError, listing, log, option, warn
from emulator.core.smoothing import SHORTEST_SPAN, smooth
from emulator.core.years import LAST_YEAR, Years, covers, span_text, year_range
from emulator.drivers.alignment import PREINDUSTRIAL, Scale, align, check_levels
from emulator.drivers.reading import read_series

RANGE_SLACK = 0.01  # K

# Roughness is the median size of second differences over 40 years. Weather gives 0.1 K or more.
# Eruptions and the kinks of an interpolated table touch too few years to move a median.
ROUGH = 0.05  # K
ROUGH_YEARS = 40
FEWEST_BENDS = 8

FIRST_YEAR = 2001  # the years only number the steps, and from here they fit NumPy's dates
YEARS = 30


@dataclass(frozen=True, eq=False)
class Driver:
    """The global mean temperature in the years to generate, and all else that forces them."""

    years: range
    values: Array  # (years,) float64, absolute K on the ESM's scale
    source: str
    alignment: str  # one sentence
    notes: tuple[str, ...]
    # The same pathway in the years before `years`, as far back as it goes, since the response
    # remembers how fast the world has warmed. None asks for the climate that is typical of each
    # temperature in the training runs, however it was reached.
    past: Array | None = None
    predictors: dict[str, Array] = field(default_factory=dict)  # the user's own, over `years`
    future: Array | None = None  # the same pathway in the years after `years`
    # Each predictor in the year before `years` and in the year after, or NaN where it has ended.
    predictors_around: dict[str, tuple[float, float]] = field(default_factory=dict)
    run: str | None = None  # the training run that it is, if it is one

    def widened(self) -> "Driver":
        """Add the year before and the year after, where the pathway and its predictors have them.

        A side of which nothing is known (`past` or `future` is None) repeats its outermost year.
        """
        before = self.values[:1] if self.past is None else self.past[-1:]
        after = self.values[-1:] if self.future is None else self.future[:1]
        around = {name: np.array(self.predictors_around[name]) for name in self.predictors}
        if self.years.start == 0 or any(np.isnan(pair[0]) for pair in around.values()):
            before = before[:0]
        if any(np.isnan(pair[1]) for pair in around.values()):
            after = after[:0]
        kept = slice(1 - len(before), 1 + len(self.years) + len(after))
        predictors = {
            name: np.concatenate([pair[:1], self.predictors[name], pair[1:]])[kept]
            for name, pair in around.items()
        }
        return replace(
            self,
            years=range(self.years.start - len(before), self.years.stop + len(after)),
            values=np.concatenate([before, self.values, after]),
            past=None if self.past is None else self.past[: len(self.past) - len(before)],
            future=None if self.future is None else self.future[len(after) :],
            predictors=predictors,
            predictors_around={},
        )

    def checksum(self) -> str:
        """Identify its years, and its values and predictors in them."""
        return checksum(np.concatenate([self.years, self.values, *self.predictors.values()]))


def prepare_driver(
    source: Any,
    scale: Scale,
    *,
    years: Years | None = None,
    baseline: Years | None = None,
    reference: float | None = None,
    select: Mapping[str, object] | None = None,
    smoothing: int | None = None,
    first_year: int | None = None,
) -> Driver:
    """Read a pathway, smooth and align the whole of it, then cut it to `years`."""
    smoothing = smoothing or 0
    _check_options(smoothing, first_year)
    wanted = None if years is None else year_range(years)
    period = None if baseline is None else year_range(baseline, "baseline")

    pathway = read_series(source, select=select).dated(first_year, wanted)
    same_runs = scale.runs_like(pathway)
    name = getattr(source, "name", None)
    run = name if name in same_runs else None
    if run is not None:
        pathway = replace(pathway, source=f"the training run {run}")
    if smoothing:
        notes = (*pathway.notes, f"{pathway.source} was smoothed over {smoothing} years.")
        pathway = replace(pathway, values=smooth(pathway.values, smoothing), notes=notes)

    span = pathway.span
    wanted = wanted or span
    if not covers(span, wanted):
        raise EmulatorError(
            f"{pathway.source} covers {span_text(span)}, but {option('years')} asks for "
            f"{span_text(wanted)}. Ask for years within it, or extend it."
        )
    offset, sentence, assumed = align(pathway, scale, period, reference)
    driver = Driver(
        years=wanted,
        values=pathway.during(wanted) + offset,
        source=pathway.source,
        alignment=sentence,
        notes=pathway.notes,
        past=pathway.during(range(span.start, wanted.start)) + offset,
        future=pathway.during(range(wanted.stop, span.stop)) + offset,
        run=run,
    )

    for note in driver.notes:
        log.warning(note)
    (log.warning if assumed else log.info)(sentence)
    if not same_runs:
        enough_to_judge = len(wanted) >= ROUGH_YEARS
        warn_if_rough(driver.source, driver.values if enough_to_judge else pathway.values)
    _warn_if_outside(driver, scale)
    if not scale.is_global:
        warn_of_regional_mean()
    return driver


def steady_drivers(
    warming: Any,
    scale: Scale,
    *,
    years: int | Years | None = None,
    baseline: Years | None = None,
    reference: float | None = None,
) -> dict[float, Driver]:
    """Return a constant driver for each level of `warming`, in K above the baseline.

    Such a driver has no past. So the climate is the one that is typical of that temperature in
    the training runs, as in the IPCC's warming levels, and not that of a world in equilibrium.
    """
    levels = check_levels(warming)
    span = _steady_years(YEARS if years is None else years)
    period = PREINDUSTRIAL if baseline is None else year_range(baseline, "baseline")
    zero, origin = scale.zero(period, reference)
    alignment = f"Warming is counted from {origin}."
    log.info(alignment)
    _warn_of_levels_outside(levels, zero, scale)
    if not scale.is_global:
        warn_of_regional_mean()
    return {
        level: Driver(
            years=span,
            values=np.full(len(span), zero + level),
            source=f"a steady climate at {level:g} K of warming",
            alignment=alignment,
            notes=(),
            past=None,
        )
        for level in levels
    }


def _steady_years(years: Any) -> range:
    """One number is a count of years here, since a steady climate belongs to no date."""
    if not isinstance(years, Integral):
        return year_range(years)
    most = LAST_YEAR - FIRST_YEAR + 1
    if not 1 <= int(years) <= most:
        raise EmulatorError(
            f"At warming levels, {option('years')} is a count from 1 to {most:,}, not {years}."
        )
    return range(FIRST_YEAR, FIRST_YEAR + int(years))


def _check_options(smoothing: object, first_year: object) -> None:
    if not isinstance(smoothing, Integral) or (smoothing and int(smoothing) < SHORTEST_SPAN):
        raise EmulatorError(
            f"{option('smoothing')} takes 0, or {SHORTEST_SPAN} or more whole years."
        )
    is_year = isinstance(first_year, Integral) and 0 <= int(first_year) <= 9999
    if first_year is not None and not is_year:
        raise EmulatorError(f"{option('first_year')} takes a year, not {first_year!r}.")


def warn_if_rough(source: str, values: Array) -> None:
    """Warn if annual `values`, in K, hold weather as well as warming."""
    bends = np.abs(np.diff(values, 2))
    if len(bends) < FEWEST_BENDS:
        return
    windows = np.lib.stride_tricks.sliding_window_view(bends, min(len(bends), ROUGH_YEARS))
    if np.median(windows, axis=1).max() > ROUGH:
        warn(
            f"{source} has year-to-year variability of its own. The emulator adds the ESM's, so it "
            "would be counted twice. Remove it with --smoothing 50 (smoothing=50)."
        )


def _warn_if_outside(driver: Driver, scale: Scale) -> None:
    """Warn if the driver is warmer or colder than any year of the training runs."""
    low, high = scale.trained_range
    excess = np.maximum(low - driver.values, driver.values - high)
    count = np.count_nonzero(excess > RANGE_SLACK)
    if count:
        worst = int(excess.argmax())
        warn(
            f"{driver.source} leaves the trained range, {low:.2f} to {high:.2f} K, in {count} of "
            f"its years, and reaches {driver.values[worst]:.2f} K in {driver.years[worst]}. The "
            "response is extrapolated there. Check the alignment, or cut it with --years (years=)."
        )


def warn_of_regional_mean() -> None:
    """Warn that the model's predictor is not what a global pathway describes."""
    warn(
        "This model was trained on a land or regional mean, not the global mean, so a global "
        "pathway misstates local warming. Train it with --global-mean (global_mean=)."
    )


def _warn_of_levels_outside(levels: list[float], zero: float, scale: Scale) -> None:
    low, high = (kelvin - zero for kelvin in scale.trained_range)
    outside = [f"{level:g}" for level in levels if max(low - level, level - high) > RANGE_SLACK]
    if outside:
        warn(
            f"The training runs span {low:.2f} to {high:.2f} K of warming, so the response at "
            f"{listing(outside)} K is extrapolated. Check the baseline, or keep to levels within "
            "that range."
        )
