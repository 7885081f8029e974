"""Put a global-mean pathway on the temperature scale of the ESM that was emulated.

A pathway usually holds anomalies, while the emulator was fitted on the ESM's absolute global mean.
Aligning adds one number to the whole pathway. It comes from a baseline period, a reference
temperature or both, or else from the first years that the pathway shares with the training runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from numbers import Integral, Real
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, log, warn
from emulator.core.samples import Run
from emulator.core.smoothing import SHORTEST_SPAN, smooth
from emulator.core.years import LAST_YEAR, Years, covers, cut, span_text, year_range
from emulator.drivers.driver import Driver
from emulator.drivers.reading import read_series
from emulator.drivers.series import KELVIN_RANGE, Series

# --- The ESM's absolute temperature at zero warming, to which anomalies and levels are added.

PREINDUSTRIAL = range(1850, 1901)  # as the IPCC defines it
REFERENCE = "--reference (reference=), the ESM's absolute temperature in K at zero anomaly"
TELL_ONCE = " To tell the model once, use `emulator preindustrial` (`with_preindustrial`)."


@dataclass(frozen=True)
class Zero:
    kelvin: float
    description: str  # such as "the reference, 287.000 K"


def find_zero(
    runs: Sequence[Run], baseline: range, reference: float | None, preindustrial: float | None
) -> Zero:
    """Return the ESM's temperature over the baseline.

    The `reference` of this call counts first. The `preindustrial` temperature that the model was
    told stands for 1850-1900, and for earlier years that its runs lack. Else the runs say.
    """
    if reference is not None:
        kelvin = check_kelvin(reference, REFERENCE)
        return Zero(kelvin, f"the reference, {kelvin:.3f} K")
    esm = esm_means(runs)
    covered = all(year in esm for year in baseline)
    is_early = baseline.stop <= PREINDUSTRIAL.stop
    if preindustrial is not None and (baseline == PREINDUSTRIAL or (is_early and not covered)):
        return Zero(preindustrial, f"the ESM's pre-industrial temperature, {preindustrial:.3f} K")
    if not covered:
        raise EmulatorError(
            f"The training runs ({min(esm)}-{max(esm)}) do not cover the baseline "
            f"{span_text(baseline)}. Choose a --baseline (baseline=) that they cover, or give "
            f"{REFERENCE}.{TELL_ONCE if is_early else ''}"
        )
    kelvin = float(np.mean([esm[year] for year in baseline]))
    return Zero(kelvin, f"the ESM's mean over {span_text(baseline)}, {kelvin:.3f} K")


def check_kelvin(value: object, meaning: str) -> float:
    """Refuse what cannot be a global mean temperature in K."""
    lowest, highest = KELVIN_RANGE
    if not (isinstance(value, Real) and lowest <= float(value) <= highest):
        raise EmulatorError(f"{value!r} cannot be {meaning}. For °C, add 273.15.")
    return float(value)


def esm_means(runs: Sequence[Run]) -> dict[int, float]:
    """Return the ESM's global mean in each year, in K. A history that runs share counts once."""
    years = np.concatenate([run.years for run in runs])
    samples = np.concatenate([run.samples for run in runs])
    means = np.concatenate([run.global_mean for run in runs])
    weights = 1 / np.bincount(samples)[samples]
    distinct, position = np.unique(years, return_inverse=True)
    averages = np.bincount(position, means * weights) / np.bincount(position, weights)
    return dict(zip(distinct.tolist(), averages.tolist(), strict=True))


# --- Warnings about a driver that can be used, but may not give what its user expects.

RANGE_SLACK = 0.01  # K

# Roughness is the median size of second differences over 40 years. Weather gives 0.1 K or more.
# Eruptions and the kinks of an interpolated table touch too few years to move a median.
ROUGH = 0.05  # K
ROUGH_YEARS = 40
FEWEST_BENDS = 8

HELD = 0.1  # K: a driver that varies less than this is held at one level
NEAR_ZERO = 0.5  # K: a pathway that starts from its own zero has no level to lose
OBSERVED_WARMING = 2.0  # K: a pathway that starts above this does not start from today's climate


