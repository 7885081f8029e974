"""Put a pathway on the temperature scale of the ESM that was emulated.

The emulator was fitted on the ESM's absolute global mean, in which ESMs differ by a degree or two,
while a pathway usually holds anomalies. Aligning adds one number to the whole pathway, and a wrong
one shifts every result. It comes from a baseline period, a reference temperature or both. Without
either, a pathway is taken only where its level is beyond doubt: absolute temperatures must agree
with the ESM's, and anomalies must reach back to pre-industrial times, as the model must too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Run, mean_by_year
from emulator.core.years import Years, covers, cut, span_text, year_range
from emulator.drivers.series import KELVIN_RANGE, Series

PREINDUSTRIAL = range(1850, 1901)  # as the IPCC defines it
ALIGNED_YEARS = 20
LARGEST_LEVEL = 20.0  # K. More than this is an absolute temperature, given by mistake.
SAME_RUN = 1e-3  # K: a pathway this near to a training run in every year is that run
HELD = 0.1  # K: a driver that varies less than this is held at one level
NEAR_ZERO = 0.5  # K: anomalies that start above this do not start from a pre-industrial climate
EARLY_RISE = 0.6  # K over the pre-industrial years, which 1% more CO2 a year gives, but no history

# How far one run of an ESM may lie from the others. Members of large ensembles differ by up to
# 0.15 K over 1850-1900, and by 0.2 K over a decade. Scenarios lie up to 5 K apart by 2100.
EARLY_SLACK = 0.2  # K, over the pre-industrial years
SLACK = 0.3  # K, over COMPARED_YEARS
CONTROL_SLACK = 0.5  # K, between one year of a run and the mean of a control run
COMPARED_YEARS = 10
RECENT = 1970  # runs that end sooner say little of today's climate
SCENARIOS_PART = 2025
PARTING = 0.07  # K a year, between the highest scenario and the lowest
DRIFT = 0.01  # K a year, by which a pathway may since have cooled, or outrun the highest scenario
FASTEST = 0.15  # K a year, over a decade
PAST_WARMING = 0.04  # K a year, at most, before the scenarios begin
MOST_WARMING = 2.5  # K, in any ESM by the time its scenarios part

BASELINE = option("baseline")
REFERENCE = f"{option('reference')}, the ESM's absolute temperature in K at zero anomaly"
TELL_ONCE = "`emulator preindustrial` (`with_preindustrial`)"


class Alignment(NamedTuple):
    """What to add to a pathway, and why."""

    offset: float  # K
    sentence: str
    assumed: bool = False  # it rests on a guess, so the user is told even when not verbose


@dataclass(frozen=True, eq=False)
class Scale:
    """An ESM's scale of global mean temperature, as its training runs show it."""

    runs: Sequence[Run]
    preindustrial: float | None = None  # K, if the model was told it
    is_global: bool = True  # False if the runs' means are over land or a region only
    smoothing: int = 50  # years, over which those means were smoothed

    @cached_property
    def means(self) -> dict[int, float]:
        """The ESM's global mean in each year, in K. A history that runs share counts once."""
        years, means = mean_by_year(self.runs, [run.global_mean for run in self.runs])
        return dict(zip(years.tolist(), means.tolist(), strict=True))

    @cached_property
    def trained_range(self) -> tuple[float, float]:
        """The lowest and highest global mean of any run, in K."""
        means = np.concatenate([run.global_mean for run in self.runs])
        return float(means.min()), float(means.max())

    @cached_property
    def coldest(self) -> float | None:
        """The ESM's temperature before it warmed, in K, if the model knows it."""
        reaches_back = min(self.means) < PREINDUSTRIAL.stop
        return self.trained_range[0] if reaches_back else self.preindustrial

    def zero(self, baseline: range, reference: float | None) -> tuple[float, str]:
        """Return the ESM's temperature over the baseline, in K, and words for where it is from.

        The `reference` counts first. The `preindustrial` temperature stands for 1850-1900, and
        for earlier years that the runs lack. Else the runs say.
        """
        if reference is not None:
            kelvin = check_kelvin(reference, REFERENCE)
            return kelvin, f"the reference, {kelvin:.3f} K"
        covered = all(year in self.means for year in baseline)
        is_early = baseline.stop <= PREINDUSTRIAL.stop
        is_preindustrial = baseline == PREINDUSTRIAL or (is_early and not covered)
        if self.preindustrial is not None and is_preindustrial:
            kelvin = self.preindustrial
            return kelvin, f"the ESM's pre-industrial temperature, {kelvin:.3f} K"
        if not covered:
            raise self.lacks(baseline)
        kelvin = float(np.mean([self.means[year] for year in baseline]))
        return kelvin, f"the ESM's mean over {span_text(baseline)}, {kelvin:.3f} K"

    def lacks(self, baseline: range) -> EmulatorError:
        """Return the refusal of a baseline over which the ESM's temperature is unknown."""
        once = f", or tell the model that once with {TELL_ONCE}"
        return EmulatorError(
            f"The training runs ({span_text(list(self.means))}) do not cover the baseline "
            f"{span_text(baseline)}. Give {REFERENCE}"
            f"{once if baseline.stop <= PREINDUSTRIAL.stop else ''}. Or choose a {BASELINE} that "
            "they cover: the warming before it is then the ESM's own."
        )

    def extremes(self, years: list[int]) -> tuple[float, float]:
        """Return the lowest and highest of the runs in each of these years, averaged over them."""
        by_run = np.full((len(self.runs), len(years)), np.nan)
        for means, run in zip(by_run, self.runs, strict=True):
            means[np.isin(years, run.years)] = run.global_mean[np.isin(run.years, years)]
        return float(np.nanmin(by_run, 0).mean()), float(np.nanmax(by_run, 0).mean())

    def check_preindustrial(self, kelvin: float) -> None:
        """Refuse an observed temperature, or another ESM's, which would shift every level."""
        first = min(self.means)
        warming = self.means[first] - kelvin
        most = CONTROL_SLACK if first in PREINDUSTRIAL else MOST_WARMING
        if first <= SCENARIOS_PART and not -CONTROL_SLACK <= warming <= most:
            raise EmulatorError(
                f"The training runs start at {self.means[first]:.2f} K in {first}, so a "
                f"pre-industrial {kelvin:.2f} K makes that year's warming {warming:.2f} K. Give "
                "this ESM's own global mean, and not an observed one. To count warming from any "
                f"other temperature, give {option('reference')} when you generate."
            )

    def runs_like(self, pathway: Series) -> list[str]:
        """Name the training runs that have these very values in the pathway's years."""
        names = []
        for run in self.runs:
            span = run.span
            if not covers(span, pathway.span):
                continue
            if np.abs(cut(run.global_mean, span, pathway.span) - pathway.values).max() < SAME_RUN:
                names.append(run.name)
        return names


