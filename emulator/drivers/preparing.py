"""Make a `Driver` from a pathway of global mean temperature, or from a level of warming.

A pathway is read, smoothed and aligned as a whole, and only then cut to the years that are wanted.
So a window of years has the same values as the whole.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.messages import EmulatorError, listing, log, option, warn
from emulator.core.smoothing import SHORTEST_SPAN, smooth
from emulator.core.years import LAST_YEAR, Years, covers, span_text, year_range
from emulator.drivers.alignment import PREINDUSTRIAL, Scale, align, check_levels
from emulator.drivers.driver import Driver
from emulator.drivers.reading import read_series
from emulator.drivers.series import Series

RANGE_SLACK = 0.01  # K

# Roughness is the median size of second differences over 40 years. Variability gives 0.1 K or
# more. Eruptions and the kinks of an interpolated table touch too few years to move a median.
ROUGH = 0.05  # K
ROUGH_YEARS = 40
FEWEST_BENDS = 8

FIRST_YEAR = 2001  # the years only number the steps, and from here they fit NumPy's dates
YEARS = 30


def prepare_driver(
    source: Any,
    scale: Scale,
    accepted: Accepted,
    *,
    years: Years | None = None,
    baseline: Years | None = None,
    reference: float | None = None,
    select: Mapping[str, object] | None = None,
    smoothing: int | None = None,
    first_year: int | None = None,
) -> Driver:
    """Read a pathway, smooth and align the whole of it, then cut it to `years`.

    With no `smoothing`, a pathway with variability of its own is smoothed as the runs were.
    """
    _check_options(0 if smoothing is None else smoothing, first_year)
    wanted = None if years is None else year_range(years)
    period = None if baseline is None else year_range(baseline, "baseline")

    pathway = read_series(source, select=select).dated(first_year, wanted)
    same_runs = scale.runs_like(pathway)
    name = getattr(source, "name", None)
    run = name if name in same_runs else None
    if run is not None:
        pathway = replace(pathway, source=f"the training run {run}")
    if smoothing:
        pathway = _smoothed(pathway, smoothing)
    elif not same_runs:
        pathway = _without_variability(pathway, scale.smoothing, is_forbidden=smoothing == 0)
    if not (scale.is_global or same_runs or scale.runs_like(pathway)):
        _refuse_for_regional_mean(f"{pathway.source}, a global pathway,", accepted)

    span = pathway.span
    wanted = wanted or span
    if not covers(span, wanted):
        raise EmulatorError(
            f"{pathway.source} covers {span_text(span)}, but {option('years')} asks for "
            f"{span_text(wanted)}. Ask for years within it, or extend it."
        )
    offset, sentence, assumed = align(pathway, scale, period, reference, accepted)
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
    _warn_if_outside(driver, scale)
    return driver


def steady_drivers(
    warming: Any,
    scale: Scale,
    accepted: Accepted,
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
    if not scale.is_global:
        _refuse_for_regional_mean("a level of global warming", accepted)
    zero, origin = scale.zero(period, reference)
    alignment = f"Warming is counted from {origin}."
    log.info(alignment)
    _warn_of_levels_outside(levels, zero, scale)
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


def _without_variability(pathway: Series, span: int, is_forbidden: bool) -> Series:
    """The members add the ESM's variability, so a pathway's own would count twice."""
    if not (span and _is_rough(pathway.values)):
        return pathway
    if is_forbidden:
        warn(
            f"{pathway.source} has year-to-year variability of its own. The emulator adds the "
            f"ESM's, so it is counted twice. Drop {option('smoothing', '0', '0')} to remove it."
        )
        return pathway
    return _smoothed(pathway, span, ", as in training, since it has year-to-year variability")


def _smoothed(pathway: Series, span: int, reason: str = "") -> Series:
    notes = (*pathway.notes, f"{pathway.source} was smoothed over {span} years{reason}.")
    return replace(pathway, values=smooth(pathway.values, span), notes=notes)


def _is_rough(values: Array) -> bool:
    """Tell whether annual temperatures bend sharply in most years of some stretch."""
    is_sharp = np.abs(np.diff(values, 2)) > ROUGH
    window = min(len(is_sharp), ROUGH_YEARS)
    if window < FEWEST_BENDS:
        return False
    return bool(np.convolve(is_sharp, np.ones(window), "valid").max() > window / 2)


def _refuse_for_regional_mean(what: str, accepted: Accepted) -> None:
    accepted.refuse_unless(
        "regional-mean",
        "This model follows the mean temperature of its own land or region, and not the global "
        f"mean, so {what} would misstate local warming. Train it with {option('global_mean')}, "
        f"or drive it with one of its own runs: {option('run')}.",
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
            "response is extrapolated there. Check the alignment, or cut it with "
            f"{option('years')}."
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