def warn_if_flattened(source: str, anomalies: Array, aligned: Array) -> None:
    """Warn if default alignment throws away a level of warming that the user seems to mean.

    That alignment keeps only the changes of a driver. `anomalies` is the whole driver, and
    `aligned` is its values in the years where it is made to meet the ESM. Both are in K.
    """
    level = float(aligned.mean())
    always_held = np.ptp(anomalies) < HELD
    starts_held = np.ptp(aligned) < HELD and abs(level) > NEAR_ZERO
    if always_held or starts_held or abs(level) > OBSERVED_WARMING:
        warn(
            f"{source} starts at an anomaly of {level:.2f} K, but with no baseline or reference "
            "only its changes count: any other level would give the same climate. Say what zero "
            "means, with --baseline 1850-1900 (baseline=(1850, 1900)) if the training runs cover "
            "those years, or with --reference (reference=), the ESM's temperature in K at zero."
        )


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


def warn_if_outside(driver: Driver, runs: Sequence[Run]) -> None:
    """Warn if the driver is warmer or colder than any year of the training runs."""
    trained = np.concatenate([run.global_mean for run in runs])
    low = trained.min()
    high = trained.max()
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


# --- Put a global-mean pathway on the temperature scale of the ESM that was emulated.

ALIGNED_YEARS = 20
SAME_RUN = 1e-3  # K: a driver this near to a training run in every year is that run


@dataclass(frozen=True, eq=False)
class Pathway:
    """A whole series, dated and smoothed, but not yet aligned."""

    source: str
    years: range
    values: Array  # (years,) absolute K if `absolute`, else anomalies in K
    absolute: bool

    def during(self, years: range) -> Array:
        return cut(self.values, self.years, years)


@dataclass(frozen=True)
class Alignment:
    """What to add to a pathway, and why."""

    offset: float  # K
    sentence: str
    assumed: bool = False  # it rests on a guess, so the user is told even when not verbose


def prepare_driver(
    driver: Any,
    runs: Sequence[Run],
    *,
    true_global_mean: bool,
    years: Years | None = None,
    baseline: Years | None = None,
    reference: float | None = None,
    select: Mapping[str, object] | None = None,
    smoothing: int = 0,
    first_year: int | None = None,
    preindustrial: float | None = None,
) -> Driver:
    """Read a pathway, smooth and align the whole of it, then cut it to `years`."""
    _check_options(smoothing, first_year)
    wanted = None if years is None else year_range(years)
    period = None if baseline is None else year_range(baseline, "baseline")

    series = read_series(driver, select=select)
    span = _span(series, wanted, first_year)
    same_runs = _runs_with_values(series.values, span, runs)
    name = getattr(driver, "name", None)
    source = f"the training run {name}" if name in same_runs else series.source
    pathway = Pathway(source, span, smooth(series.values, smoothing), series.absolute)
    notes = series.notes
    if smoothing:
        notes += (f"{source} was smoothed over {smoothing} years.",)

    wanted = wanted or span
    if not covers(span, wanted):
        raise EmulatorError(
            f"{source} covers {span_text(span)}, but --years (years=) asks for "
            f"{span_text(wanted)}. Ask for years within it, or extend it."
        )
    alignment = _align(pathway, runs, period, reference, preindustrial)
    values = pathway.during(wanted) + alignment.offset
    past = pathway.during(range(span.start, wanted.start)) + alignment.offset
    future = pathway.during(range(wanted.stop, span.stop)) + alignment.offset
    result = Driver(wanted, values, source, alignment.sentence, notes, past=past, future=future)

    _report(notes, alignment)
    if not same_runs:
        enough_to_judge = len(wanted) >= ROUGH_YEARS
        warn_if_rough(source, values if enough_to_judge else pathway.values)
    warn_if_outside(result, runs)
    if not true_global_mean:
        warn_of_regional_mean()
    return result


def _check_options(smoothing: object, first_year: object) -> None:
    if not isinstance(smoothing, Integral) or (smoothing and int(smoothing) < SHORTEST_SPAN):
        raise EmulatorError(
            f"--smoothing (smoothing=) takes 0, or {SHORTEST_SPAN} or more whole years."
        )
    is_year = isinstance(first_year, Integral) and 0 <= int(first_year) <= 9999
    if first_year is not None and not is_year:
        raise EmulatorError(f"--first-year (first_year=) takes a year, not {first_year!r}.")