def align(
    pathway: Series,
    scale: Scale,
    baseline: range | None,
    reference: float | None,
    accepted: Accepted,
) -> Alignment:
    """Find the number that puts a whole pathway on the ESM's scale."""
    if baseline is not None:
        return _by_baseline(pathway, baseline, *scale.zero(baseline, reference))
    if reference is not None:
        return _by_reference(pathway, check_kelvin(reference, REFERENCE))
    if pathway.absolute:
        return _as_it_is(pathway, scale, accepted)
    return _by_first_years(pathway, scale)


def check_kelvin(value: object, meaning: str) -> float:
    """Refuse what cannot be a global mean temperature in K."""
    lowest, highest = KELVIN_RANGE
    if not (isinstance(value, Real) and lowest <= float(value) <= highest):
        raise EmulatorError(f"{value!r} cannot be {meaning}. For °C, add 273.15.")
    return float(value)


def check_levels(warming: Any) -> list[float]:
    """Return one level or several as a list of distinct numbers."""
    try:
        levels = np.array(warming, "f8", ndmin=1)
    except (TypeError, ValueError):
        levels = np.empty(0)
    if levels.ndim != 1 or not levels.size or not np.all(np.abs(levels) <= LARGEST_LEVEL):
        raise EmulatorError(
            f"{option('warming')} takes levels in K above the baseline, such as 1.5,2,3 or "
            f"[1.5, 2, 3], not {warming!r:.80}."
        )
    # np.arange(1, 2, 0.1) holds 1.2000000000000002, which `sel(warming=1.2)` would not find.
    rounded = [round(level, 6) for level in levels.tolist()]
    if len(set(rounded)) < len(rounded):
        raise EmulatorError(f"A warming level is given twice in {listing(rounded)}. Drop one.")
    return rounded


def _by_reference(pathway: Series, reference: float) -> Alignment:
    if pathway.absolute:
        raise EmulatorError(
            f"{pathway.source} holds absolute temperatures, but {option('reference')} is for "
            f"anomalies. Drop it, or add the {BASELINE} that it stands for."
        )
    sentence = f"The driver's anomalies were added to the reference, {reference:.3f} K."
    return Alignment(reference, sentence)


