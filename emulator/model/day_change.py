"""How the days within a month change with warming, beyond what the month's mean says.

In a warmer world the same total of rain falls on fewer and heavier days, and cold seasons get
steadier. Monthly means cannot tell by how much, so there are defaults. They were chosen on five
model records of the northern middle and high latitudes.

Daily training files can tell. As they are read, each month's days are *measured*: how far the
temperatures stray above and below their line, and on how few days the rain falls. Each measure is
then regressed on the cell's warming.

One cell in one month is too noisy to be believed, and the defaults must not outvote an ESM that
shows something else. So the evidence is heard at three levels. All cells together say how much of
the defaults this ESM has. Then each cell says how much more or less it has. Last, each month with
its neighbours says what is left. Each is believed as far as it goes beyond chance.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from emulator.core.arrays import Array, divide, tiles
from emulator.core.cluster import Workers
from emulator.core.messages import EmulatorError, option
from emulator.core.samples import Measure, Samples, cells_of, claimants
from emulator.core.scratch import cell_blocks
from emulator.core.smoothing import with_neighbours
from emulator.core.units import degrees_per_kelvin
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RAIN, TEMPERATURES
from emulator.kernels.compiling import kernel
from emulator.model.fitting import typical_cells
from emulator.model.predictors import Terms, squared_norms
from emulator.model.response import JamesStein, Mixture
from emulator.model.store import InScratch, Store

INTENSIFICATION = 0.055  # per K
FASTEST = 0.3  # per K: a rate beyond this is surely in per cent, or else is chance
STEADYING = 0.035  # per K, in a month that is fully cold
FULLY_COLD = 5.0  # K below the cell's annual mean
OF_FORCED_CHANGE = 5 / 8  # the share of a change in the mean that shifts the days' scores

# A shift of scores that takes 1% of a month's rain raises its concentration by about this many per
# cent. It is 0.35 to 0.65 for gamma-distributed rain, of shape 0.4 to 1.2, on 15 to 90% of days.
CONCENTRATING = 0.5
# Stretching only the warm side moves the month's mean, and so shows on both sides. This much of it
# is left in their ratio, for normal departures with a correlation of 0.5 to 0.8 from day to day.
LOPSIDING = 0.28
FEWEST_YEARS = 8  # with a measure; fewer cannot tell their own error
SMALLEST_ERROR = 1e-4  # per K
RATE_STEP = 2.0**-12  # per K: the unit of the stored rates
CELLS_AT_A_TIME = 128


class DayChange(NamedTuple):
    """Rates x (12, cells), per K. Each makes a factor exp(x ΔT) of a cell's annual warming ΔT."""

    above: Array  # for a day's departure from the month's curve, where it is warmer than that
    below: Array  # the same, where it is colder
    intensity: Array  # for the rain on a wet day, in a month of the same total

    @classmethod
    def default(cls, temperature: Array) -> Self:
        """Return the rates for a climate with these mean temperatures (12, cells), in K."""
        annual = sum(temperature) / 12  # month by month, so that no cell's sum depends on others
        coldness = np.clip((annual - temperature) / FULLY_COLD, 0, 1)
        steadying = -STEADYING * coldness
        return cls(steadying, steadying, np.full(temperature.shape, INTENSIFICATION))

    def with_learnt(self, rates: Mapping[str, Array], temperatures: Sequence[str]) -> Self:
        """Put in `learnt_rates`. ΔT is that of the roles `temperatures`, or else the globe's."""
        change = self
        if known := [rates[role] for role in temperatures if role in rates]:
            above, below = np.mean(known, 0)
            change = change._replace(above=above, below=below)
        if RAIN in rates:
            change = change._replace(intensity=rates[RAIN][0 if temperatures else 1])
        return change

    def with_intensity(self, rate: float | None) -> Self:
        """Put the user's own rate, if there is one, in place of the rain's."""
        return self if rate is None else self._replace(intensity=np.full(self.above.shape, rate))