def _span(series: Series, wanted: range | None, first_year: int | None) -> range:
    """Return the years of the whole series."""
    count = len(series.values)
    if series.years is not None:
        if first_year not in (None, series.years[0]):
            raise EmulatorError(
                f"{series.source} has its own years, from {series.years[0]}. Drop --first-year "
                "(first_year=); --years (years=) cuts a driver."
            )
        first_year = int(series.years[0])
    elif first_year is None and wanted is not None and len(wanted) == count:
        first_year = wanted.start
    if first_year is None and series.index_start is not None:
        first_year = series.index_start
        log.warning(f"{series.source}: its index was taken as years, from {first_year}.")
    if first_year is None:
        raise EmulatorError(
            f"{series.source} has {count} values but no years. Give the year of the first with "
            "--first-year (first_year=), or add a column named year."
        )
    return range(first_year, first_year + count)


def _align(
    pathway: Pathway,
    runs: Sequence[Run],
    baseline: range | None,
    reference: float | None,
    preindustrial: float | None,
) -> Alignment:
    if baseline is not None:
        return _by_baseline(pathway, baseline, find_zero(runs, baseline, reference, preindustrial))
    if reference is not None:
        return _by_reference(pathway, check_kelvin(reference, REFERENCE))
    if pathway.absolute:
        return Alignment(0.0, "The driver's absolute temperatures were used as they are.")
    return _by_first_shared_years(pathway, runs)


def _by_reference(pathway: Pathway, reference: float) -> Alignment:
    if pathway.absolute:
        raise EmulatorError(
            f"{pathway.source} holds absolute temperatures, but --reference (reference=) is for "
            "anomalies. Drop it, or add the --baseline (baseline=) that it stands for."
        )
    sentence = f"The driver's anomalies were added to the reference, {reference:.3f} K."
    return Alignment(reference, sentence)


def _by_baseline(pathway: Pathway, baseline: range, zero: Zero) -> Alignment:
    level = zero.kelvin
    target = zero.description
    if covers(pathway.years, baseline):
        offset = level - pathway.during(baseline).mean()
        return Alignment(offset, f"The driver's mean over the baseline was aligned to {target}.")
    start = pathway.years.start
    if start >= baseline.stop and not pathway.absolute:
        sentence = f"The driver starts in {start}, so it was taken as already relative to {target}."
        return Alignment(level, sentence, assumed=True)
    remedy = "drop it to use the values as they are"
    if not pathway.absolute:
        remedy = f"give in its place {REFERENCE}"
    raise EmulatorError(
        f"{pathway.source} ({span_text(pathway.years)}) does not cover the baseline "
        f"{span_text(baseline)}. Choose a --baseline (baseline=) that it covers, or {remedy}."
    )


def _by_first_shared_years(pathway: Pathway, runs: Sequence[Run]) -> Alignment:
    esm = esm_means(runs)
    shared = [year for year in pathway.years if year in esm][:ALIGNED_YEARS]
    if not shared:
        raise EmulatorError(
            f"{pathway.source} holds anomalies for {span_text(pathway.years)}, and the training "
            f"runs ({min(esm)}-{max(esm)}) share none of those years. Give its --baseline "
            f"(baseline=), or {REFERENCE}."
        )
    anomalies = pathway.values[np.array(shared) - pathway.years.start]
    warn_if_flattened(pathway.source, pathway.values, anomalies)
    offset = float(np.mean(np.array([esm[year] for year in shared]) - anomalies))
    sentence = (
        "With no baseline or reference, the driver was aligned to the ESM over "
        f"{span_text(shared)}, the first years that they share: zero anomaly is {offset:.3f} K."
    )
    return Alignment(offset, sentence, assumed=True)


def shared_baseline(
    pathways: Sequence[Series],
    models: Sequence[Sequence[Run]],
    years: Years | None,
    first_year: int | None,
) -> range:
    """Return the first years that all these pathways share with the runs of all the models."""
    wanted = None if years is None else year_range(years)
    shared = set.intersection(*(set(esm_means(runs)) for runs in models))
    for series in pathways:
        shared &= set(_span(series, wanted, first_year))
        if np.ptp(series.values) < HELD:
            raise EmulatorError(
                f"{series.source} is held at one absolute temperature, which is a different "
                "warming in each ESM. Ask for a warming level: --warming (`at_warming`)."
            )
    if not shared:
        raise EmulatorError(
            "The driver holds absolute temperatures, and shares no year with all the models, so "
            "it cannot be aligned to each. Give anomalies, with their --baseline (baseline=)."
        )
    first = min(shared)
    count = len(list(takewhile(shared.__contains__, range(first, first + ALIGNED_YEARS))))
    return range(first, first + count)