def _by_baseline(pathway: Series, baseline: range, level: float, target: str) -> Alignment:
    if covers(pathway.span, baseline):
        offset = level - pathway.during(baseline).mean()
        return Alignment(offset, f"The driver's mean over the baseline was aligned to {target}.")
    start = pathway.span.start
    if start >= baseline.stop and not pathway.absolute:
        sentence = f"The driver starts in {start}, so it was taken as already relative to {target}."
        return Alignment(level, sentence, assumed=True)
    remedy = "drop it to use the values as they are"
    if not pathway.absolute:
        remedy = f"give in its place {REFERENCE}"
    raise EmulatorError(
        f"{pathway.source} ({span_text(pathway.span)}) does not cover the baseline "
        f"{span_text(baseline)}. Choose a {BASELINE} that it covers, or {remedy}."
    )


def _by_first_years(pathway: Series, scale: Scale) -> Alignment:
    """Align anomalies whose zero is not stated, if they start before the world had warmed."""
    span = pathway.span
    start = float(pathway.values[:ALIGNED_YEARS].mean())
    if span.start >= PREINDUSTRIAL.stop or start > NEAR_ZERO or np.ptp(pathway.values) < HELD:
        raise EmulatorError(
            f"{pathway.source} holds anomalies that start at {pathway.values[0]:.2f} K in "
            f"{span.start}, and nothing says what they are relative to. For warming since "
            f"1850-1900, give {option('baseline', '1850-1900', '(1850, 1900)')}. Or give other "
            f"years, or {REFERENCE}."
        )
    if _is_a_ramp(pathway):
        raise EmulatorError(
            f"{pathway.source} holds anomalies that rise steeply before 1900, so none of its "
            f"years can be matched with the ESM's. Give {REFERENCE}."
        )
    shared = [year for year in span if year in scale.means][:ALIGNED_YEARS]
    if min(scale.means) >= PREINDUSTRIAL.stop and span.stop > PREINDUSTRIAL.start:
        # Matched in later years, the pathway would take on the ESM's own warming until then.
        if scale.preindustrial is None:
            raise scale.lacks(PREINDUSTRIAL)
        shared = [year for year in span if year in PREINDUSTRIAL]
        esm = np.array([scale.preindustrial])
    elif shared:
        esm = np.array([scale.means[year] for year in shared])
    else:
        raise EmulatorError(
            f"{pathway.source} holds anomalies for {span_text(span)}, and the training runs "
            f"({span_text(list(scale.means))}) share none of those years. Give its {BASELINE}, "
            f"or {REFERENCE}."
        )
    offset = float(np.mean(esm - pathway.values[np.array(shared) - span.start]))
    sentence = (
        "With no baseline or reference, the driver was aligned to the ESM over "
        f"{span_text(shared)}, the first years that they share: zero anomaly is {offset:.3f} K."
    )
    return Alignment(offset, sentence, assumed=True)


class _Bounds(NamedTuple):
    """What the ESM's mean over some of a pathway's years may be, in K."""

    years: list[int]
    low: float
    high: float
    slack: float

    def mean_of(self, pathway: Series) -> float:
        return float(pathway.values[np.array(self.years) - pathway.span.start].mean())

    def hold(self, pathway: Series) -> bool:
        return self.low - self.slack <= self.mean_of(pathway) <= self.high + self.slack


def _as_it_is(pathway: Series, scale: Scale, accepted: Accepted) -> Alignment:
    """Take absolute temperatures, unless this ESM could not have them at their dates."""
    sentence = "The driver's absolute temperatures were used as they are."
    if scale.runs_like(pathway):
        return Alignment(0.0, sentence)
    dated = _bounds_by_date(pathway, scale)
    if dated and not dated.hold(pathway) and _is_idealised(pathway.values):
        dated = None
    first = list(pathway.span[:COMPARED_YEARS])
    bounds = dated or _Bounds(first, scale.coldest or -inf, inf, CONTROL_SLACK)
    years, low, high, _ = bounds
    own = bounds.mean_of(pathway)
    if not bounds.hold(pathway):
        remedy = f"Give anomalies, with their {BASELINE}."
        is_alignable = set(years) <= scale.means.keys() or years == list(PREINDUSTRIAL)
        if dated and is_alignable and years[0] <= SCENARIOS_PART:
            span = span_text(years)
            remedy = f"Align it with {option('baseline', span, str((years[0], years[-1])))}."
        accepted.refuse_unless(
            "other-scale",
            f"{pathway.source} has {own:.2f} K over {span_text(years)}, where the ESM has about "
            f"{np.clip(own, low, high):.2f} K, so it seems to be on another scale. {remedy}",
        )
    if dated or "other-scale" in accepted.keys:
        return Alignment(0.0, sentence)
    year = min(scale.means)
    level = f"They start {own - scale.means[year]:+.2f} K from the ESM's year {year}."
    return Alignment(0.0, f"{sentence} {level}")