def check_intensification(rate: object) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not isinstance(rate, Real) or not abs(float(rate)) <= FASTEST:
        raise EmulatorError(
            f"{option('intensification')} is a rate per K from -{FASTEST} to {FASTEST}, not "
            f"{rate!r}. For 7% a kelvin, give 0.07."
        )
    return float(rate)


def learnt_rates(store: Store, roles: Mapping[str, int], cells: Array | None) -> dict[str, Array]:
    """Return the rates (2, 12, cells) of those of some variables {role: index} that have their own.

    A temperature's are those above and below. Rain's are per K of local and of global warming.
    """
    header = store.header
    return {
        role: np.float32(RATE_STEP)
        * np.moveaxis(store.read("day_change", [index], cells)["day_change"][0], -1, 0)
        for role, index in roles.items()
        if header.stored_variables[index].name in header.learnt_from_days
    }


# What is measured of each month's days. Where there is nothing to measure, it is NaN.


@kernel
def _measure_departures(days: Array, out: Array) -> None:
    """Write the mean squares of the departures above and below the month's straight line."""
    length, cells = days.shape
    middle = (length - 1) / 2
    mean, slope = np.zeros(cells), np.zeros(cells)
    for day in range(length):
        for cell in range(cells):
            value = np.float64(days[day, cell])
            mean[cell] += value
            slope[cell] += value * (day - middle)
    mean /= length
    slope /= length * (length * length - 1) / 12
    above, below = np.zeros(cells), np.zeros(cells)
    for day in range(length):
        for cell in range(cells):
            departure = days[day, cell] - mean[cell] - slope[cell] * (day - middle)
            square = departure * departure
            above[cell] += square if departure > 0 else 0.0
            below[cell] += 0.0 if departure > 0 else square
    for cell in range(cells):
        varies = min(above[cell], below[cell]) > 1e-6
        out[0, cell] = above[cell] / length if varies else np.nan
        out[1, cell] = below[cell] / length if varies else np.nan


@kernel
def _measure_concentration(days: Array, out: Array) -> None:
    """Write the rain's mean square over its squared mean: 1 if it is steady, 30 for one wet day."""
    length, cells = days.shape
    total, squares = np.zeros(cells), np.zeros(cells)
    for day in range(length):
        for cell in range(cells):
            rain = np.float64(days[day, cell]) if days[day, cell] > 0 else 0.0
            total[cell] += rain
            squares[cell] += rain * rain
    for cell in range(cells):
        out[0, cell] = length * squares[cell] / (total[cell] * total[cell])


MEASURES = {
    **dict.fromkeys(TEMPERATURES, Measure(2, _measure_departures)),
    RAIN: Measure(1, _measure_concentration),
}


# From the measures to the rates.


def learn(samples: Samples, model: InScratch, workers: Workers) -> InScratch:
    """Add to a fitted model the rates of those variables whose days were measured."""
    if not samples.measures:
        return model
    header = replace(
        model.header,
        learnt_from_days=tuple(sorted(samples.measures, key=model.header.index_of)),
        optional_arrays=(*model.header.optional_arrays, "day_change"),
    )
    terms = header.design().terms
    spans = cell_blocks(header.grid.size, 12)
    for index, variable in enumerate(header.variables):
        blocks: Iterable[Array] = (
            np.zeros((12, span.stop - span.start, 2), "i2") for span in spans
        )
        if variable.name in samples.measures:
            load = partial(_Evidence.take, samples, index, terms)
            typical, _ = load(typical_cells(header)).trends()
            blocks = workers.map(_stored_rates, list(map(_Beliefs.of, typical)), load, spans)
        for number, block in enumerate(blocks):
            model.space.put(("day_change", index, number), block)
    return model.with_header(header)


Level = Callable[[Array], Array]  # sums (..., 12, cells) over the columns that are heard together