def _runs_with_values(values: Array, span: range, runs: Sequence[Run]) -> list[str]:
    """Name the training runs that have these very values in the years of `span`."""
    names = []
    for run in runs:
        run_span = range(run.years[0], run.years[-1] + 1)
        if not covers(run_span, span):
            continue
        if np.abs(cut(run.global_mean, run_span, span) - values).max() < SAME_RUN:
            names.append(run.name)
    return names


def _report(notes: Sequence[str], alignment: Alignment) -> None:
    for note in notes:
        log.warning(note)
    if alignment.assumed:
        log.warning(alignment.sentence)
    else:
        log.info(alignment.sentence)


# --- Drivers that hold the global mean at one level of warming, year after year.

FIRST_YEAR = 2001  # the years only number the steps, and from here they fit NumPy's dates
YEARS = 30
LARGEST_LEVEL = 20.0  # K. More than this is an absolute temperature, given by mistake.


def steady_drivers(
    warming: Any,
    runs: Sequence[Run],
    *,
    true_global_mean: bool,
    years: int | Years | None = None,
    baseline: Years | None = None,
    reference: float | None = None,
    preindustrial: float | None = None,
) -> dict[float, Driver]:
    """Return a constant driver for each level of `warming`, in K above the baseline.

    Such a driver has no past. So the climate is the one that is typical of that temperature in
    the training runs, as in the IPCC's warming levels, and not that of a world in equilibrium.
    """
    levels = check_levels(warming)
    span = _steady_years(YEARS if years is None else years)
    period = PREINDUSTRIAL if baseline is None else year_range(baseline, "baseline")
    zero = find_zero(runs, period, reference, preindustrial)
    alignment = f"Warming is counted from {zero.description}."
    log.info(alignment)
    _warn_if_outside(levels, zero, runs)
    if not true_global_mean:
        warn_of_regional_mean()
    return {
        level: Driver(
            years=span,
            values=np.full(len(span), zero.kelvin + level),
            source=f"a steady climate at {level:g} K of warming",
            alignment=alignment,
            notes=(),
            past=None,
        )
        for level in levels
    }


def check_levels(warming: Any) -> list[float]:
    """Return one level or several as a list of distinct numbers."""
    try:
        levels = np.array(warming, "f8", ndmin=1)
    except (TypeError, ValueError):
        levels = np.empty(0)
    if levels.ndim != 1 or not levels.size or not np.all(np.abs(levels) <= LARGEST_LEVEL):
        raise EmulatorError(
            "--warming (warming=) takes levels in K above the baseline, such as 1.5,2,3 or "
            f"[1.5, 2, 3], not {warming!r:.80}."
        )
    # np.arange(1, 2, 0.1) holds 1.2000000000000002, which `sel(warming=1.2)` would not find.
    rounded = [round(level, 6) for level in levels.tolist()]
    if len(set(rounded)) < len(rounded):
        raise EmulatorError(f"A warming level is given twice in {listing(rounded)}. Drop one.")
    return rounded


def _steady_years(years: Any) -> range:
    """One number is a count of years here, since a steady climate belongs to no date."""
    if not isinstance(years, Integral):
        return year_range(years)
    most = LAST_YEAR - FIRST_YEAR + 1
    if not 1 <= int(years) <= most:
        raise EmulatorError(
            f"At warming levels, --years (years=) is a count from 1 to {most:,}, not {years}."
        )
    return range(FIRST_YEAR, FIRST_YEAR + int(years))


def _warn_if_outside(levels: Sequence[float], zero: Zero, runs: Sequence[Run]) -> None:
    trained = np.concatenate([run.global_mean for run in runs]) - zero.kelvin
    lowest = trained.min() - RANGE_SLACK
    highest = trained.max() + RANGE_SLACK
    outside = [f"{level:g}" for level in levels if not lowest <= level <= highest]
    if outside:
        warn(
            f"The training runs span {trained.min():.2f} to {trained.max():.2f} K of warming, so "
            f"the response at {listing(outside)} K is extrapolated. Check the baseline, or keep "
            "to levels within that range."
        )