def _bounds_by_date(pathway: Series, scale: Scale) -> _Bounds | None:
    """Choose the earliest years in which to compare a pathway, as the scenarios agree in those."""
    span = pathway.span
    shared = [year for year in span if year in scale.means]
    early = [year for year in span if year in PREINDUSTRIAL]
    if early and scale.preindustrial is not None and not scale.means.keys() >= set(early):
        years = early[:COMPARED_YEARS] if _is_a_ramp(pathway) else early
        low = high = scale.preindustrial
    elif late := _late_bounds(pathway, scale):
        return late
    elif shared:
        years = [year for year in shared if year in PREINDUSTRIAL]
        if len(years) < COMPARED_YEARS or _is_a_ramp(pathway):
            years = shared[:COMPARED_YEARS]
        low, high = scale.extremes(years)
    elif PREINDUSTRIAL.start < span.stop <= min(scale.means) <= SCENARIOS_PART:
        # A history, such as the observed one, must lead up to the start of the scenarios.
        years = list(span[-COMPARED_YEARS:])
        low, high = scale.extremes([min(scale.means)])
        low -= min(MOST_WARMING, PAST_WARMING * (min(scale.means) - np.mean(years)))
    else:
        return None
    slack = EARLY_SLACK if len(years) > ALIGNED_YEARS else SLACK
    return _Bounds(years, low, high, slack + PARTING * max(0, years[-1] - SCENARIOS_PART))


def _late_bounds(pathway: Series, scale: Scale) -> _Bounds | None:
    """A pathway that starts after the scenarios part, or after the runs end, must follow from them.

    It may have overshot or levelled off by then, so its own slope says nothing of its past.
    """
    years = list(pathway.span[:COMPARED_YEARS])
    middle = float(np.mean(years))
    if years[0] <= min(SCENARIOS_PART, max(scale.means)):
        return None
    today = max((year for year in scale.means if year <= SCENARIOS_PART), default=0)
    if today < RECENT or scale.means[today] - scale.trained_range[0] > MOST_WARMING:
        return None  # the runs start late, or their years are no dates
    since = max(0, middle - SCENARIOS_PART)
    low, high = scale.extremes([today])
    high += PAST_WARMING * (min(middle, SCENARIOS_PART) - today) + PARTING * since
    last_low, last_high = scale.extremes([max(year for year in scale.means if year <= middle)])
    slack = SLACK + DRIFT * (middle - today)
    return _Bounds(years, min(low, last_low), max(high, last_high), slack)


def _is_a_ramp(pathway: Series) -> bool:
    """An experiment that is dated from 1850 is pre-industrial only in its very first years."""
    early = pathway.values[np.isin(pathway.span, PREINDUSTRIAL)]
    if not len(early):
        return False
    return bool(early[-COMPARED_YEARS:].mean() - early[:COMPARED_YEARS].mean() > EARLY_RISE)


def _is_idealised(values: Array) -> bool:
    """A steady climate, or a ramp that is steeper than any scenario, belongs to no date."""
    start = values[:COMPARED_YEARS]
    is_steady = np.ptp(values) < HELD * min(1, len(values) / 100)  # any scenario is, for a while
    return bool(is_steady or abs(start[-1] - start[0]) > FASTEST * (len(start) - 1))


def shared_baseline(
    pathways: Sequence[Series],
    models: Sequence[Sequence[Run]],
    years: Years | None,
    first_year: int | None,
) -> range:
    """Return the first years that all these pathways share with the runs of all the models."""
    wanted = None if years is None else year_range(years)
    shared = set.intersection(*(set(Scale(runs).means) for runs in models))
    for series in pathways:
        shared &= set(series.dated(first_year, wanted).span)
        if np.ptp(series.values) < HELD:
            raise EmulatorError(
                f"{series.source} is held at one absolute temperature, which is a different "
                f"warming in each ESM. Ask for a warming level: {option('warming')}."
            )
    if not shared:
        raise EmulatorError(
            "The driver holds absolute temperatures, and shares no year with all the models, so "
            f"it cannot be aligned to each. Give anomalies, with their {BASELINE}."
        )
    first = min(shared)
    count = len(list(takewhile(shared.__contains__, range(first, first + ALIGNED_YEARS))))
    return range(first, first + count)