class _Trend(NamedTuple):
    """The least-squares rate of some columns, and what it is before the evidence is heard."""

    rate: Array  # (12, cells), per K
    errors: Array  # (samples, 12, cells): each year's part of its error
    is_known: Array  # (12, cells)
    default: Array  # (12, cells)
    pattern: Array  # (12, cells): the shape in which a whole cell may depart from that

    @classmethod
    def of(cls, values: Array, weights: Array, warming: Array, default: Array) -> Self:
        """Regress values (samples, 12, cells) on warming (samples, cells). NaN has no weight."""
        weights = np.where(np.isnan(values), 0, weights).astype("f4")
        weights = divide(weights, weights.sum(0))
        x, y = (each - _dot(weights, each) for each in (warming[:, None], np.nan_to_num(values)))
        influence = weights * x
        squares = _dot(influence, x)
        influence = divide(influence, squares)
        rate = _dot(influence, y)
        # A year pulls the line towards itself, and so hides a part of its own error.
        unhidden = np.maximum(1 - weights - influence * x, 0.1)
        is_known = (squares > 1e-8) & (_dot(weights, weights) <= 1 / FEWEST_YEARS)
        return cls(rate, influence * (y - rate * x) / unhidden, is_known, default, default)

    def plus(self, other: "_Trend") -> Self:
        return self._replace(rate=self.rate + other.rate, errors=self.errors + other.errors)

    def departure(self, belief: Array, level: Level, pattern: Array | float) -> tuple[Array, Array]:
        """Return by how many times `pattern` the rates exceed a belief, and the variance of that.

        Errors are summed year by year, so cells that share their variability count as one witness.
        """
        variance = _dot(self.errors, self.errors) + SMALLEST_ERROR**2
        weights = (self.is_known * pattern / variance).astype("f4")
        total = level(weights * pattern)
        errors = divide(level(weights * self.errors), total)
        return divide(level(weights * (self.rate - belief)), total), _dot(errors, errors)

    def heard(self, belief: Array, level: Level, pattern: Array | float, rule: Mixture) -> Array:
        """Move a belief by as much of the departure as the rule keeps."""
        excess, variance = self.departure(belief, level, pattern)
        return np.asarray(belief + pattern * excess * rule.share(excess, variance))


def _dot(a: Array, b: Array) -> Array:
    """Sum the products over the samples."""
    return np.asarray((a * b).sum(0))


def _all_columns(values: Array) -> Array:
    return np.asarray(values.sum((-2, -1), keepdims=True))


def _each_cell(values: Array) -> Array:
    return np.asarray(values.sum(-2, keepdims=True))


def _each_season(values: Array) -> Array:
    by_column = values.reshape(*values.shape[:-2], -1)
    return with_neighbours(by_column, 12, own=2).reshape(values.shape)


class _Beliefs(NamedTuple):
    """What the typical cells say of one rate, at each of the three levels."""

    common: float  # the multiple of the pattern that all cells add to the default
    cells: Mixture  # how far a cell's further multiple is believed
    months: Mixture  # how far a month's remainder is

    @classmethod
    def of(cls, typical: _Trend) -> Self:
        excess, variance = typical.departure(typical.default, _all_columns, typical.pattern)
        common = (excess * JamesStein().share(excess, variance)).item()
        belief = typical.default + common * typical.pattern
        cells = Mixture.fit(*typical.departure(belief, _each_cell, typical.pattern))
        belief = typical.heard(belief, _each_cell, typical.pattern, cells)
        return cls(common, cells, Mixture.fit(*typical.departure(belief, _each_season, 1.0)))

    def rate(self, trend: _Trend) -> Array:
        belief = trend.default + self.common * trend.pattern
        belief = trend.heard(belief, _each_cell, trend.pattern, self.cells)
        return trend.heard(belief, _each_season, 1.0, self.months)


