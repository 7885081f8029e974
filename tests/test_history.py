"""How warm a record's years were, which adjustment, days and their validation must agree on."""

import numpy as np
import pytest
from observed_climates import DRIVER, OBSERVED, esm_run, world

import emulator
from emulator.model.history import adjusted_history, mean_terms

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves the trained range")

RISE = {1951: 0.25, 1975: 0.36, 1995: 0.68, 2015: 1.08, 2100: 3}  # as the real world's, to 2015
REAL = DRIVER.copy(data=287 + np.interp(np.arange(1951, 2101), list(RISE), list(RISE.values())))
RECORD = range(1981, 2011)


def trained_on(first, last):
    run = esm_run()[["tas"]].sel(time=slice(str(first), str(last)))
    return emulator.train(run, global_mean=REAL, smoothing=0)


def global_mean_for_days(model, years):
    header = model._store.header
    terms = mean_terms(header, years)
    return header.predictors.warming.centre + (terms.warming + terms.beyond).item()


@pytest.mark.parametrize("trained", [(1951, 2100), (2015, 2100), (1951, 1995)])
@pytest.mark.parametrize("years", [range(1951, 1981), RECORD, range(2001, 2021)])
def test_days_know_how_warm_their_record_was_in_years_that_the_runs_lack(trained, years):
    truth = REAL.values[years.start - 1951 : years.stop - 1951].mean()
    assert global_mean_for_days(trained_on(*trained), years) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("first", [1951, 2015])
@pytest.mark.parametrize("told", [{}, {"global_mean": REAL + 0.2, "smoothing": 0}])
def test_days_and_their_validation_start_from_the_world_of_the_adjustment(first, told):
    observed = world(OBSERVED, seed=2)[["tas"]]
    accept = ["observed-warming", "other-scale"]
    model = trained_on(first, 2100).adjust(observed, accept=accept, **told)
    header = model._store.header
    (adjustment,) = header.adjustments
    assert mean_terms(header, RECORD).values[0] == pytest.approx(adjustment.terms, abs=0.005)
    run = adjusted_history(header, RECORD)
    then = run.global_mean[np.isin(run.years, RECORD)].mean()
    assert then == pytest.approx(adjustment.global_mean, abs=1e-9)


def test_an_idealised_run_says_nothing_of_a_records_years():
    real = esm_run()[["tas"]]
    abrupt = real.assign(tas=(real.tas + 4).assign_attrs(real.tas.attrs))
    model = emulator.train(
        {"ssp585": real, "abrupt-4xCO2": abrupt},
        global_mean={"ssp585": REAL, "abrupt-4xCO2": REAL + 4},
        smoothing=0,
    )
    assert global_mean_for_days(model, RECORD) == pytest.approx(REAL.values[30:60].mean())
