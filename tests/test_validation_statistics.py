"""Each fused statistic of a validation, against a plain loop or a known truth."""

import re

import numpy as np
import pytest

from emulator.core.samples import Variable
from emulator.core.variables import RATIO
from emulator.validation import statistics
from emulator.validation.statistics import Ranking, Runs, Timeline
from emulator.validation.survey import is_rain
from emulator.validation.verdicts import JURY

YEARS = 45
CELLS = 19  # no multiple of a vector's length
WARMING = 287 + np.linspace(0, 1, YEARS) ** 2 * 3


def side_by_side(months, seed=0):
    """Return skewed values for the held-out run, the jury and two further members."""
    random = np.random.default_rng(seed)
    forced = random.uniform(1, 2, (YEARS, months, CELLS)).astype("f4")
    values = forced * random.gamma(4, 0.25, (JURY + 3, *forced.shape)).astype("f4")
    return Runs(values, forced, Timeline(WARMING, [YEARS], months, seed))


def plain_anomaly(runs, run, cell):
    """Return (years, months)."""
    departure = (runs.values[run, ..., cell] - runs.forced[..., cell]).astype("f8")
    warming = WARMING - 287
    return departure - np.vander(warming, 3) @ np.polyfit(warming, departure, 2)


def rivals(run):
    omitted = run if 1 <= run <= JURY else 1
    return [juror for juror in range(1, JURY + 1) if juror != omitted]


@pytest.mark.parametrize("months", [1, 12])
@pytest.mark.parametrize(("run", "cell"), [(0, 0), (JURY, 7), (JURY + 2, CELLS - 1)])
def test_statistics_against_plain_loops(months, run, cell):
    runs = side_by_side(months)
    measured = statistics.of_single_run(runs) | statistics.of_distribution(runs)
    measured |= statistics.of_memory(runs) | statistics.of_drought(runs)

    series = runs.values[..., cell].reshape(JURY + 3, -1)
    rank = (series[rivals(run)] < series[run]).sum(0)
    distances = [np.abs(series[rivals(each)] - series[each]).mean() for each in range(JURY + 3)]
    periods = series[:, 5 * months :].reshape(JURY + 3, 2, -1).mean(2)
    period_rank = (periods[rivals(run)] < periods[run]).sum(0)
    anomaly = plain_anomaly(runs, run, cell)
    standard = anomaly / anomaly.std(0)
    spells = re.findall("d+", "".join("d" if each < 13 else "w" for each in rank))
    three_years = np.convolve(anomaly.ravel(), np.ones(3 * months) / (3 * months), "valid")
    decades = np.convolve(anomaly.mean(1), np.ones(10) / 10, "valid")
    expected = {
        "spread": np.log(anomaly.std(0)),
        "20-year means": np.mean((period_rank < 2) | (period_rank >= 38)),
        "CRPS": (distances[run] - np.mean(distances[1 : JURY + 1]) / 2) / runs.scale[cell],
        "low tail": np.mean(rank < 2),
        "high tail": np.mean(rank >= 38),
        "record low": standard.min(),
        "record high": standard.max(),
        "change of spread": np.log((anomaly[30:] ** 2).sum(0) / (anomaly[:15] ** 2).sum(0)) / 2,
        "10-year spread": np.log(np.mean(decades**2)) / 2,
        "dry spells": np.mean([len(spell) for spell in spells]),
        "36-month deficit": -three_years.min() / runs.forced[..., cell].mean(),
    }
    for score, value in expected.items():
        np.testing.assert_allclose(
            measured[score][run, ..., cell], value, 1e-3, 1e-4, err_msg=score
        )
    steps = standard.ravel()
    assert measured["memory"][run, cell] == pytest.approx(np.mean(steps[1:] * steps[:-1]), abs=2e-3)


def test_pairs_against_plain_loops():
    heat = side_by_side(12, seed=1)
    rain = side_by_side(12, seed=2)
    first = plain_anomaly(heat, 0, 3)
    second = plain_anomaly(rain, 0, 3)
    by_month = [np.corrcoef(first[:, month], second[:, month])[0, 1] for month in range(12)]
    assert statistics.correlation(heat, rain)[0, 3] == pytest.approx(np.mean(by_month), abs=1e-4)

    hot = np.select([heat.ranking.rank > 26, heat.ranking.rank == 26], [1, 1 / 3])
    dry = np.select([rain.ranking.rank < 13, rain.ranking.rank == 13], [1, 1 / 3])
    np.testing.assert_allclose(statistics.hot_and_dry(heat, rain), (hot * dry).mean(1), 1e-4)


def test_ties_leave_the_ranks_flat():
    random = np.random.default_rng(0)
    mostly_dry = np.maximum(random.standard_normal((JURY + 1, 4000, CELLS), "f4") - 1, 0)
    chance = Timeline(np.zeros(4000), [4000], 1, seed=0).chance
    shares = Ranking.of(mostly_dry, chance).shares.mean(2)
    np.testing.assert_allclose(shares, 1 / JURY, atol=0.008)


def test_the_slow_share_is_that_of_the_spectrum():
    annual = side_by_side(1).annual_anomaly
    slow_bands = statistics.spectrum(annual)[:, statistics.BAND_EDGES[:-1] >= 8]
    np.testing.assert_allclose(statistics.slow_share(annual), slow_bands.sum(1), atol=0.01)

    waves = np.sin(2 * np.pi * np.arange(120)[None, :, None] / [30, 3]).astype("f4")
    np.testing.assert_allclose(statistics.slow_share(waves), [[1, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("name", "units", "expected"),
    [("sfcWind", "m s-1", False), ("PRECL", "m s-1", True), ("mrro", "kg m-2 s-1", True)],
)
def test_wind_is_not_scored_for_droughts(name, units, expected):
    assert is_rain(Variable(name, units, RATIO)) == expected