class _Evidence(NamedTuple):
    """What it takes to learn one variable's rates at some cells. Most are (samples, 12, cells)."""

    terms: Terms
    means: Array
    measures: list[Array]
    temperature: Array | None  # in K but for an offset: its own or, for rain, the leading one

    @classmethod
    def take(cls, samples: Samples, index: int, terms: Terms, cells: slice | Array) -> Self:
        variables = samples.variables
        names = [variable.name for variable in variables]
        measured = samples.measures[names[index]]
        measures = [cells_of(measured, n, cells) for n in range(measured.shape[1])]
        of_role = {role: names.index(name) for role, (name, *_) in claimants(variables).items()}
        leaders = [of_role[MEAN]] if MEAN in of_role else map(of_role.get, (MINIMUM, MAXIMUM))
        kelvins = [
            cells_of(samples.values, leader, cells) / degrees
            for leader in (leaders if index == of_role.get(RAIN) else [index])
            if leader is not None and (degrees := degrees_per_kelvin(variables[leader].units))
        ]
        temperature = np.mean(kelvins, 0) if kelvins else None
        return cls(terms, cells_of(samples.values, index, cells), measures, temperature)

    def at(self, cells: slice) -> "_Evidence":
        temperature = None if self.temperature is None else self.temperature[..., cells]
        measures = [measure[..., cells] for measure in self.measures]
        return _Evidence(self.terms, self.means[..., cells], measures, temperature)

    def trends(self) -> tuple[list[_Trend], Array]:
        """Return the trends that it has, and each cell's warming for 1 K of the globe's."""
        warming, normal, amplification = self._climate()
        default = DayChange.default(normal)
        logarithms = [np.log(measure) for measure in self.measures]
        if len(logarithms) == 1:  # rain
            # Some of a change in the mean shifts the scores, which the rate must first undo.
            relative = divide(self.means, self.means.mean(0))
            weights = np.minimum(relative, 1)  # the days of a trace of rain matter little
            own = _Trend.of(logarithms[0] / CONCENTRATING, weights, warming, default.intensity)
            has_days = (weights == 0) | ~np.isnan(logarithms[0])
            mean = _Trend.of(OF_FORCED_CHANGE * relative, has_days, warming, default.intensity)
            return [own.plus(mean)], amplification
        above, below = (logarithm / 2 for logarithm in logarithms)
        alike = np.ones(1)
        spread = _Trend.of((above + below) / 2, alike, warming, default.above)
        skew = _Trend.of((above - below) / LOPSIDING, alike, warming, 0 * default.above)
        return [spread, skew._replace(pattern=np.ones_like(normal))], amplification

    def _climate(self) -> tuple[Array, Array, Array]:
        """Return the forced warming (samples, cells), the normal, and the warming's slope."""
        _, months, cells = self.means.shape
        terms = self.terms.values
        slopes = np.eye(terms.shape[1], 1).repeat(cells, 1)  # the globe's warming stands in
        normal = np.zeros((months, cells))
        if self.temperature is not None:
            annual = self.temperature.mean(1, "f8")
            slopes = np.einsum("st,sc->tc", terms / squared_norms(terms), annual - annual.mean(0))
            normal = self.temperature.mean(0, "f8")
        return np.einsum("st,tc->sc", terms, slopes).astype("f4"), normal, slopes[0]


def _stored_rates(beliefs: list[_Beliefs], evidence: _Evidence) -> Array:
    """Return the rates (12, cells, 2) that `learnt_rates` describes, in steps."""
    stored = np.empty((*evidence.means.shape[1:], 2), "i2")
    for cells in tiles(stored.shape[1], CELLS_AT_A_TIME):
        trends, amplification = evidence.at(cells).trends()
        rate, *skew = map(_Beliefs.rate, beliefs, trends)
        pair = [rate + skew[0] / 2, rate - skew[0] / 2] if skew else [rate, rate * amplification]
        stored[:, cells] = np.rint(np.stack(pair, -1).clip(-FASTEST, FASTEST) / RATE_STEP)
    return stored
