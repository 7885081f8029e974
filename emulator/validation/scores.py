"""The scores of a validation: what each one means, and what error training alone gives it.

A new score is a row here, and a statistic of that name in `statistics` or `day_statistics`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from emulator.core.samples import Variable
from emulator.core.units import degrees_per_kelvin
from emulator.core.variables import RATIO, Bounded, Kind, physical_bounds


class Family(Enum):
    """Scores of one family are judged alike, because a finite training set disturbs them alike."""

    MEAN = auto()  # off by the error of the fitted response
    SLOPE = auto()  # off by the error of its slope
    RANKS = auto()  # off by that of the response and by that of the spread
    SPREAD = auto()  # the logarithm of a standard deviation
    VARIABILITY = auto()  # any other property of the anomalies
    EXTREME = auto()  # of days: off by the rare years that the weather happens to hold
    IMPOSSIBLE = auto()  # a share of values that cannot be. Sampling excuses none.


class Score(NamedTuple):
    """What one statistic means, and how it is judged."""

    meaning: str
    family: Family
    units: str = ""
    # Fitting n years takes up some of their slow variability, which shifts a correct emulator's
    # score by about allowance / n. Measured on annual AR(1) noise with a lag-1 of 0.5.
    allowance: float = 0
    # From the statistic, which should be near normal, to the number that users read.
    shown: Callable[[float], float] = float
    negligible: float = 0  # a share of the score that matters to no one, however well it is known


OWN = "the variable's own units"
CHANGE = "the units of a change in the variable"

OF_RUNS = {
    "bias": Score("Emulated minus held-out mean", Family.MEAN, CHANGE),
    "standardised bias": Score("The same, over each cell's standard deviation", Family.MEAN, "sd"),
    "trend": Score("Slope of that bias, per sd of the global mean", Family.SLOPE, "sd", 5),
    "20-year means": Score("Share outside the ensemble's 5 to 95% band", Family.RANKS),
    "CRPS": Score("Continuous ranked probability score", Family.RANKS, "sd", 5),
    "low tail": Score("Share of steps below the ensemble's 5% quantile", Family.RANKS, "", 1.5),
    "median": Score("Share of steps below the ensemble's median", Family.RANKS),
    "high tail": Score("Share of steps above the ensemble's 95% quantile", Family.RANKS, "", 1.5),
    "rank histogram": Score("Distance of ranks from the middle; 0.5 if flat", Family.RANKS, "", 2),
    "bounds": Score("Share of values beyond the physical bounds", Family.IMPOSSIBLE),
    "spread": Score("Standard deviation of anomalies", Family.SPREAD, OWN, 2, np.exp),
    "change of spread": Score(
        "Log of the spread in the warmest third of the years over that in the coolest",
        Family.SPREAD,
        "",
        2,
    ),
    "record low": Score("Lowest anomaly of the run", Family.VARIABILITY, "sd", 4),
    "record high": Score("Highest anomaly of the run", Family.VARIABILITY, "sd", 15),
    "memory": Score("Correlation from one step to the next", Family.VARIABILITY, "", 6),
    "December to January": Score(
        "Correlation across the turn of the year", Family.VARIABILITY, "", 6
    ),
    "spectrum": Score(
        "Share of annual variance at periods of 8 years or more", Family.VARIABILITY, "", 5
    ),
    "3-year spread": Score("Standard deviation of 3-year means", Family.SPREAD, OWN, 6, np.exp),
    "10-year spread": Score("Standard deviation of 10-year means", Family.SPREAD, OWN, 14, np.exp),
    "regional spread": Score("Standard deviation of regional means", Family.SPREAD, OWN, 2, np.exp),
    "spatial correlation": Score("Correlation between nearby cells", Family.VARIABILITY, "", 1),
    "teleconnections": Score("Correlation between regional means", Family.VARIABILITY, "", 1.5),
    "dry spells": Score(
        "Mean length of spells in the ensemble's driest third", Family.RANKS, "steps", 20
    ),
    "12-month deficit": Score(
        "Worst shortfall in 12 months, as a share of normal", Family.VARIABILITY, "", 1
    ),
    "36-month deficit": Score(
        "Worst shortfall in 36 months, as a share of normal", Family.VARIABILITY, "", 2
    ),
    "correlation": Score(
        "Correlation between the two variables in a cell", Family.VARIABILITY, "", 2
    ),
    "hot and dry": Score(
        "Share of steps in both the hottest and the driest third", Family.RANKS, "", 1
    ),
    "order": Score("Share of steps in which the lower exceeds the higher", Family.IMPOSSIBLE),
}

SEASONS = {"DJF": [11, 0, 1], "MAM": [2, 3, 4], "JJA": [5, 6, 7], "SON": [8, 9, 10]}
RETURN_PERIODS = (2, 10, 30)  # years. A record is scored on those that are no longer than itself.


def _return_levels(
    extreme: str, units: str, shown: Callable[[float], float] = float
) -> dict[str, Score]:
    return {
        f"{period}-year {extreme}": Score(
            f"The level that one year in {period} passes", Family.EXTREME, units, 0, shown
        )
        for period in RETURN_PERIODS
    }


def _spell(days: str) -> Score:
    return Score(
        f"Each year's longest run of days {days}", Family.VARIABILITY, "days", negligible=0.05
    )


def _correlation(meaning: str) -> Score:
    """Near 1, a correlation has almost no sampling error, and 0.999 would fail against 0.995."""
    return Score(meaning, Family.VARIABILITY, negligible=0.01)


OF_DAYS = {
    "mean": Score("Mean in each season", Family.VARIABILITY, OWN),
    "daily spread": Score(
        "Standard deviation of days about their month's mean",
        Family.VARIABILITY,
        OWN,
        negligible=0.03,
    ),
    "wet days": Score("Share of days with 1 mm or more", Family.VARIABILITY),
    **_return_levels("wettest day", "mm", np.exp),
    **_return_levels("wettest 5 days", "mm", np.exp),
    **_return_levels("hottest day", OWN),
    **_return_levels("coldest day", OWN),
    "spread of the hottest day": Score(
        "Its standard deviation among years", Family.EXTREME, CHANGE
    ),
    "spread of the coldest day": Score(
        "Its standard deviation among years", Family.EXTREME, CHANGE
    ),
    "longest dry spell": _spell("with under 1 mm"),
    "longest wet spell": _spell("with 1 mm or more"),
    "longest hot spell": _spell("over 1 sd above the month's normal"),
    "longest cold spell": _spell("over 1 sd below the month's normal"),
    "driest months": Score(
        "Rain in the driest fifth of each calendar month, as a share of normal", Family.VARIABILITY
    ),
    "daily correlation": _correlation("Of the days within a month, in each season"),
    "monthly correlation": _correlation("Of monthly anomalies, in each season"),
    **{
        f"monthly correlation in {season}": Score(
            "Of this season's monthly anomalies alone", Family.VARIABILITY, shown=np.tanh
        )
        for season in SEASONS
    },
    "daily correlation of sites": _correlation("Of the days at neighbouring sites"),
    "monthly correlation of sites": _correlation("Of the monthly anomalies at neighbouring sites"),
}
SCORES = OF_RUNS | OF_DAYS


class Key(NamedTuple):
    """Names one line of a report."""

    subject: str  # a variable, or a pair of them: "tas-pr"
    score: str
    run: str = ""  # empty where all held-out runs are pooled

    def __str__(self) -> str:
        pooled = f"{self.subject} {self.score}"
        return f"{pooled} in {self.run}" if self.run else pooled


def is_relative(variable: Variable) -> bool:
    """Tell whether the variable's bias is given as a percentage of its mean."""
    return variable.kind == RATIO


def bounds_of(variable: Variable) -> tuple[float, float]:
    """Return the variable's limits, rounded as its values are. They may be infinite.

    Those that its name implies hold even if the emulator was trained without them.
    """
    limits: Kind = variable.kind
    if not isinstance(limits, Bounded):
        limits = physical_bounds(variable.name, variable.standard_name, variable.units) or limits
    return float(np.float32(limits.lowest)), float(np.float32(limits.highest))


def units_of(score: Score, variable: Variable | None) -> str:
    """Return a score's units for one variable, or with None for a pair."""
    if variable is None or score.units not in (OWN, CHANGE):
        return score.units
    if score.units == OWN:
        return variable.units
    if is_relative(variable):
        return "%"
    return "K" if degrees_per_kelvin(variable.units) == 1 else variable.units
